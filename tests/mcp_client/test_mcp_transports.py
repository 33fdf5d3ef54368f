"""Against servers on the official SDK, and the reference git server."""

import asyncio
import gzip
import sys
from contextlib import ExitStack

import pytest
import trustme

from mcp_client.helpers import (
    SDK_STDIO,
    flag,
    listener,
    notices,
    offered,
    reached,
    serving,
    states,
    use,
)
from mcp_client.sdk_server import build
from support.model import calls, says
from support.sessions import turn
from wave_code.protocol.errors import WaveError
from wave_code.protocol.events import ToolProgress


def older(app):
    """As a server that knows only the protocol with a handshake and sessions."""

    async def wrapped(scope, receive, send):
        if (b"mcp-method", b"server/discover") not in scope.get("headers", ()):
            await app(scope, receive, send)
        else:
            await send({"type": "http.response.start", "status": 400})
            await send({"type": "http.response.body"})

    return wrapped


@pytest.fixture(params=["stdio", "http", "http with sessions", "sse"])
def demo(request):
    if request.param == "stdio":
        yield SDK_STDIO
        return
    kind = request.param.split()[0]
    app = build().sse_app() if kind == "sse" else build().streamable_http_app()
    with serving(older(app) if "sessions" in request.param else app) as port:
        yield {"type": kind, "url": f"http://127.0.0.1:{port}/{'sse' if kind == 'sse' else 'mcp'}"}


async def test_tools_resources_prompts_and_changes_work(connected, model, demo):
    async with connected({"demo": demo}) as session:
        model.script(calls("mcp__demo__add", a=2, b=40), says("Done."))
        events = await turn(session, "Add.")
        assert "mcp__demo__add" in model.requests[0].tools
        assert "Sums are exact." in model.requests[0].text
        assert model.requests[1].results == ["42"]
        assert any(isinstance(e, ToolProgress) and "1/2 halfway" in repr(e) for e in events)

        assert "没有这张表" in await use(session, model, "mcp__demo__refuse")
        assert session.conversation.context[-2].is_error
        large = await use(session, model, "mcp__demo__large")
        assert large.endswith("END") and len(large) < 51_000

        listed = await use(session, model, "mcp__demo__resources")
        assert "notes://today" in listed and "notes://day/{number}" in listed
        assert "Day 3." in await use(session, model, "mcp__demo__resources", uri="notes://day/3")

        model.script(says("Fine."))
        await turn(session, '/mcp__demo__review "a b.py" 命名 and style')
        assert model.requests[-1].last == "Review a b.py for 命名 and style."
        with pytest.raises(WaveError, match=r"Usage: /mcp__demo__review <path> \[focus\]"):
            await session.send("/mcp__demo__review")

        await use(session, model, "mcp__demo__grow", name="late")
        await reached(session, lambda: "mcp__demo__late" in offered(session))
        assert await use(session, model, "mcp__demo__late") == "grown"


def test_the_reference_git_server_works_in_print_mode(wave, model, git, project):
    (project / "说明.txt").write_text("x")
    server = {"command": sys.executable, "args": ["-m", "mcp_server_git"]}
    here = {"repo_path": str(project)}
    model.script(
        calls("mcp__git__git_add", **here, files=["说明.txt"]),
        calls("mcp__git__git_commit", **here, message="Add the notes"),
        calls("mcp__git__git_log", **here, max_count=1),
        says("Done."),
    )
    done = wave("-p", "Commit.", "--mcp-config", flag(git=server), "--allowed-tools", "mcp__git")
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert "git_status" in model.requests[0].text
    assert "Add the notes" in model.requests[-1].results[-1]
    assert git("log", "-1", "--format=%s") == "Add the notes"


async def test_a_headers_key_is_redacted_and_commands_keep_its_variable(connected, model, env):
    key = "wiki-0123456789abcdef"
    with serving(build().streamable_http_app()) as port:
        entry = {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"X-Key": "${WIKI}"}}
        async with connected({"wiki": entry}, env=env | {"WIKI": key}) as session:
            for _ in range(2):
                assert await use(session, model, "mcp__wiki__header", name="x-key") == "[redacted]"
                said = await use(session, model, "Bash", command="echo ${#WIKI} $WIKI")
                assert said == f"{len(key)} [redacted]"
                await session.reload()
            assert key not in session.log.path.read_text()


async def test_a_restarted_server_gets_the_call_in_a_new_session(connected, model):
    with ExitStack() as first:
        port = first.enter_context(serving(older(build().streamable_http_app())))
        async with connected({"demo": {"url": f"http://127.0.0.1:{port}/mcp"}}) as session:
            first.close()
            assert "cannot be reached" in await use(session, model, "mcp__demo__add", a=1, b=1)
            with serving(older(build().streamable_http_app()), listener(port)):
                assert await use(session, model, "mcp__demo__add", a=1, b=2) == "3"
                await session.send("/mcp disconnect demo")


async def test_failures_over_http_name_their_cause_and_not_the_address(connected):
    with listener() as closed:
        nobody = closed.getsockname()[1]
    with serving(build().streamable_http_app()) as port:
        servers = {
            "down": {"url": f"http://127.0.0.1:{nobody}/mcp?key=hunter2"},
            "lost": {"url": f"http://127.0.0.1:{port}/nowhere?key=hunter2"},
            "old": {"type": "sse", "url": f"http://127.0.0.1:{port}/nowhere?key=hunter2"},
        }
        async with connected(servers) as session:
            said = notices(session)
    assert "down: It cannot be reached" in said
    assert "lost: It answered HTTP 404" in said and "old: It answered HTTP 404" in said
    assert "hunter2" not in said


async def test_certificates_are_checked_against_the_sessions_own_bundle(connected, env, tmp_path):
    authority, pem, bundle = trustme.CA(), tmp_path / "server.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(bundle)
    with serving(build().streamable_http_app(), ssl_certfile=pem) as port:
        servers = {"demo": {"url": f"https://127.0.0.1:{port}/mcp"}}
        async with connected(servers) as session:
            said = notices(session)
            assert "CERTIFICATE_VERIFY_FAILED" in said and "set SSL_CERT_FILE" in said
        async with connected(servers, env=env | {"SSL_CERT_FILE": str(bundle)}) as session:
            assert states(session) == {"demo": "connected"}


async def test_the_sessions_proxy_is_used_unless_the_host_is_local_or_exempt(connected, env):
    asked = []

    async def proxy(scope, receive, send):
        asked.append(dict(scope["headers"])[b"host"].decode())
        await send({"type": "http.response.start", "status": 502})
        await send({"type": "http.response.body"})

    with serving(build().streamable_http_app()) as port, serving(proxy, lifespan="off") as via:
        proxied = env | {"ALL_PROXY": f"127.0.0.1:{via}"}
        servers = {
            "local": {"url": f"http://127.0.0.1:{port}/mcp"},
            "secure": {"url": f"https://127.0.0.1:{port}/mcp"},
        }
        async with connected(servers, env=proxied) as session:
            assert states(session) == {"local": "connected", "secure": "error"}
            said = notices(session)
            assert "502" in said and asked == [f"127.0.0.1:{port}"]
            assert f"the proxy 127.0.0.1:{via}" in said
        async with connected(servers, env=proxied | {"NO_PROXY": "127.0.0.1"}) as session:
            assert "SSL" in notices(session) and len(asked) == 1


async def test_a_connection_that_a_proxy_forwards_is_used_only_once(connected, env):
    app, clients = build().streamable_http_app(host="wiki.invalid"), []

    async def proxy(scope, receive, send):
        if scope["type"] == "http":
            clients.append(scope["client"])
            scope = scope | {"path": "/mcp"}
        await app(scope, receive, send)

    with serving(proxy) as via:
        proxied = env | {"HTTP_PROXY": f"127.0.0.1:{via}"}
        async with connected({"wiki": {"url": "http://wiki.invalid/mcp"}}, env=proxied) as session:
            assert states(session) == {"wiki": "connected"}
    assert len(set(clients)) == len(clients) > 1


@pytest.mark.parametrize(
    ("form", "advice"),
    [("http://ann:hunter2/x@{}", "percent-encode"), ("socks4://ann:hunter2@{}", "socks5://")],
)
async def test_an_unusable_proxy_is_reported_without_its_password(connected, env, form, advice):
    with serving(build().streamable_http_app()) as port:
        proxied = env | {"ALL_PROXY": form.format(f"127.0.0.1:{port}")}
        servers = {"wiki": {"url": f"https://127.0.0.1:{port}/mcp"}}
        async with connected(servers, env=proxied) as session:
            said = notices(session)
    assert advice in said and "hunter2" not in said


async def test_a_socks_proxy_is_given_the_name_to_resolve(connected, env):
    asked = []

    async def refuse(reader, writer):
        await reader.readexactly(3)
        writer.write(b"\5\0")
        asked.append(await reader.read(100))
        writer.write(b"\5\2\0\1" + bytes(6))
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
        proxied = env | {"all_proxy": f"socks://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"}
        async with connected({"wiki": {"url": "https://localhost:1/mcp"}}, env=proxied) as session:
            assert "cannot be reached" in notices(session) and b"localhost" in asked[0]


@pytest.mark.parametrize("form", ["chunked", "gzip", "event", "cut"])
async def test_an_answer_that_is_too_large_or_cut_fails_only_its_call(
    connected, model, monkeypatch, form
):
    monkeypatch.setattr("wave_code.extensions.mcp.http_transport.MESSAGE_LIMIT", 100_000)
    app, body = build().streamable_http_app(), b" " * 200_000
    kind = b"text/event-stream" if form == "event" else b"application/json"
    headers = [(b"content-type", kind), *[(b"content-encoding", b"gzip")] * (form == "gzip")]
    body = {"gzip": gzip.compress(body), "event": b"data: x" + body, "cut": b"{"}.get(form, body)

    async def flooding(scope, receive, send):
        if (b"mcp-name", b"large") not in scope.get("headers", ()):
            await app(scope, receive, send)
            return
        await receive()
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body, "more_body": form == "cut"})

    with serving(flooding) as port:
        async with connected({"demo": {"url": f"http://127.0.0.1:{port}/mcp"}}) as session:
            said = await use(session, model, "mcp__demo__large")
            assert ("100000" in said.replace(",", "")) == (form != "cut"), said
            assert form == "event" or said.endswith("The outcome is unknown.")
            assert await use(session, model, "mcp__demo__add", a=1, b=2) == "3"
