"""Takes back what a failed try committed, staged or merged, which restoring its files does not."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec import Struct

from wave_code.checkpoints.changes import CheckpointSpan
from wave_code.checkpoints.history import repository_changes
from wave_code.checkpoints.repositories import Repository, is_checkout, read_repository
from wave_code.checkpoints.snapshots import SnapshotStore
from wave_code.system.files import write_atomically
from wave_code.system.git import Git, GitError
from wave_code.system.paths import repo_root
from wave_code.worktrees.building import submodules

_REASON = ("-m", "wave: take back a try that failed its check")  # for the reflog
_REBASES = ("rebase-merge", "rebase-apply")
# What git keeps of a merge, a rebase, a cherry-pick or a revert that is not finished.
_UNFINISHED = (
    *("MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "MERGE_RR", "MERGE_AUTOSTASH", "AUTO_MERGE"),
    *("SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "sequencer", *_REBASES),
)


class GitStart:
    """Where a checkout and its submodules stood when a try began. Outside git, there are none."""

    def __init__(self, positions: Sequence[tuple[Git, "_Position"]] = ()) -> None:
        self._positions = positions
        self._staged_by_checks: dict[Path, list[tuple[Repository, Repository]]] = {}

    @classmethod
    async def read(cls, git: Git) -> "GitStart":
        positions, pending = [], [Git(repo_root(git.cwd) or git.cwd, git.env)]
        for checkout in pending:
            if position := await _read_position(checkout):
                positions.append((checkout, position))
                with suppress(GitError):
                    folders = (checkout.cwd / path for path in await submodules(checkout))
                    pending += (Git(folder, git.env) for folder in folders if is_checkout(folder))
        return cls(positions)

    @asynccontextmanager
    async def checking(self) -> AsyncIterator[None]:
        """Count what is staged in the block as part of the try. A commit may be the user's."""
        before = [(git, await _read_repository(git)) for git, _ in self._positions]
        try:
            yield
        finally:
            for git, old in before:
                new = await _read_repository(git)
                if old and new and _head(old) == _head(new):
                    self._staged_by_checks.setdefault(git.cwd, []).append((old, new))

    async def was_moved_by_others(
        self, store: SnapshotStore, spans: Sequence[CheckpointSpan]
    ) -> bool:
        """Tell whether a HEAD or an index has changed apart from the model's calls and checks."""
        found = await asyncio.to_thread(repository_changes, store, spans, False)
        for git, start in self._positions:
            left_at = start.repository
            for change in found.get(os.fsencode(git.cwd), []):
                if change.allowed:
                    if not self._checks_lead(git.cwd, left_at, change.old):
                        return True
                    left_at = change.new
            now = await _read_repository(git) or Repository()
            if not self._checks_lead(git.cwd, left_at, now):
                return True
        return False

    def _checks_lead(self, checkout: Path, start: Repository, end: Repository) -> bool:
        reached = [_place(start)]
        for old, new in self._staged_by_checks.get(checkout, []):
            if _place(old) in reached:
                reached.append(_place(new))
        return _place(end) in reached

    async def go_back(self) -> dict[Path, str]:
        """Move git back, and touch no file. Return each checkout that left a commit, with that."""
        left = {git.cwd: await _return_to(git, start) for git, start in self._positions}
        return {checkout: commit for checkout, commit in left.items() if commit}


class _Position(Struct, frozen=True):
    """Where a checkout stands, apart from its files."""

    branch: str  # a full ref, or empty if HEAD is detached
    commit: str  # empty before the first one
    folder: Path  # git's own, for this checkout
    # The index is kept whole, since a tree cannot hold conflicts or the marks of `git add -N`.
    state: dict[Path, tuple[bytes, float]]  # each file's content and time
    repository: Repository  # the same, as snapshots record it


async def _read_position(git: Git) -> _Position | None:
    try:
        branch = await git.line("symbolic-ref", "--quiet", "HEAD", codes=(0, 1))
        commit = await git.line("rev-parse", "--quiet", "--verify", "HEAD", codes=(0, 1))
        folder = Path(await git.line("rev-parse", "--absolute-git-dir"))
        repository = await read_repository(git.cwd, git.env)
    except GitError:
        return None
    state = await asyncio.to_thread(_read_state, folder)
    return _Position(branch, commit, folder, state, repository)


async def _read_repository(git: Git) -> Repository | None:
    try:
        return await read_repository(git.cwd, git.env)
    except GitError:
        return None


def _head(it: Repository) -> tuple[object, ...]:
    return it.branch, it.head, it.operation


def _place(it: Repository) -> tuple[object, ...]:
    return *_head(it), it.staged, it.staged_modes


async def _return_to(git: Git, start: _Position) -> str:
    now = await _read_position(git)
    if now is None or now == start or now.folder != start.folder:
        return ""
    if not start.branch:
        await git("update-ref", *_REASON, "--no-deref", "HEAD", start.commit)
    else:
        await git("symbolic-ref", *_REASON, "HEAD", start.branch)
        target = (start.branch, start.commit) if start.commit else ("-d", start.branch)
        await git("update-ref", *_REASON, *target)
    for rebase in _REBASES:  # finishing one has moved its branch
        branch, commit = (_line(start, f"{rebase}/{name}") for name in ("head-name", "orig-head"))
        if branch.startswith("refs/"):
            await git("update-ref", *_REASON, branch, commit)
    await asyncio.to_thread(_write_state, start)
    return "" if now.commit == start.commit else now.commit


def _line(position: _Position, name: str) -> str:
    content, _ = position.state.get(position.folder / name, (b"", 0))
    return os.fsdecode(content).strip()


def _read_state(folder: Path) -> dict[Path, tuple[bytes, float]]:
    paths = [folder / name for name in ("index", *_UNFINISHED)]
    paths += [inner for path in paths if not path.is_symlink() for inner in path.rglob("*")]
    return {path: (path.read_bytes(), path.stat().st_mtime) for path in paths if path.is_file()}


def _write_state(start: _Position) -> None:
    for path in (start.folder / name for name in ("index", *_UNFINISHED)):
        if path.is_symlink() or (path.is_file() and path not in start.state):
            path.unlink()
        elif path.is_dir():
            shutil.rmtree(path)
    for path, (content, time) in start.state.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
        os.utime(path, (time, time))  # by the index's time, git knows which files to read again
