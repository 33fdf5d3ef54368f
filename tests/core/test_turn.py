"""The loop and the path of a tool call."""

import asyncio
import threading

import pytest
from msgspec import Struct

from support.model import call, calls, calls_many, says
from support.sessions import failure, next_event, next_request, turn
from wave_code.core.tool import Output, Tool
from wave_code.protocol.access import Internal
from wave_code.protocol.errors import ConfigError, SessionError
from wave_code.protocol.events import Snapshot, TextDelta, ToolProgress, TurnEnded
from wave_code.protocol.requests import Answer


def raw_call(name, arguments):
    made = call(name)
    made["function"]["arguments"] = arguments
    return made


class Nothing(Struct):
    pass


class Custom(Tool):
    name, description, args_type = "Custom", "For the test.", Nothing

    def __init__(self, work, concurrent=False):
        self.work, self.concurrent = work, concurrent

    def access(self, args, workspace):
        return Internal()

    async def run(self, args, ctx):
        return Output(await self.work())


@pytest.mark.parametrize(
    ("bad", "hint"),
    [
        (raw_call("Reed", "{}"), "Use: Read"),
        (raw_call("Read", '{"a":1, b":2}'), "not a JSON object"),
        (raw_call("Read", "[1]"), "not a JSON object"),
        (raw_call("Read", '{"file_path": "a", "colour": "red"}'), "It takes: file_path"),
        (raw_call("Read", '{"file_path": "a", "limit": "many"}'), "limit"),
        (raw_call("Read", '{"file_path": "a\\u0000b"}'), "NUL"),
    ],
)
async def test_a_bad_call_is_an_error_that_the_model_can_correct(session, model, bad, hint):
    model.script(calls_many(bad), says("Sorry."))
    async with session() as s:
        assert not failure(await turn(s, "go"))
    assert hint in model.requests[1].results[0]


async def test_a_tool_that_crashes_or_floods_does_not_end_the_turn(session, model):
    outputs = iter([lambda: 1 / 0, lambda: "head\udc80" + "x" * 900_000 + "tail"])

    async def work():
        return next(outputs)()

    model.script(calls("Custom"), calls("custom"), says("Done."))
    async with session(custom_tools=[Custom(work)]) as s:
        assert not failure(await turn(s, "go"))
    crash, flood = model.requests[-1].results
    assert "ZeroDivisionError" in crash
    assert flood.startswith("head")
    assert "tail" in flood
    assert len(flood) < 51_000


async def test_a_call_cut_off_by_the_output_limit_is_never_run(session, model, project):
    cut = call("Write", file_path="a.txt", content="half")
    model.script(calls_many(cut, finish="length"), says("Smaller, then."))
    async with session(mode="acceptEdits") as s:
        await turn(s, "go")
    assert not (project / "a.txt").exists()
    assert "smaller pieces" in model.requests[1].last


async def test_reads_run_together(session, model):
    both = asyncio.Barrier(2)

    async def meet():
        await both.wait()
        return "met"

    model.script(calls_many(call("Custom"), call("Custom")), says("Done."))
    async with session(custom_tools=[Custom(meet, concurrent=True)]) as s:
        await turn(s, "go")
    assert model.requests[1].results == ["met", "met"]


async def test_writes_run_in_order(session, model, project):
    edits = [call("Edit", file_path="a", old_string=a, new_string=b) for a, b in ["12", "23"]]
    model.script(calls_many(call("Write", file_path="a", content="1"), *edits), says("Done."))
    async with session(mode="acceptEdits") as s:
        await turn(s, "go")
    assert (project / "a").read_text() == "3"


async def test_the_same_failing_call_is_pointed_out_then_stopped(session, model):
    model.otherwise = lambda request: calls("Read", file_path="missing")
    async with session() as s:
        assert "failed 5 times" in failure(await turn(s, "go"))
    assert ["failed 3 times" in r.last for r in model.requests] == [False] * 3 + [True, False]


async def test_a_test_that_fails_between_edits_is_no_repeat(session, model):
    for n in range(6):
        model.script(calls("Bash", command="false"), calls("Write", file_path="a", content=f"{n}"))
    model.script(says("Done."))
    async with session(mode="acceptEdits") as s:
        assert not failure(await turn(s, "go"))


async def test_a_model_that_never_stops_is_stopped(session, model):
    model.otherwise = lambda request: calls("TaskList")
    async with session() as s:
        assert "same step 50 times" in failure(await turn(s, "go"))


async def test_a_message_sent_during_a_turn_joins_at_the_next_step(session, model):
    model.script(says("Working", go_on := threading.Event()), says("Both done."))
    async with session() as s, s.subscribe() as events:
        await s.send("first")
        await next_event(events, TextDelta)
        await s.send("and also this")
        assert b"and also this" in s.log.path.read_bytes()
        go_on.set()
        await next_event(events, TurnEnded)
        assert s.status == "idle"
    assert model.requests[1].last == "and also this"


async def test_a_queued_prompt_survives_its_process(session, model):
    model.script(says("Working", threading.Event()), says("Back."))
    async with session() as s, s.subscribe() as events:
        await s.send("first")
        await next_event(events, TextDelta)
        await s.send("queued")
    async with session(latest=True) as s:
        await turn(s, "again")
    assert model.requests[1].text.endswith("first\nWorking\nqueued\nagain")


async def test_a_prompt_that_outlives_its_attachment_says_so(session, model, project):
    (project / "a.txt").write_text("inside")
    model.script(says("Working", threading.Event()))
    async with session() as s, s.subscribe() as events:
        await s.send("first")
        await next_event(events, TextDelta)
        await s.send("see @a.txt")
    async with session(latest=True) as s:
        (mention,) = s.conversation.context[-1].mentions
    assert (mention.name, mention.attached) == ("a.txt", False)


async def test_interrupt_keeps_partial_text_and_returns_the_queue(session, model):
    model.script(says("Half of", threading.Event()), says("Fresh."))
    async with session() as s, s.subscribe() as events:
        await s.send("first")
        await next_event(events, TextDelta)
        await s.send("never mind")
        assert [prompt.text for prompt in await s.interrupt()] == ["never mind"]
        assert (await next_event(events, TurnEnded)).outcome == "interrupted"
    async with session(latest=True) as s:
        await turn(s, "second")
    assert model.requests[1].text.endswith("first\nHalf of\nsecond")


async def test_an_interrupted_command_reports_its_last_output(session, model):
    model.script(calls_many(call("Bash", command="echo so far; sleep 100"), call("TaskList")))
    async with session() as s, s.subscribe() as events:
        await s.send("go")
        await next_event(events, ToolProgress)
        await s.interrupt()
        stopped, never_run = s.log.conversation.context[-2:]
    assert "so far" in stopped.text
    assert never_run.is_error


async def test_a_late_subscriber_gets_the_step_in_progress(session, model):
    model.script(says("Half of", threading.Event()))
    async with session() as s, s.subscribe() as early:
        await s.send("go")
        await next_event(early, TextDelta)
        async with s.subscribe() as late:
            snapshot, delta = await anext(late), await anext(late)
    assert isinstance(snapshot, Snapshot)
    assert (snapshot.status, snapshot.messages[-1].text, delta.text) == ("busy", "go", "Half of")


async def test_approval_shows_a_diff_and_the_first_answer_wins(session, model, project):
    model.script(calls("Write", file_path="a.txt", content="new line\n"), says("Fine."))
    async with session() as s:
        async with s.subscribe() as events:
            await s.send("go")
            request = await next_request(events)
        assert (s.status, s.snapshot().requests) == ("waiting", (request,))
        assert "+new line" in request.preview
        assert await s.respond(request.id, Answer(False, "Use b.txt."))
        assert not await s.respond(request.id, Answer(True))
        await s.wait_idle()
    assert not (project / "a.txt").exists()
    assert "Use b.txt." in model.requests[1].last


async def test_an_answer_can_save_a_rule_for_later_sessions(session, model, project):
    for _ in range(2):
        model.script(calls("Bash", command="touch made"), says("Done."))
    async with session() as s, s.subscribe() as events:
        await s.send("go")
        request = await next_request(events)
        with pytest.raises(ConfigError):
            await s.respond(request.id, Answer(True, rules=("Bash(",)))
        await s.respond(request.id, Answer(True, rules=request.rules))
        await s.wait_idle()
    (project / "made").unlink()
    async with session(mode="dontAsk") as s:
        await turn(s, "again")
    assert (project / "made").exists()


async def test_switching_to_plan_mode_overrides_a_pending_approval(session, model, project):
    model.script(calls("Bash", command="touch made"), says("Fine."))
    async with session() as s, s.subscribe() as events:
        await s.send("go")
        request = await next_request(events)
        await s.set_mode("plan")
        await s.respond(request.id, Answer(True))
        await s.wait_idle()
    assert not (project / "made").exists()


async def test_the_users_own_command_is_unjudged_and_reaches_the_model(session, model):
    model.script(says("I see.", threading.Event()))
    async with session(mode="plan") as s, s.subscribe() as events:
        await s.shell("touch mine; echo oops; exit 3")
        assert s.log.conversation.context[-1].display.endswith("\n[exit code: 3]\noops")
        assert model.requests == []
        await s.send("why?")
        await next_event(events, TextDelta)
        with pytest.raises(SessionError, match="running"):
            await s.shell("true")
    assert "oops" in model.requests[0].text


async def test_path_rules_arrive_once_when_a_file_is_touched(session, model, project):
    (project / ".wave/rules").mkdir(parents=True)
    (project / ".wave/rules/py.md").write_text("---\npaths: '**/*.py'\n---\nNo semicolons.")
    for name in ("a.txt", "a.py", "b.py"):
        (project / name).write_text("x")
        model.script(calls("Read", file_path=name))
    model.script(says("Done."))
    async with session() as s:
        await turn(s, "go")
    assert [request.text.count("No semicolons.") for request in model.requests] == [0, 0, 1, 1]
