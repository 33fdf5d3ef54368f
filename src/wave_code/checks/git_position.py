"""Takes back what a failed try committed or staged, which restoring its files does not."""

from contextlib import suppress

from msgspec import Struct

from wave_code.system.git import Git, GitError

_REASON = ("-m", "wave: take back a try that failed its check")  # for the reflog


class GitPosition(Struct, frozen=True):
    """Where a checkout stands, apart from its files."""

    branch: str  # a full ref, or empty if HEAD is detached
    commit: str  # empty before the first one
    staged: str  # a tree, or empty while there are conflicts


async def read_position(git: Git) -> GitPosition | None:
    """Return None outside a repository."""
    try:
        branch = await git.line("symbolic-ref", "--quiet", "HEAD", codes=(0, 1))
        commit = await git.line("rev-parse", "--quiet", "--verify", "HEAD", codes=(0, 1))
    except GitError:
        return None
    staged = ""
    with suppress(GitError):
        unfiltered = await git.without_filters()
        staged = await unfiltered.line("write-tree")
    return GitPosition(branch, commit, staged)


async def return_to(git: Git, start: GitPosition) -> str:
    """Move HEAD and the index back, and touch no file. Return the commit that was left, if any."""
    now = await read_position(git)
    if now is None or now == start:
        return ""
    if not start.branch:
        await git("update-ref", *_REASON, "--no-deref", "HEAD", start.commit)
    else:
        await git("symbolic-ref", *_REASON, "HEAD", start.branch)
        target = (start.branch, start.commit) if start.commit else ("-d", start.branch)
        await git("update-ref", *_REASON, *target)
    if start.staged and now.staged != start.staged:
        unfiltered = await git.without_filters()
        await unfiltered("read-tree", "--reset", start.staged)
    return "" if now.commit == start.commit else now.commit
