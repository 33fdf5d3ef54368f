"""The proxy through which sandboxed commands reach other hosts, one approved host at a time."""

import asyncio
import re
import socket
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from wave_code.net.addresses import is_public, normalize
from wave_code.net.proxies import proxy_fault, proxy_for
from wave_code.protocol.access import Connects
from wave_code.protocol.errors import WaveError, explain
from wave_code.sandbox.relay import CHUNK, Streams, copy_stream, open_tls, relay, send_error

CONNECT_SECONDS = 30

Permit = Callable[[Connects], Awaitable[None]]  # raises `WaveError` if the host is refused


def proxy_variables(port: int) -> dict[str, str]:
    """Return the variables that send the common tools through the proxy."""
    address, local = f"http://127.0.0.1:{port}", "localhost,127.0.0.1,::1,0.0.0.0"
    variables = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), address)
    variables["no_proxy"] = local
    variables |= {name.upper(): value for name, value in variables.items()}
    return variables | {
        "npm_config_proxy": address,
        "npm_config_https_proxy": address,
        "npm_config_noproxy": local,
        "YARN_HTTPS_PROXY": address,
        "NODE_USE_ENV_PROXY": "1",
    }


def java_options(port: int) -> str:
    """Return the same as options for Maven and Gradle, since Java reads no such variables."""
    hosts = (f"-D{s}.proxyHost=127.0.0.1 -D{s}.proxyPort={port}" for s in ("http", "https"))
    return " ".join([*hosts, "-Daether.connector.http.useSystemProperties=true"])


async def serve_client(client: Streams, permit: Permit, env: Mapping[str, str]) -> None:
    """Carry one tunnel, or one plain request. `env` names the user's own proxy, if any."""
    reader, writer = client
    parser = h11.Connection(h11.SERVER)
    try:
        request = await _next_event(parser, reader)
        if not isinstance(request, h11.Request):
            return None
        tunnel = request.method == b"CONNECT"
        url = _url_of(request.target.decode(), tunnel=tunnel)
    except (h11.ProtocolError, WaveError, ValueError) as error:
        return await send_error(client, 400, f"The sandbox's proxy cannot read this: {error}")
    host, port = (url.hostname or "").rstrip("."), url.port or (443 if tunnel else 80)
    upstream = proxy_for(url.geturl(), env)
    if fault := proxy_fault(upstream):
        return await send_error(client, 502, fault)
    try:
        addresses = await _approved_addresses(host, port, permit)
    except WaveError as error:
        return await send_error(client, 403, explain(error))
    async with AsyncExitStack() as opened:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if not upstream:
                    server = await _connect_to_any(addresses, port)
                elif upstream.startswith("socks"):
                    server = await _tunnel_through_socks(upstream, host, port)
                else:
                    server = await _connect_to_proxy(upstream, env, opened)
                opened.callback(server[1].close)
                if tunnel and upstream.startswith("http"):
                    await _ask_for_tunnel(server, upstream, host, port)
        except (OSError, EOFError, asyncio.LimitOverrunError) as error:
            return await send_error(
                client, 502, f"Cannot reach {host}: {str(error) or 'no answer'}"
            )
        if tunnel:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            server[1].write(parser.trailing_data[0])
            return await relay(client, server)
        outgoing = _rewritten(request, url, upstream if upstream.startswith("http") else "")
        return await _exchange(outgoing, parser, client, server)


def _url_of(target: str, *, tunnel: bool) -> SplitResult:
    """Return the address with its host in one spelling, and its path as it was sent."""
    given = urlsplit(f"https://{target}" if tunnel else target)
    if not tunnel and given.scheme != "http":
        raise ValueError("only http:// addresses are forwarded; use CONNECT for the others")
    origin = urlsplit(normalize(f"{given.scheme}://{given.netloc.rpartition('@')[2]}"))
    return given._replace(netloc=origin.netloc, path=given.path or "/")


async def _approved_addresses(host: str, port: int, permit: Permit) -> list[str]:
    """Return the host's addresses. A name is looked up only after approval: it can carry data."""
    is_address = ":" in host or bool(re.fullmatch(r"[\d.]+", host))
    private = host == "localhost" or (is_address and not is_public(host))
    await permit(Connects(host, port, private))
    addresses: list[str] = []
    with suppress(OSError, UnicodeError):  # the user's proxy may still know the name
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = [str(address[0]) for *_, address in found]
    if not private and not all(map(is_public, addresses)):
        await permit(Connects(host, port, private=True))
    return addresses


async def _connect_to_any(addresses: list[str], port: int) -> Streams:
    """Connect to an address that was judged. A second look-up could give another."""
    failure = OSError("the name is not known")
    for address in addresses:
        try:
            async with asyncio.timeout(None if address == addresses[-1] else 3):
                return await asyncio.open_connection(address, port)
        except OSError as error:
            failure = error
    raise failure


async def _connect_to_proxy(proxy: str, env: Mapping[str, str], opened: AsyncExitStack) -> Streams:
    url = urlsplit(proxy)
    if url.scheme != "https":
        return await asyncio.open_connection(url.hostname, url.port or 80)
    secure = open_tls(url.hostname or "", url.port or 443, env.get("SSL_CERT_FILE"))
    return await opened.enter_async_context(secure)


async def _ask_for_tunnel(server: Streams, proxy: str, host: str, port: int) -> None:
    reader, writer = server
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    headers = [(b"Host", target.encode()), *_authorization(proxy)]
    request = h11.Request(method="CONNECT", target=target, headers=headers)
    writer.write(h11.Connection(h11.CLIENT).send(request))
    status = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0]
    if not re.match(rb"HTTP/\S+ 2", status):
        raise OSError(f"your own proxy answered {status.decode(errors='replace')}")


async def _tunnel_through_socks(proxy: str, host: str, port: int) -> Streams:
    import python_socks
    from python_socks.async_.asyncio import Proxy

    scheme, _, rest = proxy.partition("://")
    try:
        client = Proxy.from_url(f"{scheme.rstrip('ah')}://{rest}", rdns=scheme[-1] in "ah")
        return await asyncio.open_connection(sock=await client.connect(host, port))
    except (python_socks.ProxyError, python_socks.ProxyTimeoutError, ValueError) as error:
        raise OSError(f"your own proxy failed: {error}") from None


def _authorization(proxy: str) -> list[tuple[bytes, bytes]]:
    url = urlsplit(proxy)
    if url.username is None:
        return []
    pair = f"{unquote(url.username)}:{unquote(url.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + b64encode(pair.encode()))]


def _rewritten(request: h11.Request, url: SplitResult, proxy: str) -> h11.Request:
    """Return the request for the server or the user's proxy. It is the last on its connection."""
    dropped = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
    headers = [(b"Host", url.netloc.encode()), (b"Connection", b"close"), *_authorization(proxy)]
    headers += [pair for pair in request.headers.raw_items() if pair[0].lower() not in dropped]
    target = url if proxy else url._replace(scheme="", netloc="")
    return h11.Request(method=request.method, target=target.geturl(), headers=headers)


async def _exchange(
    request: h11.Request, parser: h11.Connection, client: Streams, server: Streams
) -> None:
    """Send one request and no more, since the next could be for a host that was not approved."""
    answering = asyncio.create_task(_copy_answer(server[0], client[1]))
    try:
        sender = h11.Connection(h11.CLIENT)
        event: object = request
        while isinstance(event, h11.Request | h11.Data | h11.EndOfMessage):
            server[1].write(sender.send(event))
            await server[1].drain()
            if isinstance(event, h11.EndOfMessage):
                break
            event = await _next_event(parser, client[0])
        await answering
    except h11.ProtocolError:
        return
    finally:
        answering.cancel()
        await asyncio.gather(answering, return_exceptions=True)


async def _copy_answer(server: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
    """Copy the answer, and tell the client that the connection cannot be used again."""
    with suppress(EOFError, asyncio.LimitOverrunError):
        head = await server.readuntil(b"\r\n\r\n")
        while re.match(rb"HTTP/\S+ 1", head):  # such as 100 Continue
            client.write(head)
            head = await server.readuntil(b"\r\n\r\n")
        head = re.sub(rb"(?im)^(?:proxy-)?connection:.*\n", b"", head)
        client.write(head.removesuffix(b"\r\n") + b"Connection: close\r\n\r\n")
        await copy_stream(server, client)


async def _next_event(parser: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(await reader.read(CHUNK))
    return event
