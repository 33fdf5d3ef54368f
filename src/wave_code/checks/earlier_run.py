"""Keeps a run from being judged by the tests that the run before it has weakened.

A note names the project's latest session with a check. What that session did to the judging files
is written into the new session's log, ahead of its prompt. The check then counts those changes as
this run's own, while a rewind, which starts at a prompt, leaves them alone.
"""

import asyncio
import os
from pathlib import Path

import msgspec
from msgspec import Struct

from wave_code.checkpoints.changes import Changes, combined
from wave_code.checkpoints.snapshots import ABSENT, LostError
from wave_code.checks.counted_changes import record_changes
from wave_code.checks.judging_files import JudgingFiles
from wave_code.commands import file_changes, rewinding
from wave_code.core.session import Session
from wave_code.protocol.entries import Check, Choices
from wave_code.protocol.events import Notice
from wave_code.protocol.text import first_few
from wave_code.store.conversation import timeline
from wave_code.store.log import read_entries
from wave_code.system.files import write_private
from wave_code.system.paths import project_dir


class _Note(Struct, frozen=True):
    log: bytes
    baseline: str


async def follow_earlier_run(session: Session, check: Check, *, even_if_passed: bool) -> None:
    """Take over the test changes of the latest checked session, if its check has not passed."""
    config = session.config
    path = project_dir(config.data, config.project) / "latest-check"
    own = _Note(os.fsencode(session.log.path), check.baseline)
    earlier = await asyncio.to_thread(_read, path)
    if earlier and earlier.log != own.log and not check.allow_test_changes:
        changes = await _changes_of(session, earlier, even_if_passed)
        if taken := await asyncio.to_thread(_still_judging, session, check, changes):
            await _record(session, taken)
    await asyncio.to_thread(write_private, path, msgspec.json.encode(own))


def _read(path: Path) -> _Note | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Note)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


async def _changes_of(session: Session, earlier: _Note, even_if_passed: bool) -> Changes:
    try:
        entries = await asyncio.to_thread(timeline, read_entries(Path(os.fsdecode(earlier.log))))
        checks = [entry.check for entry in entries if isinstance(entry, Choices)]
        is_unmet = bool(checks and checks[-1])
        if not (is_unmet or even_if_passed):
            return {}
        start = file_changes.position_of(entries, earlier.baseline)
        return combined(await rewinding.spans_of(session, entries, start))
    except (FileNotFoundError, LostError):  # the user has deleted the session or its snapshots
        return {}


def _still_judging(session: Session, check: Check, changes: Changes) -> Changes:
    """Return the changes to this check's files that the user has not since replaced."""
    files = JudgingFiles(check.command, session.workspace.root, session.config.project)
    store, found = rewinding.store_of(session), {}
    for path, change in changes.items():
        role = files.role(Path(os.fsdecode(path)))
        is_new_test = role == "test" and change.old == ABSENT
        if role and not is_new_test and store.observe([path])[path].matches(change.new):
            found[path] = change
    return found


async def _record(session: Session, changes: Changes) -> None:
    await record_changes(session, changes)
    names = first_few([session.workspace.label(Path(os.fsdecode(path))) for path in changes], 10)
    session.publish(Notice(f"An earlier run changed {names}. The check also uses your versions."))
