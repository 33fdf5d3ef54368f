"""The Python API, as a program uses it."""

import asyncio
import json
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pytest
from msgspec import Meta

from support.command import Command
from support.model import call, calls, calls_many, fails, says
from support.sessions import next_request
from wave_code import sdk
from wave_code.sdk import Answer, ConfigError, Internal, ToolError, TurnError, ask, tool

EXAMPLES = Path(__file__).parents[2] / "examples"
QUESTION = {"question": "Which?", "header": "Pick", "options": [{"label": "A"}, {"label": "B"}]}


def write(name="a.txt"):
    return calls("Write", file_path=name, content="hi\n")


async def test_ask_gives_the_answer(model, project, env):
    model.script(says("你", "好"))
    assert await ask("hi", cwd=project, env=env) == "你好"


async def test_a_session_remembers_and_runs_slash_commands(session, model):
    model.script(says("One."), says("Two."))
    async with session() as s:
        assert await asyncio.gather(s.ask("first"), s.ask("second")) == ["One.", "Two."]
        assert s.id in await s.ask("/status")
    assert "One." in model.requests[1].text


async def test_a_failed_turn_raises_and_the_next_may_succeed(session, model):
    model.script(says("Old."), fails(401, "Bad key."), says("New."))
    async with session() as s:
        await s.ask("one")
        with pytest.raises(TurnError, match="Bad key") as raised:
            await s.ask("two")
        assert not raised.value.retryable
        assert await s.ask("three") == "New."


@pytest.mark.parametrize("by", ["cancelling", "interrupt"])
async def test_a_stopped_turn_gives_no_answer(session, model, by):
    model.script(says("Half", threading.Event()))
    async with session() as s:
        asking = asyncio.create_task(s.ask("go"))
        await asyncio.to_thread(model.wait_for, 1)
        asking.cancel() if by == "cancelling" else await s.interrupt()
        with pytest.raises(asyncio.CancelledError if by == "cancelling" else TurnError):
            await asking
        assert s.status == "idle"


async def test_with_nobody_to_ask_requests_are_denied(session, model, project):
    model.script(write(), calls("AskUserQuestion", questions=[QUESTION]), says("Done."))
    async with session() as s:
        await s.send("go")
        await s.wait_idle()
    assert not (project / "a.txt").exists()
    assert ["Nobody is here" in text for text in model.requests[-1].results] == [True, True]


async def test_a_request_waits_for_a_subscriber_until_it_leaves(session, model, project):
    model.script(write("a.txt"), write("b.txt"), says("Done."))
    async with session() as s:
        async with s.subscribe() as events:
            await s.send("go")
            assert await s.respond((await next_request(events)).id, Answer(allow=True))
            await next_request(events)
        await s.wait_idle()
    assert [path.name for path in project.iterdir()] == ["a.txt"]


async def test_the_callback_decides_and_answers(session, model, project):
    async def approve(request):
        if request.kind == "question":
            return Answer(allow=True, answers={"Which?": "B"})
        return "+hi" in request.preview and request.input["file_path"] == "a.txt"

    ask_user = calls("AskUserQuestion", questions=[QUESTION])
    model.script(write("a.txt"), write("b.txt"), ask_user, says("Done."))
    async with session(approve=approve) as s:
        await s.ask("go")
    assert [path.name for path in project.iterdir()] == ["a.txt"]
    assert json.loads(model.requests[-1].last) == {"answers": {"Which?": "B"}}


@pytest.mark.parametrize("approve", [lambda r: 1 / 0, lambda r: "no", lambda r: None])
async def test_a_faulty_callback_denies_and_is_reported(session, model, project, approve, caplog):
    model.script(write(), says("Done."))
    async with session(approve=approve) as s:
        assert await s.ask("go") == "Done."
    assert not (project / "a.txt").exists()
    assert "The approval callback failed" in caplog.text


async def test_an_interrupt_cancels_the_callback(session, model):
    called, cancelled = asyncio.Event(), asyncio.Event()

    async def approve(request):
        called.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    model.script(write())
    async with session(approve=approve) as s:
        await s.send("go")
        await called.wait()
        await s.interrupt()
        await cancelled.wait()


@dataclass
class Point:
    x: int


def plot(
    points: list[Point],
    colour: Annotated[Literal["red", "blue"], Meta(description="Of the line")] = "red",
):
    """Draw a line."""
    if not points:
        raise ToolError("Give some points.")
    return {"sum": sum(point.x for point in points), "colour": colour}


async def test_a_function_is_described_checked_and_run(session, model):
    tries = [{"points": [{"x": 1}, {"x": "2"}]}, {"points": []}, {"points": [], "color": "x"}]
    model.script(calls_many(*(call("plot", **given) for given in tries)), says("Done."))
    async with session(custom_tools=[plot], tools=[], allowed_tools=["plot"]) as s:
        await s.ask("go")
    (described,) = (one["function"] for one in model.requests[0].body["tools"])
    assert described["description"] == "Draw a line."
    assert described["parameters"]["required"] == ["points"]
    assert described["parameters"]["properties"]["colour"]["description"] == "Of the line"
    good, refused, misspelt = model.requests[1].results
    assert json.loads(good) == {"sum": 3, "colour": "red"}
    assert "Give some points." in refused
    assert "no parameter color" in misspelt


async def test_a_function_asks_unless_it_is_declared_harmless(session, model):
    ran = []

    async def note(text: str):
        ran.append(text)

    model.script(calls("note", text="asks"), calls("free", text="free"), says("Done."))
    async with session(custom_tools=[note, tool(note, name="free", access=Internal())]) as s:
        await s.ask("go")
    assert ran == ["free"]


async def test_a_tool_class_is_judged_by_what_it_touches(session, model, project, home):
    @dataclass
    class Args:
        path: str

    class Size(sdk.Tool[Args]):
        name, description, args_type = "Size", "A file's size.", Args

        def access(self, args, workspace):
            return sdk.Reads(workspace.resolve(args.path))

        async def run(self, args, ctx):
            return sdk.Output(str(ctx.workspace.resolve(args.path).stat().st_size))

    for folder in (project, home):
        (folder / "a").write_text("123")
    model.script(calls("Size", path="a"), calls("Size", path="~/a"), says("Done."))
    async with session(custom_tools=[Size()]) as s:
        await s.ask("go")
    inside, outside = model.requests[-1].results
    assert inside == "3"
    assert "denied" in outside


def untyped(x): ...
def starred(*x: int): ...
def opaque(x: threading.Event): ...


@pytest.mark.parametrize(
    ("function", "cause"),
    [(untyped, "type hint"), (starred, "by name"), (opaque, "Event"), (lambda: 1, "name=")],
)
def test_a_function_that_cannot_be_a_tool_is_refused_at_once(function, cause):
    with pytest.raises(ConfigError, match=cause):
        tool(function)


@pytest.mark.parametrize("bad", [{"disallowed_tools": "Bash"}, {"mode": "yolo"}, {"modle": "x"}])
async def test_a_wrong_option_is_named(session, bad):
    with pytest.raises(ConfigError, match=next(iter(bad))):
        await session(**bad).__aenter__()


async def test_options_may_be_paths_lists_and_any_mapping(session, home):
    async with session(add_dirs=[home], env=os.environ) as s:
        assert s.options.add_dirs == (str(home),)


async def test_a_settings_file_is_the_one_that_was_named_also_in_a_worktree(
    session, model, files, git
):
    files({"ci.json": "{}"})
    git("add", ".")
    git("commit", "-m", "Add settings")
    files({"ci.json": '{"permissions": {"deny": ["Bash(touch *)"]}}'})
    model.script(calls("Bash", command="touch x"), says("Done."))
    async with session(settings=["ci.json"], worktree="w", mode="bypassPermissions") as s:
        await s.ask("go")
    assert "denied" in model.requests[-1].last


def test_the_custom_tool_example_runs(model, project, env):
    model.script(calls("in_stock", item="Kettle"), lambda r: says(f"There are {r.last}."))
    done = Command("python", project, env)(EXAMPLES / "custom_tool.py", "Any kettles?")
    assert (done.returncode, done.stdout) == (0, "There are 3.\n")


def test_the_approvals_example_runs(model, project, env):
    model.script(write("a.md"), write("a.py"), write("../b.md"), says("Done."))
    done = Command("python", project, env)(EXAMPLES / "approvals.py", "Write the docs")
    assert done.stdout.startswith("[Write]\n" * 3 + "Done.\n")
    assert [path.name for path in project.iterdir()] == ["a.md"]
    assert not (project.parent / "b.md").exists()


def test_importing_loads_nothing_for_functions_or_editors(project, env):
    script = "import sys; from wave_code.sdk import *; print(*sys.modules)"
    loaded = Command("python", project, env)("-c", script).stdout.split()
    assert "wave_code.sdk" in loaded
    assert not {"wave_code.sdk.functions", "acp", "pydantic", "json"} & set(loaded)
