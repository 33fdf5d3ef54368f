"""Keeps a session's servers in step with its configuration, and its resources in step with them."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from wave_code.config.layers import Json
from wave_code.core.resources import Resources
from wave_code.core.session import Session
from wave_code.core.tool import Tool
from wave_code.extensions.mcp.names import prefixes
from wave_code.extensions.mcp.offers import Offer
from wave_code.extensions.mcp.server import McpServer, ServerOwner, State
from wave_code.extensions.mcp.server_config import DefinitionReader
from wave_code.extensions.mcp.tools import tools_of
from wave_code.extensions.plugins.plugin import Plugin
from wave_code.extensions.plugins.scoped_names import ScopedNames
from wave_code.permissions.decide import hidden
from wave_code.permissions.policy import Policy
from wave_code.permissions.rules import whole_tool
from wave_code.protocol.commands import Command
from wave_code.protocol.events import Notice
from wave_code.protocol.text import abridged, json_line, one_line, printable

SCHEMAS_LIMIT = 2_500  # bytes; with more than this in all, tools are sent by name only
INSTRUCTIONS_LIMIT = 2_000  # characters from each server
OPENINGS_LIMIT = 900  # characters of all the instructions, while the tools are sent by name only
CONFIRM_SECONDS = 3  # that the end of a run waits for a remembered server


class ServerStatus(Struct, frozen=True):
    name: str
    state: State
    error: str
    tools: tuple[str, ...]  # as the model and rules name them


def hub_of(session: Session) -> "McpHub | None":
    hub = session.resources.mcp
    return hub if isinstance(hub, McpHub) else None


def server_statuses(session: Session) -> list[ServerStatus]:
    if (hub := hub_of(session)) is None:
        return []
    return [
        ServerStatus(name, one.state, one.error, tuple(t.name for t in hub.tools(one).values()))
        for name, one in hub.servers.items()
    ]


class McpHub(ServerOwner):
    _resources: Resources
    _scoped_names: ScopedNames

    def __init__(self, session: Session) -> None:
        self.servers: dict[str, McpServer] = {}  # in the order of their names
        self.problems: list[str] = []
        self._session, self._reader = session, DefinitionReader()
        self._prefixes: dict[str, str] = {}
        self._built: dict[str, tuple[Offer, dict[str, Tool[Any]]]] = {}
        self._supplied: list[tuple[dict[str, Any], str]] = []  # the resources' tables, and our keys
        self._dialog = asyncio.Lock()  # so that the fields of two forms are not mixed
        self._leaving: set[asyncio.Task[None]] = set()

    def describe(self) -> str:
        return ", ".join(f"{name} ({server.state})" for name, server in self.servers.items())

    async def install(self, resources: Resources, plugins: Sequence[Plugin]) -> list[str]:
        config, before = resources.config, self.servers
        definitions, self.problems = self._reader.read(config, plugins)
        kept = {name: one for name, one in before.items() if one.definition in definitions}
        self.servers = {
            one.name: kept.get(one.name) or McpServer(one, config, self) for one in definitions
        }
        self._resources, self._prefixes = resources, prefixes(self.servers)
        self._scoped_names = ScopedNames(plugins)
        self._built, self._supplied = {}, []
        resources.mcp = self
        self._retire(one for name, one in before.items() if name not in kept)
        for name, server in self.servers.items():
            server.config = config
            if name not in kept and not server.definition.disabled:
                server.start(remembering=True)
        self._supply()
        if config.options.unattended or config.options.mode == "dontAsk":
            await self.settled()
        return self.problems

    async def settled(self) -> None:
        for server in list(self.servers.values()):
            if not server.is_remembered:
                await server.settled()

    async def look_for(self, text: str) -> None:
        word = "".join(text.split(maxsplit=1)[:1])
        if word.removeprefix("/") not in self._resources.commands:
            for name, server in list(self.servers.items()):
                if word.startswith(f"/{self._prefixes[name]}"):
                    await server.settled()

    async def confirm(self) -> None:
        """Report the remembered servers that fail, even if the run did not need them."""
        servers = [server for server in self.servers.values() if server.is_in_doubt]
        with suppress(TimeoutError):
            async with asyncio.timeout(CONFIRM_SECONDS):
                await asyncio.gather(*(server.confirm() for server in servers))
        for server in servers:
            if server.is_remembered:
                text = f"MCP server {server.name} had not answered when the run ended."
                self._warn(f"{text} `wave mcp list` checks it.")

    def roots(self) -> list[Path]:
        is_loaded = self._session.agent.shared.uses()
        policy = self._session.policy if is_loaded else self._resources.policy
        return [policy.root, *policy.added]

    async def elicit(self, server: McpServer, params: Json) -> Json:
        session = self._session
        is_loaded = session.agent.shared.uses()
        if session.options.unattended or not is_loaded or session.policy.mode == "dontAsk":
            asked = one_line(params["message"], 200)
            self._warn(f"MCP server {server.name} was declined, as nobody is here: {asked}")
            return {"action": "decline"}
        from wave_code.extensions.mcp.elicitation import Elicitation

        elicitation = Elicitation(
            server.name, session.ask_user, self._warn, server.config.command_env
        )
        async with self._dialog:
            return await elicitation.run(params)

    def _warn(self, text: str) -> None:
        text = self._resources.config.secrets.redact(text)
        self._session.publish(Notice(printable(text), "warning"))

    async def aclose(self) -> None:
        servers, self.servers = self.servers, {}
        self._retire(servers.values())
        await asyncio.gather(*self._leaving, return_exceptions=True)

    def tools(self, server: McpServer) -> dict[str, Tool[Any]]:
        """Return a server's tools, by its own names for them."""
        built = self._built.get(server.name)
        if built is None or built[0] is not server.offer:
            tools = tools_of(server, self._prefixes[server.name])
            built = self._built[server.name] = server.offer, tools
        return built[1]

    def _retire(self, servers: Iterable[McpServer]) -> None:
        for server in servers:
            self._leaving.add(task := asyncio.create_task(server.stop()))
            task.add_done_callback(self._leaving.discard)

    def changed(self, server: McpServer) -> None:
        if self.servers.get(server.name) is not server or server.state == "connecting":
            return
        session = self._session
        self._supply()
        if server.state == "error":
            self._warn(f"MCP server {server.name}: {server.error}")
        if session.agent.shared.uses(self._resources):  # not while they are being built
            session.agent.shared.approvals.load_resources(self._resources)
            session.announce()

    def _supply(self) -> None:
        """Replace all that came from servers, so that the order they answer in leaves no trace."""
        resources = self._resources
        for table, key in self._supplied:
            table.pop(key, None)
        tools: dict[str, Tool[Any]] = {}
        commands: dict[str, Command] = {}
        notes: dict[str, tuple[str, str]] = {}  # by topic: the server, and what it says
        size = 0
        for name, server in self.servers.items():
            prefix, own = self._prefixes[name], self.tools(server)
            resources.policy = _with_aliases(resources.policy, self._other_names(name, own))
            tools |= {tool.name: tool for tool in own.values()}
            if server.offer.prompts:
                from wave_code.extensions.mcp.prompts import commands_of

                commands |= {one.name: one for one in commands_of(self._session, server, prefix)}
            if names := [
                tool.name for tool in own.values() if not hidden(resources.policy, tool.name)
            ]:
                size += sum(len(json_line(tools[one].spec)) for one in names)
                if text := abridged(server.offer.instructions.strip(), INSTRUCTIONS_LIMIT):
                    notes[f"tool {names[0]}"] = name, text
                    size += len(text.encode())
                    for tool in own.values():
                        tool.guide = _introduced(name, text)
        deferred = size > SCHEMAS_LIMIT
        for tool in tools.values():
            tool.deferred = deferred
        # ToolSearch gives the whole of the instructions, with the schemas.
        room = OPENINGS_LIMIT // len(notes) if deferred and notes else INSTRUCTIONS_LIMIT * 2
        reminders = {
            topic: _introduced(name, text if len(text) <= room else one_line(text, room))
            for topic, (name, text) in notes.items()
        }
        self._supplied = []
        self._add(resources.tools, tools)
        self._add(resources.commands, commands)
        self._add(resources.reminders, reminders)

    def _other_names(self, server: str, tools: dict[str, Tool[Any]]) -> dict[str, str]:
        """Return the name that the model knows, for each other name that a rule may give a tool."""
        return {
            other: tool.name
            for name, tool in tools.items()
            for other in (f"mcp__{server}__{name}", *self._scoped_names.spellings(tool.name))
            if other != tool.name
        }

    def _add(self, table: dict[str, Any], items: dict[str, Any]) -> None:
        for key, item in items.items():
            if table.setdefault(key, item) is item:
                self._supplied.append((table, key))


def _introduced(server: str, instructions: str) -> str:
    return f"MCP server {server} says of its tools:\n{instructions}"


def _with_aliases(policy: Policy, aliases: dict[str, str]) -> Policy:
    """Extend each rule that has one of these names to its alias."""
    for verdict in ("deny", "ask", "allow"):
        rules = getattr(policy, verdict)
        more = [
            alias
            for name, alias in aliases.items()
            if whole_tool(rules, name) and not whole_tool(rules, alias)
        ]
        policy = replace(policy, **{verdict: (*rules, *more)}) if more else policy
    return policy
