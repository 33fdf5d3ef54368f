"""OpenAI's Responses API, with nothing stored on the server."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wave_code.config.models import Endpoint
from wave_code.protocol.errors import ModelError
from wave_code.protocol.messages import AssistantMessage, ToolCall, ToolResult, Usage
from wave_code.protocol.model import Prompt, ToolSpec
from wave_code.providers.codec import Json, amount
from wave_code.providers.encoder import (
    CAP_FIELDS,
    Input,
    RequestEncoder,
    in_order,
    valid_arguments,
    valid_name,
)
from wave_code.providers.partial_reply import PartialCall, PartialReply
from wave_code.providers.reader import ResponseReader, refusal, rejection, stop_for

if TYPE_CHECKING:
    from wave_code.providers.failures import Rejection

_REASONING_FIELDS = ("id", "encrypted_content", "content")


class Responses(RequestEncoder):
    route = "/responses"
    history_field = "input"
    optional = {
        "prompt_cache_key": "prompt_cache_key",
        "include": "['\"]include|encrypted.content is not supported",
        "reasoning": r"reasoning[._]effort|\"param\":\"reasoning",
    }

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self.cap_field = "max_output_tokens"
        # A model's options may have been written when it was reached through Chat Completions.
        self.options = {
            self.cap_field if name in CAP_FIELDS else name: value
            for name, value in endpoint.options.items()
            if name != "stream_options"
        }
        if effort := self.options.pop("reasoning_effort", None):
            self.options.setdefault("reasoning", {"effort": effort})

    def own_fields(self) -> Json:
        fields = {
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": "",  # filled in for each request
        }
        if effort := self.endpoint.effort:
            fields["reasoning"] = {"effort": effort, "summary": "auto"}
        return fields

    def tool(self, tool: ToolSpec) -> Json:
        # Strict, the default here, would make every optional parameter a required one.
        named = {"type": "function", "name": tool.name, "description": tool.description}
        return named | {"parameters": tool.parameters, "strict": False}

    def system(self, text: str) -> tuple[Json, list[Json]]:
        return {"instructions": text}, []

    def inputs(self, messages: Sequence[Input]) -> list[Json]:
        results, others = [], []
        for message in messages:
            text, images = self.content(message)
            parts = [{"type": "input_text", "text": text}] + [
                {"type": "input_image", "image_url": f"data:{kind};base64,{data}", "detail": "auto"}
                for kind, data in images
            ]
            if isinstance(message, ToolResult):
                result = {"type": "function_call_output", "call_id": self.call_id(message)}
                results.append(result | {"output": parts if images else text})
            else:
                others.append({"type": "message", "role": "user", "content": parts})
        return results + others

    def reply(self, message: AssistantMessage) -> list[Json]:
        """Return the items as they came, if the reply holds reasoning of this model.

        The server pairs reasoning with the item after it by their ids. Without the reasoning
        those ids would be errors, so they are left out too.
        """
        layout = message.replay.get("items", []) if self.is_own(message) else []
        if self.maker.binds_reasoning and not self.has_same_prefix(message):
            layout = []
        has_ids = any(slot.get("type") == "reasoning" and "id" in slot for slot in layout)
        items: list[Json] = []
        for slot, value in in_order(layout, message):
            known = {"id": slot["id"], "status": "completed"} if has_ids and slot.get("id") else {}
            if isinstance(value, ToolCall):
                named = {"type": "function_call", "call_id": self.ids[value.id]}
                called = {"name": valid_name(value), "arguments": valid_arguments(value)}
                items.append(named | called | known)
            elif value is None:
                items.append(slot)
            else:
                parts = [{"type": "output_text", "text": value, "annotations": []}]
                said = {
                    "type": "message",
                    "role": "assistant",
                    "content": parts if known else value,
                }
                items.append(said | known | ({"phase": slot["phase"]} if slot.get("phase") else {}))
        while items and items[-1]["type"] == "reasoning":  # rejected unless something follows it
            items.pop()
        return items

    def reader(self, partial: PartialReply) -> ResponseReader:
        return ResponsesReader(partial)

    def adapt(self, error: "Rejection", prompt: Prompt) -> str | None:
        # Only verified organisations are shown summaries.
        if "summar" in error.words and self.fields.get("reasoning", {}).pop("summary", None):
            return ""
        return super().adapt(error, prompt)


class ResponsesReader(ResponseReader):
    def __init__(self, partial: PartialReply) -> None:
        super().__init__(partial)
        self._layout: list[Json] = []
        self._finished: set[str] = set()
        self._streamed = False  # text has come since the last message was finished

    def take(self, event: Json) -> None:
        partial = self.partial
        match event.get("type"):
            case "response.output_text.delta":
                partial.text.append(event["delta"])
                self._streamed = True
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                partial.reasoning.append(event["delta"])
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                partial.reasoning.append("\n\n")
            case "response.output_item.added" if event["item"].get("type") == "function_call":
                partial.unsettled = PartialCall(name=event["item"].get("name") or "")
                partial.announced_call = True
            case "response.function_call_arguments.delta" if partial.unsettled:
                partial.unsettled.arguments.append(event["delta"])
            case "response.output_item.done":  # unlike `added`, it has the item whole
                self._item(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self.take_whole(event["response"] | {"status": kind.removeprefix("response.")})
            case "error":
                raise rejection(event.get("error") or event)
            case None if "error" in event:
                raise rejection(event["error"])
            case None:
                raise ModelError("The server does not speak the responses protocol.", "account")
            case "ping" | "keepalive" | "response.in_progress":
                self.pings += 1

    def take_whole(self, body: Json) -> None:
        partial, status = self.partial, body.get("status")
        if body.get("error") or status == "failed":
            raise rejection(body.get("error") or "The response failed.")
        if status not in ("completed", "incomplete"):
            return
        for item in (body.get("output") or [])[len(self._layout) :]:
            if item.get("id") not in self._finished:
                self._item(item)
        reason = (body.get("incomplete_details") or {}).get("reason") or "incomplete"
        partial.stop = stop_for(reason, unknown=None) if status == "incomplete" else "end"
        partial.closed = True
        if any(slot.get("type") or slot.get("phase") for slot in self._layout):
            items = [slot for slot in self._layout if slot]
            partial.replay = {"items": items, "context": partial.context}
        usage = body.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        counts = [usage.get("input_tokens"), usage.get("output_tokens")]
        counts += [details.get("cached_tokens"), details.get("cache_write_tokens")]
        prompt, output, read, written = (int(count or 0) for count in counts)
        partial.usage = Usage(prompt, output, read, written, amount(usage.get("cost")))

    def _item(self, item: Json) -> None:
        self._finished.add(item.get("id") or "")
        slot: Json = {}
        if item["type"] == "function_call":
            call = PartialCall(
                item.get("call_id") or "", item["name"], [item.get("arguments") or ""]
            )
            self.partial.calls.append(call)
            slot = {"call": True, "id": item.get("id")}
        elif item["type"] == "message":
            parts = item.get("content") or []
            if refused := "".join(part.get("refusal") or "" for part in parts):
                raise refusal(refused)
            text = "".join(part.get("text") or "" for part in parts)
            self.partial.text.append("" if self._streamed else text)
            self._streamed = False
            slot = {"length": len(text), "phase": item.get("phase"), "id": item.get("id")}
        elif item["type"] == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            kept = {key: item[key] for key in _REASONING_FIELDS if item.get(key)}
            slot = {"type": "reasoning", "summary": item.get("summary") or [], **kept}
        self._layout.append(slot)
