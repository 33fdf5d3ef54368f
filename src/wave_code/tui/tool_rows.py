"""A tool call as one row, and what is worth showing beneath it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wave_code.protocol.events import Info
from wave_code.protocol.messages import ToolCall, ToolResult
from wave_code.protocol.text import call_input, call_label, json_text, plural
from wave_code.tui import diffs
from wave_code.tui.styled_text import (
    BOLD,
    DIM,
    GREEN,
    INDENT,
    PLAIN,
    RED,
    STRONG,
    Line,
    Span,
    duration,
    fit,
    flat,
    pad,
    paragraphs,
    plain,
    shorten_path,
    width_of,
    wrap,
)

TAIL_LINES, FAILED_LINES, DIFF_LINES = 3, 5, 12
GUTTER: Line = [(DIM, "  | ")]

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def output_lines(text: str) -> list[str]:
    """Return lines as a terminal leaves them: without colours, and progress bars overwritten."""
    lines = _COLOUR.sub("", text).strip("\r\n").split("\n") if text.strip() else []
    return [line.rstrip("\r").rpartition("\r")[2] for line in lines]


def relative(path: str, cwd: str) -> str:
    return str(Path(path).relative_to(cwd)) if cwd and Path(path).is_relative_to(cwd) else path


def file_name(given: str, resolved: str, cwd: str) -> str:
    """Name a call's file from the session's folder. `given` starts wherever the shell has moved."""
    return relative(given if Path(given).is_absolute() else resolved or given, cwd)


def tool_name(name: str) -> str:
    return name.removeprefix("mcp__").replace("__", ": ", 1) if name.startswith("mcp__") else name


def arguments(given: Mapping[str, Any], width: int) -> list[Line]:
    """Draw every argument in full, as `name: value`."""
    rows: list[Line] = []
    for name, value in given.items():
        text = value if isinstance(value, str) else json_text(value)
        rows += paragraphs(text, width, PLAIN, fit([(DIM, f"  {name}: ")], width // 2))
    return rows


def running(call: ToolCall, tail: str, seconds: float, info: Info, width: int) -> list[Line]:
    elapsed = [(DIM, duration(seconds))] if seconds >= 1 else []
    return [_row((STRONG, "* "), call, elapsed, info, width), *tail_rows(tail, width)]


def tail_rows(output: str, width: int) -> list[Line]:
    """Draw the last lines of some output that are not blank, each on one row."""
    lines = [line for line in output_lines(output[-20_000:]) if line.strip()]
    return [fit([*GUTTER, (DIM, line[:1000])], width) for line in lines[-TAIL_LINES:]]


def finished(
    call: ToolCall, result: ToolResult, info: Info, width: int, seconds: float = 0, agent: str = ""
) -> list[Line]:
    """Draw a call for the scrollback. `agent` is the subagent that made it, if one did."""
    if result.quiet:
        return []
    if result.interrupted:  # the user's choice, not a failure
        return [_row((DIM, "- "), call, [(DIM, "stopped")], info, width)]
    changes = diffs.of_one_file(result.diff)
    rows = [_result_row(call, result, changes, info, width, seconds, agent)]
    if info.plan_file in result.written:  # the plan is shown when it is put to the user
        return rows
    if changes:
        return rows + _short_diff(changes, width)
    if result.is_error:
        return rows + _last_lines(_output(result), width)
    if result.exit_code is not None:
        return rows + tail_rows(_output(result), width)
    return rows + _whole(result.detail, width)


def heading(call: ToolCall, result: ToolResult, info: Info, width: int) -> list[Line]:
    """Draw a call's row, and the arguments that the row does not show."""
    row = _result_row(call, result, diffs.of_one_file(result.diff), info, width)
    if result.diff or result.detail:
        return [row]
    given, shown = call_input(call.arguments), f"{plain(row)} "
    return [row, *arguments({k: v for k, v in given.items() if f" {v} " not in shown}, width)]


def outcome(result: ToolResult, width: int) -> list[Line]:
    """Draw all of a call's diff or output."""
    if result.diff:
        return diffs.draw(diffs.of_one_file(result.diff), width)
    return _whole(result.detail or result.text, width)


def _output(result: ToolResult) -> str:
    """Return a result's text without the notes for the model that its row already gives."""
    return result.text.removesuffix(f"[{result.summary}]").removesuffix("(no output)")


def _whole(text: str, width: int) -> list[Line]:
    lines = output_lines(text)
    return [row for line in lines for row in wrap([(PLAIN, line)], width, GUTTER, GUTTER)]


def _short_diff(changes: list[diffs.Change], width: int) -> list[Line]:
    """Draw the changed lines that fit and, if there is room, a line of context on each side."""
    changed = [number for number, change in enumerate(changes) if change.kind != " "]
    near = sorted({n + step for n in changed[: DIFF_LINES + 1] for step in (-1, 0, 1)})
    near = [number for number in near if 0 <= number < len(changes)]
    kept = [changes[n] for n in (near if len(near) <= DIFF_LINES else changed[:DIFF_LINES])]
    rows = diffs.draw([change._replace(text=change.text[:500]) for change in kept], width)
    if (more := len(changed) - DIFF_LINES) > 0:
        rows.append([(DIM, f"  ({plural(more, 'more line')}, Ctrl+O)")])
    return rows


def _last_lines(text: str, width: int) -> list[Line]:
    lines, rows = output_lines(text), list[Line]()
    if (above := len(lines) - FAILED_LINES) > 0:
        rows.append([*GUTTER, (DIM, f"({plural(above, 'line')} above, Ctrl+O)")])
    for line in lines[-FAILED_LINES:]:
        rows += wrap(fit([(PLAIN, line[: 8 * width])], 4 * width), width, GUTTER, GUTTER)
    return rows


def _result_row(
    call: ToolCall,
    result: ToolResult,
    changes: list[diffs.Change],
    info: Info,
    width: int,
    seconds: float = 0,
    agent: str = "",
) -> Line:
    if changes:
        note = diffs.tally(changes)
    else:
        facts = [_summary(result), duration(seconds) if seconds >= 1 else ""]
        note = [(RED if result.is_error else DIM, ", ".join(filter(None, facts)))]
    mark = (RED, "x ") if result.is_error else (GREEN, "+ ")
    written = result.written[-1] if result.written else ""
    return _row(mark, call, note, info, width, agent, written)


def _summary(result: ToolResult) -> str:
    """Return what the mark and the lines below the row do not already say."""
    if result.denied:
        return "not allowed"
    summary = flat(result.summary)
    repeats_error = result.is_error and flat(result.text[:1000]).startswith(summary[:-1])
    return "" if result.exit_code == 0 or repeats_error else summary


def _row(
    mark: Span,
    call: ToolCall,
    note: Line,
    info: Info,
    width: int,
    agent: str = "",
    written: str = "",
) -> Line:
    start = [mark, (BOLD, tool_name(call.name)), (PLAIN, "  ")]
    room = width
    if width_of(note):
        note = [*INDENT, *fit(note, width // 2)]
        room -= width_of(note)
    label = call_label(call, 2 * width)
    if isinstance(path := call_input(call.arguments).get("file_path"), str):
        name = "the plan" if path and path == info.plan_file else file_name(path, written, info.cwd)
        label = shorten_path(name, max(8, room - width_of(start)))
    by = [(DIM, f"  by {flat(agent)}")] if agent else []
    row = fit([*start, (PLAIN, label), *by], room)
    if not width_of(note):
        return row
    column = min(room, max(width_of(row), min(width - 16, 62)))
    return [*pad(row, column), *note]
