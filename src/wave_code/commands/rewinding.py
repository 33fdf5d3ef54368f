"""Going back to an earlier prompt, and coming back from there."""

import os
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from wave_code.checkpoints.changes import Changes, CheckpointSpan, combined, read_spans
from wave_code.checkpoints.databases import with_whole_databases
from wave_code.checkpoints.history import (
    Repair,
    carry_out,
    plan_repairs,
    plan_undo,
    sparseness_changes,
)
from wave_code.checkpoints.places import Place
from wave_code.checkpoints.planning import Plan, make_plan
from wave_code.checkpoints.restore import restore
from wave_code.checkpoints.snapshots import FileSnapshot, SnapshotStore, label
from wave_code.core.session import Session
from wave_code.protocol.entries import Checkpoint, Entry
from wave_code.protocol.errors import SessionError
from wave_code.protocol.messages import UserMessage, reminder
from wave_code.protocol.text import first_few
from wave_code.system.git import GitError

Scope = Literal["both", "conversation", "files"]


class Rewind(Struct, frozen=True):
    """What a rewind would do, or did."""

    files: Plan = Plan()
    repairs: list[Repair] = []
    unseen: dict[bytes, str] = {}  # the kind of each folder that commands could change unnoticed
    blind: bool = False  # calls ran while no snapshot could be taken
    ran_commands: bool = False  # which can change things outside the project
    conversation: bool = False  # whether that moved
    draft: str = ""  # the prompt that left the conversation, as it was typed

    @property
    def restores(self) -> bool:
        files = self.files
        return bool(files.steps or files.folders or any(r.additions for r in self.repairs))


def prompts_in(timeline: Sequence[Entry]) -> dict[int, UserMessage]:
    """Return the prompts that a rewind can go back to, by the position where each one began."""
    prompts, checkpoints = {}, []
    for position, entry in enumerate(timeline):
        if isinstance(entry, Checkpoint):
            checkpoints.append(position)
        elif isinstance(entry, UserMessage) and entry.origin == "user":
            early = checkpoints[-entry.early_checkpoints :] if entry.early_checkpoints else []
            prompts[min(early, default=position)] = entry
            checkpoints = []
    return prompts


def find_prompt(timeline: Sequence[Entry], prompt_id: str) -> tuple[int, UserMessage]:
    for position, prompt in prompts_in(timeline).items():
        if prompt.id == prompt_id:
            return position, prompt
    raise SessionError(f"This conversation has no prompt {prompt_id}.")


def typed(prompt: UserMessage) -> str:
    """Return a prompt as it was typed. A slash command is typed in short, and sent in full."""
    return prompt.display if prompt.display.startswith("/") else prompt.text


def store_of(session: Session) -> SnapshotStore:
    return SnapshotStore(session.config.data)


async def spans_of(
    session: Session, timeline: Sequence[Entry], start: int = 0
) -> list[CheckpointSpan]:
    config = session.config
    place = Place(config.project, config.root, config.home)
    return await read_spans(timeline, store_of(session), config.command_env, place, start)


async def changes_by_prompt(session: Session) -> list[tuple[UserMessage, Changes | None]]:
    """Return each prompt with what it changed, or with None if its snapshots are lost."""
    timeline = await session.transcript()
    prompts = prompts_in(timeline)
    spans = {span.position: span for span in await spans_of(session, timeline)}
    turns: list[tuple[UserMessage, list[CheckpointSpan]]] = []
    for position in sorted(prompts.keys() | spans.keys()):
        if position in prompts:
            turns.append((prompts[position], []))
        if position in spans and turns:
            turns[-1][1].append(spans[position])
    return [
        (prompt, None if any(span.lost for span in written) else _ours(combined(written)))
        for prompt, written in turns
    ]


async def all_changes(session: Session) -> Changes:
    return _ours(combined(await spans_of(session, await session.transcript())))


async def preview(session: Session, prompt_id: str, *, overwrite: bool = False) -> Rewind:
    """Return what a rewind to this prompt would do to the project."""
    timeline = await session.transcript()
    spans = await spans_of(session, timeline, find_prompt(timeline, prompt_id)[0])
    return await plan_rewind(session, spans, overwrite=overwrite)


async def plan_rewind(
    session: Session, spans: Sequence[CheckpointSpan], *, overwrite: bool = False
) -> Rewind:
    store, env = store_of(session), session.config.command_env
    files = await _plan_files(session, spans, overwrite)
    repairs = await plan_repairs(store, env, spans, files.left, overwrite=overwrite)
    trees = filter(None, (span.first_tree for span in spans if not span.elsewhere))
    unseen: dict[bytes, str] = {
        tree.absolute(name): state.kind
        for tree in trees
        for name, state in tree.unsaved.items()
        if state.kind != "unknown"
    }
    unseen = {path: kind for path, kind in sorted(unseen.items()) if path not in files.left}
    return Rewind(
        files,
        repairs,
        unseen,
        blind=any(span.blind for span in spans),
        ran_commands=any(span.ran_command for span in spans),
    )


async def rewind(
    session: Session, prompt_id: str, scope: Scope = "both", *, overwrite: bool = False
) -> Rewind:
    """Go back to just before a prompt. Others' changes are left alone, unless `overwrite`."""

    async def work() -> Rewind:
        prompt = find_prompt(await session.transcript(), prompt_id)[1]
        await session.close_checkpoints()
        done = Rewind()
        if scope != "conversation":
            done = await preview(session, prompt_id, overwrite=overwrite)
        await apply(session, done, FileSnapshot(prompt="" if scope == "files" else prompt_id))
        if scope == "files":
            _tell_model(session, "The user put these files back to an earlier state", done.files)
            return done
        session.rewind(prompt_id)
        return replace(done, conversation=True, draft=typed(prompt))

    return await session.run_exclusive("command", work)


async def undo(session: Session, *, overwrite: bool = False) -> Rewind:
    """Take back the latest rewind. The conversation stays as it is if it has continued since."""

    async def work() -> Rewind:
        await session.close_checkpoints()
        timeline = await session.transcript()
        latest = await _latest_rewind(session, timeline)
        config, opening = session.config, latest.snapshots[0]
        files = await _plan_files(session, [latest], overwrite)
        repairs = await plan_undo(opening.sparseness, config.command_env, config.project)
        done = Rewind(files, repairs)
        await apply(session, done, FileSnapshot(undoes=True))
        to, prompts = opening.prompt, prompts_in(timeline)
        # A prompt that is still there was never rewound: restoring the files failed first.
        if to and all(n < latest.position and p.id != to for n, p in prompts.items()):
            session.undo_rewind()
            return replace(done, conversation=True)
        _tell_model(session, "The user took back a rewind of these files", done.files)
        return done

    return await session.run_exclusive("command", work)


async def preview_undo(session: Session) -> Plan:
    latest = await _latest_rewind(session, await session.transcript())
    return await _plan_files(session, [latest], overwrite=False)


async def apply(session: Session, planned: Rewind, about: FileSnapshot) -> None:
    """Change the project as planned. Raises `SessionError` if any part fails."""
    if not (planned.restores or about.prompt or about.undoes):
        return
    config, store = session.config, store_of(session)
    sparseness = sparseness_changes(planned.repairs, config.project)
    about = replace(about, project=os.fsencode(config.project), sparseness=sparseness)
    try:
        failures = await restore(store, config.command_env, planned.files, session.record, about)
    except OSError as error:
        raise SessionError(f"Cannot rewind: {error}") from error
    total = len(planned.files.steps)
    done = f"{total - len(failures)} of {total} files were restored"
    for repair in planned.repairs:
        try:
            await carry_out(store, config.command_env, repair)
        except (OSError, GitError) as error:
            failures[os.fsencode(repair.checkout / ".git")] = str(error)
    if failures:
        lines = [f"  {label(path, config.project)}: {why}" for path, why in failures.items()]
        raise SessionError(
            "\n".join([f"{done}, and the conversation is as it was. These failed:", *lines[:20]])
        )


def standing_rewinds(spans: Sequence[CheckpointSpan]) -> list[CheckpointSpan]:
    """Return the rewinds that have not been undone, oldest first."""
    standing: list[CheckpointSpan] = []
    for span in spans:
        if not span.snapshots[0].undoes:
            standing += [span] if span.is_rewind else []
        elif span.ended:
            standing = standing[:-1]
    return standing


async def _plan_files(session: Session, spans: Sequence[CheckpointSpan], overwrite: bool) -> Plan:
    store = store_of(session)
    spans = await with_whole_databases(store, session.config.command_env, spans)
    return await make_plan(store, spans, overwrite=overwrite)


async def _latest_rewind(session: Session, timeline: Sequence[Entry]) -> CheckpointSpan:
    if not (standing := standing_rewinds(await spans_of(session, timeline))):
        raise SessionError("There is no rewind to undo.")
    return standing[-1]


def _tell_model(session: Session, what: str, files: Plan) -> None:
    if files.steps:
        names = [label(step.path, session.config.root) for step in files.steps]
        session.record(reminder(f"{what}: {first_few(names, 20)}."))


def _ours(changes: Changes) -> Changes:
    return {path: change for path, change in changes.items() if change.ours}
