"""Describes the built-in tools without loading them. Each tool loads at its first call.

The tools' own classes are the source of `tool_catalog.json`, and a test keeps the two in step.
"""

from collections.abc import Callable
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from wave_code.core.tool import Output, Tool, ToolContext
from wave_code.core.workspace import Workspace
from wave_code.protocol.access import Access
from wave_code.protocol.messages import ToolCall
from wave_code.protocol.model import ToolSpec

CATALOG = Path(__file__).with_suffix(".json")


class CatalogEntry(Struct, frozen=True):
    """All that is asked of a tool before it is called."""

    parameters: dict[str, Any]
    attributes: dict[str, Any]  # its name, its description, and the traits that it sets


class ListedTool(Tool[Any]):
    """Stands for the tool whose class is at `path`, such as `tools.read.Read`.

    `make` is given that class at the first call, and returns the tool.
    """

    def __init__(self, path: str, make: Callable[[Any], Tool[Any]]) -> None:
        self._path, self._make = path, make
        vars(self).update(_entries()[path].attributes)

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, _entries()[self._path].parameters)

    @cached_property
    def _tool(self) -> Tool[Any]:
        return self._make(_load(self._path))

    def forward(self, call: ToolCall) -> ToolCall:
        return self._tool.forward(call)

    def label(self, arguments: dict[str, Any]) -> str:
        return self._tool.label(arguments)

    def parse(self, arguments: dict[str, Any]) -> Any:
        return self._tool.parse(arguments)

    def access(self, args: Any, workspace: Workspace) -> Access:
        return self._tool.access(args, workspace)

    async def preview(self, args: Any, workspace: Workspace) -> str:
        return await self._tool.preview(args, workspace)

    async def run(self, args: Any, ctx: ToolContext) -> Output:
        return await self._tool.run(args, ctx)


def listed(path: str, *arguments: object) -> ListedTool:
    """Return the tool that the class at `path` makes of these arguments."""
    return ListedTool(path, lambda kind: kind(*arguments))


@cache
def _entries() -> dict[str, CatalogEntry]:
    return msgspec.json.decode(CATALOG.read_bytes(), type=dict[str, CatalogEntry])


def _load(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"wave_code.{module}"), name)
