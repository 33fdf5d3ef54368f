"""Running ripgrep, which lists a project's files and searches them."""

import asyncio
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from wave_code.protocol.errors import ToolError
from wave_code.system.cancellation import beside
from wave_code.system.paths import program_dirs, repo_root
from wave_code.system.processes import Finished, run_process

# The records of version control. In a worktree or a submodule, `.git` is a file.
NEVER_LISTED = (".git", ".hg", ".svn", ".jj", ".bzr")
OLDEST_VERSION = 13
TIME_LIMIT = 60.0  # seconds
_MAX_OUTPUT_BYTES = 1_000_000_000

_suitable: set[str] = set()  # the programs that have passed the test


class Listing(Struct, frozen=True):
    """Files, in no order, as relative paths with forward slashes."""

    walked: list[str]
    tracked: list[str] = []  # an ignore rule hides these from a walk, but git tracks them

    @property
    def names(self) -> list[str]:
        return self.walked + self.tracked


async def list_files(folder: Path, env: Mapping[str, str]) -> Listing:
    """Return the files under `folder` that git does not ignore. It never ignores a tracked one.

    Hidden files, submodules and nested repositories are included, and links are left out.
    Raises `ToolError`, also past the time limit.
    """
    async with beside(_tracked(folder, env)) as asking:
        walked = await walk(folder, env)
        tracked = await asking
    untracked = (name for name in walked if name not in tracked)
    for start in await asyncio.to_thread(_checkouts_above, folder, untracked):
        tracked.update(f"{start}/{name}" for name in await _tracked(folder / start, env))
    tracked.difference_update(walked)
    # Most of the rest are links or deleted files.
    paths = {name: os.path.join(folder, name) for name in tracked}
    missed = {n for n, path in paths.items() if os.path.isfile(path) and not os.path.islink(path)}
    if not missed:
        return Listing(walked)
    with only_options(missed) as options:
        return Listing(walked, list(missed.intersection(await walk(folder, env, options=options))))


def _checkouts_above(folder: Path, names: Iterable[str]) -> list[str]:
    """Return the repositories inside `folder` that hold any of these files."""
    parents = _with_parents({name.rpartition("/")[0] for name in names})
    return [name for name in parents if os.access(f"{folder}/{name}/.git", os.F_OK)]


def _with_parents(names: Iterable[str]) -> set[str]:
    paths: set[str] = set()
    for name in names:
        while name and name not in paths:
            paths.add(name)
            name = name.rpartition("/")[0]
    return paths


async def _tracked(folder: Path, env: Mapping[str, str]) -> set[str]:
    """Return the checked-out files under `folder` that its repository tracks, if git can tell."""
    from wave_code.system.git import Git, GitError

    if repo_root(folder) is None:
        return set()
    git = Git.for_user(folder, env).offline()
    try:
        listing = await git("ls-files", "-tz", "--recurse-submodules")
    except GitError:
        return set()
    return {row[2:] for row in os.fsdecode(listing).split("\0")[:-1] if row[0] != "S"}


@contextmanager
def only_options(names: Iterable[str]) -> Iterator[list[str]]:
    """Yield options that lead a walk to these files, whatever git's ignore rules say.

    `.ignore` and `.rgignore` still apply. The walk may also visit a few other files.
    """
    import tempfile

    paths = _with_parents(names)
    rules = re.sub(r"[\\*?\[\]{} ]", r"\\\g<0>", "".join(f"!/{path}\0" for path in paths))
    # A rule is one line of UTF-8, and loses the white space at its end.
    rules = re.sub(r"([\ud800-\udfff]|[^\S ])+", "*", rules).replace("\0", "\n")
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "rules")).write_bytes(f"*\n{rules}".encode())
        yield ["--no-ignore-vcs", f"--ignore-file={file}"]


async def walk(
    folder: Path, env: Mapping[str, str], *, ignored: bool = False, options: Sequence[str] = ()
) -> list[str]:
    """Return the files that no ignore rule matches, or all of them if `ignored` is set."""
    arguments = ["--files", *walk_options(folder, ignored=ignored), *options]
    done = await ripgrep(arguments, folder, env)
    if done.timed_out:
        raise ToolError(f"Listing {folder} took over {TIME_LIMIT:g} s. Narrow the path.")
    return os.fsdecode(done.stdout).split("\0")[:-1]


def walk_options(folder: Path, *, ignored: bool) -> list[str]:
    """Return the options that decide which files under `folder` ripgrep visits."""
    options = ["--hidden", "--null", "--path-separator=/"]
    options += [f"--glob=!{name}" for name in NEVER_LISTED]
    if ignored:
        options.append("--no-ignore")
    elif repo_root(folder) is None:
        # Inside a repository, this would let the ignore files above its root apply.
        options.append("--no-require-git")
    return options


async def ripgrep(
    arguments: Sequence[str], folder: Path, env: Mapping[str, str], stdin: bytes | None = None
) -> Finished:
    """Run ripgrep in `folder`, without the user's own options. Raises `ToolError` if it cannot."""
    argv = [await _program(env), "--no-config", *arguments]
    try:
        return await run_process(
            argv, cwd=folder, env=env, stdin=stdin, timeout=TIME_LIMIT, limit=_MAX_OUTPUT_BYTES
        )
    except OSError as error:
        raise ToolError(f"Cannot search {folder}: {error.strerror}.") from None


async def _program(env: Mapping[str, str]) -> str:
    """Return a suitable `rg` from PATH, or else the one that was installed with Wave."""
    import sysconfig

    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    installed = [sysconfig.get_path("scripts", scheme) for scheme in schemes]
    name = "rg.exe" if os.name == "nt" else "rg"
    for folder in [*program_dirs(env), *installed]:
        program = os.path.join(folder, name)
        if os.access(program, os.X_OK) and await _is_suitable(program, env):
            return program
    raise ToolError(f"Searching needs ripgrep {OLDEST_VERSION} or later as `rg` on PATH.")


async def _is_suitable(program: str, env: Mapping[str, str]) -> bool:
    if program not in _suitable:
        argv = [program, "--version"]
        with suppress(OSError):
            done = await run_process(argv, cwd=Path(program).parent, env=env, timeout=TIME_LIMIT)
            version = re.match(rb"ripgrep (\d+)", done.stdout)
            if version and int(version[1]) >= OLDEST_VERSION:
                _suitable.add(program)
    return program in _suitable
