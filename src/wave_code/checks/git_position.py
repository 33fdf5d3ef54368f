"""Takes back what a failed try committed, staged or merged, which restoring its files does not."""

import asyncio
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from wave_code.checkpoints.changes import CheckpointSpan
from wave_code.checkpoints.history import repository_changes
from wave_code.checkpoints.repositories import Repository, read_repository
from wave_code.checkpoints.snapshots import SnapshotStore
from wave_code.system.files import write_atomically
from wave_code.system.git import Git, GitError
from wave_code.system.paths import repo_root

_REASON = ("-m", "wave: take back a try that failed its check")  # for the reflog
_REBASES = ("rebase-merge", "rebase-apply")
# What git keeps of a merge, a rebase, a cherry-pick or a revert that is not finished.
_UNFINISHED = (
    *("MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "MERGE_RR", "MERGE_AUTOSTASH", "AUTO_MERGE"),
    *("SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "sequencer", *_REBASES),
)


class GitPosition(Struct, frozen=True):
    """Where a checkout stands, apart from its files."""

    branch: str  # a full ref, or empty if HEAD is detached
    commit: str  # empty before the first one
    folder: Path  # git's own, for this checkout
    # The index is kept whole, since a tree cannot hold conflicts or the marks of `git add -N`.
    state: dict[Path, tuple[bytes, float]]  # each file's content and time
    repository: Repository  # the same, as snapshots record it


async def read_position(git: Git) -> GitPosition | None:
    """Return None outside a repository."""
    try:
        branch = await git.line("symbolic-ref", "--quiet", "HEAD", codes=(0, 1))
        commit = await git.line("rev-parse", "--quiet", "--verify", "HEAD", codes=(0, 1))
        folder = Path(await git.line("rev-parse", "--absolute-git-dir"))
        repository = await read_repository(repo_root(git.cwd) or git.cwd, git.env)
    except GitError:
        return None
    state = await asyncio.to_thread(_read_state, folder)
    return GitPosition(branch, commit, folder, state, repository)


async def was_moved_by_others(
    git: Git, start: GitPosition, store: SnapshotStore, spans: Sequence[CheckpointSpan]
) -> bool:
    """Tell whether HEAD or the index has changed since `start` while no call of the model ran."""
    if (now := await read_position(git)) is None:
        return True
    found = await asyncio.to_thread(repository_changes, store, spans, False)
    left_at = start.repository
    for change in found.get(os.fsencode(repo_root(git.cwd) or git.cwd), []):
        if change.allowed:
            if _place(change.old) != _place(left_at):
                return True
            left_at = change.new
    return _place(now.repository) != _place(left_at)


def _place(it: Repository) -> tuple[object, ...]:
    return it.branch, it.head, it.staged, it.staged_modes, it.operation


async def return_to(git: Git, start: GitPosition) -> str:
    """Move git back, and touch no file of the project. Return the commit that was left, if any."""
    now = await read_position(git)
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


def _line(position: GitPosition, name: str) -> str:
    content, _ = position.state.get(position.folder / name, (b"", 0))
    return os.fsdecode(content).strip()


def _read_state(folder: Path) -> dict[Path, tuple[bytes, float]]:
    paths = [folder / name for name in ("index", *_UNFINISHED)]
    paths += [inner for path in paths if not path.is_symlink() for inner in path.rglob("*")]
    return {path: (path.read_bytes(), path.stat().st_mtime) for path in paths if path.is_file()}


def _write_state(start: GitPosition) -> None:
    for path in (start.folder / name for name in ("index", *_UNFINISHED)):
        if path.is_symlink() or (path.is_file() and path not in start.state):
            path.unlink()
        elif path.is_dir():
            shutil.rmtree(path)
    for path, (content, time) in start.state.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
        os.utime(path, (time, time))  # by the index's time, git knows which files to read again
