"""Long output in bounded space: its two ends for the model, and more in a file that it can Read."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import IO

from wave_code.protocol.text import without_escapes
from wave_code.system.files import decode, encoding_of
from wave_code.system.paths import private_dir

FILE_LIMIT = 16_000_000  # bytes
RETURN = "\u240d"  # stands for a CR inside a line
_CUT = b"\n[... output omitted ...]\n"

# How test runners, compilers and linters report a failure. A plain search for the stems is many
# times quicker than the expression, which then judges only the lines that have one.
_STEMS = (
    *("FAIL", "ail", "ERR", "rror", "FATAL", "atal", "xception", "Traceback", "panic"),
    *("not ok", "✗", "✕", "✖", "×", "●", "失败", "错误"),
)
_FAILURE = (
    r"\b(?:FAIL(?:ED|URE)?|ERR(?:OR)?|FATAL|Traceback|panicked)\b|^\s*(?:not ok|panic:|[✗✕✖×●])"
    r"|\b(?:[Ee]rror|[Ff]atal|[Ff]ailure|\w*(?:Error|Exception))(?:\[\w+\]| [A-Z]+\d+)?:"
    r"|^\s*(?:\d+:\d+\s+error|[Ff]ailed|Exception)\b|(?<!\b0 )\b[Ff]ailed\b|失败|错误"
)
_SUCCESS = r"\b(?:PASS(?:ED)?|SKIPPED|XFAIL)\b|\.\.\. ok$|^\s*(?:ok |[✓✔])"
_MAX_CANDIDATES = 50_000  # lines for each stem
_MAX_LINE = 400  # characters of a line that is kept from the middle


class HeadAndTail:
    """The first and the last bytes of a stream, `limit` in all."""

    def __init__(self, limit: int) -> None:
        self.head, self.tail = bytearray(), bytearray()
        self.omitted = 0
        self._limit = limit

    def add(self, data: bytes) -> None:
        room = self._limit // 2 - len(self.head)
        self.head += data[:room]
        self.tail += data[room:]
        if (excess := len(self.head) + len(self.tail) - self._limit) > 0:
            del self.tail[:excess]
            self.omitted += excess

    def __bytes__(self) -> bytes:
        return bytes(self.head + self.tail)


def scratch_file(scratch: Path, suffix: str = ".log") -> Path:
    """Return an unused name in the folder."""
    return scratch / f"{os.urandom(4).hex()}{suffix}"


class Capture:
    """A stream as it arrives. `path` is made only when it is needed, or on `save`.

    A full file loses its second half, so it always has the start and the latest output.
    """

    def __init__(self, path: Path, limit: int) -> None:
        self.path = path
        self.ends = HeadAndTail(limit)
        self._room = limit
        self._file: IO[bytes] | None = None
        self._failure = ""
        self._closed = False

    def add(self, data: bytes) -> None:
        if self._closed:
            return
        self._room -= len(data)
        if self._room < 0:
            self.save()
        self._write(data)
        self.ends.add(data)

    def save(self) -> None:
        """Start writing the stream to `path`, so that it can be read."""
        if self._file or self._failure:
            return
        try:
            private_dir(self.path.parent)
            self.path.touch(0o600, exist_ok=False)
            self._file = self.path.open("wb", buffering=0)
        except OSError as error:
            self._failure = str(error)
        self._write(bytes(self.ends))
        if self._closed:
            self.close()

    def close(self) -> None:
        """Ignore whatever else arrives."""
        self._closed = True
        if self._file:
            with suppress(OSError):
                self._file.close()

    def text(self) -> str:
        """Return all that was kept of the stream, as plain text. This may read `path`."""
        if not self.ends.omitted:
            return plain_text(bytes(self.ends))
        if not self._failure:
            with suppress(OSError):
                return plain_text(self.path.read_bytes())
        return plain_text(bytes(self.ends.head + _CUT + self.ends.tail))

    def where(self) -> str:
        if self._failure:
            return f"It could not be saved: {self._failure}."
        return f"Read or Grep {self.path} for more."

    def _write(self, data: bytes) -> None:
        if not self._file or self._file.closed or self._failure:
            return
        try:
            if self._file.tell() + len(data) > FILE_LIMIT:
                self._file.write(data[: max(0, FILE_LIMIT // 2 - self._file.tell())])
                self._file.seek(FILE_LIMIT // 2)
                self._file.truncate()
                data = _CUT + (self.ends.tail + data)[-FILE_LIMIT // 4 :]
            self._file.write(data)
        except OSError as error:  # a full disk must not cost the command its result
            self._failure = str(error)


def plain_text(output: bytes) -> str:
    """Return the text without escape codes, and with only the two ends of a progress bar."""
    text = without_escapes(_decode_output(output))
    if "\r" in text:
        text = "\n".join(map(_without_returns, text.split("\n")))
    return text.replace("\0", "\u2400").rstrip("\n")


def _without_returns(line: str) -> str:
    """Mark each CR inside a line. What it would overwrite may be data, as from a CRLF file."""
    if "\r" not in (line := line.rstrip("\r")):
        return line
    parts = [part for part in line.split("\r") if part.strip()]
    if len(parts) > 3:
        parts[1:-1] = [f"[... {len(parts) - 2:,} more ...]"]
    return RETURN.join(parts)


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


def clip(text: str, limit: int, scratch: Path) -> str:
    """Return `text` cut to about `limit` characters. If it is cut, the whole goes to a file."""
    if len(text) <= limit:
        return text
    copy = Capture(scratch_file(scratch), 0)
    copy.add(text.encode(errors="replace"))
    copy.close()
    return cut_middle(text, limit, copy.where())


def cut_middle(text: str, limit: int, where: str) -> str:
    """Return the two ends of `text`, and between them the lines that report failures.

    `where` is a sentence that says where the rest can be found.
    """
    # Failures may take a third of the room, so the search covers all that could be cut for them.
    failures = _failure_lines(text, limit // 3, len(text) - limit // 3)
    kept: dict[int, str] = {}
    room = limit // 3
    for start, line in failures.items():
        if len(line) >= room:
            break
        kept[start] = line
        room -= len(line) + 1
    each = limit // 3 + room // 2
    head_end, tail_start = each, len(text) - each
    # Cut at line ends where that costs little, so that no half line misleads.
    if (end := text.rfind("\n", each // 2, head_end)) >= 0:
        head_end = end
    if (start := text.find("\n", tail_start, tail_start + each // 2)) >= 0:
        tail_start = start + 1
    middle = [start for start in failures if head_end <= start < tail_start]
    shown = [kept[start] for start in middle if start in kept]
    note = f"[... The middle of this output is omitted. {where} ...]"
    if shown:
        count = "its" if len(shown) == len(middle) else f"the first {len(shown):,} of its"
        note = f"[... The middle is omitted, except for {count} failure lines. {where} ...]"
        shown.append("[...]")
    return "\n".join([text[:head_end], note, *shown, text[tail_start:]])


def _failure_lines(text: str, start: int, end: int) -> dict[int, str]:
    """Return the lines between two positions that report a failure, in order, by position."""
    start = max(text.rfind("\n", 0, start), 0)
    candidates: dict[int, str] = {}
    for stem in _STEMS:
        at = start
        for _ in range(_MAX_CANDIDATES):
            if (at := text.find(stem, at, end)) < 0:
                break
            first = text.rfind("\n", 0, at) + 1
            if (at := text.find("\n", at)) < 0:
                at = len(text)
            candidates[first] = text[first : min(at, first + _MAX_LINE)]
    failure, success = re.compile(_FAILURE), re.compile(_SUCCESS)
    return {
        first: line
        for first, line in sorted(candidates.items())
        if failure.search(line) and not success.search(line)
    }
