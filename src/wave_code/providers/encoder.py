"""What the three protocols share in building a request, whose history is encoded only once."""

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec.structs import replace

from wave_code.config.models import Endpoint
from wave_code.protocol.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolResult,
    UserMessage,
)
from wave_code.protocol.model import Prompt, ToolSpec
from wave_code.protocol.text import json_object
from wave_code.providers.codec import Json, encode
from wave_code.providers.partial_reply import PartialReply
from wave_code.providers.reader import ResponseReader
from wave_code.providers.request_images import RequestImages

if TYPE_CHECKING:
    from wave_code.providers.failures import Rejection

Input = UserMessage | ToolResult

CACHED = {"cache_control": {"type": "ephemeral"}}
CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
USUAL_CAP, LARGEST_CAP = 32_000, 128_000  # tokens of one reply


class RequestEncoder(ABC):
    """One conversation in one protocol. It learns from the server what not to send."""

    route: ClassVar[str]
    history_field: ClassVar[str] = "messages"
    default_cap: ClassVar[int | None] = None  # for a protocol that demands one
    # Fields to do without, each with a pattern for the server's objection to it.
    optional: ClassVar[dict[str, str]]
    forbid_calls: ClassVar[Any] = "none"
    forbidding_spoils_cache: ClassVar[bool] = False

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self.host, self.maker = endpoint, endpoint.host, endpoint.maker
        self.images = RequestImages(endpoint)
        self.options = endpoint.options
        self.cap_field = "max_tokens"
        self.cap = endpoint.max_output or self.default_cap
        self._ceiling = endpoint.max_output or LARGEST_CAP  # the cap is never raised past this
        self._squeezed_cap: int | None = None  # while the context is nearly full
        self.fields: Json = {"model": endpoint.model, "stream": True} | self.own_fields()
        self.distrusted: set[str] = set()  # replies whose signed reasoning was rejected
        self.needs_reasoning = self.maker.needs_reasoning
        self._strict_schemas = self.maker.strict_schemas
        self.forget()

    @abstractmethod
    def own_fields(self) -> Json: ...

    @abstractmethod
    def tool(self, tool: ToolSpec) -> Json: ...

    @abstractmethod
    def system(self, text: str) -> tuple[Json, list[Json]]:
        """Return the system prompt as fields of the request, or as its first messages."""

    @abstractmethod
    def inputs(self, messages: Sequence[Input]) -> list[Json]:
        """Encode all that comes between two replies."""

    @abstractmethod
    def reply(self, message: AssistantMessage) -> list[Json]: ...

    @abstractmethod
    def reader(self, partial: PartialReply) -> ResponseReader: ...

    def url(self, base_url: str, route: str) -> str:
        root, mark, query = base_url.partition("?")
        return f"{root}{route}{mark}{query}"

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def all_headers(self, key: str) -> dict[str, str]:
        custom = {name.lower(): value for name, value in self.endpoint.headers.items()}
        return {"content-type": "application/json"} | self.headers(key) | custom

    def mark(self, parts: list[bytes]) -> None:
        """Show the provider how far to cache."""
        return

    def is_own(self, message: AssistantMessage) -> bool:
        return message.model == self.endpoint.name and message.id not in self.distrusted

    def has_same_prefix(self, message: AssistantMessage) -> bool:
        """Tell whether all that is encoded so far is just what the model saw before this reply."""
        signed_over = message.replay.get("context", self.checksum)
        return not message.prefix_changed and bool(signed_over == self.checksum)

    def forget(self) -> None:
        """Encode everything anew at the next request."""
        self._head: tuple[str, list[ToolSpec]] | None = None
        self._head_fields = b""
        self._seen: list[Message] = []
        self._parts: list[bytes] = []
        self._used_ids: set[str] = set()
        self.ids: dict[str, str] = {}  # what the latest reply's calls are called in requests
        self.checksum = 0  # of all that is encoded so far

    def body(self, prompt: Prompt, *, forbid_calls: bool) -> tuple[bytes, int]:
        """Return the request, and a checksum of what the model is shown."""
        messages, head = list(prompt.messages), (prompt.system, list(prompt.tools))
        if head != self._head or messages[: len(self._seen)] != self._seen:
            if self._head is not None:  # the history has changed, so it may have shrunk
                self._squeezed_cap = None
            self._begin(*head)
        # What follows the last reply may yet grow, so it is not kept.
        tail: list[bytes] = []
        waiting: list[Message] = []
        for is_reply, run in groupby(messages[len(self._seen) :], _is_reply):
            group: list[Any] = list(run)
            if not is_reply:
                tail, waiting = [encode(item) for item in self.inputs(group)], group
                continue
            self._keep(tail)
            for message in group:
                self._name_calls(message)
                self._keep([encode(item) for item in self.reply(message)])
            self._seen += waiting + group
            tail = []
        parts = self._parts + tail
        self.mark(parts)
        fields = dict(self.fields)
        if cap := self._squeezed_cap or self.cap:
            fields[self.cap_field] = cap
        if "prompt_cache_key" in fields:
            fields["prompt_cache_key"] = prompt.cache_key[-64:] or "wave"
        fields = _merged(fields, self.options)
        if forbid_calls and prompt.tools:
            fields["tool_choice"] = self.forbid_calls
        start = b'%s%s,"%s":[' % (
            encode(fields)[:-1],
            self._head_fields,
            self.history_field.encode(),
        )
        parts = parts or [b""]
        parts[0] = start + parts[0]
        parts[-1] += b"]}"
        return b",".join(parts), zlib.crc32(b"".join(tail), self.checksum)

    def call_id(self, result: ToolResult) -> str:
        return self.ids.get(result.call_id, result.call_id)

    def accepts_id(self, id: str, message: AssistantMessage) -> bool:
        plain = id.isascii() and id.replace("_", "").replace("-", "").isalnum()
        return plain and len(id) <= 40 and id not in self._used_ids

    def content(self, message: Input) -> tuple[str, list[tuple[str, str]]]:
        """Return its text, and the media type and data of each image that the model can see."""
        lines, images = [message.text], []
        for form in map(self.images.form, message.images):
            if isinstance(form, str):
                lines.append(form)
            else:
                images.append((form.media_type, form.data))
        return "\n".join(lines), images

    def raise_cap(self, used: int) -> bool:
        """Allow more after a reply was cut off at `used` tokens. Returns whether that changed."""
        now = max(self.cap or 0, used)
        more = min(max(2 * now, USUAL_CAP), self._ceiling)
        if more <= now or self._squeezed_cap or self._is_cap_in_options():
            return False
        self.cap = more
        return True

    def adapt_headers(self, error: "Rejection") -> bool:
        """Change how the key is sent, if that is what a 401 objects to."""
        return False

    def adapt(self, error: "Rejection", prompt: Prompt) -> str | None:
        """Change what the server objects to, each thing once.

        Returns None if there is nothing to change, or else what to tell the user, if anything.
        """
        words = error.words
        if self._adapt_cap(error):
            return ""
        if error.kind == "overflow" or error.status == 402:
            return None
        replies = [m for m in prompt.messages if isinstance(m, AssistantMessage)]
        if re.search(
            "signature|encrypted|thinking.{0,30}block|type .reasoning|item with id", words
        ):
            signed = {m.id for m in replies if m.replay or any(call.replay for call in m.calls)}
            if signed - self.distrusted:
                self.distrusted |= signed
                self.forget()
                return ""
        for name, objection in self.optional.items():
            if name in self.fields and name not in self.options and re.search(objection, words):
                del self.fields[name]
                lost = re.search("reasoning|thinking", name) and self.endpoint.effort
                return f"{self.endpoint.name} does not take --effort {lost}." if lost else ""
        about_schemas = re.search(r"schema|function_declarations|function\.parameters", words)
        if about_schemas and prompt.tools and not self._strict_schemas:
            self._strict_schemas = True
            self.forget()
            return ""
        return None

    def _is_cap_in_options(self) -> bool:
        return not self.options.keys().isdisjoint(CAP_FIELDS)

    def _adapt_cap(self, error: "Rejection") -> bool:
        if self._is_cap_in_options():
            return False
        cap, words = self._squeezed_cap or self.cap, error.words
        if error.kind == "overflow":
            return self._squeeze_cap(error)
        if not re.search(r"max_(\w+_)?tokens|maxoutputtokens", words):
            return False
        if error.status == 402:
            # OpenRouter wants credit for the longest reply. A lower cap lasts for more steps.
            affordable = re.search(r"can only afford (\d{1,9})", words)
            limits = [int(affordable[1]) * 3 // 4] if affordable else []
        else:
            limits = [int(number) for number in re.findall(r"\b\d{4,6}\b(?!-)", words)]
        if limits := [limit for limit in limits if 1024 <= limit < (cap or LARGEST_CAP + 1)]:
            self.cap = self._ceiling = max(limits)
            self._squeezed_cap = None
        elif error.status == 402:
            return False
        elif cap is None:  # this server demands one
            self.cap = min(self._ceiling, USUAL_CAP) or None
            return self.cap is not None
        elif self.cap_field == "max_tokens" and "max_completion_tokens" in words:
            self.cap_field = "max_completion_tokens"
        elif self.cap != self.default_cap:
            self.cap, self._ceiling = self.default_cap, self.default_cap or 0
        else:
            return False
        return True

    def _squeeze_cap(self, error: "Rejection") -> bool:
        """Keep less room for the reply, if the prompt itself fits well enough."""
        # Without a cap, some servers set aside their own default.
        cap = self._squeezed_cap or self.cap or LARGEST_CAP
        used = error.prompt_tokens(cap)
        room, least = error.window - used, min(4096, error.window // 8)
        if not (used and 0 < least <= room < cap):
            return False
        self._squeezed_cap = max(least, room // 2)
        return True

    def _begin(self, system: str, tools: list[ToolSpec]) -> None:
        self.forget()
        self._head = (system, tools)
        fields, first = self.system(system) if system else ({}, [])
        if tools and self._strict_schemas:
            from wave_code.providers.schemas import strict_schema

            tools = [replace(tool, parameters=strict_schema(tool.parameters)) for tool in tools]
        if tools:
            fields["tools"] = [self.tool(tool) for tool in tools]
        self._head_fields = b"," + encode(fields)[1:-1] if fields else b""
        self.checksum = zlib.crc32(self._head_fields)
        self._keep([encode(item) for item in first])

    def _keep(self, parts: list[bytes]) -> None:
        self._parts += parts
        for part in parts:
            self.checksum = zlib.crc32(part, self.checksum)

    def _name_calls(self, message: AssistantMessage) -> None:
        """Give the calls ids that this vendor accepts.

        Another vendor's ids may not suit this one. Their stand-ins are the same every time.
        """
        self.ids = {}
        for number, call in enumerate(message.calls):
            id = call.id
            if not self.accepts_id(id, message):
                id = f"c{zlib.crc32(f'{message.id} {number}'.encode()):08x}"
            self.ids[call.id] = id
            self._used_ids.add(id)


def cached(message: bytes) -> bytes:
    """Return the encoded message with a cache mark on the last block of its content."""
    return b"%s,%s]}" % (message.removesuffix(b"}]}"), encode(CACHED)[1:])


def valid_name(call: ToolCall) -> str:
    """Return a call's name in a form that every vendor accepts.

    A model may make up any name, and servers that check old names would reject it for ever.
    """
    return re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64])


def valid_arguments(call: ToolCall) -> str:
    """Return a call's arguments as valid JSON.

    Some servers parse old arguments, and would reject broken ones for ever.
    """
    return "{}" if json_object(call.arguments) is None else call.arguments


def in_order(
    layout: list[Json], message: AssistantMessage
) -> list[tuple[Json, str | ToolCall | None]]:
    """Return a reply's blocks as they came, or none if it said nothing.

    A slot of the layout stands for a `length` of text or for a `call`, and comes paired with it.
    Any other slot is the block itself.
    """
    text, calls = message.text, list(message.calls)
    if not (text.strip() or calls):
        return []
    blocks: list[tuple[Json, str | ToolCall | None]] = []
    for slot in layout:
        if "length" in slot:
            blocks.append((slot, text[: slot["length"]]))
            text = text[slot["length"] :]
        elif "call" not in slot:
            blocks.append((slot, None))
        elif calls:
            blocks.append((slot, calls.pop(0)))
    blocks += [({}, text), *(({}, call) for call in calls)]
    return [(slot, value) for slot, value in blocks if not isinstance(value, str) or value.strip()]


def _is_reply(message: Message) -> bool:
    return isinstance(message, AssistantMessage)


def _merged(fields: Json, options: Json) -> Json:
    merged = dict(fields)
    if "max_tokens" in options or "max_completion_tokens" in options:  # two names for one thing
        merged.pop("max_completion_tokens", None)
        merged.pop("max_tokens", None)
    for name, value in options.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(merged.get(name), dict) and "type" not in value:
            merged[name] = _merged(merged[name], value)
        else:
            merged[name] = value
    return merged
