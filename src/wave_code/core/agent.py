"""One conversation with one model: the session's own, or a subagent's."""

import sys
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from wave_code.config.load import Config
from wave_code.config.options import Options
from wave_code.core.context import SessionContext
from wave_code.core.inbox import Inbox
from wave_code.core.late_checks import LateChecks
from wave_code.core.resources import AgentType, Resources
from wave_code.core.situation import describe_deferred, describe_permissions
from wave_code.core.tool import Tool, ToolContext
from wave_code.core.workspace import Workspace
from wave_code.permissions.decide import hidden
from wave_code.permissions.learning import learn_from_input, learn_from_output
from wave_code.permissions.policy import Policy
from wave_code.prompts import prompt
from wave_code.protocol.access import Access
from wave_code.protocol.entries import Entry, SkillUsed, Titled
from wave_code.protocol.errors import ConfigError, ToolError
from wave_code.protocol.events import Event, QueueChanged, Recorded
from wave_code.protocol.hooks import HookEvent, HookResult, Hooks
from wave_code.protocol.messages import AssistantMessage, ToolResult, UserMessage, reminder
from wave_code.protocol.model import Model, Prompt
from wave_code.protocol.text import json_line, well_formed
from wave_code.store.conversation import Conversation, text_tokens
from wave_code.store.log import SessionLog

RESULT_SHARE = 0.2  # of the window, for one tool result


async def _refuse(access: Access) -> None:
    raise ToolError("Permission denied: nothing more can be asked for here.")


class Agent:
    def __init__(
        self,
        shared: SessionContext,
        log: SessionLog,
        workspace: Workspace,
        emit: Callable[[Event], None],
        kind: AgentType | None = None,
        label: str = "",
    ) -> None:
        """Make an agent. A subagent has a `kind`, and a `label` that says what it is doing."""
        self.shared, self.log, self.workspace, self.emit = shared, log, workspace, emit
        self.kind, self.label = kind, label
        self.inbox = Inbox()
        self.late_checks = LateChecks()
        self.goal = ""  # what this run must come to, said as a standing reminder
        self.steps = 0
        self.failed_compactions = 0
        self._model_name = kind.model if kind else None
        self._model: Model | None = None
        self._instructions = kind.system() if kind else None
        self._overhead: tuple[object, int] = None, 0

    @property
    def conversation(self) -> Conversation:
        return self.log.conversation

    @property
    def resources(self) -> Resources:
        return self.shared.resources

    @property
    def config(self) -> Config:
        return self.resources.config

    @property
    def options(self) -> Options:
        return self.config.options

    @property
    def hooks(self) -> Hooks:
        return self.resources.hooks

    @property
    def policy(self) -> Policy:
        return self.shared.approvals.policy

    @property
    def model(self) -> Model:
        """Raises `ConfigError` if none is configured."""
        if self._model is None:
            self._model = self.connect()
        return self._model

    def connect(self, name: str | None = None) -> Model:
        """Return a new client, by default for this agent's model. Commands lose its key."""
        model = self.resources.connect(name or self._model_name)
        self.workspace.env = self.resources.command_env
        return model

    def use_model(self, name: str | None) -> None:
        """Change this agent's model. None is the session's main model."""
        self._model_name, self._model = name, None

    @property
    def tools(self) -> dict[str, Tool[Any]]:
        policy = self.policy
        tools = self.resources.tools
        if self.kind is None and not policy.deny:
            return tools
        return {n: tool for n, tool in tools.items() if self._has(tool) and not hidden(policy, n)}

    @property
    def deferred(self) -> list[str]:
        """The names of the tools that a request lists without describing them."""
        tools = self.tools.values()
        if sum(tool.stands_in for tool in tools) < 2:
            return []
        return [tool.name for tool in tools if tool.deferred]

    @property
    def described(self) -> dict[str, Tool[Any]]:
        """The tools that a request describes."""
        if self.deferred:
            return {name: tool for name, tool in self.tools.items() if not tool.deferred}
        return {name: tool for name, tool in self.tools.items() if not tool.stands_in}

    def prompt(self) -> Prompt:
        policy = self.policy
        instructions = self.redact(self._instructions or self.resources.system)
        system = _system(instructions, policy.root, policy.added)
        specs = [tool.spec for tool in self.described.values()]
        if self._overhead[0] != (system, specs):
            self._overhead = (system, specs), text_tokens(system) + len(json_line(specs)) // 4
        tokens = self.conversation.tokens(self._overhead[1])
        return Prompt(system, specs, self.conversation.settled(), tokens, cache_key=self.log.id)

    def tool_context(
        self,
        call_id: str = "",
        progress: Callable[[str], None] = lambda tail: None,
        permit: Callable[[Access], Awaitable[None]] = _refuse,
    ) -> ToolContext:
        return ToolContext(
            call_id=call_id,
            workspace=self.workspace,
            policy=self.policy,
            jobs=self.shared.jobs,
            progress=progress,
            permit=permit,
            agent_type=self.kind.name if self.kind else "",
            result_tokens=self.result_tokens,
            late_checks=self.late_checks,
            remind=self.remind_later,
            learn_from_output=self.learn_from_output,
        )

    @property
    def result_tokens(self) -> int:
        """The most that one tool result may take."""
        try:
            return int(self.model.context_limit * RESULT_SHARE)
        except ConfigError:  # a `!` command needs no model
            return sys.maxsize

    def rules_for(self, path: Path) -> dict[str, str]:
        """Return the reminders that touching a file calls for, by topic."""
        rules = self.resources.rules_for(path).items()
        return {f"rule {name}": f"<!-- rule: {name} -->\n{text}" for name, text in rules}

    def record(self, entry: Entry) -> None:
        """Append to the log, then publish. No secret gets past this."""
        redact = self.redact
        match entry:
            case ToolResult():
                text, summary, diff = redact(entry.text), redact(entry.summary), redact(entry.diff)
                entry = replace(
                    entry, text=text, summary=summary, diff=diff, detail=redact(entry.detail)
                )
            case UserMessage():
                entry = replace(entry, text=redact(entry.text), display=redact(entry.display))
            case AssistantMessage():
                entry = replace(entry, text=redact(entry.text))
            case SkillUsed():
                entry = replace(entry, text=redact(entry.text))
            case Titled():
                entry = replace(entry, custom_title=redact(entry.custom_title))
        self.emit(Recorded(self.log.append(entry)))

    def redact(self, text: str) -> str:
        return text and self.config.secrets.redact(well_formed(text))

    async def learn_secrets(self, text: str) -> None:
        """Learn the project's secrets, and those in `text`, before anything is redacted."""
        await learn_from_input(self.config, self.policy, text)

    async def learn_from_output(self, text: str, *, opaque: bool = True) -> None:
        """Learn the secrets that a call's output may show, before it is redacted."""
        await learn_from_output(self.config, self.policy, text, opaque=opaque)

    async def fire(
        self, event: HookEvent, payload: dict[str, Any], subject: str = ""
    ) -> HookResult:
        """Run hooks whose answer goes to the model."""
        if self.hooks.has(event):
            await self.learn_secrets("")  # the output of one that fails is shown and logged
        result = await self.hooks.fire(event, payload, subject)
        for text in filter(None, (result.blocked, result.halt, result.context, result.prompt)):
            await self.learn_secrets(text)
        return result

    def remind(self, topic: str, text: str) -> None:
        """Say `text`, unless it is the last thing said on its topic. Empty text takes that back."""
        said = self.conversation.topics.get(topic)
        if text or said:
            message = reminder(text or f"The earlier note on {topic} no longer applies.", topic)
            if said and said.text == message.text:  # the usual case, which needs no redacting
                return
            if said is None or said.text != self.redact(message.text):
                self.record(message)

    def remind_later(self, text: str) -> None:
        """Say `text` at the next step, without starting a turn for it."""
        self.inbox.put(reminder(text), wakes=False)

    def catch_up(self) -> None:
        """Add to the conversation what has changed, then what has arrived, since the last step."""
        policy, arrived = self.policy, self.inbox.take()
        planning = policy.mode == "plan" and self.kind is None
        reminders = self.resources.reminders | {
            "more tools": describe_deferred(self.deferred),
            "the date": time.strftime("Today is %Y-%m-%d."),
            "the current directory": self._describe_directory(),
            "permissions": describe_permissions(policy, self.options.unattended),
            "plan mode": prompt("plan-mode").format(plan_file=policy.plan_file) if planning else "",
            "the goal": self._describe_goal(),
        }
        for topic, text in reminders.items():
            lacks = topic.startswith("tool ") and topic[5:] not in self.tools
            self.remind(topic, "" if lacks else text)
        for finding in self.late_checks.take():
            self.record(reminder(finding))
        had_prompts = bool(self.conversation.queued)
        for message in arrived:
            self.record(message)
        if had_prompts:
            self.emit(QueueChanged(()))

    def _describe_directory(self) -> str:
        if (cwd := self.workspace.cwd) == self.workspace.root:
            return ""
        return f"The current directory is {cwd}. Relative paths start there."

    def _describe_goal(self) -> str:
        if check := self.conversation.choices.check:
            must_pass = f"The work is done only when this command passes: {check.command}"
            return f"{must_pass}\n{self.goal}".strip()
        return self.goal

    def _has(self, tool: Tool[Any]) -> bool:
        if self.kind is None:
            return True
        only = self.kind.tools
        named = only is None or any(tool.name == n or tool.name.startswith(f"{n}__") for n in only)
        return named and not tool.main_only


@lru_cache(maxsize=64)
def _system(instructions: str, root: Path, added: tuple[Path, ...]) -> str:
    lines = [instructions, "", f"Working directory: {root} ({sys.platform})"]
    lines += [f"Additional working directory: {path}" for path in added]
    lines.append("Give tools relative paths, as in README.md or src/app.py.")
    return well_formed("\n".join(lines))
