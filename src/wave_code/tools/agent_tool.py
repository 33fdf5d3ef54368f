"""Delegating to subagents, and stopping background jobs."""

from msgspec import Struct
from msgspec.structs import replace

from wave_code.core.agent import Agent
from wave_code.core.jobs import Outcome
from wave_code.core.subagents import AgentArgs, Subagent, agent_type
from wave_code.core.tool import Output, Tool, ToolContext
from wave_code.core.workspace import Workspace
from wave_code.protocol.access import Access, Internal
from wave_code.protocol.events import JobInfo
from wave_code.protocol.text import plural


class AgentTool(Tool[AgentArgs]):
    name = "Agent"
    description = (  # the loader adds the kinds of subagent
        "Hand a self-contained task to a subagent and get its report: for wide searches and "
        "independent work, not for one lookup. It sees only `prompt`, so say everything. "
        "`description` is 3-5 words. Calls in one reply run side by side; one in the "
        "background notifies you when it ends. subagent_type:"
    )
    main_only = keeps_result = True
    args_type = AgentArgs
    concurrent = may_background = True

    def __init__(self, parent: Agent) -> None:
        self._parent = parent

    def access(self, args: AgentArgs, workspace: Workspace) -> Access:
        return Internal(agent_type(self._parent, args.subagent_type).name)

    async def run(self, args: AgentArgs, ctx: ToolContext) -> Output:
        kind = agent_type(self._parent, args.subagent_type)
        subagent = Subagent(self._parent, kind, args.description, ctx.progress, ctx.call_id)

        async def work() -> Outcome:
            report = await subagent.run(args.prompt)
            calls = plural(subagent.calls, "call")
            return Outcome(report, f"{calls}, {subagent.usage.total:,} tokens")

        result: Outcome | JobInfo
        if args.run_in_background:
            result = ctx.jobs.start("agent", args.description, subagent.output, work())
        else:
            result = await ctx.jobs.run("agent", args.description, subagent.output, work())
        if isinstance(result, Outcome):
            return subagent.as_output(result.text, result.summary)
        started = subagent.as_output(
            f"Running in the background as {result.id}; you will be told when it ends. "
            f"Progress: {result.output_file}",
            f"in the background: {result.id}",
        )
        return replace(started, job_id=result.id)


class TaskStopArgs(Struct, frozen=True):
    task_id: str


class TaskStop(Tool[TaskStopArgs]):
    name = "TaskStop"
    description = "Stop a background command, subagent or workflow."
    args_type = TaskStopArgs

    def access(self, args: TaskStopArgs, workspace: Workspace) -> Access:
        return Internal()

    async def run(self, args: TaskStopArgs, ctx: ToolContext) -> Output:
        await ctx.jobs.stop(args.task_id)
        return Output(f"Stopped {args.task_id}.", "stopped")
