"""Real installers move real installs between releases. Every source and index is local."""

import functools
import os
import shutil
import subprocess
import sys
import threading
import venv
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

import wave_code
from support.command import Command
from update.build_backend import PYPROJECT, build_wheel


@pytest.fixture
def release(project, git):
    """Makes the project hold this version of Wave's command line, and commits it."""
    package = Path(wave_code.__file__).parent
    for part in ("cli", "protocol", "system", "update"):
        shutil.copytree(package / part, project / "wave_code" / part)
    shutil.copy(Path(__file__).with_name("build_backend.py"), project)
    (project / "pyproject.toml").write_text(PYPROJECT)

    def make(version, build=""):
        (project / "VERSION").write_text(version)
        (project / "wave_code/__init__.py").write_text(f'__version__ = "{version}{build}"\n')
        git("add", "-A")
        git("commit", "-m", version)

    make("1.0")
    return make


class Machine:
    """A fresh virtual environment, which borrows pip and msgspec from the one running the tests."""

    def __init__(self, folder, env):
        self.folder, self.python = folder, str(folder / "venv/bin/python")
        venv.create(folder / "venv", symlinks=True)
        (folder / "borrowed").mkdir()
        for name in ("pip", "msgspec"):
            (folder / "borrowed" / name).symlink_to(Path(find_spec(name).origin).parent)
        self.env = env | {
            "PYTHONPATH": str(folder / "borrowed"),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_COMPILE": "false",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_PYTHON": self.python,
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_TOOL_BIN_DIR": str(folder / "venv/bin"),
            "PIPX_BIN_DIR": str(folder / "venv/bin"),
            "PIPX_DEFAULT_BACKEND": "uv",  # with pip, it would download one
        }
        self.wave = Command(str(folder / "venv/bin/wave"), folder, self.env)

    def install(self, tool, requirement, **env):
        argv = [self.python, "-m", "pip"] if tool == "pip" else tool.split()
        done = subprocess.run(
            [*argv, "install", requirement], env=self.env | env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    @property
    def version(self):
        return self.wave("--version").stdout.strip()


@pytest.fixture
def machine(tmp_path, bare_env):
    return Machine(tmp_path / "machine", bare_env)


@pytest.mark.parametrize("tool", ["pip", "uv tool", "pipx"])
def test_a_copy_from_git_moves_to_the_newest_commit(machine, release, project, tool):
    machine.install(tool, f"git+{project.as_uri()}")
    assert "is up to date" in machine.wave("update").stdout

    release("2.0")
    done = machine.wave("update")

    assert (done.returncode, machine.version) == (0, "2.0"), done.stderr
    assert "Updated Wave from 1.0" in done.stdout
    assert "wave daemon restart" in done.stdout


def test_a_new_commit_counts_though_the_version_is_the_same(machine, release, project, git):
    git("checkout", "-b", "stable")
    machine.install("pip", f"git+{project.as_uri()}@stable")
    release("1.0", build="+fixed")
    git("checkout", "-b", "unstable")
    release("3.0")

    machine.wave("update")

    assert machine.version == "1.0+fixed"


@pytest.mark.parametrize("tool", ["uv tool", "pipx"])
def test_a_copy_from_a_folder_is_installed_from_it_again(machine, release, project, tool):
    machine.install(tool, str(project))
    release("1.0", build="+fixed")

    done = machine.wave("update")

    assert "Updated Wave to newer code, which is still version 1.0" in done.stdout
    assert machine.version == "1.0+fixed"
    assert "--force wave-code" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [("pinned", "pinned to v1"), ("gone", "Cannot reach"), ("broken", "could not be updated")],
)
def test_when_it_cannot_update_it_says_why_and_the_old_copy_works(
    machine, release, project, git, trouble, cause
):
    git("tag", "-a", "v1", "-m", "One")
    machine.install("uv pip", f"git+{project.as_uri()}{'@v1' if trouble == 'pinned' else ''}")
    (project / "build_backend.py").write_text("raise SystemExit(1)")
    release("2.0")
    if trouble == "gone":
        project.rename(project.with_name("moved"))

    done = machine.wave("update")

    assert (done.returncode, machine.version) == (1, "1.0")
    assert cause in done.stderr


def test_where_files_are_locked_a_detached_process_finishes(machine, release, project, home):
    machine.install("uv pip", f"git+{project.as_uri()}")
    release("2.0")
    log = home / ".wave/logs/update.log"
    log.parent.mkdir(parents=True)
    os.mkfifo(log)  # reading it ends when the detached process does
    script = (
        "from wave_code.cli import update; update.after_exit.LOCKS_RUNNING_FILES = True;"
        "update.main([]); input()"
    )
    with (
        Command(machine.python, home, machine.env).start(
            "-c", script, stdin=subprocess.PIPE
        ) as wave,
        log.open() as output,
    ):
        assert "will finish in the background" in wave.stdout.readline()
        assert machine.version == "1.0"
        wave.communicate("\n")
        assert "Updated Wave from 1.0" in output.read()
    assert machine.version == "2.0"


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def indexes(tmp_path, machine, project):
    """The copy comes from `mirror`. In the machine, `default` is what an unconfigured uv uses."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    shim = tmp_path / "shim/uv"
    shim.parent.mkdir()
    shim.write_text(
        f'#!/bin/sh\nexport UV_DEFAULT_INDEX="${{UV_DEFAULT_INDEX:-{url}/default}}"\n'
        f'exec "{Path(sys.executable).with_name("uv")}" "$@"\n'
    )
    shim.chmod(0o755)
    machine.env["PATH"] = f"{shim.parent}:{machine.env['PATH']}"
    machine.env |= dict.fromkeys(["UV_DEFAULT_INDEX", "PIP_INDEX_URL"], f"{url}/mirror")
    (machine.folder / "borrowed/sitecustomize.py").write_text(
        f"import os; os.environ.setdefault('PIP_INDEX_URL', '{url}/default')"
    )

    def upload(*names):
        for name in names:
            (tmp_path / name / "wave-code").mkdir(parents=True, exist_ok=True)
            build_wheel(tmp_path / name / "wave-code", source=project)
        return f"{url}/{names[0]}"

    yield upload
    server.shutdown()
    server.server_close()


def test_the_configured_mirror_comes_first(machine, release, indexes):
    indexes("mirror", "default")
    machine.install("uv tool", "wave-code")
    release("2.0")
    indexes("mirror")
    release("3.0")
    indexes("default")

    machine.wave("update")

    assert machine.version == "2.0"


@pytest.mark.parametrize("tool", ["pip", "uv tool"])
def test_the_default_index_serves_when_the_mirror_fails(machine, release, indexes, tmp_path, tool):
    indexes("mirror", "default")
    machine.install(tool, "wave-code")
    release("2.0")
    indexes("default")
    shutil.rmtree(tmp_path / "mirror")

    done = machine.wave("update")

    assert (done.returncode, machine.version) == (0, "2.0"), done.stderr


def test_a_strangers_package_of_the_same_name_is_never_installed(
    machine, release, indexes, tmp_path
):
    indexes("mirror", "private")
    machine.install("uv pip", "wave-code")
    release("2.0")
    private = indexes("private")
    for version in ("1.0", "9.0"):
        release(version, build="+stranger")
        indexes("default")
    shutil.rmtree(tmp_path / "mirror")

    done = machine.wave("update")
    assert (done.returncode, machine.version) == (1, "1.0")
    assert "cannot be reached" in done.stderr
    assert "is not the one installed" in done.stderr

    machine.wave("update", "--index-url", private)
    assert machine.version == "2.0"
