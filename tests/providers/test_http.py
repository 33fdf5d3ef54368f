"""Limits, TLS and proxies, all on loopback."""

import asyncio
import gzip
import queue
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pycurl
import pytest
import trustme

from wave_code.net import http as http_module
from wave_code.net.http import HttpError
from wave_code.net.proxies import proxy_for


class Page(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.seen.append(self)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or b"page"
        if self.path == "/hang":
            self.rfile.read(1)
            self.server.hung_up.set()
            return
        if self.path == "/drip":
            self.send_response(200)
            self.end_headers()
            self.close_connection = True
            for piece in iter(self.server.drips.get, None):
                self.wfile.write(piece)
            return
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("Location", "/")
        if self.path == "/packed":
            body = gzip.compress(b"0" * 1_000_000)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def do_HEAD(self):
        if "secret" not in self.path and "Authorization" not in self.headers:
            self.server.seen.append(self)
        self.send_response(404)
        self.send_header("Content-Length", 0)
        self.end_headers()

    def log_message(self, *args):
        pass


class Tunnel(socketserver.StreamRequestHandler):
    """An HTTP or SOCKS5 proxy that leads only to its server's `target`."""

    def handle(self):
        if self.rfile.read(1) == b"\x05":
            self.rfile.read(self.rfile.read(1)[0])
            self.wfile.write(b"\x05\x00")
            assert self.rfile.read(4)[3] == 3  # a name, not an address
            self.server.seen.append(self.rfile.read(self.rfile.read(1)[0] + 2)[:-2].decode())
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        else:
            self.server.seen.append(self.rfile.readline().split()[1].decode().partition(":")[0])
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(self.server.target) as far:
            threading.Thread(target=relay, args=(far, self.request), daemon=True).start()
            relay(self.request, far)


def relay(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def serving(handler, context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.seen, server.hung_up = [], threading.Event()
        server.drips = queue.SimpleQueue()
        server.handle_error = lambda *_: None
        server.url = (
            f"{'https://localhost' if context else 'http://127.0.0.1'}:{server.server_port}"
        )
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site():
    with serving(Page) as server:
        yield server


@pytest.fixture
def secure(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    context.set_alpn_protocols(["h2", "http/1.1"])  # Wave must choose the second
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving(Page, context) as server:
        server.trust = {"SSL_CERT_FILE": str(tmp_path / "ca.pem")}
        yield server


@pytest.fixture
def proxy(secure):
    with serving(Tunnel) as server:
        server.target = secure.server_address
        yield server


@pytest.fixture(params=["on the loop", "on a thread"])
def either_driver(request, monkeypatch):
    if request.param == "on a thread":
        monkeypatch.setattr(http_module, "can_watch_sockets", lambda: False)


async def test_an_early_connection_is_used_and_carries_no_secret(either_driver, http_for, secure):
    http = http_for(**secure.trust)
    for _ in range(3):
        http.preconnect(secure.url.replace("//", "//ann:secret@") + "/v1?key=secret")
    await asyncio.wait([opening for _, opening in http._opening.values()])
    await http.request(secure.url, body=b"hi")
    early, real = secure.seen
    assert early is real  # one handler serves one connection


async def test_an_early_connection_is_not_made_over_plain_http_and_fails_quietly(
    http, site, secure
):
    http.preconnect(site.url)
    http.preconnect(secure.url)
    with pytest.raises(HttpError, match="SSL_CERT_FILE"):
        await http.request(secure.url)
    assert not site.seen


async def test_requests_share_a_connection_and_never_wait_for_continue(either_driver, http, site):
    large = b"\0x" * 1_000_000
    assert (await http.request(site.url, body=large)).body == large
    assert (await http.request(site.url)).body == b"page"
    assert len({request.client_address for request in site.seen}) == 1
    assert "Expect" not in site.seen[0].headers


async def test_a_request_that_is_given_up_drops_its_connection(either_driver, http, site):
    async with http.stream(f"{site.url}/hang", limit=100) as transfer:
        while not site.seen:
            with pytest.raises(TimeoutError):
                await transfer.read(0.01)
    assert await asyncio.to_thread(site.hung_up.wait, 60)


async def test_closing_ends_the_requests_in_flight(either_driver, http, site):
    async with http.stream(f"{site.url}/hang", limit=100) as transfer:
        await http.aclose()
        with pytest.raises(HttpError, match="closed"):
            await transfer.read()


async def test_a_redirect_is_returned_and_not_followed(http, site):
    response = await http.request(f"{site.url}/moved")
    assert (response.status, response.headers["location"], len(site.seen)) == (302, "/", 1)


async def test_time_and_unpacked_size_are_limited(http, site):
    assert len((await http.request(f"{site.url}/packed")).body) == 1_000_000
    with pytest.raises(HttpError, match="over 100,000 bytes"):
        await http.request(f"{site.url}/packed", limit=100_000)
    with pytest.raises(HttpError, match=r"within 0\.05 seconds"):
        await http.request(f"{site.url}/hang", timeout=0.05)


async def test_only_the_web_is_reachable_and_headers_stay_headers(http, site, tmp_path):
    (tmp_path / "note").write_text("private")
    for url in ((tmp_path / "note").as_uri(), "http://[", f"{site.url}/\udcff"):
        with pytest.raises(HttpError) as caught:
            await http.request(url)
        assert not caught.value.transient
    with pytest.raises(HttpError, match="control character"):
        await http.request(site.url, headers={"A": "b\r\nC: d"})
    assert not site.seen


async def test_an_address_can_be_refused_after_the_name_is_resolved(http, site):
    url = site.url.replace("127.0.0.1", "localhost")
    await http.request(url)  # leaves a connection open
    with pytest.raises(HttpError, match="not allowed"):
        await http.request(url, allow=lambda address: False)
    assert len(site.seen) == 1
    assert (await http.request(url, allow=lambda address: address == "127.0.0.1")).body == b"page"


async def test_an_address_is_judged_behind_a_proxy_too(http_for, secure, proxy):
    http = http_for(HTTPS_PROXY=proxy.url, **secure.trust)
    with pytest.raises(HttpError, match="not allowed"):
        await http.request(secure.url, allow=lambda address: False)
    assert not proxy.seen
    await http.request(secure.url, allow=lambda address: True)
    assert proxy.seen == ["localhost"]


async def test_certificates_are_verified(http_for, secure):
    assert (await http_for(**secure.trust).request(secure.url)).body == b"page"
    for http, url in [
        (http_for(), secure.url),
        (http_for(SSL_CERT_FILE="/no/such/file"), secure.url),
        (http_for(**secure.trust), secure.url.replace("localhost", "127.0.0.1")),
    ]:
        with pytest.raises(HttpError, match="SSL_CERT_FILE") as caught:
            await http.request(url)
        assert not caught.value.transient
    assert len(secure.seen) == 1


@pytest.mark.parametrize(
    ("variable", "scheme"),
    [
        ("HTTPS_PROXY", "http://"),
        ("https_proxy", ""),
        ("ALL_PROXY", "socks://"),
        ("ALL_PROXY", "SOCKS5://"),
    ],
)
async def test_a_proxy_is_used(http_for, secure, proxy, variable, scheme):
    http = http_for(**{variable: proxy.url.replace("http://", scheme)}, **secure.trust)
    assert (await http.request(secure.url)).body == b"page"
    assert proxy.seen == ["localhost"]


async def test_a_proxy_that_refuses_the_password_is_named_and_not_asked_again(http_for, secure):
    class Refusing(Page):
        def do_CONNECT(self):
            self.send_error(407)

    with serving(Refusing) as proxy:
        http = http_for(HTTPS_PROXY=proxy.url.replace("//", "//ann:hunter2@"))
        with pytest.raises(HttpError, match="proxy's user name and password") as caught:
            await http.request(secure.url)
    assert f"through the proxy 127.0.0.1:{proxy.server_port} " in str(caught.value)
    assert "hunter2" not in str(caught.value) and not caught.value.transient


@pytest.mark.parametrize(
    "form",
    [
        "http://ann:hunter2/x@{}",
        "http://ann:hunter2#@{}",
        "http://ann:x@hunter2@{}",
        "http://ann:hunter2@{}0000",
        "ftp://ann:hunter2@{}",
    ],
)
async def test_a_malformed_proxy_is_reported_without_its_password(http_for, secure, proxy, form):
    http = http_for(HTTPS_PROXY=form.format(proxy.url.removeprefix("http://")))
    http.preconnect(secure.url)
    with pytest.raises(HttpError, match="percent-encode") as caught:
        await http.request(secure.url)
    assert "hunter2" not in str(caught.value) and not caught.value.transient
    assert not (proxy.seen or secure.seen)


@pytest.mark.parametrize("allow", [None, lambda address: True])
async def test_no_proxy_exempts_a_host(http_for, secure, proxy, allow):
    http = http_for(HTTPS_PROXY=proxy.url, NO_PROXY="a.invalid, localhost", **secure.trust)
    assert (await http.request(secure.url, allow=allow)).body == b"page"
    assert not proxy.seen


async def test_only_the_environment_that_was_passed_counts(http_for, secure, proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "*")
    await http_for(HTTPS_PROXY=proxy.url, **secure.trust).request(secure.url)
    monkeypatch.delenv("no_proxy")
    await http_for(**secure.trust).request(secure.url)
    assert len(proxy.seen) == 1


async def test_plain_http_to_this_machine_never_goes_through_a_proxy(http_for, site):
    with serving(Page) as proxy:
        http = http_for(HTTP_PROXY=proxy.url, ALL_PROXY=proxy.url)
        await http.request(site.url, headers={"Authorization": "Bearer key"})
    assert (len(site.seen), proxy.seen) == (1, [])


async def test_a_dripping_stream_is_paused_and_loses_nothing(http, site, monkeypatch):
    monkeypatch.setattr(http_module, "DRIPS", 0)  # as if it had been dripping for a while
    async with http.stream(f"{site.url}/drip", limit=100) as transfer:
        site.drips.put(b"a")
        assert await transfer.read() == b"a"
        pause, pauses = transfer.pause, []
        transfer.pause = lambda state: (pauses.append(state), pause(state))
        with pytest.raises(TimeoutError):  # silence is still noticed
            await transfer.read(0.01)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(transfer.read(), 0.005)  # given up in mid-pause
        assert pauses == [pycurl.PAUSE_RECV, pycurl.PAUSE_CONT] * 2
        for piece in (b"b", b"c", None):  # the end comes during a pause
            site.drips.put(piece)
        rest = b""
        while piece := await transfer.read(60):
            rest += piece
    assert rest == b"bc"


@pytest.mark.parametrize(
    ("entry", "host", "direct"),
    [
        ("*", "a.invalid", True),
        ("b.invalid, A.invalid", "www.a.invalid", True),
        (".a.invalid", "a.invalid:8443", True),
        ("*.a.invalid", "www.a.invalid", True),
        ("a.invalid", "data.invalid", False),
        ("a.invalid:8443", "a.invalid:8443", True),
        ("a.invalid:8443", "a.invalid", False),
        ("127.0.0.0/8", "127.1.2.3", True),
        ("127.0.0.0/24", "127.1.2.3", False),
        ("::1", "[::1]:8443", True),
    ],
)
def test_no_proxy_takes_domains_ports_and_networks(entry, host, direct):
    env = {"HTTPS_PROXY": "localhost:1", "NO_PROXY": entry}
    assert proxy_for(f"https://{host}/v1", env) == ("" if direct else "http://localhost:1")


async def test_a_header_without_a_value_is_sent(http, site):
    await http.request(site.url, headers={"X-Team": ""})
    assert site.seen[0].headers["X-Team"] == ""
