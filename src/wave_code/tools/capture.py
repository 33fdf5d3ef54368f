"""A command's output as it arrives. It stays in memory, and reaches a file only once filtered."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from wave_code.system import output
from wave_code.system.files import decode, encoding_of
from wave_code.system.output import CUT, HeadAndTail, OutputFile

_MAX_UNSETTLED = 30_000  # bytes at the end of a stream that are filtered again as more arrives
_REST = 20  # times as long as a write took, before the next
_MAX_REST = 1.0  # seconds


class Capture:
    """One stream, and its file at `path`.

    A command may print a secret that it has just made. So `learn` sees each text before `redact`.
    """

    def __init__(
        self, path: Path, learn: Callable[[str], Awaitable[None]], redact: Callable[[str], str]
    ) -> None:
        self.path = path
        self.ends = _room()
        self.is_closed = False
        self._learn, self._redact, self._file = learn, redact, OutputFile(path)
        self._writer: asyncio.Task[None] | None = None
        self._unwritten = _room()
        self._has_news = asyncio.Event()
        self._unsettled = b""  # the end of the file, in which a secret may be incomplete
        self._flushing, self._writing = asyncio.Lock(), threading.Lock()
        self._is_saved = False

    @property
    def is_followed(self) -> bool:
        return self._writer is not None

    def add(self, data: bytes) -> None:
        if self.is_closed:
            return
        self.ends.add(data)
        if self.is_followed:
            self._unwritten.add(data)
            self._has_news.set()

    def follow(self) -> None:
        """Make the file, and keep it up to date until `close`."""
        if not self.is_followed:
            self._append(b"")
            self._unwritten.add(_kept(self.ends))
            self._writer = asyncio.create_task(self._keep_writing())

    async def flush(self) -> None:
        """Add to a followed stream's file all that has arrived."""
        async with self._flushing:
            self._has_news.clear()
            data, self._unwritten = _kept(self._unwritten), _room()
            if data:
                await self._learn((self._unsettled + data).decode(errors="replace"))
                await asyncio.to_thread(self._append, data)

    def close(self) -> None:
        """Ignore whatever else arrives."""
        self.is_closed = True
        if self._writer:
            self._writer.cancel()

    def forget(self) -> None:
        """Free the memory of a closed stream. The garbage collector may not come for hours."""
        self.ends = self._unwritten = HeadAndTail(0)

    def text(self) -> str:
        """Return all that was kept of the stream, as text that is not yet filtered."""
        return _decode_output(_kept(self.ends))

    async def save(self, text: str) -> None:
        """Write a closed stream's `text` over the file."""
        await self._learn(text)
        await asyncio.to_thread(self._replace, text)

    def where(self) -> str:
        return self._file.where()

    async def _keep_writing(self) -> None:
        while True:
            started = time.monotonic()
            await self.flush()
            if self.is_closed:
                return
            # Learning searches the project, which a talkative job must not do all the time.
            await asyncio.sleep(min(_REST * (time.monotonic() - started), _MAX_REST))
            await self._has_news.wait()

    def _append(self, data: bytes) -> None:
        with self._writing:
            if self._is_saved:  # a thread goes on when its caller is cancelled
                return
            data = self._unsettled + data
            end = _settled_length(data)
            self._unsettled = data[end:]
            self._file.append(self._filtered(data[:end]), draft=self._filtered(self._unsettled))

    def _replace(self, text: str) -> None:
        with self._writing:
            self._is_saved = True
            self._file.replace(self._redact(text).encode(errors="replace"))

    def _filtered(self, data: bytes) -> bytes:
        # Guessing an encoding is too slow for each piece. `save` does it once.
        text = data.decode(errors="surrogateescape")
        return self._redact(text).encode(errors="surrogateescape")


def _room() -> HeadAndTail:
    return HeadAndTail(output.FILE_LIMIT - len(CUT))


def _kept(ends: HeadAndTail) -> bytes:
    if not ends.omitted:
        return bytes(ends)
    # The filter would not know half a secret, so the two lines that were cut go too.
    head, tail = ends.head, ends.tail
    end, start = head.rfind(b"\n", -_MAX_UNSETTLED), tail.find(b"\n", 0, _MAX_UNSETTLED)
    return b"".join([head[:end] if end >= 0 else head, CUT, tail[start + 1 :]])


def _settled_length(data: bytes) -> int:
    """Return where the last whole line ends, or where a key begins that has not ended by then."""
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    key = data.rfind(b"-----BEGIN ", -_MAX_UNSETTLED, end)
    if key >= 0 and data.find(b"-----END ", key, end) < 0:
        end = data.rfind(b"\n", 0, key) + 1
    if len(data) - end > _MAX_UNSETTLED:  # a line with no end in sight is split between words
        return data.rfind(b" ", -_MAX_UNSETTLED) + 1 or len(data)
    return end


def _decode_output(output: bytes) -> str:
    """Decode output in which a file in another encoding may stand between lines of UTF-8."""
    with suppress(UnicodeDecodeError):
        return output.decode()
    if b"\0" in output:  # UTF-16, or no text at all
        return decode(output)
    lines = output.split(b"\n")
    foreign = {line for line in lines if not line.isascii() and not _is_utf8(line)}
    encoding = encoding_of(b"\n".join(line for line in lines if line in foreign))
    return "\n".join(
        line.decode(encoding if line in foreign else "utf-8", "replace") for line in lines
    )


def _is_utf8(line: bytes) -> bool:
    """Tell whether a line is UTF-8, but for a stray byte beside characters that plainly are."""
    text = line.decode(errors="ignore")
    kept = text.encode()
    return kept == line or (len(line) - len(kept) == 1 and any(c > "\u07ff" for c in text))
