"""All of Wave's own HTTP, on libcurl. A redirect is never followed: it is the caller's to judge."""

import asyncio
import os
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import pycurl
from msgspec import Struct

from wave_code import __version__
from wave_code.net.proxies import proxy_fault, proxy_for, proxy_name
from wave_code.protocol.errors import Failure, ModelError, WaveError

if TYPE_CHECKING:
    from wave_code.net.threaded import ThreadedMulti

CONNECT_SECONDS = 20
IDLE_SECONDS = 50  # after which a server may have closed a connection
# Waking for each delta costs more than all else that is done with it. So after this many small
# reads in quick succession, the socket is left to fill for less than a frame of the UI.
DRIPS, DRIP_BYTES, FILL_SECONDS = 16, 16_384, 0.025

_BAD_CERTIFICATE = (pycurl.E_SSL_CACERT, pycurl.E_SSL_CACERT_BADFILE)
_HOPELESS = (*_BAD_CERTIFICATE, pycurl.E_UNSUPPORTED_PROTOCOL, pycurl.E_URL_MALFORMAT)


class HttpError(WaveError):
    """No whole response came. A status, even 500, is a response and not an error."""

    def __init__(self, message: str, kind: Failure = "permanent") -> None:
        super().__init__(message)
        self.kind = kind

    @property
    def transient(self) -> bool:
        return self.kind == "transient"

    def for_model(self) -> ModelError:
        return ModelError(str(self), self.kind)


class Response(Struct, frozen=True):
    status: int
    headers: dict[str, str]  # with lower-case names
    body: bytes


class Transfer:
    """A response as it arrives. `status` and `headers` hold once `read` has returned."""

    def __init__(self, host: str, proxy: str, limit: int) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.refused = ""  # an address that the caller would not connect to
        self.sockets: list[socket.socket] = []  # made for libcurl, which works on a copy
        self.pause: Callable[[int], None] | None = None  # libcurl's, if this thread may call it
        self._drips = 0
        self._host, self._proxy, self._limit, self._size = host, proxy, limit, 0
        self._loop = asyncio.get_running_loop()
        self._pieces: deque[bytes] = deque()
        self._arrived = asyncio.Event()
        self._woken = False
        self._ended = False
        self._error: HttpError | None = None

    async def read(self, timeout: float | None = None) -> bytes:
        """Return all that has come since the last call, or nothing at the end.

        Raises `HttpError`, or `TimeoutError` after `timeout` seconds of silence.
        """
        if self.pause and self._drips >= DRIPS and not (self._pieces or self._ended):
            await self._fill(self.pause)
        asked = self._loop.time()
        async with asyncio.timeout(timeout):
            while not (self._pieces or self._ended):
                await self._arrived.wait()
                self._arrived.clear()
                self._woken = False
        if self._pieces:
            data = b"".join([self._pieces.popleft() for _ in range(len(self._pieces))])
            dripping = len(data) < DRIP_BYTES and self._loop.time() - asked < FILL_SECONDS / 2
            self._drips = self._drips + 1 if dripping else 0
            return data
        if self._error:
            raise self._error
        return b""

    async def _fill(self, pause: Callable[[int], None]) -> None:
        with suppress(pycurl.error):  # the transfer has ended
            pause(pycurl.PAUSE_RECV)
            try:
                await asyncio.sleep(FILL_SECONDS)
            finally:
                pause(pycurl.PAUSE_CONT)

    def on_header(self, raw: bytes) -> None:
        line = raw.decode(errors="replace")
        if line.startswith("HTTP/"):
            self.status, self.headers = int(line.split()[1][:3]), {}
        elif ":" in line:
            name, _, value = line.partition(":")
            self.headers[name.strip().lower()] = value.strip()

    def on_data(self, piece: bytes) -> int | None:
        self._size += len(piece)
        if self._size > self._limit:
            return 0  # libcurl gives up
        self._pieces.append(piece)
        if not self._woken:
            self._woken = True
            self._loop.call_soon_threadsafe(self._arrived.set)
        return None

    def on_end(self, future: asyncio.Future[Any]) -> None:
        # Keeping the future would make a cycle, which would keep the request's bytes alive.
        if future.cancelled():
            self._error = HttpError(f"The connection to {self._host} was closed.")
        elif error := future.exception():
            self._error = self._explain(error)
        self._ended = True
        self._arrived.set()

    def _explain(self, error: BaseException) -> HttpError:
        code, reason = error.args[0], error.args[-1] or f"libcurl error {error.args[0]}"
        if self._size > self._limit:
            return HttpError(f"The response from {self._host} is over {self._limit:,} bytes.")
        if self.refused and code == pycurl.E_COULDNT_CONNECT:
            return _refusal(self._host, self.refused)
        route = f"{self._host} through {proxy_name(self._proxy)}" if self._proxy else self._host
        message = f"The connection to {route} failed: {reason.rstrip('.')}."
        if self.status == 407:  # asking again with a wrong password could lock the account
            return HttpError(f"{message} Check the proxy's user name and password.", "account")
        if code in _BAD_CERTIFICATE:
            message += " To trust a private authority, set SSL_CERT_FILE."
        return HttpError(message, "account" if code in _HOPELESS else "transient")


class Http:
    """Keeps connections open between requests. It costs nothing until the first one."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.env = env
        # Shared by every session that uses this object.
        self.busy_until: dict[str, float] = {}  # by endpoint, on the event loop's clock
        self.answered: set[str] = set()  # the endpoints at which a model has answered
        self.shared: dict[Hashable, Any] = {}  # what model clients keep; each has `aclose`
        self._last_used: dict[str, float] = {}  # by host, on the event loop's clock
        self._opening: dict[str, tuple[pycurl.Curl, asyncio.Future[Any]]] = {}  # by host
        self._multi: pycurl.AsyncCurlMulti | ThreadedMulti | None = None

    async def aclose(self) -> None:
        multi, self._multi = self._multi, None
        async with AsyncExitStack() as closing:
            while self._opening:
                self._opening.popitem()[1][1].cancel()
            while self.shared:
                closing.push_async_callback(self.shared.popitem()[1].aclose)
            if multi:
                closing.push_async_callback(multi.aclose)

    def preconnect(self, url: str) -> None:
        """Start on DNS, TCP and TLS for a request that is to come, unless a connection is open.

        libcurl reuses only a connection that has carried a request, so this sends HEAD, without
        credentials. Plain HTTP has too little to gain.
        """
        host, now = _host(url), asyncio.get_running_loop().time()
        is_recent = host in self._last_used and now - self._last_used[host] < IDLE_SECONDS
        if is_recent or not url.startswith("https://") or proxy_fault(proxy_for(url, self.env)):
            return
        self._last_used[host] = now
        curl = self._prepare(f"https://{host}{urlsplit(url).path}", None, {})
        curl.setopt(pycurl.NOBODY, 1)
        curl.setopt(pycurl.TIMEOUT, CONNECT_SECONDS)
        future = self._driver().add_handle(curl)
        # A failure is left for the real request to meet and to report.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())
        self._opening[host] = curl, future

    async def request(
        self,
        url: str,
        *,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 30,
        limit: int = 10_000_000,
        allow: Callable[[str], bool] | None = None,
    ) -> Response:
        """GET, or POST a body. Raises `HttpError`, also past `timeout` seconds or `limit` bytes.

        `allow` is asked about each IP address before a connection is made to it.
        """
        pieces = []
        try:
            async with (
                asyncio.timeout(timeout),
                self.stream(url, body=body, headers=headers, limit=limit, allow=allow) as transfer,
            ):
                while piece := await transfer.read():
                    pieces.append(piece)
        except TimeoutError:
            message = f"{_host(url)} did not answer within {timeout:g} seconds."
            raise HttpError(message, "transient") from None
        return Response(transfer.status, transfer.headers, b"".join(pieces))

    @asynccontextmanager
    async def stream(
        self,
        url: str,
        *,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        limit: int,
        allow: Callable[[str], bool] | None = None,
    ) -> AsyncIterator[Transfer]:
        """Start a request, and yield the response as it arrives.

        Leaving the block early drops the connection.
        """
        host, proxy = _host(url), proxy_for(url, self.env)
        if fault := proxy_fault(proxy):
            raise HttpError(fault, "account")
        transfer = Transfer(host, proxy, limit)
        curl = self._prepare(url, body, headers or {})
        curl.setopt(pycurl.HEADERFUNCTION, transfer.on_header)
        curl.setopt(pycurl.WRITEFUNCTION, transfer.on_data)
        if allow:
            await self._guard(curl, transfer, url, allow)
        else:
            await self._wait_for_connection(host)
        future = self._driver().add_handle(curl)
        future.add_done_callback(transfer.on_end)
        transfer.pause = curl.pause if can_watch_sockets() else None
        try:
            yield transfer
        finally:
            transfer.pause = None  # the handle refers to the transfer
            if future.done() and not allow:  # otherwise its connection is closed
                self._last_used[host] = asyncio.get_running_loop().time()
            future.cancel()
            for made in transfer.sockets:
                made.close()

    async def _wait_for_connection(self, host: str) -> None:
        """Wait for a connection that is being opened, if that is quicker than opening another.

        It is once the handshake is over. Before that it is given up, or libcurl would wait for it.
        """
        if host not in self._opening:
            return
        curl, future = self._opening.pop(host)
        try:
            if can_watch_sockets() and not future.done():
                await asyncio.wait([future], timeout=curl.getinfo(pycurl.APPCONNECT_TIME))
        finally:
            future.cancel()
        await asyncio.sleep(0)  # for libcurl to let go of it

    def _driver(self) -> "pycurl.AsyncCurlMulti | ThreadedMulti":
        if self._multi is None:
            if can_watch_sockets():
                self._multi = pycurl.AsyncCurlMulti()
            else:
                from wave_code.net.threaded import ThreadedMulti

                self._multi = ThreadedMulti()
        return self._multi

    def _prepare(self, url: str, body: bytes | None, headers: Mapping[str, str]) -> pycurl.Curl:
        # To libcurl, `Name:` removes a header, and `Name;` sends an empty one.
        lines = [f"{name}: {value}" if value else f"{name};" for name, value in headers.items()]
        if not all(line.isprintable() for line in [url, *lines]):
            raise HttpError("An address or a header holds a control character.")
        curl = pycurl.Curl()
        curl.setopt(pycurl.URL, url.encode())
        curl.setopt(pycurl.PROXY, os.fsencode(proxy_for(url, self.env)))
        curl.setopt(pycurl.NOPROXY, "")  # or libcurl would read the process's own variable
        curl.setopt(pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS)
        # HTTP/2 keeps a connection when a request is given up, so after a change of network
        # every retry would wait on the same dead one.
        curl.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
        curl.setopt(pycurl.USERAGENT, f"wave-code/{__version__}")
        # Without an empty Expect, libcurl waits for leave to send a large body.
        curl.setopt(pycurl.HTTPHEADER, [line.encode() for line in [*lines, "Expect:"]])
        curl.setopt(pycurl.ACCEPT_ENCODING, "")
        curl.setopt(pycurl.CONNECTTIMEOUT, CONNECT_SECONDS)
        curl.setopt(pycurl.TCP_KEEPALIVE, 1)
        curl.setopt(pycurl.NOSIGNAL, 1)
        curl.setopt(pycurl.BUFFERSIZE, 1 << 17)
        if body is not None:
            curl.setopt(pycurl.POSTFIELDS, body)
        if bundle := self.env.get("SSL_CERT_FILE"):
            curl.setopt(pycurl.CAINFO, os.fsencode(bundle))
            curl.setopt(pycurl.PROXY_CAINFO, os.fsencode(bundle))
        else:
            curl.setopt(pycurl.SSL_OPTIONS, pycurl.SSLOPT_NATIVE_CA)
            curl.setopt(pycurl.PROXY_SSL_OPTIONS, pycurl.SSLOPT_NATIVE_CA)
        if folder := self.env.get("SSL_CERT_DIR"):
            curl.setopt(pycurl.CAPATH, os.fsencode(folder))
            curl.setopt(pycurl.PROXY_CAPATH, os.fsencode(folder))
        return curl

    async def _guard(
        self,
        curl: pycurl.Curl,
        transfer: Transfer,
        url: str,
        allow: Callable[[str], bool],
    ) -> None:
        def open_socket(purpose: int, address: Any) -> socket.socket | int:
            if allow(address.addr[0]):
                made = socket.socket(address.family, address.socktype, address.protocol)
                transfer.sockets.append(made)
                return made
            transfer.refused = address.addr[0]
            return pycurl.SOCKET_BAD

        # A connection that is already open was never judged.
        curl.setopt(pycurl.FRESH_CONNECT, 1)
        curl.setopt(pycurl.FORBID_REUSE, 1)
        if not proxy_for(url, self.env):
            curl.setopt(pycurl.OPENSOCKETFUNCTION, open_socket)
            return
        # The proxy resolves the name, so the best that can be judged is what it means here.
        host = urlsplit(url).hostname or ""
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, None)
        except (OSError, UnicodeError):
            return
        for *_, address in found:
            if not allow(str(address[0])):
                raise _refusal(host, str(address[0]))


def can_watch_sockets() -> bool:
    """Tell whether the event loop can watch sockets. The usual one on Windows cannot."""
    return isinstance(asyncio.get_running_loop(), asyncio.SelectorEventLoop)


def _host(url: str) -> str:
    try:
        return urlsplit(url).netloc.rpartition("@")[2]
    except ValueError as error:
        raise HttpError(f"The address is not valid: {error}.") from None


def _refusal(host: str, address: str) -> HttpError:
    return HttpError(f"{host} is at {address}, an address that is not allowed.")
