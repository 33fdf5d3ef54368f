"""The sandbox's network. Every server here is the test's own, on loopback."""

import asyncio
import os
import socket
import ssl
import urllib.request

import pytest
import trustme

from sandbox.servers import SocksHandler, free_port, serving
from support.needs import needs_sandbox
from support.processes import until
from wave_code.protocol.requests import Answer
from wave_code.sandbox.loopback import listening_ports

pytestmark = needs_sandbox

CURL = "curl -sSf --max-time 60"
SERVE = "python -m http.server -b 127.0.0.1"


@pytest.fixture
def site(tmp_path):
    (folder := tmp_path / "site").mkdir()
    (folder / "page").write_text("the page")
    return folder


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Answers look-ups of `.example` names, so that none leaves the machine."""
    addresses, real = {"asked": []}, socket.getaddrinfo

    def look_up(host, *args, **keywords):
        if not str(host).endswith(".example"):
            return real(host, *args, **keywords)
        addresses["asked"].append(host)
        if host not in addresses:
            raise socket.gaierror("unknown")
        return real(addresses[host], *args, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return addresses


async def test_a_server_is_reached_and_stopped_by_later_commands(sandboxed, files):
    files({"page": "served"})
    run = await sandboxed()
    port = free_port()

    await run.text(f"{SERVE} {port} 2>/dev/null & echo $! > pid")
    await run.text(f"until {CURL} localhost:{port} &>/dev/null; do sleep 0.05; done")
    assert await run.text(f"{CURL} localhost:{port}/page") == "served"

    # The user's browser is outside the sandbox.
    assert ("127.0.0.1", port) in listening_ports(socket.socket)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with await asyncio.to_thread(opener.open, f"http://127.0.0.1:{port}/page") as page:
        assert await asyncio.to_thread(page.read) == b"served"

    assert [job.kind for job in run.session.jobs.running] == ["shell"] and run.asked == []
    run.session.stop_turns()
    await run.session.run_shell("kill $(cat pid)")
    await asyncio.to_thread(until, lambda: not run.session.jobs.running)


async def test_nothing_outlives_the_session(session, project):
    os.mkfifo(project / "alive")
    watch = os.open(project / "alive", os.O_RDONLY | os.O_NONBLOCK)
    async with session(sandbox=True) as s:
        await s.run_shell("exec 3>alive; env -i setsid sleep 600 &>/dev/null &")
        with pytest.raises(BlockingIOError):
            os.read(watch, 1)
    assert os.read(watch, 1) == b""
    os.close(watch)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2"])
async def test_a_new_host_asks_once_and_a_refusal_is_explained(sandboxed, site, host):
    with serving(site, host) as server:
        run = await sandboxed()
        refused = await run(f"{CURL} {server.url}/page; {CURL} {server.url}/page")
        assert refused.is_error and "sandbox.allowedDomains" in refused.text
        assert server.seen == [] and len(run.asked) == 1

        run.answer = True
        await run.text(f"for n in 1 2 3; do {CURL} {server.url}/page & done; wait")
        assert await run.text(f"{CURL} -d sent {server.url}/") == "sent"
        assert len(run.asked) == 2 and run.asked[1].label.endswith(f":{server.server_port}")


async def test_always_is_saved_for_the_next_session(sandboxed, site):
    with serving(site, "127.0.0.2") as server:
        run = await sandboxed()
        run.answer = lambda request: Answer(allow=True, rules=request.rules)
        assert await run.text(f"{CURL} {server.url}/page") == "the page"

        later = await sandboxed()
        assert await later.text(f"{CURL} {server.url}/page") == "the page"
        assert later.asked == []


async def test_a_command_does_not_time_out_while_the_user_decides(sandboxed, site):
    async def slowly(request):
        await asyncio.sleep(3)
        return True

    with serving(site, "127.0.0.2") as server:
        run = await sandboxed()
        run.answer = slowly
        assert await run.text(f"{CURL} {server.url}/page", timeout=2500) == "the page"


async def test_unattended_only_the_listed_hosts_are_reached(sandboxed, site, env, names):
    with serving(site) as proxy:
        settings = {"sandbox": {"allowedDomains": ["*.packages.example"]}}
        env = env | {"http_proxy": f"http://me:pass%40word@{proxy.address}"}
        run = await sandboxed(settings, env=env, unattended="approve", mode="bypassPermissions")

        assert await run.text(f"{CURL} http://files.packages.example/page") == "the page"
        refused = await run(f"{CURL} http://other.example/page; env | grep -c word@")

    assert 'add "other.example" to sandbox.allowedDomains' in refused.text
    assert "\n0\n" in refused.text and names["asked"] == ["files.packages.example"]
    [(_, target, headers)] = proxy.seen
    assert target == "http://files.packages.example/page"
    assert headers["Proxy-Authorization"] == "Basic bWU6cGFzc0B3b3Jk"


@pytest.mark.parametrize("scheme", ["http", "https", "socks5h"])
async def test_a_tunnel_goes_through_the_users_own_proxy(sandboxed, site, env, tmp_path, scheme):
    options = {"handler": SocksHandler} if scheme == "socks5h" else {}
    if scheme == "https":
        authority, options["tls"] = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(options["tls"])
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        env = env | {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    with serving(site, **options) as proxy:
        env = env | {"https_proxy": f"{scheme}://{proxy.address}"}
        run = await sandboxed({"sandbox": {"allowedDomains": ["a.example"]}}, env=env)

        assert await run.text(f"{CURL} --proxytunnel http://a.example/page") == "the page"

    assert proxy.seen[0][1].startswith("a.example")


async def test_a_malformed_proxy_is_named_without_its_password(sandboxed, site, env, caplog):
    with serving(site) as proxy:
        env = env | {"http_proxy": f"http://ann:hunter2/x@{proxy.address}"}
        run = await sandboxed({"sandbox": {"allowedDomains": ["a.example"]}}, env=env)

        said = await run.text("curl -sS --max-time 60 http://a.example/page")

    assert "percent-encode the password" in said
    assert "hunter2" not in said + caplog.text


async def test_a_private_address_must_be_spelled_out(sandboxed, site, names):
    names["inner.example"] = names["named.example"] = "127.0.0.2"
    with serving(site, "127.0.0.2") as server:
        settings = {"sandbox": {"allowedDomains": ["*", "named.example"]}}
        run, port = await sandboxed(settings, unattended="approve"), server.server_port

        for host in ("127.0.0.2", "inner.example"):
            assert (await run(f"{CURL} http://{host}:{port}/page")).is_error
        assert server.seen == []
        assert await run.text(f"{CURL} http://named.example:{port}/page") == "the page"


async def test_a_program_that_ignores_the_proxy_reaches_nothing(sandboxed, site):
    with serving(site, "127.0.0.2") as server:
        closed = await sandboxed({"sandbox": {"allowedDomains": [server.address]}})
        assert (await closed(f"{CURL} --noproxy '*' {server.url}/page")).is_error

        opened = await sandboxed({"sandbox": {"network": True}})
        assert await opened.text(f"{CURL} --noproxy '*' {server.url}/page") == "the page"


async def test_a_request_that_makes_no_sense_gets_an_answer(sandboxed):
    run = await sandboxed()
    for request in ("nonsense", "GET /page HTTP/1.0", "CONNECT a:b:c HTTP/1.0"):
        send = f"exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf '{request}\\r\\n\\r\\n' >&3"
        assert (await run.text(f"{send}; head -1 <&3")).startswith("HTTP/1.1 400")
