"""A session's events, as the updates that an editor reads."""

from collections.abc import Iterator
from typing import Any

from acp import schema

from wave_code.acp import tool_calls
from wave_code.acp.pickers import Pickers
from wave_code.core.session import Session
from wave_code.protocol import events
from wave_code.protocol.entries import Compacted, Entry, Task
from wave_code.protocol.messages import AssistantMessage, ToolResult, UserMessage, new_id
from wave_code.protocol.task_list import live_tasks
from wave_code.protocol.text import call_input, call_label, well_formed

# These would put another conversation behind the id that the editor has saved.
SWITCHING = ("clear", "new", "fork", "resume")


def aside(text: str) -> events.TextDelta:
    """Return an update with Markdown that comes from Wave, not from the model."""
    return events.TextDelta(new_id(), f"\n\n{text}\n\n")


class Updates:
    def __init__(self, session: Session, pickers: Pickers) -> None:
        self._session, self._pickers = session, pickers
        # By the model's id, which is unique in one reply only: the editor's, and the input.
        self.open_calls: dict[str, tuple[str, dict[str, Any]]] = {}
        self._shown: dict[type, object] = {
            schema.AgentPlanUpdate: schema.AgentPlanUpdate(entries=[])
        }

    def live(self, event: events.Event) -> Iterator[Any]:
        match event:
            case events.TextDelta(message_id=id_, text=text):
                yield schema.AgentMessageChunk(content=tool_calls.text_block(text), message_id=id_)
            case events.ReasoningDelta(message_id=id_, text=text):
                yield schema.AgentThoughtChunk(content=tool_calls.text_block(text), message_id=id_)
            case events.Notice(text=text):
                yield from self._note(text)
            case events.Retrying():
                yield from self._note(f"{event.reason} Starting again in {event.delay:.0f} s.")
            case events.ToolStarted(call=call) if call.id in self.open_calls:
                id_, given = self.open_calls[call.id]
                fields = tool_calls.heading(
                    call.name, call_label(call), given, self._session.workspace
                )
                moved = fields["locations"]  # an earlier call may have changed the directory
                yield _progress(id_, status="in_progress", locations=moved)
            case events.ToolProgress(call_id=call_id, tail=tail) if call_id in self.open_calls:
                content = [tool_calls.markdown(tool_calls.fenced(tail))]
                yield _progress(self.open_calls[call_id][0], content=content)
            case events.Snapshot() | events.InfoChanged() | events.Recorded(entry=Task()):
                for update in self._state(getattr(event, "info", None)):
                    if self._shown.get(type(update)) != update:
                        self._shown[type(update)] = update
                        yield update
            case events.Recorded(entry=entry):
                yield from self._recorded(entry)

    def replayed(self, entry: Entry) -> Iterator[Any]:
        """Return an entry's updates, with the words that a live editor would already have."""
        if isinstance(entry, UserMessage) and entry.origin in ("user", "shell"):
            text = tool_calls.text_block(entry.display or entry.text)
            yield schema.UserMessageChunk(content=text, message_id=entry.id)
            for image in entry.images:
                block = schema.ImageContentBlock(data=image.data, mime_type=image.media_type)
                yield schema.UserMessageChunk(content=block, message_id=entry.id)
        elif isinstance(entry, AssistantMessage):
            if entry.reasoning:
                yield from self.live(events.ReasoningDelta(entry.id, entry.reasoning))
            if entry.text:
                yield from self.live(events.TextDelta(entry.id, entry.text))
        yield from self._recorded(entry)

    def _recorded(self, entry: Entry) -> Iterator[Any]:
        workspace = self._session.workspace
        match entry:
            case AssistantMessage():
                for call in entry.calls:
                    id_, given = f"{entry.id}:{call.id}", call_input(call.arguments)
                    self.open_calls[call.id] = id_, given
                    fields = tool_calls.heading(call.name, call_label(call), given, workspace)
                    yield schema.ToolCallStart(tool_call_id=id_, status="pending", **fields)
            case ToolResult() if entry.call_id in self.open_calls:
                id_, given = self.open_calls.pop(entry.call_id)
                fields = {"status": "failed" if entry.is_error else "completed"}
                if entry.name != "ExitPlanMode":  # the plan stays on the screen
                    path = tool_calls.path_of(given, workspace)
                    if path and entry.written:  # in a replay, the shell is no longer where it was
                        path = well_formed(entry.written[-1])
                        fields["locations"] = [schema.ToolCallLocation(path=path)]
                    fields["content"] = tool_calls.outcome(entry, path)
                yield _progress(id_, **fields)
            case UserMessage(origin="notice"):
                yield from self._note(entry.display)
            case UserMessage():
                for mention in entry.mentions:
                    if not mention.attached:
                        yield from self._note(f"Not attached: {mention.name} ({mention.summary})")
            case Compacted():
                yield from self._note("The history was compacted.")

    def _note(self, text: str) -> Iterator[Any]:
        return self.live(aside(tool_calls.fenced(text)))

    def _state(self, info: events.Info | None) -> Iterator[Any]:
        commands = [
            {
                "name": c.name,
                "description": c.description,
                "input": {"hint": c.hint} if c.hint else None,
            }
            for c in self._session.resources.commands.values()
            if c.name not in SWITCHING
        ]
        yield schema.AvailableCommandsUpdate.model_validate({"availableCommands": commands})
        tasks = live_tasks(self._session.conversation.tasks)
        entries = [{"content": t.subject, "status": t.status, "priority": "medium"} for t in tasks]
        yield schema.AgentPlanUpdate.model_validate({"entries": entries})
        if info:
            yield schema.CurrentModeUpdate(current_mode_id=info.mode)
            yield schema.ConfigOptionUpdate(config_options=self._pickers.all(info))
            if info.context_limit:
                yield schema.UsageUpdate(used=info.context_tokens, size=info.context_limit)
            if info.title:
                yield schema.SessionInfoUpdate(title=info.title)


def _progress(call_id: str, **fields: Any) -> schema.ToolCallProgress:
    return schema.ToolCallProgress(tool_call_id=call_id, **fields)
