"""Approvals, plans and questions, each put to the editor as a request for permission."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from acp import schema

from wave_code.acp import tool_calls
from wave_code.core.session import Session
from wave_code.protocol.approval_choices import approval_choices
from wave_code.protocol.requests import Answer, Request
from wave_code.protocol.text import well_formed

Choice = tuple[schema.PermissionOptionKind, str, Answer]
# Shows a tool call's fields with the choices, and returns the answer of the one that is picked.
Choose = Callable[[dict[str, Any], list[Choice]], Awaitable[Answer]]
# Has the user type the answer to a question. It gives None if they do not, or the editor cannot.
TypeIn = Callable[[str], Awaitable[str | None]]

_KINDS: dict[str, schema.PermissionOptionKind] = {
    "once": "allow_once",
    "always": "allow_always",
    "decline": "reject_once",
}
NO = Answer(allow=False)
LATER = Answer(False, "They will type their answer: ask in your reply, and end the turn.")


async def answer_to(request: Request, session: Session, choose: Choose, type_in: TypeIn) -> Answer:
    if request.kind == "question":
        return await _questions(request, choose, type_in)
    if request.kind == "plan":
        plan = {"title": "Plan", "content": [tool_calls.markdown(request.preview)]}
        return await choose(plan, _choices(request, session, LATER))
    workspace, given = session.workspace, request.input
    fields = tool_calls.heading(request.tool, request.label, given, workspace)
    path = tool_calls.path_of(given, workspace)
    if path and request.path:  # a subagent has a current directory of its own
        path = well_formed(request.path)
        fields["locations"] = [schema.ToolCallLocation(path=path)]
    # A title is cut short, so the content has all that is being approved.
    if request.preview:
        content = list(tool_calls.changes(request.preview, path))
    elif "command" in given and given.keys() <= {"command", "description", "timeout"}:
        content = [tool_calls.markdown(tool_calls.fenced(str(given["command"]), "sh"))]
    else:
        shown = msgspec.json.format(msgspec.json.encode(given)).decode()
        content = [tool_calls.markdown(tool_calls.fenced(shown, "json"))] if given else []
    if why := (f"For {request.agent}: " if request.agent else "") + request.reason:
        content.append(tool_calls.markdown(tool_calls.fenced(why)))
    return await choose(fields | {"content": content}, _choices(request, session, NO))


def _choices(request: Request, session: Session, refusal: Answer) -> list[Choice]:
    return [
        (_KINDS[choice.kind], choice.label, choice.answer if choice.answer.allow else refusal)
        for choice in approval_choices(request, session.info().may_bypass)
    ]


async def _questions(request: Request, choose: Choose, type_in: TypeIn) -> Answer:
    answers: dict[str, str] = {}
    for question in request.questions:
        text, options = question.question, question.options
        choices: list[Choice] = [
            ("allow_once", o.label, Answer(True, answers={text: o.label})) for o in options
        ]
        details = "\n".join(f"- {o.label}: {o.description}" for o in options if o.description)
        fields = {"title": text, "content": [tool_calls.markdown(details)] if details else []}
        answer = LATER
        if request.closed:
            answer = await choose(fields, choices)
        elif choices:
            answer = await choose(fields, [*choices, ("reject_once", "Something else", LATER)])
        if answer is LATER and (typed := await type_in(text)):
            answer = Answer(True, answers={text: typed})
        if not answer.allow:
            so_far = "".join(f" {asked} They chose: {said}." for asked, said in answers.items())
            return Answer(False, answer.message + so_far)
        answers |= answer.answers
    return Answer(True, answers=answers)
