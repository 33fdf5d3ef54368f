"""Saving the branches, tags, stashes, history and staged content of a project's repositories.

A repository's objects are hard-linked into the store the first time, which takes no time or space
and survives both `git gc` and a deleted `.git`. Later, only new commits are copied.
"""

import asyncio
import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wave_code.checkpoints.operations import Operation, autostashes, commits_of, read_operation
from wave_code.checkpoints.snapshots import LostError, SnapshotStore, blob_id
from wave_code.checkpoints.trees import EMPTY_TREE, blob_sizes, lines
from wave_code.system.git import Git, GitError
from wave_code.system.locks import open_private
from wave_code.system.paths import common_git_dir, git_branch, git_dir, private_dir

MAX_COPIED_BYTES = 500_000_000  # of a history that cannot be linked, as on another disk
_SHARED_FILES = ("config", "shallow", "info/exclude", "logs/refs/stash", "reftable/tables.list")
_OWN_FILES = ("HEAD", "reftable/tables.list", "config.worktree", "info/sparse-checkout")
_BLOB_MODES = ("100644", "100755", "120000")

T = TypeVar("T")
Sides = tuple[tuple[str, str, str], ...]  # of a conflict: the mode, blob and stage of each


class Repository(Struct, frozen=True, omit_defaults=True):
    """The state of one checkout's repository."""

    branch: str = ""  # empty if HEAD is detached
    refs: dict[bytes, str] = {}  # branches and tags, and HEAD if it is detached
    stashes: dict[str, bytes] = {}  # the message of each, the latest first
    staged: dict[bytes, str] = {}  # the blob of each file that the index changes
    link: bytes = b""  # what `.git` holds, if it is a file
    config: bytes = b""
    shallow: bytes = b""
    exclude: bytes = b""  # its own ignore rules
    history: str = ""  # the name of its `SavedHistory`
    # The mode of each staged file. A conflict has none, nor has a file from `git add -N`.
    staged_modes: dict[bytes, str] = {}
    worktree_config: bytes = b""
    sparse_patterns: bytes | None = None  # None in older snapshots
    conflicts: dict[bytes, Sides] = {}
    intended: frozenset[bytes] = frozenset()  # the files from `git add -N`
    operation: Operation = {}

    @property
    def tips(self) -> set[str]:
        return {*self.refs.values(), *self.stashes, *commits_of(self.operation)}

    @property
    def head(self) -> str:
        """The commit that is checked out, or the empty tree before the first one."""
        name = b"refs/heads/" + os.fsencode(self.branch) if self.branch else b"HEAD"
        return self.refs.get(name, EMPTY_TREE)

    @property
    def staged_blobs(self) -> set[str]:
        entries = [(mode, self.staged[name]) for name, mode in self.staged_modes.items()]
        entries += (side[:2] for sides in self.conflicts.values() for side in sides)
        return {blob for mode, blob in entries if mode in _BLOB_MODES}


class RepositoryChange(Struct, frozen=True):
    """What one span did to a repository."""

    old: Repository
    new: Repository
    allowed: bool  # to be taken back


def taken_back(state: T, moves: Sequence[tuple[T, T, bool]]) -> T:
    """Take back moves from the latest, as far as the last change that someone else made.

    Each move is an old state, a new one, and whether it may be taken back.
    """
    for old, new, allowed in reversed(moves):
        if not allowed or state not in (old, new):  # an earlier rewind leaves `old`
            break
        state = old
    return state


def is_checkout(folder: Path) -> bool:
    if not (folder / ".git").exists():
        return False
    own = git_dir(folder)
    return own is not None and (own / "HEAD").is_file()


def fingerprint(checkout: Path) -> str:
    """Return a value that changes whenever `read_repository` would give another answer."""
    own, common = git_dir(checkout) or checkout, common_git_dir(checkout) or checkout
    files = [checkout / ".git", *(own / name for name in _OWN_FILES)]
    files += (common / name for name in _SHARED_FILES)
    for kind in ("heads", "tags"):
        for folder, _, names in os.walk(common / "refs" / kind):
            files += (Path(folder, name) for name in names)
    parts: list[object] = [(str(file), _read(file)) for file in files]
    parts += read_operation(checkout).items()
    for large in (common / "packed-refs", own / "index"):
        with suppress(OSError):
            info = large.stat()
            parts.append((info.st_ino, info.st_size, info.st_mtime_ns))
    return hashlib.sha1(repr(parts).encode(), usedforsecurity=False).hexdigest()


async def read_repository(checkout: Path, env: Mapping[str, str]) -> Repository:
    """Return the present state of a checkout's repository. Raises `GitError`."""
    git, common = Git.for_user(checkout, env).offline(), common_git_dir(checkout) or checkout
    listing = await git("show-ref", "--head", "--heads", "--tags", codes=(0, 1))
    pairs = (line.split(b" ", 1) for line in listing.splitlines())
    refs = {name: commit.decode() for commit, name in pairs}
    index = await _read_index(git, refs.get(b"HEAD", EMPTY_TREE))
    if branch := git_branch(checkout):
        refs.pop(b"HEAD", None)
    operation = read_operation(checkout)
    stashes = dict.fromkeys(autostashes(operation), b"autostash")
    if (common / "logs/refs/stash").exists() or (common / "reftable").exists():
        form = ("--no-show-signature", "--format=%H %gs", "--ignore-missing")
        for line in (await git("log", "--walk-reflogs", *form, "refs/stash", "--")).splitlines():
            commit, _, message = line.partition(b" ")
            stashes[commit.decode()] = message
    shallow = _read(common / "shallow")
    # The clones of one submodule in all of Wave's worktrees share a saved history.
    place = re.sub(rb"/\.wave/worktrees/[^/]+", b"", os.fsencode(common.as_posix()))
    history = hashlib.sha1(place + shallow, usedforsecurity=False).hexdigest()
    own = git_dir(checkout) or checkout
    return replace(
        index,
        branch=branch,
        refs=refs,
        stashes=stashes,
        link=_read(checkout / ".git"),
        config=_read(common / "config"),
        shallow=shallow,
        exclude=_read(common / "info" / "exclude"),
        history=history,
        worktree_config=_read(own / "config.worktree"),
        sparse_patterns=_read(own / "info" / "sparse-checkout"),
        operation=operation,
    )


async def _read_index(git: Git, head: str) -> Repository:
    """Return only what is staged, or nothing if the index or the commit cannot be read."""

    async def changes(*options: str) -> dict[bytes, list[str]]:
        return await git.raw_changes("diff-index", "--cached", *options, head, "--")

    try:
        listed = real = await changes()
        blobs = {name: blob for name, (_, _, _, blob, _) in listed.items()}
        if blob_id(b"") in blobs.values():  # which is also how `git add -N` looks
            real = await changes("--ita-invisible-in-index")
        conflicts = await _conflicts(git) if any(row[4] == "U" for row in real.values()) else {}
    except GitError:
        return Repository()
    modes = {
        name: mode
        for name, (_, mode, _, blob, status) in real.items()
        if status != "U" and blob == blobs.get(name)
    }
    intended = frozenset(blobs.keys() - modes.keys() - conflicts.keys())
    return Repository(staged=blobs, staged_modes=modes, conflicts=conflicts, intended=intended)


async def _conflicts(git: Git) -> dict[bytes, Sides]:
    found: dict[bytes, Sides] = {}
    for line in await git.names("ls-files", "--unmerged", "-z"):
        about, _, name = line.partition(b"\t")
        mode, blob, stage = about.decode().split()
        found[name] = (*found.get(name, ()), (mode, blob, stage))
    return found


async def save_repository(
    store: SnapshotStore, git: Git, checkout: Path, env: Mapping[str, str]
) -> str:
    """Save a repository's state and its history, and return the blob of the state.

    `git` runs in the store. Raises `GitError` or `OSError`.
    """
    repository = await read_repository(checkout, env)
    if any(len(tip) != 40 for tip in repository.tips):
        raise GitError("only repositories that use SHA-1 can be saved")
    common = common_git_dir(checkout) or checkout
    history = SavedHistory(store, repository.history)
    known = await asyncio.to_thread(history.tips)
    files: list[str] = []
    if not known:
        scratch = Path(git.env["GIT_OBJECT_DIRECTORY"])
        files = await asyncio.to_thread(_link_objects, common / "objects", store, scratch)
    elif new := repository.tips - known:
        lender = git.borrowing(common / "objects").using(GIT_SHALLOW_FILE=common / "shallow")
        pack = await pack_history(lender, new, known)
        files = [f"pack/pack-{pack}.pack"]
        await asyncio.to_thread(store.take_objects, Path(git.env["GIT_OBJECT_DIRECTORY"]))
    await asyncio.to_thread(history.add, [*files, *(repository.tips - known)])
    if blobs := repository.staged_blobs:
        await _save_blobs(store, git, common / "objects", blobs)
    return await asyncio.to_thread(store.put, msgspec.msgpack.encode(repository))


async def _save_blobs(store: SnapshotStore, git: Git, objects: Path, blobs: set[str]) -> None:
    """Put blobs in the store. Git is run only for those that cannot be linked, as in a pack."""

    def link(blob: str) -> bool:
        name = f"{blob[:2]}/{blob[2:]}"
        if not os.path.exists(target := f"{store.path}/objects/{name}"):
            try:
                private_dir(Path(target).parent)
                os.link(f"{objects}/{name}", target)
            except OSError:
                return False
        return True

    unlinked = await asyncio.to_thread(lambda: {blob for blob in blobs if not link(blob)})
    lacking = unlinked - (await blob_sizes(git, unlinked)).keys()
    lender = git.borrowing(objects)
    if available := await blob_sizes(lender, lacking):  # a partial clone may not have them all
        await lender.write_pack(lines(available))
        await asyncio.to_thread(store.take_objects, Path(git.env["GIT_OBJECT_DIRECTORY"]))


async def pack_history(git: Git, tips: Iterable[str], known: Iterable[str], *options: str) -> str:
    """Pack the objects that `tips` reach and `known` do not, and return the pack's id."""
    wanted, walk = lines([*tips, *(f"^{tip}" for tip in known)]), "--missing=allow-any"
    try:
        return await git.write_pack(wanted, "--revs", walk, *options)
    except GitError:  # it stops at a tree that a partial clone lacks, and `rev-list` does not
        listing = ("rev-list", "--objects", "--no-object-names", walk, "--stdin")
        return await git.write_pack(await git(*listing, stdin=wanted), *options)


def load_repository(store: SnapshotStore, blob: str) -> Repository:
    if (content := store.get(blob)) is None:
        raise LostError
    return msgspec.msgpack.decode(content, type=Repository)


class SavedHistory:
    """Lists, for one repository, the commits whose history the store holds and the files used."""

    def __init__(self, store: SnapshotStore, name: str) -> None:
        self.path = store.path / "histories" / name

    def tips(self) -> set[str]:
        return {line for line in self._lines() if len(line) == 40 and "/" not in line}

    def files(self) -> set[str]:
        """Return paths relative to the store's `objects` folder."""
        return {line for line in self._lines() if "/" in line}

    def add(self, entries: list[str]) -> None:
        private_dir(self.path.parent)
        with open(self.path, "ab", buffering=0, opener=open_private) as file:
            file.write(lines(entries))

    def _lines(self) -> list[str]:
        return _read(self.path).decode(errors="replace").split()


def _link_objects(objects: Path, store: SnapshotStore, scratch: Path) -> list[str]:
    """Put a repository's object files in the store, and return their names."""
    found = {name: source for source, name in _object_files(objects)}
    unlinked: dict[str, str] = {}
    for folder in {name.partition("/")[0] for name in found}:
        private_dir(store.path / "objects" / folder)
    for name, source in found.items():
        try:
            os.link(source, f"{store.path}/objects/{name}")
        except FileExistsError:
            pass
        except OSError:
            unlinked[name] = source
    if sum(map(os.path.getsize, unlinked.values())) > MAX_COPIED_BYTES:
        raise OSError(f"{objects} can be neither linked nor copied")
    for name, source in unlinked.items():
        (scratch / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, scratch / name)
    store.take_objects(scratch)
    return list(found)


def _object_files(objects: Path, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield the path and the name of each loose object and pack, also of borrowed ones."""
    for folder in os.listdir(objects):
        if len(folder) == 2:
            for name in os.listdir(objects / folder):
                if len(name) == 38:
                    yield f"{objects}/{folder}/{name}", f"{folder}/{name}"
    for index in objects.glob("pack/*.idx"):
        # Git takes a pack as whole once its index is there, so the index comes second.
        for file in (index.with_suffix(".pack"), index):
            yield str(file), f"pack/{file.name}"
    for line in _read(objects / "info" / "alternates").splitlines():
        if depth < 5 and (other := objects / os.fsdecode(line)).is_dir() and line:
            yield from _object_files(other, depth + 1)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
