"""`wave acp`, driven by the client of the protocol's SDK."""

import asyncio
import base64
import json
import signal
import subprocess
import threading

import pytest
from acp import RequestError, schema
from hypothesis import given
from hypothesis import strategies as st

from support.editor import connected, spawned
from support.model import Reply, call, calls, calls_many, chunk, ending, fails, says
from support.processes import alive, pid_in
from wave_code.acp import methods, pipes
from wave_code.acp.tool_calls import changes, fenced
from wave_code.protocol.diff import unified_diff
from wave_code.sdk import Options

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()
SLEEP = "echo $$ > pid; exec sleep 100"


@pytest.fixture
async def editor(project, home, env):
    async with connected(Options(cwd=str(home), env=env)) as editor:
        await editor.open(project)
        yield editor


def write(name="a.txt"):
    return calls("Write", file_path=name, content="hi\n")


async def test_the_command_streams_a_turn_and_ends_with_its_editor(model, project, home, env):
    more = threading.Event()
    model.script(says("你", more, "好", reasoning="Hm."))
    async with spawned(home, env, "--permission-mode", "bypassPermissions") as editor:
        assert editor.hello.agent_capabilities.load_session
        editor.process.stdin.write(b"not json\n")
        await editor.open(project)
        saying = asyncio.create_task(editor.say("hi"))
        await editor.until(lambda: editor.text() == "你")
        more.set()
        assert await saying == "end_turn"
        assert (editor.text(), editor.text("agent_thought_chunk")) == ("你好", "Hm.")
        model.script(calls("Bash", command=SLEEP, run_in_background=True), says("Started."))
        assert await editor.say("serve") == "end_turn"
        pid = await asyncio.to_thread(pid_in, project / "pid")
    assert editor.process.returncode == 0
    assert not alive(pid)


async def test_sigterm_ends_a_running_command(model, project, env):
    model.script(calls("Bash", command=SLEEP))
    async with spawned(project, env, "--dangerously-skip-permissions") as editor:
        await editor.open(project)
        saying = asyncio.create_task(editor.say("go"))
        pid = await asyncio.to_thread(pid_in, project / "pid")
        editor.process.terminate()
        assert await editor.process.wait() == 128 + signal.SIGTERM
        await asyncio.gather(saying, return_exceptions=True)
    assert not alive(pid)


def test_it_ends_with_an_editor_that_has_stopped_reading(wave, model, project):
    model.script(calls_many(call("Bash", command=SLEEP), text="word " * 200_000))
    with wave.start("acp", "--dangerously-skip-permissions", stdin=subprocess.PIPE) as process:

        def ask(method, **params):
            frame = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(frame), file=process.stdin, flush=True)

        try:
            ask("session/new", cwd=str(project), mcpServers=[])
            session = json.loads(process.stdout.readline())["result"]["sessionId"]
            ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "go"}])
            pid = pid_in(project / "pid")
            process.stdin.close()
            assert process.wait(60) == 0 and not alive(pid)
        finally:
            process.kill()


def test_without_pipes_it_says_what_it_is_for(wave):
    done = wave("acp")
    assert done.returncode == 2
    assert "An editor starts" in done.stderr


async def test_an_edit_shows_its_diff_before_and_after(editor, model, project):
    (project / "a.py").write_text("a = 1\nb = 2\n")
    edit = calls("Edit", file_path="a.py", old_string="2", new_string="3")
    model.script(calls("Read", file_path="a.py"), edit, says("Done."))
    editor.picks = ["Allow"]
    await editor.say("go")
    path = str(project / "a.py")
    diff = {"type": "diff", "path": path, "oldText": "a = 1\nb = 2\n", "newText": "a = 1\nb = 3\n"}
    read, edited = editor.calls()
    assert (read["kind"], read["title"], read["locations"]) == (
        "read",
        "Read a.py",
        [{"path": path}],
    )
    assert (edited["kind"], edited["status"], edited["content"]) == ("edit", "completed", [diff])
    (asked,) = (one["toolCall"] for one in editor.asked)
    assert (asked["toolCallId"], asked["content"][0]) == (edited["toolCallId"], diff)
    assert (project / "a.py").read_text() == "a = 1\nb = 3\n"


async def test_declining_and_allowing_for_good(editor, model, project):
    command = calls("Bash", command="python -c pass")
    model.script(write("no"), write("a"), write("b"), command, command, says("Done."))
    editor.picks = ["Decline", "Allow edits", "Always allow"]
    await editor.say("go")
    assert [one["status"] for one in editor.calls()] == ["failed", *["completed"] * 4]
    assert not (project / "no").exists()
    assert editor.updates("current_mode_update")[-1]["currentModeId"] == "acceptEdits"
    assert "python" in (project / ".wave/settings.local.json").read_text()


async def test_a_long_command_is_shown_whole(editor, model):
    command = f"echo {'x' * 300}\ntouch hidden"
    model.script(calls("Bash", command=command), says("Done."))
    editor.picks = ["Decline"]
    await editor.say("go")
    assert command in editor.asked[0]["toolCall"]["content"][0]["content"]["text"]


async def test_an_editor_that_cannot_ask_allows_nothing(editor, model, project):
    model.script(write(), says("Done."))
    editor.picks = ["an option that is not offered"]
    assert await editor.say("go") == "end_turn"
    assert not (project / "a.txt").exists()
    assert "could not ask" in editor.text()


async def test_a_subagent_asks_through_the_editor(editor, model, project):
    task = calls("Agent", description="Write it", prompt="Write", subagent_type="general-purpose")
    model.script(task, write(), says("Written."), says("Done."))
    editor.picks = ["Allow"]
    await editor.say("go")
    assert (project / "a.txt").exists()
    assert [one["status"] for one in editor.calls()] == ["completed", "completed"]


async def test_calls_stay_apart_when_the_model_reuses_an_id(editor, model):
    same = calls_many(call("Glob", pattern="*") | {"id": "call_0"})
    model.script(same, same, calls("Nonsense", file_path=7), says("Done."))
    await editor.say("go")
    assert [one["status"] for one in editor.calls()] == ["completed", "completed", "failed"]


@pytest.mark.parametrize("during", ["reply", "request", "command", "aside"])
async def test_cancel_ends_the_turn_and_the_next_one_works(editor, model, project, during):
    held = says("Half", threading.Event())
    model.script({"request": write(), "command": calls("Bash", command=SLEEP)}.get(during, held))
    editor.picks = ["Allow"] if during == "command" else []
    saying = asyncio.create_task(editor.say("/btw why" if during == "aside" else "go"))
    await asyncio.to_thread(model.wait_for, 1)
    if during == "request":
        await editor.until(lambda: editor.asked)
    pid = during == "command" and await asyncio.to_thread(pid_in, project / "pid")
    await editor.agent.cancel(editor.id)
    assert await saying == "cancelled"
    assert {one["status"] for one in editor.calls()} <= {"failed"}
    assert not (pid and alive(pid))
    model.script(says("Again."))
    assert await editor.say("again") == "end_turn"
    assert editor.text().endswith("Again.")
    assert not (project / "a.txt").exists()


@pytest.mark.parametrize("by", ["withdrawing", "closing", "steering"])
async def test_other_ways_to_stop_end_the_command_too(editor, model, project, by):
    model.script(calls("Bash", command=SLEEP), says("Steered."))
    editor.picks = ["Allow"]
    saying = asyncio.create_task(editor.say("go"))
    pid = await asyncio.to_thread(pid_in, project / "pid")
    if by == "withdrawing":
        saying.cancel()
        await editor.until(lambda: editor.calls()[0]["status"] == "failed")
    elif by == "closing":
        await editor.agent.close_session(editor.id)
        assert await saying == "cancelled"
    else:
        await editor.agent.cancel(editor.id)
        assert (await editor.say("instead"), await saying) == ("end_turn", "cancelled")
        assert editor.text() == "Steered."
    assert not alive(pid)


async def test_a_dismissed_request_stops_the_turn(editor, model, project):
    model.script(write())
    editor.picks = [None]
    assert await editor.say("go") == "cancelled"
    assert len(model.requests) == 1
    assert not (project / "a.txt").exists()


async def test_a_job_that_ends_later_is_reported(editor, model, project):
    job = calls("Bash", command="until [ -e go ]; do sleep 0.02; done", run_in_background=True)
    model.script(job, says("Started."), fails(401, "Bad key."))
    editor.picks = ["Allow"]
    assert await editor.say("go") == "end_turn"
    (project / "go").touch()
    await editor.until(lambda: "Bad key." in editor.text())
    assert "completed" in editor.text()


async def test_plan_mode_ends_with_approval(editor, model, home):
    await editor.agent.set_session_mode(editor.id, "plan")
    plan = str(home / ".wave/plans" / f"{editor.id}.md")
    model.script(calls("Write", file_path=plan, content="# Steps"), calls("ExitPlanMode"))
    model.script(write(), says("Done."))
    editor.picks = ["Approve, and allow edits"]
    await editor.say("go")
    assert editor.asked[0]["toolCall"]["content"][0]["content"]["text"] == "# Steps"
    modes = [update["currentModeId"] for update in editor.updates("current_mode_update")]
    assert modes == ["default", "plan", "acceptEdits"]


async def test_bypass_is_not_on_offer_unless_wave_started_with_it(editor):
    assert "bypassPermissions" not in json.dumps(editor.wire)
    with pytest.raises(RequestError, match="must be one of"):
        await editor.agent.set_session_mode(editor.id, "bypassPermissions")


async def test_a_question_is_a_choice_and_tasks_are_a_plan(editor, model):
    question = {"question": "Which?", "header": "Pick", "options": [{"label": "A"}, {"label": "B"}]}
    model.script(calls("TaskCreate", subject="Test it", description="All of it"))
    model.script(calls("AskUserQuestion", questions=[question]), says("Done."))
    editor.picks = ["B"]
    await editor.say("go")
    assert json.loads(model.requests[-1].last) == {"answers": {"Which?": "B"}}
    (entry,) = editor.updates("plan")[-1]["entries"]
    assert (entry["content"], entry["status"]) == ("Test it", "pending")


async def test_slash_commands_are_listed_after_the_id_is_known_and_run(editor, model):
    assert await editor.say("/rename Tea") == "end_turn"
    assert editor.wire[1]["result"]["sessionId"] == editor.id
    (listed,) = editor.updates("available_commands_update")
    commands = {one["name"]: one for one in listed["availableCommands"]}
    assert commands["compact"]["input"] == {"hint": "[focus]"}
    assert "renamed" in editor.text()
    assert editor.updates("session_info_update")[-1]["title"] == "Tea"
    assert not {"clear", "new"} & commands.keys()
    for text, cause in [
        (" /Clear", "another conversation"),
        ("/new", "another conversation"),
        ("/statsu", "Did you mean /status"),
    ]:
        with pytest.raises(RequestError, match=cause):
            await editor.say(text)
    assert not model.requests


async def test_links_attachments_and_images_reach_the_model(editor, model, project, home):
    (project / "说 明.md").write_text("inside")
    (home / "private").write_text("outside-secret")
    links = [project / "说 明.md", home / "private"]
    unsaved = schema.TextResourceContents(uri="file:///b.py#L1:2", text="unsaved = 1")
    model.script(says("Seen."))
    await editor.say(
        "see",
        *(schema.ResourceContentBlock(name=path.name, uri=path.as_uri()) for path in links),
        schema.EmbeddedResourceContentBlock(resource=unsaved),
        schema.ImageContentBlock(data=PNG, mime_type="image/jpeg"),
    )
    sent = model.requests[0]
    assert ("inside" in sent.text, "unsaved = 1" in sent.text) == (True, True)
    assert "outside-secret" not in sent.text
    assert f"data:image/png;base64,{PNG}".encode() in sent.raw


async def test_a_link_that_is_not_attached_is_named(editor, model, project, home):
    (home / "private").write_text("outside")
    links = [home / "private", project / "gone.py"]
    model.script(says("Seen."))
    await editor.say(*(schema.ResourceContentBlock(name=p.name, uri=p.as_uri()) for p in links))
    assert all(f"Not attached: {path}" in editor.text() for path in links)


async def test_attached_text_mentions_nothing(editor, model, project):
    (project / "a.txt").write_text("asked for")
    (project / "b.txt").write_text("never wanted")
    code = schema.TextResourceContents(uri="file:///c.js", text="@b.txt @param @agent-Explore")
    model.script(says("Seen."))
    await editor.say("see @a.txt ", schema.EmbeddedResourceContentBlock(resource=code))
    sent = model.requests[0].text
    assert "asked for" in sent and "never wanted" not in sent and "The user wants" not in sent
    assert editor.text() == "Seen."


async def test_failures_name_their_cause_and_harm_nothing(editor, model, project):
    model.script(fails(401, "Bad key."), says("Fine."))
    for attempt, cause in [
        (editor.say("go"), "Bad key"),
        (editor.say(" "), "empty"),
        (editor.say(schema.ImageContentBlock(data="!", mime_type="image/png")), "PNG"),
        (editor.say(schema.AudioContentBlock(data="", mime_type="audio/wav")), "audio"),
        (editor.open("project"), "absolute"),
        (editor.open(project / "gone"), "does not exist"),
        (editor.agent.load_session(str(project), "nope", []), "not found"),
        (editor.agent.prompt("nope", []), "not found"),
    ]:
        with pytest.raises(RequestError, match=cause):
            await attempt
    assert await editor.say("go") == "end_turn"


async def test_the_pickers_switch_this_sessions_model_and_mode(model, project, home, env):
    (home / ".wave").mkdir()
    (settings := home / ".wave/settings.json").write_text(text := '{"models": {"other": {}}}')
    model.script(write(), says("Done."))
    async with connected(Options(env=env, model="flagged")) as editor:
        opened = await editor.agent.new_session(str(project), mcp_servers=[])
        editor.id = opened.session_id
        assert [p.current_value for p in opened.config_options] == ["default", "flagged"]

        async def pick(picker, value):
            return (await editor.agent.set_config_option(picker, editor.id, value)).config_options

        await pick("mode", "acceptEdits")
        mode, models = await pick("model", "other")
        assert (mode.current_value, models.current_value) == ("acceptEdits", "other")
        assert [option.value for option in models.options] == ["flagged", "other"]
        for wrong in [("mode", "bypassPermissions"), ("model", "unlisted"), ("colour", "red")]:
            with pytest.raises(RequestError, match=r"must be one of|not on offer"):
                await pick(*wrong)
        await editor.say("go")
        await editor.say("/permissions plan")
        assert (
            editor.updates("config_option_update")[-1]["configOptions"][0]["currentValue"] == "plan"
        )
    assert model.requests[0].body["model"] == "other" and (project / "a.txt").exists()
    assert settings.read_text() == text


async def test_a_line_that_is_too_long_is_refused_and_the_next_is_read(project, env, monkeypatch):
    monkeypatch.setattr(pipes, "MAX_LINE", 1000)
    async with connected(Options(env=env)) as editor:
        opening = asyncio.create_task(editor.open("/" * 1000))
        [error] = await editor.until(lambda: [m["error"] for m in editor.wire if "error" in m])
        assert "1,000 bytes" in error["message"]
        opening.cancel()
        await editor.open(project)


async def test_a_broken_stream_is_marked_before_the_reply_starts_again(editor, model):
    model.script(Reply([chunk(content="Hal")]), Reply([chunk(content="Whole."), *ending()]))
    await editor.say("go")
    assert "Starting again" in editor.text()
    assert editor.text().endswith("Whole.")


async def test_loading_replays_what_was_shown_and_resuming_does_not(editor, model, project):
    model.script(write(), says("Done."), says("Again."))
    editor.picks = ["Allow"]
    await editor.say("make it")
    shown = editor.calls()
    editor.wire.clear()
    await editor.agent.load_session(str(project), editor.id, [])
    assert (editor.text("user_message_chunk"), editor.text()) == ("make it", "Done.")
    assert editor.calls() == shown
    await editor.agent.close_session(editor.id)
    editor.wire.clear()
    await editor.agent.resume_session(editor.id, str(project))
    await editor.say("more")
    assert editor.text() == "Again."
    assert "make it" in model.requests[-1].text


async def test_a_replayed_edit_names_the_file_that_was_written(editor, model, project):
    (project / "docs").mkdir()
    edit = calls("Write", file_path="README.md", content="inner\n")
    model.script(calls("Bash", command="cd docs"), edit, says("Done."))
    editor.picks = ["Allow", "Allow"]
    await editor.say("make it")
    await editor.agent.close_session(editor.id)
    editor.wire.clear()
    await editor.agent.load_session(str(project), editor.id, [])
    replayed = editor.calls()[-1]
    named = [part["path"] for part in replayed["locations"] + replayed["content"]]
    assert named == [str(project / "docs/README.md")] * 2


async def test_an_approval_names_the_file_after_a_subagents_shell_moved(editor, model, project):
    (project / "docs").mkdir()
    delegate = calls("Agent", description="Docs", prompt="Write it.")
    edit = calls("Write", file_path="README.md", content="inner\n")
    model.script(delegate, calls("Bash", command="cd docs"), edit, says("Written."), says("Done."))
    editor.picks = ["Allow", "Allow"]
    await editor.say("make it")
    asked = editor.asked[-1]["toolCall"]
    named = [asked["locations"][0]["path"], asked["content"][0]["path"]]
    assert named == [str(project / "docs/README.md")] * 2


async def test_sessions_are_separate_and_listed_in_pages(editor, model, project, home, monkeypatch):
    monkeypatch.setattr(methods, "PAGE", 1)
    model.script(says("One."), calls("Read", file_path=str(project / "a")), says("Two."))
    (project / "a").write_text("shared")
    (other := home / "other").mkdir()
    await editor.say("first")
    await editor.open(other, additional_directories=[str(project)])
    await editor.say("second")
    assert "shared" in model.requests[-1].last
    assert "One." not in model.requests[-1].text
    here = await editor.agent.list_sessions(cwd=str(project))
    assert ([one.title for one in here.sessions], here.next_cursor) == (["first"], None)
    page = await editor.agent.list_sessions()
    rest = await editor.agent.list_sessions(cursor=page.next_cursor)
    assert {one.cwd for one in page.sessions + rest.sessions} == {str(project), str(other)}


TEXTS = st.text("ab+-@\\ \r\n", max_size=40).filter(lambda text: text.count("\n") < 4)


@given(st.none() | TEXTS, TEXTS)
def test_a_short_files_diff_gives_back_both_texts(before, after):
    if (before or "") != after:
        (change,) = changes(unified_diff(before, after, "f"), "/f")
        assert (change.old_text, change.new_text) == (before, after)


def test_a_long_diff_has_a_part_for_each_hunk_and_says_where_it_is_cut():
    before = "".join(f"{n}\n" for n in range(100))
    after = before.replace("\n10\n", "\nten\n").replace("\n90\n", "\nninety\n")
    first, second = changes(unified_diff(before, after, "f"), "/f")
    assert ("ten" in first.new_text, "ninety" in second.new_text) == (True, True)
    *_, note = changes(unified_diff(before, after, "f", limit=50), "/f")
    assert "not shown" in note.content.text


def test_output_cannot_leave_its_code_block():
    assert fenced("```\n![x](y)") == "````\n```\n![x](y)\n````"
