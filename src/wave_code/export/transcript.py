"""Arranges a session's log for reading: each call with its result, and its subagent inside it."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from wave_code.protocol.entries import Compacted, Entry, Header, Moved, Rewound, Spent, Titled
from wave_code.protocol.messages import (
    AssistantMessage,
    Image,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from wave_code.protocol.money import format_cost
from wave_code.protocol.text import call_label, inert, json_object, json_text, one_line, plural
from wave_code.store.conversation import timeline
from wave_code.store.log import history_folders, read_entries
from wave_code.store.sessions import is_ours


class Asked(Struct):
    text: str
    images: tuple[Image, ...]
    time: float


class Said(Struct):
    text: str  # Markdown


class Aside(Struct):
    """Something that is not part of the dialogue, such as reasoning or a job's end."""

    title: str
    text: str = ""


class CallWithResult(Struct):
    """One tool call."""

    name: str
    label: str
    arguments: dict[str, str]
    outcome: str = "unfinished"
    summary: str = ""
    output: str = ""
    diff: str = ""
    images: tuple[Image, ...] = ()
    subagent: "list[Part]" = []


Part = Asked | Said | Aside | CallWithResult


class Transcript(Struct):
    title: str
    facts: dict[str, str]
    parts: list[Part]


def read_transcript(log: Path, redact: Callable[[str], str]) -> Transcript:
    if is_ours(log):
        entries = list(read_entries(log))
    else:
        from wave_code.store.node import node_entries

        entries = list(node_entries(log))
    header = next((entry for entry in entries if isinstance(entry, Header)), None)
    folders = history_folders(log, header.continues if header else "")
    reader = _Reader([folder / "agents" for folder in folders], redact)
    parts = reader.parts(timeline(entries))
    rewinds = sum(-1 if entry.undo else 1 for entry in entries if isinstance(entry, Rewound))
    parts += reader.other_subagents(entries)
    titles = [entry.custom_title for entry in entries if isinstance(entry, Titled)]
    prompts = (part.text for part in parts if isinstance(part, Asked))
    title = one_line(titles[-1] if titles else next(prompts, "Conversation"), 100)
    facts = {"Session": log.stem, **_facts(header, entries)}
    if rewinds > 0:
        facts["Left out"] = f"what {plural(rewinds, 'rewind')} took back"
    shown = {name: reader.clean(value) for name, value in facts.items() if value}
    return Transcript(reader.clean(title), shown, parts)


def clock(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)) if seconds else ""


def _facts(header: Header | None, entries: list[Entry]) -> dict[str, str]:
    calls = [entry for entry in entries if isinstance(entry, AssistantMessage | Spent)]
    usage = sum((call.usage for call in calls), Usage())
    facts = {"Folder": header.workdir, "Branch": header.git_branch} if header else {}
    facts["Started"] = clock(next((entry.time for entry in entries if entry.time), 0))
    if header and not facts["Started"]:
        facts["Started"] = header.created_at
    facts["Model"] = ", ".join(dict.fromkeys(call.model for call in calls if call.model))
    if usage.total:
        facts |= {"Tokens": f"{usage.total:,}", "Cost": format_cost(usage.cost)}
    return facts


class _Reader:
    """Reads subagents' logs only from `folders`, whatever path a result names."""

    def __init__(self, folders: list[Path], redact: Callable[[str], str]) -> None:
        self._own = set(folders[0].glob("*.jsonl"))
        self._unread = {log.name: log for folder in folders for log in folder.glob("*.jsonl")}
        self._redact = redact

    def clean(self, text: str) -> str:
        return inert(self._redact(text))

    def parts(self, entries: Iterable[Entry]) -> list[Part]:
        parts: list[Part] = []
        open_steps: dict[str, CallWithResult] = {}
        for entry in entries:
            match entry:
                case UserMessage():
                    parts += self._said_to_the_model(entry)
                case AssistantMessage():
                    open_steps = {call.id: self._step(call) for call in entry.calls}
                    parts += [*self._reply(entry), *open_steps.values()]
                case ToolResult() if entry.call_id in open_steps:
                    self._finish(open_steps.pop(entry.call_id), entry)
                case ToolResult():
                    parts.append(
                        Aside(f"Result of {self.clean(entry.name)}", self.clean(entry.text))
                    )
                case Compacted():
                    parts.append(Aside("Compacted to a summary", self.clean(entry.summary.text)))
                case Moved():
                    parts.append(Aside(f"Moved to {self.clean(entry.workdir)}"))
        return parts

    def other_subagents(self, entries: Iterable[Entry]) -> Iterator[CallWithResult]:
        """Yield the subagents that no result names, such as those of a workflow."""
        for entry in entries:
            if isinstance(entry, ToolResult):  # also one that a rewind took back
                self._unread.pop(Path(entry.transcript).name, None)
        for log in sorted(self._own, key=lambda log: log.stat().st_mtime):
            if parts := self._subagent(log.name):
                task = next((part.text for part in parts if isinstance(part, Asked)), "")
                yield CallWithResult("Subagent", one_line(task, 100), {}, "done", subagent=parts)

    def _subagent(self, name: str) -> list[Part]:
        log = self._unread.pop(name, None)
        return self.parts(read_entries(log)) if log else []

    def _said_to_the_model(self, message: UserMessage) -> Iterator[Part]:
        text, display = self.clean(message.text), self.clean(message.display)
        if message.origin == "user":
            yield Asked(display or text, message.images, message.time)
            if display and display != text:
                yield Aside("Sent to the model as", text)
        elif message.origin == "reminder":
            if not message.topic:  # a standing one repeats settings and instruction files
                bare = text.removeprefix("<system-reminder>").removesuffix("</system-reminder>")
                yield Aside(f"Wave: {one_line(bare, 90)}", bare.strip())
        else:
            yield Aside(one_line(display or text, 100), text)

    def _reply(self, reply: AssistantMessage) -> Iterator[Part]:
        if reply.reasoning:
            yield Aside("Reasoning", self.clean(reply.reasoning))
        if reply.text.strip():
            yield Said(self.clean(reply.text))
        if reply.stop == "interrupted":
            yield Aside("Interrupted")

    def _step(self, call: ToolCall) -> CallWithResult:
        given = json_object(call.arguments)
        arguments = {
            self.clean(name): self.clean(value if isinstance(value, str) else json_text(value))
            for name, value in ({"arguments": call.arguments} if given is None else given).items()
        }
        return CallWithResult(self.clean(call.name), self.clean(call_label(call)), arguments)

    def _finish(self, step: CallWithResult, result: ToolResult) -> None:
        if result.denied:
            step.outcome = "denied"
        else:
            step.outcome = "failed" if result.is_error else "done"
            step.summary = self.clean(result.summary)
        step.output = self.clean(result.text)
        step.diff, step.images = self.clean(result.diff), result.images
        step.subagent = self._subagent(Path(result.transcript).name)
        # What the subagent was asked and what it answered are shown once.
        told = {part.text for part in step.subagent if isinstance(part, Asked | Said)}
        step.arguments = {name: v for name, v in step.arguments.items() if v not in told}
        if step.output in told:
            step.output = ""
