"""Sessions that the Node version of Wave wrote. They are read, and never changed."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from wave_code.protocol.entries import (
    FORMAT_VERSION,
    Compacted,
    Entry,
    Header,
    Spent,
    Task,
    TaskStatus,
    Titled,
)
from wave_code.protocol.errors import WaveError
from wave_code.protocol.lines import stored_lines
from wave_code.protocol.messages import (
    AssistantMessage,
    Image,
    Message,
    Origin,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from wave_code.protocol.text import call_input, utc_time
from wave_code.system.files import read_text
from wave_code.system.images import inline_image, load_image


class _Picture(Struct, rename="camel"):
    data: str
    media_type: str | None = None


class _Block(Struct, rename="camel"):
    """The fields of every kind of block. Any of them may be missing or null."""

    type: str = ""
    content: str | None = None
    custom_command_content: str | None = None
    source: str | None = None
    id: str | None = None
    name: str | None = None
    parameters: str | None = None
    result: str | None = None
    success: bool | None = None
    error: str | None = None
    short_result: str | None = None
    stage: str | None = None
    images: list[_Picture] | None = None
    image_urls: list[str] | None = None
    command: str | None = None
    output: str | None = None
    exit_code: int | None = None
    task_id: str | None = None
    status: str | None = None
    summary: str | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    model: str | None = None

    def counts(self) -> Usage:
        return Usage(
            self.prompt_tokens or 0,
            self.completion_tokens or 0,
            self.cache_read_input_tokens or 0,
            self.cache_creation_input_tokens or 0,
        )


class _Line(Struct, rename="camel"):
    type: str = ""
    workdir: str | None = None
    created_at: str | None = None
    git_branch: str | None = None
    custom_title: str | None = None
    timestamp: str | None = None
    id: str | None = None
    role: str = ""
    blocks: list[_Block] = []
    is_meta: bool | None = None
    usage: _Usage | None = None


def node_entries(path: Path) -> list[Entry]:
    """Return the session as a valid log of ours, header first. A damaged line costs only itself.

    The header's `workdir` is empty if the file does not say. Raises `OSError`.
    """
    history = _History()
    about, started = _Line(), ""
    with path.open("rb") as file:
        for number, raw in enumerate(stored_lines(file)):
            if (line := _parse(raw)) is None:
                continue
            started = started or line.created_at or line.timestamp or ""
            if line.type == "metadata":
                about = line
            elif line.type == "custom-title" and line.custom_title:
                history.entries.append(Titled(line.custom_title, path.stem))
            elif line.role in ("user", "assistant"):
                history.add(line, line.id or f"line-{number}")
    workdir, branch = about.workdir or "", about.git_branch or ""
    started = started or utc_time(path.stat().st_mtime)
    header = Header(FORMAT_VERSION, workdir, started, branch, path.stem)
    return [header, *history.entries]


class _History:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._count = 0  # of messages
        self._places: dict[str, int] = {}  # how many messages came before each line
        self._context = 0  # how many messages the model no longer sees
        self._requests: list[str] = []
        # The latest compaction: its index in `entries`, and `_count` and `_context` before it.
        self._compaction: tuple[int, int, int] | None = None

    def add(self, line: _Line, key: str) -> None:
        if key in self._places:
            self._keep_from(self._places[key])
            return
        self._places[key] = self._count
        if summary := _joined(line, "compact"):
            self._compact(summary, key, line.usage)
            return
        messages = list(_prompts(line, key) if line.role == "user" else _reply(line, key))
        if messages and line.role == "assistant" and not (self._count or self._compaction):
            # Providers want the user to speak first.
            lost = "The start of this conversation could not be read."
            messages.insert(0, UserMessage(lost, origin="reminder", id=f"{key}-start"))
        self.entries += messages
        self._count += len(messages)
        self._requests += [
            m.text for m in messages if isinstance(m, UserMessage) and m.origin == "user"
        ]

    def _compact(self, summary: str, key: str, usage: _Usage | None) -> None:
        if usage:
            self.entries.append(Spent(usage.model or "", usage.counts(), "compact"))
        self._compaction = (len(self.entries), self._count, self._context)
        self._context = self._count
        message = UserMessage(summary, origin="summary", id=key)
        self.entries.append(Compacted(message, 0, tuple(self._requests)))

    def _keep_from(self, place: int) -> None:
        """Note that the latest compaction kept the messages from `place` on.

        The Node version writes the messages that a compaction keeps a second time.
        """
        if self._compaction is None:
            return
        index, count, oldest = self._compaction
        if oldest <= place < self._context:
            self._context = place
            compacted = self.entries[index]
            assert isinstance(compacted, Compacted)
            self.entries[index] = msgspec.structs.replace(compacted, kept=count - place)


def _parse(raw: bytes) -> _Line | None:
    try:
        return msgspec.json.decode(raw, type=_Line)
    except (ValueError, RecursionError):
        import json

    # JavaScript cuts strings inside a surrogate pair, and only the standard library reads those.
    try:
        mended = json.dumps(json.loads(raw), ensure_ascii=False).encode(errors="replace")
        return msgspec.json.decode(mended, type=_Line)
    except (ValueError, RecursionError):
        return None


def _joined(line: _Line, kind: str) -> str:
    return "\n".join(b.content for b in line.blocks if b.type == kind and b.content)


def _prompts(line: _Line, key: str) -> Iterator[Message]:
    """Convert a user's message.

    What the user typed and attached is one message. Each other block is one more.
    """
    typed = [b for b in line.blocks if b.type == "text"]
    words = [text for b in typed if (text := b.custom_command_content or b.content)]
    images = []
    for url in (url for b in line.blocks for url in b.image_urls or ()):
        if image := _image(url):
            images.append(image)
        else:
            words.append(f"[An image that can no longer be read: {url[:200]}]")
    if words or images:
        hidden = line.is_meta or (typed and all(b.source == "hook" for b in typed))
        expanded = any(b.custom_command_content for b in typed)
        origin: Origin = "reminder" if hidden else "user"
        display = _joined(line, "text") if expanded else ""
        yield UserMessage("\n".join(words), tuple(images), origin, display, id=key)
    for number, block in enumerate(line.blocks):
        if block.type in ("bang", "tool"):
            yield _shell(block, f"{key}-{number}")
        elif block.type == "task_notification":
            parts = [f"Background task {block.task_id}: {block.status}.", block.summary]
            text = "\n".join(filter(None, [*parts, block.result]))
            yield UserMessage(text, origin="notice", id=f"{key}-{number}")


def _shell(block: _Block, key: str) -> UserMessage:
    given = block.parameters or ""
    command = block.command or call_input(given).get("command", given)
    status = f"[exit code: {block.exit_code}]\n" if block.exit_code else ""
    run = f"{command}\n{status}{block.output or block.result or block.error or ''}".rstrip()
    return UserMessage(
        f"The user ran a command:\n$ {run}",
        (),
        "shell",
        f"!{run}",
        id=key,
        exit_code=block.exit_code or 0,
        command_lines=str(command).count("\n") + 1,
    )


def _reply(line: _Line, key: str) -> Iterator[Message]:
    calls: dict[str, _Block] = {}
    for number, block in enumerate(line.blocks):
        # A call that was still being streamed never ran.
        if block.type == "tool" and block.name and block.stage not in ("start", "streaming"):
            fresh = block.id and block.id not in calls
            calls[block.id if block.id and fresh else f"{key}-{number}"] = block
    if not (text := _joined(line, "text")) and not calls:
        return
    usage = line.usage or _Usage()
    yield AssistantMessage(
        text,
        tuple(ToolCall(i, b.name or "", b.parameters or "{}") for i, b in calls.items()),
        _joined(line, "reasoning"),
        model=usage.model or "",
        usage=usage.counts(),
        id=key,
    )
    for call_id, block in calls.items():
        yield _result(call_id, block)


def _result(call_id: str, block: _Block) -> ToolResult:
    name = block.name or ""
    if block.stage == "running":
        return ToolResult(call_id, name, "Interrupted. It may have run in part.", is_error=True)
    return ToolResult(
        call_id,
        name,
        block.result or block.error or "",
        is_error=bool(block.error) if block.success is None else not block.success,
        images=tuple(filter(None, (_image(picture.data) for picture in block.images or ()))),
        summary=block.short_result or "",
    )


def _image(source: str) -> Image | None:
    """Load an image from a data URL, base64 or an absolute path, if it can still be read."""
    try:
        if os.path.isabs(source) and os.path.isfile(source):
            return load_image(Path(source))
        return inline_image(source)
    except (WaveError, OSError, ValueError):
        return None


class _Task(Struct, rename="camel"):
    id: str
    subject: str
    description: str = ""
    status: TaskStatus = "pending"
    active_form: str = ""
    owner: str = ""
    blocks: tuple[str, ...] = ()
    blocked_by: tuple[str, ...] = ()
    metadata: dict[str, Any] = {}


def node_tasks(data: Path, session_id: str) -> list[Task]:
    """Return the task list that the Node version kept beside a session, one file for each task."""
    tasks = []
    for path in (data / "tasks" / session_id).glob("*.json"):
        with suppress(OSError, ValueError):  # a damaged file costs only its own task
            task = msgspec.json.decode(read_text(path), type=_Task)
            if task.id.isdecimal():
                tasks.append(Task(**msgspec.structs.asdict(task)))
    return sorted(tasks, key=lambda task: int(task.id))
