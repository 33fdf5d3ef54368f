"""What the three protocols share in reading a response."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import msgspec

from wave_code.protocol.errors import ModelError
from wave_code.protocol.messages import AssistantMessage, Stop
from wave_code.protocol.text import json_fault, json_object
from wave_code.providers.codec import Events, Json, encode
from wave_code.providers.partial_reply import PartialReply


class ResponseReader(ABC):
    """Reads one response into a `PartialReply`."""

    event_type: ClassVar[type] = dict
    # Some gateways add `[DONE]` to any stream, but only one protocol ends a reply with it.
    ends_with_done: ClassVar[bool] = False

    def __init__(self, partial: PartialReply) -> None:
        self.partial = partial
        self.events: Events[Any] = Events(self.event_type, self.take_all)
        self.pings = 0  # events that only keep the connection alive

    def feed(self, data: bytes) -> None:
        """Publish what these bytes complete. No bytes at all mark the end."""
        with _well_formed():
            if data:
                self.events.feed(data)
            elif body := self.events.close().decode(errors="replace").strip():
                if (whole := json_object(body)) is not None:
                    self.take_whole(whole)
                if not self.partial.stop:
                    raise _not_a_reply(body)
            self.partial.flush()

    def finish(self, model: str) -> AssistantMessage:
        with _well_formed():
            self.settle()
            # This is stored, so it may not hold half of a surrogate pair.
            self.partial.replay = msgspec.json.decode(encode(self.partial.replay))
            return self.partial.finish(model)

    def settle(self) -> None:
        """Put into the reply what could wait for the end."""
        return

    def take_all(self, events: list[Any]) -> None:
        for event in events:
            self.take(event)

    @abstractmethod
    def take(self, event: Any) -> None: ...

    @abstractmethod
    def take_whole(self, body: Json) -> None:
        """Read the reply of a server that answers in one piece although it was asked to stream."""


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RecursionError,
        OverflowError,
    ) as error:
        raise ModelError(
            f"The model's reply is malformed: {json_fault(error)}", "transient"
        ) from None


def rejection(error: Any) -> ModelError:
    from wave_code.providers.failures import Rejection

    return Rejection.within_stream(error)


def _not_a_reply(body: str) -> ModelError:
    from wave_code.providers.failures import readable

    said = readable(body[:100_000])
    return ModelError(f"This is not a model's reply; check the base URL: {said}", "account")


def refusal(reason: str) -> ModelError:
    return ModelError(f"The provider withheld the reply ({reason}).")


def stop_for(reason: str, unknown: Stop | None = "end") -> Stop:
    """Translate any vendor's reason for stopping. Raises `ModelError` if the reply is void."""
    reason = reason.lower()
    if reason in ("length", "max_tokens", "max_output_tokens", "model_length"):
        return "length"
    if reason == "pause_turn":
        return "pause"
    if reason == "model_context_window_exceeded":
        raise ModelError("The reply ran out of context.", "overflow")
    if reason.startswith(("content_filter", "refusal", "sensitive", "safety", "recitation")):
        raise refusal(reason)
    broken = ("error", "insufficient_system", "abort", "malformed", "failed")
    if unknown is None or any(word in reason for word in broken):
        raise ModelError(f"The provider broke off the reply ({reason}).", "transient")
    return unknown
