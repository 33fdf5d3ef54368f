"""What the agent changed since a point in the session, for runs that check or retry their work.

A point is what `mark` returned, or the id of a prompt, or "" for the start of the session. It
stays valid after a resume. Call these between turns.
"""

import os
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from wave_code.checkpoints.changes import Changes, CheckpointSpan, combined
from wave_code.checkpoints.patches import make_patch
from wave_code.checkpoints.planning import Plan, make_plan
from wave_code.checkpoints.snapshots import ABSENT, FileSnapshot, label
from wave_code.checkpoints.trees import contents
from wave_code.commands import rewinding
from wave_code.core.session import Session
from wave_code.protocol.entries import Checkpoint, Entry
from wave_code.protocol.errors import SessionError
from wave_code.protocol.events import Notice
from wave_code.protocol.text import first_few
from wave_code.system.git import GitError


class ChangedFile(Struct, frozen=True):
    path: Path  # absolute
    created: bool
    deleted: bool
    certain: bool  # False if it changed only while a background job ran, or in a killed turn


async def mark(session: Session) -> str:
    """Return the present point."""
    await session.close_checkpoints()
    return f"@{sum(isinstance(entry, Checkpoint) for entry in await session.transcript())}"


def position_of(timeline: Sequence[Entry], point: str) -> int:
    """Return where the changes since a point begin in the timeline."""
    if point.startswith("@"):
        positions = [n for n, entry in enumerate(timeline) if isinstance(entry, Checkpoint)]
        return next(iter(positions[int(point[1:]) :]), len(timeline))
    return rewinding.find_prompt(timeline, point)[0] if point else 0


async def changed_since(session: Session, point: str) -> list[ChangedFile]:
    """Return the net changes, sorted by path."""
    return changed_in(await spans_since(session, point))


def changed_in(spans: Iterable[CheckpointSpan]) -> list[ChangedFile]:
    return [
        ChangedFile(Path(os.fsdecode(path)), c.old == ABSENT, c.new == ABSENT, c.ours)
        for path, c in combined(spans).items()
    ]


def covers_commands(spans: Iterable[CheckpointSpan]) -> bool:
    """Tell whether every command ran with a snapshot."""
    return not any(span.blind for span in spans)


async def earlier_contents(
    session: Session, point: str, paths: Iterable[Path]
) -> dict[Path, bytes | None]:
    """Return what changed files held before the agent changed them, or None if they were absent.

    A file that did not change, or was too large to save, is left out.
    """
    changes = await _changes(session, point)
    states = {p: changes[os.fsencode(p)].old for p in paths if os.fsencode(p) in changes}
    blobs = {state.blob for state in states.values() if state.blob}
    found: dict[str, bytes] = {}
    store, env = rewinding.store_of(session), session.config.command_env
    async for batch in await contents(store, env, blobs):
        found |= batch
    return {path: found.get(state.blob) for path, state in states.items() if state.is_saved}


async def patch_since(session: Session, point: str) -> bytes:
    """Return the changes as a patch for `git apply` at the top of the project."""
    from wave_code.checkpoints.conversions import convert_changes
    from wave_code.permissions.shell.git_commands import untrusted_program

    config = session.config
    pairs = {path: (c.old, c.new) for path, c in (await _changes(session, point)).items()}
    store, env, root = rewinding.store_of(session), config.command_env, config.project
    if not untrusted_program(session.policy, str(root)):
        with suppress(GitError):  # what cannot be converted is still worth keeping
            pairs |= await convert_changes(store, env, root, pairs, root)
    return await make_patch(store, env, root, pairs)


async def restore_since(session: Session, point: str) -> list[Path]:
    """Take back the changes as `/rewind N files` does, and return the files that were left."""
    planned = await rewinding.plan_rewind(session, await spans_since(session, point))
    await rewinding.apply(session, planned, FileSnapshot())
    if additions := [phrase for repair in planned.repairs for phrase in repair.additions]:
        session.publish(Notice(f"Brought back in git: {first_few(additions, 10)}."))
    left = planned.files.left
    return [Path(os.fsdecode(path)) for path in left if left[path] != "dependency"]


@asynccontextmanager
async def as_they_were(session: Session, point: str, paths: Iterable[Path]) -> AsyncIterator[None]:
    """Put these files back as they were, for the length of the block, or raise `SessionError`.

    Their present contents are saved first. If the process dies, `recover` brings those back.
    """
    wanted = set(map(os.fsencode, paths))
    spans = [
        replace(span, changes={p: c for p, c in span.changes.items() if p in wanted})
        for span in await spans_since(session, point)
    ]
    plan = await make_plan(rewinding.store_of(session), spans, overwrite=True)
    if plan.left:
        raise SessionError(f"Cannot put back {_names(session, plan.left)}.")
    try:
        swap = rewinding.Rewind(Plan(plan.steps))
        await rewinding.apply(session, swap, FileSnapshot(temporary=True))
        yield
    finally:
        await _undo_temporary(session, overwrite=True)


async def recover(session: Session) -> None:
    """Bring back the files that `as_they_were` had set aside when its process died."""
    plan = await _undo_temporary(session, overwrite=False)
    if plan.steps:
        names = _names(session, (step.path for step in plan.steps))
        session.publish(Notice(f"Brought back what an interrupted check had set aside: {names}."))
    if plan.left:
        names = _names(session, plan.left)
        text = f"An interrupted check had set aside these files, which have since changed: {names}."
        session.publish(Notice(text, "warning"))


async def _undo_temporary(session: Session, *, overwrite: bool) -> Plan:
    await session.close_checkpoints()
    # Only the rewinds matter here, and reading them needs no git.
    timeline = [
        entry
        for entry in await session.transcript()
        if not isinstance(entry, Checkpoint) or entry.phase.endswith("restore")
    ]
    standing = rewinding.standing_rewinds(await rewinding.spans_of(session, timeline))
    if not standing or not standing[-1].snapshots[0].temporary:
        return Plan()
    plan = await make_plan(rewinding.store_of(session), standing[-1:], overwrite=overwrite)
    await rewinding.apply(session, rewinding.Rewind(plan), FileSnapshot(undoes=True))
    return plan


def _names(session: Session, paths: Iterable[bytes]) -> str:
    return first_few([label(path, session.config.project) for path in paths], 10)


async def _changes(session: Session, point: str) -> Changes:
    return combined(await spans_since(session, point))


async def spans_since(session: Session, point: str) -> list[CheckpointSpan]:
    await session.close_checkpoints()
    timeline = await session.transcript()
    return await rewinding.spans_of(session, timeline, position_of(timeline, point))
