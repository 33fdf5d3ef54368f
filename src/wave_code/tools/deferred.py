"""The two tools that stand in for all deferred ones: one finds a tool, the other calls it.

What is found arrives as a result, so the start of the request never changes and stays cached.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from wave_code.core.tool import Output, Tool, ToolContext
from wave_code.core.workspace import Workspace
from wave_code.permissions.decide import hidden
from wave_code.protocol.access import Access, Internal
from wave_code.protocol.errors import ToolError
from wave_code.protocol.messages import ToolCall
from wave_code.protocol.text import call_input, json_line, json_text

SHOWN = 5


class SearchArgs(Struct, frozen=True):
    query: Annotated[str, Meta(description="Tool names, or keywords")]


class ToolSearch(Tool[SearchArgs]):
    name = "ToolSearch"
    description = "Get the schemas of tools that are listed only by name."
    args_type = SearchArgs
    concurrent = True
    stands_in = True

    def __init__(self, tools: Mapping[str, Tool[Any]]) -> None:
        self._tools = tools

    def access(self, args: SearchArgs, workspace: Workspace) -> Access:
        return Internal()

    async def run(self, args: SearchArgs, ctx: ToolContext) -> Output:
        tools = [
            tool
            for tool in self._tools.values()
            if tool.deferred
            and not hidden(ctx.policy, tool.name)
            and not (tool.main_only and ctx.agent_type)
        ]
        words = set(re.findall(r"[\w-]+", args.query.lower()))
        named = [tool for tool in tools if tool.name.lower() in words]
        found = named or _ranked(tools, args.query)
        if not found:
            return Output("No tool matches. Try other words.", "0 found")
        shown = named or found[:SHOWN]
        text = b"".join(json_line(tool.spec) for tool in shown).decode()
        guides = dict.fromkeys(tool.guide for tool in shown if tool.guide)
        text += "".join(f"{guide}\n" for guide in guides)
        if others := found[len(shown) : SHOWN * 5]:
            text += f"Also matching: {', '.join(tool.name for tool in others)}"
        return Output(text.strip(), f"{len(found)} found")


def _ranked(tools: Sequence[Tool[Any]], query: str) -> list[Tool[Any]]:
    """Rank the tools for a query.

    A rare term counts for more than a common one, and more in a name than in a description.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", query[:500]).lower()
    terms = [re.sub(r"(?<=...)s$", "", word) for word in re.findall(r"[a-z0-9]+", spaced)]
    # Chinese has no spaces, so other scripts are matched by pairs of characters.
    for run in re.findall(r"[^\W\x00-\x7f]+", spaced):
        terms += [run[at : at + 2] for at in range(max(1, len(run) - 1))]
    texts = [(tool.name.removeprefix("mcp__").lower(), tool.description.lower()) for tool in tools]
    scores = [0.0] * len(tools)
    for term in dict.fromkeys(terms):
        hits = [3 * (term in name) + (term in about) for name, about in texts]
        rarity = math.log(1 + len(hits) / (1 + sum(map(bool, hits))))
        scores = [score + hit * rarity for score, hit in zip(scores, hits, strict=True)]
    order = sorted(range(len(tools)), key=lambda at: (-scores[at], len(tools[at].name)))
    return [tools[at] for at in order if scores[at]]


class CallArgs(Struct, frozen=True):
    name: str
    arguments: dict[str, Any] = {}


class CallTool(Tool[CallArgs]):
    name = "CallTool"
    description = "Run a tool that ToolSearch has described."
    args_type = CallArgs
    stands_in = True

    def __init__(self, tools: Mapping[str, Tool[Any]]) -> None:
        self._tools = tools

    def forward(self, call: ToolCall) -> ToolCall:
        given = call_input(call.arguments)
        name, arguments = given.get("name"), given.get("arguments") or {}
        if not (isinstance(name, str) and name in self._tools):
            return call
        text = arguments if isinstance(arguments, str) else json_text(arguments)
        return replace(call, name=name, arguments=text)

    def access(self, args: CallArgs, workspace: Workspace) -> Access:
        return Internal()

    async def run(self, args: CallArgs, ctx: ToolContext) -> Output:
        """Fail, because only a call that could not be forwarded gets here."""
        raise ToolError(f"There is no tool {args.name!r}. ToolSearch gives the full names.")
