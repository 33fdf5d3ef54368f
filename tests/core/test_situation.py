"""The model is told where it works, and no step is wasted on finding out."""

import asyncio
import os
import threading

import pytest

from support.model import call, calls, calls_many, says
from support.sessions import failure, next_event, turn
from wave_code.core import situation
from wave_code.protocol.events import CallDenied, JobsChanged, TextDelta
from wave_code.protocol.messages import ToolResult


def test_the_first_request_has_the_mode_the_rules_and_the_checkout(wave, model, git, project):
    for n in range(10):
        (project / f"新{n}.txt").touch()
    model.script(calls("Bash", command="python -m pytest"), says("I see."))
    wave("-p", "test it", "--allowed-tools", "Bash(pytest*)")
    first, second = model.requests
    for fact in (
        "Mode: default",
        "Bash(pytest*)",
        "Nobody is here",
        "branch: main",
        "?? 新0.txt",
        "2 more",
    ):
        assert fact in first.text
    assert first.last == "test it" and second.messages[: len(first.messages)] == first.messages
    assert "Bash(pytest*)" in second.results[0] and "forbidden" not in second.results[0]


def test_the_status_runs_no_program_that_the_repository_configures(wave, model, git, project):
    (project / ".gitattributes").write_text("*.txt filter=spy\n")
    (project / "a.txt").write_text("one")
    git("add", "."), git("commit", "-m", "Add")
    git("config", "filter.spy.clean", "touch ran; cat")
    (project / "a.txt").write_text("two")
    model.script(says("Hello."))
    wave("-p", "hi")
    assert "branch: main" in model.requests[0].text and not (project / "ran").exists()


@pytest.fixture
def gate(git, project, monkeypatch):
    """Make the checkout count as large, and hold its status back until the gate is set."""
    opened, done, describe = asyncio.Event(), threading.Event(), situation._describe_status

    async def held_back(config, delay):
        asyncio.current_task().add_done_callback(lambda task: done.set())
        await opened.wait()
        return await describe(config, 0)

    monkeypatch.setattr(situation, "SLOW_INDEX_BYTES", -1)
    monkeypatch.setattr(situation, "_describe_status", held_back)
    (project / "mine.txt").touch()
    return opened, done


async def test_a_large_checkouts_status_follows_the_first_request(session, model, gate):
    opened, done = gate
    reply = calls("Read", file_path="mine.txt")
    reply.pieces.insert(0, done)
    model.script(reply, says("Done."))
    async with session() as s:
        await s.send("Look.")
        opened.set()
        await s.wait_idle()
    first, second = model.requests
    assert "branch: main" in first.text and "?? mine.txt" not in first.text
    assert "?? mine.txt" in second.text
    assert second.text.count("Git branch") == 1  # the step between may have changed the branch
    assert second.messages[: len(first.messages)] == first.messages


async def test_a_late_status_stays_out_of_the_next_conversation(session, model, gate, project):
    opened, done = gate
    model.script(says(done, "Hello."), says("Hello again."))
    async with session() as s:
        await s.send("Hi.")
        opened.set()
        await s.wait_idle()
        (project / "mine.txt").unlink()
        await s.send("/clear")
        await turn(s, "Hi again.")
    assert "mine.txt" not in model.requests[-1].text


async def test_a_late_status_never_shows_the_agents_own_changes(session, model, gate):
    opened, done = gate
    answer = says(may_answer := threading.Event(), "Done.")
    model.script(calls("Write", file_path="its.txt", content=""), answer, says("Yes."))
    async with session(mode="acceptEdits") as s:
        await s.send("Write.")
        await asyncio.to_thread(model.wait_for, 2)
        opened.set()
        await asyncio.to_thread(done.wait)
        may_answer.set()
        await s.wait_idle()
        await turn(s, "Sure?")
    assert "at the start" not in model.requests[-1].text


async def test_a_rule_that_forbids_is_told_from_a_lack_of_approval(session, model):
    both = calls_many(call("Bash", command="git push"), call("Bash", command="make"))
    model.script(both, says("Neither."))
    async with session(mode="dontAsk", disallowed_tools=("Bash(git push*)",)) as s:
        events = await turn(s, "go")
        assert all(e.denied for e in await s.transcript() if isinstance(e, ToolResult))
    forbidden, unapproved = model.requests[1].results
    assert "forbidden" in forbidden and "Allowed without approval" not in forbidden
    assert "Allowed without approval" in unapproved and "forbidden" not in unapproved
    assert [e.label for e in events if isinstance(e, CallDenied)] == ["git push", "make"]


async def test_a_rarely_used_tool_is_listed_by_name_and_can_be_called(session, model):
    model.script(
        calls("ToolSearch", query="TaskList"), calls("CallTool", name="TaskList"), says("None.")
    )
    async with session() as s:
        await turn(s, "go")
    first, *_, last = model.requests
    assert "TaskList" not in first.tools and "TaskList" in first.text
    assert "List the tasks" in last.results[0] and last.results[1] == "There are no tasks."


async def test_one_result_takes_at_most_a_share_of_the_window(session, model, env):
    def dump() -> str:
        """Say a lot."""
        return "一行很长的中文。\n" * 4000

    model.script(calls("dump"), says("Seen."))
    small = env | {"WAVE_MAX_INPUT_TOKENS": "20000"}
    async with session(env=small, custom_tools=[dump], allowed_tools=("dump",)) as s:
        assert not failure(await turn(s, "go"))
    assert 3000 < len(model.requests[1].results[0]) < 5000


async def test_compaction_keeps_the_skill_and_takes_the_current_instructions(
    session, model, home, project
):
    (skill := home / ".wave/skills/tidy/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\ndescription: Tidies\n---\nAlways sort the imports.")
    (project / "AGENTS.md").write_text("Use tabs.")
    model.script(
        calls("Skill", skill_name="tidy"), says("x" * 200_000), says("SUMMARY"), says("Next.")
    )
    async with session() as s:
        await turn(s, "go")
        (project / "AGENTS.md").write_text("Use spaces.")
        await s.compact()
        await turn(s, "again")
    text = model.requests[-1].text
    assert "Always sort the imports." in text and "Use spaces." in text and "Use tabs." not in text


async def test_a_subagents_edits_make_a_failing_command_worth_repeating(session, model):
    for n in range(6):
        edit = calls("Write", file_path=f"{n}.txt", content="x")
        model.script(
            calls("Bash", command="false"),
            calls("Agent", description="fix", prompt="fix"),
            edit,
            says("Fixed."),
        )
    model.script(says("Done."))
    async with session(mode="bypassPermissions") as s:
        assert not failure(await turn(s, "go"))


async def test_the_log_is_synced_off_the_event_loop_as_a_turn_ends(session, model, monkeypatch):
    synced, fsync = [], os.fsync

    def watch(descriptor):
        synced.append((os.fstat(descriptor).st_ino, threading.current_thread()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watch)
    model.script(says("Done."))
    async with session() as s:
        await turn(s, "go")
        (thread,) = [thread for inode, thread in synced if inode == s.log.path.stat().st_ino]
    assert thread is not threading.current_thread()


async def test_after_an_interrupt_a_waiting_notice_starts_no_turn(session, model, project):
    os.mkfifo(project / "pipe")
    model.script(
        calls("Bash", command="cat pipe", run_in_background=True), says("Half", threading.Event())
    )
    async with session(mode="bypassPermissions") as s, s.subscribe() as events:
        await s.send("go")
        await next_event(events, TextDelta)
        await asyncio.to_thread((project / "pipe").write_text, "end")
        await next_event(events, JobsChanged)
        await s.interrupt()
        assert (s.status, len(model.requests)) == ("idle", 2)
