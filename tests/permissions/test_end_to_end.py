"""Permissions through the `wave` command."""

import json
import sys

import pytest

from support.model import call, calls, calls_many, says
from support.needs import needs_sandbox
from wave_code.commands.permissions import permissions
from wave_code.config import secret_search
from wave_code.protocol.errors import WaveError


def shell(*commands):
    return calls_many(*(call("Bash", command=command) for command in commands))


def test_check_explains_each_part_and_runs_nothing(wave, repository):
    done = wave("permissions", "check", "git status && cargo build --release; touch x")

    assert done.returncode == 3
    assert done.stdout == (
        "ask (default mode)\n"
        "  allow  git status\n"
        "         It only reads.\n"
        "  ask    cargo build --release\n"
        "         cargo is not known to be read-only.\n"
        "  ask    touch x\n"
        "         touch is not known to be read-only.\n"
        "Always allowing it would save: Bash(cargo build *), Bash(touch x)\n"
    )
    assert not (repository / "x").exists()


def test_check_uses_settings_and_flags_and_needs_no_model(wave, files):
    files({".wave/settings.json": json.dumps({"permissions": {"deny": ["Bash(git push*)"]}})})
    no_model = {"WAVE_MODEL": None, "WAVE_API_KEY": None, "WAVE_BASE_URL": None}

    denied = wave("permissions", "check", "ls; git -C . push \x1b[2J", env=no_model)
    allowed = wave("permissions", "check", "make", "--allowed-tools", "Bash(make *)")

    assert (denied.returncode, allowed.returncode) == (4, 0)
    assert "denied by the rule Bash(git push*)" in denied.stdout
    assert "\x1b" not in denied.stdout


def test_a_malformed_rule_stops_the_run_and_names_its_file(wave, model, files, home):
    files({home / ".wave/settings.json": json.dumps({"permissions": {"deny": ["Bash(rm *"]}})})

    done = wave("-p", "hi")

    assert done.returncode == 1
    assert f"{home}/.wave/settings.json: permissions.deny: the rule 'Bash(rm *'" in done.stderr
    assert model.requests == []


def test_a_folder_to_add_must_exist(wave):
    done = wave("-p", "hi", "--add-dir", "../missing")

    assert done.returncode == 1
    assert "missing does not exist" in done.stderr


def test_dont_ask_runs_what_reads_and_nothing_that_only_looks_so(wave, model, repository, git):
    changing = [
        *["git tag v1", "git remote add a b", "git diff --output=x", "git branch -D old"],
        *["ls\ntouch x", 'echo "$(touch x)"', "env touch x", "sort -o x README.md", "echo > x"],
        *["awk 'BEGIN{system(\"touch x\")}'", "sed --in-place s/foo/x/ README.md"],
        *["sed -n 'w x' README.md", "find . -name b.py -delete", "__wave_note=x; cd src"],
    ]
    state = git("status", "--short"), git("for-each-ref"), git("remote")
    model.script(shell("git log --oneline | head -1", *changing), says("Done."))

    assert wave("-p", "go", "--permission-mode", "dontAsk").returncode == 0

    first, *rest = model.requests[-1].results
    assert "Add files" in first
    assert ["Permission denied" in result for result in rest] == [True] * len(changing)
    assert (git("status", "--short"), git("for-each-ref"), git("remote")) == state


@pytest.mark.parametrize(
    "flags", [[], ["--dangerously-skip-permissions", "--disallowed-tools", "Read(.env)"]]
)
def test_a_secret_reaches_the_model_by_no_tool(wave, model, repository, flags):
    (repository / ".gitignore").unlink()
    model.script(
        calls_many(
            call("Read", file_path=".env"),
            call("Grep", pattern="API_TOKEN", output_mode="content"),
            call("Grep", pattern="API_TOKEN", path=".env", output_mode="content"),
            call("Bash", command="cat .env"),
            call("Bash", command="grep -r API_TOKEN ."),
            call("Edit", file_path=".env", old_string="API", new_string="X"),
        ),
        says("Done."),
    )

    done = wave("-p", "Look at @.env", *flags)

    assert any(".env.example" in result for result in model.requests[-1].results)
    assert "hunter2" not in model.requests[-1].text + done.stdout + done.stderr


def test_plan_mode_refuses_writes_by_tool_shell_and_subagent(wave, model, project):
    writes = [call("Write", file_path="a", content="x"), call("Bash", command="touch b")]
    agent = call("Agent", description="Write", prompt="Write c", subagent_type="general-purpose")
    model.script(calls_many(*writes, agent), shell("touch c"), says("Refused."), says("Done."))

    wave("-p", "go", "--permission-mode", "plan", "--allowed-tools", "Write,Bash")

    assert "Plan mode" in model.requests[2].results[0]
    assert list(project.iterdir()) == []


def test_an_added_folder_is_in_the_system_prompt_and_can_be_read(wave, model, repository):
    model.script(calls("Read", file_path="../outside/note.txt"), says("Done."))

    wave("-p", "go", "--add-dir", "../outside")

    assert str(repository.parent / "outside") in model.requests[0].text
    assert "private-note" in model.requests[-1].last


def test_the_flag_that_a_denial_names_allows_the_call(wave, model, project):
    model.script(shell("touch made"), says("Denied."), shell("touch made"), says("Done."))

    assert "--allowed-tools 'Bash(touch made)'" in wave("-p", "go").stderr
    assert not (project / "made").exists()
    wave("-p", "go", "--allowed-tools", "Bash(touch made)")
    assert (project / "made").exists()


@needs_sandbox
def test_sandboxed_commands_run_unasked_inside_their_walls(wave, model, repository, files):
    files({"show": "cat .env"})
    commands = ["touch made escape/x", "sh show", "cat .env", "cd src", "pwd"]
    model.script(shell(*commands), says("Done."))

    assert wave("-p", "go", "--sandbox").returncode == 0

    assert (repository / "made").exists() and not (repository / "escape/x").exists()
    assert "hunter2" not in model.requests[-1].text
    assert str(repository / "src") in model.requests[-1].results[-1]


@needs_sandbox
def test_an_approved_command_reads_its_secret_in_the_sandbox(wave, model, repository):
    model.script(shell("cat .env"), says("Done."))

    wave("-p", "go", "--sandbox", "--afk")

    assert model.requests[-1].last == "API_TOKEN=[redacted]"


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
def test_a_missing_sandbox_stops_the_run(wave, model, env):
    done = wave("-p", "go", "--sandbox", env={"PATH": env["PATH"].split(":")[0]})

    assert done.returncode == 1
    assert "apt install bubblewrap" in done.stderr
    assert model.requests == []


@pytest.mark.skipif(sys.platform != "linux", reason="/proc is Linux's")
def test_a_command_finds_no_key_in_waves_own_environment(wave, model, project, env):
    model.script(shell("cat /proc/$PPID/environ > seen"), says("Done."))

    wave("-p", "go", "--permission-mode", "bypassPermissions")

    seen = (project / "seen").read_text()
    assert "WAVE_MODEL=scripted" in seen
    assert env["WAVE_API_KEY"] not in seen


def test_a_key_that_git_once_tracked_reaches_neither_the_model_nor_a_file(
    wave, model, git, files, home
):
    files({".env": "LICENCE=old-made-up-value\n", "long.txt": "a line\n" * 10_000})
    git("add", ".")
    git("commit", "-m", "Add settings")
    git("rm", "--cached", ".env")
    files({".env": "PORT=80\n"})
    model.script(shell("git diff --cached", "git show", "git log -p"), says("Done."))

    wave("-p", "go")

    assert all("left out" in result for result in model.requests[-1].results)
    assert "old-made-up" not in model.requests[-1].text
    logs = [*(home / ".wave").rglob("*.log"), *(home / ".wave").rglob("*.jsonl")]
    assert logs and not any(b"old-made-up" in path.read_bytes() for path in logs)


def test_a_module_is_renamed_unasked_in_accept_edits(wave, model, repository):
    command = "git mv src/a.py src/core.py && sed -i.bak s/a/core/ src/b.py && rm src/b.py.bak"
    model.script(shell(*command.split(" && ")), says("Done."))

    wave("-p", "go", "--permission-mode", "acceptEdits")

    assert sorted(path.name for path in (repository / "src").iterdir()) == ["b.py", "core.py"]
    assert (repository / "src/b.py").read_text() == "import core\n"


async def test_permissions_removes_a_rule_from_the_session_and_its_file(session, files, project):
    rules = {"permissions": {"deny": ["Bash(make *)", "Write"]}, "future": 1}
    files({".wave/settings.local.json": json.dumps(rules)})
    async with session(allowed_tools=("Edit",)) as running:
        listed = await permissions(running, "")
        (row,) = (row for row in listed.rows if row.label == "Bash(make *)")
        shown = await permissions(running, row.command.removeprefix("/permissions "))
        await permissions(running, shown.rows[-1].command.removeprefix("/permissions "))

        assert running.policy.deny == ("Write",)
        for rule, why in {"Edit": "from a flag", "Read": "no rule", "": "Name the rule"}.items():
            with pytest.raises(WaveError, match=why):
                await permissions(running, f"remove {rule}")
    saved = json.loads((project / ".wave/settings.local.json").read_text())
    assert saved == {"permissions": {"deny": ["Write"]}, "future": 1}


@pytest.mark.parametrize("is_added", [False, True])
async def test_a_search_beyond_the_secrets_that_were_learnt_needs_approval(
    session, model, project, tmp_path, monkeypatch, is_added
):
    monkeypatch.setattr(secret_search, "MAX_ENTRIES", 2)
    top = tmp_path / "added" if is_added else project
    (deep := top / "svc/api/conf/more").mkdir(parents=True)
    (deep / ".env").write_text("DB_PASSWORD=plum-Orchard-7731x\n")
    model.script(calls("Bash", command=f"grep -r DB_ {top}/svc"), says("Done."))
    async with session(unattended="deny", add_dirs=(str(top),)) as s:
        await s.ask("Look.")
    assert "Permission denied" in model.requests[-1].last
    assert "plum" not in model.requests[-1].text


def test_a_denial_does_not_repeat_a_secret(wave, model, project):
    (project / "api").mkdir()
    (project / "api/.env").write_text("DB_PASSWORD=plum-Orchard-7731x\n")
    model.script(calls("Bash", command="mysql -p plum-Orchard-7731x"), says("Denied."))
    denials = [line for line in wave("-p", "go").stderr.splitlines() if line.startswith("Denied")]
    assert len(denials) == 2
    assert "plum" not in "".join(denials)
