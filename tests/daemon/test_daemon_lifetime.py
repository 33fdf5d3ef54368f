"""Starting on demand, stopping, and what survives."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from support.model import calls, fails, says
from support.needs import needs_sandbox
from support.processes import alive, pid_in, until
from wave_code.ipc.daemon_client import reach
from wave_code.ipc.transport import pipe_name, short
from wave_code.protocol.errors import WaveError


def test_any_command_starts_a_daemon_that_stays_for_its_owner_alone(daemon):
    assert daemon.ok("list") == "No sessions\n"
    pid = daemon.pid

    assert json.loads(daemon.ok("list", "--json")) == {"sessions": []}
    assert daemon.pid == pid and alive(pid)
    assert stat.S_IMODE(os.stat(daemon.path).st_mode) == 0o600


def test_clients_that_race_start_one_daemon(daemon, home):
    clients = [daemon.start("create") for _ in range(4)]
    made = {client.communicate()[0].strip() for client in clients}

    listed = json.loads(daemon.ok("list", "--json"))["sessions"]
    assert {session["sessionId"] for session in listed} == made and len(made) == 4
    assert (home / ".wave/logs/daemon.log").read_text() == ""


def test_a_failed_start_gives_the_exit_code_and_the_last_line_of_the_log(daemon, home, tmp_path):
    (home / ".wave").mkdir()
    Path(daemon.path).write_text("mine")

    done = daemon("list", env={"WAVE_LOGS_DIR": str(tmp_path / "logs")})

    assert (done.returncode, done.stdout) == (1, "")
    assert "exit code 1" in done.stderr and "is not a socket" in done.stderr
    assert "is not a socket" in (tmp_path / "logs/daemon.log").read_text()
    assert Path(daemon.path).read_text() == "mine"


def test_a_daemon_that_never_gets_ready_is_given_up(env, home, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(600)")
    monkeypatch.setattr("wave_code.ipc.start_daemon.START_SECONDS", 0.1)

    with pytest.raises(WaveError, match=r"not ready in 0\.1 s.*daemon\.log"):
        reach(env | {"PYTHONPATH": str(tmp_path)})


def test_a_home_too_long_for_a_socket_address_works(daemon, tmp_path):
    (home := tmp_path / ("很长的名字" * 12)).mkdir()
    daemon.wave.env = daemon.wave.env | {"HOME": str(home)}

    assert daemon.status(daemon.create()) == "idle"
    assert (home / ".wave/daemon.sock").is_socket()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_socket_of_another_user_is_told_nothing(wave, home):
    (home / ".wave").mkdir()
    with socket.socket(socket.AF_UNIX) as other:
        with short(path := str(home / ".wave/daemon.sock")) as address:
            other.bind(address)
        other.listen()
        other.setblocking(False)
        os.chown(path, 12345, -1)

        assert "someone else" in wave("daemon", "create").stderr
        with pytest.raises(BlockingIOError):
            other.accept()


def test_a_daemon_on_its_own_socket_is_apart_and_alone_there(daemon, wave, tmp_path):
    path = str(tmp_path / "own.sock")
    daemon.clients.append(server := wave.start("--daemon", path, "--model", "flagged"))
    assert server.stdout.readline() == f"Listening on {path}\n"
    wire = daemon.wire(path)
    wire("initialize")

    assert wire("getConfiguredModels")["currentModel"] == "flagged"
    assert f"already running at {path}: process {server.pid}." in wave("--daemon", path).stderr
    assert daemon("list", "--socket", path).returncode == 2
    assert daemon.ok("stop") == "Daemon is not running\n"
    assert not os.path.exists(daemon.path)

    server.send_signal(signal.SIGTERM)
    assert server.wait() == 0 and not os.path.exists(path)


def test_stop_saves_sessions_and_ends_their_jobs(daemon, model, project):
    model.script(
        calls("Bash", command="echo $$ > pid; sleep 600", run_in_background=True),
        says("Half ", threading.Event()),
    )
    wire, session = daemon.wire(), daemon.create("--dangerously-skip-permissions")
    daemon.ok("send", session, "Work")
    wire.notification("assistantContentUpdated")
    job, pid = pid_in(project / "pid"), daemon.pid

    assert daemon.ok("stop") == "Daemon stopped\n"

    assert not alive(job) and not os.path.exists(daemon.path)
    until(lambda: not alive(pid))
    cut_off = daemon("wait", session, "--lines", "5")
    assert cut_off.returncode == 1 and "[assistant] Half\n" in cut_off.stdout


def test_restart_replaces_the_daemon_and_a_session_comes_back_as_it_was(
    daemon, model, project, home
):
    assert daemon.ok("restart") == "Daemon started\n"
    session = daemon.create("--model", "chosen", "--disallowed-tools", "Bash")
    daemon.wire()("setPermissionMode", session, mode="plan")
    old = daemon.pid

    assert daemon.ok("restart") == "Daemon restarted\n"
    assert daemon.pid != old and daemon.ok("list") == "No sessions\n"

    looked = daemon.ok("status", session, cwd=home, env={"WAVE_API_KEY": None})
    assert f"Working directory: {project}\n" in looked
    model.script(fails(401, "No key."), says("Back."))
    assert daemon("send", session, "Hi", "--wait", "60", env={"WAVE_API_KEY": None}).returncode == 1
    assert daemon.ok("send", session, "Hi", "--wait", "60", cwd=home) == "Back.\n"
    request = model.requests[1]
    assert request.body["model"] == "chosen" and "Bash" not in request.tools
    assert request.headers["authorization"].endswith(daemon.wave.env["WAVE_API_KEY"])
    assert daemon.wire()("getPermissionMode", session) == {"mode": "plan"}
    stored = (path.read_text() for path in (home / ".wave").rglob("*.json*"))
    assert not any(daemon.wave.env["WAVE_API_KEY"] in text for text in stored)


def test_a_turn_that_failed_after_an_answer_has_still_failed_after_a_restart(daemon, wave, model):
    objects = {"Stop": [{"hooks": [{"type": "command", "command": "echo Lint >&2; exit 2"}]}]}
    session = daemon.create("--settings", json.dumps({"hooks": objects}))
    model.otherwise = says("Done.")
    assert daemon("send", session, "Work", "--wait", "60").returncode == 1
    for stop in (daemon.kill, lambda: daemon.ok("stop")):
        stop()
        waited = daemon("wait", session)
        assert (waited.returncode, "hook still objects" in waited.stdout) == (1, True)

    daemon.ok("destroy", session)
    assert wave("-p", "Go on", "-r", session).returncode == 0
    daemon.ok("wait", session)


def test_after_kill_9_every_acknowledged_message_is_there(daemon, busy):
    session, _ = busy
    daemon.ok("send", session, "Queued")
    waiter = daemon.waiter(session)

    daemon.kill()

    assert waiter.wait() == 1 and "was lost" in waiter.stderr.read()
    assert os.path.exists(daemon.path)
    assert "[user] Work\n  [user] Queued\n" in daemon.ok("status", session, "--lines", "9")
    again = daemon("wait", session, "--from-busy")
    assert again.returncode == 1 and "was unfinished" in again.stderr


def test_a_daemon_started_by_a_command_outlives_that_session(daemon, wave, model):
    model.script(calls("Bash", command="wave daemon list"), says("Done."))

    assert wave("-p", "Go", "--afk").returncode == 0

    assert "No sessions" in model.requests[1].last
    assert daemon.ok("stop") == "Daemon stopped\n"


@needs_sandbox
def test_a_sandboxed_command_cannot_reach_the_daemon(daemon, wave, model, project, home):
    daemon.ok("list")
    own = project / ("too-long-for-an-address" * 5) / "own.sock"
    daemon.clients.append(server := wave.start("--daemon", own))
    assert server.stdout.readline().startswith("Listening")
    (project / "dial.py").write_text(
        "import os, socket, sys\n"
        "for folder, name in map(os.path.split, sys.argv[1:]):\n"
        "    os.chdir(folder if os.path.isdir(folder) else '/')\n"
        "    print('refused' if socket.socket(socket.AF_UNIX).connect_ex(name) else 'reached')\n"
    )
    command = f"python3 dial.py {daemon.path} {own}"

    for flags, outcome in ((), "reached"), (("--sandbox",), "refused"):
        model.script(calls("Bash", command=command), says("Done."))
        wave("-p", "Go", "--afk", "--add-dir", home, *flags)
        assert model.requests[-1].last.split()[:2] == [outcome] * 2, model.requests[-1].last


def test_a_client_loads_nothing_slow(daemon, project, env):
    session = daemon.create()
    script = "import wave_code.cli.main as m; m.main()"
    argv = [sys.executable, "-X", "importtime", "-c", script, "daemon", "status", session]
    done = subprocess.run(argv, cwd=project, env=env, capture_output=True, text=True, check=True)

    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "wave_code.ipc.daemon_client" in loaded
    assert not loaded & {"asyncio", "msgspec", "pathlib", "subprocess", "shutil"}


def test_both_ends_derive_one_pipe_name_from_the_path():
    name = pipe_name(r"C:\Users\Ann\.wave\daemon.sock")

    assert name.startswith("\\\\.\\pipe\\wave-daemon-")
    assert name == pipe_name("c:/users/ann/.wave/daemon.sock")
    assert name != pipe_name(r"C:\Users\Bo\.wave\daemon.sock")


def test_the_saved_options_hold_no_secret_from_a_system_prompt(daemon, home):
    key = daemon.wave.env["WAVE_API_KEY"]
    daemon.create("--system-prompt", f"Use {key}", "--append-system-prompt", f"Use {key}")
    (saved,) = (home / ".wave").rglob("daemon.json")
    assert saved.read_text().count("Use [redacted]") == 2


def test_a_restart_keeps_the_rules_of_a_removed_settings_file(daemon, model, files, project):
    files({".wave/settings.json": json.dumps({"permissions": {"deny": ["Bash"]}})})
    model.otherwise = says("Hello.")
    session = daemon.create()
    daemon.ok("send", session, "Hi", "--wait", "60")
    (project / ".wave/settings.json").unlink()
    for _ in range(2):
        daemon.ok("restart")
        daemon.ok("send", session, "Hi", "--wait", "60")
        assert "Bash" not in model.requests[-1].tools
