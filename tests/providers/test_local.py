"""The local model. A stand-in takes llama.cpp's place, unless WAVE_TEST_GGUF names a real model."""

import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.model import says
from support.wires import TOOLS, Talk, configure
from wave_code.protocol.errors import ModelError
from wave_code.protocol.messages import ToolResult, UserMessage
from wave_code.providers.connect import connect
from wave_code.providers.local import DEFAULT, locate

STAND_IN = """
import json, os, types

def CommonParams():
    return types.SimpleNamespace(model=types.SimpleNamespace())

def Server(params):
    print("noise on stdout", flush=True)
    if open(params.model.path, "rb").read() == b"GGUF crash":
        os.write(2, b"out of memory")
        os._exit(1)
    with open(os.environ["STARTS"], "a") as file:
        print(json.dumps(vars(params) | {"pid": os.getpid()}, default=vars), file=file)
    return types.SimpleNamespace(listening_address=os.environ["ADDRESS"])
"""


@pytest.fixture
def local_env(env, model, tmp_path, project, monkeypatch):
    (tmp_path / "xllamacpp.py").write_text(STAND_IN)
    (project / "tiny.gguf").write_bytes(b"GGUF")
    monkeypatch.syspath_prepend(tmp_path)
    model.otherwise = says("Hi")
    return env | {
        "PYTHONPATH": str(tmp_path),
        "STARTS": str(tmp_path / "starts"),
        "ADDRESS": model.url.removesuffix("/v1"),
        "WAVE_RETRY_SECONDS": "0",
    }


@pytest.fixture
def local(local_env, project, model, http):
    def make(name="local:tiny.gguf", **env):
        return Talk(connect(configure(local_env | env, project, model=name), http), model)

    return make


@pytest.fixture
def starts(tmp_path):
    path = tmp_path / "starts"
    path.touch()
    return lambda: [json.loads(line) for line in path.read_text().splitlines()]


def test_a_name_is_a_file_or_a_download(project, home):
    (project / "a" / "b").mkdir(parents=True)
    for path in (project / "a" / "b" / "m.gguf", home / "m.gguf"):
        path.touch()
    assert "/".join(locate("local", project, home)) == DEFAULT
    assert locate("local:a/b/m.gguf", project, home) == ("", str(project / "a/b/m.gguf"))
    assert locate("local:~/m.gguf", project, home) == ("", str(home / "m.gguf"))
    assert locate("local:org/repo/q4/m.gguf", project, home) == ("org/repo", "q4/m.gguf")
    for name in ("m.gguf", "a/b/typo.gguf", "/no/such/m.gguf", "./x/m.gguf", "org/repo"):
        with pytest.raises(ModelError, match="There is no file"):
            locate(f"local:{name}", project, home)


async def test_one_server_starts_late_behind_its_own_key_and_ends(local, starts, model, http):
    first, second = local(), local()
    assert first.client.endpoint.small and not starts()
    await first()
    await second()

    [start] = starts()
    assert start["hostnames"] == ["127.0.0.1"]
    [key] = start["api_keys"]
    assert len(key) >= 32
    assert {request.headers["authorization"] for request in model.requests} == {f"Bearer {key}"}
    await http.aclose()
    with pytest.raises(ProcessLookupError):
        os.kill(start["pid"], 0)


async def test_a_server_that_died_is_started_again(local, starts, http):
    chat = local()
    await chat()
    os.kill(starts()[0]["pid"], signal.SIGKILL)
    await http.shared["server", "local:tiny.gguf"]._program.wait()
    await chat()
    assert len(starts()) == 2


def test_the_server_ends_when_wave_is_gone(local_env, project):
    order = {"repo": "", "file": str(project / "tiny.gguf"), "key": "k", "context": 1}
    command = [sys.executable, "-m", "wave_code.providers.llama"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=local_env, text=True, **pipes) as child:
        print(json.dumps(order), file=child.stdin, flush=True)
        assert any(json.loads(line)["kind"] == "ready" for line in child.stdout)
        child.stdin.close()
        assert child.wait(60) == 0


@pytest.mark.parametrize(
    ("content", "said"), [(b"<html>", "not a GGUF file"), (b"GGUF crash", "out of memory")]
)
async def test_a_model_that_cannot_load_says_why(local, project, content, said):
    (project / "tiny.gguf").write_bytes(content)
    with pytest.raises(ModelError, match=said):
        await local()()


async def test_a_missing_extra_is_named(local, monkeypatch):
    monkeypatch.setattr("wave_code.providers.local.find_spec", lambda name: None)
    with pytest.raises(ModelError, match=r"needs xllamacpp.*`local` extra"):
        await local()()


class Hub(BaseHTTPRequestHandler):
    content = b"GGUF".ljust(3_000_000)

    def do_HEAD(self):
        self.send_response(200 if self.path.endswith("/m.gguf") else 403)
        headers = {"X-Repo-Commit": "a" * 40, "ETag": '"b"', "Content-Length": len(self.content)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.content)

    def log_message(self, *args):
        pass


async def test_a_download_states_its_size_and_progress_and_happens_once(local, starts, http):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        chat = local("local:org/repo/m.gguf", **env)
        await chat()
        hub.shutdown()
    assert "m.gguf (3 MB)" in chat.notices[0]
    assert "Downloaded 100% of 3 MB." in chat.notices
    assert Path(starts()[0]["model"]["path"]).read_bytes() == Hub.content

    await http.aclose()
    offline = local("local:org/repo/m.gguf", **env)
    await offline()
    assert offline.notices == ["Loading m.gguf."]


@pytest.mark.parametrize(
    ("proxy", "said"),
    [
        ("", "403 Forbidden"),
        ("socks://{}", "403 Forbidden"),
        ("http://ann:hunter2/x@{}", "percent-encode"),
    ],
)
async def test_a_failed_download_gives_the_real_reason(local, proxy, said):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        address = f"127.0.0.1:{hub.server_port}"
        # The library reads every proxy variable, even one that this address does not need.
        env = {"HF_ENDPOINT": f"http://{address}", "HTTPS_PROXY": proxy.format(address)}
        with pytest.raises(ModelError, match=said) as caught:
            await local("local:org/repo/other.gguf", **env)()
        hub.shutdown()
    assert "hunter2" not in str(caught.value)


@pytest.mark.skipif(not os.environ.get("WAVE_TEST_GGUF"), reason="WAVE_TEST_GGUF is not set")
@pytest.mark.timeout(900)
async def test_a_real_model_calls_a_tool_and_reads_its_result(bare_env, project, model, http):
    env = bare_env | {"PYTHONPATH": os.environ.get("PYTHONPATH")}
    name = f"local:{os.environ['WAVE_TEST_GGUF']}"
    settings = {"models": {name: {"options": {"temperature": 0, "max_tokens": 80}}}}
    chat = Talk(connect(configure(env, project, settings, model=name), http), model)
    chat.history = [UserMessage("Read the file word.txt and tell me the word in it.")]

    [read] = (await chat(tools=TOOLS[:1])).calls
    assert json.loads(read.arguments)["file_path"] == "word.txt"
    chat.history.append(ToolResult(read.id, read.name, "The word is marzipan."))
    assert "marzipan" in (await chat(tools=TOOLS[:1])).text
