"""A model call that reads the conversation without joining it."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from wave_code.core.agent import Agent
from wave_code.protocol.entries import Spent
from wave_code.protocol.events import Retrying, TextDelta, Thinking, notice_of
from wave_code.protocol.messages import AssistantMessage, Message, UserMessage
from wave_code.protocol.model import ModelEvent

TAIL = 200


async def side_query(
    agent: Agent,
    question: str,
    purpose: Literal["compact", "aside"],
    history: Sequence[Message] | None = None,
) -> AssistantMessage:
    """Ask the model something outside the conversation.

    The prompt starts as the agent's own does, so that the provider's cache serves it.
    """
    await agent.learn_secrets(question)
    prompt, tail, question = agent.prompt(), "", agent.redact(question)
    messages = [*(prompt.messages if history is None else history), UserMessage(question)]
    # A shortened history has no estimate to hold the server's count against.
    tokens = prompt.tokens if history is None else 0

    def emit(event: ModelEvent) -> None:
        nonlocal tail
        if isinstance(event, Spent):
            agent.shared.spend(event)
        elif notice := notice_of(event):
            agent.emit(notice)
        if isinstance(event, TextDelta) or (isinstance(event, Retrying) and tail):
            tail = (tail + event.text)[-TAIL:] if isinstance(event, TextDelta) else ""
            agent.emit(Thinking(purpose, tail))

    model = agent.connect()
    agent.emit(Thinking(purpose))
    try:
        reply = await model.complete(
            replace(prompt, messages=messages, tokens=tokens, may_call=False), emit
        )
    finally:
        agent.emit(Thinking(purpose, done=True))
    agent.shared.spend(Spent(model.name, reply.usage, purpose))
    return reply
