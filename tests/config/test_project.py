"""The project is the checkout: what holds from a subfolder, a submodule and a worktree."""

import json
from pathlib import Path

import pytest

from support.model import calls, says
from support.trusting import is_trusted, needs_trust, trust
from wave_code.config.saving import remember
from wave_code.config.trust import record_path, revoke
from wave_code.extensions.instructions import load_instructions
from wave_code.extensions.inventory import files_in_force
from wave_code.extensions.memory import memory_index, memory_problems
from wave_code.permissions.build import policy_for
from wave_code.permissions.decide import decide
from wave_code.protocol.access import Reads, Runs, Writes
from wave_code.protocol.errors import ConfigError

PROJECT, LOCAL = ".wave/settings.json", ".wave/settings.local.json"
GUARD = {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"command": "sh guard.sh"}]}]}}


def rules(**lists):
    return {"permissions": lists}


def verdict(config, access):
    tool = {Reads: "Read", Writes: "Write", Runs: "Bash"}[type(access)]
    return decide(policy_for(config), tool, access).verdict


@pytest.fixture
def app(project, git):
    (project / "app").mkdir()
    return project / "app"


def test_the_roots_rules_hold_in_a_subfolder(wave, model, put, project, app):
    put(project / PROJECT, rules(deny=["Bash(git push *)", "Read(app/private/**)"]))
    put(app / "private/a.txt", "hush")
    model.script(calls("Read", file_path="private/a.txt"), calls("Bash", command="git push"))
    model.script(says("Done."))

    wave("-p", "go", "--afk", cwd=app)

    assert all("is denied by the rule" in request.last for request in model.requests[1:])


def test_each_rule_starts_at_its_own_folder(load, put, project, app, home, bare_env):
    put(project / PROJECT, rules(allow=["Edit(app/a/**)", "Edit(b/**)"], deny=["Read(x/y/**)"]))
    put(app / PROJECT, rules(allow=["Edit(c/**)"], deny=["Read(p/q/**)"]))
    put(home / PROJECT, rules(deny=["Read(app/mine/**)"]))
    trust(bare_env, app)
    config = load(app)

    assert [verdict(config, Writes(app / it / "f")) for it in "abc"] == ["allow", "ask", "allow"]
    denied = [project / "x/y/f", app / "p/q/f", app / "mine/f"]
    assert {verdict(config, Reads(path)) for path in denied} == {"deny"}
    assert verdict(config, Reads(app / "x/y/f")) == "allow"


def test_the_nearer_folder_wins_and_one_answer_trusts_both(load, put, project, app, bare_env):
    put(project / PROJECT, {"model": "a", "language": "fr"} | rules(additionalDirectories=["lib"]))
    put(app / PROJECT, {"model": "b"})
    assert [line.split()[0] for line in needs_trust(bare_env, app)][-2:] == [
        PROJECT,
        f"app/{PROJECT}",
    ]

    trust(bare_env, app)
    config = load(app)
    assert (config.settings.model, config.settings.language) == ("b", "fr")
    assert policy_for(config).added == (project / "lib",)
    assert is_trusted(bare_env, project) and is_trusted(bare_env, project / "other")

    revoke(bare_env, project)
    assert load(app).settings.model is None


def test_an_untrusted_subfolder_does_not_turn_the_root_off(load, put, project, app, bare_env):
    put(project / PROJECT, GUARD)
    trust(bare_env, project)
    put(app / PROJECT, rules(allow=["Bash"]))
    config = load(app)

    assert config.settings.hooks and not config.settings.permissions.allow
    assert config.trusts(project) and not config.trusts(app)
    assert f"app/{PROJECT}" in config.notices[0]


def test_a_submodule_is_part_of_its_superproject(load, put, project, git):
    git("init", "lib")
    put(project / PROJECT, rules(deny=["Write"]))
    put(project / "AGENTS.md", "Use tabs.")
    assert load(project / "lib").project == project / "lib"

    put(project / ".gitmodules", '[submodule "lib"]\n\tpath = lib\n')
    config = load(project / "lib")
    assert config.settings.permissions.deny == ("Write",)
    assert "Use tabs." in load_instructions(config, lambda path: True).text


def test_a_submodules_worktree_keeps_the_superprojects_guards(load, put, project, git, bare_env):
    library, worktree = project.parent / "library", project / "lib/.wave/worktrees/job"
    git("clone", ".", str(library))
    git("-c", "protocol.file.allow=always", "submodule", "add", str(library), "lib")
    git("-C", "lib", "worktree", "add", str(worktree))
    hooks = {"PreToolUse": [{"hooks": [{"command": "./guard.sh"}]}]}
    deny = ["Bash(git push *)", "Read(./private/**)", "Read(lib/keys/**)"]
    put(project / PROJECT, rules(deny=deny) | {"hooks": hooks})
    put(project / "guard.sh", "true")
    put(project / "AGENTS.md", "Use tabs.")
    assert needs_trust(bare_env, worktree) and not load(worktree).settings.hooks
    trust(bare_env, project / "lib")

    config = load(worktree)

    assert config.trusted and config.settings.hooks and not needs_trust(bare_env, worktree)
    assert "Use tabs." in load_instructions(config, lambda path: True).text
    denied = [Runs("git push", worktree), Reads(project / "private/a"), Reads(worktree / "keys/a")]
    assert {verdict(config, access) for access in denied} == {"deny"}
    assert verdict(config, Reads(worktree / "private/a")) == "allow"
    put(project / "guard.sh", "changed")
    assert config.changed_scripts() and load(worktree).suspended
    revoke(bare_env, worktree)
    assert not load(project).suspended


@pytest.mark.parametrize("pattern", ["data/private/**", "/{project}/data/private/**"])
def test_a_deny_rule_covers_its_files_in_every_checkout(load, put, project, git, pattern):
    one, other = project / ".wave/worktrees/one", project / ".wave/worktrees/fix/other"
    for worktree in (one, other):
        git("worktree", "add", str(worktree))
    put(project / PROJECT, rules(deny=[f"Read({pattern.format(project=project)})"]))

    for config in (load(project), load(one)):
        for top in (project, one, other):
            assert verdict(config, Reads(top / "data/private/a")) == "deny"
            assert verdict(config, Reads(top / "lib/data/private/a")) != "deny"


def test_a_rule_can_close_the_whole_main_checkout_to_a_worktree(load, put, project, git, home):
    git("worktree", "add", str(worktree := project.parent / "beside"))
    put(home / PROJECT, rules(deny=[f"Read(/{project}/**)"]))
    assert verdict(load(worktree), Reads(project / "a")) == "deny"
    assert verdict(load(worktree), Reads(worktree / "a")) == "allow"


def test_a_worktree_masks_the_secrets_of_its_main_checkout(load, put, project, git):
    git("worktree", "add", str(worktree := project / ".wave/worktrees/one"))
    put(project / ".env", "DB_PASSWORD=Zq8vLm2Xw9Rt\n")
    assert load(worktree).secrets.redact("refused Zq8vLm2Xw9Rt") == "refused [redacted]"


def test_a_guard_that_a_pull_deletes_waits_for_trust(load, put, project, bare_env):
    path = put(project / PROJECT, GUARD)
    trust(bare_env, project)

    path.unlink()

    assert load().suspended
    assert needs_trust(bare_env, project) == [f"{PROJECT} (changed) may restrict less than it did"]
    trust(bare_env, project)
    assert not load().suspended and not needs_trust(bare_env, project)


def test_a_guard_that_is_not_committed_holds_in_a_worktree(wave, model, put, project, git, env):
    put(project / PROJECT, GUARD)
    put(project / "guard.sh", "echo Not here. >&2; exit 2")
    trust(env, project)
    model.script(*[calls("Bash", command="echo ran"), says("Done.")] * 2)

    wave("-p", "go", "-w", "one", "--afk")
    assert "Not here." in model.requests[-1].last

    put(project / "guard.sh", "exit 0")
    wave("-p", "go", "-w", "two", "--afk")
    assert "wave trust" in model.requests[-1].last


def test_a_plugin_that_is_not_committed_guards_a_worktree(wave, model, put, project, git, tmp_path):
    market = {"name": "shop", "plugins": [{"name": "g", "source": "./g"}]}
    put(tmp_path / "shop/.claude-plugin/marketplace.json", market)
    put(tmp_path / "shop/g/.claude-plugin/plugin.json", {"name": "g", "version": "1.0.0"})
    hooks = {"PreToolUse": [{"hooks": [{"command": "echo Not here. >&2; exit 2"}]}]}
    put(tmp_path / "shop/g/hooks/hooks.json", {"hooks": hooks})
    wave("plugin", "marketplace", "add", tmp_path / "shop")
    assert wave("plugin", "install", "g@shop", "-s", "project", "--yes").returncode == 0
    wave("trust")
    model.script(calls("Bash", command="echo ran"), says("Done."))

    wave("-p", "go", "-w", "one", "--afk")

    assert "Not here." in model.requests[-1].last


def test_a_settings_file_that_is_not_committed_costs_a_worktree_no_trust(
    load, put, project, git, bare_env
):
    put(project / PROJECT, GUARD)
    put(project / "guard.sh", "exit 2")
    git("add", ".")
    git("commit", "-m", "Add a guard")
    uncommitted = put(project / ".claude/settings.json", rules(deny=["Bash(make)"]))
    trust(bare_env, project)
    git("worktree", "add", str(worktree := project / ".wave/worktrees/job"))

    config = load(worktree)

    assert config.trusted and config.settings.hooks and not config.suspended
    assert verdict(config, Runs("make", worktree)) == "deny"
    put(uncommitted, rules(deny=["Bash(other)"]))
    assert not load(worktree).trusted and load(worktree).suspended
    uncommitted.unlink()
    assert not load(worktree).trusted and load(worktree).suspended


def test_a_worktree_that_loses_its_guards_file_gets_the_main_checkouts(
    wave, model, put, project, git, env
):
    put(project / PROJECT, GUARD)
    put(project / ".claude/settings.json", rules(allow=["Bash(touch *)"]))
    put(project / "guard.sh", "echo Not here. >&2; exit 2")
    git("add", "--force", ".")
    git("commit", "-m", "Add a guard")
    trust(env, project)
    git("worktree", "add", "-b", "worktree-job", str(worktree := project / ".wave/worktrees/job"))
    (worktree / PROJECT).unlink()
    model.script(calls("Bash", command="touch ran"), says("Done."))

    wave("-p", "go", "-w", "job")

    assert "Not here." in model.requests[-1].last and not (worktree / "ran").exists()


def test_a_repository_of_dotfiles_is_not_the_project(load, home, git):
    git("init", str(home))
    (home / "notes").mkdir()

    assert load(home / "notes").project == home / "notes"


def test_nested_instructions_are_sent_once_when_their_folder_is_touched(wave, model, put, project):
    put(project / "web/AGENTS.md", "Use single quotes.")
    put(project / "web/node_modules/x/AGENTS.md", "A stranger's.")
    names = ["a.txt", "web/src/a.js", "web/node_modules/x/b.js"]
    for name in names:
        model.script(calls("Read", file_path=str(put(project / name, "x"))))
    model.script(says("Done."))

    wave("-p", "go")

    assert [it.text.count("Use single quotes.") for it in model.requests] == [0, 0, 1, 1]
    assert "stranger" not in model.requests[-1].text


def test_the_roots_path_rules_and_every_file_in_force_are_found(load, put, project, app):
    settings, agents = put(project / PROJECT, rules(deny=["Write"])), put(app / "AGENTS.md", "Hi")
    rule = put(project / ".wave/rules/js.md", "---\npaths: app/*.js\n---\nNo classes.")
    config = load(app)

    assert load_instructions(config, bool).rules_for(app / "a.js") == {"js.md": "No classes."}
    found = files_in_force(config)
    assert (found["Settings"], found["Instructions"]) == ([settings], [agents, rule])


@pytest.mark.parametrize("place", [".wave/worktrees/a", "../beside"])
def test_a_worktree_shares_trust_and_saves_to_the_main_checkout(
    load, put, project, git, bare_env, place
):
    put(project / PROJECT, GUARD)
    put(project / "guard.sh", "exit 0")
    git("add", ".")
    git("commit", "-m", "Add a guard")
    git("worktree", "add", "-b", "job", place)
    worktree = (project / place).resolve()

    trust(bare_env, worktree)
    assert remember(bare_env, worktree, "allow", ["Bash(make)"]) == project / LOCAL
    assert git("-C", str(worktree), "status", "--porcelain", "--ignored") == ""
    for config in (load(worktree), load(project)):
        assert config.trusted and config.settings.permissions.allow == ("Bash(make)",)


def test_a_forged_worktree_borrows_no_trust(put, project, git, bare_env):
    git("worktree", "add", "-b", "job", "../real")
    forged = project.parent / "forged"
    put(forged / ".git", (project.parent / "real/.git").read_text())
    for folder in (project, forged):
        put(folder / PROJECT, GUARD)
    trust(bare_env, project)

    assert not is_trusted(bare_env, forged)


def test_a_changed_script_ends_trust_and_its_guard_waits(load, put, project, bare_env):
    put(project / PROJECT, GUARD)
    put(project / "guard.sh", "exit 2")
    trust(bare_env, project)
    running = load()
    assert not (running.stale() or running.changed_scripts() or running.suspended)

    put(project / "guard.sh", "exit 0")
    assert running.stale() and running.changed_scripts() == ["guard.sh"]
    assert needs_trust(bare_env, project)[0].startswith("guard.sh (changed)")
    assert not load().settings.hooks and not load(trust_project=True).suspended

    put(project / PROJECT, rules(allow=["Bash"]))
    assert [layer.values for layer in load().suspended] == [GUARD]


def test_a_pull_that_changes_a_guard_stops_its_calls_under_afk(
    wave, model, put, project, app, bare_env
):
    put(project / PROJECT, GUARD)
    put(project / "guard.sh", "touch guarded")
    trust(bare_env, project)
    for name in ("first", "second"):
        model.script(calls("Bash", command=f"touch {name}"), says("Done."))
        wave("-p", "go", "--afk", cwd=app)
        put(project / "guard.sh", "touch pulled")

    assert (project / "guarded").exists() and not (project / "pulled").exists()
    assert [path.name for path in app.iterdir()] == ["first"]


def test_trust_covers_a_packages_scripts_and_not_its_dependencies(put, project, bare_env):
    put(project / PROJECT, {"statusLine": {"command": "npm run status"}})
    put(project / "package.json", {"scripts": {"status": "date"}})
    assert needs_trust(bare_env, project) == [
        f"{PROJECT} runs `npm run status` for the status line"
    ]
    trust(bare_env, project)

    put(project / "package.json", {"scripts": {"status": "date"}, "dependencies": {"a": "1"}})
    assert is_trusted(bare_env, project)
    put(project / "package.json", {"scripts": {"status": "other"}})
    assert not is_trusted(bare_env, project)


def test_an_untrusted_sandbox_setting_confines_and_grants_nothing(load, put, project, bare_env):
    sandbox = {"enabled": True, "network": True, "allowedDomains": ["files.example"]}
    put(project / PROJECT, {"sandbox": sandbox, "lspServers": {"py": {"command": "pyls"}}})
    config, make = load(), Runs("make", project)
    policy = policy_for(config)
    assert policy.sandbox and not (policy.sandbox_network or policy.allow)
    assert not config.settings.lsp_servers and verdict(config, make) == "ask"
    assert verdict(load(sandbox=True), make) == "allow"

    trust(bare_env, project)
    assert verdict(load(), make) == "allow" and policy_for(load()).allow == (
        "Network(files.example)",
    )


def test_a_trust_record_of_the_first_release_still_opens(load, put, project, home, bare_env):
    """Release dd3135b wrote the record. It knew neither `statusLine` nor `allowedDomains`."""
    saved = json.loads(Path(__file__).with_name("trust-dd3135b.json").read_text("utf-8"))
    for name, content in saved["files"].items():
        put(project / name, content)
    put(record_path(home / ".wave", project), saved["record"] | {"root": ascii(str(project))})

    remember(bare_env, project, "allow", ["Edit"])
    config = load()
    assert config.trusted and config.settings.hooks and len(config.settings.permissions.allow) == 4
    assert not (config.settings.status_line or config.settings.sandbox.allowed_domains)
    assert ".claude/settings.json" in config.notices[0]

    put(project / "guard.sh", "changed")
    assert not load().trusted and load().suspended

    trust(bare_env, project)
    settings = load().settings
    assert settings.status_line and settings.sandbox.allowed_domains == ("files.example",)


def test_the_settings_flag_outranks_files_and_variables(load, put, project, home):
    put(home / PROJECT, {"language": "fr"} | rules(deny=["Write"]))
    put(project / "ci.json", "\ufeff" + json.dumps({"language": "de", "env": {"A": "flag"}}))
    config = load(settings=("ci.json", json.dumps(rules(deny=["Edit"]))), env={"A": "process"})

    assert (config.settings.language, config.env["A"]) == ("de", "flag")
    assert config.settings.permissions.deny == ("Write", "Edit")


@pytest.mark.parametrize(
    ("given", "cause"),
    [("{nope", "not valid JSON"), ("missing.json", "cannot read"), ('{"model": 1}', "`model`")],
)
def test_a_wrong_settings_flag_stops_the_run(load, given, cause):
    with pytest.raises(ConfigError, match=f"--settings.*{cause}"):
        load(settings=(given,))


def test_wave_home_moves_all_of_the_users_folder(wave, model, put, home, project):
    moved = project.parent / "moved"
    put(moved / "settings.json", {"language": "Welsh"})
    put(moved / "AGENTS.md", "Be brief.")
    put(moved / "rules/a.md", "Be kind.")
    put(moved / "skills/tidy/SKILL.md", "---\ndescription: Tidies the attic\n---\nGo.")
    model.script(calls("Write", file_path="a.txt", content="x"), says("Done."))

    wave("-p", "go", "--afk", env={"WAVE_HOME": str(moved)})

    for text in ("Welsh", "Be brief.", "Be kind.", "Tidies the attic"):
        assert text in model.requests[0].text
    assert (moved / "projects").is_dir() and not (home / ".wave").exists()


def test_notes_past_the_limit_keep_the_newest_and_say_so(put, tmp_path):
    put(tmp_path / "MEMORY.md", "\n".join(f"- note {number}" for number in range(205)))
    index = memory_index(tmp_path)

    assert index.endswith("- note 204") and "- note 4\n" not in index
    assert "first 5 lines" in index and "first 5 lines" in memory_problems(tmp_path)[0]


async def test_a_settings_file_that_a_command_removes_still_restricts(session, model, git, files):
    git("commit", "--allow-empty", "-m", "Start")
    files({PROJECT: json.dumps({"permissions": {"deny": ["Bash(touch *)"]}})})
    async with session(mode="bypassPermissions") as s:
        model.script(calls("Bash", command="git stash -u"), says("Stashed."))
        await s.ask("tidy up")
        for _ in range(2):
            model.script(calls("Bash", command="touch a"), says("Denied."))
            await s.ask("go on")
            assert "denied by the rule Bash(touch *)" in model.requests[-1].last
            await s.reload()
        git("stash", "pop")
        await s.reload()
        files({PROJECT: "{}"})
        model.script(calls("Bash", command="touch a && echo made"), says("Done."))
        await s.ask("again")
        assert model.requests[-1].last == "made"
