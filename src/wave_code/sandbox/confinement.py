"""What a sandboxed command may read and write."""

import os
import subprocess
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from wave_code.permissions import file_rules
from wave_code.permissions.policy import Policy
from wave_code.permissions.protected import PROTECTED
from wave_code.protocol.errors import ConfigError
from wave_code.sandbox.backends import Bubblewrap, cannot_start, find_backend
from wave_code.sandbox.git_access import add_repository
from wave_code.sandbox.guarded_files import GuardedFiles
from wave_code.sandbox.home import Home
from wave_code.sandbox.layout import Layout
from wave_code.sandbox.variables import withhold_credentials
from wave_code.system.paths import expand, main_repo_root, private_dir

MAX_GUARDED = 1_000  # paths


def require_sandbox(env: Mapping[str, str]) -> None:
    """Raise `ConfigError`, with the remedy, unless the sandbox can start here. This blocks."""
    backend = find_backend(env)
    # The sockets there come and go, and one that went as it was being hidden would fail the check.
    layout = Layout(kinds={Path("/tmp"): "hidden"})
    argv = backend.wrap(["/bin/sh", "-c", ":"], layout, Path("/"))
    try:
        done = subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise cannot_start(backend, str(error)) from None
    if done.returncode:
        raise cannot_start(backend, os.fsdecode(done.stderr))


def confine(
    argv: Sequence[str], policy: Policy, cwd: Path, env: Mapping[str, str], scratch: Path
) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and environment that run a program that only reads the project.

    This is for a language server, for which no checkpoint is taken. It has no network, and
    process ids of its own. Raises `ConfigError`. This blocks.
    """
    backend, policy = find_backend(env), replace(policy, mode="plan")
    mounts, temporary = isinstance(backend, Bubblewrap), temporary_folder(scratch)
    home = Home(policy.home, env, private_dir(scratch / "servers").resolve(), mounts=mounts)
    layout, variables = base_layout(policy, env, home, temporary, mounts=mounts)
    home.show_real_caches(layout)
    guard_project(layout, policy, find_guarded(policy, GuardedFiles()), ())
    if os.path.isabs(argv[0]):
        layout.show(Path(argv[0]))
    variables["CARGO_TARGET_DIR"] = str(temporary / "cargo-target")
    kept, _ = withhold_credentials(env, policy)
    return backend.wrap(argv, layout, cwd), kept | variables


def temporary_folder(scratch: Path) -> Path:
    """Return the folder for commands' temporary files, which the file tools can reach too."""
    return private_dir(scratch / "tmp").resolve()


def work_folders(policy: Policy) -> list[Path]:
    """Return the folders that commands work in: the whole project, and those that were added."""
    folders = dict.fromkeys((policy.project, *policy.added))
    # An earlier command may have put a link in the place of a folder that lies inside another.
    return [folder for folder in folders if folder.is_dir() and folder.resolve() == folder]


def base_layout(
    policy: Policy, env: Mapping[str, str], home: Home, temporary: Path, *, mounts: bool
) -> tuple[Layout, dict[str, str]]:
    """Return the layout before any of the project's files is guarded, with its variables."""
    layout, folders = Layout(), work_folders(policy)
    if mounts:
        layout.replace("private", Path("/tmp"), temporary)
    layout.set("writable", *folders)
    variables = home.add_to(layout, env)
    layout.set("hidden", policy.data)
    layout.set("visible" if policy.mode == "plan" else "writable", *folders)
    own = [*_main_checkouts(policy), *policy.readable, *policy.writable]
    layout.show(*(path for path in own if path.resolve() == path))
    layout.set("writable", temporary)
    return layout, variables | {"TMPDIR": "/tmp" if mounts else str(temporary)}


def find_guarded(policy: Policy, files: GuardedFiles) -> list[Path]:
    """Return the paths that may need guarding, in the folders that commands can see."""
    tops = dict.fromkeys((*work_folders(policy), *_main_checkouts(policy)))
    found = [path for top in tops for path in files.under(policy, top)]
    # A rule may also name a path elsewhere, or in a folder that the search does not enter.
    found += _named_by(policy, policy.deny + policy.ask, file_rules.ANY_TOOL, restricts=True)
    return list(dict.fromkeys(found))


def guard_project(
    layout: Layout,
    policy: Policy,
    guarded: Iterable[Path],
    protected: Iterable[Path],
    *,
    public: Collection[Path] = (),
    approved: Collection[Path] = (),
    unsaved: Iterable[Path] = (),
) -> list[Path]:
    """Hide the secrets and freeze what must not change. Return the paths that were hidden.

    The files in `public` only look like secrets. The user has let this command read those in
    `approved`. A rewind could not bring back those in `unsaved`. Raises `ConfigError`.
    """
    readable = _named_by(policy, policy.allow, file_rules.READERS, restricts=False)
    for path in (*readable, *approved):
        out_of_sight = layout.kind_at(path) in ("hidden", "denied", "copied")
        if out_of_sight and not path.is_relative_to(policy.data):
            layout.set("visible", path)
    for top in work_folders(policy):
        add_repository(layout, policy, top)
    hidden, frozen = [], list(protected)
    for path in guarded:
        name, real = str(path), os.path.realpath(path)
        guard = file_rules.read_guard(policy, name, real)
        ruled = file_rules.restricting(
            policy, policy.deny + policy.ask, file_rules.ANY_TOOL, name, real
        )
        if guard and Path(real) not in approved and (ruled or path not in public):
            hidden.append(Path(real))
        elif path.name == ".git":
            add_repository(layout, policy, path.parent)
        elif ruled or path.name in PROTECTED:
            frozen.append(path)
    frozen += [path for path in unsaved if not _may_edit(policy, path)]
    if policy.fenced:
        frozen.append(policy.fenced)
    targets = (Path(os.path.realpath(path)) if os.path.lexists(path) else path for path in frozen)
    layout.restrict("frozen", *sorted(targets, key=lambda path: len(path.parts)))
    hidden = [path for path in hidden if layout.kind_at(path) != "hidden" and path.exists()]
    layout.restrict("denied", *hidden)
    if len(layout.kinds) > MAX_GUARDED:
        raise ConfigError(
            f"The sandbox can guard {MAX_GUARDED:,} paths, and this project needs more."
            " If a rule covers many files, write it for their folder, as in Read(secrets/**)."
        )
    return hidden


def _may_edit(policy: Policy, path: Path) -> bool:
    return any(file_rules.allowing(policy, file_rules.WRITERS, str(path)))


def _main_checkouts(policy: Policy) -> Iterator[Path]:
    """Yield the main checkout of a linked worktree, whose installed packages it often uses."""
    for folder in work_folders(policy):
        main = main_repo_root(folder) if (folder / ".git").is_file() else None
        if main and not policy.home.is_relative_to(main):
            yield main


def _named_by(
    policy: Policy, rules: tuple[str, ...], tools: tuple[str, ...], *, restricts: bool
) -> Iterator[Path]:
    """Yield the existing files and folders that rules spell out."""
    for rule, covers in file_rules.matchers(policy, rules, tools, restricts):
        name = (rule.pattern or "").removesuffix("/**")
        for anchor in file_rules.starts_of(policy, rule, restricts):
            with suppress(OSError, ValueError):
                path = Path(os.path.realpath(expand(name, anchor, policy.home), strict=True))
                if covers(str(path / "*" if path.is_dir() else path)):
                    yield path
