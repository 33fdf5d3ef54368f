"""Reads git's configuration files, to learn what git would run. It starts no process."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from wave_code.system.files import read_regular
from wave_code.system.paths import common_git_dir, expand, git_dir

_MAX_FILES = 1_000
_ENTRY = (
    r'\[\s*(?P<section>[\w.-]+)(?:\s*"(?P<sub>(?:\\.|[^"\\\n])*+)")?\s*\]'
    r'|(?P<key>[A-Za-z][\w-]*+)[ \t]*+(?:=(?P<value>(?:\\[\s\S]|"(?:\\[\s\S]|[^"\\\n])*+"'
    r'|[^\n#;"\\])*+))?|[#;].*'
)
# Git runs these even for a command that only looks. A partial clone fetches what it lacks.
_PROGRAMS = (
    r"core\.fsmonitor|diff\.external|diff\..*\.(textconv|command)|gpg\.(.*\.)?program"
    r"|filter\..*\.(clean|smudge|process)|hook\..*\.command"
)
_FETCHING = r"core\.(sshcommand|gitproxy|askpass)|remote\..*\.(uploadpack|vcs)|credential.*\.helper"
_HARMLESS = r"(?i)|true|false|yes|no|on|off|[01]|git-lfs [a-z-]+( --skip)?( -- %f)?"


class GitSetting(Struct, frozen=True):
    key: str  # such as `diff.pdf.textconv`; only its middle part keeps its case
    value: str
    file: Path


class GitProgram(Struct, frozen=True):
    """Something that git runs even for a command that only looks."""

    description: str  # the same in every worktree
    scripts: tuple[Path, ...]  # the files that it runs
    checkout: Path
    makes_files: bool = False  # it also runs when files are checked out


def repository_configs(folder: Path) -> list[Path]:
    """Return the configuration files of the repository that holds `folder`."""
    own, common = git_dir(folder), common_git_dir(folder)
    return [common / "config", own / "config.worktree"] if own and common else []


def read_settings(files: Iterable[Path], home: Path) -> Iterator[GitSetting]:
    """Yield the settings in the files and in all that they include, under whatever condition."""
    pending = list(files)
    for file in pending:
        try:
            text = read_regular(file, 10_000_000).decode(errors="replace").replace("\r\n", "\n")
        except (OSError, ValueError):
            continue
        section = ""
        for found in re.finditer(_ENTRY, text):
            if found["section"]:
                section = found["section"].lower()
                if found["sub"] is not None:
                    section += "." + re.sub(r"\\(.)", r"\1", found["sub"])
            elif found["key"]:
                setting = GitSetting(f"{section}.{found['key'].lower()}", _plain(found), file)
                yield setting
                included = included_file(setting, home)
                if included and included not in pending and len(pending) < _MAX_FILES:
                    pending.append(included)


def included_file(setting: GitSetting, home: Path) -> Path | None:
    if setting.key.startswith("include") and setting.key.endswith(".path"):
        return Path(os.path.normpath(expand(setting.value, setting.file.parent, home)))
    return None


def hook_folders(top: Path, settings: Iterable[GitSetting], home: Path) -> list[Path]:
    """Return each folder in which git may look for the hooks of the checkout at `top`."""
    named = [it.value for it in settings if it.key == "core.hookspath" and "\0" not in it.value]
    folders = [Path(os.path.normpath(expand(name, top, home))) for name in named]
    return [*folders, (common_git_dir(top) or top / ".git") / "hooks"]


def programs_in(settings: Sequence[GitSetting], checkout: Path) -> Iterator[GitProgram]:
    """Yield the programs that these settings make `git status` or `git diff` run."""
    fetches = any(it.key.endswith((".promisor", ".partialclone")) for it in settings)
    for it in settings:
        is_fetcher = fetches and _fetches_with_program(it)
        runs = is_fetcher or re.fullmatch(_PROGRAMS, it.key)
        if runs and not re.fullmatch(_HARMLESS, it.value):
            from wave_code.config.named_scripts import scripts_in

            scripts = tuple(scripts_in(it.value, checkout))
            makes_files = is_fetcher or it.key.startswith("filter.")
            yield GitProgram(f"`{it.value}` ({it.key})", scripts, checkout, makes_files)


def programs_run(top: Path, home: Path) -> list[GitProgram]:
    """Return what the checkout's own configuration makes `git status` or `git diff` run."""
    found: list[GitProgram] = []
    checkouts = [top]
    for checkout in checkouts:
        settings = list(read_settings(repository_configs(checkout), home))
        found += programs_in(settings, checkout)
        for folder in hook_folders(checkout, settings, home):
            if os.path.isfile(hook := folder / "post-index-change"):
                found.append(GitProgram(f"the hook {hook.name}", (hook,), checkout))
        modules = read_settings([checkout / ".gitmodules"], home)  # git looks into these too
        for inner in (checkout / it.value for it in modules if it.key.endswith(".path")):
            if os.path.exists(inner / ".git") and inner.resolve() not in checkouts:
                checkouts.append(inner.resolve())
    return found


def _fetches_with_program(setting: GitSetting) -> bool:
    return bool(re.fullmatch(_FETCHING, setting.key)) or "ext::" in setting.key + setting.value


def _plain(found: re.Match[str]) -> str:
    value = (found["value"] or "").strip()
    return re.sub(r'\\\n|"|\\(.)', lambda escape: escape[1] or "", value)
