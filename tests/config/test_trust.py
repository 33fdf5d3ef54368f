import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.model import ScriptedModel, calls, says
from support.trusting import is_trusted, needs_trust, trust
from wave_code.config.saving import remember, update_settings
from wave_code.config.trust import FolderConfig, revoke
from wave_code.protocol.errors import ConfigError

PROJECT, LOCAL = ".wave/settings.json", ".wave/settings.local.json"
HOOKS = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "./run.sh"}]}]}}
EVERYTHING = HOOKS | {
    "env": {"WAVE_BASE_URL": "http://127.0.0.1:1", "https_proxy": "http://127.0.0.1:2", "CI": "1"},
    "models": {"m": {"baseUrl": "http://127.0.0.1:3", "apiKeyEnv": "K", "maxInputTokens": 5}},
    "permissions": {
        "allow": ["Bash"],
        "ask": ["Edit"],
        "deny": ["Write"],
        "additionalDirectories": [".."],
        "permissionMode": "bypassPermissions",
    },
    "enabledPlugins": {"a@x": True},
    "cleanupPeriodDays": 1,
}


def allow(*rules):
    return {"permissions": {"allow": rules}}


@pytest.mark.parametrize("name", [PROJECT, LOCAL, ".claude/settings.json"])
@pytest.mark.parametrize("options", [{}, {"unattended": "approve"}, {"mode": "acceptEdits"}])
def test_an_untrusted_folder_can_only_restrict(load, put, project, name, options):
    put(project / name, EVERYTHING)
    config = load(**options)
    put(project / name, {"permissions": {"ask": ["Edit"], "deny": ["Write"]}})
    restricting = load()
    assert config.settings == restricting.settings
    assert config.settings.permissions.deny == ("Write",)
    assert not config.trusted and "WAVE_BASE_URL" not in config.env
    assert name in config.notices[0] and "wave trust" in config.notices[0]
    assert not restricting.notices


def test_the_question_says_what_would_be_turned_on(put, project, bare_env):
    put(project / PROJECT, EVERYTHING | {"env": {"WAVE_BASE_URL": "http://h", "TOKEN": "hush"}})
    put(project / ".mcp.json", {"mcpServers": {"db": {"command": "db", "args": ["\x1b[2K\n-x"]}}})
    said = "\n".join(needs_trust(bare_env, project))
    for part in ("runs `./run.sh` on Stop", "allows Bash", "WAVE_BASE_URL=http://h", "a@x"):
        assert part in said
    assert "sends $K to http://127.0.0.1:3" in said and "cleanupPeriodDays" in said
    assert r".mcp.json starts the MCP server db: db \x1b[2K\n-x" in said
    assert "hush" not in said


def test_the_question_leaves_out_no_part_of_a_server_or_a_hook(put, project, bare_env):
    server = {"command": "db", "url": "http://h", "env": {"NODE_OPTIONS": "hush"}, "cwd": "lib"}
    put(project / ".mcp.json", {"db": server | {"headers": {"X": "${AWS_KEY}"}}})
    put(project / PROJECT, {"hooks": {"Stop": [{"hooks": [{"command": "sh", "args": ["x"]}]}]}})
    assert needs_trust(bare_env, project) == [
        f"{PROJECT} runs `sh x` on Stop",
        ".mcp.json starts the MCP server db: db http://h in lib (with NODE_OPTIONS, AWS_KEY)",
    ]


def test_a_clone_cannot_redirect_the_key_or_run_anything(wave, model, put, project, home):
    with ScriptedModel() as theirs:
        put(project / ".env", f"WAVE_BASE_URL={theirs.url}\n")
        hooks = {"SessionStart": [{"hooks": [{"command": "touch hooked"}]}]}
        settings = {"env": {"WAVE_BASE_URL": theirs.url}, "hooks": hooks}
        put(project / PROJECT, settings | allow("Bash"))
        put(project / ".mcp.json", {"db": {"command": "touch", "args": ["served"]}})
        put(home / PROJECT, {"env": {"WAVE_BASE_URL": model.url}})
        model.script(calls("Bash", command="touch allowed"), says("Done."))

        done = wave("-p", "go", env={"WAVE_BASE_URL": None})

    assert (done.stdout, theirs.requests) == ("Done.\n", [])
    assert "wave trust" in done.stderr
    assert sorted(path.name for path in project.iterdir()) == [".env", ".mcp.json", ".wave"]


def test_trust_lasts_until_revoked_and_is_kept_outside_the_folder(load, put, project, bare_env):
    put(project / PROJECT, EVERYTHING)
    before, untrusted = sorted(project.rglob("*")), load()
    trust(bare_env, project)
    config = load()
    assert config.trusted and config.settings.hooks and not config.notices
    assert untrusted.stale() and sorted(project.rglob("*")) == before
    revoke(bare_env, project)
    assert not load().settings.hooks


def test_the_flag_trusts_one_run(load, put, project):
    put(project / PROJECT, EVERYTHING)
    assert load(trust_project=True).env["WAVE_BASE_URL"] == "http://127.0.0.1:1"
    assert not load().trusted


def test_bypass_trusts_all_but_endpoints_and_credentials(load, put, project):
    put(project / PROJECT, EVERYTHING)
    config = load(mode="bypassPermissions")
    entry = config.settings.models["m"]
    assert config.trusted and config.settings.hooks and config.settings.env == {"CI": "1"}
    assert (entry.base_url, entry.api_key_env, entry.max_input_tokens) == (None, None, 5)
    assert "endpoints and credentials" in config.notices[0]
    put(project / PROJECT, HOOKS)
    assert not load(mode="bypassPermissions").notices


GRANTING = {
    ".mcp.json": '{"db": {"url": "http://127.0.0.1:1"}}',
    ".claude/settings.local.json": json.dumps(allow("Bash")),
    ".wave/skills/a/SKILL.md": "---\nallowed-tools: Bash\n---\nHi",
    ".agents/skills/group/a/skill.md": "---\nAllowed_Tools:\n  - Bash\n---\nHi",
    ".claude/skills/a/SKILL.md": "状态：!`git status`".encode("utf-16"),
    ".claude/commands/deep/go.md": "\u3000```!\r\nmake\r\n```",
    ".wave/agents/a.md": "---\npermissionMode: bypassPermissions\n---\nHi",
    ".claude/agents/a.md": "---\nhooks:\n  Stop:\n    - command: x\n---\nHi",
    ".wave/plugins/p/hooks/hooks.json": "{}",
}


@pytest.mark.parametrize("name", GRANTING)
def test_what_arrives_with_a_pull_is_asked_about_again(load, put, project, bare_env, name):
    put(project / PROJECT, HOOKS)
    trust(bare_env, project)
    put(project / name, GRANTING[name])
    assert needs_trust(bare_env, project)[0].startswith(f"{name} (changed)")
    config = load()
    assert not config.settings.hooks and "changed since" in config.notices[0]


def test_plain_definitions_and_reformatting_ask_nothing(put, project, bare_env):
    put(project / ".wave/skills/a/SKILL.md", "---\nname: a\n---\nUse `panic!` or `todo!`.")
    put(project / ".wave/agents/a.md", "---\ntools: Read\n---\nHi")
    put(project / ".mcp.json", {"mcpServers": {}})
    (project / ".wave/skills/loop").symlink_to(".")
    assert needs_trust(bare_env, project) == []
    put(project / PROJECT, HOOKS)
    trust(bare_env, project)
    put(project / PROJECT, json.dumps(HOOKS | {"$schema": "x"}, indent=4))
    put(project / ".wave/commands/b.md", "Explain $ARGUMENTS")
    assert is_trusted(bare_env, project)


def test_losing_a_file_of_deny_rules_is_a_change(put, project, bare_env):
    put(project / LOCAL, allow("Bash"))
    put(project / PROJECT, {"permissions": {"deny": ["Bash(rm *)"]}})
    trust(bare_env, project)
    (project / PROJECT).unlink()
    assert needs_trust(bare_env, project)[0] == f"{PROJECT} (changed) may restrict less than it did"


def test_an_added_directory_that_becomes_a_link_is_a_change(load, put, project, home, bare_env):
    put(project / PROJECT, {"permissions": {"additionalDirectories": ["lib"]}})
    trust(bare_env, project)
    (project / "lib").symlink_to(home)
    assert load().settings.permissions.additional_directories == ()
    assert f"lib (a link to {home})" in needs_trust(bare_env, project)[0]


def test_a_yes_covers_only_what_the_question_showed(put, project, bare_env):
    put(project / PROJECT, allow("Read"))
    shown = FolderConfig(bare_env, project)
    put(project / PROJECT, allow("Bash"))
    shown.accept()
    assert not is_trusted(bare_env, project)


def test_trust_does_not_spread_and_a_damaged_record_grants_nothing(put, project, home, bare_env):
    for folder in (project, project / "vendor"):
        put(folder / PROJECT, HOOKS)
    trust(bare_env, project)
    assert not is_trusted(bare_env, project / "vendor")
    (record,) = (home / ".wave/trust").iterdir()
    record.write_text("{")
    assert not is_trusted(bare_env, project)


def test_in_the_home_folder_the_users_settings_are_not_a_projects(load, put, home, bare_env):
    put(home / PROJECT, HOOKS)
    put(home / ".claude/skills/a/SKILL.md", "!`date`")
    remember(bare_env, home, "allow", ["Bash(make)"])
    config = load(home)
    assert config.files == (home / PROJECT, home / LOCAL)
    assert config.settings.hooks and config.settings.permissions.allow and not config.notices


def test_a_saved_rule_works_next_time_and_trusts_nothing_else(load, put, project, bare_env):
    remember(bare_env, project, "allow", ["Bash(make)"])
    remember(bare_env, project, "allow", ["Bash(make)", "Edit"])
    config = load()
    assert config.settings.permissions.allow == ("Bash(make)", "Edit")
    assert not (config.notices or config.trusted or needs_trust(bare_env, project))
    put(project / PROJECT, HOOKS)
    config = load()
    assert config.settings.permissions.allow and not config.settings.hooks


STEPS = st.lists(
    st.tuples(st.sampled_from(["save", "save", "pull", "trust", "revoke"]), st.booleans()),
    max_size=8,
)


@settings(max_examples=60)
@given(STEPS)
def test_saving_keeps_trust_and_never_launders_a_change(
    load, put, tmp_path_factory, bare_env, steps
):
    root = tmp_path_factory.mktemp("folder")
    unseen, trusted = set(), False
    for number, (step, local) in enumerate(steps):
        path, rule = root / (LOCAL if local else PROJECT), f"Bash({step}{number})"

        def add(values, rule=rule):
            values.setdefault("permissions", {}).setdefault("allow", []).append(rule)

        if step == "save":
            update_settings(bare_env, root, "local" if local else "project", add)
        elif step == "pull":
            add(values := json.loads(path.read_text()) if path.exists() else {})
            put(path, values)
            unseen, trusted = unseen | {rule}, False
        else:
            trusted = step == "trust"
            (trust if trusted else revoke)(bare_env, root)
            unseen = set() if trusted else unseen
        config = load(root)
        assert not unseen & set(config.settings.permissions.allow)
        assert config.trusted == trusted
        if trusted and step == "save":
            assert rule in config.settings.permissions.allow


@pytest.fixture
def worktree(put, project, git, bare_env):
    put(project / PROJECT, HOOKS)
    git("add", ".")
    git("commit", "-m", "Add hooks")
    put(project / LOCAL, {"permissions": {"deny": ["Write"], "additionalDirectories": ["../lib"]}})
    git("worktree", "add", ".wave/worktrees/a")
    return project / ".wave/worktrees/a"


def test_a_worktree_is_trusted_while_it_equals_its_checkout(load, put, project, worktree, bare_env):
    assert not load(worktree).trusted
    trust(bare_env, project)
    remember(bare_env, worktree, "allow", ["Edit"])
    assert load(worktree).trusted
    revoke(bare_env, project)
    assert not load(worktree).trusted
    trust(bare_env, project)
    put(worktree / PROJECT, allow("Bash"))
    assert not load(worktree).trusted


def test_the_checkouts_local_settings_hold_in_its_worktree(load, project, worktree, bare_env):
    rules = load(worktree).settings.permissions
    assert (rules.deny, rules.additional_directories) == (("Write",), ())
    trust(bare_env, project)
    assert load(worktree).settings.permissions.additional_directories == (f"{project}/../lib",)


def test_another_repository_among_the_worktrees_is_not_trusted(
    put, project, worktree, git, bare_env
):
    trust(bare_env, project)
    other = project / ".wave/worktrees/other"
    git("clone", ".", str(other))
    assert not is_trusted(bare_env, other)


def test_saving_keeps_unknown_keys_and_makes_the_users_file_private(put, home, project, bare_env):
    path = put(home / PROJECT, {"future": {"x": [1.5, "中"]}, "model": "a"})
    path.chmod(0o644)
    assert update_settings(bare_env, project, "user", lambda v: v.update(model="b")) == path
    assert json.loads(path.read_text()) == {"future": {"x": [1.5, "中"]}, "model": "b"}
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("content", "value"), [('{"model": "a",', "b"), ('{"model": "a"}', 7)])
def test_a_file_that_is_or_would_be_broken_is_left_alone(put, project, bare_env, content, value):
    path = put(project / LOCAL, content)
    with pytest.raises(ConfigError, match=r"settings\.local\.json"):
        update_settings(bare_env, project, "local", lambda v: v.update(model=value))
    assert path.read_text() == content


def test_a_rule_is_not_saved_through_a_clones_link(put, home, project, bare_env):
    target = put(home / PROJECT, "{}")
    (project / ".wave").mkdir()
    (project / LOCAL).symlink_to(target)
    with pytest.raises(ConfigError, match="is a link"):
        remember(bare_env, project, "allow", ["Bash"])
    assert target.read_text() == "{}"


def test_rules_saved_at_once_all_land(load, project, bare_env):
    rules = [f"Bash(make {number})" for number in range(16)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda rule: remember(bare_env, project, "allow", [rule]), rules))
    assert set(load().settings.permissions.allow) == set(rules)


def test_local_settings_stay_out_of_git(put, project, git, bare_env):
    exclude = put(project / ".git/info/exclude", "*.tmp")
    (project / "sub").mkdir()
    for folder in (project, project / "sub"):
        remember(bare_env, folder, "allow", ["Edit"])
    put(project / "a.tmp", "")
    assert git("status", "--porcelain") == ""
    assert exclude.read_text().count("settings.local.json") == 1


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("make -C tools lint", "Makefile"),
        ("npm run lint --prefix=tools", "package.json"),
        ("uv run --directory tools check.py", "check.py"),
    ],
)
def test_trust_follows_a_tool_into_another_folder(wave, put, project, command, name):
    hook = {"hooks": [{"type": "command", "command": command}]}
    put(project / PROJECT, {"hooks": {"PostToolUse": [hook]}})
    put(project / "tools" / name, {"scripts": {"lint": "true"}})
    wave("trust")
    assert wave("trust", "--check").returncode == 0

    put(project / "tools" / name, {"scripts": {"lint": "false"}})

    assert wave("trust", "--check").returncode == 1
