"""The text of stored sessions, for searching. It is cached, so that no log is parsed twice.

A session's text is its prompts, its replies, the commands and paths of its calls, and the end of
each error. Other tool output is left out: it holds whole files, so most sessions would match.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from wave_code.protocol.errors import SessionError
from wave_code.protocol.messages import AssistantMessage, ToolResult, UserMessage
from wave_code.protocol.text import call_label
from wave_code.store.catalog import Summary, search_cache, skim_entries
from wave_code.system.locks import open_private
from wave_code.system.paths import private_dir

BEFORE_MATCH, AFTER_MATCH = 24, 160  # characters of an excerpt
ERROR_TAIL = 1000  # characters


def search_words(query: str) -> list[bytes]:
    """Return what a text from `load_texts` must all contain, to match `query`."""
    return query.lower().encode(errors="replace").split()


def load_texts(sessions: Sequence[Summary]) -> dict[str, bytes]:
    """Return each session's text in lower case, by id. One that cannot be read has none."""
    texts = {}
    for session in sessions:
        with suppress(OSError, SessionError):
            texts[session.id] = _load(session, as_written=False)
    return texts


def excerpts(session: Summary, query: str, most: int) -> list[str]:
    """Return passages around the query's words, the first match of each word first."""
    try:
        text = _load(session, as_written=True).decode(errors="replace")
    except (OSError, SessionError):
        return []
    patterns = [re.compile(re.escape(word), re.IGNORECASE) for word in query.split()]
    searches = [pattern.finditer(text) for pattern in patterns]
    lines: dict[int, str] = {}
    for _ in range(4 * most):
        for found in filter(None, [next(search, None) for search in searches]):
            line = text.rfind("\n", 0, found.start()) + 1
            start = max(line, found.start() - BEFORE_MATCH)
            passage = text[start : found.end() + AFTER_MATCH].partition("\n")[0]
            lines.setdefault(line, passage if start == line else f"…{passage}")
    return list(lines.values())[:most]


def _load(session: Summary, *, as_written: bool) -> bytes:
    """Read a cache file: a line that identifies the log, then the text in both forms."""
    cache = search_cache(session.path)
    stamp = f"{session.size} {session.modified}".encode()
    with suppress(OSError, ValueError), open(cache, "rb") as file:
        found, lower_size, size = file.readline(200).split(b"\t")
        is_whole = os.fstat(file.fileno()).st_size == file.tell() + int(lower_size) + int(size)
        if found == stamp and is_whole:
            if as_written:
                file.seek(int(lower_size), os.SEEK_CUR)
            return file.read(int(size if as_written else lower_size))
    text = "\n".join(_passages(Path(session.path)))
    lower, written = text.lower().encode(errors="replace"), text.encode(errors="replace")
    with suppress(OSError):  # it is only a cache
        private_dir(Path(cache).parent)
        with open(cache, "wb", opener=open_private) as out:
            out.write(b"%s\t%d\t%d\n%s%s" % (stamp, len(lower), len(written), lower, written))
    return written if as_written else lower


def _passages(path: Path) -> Iterator[str]:
    for entry in skim_entries(path):
        match entry:
            case UserMessage(origin="user"):
                yield entry.text
                yield entry.display
            case UserMessage(origin="shell"):
                yield f"!{entry.command_and_output[0]}"
            case AssistantMessage():
                yield entry.text
                yield from (call_label(call, 400) for call in entry.calls)
            case ToolResult(is_error=True):
                yield entry.text[-ERROR_TAIL:]
