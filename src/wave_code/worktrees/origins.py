"""What a worktree is, and the record of how it began."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from wave_code.checkpoints.snapshots import SnapshotStore, Tree
from wave_code.protocol.errors import WaveError
from wave_code.system.files import write_private
from wave_code.system.git import Git, GitError
from wave_code.system.paths import data_dir, git_dir, project_dir

DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main")


class Worktree(Struct, frozen=True):
    path: Path
    name: str
    branch: str
    main: Path  # the main checkout
    hooked: bool = False  # made by a WorktreeCreate hook, perhaps without git
    warning: str = ""  # from `create_worktree`: a sentence that says what it lacks

    @property
    def is_checkout(self) -> bool:
        return (self.path / ".git").exists()


class Origin(Struct, frozen=True):
    commit: str = ""
    tree: Tree | None = None
    hooked: tuple[bytes, ...] = ()  # the name, branch and main checkout of one that a hook made
    # In older records, which have no tree: the size and time of each file that git does not see.
    unseen: dict[bytes, tuple[int, int]] = {}
    copied: Sequence[bytes] = ()  # the local files that it got from the main checkout


async def default_base(git: Git, *, head: bool = False) -> str:
    """Return the commit that a new worktree starts from."""
    for ref in ("HEAD",) if head else (*DEFAULT_BRANCHES, "HEAD"):
        if commit := await find_commit(git, ref):
            return commit
    raise GitError("the repository has no commit yet")


async def find_commit(git: Git, ref: str) -> str:
    """Return the commit that `ref` names, or nothing."""
    asked = ("--verify", "-q", "--end-of-options", f"{ref}^{{commit}}")
    return await git.line("rev-parse", *asked, codes=(0, 1))


async def record_origin(
    worktree: Worktree, env: Mapping[str, str], commit: str = "", copied: Sequence[bytes] = ()
) -> None:
    """Note what is there now. A hook may hand out one folder again, with earlier work in it."""
    from wave_code.checkpoints.scanner import Scanner

    path = _origin_file(worktree.path, env)
    if worktree.hooked and path.exists():
        return
    if not commit and worktree.is_checkout:
        source = worktree.main if git_dir(worktree.main) else worktree.path
        commit = await default_base(Git.for_user(source, env), head=True)
    tree = None
    with suppress(OSError, WaveError):  # whatever git does not vouch for then counts as new
        tree = (await Scanner(SnapshotStore(data_dir(env)), worktree.path, env).scan()).tree
    about = (worktree.name, worktree.branch, str(worktree.main)) if worktree.hooked else ()
    origin = Origin(commit, tree, tuple(map(os.fsencode, about)), copied=copied)
    write_private(path, msgspec.msgpack.encode(origin))


def read_origin(worktree: Path, env: Mapping[str, str]) -> Origin:
    try:
        return msgspec.msgpack.decode(_origin_file(worktree, env).read_bytes(), type=Origin)
    except (OSError, msgspec.DecodeError):
        return Origin()


def hooked_worktree(path: Path, env: Mapping[str, str]) -> Worktree | None:
    if not (about := read_origin(path, env).hooked):
        return None
    name, branch, main = map(os.fsdecode, about)
    return Worktree(path, name, branch, Path(main), hooked=True)


def forget_origin(worktree: Path, env: Mapping[str, str]) -> None:
    """Delete what Wave keeps about a worktree that is gone."""
    from wave_code.checkpoints.scan_cache import ScanCache

    _origin_file(worktree, env).unlink(missing_ok=True)
    ScanCache(SnapshotStore(data_dir(env)), worktree).forget()


def forget_missing(env: Mapping[str, str]) -> None:
    """Delete what Wave keeps about the worktrees that were removed without it."""
    for file in data_dir(env).glob("worktree-origins/*"):
        with suppress(OSError, msgspec.DecodeError):
            tree = msgspec.msgpack.decode(file.read_bytes(), type=Origin).tree
            if tree and not os.path.lexists(tree.root):
                forget_origin(Path(os.fsdecode(tree.root)), env)


def _origin_file(worktree: Path, env: Mapping[str, str]) -> Path:
    data = data_dir(env)
    return data / "worktree-origins" / project_dir(data, worktree).name
