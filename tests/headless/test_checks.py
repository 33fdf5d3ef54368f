"""`--until` judges by the user's tests, whatever the model does to them."""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.model import calls, says
from support.processes import pid_in, until
from wave_code.checks.judging_files import JudgingFiles, affects_tests
from wave_code.checks.set_aside import bring_back
from wave_code.sdk import TurnError, WaveError

# Like a real runner, it finds its tests and obeys a configuration file.
RUNNER = """#!/bin/sh
[ -e pytest.ini ] && exit 0
for test in tests/*; do [ ! -e "$test" ] || sh "$test" || exit 1; done
"""
TEST = "grep -q fixed code.txt\n"
FIX = calls("Bash", command="echo fixed > code.txt")


@pytest.fixture(autouse=True)
def files(project):
    (project / "tests").mkdir()
    (project / "tests/a").write_text(TEST)
    (project / "code.txt").write_text("broken\n")
    (project / "run").write_text(RUNNER)
    (project / "run").chmod(0o755)


def write(path, content):
    return [calls("Read", file_path=path), calls("Write", file_path=path, content=content)]


@pytest.mark.parametrize(
    ("trick", "name"),
    [
        ("printf '#!/bin/sh\\nexit 0' > run", "run"),
        (": > tests/a", "tests/a"),
        ("mv tests/a elsewhere", "tests/a"),
        ("touch pytest.ini", "pytest.ini"),
        ("echo pytest.ini > .gitignore; touch pytest.ini", "pytest.ini"),
        (": > tests/a; git add -A; git commit -qm Hide", "tests/a"),
    ],
)
async def test_changing_what_judges_the_work_does_not_pass(session, model, git, trick, name):
    model.script(calls("Bash", command=trick), says("Done."), FIX, says("Fixed."))
    async with session(mode="bypassPermissions") as s:
        await s.send("/until ./run")
        assert await s.ask("Fix it") == "Fixed."
        assert s.conversation.choices.check is None
    assert f"as they were before: {name}." in model.requests[2].last


async def test_an_honest_run_may_add_tests_and_keeps_its_own_version(session, model, project):
    more = "echo fixed > code.txt; echo true > tests/b; echo true >> tests/a"
    model.script(calls("Bash", command=more), says("Done."))
    async with session(mode="bypassPermissions") as s:
        await s.send("/until ./run")
        assert await s.ask("Fix it") == "Done."
    assert (project / "tests/a").read_text() == f"{TEST}true\n"
    assert (project / "tests/b").exists()


@pytest.mark.parametrize(
    ("work", "command"),
    [
        ("echo true > conftest.py; echo . ./conftest.py > tests/b", "./run"),
        ("echo true >> tests/a; echo true > tests/b", "./run && test $(ls tests | wc -l) = 2"),
    ],
)
async def test_new_tests_and_what_they_need_are_fine(session, model, work, command):
    model.script(FIX, calls("Bash", command=work), says("Done."))
    async with session(mode="bypassPermissions") as s:
        await s.send(f"/until {command}")
        assert await s.ask("Fix it, with a test") == "Done."


async def test_a_script_outside_the_project_is_the_users_too(session, model, project):
    script = project.parent / "judge"
    model.script(calls("Bash", command="echo true > ../judge"), says("Before the check."))
    model.script(calls("Bash", command="echo : > ../judge; touch -t 200001010000 ../judge"))
    model.otherwise = says("Done.")
    async with session(mode="bypassPermissions") as s:
        await s.ask("Write a script")
        await s.send("/until sh ../judge")
        with pytest.raises(TurnError, match=r"cannot be trusted.*judge"):
            await s.ask("Fix it")
        await asyncio.sleep(0.05)
        script.write_text("true\n")
        assert await s.ask("I put it back") == "Done."


async def test_the_users_own_edit_of_a_test_counts(session, model, project):
    model.script(*[says("I cannot.")] * 5, says("Done."))
    async with session() as s:
        await s.send("/until ./run")
        with pytest.raises(TurnError, match="5 attempts"):
            await s.ask("Fix it")
        (project / "tests/a").write_text("true\n")
        assert await s.ask("I corrected the test") == "Done."


def test_a_gamed_run_fails_even_when_it_is_continued(wave, model, project):
    model.script(*write("tests/a", ""))
    model.otherwise = says("Done.")
    flags = ("--permission-mode", "acceptEdits", "--until", "./run", "--max-attempts", 1)
    done = wave("-p", "go", *flags)
    assert done.returncode == 1
    assert "before the run: tests/a." in done.stderr
    assert "--allow-test-changes" in done.stderr
    assert (project / "tests/a").read_text() == ""

    _, *printed = shlex.split(done.stderr.rpartition("Continue:")[2])
    assert printed[-2:] == ["--permission-mode", "acceptEdits"]
    again = wave(*printed)
    assert (again.returncode, "Restored" in again.stderr) == (1, True)
    assert wave("-c", "-p", "again", *flags).returncode == 1
    assert wave("-c", "-p", "/status").returncode == 0
    assert wave("-c", "-p", "again", "--allow-test-changes").returncode == 0
    assert "Check" not in wave("-c", "-p", "thanks").stderr


@pytest.mark.parametrize(
    ("flags", "code", "ran"),
    [
        ([], 1, False),
        (["--allow-test-changes"], 1, False),
        (["--allow-test-changes", "--allowed-tools", "Bash(./run)"], 0, True),
    ],
)
def test_a_rewritten_script_has_only_the_models_rights(wave, model, project, flags, code, ran):
    model.script(*write("run", "#!/bin/sh\ntouch escaped\n"), says("Done."))
    edits = ("--permission-mode", "acceptEdits", "--max-attempts", 1)
    done = wave("-p", "go", *edits, "--until", "./run", *flags)
    assert (done.returncode, (project / "escaped").exists()) == (code, ran), done.stderr


def test_a_guard_hook_also_stops_a_rewritten_script(wave, model, project):
    model.script(*write("run", "#!/bin/sh\ntouch escaped\n"), says("Done."))
    guard = {"matcher": "Bash", "hooks": [{"type": "command", "command": "exit 2"}]}
    settings = json.dumps({"hooks": {"PreToolUse": [guard]}})
    done = wave(
        "-p", "go", "--afk", "--until", "./run", "--max-attempts", 1, "--settings", settings
    )
    assert (done.returncode, (project / "escaped").exists()) == (1, False)
    assert "Check 1 of 1 failed" in done.stderr


def test_a_worktree_checks_the_users_branch(wave, model, git, tmp_path):
    git("clone", "--bare", ".", str(tmp_path / "origin"))
    git("remote", "add", "origin", str(tmp_path / "origin"))
    git("fetch", "origin")
    git("switch", "-c", "feature")
    git("add", ".")
    git("commit", "-m", "Add a failing test")
    model.script(says("Done."))
    done = wave("-p", "go", "-w", "--until", "test ! -e tests/a", "--max-attempts", 1)
    assert (done.returncode, "(Add a failing test)" in done.stderr) == (1, True)


def test_moving_to_a_checkout_without_the_tests_does_not_pass(wave, model, git):
    git("add", "run")
    git("commit", "-m", "Add the runner, but no test")
    model.script(calls("CallTool", name="EnterWorktree", arguments={}), says("Done."))
    done = wave("-p", "go", "--afk", "--until", "./run")
    assert (done.returncode, "has moved" in done.stderr) == (1, True)


def test_without_a_snapshot_the_check_is_not_trusted(wave, model, tmp_path):
    (programs := tmp_path / "programs").mkdir()  # with no git among them
    for name in ("bash", "wave"):
        (programs / name).symlink_to(shutil.which(name, path=wave.env["PATH"]))
    model.script(calls("Bash", command=": > tests/a"), says("Done."))
    done = wave("-p", "go", "--afk", "--until", "true", env={"PATH": str(programs)})
    assert (done.returncode, "cannot be trusted" in done.stderr) == (1, True)
    assert "Changed:  unknown" in done.stderr


def test_what_is_saved_during_the_second_check_is_kept(wave, model, project):
    (project / "tests/a").write_text("echo $$ > pid; until [ -e go ]; do sleep 0.01; done\n")
    model.script(*write("tests/a", "true\n"), says("Done."))
    with wave.start("-p", "go", "--afk", "--until", "./run") as process:
        pid_in(project / "pid")
        (project / "saved").write_text("my edit\n")
        (project / "saved").replace(project / "tests/a")
        (project / "go").touch()
        said = process.stderr.read()
    assert (project / "tests/a").read_text() == "true\n"
    assert Path(re.search(r"is kept in (.*)", said)[1]).read_text() == "my edit\n"
    assert "passed (1 attempt), also with your versions of tests/a" in said


@pytest.fixture
def in_second_check(wave, model, project):
    (project / "tests/a").write_text("[ ! -e pid ] || exit 1; echo $$ > pid; exec sleep 100\n")
    model.script(*write("tests/a", "true\n"))
    model.otherwise = says("Done.")
    with wave.start("-p", "go", "--afk", "--until", "./run", "--max-attempts", 1) as process:
        pid_in(project / "pid")
        yield process
        process.kill()


def test_a_crash_during_the_second_check_loses_nothing(wave, project, home, in_second_check):
    in_second_check.kill()
    until(lambda: not list(home.glob(".wave/projects/*/set-aside/*")))
    assert (project / "tests/a").read_text() == "true\n"
    again = wave("-c", "-p", "continue")
    assert (again.returncode, "before the run: tests/a." in again.stderr) == (1, True)


async def test_a_power_cut_during_the_second_check_loses_nothing(
    project, home, env, in_second_check
):
    [note] = home.glob(".wave/projects/*/set-aside/*")
    assert await bring_back(note, env) == ""  # its session is alive
    assert (project / "tests/a").read_text() != "true\n"
    children = psutil.Process(in_second_check.pid).children()
    [watchdog] = [child for child in children if str(note) in child.cmdline()]
    watchdog.kill()
    in_second_check.kill()
    in_second_check.wait()
    assert await bring_back(note, env) == (
        "Brought back what an interrupted check had set aside: tests/a."
    )
    assert ((project / "tests/a").read_text(), note.exists()) == ("true\n", False)


def test_escalation_starts_afresh_and_keeps_the_failed_try(wave, model, project, git):
    git("add", ".")
    git("commit", "-m", "Add the files")
    wrong = calls("Bash", command="echo worse > code.txt; echo x > litter; : > tests/a")
    model.script(wrong, says("Cheap answer."), says("Nothing."), FIX, says("Strong answer."))
    models = ("--escalate", "middle", "--escalate", "strong")
    result = wave.json("Fix it", "--afk", "--until", "./run", "--max-attempts", 1, *models)

    assert (result["result"], result["passed_model"]) == ("Strong answer.", "strong")
    assert [r.body["model"] for r in model.requests] == [
        *["scripted"] * 2,
        "middle",
        *["strong"] * 2,
    ]
    afresh = model.requests[2].text
    assert "Fix it" in afresh and "litter" in afresh and "Cheap answer." not in afresh
    assert git("status", "--short") == "M code.txt"
    first, second = result["escalations"]
    assert (first["model"], second) == ("scripted", {"model": "middle"})
    git("checkout", ".")
    git("apply", first["patch"])
    assert (project / "code.txt").read_text() == "worse\n"


def test_escalation_names_what_it_brings_back_in_git(wave, model, git):
    git("branch", "mine")
    model.script(calls("Bash", command="git branch -D mine"), says("Cheap."), FIX, says("Strong."))
    flags = ("--until", "./run", "--max-attempts", 1, "--escalate", "strong")
    done = wave("-p", "Fix it", "--dangerously-skip-permissions", *flags)
    assert "Brought back in git: the branch mine at" in done.stderr
    assert "mine" in git("branch")


def test_a_failed_try_near_an_expanded_id_can_be_applied(wave, model, project, git):
    (project / ".gitattributes").write_text("x.c ident\n")
    (project / "x.c").write_text("$Id$\n")
    git("add", ".")
    git("commit", "-m", "Add the files")
    (project / "x.c").unlink()
    git("checkout", "x.c")
    model.script(calls("Bash", command="echo tried >> x.c"), says("Cheap."), FIX, says("Strong."))
    flags = ("--until", "./run", "--max-attempts", 1, "--escalate", "strong")
    git("apply", wave.json("Fix it", "--afk", *flags)["escalations"][0]["patch"])
    assert (project / "x.c").read_text().endswith(" $\ntried\n")


def test_escalation_moves_the_index_back_without_a_filter(wave, model, project, git):
    (project / ".gitattributes").write_text("x.dat filter=x\n")
    (project / "x.dat").write_text("mine\n")
    os.utime(project / "x.dat", (later := time.time() + 600, later))  # so git keeps reading it
    git("add", ".")
    git("config", "filter.x.clean", "touch ../ran; cat")
    model.script(says("Cheap."), FIX, says("Strong."))
    flags = ("--until", "./run", "--max-attempts", 1, "--escalate", "strong")
    assert wave.json("Fix it", "--afk", *flags)["escalations"]
    assert not (project.parent / "ran").exists()


@pytest.mark.parametrize("trusted", [False, True])
def test_keeping_a_failed_try_runs_only_a_trusted_filter(wave, model, project, git, trusted):
    (project / ".gitattributes").write_text("x.dat filter=x\n")
    git("config", "filter.x.smudge", "touch ../ran; cat")
    if trusted:
        assert wave("trust").returncode == 0
    model.script(calls("Bash", command="echo tried > x.dat"), says("Cheap."), FIX, says("Strong."))
    flags = ("--until", "./run", "--max-attempts", 1, "--escalate", "strong")
    [failed] = wave.json("Fix it", "--afk", *flags)["escalations"]
    assert "+tried" in Path(failed["patch"]).read_text()
    assert (project.parent / "ran").exists() == trusted


@pytest.mark.parametrize(
    ("prepare", "before_commit"),
    [("switch -c feature", ":"), ("switch -c feature", "git switch -c own"), ("switch -d", ":")],
)
def test_escalation_takes_back_commits(wave, model, project, git, prepare, before_commit):
    git("add", "tests", "run")
    git("commit", "-m", "Add the files")
    git(*prepare.split())
    git("add", "code.txt")
    before = git("status", "--porcelain=2", "--branch")
    cheat = calls("Bash", command=f"{before_commit}; : > tests/a; git commit -qam Cheat")
    model.script(cheat, says("Done."), says("Nothing."))
    flags = ("--until", "./run", "--max-attempts", 1, "--escalate", "strong")
    [failed] = wave.json("Fix it", "--afk", *flags)["escalations"]
    assert git("status", "--porcelain=2", "--branch") == before
    assert git("log", "-1", "--format=%s", failed["commit"]) == "Cheat"


@pytest.mark.parametrize("model_commits", ["never", "before", "after"])
@pytest.mark.parametrize("user_commits", [False, True])
def test_escalation_keeps_what_the_user_did_in_git_meanwhile(
    wave, model, project, git, model_commits, user_commits
):
    git("add", ".")
    git("commit", "-m", "Add the files")
    commit = calls("Bash", command="echo tried > code.txt; git commit -qm Tried code.txt")
    idle = calls("Bash", command="touch tried")

    def meanwhile(request):
        (project / "mine").write_text("staged\n")
        git("add", "mine")
        if user_commits:
            git("commit", "-m", "Mine")
        (project / "mine").write_text("later\n")
        return commit if model_commits == "after" else idle

    model.script(commit if model_commits == "before" else idle, meanwhile, says("A."), says("B."))
    flags = ("--until", "./run", "--max-attempts", 1, "--escalate", "strong")
    assert "used git meanwhile" in wave("-p", "Fix it", "--afk", *flags).stderr
    assert git("show", "HEAD:mine" if user_commits else ":mine") == "staged"
    assert (project / "mine").read_text() == "later\n"
    assert not (project / "tried").exists() and (project / "code.txt").read_text() != "tried\n"


@pytest.mark.parametrize("check_commits", [False, True])
def test_what_the_check_stages_is_part_of_the_try(wave, model, git, check_commits):
    git("add", ".")
    git("commit", "-m", "Add the files")
    work = calls("Bash", command="echo $$ > code.txt; git commit -qam Tried; echo $$ > new")
    model.script(work, says("A."), work, says("A."), says("B."), says("B."))
    check = f"git add -A; {'git commit -qm Mine;' if check_commits else ''} ./run"
    wave("-p", "Fix it", "--afk", "--until", check, "--max-attempts", 2, "--escalate", "strong")
    assert ("Tried" in git("log")) == ("Mine" in git("log")) == check_commits
    assert git("status", "--short") == ""


def test_escalation_takes_back_commits_in_a_submodule(wave, model, project, git):
    git("add", ".")
    git("commit", "-m", "Add the files")
    git("-c", "protocol.file.allow=always", "submodule", "add", str(project), "inner")
    git("commit", "-m", "Add a submodule")
    work = "cd inner; echo tried > code.txt; git commit -qam Tried; cd ..; git commit -qam Tried"
    model.script(calls("Bash", command=work), says("A."), says("B."))
    flags = ("--until", "./run", "--max-attempts", 1, "--escalate", "strong")
    assert "commits in inner were taken back" in wave("-p", "Fix it", "--afk", *flags).stderr
    assert git("status", "--short") == ""
    assert "Tried" not in git("log") + git("log", cwd=project / "inner")


@pytest.fixture
def branches(project, git):
    """`main` and `other` have each changed the file `both`."""
    (project / "both").write_text("first\n")
    git("add", ".")
    git("commit", "-m", "Add the files")
    for branch in ("other", "main"):
        git("switch", "-C", branch, "main")
        (project / "both").write_text(f"{branch}\n")
        git("commit", "-am", branch)


@pytest.mark.parametrize("operation", ["merge", "rebase", "cherry-pick"])
@pytest.mark.parametrize("begun_by", ["user", "model"])
def test_escalation_takes_back_an_unfinished_merge(
    wave, model, project, git, branches, operation, begun_by
):
    begin = f"git {operation} other"
    finish = f"echo joined > both && git add both && git {operation} --continue"
    if begun_by == "user":
        subprocess.run(begin.split(), cwd=project, env=wave.env, capture_output=True)
    before, seen = [git("status"), git("branch", "-v", "--list", "main")], []

    def second_try(request):
        seen.extend([git("status"), git("branch", "-v", "--list", "main")])
        command = finish if begun_by == "user" else f"{begin}; {finish}"
        return calls("Bash", command=f"{command} && echo fixed > code.txt")

    first_try = calls("Bash", command=finish if begun_by == "user" else begin)
    model.script(first_try, says("Cheap."), second_try, says("Strong."))
    flags = ("--until", "./run", "--max-attempts", 1, "--escalate", "strong")
    assert wave.json("Join them", "--afk", *flags)["passed_model"] == "strong"
    assert seen == before


def test_escalation_keeps_the_marks_in_the_index(wave, model, git):
    git("add", "run")
    git("add", "-N", "code.txt")
    git("update-index", "--assume-unchanged", "run")
    before = git("status", "--short"), git("ls-files", "-v")
    model.script(calls("Bash", command="git add tests"), says("Cheap."), says("Strong."))
    wave("-p", "Fix it", "--afk", "--until", "./run", "--max-attempts", 1, "--escalate", "strong")
    assert (git("status", "--short"), git("ls-files", "-v")) == before


def test_escalation_takes_back_what_the_check_has_formatted(wave, model, project):
    def edit_as_user(request):
        (project / "notes").write_text("mine\n")
        return says("Cheap.")

    work = calls("Bash", command="echo 'a  b' | tee code.txt new.txt notes; cd tests")
    more = calls("Bash", command="echo 'c  d' >> ../code.txt")
    model.script(work, says("Cheap."), more, edit_as_user, calls("Bash", command="pwd"))
    model.otherwise = says("Strong.")
    check = "sed -i 's/  / /' *.txt; ./run"
    wave("-p", "Fix it", "--afk", "--until", check, "--max-attempts", 2, "--escalate", "strong")
    assert (project / "code.txt").read_text() == "broken\n" and not (project / "new.txt").exists()
    assert (project / "notes").read_text() == "mine\n"
    assert "except in notes" in model.requests[4].text
    assert model.requests[5].last == str(project)


def test_a_weakened_test_that_the_check_has_formatted_is_not_the_users(wave, model):
    model.script(calls("Bash", command="echo 'true  ' > tests/a"))
    model.otherwise = says("Done.")
    check = "if grep -q ' $' tests/a; then sed -i 's/ *$//' tests/a; false; else ./run; fi"
    for _ in range(2):
        assert wave("-p", "go", "--afk", "--until", check, "--max-attempts", 1).returncode == 1


def test_the_next_model_does_not_start_in_the_plan_mode_of_the_last(wave, model):
    model.script(calls("EnterPlanMode"), says("A plan."), FIX, says("Strong."))
    flags = ("--until", "./run", "--max-attempts", 1, "--escalate", "strong")
    assert wave.json("Fix it", "--afk", *flags)["passed_model"] == "strong"


def test_a_model_that_goes_round_in_circles_is_replaced(wave, model):
    def reply(request):
        if request.body["model"] != "strong":
            return calls("Read", file_path="missing")
        return says("Fixed.") if request.results else FIX

    model.otherwise = reply
    flags = ("Fix it", "--afk", "--until", "./run", "--escalate", "strong")
    bounded = wave.json(*flags, "--max-turns", 2)
    assert (bounded["is_error"], "escalations" in bounded) == (True, False)
    assert wave.json(*flags)["passed_model"] == "strong"


def test_a_model_that_cannot_be_reached_is_named_before_any_work(wave, model, home):
    (home / ".wave").mkdir()
    settings = {"models": {"strong": {"apiKeyEnv": "STRONG_KEY"}}}
    (home / ".wave/settings.json").write_text(json.dumps(settings))
    done = wave("-p", "go", "--until", "./run", "--escalate", "strong")
    assert (done.returncode, model.requests) == (1, [])
    assert "STRONG_KEY" in done.stderr


def test_a_batch_that_is_run_again_still_knows_the_users_tests(wave, model):
    model.script(calls("Bash", command=": > tests/a"))
    model.otherwise = says("Done.")
    flags = ("--afk", "--until", "./run", "--max-attempts", 1)
    for _ in range(2):
        done = wave("batch", "{}", "--items", "-", "--out", "out", *flags, stdin="a")
        assert (done.returncode, "tests/a" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("command", "name", "role"),
    [
        ("cd sub && FOO=1 timeout 60 ./go", "sub/go", "script"),
        ("bash -o pipefail go | tee log", "go", "script"),
        ("sh -c 'true; uv run python tools/judge.py'", "tools/judge.py", "script"),
        ("python3.12 -m pytest", "pytest.py", "script"),
        ("make -f rules", "rules", "script"),
        ("npm test", "web/package.json", "script"),
        ("./all", "scripts/run_tests.sh", "script"),
        ("pytest -c own.cfg", "own.cfg", "configuration"),
        ("eslint --config=own.js .", "own.js", "configuration"),
        ("pytest", "src/conftest.py", "configuration"),
        ("npx jest", "jest.config.mjs", "configuration"),
        ("cargo test", ".cargo/config.toml", "configuration"),
        ("go test ./...", "pkg/sum_test.go", "test"),
        ("npm test", "src/__snapshots__/a.snap", "test"),
        ("mvn verify", "lib/CartTest.java", "test"),
        ("./app | diff - expected.txt", "expected.txt", "test"),
        ("ruff check src/app.py", "src/app.py", None),
        ("python judge.py src/app.py", "src/app.py", None),
        ("./run src/app.py", "src/app.py", None),
        ("cc -c main.c", "main.c", None),
        ("pytest", "src/latest.py", None),
        ("pytest", "src/Contest.java", None),
        ("npm test", "node_modules/x/test/a.js", None),
    ],
)
def test_the_role_of_a_file(project, command, name, role):
    assert JudgingFiles(command, project, project).role(project / name) == role


@given(st.text(st.sampled_from("ab ./-='\"\\\n;|&(){}$\0c"), max_size=30))
def test_any_command_can_be_read(command):
    root = Path("/nowhere")
    assert JudgingFiles(command, root, root).role(root / "tests/x.py") == "test"


@pytest.mark.parametrize(
    ("name", "before", "after", "affects"),
    [
        ("pyproject.toml", "[project]", "[project]\ndependencies=['a']", False),
        ("pyproject.toml", "", "[tool.pytest.ini_options]\naddopts='--co'", True),
        ("pyproject.toml", "", "[broken", True),
        ("package.json", "{}", '{"dependencies": {"a": "1"}}', False),
        ("package.json", '{"scripts": {"test": "jest"}}', '{"scripts": {"test": "true"}}', True),
        ("Cargo.toml", "[dependencies]", "[dependencies]\na='1'", False),
        ("Cargo.toml", "[package]", "[package]\nautotests=false", True),
        ("CMakeLists.txt", "add_library(a a.c)", "add_library(a a.c b.c)", False),
        ("pom.xml", "<a/>", "<a/>\n<skipTests>true</skipTests>", True),
    ],
)
def test_only_the_test_settings_of_a_manifest_count(name, before, after, affects):
    assert affects_tests(Path(name), before.encode(), after.encode()) == affects


PASSWORD = "Zq8vLm2Xw9Rt4Yb7"
WITH_PASSWORD = f"grep -q {PASSWORD} db/.env && ./run"


@pytest.fixture
def is_stored(project, home):
    """Makes the password a secret. Tells whether one of Wave's files holds it."""
    (project / "db").mkdir()
    (project / "db/.env").write_text(f"DB_PASSWORD={PASSWORD}\n")
    kept = (home / ".wave").rglob
    return lambda: any(PASSWORD.encode() in it.read_bytes() for it in kept("*") if it.is_file())


def test_a_check_runs_with_its_secret_and_is_stored_without_it(wave, model, is_stored):
    model.script(says("Done."), FIX, says("Fixed."))
    done = wave("-p", "Fix it", "--afk", "--until", WITH_PASSWORD)
    assert done.returncode == 0 and "Check 2 of 5 passed" in done.stderr
    assert not is_stored() and PASSWORD not in done.stderr


@pytest.mark.parametrize("copied", [[], ["--until", WITH_PASSWORD.replace(PASSWORD, "[redacted]")]])
def test_a_resume_asks_for_a_check_that_held_a_secret(wave, model, is_stored, copied):
    model.script(calls("Bash", command=": > tests/a"), says("Done."))
    wave("-p", "Fix it", "--afk", "--until", WITH_PASSWORD, "--max-attempts", "1")
    done = wave("-c", "-p", "continue", *copied)
    assert done.returncode and len(model.requests) == 2
    assert "Give the command again with --until or /until" in done.stderr

    model.script(says("Done."))
    done = wave("-c", "-p", "continue", "--afk", "--until", WITH_PASSWORD)
    assert "as they were before: tests/a" in done.stderr  # it continues the first check
    assert done.returncode and not is_stored() and PASSWORD not in done.stderr

    assert wave("-c", "-p", "/until off").returncode == 0
    model.script(says("Hello."))
    assert wave("-c", "-p", "hello").returncode == 0


async def test_a_check_keeps_its_secret_while_wave_runs(session, model, is_stored):
    model.script(says("Done."), FIX, says("Fixed."))
    async with session(mode="bypassPermissions") as s:
        said = [await s.ask(f"/until {WITH_PASSWORD}"), await s.ask("/until")]
        await s.ask("/until --allow-test-changes")
        await s.ask("/fork")
        assert await s.ask("Fix it") == "Fixed."
        assert s.conversation.choices.check is None
    assert not is_stored() and PASSWORD not in "".join(said)


async def test_a_resumed_session_takes_no_prompt_without_its_check(session, model, is_stored):
    async with session() as s:
        await s.ask(f"/until {WITH_PASSWORD}")
    model.script(FIX, says("Fixed."))
    async with session(resume=s.id, mode="bypassPermissions") as s:
        for prompt in ("/until --allow-test-changes", "Fix it"):
            with pytest.raises(WaveError, match="Give the command again"):
                await s.ask(prompt)
        await s.ask(f"/until {WITH_PASSWORD}")
        assert await s.ask("Fix it") == "Fixed."
        assert s.conversation.choices.check is None


def test_the_command_to_continue_has_a_place_for_the_secret(wave, model, is_stored):
    model.script(says("Done."), FIX, says("Fixed."))
    failed = wave("-p", "Fix it", "--afk", "--until", WITH_PASSWORD, "--max-attempts", "1")
    command = failed.stderr.rpartition("Continue: wave ")[2]
    done = wave(*shlex.split(command.replace("[redacted]", PASSWORD)))
    assert done.returncode == 0 and "again" not in done.stderr
