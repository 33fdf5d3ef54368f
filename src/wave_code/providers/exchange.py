"""One request to a model and its streamed response, without any retry."""

import asyncio
from contextlib import suppress

from wave_code.config.models import Endpoint
from wave_code.net.http import Http, HttpError, Transfer
from wave_code.protocol.errors import ModelError
from wave_code.providers.reader import ResponseReader
from wave_code.providers.retries import Silence, Unreachable

MAX_STREAM_BYTES = 128_000_000
MAX_STREAM_SECONDS = 7200
# How long a finished stream may take to close, so that its connection can be used again.
CLOSING_SECONDS = 0.5


async def exchange(
    http: Http,
    endpoint: Endpoint,
    url: str,
    headers: dict[str, str],
    body: bytes,
    reader: ResponseReader,
) -> None:
    """Send a request and feed the response to `reader`. Raises `ModelError` unless it is whole."""
    partial = reader.partial
    try:
        async with http.stream(url, body=body, headers=headers, limit=MAX_STREAM_BYTES) as transfer:
            await _read(transfer, reader, endpoint.idle_seconds)
    except HttpError as error:
        if error.transient and not reader.events.count:
            raise Unreachable(str(error), "transient") from None
        if not (partial.stop and error.transient):
            raise error.for_model() from None
    except TimeoutError:
        if not partial.stop:
            reason = f"The model went silent (WAVE_IDLE_SECONDS is {endpoint.idle_seconds:g})."
            raise Silence(reason, "transient") from None
    is_whole = partial.stop or (reader.events.done and reader.ends_with_done)
    if not is_whole and endpoint.require_finish:
        raise ModelError("The model's reply broke off before its end.", "transient")


async def _read(transfer: Transfer, reader: ResponseReader, idle: float) -> None:
    now = asyncio.get_running_loop().time
    partial, events = reader.partial, reader.events
    began = progressed = now()
    data = await transfer.read(idle)
    if transfer.status >= 300:
        raise await _rejection(transfer, data)
    while data:
        count = events.count - reader.pings
        reader.feed(data)
        if events.done or partial.closed:
            with suppress(TimeoutError, HttpError):
                await transfer.read(CLOSING_SECONDS)
            return
        # Keep-alives show that the server is there, but cannot hold a request for ever.
        if events.count - reader.pings > count:
            progressed = now()
        if now() - progressed > 3 * idle:
            raise TimeoutError
        if now() - began > MAX_STREAM_SECONDS:
            raise ModelError(f"The model's reply had not ended after {MAX_STREAM_SECONDS} s.")
        data = await transfer.read(min(idle, 10) if partial.stop else idle)
    reader.feed(b"")


async def _rejection(transfer: Transfer, body: bytes) -> ModelError:
    from wave_code.providers.failures import Rejection

    with suppress(TimeoutError, HttpError):
        async with asyncio.timeout(5):
            while len(body) < 1_000_000 and (more := await transfer.read()):
                body += more
    return Rejection(transfer.status, body, transfer.headers)
