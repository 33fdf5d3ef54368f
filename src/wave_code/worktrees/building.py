"""Making and deleting a git worktree's folder, whole or not at all.

Both happen in a held folder beside the worktrees. One rename puts a finished worktree in its
place, or takes a doomed one away, so that a crash leaves only what the next run may delete.
"""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from wave_code.checkpoints.repositories import is_checkout
from wave_code.system.files import read_text
from wave_code.system.git import Git, GitError
from wave_code.system.held_folders import abandoned_folders, held_folder, remove_folder, remove_held
from wave_code.system.paths import common_git_dir, git_dir
from wave_code.worktrees.origins import Worktree, find_commit

FOLDER = Path(".wave", "worktrees")
MAX_INCLUDE_BYTES = 100_000
_ATTEMPTS = 4  # git can trip over a worktree that another git is halfway through adding
_LOCAL_SETTINGS = b".wave/settings.local.json"


async def build(worktree: Worktree, base: str, git: Git) -> list[bytes]:
    """Check out `base`, or the worktree's branch if that exists. `git` runs where the user is.

    Return the names of the local files that were copied from the main checkout.
    """
    local = await _local_files(worktree.main, git.env)
    await clear_abandoned(worktree.main)
    is_new = not await find_commit(git, f"refs/heads/{worktree.branch}")
    if not is_new:
        with suppress(GitError):  # git still lists a worktree that was deleted by hand
            await git("worktree", "remove", str(worktree.path))
    async with _staging(worktree.main) as held:
        folder = held / worktree.path.name
        await _add(git, folder, ("--detach", base) if is_new else (worktree.branch,))
        inside = Git.for_user(folder, git.env)
        await _add_submodules(inside, worktree.main)
        copied = await asyncio.to_thread(_copy, local, worktree.main, folder)
        if is_new:
            await git("branch", "--no-track", worktree.branch, base)
        try:
            await inside("symbolic-ref", "HEAD", f"refs/heads/{worktree.branch}")
            _move(folder, worktree.path)
        except BaseException:
            if is_new:
                await git("update-ref", "-d", f"refs/heads/{worktree.branch}", base)
            raise
    return copied


async def demolish(worktree: Worktree, git: Git) -> None:
    """Delete a worktree's folder and its branch. `git` runs in the main checkout."""
    async with _staging(worktree.main) as held:
        doomed = held / worktree.path.name
        with suppress(FileNotFoundError):
            worktree.path.rename(doomed)
        try:
            await _retried(git, "worktree", "remove", "--force", str(worktree.path))
        except GitError:  # as when the user has locked it
            with suppress(FileNotFoundError):
                doomed.rename(worktree.path)
            raise
        if await find_commit(git, f"refs/heads/{worktree.branch}"):
            await _retried(git, "branch", "-D", worktree.branch)


async def reconnect(worktree: Worktree, env: Mapping[str, str]) -> None:
    """Mend git's links to and from a worktree whose project has been moved or renamed.

    In a copy of the project they still work, and lead to the original. Those are left alone.
    """
    link = worktree.path / ".git"
    if link.is_file() and (record := git_dir(worktree.path)) and not record.exists():
        with suppress(GitError):  # git has forgotten it
            await Git.for_user(worktree.main, env)("worktree", "repair", str(worktree.path))


async def clear_abandoned(main: Path) -> None:
    """Delete what a process was building or removing when it died."""
    for held in abandoned_folders(main / FOLDER):
        await asyncio.to_thread(_unregister, held, main)
        await asyncio.to_thread(remove_held, held)


async def missing_submodules(git: Git) -> list[str]:
    """Return the paths of the submodules that are not checked out, at any depth."""
    missing = []
    for path in await submodules(git):
        if is_checkout(folder := git.cwd / path):
            inner = await missing_submodules(Git.for_user(folder, git.env))
            missing += [f"{path}/{name}" for name in inner]
        else:
            missing.append(path)
    return missing


@asynccontextmanager
async def _staging(main: Path) -> AsyncIterator[Path]:
    (parent := main / FOLDER).mkdir(parents=True, exist_ok=True)
    stack = ExitStack()
    held = stack.enter_context(held_folder(parent.resolve()))
    stack.callback(_unregister, held, main)
    try:
        yield held
    finally:
        await asyncio.to_thread(stack.close)


def _unregister(held: Path, main: Path) -> None:
    """Delete git's record of the worktree in a held folder."""
    records = (common_git_dir(main) or main) / "worktrees"
    for link in held.glob("*/.git"):
        if (record := git_dir(link.parent)) and record.parent == records:
            with suppress(OSError):
                target = Path(os.fsdecode((record / "gitdir").read_bytes().strip()))
                if target.is_relative_to(held) or not target.exists():
                    remove_folder(record)


def _move(folder: Path, target: Path) -> None:
    """Move a worktree as `git worktree move` does, which refuses one that has submodules."""
    if (record := git_dir(folder)) is None:
        raise GitError(f"git made no worktree in {folder}")
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        target.rmdir()
    (record / "gitdir").write_bytes(os.fsencode((target / ".git").as_posix()) + b"\n")
    folder.rename(target)


async def _add(git: Git, folder: Path, start: tuple[str, ...]) -> None:
    absolute = ("-c", "worktree.useRelativePaths=false")
    await _retried(git, *absolute, "worktree", "add", "--quiet", str(folder), *start)


async def _retried(git: Git, *args: str) -> None:
    for attempt in range(1, _ATTEMPTS):
        with suppress(GitError):
            await git(*args)
            return
        await asyncio.sleep(0.03 * attempt)
    await git(*args)


async def submodules(git: Git) -> dict[str, str]:
    """Return the commit of each submodule, by its path. A sparse checkout may leave some out."""
    if not (git.cwd / ".gitmodules").exists():
        return {}
    entries = (line.split(b"\t", 1) for line in await git.names("ls-files", "-sz"))
    links = ((about, os.fsdecode(path)) for about, path in entries if about.startswith(b"160000"))
    return {path: about.split()[1].decode() for about, path in links if (git.cwd / path).is_dir()}


async def _add_submodules(git: Git, source: Path) -> None:
    """Clone each submodule from the copy in the checkout `source`. Nothing is fetched."""
    for path, commit in (await submodules(git)).items():
        folder = git.cwd / path
        if (twin := await _local_repository(git, source, path)) is None:
            continue
        inside = Git.for_user(folder, git.env)
        try:
            cloning = ("clone", "--quiet", "--no-checkout", "--origin=origin", "--")
            await git(*cloning, str(twin), str(folder))
            await inside("checkout", "--quiet", "--detach", commit, "--")
            settings = ("config", "--file", str(twin / "config"))
            if url := await git.line(*settings, "remote.origin.url", codes=(0, 1)):
                await inside("config", "remote.origin.url", url)
        except GitError:  # that copy lacks the commit
            await asyncio.to_thread(remove_folder, folder)
            folder.mkdir()
        else:
            await _add_submodules(inside, source / path)


async def _local_repository(git: Git, source: Path, path: str) -> Path | None:
    if is_checkout(source / path):
        return common_git_dir(source / path)
    listing = ("config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    for entry in (await git(*listing, codes=(0, 1, 128))).split(b"\0"):
        key, _, value = os.fsdecode(entry).partition("\n")
        if value == path and (parent := git_dir(source)):
            name = key.removeprefix("submodule.").removesuffix(".path")
            kept = (parent / "modules" / name).resolve()
            if kept.is_relative_to(parent / "modules") and (kept / "HEAD").is_file():
                return kept
    return None


async def _local_files(main: Path, env: Mapping[str, str]) -> set[bytes]:
    """Return the local settings, and the ignored files that `.worktreeinclude` matches."""
    names = {_LOCAL_SETTINGS}
    if (rules := main / ".worktreeinclude").is_file():
        git = Git.for_user(main, env)
        # Git itself would misread a file that was saved as UTF-16 or GBK.
        patterns = (line.rstrip() for line in read_text(rules, MAX_INCLUDE_BYTES).split("\n"))
        options = [f"--exclude={pattern}" for pattern in patterns if not pattern.startswith("#")]
        matched = await git.names("ls-files", "-z", "--others", "--ignored", *options)
        names |= await git.ignored(name for name in matched if not name.endswith(b"/"))
    return names


def _copy(names: set[bytes], main: Path, folder: Path) -> list[bytes]:
    copied = []
    for name in map(os.fsdecode, names):
        source, target = main / name, folder / name
        # The checkout may have a link where the main one has a folder.
        inside = target.resolve().is_relative_to(folder)
        if os.path.lexists(source) and not os.path.lexists(target) and inside:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)
            copied.append(os.fsencode(name))
    return copied
