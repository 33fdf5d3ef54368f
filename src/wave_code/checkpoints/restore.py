"""Putting files back as they were, with a record from which that can be undone."""

import asyncio
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from wave_code.checkpoints.planning import Plan, Step
from wave_code.checkpoints.snapshots import (
    ABSENT,
    FileSnapshot,
    FolderChanges,
    PathState,
    SnapshotStore,
    behind_link,
    executable_mode,
    folders_above,
    missing_folders,
)
from wave_code.checkpoints.trees import contents, stored_sizes
from wave_code.protocol.entries import Checkpoint
from wave_code.system.files import write_atomically

_KEPT = "kept, in case it holds what could not be restored"


async def restore(
    store: SnapshotStore,
    env: Mapping[str, str],
    plan: Plan,
    record: Callable[[Checkpoint], None],
    about: FileSnapshot,
) -> dict[bytes, str]:
    """Carry out a plan, and return the reason for each file that failed.

    Nothing is touched until what it replaces is in the store, and the log says so. `about`
    describes the rewind.
    """

    async def note(
        phase: Literal["before-restore", "after-restore"], snapshot: FileSnapshot
    ) -> None:
        snapshot = replace(snapshot, project=about.project)
        record(Checkpoint(phase, await asyncio.to_thread(store.save, snapshot)))

    steps = plan.steps
    targets = {step.path: step.target for step in steps}
    in_the_way, creations, replacements, removals = _stages(steps)
    writes = [(group, await contents(store, env, group)) for group in (creations, replacements)]
    now = await _save_present(store, env, steps)
    if not plan.database_files.isdisjoint(targets):
        now |= await asyncio.to_thread(store.observe, plan.database_files - targets.keys())
    opening = replace(about, opens=True, files=now, new_folders=missing_folders(now))
    await note("before-restore", opening)
    # If the process dies from here on, this tells our writes from the user's.
    await note("before-restore", FileSnapshot(files=targets))

    done: dict[bytes, PathState] = {}
    failures: dict[bytes, str] = {}

    def take(work: Iterable[tuple[Step, bytes]]) -> None:
        for step, content in work:
            try:
                if store.observe([step.path], keep=False)[step.path] != step.now:
                    raise OSError("it changed during the rewind")
                _put(step.path, step.target, content)
                done[step.path] = step.target
            except OSError as error:
                failures[step.path] = error.strerror or str(error)

    read_only = await asyncio.to_thread(_read_only_folders, [*targets, *plan.folders])
    await asyncio.to_thread(_open_folders, read_only | plan.folders)
    await asyncio.to_thread(take, [(step, b"") for step in in_the_way])
    # A file that was moved is back in its place before its other copy is replaced or removed.
    for group, batches in writes:
        if not failures:
            async for batch in batches:
                work = [(step, content) for blob, content in batch.items() for step in group[blob]]
                await asyncio.to_thread(take, work)
    if not failures:
        await asyncio.to_thread(take, [(step, b"") for step in removals])
    folders = await asyncio.to_thread(_put_folders, read_only | plan.folders)
    await note("after-restore", FileSnapshot(files=now | done, folders=folders))
    return failures | {path: _KEPT for path in targets if path not in done and path not in failures}


_ByBlob = dict[str, list[Step]]


def _stages(steps: list[Step]) -> tuple[list[Step], _ByBlob, _ByBlob, list[Step]]:
    """Return the removals that must come first, the new files, the replaced ones, and the rest."""
    written = {step.path for step in steps if step.target != ABSENT}
    above = {folder for path in written for folder in folders_above(path)}
    in_the_way, removals = [], []
    creations: _ByBlob = defaultdict(list)
    replacements: _ByBlob = defaultdict(list)
    for step in steps:
        if step.target != ABSENT:
            (creations if step.now == ABSENT else replacements)[step.target.blob].append(step)
        elif step.path in above or not written.isdisjoint(folders_above(step.path)):
            in_the_way.append(step)
        else:
            removals.append(step)
    return in_the_way, creations, replacements, removals


async def _save_present(
    store: SnapshotStore, env: Mapping[str, str], steps: list[Step]
) -> dict[bytes, PathState]:
    """Make sure that the store has what the steps replace."""
    blobs = {step.now.blob for step in steps if step.now.blob}
    lacking = blobs - (await stored_sizes(store, env, blobs)).keys()
    paths = [step.path for step in steps if step.now.blob in lacking]
    return {step.path: step.now for step in steps} | await asyncio.to_thread(store.observe, paths)


def _put(path: bytes, state: PathState, content: bytes) -> None:
    if behind_link(path):
        raise OSError("a folder above it is now a link")
    if state == ABSENT:
        os.unlink(path)
        return
    target = Path(os.fsdecode(path))
    replaced_at = target.stat().st_mtime if target.is_file() else 0
    # Writing through a hard link would change a file that is not part of this rewind.
    shared = target.is_file() and target.stat().st_nlink > 1
    if shared or target.is_symlink() or (state.kind == "link" and target.is_file()):
        target.unlink()
    elif target.is_dir():
        for folder, _, _ in os.walk(path, topdown=False):
            os.rmdir(folder)  # fails if a file is left in it
    target.parent.mkdir(parents=True, exist_ok=True)
    if state.kind == "link":
        os.symlink(content, path)
        return
    write_atomically(target, content, mode=state.mode, sync=False)
    mode = stat.S_IMODE(target.stat().st_mode)
    if bool(mode & stat.S_IXUSR) != state.executable:
        target.chmod(executable_mode(mode) if state.executable else mode & ~0o111)
    # Python's bytecode cache and some build tools would miss a change within the same second.
    if int(time.time()) <= int(replaced_at) < time.time() + 10:
        with suppress(OSError):
            os.utime(target, (int(replaced_at) + 1,) * 2)


def _read_only_folders(paths: Iterable[bytes]) -> FolderChanges:
    """Return the folders that must be opened to change these paths, and then closed again."""
    found: FolderChanges = {}
    for folder in {next(filter(os.path.isdir, folders_above(path)), b"") for path in paths}:
        with suppress(OSError):
            if not (mode := stat.S_IMODE(os.stat(folder).st_mode)) & stat.S_IWUSR:
                found[folder] = mode, mode
    return found


def _open_folders(folders: FolderChanges) -> None:
    """Make missing folders, and let their owner write. A private one is never open to others."""
    for folder, (now, wanted) in sorted(folders.items()):
        if behind_link(folder) or os.path.islink(folder):
            continue
        with suppress(OSError):  # a file may still be in its place
            if now is None:
                os.mkdir(folder, stat.S_IRWXU)
            os.chmod(folder, (wanted or now or 0) | stat.S_IRWXU)


def _put_folders(folders: FolderChanges) -> FolderChanges:
    """Give folders their old state, and return those that changed."""
    done: FolderChanges = {}
    for folder, (now, wanted) in sorted(folders.items(), reverse=True):
        if behind_link(folder) or os.path.islink(folder):
            continue
        with suppress(OSError):  # it holds something, or a file is in its place
            if wanted is None:
                os.rmdir(folder)
            else:
                os.makedirs(folder, exist_ok=True)
                os.chmod(folder, wanted)
            if now != wanted:
                done[folder] = now, wanted
    return done
