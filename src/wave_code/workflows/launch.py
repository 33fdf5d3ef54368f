"""Starting a run as a job, for the model or for the user."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wave_code.core.agent import Agent
from wave_code.core.session import Session
from wave_code.core.tool import Output, ToolContext
from wave_code.protocol.access import Acts, Reads
from wave_code.protocol.errors import ToolError
from wave_code.protocol.events import JobInfo
from wave_code.protocol.requests import Request
from wave_code.protocol.text import json_line
from wave_code.system.files import decode, read_regular
from wave_code.workflows.journal import Replay
from wave_code.workflows.quickjs_engine import MAX_SCRIPT, Meta, Start, inspect
from wave_code.workflows.record import Recorder
from wave_code.workflows.run_state import (
    ARGS,
    JOURNAL,
    PROGRESS,
    SCRIPT,
    find_run,
    is_alive,
    new_run,
    write,
)
from wave_code.workflows.saved import find_script
from wave_code.workflows.script_run import Run
from wave_code.workflows.workflow_tool import WorkflowArgs


class PreparedScript(Struct, frozen=True):
    """A script that compiles, with its input."""

    start: Start
    meta: Meta
    earlier: Path | None  # the folder of the run that it resumes


def read_script(path: Path) -> str:
    if not (script := decode(read_regular(path, MAX_SCRIPT))).strip():
        raise ToolError(f"{path} is empty.")
    return script


async def prepare(parent: Agent, script: str, args: Any, resume: str) -> PreparedScript:
    """Check a script and its input. What is not given comes from the run that is resumed."""
    earlier = find_run(parent.log.folder, resume) if resume else None
    if earlier is not None:
        if is_alive(earlier):
            raise ToolError(f"The run {resume} is still going. Stop it first, or wait for it.")
        script = script or read_script(earlier / SCRIPT)
        args = _parsed((earlier / ARGS).read_bytes()) if args is None else args
    if isinstance(args, str) and args.lstrip().startswith(("{", "[")):
        args = args if (value := _parsed(args)) is None else value
    await parent.learn_secrets(script)
    args = await _masked(parent, args)
    budget = args.get("budget") if isinstance(args, dict) else None
    if budget is not None and (type(budget) not in (int, float) or budget < 0):
        raise ToolError(f"args.budget must be a number of tokens, not {budget!r:.50}.")
    return PreparedScript(
        Start(script, args, budget), await inspect(script, parent.workspace.env), earlier
    )


async def launch(
    parent: Agent, plan: PreparedScript, echo: Callable[[str], None] = lambda line: None
) -> tuple[Run, JobInfo]:
    replay = Replay()
    if plan.earlier is not None:
        replay = await asyncio.to_thread(Replay, plan.earlier / JOURNAL)
    folder = new_run(parent.log.folder)
    write(folder / SCRIPT, plan.start.script.encode(errors="replace"))
    write(folder / ARGS, json_line(plan.start.args))
    # All its agents start in one folder, wherever the main agent goes meanwhile.
    parent = Agent(parent.shared, parent.log, replace(parent.workspace), parent.emit)
    run = Run(parent, plan.start, Recorder(folder, plan.meta, echo), replay)
    description = f"{run.state.name} ({folder.name})"
    job = parent.shared.jobs.start("workflow", description, folder / PROGRESS, run.execute())
    await asyncio.sleep(0)  # a task that is stopped before its first step cleans nothing up
    return run, job


async def prepare_for_user(session: Session, script: str, args: Any, resume: str) -> PreparedScript:
    return await prepare(session.agent, script, args, resume)


async def launch_for_user(
    session: Session, plan: PreparedScript, echo: Callable[[str], None]
) -> tuple[Run, JobInfo]:
    return await launch(session.agent, plan, echo)


async def start_for_model(parent: Agent, given: WorkflowArgs, ctx: ToolContext) -> Output:
    script, subject = given.script, ""
    if given.script_path:
        path = ctx.workspace.resolve(given.script_path)
        script, subject = (
            await _read_as_model(parent, path, ctx),
            ctx.workspace.label(path.resolve()),
        )
    elif given.name:
        subject, path = await asyncio.to_thread(find_script, parent.config, given.name)
        # A project's file may be a link to one that the model may not read.
        if path.is_relative_to(parent.config.project) and path.resolve() != path:
            script = await _read_as_model(parent, path, ctx)
        else:
            script = read_script(path)
    plan = await prepare(parent, script, given.args, given.resume_from_run_id)
    if not given.script:
        fields = {"script": parent.redact(plan.start.script), "args": plan.start.args}
        shown = {
            key: value for key, value in (msgspec.to_builtins(given) | fields).items() if value
        }
        request = Request(tool="Workflow", call_id=ctx.call_id, input=shown)
        await parent.shared.approvals.permit(request, Acts(subject, read_only=True))
    run, job = await launch(parent, plan)
    return Output(
        f"Started the run {run.state.run_id} as {job.id}; you will be told when it ends. "
        f"Script: {run.record.folder / SCRIPT}",
        f"{run.state.name}: /workflows {run.state.run_id}",
    )


async def _read_as_model(parent: Agent, path: Path, ctx: ToolContext) -> str:
    """Read a script under Read's rules. Allowing workflows does not allow reading any file."""
    request = Request(tool="Read", call_id=ctx.call_id, input={"file_path": str(path)})
    await parent.shared.approvals.permit(request, Reads(path))
    return read_script(path)


async def _masked(parent: Agent, value: Any) -> Any:
    """Filter a script's input as a prompt is filtered. It is stored, and goes into prompts."""
    if isinstance(value, dict):
        return {key: await _masked(parent, item) for key, item in value.items()}
    if isinstance(value, list):
        return [await _masked(parent, item) for item in value]
    if isinstance(value, str):
        await parent.learn_secrets(value)
        return parent.redact(value)
    return value


def _parsed(text: str | bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None
