"""What `@file`, `@file:10-20`, `@folder` and `@agent-name` in a prompt bring with them."""

import asyncio
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from wave_code.core.agent import Agent
from wave_code.core.dispatch import call_tool
from wave_code.core.tool import Output
from wave_code.core.workspace import Workspace
from wave_code.protocol.errors import ToolError
from wave_code.protocol.events import Notice
from wave_code.protocol.messages import Mention, UserMessage, reminder
from wave_code.protocol.text import one_line
from wave_code.system.paths import expand

MAX_MENTIONS, MAX_FILES, MAX_MISSING = 200, 20, 5
_ATTACHMENT = "\n\n<attachment uri="  # starts each text that an editor adds after the user's words

# Chinese has no spaces, so a mention may follow any character that cannot be in an address.
_START = re.compile(r"(?<![A-Za-z0-9_.+/-])[@＠](?=[^\s@])")
_QUOTED = re.compile(r'"([^"\n]{1,1024})"|“([^”\n]{1,1024})”')
_BARE = re.compile(r"(?:\\ |\S){1,1024}")
# Where a name may end and the sentence continue: not inside an ASCII word, a path or an extension.
_NAME_END = re.compile(r"(?![A-Za-z0-9_/-]|\.[A-Za-z0-9])")
_FILE_NAME = re.compile(r"[\w-]+\.[A-Za-z]")
_LINES = re.compile(r"[:：#]L?(\d{1,9})(?:[-–~]L?(\d{1,9}))?")
_AGENT = re.compile(r"agent-(\S+)")
_MISSING_NAME = re.compile(r"[\w~./\\-]*\.[A-Za-z0-9]+|[\w~./\\-]*\w/?")
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)


class Target(NamedTuple):
    """What one mention names."""

    name: str  # as it was typed, with its lines
    path: Path | None = None  # None if nothing has that name
    lines: tuple[int, int] | None = None  # the first and the last
    agent: str = ""


async def attach_mentions(agent: Agent, text: str) -> tuple[tuple[Mention, ...], list[UserMessage]]:
    """Return what became of each mention, and the messages that go to the model with the prompt.

    A file is attached only if reading it needs no approval: the text may be piped or pasted.
    """
    kinds = list(agent.resources.agent_types)
    words = text.partition(_ATTACHMENT)[0]
    targets = await asyncio.to_thread(find_targets, words, agent.workspace, kinds)
    mentions: list[Mention] = []
    brought: list[UserMessage] = []
    files = 0
    for target in targets:
        if target.agent:
            mentions.append(Mention(target.name, "subagent"))
            brought.append(reminder(f"The user wants the {target.agent} agent used for this."))
        elif target.path is None:
            mentions.append(Mention(target.name, "no such file or folder", attached=False))
        else:
            files += 1
            mention, messages = await _attach(agent, target, target.path, files)
            mentions.append(mention)
            brought += messages
    return tuple(mentions), brought


def find_targets(text: str, workspace: Workspace, agent_types: list[str]) -> list[Target]:
    """Return what a prompt mentions, each once. In code, an `@` that names nothing is ignored."""
    code = [found.span() for found in _CODE.finditer(text)]
    targets: dict[str, Target] = {}
    missing = done = 0
    for start in islice(_START.finditer(text), MAX_MENTIONS):
        if (at := start.end()) <= done:
            continue
        if found := _agent_at(text, at, agent_types) or _path_at(text, at, workspace):
            target, done = found
            targets.setdefault(target.name, target)
            continue
        in_code = any(begin <= at < end for begin, end in code)
        if not in_code and missing < MAX_MISSING and (name := _missing_name(text, at)):
            missing += 1
            targets.setdefault(name, Target(name))
    return list(targets.values())


def _agent_at(text: str, at: int, agent_types: list[str]) -> tuple[Target, int] | None:
    if found := _AGENT.match(text, at):
        for kind in _starts(found[1][:200]):
            if kind in agent_types:
                return Target(f"agent-{kind}", agent=kind), found.start(1) + len(kind)
    return None


def _path_at(text: str, at: int, workspace: Workspace) -> tuple[Target, int] | None:
    """Return the longest name at this place that exists, and where its mention ends."""
    if quoted := _QUOTED.match(text, at):
        names = [(quoted[1] or quoted[2], quoted.end())]
    else:
        bare = _BARE.match(text, at)
        starts = _starts(bare[0] if bare else "")
        names = [(name.replace("\\ ", " "), at + len(name)) for name in starts]
    for name, end in names:
        is_punctuation = not name.strip("./~") and not name.endswith("./")
        if is_punctuation or (path := _locate(name, workspace)) is None:
            continue
        if os.path.isdir(path):
            names_missing_file = not quoted and _FILE_NAME.match(text, end)
            return None if names_missing_file else (Target(name, path), end)
        if not (lines := _LINES.match(text, end)):
            return Target(name, path), end
        first, last = sorted(max(1, int(number or lines[1])) for number in lines.groups())
        return Target(name + lines[0], path, (first, last)), lines.end()
    return None


def _starts(word: str) -> Iterator[str]:
    """Yield the starts of a word that could be a whole name, the longest first."""
    for end in range(len(word), 0, -1):
        if _NAME_END.match(word, end):
            yield word[:end]


def _locate(name: str, workspace: Workspace) -> Path | None:
    """Look from the session's folder, as completion does, then from where the shell has moved."""
    for folder in (workspace.root, workspace.cwd):
        path = expand(name, folder, workspace.home)
        if os.path.exists(path):
            return path
    return None


def _missing_name(text: str, at: int) -> str:
    if quoted := _QUOTED.match(text, at):
        return quoted[1] or quoted[2]
    found = _MISSING_NAME.match(text, at, at + 200)
    return found[0] if found else ""


async def _attach(
    agent: Agent, target: Target, path: Path, count: int
) -> tuple[Mention, list[UserMessage]]:
    try:
        if count > MAX_FILES:
            raise ToolError(f"A prompt may attach {MAX_FILES} files.")
        tool, output = await _read(agent, path, target.lines)
    except ToolError as error:
        why = one_line(agent.redact(str(error)), 160).removesuffix(".")
        if agent.options.unattended:  # nobody sees the prompt's own rows
            agent.emit(Notice(f"@{target.name} was not attached: {why}.", "warning"))
        told = reminder(f"@{target.name} was not attached: {why}.")
        return Mention(target.name, why, attached=False), [told]
    content = reminder(f"@{target.name}, as {tool} gives it:\n{output.text}")
    said = agent.conversation.topics
    rules = [
        reminder(text, name) for name, text in agent.rules_for(path).items() if name not in said
    ]
    return Mention(target.name, output.summary), [replace(content, images=output.images), *rules]


async def _read(agent: Agent, path: Path, lines: tuple[int, int] | None) -> tuple[str, Output]:
    """Read a file or list a folder, under the same rules and hooks as the model's own calls."""
    label = agent.workspace.label(path)
    arguments: dict[str, Any]
    if os.path.isdir(path):
        name, arguments = "Glob", {"pattern": "**/*", "path": label}
    else:
        name, arguments = "Read", {"file_path": label}
    if lines:
        arguments |= {"offset": lines[0], "limit": lines[1] - lines[0] + 1}
    if (tool := agent.tools.get(name)) is None:
        raise ToolError(f"The {name} tool is turned off.")
    output = await call_tool(agent, tool, arguments, may_ask=False)
    if output.is_error:
        raise ToolError(output.text)
    return name, output
