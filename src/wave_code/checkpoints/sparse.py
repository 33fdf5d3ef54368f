"""Putting a sparse checkout's patterns back.

A rewind restores the files that a change of patterns added or removed. Without the old patterns,
git would take the missing files for deleted ones.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from wave_code.checkpoints.repositories import Repository, RepositoryChange, taken_back
from wave_code.checkpoints.snapshots import Sparseness
from wave_code.system.files import write_atomically
from wave_code.system.git import Git, nul_ended
from wave_code.system.paths import git_dir

_IN_FORCE = "core.sparsecheckout"
_SETTINGS = (_IN_FORCE, "core.sparsecheckoutcone", "index.sparse")


async def read_sparseness(git: Git, repository: Repository) -> Sparseness:
    if not repository.sparse_patterns:
        return Sparseness()
    config = repository.config + b"\n" + repository.worktree_config
    asking = ("config", "--file=-", "--type=bool", "--get-regexp", f"^({'|'.join(_SETTINGS)})$")
    rows = (await git(*asking, stdin=config, codes=(0, 1))).decode().splitlines()
    values = dict(row.split() for row in rows)
    on = frozenset(name for name, value in values.items() if value == "true")
    return Sparseness(repository.sparse_patterns, on)


async def plan_sparseness(
    git: Git, changes: Sequence[RepositoryChange], now: Repository
) -> tuple[Sparseness, Sparseness, Sparseness] | None:
    """Return the first state, the present one and the one to restore, if these changed any."""
    moves = []
    for change in changes:
        if _sources(change.old) != _sources(change.new) and change.old.sparse_patterns is not None:
            old, new = [await read_sparseness(git, it) for it in (change.old, change.new)]
            moves += [(old, new, change.allowed)] if old != new else []
    if not moves:
        return None
    present = await read_sparseness(git, now)
    return moves[0][0], present, taken_back(present, moves)


async def set_sparseness(git: Git, present: Sparseness, wanted: Sparseness) -> None:
    """Change the patterns and their settings. No file of the checkout is touched."""
    file = (git_dir(git.cwd) or git.cwd) / "info" / "sparse-checkout"
    if not (file.is_file() and file.read_bytes() == wanted.patterns):
        if file.is_symlink() or not wanted.patterns:  # a link may lead to a file of the user's
            file.unlink(missing_ok=True)
        if wanted.patterns:
            file.parent.mkdir(exist_ok=True)
            write_atomically(file, wanted.patterns)
    if changed := present.settings ^ wanted.settings:
        is_own = await git.line("config", "--type=bool", "extensions.worktreeConfig", codes=(0, 1))
        for name in changed:
            scope = "--worktree" if is_own == "true" else "--local"
            await git("config", scope, name, "true" if name in wanted.settings else "false")
    if _IN_FORCE in present.settings | wanted.settings:  # otherwise every mark is the user's own
        await mark_skipped_files(git)


async def mark_skipped_files(git: Git) -> None:
    """Tell the index which files the patterns leave out.

    `git sparse-checkout reapply` would also delete files, even ignored ones.
    """
    skipped, others = await _skipped_and_others(git)
    wanted = await _left_out(git, skipped | others)
    updates = {"--skip-worktree": wanted & others, "--no-skip-worktree": skipped - wanted}
    for option, names in updates.items():
        if names:
            await git("update-index", option, "-z", "--stdin", stdin=nul_ended(names))


async def _left_out(git: Git, names: set[bytes]) -> set[bytes]:
    """Return those of the files that the patterns leave out."""
    with tempfile.TemporaryDirectory() as scratch:
        index = Path(scratch, "index")
        fresh = git.using(GIT_INDEX_FILE=index, GIT_OBJECT_DIRECTORY=scratch)
        plain = ("-c", "core.splitIndex=false", "-c", "index.sparse=false")
        empty = (await fresh("hash-object", "-w", "--stdin", stdin=b"")).strip()
        rows = nul_ended(b"100644 %s\t%s" % (empty, name) for name in names)
        await fresh(*plain, "update-index", "-z", "--index-info", stdin=rows)
        tree = await fresh.line(*plain, "write-tree")
        index.unlink(missing_ok=True)
        # Git applies the patterns to each entry that a reset adds.
        await fresh(*plain, "reset", "--quiet", tree, "--", ".")
        return (await _skipped_and_others(fresh))[0]


async def _skipped_and_others(git: Git) -> tuple[set[bytes], set[bytes]]:
    """Return the index's files that are marked as skipped, and the others without a conflict."""
    rows = await git.names("ls-files", "-t", "-z")
    skipped = {row[2:] for row in rows if row.startswith(b"S")}
    return skipped, {row[2:] for row in rows if row.startswith(b"H")}


def _sources(repository: Repository) -> tuple[bytes | None, bytes, bytes]:
    return repository.sparse_patterns, repository.config, repository.worktree_config
