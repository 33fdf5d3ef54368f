"""Running a skill or a command: its rules, its inline shell, its model and its subagent."""

import asyncio
import os
import re
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from wave_code.core.dispatch import context_for
from wave_code.core.mentions import attach_mentions
from wave_code.core.session import Session
from wave_code.core.subagents import AgentArgs, Delegation, Subagent, agent_type
from wave_code.core.tool import Output, ToolContext
from wave_code.extensions.skills.definition import Definition
from wave_code.extensions.skills.template import InlineShell, expand, fill
from wave_code.protocol.entries import Checkpoint, SkillUsed
from wave_code.protocol.errors import ToolError, WaveError, explain
from wave_code.protocol.events import Event, Notice, Recorded, TurnEnded
from wave_code.protocol.messages import Mention, UserMessage, reminder
from wave_code.protocol.text import one_line
from wave_code.protocol.views import Text, View
from wave_code.system.output import clip

SHELL_SECONDS = 30.0
SHELL_OUTPUT = 30_000  # characters

_RELATIVE_RULE = r"^(Read|Edit|Write)\((?![/~$]|[A-Za-z]:)(?:\./)?"


async def run_for_user(
    session: Session, skill: Definition, arguments: str, line: asyncio.Lock
) -> View | None:
    """Run a slash command. `line` keeps those that need their own turn in the order typed."""
    agent, typed = session.agent, f"/{skill.name} {arguments}".strip()
    approvals = agent.shared.approvals
    pieces, rules = _pieces(session, skill, arguments), _rules(session, skill)
    denials = _denials(session, skill)
    session.require_model(skill.model)  # without a model, fail before anything runs
    from_hooks = await _announce(session, skill, arguments, typed)

    checkpoints = 0

    def count_checkpoints(event: Event) -> None:
        nonlocal checkpoints
        checkpoints += isinstance(event, Recorded) and isinstance(event.entry, Checkpoint)

    async def attach() -> tuple[tuple[Mention, ...], list[UserMessage]]:
        prose = " ".join(piece for piece in pieces if isinstance(piece, str))
        mentions, attached = await attach_mentions(agent, prose) if "@" in prose else ((), [])
        return mentions, [*attached, *from_hooks]

    async def submit(text: str) -> None:
        mentions, attached = await attach()
        approvals.add_turn_rules(rules, denials)
        prompt = UserMessage(text, display=typed, mentions=mentions, early_checkpoints=checkpoints)
        # A queued prompt may be taken back, and compaction must not bring its text in then.
        is_queued = session.activity is not None
        session.submit(prompt, *attached)
        session.record(SkillUsed(skill.name, "" if is_queued else text))

    async def prepare() -> str:
        approvals.add_turn_rules(rules, denials)
        try:
            context = context_for(agent)
            text = await _render(session, skill, pieces, context)
            if skill.fork:
                _, attached = await attach()
                text = "\n\n".join([text, *(message.text for message in attached)])
                text = (await _fork(session, skill, text, context)).text
                agent.record(reminder(f"The user ran {typed} in a subagent. Its report:\n{text}"))
            return text
        finally:
            approvals.clear_turn_rules()

    # Plain text can wait in the queue. Rules and a model would reach the turn in progress.
    has_rules = bool(rules or denials)
    if not (has_rules or skill.fork or skill.hooks or skill.model != "inherit" or _runs(pieces)):
        await submit(await _render(session, skill, pieces, context_for(agent)))
        return None
    async with _own_turn(session, skill, line):
        with session.listen(count_checkpoints):
            text = await session.run_exclusive("command", prepare)
            if skill.fork:
                return Text(agent.redact(text), "markdown")
            await submit(text)
        if skill.model != "inherit":
            session.borrow_model(skill.model)
    return None


async def _announce(
    session: Session, skill: Definition, arguments: str, typed: str
) -> list[UserMessage]:
    """Run the UserPromptExpansion hooks, and return what they add. Raises if one refuses."""
    payload = {
        "expansion_type": "slash_command",
        "command_name": skill.name,
        "command_args": arguments,
        "command_source": skill.source.label.split()[0],
        "prompt": typed,
    }
    result = await session.resources.hooks.fire("UserPromptExpansion", payload, skill.name)
    if refusal := result.blocked or result.halt:
        raise WaveError(f"A hook blocked /{skill.name}: {refusal}")
    return [reminder(result.context)] if result.context else []


@asynccontextmanager
async def _own_turn(session: Session, skill: Definition, line: asyncio.Lock) -> AsyncIterator[None]:
    """Wait for what is running. Something like `/commit` must not follow work that broke off."""
    broke_off = False

    def watch(event: Event) -> None:
        nonlocal broke_off
        broke_off |= isinstance(event, TurnEnded) and event.outcome != "done"

    if session.activity:
        session.publish(Notice(f"/{skill.name} will run when this turn ends."))
    with session.listen(watch):
        async with line:
            await session.wait_until(lambda: broke_off or session.activity is None)
            if broke_off or session.closed:
                raise WaveError(f"/{skill.name} was not run: the turn before it did not finish.")
            yield


async def run_for_model(
    session: Session, skill: Definition, arguments: str, ctx: ToolContext
) -> Output:
    """Load a skill. A subagent follows it itself and on its own model, as it cannot delegate."""
    if (skill.name, skill.source.label) == ("wave-daemon", "built-in"):
        from wave_code.extensions.skills.delegation import delegate_to_daemon

        if started := await delegate_to_daemon(session, arguments, ctx):
            return started
    is_main = not ctx.agent_type
    if session.activity == "turn":  # whose end takes the rules back
        approvals = session.agent.shared.approvals
        approvals.add_turn_rules(_rules(session, skill), _denials(session, skill))
    text = await _render(session, skill, _pieces(session, skill, arguments), ctx)
    if is_main and skill.fork:
        return await _fork(session, skill, text, ctx)
    if is_main and skill.model != "inherit":
        session.borrow_model(skill.model)
    session.record(SkillUsed(skill.name, text if is_main else ""))
    return Output(text, f"loaded {skill.name}")


def _rules(session: Session, skill: Definition) -> list[str]:
    rules, problems = skill.rules()
    if skill.source.label == "built-in" and _in_ci(session):
        rules += skill.rules("allowedtoolsinci")[0]
    for problem in problems:
        session.publish(Notice(f"Ignored: {problem}", "warning"))
    if (folder := skill.source.folder) and folder != session.config.root:
        # A rule of the turn starts at the working directory, and the skill's at its own folder.
        way_up = os.path.relpath(folder, session.config.root).replace(os.sep, "/")
        rules = [re.sub(_RELATIVE_RULE, rf"\1({way_up}/", rule) for rule in rules]
    variables = _variables(session, skill)
    # A program whose path has a space in it is run in quotes, and its rule must have them too.
    quoted = [
        re.sub(r"^Bash\((\$\{\w+\}[^\s:*)]*)(?=[\s:)])", r'Bash("\1"', rule) for rule in rules
    ]
    filled = [fill(rule, variables) for rule in (*rules, *quoted)]
    # Where inline shell has no quotes around such a path, Wave adds these.
    as_words = {name: shlex.quote(value) for name, value in variables.items()}
    filled += [fill(rule, as_words) for rule in rules if rule.startswith("Bash(")]
    return list(dict.fromkeys(filled))


def _denials(session: Session, skill: Definition) -> list[str]:
    return [fill(rule, _variables(session, skill)) for rule in skill.denials()]


def _in_ci(session: Session) -> bool:
    env = session.options.env  # which no project's settings can add to
    return "true" in (env.get("GITHUB_ACTIONS"), env.get("GITLAB_CI"))


def _variables(session: Session, skill: Definition) -> dict[str, str]:
    values = {"SESSION_ID": session.id, "EFFORT": session.options.effort or "medium"}
    return skill.folders(session.config.root) | {
        f"{product}_{name}": value
        for product in ("WAVE", "CLAUDE")
        for name, value in values.items()
    }


def _pieces(session: Session, skill: Definition, arguments: str) -> list[str | InlineShell]:
    named = skill.fields.get("arguments") or ""
    named = " ".join(map(str, named)) if isinstance(named, list) else str(named)
    pieces = expand(
        skill.body,
        arguments,
        _variables(session, skill),
        named.replace(",", " ").split(),
        takes_arguments=skill.kind == "command" or bool(skill.hint),
    )
    if skill.source.trusted:
        return pieces
    return [piece.written if isinstance(piece, InlineShell) else piece for piece in pieces]


def _runs(pieces: list[str | InlineShell]) -> bool:
    return any(isinstance(piece, InlineShell) for piece in pieces)


async def _render(
    session: Session, skill: Definition, pieces: list[str | InlineShell], ctx: ToolContext
) -> str:
    parts = []
    if skill.kind == "skill" and _has_files(skill):
        parts.append(f"This skill's files are in {os.path.dirname(skill.path)}\n\n")
    for piece in pieces:
        if isinstance(piece, str):
            parts.append(piece)
            continue
        try:
            output = await _shell(session, piece.command, ctx)
        except (ToolError, OSError) as error:
            output = Output(explain(error), is_error=True)
            shown = f"{skill.name}: `{one_line(piece.command, 60)}`: {output.text}"
            session.publish(Notice(session.redact(shown), "warning"))
        text = clip(session.redact(output.text), SHELL_OUTPUT, ctx.workspace.scratch)
        parts.append(f"<error>{text}</error>" if output.is_error else text)
    return "".join(parts)


def _has_files(skill: Definition) -> bool:
    """Tell whether the model needs the skill's folder. A built-in one may have no other file."""
    return skill.source.label != "built-in" or len(os.listdir(os.path.dirname(skill.path))) > 1


async def _shell(session: Session, command: str, ctx: ToolContext) -> Output:
    """Run inline shell as a Bash call that starts where the session started."""
    if (bash := session.resources.tools.get("Bash")) is None:
        raise ToolError("Not run: Bash is not among the tools.")
    arguments = {"command": command, "timeout": int(SHELL_SECONDS * 1000)}
    # Scripts keep the id, so that their hooks can tell this session from others in the folder.
    env = ctx.workspace.env | {"WAVE_SESSION_ID": session.id, "CLAUDE_CODE_SESSION_ID": session.id}
    at_root = replace(ctx.workspace, cwd=ctx.workspace.root, env=env)
    return await ctx.call(bash, arguments, workspace=at_root)


async def _fork(session: Session, skill: Definition, prompt: str, ctx: ToolContext) -> Output:
    kind = agent_type(session.agent, skill.fork)
    if skill.model != "inherit":
        kind = replace(kind, model=skill.model)

    async def work(args: AgentArgs, _: ToolContext) -> Output:
        session.record(SkillUsed(skill.name))
        subagent = Subagent(session.agent, kind, skill.name, ctx.progress, ctx.call_id)
        return subagent.as_output(await subagent.run(args.prompt), "ran in a subagent")

    arguments = {"description": skill.name, "prompt": prompt, "subagent_type": kind.name}
    return await ctx.call(Delegation(work), arguments)
