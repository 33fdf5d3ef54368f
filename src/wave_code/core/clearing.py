"""Replacing old tool output with short notes, so that it is not paid for at every later step.

Changing a message loses the provider's cache from there on. So output is cleared in batches, each
when carrying it has already cost as much as rebuilding the cache will. The log keeps everything.
"""

import asyncio
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from wave_code.core.agent import Agent
from wave_code.protocol.entries import CLEARED, Cleared
from wave_code.protocol.messages import AssistantMessage, Message, ToolCall, ToolResult
from wave_code.protocol.text import call_input, call_label, json_text, plural
from wave_code.store.conversation import message_tokens, text_tokens
from wave_code.system.output import scratch_file
from wave_code.system.paths import private_dir

KEPT_STEPS = 20
WORTH_CLEARING = 120  # tokens, of one result or one call's arguments
BULKY = 400  # characters of one argument
NOTE_TOKENS = 30
CACHE_READ, CACHE_WRITE = 0.1, 1.25  # typical prices, where an uncached token costs 1


class _Item(Struct):
    """One result, or one call's arguments, that could be cleared."""

    position: int  # of its message in the context
    call: ToolCall
    result: ToolResult | None  # None: it is the call's arguments
    saving: int  # tokens
    age: int  # steps since it could first have been cleared
    superseded: bool  # the same call was made again later


async def clear_old_output(agent: Agent, must_free: int = 0) -> None:
    """Clear a batch if that pays, or if it frees `must_free` tokens and so spares a compaction."""
    context = agent.conversation.context
    items = list(_clearable(agent))
    stale = [item for item in items if item.superseded]
    batches = [stale, items] if _saving(stale) * 2 >= _saving(items) else [items]
    for batch in batches:
        if batch and (0 < must_free <= _saving(batch) or _repays(batch, context)):
            await _clear(agent, batch)
            return


def _clearable(agent: Agent) -> Iterator[_Item]:
    """Yield what is old and large enough, the latest first."""
    context, tools = agent.conversation.context, agent.resources.tools
    skills = set(agent.conversation.skills.values())
    later: set[tuple[str, str]] = set()
    results: dict[str, tuple[int, ToolResult]] = {}
    age = -KEPT_STEPS
    for position in reversed(range(len(context))):
        message = context[position]
        if isinstance(message, ToolResult):
            results[message.call_id] = position, message
        if not isinstance(message, AssistantMessage):
            continue
        age += 1
        for call in message.calls:
            repeated = (call.name, call.arguments) in later
            later.add((call.name, call.arguments))
            if age <= 0 or (call.name in tools and tools[call.name].keeps_result):
                continue
            if len(call.arguments) > BULKY and (bulk := _bulk(call)) >= WORTH_CLEARING:
                yield _Item(position, call, None, bulk - NOTE_TOKENS, age, repeated)
            at, result = results.get(call.id, (0, None))
            if result is None or result.cleared or result.denied or result.transcript:
                continue
            if (size := message_tokens(result)) >= WORTH_CLEARING and result.text not in skills:
                yield _Item(at, call, result, size - NOTE_TOKENS, age, repeated)
        results.clear()


def _bulk(call: ToolCall) -> int:
    return sum(map(text_tokens, _bulky_arguments(call).values()))


def _bulky_arguments(call: ToolCall) -> dict[str, str]:
    arguments = call_input(call.arguments).items()
    return {name: text for name, text in arguments if isinstance(text, str) and len(text) > BULKY}


def _saving(batch: Sequence[_Item]) -> int:
    return sum(item.saving for item in batch)


def _repays(batch: Sequence[_Item], context: Sequence[Message]) -> bool:
    first = min(item.position for item in batch)
    rebuilt = sum(map(message_tokens, context[first:])) - _saving(batch)
    wasted = sum(item.saving * item.age for item in batch) * CACHE_READ
    return wasted >= rebuilt * (CACHE_WRITE - CACHE_READ)


async def _clear(agent: Agent, batch: Sequence[_Item]) -> None:
    entry, workspace = Cleared(), agent.workspace
    copies: dict[Path, str] = {}
    seen = {name: path for path in workspace.seen for name in (str(path), workspace.label(path))}

    def copy_of(text: str) -> str:
        path = scratch_file(workspace.scratch, ".txt")
        copies[path] = agent.redact(text)
        return f"Saved as {path.name}"

    for item in batch:
        call, result = item.call, item.result
        if result is None:
            notes = {
                name: f"{CLEARED} {plural(len(text), 'character')}. {copy_of(text)}]"
                for name, text in _bulky_arguments(call).items()
            }
            shortened = json_text(call_input(call.arguments) | notes)
            entry.arguments.setdefault(item.position, {})[call.id] = shortened
            continue
        if not item.superseded and call.label in seen:
            workspace.seen.pop(seen[call.label], None)
        way_back = "Call again for its images" if result.images else copy_of(result.text)
        what = ", ".join(
            filter(None, [f"{call.name} {call_label(call, 60)}".strip(), result.summary])
        )
        entry.results[item.position] = f"{CLEARED} {what}. {way_back}]"
    try:
        await asyncio.to_thread(_save, copies)
    except OSError:  # without the copies, the notes would lead nowhere
        return
    agent.record(entry)
    # Said once, since a whole path in every note would cost more than the rest of the note.
    originals = (folder / workspace.scratch.name for folder in agent.log.folders[1:])
    folders = " or ".join(map(str, [workspace.scratch, *filter(Path.is_dir, originals)]))
    agent.remind("cleared output", f"To get cleared text back, Read its file in {folders}")


def _save(copies: dict[Path, str]) -> None:
    for path, text in copies.items():
        private_dir(path.parent)
        path.write_text(text, encoding="utf-8")
