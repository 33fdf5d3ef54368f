import asyncio
import json
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from support.model import calls, says
from support.needs import needs_sandbox
from support.processes import alive, pid_in, until
from wave_code.protocol.messages import ToolResult
from wave_code.store.conversation import text_tokens
from wave_code.system import output

# Not every system has the setsid program.
SETSID = "python -c 'import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'"


async def started(path):
    return await asyncio.to_thread(pid_in, path)


def log_in(text):
    return Path(re.search(r"/\S+\.log", text)[0])


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo 'a!=b' \"\\$x\" 中", "a!=b $x 中"),
        ("echo 1; echo 2 >&2; echo 3", "1\n2\n3"),
        ("cat <<'E'\n$x `y`\nE", "$x `y`"),
        ("cat; test -t 0 -o -t 1 || echo no tty", "no tty"),
        ("(: </dev/tty) 2>/dev/null || echo no tty", "no tty"),
        ("printf 'caf\\351 cr\\350me br\\373l\\351e'", "café crème brûlée"),
        ("printf '\\033[31mred\\033[0m \\033]0;title\\007x'", "red x"),
        ("printf '\\r%s%%' {1..100}; printf '\\r\\nnext\\r\\n'", "1%␍[... 98 more ...]␍100%\nnext"),
        ("printf 'a\\r\\nb\\r\\n' | sed 's/$/,x/'", "a␍,x\nb␍,x"),
        ("env | grep -c -e WAVE_RUN -e WAVE_NOTE; set -eu", "0"),
        ("true", ""),
        ("yes | head -1", "y"),
    ],
)
async def test_a_success_is_just_the_output(box, command, expected):
    result = await box("Bash", command=command)
    assert (result.text, result.is_error) == (expected, False)


async def test_a_failure_gives_its_code(box):
    result = await box("Bash", command="echo oops; exit 3")
    assert (result.text, result.summary, result.is_error) == ("oops\n[exit 3]", "exit 3", True)
    assert await box.text("Bash", command="kill -9 $$") == "[exit 137]"
    assert "unexpected EOF" in await box.text("Bash", command="echo 'open")


async def test_a_command_that_cannot_be_run_says_why(box):
    assert "empty" in await box.error("Bash", command=" ")
    assert "NUL" in await box.error("Bash", command="echo \0")
    assert "Write it to a file" in await box.error("Bash", command="#" * 200_000)
    assert await box.text("Bash", command="echo ok #" + "x" * 127_000) == "ok"


async def test_git_waits_for_no_editor_or_password(box, git):
    box.workspace.env["GIT_EDITOR"] = "sleep 600 #"
    assert "empty commit message" in await box.text("Bash", command="git commit --allow-empty")
    fill = "printf 'protocol=https\\nhost=localhost\\n' | git credential fill"
    assert "terminal prompts disabled" in await box.text("Bash", command=fill)


async def test_the_directory_carries_over_and_variables_do_not(box, project):
    (project / "子 dir").mkdir()
    await box("Bash", command="export A=1; cd '子 dir'; exit 1")
    assert await box.text("Bash", command="pwd; echo ${A-unset}") == f"{project}/子 dir\nunset"
    assert list(box.workspace.scratch.iterdir()) == []


async def test_leaving_the_safe_zone_leads_back_to_the_root(box, project, home):
    (project / "link").symlink_to(home)
    assert f"The directory is now {project}" in await box.text("Bash", command="cd link")
    assert box.workspace.cwd == project
    for policy in (
        replace(box.policy, added=(home,)),
        replace(box.policy, mode="bypassPermissions"),
    ):
        box.policy, box.workspace.cwd = policy, project
        await box("Bash", command="cd ~")
        assert box.workspace.cwd == home


async def test_a_deleted_directory_leads_back_to_the_root(box, project):
    await box("Bash", command="mkdir sub; cd sub")
    assert "no longer exists" in await box.text("Bash", command="rmdir ../sub")
    await box("Bash", command="mkdir sub; cd sub")
    (project / "sub").rmdir()
    assert "was not run" in await box.error("Bash", command="touch meant-for-sub")
    assert await box.text("Bash", command="pwd; ls") == str(project)


@pytest.mark.parametrize("start", ["", SETSID, "nohup &>/dev/null"])
async def test_what_a_command_leaves_running_becomes_a_job(box, project, start):
    command = f"{start} sh -c 'echo $$ >pid; exec sleep 600' & echo hi"
    assert (await box.text("Bash", command=command)).startswith(
        "hi\n[What it left running is task_1"
    )
    pid = pid_in(project / "pid")
    assert alive(pid)
    await box.jobs.stop("task_1")
    until(lambda: not alive(pid))


async def test_the_end_of_what_was_left_running_is_reported_with_its_output(box):
    await box("Bash", command="mkfifo go; (read <go; echo exported) &")
    await box("Bash", command="echo >go")
    assert (await box.outcomes.get()).text == "exported"


async def test_a_job_lasts_until_what_it_started_has_ended(box):
    await box("Bash", command="(sleep 0.3; echo late) & echo early", run_in_background=True)
    assert (await box.outcomes.get()).text == "early\nlate"


async def test_a_daemon_is_no_job_and_lasts_until_the_close(box, project):
    (project / "daemon").write_text(f"{SETSID} sh -c 'echo $$ >pid; exec sleep 600' &")
    await box("Bash", command="sh daemon &>/dev/null; until [ -s pid ]; do sleep 0.01; done")
    assert box.jobs.all == ()
    await box.tools["Bash"].aclose()
    until(lambda: not alive(pid_in(project / "pid")))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tell cheaply")
async def test_the_model_is_told_of_a_daemon(session, model, project):
    (project / "daemon").write_text(f"{SETSID} sh -c 'echo $$ >pid; exec sleep 600' &")
    start = "sh daemon &>/dev/null; until [ -s pid ]; do sleep 0.01; done"
    model.script(calls("Bash", command=start), calls("Bash", command="touch x"), says("Done."))
    async with session(approve=lambda _: True) as opened:
        await opened.send("Start it.")
        await opened.wait_for_turn_end()
        results = [one.text for one in opened.conversation.context if type(one) is ToolResult]
    assert ["started a daemon" in text for text in results] == [True, False]


async def test_a_daemon_has_time_to_save_its_data_at_the_close(box, project):
    (project / "server").write_text(
        "trap 'sleep 0.4; echo >saved; exit' TERM; echo $$ >pid; while :; do sleep 0.05; done"
    )
    (project / "daemon").write_text(f"{SETSID} sh server &")
    await box("Bash", command="sh daemon &>/dev/null; until [ -s pid ]; do sleep 0.01; done")
    await box.tools["Bash"].aclose()
    assert (project / "saved").exists()


def test_a_hook_sees_a_parameter_under_its_own_name(wave, model, project, home):
    hooks = [{"hooks": [{"type": "command", "command": f"cat >{home}/seen"}]}]
    (home / ".wave").mkdir()
    (home / ".wave/settings.json").write_text(json.dumps({"hooks": {"PreToolUse": hooks}}))
    model.script(calls("Bash", command="pwd", cwd=str(project), timeout_ms=9000), says("Done."))
    wave("-p", "Where are we?")
    seen = json.loads((home / "seen").read_text())["tool_input"]
    assert seen == {"command": "pwd", "workdir": str(project), "timeout": 9000}


async def test_workdir_applies_to_one_command(box, project, home):
    (project / "sub/deeper").mkdir(parents=True)
    assert await box.text("Bash", command="pwd; cd deeper", workdir="sub") == f"{project}/sub"
    assert await box.text("Bash", command="pwd", cwd="sub") == f"{project}/sub"
    assert box.workspace.cwd == project
    assert "not a folder" in await box.error("Bash", command="touch x", workdir="missing")
    assert "Not run" in await box.error("Bash", command="touch x", workdir="sub", cwd=".")
    tool = box.tools["Bash"]
    elsewhere = tool.access(tool.parse({"command": "make", "workdir": "~"}), box.workspace)
    assert elsewhere.command == f"cd {home} && make"


async def test_a_change_of_directory_is_reported(box, project):
    text = await box.text("Bash", command="mkdir src; cd src")
    assert text.startswith(f"[The directory is now {project}/src.")
    assert await box.text("Bash", command="cd ../src") == ""


@pytest.mark.parametrize("encoding", ["gbk", "big5", "shift_jis", "utf-16"])
async def test_output_in_another_encoding_is_readable(box, project, encoding):
    lines = {"shift_jis": "データベースに接続できません。もう一度お試しください。"}
    line = lines.get(encoding, "無法連接到資料庫，請稍後再試。系統正在重新啟動服務。")
    (project / "log").write_bytes(f"{line}\n".encode(encoding))
    assert await box.text("Bash", command="cat log") == line
    if encoding != "utf-16":
        assert await box.text("Bash", command="echo 日志; cat log") == f"日志\n{line}"


@pytest.mark.parametrize(
    "failure",
    [
        "tests/test_a.py::test_b FAILED [ 50%]",
        "--- FAIL: TestParse (0.00s)",
        "src/a.ts(3,1): error TS2304: Cannot find name 'x'.",
        "error[E0425]: cannot find value",
        "not ok 12 - adds",
        "  ✕ renders (3 ms)",
        "KeyError: 'name'",
    ],
)
async def test_cut_output_keeps_the_lines_that_report_failures(box, project, failure):
    passed = [f"tests/test_errors.py::test_error_{n}[FAIL] PASSED" for n in range(2500)]
    (project / "log").write_text("\n".join([*passed, failure, *passed]))
    text = await box.text("Bash", command="cat log")
    assert f"for more. ...]\n{failure}\n[...]" in text
    assert len(text) < 31_000


async def test_output_keeps_to_its_share_of_the_window(box):
    box.result_tokens = 1000
    text = await box.text("Bash", command="seq 1000; echo 'Error: 中'; seq 1000")
    assert text_tokens(text) < 1000
    assert "Error: 中" in text
    assert len(log_in(text).read_text().splitlines()) == 2001


@pytest.mark.parametrize(
    "start", ["apply_patch <<'E'", "cd a && apply_patch <<E", "cat <<E | apply_patch"]
)
async def test_apply_patch_gets_a_pointer_to_edit(box, start):
    assert "Edit tool" in await box.error("Bash", command=f"{start}\n*** Begin Patch\nE")
    assert await box.text("Bash", command="echo apply_patch") == "apply_patch"


async def test_a_command_has_the_sessions_umask(box):
    box.workspace.umask = 0o077
    assert await box.text("Bash", command="umask") == "0077"


def test_a_command_that_ends_while_wave_is_suspended_has_not_timed_out(wave, model, project):
    command = "mkfifo go; echo $$ >pid; read <go; echo finished"
    model.script(calls("Bash", command=command, timeout=1500), says("Done."))
    with wave.start("-p", "go", "--permission-mode", "bypassPermissions") as process:
        pid_in(project / "pid")
        process.send_signal(signal.SIGSTOP)
        (project / "go").write_text("\n")
        time.sleep(1.6)
        process.send_signal(signal.SIGCONT)
        process.communicate()
    assert model.requests[-1].body["messages"][-1]["content"] == "finished"


@pytest.mark.parametrize(
    ("shell", "startup"),
    [("bash", ".bashrc"), ("zsh", ".zshrc"), ("fish", ".config/fish/config.fish")],
)
async def test_the_users_own_command_has_their_aliases(session, env, home, project, shell, startup):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    (home / startup).parent.mkdir(parents=True, exist_ok=True)
    (home / startup).write_text("echo Welcome; cd /; alias greet='echo hello'\n")
    (project / "sub").mkdir()
    async with session(env=env | {"SHELL": shutil.which(shell)}) as s:
        await s.shell("greet 'a b' >&2; cd sub; false")
        message = s.conversation.context[-1]
        assert (message.display.split("\n")[2], message.exit_code) == ("hello a b", 1)
        assert "Welcome" not in message.text
        assert s.workspace.cwd == project / "sub"


async def test_a_server_left_running_can_go_on_printing(box, project):
    await box("Bash", command="mkfifo go; (read <go; seq 100000 && echo 1 >done) &")
    await box("Bash", command="echo >go")
    assert await started(project / "done") == 1


@pytest.mark.parametrize("killed", [False, True])
def test_nothing_outlives_wave(wave, model, project, killed):
    command = f"{SETSID} sh -c 'echo $$ >a; exec sleep 600' & sleep 600 & echo $! >b; "
    command += "wait" if killed else "until [ -s a ]; do sleep 0.01; done"
    model.script(calls("Bash", command=command), says("Done."))
    with wave.start("-p", "go", "--permission-mode", "bypassPermissions") as process:
        pids = [pid_in(project / name) for name in "ab"]
        if killed:
            process.kill()
        process.communicate()
    until(lambda: not any(map(alive, pids)))


async def test_a_timeout_kills_the_pipeline_and_keeps_its_output(box, project):
    command = "echo early; { echo $BASHPID >pid; exec sleep 600; } | cat"
    result = await box("Bash", command=command, timeout=2000)
    assert result.is_error
    assert result.text.startswith("early\n[Killed: timed out after 2 s.")
    until(lambda: not alive(pid_in(project / "pid")))


async def test_an_interrupt_ends_this_command_and_no_other(box, project):
    await box("Bash", command="sleep 600 & echo $! >other")
    command = f"""{SETSID} sh -c 'echo $$ >a; exec sleep 600' &
        sh -c 'trap "" TERM; echo $$ >b; exec sleep 600' &
        sh -c 'trap "echo 1 >tidied; exit" TERM; echo $$ >c; while :; do sleep 0.05; done'"""
    task = asyncio.create_task(box("Bash", command=command))
    pids = [await started(project / name) for name in "abc"]
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    until(lambda: not any(map(alive, pids)))
    assert (project / "tidied").exists()
    assert alive(pid_in(project / "other"))


async def test_long_output_keeps_its_ends_and_a_private_file(box):
    text = await box.text("Bash", command="seq 100000")
    assert len(text) < 31_000
    assert text.startswith("1\n2\n")
    assert text.endswith("\n99999\n100000")
    assert log_in(text).read_text().split() == [str(n) for n in range(1, 100_001)]
    assert log_in(text).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "flood", ["yes | head -c 50000000", "yes 中 | tr -d '\\n' | head -c 999999"]
)
async def test_a_flood_is_bounded_in_the_result_and_on_disk(box, flood):
    text = await box.text("Bash", command=f"echo first; {flood}; echo last")
    assert len(text) < 31_000
    assert "\ufffd" not in text
    saved = log_in(text).read_bytes()
    assert len(saved) <= output.FILE_LIMIT
    assert (text[:5], text[-4:], saved[:5], saved[-5:]) == ("first", "last", b"first", b"last\n")


async def test_endless_output_can_be_interrupted(box):
    task = asyncio.create_task(box("Bash", command="yes"))
    assert "y\ny" in await box.progress.get()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def test_the_user_sees_far_more_output(session):
    async with session() as s:
        assert len((await s.run_shell("seq 100000")).text.split()) == 100_000


async def test_a_job_can_be_read_while_it_runs(box, project):
    command = "mkfifo go; mkdir sub; cd sub; echo ready; read <../go; echo end; exit 2"
    text = await box.text("Bash", command=command, run_in_background=True, timeout=1)
    assert "task_1" in text
    await asyncio.to_thread(until, lambda: log_in(text).read_text())
    assert await box.text("Read", file_path=str(log_in(text))) == "1\tready"
    await box("Bash", command="echo >go")
    outcome = await box.outcomes.get()
    assert (outcome.text, outcome.failed) == ("ready\nend\n[exit 2]", True)
    assert box.workspace.cwd == project


async def test_a_command_moved_to_the_background_loses_its_time_limit(box, project):
    task = asyncio.create_task(box("Bash", command="echo one; sleep 2.2; echo two", timeout=2000))
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    assert box.jobs.background()
    log = log_in((await task).text)
    assert (await box.outcomes.get()).text == "one\ntwo"
    assert log.read_text() == "one\ntwo\n"


async def test_a_moved_command_s_log_has_its_earlier_output_and_it_can_be_stopped(box, project):
    task = asyncio.create_task(box("Bash", command="echo $$ >pid; echo one; sleep 600"))
    assert await box.progress.get() == "one"
    box.jobs.background()
    assert log_in((await task).text).read_text() == "one\n"
    await box.jobs.stop("task_1")
    assert not alive(pid_in(project / "pid"))


@needs_sandbox
async def test_a_sandboxed_command_is_confined_and_keeps_its_directory(box, project, home):
    box.policy = replace(box.policy, sandbox=True)
    await box("Bash", command="touch ~/escaped; mkdir sub; cd sub")
    assert not (home / "escaped").exists()
    assert box.workspace.cwd == project / "sub"
