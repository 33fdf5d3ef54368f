"""The model knows where relative paths start, whatever became of the command that moved there."""

import pytest

from support.model import calls, says
from support.sessions import turn


@pytest.fixture(autouse=True)
def moves_to_docs(model, project):
    (project / "docs").mkdir()
    model.script(calls("Bash", command="cd docs"))
    model.otherwise = says("Done.")


@pytest.mark.parametrize("command", ["/clear", "/undo"])
async def test_it_is_told_when_the_move_has_left_the_conversation(session, model, project, command):
    async with session(mode="bypassPermissions") as s:
        await turn(s, "look at the docs")
        await s.send(command)
        await turn(s, "write a README")
    assert f"The current directory is {project}/docs." in model.requests[-1].text


async def test_it_is_told_that_a_resume_has_moved_back(session, model):
    async with session(mode="bypassPermissions") as s:
        await turn(s, "look at the docs")
    async with session(latest=True) as s:
        await turn(s, "write a README")
    assert "note on the current directory no longer applies" in model.requests[-1].text
