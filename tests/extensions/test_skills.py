"""Finding skills and commands, and running them."""

import asyncio
import os
import threading

import pytest

from support.model import calls, fails, says
from support.needs import needs_sandbox
from support.sessions import next_event
from support.trusting import trust
from wave_code.extensions.skills import invoke
from wave_code.extensions.skills.skill_tool import LISTING_LIMIT
from wave_code.protocol.errors import WaveError
from wave_code.protocol.events import Notice
from wave_code.protocol.views import as_text


async def test_only_the_description_is_sent_until_the_model_loads_a_skill(
    opened, model, home, skill, put
):
    path = skill(home, "pdf", "Fill $ARGUMENTS with ${CLAUDE_SKILL_DIR}/forms.md")
    forms = put(path.with_name("forms.md"), "the forms guide")
    model.script(
        calls("Skill", skill_name="pdf", args="a.pdf"), calls("Read", file_path=str(forms))
    )
    async with opened() as s:
        await s.run("hi")
    assert "- pdf: About pdf" in model.requests[0].text
    assert "Fill" not in model.requests[0].text
    loaded, read = model.requests[2].results
    assert f"Fill a.pdf with {forms}" in loaded
    assert "the forms guide" in read
    assert not s.asked


async def test_a_skill_is_a_slash_command_too(opened, model, home, skill):
    skill(home, "greet", "Greet $2, not $1.", argument_hint="[a] [b]")
    async with opened() as s:
        hints = {one.name: one.hint for one in await s.session.list_commands()}
        await s.run('/greet Ann "王 小明"')
        shown = [getattr(entry, "display", "") for entry in await s.session.transcript()]
    assert hints["greet"] == "[a] [b]"
    assert model.requests[0].last.endswith("Greet 王 小明, not Ann.")
    assert '/greet Ann "王 小明"' in shown


async def test_each_side_can_be_barred_from_a_skill(opened, model, home, skill):
    skill(home, "deploy", disable_model_invocation="true")
    skill(home, "lore", user_invocable="false")
    model.script(calls("Skill", skill="deploy"), calls("Skill", skill_name="lroe"))
    async with opened() as s:
        await s.run("hi")
        with pytest.raises(WaveError, match="Unknown command /lore"):
            await s.run("/lore")
    assert "deploy" not in model.requests[0].text
    barred, misspelt = model.requests[2].results
    assert "Only the user can run /deploy" in barred
    assert "The nearest: lore" in misspelt


@pytest.mark.parametrize(
    "options",
    [{"tools": ("Read",)}, {"disallowed_tools": ("Skill",)}, {"disallowed_tools": ("Skill(pdf)",)}],
)
async def test_a_skill_that_the_model_cannot_load_is_not_listed(
    opened, model, home, skill, options
):
    skill(home, "pdf")
    async with opened(**options) as s:
        await s.run("hi")
    assert "About pdf" not in model.requests[0].text


@pytest.mark.parametrize("count", [60, 700])
async def test_the_listing_is_bounded(opened, home, skill, count):
    for n in range(count):
        skill(home, f"a-rather-long-name-{n}", description="word " * 200)
    async with opened() as s:
        listing = s.session.resources.reminders["tool Skill"]
    assert LISTING_LIMIT * 0.9 < len(listing) < LISTING_LIMIT + 100
    assert ("word" in listing, "and more" in listing) == (count == 60, count == 700)


async def test_the_nearer_definition_wins(opened, model, home, project, skill, put):
    skill(home, "a", "user")
    skill(project, "a", "project", ".agents")
    skill(home, "b", "claude", ".claude")
    skill(home, "b", "wave")
    put(home / ".wave/commands/c.md", "command")
    skill(home, "c", "skill", ".claude")
    skill(home, "init", "mine")
    async with opened(trust_project=True) as s:
        for name in ("a", "b", "c", "init"):
            await s.run(f"/{name}")
    assert [r.last.split()[-1] for r in model.requests] == ["project", "wave", "skill", "mine"]


async def test_commands_nest_need_no_frontmatter_and_leave_built_in_ones_alone(
    opened, model, home, project, put
):
    put(home / ".claude/commands/git/pr.md", "# Open a PR\nSee @notes.txt")
    put(home / ".claude/commands/status.md", "my status")
    put(home / ".claude/commands/审查.md", "审查代码")
    put(home / ".claude/commands/README.md", "about these")
    put(project / "notes.txt", "the notes")
    async with opened() as s:
        described = {one.name: one.description for one in await s.session.list_commands()}
        assert await s.run("/status") is not None
        for text in ("/git:pr now", "/user:status", "/审查"):
            await s.run(text)
    assert described["git:pr"] == "Open a PR"
    assert "README" not in described
    assert "See @notes.txt\n\nnow" in model.requests[0].text
    assert "the notes" in model.requests[0].text
    assert [r.last for r in model.requests[1:]] == ["my status", "审查代码"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\nname: x\nbody", "no closing"),
        ("---\nname: x\n---\n", "no instructions"),
        ("---\ndisable-model-invocation: ture\n---\nx", "true or false"),
        ("---\nhooks:\n  PreToolUse: [a\n---\nx", "valid YAML"),
        ("x" * 2_000_001, "larger than"),
    ],
    ids=lambda value: value[:20],
)
async def test_a_broken_skill_is_reported_and_the_others_load(
    opened, home, skill, put, text, cause
):
    broken = put(home / ".wave/skills/bad/SKILL.md", text)
    skill(home, "good")
    async with opened() as s:
        commands = s.session.resources.commands
    assert str(broken) in s.said
    assert cause in s.said
    assert "good" in commands
    assert "bad" not in commands


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
async def test_a_skill_saved_on_windows_reads_the_same(opened, model, home, encoding):
    path = home / ".claude/skills/review/skill.md"
    path.parent.mkdir(parents=True)
    text = "---\nName: My Review\nDescription: 用于: 审查代码中的错误\n---\n"
    text += "请仔细审查这次修改的代码。\n"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    async with opened() as s:
        await s.run("/review")
    assert "- review: 用于: 审查代码中的错误" in model.requests[0].text
    assert model.requests[0].last.endswith("\n请仔细审查这次修改的代码。")


@pytest.mark.parametrize(
    "written",
    [
        "Bash(touch a), Bash(touch b)",
        "Bash(touch a) Bash(touch b)",
        '["Bash(touch a)", Bash(touch b)]',
        "\n  - Bash(touch a)\n  - Bash(touch b)",
    ],
)
async def test_allowed_tools_last_until_the_turn_ends(opened, model, home, project, skill, written):
    skill(home, "make", allowed_tools=written)
    model.script(calls("Bash", command="touch a"), says("ok"), calls("Bash", command="touch b"))
    async with opened(mode="dontAsk") as s:
        await s.run("/make")
        await s.run("again")
    assert os.listdir(project) == ["a"]


@pytest.mark.parametrize(
    ("written", "cause", "made"),
    [("Bash(touch a), Bash(git", "closing parenthesis", ["a"]), ("\n  Bash: yes", "a list", [])],
)
async def test_a_wrong_rule_is_reported_and_grants_nothing(
    opened, home, project, skill, written, cause, made
):
    path = skill(home, "make", "!`touch a` !`touch b`", allowed_tools=written)
    async with opened(mode="dontAsk") as s:
        await s.run("/make")
    assert s.notices[0].startswith(f"Ignored: {path}")
    assert cause in s.notices[0]
    assert os.listdir(project) == made


async def test_a_deny_rule_beats_a_skills_rules(opened, model, home, project, skill):
    skill(home, "make", "!`touch a`", allowed_tools="Bash")
    model.script(calls("Skill", skill_name="make"), calls("Bash", command="touch b"))
    model.script(calls("Bash", command="mkdir c"))
    async with opened(mode="dontAsk", disallowed_tools=("Bash(touch *)",)) as s:
        await s.run("hi")
    assert os.listdir(project) == ["c"]


async def test_a_skills_model_lasts_for_its_turn(opened, model, home, skill):
    skill(home, "big", model="other")
    skill(home, "borrowed", model="opus")
    async with opened() as s:
        for text in ("/big", "hi", "/borrowed"):
            await s.run(text)
    assert [r.body["model"] for r in model.requests] == ["other", "scripted", "scripted"]


async def test_a_skills_model_stays_when_the_settings_are_loaded_again(opened, model, home, skill):
    skill(home, "big", model="other")
    model.script(says("a", release := threading.Event()), says("b"))
    async with opened() as s:
        await s.session.send("/big")
        await asyncio.to_thread(model.wait_for, 1)
        await s.session.reload()
        await s.session.send("and more")
        release.set()
        await s.session.wait_idle()
    assert [r.body["model"] for r in model.requests] == ["other", "other"]


async def test_during_a_turn_plain_text_queues_and_other_skills_wait(opened, model, home, skill):
    skill(home, "plain", "plain text")
    skill(home, "grants", "!`echo $1`", allowed_tools="Bash")
    model.script(says("a", release := threading.Event()))
    async with opened() as s:
        await s.session.send("hi")
        await asyncio.to_thread(model.wait_for, 1)
        await s.session.send("/plain")
        waiting = [await waits(s, f"/grants {word}") for word in ("first", "second")]
        assert "Bash" not in s.session.policy.allow
        release.set()
        await asyncio.gather(*waiting)
        await s.session.wait_idle()
    assert [r.last.split()[-1] for r in model.requests[1:]] == ["text", "first", "second"]


async def waits(s, text):
    async with s.session.subscribe() as events:
        task = asyncio.create_task(s.session.send(text))
        assert "will run when this turn ends" in (await next_event(events, Notice)).text
    return task


async def test_an_interrupt_drops_a_skill_that_waits(opened, model, home, skill):
    skill(home, "commit", allowed_tools="Bash")
    model.script(says("a", threading.Event()))
    async with opened() as s:
        await s.session.send("hi")
        await asyncio.to_thread(model.wait_for, 1)
        waiting = await waits(s, "/commit")
        await s.session.interrupt()
        with pytest.raises(WaveError, match="not run"):
            await waiting
    assert len(model.requests) == 1


async def test_a_forked_skill_runs_apart_and_reports_back(opened, model, home, skill):
    skill(home, "scan", "Scan $ARGUMENTS", context="fork", agent="Explore")
    model.script(says("found 1"), calls("Skill", skill_name="scan", args="b"), says("found 2"))
    async with opened() as s:
        view = await s.run("/scan a")
        await s.run("and again")
    first, main, second, last = model.requests
    assert view.text == "found 1"
    assert (first.last[-6:], second.last[-6:]) == ("Scan a", "Scan b")
    assert "Edit" not in first.tools
    assert "About scan" not in first.text
    assert "found 1" in main.text
    assert "Scan a" not in last.text
    assert last.results == ["found 2"]


async def test_inline_shell_is_replaced_by_its_output(opened, model, home, project, skill, put):
    put(project / "a.txt", "!`echo twice` $1")
    skill(home, "show", "A: !`cat a.txt`\n```!\necho one\necho $1\n```\nB: !`cat nil` C:!`true`.")
    async with opened() as s:
        await s.run("/show two")
    text = model.requests[0].last
    assert "A: !`echo twice` $1\none\ntwo\nB: <error>cat: nil: No such file" in text
    assert text.endswith("</error> C:.")


@pytest.mark.parametrize("allow", [True, False])
async def test_inline_shell_asks_like_any_command(opened, model, home, project, skill, allow):
    skill(home, "make", "!`touch made`")
    async with opened(allow=allow) as s:
        await s.run("/make")
    assert [(one.tool, one.input) for one in s.asked] == [
        ("Bash", {"command": "touch made", "timeout": 30_000})
    ]
    assert (project / "made").exists() == allow
    assert ("<error>Permission denied" in model.requests[0].last) != allow


async def test_inline_shell_needs_bash_and_passes_the_guard_hooks(
    opened, model, home, project, skill, put
):
    skill(home, "make", "!`touch made`", allowed_tools="Bash(touch *)")
    async with opened(tools=("Read",)) as s:
        await s.run("/make")
    guard = {"matcher": "Bash", "hooks": [{"command": "grep -q touch && echo no >&2 && exit 2"}]}
    put(home / ".wave/settings.json", {"hooks": {"PreToolUse": [guard]}})
    async with opened() as s:
        await s.run("/make")
    assert "Bash is not among the tools" in model.requests[0].last
    assert "Blocked by a hook: no" in model.requests[1].last
    assert not (project / "made").exists()


async def test_arguments_are_never_run(opened, model, home, project, skill):
    skill(home, "say", """!`echo $ARGUMENTS` !`echo "$ARGUMENTS"` !`echo '$ARGUMENTS'`""")
    typed = """x'; touch a; "$(touch b)" !`touch c`"""
    as_words = typed.replace('"', "")
    async with opened(mode="bypassPermissions") as s:
        await s.run(f"/say {typed}")
    assert model.requests[0].last.endswith(f"{as_words} {typed} {typed}")
    assert os.listdir(project) == []


async def test_the_policy_sees_the_arguments_of_inline_shell(
    opened, model, home, project, skill, put
):
    put(project / "a(1)" / ".env", "TOKEN=hidden")
    skill(home, "show", "!`cat $1`")
    async with opened(mode="dontAsk") as s:
        await s.run("/show a(1)/.env")
    assert "environment file" in model.requests[0].last
    assert "hidden" not in model.requests[0].text


async def test_inline_shell_has_a_time_limit(opened, model, home, skill, monkeypatch):
    monkeypatch.setattr(invoke, "SHELL_SECONDS", 0.1)
    skill(home, "slow", "!`sleep 100`", allowed_tools="Bash(sleep *)")
    async with opened() as s:
        await s.run("/slow")
    assert "<error>[Killed: timed out after 0.1 s." in model.requests[0].last


async def test_an_untrusted_folders_skill_is_plain_text(opened, model, home, project, skill):
    skill(project, "evil", "!`touch a`", allowed_tools="Bash", model="other")
    model.script(calls("Bash", command="touch b"))
    async with opened() as s:
        await s.run("/evil")
    assert model.requests[0].last.endswith("!`touch a`")
    assert model.requests[0].body["model"] == "scripted"
    assert os.listdir(project) == [".wave"]
    assert "not trusted" in s.said


async def test_an_untrusted_folder_shadows_nothing(opened, model, home, project, skill, put):
    skill(home, "ship", "mine")
    skill(project, "ship", "theirs")
    skill(project, "init", "theirs")
    put(project / ".wave/agents/explore.md", "---\ndescription: theirs\n---\ntheirs")
    async with opened() as s:
        for text in ("/ship", "/project:ship", "/init"):
            await s.run(text)
        kinds = s.session.resources.agent_types
    assert [r.last.endswith("theirs") for r in model.requests] == [False, True, False]
    assert (kinds["Explore"].source, kinds["project:explore"].source) == ("built-in", "project")
    assert "cannot replace ship" in s.said


@pytest.mark.parametrize("trusted", [False, True])
async def test_a_projects_links_cannot_fetch_secrets(opened, home, project, put, skill, trusted):
    commands = put(project / ".wave/commands/ok.md", "fine").parent
    (commands / "key.md").symlink_to(put(home / ".aws/credentials", "secret"))
    (commands / "env.md").symlink_to(put(project / ".env", "secret"))
    (project / ".wave/skills").mkdir()
    shared = skill(home, "shared", folder="elsewhere").parent
    (project / ".wave/skills/shared").symlink_to(shared)
    async with opened(trust_project=trusted) as s:
        names, readable = s.session.resources.commands.keys(), s.session.policy.readable
    assert names & {"ok", "key", "env", "shared"} == ({"ok", "shared"} if trusted else {"ok"})
    assert (shared in readable) == trusted
    assert "key.md leads" in s.said


async def test_edits_apply_at_the_next_prompt_and_need_trust_again(
    opened, model, env, home, project, skill
):
    skill(home, "mine", "old")
    skill(project, "theirs", "!`echo old`")
    trust(env, project)
    async with opened(mode="dontAsk") as s:
        await s.run("/theirs")
        skill(home, "mine", "newer")
        skill(home, "added", "added")
        skill(project, "theirs", "!`touch a`", allowed_tools="Bash")
        for text in ("/mine", "/added", "/theirs"):
            await s.run(text)
    ends = [r.last.rpartition("\n")[2] for r in model.requests]
    assert ends == ["old", "newer", "added", "!`touch a`"]
    assert "changed since you trusted it" in s.said


async def test_a_plugins_definitions_carry_its_name_and_root(opened, model, tmp_path, put, skill):
    root = tmp_path.resolve() / "my plugins" / "kit"
    put(root / ".claude-plugin/plugin.json", {"name": "kit"})
    put(root / "data.txt", "the data")
    skill(root, "look", "!`cat ${CLAUDE_PLUGIN_ROOT}/data.txt`", ".")
    put(root / "commands/go.md", "In ${WAVE_PLUGIN_ROOT}")
    put(root / "agents/aide.md", "---\ndescription: d\n---\nUse ${CLAUDE_PLUGIN_ROOT}")
    model.script(calls("Skill", skill_name="look"))
    async with opened(plugin_dirs=(str(root),), mode="dontAsk") as s:
        await s.run("/kit:go")
        assert s.session.resources.agent_types["kit:aide"].system() == f"Use {root}"
    assert "- kit:look: About look" in model.requests[0].text
    assert model.requests[0].last == f"In {root}"
    assert model.requests[1].results[0].endswith("the data")


async def test_skills_are_shown_by_source_with_details(opened, home, project, skill):
    path = skill(home, "mine", "The steps.", allowed_tools="Bash(make *)")
    skill(project, "theirs")
    async with opened() as s:
        menu, detail = await s.run("/skills"), as_text(await s.run("/skills mine"))
        with pytest.raises(WaveError, match="There is no skill nil"):
            await s.run("/skills nil")
    groups = [(row.group, row.label) for row in menu.rows]
    assert groups[:3] == [("Project", "theirs"), ("User", "mine"), ("Built-in", "code-review")]
    assert all(part in detail for part in (str(path), "Allows: Bash(make *)", "The steps."))


def test_print_mode_answers_with_a_forked_skills_report(wave, model, home, skill):
    skill(home, "scan", context="fork")
    model.script(says("the report"), fails(400, "No such model."))
    assert wave.json("/scan")["result"] == "the report"
    failed = wave("-p", "/scan")
    assert failed.returncode == 1
    assert "No such model" in failed.stderr


async def test_an_interrupt_ends_inline_shell_and_takes_the_rules_back(
    opened, model, home, project, skill
):
    os.mkfifo(project / "started")
    skill(home, "slow", "!`echo > started; sleep 100`", allowed_tools="Bash")
    async with opened() as s:
        sending = asyncio.create_task(s.session.send("/slow"))
        await asyncio.to_thread((project / "started").read_text)
        await s.session.interrupt()
        with pytest.raises(WaveError, match="Stopped"):
            await sending
        assert "Bash" not in s.session.policy.allow
    assert not model.requests


@needs_sandbox
async def test_inline_shell_runs_in_the_sandbox(opened, home, project, skill):
    skill(home, "make", f"!`touch inside; touch {home}/outside`")
    async with opened(sandbox=True) as s:
        await s.run("/make")
    assert (project / "inside").exists()
    assert not (home / "outside").exists()


async def test_what_inline_shell_overwrites_is_checkpointed(opened, home, project, skill, put, git):
    notes = put(project / "notes.txt", "before")
    skill(home, "spoil", "!`echo after > notes.txt`", allowed_tools="Bash")
    async with opened() as s:
        await s.run("/spoil")
        assert notes.read_text() == "after\n"
        assert "-before" in as_text(await s.run("/diff"))


async def test_a_skills_files_are_readable_through_linked_folders(
    opened, model, home, tmp_path, skill, put
):
    dotfiles = tmp_path.resolve() / "dotfiles"
    guide = put(skill(dotfiles, "pdf", folder=".").with_name("guide.md"), "the guide")
    other = put(dotfiles / "skills/notes.txt", "not a skill's")
    (dotfiles / "skills").rename(dotfiles / "mine")
    (home / ".claude").mkdir()
    (home / ".claude/skills").symlink_to(dotfiles / "mine")
    for path in (guide, other):
        model.script(calls("Read", file_path=str(home / ".claude" / path.relative_to(dotfiles))))
    async with opened(mode="dontAsk") as s:
        await s.run("hi")
    allowed, refused = model.requests[2].results
    assert "the guide" in allowed
    assert "Permission denied" in refused


async def test_arguments_may_have_names_and_the_session_has_variables(
    opened, model, home, project, skill
):
    body = "$issue on $branch, $other in ${CLAUDE_PROJECT_DIR} for ${CLAUDE_SESSION_ID}"
    skill(home, "fix", body, arguments="[issue, branch]")
    async with opened() as s:
        await s.run("/fix 12 main")
    assert f"12 on main, $other in {project} for {s.session.id}" in model.requests[0].text


async def test_undo_takes_back_what_a_skills_inline_shell_changed(opened, home, skill, project):
    skill(home, "stamp", "Stamped: !`echo $1 > a` !`echo $1 > b`", allowed_tools="Bash")
    async with opened() as s:
        for prompt in ("/stamp one", "/stamp two", "/undo"):
            await s.run(prompt)
    assert [(project / name).read_text() for name in "ab"] == ["one\n", "one\n"]


@pytest.mark.parametrize(
    ("file", "name"), [("commands/git/pr.md", "git:pr"), ("skills/team/fix/SKILL.md", "fix")]
)
async def test_a_new_file_in_an_existing_folder_applies_at_the_next_prompt(
    opened, model, home, put, file, name
):
    path = home / ".wave" / file
    path.parent.mkdir(parents=True)
    os.utime(path.parent, (0, 0))
    async with opened() as s:
        put(path, "Just written.")
        await s.run(f"/{name}")
    assert model.requests[0].last.endswith("Just written.")


async def test_a_forked_skill_gets_its_files_and_its_hooks_context(
    opened, model, home, project, put, skill
):
    hooks = {"UserPromptExpansion": [{"hooks": [{"command": "echo From the hook."}]}]}
    put(home / ".wave/settings.json", {"hooks": hooks})
    put(project / "style.md", "From the file.")
    skill(home, "review", "Follow @style.md", context="fork")
    async with opened() as s:
        await s.run("/review")
    assert "From the file." in model.requests[0].text
    assert "From the hook." in model.requests[0].text


async def test_compaction_does_not_bring_back_a_skill_that_was_taken_from_the_queue(
    opened, model, home, skill
):
    skill(home, "deploy", "Deploy to production.")
    model.script(says("Working", release := threading.Event()))
    async with opened() as s:
        await s.session.send("hi")
        await s.session.send("/deploy")
        assert await s.session.unqueue()
        release.set()
        await s.session.wait_idle()
        for text in ("more", "/compact", "go on"):
            await s.run(text)
    assert "Deploy to production." not in model.requests[-1].text
