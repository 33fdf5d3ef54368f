"""Making any text safe to store, to send and to show."""

import re
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from wave_code.protocol.messages import ToolCall

_LONGEST_WORD = 200  # characters
_ESCAPES = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])?"


def well_formed(text: str) -> str:
    """Replace lone surrogates, which is how Python holds bytes that its locale cannot decode."""
    if text.isascii():
        return text
    try:
        return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    except UnicodeEncodeError:  # half of a pair, as JSON can spell it
        return text.encode("utf-8", "replace").decode()


def json_line(value: object) -> bytes:
    try:
        return msgspec.json.encode(value) + b"\n"
    except UnicodeEncodeError:
        return json_line(_mended(msgspec.to_builtins(value)))


def json_text(value: object) -> str:
    return json_line(value)[:-1].decode()


def _mended(value: Any) -> Any:
    if isinstance(value, dict):
        return {_mended(key): _mended(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mended(item) for item in value]
    return well_formed(value) if isinstance(value, str) else value


def inert(text: str) -> str:
    """Make visible the characters that a terminal would obey. Tabs and LFs stay."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text.replace("\r\n", "\n"))


def without_escapes(text: str) -> str:
    """Remove a terminal's escape codes, such as colours. The lines stay as they are."""
    return re.sub(_ESCAPES, "", text) if "\x1b" in text else text


def printable(text: str) -> str:
    """Return a stranger's text as one line that cannot move the cursor or hide a part of itself."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def utc_time(seconds: float | None = None) -> str:
    """Format a time in ISO 8601. The default is now."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def age(then: float) -> str:
    """Say how long ago a time was, in its largest unit."""
    seconds = time.time() - then
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit} ago"
    return "just now"


def one_line(text: str, width: int) -> str:
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[:width] + "…"


def between_words(text: str, at: int, step: int) -> int:
    """Move a cut back (-1) or on (1) to the end of a word.

    A secret is known by its shape or by the name before it, so a cut must leave these together.
    """
    for place in range(at, at + step * _LONGEST_WORD, step):
        if not 0 < place < len(text):
            break
        if re.search("[^!-~]|[,;&]", text[place - 1 : place + 1]):
            return place
    return at


def abridged(text: str, limit: int) -> str:
    """Return the start and the end of a text that has more than `limit` characters."""
    if len(text) <= limit:
        return text
    end, start = between_words(text, limit // 2, -1), between_words(text, len(text) - limit // 2, 1)
    return f"{text[:end]}\n[{start - end:,} characters left out]\n{text[start:]}"


def json_object(text: str) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError):
        return None


def json_fault(error: Exception) -> str:
    """Say why JSON could not be read. Python's own words for deep nesting are about its stack."""
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def call_input(arguments: str) -> dict[str, Any]:
    """Return a call's arguments for display: empty if they are broken."""
    return json_object(arguments) or {}


def call_label(call: ToolCall, width: int = 100) -> str:
    """Return what a call is about. Without a label from its tool, that is its first text."""
    values = () if call.label else call_input(call.arguments).values()
    return one_line(next((value for value in values if isinstance(value, str)), call.label), width)
