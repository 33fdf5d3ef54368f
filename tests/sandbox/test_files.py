"""What sandboxed commands can read and write, under the real bubblewrap."""

import asyncio
import os
import socket
import subprocess

import pytest

from support.needs import needs_sandbox
from support.processes import pid_in, until
from wave_code.checkpoints.recorder import Checkpoints
from wave_code.sandbox import home as home_folder
from wave_code.sandbox import new_paths
from wave_code.sandbox.confinement import confine
from wave_code.sandbox.stores import empty_unused_stores, take_store
from wave_code.system.coverage import MAX_FILE_BYTES, Coverage

pytestmark = needs_sandbox


async def test_a_command_writes_to_the_project_and_nowhere_else(sandboxed, repository, home):
    outside = repository.parent / "outside"
    outside.mkdir()
    (repository / "link").symlink_to(outside)
    run = await sandboxed()

    await run.text("touch new && mkdir sub && cd sub")
    result = await run("touch ../../sibling ../link/a ~/b")

    assert (repository / "new").exists() and run.session.workspace.cwd == repository / "sub"
    assert not (repository.parent / "sibling").exists() and not (home / "b").exists()
    assert list(outside.iterdir()) == [] and run.asked == []
    assert "dangerouslyDisableSandbox" in result.text


async def test_commands_and_the_file_tools_share_one_temporary_folder(sandboxed):
    run, name = await sandboxed(), f"/tmp/{os.urandom(8).hex()}"

    await run.text(f"echo from-bash > {name}")
    assert "from-bash" in (await run.call("Read", file_path=name)).text
    await run.call("Write", file_path=f"{name}.sh", content="echo from-write")
    assert await run.text(f"sh {name}.sh") == "from-write"
    assert not os.path.exists(name) and run.asked == []


async def test_the_home_folder_shows_only_toolchains(sandboxed, files, home, env):
    private = [".pgpass", ".codex/auth.json", "Documents/tax.txt", ".cache/browser/cookies"]
    private += [".ssh/id_rsa", ".cargo/credentials.toml", ".local/share/keyring", ".wave/mcp-token"]
    files({home / name: "private-text" for name in private})
    files({home / ".nvm/nvm.sh": "nvm\n", home / "tool/bin/x": "x\n", home / "tool/lib/y": "y\n"})
    files({"show": "".join(f"cat ~/{name}\n" for name in private)})
    run = await sandboxed(env=env | {"PATH": f"{env['PATH']}:{home}/tool/bin:{home}/.local/bin"})

    result = await run("sh show")

    assert "private-text" not in result.text and "home folder is hidden" in result.text
    assert await run.text("cat ~/.nvm/nvm.sh ~/tool/bin/x ~/tool/lib/y") == "nvm\nx\ny"
    assert (await run("echo >> ~/.nvm/nvm.sh")).is_error


async def test_an_allow_rule_opens_a_folder_at_home(sandboxed, files, home):
    files({home / "data/a": "a\n", home / "other/b": "b\n"})
    run = await sandboxed(allowed_tools=["Read(~/data/**)"])

    assert await run.text("cat ~/data/a; ls ~") == "a\ndata\ngo"


async def test_caches_can_be_written_and_the_real_ones_stay_as_they_are(sandboxed, files, home):
    files({home / ".cache/pip/wheel": "real\n", home / ".cargo/registry/crate": "real\n"})
    run = await sandboxed()

    assert await run.text("cat ~/.cache/pip/wheel ~/.cargo/registry/crate") == "real\nreal"
    await run.text("echo poison | tee ~/.cache/pip/wheel ~/.npm/new; rm ~/.cargo/registry/crate")

    assert await run.text("cat ~/.cache/pip/wheel ~/.npm/new") == "poison\npoison"
    assert (home / ".cache/pip/wheel").read_text() == "real\n"
    assert (home / ".cargo/registry/crate").exists() and not (home / ".npm").exists()


async def test_package_managers_get_their_mirrors_without_credentials(sandboxed, files, home):
    npmrc = "registry=https://npm.example.com/\n//npm.example.com/:_authToken=abc\n"
    files({home / ".npmrc": npmrc, "show": "rev ~/.npmrc | rev"})
    run = await sandboxed()

    assert await run.text("sh show") == "registry=https://npm.example.com/"


async def test_secrets_are_hidden_and_the_model_is_told(sandboxed, repository, files, git, model):
    files({".env": "PORT=1234\n", "fixture.key": "public\n", "show": "cat .env fixture.key"})
    git("add", "fixture.key")
    run = await sandboxed()

    result = await run("sh show")
    assert "1234" not in result.text and "public" in result.text
    assert "Commands cannot read .env, so programs do not load them" in result.text
    assert "Commands run in a sandbox" in model.requests[0].raw.decode()

    run.answer = True
    assert "PORT" in await run.text("cat .env")
    assert len(run.asked) == 1


async def test_a_secret_that_appears_later_is_hidden_unless_a_command_made_it(sandboxed, files):
    files({"a/b/show": "cat a/b/.env test.key"})
    run = await sandboxed()
    await run.text("python -c \"open('test' + '.key', 'w').write('generated')\"")
    await asyncio.sleep(0.02)
    files({"a/b/.env": "PORT=1234\n"})

    result = await run("sh a/b/show")

    assert "generated" in result.text and "1234" not in result.text


async def test_deny_rules_hold_for_any_program(sandboxed, repository, files, home):
    files({"show": "cat src/a.py ~/.nvm/a; echo x > README.md", home / ".nvm/a": "note"})
    run = await sandboxed(disallowed_tools=["Read(src/**)", "Read(~/.nvm/**)", "Edit(README.md)"])

    result = await run("sh show")

    assert "a = 1" not in result.text and "note" not in result.text
    assert (repository / "README.md").read_text() == "# Sample\n"


async def test_hooks_and_configuration_cannot_be_changed(sandboxed, repository, git, files):
    files({".wave/settings.json": "{}", ".husky/_/h": "", "app/.claude/a": ""})
    git("config", "core.hooksPath", ".husky/_")
    git("init", "services/api")
    config = (repository / ".git/config").read_text()
    run = await sandboxed()

    for command in (
        *["echo x > .git/hooks/pre-commit", "git config core.fsmonitor x", "mv .git/hooks x"],
        *["mv .git x", "echo x > .wave/settings.json", "touch .wave/settings.local.json"],
        *["rm -r .wave", "echo x > .mcp.json", "mkdir .claude", "echo x > .git/commondir"],
        *["touch .husky/pre-commit", "ln .wave/settings.json x && echo x > x"],
        *["touch services/api/.git/hooks/pre-commit", "mv services/api moved", "rm app/.claude/a"],
    ):
        files({"try": command})
        assert (await run("sh try")).is_error, command

    assert (repository / ".wave/settings.json").read_text() == "{}"
    assert (repository / ".git/config").read_text() == config
    made = [".git/hooks/pre-commit", ".git/commondir", ".mcp.json", ".claude", ".husky/pre-commit"]
    assert [name for name in made if (repository / name).exists()] == []


async def test_a_file_that_rewind_does_not_hold_cannot_be_destroyed(sandboxed, repository):
    with (repository / "large.db").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    run = await sandboxed()

    result = await run("git clean -fdx; : > large.db")

    assert (repository / "large.db").stat().st_size > MAX_FILE_BYTES
    assert "rewind could not restore" in result.text


async def test_without_a_snapshot_a_command_asks(sandboxed, repository, monkeypatch):
    async def no_snapshot(self, *arguments):
        return Coverage(repository, failure="the disk is full")

    monkeypatch.setattr(Checkpoints, "before_write", no_snapshot)
    run = await sandboxed()

    assert await run.text("ls src") == "a.py"
    assert (await run("rm -rf src")).is_error
    assert len(run.asked) == 1 and (repository / "src/a.py").exists()


async def test_an_added_folder_changes_only_with_approval(sandboxed, repository, files):
    files({"../library/a": "kept", "wipe": "rm ../library/a"})
    run = await sandboxed(add_dirs=[str(repository.parent / "library")])

    assert (await run("sh wipe")).is_error and run.asked == []
    run.answer = True
    await run.text("touch ../library/b")

    assert len(run.asked) == 1
    assert sorted(os.listdir(repository.parent / "library")) == ["a", "b"]


async def test_a_command_leaves_the_sandbox_only_with_approval(sandboxed, home):
    run = await sandboxed()
    assert (await run("touch ~/a", dangerouslyDisableSandbox=True)).denied
    run.answer = True
    await run.text("touch ~/b", dangerouslyDisableSandbox=True)
    assert "outside the sandbox" in run.asked[0].reason

    away = await sandboxed(unattended="approve", mode="bypassPermissions")
    assert (await away("touch ~/c", dangerouslyDisableSandbox=True)).denied
    assert [name for name in "abc" if (home / name).exists()] == ["b"]


async def test_another_programs_socket_cannot_be_reached(sandboxed, project):
    connect = "python -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"s\")'"
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.bind(str(project / "s"))
        except OSError:
            pytest.skip("the temporary folder's path is too long for a socket")
        server.listen()
        run = await sandboxed({"sandbox": {"network": True}})

        assert "Refused" in (await run(connect)).text


async def test_roots_sandbox_starts_beside_another_users_socket(sandboxed, project):
    if os.geteuid() != 0:
        pytest.skip("only root can see into another user's folder")
    (theirs := project / "o").mkdir(0o700)
    os.chown(theirs, 65534, 65534)
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.bind(str(theirs / "s"))
        except OSError:
            pytest.skip("the temporary folder's path is too long for a socket")
        run = await sandboxed()

        assert await run.text("echo started") == "started"


async def test_a_language_server_reads_the_project_and_changes_nothing(
    sandboxed, repository, files
):
    files({".env": "PORT=1234\n"})
    session = (await sandboxed()).session
    script = "cat src/a.py .env; touch new; touch /tmp/a && echo temporary"
    workspace = session.workspace

    argv, env = confine(
        ["sh", "-c", script], session.policy, repository, workspace.env, workspace.scratch
    )

    assert subprocess.run(argv, env=env, capture_output=True).stdout == b"a = 1\ntemporary\n"
    assert not (repository / "new").exists()


async def test_the_command_switches_the_sandbox(sandboxed, home):
    run = await sandboxed(sandbox=False, mode="bypassPermissions")

    await run.session.send("/sandbox on --save")
    assert (await run("touch ~/a")).is_error
    assert '"enabled": true' in (home / ".wave/settings.json").read_text()
    assert [row.current for row in (await run.session.send("/sandbox")).rows] == [True, False]
    await run.session.send("/sandbox off")
    await run.text("touch ~/a")


async def test_started_at_home_it_still_hides_the_private_folders(sandboxed, files, home):
    files({home / ".config/tool/token": "private-text", home / ".nvm/a": "toolchain"})
    files({home / "show": "cat .config/tool/token .nvm/a; touch .nvm/b new"})
    run = await sandboxed(cwd=home)
    run.answer = True

    result = await run("sh show")

    assert "private-text" not in result.text and "toolchain" in result.text.split("[")[0]
    assert (home / "new").exists() and not (home / ".nvm/b").exists()


@pytest.mark.parametrize(
    "command", ["git clean -fdx", "git stash clear; git branch -D wip", "find . -delete"]
)
async def test_rewind_brings_back_what_ran_unasked(sandboxed, repository, files, git, command):
    git("branch", "wip", git("commit-tree", "-m", "Only here", "HEAD^{tree}"))
    files({"README.md": "stashed"})
    git("stash")
    files({"local.db": "rows", ".env": "A=1", "draft.txt": "draft"})
    run = await sandboxed()

    await run(command)
    await run.session.send("/undo")

    assert run.asked == []
    assert git("log", "-1", "--format=%s", "wip") == "Only here"
    assert git("show", "stash:README.md") == "stashed"
    kept = [(repository / name).read_text() for name in ("local.db", ".env", "draft.txt")]
    assert kept == ["rows", "A=1", "draft"]


async def test_a_stopped_job_is_reviewed_but_not_blamed_for_the_user(sandboxed, repository, files):
    files({"job": "touch .mcp.json; echo $$ > pid; sleep 600"})
    run = await sandboxed()
    await run("sleep 600", run_in_background=True)
    await run.session.shell("mkdir .claude")
    await run("sh job", run_in_background=True)
    await asyncio.to_thread(pid_in, repository / "pid")

    await run.session.jobs.stop_all()

    assert (repository / ".claude").exists() and not (repository / ".mcp.json").exists()


async def test_variables_from_a_hook_reach_commands(sandboxed, files, home):
    files({home / "tools/greet": "#!/bin/sh\necho $WORD"})
    (home / "tools/greet").chmod(0o755)
    exports = """echo 'export WORD=hello PATH="$PATH:$HOME/tools"' >> "$CLAUDE_ENV_FILE" """
    run = await sandboxed(
        {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": exports}]}]}}
    )

    assert await run.text("greet") == "hello"


@pytest.mark.parametrize("wanted", [True, False])
async def test_the_user_decides_on_a_folder_that_appears_during_jobs(
    sandboxed, repository, files, monkeypatch, wanted
):
    monkeypatch.setattr(new_paths, "_FOLLOW_SECONDS", 0.01)
    run = await sandboxed()
    run.answer = wanted
    await run("sleep 600", run_in_background=True)
    await run("sleep 600 &")

    (repository / "draft").mkdir()
    files({"draft/settings.json": "{}"})
    (repository / "draft").rename(repository / ".vscode")
    await asyncio.to_thread(until, lambda: run.asked)
    await run.text("true")
    await run.session.jobs.stop_all()

    assert [request.label for request in run.asked] == [".vscode"]
    [kept] = repository.glob(".vscode*/settings.json")
    assert (kept.parent.name == ".vscode") == wanted


async def test_only_a_person_can_keep_what_a_command_may_not_create(sandboxed, repository, files):
    files({"scaffold": "mkdir .vscode"})
    away = await sandboxed(unattended="approve", mode="bypassPermissions")
    assert (await away("sh scaffold")).is_error and not (repository / ".vscode").exists()

    run = await sandboxed()
    run.answer = True
    await run.text("sh scaffold")
    assert len(run.asked) == 1 and (repository / ".vscode").exists()


async def test_commands_get_only_the_credentials_that_the_settings_name(sandboxed, env):
    token = "q7Zr2LmX9vTb4KpW8sYd"
    mirror = f"https://me:{token}@mirror.example/simple"
    given = {"GH_TOKEN": token, "NPM_TOKEN": token, "PIP_INDEX_URL": mirror, "MAX_TOKENS": "4096"}
    settings = {"sandbox": {"allowedVariables": ["NPM_TOKEN"]}, "env": {"DB_PASSWORD": token}}
    run = await sandboxed(settings, env=env | given)

    result = await run("echo ${#GH_TOKEN} ${#NPM_TOKEN} ${#DB_PASSWORD} $MAX_TOKENS $PIP_INDEX_URL")

    assert result.text.startswith("0 20 20 4096 https://mirror.example/simple\n")
    assert "credentials in GH_TOKEN, PIP_INDEX_URL." in result.text


async def test_an_allow_rule_opens_a_folder_that_is_too_large_to_save(sandboxed, repository, files):
    files({".gitignore": "build\n", "build/Makefile": "", "link": "echo >> build/part0"})
    for number in range(3):
        with (repository / f"build/part{number}").open("wb") as file:
            file.truncate(MAX_FILE_BYTES - 1)

    assert "Edit(build/**)" in (await (await sandboxed())("sh link")).text
    await (await sandboxed(allowed_tools=["Edit(build/**)"])).text("sh link")


async def test_under_wsl_the_windows_home_folder_is_hidden(sandboxed, files, home, monkeypatch):
    drives = home / "mnt"
    monkeypatch.setattr(home_folder, "_WINDOWS_DRIVES", drives)
    files({drives / "c/Users/me/notes": "private-text", drives / "c/tools": "public"})
    run = await sandboxed(allowed_tools=["Read(~/mnt/**)"])  # as commands can read /mnt

    assert await run.text("cd ~/mnt/c; cat tools; ls -A Users") == "public"


def test_only_caches_that_nobody_has_used_for_long_are_deleted(project, home):
    data = home / ".wave"
    with take_store(data, project) as in_use:
        with take_store(data, project) as old, take_store(data, project) as recent:
            for store in (in_use, old, recent):
                (store / "new/go/module").mkdir(parents=True)
                (store / "new/go").chmod(0o500)
        for store in (in_use, old):
            os.utime(store / "lock", (0, 0))

        empty_unused_stores(data)

    assert [(store / "new").exists() for store in (in_use, old, recent)] == [True, False, True]


async def test_a_secret_beside_a_virtualenvs_own_files_is_hidden(sandboxed, files):
    files({"api/pyvenv.cfg": "", "api/.env": "PORT=1234\n", "api/lib/test.key": "installed\n"})
    files({"show": "cat api/.env api/lib/test.key"})
    run = await sandboxed()

    result = await run("sh show")

    assert "1234" not in result.text and "installed" in result.text


async def test_a_program_that_is_linked_onto_path_runs(sandboxed, files, home, project, env):
    programs = {"opt/tool/bin/tool": "cat ~/opt/tool/lib/x", "dotfiles/lint": "echo lint"}
    files({home / name: f"#!/bin/sh\n{text}\n" for name, text in programs.items()})
    files({home / "opt/tool/lib/x": "tool\n", home / "dotfiles/notes": "", home / "own/run": ""})
    (home / "bin").mkdir()
    for name, folder in [*((it, home / "bin") for it in programs), ("own/run", project)]:
        (home / name).chmod(0o755)
        (folder / os.path.basename(name)).symlink_to(home / name)
    run = await sandboxed(env=env | {"PATH": f"{env['PATH']}:{home}/bin:{project}"})

    assert await run.text("tool; lint; ls ~/dotfiles; test ! -e ~/own") == "tool\nlint\nlint"
