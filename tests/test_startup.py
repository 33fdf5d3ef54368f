"""Start-up is mostly imports, so each entry point may load only what it needs."""

import json
import subprocess
import sys

import pytest
import trustme

from mcp_client.helpers import serving
from mcp_client.sdk_server import build
from support.model import calls, says

HEAVY = {"rich", "prompt_toolkit", "mcp", "acp", "pydantic", "yaml", "jsonschema", "chardet"}
HEAVY |= {"tree_sitter", "regex", "wcmatch", "quickjs", "distributed", "markdownify"}
HEAVY |= {"pypdfium2", "pygls", "lsprotocol", "PIL", "genai_prices", "psutil"}


def loaded(command, *args):
    report = command(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    return {line.rpartition("|")[2].strip() for line in report.splitlines() if "|" in line}


@pytest.mark.parametrize("flag", ["--version", "--help"])
def test_version_and_help_load_no_session(wave, flag):
    modules = loaded(wave, flag)
    assert "wave_code.cli.main" in modules
    assert not modules & {"asyncio", "msgspec", "pycurl", *HEAVY}


def test_a_plain_prompt_loads_no_heavy_library(wave, kimi, model, project):
    (project / "AGENTS.md").write_text("说中文。")
    for command, args in [(wave, ["-p", "hi"]), (kimi, ["--quiet", "-p", "hi"])]:
        model.script(calls("Read", file_path="AGENTS.md"), says("Done."))
        modules = loaded(command, *args)
        assert "pycurl" in modules
        assert not modules & {"json", "_ssl", "tempfile", "shutil", "wave_code.tui", *HEAVY}


def test_a_tool_loads_at_its_first_call(wave, model, project):
    (project / "a.txt").write_text("hello")
    model.script(says("Done."))
    modules = loaded(wave, "-p", "hi")
    assert {"Read", "Bash", "Edit"} <= set(model.requests[0].tools)
    assert not modules & {"wave_code.tools", "wave_code.core.dispatch", "inspect"}
    model.script(calls("Read", file_path="a.txt"), says("Done."))
    modules = loaded(wave, "-p", "hi")
    assert "hello" in model.requests[-1].last
    assert "wave_code.tools.file_access" in modules
    assert "wave_code.tools.shell_run" not in modules


USES_WHAT_WAS_POSTPONED = """
from wave_code.cli.lean_imports import import_for_print_mode
import_for_print_mode()
import asyncio, dataclasses, logging, msgspec, sys, urllib.parse

assert "inspect" not in sys.modules

class Point(msgspec.Struct):
    "A place."
    x: int

@dataclasses.dataclass
class Pair:
    x: int

class Odd:
    def __await__(self):
        yield (n for n in ())

async def main():
    server = await asyncio.start_server(lambda reader, writer: None, "127.0.0.1", 0)
    address = server.sockets[0].getsockname()
    await asyncio.open_connection(*address, happy_eyeballs_delay=1)
    try:
        await Odd()
    except RuntimeError:
        logging.exception("logged")

asyncio.run(main(), debug=True)
print(msgspec.json.schema(Point)["$defs"]["Point"]["description"], Pair.__doc__)
print(urllib.parse.urlsplit("http://[::1]/").hostname)
import inspect, ssl
print(type(inspect).__name__)
"""


def test_the_libraries_still_have_what_print_mode_postponed():
    argv = [sys.executable, "-c", USES_WHAT_WAS_POSTPONED]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["A place. Pair(x: int)", "::1", "module"], done.stderr
    assert "Traceback" in done.stderr
    assert "yield was used instead of yield from" in done.stderr


@pytest.mark.parametrize(
    ("flags", "limit"), [([], 10_000), (["--tools", "Read,Write,Edit,Bash"], 4000)]
)
def test_the_first_request_is_lean(wave, model, flags, limit, project, home):
    model.script(says("Done."))
    wave("-p", "hi", *flags)
    paths = 2 * len(str(project)) + len(str(home))  # a test's are far longer than a user's
    assert len(model.requests[0].raw) - paths < limit


def test_print_mode_reaches_an_mcp_server_over_tls_though_asyncio_has_none(wave, model, tmp_path):
    authority, pem, bundle = trustme.CA(), tmp_path / "server.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(bundle)
    model.script(says("Done."))
    with serving(build().streamable_http_app(), ssl_certfile=pem) as port:
        servers = json.dumps({"demo": {"url": f"https://127.0.0.1:{port}/mcp"}})
        wave("-p", "hi", "--mcp-config", servers, env={"SSL_CERT_FILE": str(bundle)})
    assert any(name.startswith("mcp__demo__") for name in model.requests[0].tools)
