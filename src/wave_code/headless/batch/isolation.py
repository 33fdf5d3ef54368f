"""A worktree for one batch item. It is removed only after the item's result is saved."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from wave_code.config.load import Config, load_config
from wave_code.config.options import Options
from wave_code.extensions.plugins.loading import load_plugins
from wave_code.extensions.registration import load_hooks
from wave_code.protocol.errors import WaveError
from wave_code.protocol.hooks import Hooks
from wave_code.protocol.text import first_few, plural
from wave_code.system.paths import main_repo_root, repo_root
from wave_code.tools.worktree import ExitWorktree
from wave_code.worktrees import lifecycle
from wave_code.worktrees.building import FOLDER, clear_abandoned
from wave_code.worktrees.contents import worktree_changes, worktree_patch
from wave_code.worktrees.occupancy import WorktreeLock, is_occupied
from wave_code.worktrees.origins import Worktree

_PREFIX = "batch-item-"


class ItemWork(Struct, frozen=True):
    """What an item left in its worktree."""

    patch: bytes
    kept: str = ""  # a sentence that says why the worktree stays even after the patch is saved


class Isolation:
    """One item's worktree. Open its session with `options`."""

    def __init__(self, worktree: Worktree, options: Options, config: Config) -> None:
        self.path, self.options = worktree.path, options
        self.warnings = (worktree.warning,) if worktree.warning else ()
        self.work: ItemWork | None = None
        self.saved = False
        self._worktree, self._config = worktree, config

    async def collect(self) -> ItemWork:
        """Return the item's work. Call it after the session has closed."""
        config = self._config
        found = await worktree_patch(self._worktree, config.command_env, repo_root(config.root))
        kept = f"Kept {self.path}: a patch cannot hold {found.lacks}." if found.lacks else ""
        self.work = ItemWork(found.patch, kept)
        return self.work

    def mark_saved(self) -> None:
        """Say that what `collect` returned is on the disk, so that the worktree may be removed."""
        self.saved = True


@asynccontextmanager
async def isolated(options: Options, say: Callable[[str], None]) -> AsyncIterator[Isolation]:
    """Give an item a worktree of HEAD. `say` hears of one that is kept with unsaved work."""
    config, hooks = _load(options)
    root, name = config.root, _PREFIX + os.urandom(4).hex()
    async with aclosing(WorktreeLock()) as lock:
        # Taken first, or another batch could take the new worktree for a leftover.
        lock.move(config.data, ((main_repo_root(root) or root) / FOLDER / name).resolve())
        worktree = await lifecycle.create_worktree(config, name, hooks, base="HEAD")
        inside = replace(
            options,
            cwd=str(lifecycle.starting_folder(worktree, root)),
            disallowed_tools=(*options.disallowed_tools, ExitWorktree.name),
        )
        isolation = Isolation(worktree, inside, config)
        try:
            yield isolation
        finally:
            if not (isolation.saved and isolation.work):
                if held := await _remove_if_untouched(worktree, config, hooks, say):
                    say(f"Kept the worktree {worktree.path}: it has {held}.")
            elif not isolation.work.kept:
                await _remove(worktree, config, hooks, say)


async def clear_leftovers(options: Options, say: Callable[[str], None]) -> None:
    """Remove the untouched worktrees that killed batches left, and name the others."""
    config, hooks = _load(options)
    if (main := main_repo_root(config.root)) is None:
        return
    await clear_abandoned(main)
    kept = []
    for folder in sorted((main / FOLDER).resolve().glob(f"{_PREFIX}*")):
        worktree = lifecycle.worktree_at(folder)
        is_left = worktree is not None and not is_occupied(config.data, folder)
        if worktree and is_left and await _remove_if_untouched(worktree, config, hooks, say):
            kept.append(folder.name)
    if kept:
        count, names = plural(len(kept), "worktree"), first_few(kept, 10)
        say(f"Earlier batches left {count} with work in {main / FOLDER}: {names}.")


def _load(options: Options) -> tuple[Config, Hooks]:
    config = load_config(options, Path(options.cwd).resolve())
    return config, load_hooks(config, load_plugins(config)[0])


async def _remove_if_untouched(
    worktree: Worktree, config: Config, hooks: Hooks, say: Callable[[str], None]
) -> str:
    """Return a phrase for what the worktree holds, or else remove it."""
    if changes := await worktree_changes(worktree, config.command_env):
        return str(changes)
    await _remove(worktree, config, hooks, say)
    return ""


async def _remove(
    worktree: Worktree, config: Config, hooks: Hooks, say: Callable[[str], None]
) -> None:
    try:
        await lifecycle.remove_worktree(worktree, config.command_env, hooks)
    except WaveError as error:
        say(str(error))
