"""A reply while it streams, in no vendor's format."""

import os
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from wave_code.protocol.errors import ModelError
from wave_code.protocol.events import Calling, ReasoningDelta, TextDelta
from wave_code.protocol.messages import AssistantMessage, Stop, ToolCall, Usage, new_id
from wave_code.protocol.model import ModelEvent, Prompt
from wave_code.providers.codec import mend
from wave_code.providers.think_tags import ThinkTags

MAX_CHARACTERS = 8_000_000
MARKUP = "<tool_call>"

Emit = Callable[[ModelEvent], None]


class PartialCall(Struct):
    id: str = ""
    name: str = ""
    arguments: list[str] = []
    replay: dict[str, Any] = {}
    counted: int = 0  # the pieces of `arguments` that are in `size`
    size: int = 0


class PartialReply:
    """A protocol's reader fills this in. `flush` publishes what is new, in one event."""

    def __init__(self, prompt: Prompt, emit: Emit) -> None:
        self.id = new_id()
        self.text: list[str] = []  # not yet published
        self.reasoning: list[str] = []  # likewise
        self.calls: list[PartialCall] = []
        self.unsettled: PartialCall | None = None  # a call that will come again, whole
        self.announced_call = False  # the server has said that the reply holds a call
        self.usage = Usage()
        self.stop: Stop | None = None
        self.replay: dict[str, Any] = {}
        self.closed = False  # the protocol's last event has come
        self.context = 0  # a checksum of the prompt, to which a signature may be bound
        self.think_tags: ThinkTags | None = None  # where the text may start with reasoning
        self._tools = prompt.tools if prompt.may_call else ()
        self._emit = emit
        self._said: list[str] = []
        self._thought: list[str] = []
        self._markup: list[str] = []  # all from the first `MARKUP` on, which may be calls
        self._held = ""  # the end of the text, while it could be the start of `MARKUP`
        self._backticks = 0
        self._size = 0

    @property
    def is_begun(self) -> bool:
        """Whether some of it has been published."""
        return bool(self._said or self._thought)

    def flush(self, *, is_last: bool = False) -> None:
        thought, text = self._drain(self.reasoning), self._drain(self.text)
        if self.think_tags:
            tagged, text = self.think_tags.split(text, is_last=is_last)
            thought += tagged
        self._think(thought)
        text, self._held = self._held + text, ""
        if self._markup:
            self._markup.append(text)
        else:
            self._say(self._hold_markup(text) if self._tools else text)
        call = self.unsettled or (self.calls[-1] if self.calls else None)
        if call and (fresh := call.arguments[call.counted :]):
            call.counted += len(fresh)
            call.size += sum(map(len, fresh))
            self._emit(Calling(self.id, mend(call.name), call.size))

    def finish(self, model: str) -> AssistantMessage:
        self.flush(is_last=True)
        if self.think_tags and self.think_tags.found:
            self.replay["think_tags"] = True
        self._think(mend("".join(self.reasoning)))
        rest = mend("".join([*self._markup, self._held, *self.text]))
        if self._markup and not self.calls:
            from wave_code.providers.text_calls import calls_in

            rest, self.calls = calls_in(rest, self._tools)
        if self.announced_call and self._tools and not self.calls and self.stop == "end":
            # The text would pass for a final answer, although the work is not done.
            raise ModelError("The server announced a tool call, but sent none.", "transient")
        self._say(rest)
        calls: dict[str, ToolCall] = {}
        for call in self.calls:
            # Nine letters and digits suit every vendor.
            id = mend(call.id) if call.id and call.id not in calls else os.urandom(5).hex()[:9]
            arguments = mend("".join(call.arguments)).strip() or "{}"
            calls[id] = ToolCall(id, mend(call.name) or "unnamed", arguments, call.replay)
        return AssistantMessage(
            text="".join(self._said),
            calls=tuple(calls.values()),
            reasoning="".join(self._thought),
            stop=self.stop or "end",
            model=model,
            usage=self.usage,
            replay=self.replay,
            id=self.id,
        )

    def _drain(self, pieces: list[str]) -> str:
        text = "".join(pieces)
        pieces.clear()
        self._size += len(text)
        if self._size > MAX_CHARACTERS:
            raise ModelError(f"The model's reply passed {MAX_CHARACTERS:,} characters.")
        if "\ud800" <= text[-1:] <= "\udbff":  # its other half is in the next delta
            pieces.append(text[-1])
            text = text[:-1]
        return mend(text)

    def _hold_markup(self, text: str) -> str:
        """Return the part that is surely prose. Markup between backticks is only being quoted."""
        start = 0
        while (found := text.find(MARKUP, start)) >= 0:
            self._backticks += text.count("`", start, found)
            if self._backticks % 2 == 0:
                self._markup.append(text[found:])
                return text[:found]
            start = found + 1
        self._backticks += text.count("`", start)
        last = text.rfind("<", -len(MARKUP))
        if last >= 0 and MARKUP.startswith(text[last:]):
            self._held = text[last:]
            return text[:last]
        return text

    def _say(self, text: str) -> None:
        if text:
            self._said.append(text)
            self._emit(TextDelta(self.id, text))

    def _think(self, text: str) -> None:
        if text:
            self._thought.append(text)
            self._emit(ReasoningDelta(self.id, text))
