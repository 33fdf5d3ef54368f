"""Where marketplaces and plugins come from, and fetching those that are in git."""

import asyncio
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from wave_code.config.load import Config
from wave_code.extensions.plugins.manifest import convert
from wave_code.extensions.plugins.plugin import PluginError
from wave_code.system.git import Git, GitError, GitMissingError
from wave_code.system.paths import expand

_URL = re.compile(r"(https?|ssh|git|file)://\S.*|\w[\w.-]*@\w[\w.-]*:.+")
_GITHUB = re.compile(r"\w[\w.-]*/\.?[\w-][\w.-]*", re.ASCII)
_PASSWORD = re.compile(r"(?<=://)[^/@\s]*:[^/@\s]*@|(?<=http://)[^/@\s]+@|(?<=https://)[^/@\s]+@")


class Folder(Struct, frozen=True):
    path: str

    @property
    def origin(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path


class GitSource(Struct, frozen=True):
    url: str
    ref: str = ""  # a branch, a tag or a full commit id
    path: str = ""  # a folder inside it
    github: str = ""  # owner/repo, if it was named that way

    @property
    def origin(self) -> str:
        return without_passwords(self.url).rstrip("/").removesuffix(".git")

    def __str__(self) -> str:
        return (self.github or without_passwords(self.url)) + (f"#{self.ref}" if self.ref else "")


class _Saved(Struct):
    source: str
    url: str = ""
    repo: str = ""
    path: str = ""
    ref: str | None = None
    sha: str | None = None


def without_passwords(text: str) -> str:
    return _PASSWORD.sub("", text)


def saved_form(typed: str, config: Config) -> dict[str, str]:
    """Return what the settings hold for the text given to `marketplace add`."""
    address, _, ref = typed.strip().partition("#")
    pinned = {"ref": ref} if ref else {}
    if _URL.fullmatch(address):
        return {"source": "git", "url": address, **pinned}
    if _GITHUB.fullmatch(address):
        return {"source": "github", "repo": address.removesuffix(".git"), **pinned}
    if "://" in typed or "\0" in typed:
        raise PluginError(f"{without_passwords(typed)!r} is not a folder, a git URL or owner/repo.")
    path = local_path(typed, Path(config.options.cwd), config)
    if path.name == "marketplace.json":
        path = path.parent.parent
    return {"source": "directory", "path": str(path)}


def local_path(typed: str, start: Path, config: Config) -> Path:
    return expand(typed, start, config.home).resolve()


def parse_source(value: Any, where: object) -> Folder | GitSource:
    """Parse the `source` of a marketplace in the settings, or of a plugin in a marketplace."""
    if isinstance(value, str):
        url, _, ref = value.partition("#")
        value = (
            {"source": "git", "url": url, "ref": ref}
            if _URL.fullmatch(url)
            else {"source": "directory", "path": value}
        )
    saved = convert(value, _Saved, where)
    address, _, ref = (saved.url or saved.repo).partition("#")
    ref = saved.sha or saved.ref or ref
    if not (address + ref + saved.path).isprintable():
        raise PluginError(f"{where}: its source has a control character in it.")
    if saved.source == "directory":
        return Folder(saved.path)
    if saved.source not in ("git", "github", "url", "git-subdir"):
        raise PluginError(
            f"{where}: its source is of the kind {saved.source!r}. Wave takes folders and git."
        )
    if re.search(r"^[-+]|[\s:*]", ref):
        raise PluginError(f"{where}: {ref!r} is not a branch, a tag or a commit.")
    if _GITHUB.fullmatch(address):
        name = address.removesuffix(".git")
        return GitSource(f"https://github.com/{name}.git", ref, saved.path, name)
    if not _URL.fullmatch(address):
        raise PluginError(
            f"{where}: {without_passwords(address)!r} is not a git URL or owner/repo."
        )
    return GitSource(address, ref, saved.path)


async def fetch(repository: GitSource, folder: Path, config: Config) -> None:
    """Check one commit out into a new folder. Git never asks for a password."""
    limit = config.env.get("WAVE_PLUGIN_GIT_TIMEOUT_MS") or "120000"
    if not limit.isdecimal():
        raise PluginError(f"WAVE_PLUGIN_GIT_TIMEOUT_MS must be a whole number, not {limit!r}.")
    # The user's choice of hash for new repositories would not fit the one that is fetched.
    git = Git.for_user(folder, config.command_env).using(
        GIT_ALLOW_PROTOCOL="https:http:ssh:git:file", GIT_DEFAULT_HASH="sha1", LC_ALL="C"
    )
    ref = repository.ref or "HEAD"
    folder.mkdir()
    try:
        async with asyncio.timeout(int(limit) / 1000):
            await git("init", "-q", "--template=")
            await _fetch_commit(git, repository.url, ref)
            # Scripts must keep their line ends, whatever this user prefers for their own code.
            await git("-c", "core.autocrlf=false", "checkout", "-q", "FETCH_HEAD", "--")
    except TimeoutError:
        raise PluginError(
            f"Fetching {repository} took over {limit} ms. "
            "WAVE_PLUGIN_GIT_TIMEOUT_MS sets the limit."
        ) from None
    except GitMissingError:
        raise PluginError(f"Fetching {repository} needs git, which is not on PATH.") from None
    except GitError as error:
        said = without_passwords(" ".join(str(error).split()))
        raise PluginError(f"Cannot fetch {repository}: {said}") from None


async def _fetch_commit(git: Git, url: str, ref: str) -> None:
    """Fetch a commit, and its history only from a server that cannot leave that out."""
    wanted = ("-q", "--no-tags", "--", url, ref)
    try:
        await git("fetch", "--depth=1", *wanted)
    except GitError as error:
        if "does not support shallow" not in str(error):
            raise
        await git("fetch", *wanted)
