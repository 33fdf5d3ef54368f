"""A session keeps what was chosen for it, and a resume never widens what is allowed."""

import asyncio
import os

import pytest

from support.model import calls, says
from support.needs import needs_sandbox
from support.sessions import turn
from wave_code.protocol.errors import SessionError
from wave_code.sdk import TurnError


def test_a_resume_keeps_the_model_effort_and_plan_mode_and_says_so(wave, model, project):
    model.script(says("Planning."), calls("Write", file_path="a", content="x"), says("Fine."))
    wave("-p", "plan", "--model", "other", "--effort", "high", "--permission-mode", "plan")
    done = wave("-c", "-p", "continue", "--allowed-tools", "Write")
    body = model.requests[-1].body
    assert (body["model"], body["reasoning_effort"]) == ("other", "high")
    assert "the model other, effort high, plan mode" in done.stderr
    assert not (project / "a").exists()


def test_flags_outrank_what_was_chosen_and_wider_modes_are_not_kept(wave, model, project):
    write = calls("Write", file_path="a", content="x")
    model.script(says("One."), says("Two."), write, says("Three."))
    wave("-p", "go", "--model", "first", "--permission-mode", "plan")
    wave("-c", "-p", "go", "--model", "second", "--permission-mode", "acceptEdits")
    wave("-c", "-p", "go")
    assert [request.body["model"] for request in model.requests] == ["first", *["second"] * 3]
    assert "Mode: default" in model.requests[-1].text and not (project / "a").exists()


def test_a_resume_keeps_deny_rules_until_they_are_removed(wave, model, project):
    (project / "pay.txt").write_text("the salaries")
    read = [calls("Read", file_path="pay.txt"), says("Done.")]
    model.script(says("Hi."), *read)
    wave("-p", "hi", "--disallowed-tools", "Read(pay.txt)")
    done = wave("-c", "-p", "read it", "--disallowed-tools", "Bash")
    assert "the deny rule Read(pay.txt)" in done.stderr
    assert "the salaries" not in model.requests[-1].text

    assert wave("-c", "-p", "/permissions remove Read(pay.txt)").returncode == 0
    model.script(calls("Read", file_path="pay.txt"), says("Done."))
    wave("-c", "-p", "read it")
    assert "the salaries" in model.requests[-1].text and "Bash" not in model.requests[-1].tools


@pytest.mark.parametrize("kind", ["deny", "ask"])
def test_a_resume_keeps_the_restrictions_of_the_settings_flag(wave, model, project, kind):
    (project / "pay.txt").write_text("the salaries")
    read = [calls("Read", file_path="pay.txt"), says("Done.")]
    model.script(says("Hi."), *read, *read)
    wave("-p", "hi", "--settings", f'{{"permissions": {{"{kind}": ["Read(pay.txt)"]}}}}')
    assert f"the {kind} rule Read(pay.txt)" in wave("-c", "-p", "read it").stderr
    assert "the salaries" not in model.requests[-1].text

    wave("-c", "-p", "/permissions remove Read(pay.txt)")
    wave("-c", "-p", "read it")
    assert "the salaries" in model.requests[-1].text


def test_a_resume_keeps_the_list_of_tools_until_another_is_given(wave, model):
    model.otherwise = says("Done.")
    wave("-p", "hi", "--tools", "Glob")
    for flags in ([], ["--tools", "default"], []):
        wave("-c", "-p", "hi", *flags)
    assert ["Read" in request.tools for request in model.requests] == [False, False, True, True]


@needs_sandbox
@pytest.mark.parametrize("folder", ["project/.wave", "home/.claude"])
def test_a_sandbox_that_only_confines_still_asks_after_a_resume(wave, model, project, folder):
    (settings := project.parent / folder / "settings.json").parent.mkdir()
    settings.write_text('{"sandbox": {"enabled": true}}')
    model.script(says("Hi."), calls("Bash", command="touch made"), says("Denied."))
    wave("-p", "hi")
    wave("-c", "-p", "go")
    assert not (project / "made").exists()
    assert "* on" in wave("-c", "-p", "/sandbox").stdout


async def test_a_running_session_keeps_its_model_when_the_default_changes(
    session, model, env, home
):
    (settings := home / ".wave/settings.json").parent.mkdir()
    settings.write_text('{"model": "first"}')
    model.otherwise = says("Done.")
    unpinned = {name: value for name, value in env.items() if name != "WAVE_MODEL"}
    async with session(env=unpinned) as s:
        for text in ('{"model": "second"}', '{"model": "third", "language": "Welsh"}'):
            settings.write_text(text)
            await turn(s, "go")
    assert [request.body["model"] for request in model.requests] == ["first", "first"]
    assert "Welsh" in model.requests[-1].text


async def test_switching_to_a_stored_session_brings_its_choices(session, model):
    model.otherwise = says("Done.")
    async with session(model="other", mode="plan") as first:
        await turn(first, "plan")
    async with session() as s:
        await s.send(f"/resume {first.id[:8]}")
        assert (s.id, s.info().model, s.info().mode) == (first.id, "other", "plan")


async def test_what_one_session_restored_does_not_pass_to_the_next(session, model):
    model.otherwise = says("Done.")
    ids = []
    for choices in (
        {"system_prompt": "Be a pirate.", "tools": ("Read", "Bash")},
        {"system_prompt": "Be a judge.", "tools": ("Read",)},
        {},
    ):
        async with session(**choices) as s:
            await turn(s, "go")
            ids.append(s.id)
    async with session(resume=ids[0]) as s:
        await turn(s, "again")
        for other in ids[1:]:
            await s.send(f"/resume {other}")
            await turn(s, "again")
    sent = [(r.messages[0], r.tools) for r in model.requests]
    assert sent[3:] == sent[:3]


async def test_a_prefix_of_several_ids_names_them(session, model):
    model.otherwise = says("Done.")
    for name in ("job-a", "job-b"):
        async with session(new_id=name) as s:
            await turn(s, "go")
    with pytest.raises(SessionError, match="job-a, job-b"):
        async with session(resume="job"):
            pass


def test_continue_finds_a_session_that_ran_in_a_worktree(wave, model, git, project):
    model.script(calls("Write", file_path="a", content="x"), says("One."), says("Two."))
    first = wave.json("write", "-w", "job", "--permission-mode", "acceptEdits")
    assert wave.json("continue", "-c")["session_id"] == first["session_id"]
    assert str(project / ".wave/worktrees/job") in model.requests[-1].messages[0]["content"]


def test_a_resume_keeps_the_system_prompt(wave, model):
    model.otherwise = says("Aye.")
    wave("-p", "hi", "--system-prompt", "You are a pirate.", "--append-system-prompt", "Be brief.")
    assert "the system prompt" in wave("-c", "-p", "again").stderr
    assert model.requests[1].messages[0] == model.requests[0].messages[0]


async def test_a_check_that_passes_while_a_job_runs_is_run_again_after_it(session, model, project):
    (project / "code").write_text("ok")
    os.mkfifo(project / "pipe")
    late = calls("Bash", command="cat pipe; echo bad > code", run_in_background=True)
    model.script(late)
    model.otherwise = says("Done.")
    async with session(mode="bypassPermissions") as s:
        await s.send("/until grep -q ok code")
        await s.wait_idle()
        asking = asyncio.create_task(s.ask("go"))
        await s.wait_until(lambda: s.jobs.busy and s.activity is None)
        await asyncio.to_thread((project / "pipe").write_text, "end")
        with pytest.raises(TurnError, match="still fails"):
            await asking
