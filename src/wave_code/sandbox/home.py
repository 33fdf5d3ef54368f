"""The home folder as commands see it: toolchains, private caches, and settings without secrets."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wave_code.sandbox.layout import Kind, Layout
from wave_code.system.files import read_regular, write_private
from wave_code.system.paths import private_dir, program_dirs

# All names are under the home folder.
_TOOLCHAINS = """
    .asdf .bun/bin .cargo/bin .cargo/env .conda/envs .deno/bin .dotnet/sdk .dotnet/tools .fnm
    .gem/ruby .ghcup .goenv .gvm .jenv .juliaup .local/bin .local/include .local/lib .local/pipx
    .local/share/fnm .local/share/gem/ruby .local/share/mise .local/share/pipx
    .local/share/pypoetry .local/share/uv/tools .local/share/virtualenvs .mise .nix-profile
    .nodenv .npm-global .nvm .opam .platformio .pyenv .rbenv .rustup .rvm .rye .sdkman
    .tool-versions .virtualenvs .volta .config/mise/config.toml Android/Sdk anaconda3 go/bin
    mambaforge micromamba miniconda3 miniforge3 Library/Android/sdk Library/Developer/Toolchains
    Library/Java Library/Python
""".split()  # noqa: SIM905
# Commands write to a private folder in place of each of these.
_WORK_FOLDERS = """
    .cache .cargo .config/configstore .gradle .local/state .m2
""".split()  # noqa: SIM905
# These are private too, and where the system allows it, they start with the real cache's content.
_CACHES = """
    .bun/install/cache .cache/Cypress .cache/ccache .cache/composer .cache/deno .cache/go-build
    .cache/huggingface/hub .cache/ms-playwright .cache/node .cache/node-gyp .cache/pip .cache/pnpm
    .cache/pre-commit .cache/puppeteer .cache/pypoetry .cache/torch .cache/uv .cache/yarn
    .cargo/git .cargo/registry .gradle/caches .gradle/jdks .gradle/wrapper .local/share/pnpm
    .local/share/uv/python .m2/repository .m2/wrapper .npm .nuget/packages .pub-cache/hosted
    .yarn/berry go/pkg
""".split()  # noqa: SIM905
# These name mirrors, which commands need, and may hold passwords, which they must not get.
_SETTINGS = """
    .bunfig.toml .cargo/config .cargo/config.toml .condarc .config/go/env .config/pip/pip.conf
    .config/uv/uv.toml .gradle/gradle.properties .m2/settings.xml .npmrc .pip/pip.conf .yarnrc
    .yarnrc.yml
""".split()  # noqa: SIM905
# The variable that moves a folder elsewhere. The deeper folder comes first.
_MOVED_BY = {
    ".bun/install/cache": "BUN_INSTALL_CACHE_DIR",
    ".cache/go-build": "GOCACHE",
    ".cache/pip": "PIP_CACHE_DIR",
    ".cache/uv": "UV_CACHE_DIR",
    ".cache": "XDG_CACHE_HOME",
    ".cargo": "CARGO_HOME",
    ".gradle": "GRADLE_USER_HOME",
    ".npm": "npm_config_cache",
    "go": "GOPATH",
}
# Variables that name a toolchain, or certificates that package managers need.
_NEEDED = """
    ANDROID_HOME CARGO_HTTP_CAINFO CONDA_PREFIX CURL_CA_BUNDLE GIT_SSL_CAINFO GOROOT JAVA_HOME
    NODE_EXTRA_CA_CERTS NVM_DIR PIP_CERT PYENV_ROOT REQUESTS_CA_BUNDLE RUSTUP_HOME SSL_CERT_DIR
    SSL_CERT_FILE VIRTUAL_ENV
""".split()  # noqa: SIM905
_TOOL_FOLDERS = ("UV_TOOL_DIR", "PIPX_HOME", "PIPX_BIN_DIR", "PIPX_MAN_DIR")
_WINDOWS_DRIVES = Path("/mnt")  # under WSL, the user has a second home folder there

_PRIVATE_NAME = r"[\w.-]*(?:token|passw|passphrase|secret|auth|key|credential|proxy)[\w.-]*"
_PRIVATE_LINE = rf"(?im)^.*?(?<![\w./-])(?<!//){_PRIVATE_NAME}[\"']?(?:\s*[=:](?!//|\d+/)| \").*\n?"
_PRIVATE_ELEMENT = r"(?s)<(servers|proxies|[\w.]*(?:[Pp]assword|[Tt]oken|[Ss]ecret))>.*?</\1>"


class Overlay(NamedTuple):
    real: Path
    private: Path
    work: Path  # an empty folder, for the system's own use


def without_credentials(settings: str) -> str:
    """Return a package manager's settings without passwords, tokens and proxies."""
    settings = re.sub(r"(?<=://)[^\s/]+@", "", settings)
    return re.sub(_PRIVATE_LINE, "", re.sub(_PRIVATE_ELEMENT, "", settings))


class Home:
    """`store` keeps the private folders. Only one session at a time may use it.

    With `mounts`, a stand-in appears at the real path. Without, variables lead tools to it.
    """

    def __init__(self, home: Path, env: Mapping[str, str], store: Path, *, mounts: bool) -> None:
        self._home, self._env, self._store, self._mounts = home, env, store, mounts
        self._new_caches = store / "new"  # the private folders that have no real one
        self._copies: dict[str, Path] = {}
        self._toolchains: dict[str, list[Path]] = {}  # by the value of PATH
        homes = {home, _account_home() or home, *_WINDOWS_DRIVES.glob("?/Users")}
        self._hidden = [folder for folder in homes if folder.parts[1:]]
        located = {name: self._locate(name) for name in (*_WORK_FOLDERS, *_CACHES)}
        self._existing = {name for name, real in located.items() if real.is_dir()}
        # The work folder around a cache serves for it, until the user has a real one.
        self._folders = {
            name: real
            for name, real in located.items()
            if name in self._existing or set(real.parents).isdisjoint(located.values())
        }
        self._private = {name: self._make_private(name) for name in self._folders}
        for name in _SETTINGS:
            self._copy_settings(name)

    def overlays(self) -> list[Overlay]:
        """Return the real caches, each with the private folder that is laid over it."""
        return [
            Overlay(real, self._private[name], private_dir(self._store / "work" / _flat(name)))
            for name, real in self._folders.items()
            if name in _CACHES and name in self._existing and os.access(real, os.R_OK | os.X_OK)
        ]

    def remove_work_folders(self) -> None:
        """Remove what the overlays leave behind, which not even its owner may open."""
        for folder in self._store.glob("work/*/work"):
            with suppress(OSError):
                folder.chmod(0o700)
        shutil.rmtree(self._store / "work", ignore_errors=True)

    def add_to(self, layout: Layout, env: Mapping[str, str]) -> dict[str, str]:
        """Hide the home folder in `layout`, and return the variables that commands then need."""
        toolchains = self._find_toolchains(env)
        for folder in self._hidden:
            if layout.kind_at(folder) == "writable":  # the project is the home folder, or holds it
                for path in folder.glob(".*"):
                    if path in toolchains and not path.is_symlink():
                        layout.set("frozen", path)
                    elif not path.is_symlink() and path.name != ".git":
                        layout.set("hidden" if path.is_dir() else "denied", path)
            else:
                layout.set("hidden", folder)
        layout.show(*toolchains)
        layout.set("writable", private_dir(self._new_caches))
        # The cache is on another mount, and uv would warn of that at every install.
        variables = {"UV_LINK_MODE": env.get("UV_LINK_MODE", "copy")} if self._mounts else {}
        # The user's installed tools are read-only, and `uvx` and `pipx run` write beside them.
        variables |= {name: str(self._new_caches / name.lower()) for name in _TOOL_FOLDERS}
        for name, real in self._folders.items():
            around, seen = layout.kind_at(real), real
            if around == "writable":
                continue
            if self._mounts and name in self._existing and _can_mount_at(real, around):
                layout.replace("private", real, self._private[name])
            elif self._mounts and around == "hidden" and name not in self._existing:
                layout.replace("linked", real, self._private[name])
            else:
                seen = self._private[name]
                if name in self._existing:
                    layout.set("writable", seen)
            if name in _MOVED_BY:
                variables[_MOVED_BY[name]] = str(seen)
        if not self._mounts:
            variables |= self._variables_for_nested(variables)
        for name, copy in self._copies.items():
            if self._mounts:
                layout.replace("copied", self._locate(name), copy)
            elif name in _SETTINGS_NAMED_BY:
                layout.show(copy)
                variables[_SETTINGS_NAMED_BY[name]] = str(copy)
        return variables

    def show_real_caches(self, layout: Layout) -> None:
        """Show the downloaded packages read-only, for a program that has no overlays."""
        for name, real in self._folders.items():
            if name in _CACHES and name in self._existing and not name.startswith(".cache/"):
                layout.set("visible", real)

    def _variables_for_nested(self, variables: dict[str, str]) -> dict[str, str]:
        """Return variables for the caches that macOS keeps in places of its own."""
        cache = self._private[".cache"]
        nested = {variable: str(cache / _flat(name)) for name, variable in _MOVED_BY.items()}
        return nested | variables

    def _locate(self, name: str) -> Path:
        for folder, variable in _MOVED_BY.items():
            moved = self._env.get(variable) or self._env.get(variable.upper(), "")
            if os.path.isabs(moved) and f"{name}/".startswith(f"{folder}/"):
                return Path(moved.split(os.pathsep)[0] + name.removeprefix(folder))
        return self._home / name

    def _make_private(self, name: str) -> Path:
        if name in self._existing:
            return private_dir(self._store / "mounted" / _flat(name))
        # Commands can replace anything in that folder, so nothing is ever mounted from there.
        folder = private_dir(self._new_caches) / _flat(name)
        with suppress(OSError):
            folder.mkdir()
        return folder

    def _copy_settings(self, name: str) -> None:
        with suppress(OSError):
            settings = os.fsdecode(read_regular(self._locate(name), 1_000_000))
            copy = self._store / "settings" / _flat(name)
            write_private(copy, os.fsencode(without_credentials(settings)))
            self._copies[name] = copy
            if not self._mounts and name.startswith(".cargo/"):  # no variable can name this file
                inside = self._private[".cargo"] / name.removeprefix(".cargo/")
                inside.unlink(missing_ok=True)  # a command may have left a link there
                shutil.copyfile(copy, inside)

    def _find_toolchains(self, env: Mapping[str, str]) -> list[Path]:
        if (path := env.get("PATH", "")) not in self._toolchains:
            found = [home / name for home in self._hidden for name in _TOOLCHAINS]
            found += map(self._locate, (".cargo/bin", "go/bin"))
            found += [Path(env[name]) for name in _NEEDED if os.path.isabs(env.get(name, ""))]
            found += self._installations(env)
            present = {Path(os.path.normpath(one)) for one in found if os.path.exists(one)}
            present = {one for one in present if not self._is_too_wide(one)}
            self._toolchains[path] = [one for one in present if present.isdisjoint(one.parents)]
        return self._toolchains[path]

    def _installations(self, env: Mapping[str, str]) -> Iterator[Path]:
        """Yield the folders on PATH, each with the rest of the installation that it is part of."""
        folders = [Path(folder) for folder in program_dirs(env)]
        for name in ("python3", "node", "git"):
            if program := shutil.which(name, path=os.pathsep.join(map(str, folders))):
                folders.append(Path(program).resolve().parent)
        programs = [it for it in self._linked_programs(folders) if it.is_relative_to(self._home)]
        yield from (*folders, *programs)
        for folder in (*folders, *(program.parent for program in programs)):
            if folder.name == "bin" and os.path.isdir(folder.parent / "lib"):
                yield folder.parent

    def _linked_programs(self, on_path: list[Path]) -> Iterator[Path]:
        """Yield the programs that the user has linked onto PATH.

        A link in any other folder, such as `.venv/bin`, may have been left by a command.
        """
        for folder in {self._home / "bin", self._home / ".local/bin"}.intersection(on_path):
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_symlink() and os.path.isfile(entry) and os.access(entry, os.X_OK):
                        yield Path(os.path.realpath(entry))

    def _is_too_wide(self, folder: Path) -> bool:
        """Tell whether showing the folder would show personal files, or other programs' sockets."""
        wide = [home / name for home in self._hidden for name in (".local", ".config", ".cache")]
        wide += [Path("/tmp"), self._locate(".cargo")]
        return any(one.is_relative_to(folder) for one in wide)


_SETTINGS_NAMED_BY = {
    ".npmrc": "npm_config_userconfig",
    ".pip/pip.conf": "PIP_CONFIG_FILE",
    ".config/pip/pip.conf": "PIP_CONFIG_FILE",
    ".config/uv/uv.toml": "UV_CONFIG_FILE",
}


def _can_mount_at(path: Path, around: Kind) -> bool:
    return around in ("hidden", "private") or path.resolve() == path


def _flat(name: str) -> str:
    return name.removeprefix(".").replace("/", "-")


def _account_home() -> Path | None:
    """Return the account's home folder, which HOME does not always name."""
    if sys.platform != "win32":
        import pwd

        with suppress(KeyError):
            folder = Path(pwd.getpwuid(os.getuid()).pw_dir).resolve()
            # A service account's home can be a folder of the system's, such as /usr/sbin.
            if folder.parts[1:2] in (("home",), ("root",), ("Users",)):
                return folder
    return None
