"""A saved workflow, run with no main agent and nobody to ask."""

import uuid
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from wave_code.config.options import Options
from wave_code.core.session import Session
from wave_code.headless.printers import Printer
from wave_code.headless.result import Result
from wave_code.headless.signals import Signals
from wave_code.headless.stdio import Stdout, warn
from wave_code.headless.unattended import UnattendedRun
from wave_code.permissions.decide import decide
from wave_code.protocol.access import Internal
from wave_code.protocol.entries import Titled
from wave_code.protocol.errors import WaveError, explain
from wave_code.protocol.events import JobInfo
from wave_code.protocol.text import one_line
from wave_code.store.sessions import WORKFLOW
from wave_code.workflows.launch import (
    PreparedScript,
    launch_for_user,
    prepare_for_user,
    read_script,
)
from wave_code.workflows.run_state import tally
from wave_code.workflows.script_run import SHOWN_PROBLEMS, Run

INCOMPLETE = 3


def run_workflow(
    options: Options, file: Path, args: Any, resume: str, timeout: float | None
) -> int:
    """Return the exit code."""
    script, out, signals = read_script(file), Stdout(), Signals()
    options = replace(options, resume=f"{WORKFLOW}{uuid.uuid4()}", create=True)
    runs: list[Run] = []
    unfinished: list[JobInfo] = []

    async def work(session: Session) -> None:
        _check_rules(session, file)
        await _run(session, await prepare_for_user(session, script, args, resume), runs)
        for job in session.jobs.running:
            if job.kind == "shell":
                unfinished.append(replace(job, description=session.redact(job.description)))

    result = Result()
    unattended = UnattendedRun(options, result, Printer(out, result).event, timeout)
    signals.run(unattended.execute(work))
    if signals.received:
        warn(f"Error: {signals.reason}")
        return 128 + signals.received
    return _finish(runs[0], unfinished, out)


def _check_rules(session: Session, file: Path) -> None:
    """Apply the deny rules. Naming the file is approval enough otherwise."""
    subject = session.workspace.label(file.resolve())
    decision = decide(session.policy, "Workflow", Internal(subject))
    if decision.verdict == "deny":
        raise WaveError(f"Permission denied: {decision.reason}")


async def _run(session: Session, plan: PreparedScript, runs: list[Run]) -> None:
    session.stop_turns()
    run, job = await launch_for_user(session, plan, warn)
    runs.append(run)
    session.record(Titled(f"Workflow {job.description}", session.id))
    warn(f"Running {job.description}. To go on after a stop, add --resume-from {run.state.run_id}")
    await session.wait_until(lambda: run.state.status != "running")


def _finish(run: Run, unfinished: list[JobInfo], out: Stdout) -> int:
    state = run.state
    warn(f"{state.run_id} {state.status}: {tally(state.agents)}, {state.seconds:.1f}s")
    if unfinished:
        names = ", ".join(one_line(job.description, 60) for job in unfinished)
        warn(f"Stopped unfinished jobs: {names}")
    if run.returned is None:
        raise WaveError(state.outcome)
    if text := run.returned.text:
        out.text(text.removesuffix("\n") + "\n")
    if out.failure is not None:
        raise WaveError(f"cannot write to stdout: {explain(out.failure)}")
    # Nobody promised to wait for `server &`.
    cut_off = [f"Job {job.id} had not finished." for job in unfinished if not job.left_behind]
    if problems := run.problems + cut_off:
        warn(f"Error: the result may be incomplete, with {len(problems)} problem(s):")
        warn("\n".join(problems[:SHOWN_PROBLEMS]))
    return INCOMPLETE if problems else 0
