"""What the file tools share: finding a file, remembering it, and showing its lines."""

import asyncio
import io
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, TypeVar

from msgspec import Struct

from wave_code.core.workspace import Workspace
from wave_code.protocol.errors import ToolError
from wave_code.protocol.text import between_words
from wave_code.system.files import encoding_of, open_regular
from wave_code.system.look_alikes import look_alikes

EDIT_LIMIT = 32_000_000  # bytes
_HEAD = 1 << 20  # bytes that decide the encoding of a larger file
_SMALL = 256_000  # bytes; below this, the work costs less than a hop to a thread

T = TypeVar("T")


def locate(workspace: Workspace, name: str) -> Path:
    """Return the path with links resolved, so that a file has one entry in `Workspace.seen`."""
    try:
        return Path(os.path.realpath(workspace.resolve(name)))
    except ValueError:
        raise ToolError(f"{name!r} is not a possible path.") from None


def missing(workspace: Workspace, path: Path) -> ToolError:
    """Return the error for a path that does not exist, with a hint at the one that was meant."""
    from difflib import get_close_matches

    message = f"{workspace.label(path)} does not exist. The current directory is {workspace.cwd}."
    if len(twins := look_alikes(path.parent, path.name)) > 1:
        spellings = ", ".join(map(ascii, twins))
        return ToolError(f"{message} Several names look the same: {spellings}.")
    if path.is_relative_to(workspace.cwd):
        from_root = workspace.root / path.relative_to(workspace.cwd)
        if os.path.exists(from_root):
            return ToolError(f"{message} Did you mean {from_root}?")
    try:
        names = os.listdir(path.parent)[:2000]
    except OSError:
        names = []
    if close := get_close_matches(path.name, names, 1, 0.75):
        message += f" Did you mean {workspace.label(path.parent / close[0])}?"
    return ToolError(message)


def size_of(path: Path) -> int | None:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return None


Spans = tuple[range, ...]  # of line numbers, or of a notebook's cell numbers
ALL_LINES: Spans = (range(1, sys.maxsize),)


class Seen(Struct, frozen=True):
    """What the model knows of a file. It is an entry of `Workspace.seen`."""

    stamp: tuple[int, int]  # of the content that the rest is about
    unseen: Spans = ()
    was_read: bool = True  # False if the model has only edited it
    window: tuple[int, int] | None = None  # the offset and limit that were last shown
    read_in: str = ""  # the reply whose Read last showed lines that were new to the model
    is_broken: bool = False  # the model's own change left a syntax error


def overlap(first: Spans, second: Spans) -> Spans:
    """Return the numbers that are in both."""
    common = (range(max(a.start, b.start), min(a.stop, b.stop)) for a in first for b in second)
    return tuple(span for span in common if span)


def stamp(data: bytes) -> tuple[int, int]:
    """Identify a content. A time stamp misses a quick change, and sees one in a mere `touch`."""
    return len(data), hash(data)


async def sized(size: int, work: Callable[[], T]) -> T:
    """Do `work`, off the event loop if it handles many bytes. It must change nothing."""
    return work() if size < _SMALL else await asyncio.to_thread(work)


def numbered(lines: Iterable[str], first: int) -> str:
    return "\n".join([f"{number}\t{line}" for number, line in enumerate(lines, first)])


def shorten(line: str, width: int) -> str:
    if len(line) <= width:
        return line
    return f"{line[: between_words(line, width, -1)]} [... line cut]"


def text_of(data: bytes, encoding: str, label: str, errors: str) -> str:
    """Decode a file. Raises `ToolError` if it is binary."""
    try:
        text = data.decode(encoding, errors)
    except UnicodeDecodeError:
        raise ToolError(f"{label} is damaged: it is not valid {encoding}.") from None
    if "\0" in text[:8000] or text.startswith("%PDF-"):
        raise ToolError(f"{label} is not a text file. Use Bash, with a program for its format.")
    return text


def open_text(path: Path, label: str) -> io.TextIOWrapper:
    """Open a file of any size and encoding, after its BOM. Raises `ToolError` if it is binary."""
    file = open_regular(path)
    try:
        if os.fstat(file.fileno()).st_size <= EDIT_LIMIT:
            with file:
                return text_stream(file.read(), label)
        data = file.read(_HEAD)
        file.seek(0)
        return text_stream(data[: data.rfind(b"\n") + 1] or data, label, file)
    except BaseException:
        file.close()
        raise


def text_stream(data: bytes, label: str, file: BinaryIO | None = None) -> io.TextIOWrapper:
    """Return `data` as text after its BOM, or else the `file` that starts with `data`."""
    encoding = encoding_of(data)
    start = text_of(data[:8000], encoding, label, "replace")
    stream = io.TextIOWrapper(file or io.BytesIO(data), encoding, "replace", "\n")
    if start.startswith("\ufeff"):
        stream.read(1)
    return stream
