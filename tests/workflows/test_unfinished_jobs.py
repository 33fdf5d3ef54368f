"""A command that an agent leaves running ends with `wave workflow run`, which says so."""

import pytest

from support.model import calls, says


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"command": "sleep 300", "run_in_background": True}, 3),
        ({"command": "sleep 300 >/dev/null 2>&1 &"}, 0),
    ],
    ids=["a job", "left behind"],
)
def test_it_is_named_and_a_job_makes_the_run_incomplete(wave, model, files, arguments, code):
    files({"flow.js": 'return agent("Migrate the data");'})
    model.script(calls("Bash", **arguments), says("Started."))
    done = wave("workflow", "run", "flow.js", "--afk")
    assert (done.returncode, done.stdout) == (code, "Started.\n")
    assert "Stopped unfinished jobs:" in done.stderr and "sleep 300" in done.stderr
