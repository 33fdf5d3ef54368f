"""Recorded messages, as the scrollback and the expanded transcript show them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from wave_code.protocol.entries import Compacted, Entry
from wave_code.protocol.errors import WaveError, explain
from wave_code.protocol.events import Info
from wave_code.protocol.messages import (
    AssistantMessage,
    Mention,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
)
from wave_code.protocol.text import plural
from wave_code.tui import tool_rows
from wave_code.tui.boot import PROMPT
from wave_code.tui.markdown import markdown
from wave_code.tui.styled_text import (
    ACCENT,
    BOLD,
    DIM,
    INDENT,
    PLAIN,
    RED,
    WARNING,
    Line,
    paragraphs,
    rule,
    width_of,
    wrap,
)

PROMPT_ROWS = 40  # of a prompt, before the rest is left to Ctrl+O
RECALLED_MESSAGES = 12  # from the end of each turn, when a conversation is shown again
SUBAGENT_GUTTER: Line = [(ACCENT, "  │ ")]

# Neighbours of the kind "call" stand together; other blocks have an empty row between them.
Block = tuple[str, Callable[[int], list[Line]]]


def prompt(text: str, width: int) -> list[Line]:
    return paragraphs(text, width, BOLD, PROMPT)


def user(message: UserMessage, width: int, expanded: bool = False) -> list[Line]:
    shown = message.display or message.text
    match message.origin:
        case "user":
            text = message.text if expanded and "[LongText#" in shown else shown
            rows = prompt(text.rstrip("\n"), width)
            if not expanded and (more := len(rows) - PROMPT_ROWS) > 0:
                rows[PROMPT_ROWS:] = [[(DIM, f"  ({plural(more, 'more line')}, Ctrl+O)")]]
            if message.images and "[Image #" not in shown:
                rows.append([(DIM, f"  with {plural(len(message.images), 'image')}")])
            return rows + _mentions(message.mentions, text, width)
        case "shell":
            command, output = message.command_and_output
            rows, gutter = prompt(f"!{command}", width), tool_rows.GUTTER
            for number, line in enumerate(tool_rows.output_lines(output)):
                failed = not number and bool(message.exit_code)
                rows += wrap([(RED if failed else PLAIN, line)], width, gutter, gutter)
            return rows
        case "notice":
            return paragraphs(shown, width, DIM, [(DIM, "* ")])
        case "summary":
            title = rule(width, [(DIM, "Earlier messages were summarized")])
            return [title, *markdown(shown, width)] if expanded else [title]
    return []


def _mentions(mentions: Sequence[Mention], shown: str, width: int) -> list[Line]:
    rows: list[Line] = []
    for mention in mentions:
        if mention.attached:
            line = [(DIM, f"Attached {mention.name}")]
            if mention.summary:
                line.append((DIM, f" ({mention.summary})"))
            rows += wrap(line, width, INDENT)
        elif mention.name in shown:  # an `@` inside a folded paste was not meant as a mention
            line = [(PLAIN, f"Not attached: {mention.name} ({mention.summary})")]
            rows += wrap(line, width, WARNING)
    return rows


def reasoning(text: str, width: int) -> list[Line]:
    return paragraphs(text.strip(), width, DIM, [(DIM, "  ~ ")])


def blocks(
    entries: Sequence[Entry],
    info: Info,
    expanded: bool = False,
    subagents: Sequence[tuple[float, Path]] = (),
) -> Iterator[Block]:
    """Yield what there is to show. Nothing is rendered until its block is called.

    `subagents` are logs with their times, oldest first. Those that no call names, such as a
    workflow's, are shown where they ended.
    """
    asked: dict[str, ToolCall] = {}
    named = {Path(e.transcript).name for e in entries if isinstance(e, ToolResult) and e.transcript}
    others = deque((when, log) for when, log in subagents if log.name not in named)
    for entry in entries:
        while others and others[0][0] < entry.time:
            yield "text", partial(_other_subagent, others.popleft()[1], info)
        match entry:
            case Compacted(summary=message) | (UserMessage() as message):
                if message.origin != "reminder":
                    yield "user", partial(user, message, expanded=expanded)
            case AssistantMessage():
                asked = {call.id: call for call in entry.calls}
                if expanded and entry.reasoning.strip():
                    yield "text", partial(reasoning, entry.reasoning)
                if entry.text.strip():
                    yield "text", partial(markdown, entry.text)
            case ToolResult():
                call = asked.get(entry.call_id) or ToolCall(entry.call_id, entry.name, "")
                if expanded:
                    yield "text", partial(_whole_call, call, entry, info)
                else:
                    yield "call", partial(tool_rows.finished, call, entry, info)
    for _, log in others:
        yield "text", partial(_other_subagent, log, info)


def subagent(entries: Sequence[Entry], info: Info, width: int) -> list[Line]:
    """Draw all that a subagent did. Its first prompt is left out: the call's arguments have it."""
    steps = (n for n, entry in enumerate(entries) if isinstance(entry, AssistantMessage))
    rows: list[Line] = []
    for _, draw in blocks(entries[next(steps, len(entries)) :], info, expanded=True):
        rows += [*draw(max(8, width - width_of(SUBAGENT_GUTTER))), []]
    return [[*SUBAGENT_GUTTER, *row] for row in rows[:-1]]


def _whole_call(call: ToolCall, result: ToolResult, info: Info, width: int) -> list[Line]:
    rows = tool_rows.heading(call, result, info, width)
    if result.transcript:
        entries = _read(Path(result.transcript))
        rows += subagent(entries, info, width)
        if last_reply(entries).strip() == result.text.strip():
            return rows
    return rows + tool_rows.outcome(result, width)


def _other_subagent(log: Path, info: Info, width: int) -> list[Line]:
    entries = _read(log)
    prompts = (e.text for e in entries if isinstance(e, UserMessage) and e.origin == "user")
    asked = tool_rows.arguments({"prompt": next(prompts, "")}, width)
    return [[(DIM, "* "), (BOLD, "Subagent")], *asked, *subagent(entries, info, width)]


def _read(log: Path) -> list[Entry]:
    from wave_code.store.catalog import read_entries

    try:
        return read_entries(log)
    except (OSError, WaveError) as error:
        return [AssistantMessage(f"Its steps cannot be read: {explain(error)}")]


def last_reply(entries: Sequence[Entry]) -> str:
    replies = (entry.text for entry in reversed(entries) if isinstance(entry, AssistantMessage))
    return next((text for text in replies if text.strip()), "")


def is_prompt(entry: Entry) -> bool:
    """Tell whether the user typed this."""
    return isinstance(entry, UserMessage) and entry.origin in ("user", "shell")


def recall(messages: Sequence[Message], turns: int, info: Info) -> tuple[int, list[Block]]:
    """Return how many messages come before the user's last turns, and the blocks of those turns.

    Each turn keeps its prompt and its end. Notices of jobs are left to the expanded transcript.
    """
    hidden = ("reminder", "notice")
    shown = [m for m in messages if not (isinstance(m, UserMessage) and m.origin in hidden)]
    starts = [n for n, message in enumerate(shown) if is_prompt(message)][-turns:] or [0]
    recalled: list[Block] = []
    for start, end in zip(starts, [*starts[1:], len(shown)], strict=True):
        cut = max(start + 1, end - RECALLED_MESSAGES)
        while start + 1 < cut < end and isinstance(shown[cut], ToolResult):
            cut -= 1
        if left_out := cut - start - 1:
            note = f"({plural(left_out, 'message')} left out, Ctrl+O)"
            recalled += blocks([shown[start]], info)
            recalled.append(("call", partial(paragraphs, note, style=DIM, first=INDENT)))
            start = cut
        recalled += blocks(shown[start:end], info)
    return starts[0], recalled
