"""What one hook said, by its exit code and its output, and what several said together."""

from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wave_code.protocol.access import Verdict
from wave_code.protocol.hooks import EVENTS, HookResult
from wave_code.protocol.text import abridged, json_fault
from wave_code.system.files import decode

if TYPE_CHECKING:
    from wave_code.system.processes import Finished

TEXT_LIMIT = 30_000  # characters of a message or of context

_VERDICTS: dict[str, Verdict] = {"allow": "allow", "approve": "allow", "ask": "ask"}
_VERDICTS |= {"deny": "deny", "block": "deny"}
_STRICTNESS = (None, "allow", "ask", "deny")


class _Behavior(Struct, rename="camel"):
    behavior: str | None = None
    message: str | None = None
    updated_input: dict[str, Any] | None = None
    interrupt: bool = False


class _Specific(Struct, rename="camel"):
    permission_decision: str | None = None
    permission_decision_reason: str | None = None
    updated_input: dict[str, Any] | None = None
    additional_context: str | None = None
    initial_user_message: str | None = None
    worktree_path: str | None = None
    decision: Any = None  # a `_Behavior` here, and a word at the top level


class _Reply(_Specific, rename="camel"):
    """A hook's JSON. People also write the event's own fields at the top level."""

    go_on: bool | None = msgspec.field(default=None, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    suppress_output: bool | None = None
    reason: str | None = None
    hook_specific_output: _Specific | None = None


class HookOutcome(Struct, frozen=True):
    """What one hook said."""

    result: HookResult
    note: str = ""  # for the user
    objection: str = ""  # its reason for exit code 2, even where that blocks nothing
    variables: dict[str, str] = {}  # that it exported


def no_verdict(event: str, why: str) -> HookOutcome:
    """Return the outcome of a hook that could not answer. A guard has then not said yes."""
    blocked = why if EVENTS[event].guard else ""
    return HookOutcome(HookResult(ran=True, failure=why, blocked=blocked))


def read_verdict(event: str, label: str, done: "Finished") -> HookOutcome:
    """Interpret a hook's exit code and output. `label` names it, at the start of a sentence."""
    out = decode(done.stdout).strip().removeprefix("\ufeff")
    err = _fitted(decode(done.stderr).strip())
    try:
        reply = _reply(event, out)
        said = _interpret(event, label, reply) if reply else HookOutcome(HookResult(ran=True))
    except (ValueError, RecursionError) as error:
        if done.code != 2:
            return no_verdict(
                event, f"{label} printed JSON that cannot be used: {json_fault(error)}."
            )
        reply, said = None, HookOutcome(HookResult(ran=True))
    if done.code == 0:
        plain = reply is None and EVENTS[event].takes_stdout
        return HookOutcome(HookResult(ran=True, context=_fitted(out))) if plain else said
    objection = ""
    if done.code == 2:
        objection = err or said.result.blocked or _fitted(out) or f"{label} gave no reason."
    if objection and EVENTS[event].blockable:
        result = HookResult(ran=True, blocked=objection, halt=said.result.halt)
        return HookOutcome(result, said.note, objection)
    why = f"{label} exited with {done.code}" + (f": {err}" if err else ".")
    # The shell's codes for a program that is missing, may not be run, or was killed.
    if not 0 < done.code < 126:
        return no_verdict(event, why)
    result = HookResult(ran=True, failure=why, blocked=said.result.blocked)
    return HookOutcome(result, objection=objection)


def combine(first: HookResult, second: HookResult) -> HookResult:
    """Join two results. Texts add up, the stricter permission wins, and so does the later input."""
    texts = {
        name: "\n".join(filter(None, [getattr(first, name), getattr(second, name)]))
        for name in ("blocked", "failure", "halt", "context", "prompt")
    }
    permission = max(first.permission, second.permission, key=_STRICTNESS.index)
    return replace(
        first,
        ran=first.ran or second.ran,
        # The hook that failed might have objected.
        permission=None if permission == "allow" and texts["failure"] else permission,
        updated_input=first.updated_input if second.updated_input is None else second.updated_input,
        **texts,
    )


def _reply(event: str, out: str) -> _Reply | None:
    """Return the JSON in a hook's output, which may follow other lines. None means plain text."""
    start = 0 if out.startswith("{") else out.rfind("\n{") + 1
    if not out.startswith("{", start):
        return None
    for text in dict.fromkeys([out[start:], out[out.rfind("\n{") + 1 :]]):
        try:
            found = msgspec.json.decode(text, type=dict[str, Any])
        except msgspec.DecodeError:
            continue
        ours = not found.keys().isdisjoint(_Reply.__struct_encode_fields__)
        return msgspec.convert(found, _Reply) if ours or not found else None
    if "decision" in out.lower() and (EVENTS[event].blockable or not EVENTS[event].takes_stdout):
        raise ValueError("it is malformed")  # most often, a reason that was not escaped
    return None


def _interpret(event: str, label: str, reply: _Reply) -> HookOutcome:
    own = reply.hook_specific_output or reply
    asked = msgspec.convert(own.decision if isinstance(own.decision, dict) else {}, _Behavior)
    words = [own.permission_decision, asked.behavior, reply.permission_decision]
    words += [word for word in (own.decision, reply.decision) if not isinstance(word, dict)]
    verdict = max(map(_verdict, words), key=_STRICTNESS.index)
    reason = _fitted(own.permission_decision_reason or asked.message or reply.reason or "")
    if verdict == "allow" and asked.updated_input is not None:
        verdict = None  # it approved another call than the one that would run
    denied = verdict == "deny" and EVENTS[event].blockable
    halted = reply.go_on is False or (denied and asked.interrupt)
    result = HookResult(
        ran=True,
        blocked=(reason or f"{label} gave no reason.") if denied else "",
        halt=_fitted(reply.stop_reason or reason or f"{label} said to stop.") if halted else "",
        context=_fitted(own.additional_context or own.worktree_path or ""),
        permission=verdict,
        updated_input=own.updated_input,
        prompt=_fitted(own.initial_user_message or reply.initial_user_message or ""),
    )
    notes = [reply.system_message, reason if verdict == "ask" else ""]
    return HookOutcome(result, _fitted("\n".join(filter(None, notes))))


def _verdict(word: Any) -> Verdict | None:
    if word and str(word).lower() not in _VERDICTS:
        raise ValueError(f"the decision {str(word)[:40]!r} is not allow, ask, deny or block")
    return _VERDICTS.get(str(word).lower())


def _fitted(text: str) -> str:
    return abridged(text, TEXT_LIMIT)
