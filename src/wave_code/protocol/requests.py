"""What a session asks of the user, and the answers."""

from typing import Any, Literal

from wave_code.protocol.access import Mode
from wave_code.protocol.messages import Record


class Option(Record, frozen=True):
    label: str
    description: str = ""


class Question(Record, frozen=True, rename="camel"):
    question: str
    header: str
    options: tuple[Option, ...]
    multi_select: bool = False


class Request(Record, frozen=True, kw_only=True):
    """It stays pending, whoever disconnects, until it is answered or its call is cancelled."""

    id: str = ""  # `perm_1`; given when it is filed
    kind: Literal["approval", "question", "plan"] = "approval"
    tool: str
    call_id: str = ""
    input: dict[str, Any] = {}
    label: str = ""  # what the call is about: a path, a command
    path: str = ""  # the absolute path that the call reads or writes, if it has one
    agent: str = ""  # the subagent that asks, if one does
    reason: str = ""  # why it asks
    preview: str = ""  # a unified diff for an edit; Markdown for a plan
    questions: tuple[Question, ...] = ()
    closed: bool = False  # only the options of its questions are answers, and typed text is not
    rules: tuple[str, ...] = ()  # what "always allow" would save; empty if it is not on offer
    mode: Mode | None = None  # a mode that would allow this and its like, if one is on offer


class Answer(Record, frozen=True):
    allow: bool
    message: str = ""  # for the model: why not, or what to do instead
    mode: Mode | None = None  # switch to this mode
    rules: tuple[str, ...] = ()  # save these as allow rules
    answers: dict[str, str] = {}  # by question; several choices are joined by ", "
    plan: str = ""  # the plan as the user edited it; empty if they did not
