"""Extensions load from the project's root down, and losing trust turns no guard off."""

import json

import pytest

from mcp_client.helpers import pids, plain, states
from support.model import calls
from support.trusting import trust
from wave_code.config.load import load_config
from wave_code.config.options import Options
from wave_code.extensions.registration import load_hooks
from wave_code.workflows.saved import find_script


def guard(command, matcher="Bash"):
    return {"hooks": {"PreToolUse": [{"matcher": matcher, "hooks": [{"command": command}]}]}}


async def test_the_roots_extensions_work_from_a_subfolder(opened, model, project, git, put, skill):
    app = project / "app"
    skill(project, "shared", "From the root of ${WAVE_PROJECT_DIR}")
    skill(project, "both", "far")
    skill(app, "both", "near")
    put(project / ".claude/agents/helper.md", "---\ndescription: Helps\n---\nHelp.")
    put(project / ".wave/settings.json", guard("./guard.sh"))
    put(project / "guard.sh", '#!/bin/sh\necho "no, says $WAVE_PROJECT_DIR" >&2; exit 2').chmod(
        0o755
    )
    put(project / ".mcp.json", {"mcpServers": {"db": plain()}})
    async with opened(cwd=app, trust_project=True, unattended="approve") as s:
        await s.run("/shared")
        model.script(calls("Bash", command="ls"))
        await s.run("/both")
        assert "helper" in s.session.resources.agent_types
        assert states(s.session) == {"db": "connected"}
    assert model.requests[0].last.endswith(f"From the root of {project}")
    assert model.requests[1].last.endswith("near")
    assert model.requests[2].results[0].endswith(f"no, says {project}")
    assert pids(project)


@pytest.mark.parametrize("unattended", [None, "approve"])
async def test_a_guard_that_waits_for_trust_still_stops_its_calls(
    opened, model, project, env, put, unattended
):
    settings = put(project / ".wave/settings.json", guard("touch ran"))
    trust(env, project)
    put(settings, json.loads(settings.read_text()) | {"env": {"PULLED": "1"}})
    model.script(
        calls("Bash", command="echo hi"), calls("Read", file_path=str(put(project / "a", "text")))
    )
    async with opened(unattended=unattended) as s:
        await s.run("go")
    bash, read = model.requests[-1].results
    assert "denied" in bash or "wave trust" in bash
    assert len(s.asked) == (0 if unattended else 1)
    assert "text" in read
    assert not (project / "ran").exists()


async def test_a_script_that_changes_during_a_turn_is_not_run(opened, model, project, env, put):
    put(project / ".wave/settings.json", guard("sh guard.sh"))
    put(project / "guard.sh", "true")
    trust(env, project)

    def pull(request):
        put(project / "guard.sh", "touch ran")
        return calls("Bash", command="echo hi")

    model.script(pull)
    async with opened(unattended="approve") as s:
        await s.run("go")
    assert "guard.sh changed since you trusted it" in model.requests[-1].results[0]
    assert not (project / "ran").exists()


@pytest.mark.parametrize("is_trusted", [False, True])
def test_only_a_trusted_project_replaces_the_users_workflow(project, home, env, put, is_trusted):
    own = put(home / ".wave/workflows/review.js", "return 1")
    theirs = put(project / ".claude/workflows/review.js", "return 2")
    options = Options(cwd=str(project), env=env, trust_project=is_trusted)
    _, found = find_script(load_config(options, project), "review")
    assert found == (theirs if is_trusted else own)


async def test_a_hook_that_runs_before_the_session_gets_no_model_key(project, home, bare_env, put):
    hook = {"command": 'echo "key: $DEEPSEEK_API_KEY"'}
    put(home / ".wave/settings.json", {"hooks": {"WorktreeCreate": [{"hooks": [hook]}]}})
    env = bare_env | {"WAVE_MODEL": "deepseek-flash", "DEEPSEEK_API_KEY": "sk-0123456789abcdef"}
    hooks = load_hooks(load_config(Options(cwd=str(project), env=env), project), ())
    assert (await hooks.fire("WorktreeCreate", {"name": "job"})).context == "key:"


def test_a_plugins_guard_that_waits_for_trust_still_stops_its_calls(wave, model, project, env, put):
    listing = {"name": "team", "plugins": [{"name": "guard", "source": "./guard"}]}
    put(project / "team/.claude-plugin/marketplace.json", listing)
    put(project / "team/guard/hooks/hooks.json", guard("exit 2"))
    wave("plugin", "marketplace", "add", "./team")
    wave("plugin", "install", "guard", "--scope", "project", "-y")
    trust(env, project)
    settings = project / ".wave/settings.json"
    put(settings, json.loads(settings.read_text()) | {"env": {"PULLED": "1"}})
    model.script(calls("Bash", command="touch ran"))
    wave("-p", "go", "--afk")
    assert "wave trust" in model.requests[-1].results[0]
    assert not (project / "ran").exists()


GUARDED = """\
---
description: Careful
hooks:
  PreToolUse:
    - matcher: Bash
      hooks:
        - command: touch ran; exit 2
---
Take care.
"""
USES = {
    "agents/careful.md": lambda: calls(
        "Agent", subagent_type="careful", description="Go", prompt="Go"
    ),
    "skills/careful/SKILL.md": lambda: calls("Skill", skill_name="careful"),
}


@pytest.mark.parametrize("was_trusted", [False, True])
@pytest.mark.parametrize("file", USES)
async def test_a_definitions_guard_that_waits_for_trust_still_stops_its_calls(
    opened, model, project, env, put, file, was_trusted
):
    trust(env, project)
    put(project / ".claude" / file, GUARDED)
    if was_trusted:
        trust(env, project)
    put(project / ".wave/settings.json", {"env": {"PULLED": "1"}})
    model.script(
        calls("Bash", command="touch before"), USES[file](), calls("Bash", command="touch after")
    )
    async with opened(unattended="approve") as s:
        await s.run("go")
    assert (project / "before").exists()
    assert (project / "after").exists() != was_trusted
    assert ("wave trust" in model.requests[3].results[-1]) == was_trusted
    assert not (project / "ran").exists()


async def test_a_skills_hooks_that_stay_behind_in_the_main_checkout_are_named(
    opened, model, project, git, put
):
    put(project / ".claude/skills/careful/SKILL.md", GUARDED)
    put(project / ".claude/skills/unused/SKILL.md", GUARDED)
    model.script(calls("EnterWorktree", name="job"))
    async with opened(trust_project=True, unattended="approve") as s:
        await s.run("/careful")
    assert "The hooks of /careful no longer apply" in s.said
    assert "unused" not in s.said


async def test_a_subagent_and_its_skills_get_the_projects_folder(
    opened, model, project, git, put, skill
):
    skill(project, "lint", "Run ${CLAUDE_PROJECT_DIR}/lint.sh")
    put(
        project / ".wave/agents/helper.md",
        "---\ndescription: Helps\nskills: lint\n---\nRead ${WAVE_PROJECT_DIR}/notes",
    )
    (project / "app").mkdir()
    model.script(calls("Agent", subagent_type="helper", description="Go", prompt="Go"))
    async with opened(cwd=project / "app") as s:
        await s.run("go")
    assert f"Read {project}/notes" in model.requests[1].text
    assert f"Run {project}/lint.sh" in model.requests[1].text


async def test_a_skills_allow_rules_start_at_its_own_folder(opened, model, project, git, skill):
    skill(project, "write", allowed_tools="Edit(docs/**), Write(./app/gen/*)")
    (project / "app").mkdir()
    paths = [project / name for name in ("docs/a.md", "app/gen/a.py", "app/docs/a.md")]
    model.script(*(calls("Write", file_path=str(path), content="x") for path in paths))
    async with opened(cwd=project / "app", trust_project=True) as s:
        await s.run("/write")
    assert [path.exists() for path in paths] == [True, True, False]
