"""The conversation, in no vendor's format. These records are stored as they are."""

import os
from typing import Any, Literal

from msgspec import Struct, field


def new_id() -> str:
    return os.urandom(8).hex()


class Record(Struct, frozen=True, omit_defaults=True):
    """An immutable value that can be stored or sent."""


class Logged(Record, frozen=True, kw_only=True):
    """A line of a session log."""

    time: float = 0  # when it was appended, in seconds since the epoch; 0 if that is not known


class Image(Record, frozen=True):
    media_type: str
    data: str  # base64
    path: str = ""


class Usage(Record, frozen=True):
    """Token counts, as OpenAI counts them: `prompt` includes both cache figures."""

    prompt: int = 0
    completion: int = 0
    cache_read: int = 0
    cache_creation: int = 0
    cost: float | None = None  # in dollars; None if the price of any part is unknown

    @property
    def total(self) -> int:
        return self.prompt + self.completion

    def __add__(self, other: "Usage") -> "Usage":
        costs = [part.cost for part in (self, other) if part.total or part.cost is not None]
        known = [cost for cost in costs if cost is not None]
        return Usage(
            self.prompt + other.prompt,
            self.completion + other.completion,
            self.cache_read + other.cache_read,
            self.cache_creation + other.cache_creation,
            sum(known) if known and known == costs else None,
        )


class ToolCall(Record, frozen=True):
    """`id` is unique within one message only, and `arguments` may be broken JSON."""

    id: str
    name: str
    arguments: str
    replay: dict[str, Any] = {}  # what the provider needs back, such as a signature
    label: str = ""  # what the call is about, as its tool tells it: a path, a command


Origin = Literal[
    "user",  # typed by the user
    "shell",  # a `!` command and its output
    "notice",  # a job ended
    "reminder",  # said by Wave or a hook, and hidden from the user
    "summary",  # stands for what compaction removed
]


class Mention(Record, frozen=True):
    """What became of one `@name` in a prompt."""

    name: str
    summary: str = ""
    attached: bool = True


class UserMessage(Logged, frozen=True, tag="user"):
    """`text` goes to the model. The screen shows `display` instead, if there is one."""

    text: str
    images: tuple[Image, ...] = ()
    origin: Origin = "user"
    display: str = ""
    topic: str = ""  # of a standing reminder, which is repeated only when it changes
    id: str = field(default_factory=new_id)
    exit_code: int | None = None  # of a `!` command
    mentions: tuple[Mention, ...] = ()
    # How many checkpoints its skill's inline shell made. They come before it in the log.
    early_checkpoints: int = 0
    command_lines: int = 1  # of a `!` command, which `display` shows above its output

    @property
    def command_and_output(self) -> tuple[str, str]:
        """The two parts of a `!` command's display."""
        lines = self.display.removeprefix("!").split("\n", self.command_lines)
        return "\n".join(lines[: self.command_lines]), "".join(lines[self.command_lines :])


def reminder(text: str, topic: str = "") -> UserMessage:
    """Return a message that Wave, not the user, says to the model."""
    tagged = f"<system-reminder>\n{text}\n</system-reminder>"
    return UserMessage(tagged, origin="reminder", topic=topic)


Stop = Literal[
    "end",  # complete, with or without calls
    "length",  # cut off by the output limit; its calls are never run
    "pause",  # the provider asks to be called again
    "interrupted",  # by the user; only the text so far is kept
]


class AssistantMessage(Logged, frozen=True, tag="assistant"):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    stop: Stop = "end"
    model: str = ""
    usage: Usage = Usage()
    replay: dict[str, Any] = {}  # what the provider needs back, such as thinking blocks
    id: str = field(default_factory=new_id)
    # Compaction or clearing has changed what comes before it, so its signatures may be void.
    prefix_changed: bool = False


class ToolResult(Logged, frozen=True, tag="tool"):
    """`text` and `images` go to the model; `summary` and `diff` are for the screen."""

    call_id: str
    name: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    summary: str = ""
    diff: str = ""  # unified
    exit_code: int | None = None  # of a command that ran to its end
    denied: bool = False  # by a rule, a hook or the user, or for lack of approval
    interrupted: bool = False
    changed: bool = False  # it ran, and may have changed files
    written: tuple[str, ...] = ()  # the absolute paths that it is known to have written
    transcript: str = ""  # the path of the log of the subagent that it ran
    quiet: bool = False  # the screen shows its effect elsewhere, so it needs no row
    detail: str = ""  # lines for the screen, under the row
    job_id: str = ""  # of the job that it left running
    cleared: bool = False  # in the model's context, `text` is only a note of what it was


Message = UserMessage | AssistantMessage | ToolResult
