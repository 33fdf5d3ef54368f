"""Hooks, as real processes."""

import asyncio
import json
import os
import shlex

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.model import calls, says
from support.processes import alive, pid_in, until
from wave_code.extensions.hooks import runner
from wave_code.extensions.hooks.handlers import matches
from wave_code.extensions.hooks.verdict import read_verdict
from wave_code.protocol.errors import WaveError
from wave_code.protocol.hooks import EVENTS
from wave_code.protocol.views import as_text
from wave_code.system.processes import Finished

# These are tested in test_claude_plugins.py.
TESTED_ELSEWHERE = {
    "Notification",
    "StopFailure",
    "SubagentStart",
    "PostToolUseFailure",
    "UserPromptExpansion",
}


def group(*hooks, matcher=None):
    hooks = [{"type": "command", "command": h} if isinstance(h, str) else h for h in hooks]
    return [{"matcher": matcher, "hooks": hooks}]


def prints(**reply):
    return f"printf %s {shlex.quote(json.dumps(reply))}"


def decides(verdict, **more):
    return prints(hookSpecificOutput={"permissionDecision": verdict, **more})


@pytest.fixture
def hooks(home, put):
    return lambda **events: put(home / ".wave/settings.json", {"hooks": events})


@pytest.fixture
def touch(opened, model, project):
    """Has the model try `touch made`. Returns whether that ran, and the session."""

    async def run(**options):
        model.script(calls("Bash", command="touch made"))
        async with opened(**options) as s:
            await s.run("hi")
        return (project / "made").exists(), s

    return run


async def test_every_event_gets_its_payload(opened, model, home, project, hooks, git):
    from wave_code.worktrees.lifecycle import create_worktree, remove_worktree

    log = home / "events"
    record = f"cat >> {log}"
    made = project.parent / "made"
    events = {event: group(record) for event in set(EVENTS) - TESTED_ELSEWHERE}
    hooks(**events | {"WorktreeCreate": group(f"{record}; mkdir {made}; echo {made}")})
    model.script(
        calls("Bash", command="mkdir sub && cd sub"),
        calls("Agent", description="look", prompt="Look."),
        calls("Glob", pattern="*"),
        says("looked"),
        says("finished"),
        says("the summary"),
    )
    async with opened(allow=True) as s:
        await s.run("你好")
        await s.run("/compact briefly")
        resources = s.session.resources
        worktree = await create_worktree(resources.config, "w", resources.hooks)
        await remove_worktree(worktree, resources.config.command_env, resources.hooks)
    seen = [json.loads(line) for line in log.read_text().splitlines()]
    first = {one["hook_event_name"]: one for one in reversed(seen)}
    bash = {"tool_name": "Bash", "tool_input": {"command": "mkdir sub && cd sub"}}
    expected = {
        "SessionStart": {"source": "startup", "cwd": str(project), "permission_mode": "default"},
        "UserPromptSubmit": {"prompt": "你好", "user_prompt": "你好"},
        "PreToolUse": bash,
        "PermissionRequest": bash,
        "CwdChanged": {"old_cwd": str(project), "new_cwd": str(project / "sub")},
        "PostToolUse": bash,
        "SubagentStop": {"last_assistant_message": "looked", "agent_type": "general-purpose"},
        "Stop": {"last_assistant_message": "finished", "stop_hook_active": False},
        "PreCompact": {"trigger": "manual", "compact_instructions": "briefly"},
        "PostCompact": {"compact_summary": "the summary"},
        "WorktreeCreate": {"name": "w"},
        "WorktreeRemove": {"worktree_path": str(made)},
        "SessionEnd": {"end_source": "stop"},
    }
    assert expected.keys() == set(EVENTS) - TESTED_ELSEWHERE
    for event, fields in expected.items():
        assert {key: first[event].get(key) for key in fields} == fields
    assert {(one["session_id"], one["session_log_path"]) for one in seen} == {
        (s.session.id, str(s.session.log.path))
    }
    assert first["PostToolUse"]["tool_response"]["success"] is True
    assert {one.get("subagent_type") for one in seen if one.get("tool_name") == "Glob"} == {
        "general-purpose"
    }


async def test_a_hook_gets_its_variables_and_no_key(touch, project, hooks):
    names = "$WAVE_PROJECT_DIR $CLAUDE_PROJECT_DIR $HOOK_EVENT $HOOK_TOOL_NAME $WAVE_API_KEY"
    hooks(PreToolUse=group(f"echo {names} > seen"))
    await touch()
    assert (project / "seen").read_text() == f"{project} {project} PreToolUse Bash\n"


@pytest.mark.parametrize(
    ("hook", "told"),
    [
        ("echo 不行 >&2; exit 2", "不行"),
        ("exit 2", "gave no reason"),
        (decides("deny", permissionDecisionReason="not here"), "not here"),
        (f"echo checking; {decides('Deny')}", "gave no reason"),
        (f"{decides('deny')}; exit 1", "gave no reason"),
        (prints(decision="block", reason="old form"), "old form"),
        (prints(permissionDecision="deny"), "gave no reason"),
        (decides("nope"), "cannot be used"),
        ("""echo '{"decision": "block", "reason": "a "b""}'""", "cannot be used"),
        ({"command": "sleep 100", "timeout": 0.1}, "timed out after 0.1 s"),
        ("./missing.sh", "exited with 127"),
        ("kill -9 $$", "exited with -9"),
    ],
)
async def test_a_guard_that_objects_or_cannot_speak_blocks(touch, model, hooks, hook, told):
    hooks(PreToolUse=group(decides("allow"), hook))
    ran, _ = await touch(mode="bypassPermissions")
    assert not ran
    assert told in model.requests[1].results[0]


async def test_another_exit_code_is_shown_and_does_not_block(touch, hooks):
    path = hooks(PreToolUse=group("echo oops >&2; exit 1", prints(systemMessage="look here")))
    ran, s = await touch(mode="bypassPermissions")
    assert ran
    assert f"of {path} exited with 1: oops" in s.said
    assert "look here" in s.notices


@pytest.mark.parametrize(
    ("before", "options", "ran", "asked"),
    [
        ([decides("allow")], {}, True, False),
        ([decides("allow")], {"disallowed_tools": ("Bash(touch *)",)}, False, False),
        ([decides("allow"), "exit 1"], {}, False, True),
        ([decides("ask"), decides("allow")], {"allowed_tools": ("Bash",)}, False, True),
    ],
)
async def test_a_hook_can_allow_or_ask(touch, hooks, before, options, ran, asked):
    hooks(PreToolUse=group(*before))
    made, s = await touch(**options)
    assert (made, bool(s.asked)) == (ran, asked)


@pytest.mark.parametrize(
    ("behavior", "ran", "asked"),
    [
        ({"behavior": "allow"}, True, False),
        ({"behavior": "deny", "message": "no"}, False, False),
        ({"behavior": "allow", "updatedInput": {"command": "true"}}, False, True),
        ({}, False, True),
    ],
)
async def test_a_hook_can_answer_a_request(touch, hooks, behavior, ran, asked):
    hooks(PermissionRequest=group(prints(hookSpecificOutput={"decision": behavior})))
    made, s = await touch()
    assert (made, bool(s.asked)) == (ran, asked)


async def test_changed_input_reaches_the_next_hook_and_the_tool(touch, project, hooks):
    change = prints(hookSpecificOutput={"updatedInput": {"command": "touch other"}})
    hooks(PreToolUse=group(change, "grep -q other || exit 2"))
    await touch(allow=True)
    assert os.listdir(project) == ["other"]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ({"PreToolUse": group({"type": "prompt"})}, "type 'prompt'"),
        ({"PreToolUse": group({"command": decides("allow"), "if": "Bash(ls"})}, "`if`"),
        ({"PreToolUse": group("exit 2", matcher="Bash(")}, "is not valid"),
        ({"PreToolUse": group("exit 2", matcher="Bash(rm *)")}, "write Bash"),
        ({"PreToolUse": [{"matcher": "Bash", "command": "exit 2"}]}, "must be a list"),
        ({"PreTolUse": group("exit 2")}, "did you mean PreToolUse"),
    ],
)
@pytest.mark.parametrize("unattended", [None, "approve"])
async def test_a_guard_that_cannot_load_allows_nothing(touch, hooks, events, cause, unattended):
    path = hooks(**events)
    ran, s = await touch(allowed_tools=("Bash",), unattended=unattended)
    assert not ran
    assert bool(s.asked) == (unattended is None)
    assert any(note.startswith(str(path)) and cause in note for note in s.notices)


async def test_a_plugins_hooks_run_first_and_a_broken_file_allows_nothing(
    touch, tmp_path, project, put, hooks
):
    root = tmp_path.resolve() / "kit"
    put(root / ".claude-plugin/plugin.json", {"name": "kit"})
    own = {"PreToolUse": group("echo '${CLAUDE_PLUGIN_ROOT}' $WAVE_PLUGIN_ROOT >> order")}
    file = put(root / "hooks/hooks.json", {"hooks": own})
    hooks(PreToolUse=group("echo user >> order") * 2, FileChanged=group("exit 2"))
    _, s = await touch(plugin_dirs=(str(root),))
    assert (project / "order").read_text() == f"{root} {root}\nuser\n"
    assert not s.notices
    put(file, '{"hooks": ')
    ran, s = await touch(plugin_dirs=(str(root),), unattended="approve")
    assert not ran
    assert str(file) in s.said


@pytest.mark.parametrize("trusted", [False, True])
async def test_a_projects_hooks_wait_for_trust(touch, project, put, trusted):
    put(project / ".claude/settings.json", {"hooks": {"SessionStart": group("touch started")}})
    await touch(trust_project=trusted)
    assert (project / "started").exists() == trusted


async def test_context_and_feedback_reach_the_model(touch, model, hooks):
    start = prints(hookSpecificOutput={"additionalContext": "[start]"}, initialUserMessage="[1st]")
    hooks(
        SessionStart=group(start, matcher="startup") + group("echo [resumed]", matcher="resume"),
        UserPromptSubmit=group("""echo '{"ticket": 7}'"""),
        PostToolUse=group("echo [lint] >&2; exit 2", "echo [quiet]", matcher="bash"),
    )
    await touch(allow=True)
    text = model.requests[1].text
    assert all(part in text for part in ("[start]", "[1st]", '{"ticket": 7}', "[lint]"))
    assert "[resumed]" not in text
    assert "[quiet]" not in text


@pytest.mark.parametrize("hook", ["exit 2", {"command": "sleep 100", "timeout": 0.1}])
async def test_a_blocked_prompt_is_not_sent(opened, model, hooks, hook):
    hooks(UserPromptSubmit=group(hook, matcher="ignored"))
    async with opened() as s:
        with pytest.raises(WaveError, match="A hook blocked the prompt"):
            await s.run("hi")
    assert not model.requests


async def test_a_hook_can_end_the_turn(touch, model, hooks):
    hooks(PostToolUse=group(prints(**{"continue": False, "stopReason": "enough"})))
    await touch(allow=True)
    assert len(model.requests) == 1


def test_a_stop_hook_sends_the_model_back_but_not_for_ever(wave, model, hooks):
    hooks(Stop=group("""grep -q '"stop_hook_active":true' || { echo test it >&2; exit 2; }"""))
    assert wave("-p", "hi").returncode == 0
    assert ["test it" in request.last for request in model.requests] == [False, True]
    hooks(Stop=group(prints(decision="block", reason="never happy")))
    result = wave.json("hi")
    assert result["is_error"]
    assert "never happy" in result["errors"][-1]


def test_a_hook_makes_the_worktree_before_a_session_exists(wave, model, project, hooks):
    made = project.parent / "elsewhere"
    hooks(WorktreeCreate=group(f"mkdir {made}; echo making; echo {made}"))
    wave("-p", "hi", "-w", "x")
    assert f"Working directory: {made}" in model.requests[0].text
    hooks(WorktreeCreate=group("echo no space >&2; exit 1"))
    failed = wave("-p", "hi", "-w", "y")
    assert failed.returncode == 1
    assert "no space" in failed.stderr


async def test_an_async_hook_holds_nothing_up_and_gets_to_finish(opened, model, project, hooks):
    os.mkfifo(project / "gate")
    hooks(UserPromptSubmit=group({"command": "cat gate > got; exit 2", "async": True}))
    async with opened() as s:
        await s.run("hi")
        hooks()
        await s.session.reload()
        await asyncio.to_thread((project / "gate").write_text, "through")
    assert len(model.requests) == 1
    assert (project / "got").read_text() == "through"


async def test_an_async_hook_does_not_outlive_the_session(opened, project, hooks, monkeypatch):
    monkeypatch.setattr(runner, "LAST_SECONDS", 0.01)
    os.mkfifo(project / "pid")
    hooks(SessionStart=group({"command": "echo $$ > pid; exec sleep 100", "async": True}))
    async with opened() as s:
        await s.run("hi")
        pid = int(await asyncio.to_thread((project / "pid").read_text))
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_hooks_are_shown_by_event_with_their_files(opened, hooks):
    async with opened() as s:
        assert "There are none" in as_text(await s.run("/hooks"))
        path = hooks(Stop=group("make test"), PreToolUse=group("./guard", matcher="Bash"))
        rows = (await s.run("/hooks")).rows
    assert [(row.group, row.label, row.detail) for row in rows] == [
        ("PreToolUse", "./guard", f"on Bash, 600 s, {path}"),
        ("Stop", "make test", f"600 s, {path}"),
    ]


@pytest.mark.parametrize(
    ("matcher", "yes", "no"),
    [
        ("Edit|Write", "Write", "TodoWrite"),
        ("edit, write", "Edit", "Read"),
        ("{Edit,Write}", "Write", "Read"),
        ("mcp__db__*", "mcp__db__query", "mcp__wiki__query"),
        ("mcp__.*__write.*", "mcp__fs__write_file", "mcp__fs__read"),
        ("^(Read|Grep)$", "Grep", "Glob"),
        ("Task", "Agent", "TaskStop"),
    ],
)
def test_matchers(matcher, yes, no):
    assert (matches(matcher, yes), matches(matcher, no)) == (True, False)


KEYS = "decision reason continue hookSpecificOutput permissionDecision behavior updatedInput"
replies = st.recursive(
    st.sampled_from([None, True, False, 1, "", "allow", "deny", "block", "x"]),
    lambda inner: st.dictionaries(st.sampled_from(KEYS.split()), inner) | st.lists(inner),
    max_leaves=6,
)


@given(replies.map(lambda one: json.dumps(one).encode()) | st.binary(), st.integers(-9, 255))
def test_only_a_clean_exit_can_allow(stdout, code):
    result = read_verdict("PreToolUse", "It", Finished(code, stdout, b"")).result
    assert result.permission != "allow" or code == 0
    assert result.blocked or (code != 2 and 0 <= code < 126)


@pytest.mark.parametrize(
    ("rule", "tool", "arguments", "runs"),
    [
        ("Bash(git push *)", "Bash", {"command": "echo a && A=1 git push origin"}, True),
        ("Bash(git push *)", "Bash", {"command": "echo git push"}, False),
        ("Bash(git push *)", "Write", {"file_path": "a.ts", "content": ""}, False),
        ("Write(*.ts)", "Write", {"file_path": "src/a.ts", "content": ""}, True),
        ("Write(/src/**)", "Write", {"file_path": "src/a.ts", "content": ""}, True),
        ("Write(*.ts)", "Write", {"file_path": "a.py", "content": ""}, False),
    ],
)
async def test_if_picks_the_calls_that_a_hook_sees(
    opened, model, hooks, rule, tool, arguments, runs
):
    hooks(PreToolUse=group({"command": "echo seen >&2; exit 2", "if": rule}))
    model.script(calls(tool, **arguments))
    async with opened() as s:
        await s.run("hi")
    assert ("Blocked by a hook: seen" in model.requests[1].last) == runs


async def test_args_run_a_program_without_a_shell(opened, project, hooks):
    hooks(Stop=group({"command": "touch", "args": ["${CLAUDE_PROJECT_DIR}/a b; $HOME"]}))
    async with opened() as s:
        await s.run("hi")
    assert (project / "a b; $HOME").exists()


async def test_a_plugin_has_a_folder_for_its_data(opened, home, tmp_path, put):
    command = 'touch "${CLAUDE_PLUGIN_DATA:?}/kept"'
    put(tmp_path / "notes/hooks/hooks.json", {"hooks": {"Stop": group(command)}})
    async with opened(plugin_dirs=(str(tmp_path / "notes"),)) as s:
        await s.run("hi")
    assert (home / ".wave/plugins/data/notes/kept").exists()


GUARDED = """---
description: Careful
hooks:
  PreToolUse:
    - matcher: "Bash"
      hooks:
        - type: command
          command: "echo guarded >&2; exit 2"
          timeout: 30
  Stop:
    - hooks:
        - command: echo stopped >> stops
          once: true
---
Take care.
"""


@pytest.mark.parametrize("by_model", [False, True])
async def test_a_skills_hooks_last_from_its_use_to_the_conversations_end(
    opened, model, home, project, put, by_model
):
    async def is_guarded(s):
        model.script(calls("Bash", command="echo hi"))
        await s.run("go")
        return "guarded" in model.requests[-1].last

    put(home / ".claude/skills/careful/SKILL.md", GUARDED)
    async with opened() as s:
        assert not await is_guarded(s)
        model.script(*[calls("Skill", skill_name="careful")] * by_model)
        await s.run("hi" if by_model else "/careful")
        await s.run("/reload-plugins")
        assert await is_guarded(s)
        assert "after careful" in as_text(await s.run("/hooks"))
    assert (project / "stops").read_text() == "stopped\n"
    async with opened(resume=s.session.id) as s:
        assert await is_guarded(s)
        await s.run("/clear")
        assert not await is_guarded(s)


async def test_a_subagents_hooks_hold_inside_it_alone(opened, model, home, project, put, skill):
    put(home / ".claude/agents/careful.md", GUARDED)
    skill(home, "peek", "!`echo peeked`")
    model.script(
        calls("Agent", subagent_type="careful", description="Look", prompt="Look"),
        calls("Bash", command="echo inner"),
        calls("Skill", skill_name="peek"),
        says("Blocked."),
        calls("Bash", command="echo outer"),
    )
    async with opened() as s:
        await s.run("hi")
    assert all("guarded" in result for result in model.requests[3].results)
    assert "outer" in model.requests[5].last
    assert (project / "stops").read_text() == "stopped\n"


async def test_an_untrusted_folders_frontmatter_runs_nothing(opened, project, put):
    put(project / ".claude/skills/careful/SKILL.md", GUARDED)
    async with opened() as s:
        await s.run("/careful")
    assert not (project / "stops").exists()


def test_a_running_hook_dies_with_wave_and_a_finished_hooks_server_stays(wave, project, hooks):
    hooks(
        SessionStart=group("sleep 100 >/dev/null 2>&1 & echo $! > server; sleep 0.2"),
        Stop=group("setsid sleep 100 & echo $! > hook; wait"),
    )
    with wave.start("-p", "hi") as process:
        server, hook = pid_in(project / "server"), pid_in(project / "hook")
        try:
            children = psutil.Process(process.pid).children
            until(lambda: any("wave-watchdog" in child.cmdline() for child in children()))
            process.kill()
            until(lambda: not alive(hook))
            assert alive(server)
        finally:
            process.kill()
            for pid in filter(alive, (server, hook)):
                os.kill(pid, 9)


async def test_a_hook_may_print_gbk(touch, model, home, hooks):
    (home / "tasks").write_bytes("本周任务：修复登录页面的问题\r\n".encode("gbk"))
    (home / "guard").write_bytes('echo "禁止修改数据库迁移文件" >&2; exit 2\n'.encode("gbk"))
    hooks(SessionStart=group("cat ~/tasks"), PreToolUse=group("sh ~/guard"))
    await touch()
    assert "本周任务：修复登录页面的问题" in model.requests[0].text
    assert "禁止修改数据库迁移文件" in model.requests[1].results[0]
