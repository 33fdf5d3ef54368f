"""What a conversation did to files, worked out from its checkpoints."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from wave_code.checkpoints.places import Place, Relocator
from wave_code.checkpoints.snapshots import (
    ABSENT,
    FileSnapshot,
    FolderChanges,
    LostError,
    PathState,
    SnapshotStore,
    Tree,
    folders_above,
)
from wave_code.checkpoints.trees import EMPTY_TREE, Differences, differences
from wave_code.protocol.entries import Checkpoint, Entry
from wave_code.protocol.errors import WaveError


class PathChange(Struct, frozen=True):
    old: PathState
    new: PathState
    folders: tuple[bytes, ...] = ()  # that may have been made for it, nearest first
    ours: bool = True  # False if no tool was running, or if Wave was killed and cannot tell
    mixed: bool = False  # someone else changed it too


Changes = dict[bytes, PathChange]  # by absolute path


class CheckpointSpan(Struct):
    """The writing of one call, of one rewind, or while a background job ran.

    In older logs, a span is a whole turn.
    """

    position: int  # of its first entry, in the timeline
    is_rewind: bool = False
    snapshots: list[FileSnapshot] = []
    ended: bool = False
    lost: bool = False  # the store no longer has it
    blind: bool = False  # a call ran, and the snapshot before or after it is missing
    elsewhere: bool = False  # in a folder that the session has since left
    changes: Changes = {}
    repositories: dict[bytes, tuple[str, str]] = {}  # the blobs before and after, by checkout
    databases: list[list[bytes]] = []  # the files of each, from `with_whole_databases`

    @property
    def first_tree(self) -> Tree | None:
        return next((snapshot.tree for snapshot in self.snapshots if snapshot.tree), None)

    @property
    def is_whole(self) -> bool:
        """False if it is still going on, or its process was killed."""
        return self.ended and bool(self.snapshots[-1].tree or not self.first_tree)

    @property
    def ran_command(self) -> bool:
        return self.first_tree is not None and not self.snapshots[0].only_watching

    @property
    def is_certain(self) -> bool:
        """Whether all that changed in it changed while one of the agent's calls ran."""
        return self.is_whole and not self.snapshots[0].only_watching

    @property
    def folders(self) -> FolderChanges:
        return self.snapshots[-1].folders

    @property
    def arrivals(self) -> frozenset[bytes]:
        return self.snapshots[-1].arrivals


async def read_spans(
    timeline: Sequence[Entry],
    store: SnapshotStore,
    env: Mapping[str, str],
    place: Place,
    start: int = 0,
) -> list[CheckpointSpan]:
    """Return the spans that begin at or after the entry at `start`, oldest first."""
    spans = await asyncio.to_thread(_group, timeline, store, Relocator(timeline, place), start)
    ends = [
        span.snapshots[-1] if span.is_whole else await _end(spans[n:], store, env)
        for n, span in enumerate(spans)
    ]
    pairs: dict[tuple[int, str], tuple[Tree, Tree]] = {}
    for n, (span, end) in enumerate(zip(spans, ends, strict=True)):
        if tree := span.first_tree:
            if end.tree:
                pairs[n, "changed"] = tree, end.tree
                span.repositories = _changed_repositories(tree, end.tree)
            else:
                span.blind = span.ran_command
            if not span.is_whole and end.files:
                pairs[n, "all"] = tree, Tree(tree.root, EMPTY_TREE)
    found: dict[tuple[int, str], Differences] = {}
    if pairs:
        found = dict(zip(pairs, await differences(store, env, list(pairs.values())), strict=True))

    def fill_in() -> None:
        for n, (span, end) in enumerate(zip(spans, ends, strict=True)):
            changed, listed = found.get((n, "changed"), {}), found.get((n, "all"), {})
            span.changes = _changes(span, end, changed, listed)

    await asyncio.to_thread(fill_in)
    return spans


def combined(spans: Iterable[CheckpointSpan]) -> Changes:
    """Return the net effect of spans on files. Dependency and cache folders are left out."""
    total: Changes = {}
    for span in spans:
        if span.lost:
            raise LostError
        for path, step in span.changes.items():
            if earlier := total.get(path):
                step = replace(earlier, new=step.new, ours=earlier.ours or step.ours)
            total[path] = step
    return {
        path: change
        for path, change in sorted(total.items())
        if not change.old.matches(change.new)
        and "dependency" not in (change.old.kind, change.new.kind)
    }


def _group(
    timeline: Sequence[Entry], store: SnapshotStore, relocator: Relocator, start: int
) -> list[CheckpointSpan]:
    spans: list[CheckpointSpan] = []
    latest: dict[bool, CheckpointSpan] = {}
    for position in range(start, len(timeline)):
        if not isinstance(entry := timeline[position], Checkpoint):
            continue
        stored = store.load(entry.snapshot) if entry.snapshot else None
        if stored is None:
            gap = CheckpointSpan(position, snapshots=[FileSnapshot()], ended=True)
            gap.lost, gap.blind = bool(entry.snapshot), not entry.snapshot
            spans.append(gap)
            continue
        is_rewind = entry.phase.endswith("restore")
        snapshot = relocator.relocate(stored, position)
        if stored.opens:
            latest[is_rewind] = CheckpointSpan(position, is_rewind, elsewhere=snapshot is None)
            spans.append(latest[is_rewind])
        if (span := latest.get(is_rewind)) and not span.ended:
            span.snapshots.append(stored if span.elsewhere else snapshot or stored)
            span.ended = entry.phase.startswith("after")
    return spans


async def _end(
    rest: Sequence[CheckpointSpan], store: SnapshotStore, env: Mapping[str, str]
) -> FileSnapshot:
    """Stand in for the end of `rest[0]`: each file as it was next seen, or else as it is now."""
    span, start = rest[0], rest[0].first_tree
    edited = {path for snapshot in span.snapshots for path in snapshot.files}
    files: dict[bytes, PathState] = {}
    tree = None
    for snapshot in (snapshot for later in rest[1:] for snapshot in later.snapshots):
        tree = tree or (snapshot.tree if start and _same_root(start, snapshot.tree) else None)
        for path, state in snapshot.files.items():
            if path in edited or (start and not tree and _covered(start, path)):
                files.setdefault(path, state)
    if start and not tree:
        from wave_code.checkpoints.scanner import Scanner

        with suppress(OSError, WaveError):  # the edited files are still worth restoring
            tree = (await Scanner(store, Path(os.fsdecode(start.root)), env).scan()).tree
    files |= await asyncio.to_thread(store.observe, edited - files.keys())
    return FileSnapshot(tree=tree, files=files)


def _changed_repositories(before: Tree, after: Tree) -> dict[bytes, tuple[str, str]]:
    """Leave out those that could not be saved: they are named with the files."""
    if before.usual_mode is None:  # older snapshots hold no repositories
        return {}
    names = {name for name, _ in before.repositories.items() ^ after.repositories.items()}
    unsaved = before.unsaved.keys() | after.unsaved.keys()
    return {
        before.absolute(name): (before.repositories.get(name, ""), after.repositories.get(name, ""))
        for name in names
        if (name + b"/.git").lstrip(b"/") not in unsaved
    }


def _changes(
    span: CheckpointSpan, end: FileSnapshot, changed: Differences, listed: Differences
) -> Changes:
    """Return what a span changed.

    `changed` compares its two trees, and `listed` is all of the first, if that is needed.
    """
    start, whole = span.first_tree, span.is_whole
    first: dict[bytes, PathState] = {}  # the files that were seen before the tree, or apart from it
    last: dict[bytes, PathState] = {}
    new_folders: set[bytes] = set()
    scanned = None
    for snapshot in span.snapshots:
        scanned = scanned or snapshot.tree
        for path, state in snapshot.files.items():
            if path not in last and not (scanned and _covered(scanned, path)):
                first[path] = state
            last[path] = state
        if snapshot is not end:
            new_folders |= snapshot.new_folders
    foreign = span.snapshots[-1].foreign

    changes: Changes = {}
    for path in changed.keys() | end.files.keys():
        new = end.files.get(path) or changed[path][1]
        if path in first:
            old = first[path]
        elif pair := changed.get(path) or listed.get(path):
            old = pair[0]
        else:
            old = new if whole and end.tree and _covered(end.tree, path) else ABSENT
        if old.matches(new):
            continue
        if path in first or start is None:
            folders = tuple(takewhile(new_folders.__contains__, folders_above(path)))
        else:
            folders = _folders_within(start, path) if old == ABSENT else ()
        if path in last:  # an Edit, a Write or a rewind named it
            ours = whole or last[path].matches(new)
        else:
            ours = span.is_certain and path not in foreign
        changes[path] = PathChange(old, new, folders, ours, mixed=path in foreign)
    return changes


def _folders_within(tree: Tree, path: bytes) -> tuple[bytes, ...]:
    """Return the folders above `path` that were there only if they held something."""

    def disposable(folder: bytes) -> bool:
        return bool(name := tree.relative(folder)) and name not in tree.empty

    return tuple(takewhile(disposable, folders_above(path)))


def _covered(tree: Tree, path: bytes) -> bool:
    return (name := tree.relative(path)) is not None and tree.covers(name)


def _same_root(tree: Tree, other: Tree | None) -> bool:
    return other is not None and other.root == tree.root
