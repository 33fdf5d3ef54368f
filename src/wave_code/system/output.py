"""Long output in bounded space: its two ends for the model, and more in a file that it can Read."""

import os
import re
from pathlib import Path
from typing import IO

from wave_code.protocol.text import between_words, without_escapes
from wave_code.system.paths import private_dir

FILE_LIMIT = 16_000_000  # bytes
RETURN = "\u240d"  # stands for a CR inside a line
CUT = b"\n[... output omitted ...]\n"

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


class OutputFile:
    """A private file of bounded size. When it is full, it keeps its start and the latest output."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = 0  # without the draft
        self._failure = ""

    def append(self, data: bytes, draft: bytes = b"") -> None:
        """Add `data`, and after it a `draft` that the next call replaces."""
        if self._failure:
            return
        try:
            with self._open() as file:
                if self._size + len(data) + len(draft) > FILE_LIMIT:
                    data = self._make_room(file, data)
                file.seek(self._size)
                file.write(data + draft)
                file.truncate()
            self._size += len(data)
        except OSError as error:  # a full disk must not cost the command its result
            self._failure = str(error)

    def replace(self, data: bytes) -> None:
        """Make `data` the whole content."""
        self._size, self._failure = 0, ""  # a disk that was full may have room again
        self.append(data)

    def where(self) -> str:
        if self._failure:
            return f"It could not be saved: {self._failure}."
        return f"Read or Grep {self._path} for more."

    def _open(self) -> IO[bytes]:
        private_dir(self._path.parent)
        self._path.touch(0o600)
        return self._path.open("r+b")  # unbuffered, a write could stop short without an error

    def _make_room(self, file: IO[bytes], data: bytes) -> bytes:
        """Give up the file's second half. Return what is to follow the first."""
        half, quarter = FILE_LIMIT // 2, FILE_LIMIT // 4
        file.seek(start := min(self._size, half))
        data = file.read(self._size - start) + data
        self._size = start
        return data[: half - start] + CUT + data[-quarter:]


def plain_text(output: str) -> str:
    """Return the text without escape codes, and with only the two ends of a progress bar."""
    text = without_escapes(output)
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


def clip(text: str, limit: int, scratch: Path) -> str:
    """Cut filtered `text` to about `limit` characters. If it is cut, the whole goes to a file."""
    if len(text) <= limit:
        return text
    copy = OutputFile(scratch_file(scratch))
    copy.replace(text.encode(errors="replace"))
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
    head_end, tail_start = between_words(text, each, -1), between_words(text, len(text) - each, 1)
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
            is_long = at - first > _MAX_LINE
            line_end = between_words(text, first + _MAX_LINE, -1) if is_long else at
            candidates[first] = text[first:line_end]
    failure, success = re.compile(_FAILURE), re.compile(_SUCCESS)
    return {
        first: line
        for first, line in sorted(candidates.items())
        if failure.search(line) and not success.search(line)
    }
