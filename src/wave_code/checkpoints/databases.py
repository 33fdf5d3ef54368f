"""A SQLite database and its log or journal are one thing in several files.

Files from different moments make a corrupt database, so a rewind restores all of them or none.
"""

import asyncio
import os
import sys
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from wave_code.checkpoints.changes import CheckpointSpan, PathChange
from wave_code.checkpoints.snapshots import ABSENT, PathState, SnapshotStore
from wave_code.checkpoints.trees import states_in

_HEADER = b"SQLite format 3\0"
_SUFFIXES = (b"-wal", b"-shm", b"-journal")


async def with_whole_databases(
    store: SnapshotStore, env: Mapping[str, str], spans: Sequence[CheckpointSpan]
) -> list[CheckpointSpan]:
    """Return the spans. One that changed part of a database gets the other parts, unchanged."""
    changed = {path for span in spans if not span.elsewhere for path in span.changes}
    databases = await asyncio.to_thread(databases_among, changed)
    whole = []
    for span in spans:
        if touched := [files for files in databases if not span.changes.keys().isdisjoint(files)]:
            rest = {path for files in touched for path in files} - span.changes.keys()
            states = await _states(store, env, span, rest)
            unchanged = {path: PathChange(state, state) for path, state in states.items()}
            span = replace(span, changes=span.changes | unchanged, databases=touched)
        whole.append(span)
    return whole


def open_databases(databases: Iterable[bytes]) -> set[bytes]:
    """Return those to which a program has a connection.

    That program would go on with the files that a rewind replaced. Windows refuses to replace them.
    """
    if not (asked := set(databases)) or os.name == "nt":
        return set()
    import psutil

    # Without a write-ahead log, an idle connection holds no lock.
    lists = (process.info["open_files"] for process in psutil.process_iter(["open_files"]))
    in_use = {os.fsencode(file.path) for files in lists for file in files or ()}
    return {database for database in asked if database in in_use or _is_locked(database)}


def _is_locked(database: bytes) -> bool:
    """Tell whether it is locked, as by another user's program, whose files cannot be listed."""
    if sys.platform != "win32":
        import fcntl

        try:
            with open(database, "r+b") as file:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


def databases_among(changed: Iterable[bytes]) -> list[list[bytes]]:
    """Return the files of each database that changed. The main file comes first."""
    mains = {path.rpartition(b"-")[0] if path.endswith(_SUFFIXES) else path for path in changed}
    return [[main, *(main + s for s in _SUFFIXES)] for main in sorted(mains) if _is_database(main)]


def _is_database(path: bytes) -> bool:
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return file.read(len(_HEADER)) == _HEADER
    except OSError:
        return False


async def _states(
    store: SnapshotStore, env: Mapping[str, str], span: CheckpointSpan, paths: set[bytes]
) -> dict[bytes, PathState]:
    if tree := span.first_tree:
        return await states_in(store, env, tree, paths)
    # A rewind records every part of a database.
    seen = {path: ABSENT for path in paths if path.endswith(_SUFFIXES)} | span.snapshots[0].files
    return {path: seen[path] for path in paths & seen.keys()}
