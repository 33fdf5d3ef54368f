"""The lines of a session log. Adding a field with a default keeps old logs opening."""

from typing import Any, Literal

from wave_code.protocol.access import FileRules
from wave_code.protocol.messages import Logged, Message, Record, Usage, UserMessage

FORMAT_VERSION = 2
CLEARED = "[Cleared to save tokens:"  # starts each note that stands for old tool output


class Header(Logged, frozen=True, tag="session", rename="camel"):
    """The first line."""

    version: int
    workdir: str
    created_at: str  # ISO 8601, UTC
    git_branch: str = ""
    continues: str = ""  # the session that this one was copied from
    unattended: bool = False  # it was started with nobody there, as print mode does


class Titled(Logged, frozen=True, tag="custom-title", rename="camel"):
    custom_title: str
    session_id: str


class Moved(Logged, frozen=True, tag="workdir"):
    """The session went on in another folder, such as a worktree."""

    workdir: str


class Queued(Logged, frozen=True, tag="queue"):
    """The prompts that wait for the next step. Each is recorded again when it joins."""

    prompts: tuple[UserMessage, ...]


class Compacted(Logged, frozen=True, tag="compact"):
    """The model's context becomes `summary`, followed by its last `kept` messages."""

    summary: UserMessage
    kept: int
    requests: tuple[str, ...] = ()  # the user's words so far, carried to the next summary


class Rewound(Logged, frozen=True, tag="rewind"):
    """The conversation goes back to just before the prompt with id `to`.

    With `undo`, the latest rewind that is not yet undone is taken back instead.
    """

    to: str = ""
    undo: bool = False


class Checkpoint(Logged, frozen=True, tag="checkpoint"):
    """The project's files around a stretch of writing, as an id in the private store.

    `before` and `after` bracket a turn; `before-restore` and `after-restore`, a rewind.
    """

    phase: Literal["before", "after", "before-restore", "after-restore"]
    snapshot: str


TaskStatus = Literal["pending", "in_progress", "completed", "deleted"]


class Task(Logged, frozen=True, tag="task"):
    """The new state of one item on the task list."""

    id: str
    subject: str
    description: str = ""
    status: TaskStatus = "pending"
    active_form: str = ""
    owner: str = ""
    blocks: tuple[str, ...] = ()
    blocked_by: tuple[str, ...] = ()
    metadata: dict[str, Any] = {}


class Spent(Logged, frozen=True, tag="usage"):
    """A model call that left no message in this log."""

    model: str
    usage: Usage
    purpose: Literal["agent", "compact", "aside", "vision", "discarded"]


class SkillUsed(Logged, frozen=True, tag="skill"):
    """A skill was loaded, so its hooks apply from here on."""

    name: str
    text: str = ""  # what the main agent was given to follow


class Check(Record, frozen=True):
    """A command that must pass before the work counts as done."""

    command: str
    attempts: int = 5
    allow_test_changes: bool = False
    baseline: str = ""  # names the state of the files when the check was first set
    masked: bool = False  # a secret was taken out of `command`, so it cannot be run


class Choices(Logged, frozen=True, tag="choices"):
    """What the user has chosen for this session, and a resume must keep."""

    model: str | None = None
    effort: str | None = None
    plan_mode: bool = False
    sandbox: bool = False
    tools: tuple[str, ...] | None = None
    denied: tuple[str, ...] = ()  # the deny rules that flags gave
    asked: tuple[str, ...] = ()  # the ask rules that `--settings` gave
    system_prompt: str | None = None
    append_system_prompt: str = ""
    check: Check | None = None  # until it has passed
    file_rules: tuple[FileRules, ...] = ()  # of the settings files, in case one is removed
    lost_rules: tuple[FileRules, ...] = ()  # of those that were removed


class JobLogged(Logged, frozen=True, tag="job"):
    """A background job started or ended. One that never ends was cut off."""

    id: str
    description: str = ""
    running: bool = False


class Cleared(Logged, frozen=True, tag="cleared"):
    """Old tool output leaves the model's context. Keys are positions in that context."""

    results: dict[int, str] = {}  # the note that replaces each result
    arguments: dict[int, dict[str, str]] = {}  # the shortened arguments, by call id


Entry = (
    Message
    | Header
    | Titled
    | Moved
    | Queued
    | Compacted
    | Rewound
    | Checkpoint
    | Task
    | Spent
    | SkillUsed
    | Choices
    | JobLogged
    | Cleared
)
