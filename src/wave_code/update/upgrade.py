"""Upgrading an installation from where it came, with the tool that installed it."""

import os
import re
import shutil
import site
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from wave_code.protocol.errors import WaveError
from wave_code.system.paths import home_dir
from wave_code.update.installation import NAME, Environment, Installation, find_installation

_INDEX_VARIABLE = re.compile(r"(PIP|UV)_(\w*INDEX\w*|FIND_LINKS|CONFIG_FILE)")


class Upgrade:
    def __init__(self, old: Installation, env: Mapping[str, str]) -> None:
        if old.installer not in ("pip", "uv"):
            tool = old.installer or "a tool that left no name"
            raise WaveError(f"This copy was installed by {tool}. Update it with that.")
        self.old = old
        prefix = Path(old.place.prefix)
        self._tool = prefix.name
        # The manager must act on this copy, wherever it would put a new one.
        owner = {
            "pipx": {"PIPX_HOME": str(prefix.parent.parent)},
            "uv tool": {"UV_TOOL_DIR": str(prefix.parent)},
        }
        self._env = {**env, **owner.get(old.manager, {}), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        # Not the current folder, whose pyproject.toml or uv.toml could name another index.
        self._cwd = home_dir(env)

    def is_current(self) -> bool:
        """Tell whether a copy from git has its branch's last commit.

        Of the others, none can tell.
        """
        old = self.old
        if old.origin != "git":
            return False
        if not old.ref or not old.commit.startswith(old.ref):
            wanted = old.ref or "HEAD"
            names = [
                wanted,
                f"refs/heads/{wanted}",
                f"refs/tags/{wanted}^{{}}",
                f"refs/tags/{wanted}",
            ]
            done = self._run(["git", "ls-remote", "--", old.url, *names], self._env, quiet=True)
            if done.returncode:
                raise WaveError(f"Cannot reach {old.url}: {done.stderr.strip()}")
            commits = {name: commit for commit, name in map(str.split, done.stdout.splitlines())}
            name = next((name for name in names if name in commits), None)
            if name is None:
                raise WaveError(f"{old.url} no longer has {wanted}, which this copy came from.")
            if commits[name] != old.commit:
                return False
            if not name.startswith("refs/tags/"):
                return True
        raise WaveError(
            f"Wave {old.label} is pinned to {old.ref}, so there is nothing to update. "
            f"To move on, install it again from git+{old.url}@<a branch or a newer tag>."
        )

    def run(self, index_url: str | None, say: Callable[[str], None]) -> Installation:
        """Upgrade, and return the installation as it then is."""
        if self.old.origin == "index":
            self._from_index(index_url, say)
        else:
            self._from_url()
        return find_installation(self.old.place)

    def _from_url(self) -> None:
        old = self.old
        target = ["--editable", old.requirement] if old.origin == "editable" else [old.requirement]
        again = [f"--reinstall-package={NAME}"] if old.installer == "uv" else []
        if old.manager == "uv tool":
            self._must(["uv", "tool", "upgrade", *again, self._tool])
        elif old.manager == "pipx":
            # Or pipx would advise installing by name, from an index where it may be a stranger's.
            self._must(["pipx", "upgrade", "--quiet", self._tool])
        else:
            self._must([*self._install(), *again, *target])
        # Between two commits with one version number, only `--reinstall-package` sees a change.
        unforced = old.origin in ("git", "archive") and (old.manager == "pipx" or not again)
        if unforced and find_installation(old.place) == old:
            self._must([*self._install(), "--force-reinstall", "--no-deps", *target])

    def _from_index(self, index_url: str | None, say: Callable[[str], None]) -> None:
        old = self.old
        plain = {name: v for name, v in self._env.items() if not _INDEX_VARIABLE.fullmatch(name)}
        plain |= {"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1"}
        upgrade = [
            *self._install(),
            f"--upgrade-package={NAME}" if old.installer == "uv" else "-U",
            NAME,
        ]
        managed = [*old.manager.split(), "upgrade", self._tool] if old.manager else upgrade
        if index_url:
            flag = "--default-index" if old.installer == "uv" else "--index-url"
            given: tuple[str, ...] = (f"{flag}={index_url}",)
            attempts = [("the index given", plain, given, [*upgrade, *given])]
        else:
            attempts = [
                ("the configured index", self._env, old.index_options, managed),
                ("the installer's default index", plain, (), upgrade),
            ]
        failures = []
        for index, env, options, argv in attempts:
            say(f"Trying {index}.")
            failure = self._why_foreign(env, options)
            if failure is None and self._run(argv, env).returncode == 0:
                return
            failures.append(f"  {index}: {failure or 'the installer failed; its output is above'}")
        hint = "If this copy came from another index, run `wave update --index-url URL`."
        raise WaveError("\n".join(["Wave could not be updated.", *failures, hint]))

    def _why_foreign(self, env: Mapping[str, str], options: tuple[str, ...]) -> str | None:
        """Say why an upgrade by name would be unsafe.

        No installer notes its index, and on another one this name may be a stranger's.

        So an index is used only if it has the very release that is installed, file for file.
        Fetching that release as a wheel runs none of its code.
        """
        release = f"{NAME}=={self.old.version}"
        with tempfile.TemporaryDirectory() as folder:
            only = ["--no-deps", "--only-binary=:all:", "--no-cache-dir", f"--target={folder}"]
            done = self._run(
                [*self._install(user=False), *only, *options, release], env, quiet=True
            )
            if done.returncode:
                last = done.stderr.strip().rpartition("\n")[2].strip()
                return f"it cannot be reached, or does not have {release} ({last})"
            if find_installation(Environment(path=(folder,))).files != self.old.files:
                return f"its {release} is not the one installed, so this copy did not come from it"
        return None

    def _install(self, user: bool = True) -> list[str]:
        old = self.old
        if old.manager == "pipx":
            return ["pipx", "runpip", self._tool, "install"]
        if old.installer == "uv":
            return ["uv", "pip", "install", f"--python={old.place.python}"]
        for_user = user and old.site == Path(site.getusersitepackages())
        # -P keeps a `pip.py` in the home folder from standing in for pip.
        return [old.place.python, "-P", "-m", "pip", "install", *(["--user"] if for_user else [])]

    def _must(self, argv: list[str]) -> None:
        if self._run(argv, self._env).returncode:
            raise WaveError("Wave could not be updated. The installer's output is above.")

    def _run(
        self, argv: list[str], env: Mapping[str, str], quiet: bool = False
    ) -> subprocess.CompletedProcess[str]:
        """Run a program on the terminal, so that git and the installer can ask for a password."""
        program = shutil.which(argv[0], path=env.get("PATH"))
        if program is None:
            raise WaveError(f"Updating this copy needs {argv[0]}, which is not on PATH.")
        return subprocess.run(
            [program, *argv[1:]],
            cwd=self._cwd,
            env=env,
            capture_output=quiet,
            encoding="utf-8",
            errors="replace",
        )
