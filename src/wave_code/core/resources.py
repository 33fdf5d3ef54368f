"""All that a session takes from settings and extensions. Reloading makes new resources."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from wave_code.config.load import Config
from wave_code.core.tool import Output, Tool, ToolContext
from wave_code.permissions.policy import Policy
from wave_code.prompts import prompt
from wave_code.protocol.commands import Command
from wave_code.protocol.hooks import Hooks
from wave_code.protocol.model import Model


class AgentType(Struct, frozen=True, kw_only=True):
    """A kind of subagent."""

    name: str
    description: str
    system: Callable[[], str]  # read when the agent is first used
    tools: tuple[str, ...] | None = None  # None: all that subagents may have
    model: str = "inherit"  # a name, or a role such as `fastModel`
    read_only: bool = False
    source: str = "built-in"


_READING = ("Read", "Glob", "Grep", "Bash", "LSP", "ToolSearch", "CallTool")
AGENT_TYPES = (
    AgentType(
        name="general-purpose",
        description="Multi-step work, with all tools",
        system=partial(prompt, "agent-general"),
    ),
    AgentType(
        name="Explore",
        description="Finds code and answers questions about it; read-only",
        system=partial(prompt, "agent-explore"),
        tools=_READING,
        model="fastModel",
        read_only=True,
    ),
    AgentType(
        name="Plan",
        description="Designs a change; read-only",
        system=partial(prompt, "agent-plan"),
        tools=_READING,
        read_only=True,
    ),
)


class ToolServers(Protocol):
    """The MCP servers of a session."""

    def describe(self) -> str:
        """Return the state of each, on one line."""

    async def settled(self) -> None:
        """Return once each has offered its tools, or has failed to."""

    async def look_for(self, text: str) -> None:
        """Wait for a server, if `text` calls a prompt of its own that is not known yet."""

    async def confirm(self) -> None:
        """Report those that fail and were not waited for. They may be stopped afterwards."""


class Resources(Struct, kw_only=True):
    """Extensions fill the tables, and may change them later, as MCP servers do."""

    config: Config
    stale: Callable[[], Awaitable[bool]]  # whether the settings have changed since
    policy: Policy
    connect: Callable[[str | None], Model]  # None: the main model
    # Runs the user's own command. The second text names it, if it becomes a job.
    shell: Callable[[str, str, ToolContext], Awaitable[Output]]
    system: str
    read_instructions: Callable[[], str]  # AGENTS.md and the like, as they are on disk now
    rules_for: Callable[[Path], dict[str, str]]  # the path rules that a file brings in, by name
    hooks: Hooks
    tools: dict[str, Tool[Any]] = {}
    commands: dict[str, Command] = {}
    agent_types: dict[str, AgentType] = {}
    # By topic. Each is sent once, and again only if it changes or compaction removed it.
    # The topic `tool X` goes only to an agent that has X.
    reminders: dict[str, str] = {}
    mcp: ToolServers | None = None
    status_rows: dict[str, Callable[[], str]] = {}  # further rows for /status
    variables: dict[str, str] = {}  # that plugins and hooks add to the environment of commands

    @property
    def command_env(self) -> dict[str, str]:
        return self.config.command_env | self.variables
