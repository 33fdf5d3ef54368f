"""Reaching a server over HTTP."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import Challenge
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from wave_code import __version__
from wave_code.config.load import Config
from wave_code.extensions.mcp.oauth import OAuthAccount
from wave_code.extensions.mcp.server_config import ServerDefinition
from wave_code.extensions.mcp.stdio_process import MESSAGE_LIMIT
from wave_code.net.proxies import proxy_fault, proxy_for, proxy_name
from wave_code.protocol.errors import WaveError

_TIMEOUT = httpx2.Timeout(30, read=None)  # whoever waits for an answer has a limit of their own


class HttpTransport:
    def __init__(self, definition: ServerDefinition, config: Config) -> None:
        self._definition, self._config = definition, config
        self._account = OAuthAccount(definition, config, self._http)
        self.status = 0  # of the latest message, if it was refused

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        """Yield the SDK's pair of streams."""
        url, headers = self._definition.url, self._definition.headers
        has_key = "authorization" in map(str.lower, headers) or "@" in urlsplit(url).netloc
        await asyncio.to_thread(self._authorities)
        http = self._http()
        http.headers.update(headers)
        http.event_hooks["response"].append(self._answered)
        if not has_key:
            http.auth = await self._account.auth()
            http.event_hooks["response"].append(self._account.note_refusal)
        if self._definition.transport == "sse":
            async with sse_client(
                url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=MESSAGE_LIMIT
            ) as streams:
                yield streams
        else:
            transport = streamable_http_client(
                url,
                http_client=http,
                max_sse_event_size=MESSAGE_LIMIT,
                keep_open_on_network_error=True,
            )
            async with http, transport as streams:
                yield streams

    async def sign_in(self, show: Callable[[str], None]) -> None:
        """Open the browser, and give `show` the same address. Raises `WaveError`."""
        await self._account.sign_in(show, await self._challenge())

    async def sign_out(self) -> bool:
        return await self._account.sign_out()

    async def _challenge(self) -> Challenge | None:
        """Ask the server, without a token, where to sign in and for which scopes."""
        url, headers = self._definition.url, self._definition.headers
        accept = {"Accept": "application/json, text/event-stream"}
        ping = {"jsonrpc": "2.0", "id": 0, "method": "ping"}
        method, body = ("GET", None) if self._definition.transport == "sse" else ("POST", ping)
        with suppress(httpx2.HTTPError):  # the sign-in then fails, and says why
            async with (
                self._http() as http,
                http.stream(method, url, headers=headers | accept, json=body, timeout=10) as answer,
            ):
                return Challenge.from_response(answer, url)
        return None

    def _http(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            transport=_Router(self._config.env, self._authorities()),
            headers={"User-Agent": f"wave-code/{__version__}"},
            timeout=_TIMEOUT,
            trust_env=False,  # the session's environment is not the process's
        )

    def _authorities(self) -> ssl.SSLContext:
        env = self._config.env
        return _tls(env.get("SSL_CERT_FILE") or None, env.get("SSL_CERT_DIR") or None)

    async def _answered(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.status = response.status_code if response.is_error else 0


class _Bounded(httpx2.Response):
    """Counts a body as it is unpacked. In a stream of events, the SDK bounds each event."""

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncGenerator[bytes, None]:
        events = self.headers.get("content-type", "").lower().startswith("text/event-stream")
        size = 0
        async with aclosing(super().aiter_bytes(chunk_size)) as parts:
            async for part in parts:
                if not events and (size := size + len(part)) > MESSAGE_LIMIT:
                    raise httpx2.ReadError(f"an answer has more than {MESSAGE_LIMIT:,} bytes")
                yield part


class _Router(httpx2.AsyncBaseTransport):
    """Picks the proxy for each request: the authorization server may be on another network."""

    def __init__(self, env: dict[str, str], tls: ssl.SSLContext) -> None:
        self._env, self._tls = env, tls
        self._routes: dict[str, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = proxy_for(str(request.url), self._env)
        if request.url.scheme == "http" and proxy.startswith("http"):
            # Some proxies hang up after each answer without saying so, and the next call is lost.
            request.headers["Connection"] = "close"
        try:
            got = await self._route(proxy).handle_async_request(request)
        except httpx2.TransportError as error:
            error.args = (_explained(error, proxy),)
            raise
        return _Bounded(
            got.status_code, headers=got.headers, stream=got.stream, extensions=got.extensions
        )

    async def aclose(self) -> None:
        for route in self._routes.values():
            await route.aclose()

    def _route(self, proxy: str) -> httpx2.AsyncHTTPTransport:
        if proxy not in self._routes:
            if fault := proxy_fault(proxy):
                raise WaveError(fault)
            if proxy.startswith("socks4"):
                raise WaveError("An MCP server cannot be reached through SOCKS4. Use socks5://.")
            self._routes[proxy] = httpx2.AsyncHTTPTransport(verify=self._tls, proxy=proxy or None)
        return self._routes[proxy]


def _explained(error: httpx2.TransportError, proxy: str) -> str:
    """Add what the library's words leave out: the proxy, and how to trust a certificate."""
    text = (str(error) or type(error).__name__).rstrip(".")
    if proxy:
        text += f" (through {proxy_name(proxy)})"
    if "CERTIFICATE_VERIFY_FAILED" in text:
        text += ". To trust a private authority, set SSL_CERT_FILE"
    return text


@cache
def _tls(file: str | None, folder: str | None) -> ssl.SSLContext:
    if not (file or folder):
        return httpx2.create_ssl_context(trust_env=False)
    try:
        return ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise WaveError(f"Cannot load the certificates in {file or folder}: {error}.") from None
