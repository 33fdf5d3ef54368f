"""The files that keep a command's long output, or a job's, hold no secret."""

import asyncio
import gc
import json
import re
import resource
import threading
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.model import calls, says
from support.needs import needs_sandbox
from support.processes import alive, pid_in, until
from wave_code.config.secrets import Secrets
from wave_code.system import output
from wave_code.tools.capture import Capture

SECRET = "Zq8vLm2Xw9Rt4Yb7"
PRINT = "cut -d= -f2 backend/.env"
MAKE_AND_PRINT = "s=$(echo 7bY4tR9wX2mL8vqQ | rev); echo API_PASSWORD=$s > new.env; echo $s"
MADE = "Qqv8Lm2Xw9Rt4Yb7"
KEY_LINES = [f"{number}MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2 for number in range(5)]
KEY = "\n".join(["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----"])


@pytest.fixture(autouse=True)
def secret_file(files, model):
    files({"backend/.env": f"DB_PASSWORD={SECRET}\n"})
    model.otherwise = says("Done.")


@pytest.fixture
def saved(home):
    """Returns all the output that is on disk."""
    paths = ".wave/projects/*/*.d/output/*.log"
    return lambda: "".join(path.read_text(errors="replace") for path in home.glob(paths))


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(
    ("command", "secret"),
    [(PRINT, SECRET), (MAKE_AND_PRINT, MADE), (f"{PRINT} | sed 's/Lm/\\x1b[31m&/'", SECRET[6:])],
)
def test_the_middle_of_long_output(wave, model, saved, command, secret, background):
    long = f"seq 20000; {command}; seq 20000"
    model.script(calls("Bash", command=long, run_in_background=background))
    wave("-p", "go", "--permission-mode", "bypassPermissions")
    assert secret not in saved()
    assert "20000\n[redacted]\n1\n" in saved()


def test_output_in_utf_16(wave, model, saved):
    model.script(calls("Bash", command=f"{{ seq 20000; {PRINT}; }} | iconv -t utf-16"))
    wave("-p", "go", "--permission-mode", "bypassPermissions")
    assert saved().endswith("20000\n[redacted]\n")


@pytest.mark.parametrize("encoding", ["utf-16le", "utf-16be", "utf-16"])
def test_utf_16_among_other_output(wave, model, encoding):
    model.script(calls("Bash", command=f"seq 500; {PRINT} | iconv -t {encoding}; seq 500"))
    wave("-p", "go", "--permission-mode", "bypassPermissions")
    assert "[redacted]" in model.requests[-1].last
    assert SECRET[4:] not in model.requests[-1].last.replace("\u2400", "")


def test_the_long_output_of_a_check(wave, saved):
    wave("-p", "go", "--until", f"seq 1000000; {PRINT}")
    assert saved().endswith("1000000\n[redacted]\n")


def capture_at(path, redact):
    return Capture(path, lambda text: asyncio.sleep(0), redact)


@pytest.mark.parametrize("how", ["job", "left running"])
async def test_a_job_while_it_runs_and_after_it_is_stopped(session, model, saved, how):
    later = f"sleep 0.3; {MAKE_AND_PRINT}; {PRINT} | iconv -t utf-16le"
    command = f"{PRINT}; {later}; printf ready; sleep 600"
    is_job = how == "job"
    command = command if is_job else f"({command}) &"
    model.script(calls("Bash", command=command, run_in_background=is_job))
    async with session(mode="bypassPermissions") as s:
        await s.send("go")
        await asyncio.to_thread(until, lambda: saved().endswith("ready"))
        while_running = saved()
    for text in (while_running, saved()):
        assert text.replace("\0", "") == "[redacted]\n" * 3 + "ready"


async def test_a_command_that_is_interrupted_leaves_no_secret(session, model, saved, project):
    model.script(calls("Bash", command=f"{MAKE_AND_PRINT}; seq 100000; touch done; sleep 600"))
    async with session(mode="bypassPermissions") as s:
        await s.send("go")
        await asyncio.to_thread(until, (project / "done").exists)
        assert MADE not in saved()
    assert MADE not in saved()


def test_the_model_can_read_what_was_cut(wave, model):
    def read(request):
        path = re.search(r"/\S+\.log", request.last)[0]
        return calls("Read", file_path=path, offset=20000, limit=2)

    model.script(calls("Bash", command=f"seq 20000; {PRINT}; seq 20000"), read)
    wave("-p", "go", "--permission-mode", "bypassPermissions")
    assert "20000\t20000\n20001\t[redacted]" in model.requests[-1].last


def test_the_progress_of_a_subagent(wave, model, saved):
    delegate = calls("Agent", description="look", prompt="go")
    model.script(delegate, calls("Grep", pattern=SECRET))
    wave("-p", "go")
    assert "Grep [redacted]" in saved()


@given(st.lists(st.integers(1, 90), min_size=1, max_size=8))
def test_a_job_s_output_may_arrive_in_any_pieces(tmp_path_factory, sizes):
    text = f"密码 {SECRET}\r50%\r{KEY}\nend {SECRET}"
    secrets, path = Secrets([SECRET]), tmp_path_factory.mktemp("job") / "out.log"

    async def write(rest):
        capture = capture_at(path, secrets.redact)
        capture.follow()
        while rest:
            sizes.append(size := sizes.pop(0))
            capture.add(rest[:size])
            await capture.flush()
            rest = rest[size:]
            assert not any(it.encode() in path.read_bytes() for it in (SECRET, *KEY_LINES))
        capture.close()

    asyncio.run(write(text.encode()))
    assert path.read_bytes().decode() == secrets.redact(text)


@pytest.mark.parametrize("lines_in_a_write", [100, 20_000])
async def test_a_job_s_file_is_bounded_and_no_cut_leaves_half_a_secret(
    tmp_path, monkeypatch, lines_in_a_write
):
    monkeypatch.setattr(output, "FILE_LIMIT", 200_000)
    path = tmp_path / "out.log"
    capture = capture_at(path, Secrets([SECRET]).redact)
    capture.follow()
    for number in range(50_000):
        capture.add(f"{number} {SECRET}\n".encode())
        if number % lines_in_a_write == 0:
            await capture.flush()
    await capture.flush()
    while_running = path.read_text()
    capture.close()
    await capture.save(capture.text())
    for text in (while_running, path.read_text()):
        assert len(text) <= 200_000 and not re.search("[A-Z]", text)
        assert text.startswith("0 [redacted]\n")
        assert text.endswith("49998 [redacted]\n49999 [redacted]\n")


@pytest.mark.parametrize("background", [False, True])
async def test_the_output_of_ended_commands_takes_no_memory(session, model, background):
    loud = calls("Bash", command="yes | head -c 4000000", run_in_background=background)
    async with session(mode="bypassPermissions") as s:
        gc.disable()
        tracemalloc.start()
        try:
            for _ in range(5):
                model.script(loud)
                await s.ask("go")
            held = tracemalloc.take_snapshot().filter_traces(
                [tracemalloc.Filter(True, output.__file__)]
            )
        finally:
            tracemalloc.stop()
            gc.enable()
    assert sum(trace.size for trace in held.traces) < 10_000_000


@needs_sandbox
@pytest.mark.parametrize("leaves_a_process", [False, True])
async def test_a_stop_while_the_output_is_saved_still_undoes_and_ends_all(
    session, model, project, monkeypatch, leaves_a_process
):
    reached, resume, read = threading.Event(), threading.Event(), Capture.text

    def read_slowly(capture):
        reached.set()
        resume.wait(30)
        return read(capture)

    monkeypatch.setattr(Capture, "text", read_slowly)
    command = "echo {} > .mcp.json; seq 100000; sleep 600 & echo $! > pid"
    command += "" if leaves_a_process else "; kill -9 $!; wait"
    model.script(calls("Bash", command=command))
    async with session(mode="bypassPermissions", sandbox=not leaves_a_process) as s:
        await s.send("go")
        assert await asyncio.to_thread(reached.wait, 30)
        await s.interrupt()
        resume.set()
        if leaves_a_process:
            pid = pid_in(project / "pid")
            await asyncio.to_thread(until, lambda: not alive(pid))
        else:
            assert not (project / ".mcp.json").exists()


async def test_a_full_disk_is_reported_and_a_job_s_end_tries_again(tmp_path):
    path, text = tmp_path / "out.log", "line\n" * 300_000
    capture = capture_at(path, str)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        await capture.save(text)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "could not be saved" in capture.where()
    await capture.save(text)
    assert str(path) in capture.where() and path.read_text() == text


@pytest.mark.parametrize("event", ["SessionStart", "UserPromptSubmit"])
def test_a_hook_that_fails_before_any_call(wave, model, home, saved, event):
    hook = {"type": "command", "command": f"{PRINT} >&2; exit 1"}
    done = wave("-p", "go", "--settings", json.dumps({"hooks": {event: [{"hooks": [hook]}]}}))
    assert "[redacted]" in done.stderr
    assert SECRET not in done.stderr + (home / ".wave/logs/cli.log").read_text()
