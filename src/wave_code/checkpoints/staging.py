"""Bringing back what the user had staged.

A version goes back into the index if that replaces nothing that is only there, and if no commit
has changed its file since. Otherwise it goes into a commit of its own. A conflict goes back only
into the step of the merge or rebase that it came from.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from wave_code.checkpoints.repositories import Repository, RepositoryChange, Sides, taken_back
from wave_code.checkpoints.trees import blob_sizes, lines
from wave_code.system.git import Git, GitError, nul_ended

_DELETED, _SUBMODULE = "000000", "160000"
# With a fixed author and date, the same content always gives the same commit.
_SIGNATURE = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Wave"), ("EMAIL", ""), ("DATE", "2000-01-01T00:00:00Z"))
}


class IndexEntry(Struct, frozen=True):
    mode: str  # empty for a conflict, for a file from `git add -N`, and in older snapshots
    blob: str
    sides: Sides = ()  # of a conflict
    intended: bool = False  # it is from `git add -N`

    @property
    def has_content(self) -> bool:
        return self.mode not in ("", _DELETED, _SUBMODULE)

    @property
    def blobs(self) -> set[str]:
        """What the repository must have for this entry."""
        if self.has_content:
            return {self.blob}
        return {blob for mode, blob, _ in self.sides if mode != _SUBMODULE}


Entries = dict[bytes, IndexEntry]


class StagingPlan(Struct, frozen=True):
    entries: Entries  # to put in the index
    rescues: dict[str, list[bytes]]  # commits in the store, with the files that each one holds
    differing: list[bytes]  # the files for which the index will not be as it was


async def plan_staging(
    git: Git, user_git: Git, changes: Sequence[RepositoryChange], now: Repository
) -> StagingPlan:
    """Plan how to bring back what these changes unstaged or replaced.

    `git` runs in the store, and can read the repository's objects too.
    """
    moves: dict[bytes, list[RepositoryChange]] = {}
    for change in changes:
        for name in change.old.staged.keys() | change.new.staged.keys():
            if _entry(change.old, name) != _entry(change.new, name):
                moves.setdefault(name, []).append(change)
    lost = {name: list(_users_versions(name, moved)) for name, moved in moves.items()}
    blobs = {blob for found in lost.values() for entry, _ in found for blob in entry.blobs}
    stored = await blob_sizes(git, blobs)

    by_head: dict[str, Entries] = {}
    for name, moved in moves.items():
        for entry, old in lost[name][-1:]:
            if entry.sides and (old.head, old.operation) != (now.head, now.operation):
                continue
            is_stored = entry.blobs <= stored.keys()
            present = _entry(now, name)
            steps = [(_entry(it.old, name), _entry(it.new, name), it.allowed) for it in moved]
            if is_stored and entry != present and entry == taken_back(present, steps):
                by_head.setdefault(old.head, {})[name] = entry
    entries: Entries = {}
    for head, wanted in by_head.items():
        entries |= await _not_committed_since(git, head, now.head, wanted)
    entries = await _replacing_nothing(user_git, entries, now)
    final = {name: entries.get(name) or _entry(now, name) for name in moves}

    others = [
        (name, entry)
        for name, found in sorted(lost.items())
        for entry, _ in found
        if entry.has_content and entry.blob in stored and entry != final[name]
    ]
    committed = await _new_objects(git, changes[0].old, now) if others else set()
    rescues = {
        await _commit(git, group): list(group)
        for group in _groups([pair for pair in others if pair[1].blob not in committed])
    }
    differing = sorted(name for name in moves if final[name] != _entry(changes[0].old, name))
    return StagingPlan(entries, rescues, differing)


def brings_back(entries: Entries, then: Repository, now: Repository) -> bool:
    """Tell whether these entries leave the index with all that was staged `then`."""
    return all((entries.get(n) or _entry(now, n)) == _entry(then, n) for n in then.staged)


async def stage(git: Git, entries: Entries) -> None:
    """Put entries in an index. Their blobs must be in the repository."""
    rows = []
    for name, entry in entries.items():
        # With no mode, the first row clears the file's place.
        versions = [(entry.mode or _DELETED, entry.blob, "0"), *entry.sides]
        rows += [" ".join(version).encode() + b"\t" + name for version in versions]
    await git("update-index", "-z", "--index-info", stdin=nul_ended(rows))
    intended = (name for name, entry in entries.items() if entry.intended)
    if names := [name for name in intended if os.path.lexists(git.cwd / os.fsdecode(name))]:
        marking = ("add", "-N", "--force", "--pathspec-from-file=-", "--pathspec-file-nul")
        await git("--literal-pathspecs", *marking, stdin=nul_ended(names))


def _entry(repository: Repository, name: bytes) -> IndexEntry | None:
    if not (blob := repository.staged.get(name)):
        return None
    mode, sides = repository.staged_modes.get(name, ""), repository.conflicts.get(name, ())
    return IndexEntry(mode, blob, sides, name in repository.intended)


def _users_versions(
    name: bytes, moves: list[RepositoryChange]
) -> Iterator[tuple[IndexEntry, Repository]]:
    """Yield each version that the user staged and the agent replaced, with the state it was in."""
    made = set()
    for move in moves:
        entry = _entry(move.old, name)
        is_whole = entry and (entry.mode or entry.sides or entry.intended)
        if entry and is_whole and entry not in made and move.allowed:
            yield entry, move.old
        if move.allowed:
            made.add(_entry(move.new, name))


async def _not_committed_since(git: Git, then: str, now: str, entries: Entries) -> Entries:
    """Leave out the files that differ between two commits. Staging those would revert a commit."""
    try:
        changed = set(await git.names("diff-tree", "-r", "--name-only", "-z", then, now))
    except GitError:  # a partial clone lacks a tree
        return {}
    return _apart_from(changed, entries)


async def _replacing_nothing(git: Git, entries: Entries, now: Repository) -> Entries:
    """Leave out the entries that would replace a conflict, or content that is only staged."""
    kept = {name for name in now.staged if name not in entries or name not in now.staged_modes}
    if not entries.keys().isdisjoint(now.staged):
        kept.update(now.staged.keys() & await _differing_from_index(git))
    return _apart_from(kept, entries)


def _apart_from(files: set[bytes], entries: Entries) -> Entries:
    """Leave out the entries that would replace one of these files, or a folder above it."""
    folders = {folder for name in files for folder in _with_folders(name)}
    return {
        name: entry
        for name, entry in entries.items()
        if name not in folders and files.isdisjoint(_with_folders(name))
    }


async def _differing_from_index(git: Git) -> set[bytes]:
    # `git diff` would write the index, and `diff-files` lists a file that was only touched.
    form = ("--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules")
    git = await git.without_filters()
    return {row[3:] for row in await git.names("status", *form) if row[1:2] != b" "}


def _with_folders(name: bytes) -> Iterator[bytes]:
    while name:
        yield name
        name = name.rpartition(b"/")[0]


async def _new_objects(git: Git, first: Repository, now: Repository) -> set[str]:
    """Return the objects that branches, tags and stashes have gained."""
    walk = ("--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing", "--stdin")
    tips = lines([*now.tips, *(f"^{tip}" for tip in first.tips)])
    return set((await git("rev-list", *walk, stdin=tips, codes=(0, 128))).decode().split())


def _groups(versions: list[tuple[bytes, IndexEntry]]) -> list[Entries]:
    """Divide versions, sorted by name, into groups that each fit in one tree."""
    groups: list[Entries] = []
    for name, entry in dict.fromkeys(versions):
        group = next((g for g in groups if g.keys().isdisjoint(_with_folders(name))), None)
        if group is None:
            groups.append(group := {})
        group[name] = entry
    return groups


async def _commit(git: Git, entries: Entries) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        git = git.using(GIT_INDEX_FILE=Path(scratch, "index"), **_SIGNATURE)
        await stage(git, entries)
        tree = await git.line("write-tree")
    return await git.line("commit-tree", "-m", "Keep what was staged", tree)
