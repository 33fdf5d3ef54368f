"""OpenAI's Chat Completions, and the many dialects of it."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from wave_code.config.models import Endpoint
from wave_code.config.presets import UNKNOWN
from wave_code.protocol.messages import AssistantMessage, ToolCall, ToolResult, Usage
from wave_code.protocol.model import Prompt, ToolSpec
from wave_code.protocol.text import json_object, json_text
from wave_code.providers.codec import Json, amount
from wave_code.providers.encoder import (
    CACHED,
    Input,
    RequestEncoder,
    cached,
    valid_arguments,
    valid_name,
)
from wave_code.providers.partial_reply import PartialCall, PartialReply
from wave_code.providers.reader import ResponseReader, refusal, rejection, stop_for
from wave_code.providers.think_tags import CLOSE, OPEN, ThinkTags

if TYPE_CHECKING:
    from wave_code.providers.failures import Rejection

# Ollama and Gemini object in the words of their own APIs, which they translate the field into.
_NO_EFFORT = (
    "reasoning_effort|reasoning value|think value|support thinking|thinking level|only works in"
)
_SIGNED = ("reasoning_details", "thinking_blocks", "extra_content")
_INPUT_ROLES = (b'{"role":"user"', b'{"role":"tool"')


class Chat(RequestEncoder):
    route = "/chat/completions"
    optional = {
        "stream_options": "stream_options",
        "prompt_cache_key": "prompt_cache_key",
        "enable_thinking": "enable_thinking",
        "thinking": r"thinking(?!.*reasoning_content)",
        "reasoning_effort": _NO_EFFORT,
    }

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self.cap_field = (self.maker if self.host is UNKNOWN else self.host).cap_field
        self._echoes = True  # reasoning is sent back
        self._marks = endpoint.prompt_caching

    def own_fields(self) -> Json:
        fields: Json = {"stream_options": {"include_usage": True}}
        if self.maker.takes_cache_key or self.host.takes_cache_key:
            fields["prompt_cache_key"] = ""  # filled in for each request
        if (effort := self.endpoint.effort) == "none" and self.host.no_thinking:
            fields |= self.host.no_thinking
        elif effort:
            fields["reasoning_effort"] = effort
        return fields

    def forget(self) -> None:
        super().forget()
        self._pads = self.needs_reasoning  # a reply without reasoning gets an empty field

    def tool(self, tool: ToolSpec) -> Json:
        return {"type": "function", "function": tool}

    def system(self, text: str) -> tuple[Json, list[Json]]:
        content = [{"type": "text", "text": text} | CACHED] if self._marks else text
        return {}, [{"role": "system", "content": content}]

    def inputs(self, messages: Sequence[Input]) -> list[Json]:
        results, others = [], []
        for message in messages:
            text, images = self.content(message)
            if isinstance(message, ToolResult):
                id = self.call_id(message)
                content = self._parts_of(text or "(no output)", [])
                results.append({"role": "tool", "tool_call_id": id, "content": content})
                if not images:
                    continue
                text = f"From {message.name} ({id}):"  # a result itself can hold only text
            others.append({"role": "user", "content": self._parts_of(text, images)})
        return results + others

    def reply(self, message: AssistantMessage) -> list[Json]:
        if not (message.text.strip() or message.calls):
            return []
        item: Json = {"role": "assistant"}
        if message.text.strip():
            item["content"] = message.text
        replay = message.replay if self.is_own(message) else {}
        if replay.get("think_tags"):  # MiniMax needs them back, and other servers strip them
            item["content"] = f"{OPEN}{message.reasoning}{CLOSE}\n\n{message.text}"
        if self.maker.binds_reasoning and not self.has_same_prefix(message):
            replay = {}
        if "field" in replay:
            self._pads = replay["field"] == "reasoning_content"
        if self._echoes:
            if "field" in replay:
                item[replay["field"]] = message.reasoning
            elif self._pads:
                item["reasoning_content"] = message.reasoning
            item |= {key: replay[key] for key in _SIGNED if key in replay}
        if message.calls:
            calls = item["tool_calls"] = [self._call(call, message) for call in message.calls]
            if "reasoning_details" not in item and "extra_content" not in calls[0]:
                calls[0] |= self.maker.unsigned_call
        return [item]

    def reader(self, partial: PartialReply) -> ResponseReader:
        return ChatReader(partial)

    def mark(self, parts: list[bytes]) -> None:
        if not (self._marks and parts and parts[-1].startswith(_INPUT_ROLES)):
            return
        parts[-1] = cached(parts[-1])
        # A server looks back only 20 blocks for its cache, so the last request's end is marked too.
        for index in range(len(parts) - 2, 0, -1):
            if not parts[index].startswith(_INPUT_ROLES):
                if len(parts) - index > 8 and parts[index - 1].startswith(_INPUT_ROLES):
                    parts[index - 1] = cached(parts[index - 1])
                return

    def accepts_id(self, id: str, message: AssistantMessage) -> bool:
        if message.model == self.endpoint.name:
            return True
        if self.maker.call_id_length:
            return len(id) == self.maker.call_id_length and id.isalnum()
        return super().accepts_id(id, message)

    def adapt(self, error: "Rejection", prompt: Prompt) -> str | None:
        if (notice := super().adapt(error, prompt)) is not None or error.kind == "overflow":
            return notice
        if self._marks and "cache_control" in error.words:
            self._marks = False
            self.forget()
            return f"{self.endpoint.name} takes no cache marks, so its prompts may cost more."
        if not re.search(r"reasoning(_content|_details)?\b", error.words):
            return None
        wanted = bool(re.search("missing|must be passed|required", error.words))
        has_replies = any(isinstance(message, AssistantMessage) for message in prompt.messages)
        if not has_replies or self._echoes == self.needs_reasoning == wanted:
            return None
        self._echoes = self.needs_reasoning = wanted
        self.forget()
        return ""

    def _parts_of(self, text: str, images: list[tuple[str, str]]) -> str | list[Json]:
        if not (images or self._marks):
            return text
        urls = [{"url": f"data:{kind};base64,{data}"} for kind, data in images]
        parts: list[Json] = [{"type": "text", "text": text}] if text or not urls else []
        return parts + [{"type": "image_url", "image_url": url} for url in urls]

    def _call(self, call: ToolCall, message: AssistantMessage) -> Json:
        function = {"name": valid_name(call), "arguments": valid_arguments(call)}
        item = {"id": self.ids[call.id], "type": "function", "function": function}
        return item | (call.replay if self.is_own(message) else {})


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None


class _Delta(Struct, gc=False):
    content: str | list[Json] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    thinking_blocks: list[Json] | None = None
    tool_calls: list[_Call] | None = None
    refusal: str | None = None
    extra_content: Json | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    usage: Json | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    error: Any = None


class ChatReader(ResponseReader):
    event_type = _Chunk
    ends_with_done = True

    def __init__(self, partial: PartialReply) -> None:
        super().__init__(partial)
        self._calls: dict[int | None, PartialCall] = {}  # the latest at each index
        self._details: list[Json] = []
        self._thinking_blocks: list[Json] = []
        self._refusal = ""
        partial.think_tags = ThinkTags()

    def take_all(self, events: list[_Chunk]) -> None:
        """Read the events that arrived together.

        Nearly every event is a piece of text and nothing else, so that case comes first.
        """
        append, plain = self.partial.text.append, _Chunk([_Choice(delta := _Delta())])
        for event in events:
            if event.choices and (sent := event.choices[0].delta) and type(sent.content) is str:
                delta.content = sent.content
                if event == plain:
                    append(sent.content)
                    continue
            self.take(event)

    def take(self, event: _Chunk) -> None:
        if event.error:
            raise rejection(event.error)
        usage = event.usage
        if event.choices:
            choice = event.choices[0]
            usage = usage or choice.usage
            if choice.error:
                raise rejection(choice.error)
            if delta := choice.delta or choice.message:
                self._delta(delta)
            if choice.finish_reason and choice.finish_reason != "null":
                self._finish(choice.finish_reason)
        else:
            self.pings += 1
        if usage:
            self.partial.usage = _usage(usage)

    def take_whole(self, body: Json) -> None:
        self.take(msgspec.convert(body, _Chunk))

    def settle(self) -> None:
        if self._details:
            self.partial.replay["reasoning_details"] = _gathered(self._details)
        if blocks := _signed_blocks(self._thinking_blocks):
            self.partial.replay["thinking_blocks"] = blocks
        if self._details or blocks:
            self.partial.replay["context"] = self.partial.context

    def _delta(self, delta: _Delta) -> None:
        partial, content = self.partial, delta.content
        if isinstance(content, str):
            partial.text.append(content)
        elif content:
            _sort_parts(content, partial.text, partial.reasoning)
        if delta.reasoning_content:
            partial.reasoning.append(delta.reasoning_content)
            partial.replay["field"] = "reasoning_content"
        elif delta.reasoning:
            partial.reasoning.append(delta.reasoning)
            partial.replay["field"] = "reasoning"
        if delta.reasoning_details:
            self._details += delta.reasoning_details
        if delta.thinking_blocks:
            self._thinking_blocks += delta.thinking_blocks
        if delta.tool_calls:
            for call in delta.tool_calls:
                self._call(call)
        if delta.extra_content:
            partial.replay["extra_content"] = delta.extra_content
        if delta.refusal:
            self._refusal += delta.refusal

    def _call(self, delta: _Call) -> None:
        function, calls = delta.function or _Function(), self.partial.calls
        piece = function.arguments or ""
        piece = piece if isinstance(piece, str) else json_text(piece)
        call = self._calls.get(delta.index)
        if call and delta.id and call.id and delta.id != call.id:
            call = next((known for known in calls if known.id == delta.id), None)
        elif call is None and calls and not (delta.id or function.name):
            call = calls[-1]
        if call and function.name and piece.startswith("{") and _is_whole(call):
            call = None  # neither id nor index tells these two apart
        if call is None:
            calls.append(call := PartialCall())
        self._calls[delta.index] = call
        call.id = call.id or delta.id or ""
        call.name = call.name or function.name or ""
        call.arguments.append(piece)
        if delta.extra_content:
            call.replay["extra_content"] = delta.extra_content

    def _finish(self, reason: str) -> None:
        if self._refusal:
            raise refusal(self._refusal)
        stop = stop_for(reason)
        if reason.lower() in ("tool_calls", "function_call", "tool_use"):
            self.partial.announced_call = True
        self.partial.stop = "length" if self.partial.stop == "length" else stop


def _is_whole(call: PartialCall) -> bool:
    return json_object("".join(call.arguments)) is not None


def _sort_parts(parts: list[Json], text: list[str], reasoning: list[str]) -> None:
    for part in parts:
        thinking = part.get("thinking") or ""
        if isinstance(thinking, list):
            _sort_parts(thinking, reasoning, reasoning)
        else:
            reasoning.append(thinking)
        text.append(part.get("text") or "")


def _gathered(pieces: list[Json]) -> list[Json]:
    """Join pieces of reasoning.

    Readable reasoning comes a few words at a time, and must go back as whole blocks.
    """
    details: list[Json] = []
    for (kind, _), group in groupby(pieces, lambda p: (p.get("type", ""), p.get("index"))):
        run = list(group)
        if key := {"reasoning.text": "text", "reasoning.summary": "summary"}.get(kind):
            fields = {name: value for piece in run for name, value in piece.items() if value}
            run = [run[0] | fields | {key: "".join(piece.get(key) or "" for piece in run)}]
        details += run
    return details


def _signed_blocks(pieces: list[Json]) -> list[Json]:
    """Join the pieces of Claude's thinking, as LiteLLM streams them. A signature ends a block."""
    blocks, text = [], ""
    for piece in pieces:
        words = piece.get("thinking") or ""
        if piece.get("type") == "redacted_thinking":
            blocks.append({"type": "redacted_thinking", "data": piece.get("data")})
        elif signature := piece.get("signature"):
            # Some versions repeat the whole text beside the signature.
            whole = words if words.startswith(text) else text + words
            blocks.append({"type": "thinking", "thinking": whole, "signature": signature})
            text = ""
        else:
            text += words
    return blocks


def _usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    read = (
        details.get("cached_tokens")
        or usage.get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens")
        or usage.get("cache_read_input_tokens")
    )
    written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    read, written = int(read or 0), int(written or 0)
    prompt, completion, total = (
        int(usage.get(f"{name}_tokens") or 0) for name in ("prompt", "completion", "total")
    )
    if read + written > prompt:  # this gateway counts as Anthropic does, without the cache
        prompt += read + written
    if prompt:  # Gemini counts its thinking in the total alone
        completion = max(completion, total - prompt)
    cost = amount(usage.get("cost"))
    if cost is not None and usage.get("is_byok"):  # `cost` is then only OpenRouter's own fee
        cost += amount((usage.get("cost_details") or {}).get("upstream_inference_cost")) or 0
    return Usage(prompt, completion, read, written, cost)
