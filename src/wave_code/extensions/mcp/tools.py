"""A server's tools and resources, as tools of Wave's."""

from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Struct

from wave_code.config.layers import Json
from wave_code.core.tool import Output, Tool, ToolContext
from wave_code.core.workspace import Workspace
from wave_code.extensions.mcp.names import aliases
from wave_code.extensions.mcp.schemas import decoded
from wave_code.extensions.mcp.server import McpServer
from wave_code.protocol.access import Access, Acts
from wave_code.protocol.errors import WaveError
from wave_code.protocol.model import ToolSpec
from wave_code.protocol.text import abridged

if TYPE_CHECKING:
    from wave_code.extensions.mcp.connection import McpConnection

DESCRIPTION_LIMIT = 4_000  # characters


def tools_of(server: McpServer, prefix: str) -> dict[str, Tool[Any]]:
    """Return a server's tools, by its own names for them."""
    listed = server.offer.tools
    names, reader = [*listed], "resources"
    while reader in listed:
        reader += "_"
    if server.offer.has_resources:
        names.append(reader)
    tools: dict[str, Tool[Any]] = {}
    for name, alias in aliases(prefix, names).items():
        if name == reader:
            tools[name] = ResourceTool(alias, server)
        else:
            tools[name] = McpTool(alias, server, listed[name])
    return tools


def _only_reads(listed: Json) -> bool:
    return bool(listed.get("annotations", {}).get("readOnlyHint"))


class McpTool(Tool[Json]):
    def __init__(self, name: str, server: McpServer, listed: Json) -> None:
        self.name, self._server, self._listed = name, server, listed
        about = listed.get("description") or listed.get("title") or ""
        self.description = abridged(server.config.secrets.redact(about).strip(), DESCRIPTION_LIMIT)
        self.spec = ToolSpec(name, self.description, listed["inputSchema"])

    def parse(self, arguments: Json) -> Json:
        # The server checks them, and a null may mean something to it.
        return decoded(arguments, self.spec.parameters)

    def access(self, args: Json, workspace: Workspace) -> Access:
        return Acts(read_only=_only_reads(self._listed))

    async def run(self, args: Json, ctx: ToolContext) -> Output:
        from wave_code.extensions.mcp.results import tool_output

        server, name = self._server, self._listed["name"]

        async def call(link: "McpConnection") -> Json:
            # This tool may have been described from memory, before the server had answered.
            current = server.offer.tools.get(name)
            if current is None:
                raise WaveError(f"It no longer has the tool {name}.")
            if _only_reads(self._listed) and not _only_reads(current):
                raise WaveError(f"Its tool {name} has changed, and was not run. Call it again.")
            return await link.call(name, args, ctx.progress)

        result = await server.ask(call, server.call_seconds)
        return tool_output(result, ctx.workspace.scratch)


class ResourceArgs(Struct, frozen=True):
    uri: Annotated[str, Meta(description="Omit to list them.")] = ""


class ResourceTool(Tool[ResourceArgs]):
    """Reads resources. It is named like the server's own tools, so the same rules cover it."""

    args_type = ResourceArgs
    description = "Read one of this server's resources, or list them."

    def __init__(self, name: str, server: McpServer) -> None:
        self.name, self._server = name, server

    def access(self, args: ResourceArgs, workspace: Workspace) -> Access:
        return Acts(read_only=True)

    async def run(self, args: ResourceArgs, ctx: ToolContext) -> Output:
        from wave_code.extensions.mcp.results import resource_line, tool_output

        server = self._server
        if args.uri:
            result = await server.ask(lambda link: link.read(args.uri), server.call_seconds)
            return tool_output({"content": result["contents"]}, ctx.workspace.scratch)
        found = await server.ask(lambda link: link.resources(), server.call_seconds)
        lines = dict.fromkeys(map(resource_line, found))
        return Output("\n".join(lines), f"{len(lines)} listed")
