"""Anthropic's Messages API."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from wave_code.config.models import Endpoint
from wave_code.protocol.errors import ModelError
from wave_code.protocol.messages import AssistantMessage, ToolCall, ToolResult, Usage
from wave_code.protocol.model import Prompt, ToolSpec
from wave_code.protocol.text import json_object, json_text
from wave_code.providers.codec import Json, amount
from wave_code.providers.encoder import (
    CACHED,
    USUAL_CAP,
    Input,
    RequestEncoder,
    cached,
    in_order,
    valid_name,
)
from wave_code.providers.partial_reply import PartialCall, PartialReply
from wave_code.providers.reader import ResponseReader, refusal, rejection, stop_for

if TYPE_CHECKING:
    from wave_code.providers.failures import Rejection

# Tokens of thinking, for the models that are older than adaptive thinking.
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}


class Anthropic(RequestEncoder):
    route = "/messages"
    default_cap = USUAL_CAP
    optional = {"thinking": "thinking(?!.*(passed|block))"}
    forbid_calls = {"type": "none"}
    forbidding_spoils_cache = True

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._sends_api_key, self._sends_bearer = True, self.host.bearer_with_api_key

    def own_fields(self) -> Json:
        fields: Json = {}
        hides_notes = self.maker.notes_in_thinking
        if (effort := self.endpoint.effort) == "none":
            fields["thinking"] = {"type": "disabled"}
        elif effort:
            fields["thinking"] = {"type": "adaptive", "display": "summarized"}
            fields["output_config"] = {"effort": "low" if effort == "minimal" else effort}
        elif hides_notes and re.search(hides_notes, self.endpoint.model.lower()):
            fields["thinking"] = {"type": "adaptive", "display": "summarized"}
        return fields

    def url(self, base_url: str, route: str) -> str:
        # Anthropic's own clients take the address without its version.
        versioned = re.search(r"/v\d+$", base_url.partition("?")[0])
        return super().url(base_url, route if versioned else f"/v1{route}")

    def headers(self, key: str) -> dict[str, str]:
        """Return the request's headers.

        Gateways read one header or the other, so an unknown server gets the key in both.
        """
        headers = super().headers(key) if self._sends_bearer else {}
        if key and self._sends_api_key:
            headers["x-api-key"] = key
        return headers | {"anthropic-version": "2023-06-01"}

    def adapt_headers(self, error: "Rejection") -> bool:
        if self._sends_api_key and re.search("both.{0,40}x-api-key", error.words):
            has_own_bearer = "authorization" in map(str.lower, self.endpoint.headers)
            if has_own_bearer or self._sends_bearer:
                self._sends_api_key, self._sends_bearer = not has_own_bearer, False
                return True
        if self._sends_api_key and not self._sends_bearer and "missing bearer" in error.words:
            self._sends_api_key, self._sends_bearer = False, True
            return True
        return False

    def tool(self, tool: ToolSpec) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def system(self, text: str) -> tuple[Json, list[Json]]:
        return {"system": [{"type": "text", "text": text} | CACHED]}, []

    def inputs(self, messages: Sequence[Input]) -> list[Json]:
        results, others = [], []
        for message in messages:
            text, images = self.content(message)
            blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
            for kind, data in images:
                source = {"type": "base64", "media_type": kind, "data": data}
                blocks.append({"type": "image", "source": source})
            if not isinstance(message, ToolResult):
                others += blocks
                continue
            result: Json = {"type": "tool_result", "tool_use_id": self.call_id(message)}
            if message.is_error:
                # A failed result must hold text, and only text, so its images follow it.
                result |= {"content": text if text.strip() else "It failed.", "is_error": True}
                others += [block for block in blocks if block["type"] == "image"]
            else:
                result["content"] = blocks if images else text
            results.append(result)
        return [{"role": "user", "content": results + others}] if results or others else []

    def reply(self, message: AssistantMessage) -> list[Json]:
        layout = message.replay.get("blocks", []) if self.is_own(message) else []
        # A signature may be bound to all that came before it.
        if not (self.has_same_prefix(message) or self.needs_reasoning):
            layout = []
        blocks = []
        for slot, value in in_order(layout, message):
            if isinstance(value, ToolCall):
                named = {"type": "tool_use", "id": self.ids[value.id], "name": valid_name(value)}
                blocks.append(named | {"input": json_object(value.arguments) or {}})
            else:
                blocks.append(slot if value is None else {"type": "text", "text": value})
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def reader(self, partial: PartialReply) -> ResponseReader:
        return AnthropicReader(partial)

    def mark(self, parts: list[bytes]) -> None:
        # The second mark finds the last request's cache, however many blocks have come since.
        recent = range(len(parts))[:-5:-1]
        for index in [i for i in recent if parts[i].startswith(b'{"role":"user"')][:2]:
            parts[index] = cached(parts[index])

    def adapt(self, error: "Rejection", prompt: Prompt) -> str | None:
        about_effort = re.search("adaptive|effort|output_config", error.words)
        if about_effort and "output_config" in self.fields:
            budget = _BUDGETS.get(self.endpoint.effort or "", 16_000)
            budget = max(1024, min(budget, (self.cap or USUAL_CAP) // 2))
            self.fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
            del self.fields["output_config"]
            return ""
        return super().adapt(error, prompt)


class AnthropicReader(ResponseReader):
    def __init__(self, partial: PartialReply) -> None:
        super().__init__(partial)
        self._blocks: dict[Any, tuple[Json, list[str]]] = {}  # by index, with its pieces so far
        self._counts: Json = {}

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._delta(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                self._stop(event["delta"])
            case "message_stop":
                self._stop({} if self.partial.stop else {"stop_reason": "end_turn"})
                self.partial.closed = True
            case "error" | None if "error" in event:
                raise rejection(event["error"])
            case None:
                raise ModelError("The server does not speak the anthropic protocol.", "account")
            case _:
                self.pings += 1

    def take_whole(self, body: Json) -> None:
        if body.get("error"):
            raise rejection(body["error"])
        for index, block in enumerate(body.get("content", [])):
            self._start(index, block)
        self._count(body.get("usage"))
        self._stop(body)

    def _start(self, index: int, block: Json) -> None:
        pieces: list[str] = []
        self._blocks[index] = (block, pieces)
        if block["type"] == "tool_use":
            self.partial.calls.append(PartialCall(block.get("id") or "", block["name"], pieces))
        else:
            self._delta(index, {key: block.get(key) for key in ("text", "thinking")})

    def _delta(self, index: int, delta: Json) -> None:
        block, pieces = self._blocks[index]
        if piece := delta.get("text"):
            self.partial.text.append(piece)
        elif piece := delta.get("thinking"):
            self.partial.reasoning.append(piece)
        elif signature := delta.get("signature"):
            block["signature"] = (block.get("signature") or "") + signature
        pieces.append(piece or delta.get("partial_json") or "")

    def _count(self, usage: Json | None) -> None:
        self._counts |= {name: count for name, count in (usage or {}).items() if count}
        names = ("input", "output", "cache_read_input", "cache_creation_input")
        fresh, output, read, written = (int(self._counts.get(f"{n}_tokens", 0)) for n in names)
        cost = amount(self._counts.get("cost"))
        self.partial.usage = Usage(fresh + read + written, output, read, written, cost)

    def _stop(self, ending: Json) -> None:
        if not (reason := ending.get("stop_reason")):
            return
        if reason == "refusal" and (details := ending.get("stop_details")):
            told = [details.get("category"), details.get("explanation")]
            raise refusal(": ".join(filter(None, told)) or reason)
        self.partial.stop = stop_for(reason)
        self.partial.announced_call = reason == "tool_use"
        layout: list[Json] = []
        for block, pieces in self._blocks.values():
            text = "".join(pieces)
            match block["type"]:
                case "text":
                    layout.append({"length": len(text)})
                case "tool_use":
                    layout.append({"call": True})
                    if not text and block.get("input"):
                        pieces.append(json_text(block["input"]))
                case "thinking":
                    layout.append({"signature": ""} | block | {"thinking": text})
                case "redacted_thinking":
                    layout.append(block)
        if any("type" in slot for slot in layout):
            self.partial.replay = {"blocks": layout, "context": self.partial.context}
