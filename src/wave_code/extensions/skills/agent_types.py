"""Turns a subagent's definition into an agent type."""

import os
from collections.abc import Mapping
from pathlib import Path

from wave_code.core.resources import AgentType, Resources
from wave_code.extensions.skills.definition import Definition, names
from wave_code.permissions.rules import canonical
from wave_code.protocol.commands import find_named
from wave_code.protocol.errors import ConfigError
from wave_code.protocol.text import one_line

DESCRIPTION_LIMIT = 500  # characters; it is in every request

# Claude Code's tools, past and present, and the ones that do their jobs here.
_COUNTERPARTS = {
    "ls": ("Glob",),
    "notebookread": ("Read",),
    "notebookedit": ("Edit", "NotebookEdit"),
    "todowrite": ("TaskCreate", "TaskUpdate", "TaskList", "TaskGet"),
    "todoread": ("TaskList", "TaskGet"),
    "killshell": ("TaskStop",),
    "killbash": ("TaskStop",),
    "bashoutput": ("Read",),
    "taskoutput": ("Read",),
    "slashcommand": ("Skill",),
}


def as_agent_type(
    agent: Definition, resources: Resources, skills: Mapping[str, Definition], problems: list[str]
) -> AgentType:
    read_only = str(agent.fields.get("permissionmode")).lower() == "plan"
    try:
        tools = _tools(agent, resources, read_only)
    except ConfigError as error:
        problems.append(f"{error} Until then, {agent.name} has no tools.")
        tools = ()
    preloaded = _preloaded(agent, skills, problems)
    return AgentType(
        name=agent.name,
        description=one_line(agent.description, DESCRIPTION_LIMIT),
        system=lambda: _system(agent, preloaded, resources.config.root),
        tools=tools,
        model=agent.model,
        read_only=read_only,
        source=agent.source.label,
    )


def _preloaded(
    agent: Definition, skills: Mapping[str, Definition], problems: list[str]
) -> list[Definition]:
    """Return the skills that the frontmatter's `skills` gives the subagent from its start."""
    try:
        wanted = names(agent.fields, "skills", agent.path)
    except ConfigError as error:
        problems.append(str(error))
        return []
    found = []
    for name in wanted:
        if skill := skills.get(agent.source.prefix + name) or find_named(skills, name):
            found.append(skill)
        else:
            problems.append(f"{agent.path}: `skills` names {name}, which the model cannot load.")
    return found


def _system(agent: Definition, skills: list[Definition], root: Path) -> str:
    from wave_code.extensions.skills.template import fill

    parts = [fill(agent.body, agent.folders(root))]
    for skill in skills:
        parts.append(f"# The skill {skill.name}, whose files are in {os.path.dirname(skill.path)}")
        parts.append(fill(skill.body, skill.folders(root)))
    return "\n\n".join(parts)


def _tools(agent: Definition, resources: Resources, read_only: bool) -> tuple[str, ...] | None:
    """Return the subagent's tools, or None for all. Where it is unsure, it gives fewer."""
    if not (read_only or agent.fields.keys() & {"tools", "disallowedtools"}):
        return None
    known = {canonical(name): name for name in resources.tools}

    def listed(key: str) -> list[str]:
        bare = (rule.partition("(")[0] for rule in names(agent.fields, key, agent.path))
        return [known.get(canonical(name), name.removesuffix("__*")) for name in bare]

    wanted: list[str] = []
    for name in listed("tools"):
        wanted += _COUNTERPARTS.get(name.lower(), [name])
    everything = agent.fields.get("tools") in (None, "") or wanted in (["*"], ["all"], ["All"])
    barred = listed("disallowedtools")
    if {"Edit", "Write"} & set(barred):
        barred.append("NotebookEdit")
    if read_only:
        barred.append("Skill")  # a skill's shell may write
    if everything and not barred:
        return None
    offered = dict.fromkeys(resources.tools if everything else wanted)
    return tuple(name for name in offered if not any(_overlap(name, no) for no in barred))


def _overlap(one: str, other: str) -> bool:
    """Tell whether two names share a tool, as an MCP server and any of its tools do."""
    return f"{one}__".startswith(f"{other}__") or f"{other}__".startswith(f"{one}__")
