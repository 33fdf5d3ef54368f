"""Deciding what a rewind does to each file.

It takes back the agent's changes from the latest to the earliest, and stops for each file at the
last change that someone else made. It keeps a file that may be the only copy of something.
"""

import asyncio
import os
import stat
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from wave_code.checkpoints.changes import CheckpointSpan, PathChange
from wave_code.checkpoints.databases import open_databases
from wave_code.checkpoints.snapshots import (
    ABSENT,
    FolderChanges,
    LostError,
    PathState,
    SnapshotStore,
    behind_link,
    blob_id,
    folders_above,
    is_folder,
)

T = TypeVar("T")
# Why a change is not taken back.
Reason = Literal[
    "changed",
    "unsure",
    "only copy",
    "history",
    "blocked",
    "open",
    "unsaved",
    "dependency",
    "elsewhere",
]
OVERWRITABLE: tuple[Reason, ...] = ("changed", "unsure", "only copy", "history")

_EMPTY_FILE = blob_id(b"")
_HISTORY_FOLDERS = (b".hg", b".jj", b".sl", b".svn")
_IN_A_GIT_FOLDER = (b"HEAD", b"objects", b"refs")


class Step(Struct, frozen=True):
    """What a rewind does to one file."""

    path: bytes
    now: PathState
    target: PathState


class Plan(Struct, frozen=True):
    steps: list[Step] = []
    folders: FolderChanges = {}  # as they are now, and as they should be
    left: dict[bytes, Reason] = {}  # these paths keep a change that the agent may have made
    database_files: frozenset[bytes] = frozenset()  # undoing the rewind needs all of them

    @property
    def contested(self) -> list[bytes]:
        """The paths that `overwrite` would restore too."""
        return [path for path, reason in self.left.items() if reason in OVERWRITABLE]


async def make_plan(
    store: SnapshotStore, spans: Sequence[CheckpointSpan], *, overwrite: bool = False
) -> Plan:
    """Plan how to take back these spans. With `overwrite`, others' changes do not stop that."""
    if any(span.lost for span in spans):
        raise LostError
    return await asyncio.to_thread(_plan, store, spans, overwrite)


def _plan(store: SnapshotStore, spans: Sequence[CheckpointSpan], overwrite: bool) -> Plan:
    here = [span for span in spans if not span.elsewhere]
    histories = set() if overwrite else _history_folders(here)
    here = [replace(span, changes=_outside(histories, span.changes)) for span in here]
    first: dict[bytes, PathState] = {}
    for span in reversed(here):
        first |= {path: change.old for path, change in span.changes.items()}
    now = store.observe(first, keep=False)
    databases = {files[0]: files for span in here for files in span.databases}
    held: dict[bytes, Reason] = dict.fromkeys(open_databases(databases), "open")
    while True:
        walk = _Walk(now, held, overwrite)
        for span in reversed(here):
            walk.take_back(span)
        steps = walk.steps()
        if not (obstructed := _obstructed(steps)):
            break
        held |= dict.fromkeys(obstructed, "blocked")
    final = now | {step.path: step.target for step in steps}
    by_others = _written_by_others(here)
    left = {
        path: reason
        for path, reason in walk.held.items()
        if not _is_as_it_was(path, final[path], first[path])
        or not final[path].matches(by_others.get(path, final[path]))
    }
    left |= dict.fromkeys(histories, "history")
    for span in spans:
        if span.elsewhere:
            left |= dict.fromkeys(span.changes.keys() - first.keys(), "elsewhere")
    folders = _possible(_outside(histories, _folders(here, final, overwrite)), steps)
    database_files = frozenset(chain.from_iterable(databases.values()))
    return Plan(steps, folders, dict(sorted(left.items())), database_files)


class _Walk:
    """Goes back through the spans, keeping the state that each path would have."""

    def __init__(
        self, now: dict[bytes, PathState], held: dict[bytes, Reason], overwrite: bool
    ) -> None:
        self._now, self._overwrite = now, overwrite
        self._states = dict(now)
        self.held = dict(held)
        self._reverted: set[bytes] = set()  # a change by the agent, and not only by a rewind
        self._lost_blobs: set[str] = set()  # contents that will not be back in their place
        self._lost_a_file = False  # one that may have been compressed, split or converted

    def take_back(self, span: CheckpointSpan) -> None:
        for path, change in span.changes.items():
            if path not in self.held and (reason := self._obstacle(path, change)):
                self.held[path] = reason
        self._hold_whole_databases(span)
        if not self._overwrite:
            self._hold_only_copies(span)
            self._hold_whole_databases(span)
        for path, change in span.changes.items():
            if path not in self.held:
                self._states[path] = change.old
                if not span.is_rewind:
                    self._reverted.add(path)

    def steps(self) -> list[Step]:
        return [
            Step(path, self._now[path], state)
            for path, state in sorted(self._states.items())
            if not state.matches(self._now[path])
            and (path in self._reverted or path not in self.held)
        ]

    def _obstacle(self, path: bytes, change: PathChange) -> Reason | None:
        state = self._states[path]
        if "dependency" in (change.old.kind, change.new.kind):
            return "dependency"
        if not change.old.is_saved or not state.is_saved or change.new.kind == "folder":
            return "unsaved"
        if self._overwrite or state.matches(change.old):
            return None
        if not state.matches(change.new) or (change.mixed and change.ours):
            return "changed"
        return None if change.ours else "unsure"

    def _hold_whole_databases(self, span: CheckpointSpan) -> None:
        for files in span.databases:
            if reason := next(filter(None, map(self.held.get, files)), None):
                self.held |= dict.fromkeys(span.changes.keys() & files, reason)

    def _hold_only_copies(self, span: CheckpointSpan) -> None:
        """Keep what this span wrote, where it may hold something that is nowhere else."""
        changes = {path: change for path, change in span.changes.items() if change.ours}
        lost_here = False
        for path, change in changes.items():
            if path in self.held and change.old.kind != "dependency":
                self._lost_blobs.add(change.old.blob)
                lost_here = lost_here or (span.ran_command and _took_content_away(change))
        self._lost_a_file = self._lost_a_file or lost_here
        while copies := {
            path
            for path, change in changes.items()
            if path not in self.held and self._may_be_only_copy(span, path, change, lost_here)
        }:
            self.held |= dict.fromkeys(copies, "only copy")
            self._lost_blobs.update(changes[path].old.blob for path in copies)

    def _may_be_only_copy(
        self, span: CheckpointSpan, path: bytes, change: PathChange, lost_here: bool
    ) -> bool:
        blob = change.new.blob
        if blob in ("", _EMPTY_FILE, change.old.blob) or self._states[path].blob != blob:
            return False
        if blob in self._lost_blobs or path in span.arrivals or lost_here:
            return True
        return self._lost_a_file and span.ran_command and change.old == ABSENT


def _history_folders(spans: Sequence[CheckpointSpan]) -> set[bytes]:
    """Return the repositories, such as bare ones, that commands changed and that still exist.

    Unlike a `.git`, they are saved as files. Taking those back would delete commits on which
    later ones may build.
    """
    changed = {
        folder
        for span in spans
        if (tree := span.first_tree)
        for folder in {above for path in span.changes for above in folders_above(path)}
        if tree.relative(folder)  # the project itself may lie in a bare repository
    }
    return {
        folder
        for folder in filter(is_folder, changed)
        if os.path.basename(folder) in _HISTORY_FOLDERS
        or all(os.path.exists(os.path.join(folder, name)) for name in _IN_A_GIT_FOLDER)
    }


def _outside(folders: set[bytes], paths: dict[bytes, T]) -> dict[bytes, T]:
    inside = tuple(os.path.join(folder, b"") for folder in folders)
    return {p: it for p, it in paths.items() if p not in folders and not p.startswith(inside)}


def _took_content_away(change: PathChange) -> bool:
    old, new = change.old, change.new
    if old.is_saved:
        return old.kind == "file" and new == ABSENT
    if old.kind == "folder":
        return old != new
    return new.is_saved or new.size < old.size


def _written_by_others(spans: Sequence[CheckpointSpan]) -> dict[bytes, PathState]:
    """Return, for each path, the last state that someone else left between two changes."""
    latest: dict[bytes, PathState] = {}
    found: dict[bytes, PathState] = {}
    for span in spans:
        for path, change in span.changes.items():
            is_new = not change.old.matches(latest.get(path, change.old))
            if is_new and not span.is_rewind:
                found[path] = change.old
            latest[path] = change.new
    return found


def _is_as_it_was(path: bytes, final: PathState, first: PathState) -> bool:
    """Tell whether the path is unchanged.

    `observe` calls a folder absent, which says nothing about one that was not saved.
    """
    if first == ABSENT and final == ABSENT:
        return not is_folder(path)
    return first.is_saved and final.matches(first)


def _obstructed(steps: list[Step]) -> set[bytes]:
    """Return the files that cannot be written, because something that stays is in the way."""
    removed = {step.path for step in steps if step.target == ABSENT}
    written = {step.path for step in steps} - removed
    above = {folder for path in written for folder in folders_above(path)}
    no_folders = {f for f in above - removed if os.path.islink(f) or os.path.isfile(f)}
    no_folders |= above & written
    return {
        path
        for path in written
        if not no_folders.isdisjoint(folders_above(path)) or _holds_more_than(path, removed)
    }


def _holds_more_than(folder: bytes, removed: set[bytes]) -> bool:
    if not is_folder(folder):
        return False
    try:
        paths = [os.path.join(folder, name) for name in os.listdir(folder)]
    except OSError:
        return True
    for path in set(paths) - removed:
        if not is_folder(path) or _holds_more_than(path, removed):
            return True
    return False


def _folders(
    spans: Sequence[CheckpointSpan], final: dict[bytes, PathState], overwrite: bool
) -> FolderChanges:
    """Return the folders to make, to remove if they are empty, or to give their old mode."""
    modes: FolderChanges = {}
    for span in reversed(spans):
        changes = dict(span.folders) if overwrite or span.is_certain else {}
        # Edits, killed turns and older snapshots do not list folders.
        for path, change in span.changes.items():
            if final[path] == ABSENT:
                for folder in change.folders:
                    changes.setdefault(folder, (None, None))
        for folder, (old, new) in changes.items():
            now, state = modes.get(folder) or (_folder_mode(folder),) * 2
            if state == new or old is None or overwrite:
                modes[folder] = now, old
    return {folder: (now, old) for folder, (now, old) in modes.items() if now != old}


def _possible(folders: FolderChanges, steps: list[Step]) -> FolderChanges:
    """Leave out the folders that will still hold files, and those whose place a file has taken."""
    removed = {step.path for step in steps if step.target == ABSENT}
    written = {step.path for step in steps} - removed
    filled = {folder for path in written for folder in folders_above(path)}

    def is_taken(path: bytes) -> bool:
        is_file = os.path.lexists(path) and not behind_link(path) and not is_folder(path)
        return (is_file and path not in removed) or path in written

    def is_possible(folder: bytes, now: int | None, wanted: int | None) -> bool:
        if wanted is None:
            return folder not in filled and not _holds_more_than(folder, removed)
        return now is not None or not any(map(is_taken, _unmade(folder)))

    return {folder: modes for folder, modes in folders.items() if is_possible(folder, *modes)}


def _unmade(folder: bytes) -> Iterator[bytes]:
    """Yield a folder and those above it, as far as the first that exists."""
    return takewhile(lambda path: not is_folder(path), chain([folder], folders_above(folder)))


def _folder_mode(path: bytes) -> int | None:
    return stat.S_IMODE(os.stat(path).st_mode) if is_folder(path) else None
