"""The one component that looks at a folder. Rewind, worktree removal and patches all use it.

A scan saves the folder to the snapshot store, at a cost that follows what changed. A private git
index remembers what each file looked like. It is only a cache: every scan works on a copy and puts
that back whole, so sessions need no lock and a killed one leaves none behind.
"""

import asyncio
import os
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from wave_code.checkpoints import seeding
from wave_code.checkpoints.findings import Amount, Findings, Repositories, ScanState, ignored_limit
from wave_code.checkpoints.repositories import fingerprint, is_checkout, save_repository
from wave_code.checkpoints.scan_cache import ScanCache, scratch_folder
from wave_code.checkpoints.snapshots import SnapshotStore, Tree, relative_name
from wave_code.checkpoints.trees import blob_sizes
from wave_code.system.cancellation import beside, finish_in_thread
from wave_code.system.files import read_regular
from wave_code.system.git import Git, GitError, GitMissingError, nul_ended
from wave_code.system.paths import common_git_dir, home_dir, repo_root

# How much one scan may add.
REPOSITORY_LIMIT = Amount(2_000_000_000, 300_000)
FOLDER_LIMIT = Amount(500_000_000, 50_000)
HOME_LIMIT = Amount(20_000_000, 2_000)

_STALE = ("diff-files", "--name-only", "--ignore-submodules", "-z")
# Git rewrites only the small part of a split index. It deletes a large part that it has replaced,
# and needs the checksum to name the new one.
_SPLIT_INDEX = ("core.splitIndex=true", "splitIndex.sharedIndexExpire=now", "index.skipHash=false")
_MAX_RULES_BYTES = 10_000_000
_FEW_FOLDERS = 100  # if more have changed, git lists the whole project
_ATTEMPTS = 3  # a file can vanish while git reads it
_PACK_FROM, _PACK_UP_TO = 200, 5_000  # files; git's time for a pack grows with their square


class Scan(Struct, frozen=True):
    tree: Tree
    folders: dict[bytes, int]  # the mode of each, by its relative name
    started: int  # in nanoseconds


class Scanner:
    """Scans `root`. `workdir` is where the session runs: it is saved even if git ignores it."""

    def __init__(
        self, store: SnapshotStore, root: Path, env: Mapping[str, str], workdir: Path | None = None
    ) -> None:
        self._store, self._root, self._env = store, root, env
        self._git = Git.for_store(store.path, root, env)
        self._user_git = Git.for_user(root, env).offline()
        self._cache = ScanCache(store, root)
        self._ignores_case = False
        self._workdir = relative_name(os.fsencode(workdir or root), os.fsencode(root)) or b""
        self._lock = asyncio.Lock()

    async def prepare(self) -> None:
        """Make the folder's first scan, if no session has, so that the next one will be quick."""
        if not self._cache.path.exists():
            await self.scan()

    async def scan(self, *, new_files: bool = True) -> Scan:
        """Save the folder as it is now. Raises `TooLargeError`, `GitError` or `OSError`."""
        async with self._lock:
            return await self._scan(new_files)

    async def _scan(self, new_files: bool) -> Scan:
        await asyncio.to_thread(self._store.create)
        self._ignores_case = _ignores_case(self._root)
        # Where case is ignored, a file renamed from `a` to `A` must not seem new, and be deleted.
        settings = (f"core.ignorecase={self._ignores_case}", *_SPLIT_INDEX)
        self._git = self._git.using(GIT_CONFIG_PARAMETERS=" ".join(f"'{it}'" for it in settings))
        for attempt in range(1, _ATTEMPTS):
            try:
                return await self._attempt(new_files, from_nothing=False)
            except GitMissingError:
                raise
            except GitError:
                await asyncio.sleep(0.02 * attempt)
        return await self._attempt(new_files, from_nothing=True)

    async def _attempt(self, new_files: bool, *, from_nothing: bool) -> Scan:
        with scratch_folder(self._store) as scratch:
            # New objects and both parts of the index are written in the scratch folder, so an
            # interrupted scan leaves nothing behind.
            index = scratch / "index"
            git = self._git.using(
                GIT_DIR=scratch,
                GIT_COMMON_DIR=self._store.path,
                GIT_OBJECT_DIRECTORY=scratch / "objects",
            )
            git = git.borrowing(self._store.path / "objects")
            last = None if from_nothing else await asyncio.to_thread(self._cache.check_out, index)
            data = os.fsencode(self._store.path.parent)
            findings = Findings(os.fsencode(self._root), data, self._limit(), last)
            known: Repositories = {}
            if last:
                known = last.repositories
                _clear_time(index)
                names = await _compare_with_last(git, findings, last, self._ignores_case)
            elif not from_nothing and (written := seeding.copy_index(self._root, index)):
                _clear_time(index)
                async with beside(self._stock_store(git)) as stocked:
                    names = await _compare_with_seed(
                        git, self._user_git, findings, written, stocked
                    )
                    known = await stocked
            else:
                findings.check_folders({})
                names = set(os.listdir(findings.root)) - {b".git"}
            if new_files:
                await self._visit(git, findings, names, scratch)
            else:
                await asyncio.to_thread(findings.leave_out, names)
            repositories = await self._save_repositories(git, findings.checkouts, known)
            if last and not findings.saved and not findings.dropped:
                tree_id = last.tree.id
            else:
                tree_id = await _write(git, findings, index)
            state = findings.state(tree_id, repositories)
            if state != last or findings.saved:
                await finish_in_thread(lambda: self._check_in(scratch, state))
            return Scan(state.tree, findings.folders, findings.started)

    async def _stock_store(self, git: Git) -> Repositories:
        """Put the objects of the folder's own repository in the store."""
        known = await self._save_repositories(git, {b""}, {})
        if not any(blob for _, blob in known.values()):
            await seeding.copy_blobs(git, self._root)
        return known

    def _check_in(self, scratch: Path, state: ScanState) -> None:
        self._store.take_objects(scratch / "objects")
        self._cache.check_in(scratch / "index", state)

    async def _visit(self, git: Git, findings: Findings, names: set[bytes], scratch: Path) -> None:
        """Take in new paths. Which of them git ignores matters only if they are many or large."""
        if not names:
            return
        if not (await asyncio.to_thread(findings.measure, names)).exceeds(ignored_limit()):
            await asyncio.to_thread(findings.visit_all, names)
            return
        (rules := scratch / "exclude").write_bytes(await self._exclusions())
        ignored: set[bytes] = set()
        # A level at a time, so that ignored folders are not entered and nested repositories are.
        while names:
            found = await git.ignored(names, "-c", f"core.excludesFile={rules}")
            found = {name for name in found if not (self._workdir + b"/").startswith(name + b"/")}
            ignored |= found
            names = set(await asyncio.to_thread(findings.visit, names - found))
        await asyncio.to_thread(findings.visit_ignored, ignored)

    async def _save_repositories(
        self, git: Git, checkouts: set[bytes], known: Repositories
    ) -> Repositories:
        """Save the repositories that changed, and return them all."""

        def fingerprints() -> dict[bytes, str]:
            folders = {name: self._root / os.fsdecode(name) for name in checkouts}
            return {name: fingerprint(f) for name, f in folders.items() if is_checkout(f)}

        found = {}
        for name, mark in (await asyncio.to_thread(fingerprints)).items():
            known_mark, blob = known.get(name, ("", ""))
            if mark != known_mark:
                blob = ""
                with suppress(OSError, GitError):  # the tree then names its `.git` as unsaved
                    checkout = self._root / os.fsdecode(name)
                    blob = await save_repository(self._store, git, checkout, self._env)
            found[name] = mark, blob
        return found

    async def _exclusions(self) -> bytes:
        """Return the ignore rules that are not in the folder itself."""
        config = Path(self._env.get("XDG_CONFIG_HOME") or home_dir(self._env) / ".config")
        named = await self._user_git.line(
            "config", "--path", "--get", "core.excludesFile", codes=(0, 1, 128)
        )
        files = [self._root / named if named else config / "git" / "ignore"]
        if theirs := common_git_dir(self._root):
            files.append(theirs / "info" / "exclude")
        rules = []
        for file in files:
            with suppress(OSError):
                rules.append(read_regular(file, _MAX_RULES_BYTES))
        return b"\n".join(rules)

    def _limit(self) -> Amount:
        if home_dir(self._env).is_relative_to(self._root):
            return HOME_LIMIT
        return REPOSITORY_LIMIT if repo_root(self._root) == self._root else FOLDER_LIMIT


async def _compare_with_last(
    git: Git, findings: Findings, last: ScanState, ignores_case: bool
) -> set[bytes]:
    """Take in the indexed files that changed, and return the paths that are not indexed."""
    async with beside(git.names(*_STALE)) as finding_stale:
        changed = await asyncio.to_thread(findings.check_folders, last.folder_times, last.checkouts)
        # Where case is ignored, only git can tell whether a name is new.
        if len(changed) > (0 if ignores_case else _FEW_FOLDERS):
            others = await _others(git)
        else:
            others = await _others_since(git, findings, last.tree, changed)
        doubted = await asyncio.to_thread(findings.check_recent, last.recent)
        stale = await finding_stale
    if doubted or stale:
        others.update(await asyncio.to_thread(findings.revisit, doubted.union(stale)))
    return others


async def _compare_with_seed(
    git: Git, user_git: Git, findings: Findings, written: int, stocked: Awaitable[object]
) -> set[bytes]:
    """Compare as `_compare_with_last` does, with an index copied from the user's repository."""
    reader = seeding.with_their_objects(git, user_git.cwd)

    async def ask_git() -> tuple[list[bytes], set[bytes]]:
        # On one core, because `untrusted_entries` takes longer and needs another.
        found = await reader.names("-c", "core.preloadIndex=false", *_STALE), await _others(reader)
        await reader("update-index", "--split-index")  # now, while that core is free
        return found

    async with beside(ask_git()) as asking:
        doubted = await seeding.untrusted_entries(git, user_git, findings, written, stocked)
        stale, others = await asking
    return others.union(await asyncio.to_thread(findings.revisit, doubted.union(stale)))


async def _others(git: Git) -> set[bytes]:
    """Return the paths that are not indexed. A folder stands for all that it holds."""
    listing = await git.names("ls-files", "--others", "--directory", "-z")
    return {name.rstrip(b"/") for name in listing}


async def _others_since(
    git: Git, findings: Findings, last: Tree, changed: list[bytes]
) -> set[bytes]:
    """Return what `_others` would, listing only the folders that changed since the tree `last`."""
    others = {
        name
        for name in (*last.omitted, *last.unsaved, *last.empty)
        if os.path.dirname(name) in findings.folders and os.path.basename(name) != b".git"
    }
    if not (folders := [name for name in changed if name not in last.empty]):
        return others
    try:
        entries = await asyncio.to_thread(findings.entries_in, folders)
    except OSError:  # a folder has vanished, or cannot be read
        return await _others(git)
    paths = (f"./{os.fsdecode(name)}/" for name in folders)
    for line in await git.names("ls-tree", "-z", last.id, "--", *paths):
        about, _, name = line.partition(b"\t")
        if about.split()[1] == b"blob":
            entries.discard(name)
    return others | entries


async def _write(git: Git, findings: Findings, index: Path) -> str:
    """Bring the index up to date, and return the id of its tree."""

    async def update(names: list[bytes], *options: str, packed: bool = False) -> None:
        if names:
            _clear_time(index)
            settings = ("-c", "core.bigFileThreshold=0") if packed else ()
            await git(*settings, "update-index", *options, "-z", "--stdin", stdin=nul_ended(names))

    add = ("--add", "--remove", "--replace")
    await update(findings.dropped, "--force-remove")
    names = sorted(findings.saved)
    if len(names) >= _PACK_FROM:
        # Hashing is much quicker than compressing, and the store may have most of them.
        await update(names, *add, "--info-only")
        blobs = {line[50:]: line[7:47].decode() for line in await git.names("ls-files", "-sz")}
        stored = await blob_sizes(git, {blobs[name] for name in names if name in blobs})
        names = [name for name in names if blobs.get(name) not in stored]
        await update(names, "--force-remove")
    # Many files go into one pack, which takes a fraction of the disk that loose objects do.
    for start in range(0, len(names), _PACK_UP_TO):
        await update(names[start : start + _PACK_UP_TO], *add, packed=len(names) >= _PACK_FROM)
    _clear_time(index)
    return await git.line("write-tree")


def _clear_time(index: Path) -> None:
    """Stop git from reading every file that is as new as the index. `Findings` watches those."""
    with suppress(FileNotFoundError):
        os.utime(index, (0, 0))


def _ignores_case(folder: Path) -> bool:
    names = set(os.listdir(folder))
    other = next((name.swapcase() for name in names if name.swapcase() not in names), None)
    return other is not None and os.path.lexists(folder / other)
