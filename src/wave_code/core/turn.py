"""The one loop. Sessions, subagents, workflows and batches all run it."""

import asyncio

from wave_code.core.agent import Agent
from wave_code.core.repeats import Repeats
from wave_code.protocol.entries import Spent
from wave_code.protocol.errors import LimitError, ModelError
from wave_code.protocol.events import Notice, Retrying, TextDelta
from wave_code.protocol.hooks import HookEvent
from wave_code.protocol.messages import AssistantMessage, ToolResult, reminder
from wave_code.protocol.model import ModelEvent, Prompt
from wave_code.store.conversation import answer_in, message_tokens, unfinished

COMPACT_AT = 0.9  # of the model's limit
CLEAR_FROM = 50_000  # tokens; a shorter conversation keeps all its tool output
CLEAR_EVERY = 4  # steps between looks at whether clearing would pay
MAX_CONTINUATIONS = 3
MAX_STOP_BLOCKS = 8
SUBAGENT_STEPS = 200  # that a subagent may take even under a lower --max-turns
CUT_CALL = "Not run: the reply hit the output limit. Do the work in smaller pieces."
LATE_ERRORS = "Errors in your edits came after that answer. Deal with them, then answer in full."
CUT_TEXT = "Your reply hit the output limit. Continue from exactly where it stopped."


async def run_turn(agent: Agent) -> str:
    """Step until the model has answered, and return the answer.

    However this ends, every call has a result and the next request will be valid.
    """
    repeats, cuts, blocks = Repeats(), 0, 0
    if agent.kind is None:
        agent.shared.expect_writing()
    try:
        while True:
            if agent.kind is None and agent.inbox.prompts:
                await agent.shared.finish_writing()  # so that one can rewind to a queued prompt
            await _learn_from_jobs(agent)
            agent.catch_up()
            reply = await _step(agent)
            cuts = cuts + 1 if reply.stop in ("length", "pause") and not _runs(reply) else 0
            if _runs(reply):
                from wave_code.core.dispatch import run_calls

                results = await run_calls(agent, reply)
                if warning := repeats.check(reply.calls, results):
                    agent.record(reminder(warning))
            elif cuts:
                _continue(agent, reply, cuts)
            elif _has_steps_left(agent) and await agent.late_checks.has_findings():
                agent.record(reminder(LATE_ERRORS))
            elif not agent.inbox.wakes:
                answer = answer_in(agent.conversation.context)
                if not await _sent_back(agent, answer, blocks):
                    return answer
                blocks += 1
    finally:
        for call in list(agent.conversation.open_calls):
            agent.record(unfinished(call))


def _runs(reply: AssistantMessage) -> bool:
    return bool(reply.calls) and reply.stop != "length"


def _has_steps_left(agent: Agent) -> bool:
    limit = agent.options.max_turns
    return limit is None or agent.steps < max(limit, SUBAGENT_STEPS if agent.kind else 0)


async def _learn_from_jobs(agent: Agent) -> None:
    """Learn the secrets in the jobs' waiting notices. More of them may arrive meanwhile."""
    learnt = ""
    while (text := "".join(notice.text for notice in agent.inbox.notices)) != learnt:
        await agent.learn_from_output(text)
        learnt = text


async def _step(agent: Agent) -> AssistantMessage:
    """Call the model once. Make room first if that is due, and again if the prompt overflows."""
    agent.shared.check_budget(agent.model)
    if not _has_steps_left(agent):
        limit = agent.options.max_turns
        raise LimitError(f"Stopped at --max-turns {limit}, before the work was done.")
    prompt = agent.prompt()
    excess = prompt.tokens - int(agent.model.context_limit * COMPACT_AT)
    if prompt.tokens >= CLEAR_FROM and agent.config.settings.clear_old_output:
        from wave_code.core.clearing import clear_old_output

        if excess > 0:  # freeing only just enough would lose the cache at every step
            await clear_old_output(agent, must_free=excess + prompt.tokens // 5)
        elif agent.steps % CLEAR_EVERY == 0:
            await clear_old_output(agent)
        prompt = agent.prompt()
    if prompt.tokens > agent.model.context_limit * COMPACT_AT:
        from wave_code.core.compaction import make_room

        await make_room(agent, COMPACT_AT)
        prompt = agent.prompt()
    try:
        return await _call(agent, prompt)
    except ModelError as error:
        if error.kind != "overflow":
            raise
        from wave_code.core.compaction import recover

        await recover(agent, error)
        return await _call(agent, agent.prompt())


async def _call(agent: Agent, prompt: Prompt) -> AssistantMessage:
    deltas: list[TextDelta] = []

    def emit(event: ModelEvent) -> None:
        if isinstance(event, TextDelta):
            deltas.append(event)
        elif isinstance(event, Spent):
            agent.shared.spend(event)
            return
        elif isinstance(event, Retrying):
            deltas.clear()
        agent.emit(event)

    model = agent.model
    try:
        reply = await model.complete(prompt, emit)
    except asyncio.CancelledError:
        if (text := "".join(delta.text for delta in deltas)).strip():
            message_id = deltas[0].message_id
            agent.record(
                AssistantMessage(text, stop="interrupted", model=model.name, id=message_id)
            )
        raise
    agent.steps += 1
    if agent.kind is None:
        agent.shared.count(reply.usage)
    if not reply.usage.total:  # some servers do not count, and --max-tokens must still hold
        agent.shared.tokens_spent += prompt.tokens + message_tokens(reply)
    if reply.calls:
        from wave_code.core.dispatch import label_calls

        reply = label_calls(agent, reply)
    agent.record(reply)
    if agent.options.max_cost is not None and reply.usage.cost is None and reply.calls:
        raise LimitError("The server did not count the tokens, so --max-cost cannot be kept.")
    return reply


def _continue(agent: Agent, reply: AssistantMessage, cuts: int) -> None:
    for call in reply.calls:
        agent.record(ToolResult(call.id, call.name, CUT_CALL, is_error=True, summary="cut off"))
    if cuts > MAX_CONTINUATIONS:
        raise ModelError(
            f"The reply was cut off {cuts} times in a row, so it is incomplete. "
            "Raise WAVE_MAX_OUTPUT_TOKENS, or ask for less at once."
        )
    if reply.stop == "length" and not reply.calls:
        agent.record(reminder(CUT_TEXT))


async def _sent_back(agent: Agent, answer: str, blocks: int) -> bool:
    """Tell whether a Stop hook wants more work."""
    event: HookEvent = "SubagentStop" if agent.kind else "Stop"
    if not agent.hooks.has(event):
        return False
    payload = {
        "last_assistant_message": answer,
        "stop_hook_active": blocks > 0,
        "background_tasks": [
            {"id": job.id, "type": job.kind, "status": job.status, "description": job.description}
            for job in agent.shared.jobs.running
        ],
        "session_crons": [],
    }
    kind = agent.kind.name if agent.kind else ""
    if kind:
        transcript = str(agent.log.path)
        payload |= {
            "subagent_type": kind,
            "agent_id": agent.log.id,
            "agent_transcript_path": transcript,
        }
    result = await agent.fire(event, payload, kind)
    if result.halt or not result.blocked:
        return False
    env = agent.config.env
    rounds = env.get("WAVE_STOP_HOOK_ROUNDS") or env.get("CLAUDE_CODE_STOP_HOOK_BLOCK_CAP", "")
    if 0 < (int(rounds) if rounds.isdecimal() else MAX_STOP_BLOCKS) <= blocks:  # 0 is no limit
        raise LimitError(
            f"A {event} hook still objects after {blocks} rounds (WAVE_STOP_HOOK_ROUNDS): "
            f"{result.blocked}"
        )
    agent.emit(Notice(f"{event} hook: {agent.redact(result.blocked)}"))
    agent.record(reminder(f"A {event} hook says that you are not done:\n{result.blocked}"))
    return True
