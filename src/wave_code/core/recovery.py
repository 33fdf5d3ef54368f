"""Keeping a log whole across a crash: what is noted beforehand, and what is mended afterwards."""

from collections.abc import Iterable

from msgspec.structs import replace

from wave_code.core.agent import Agent
from wave_code.protocol.entries import JobLogged
from wave_code.protocol.events import JobInfo, Notice
from wave_code.protocol.messages import Mention, UserMessage
from wave_code.protocol.text import one_line, plural
from wave_code.store.conversation import unfinished


def log_jobs(agent: Agent, jobs: Iterable[JobInfo], *, running: bool) -> None:
    """Note that jobs have started or ended, so that a resume knows which were cut off."""
    for job in jobs:
        agent.log.append(JobLogged(job.id, agent.redact(job.description), running))


def finish_what_was_cut_off(agent: Agent) -> tuple[str, ...]:
    """Close the calls and jobs that a dead process left open. Return the jobs' descriptions."""
    log = agent.log
    if log.damaged:
        agent.emit(
            Notice(f"Skipped {plural(log.damaged, 'damaged line')} of {log.path}.", "warning")
        )
    for call in list(log.conversation.open_calls):
        log.append(unfinished(call))
    # A fork starts with the history of a session whose jobs may still be running.
    alive = {(job.id, agent.redact(job.description)) for job in agent.shared.jobs.running}
    lost = []
    for job in list(log.conversation.open_jobs.values()):
        if (job.id, job.description) in alive:
            continue
        lost.append(one_line(job.description, 100))
        said = f"The background job `{lost[-1]}` was cut off when Wave stopped."
        text = f"<task-notification>\n{said} It will never report back.\n</task-notification>"
        log.append(UserMessage(text, origin="notice", display=said))
        log.append(JobLogged(job.id))
        agent.emit(Notice(said, "warning"))
    for prompt in log.conversation.queued:
        log.append(replace(prompt, mentions=tuple(map(_never_sent, prompt.mentions))))
    return tuple(lost)


def _never_sent(mention: Mention) -> Mention:
    """Only a queued prompt is in the log. What was attached to it went with its process."""
    return Mention(mention.name, "Wave stopped first", False) if mention.attached else mention
