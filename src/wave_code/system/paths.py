"""Where Wave keeps things, and where a folder stands in git. Nothing here starts a process."""

import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path


def home_dir(env: Mapping[str, str]) -> Path:
    named = env.get("USERPROFILE" if os.name == "nt" else "HOME")
    return Path(named or Path.home()).resolve()


def expand(name: str, base: Path, home: Path) -> Path:
    """Resolve a path as people type it: from `base`, unless it is absolute or starts at `~`."""
    return home / name[2:] if name[:2] in ("~", "~/", f"~{os.sep}") else base / name


def program_dirs(env: Mapping[str, str]) -> list[str]:
    """Return the absolute folders on PATH. A relative one would let a project supply programs."""
    return [folder for folder in os.get_exec_path(env) if os.path.isabs(folder)]


def data_dir(env: Mapping[str, str]) -> Path:
    """Return the folder that holds the user's settings and sessions: WAVE_HOME, or `~/.wave`."""
    home = home_dir(env)
    if named := env.get("WAVE_HOME", "").strip():
        return expand(named, Path(), home).resolve()
    return home / ".wave"


def shorten(path: Path, home: Path) -> str:
    """Write a path as people do, with `~` for the home folder."""
    if path.is_relative_to(home):
        return ("~" / path.relative_to(home)).as_posix()
    return str(path)


def project_dir(data: Path, root: Path) -> Path:
    """Return where a folder's sessions are stored. The checksum tells `a-b` from `a/b`."""
    readable = re.sub(r"[^\w.]+", "-", str(root)).strip("-")[-60:]
    return data / "projects" / f"{readable}-{zlib.crc32(os.fsencode(root)):08x}"


def node_project_dir(data: Path, root: Path) -> Path:
    """Return the Node version's `project_dir`. Folders such as `a-b` and `a/b` share one."""
    name = re.sub(r"[/\\]", "-", str(root).removeprefix(root.drive).lstrip("/\\"))
    name = re.sub(r'\s+|[<>:"|?*\x00-\x1f]', "_", name)
    if len(name) > 200:
        import hashlib

        name = f"{name[:191]}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:8]}"
    return data / "projects" / name


def private_dir(path: Path) -> Path:
    """Make the folder, and any missing parents, for the owner alone."""
    if not path.is_dir():
        private_dir(path.parent)
        path.mkdir(0o700, exist_ok=True)
    return path


def repo_root(folder: Path) -> Path | None:
    """Return the top of the checkout, or linked worktree, that holds `folder`."""
    return next((p for p in (folder, *folder.parents) if os.path.exists(p / ".git")), None)


def project_root(folder: Path, home: Path) -> Path:
    """Return the root of the checkout that holds `folder`, or else `folder` itself.

    A submodule is a part of its superproject. A repository of dotfiles does not make one project
    of everything in the home folder.
    """
    project, checkout = folder, repo_root(folder)
    while checkout and not home.is_relative_to(checkout):
        project, outer = checkout, repo_root(checkout.parent)
        checkout = outer if outer and _is_submodule(checkout, outer) else None
    return project


def folders_down(top: Path, folder: Path) -> tuple[Path, ...]:
    """Return `top`, `folder` and each folder between them, outermost first."""
    return tuple(step for step in (*reversed(folder.parents), folder) if step.is_relative_to(top))


def configuring_folders(project: Path, folder: Path, home: Path) -> tuple[Path, ...]:
    """Return the folders whose files configure a session in `folder`, outermost first.

    A worktree of a submodule is configured by the superproject too, as the submodule is.
    """
    main = main_checkout(project)
    outer = folders_down(project_root(main, home), main)[:-1] if main else ()
    return (*outer, *folders_down(project, folder))


def _is_submodule(checkout: Path, outer: Path) -> bool:
    try:
        modules = (outer / ".gitmodules").read_text(encoding="utf-8", errors="replace")
    except OSError:
        return False
    paths = re.findall(r'(?m)^\s*path\s*=\s*"?(.*?)/?"?\s*$', modules)
    return checkout.relative_to(outer).as_posix() in paths


def git_dir(folder: Path) -> Path | None:
    if (root := repo_root(folder)) is None:
        return None
    link = _first_line(root / ".git").removeprefix("gitdir: ")
    return (root / (link or ".git")).resolve()


def index_size(folder: Path) -> int:
    """Return the bytes in the checkout's index, which has about a hundred for each file."""
    try:
        return (own / "index").stat().st_size if (own := git_dir(folder)) else 0
    except OSError:
        return 0


def common_git_dir(folder: Path) -> Path | None:
    """Return the git folder that all the worktrees of a repository share."""
    git = git_dir(folder)
    return (git / common).resolve() if git and (common := _first_line(git / "commondir")) else git


def main_repo_root(folder: Path) -> Path | None:
    """Return the main checkout, even from one of its linked worktrees.

    A submodule's or a bare repository's git folder is not in a checkout of its own. There, it is
    the checkout that the worktree lies in, or else the worktree itself.
    """
    root = repo_root(folder)
    if root and not (root / ".git").is_dir() and (common := common_git_dir(root)):
        for near in (common.parent, root.parent):
            if common_git_dir(near) == common:
                return repo_root(near)
    return root


def main_checkout(folder: Path) -> Path | None:
    """Return the folder in the main checkout that matches one in a linked worktree."""
    top = repo_root(folder)
    if top is None or (top / ".git").is_dir() or (own := git_dir(top)) is None:
        return None
    # An archive can bring a `.git` file that names any repository, so the repository must agree.
    if own.parent.name != "worktrees" or own.parent.parent != common_git_dir(top):
        return None
    if os.path.realpath(own / _first_line(own / "gitdir")) != str(top / ".git"):
        return None
    main = main_repo_root(top)
    return main / folder.relative_to(top) if main and main != top else None


def user_git_configs(env: Mapping[str, str]) -> tuple[Path, ...]:
    """Return the files in which the user configures git for every repository."""
    if named := env.get("GIT_CONFIG_GLOBAL"):
        return (Path(named),)
    home = home_dir(env)
    return Path(env.get("XDG_CONFIG_HOME") or home / ".config", "git/config"), home / ".gitconfig"


def git_branch(folder: Path) -> str:
    """Return the branch. It is empty without git, on a detached HEAD, and with a reftable."""
    git = git_dir(folder)
    branch = _first_line(git / "HEAD").partition("refs/heads/")[2] if git else ""
    return "" if branch == ".invalid" else os.fsencode(branch).decode(errors="replace")


def _first_line(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return os.fsdecode(file.readline(4096).strip())
    except (OSError, UnicodeDecodeError):
        return ""
