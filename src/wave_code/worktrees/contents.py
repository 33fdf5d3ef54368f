"""What a worktree holds that exists nowhere else.

A scan finds every file that differs from how the worktree began. Such a file is safe only if git
vouches that it is in a commit, and a commit is safe only if it outlives the worktree.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from msgspec import Struct

from wave_code.checkpoints.conversions import convert_changes
from wave_code.checkpoints.operations import kind_of, read_operation
from wave_code.checkpoints.patches import make_patch
from wave_code.checkpoints.repositories import is_checkout, load_repository, read_repository
from wave_code.checkpoints.scanner import Scanner
from wave_code.checkpoints.snapshots import (
    ABSENT,
    LostError,
    SnapshotStore,
    Tree,
    label,
)
from wave_code.checkpoints.trees import EMPTY_TREE, Differences, differences, lines
from wave_code.protocol.errors import WaveError
from wave_code.protocol.text import first_few, plural
from wave_code.system.git import Git
from wave_code.system.paths import common_git_dir, data_dir, git_dir
from wave_code.worktrees.occupancy import is_shared
from wave_code.worktrees.origins import DEFAULT_BRANCHES, Worktree, default_base, read_origin

# A filter can keep part of a file out of every commit, as with a notebook's outputs. LFS does not.
_FILTERED = (":(exclude,attr:!filter)", ":(exclude,attr:-filter)", ":(exclude,attr:filter=lfs)")
_REFLOG = ("log", "--walk-reflogs", "--no-show-signature", "--ignore-missing")


class WorktreeChanges(Struct, frozen=True):
    """False if there are none. As text, it is a phrase such as `1 changed file and 2 commits`."""

    files: int = 0
    commits: int = 0
    doubt: str = ""  # why it cannot be told, which counts as a change
    shared: bool = False  # so does another session, which may be about to make one
    unfinished: str = ""  # a phrase for a rebase or the like, which may hold an autostash

    def __bool__(self) -> bool:
        return bool(self.files or self.commits or self.doubt or self.shared or self.unfinished)

    def __str__(self) -> str:
        if self.doubt:
            return f"contents that could not be checked ({self.doubt})"
        counts = ((self.files, "changed file"), (self.commits, "commit"))
        held = [plural(count, what) for count, what in counts if count]
        if self.unfinished:
            held.append(self.unfinished)
        if self.shared:
            held.append("another session in it")
        return " and ".join(held) or "no changes"


class WorktreePatch(Struct, frozen=True):
    patch: bytes  # for `git apply`
    lacks: str = ""  # a phrase for the work that the patch does not hold


async def worktree_changes(worktree: Worktree, env: Mapping[str, str]) -> WorktreeChanges:
    """Return the work that removing a worktree would destroy."""
    try:
        look = await _Look.take(worktree, env)
        files = await look.uncommitted() | await look.unvouched() | look.last_copies()
        commits = await look.own_commits() | await look.inner_commits()
        shared = is_shared(data_dir(env), worktree.path)
        return WorktreeChanges(len(files), len(commits), shared=shared, unfinished=look.unfinished)
    except (OSError, WaveError) as error:
        return WorktreeChanges(doubt=str(error))


async def worktree_patch(
    worktree: Worktree, env: Mapping[str, str], target: Path | None = None
) -> WorktreePatch:
    """Return what changed since the worktree began, committed or not, and in submodules too.

    The patch is for the checkout `target`, or else for the main one.
    """
    look = await _Look.take(worktree, env)
    if look.start.id == EMPTY_TREE and look.start is not look.origin.tree:
        raise WaveError(f"Wave has no snapshot of how {worktree.path} began, so it gives no patch.")
    unpatched = await look.unpatchable()
    patched = {look.now.absolute(name) for name in look.names - unpatched}
    changes = {path: pair for path, pair in look.changes.items() if path in patched}
    changes = await convert_changes(
        look.store, env, worktree.path, changes, target or worktree.main
    )
    unpatched |= {name for name in look.names if look.now.absolute(name) not in changes}
    patch = await make_patch(look.store, env, worktree.path, changes)
    lacks = []
    unpatched |= await look.only_staged() | await look.unignored_dependencies() | look.last_copies()
    if names := sorted(label(name, worktree.path) for name in look.grouped(unpatched)):
        lacks.append(first_few(names, 5))
    if commits := await look.own_commits("HEAD") | await look.inner_commits():
        lacks.append(plural(len(commits), "commit"))
    if stashes := await look.own_stashes():
        lacks.append(f"what was stashed ({first_few([commit[:7] for commit in stashes], 5)})")
    if unfinished := look.unfinished:
        lacks.append(unfinished)
    return WorktreePatch(patch, " and ".join(lacks))


class _Look:
    """A worktree as it is now, beside how it began. Names are relative to its top."""

    now: Tree
    changes: Differences
    names: set[bytes]  # of the files and the unsaved folders that differ

    def __init__(self, worktree: Worktree, env: Mapping[str, str]) -> None:
        self._worktree, self._env = worktree, env
        self.store, self.origin = SnapshotStore(data_dir(env)), read_origin(worktree.path, env)
        self.start = self.origin.tree or Tree(os.fsencode(worktree.path), EMPTY_TREE)

    @classmethod
    async def take(cls, worktree: Worktree, env: Mapping[str, str]) -> "_Look":
        look = cls(worktree, env)
        look.now = now = (await Scanner(look.store, worktree.path, env).scan()).tree
        try:
            [changes] = await differences(look.store, env, [(look.start, now)])
        except LostError:
            look.start = Tree(now.root, EMPTY_TREE)
            [changes] = await differences(look.store, env, [(look.start, now)])
        look.changes = changes
        look.names = {
            now.relative(path) or path
            for path, (old, new) in changes.items()
            if "dependency" not in (old.kind, new.kind)
        }
        # Nothing shows whether something changed deep inside a folder that was too large to save.
        look.names |= {name for name, state in now.unsaved.items() if state.kind == "folder"}
        look.names -= {_join(checkout, b".git") for checkout in look.checkouts}
        return look

    @property
    def checkouts(self) -> list[bytes]:
        """The worktree itself, its submodules and its nested repositories, deepest first."""
        unsaved = (os.path.split(name) for name in self.now.unsaved)
        found = {*self.now.repositories, *(folder for folder, name in unsaved if name == b".git")}
        if self._worktree.is_checkout:
            found.add(b"")
        return sorted(found, reverse=True)

    @property
    def unfinished(self) -> str:
        """A phrase for an operation that is in progress in any checkout, or nothing."""
        folders = (self._worktree.path / os.fsdecode(name) for name in self.checkouts)
        kinds = (kind_of(read_operation(folder)) for folder in folders)
        return next((f"an unfinished {kind}" for kind in kinds if kind), "")

    async def uncommitted(self) -> set[bytes]:
        """Return what git calls changed, staged or untracked."""
        found = set()
        everything = ("--untracked-files=all", "--ignore-submodules=dirty", "--no-renames")
        for checkout in self.checkouts:
            status = await self._git(checkout).names("status", "--porcelain", "-z", *everything)
            found |= {_join(checkout, line[3:].rstrip(b"/")) for line in status}
        return found

    async def unvouched(self) -> set[bytes]:
        """Return the changed files that no commit holds whole, such as ignored ones."""
        names = self.names
        if self._worktree.is_checkout:
            names = {name for name in names if not self._is_deleted(name)}
        for checkout in self.checkouts if names else ():
            # With any tag but H, git was told to assume that the file never changes.
            git = self._git(checkout)
            tracked = set(await git.names("ls-files", "-vz"))
            tracked.difference_update(await git.names("ls-files", "-vz", "--", *_FILTERED))
            names = names - {_join(checkout, line[2:]) for line in tracked if line[:1] == b"H"}
        return {name for name in names if not self._is_as_first_seen(name)}

    def last_copies(self) -> set[bytes]:
        """Return the local files that were copied from the main checkout, and are gone there."""
        here, main = os.fsencode(self._worktree.path), os.fsencode(self._worktree.main)
        return {
            name
            for name in self.origin.copied
            if os.path.lexists(_join(here, name)) and not os.path.lexists(_join(main, name))
        }

    async def unpatchable(self) -> set[bytes]:
        """Return the changes that belong in no patch: unsaved, ignored or in a new repository."""
        found, rest = set[bytes](), set[bytes]()
        for name in self.names:
            pair = self.changes.get(self.now.absolute(name))
            (rest if pair and all(state.is_saved for state in pair) else found).add(name)
        for checkout in self.checkouts:
            inside = {name for name in rest if not checkout or name.startswith(checkout + b"/")}
            rest -= inside
            if checkout and checkout not in self.start.repositories:
                found |= inside
            elif inside:
                written = (name for name in inside if not self._is_deleted(name))
                names = (name.removeprefix(_join(checkout, b"")) for name in written)
                git = self._git(checkout)
                if ignored := await git.ignored(names):
                    ignored.difference_update(await git.names("ls-files", "-z"))
                    found |= {_join(checkout, name) for name in ignored}
        return found

    async def only_staged(self) -> set[bytes]:
        """Return the files with a staged change, of which the folder shows no later version."""
        found = set()
        listing = ("--name-only", "--ignore-submodules", "-z")
        for checkout in self.checkouts:
            git = self._git(checkout)
            if staged := await git.names("diff", "--cached", "--diff-filter=d", *listing):
                differing = set(staged).intersection(await git.names("diff-files", *listing))
                found |= {_join(checkout, name) for name in differing}
        return {name for name in found if name not in self.names or self._is_deleted(name)}

    async def unignored_dependencies(self) -> set[bytes]:
        """Return the folders that were taken for dependencies, though git does not ignore them."""
        found = set()
        rest = {
            name
            for name, state in self.now.unsaved.items()
            if state.kind == "dependency" and os.path.basename(name) != b"__pycache__"
        }
        listing = ("ls-files", "--cached", "--others", "--exclude-standard", "--")
        for checkout in self.checkouts:
            top = _join(checkout, b"")
            for folder in [name for name in rest if name.startswith(top)]:
                rest.remove(folder)
                path = os.fsdecode(folder.removeprefix(top))
                if await self._git(checkout)(*listing, f":(literal){path}"):
                    found.add(folder)
        return found

    def grouped(self, names: set[bytes]) -> set[bytes]:
        """Return these names, with each new repository in place of the files in it."""
        new = {name for name in self.checkouts if name and name not in self.start.repositories}
        inside = tuple(name + b"/" for name in new)
        return new | {name for name in names if not name.startswith(inside)}

    async def own_commits(self, *also_safe: str) -> set[bytes]:
        """Return the commits made in the worktree that are not in its base or default branch."""
        worktree = self._worktree
        if not worktree.is_checkout:
            return set()
        git = self._git(b"")
        base = self.origin.commit or await default_base(Git.for_user(worktree.main, self._env))
        safe = (base, *DEFAULT_BRANCHES, *also_safe)
        commits = await _commits(git, ["HEAD", f"refs/heads/{worktree.branch}"], *safe)
        # Only the worktree's own reflog and refs remember these.
        private = [*await self._left_behind(git, b""), "--glob=refs/worktree/*"]
        return commits | await _commits(git, private, "--branches", "--tags", "--remotes", *safe)

    async def own_stashes(self) -> list[str]:
        """Return the stashes made on the worktree's branch. All worktrees share one list."""
        if not self._worktree.is_checkout:
            return []
        stashes = (await read_repository(self._worktree.path, self._env)).stashes
        branch = os.fsencode(self._worktree.branch)
        starts = (b"On %s:" % branch, b"WIP on %s:" % branch)
        return [commit for commit, message in stashes.items() if message.startswith(starts)]

    async def inner_commits(self) -> set[bytes]:
        """Return the commits and stashes of the repositories that go with the worktree."""
        worktree, folders = self._worktree, dict[Path, bytes | None]()
        if worktree.is_checkout and (own := git_dir(worktree.path)):
            # A submodule's repository outlives `git submodule deinit`.
            heads = (own / "modules").glob("**/HEAD")
            folders = {head.parent: None for head in heads if (head.parent / "objects").is_dir()}
        for checkout in self.checkouts:
            path = worktree.path / os.fsdecode(checkout)
            if (folder := git_dir(path)) and folder == common_git_dir(path):
                folders[folder] = checkout
        found: set[bytes] = set()
        for folder, name in folders.items():
            git = self._git(b"").using(GIT_DIR=folder, GIT_WORK_TREE=worktree.path)
            stashes = await git(
                "rev-list", "--walk-reflogs", "--ignore-missing", "refs/stash", "--"
            )
            tips = ["--all", *stashes.decode().split(), *await self._left_behind(git, name)]
            safe = await self._safe_tips(name) if name is not None else set()
            found |= await _commits(git, tips, "--remotes", elsewhere=safe)
        return found

    async def _left_behind(self, git: Git, checkout: bytes | None) -> set[str]:
        """Return the commits that HEAD has left, and that may be on no branch."""
        left = {*await _left_on_detached_head(git), *await _dropped_by_reset(git)}
        twin = self._worktree.main / os.fsdecode(checkout or b"")
        if left and is_checkout(twin):  # a hook's copy of a repository starts with its reflog
            walk = await Git.for_user(twin, self._env)(*_REFLOG, "--format=%H", "HEAD", "--")
            left.difference_update(walk.decode().split())
        return left

    async def _safe_tips(self, checkout: bytes) -> set[str]:
        """Return the commits that this repository began with, or that its twin outside has."""
        tips: set[str] = set()
        if blob := self.start.repositories.get(checkout):
            with suppress(LostError):
                tips = load_repository(self.store, blob).tips
        if is_checkout(twin := self._worktree.main / os.fsdecode(checkout)):
            tips |= (await read_repository(twin, self._env)).tips
        return tips

    def _is_deleted(self, name: bytes) -> bool:
        pair = self.changes.get(self.now.absolute(name))
        return pair is not None and pair[1] == ABSENT

    def _is_as_first_seen(self, name: bytes) -> bool:
        if name not in self.origin.unseen:
            return False
        info = os.lstat(self.now.absolute(name))
        return self.origin.unseen[name] == (info.st_size, info.st_mtime_ns)

    def _git(self, checkout: bytes) -> Git:
        return Git.for_user(self._worktree.path / os.fsdecode(checkout), self._env).offline()


async def _commits(
    git: Git, tips: list[str], *safe: str, elsewhere: set[str] | None = None
) -> set[bytes]:
    """Return the commits that `tips` reach, and that neither `safe` nor `elsewhere` does."""
    listing = ("rev-list", "--ignore-missing", "--stdin", *tips, "--not", *safe, "--")
    return set((await git(*listing, stdin=lines(f"^{tip}" for tip in elsewhere or ()))).split())


async def _left_on_detached_head(git: Git) -> list[str]:
    """Return each commit that a detached HEAD was at when something else was checked out."""
    log = await git(*_REFLOG, "--format=%H %gs", "HEAD", "--")
    entries = [line.split() for line in log.splitlines()]  # the newest is first
    left = [
        words[4]
        for words in entries
        if words[1:4] == [b"checkout:", b"moving", b"from"] and _is_commit_id(words[4])
    ]
    rebased = {
        before[0]
        for words, before in pairwise(entries)
        if words[1:2] in ([b"rebase"], [b"rebase:"]) and b"checkout" in words[2:4]
    }
    if rebased:  # git does not say where a rebase came from, but a branch's own log would have it
        rebased.difference_update((await git(*_REFLOG, "--format=%H", "--branches", "--")).split())
    return [commit.decode() for commit in (*left, *rebased)]


async def _dropped_by_reset(git: Git) -> list[str]:
    """Return each commit that HEAD was reset from, unless a later one has the same files."""
    log = await git(*_REFLOG, "--format=%H %T %gs", "HEAD", "--")
    entries = [line.split() for line in log.splitlines()]  # the newest is first
    dropped, later_trees = [], set()
    for (_, tree, *message), (commit_before, tree_before, *_) in pairwise(entries):
        later_trees.add(tree)
        is_reset = message[:1] == [b"reset:"] or message[:2] == [b"branch:", b"Reset"]
        if is_reset and tree_before not in later_trees:
            dropped.append(commit_before.decode())
    return dropped


def _is_commit_id(word: bytes) -> bool:
    return len(word) in (40, 64) and not word.strip(b"0123456789abcdef")


def _join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name
