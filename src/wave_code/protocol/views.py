"""What a slash command returns. Each front end draws these in its own way."""

from typing import Literal

from wave_code.protocol.events import Status
from wave_code.protocol.messages import Image, Record


class Text(Record, frozen=True, tag=True):
    text: str
    format: Literal["plain", "markdown", "diff"] = "plain"
    aside: bool = False  # shown in a viewport, and gone when that closes
    draft: str = ""  # to put in the input box
    draft_images: tuple[Image, ...] = ()
    draft_display: str = ""  # the draft as it was shown, with its long pastes folded


class Fields(Record, frozen=True, tag=True):
    title: str
    rows: tuple[tuple[str, str], ...]


class Chart(Record, frozen=True, tag=True):
    """The parts of `total`, as bars."""

    title: str
    parts: tuple[tuple[str, int], ...]
    total: int
    note: str = ""


class Row(Record, frozen=True):
    label: str
    detail: str = ""
    group: str = ""  # a heading, shared by adjacent rows
    command: str = ""  # the slash command that choosing this row runs
    current: bool = False


class Menu(Record, frozen=True, tag=True):
    """Choosing a row runs its command. If that returns a menu too, Esc comes back here."""

    title: str
    rows: tuple[Row, ...] = ()
    body: str = ""  # plain text, above the rows
    refresh: str = ""  # a slash command that returns this menu up to date, while it can change


View = Text | Fields | Chart | Menu


class Suggestion(Record, frozen=True):
    """A slash command or a subagent, as a picker lists it."""

    name: str
    description: str
    hint: str = ""  # the arguments, as in `<title>`
    source: str = "built-in"


class LiveSession(Record, frozen=True, kw_only=True):
    """A session that the daemon is running, as a picker lists it."""

    id: str
    title: str
    cwd: str
    status: Status
    updated: float = 0  # when its log last grew, in seconds since the epoch
    latest: str = ""  # what it is asking for, or else the start of its last reply


def as_text(view: View) -> str:
    """Return the view as text, for a reader who cannot choose anything."""
    match view:
        case Text():
            return view.text
        case Fields():
            return "\n".join([view.title, *_columns(view.rows)])
        case Chart():
            rows = tuple((name, f"{n:,} ({n / view.total:.0%})") for name, n in view.parts)
            return "\n".join([view.title, *_columns(rows), view.note]).rstrip()
        case Menu():
            lines, group = [view.title, *([view.body] if view.body else [])], ""
            for row in view.rows:
                if row.group != group:
                    group = row.group
                    lines.append(group)
                command = f"({row.command})" if row.command else ""
                words = filter(None, [row.label, row.detail, command])
                lines.append(("* " if row.current else "  ") + "  ".join(words))
            return "\n".join(lines)


def _columns(rows: tuple[tuple[str, str], ...]) -> list[str]:
    width = max((len(name) for name, _ in rows), default=0)
    return [f"  {name:<{width}}  {value}" for name, value in rows]
