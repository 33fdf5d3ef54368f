"""Running a subagent: a conversation of its own, under the session's permissions."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from wave_code.core.agent import Agent
from wave_code.core.resources import AgentType
from wave_code.core.tool import Output, Tool, ToolContext
from wave_code.core.turn import run_turn
from wave_code.core.workspace import Workspace
from wave_code.protocol.access import Access, Internal
from wave_code.protocol.commands import find_named
from wave_code.protocol.entries import Spent
from wave_code.protocol.errors import ToolError
from wave_code.protocol.events import (
    Event,
    Recorded,
    SubagentRecorded,
    ToolStarted,
    notice_of,
)
from wave_code.protocol.messages import AssistantMessage, ToolResult, Usage, UserMessage, new_id
from wave_code.protocol.text import call_label
from wave_code.store.log import SessionLog, new_header
from wave_code.system.locks import open_private
from wave_code.system.paths import private_dir


def agent_type(parent: Agent, name: str) -> AgentType:
    kinds = parent.resources.agent_types
    if kind := find_named(kinds, name):
        return kind
    raise ToolError(f"There is no agent type {name!r}. Use: {', '.join(kinds)}.")


class AgentArgs(Struct, frozen=True):
    description: str
    prompt: str
    subagent_type: str = "general-purpose"
    run_in_background: bool = False


class Delegation(Tool[AgentArgs]):
    """An Agent call that a skill or a workflow makes. Hooks and rules see it as the model's own."""

    name, description, args_type = "Agent", "", AgentArgs

    def __init__(self, work: Callable[[AgentArgs, ToolContext], Awaitable[Output]]) -> None:
        self._work = work

    def access(self, args: AgentArgs, workspace: Workspace) -> Access:
        return Internal(args.subagent_type)

    async def run(self, args: AgentArgs, ctx: ToolContext) -> Output:
        return await self._work(args, ctx)


class Subagent:
    """`ask` may be called again to continue the same conversation. `close` it afterwards."""

    def __init__(
        self,
        parent: Agent,
        kind: AgentType,
        label: str,
        progress: Callable[[str], None] = lambda tail: None,
        call_id: str = "",
    ) -> None:
        name = f"agent-{new_id()}"
        self.output: Path = parent.workspace.scratch / f"{name}.log"  # what it does, as text
        self.usage = Usage()
        self.calls = 0
        self.changed = False  # whether it may have changed files
        self._written: dict[str, None] = {}
        self._progress, self._tail, self._call_id = progress, deque[str](maxlen=3), call_id
        header = new_header(parent.workspace.root)
        log = SessionLog(parent.log.folder / "agents" / f"{name}.jsonl", header)
        parent.connect(kind.model)  # a model that is not configured fails before anything runs
        workspace = replace(parent.workspace, seen={})
        self._agent = Agent(parent.shared, log, workspace, self._observe, kind, label)

    def as_output(self, text: str, summary: str = "") -> Output:
        """Return a result that carries what this subagent has done so far."""
        transcript = str(self._agent.log.path)
        written = tuple(self._written)
        return Output(text, summary, changed=self.changed, written=written, transcript=transcript)

    async def ask(self, prompt: str) -> str:
        agent = self._agent
        if agent.kind and not agent.log.saved:
            payload = {"agent_id": agent.log.id, "subagent_type": agent.kind.name}
            started = await agent.fire("SubagentStart", payload, agent.kind.name)
            if started.context:
                agent.remind_later(started.context)
        agent.inbox.put(UserMessage(prompt))
        self._note(f"> {self._agent.label}")
        return await run_turn(self._agent)

    async def run(self, prompt: str) -> str:
        """Ask once, and close."""
        with closing(self):
            return await self.ask(prompt)

    def close(self) -> None:
        self._agent.log.close()

    def _observe(self, event: Event) -> None:
        shared = self._agent.shared
        if isinstance(event, Recorded):
            shared.publish(SubagentRecorded(self._call_id, self._agent.label, event.entry))
        match event:
            case Recorded(entry=ToolResult() as result):
                self.changed |= result.changed or result.interrupted
                self._written |= dict.fromkeys(result.written)
            case Recorded(entry=AssistantMessage() as reply):
                self.usage += reply.usage
                if reply.stop != "interrupted":  # the client has reported what that cost
                    shared.spend(Spent(reply.model, reply.usage, "agent"))
                if reply.text:
                    self._note(reply.text)
            case ToolStarted(call=call):
                self.calls += 1
                self._tail.append(line := f"{call.name} {call_label(call)}")
                self._note(line)
                self._progress("\n".join(self._tail))
            case _ if notice := notice_of(event):
                shared.publish(notice)

    def _note(self, line: str) -> None:
        private_dir(self.output.parent)
        with open(self.output, "a", encoding="utf-8", opener=open_private) as file:
            file.write(self._agent.redact(line) + "\n")
