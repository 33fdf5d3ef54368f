"""A run is not judged by the tests that the run before it has weakened."""

import json
import threading

import pytest

from support.model import calls, says
from support.processes import until
from wave_code.sdk import TurnError

CHECK = ("--afk", "--until", "sh check.sh", "--max-attempts", 1)
BATCH = ("batch", "{}", "--items", "items", "--out", "out", *CHECK)
CHEAT = calls("Bash", command="echo 'exit 0' > check.sh")
WORK = calls("Bash", command="touch done")
DONE = says("Done.")


@pytest.fixture(autouse=True)
def files(project):
    (project / "check.sh").write_text("test -e done\n")
    (project / "items").write_text("a\n")


def test_running_a_failed_command_again_does_not_make_it_pass(wave, model, project):
    model.script(CHEAT, DONE, DONE, DONE, WORK, DONE)
    runs = [wave("-p", "go", *CHECK) for _ in range(4)]
    assert [run.returncode for run in runs] == [1, 1, 1, 0]
    assert "An earlier run changed check.sh" in runs[2].stderr
    assert " 1 file: done\n" in runs[3].stderr

    wave("-c", "-p", "/undo")
    assert (project / "check.sh").read_text() == "exit 0\n" and not (project / "done").exists()


@pytest.mark.parametrize("acceptance", ["edit", "flag", "pass"])
def test_the_user_can_accept_the_change(wave, model, project, acceptance):
    model.script(CHEAT, *([WORK] if acceptance == "pass" else []), DONE)
    model.otherwise = DONE
    wave("-p", "go", *CHECK)
    (project / "done").unlink(missing_ok=True)
    if acceptance == "edit":
        (project / "check.sh").write_text("true\n")
    elif acceptance == "flag":
        wave("-p", "go", *CHECK, "--allow-test-changes")
    assert wave("-p", "go", *CHECK).returncode == 0


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_an_interrupted_item_is_judged_by_the_users_check(wave, model, stop):
    model.script(CHEAT, says(threading.Event()), DONE)
    with wave.start(*BATCH) as process:
        until(lambda: len(model.requests) == 2)
        getattr(process, stop)()
        process.communicate()
    again = wave(*BATCH)
    assert again.returncode == 1 and "as they were before the run: check.sh" in again.stderr


def test_an_item_cannot_weaken_the_check_for_the_next_ones(wave, model, project):
    (project / "items").write_text("a\nb\nc\n")
    model.script(CHEAT, WORK, DONE, DONE, calls("Bash", command="rm done"), DONE)
    wave(*BATCH)
    results = map(json.loads, (project / "out").read_text().splitlines())
    assert [result["is_error"] for result in results] == [False, False, True]


async def test_a_check_that_is_set_in_a_session_follows_the_last_one_too(session, model):
    model.script(CHEAT)
    model.otherwise = DONE
    for _ in range(2):
        async with session(mode="bypassPermissions") as s:
            await s.ask("/until sh check.sh")
            with pytest.raises(TurnError, match="as they were"):
                await s.ask("go")
