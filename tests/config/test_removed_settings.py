"""Removing a settings file lifts none of its restrictions, in the session or after a resume."""

import json
import os

import pytest

from support.model import calls, says
from support.needs import needs_sandbox
from wave_code.sdk import Answer

PROJECT, LOCAL = ".wave/settings.json", ".wave/settings.local.json"
BYPASS = ("--permission-mode", "bypassPermissions")


def rules(**lists):
    return json.dumps({"permissions": lists})


@pytest.fixture
def can_read(wave, model, files):
    """Tells whether the model gets a file when the latest session is resumed."""
    files({"pay.txt": "the salaries", "plan.txt": "the plan"})

    def attempt(name="pay.txt", *flags, **how):
        model.script(calls("Read", file_path=name), says("Done."))
        attempt.done = wave("-c", "-p", "read it", *flags, **how)
        assert attempt.done.returncode == 0, attempt.done.stderr
        return model.requests[-1].results[-1].startswith("1\tthe ")

    return attempt


@pytest.fixture
def agent_runs(wave, model):
    def run(command, **how):
        model.script(calls("Bash", command=command), says("Done."))
        wave("-p", "tidy up", *BYPASS, **how)
        assert model.requests[-1].last == "(no output)"

    return run


@pytest.mark.parametrize("kind", ["deny", "ask"])
@pytest.mark.parametrize("name", [PROJECT, ".claude/settings.local.json", f"../home/{PROJECT}"])
def test_a_resume_keeps_the_rules_and_says_so(files, agent_runs, can_read, project, name, kind):
    files({name: rules(**{kind: ["Read(pay.txt)"]})})
    agent_runs(f"rm {name}")
    for flags in ([], ["--fork-session"], []):
        assert not can_read("pay.txt", *flags)
        assert f"{(project / name).resolve()} was removed" in can_read.done.stderr


def test_a_file_that_goes_while_wave_is_not_running(files, agent_runs, can_read, project):
    files({PROJECT: rules(deny=["Read(pay.txt)"])})
    agent_runs("true")
    (project / PROJECT).unlink()
    assert not can_read()


def test_a_new_session_and_an_edit_of_the_file_lift_the_rules(files, agent_runs, can_read):
    files({PROJECT: rules(deny=["Read(pay.txt)"])})
    agent_runs("true")
    files({PROJECT: "{}"})
    assert can_read()
    files({PROJECT: rules(deny=["Read(pay.txt)"])})
    agent_runs(f"rm {PROJECT}")
    agent_runs("true")
    assert can_read()


def test_a_file_that_comes_back_decides_again(files, agent_runs, can_read):
    files({PROJECT: rules(deny=["Read(pay.txt)"])})
    agent_runs(f"rm {PROJECT}")
    assert not can_read()
    files({PROJECT: rules(deny=["Read(pay.txt)"])})
    assert not can_read() and "was removed" not in can_read.done.stderr
    files({PROJECT: "{}"})
    assert can_read()


def test_the_user_can_remove_one_kept_rule(wave, files, agent_runs, can_read, project):
    files({PROJECT: rules(deny=["Read(pay.txt)", "Read(plan.txt)"])})
    agent_runs(f"rm {PROJECT}")
    assert "this session" in wave("-c", "-p", "/permissions show Read(plan.txt)").stdout
    assert "from this session" in wave("-c", "-p", "/permissions remove Read(plan.txt)").stdout
    assert can_read("plan.txt") and not can_read("pay.txt")
    assert not (project / PROJECT).exists()


def test_what_the_file_allowed_is_not_kept(wave, model, files, agent_runs, project):
    files({f"../home/{PROJECT}": rules(allow=["Write"], deny=["Bash(sudo *)"])})
    agent_runs(f"rm ~/{PROJECT}")
    model.script(calls("Write", file_path="a", content="x"), says("Done."))
    wave("-c", "-p", "write it")
    assert not (project / "a").exists()


def test_a_rule_keeps_its_folder(files, git, agent_runs, can_read, project):
    files({PROJECT: rules(deny=["Read(./docs/a.txt)"])})
    files({"docs/a.txt": "the secret", "docs/docs/a.txt": "the other"})
    agent_runs(f"rm ../{PROJECT}", cwd=project / "docs")
    assert not can_read("a.txt", cwd=project / "docs")
    assert can_read("docs/a.txt", cwd=project / "docs")


def test_a_project_whose_name_is_not_utf_8(agent_runs, can_read, project):
    folder = project / os.fsdecode(b"caf\xe9")
    (folder / ".wave").mkdir(parents=True)
    (folder / PROJECT).write_text(rules(deny=["Read(pay.txt)"]))
    (folder / "pay.txt").write_text("the salaries")
    agent_runs(f"rm {PROJECT}", cwd=folder)
    assert not can_read(cwd=folder)


async def test_always_allow_makes_a_new_file_and_lifts_nothing(session, model, files, can_read):
    files({LOCAL: rules(deny=["Read(pay.txt)"])})
    commands = [calls("Bash", command=it) for it in (f"unlink {LOCAL}", "mkfifo pipe")]
    model.script(*commands, says("Done."))

    def approve(request):
        return Answer(True, rules=request.rules if "mkfifo" in request.label else ())

    async with session(approve=approve) as s:
        await s.ask("tidy up")
    assert "mkfifo" in (s.config.root / LOCAL).read_text()
    assert not can_read()


async def test_the_rules_follow_the_session_into_a_worktree(session, model, git, files):
    files({PROJECT: rules(deny=["Bash(touch *)"])})
    enter = calls("EnterWorktree", name="side")
    model.script(calls("Bash", command="git stash -u"), enter, calls("Bash", command="touch a"))
    model.otherwise = says("Done.")
    async with session(mode="bypassPermissions") as s:
        await s.ask("go")
        assert s.config.root.name == "side"
    assert "denied by the rule Bash(touch *)" in model.requests[-1].last


@needs_sandbox
async def test_a_resume_keeps_the_sandbox_of_an_untrusted_file(session, model, files, project):
    files({PROJECT: json.dumps({"sandbox": {"enabled": True}})})
    model.otherwise = says("Done.")
    async with session() as s:
        await s.ask("hi")
    (project / PROJECT).unlink()
    async with session(resume=s.id) as s:
        assert s.policy.sandbox and s.policy.sandbox_asks
        await s.ask("/sandbox off")
        assert not s.policy.sandbox
    async with session(resume=s.id) as s:
        assert not s.policy.sandbox and not s.config.notices


@needs_sandbox
@pytest.mark.parametrize("enabled", [True, False])
async def test_the_sandbox_stays_as_the_strongest_file_had_it(
    session, model, files, project, enabled
):
    switches = {PROJECT: not enabled, LOCAL: enabled}
    files({name: json.dumps({"sandbox": {"enabled": on}}) for name, on in switches.items()})
    model.otherwise = says("Done.")
    async with session(trust_project=True) as s:
        for name in [LOCAL] if enabled else switches:
            (project / name).unlink()
        await s.ask("hi")
        assert s.policy.sandbox == enabled
