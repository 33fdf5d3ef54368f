"""Git worktrees for a session to work in. One that holds work is never removed unasked."""

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from wave_code.config.load import Config
from wave_code.config.saving import exclude_from_git
from wave_code.config.trust import untrusted_programs
from wave_code.protocol.errors import WaveError
from wave_code.protocol.hooks import HookResult, Hooks
from wave_code.protocol.text import first_few, printable
from wave_code.system.git import Git, GitError
from wave_code.system.paths import data_dir, git_branch, main_repo_root, repo_root
from wave_code.worktrees.building import FOLDER, build, demolish, missing_submodules, reconnect
from wave_code.worktrees.contents import WorktreeChanges, worktree_changes
from wave_code.worktrees.occupancy import is_occupied
from wave_code.worktrees.origins import (
    Worktree,
    default_base,
    find_commit,
    forget_missing,
    forget_origin,
    hooked_worktree,
    record_origin,
)

MAX_NAME = 64


def worktree_at(path: Path, env: Mapping[str, str] | None = None) -> Worktree | None:
    """Return the worktree of Wave's that holds `path`. With `env`, a hook may have made it."""
    top, main = repo_root(path), main_repo_root(path)
    if env is not None:
        for place in dict.fromkeys((path, top or path)):
            if hooked := hooked_worktree(place, env):
                return hooked
    if (
        not top
        or not main
        or top == main
        or (folder := (main / FOLDER).resolve()) not in top.parents
    ):
        return None
    name = top.relative_to(folder).as_posix()
    return Worktree(top, name, f"worktree-{name}", main)


async def create_worktree(
    config: Config, name: str | None, hooks: Hooks, *, base: str | None = None
) -> Worktree:
    """Make a worktree, or return the existing one of that name.

    Without a name, it gets a random one. `base` is a ref to start from, whatever the settings say.
    """
    name = _checked(name) if name else f"wave-{os.urandom(4).hex()}"
    env, main = config.command_env, main_repo_root(config.root)
    if hooks.has("WorktreeCreate"):
        return await _create_by_hook(config, name, hooks)
    if main is None:
        raise WaveError(f"A worktree needs a git repository, and {config.root} is not in one.")
    worktree = Worktree((main / FOLDER / name).resolve(), name, f"worktree-{name}", main)
    try:
        await reconnect(worktree, env)
        if worktree_at(worktree.path) != worktree:
            await _create(config, worktree, base)
    except (OSError, GitError) as error:
        raise WaveError(f"Cannot create the worktree {name}: {error}") from error
    return replace(worktree, warning=await _warning(Git.for_user(worktree.path, env)))


def starting_folder(worktree: Worktree, folder: Path) -> Path:
    """Return the worktree's copy of `folder`, where the folder's guards and check apply."""
    top = repo_root(folder)
    if top is None or repo_root(worktree.path) != worktree.path:  # a hook's copy has any layout
        return worktree.path
    inside = worktree.path / folder.relative_to(top)
    try:
        inside.mkdir(parents=True, exist_ok=True)  # the worktree's commit may lack it
    except OSError as error:
        raise WaveError(f"Cannot start in {inside}: {error.strerror}.") from error
    return inside


async def remove_worktree(worktree: Worktree, env: Mapping[str, str], hooks: Hooks) -> None:
    """Delete a worktree and its own branch, whatever they hold. Any other branch is kept."""
    git = Git.for_user(worktree.main, env)
    try:
        if not worktree.hooked:
            await demolish(worktree, git)
        elif hooks.has("WorktreeRemove"):
            _check(await hooks.fire("WorktreeRemove", {"worktree_path": str(worktree.path)}))
        elif (worktree.path / ".git").is_file():
            await git("worktree", "remove", "--force", str(worktree.path))
        else:
            raise WaveError("a WorktreeCreate hook made it, and there is no WorktreeRemove hook")
    except (OSError, WaveError) as error:
        raise WaveError(f"Cannot remove the worktree {worktree.path}: {error}") from error
    forget_origin(worktree.path, env)


async def delete_worktree(
    worktree: Worktree, env: Mapping[str, str], hooks: Hooks, say: Callable[[str], None]
) -> bool:
    """Remove a worktree with progress messages, and return whether that worked."""
    say("Deleting worktree ...")
    try:
        await remove_worktree(worktree, env, hooks)
    except WaveError as error:
        say(str(error))
        return False
    say("Done.")
    return True


async def leave_worktree(
    worktree: Worktree, env: Mapping[str, str], hooks: Hooks, say: Callable[[str], None]
) -> WorktreeChanges | None:
    """Delete a worktree if it is untouched, or else return what it holds."""
    if changes := await worktree_changes(worktree, env):
        return changes
    await delete_worktree(worktree, env, hooks, say)
    return None


async def leave_worktree_at(
    folder: Path, env: Mapping[str, str], hooks: Hooks, say: Callable[[str], None]
) -> None:
    """Leave the worktree that holds `folder`, if any, and say why if it is kept.

    The caller's session has closed, so any that is still there is another, even in this process.
    """
    if (worktree := worktree_at(folder, env)) is None:
        return
    if is_occupied(data_dir(env), worktree.path):
        say(f"Kept the worktree {worktree.path}: it has another session in it.")
    elif changes := await leave_worktree(worktree, env, hooks, say):
        say(f"Kept the worktree {worktree.path}: it has {changes}.")


def _checked(name: str) -> str:
    parts = name.split("/")
    plain = all(re.fullmatch(r"[A-Za-z0-9._-]+", part) and part.strip(".") for part in parts)
    if not plain or len(name) > MAX_NAME:
        raise WaveError(
            f"Invalid worktree name {name[: MAX_NAME + 1]!r}: use at most {MAX_NAME} letters, "
            "digits, dots, dashes and underscores, with / between parts."
        )
    return name


async def _create_by_hook(config: Config, name: str, hooks: Hooks) -> Worktree:
    try:
        printed = _check(await hooks.fire("WorktreeCreate", {"name": name})).context.strip()
    except WaveError as error:
        raise WaveError(f"Cannot create the worktree {name}: {error}") from error
    # Tools such as git chatter before the hook gets to print the path.
    path = (config.root / printed.rpartition("\n")[2].strip()).resolve()
    if not path.is_dir() or config.root.is_relative_to(path):
        raise WaveError(f"The WorktreeCreate hook must print a new folder's path, not {printed!r}.")
    main = main_repo_root(config.root) or config.root
    is_checkout = repo_root(path) == path
    worktree = Worktree(path, name, git_branch(path) if is_checkout else "", main, hooked=True)
    await record_origin(worktree, config.command_env)
    return worktree


def _check(result: HookResult) -> HookResult:
    if problem := result.blocked or result.failure or result.halt:
        raise WaveError(problem)
    return result


async def _create(config: Config, worktree: Worktree, base: str | None) -> None:
    git = Git.for_user(config.root, config.command_env)
    if worktree.path.exists() and any(worktree.path.iterdir()):
        raise WaveError(f"{worktree.path} exists, and is not a worktree of this repository.")
    _require_trusted_filters(config, worktree)
    if base in (None, "HEAD"):
        from_head = base == "HEAD" or config.settings.worktree.base_ref == "head"
        commit = await default_base(git, head=from_head)
    elif not (commit := await find_commit(git, str(base))):
        raise GitError(f"there is no branch or commit {base!r}")
    exclude_from_git(worktree.main)
    await asyncio.to_thread(forget_missing, config.command_env)
    copied = await build(worktree, commit, git)
    try:
        await record_origin(worktree, config.command_env, commit, copied)
    except BaseException:
        await leave_worktree(worktree, config.command_env, Hooks(), lambda text: None)
        raise


def _require_trusted_filters(config: Config, worktree: Worktree) -> None:
    """Raise if checking out would run a program that nobody trusted. The files need it to run."""
    for program in untrusted_programs(config.project, config.home, config.git_programs):
        if program.makes_files:
            raise WaveError(
                f"Cannot create the worktree {worktree.name}: git would run "
                f"{printable(program.description)}, which you have not trusted. Run `wave trust`."
            )


async def _warning(git: Git) -> str:
    with suppress(GitError):  # a damaged worktree can still be entered, to repair it
        if missing := await missing_submodules(git):
            return (
                f"The worktree lacks these submodules: {first_few(missing, 10)}. "
                "To fetch them, run `git submodule update --init --recursive` in it."
            )
    return ""
