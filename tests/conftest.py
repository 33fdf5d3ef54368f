"""Every test gets a throwaway HOME, a project folder, and an environment built from nothing."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from support.command import Command
from support.model import ScriptedModel

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws the constants of whatever modules are loaded, which depends on test order.
assert hasattr(providers, "is_local_module_file")
providers.is_local_module_file = lambda path: False

# `nohup` and a script's `&` make these ignored, and Wave leaves an ignored signal so. A handler is
# not inherited, so the programs that tests start can be stopped however the tests were started.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

KEY = "sk-test-0123456789abcdef"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    path = tmp_path.resolve() / "home"
    path.mkdir()
    monkeypatch.setenv("HOME", str(path))
    return path


@pytest.fixture
def project(tmp_path):
    path = tmp_path.resolve() / "project"
    path.mkdir()
    return path


@pytest.fixture
def files(project):
    """Writes files, given by path from the project."""

    def write(contents):
        for name, text in contents.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text)

    return write


@pytest.fixture
def bare_env(home):
    """An environment with no model in it."""
    return {
        "HOME": str(home),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "LANG": "C.UTF-8",
        "SHELL": "/bin/bash",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_AUTHOR_NAME": "test",
        "GIT_AUTHOR_EMAIL": "test@example.invalid",
        "GIT_COMMITTER_NAME": "test",
        "GIT_COMMITTER_EMAIL": "test@example.invalid",
    }


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def env(bare_env, model):
    return bare_env | {"WAVE_BASE_URL": model.url, "WAVE_API_KEY": KEY, "WAVE_MODEL": "scripted"}


@pytest.fixture
def git(project, bare_env):
    """Runs git in the project, which is made a repository with one commit."""

    def run(*args, cwd=project):
        done = subprocess.run(["git", *args], cwd=cwd, env=bare_env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    run("init", "-b", "main")
    run("commit", "--allow-empty", "-m", "Start")
    return run


@pytest.fixture
def wave(project, env):
    return Command("wave", project, env)


@pytest.fixture
def kimi(project, env):
    return Command("wave-kimi", project, env)


@pytest.fixture
def session(project, env):
    """`async with session(mode=...) as s` opens a session on the scripted model."""
    from wave_code.sdk import open_session

    return lambda **options: open_session(**{"cwd": project, "env": env, **options})
