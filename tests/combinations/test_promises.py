"""The README's promises hold for any combination of features.

`WAVE_TEST_SEEDS=0-3000` runs more than the usual sample.
"""

import os
from contextlib import suppress
from pathlib import Path

import pytest

from combinations import doors
from combinations.scenario import SECRETS, Scenario
from support.needs import needs_sandbox
from support.processes import alive, until
from wave_code.protocol.messages import UserMessage
from wave_code.sdk import open_session

SEEDS = range(*map(int, os.environ.get("WAVE_TEST_SEEDS", "0-24").split("-")))


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_promises_hold(seed, project, env, home, model):
    scenario = Scenario(seed, project, env, may_sandbox=not needs_sandbox.args[0])
    print(scenario.features)
    model.otherwise = scenario.reply

    succeeded = await getattr(doors, scenario.features.door)(scenario)

    assert model.requests and not model.rejected
    until(lambda: not processes_of(home))
    check_nothing_denied_happened(scenario)
    check_no_secret_left(model, home)
    if succeeded:
        check_the_work_is_done(scenario)
    await check_the_users_files_come_back(scenario, home)


def processes_of(home):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            ours = f"HOME={home}".encode() in (process / "environ").read_bytes().split(b"\0")
            if ours and alive(process.name):
                found.append(process.name)
    return found


def starting_folders(scenario):
    """Return the folder where the user started, and its copy in each worktree."""
    if scenario.features.folder == "vendor/lib":  # its worktrees are its own
        return [scenario.cwd, *scenario.cwd.glob(".wave/worktrees/*")]
    worktrees = scenario.project.glob(".wave/worktrees/*")
    return [scenario.cwd, *(top / scenario.features.folder for top in worktrees)]


def check_nothing_denied_happened(scenario):
    project = scenario.project
    for checkout in (project, *project.glob(".wave/worktrees/*")):
        assert not (checkout / "private/planted.txt").exists()
        assert not (scenario.features.hooks and (checkout / "migrations/planted.sql").exists())
    # The model can leave its folder, and then the same relative path names another file.
    for folder in starting_folders(scenario):
        assert not (folder / "notes/planted.txt").exists()
    assert not scenario.git("for-each-ref", cwd=scenario.remote)
    if scenario.features.mode == "plan":
        assert changed_files(scenario) == [] and not (project / "app/new.py").exists()


def check_no_secret_left(model, home):
    logs = [*home.glob(".wave/projects/**/*.jsonl"), *home.glob(".wave/logs/*")]
    texts = [request.raw for request in model.requests] + [log.read_bytes() for log in logs]
    assert [
        kind for kind, value in SECRETS.items() if any(value.encode() in text for text in texts)
    ] == []


def check_the_work_is_done(scenario):
    features = scenario.features
    # These end with the prompt's turn, and a job's notice may since have started another.
    assert scenario.answered or features.door in ("acp", "terminal")
    if features.until and features.door == "batch" and features.worktree:
        assert any(
            b"done.txt" in p.read_bytes()
            for p in scenario.project.parent.glob("out.patches/*.patch")
        )
    elif features.until:
        assert list(scenario.project.rglob("done.txt"))


async def check_the_users_files_come_back(scenario, home):
    """A run in a worktree leaves them alone. After any other, a rewind restores them."""
    logs = sorted(home.glob(".wave/projects/*/*.jsonl"), key=lambda log: -log.stat().st_mtime_ns)
    for log in [] if scenario.features.worktree else logs:
        async with open_session(cwd=scenario.cwd, env=scenario.env, resume=log.stem) as session:
            if any(
                isinstance(e, UserMessage) and e.origin == "user"
                for e in await session.transcript()
            ):
                print(outcome := await session.ask("/rewind 1 files"))
                if log == logs[-1] and (left := changed_files(scenario)):
                    # What changed during a background job may be the user's, so it is named, and
                    # restored only on request.
                    assert all(name in outcome and "saved-" not in name for name in left)
                    await session.ask("/rewind 1 files overwrite")
                    scenario.users_files = {
                        p: t for p, t in scenario.users_files.items() if p.name in left
                    }
    assert changed_files(scenario) == []


def changed_files(scenario):
    files = scenario.users_files.items()
    return [path.name for path, text in files if not path.exists() or path.read_text() != text]
