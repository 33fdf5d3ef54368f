"""Approvals, plans and questions, each put as choices and turned into an answer."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from wave_code.protocol.approval_choices import approval_choices
from wave_code.protocol.events import Info
from wave_code.protocol.requests import Answer, Option, Question, Request
from wave_code.tui import diffs, tool_rows
from wave_code.tui.dialogs.choice import Choice, Choose
from wave_code.tui.markdown import markdown
from wave_code.tui.styled_text import (
    BOLD,
    DIM,
    INDENT,
    PLAIN,
    Line,
    flat,
    paragraphs,
    shorten_path,
    width_of,
)

Show = Callable[[Choose[Any]], Awaitable[Any]]  # shows a dialog until it is next answered
Edit = Callable[[str], Awaitable[str]]  # lets the user change a text in their editor

YES_WORDS, NO_WORDS = ("y", "yes"), ("n", "no")
STOP = "Ctrl+C stops the turn"

_DECLINED = Answer(allow=False)
_EDIT_THE_PLAN = Answer(allow=False, message="edit")  # never sent


async def approve(request: Request, info: Info, width: int, show: Show) -> Answer:
    given = dict(request.input)
    changes = diffs.of_one_file(request.preview)
    title: Line = [(BOLD, tool_rows.tool_name(request.tool))]
    command = ""
    if isinstance(path := given.get("file_path"), str):
        name = tool_rows.file_name(path, request.path, info.cwd)
        short = shorten_path(name, width // 2)
        title.append((PLAIN, f" {short}"))
        given = {} if changes else {k: v for k, v in given.items() if k != "file_path"}
        if short != name:
            given = {"file_path": path, **given}
    elif isinstance(given.get("command"), str):
        command = given.pop("command")
        if isinstance(given.get("description"), str):
            title.append((PLAIN, f"  {flat(given.pop('description'))}"))
    elif request.label:
        title.append((PLAIN, f"  {request.label}"))
        if width_of(title) <= width // 2:  # the title is sure to have room for all of it
            given = {name: value for name, value in given.items() if value != request.label}
    if changes:
        title += [*INDENT, *diffs.tally(changes)]
    if request.agent:
        title.append((DIM, f"  for {flat(request.agent)}"))

    def body(width: int) -> list[Line]:
        rows = paragraphs(command, width, BOLD, [(DIM, "  $ ")]) if command else []
        return rows + tool_rows.arguments(given, width) + diffs.draw(changes, width)

    dialog = Choose(
        title,
        body,
        _choices(request, info),
        writes=True,
        quick=True,
        # An edit that the mode could allow asks for no reason but the mode, which a choice names.
        reason="" if changes and request.mode else request.reason,
        keys=("y allows", STOP),
        escape="n or Esc declines",
    )
    return _with_reason(await show(dialog), dialog)


async def review_plan(request: Request, info: Info, show: Show, edit: Edit) -> Answer:
    plan = request.preview
    dialog = Choose(
        [(BOLD, "Plan")],
        partial(_indented, plan),
        _choices(request, info),
        writes=True,
        quick=True,
        keys=("Ctrl+G edits the plan", STOP),
        escape="Esc keeps planning",
        actions={"c-g": _EDIT_THE_PLAN},
    )
    while (answer := await show(dialog)) is _EDIT_THE_PLAN:
        plan = (await edit(plan)).strip() or plan
        dialog.viewport.show(partial(_indented, plan))
    return replace(_with_reason(answer, dialog), plan="" if plan == request.preview else plan)


async def ask_questions(request: Request, show: Show) -> Answer:
    answers: dict[str, str] = {}
    count = len(request.questions)
    for number, question in enumerate(request.questions, 1):
        place = f"  question {number} of {count}" if count > 1 else ""
        if (answer := await _question(question, place, request.closed, show)) is None:
            return _DECLINED
        answers[question.question] = answer
    return Answer(allow=True, answers=answers)


def _choices(request: Request, info: Info) -> list[Choice[Answer]]:
    allow, *others, decline = approval_choices(request, info.may_bypass)
    return [
        Choice(allow.label, allow.answer, words=YES_WORDS),
        *(Choice(other.label, other.answer) for other in others),
        Choice(f"{decline.label}, or type why", decline.answer, words=NO_WORDS),
    ]


def _indented(plan: str, width: int) -> list[Line]:
    return [[*INDENT, *row] for row in markdown(plan, width - 2)]


def _with_reason(answer: Answer | None, dialog: Choose[Answer]) -> Answer:
    if answer is None:
        return _DECLINED
    return answer if answer.allow else replace(answer, message=dialog.field.message().text)


def _option(option: Option, closed: bool) -> Choice[str]:
    """Return one of the choices.

    In a closed list, typing a label chooses it. Digits always stand for the choices' numbers.
    """
    words = (option.label.lower(),) if closed and not option.label.isdigit() else ()
    return Choice(flat(option.label), option.label, option.description, words)


async def _question(question: Question, place: str, closed: bool, show: Show) -> str | None:
    options = [_option(option, closed) for option in question.options]
    # With one option there is nothing to choose between: the point is to type something.
    free = Choice("Something else" if len(options) > 1 else "Type it", "")
    dialog = Choose(
        [(BOLD, flat(question.header) or "Question"), (DIM, place)],
        partial(paragraphs, question.question, first=INDENT),
        options if closed else [*options, free],
        writes=not closed,
        ticks=question.multi_select,
        numbered=closed or len(options) > 1,
        quick=True,
    )
    while (chosen := await show(dialog)) is not None:
        typed = dialog.field.message().text
        labels = [chosen or typed]
        if dialog.ticked or (question.multi_select and typed):
            labels = [*(options[n].value for n in sorted(dialog.ticked)), typed]
        if answer := ", ".join(filter(None, labels)):
            return answer
    return None
