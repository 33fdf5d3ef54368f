"""Writes a stored conversation as Markdown or as one HTML page."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from wave_code.export.transcript import read_transcript
from wave_code.protocol.errors import UsageError

Format = Literal["md", "html"]


def format_for(path: Path) -> Format:
    return "md" if path.suffix.lower() in (".md", ".markdown", ".txt") else "html"


def render(log: Path, form: Format, redact: Callable[[str], str]) -> bytes:
    """Return the conversation whose log is at `log`, with its subagents."""
    transcript = read_transcript(log, redact)
    if form == "html":
        from wave_code.export.page import as_html

        return as_html(transcript).encode("utf-8", "replace")
    from wave_code.export.as_markdown import as_markdown

    return as_markdown(transcript).encode("utf-8", "replace")


def save_new(path: Path, content: bytes) -> None:
    """Write a file that does not exist yet."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give the name of a file.")
    try:
        with open(path, "xb") as file:
            file.write(content)
    except FileExistsError:
        raise UsageError(f"{path} already exists. Give another name, or delete it.") from None
