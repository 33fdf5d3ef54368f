"""The one permission path: the policy's verdict and, where that is to ask, the asking."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from wave_code.config.options import Options
from wave_code.core.pending import PendingRequests
from wave_code.core.resources import Resources
from wave_code.core.situation import describe_allowed
from wave_code.permissions.decide import decide
from wave_code.permissions.policy import Decision, Policy
from wave_code.protocol.access import Access, Connects, Keeps, Mode, Reads, Runs, Writes
from wave_code.protocol.errors import DeniedError, HaltedError, WaveError, explain
from wave_code.protocol.events import Notice
from wave_code.protocol.hooks import HookResult
from wave_code.protocol.requests import Answer, Request
from wave_code.protocol.text import one_line


class Approvals:
    """Holds what the user has changed during the session, on top of the configured policy."""

    policy: Policy
    _resources: Resources

    def __init__(
        self,
        requests: PendingRequests,
        notify: Callable[[Notice], None],
        on_mode: Callable[[], None],
    ) -> None:
        self._requests, self._notify, self._on_mode = requests, notify, on_mode
        self._mode: Mode | None = None
        self._added: tuple[Path, ...] = ()
        self._saved: tuple[str, ...] = ()
        self._turn_rules: tuple[str, ...] = ()
        self._turn_denials: tuple[str, ...] = ()
        self.mode_before_plan: Mode = "default"

    def load_resources(self, resources: Resources) -> None:
        self._resources = resources
        self._update()

    def set_mode(self, mode: Mode) -> None:
        if mode == "plan" and self.policy.mode != "plan":
            self.mode_before_plan = self.policy.mode
        self._mode = mode
        self._update()
        self._on_mode()

    def forget_rule(self, rule: str) -> None:
        """Drop an allow rule that the user granted during this session."""
        self._saved = tuple(saved for saved in self._saved if saved != rule)
        self._update()

    def add_directory(self, path: Path) -> None:
        self._added += (path,)
        self._update()

    def add_turn_rules(self, allow: Iterable[str], deny: Iterable[str]) -> None:
        """Add rules that last until `clear_turn_rules`, at the end of the turn."""
        self._turn_rules += tuple(allow)
        self._turn_denials += tuple(deny)
        self._update()

    def clear_turn_rules(self) -> None:
        if self._turn_rules or self._turn_denials:
            self._turn_rules = self._turn_denials = ()
            self._update()

    async def permit(
        self,
        request: Request,
        access: Access,
        *,
        preview: Callable[[], Awaitable[str]] | None = None,
        hook: HookResult | None = None,
        may_ask: bool = True,
    ) -> Decision:
        """Return once the call in `request` may run, or raise `DeniedError` with why it may not."""
        decision = await self._judge(request.tool, access, hook)
        if decision.verdict == "allow":
            return decision
        if not may_ask:
            raise DeniedError(f"It needs approval. {decision.reason}")
        unattended = self._options.unattended
        if unattended == "approve" and not self._needs_a_person(access, decision):
            return decision
        if unattended is not None:
            flag = _flag_for(request.tool, access, decision)
            text = f"Denied {request.tool}: {decision.reason} {flag}"
            self._notify(Notice(self._resources.config.secrets.redact(text), "warning"))
            raise self._unapproved(
                f"this needs approval, and nobody is here to give it. {decision.reason}"
            )
        request = replace(
            request,
            path=str(access.path) if isinstance(access, Reads | Writes) else "",
            reason=decision.reason,
            rules=decision.rules,
            mode=decision.mode,
            preview=await preview() if preview else "",
        )
        answer = await self.ask(request)
        if not answer.allow:
            raise DeniedError(f"Permission denied by the user. {answer.message}".rstrip())
        return await self._judge(request.tool, access, hook)  # the mode may have changed meanwhile

    async def ask(self, request: Request) -> Answer:
        """Put a request to the hooks, then to the user, and apply what the answer changes."""
        redact = self._resources.config.secrets.redact
        payload = {"tool_name": request.tool, "tool_input": request.input}
        if request.kind == "plan":
            payload["plan_file_path"] = str(self.policy.plan_file)
        hook = await self._resources.hooks.fire("PermissionRequest", payload, request.tool)
        if hook.halt:
            raise HaltedError(hook.halt)
        if hook.blocked:
            raise DeniedError(f"Permission denied by a hook: {hook.blocked}")
        if hook.permission == "allow" and request.kind != "question":
            return Answer(allow=True)
        answer = await self._requests.ask(replace(request, preview=redact(request.preview)))
        if answer.allow and answer.rules:
            await self._save(answer.rules)
        if answer.allow and answer.mode:
            self.set_mode(answer.mode)
        return answer

    async def _judge(self, tool: str, access: Access, hook: HookResult | None) -> Decision:
        policy = self.policy
        wish = hook.permission if hook else None
        if wish == "allow" and policy.mode != "plan":
            policy = replace(policy, mode="bypassPermissions")  # where deny rules still hold
        decision = await judge(policy, tool, access)
        if wish == "ask" and decision.verdict == "allow":
            verdict = "deny" if policy.mode == "dontAsk" else "ask"
            decision = replace(
                decision,
                verdict=verdict,
                reason="A hook wants this confirmed.",
                insists=True,
                unapproved=True,
            )
        if decision.verdict == "deny" and decision.unapproved:
            raise self._unapproved(decision.reason)
        if decision.verdict == "deny":
            raise DeniedError(
                f"Permission denied: {decision.reason} "
                "This is forbidden, so do not reach the same end another way."
            )
        return decision

    def _needs_a_person(self, access: Access, decision: Decision) -> bool:
        """Tell whether even --afk must not approve. It would otherwise undo the sandbox."""
        leaves_sandbox = isinstance(access, Runs) and access.outside and self.policy.sandbox
        return leaves_sandbox or isinstance(access, Connects | Keeps)

    def _unapproved(self, reason: str) -> DeniedError:
        return DeniedError(
            f"Permission denied: {reason} {describe_allowed(self.policy)} "
            "Use one of those if it does the job. Otherwise continue, and say what is left undone."
        )

    @property
    def _options(self) -> Options:
        return self._resources.config.options

    async def _save(self, rules: tuple[str, ...]) -> None:
        from wave_code.config.saving import remember

        self._saved += rules
        self._update()
        config = self._resources.config
        try:
            await asyncio.to_thread(remember, config.options.env, config.root, "allow", rules)
        except (WaveError, OSError) as error:
            self._notify(Notice(f"The rule lasts for this session only: {explain(error)}", "error"))

    def _update(self) -> None:
        base = self._resources.policy
        self.policy = replace(
            base,
            mode=self._mode or base.mode,
            added=tuple(dict.fromkeys(base.added + self._added)),
            allow=tuple(dict.fromkeys(base.allow + self._saved + self._turn_rules)),
            deny=tuple(dict.fromkeys(base.deny + self._turn_denials)),
        )


async def judge(policy: Policy, tool: str, access: Access) -> Decision:
    """Decide on a call.

    Judging a command may look through a whole tree for secrets. That is done off the loop.
    """
    if isinstance(access, Runs):
        from wave_code.permissions.shell.judge import is_quick_to_judge

        if not is_quick_to_judge(access.command, access.cwd):
            return await asyncio.to_thread(decide, policy, tool, access)
    return decide(policy, tool, access)


def _flag_for(tool: str, access: Access, decision: Decision) -> str:
    """Return what to add to the command line so that a call like this one is allowed."""
    import shlex

    if isinstance(access, Connects):
        host = f"{access.host}:{access.port}" if access.private else access.host
        return f'To allow it, add "{host}" to sandbox.allowedDomains in the settings.'
    leaves_sandbox = isinstance(access, Runs) and access.outside and not decision.rules
    if leaves_sandbox or isinstance(access, Keeps):
        return "To allow it, run without the sandbox."
    if decision.insists:
        flag = "--afk"
    elif decision.mode:
        flag = f"--permission-mode {decision.mode}"
    elif decision.rules:
        flag = f"--allowed-tools {shlex.quote(','.join(decision.rules))}"
    elif isinstance(access, Reads | Writes):
        flag = f"--allowed-tools {shlex.quote(f'{tool}({access.path.resolve()})')}"
    else:
        flag = "--afk"
    return f"To allow it, pass {one_line(flag, 300)}"
