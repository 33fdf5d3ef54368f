"""Replacing the older part of a conversation with a summary. The log keeps all of it."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from wave_code.core.agent import Agent
from wave_code.core.side_query import side_query
from wave_code.prompts import prompt
from wave_code.protocol.entries import Compacted
from wave_code.protocol.errors import LimitError, ModelError
from wave_code.protocol.events import Notice
from wave_code.protocol.messages import (
    AssistantMessage,
    Message,
    ToolResult,
    UserMessage,
    new_id,
    reminder,
)
from wave_code.protocol.task_list import task_lines
from wave_code.protocol.text import abridged
from wave_code.store.conversation import message_tokens, text_tokens

# Shares of the window.
LATEST_STEPS, EARLIER_REQUESTS, SKILLS, SUMMARY_INPUT = 0.15, 0.2, 0.1, 0.95
MAX_LATEST_TOKENS = 20_000
MAX_FAILURES = 3


async def make_room(agent: Agent, share: float) -> None:
    """Compact a conversation past `share` of the window. Raises only if it cannot be sent."""
    limit, failure = agent.model.context_limit, "Compacting did not free enough."
    if agent.failed_compactions < MAX_FAILURES or agent.prompt().tokens > limit:
        try:
            await compact(agent)
        except ModelError as error:
            if agent.prompt().tokens > limit:
                raise
            agent.emit(Notice(f"Could not compact the conversation: {error}", "error"))
        except LimitError as error:
            failure = str(error)
    tokens = agent.prompt().tokens
    agent.failed_compactions = agent.failed_compactions + 1 if tokens > limit * share else 0
    if tokens > limit:
        raise LimitError(
            f"The conversation takes about {tokens:,} tokens, and the model's limit is {limit:,} "
            f"(WAVE_MAX_INPUT_TOKENS). {failure}"
        )


async def recover(agent: Agent, overflow: ModelError) -> None:
    """Compact after the provider found too long what we thought would fit."""
    try:
        window = min(int(agent.prompt().tokens * 0.8), agent.model.context_limit)
        await compact(agent, window=window)
    except LimitError as error:
        raise ModelError(f"{overflow} {error}", "overflow") from None


async def compact(
    agent: Agent, instructions: str = "", *, window: int | None = None, manual: bool = False
) -> None:
    """Replace the conversation with a summary. If this raises, the conversation is as it was."""
    conversation, hooks = agent.conversation, agent.hooks
    window = window or agent.model.context_limit
    kept = _latest(conversation.context, min(int(window * LATEST_STEPS), MAX_LATEST_TOKENS))
    dropped = conversation.context[: len(conversation.context) - kept]
    prompts = [m.text for m in dropped if isinstance(m, UserMessage) and m.origin == "user"]
    earlier = prompts[1:] or (prompts and conversation.requests)  # which could be shortened
    if not earlier and all(isinstance(message, UserMessage) for message in dropped):
        raise LimitError("There is nothing to compact yet.")

    trigger = "manual" if manual else "auto"
    asked = {"compact_instructions": instructions, "custom_instructions": instructions}
    before = await agent.fire("PreCompact", {"trigger": trigger, **asked}, trigger)
    wishes = "\n".join(filter(None, [instructions, before.context]))
    summary = await _summarize(agent, wishes, window)

    requests = _fitting([*conversation.requests, *prompts], int(window * EARLIER_REQUESTS))
    message = UserMessage(
        _briefing(agent, summary, requests, window), origin="summary", display=summary
    )
    standing = dict(conversation.topics)
    instructions_now = await asyncio.to_thread(agent.resources.read_instructions)
    agent.resources.reminders["instructions"] = instructions_now
    agent.record(Compacted(message, kept, requests))
    for topic, said in standing.items():
        if topic == "instructions":
            agent.remind(topic, instructions_now)
        elif topic not in conversation.topics:
            agent.record(replace(said, id=new_id()))
    agent.workspace.seen.clear()

    await hooks.fire("PostCompact", {"trigger": trigger, "compact_summary": summary}, trigger)
    if agent.kind is None:
        started = await agent.fire("SessionStart", {"source": "compact"}, "compact")
        if started.context:
            agent.record(reminder(started.context))


def _latest(context: Sequence[Message], budget: int) -> int:
    """Count the last messages that stay as they are: whole steps, and never the first reply."""
    first = next((n for n, m in enumerate(context) if isinstance(m, AssistantMessage)), None)
    kept = 0
    for count, message in enumerate(reversed(context[first + 1 :] if first is not None else []), 1):
        budget -= message_tokens(message)
        if budget < 0:
            break
        if not isinstance(message, ToolResult):
            kept = count
    return kept


async def _summarize(agent: Agent, wishes: str, window: int) -> str:
    question = prompt("compact") + (f"\n\nThe user adds: {wishes}" if wishes else "")
    context = agent.conversation.context
    size = sum(map(message_tokens, context))
    room = int(window * SUMMARY_INPUT) - (agent.prompt().tokens - size) - text_tokens(question)
    room = min(max(room, window // 10), size)
    for retries_left in (2, 1, 0):
        try:
            history = None if room >= size else _shrunk(context, room)
            reply = await side_query(agent, question, "compact", history)
            break
        except ModelError as error:
            if error.kind != "overflow" or not retries_left:
                raise
            room //= 2
    if not reply.text.strip() or reply.stop != "end":
        raise ModelError("The model's summary was empty or cut off, so the history is kept.")
    return agent.redact(reply.text.strip())


def _shrunk(context: Sequence[Message], room: int) -> list[Message]:
    """Cut the middle out of the longest messages and, if that is not enough, drop the oldest."""
    messages, cap = list(context), room * 2
    while (size := sum(map(message_tokens, messages))) > room and cap >= 200:
        messages = [_capped(message, cap) for message in context]
        cap //= 2
    start = 0
    while start < len(messages) and (size > room or isinstance(messages[start], ToolResult)):
        size -= message_tokens(messages[start])
        start += 1
    return [reminder("Earlier messages are left out."), *messages[start:]] if start else messages


def _capped(message: Message, cap: int) -> Message:
    text = abridged(message.text, cap)
    if not isinstance(message, AssistantMessage):
        return replace(message, text=text, images=())
    calls = [replace(c, arguments="{}") if len(c.arguments) > cap else c for c in message.calls]
    return replace(message, text=text, calls=tuple(calls), reasoning=message.reasoning[:cap])


def _fitting(requests: list[str], budget: int) -> tuple[str, ...]:
    """Return the latest request whole; the others too, unless they overrun `budget`."""
    earlier, cap = requests[:-1], budget * 2
    while (size := sum(map(text_tokens, earlier))) > budget and cap >= 200:
        earlier = [abridged(text, cap) for text in requests[:-1]]
        cap //= 2
    while size > budget:
        size -= text_tokens(earlier.pop(1 if len(earlier) > 1 else 0))  # the first sets the goal
    return (*earlier, *requests[-1:])


def _skills(agent: Agent, budget: int) -> list[str]:
    """Return the text of the skills in use, the latest first, or a pointer where it is too long."""
    parts = []
    for name, text in reversed(agent.conversation.skills.items()):
        if text_tokens(text) > budget:
            text = "Load this skill again if you still need it."
        budget -= text_tokens(text)
        if text:
            parts.append(f'<skill name="{name}">\n{text}\n</skill>')
    return parts


def _briefing(agent: Agent, summary: str, requests: Sequence[str], window: int) -> str:
    running = agent.shared.jobs.running
    sections = {
        "The user's requests, in their own words": [
            f"<request>\n{r}\n</request>" for r in requests
        ],
        "Your summary": [summary],
        "Skills that you were following": _skills(agent, int(window * SKILLS)),
        "Task list": task_lines(agent.conversation.tasks),
        "Running jobs": [f"{job.id}: {job.description} ({job.output_file})" for job in running],
    }
    parts = [f"## {title}\n" + "\n".join(lines) for title, lines in sections.items() if lines]
    return "\n\n".join([prompt("compacted"), *parts])
