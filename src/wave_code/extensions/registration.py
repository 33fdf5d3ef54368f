"""Adds skills, commands, subagents and hooks to a session's resources."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from wave_code.config.load import Config
from wave_code.core.resources import Resources
from wave_code.core.session import Session
from wave_code.core.tool import Tool
from wave_code.extensions.skills.definition import Definition
from wave_code.extensions.skills.discovery import Catalog
from wave_code.extensions.skills.skill_tool import as_command, listing
from wave_code.protocol.hooks import Hooks

if TYPE_CHECKING:
    from wave_code.extensions.plugins.plugin import Plugin


def install(
    session: Session,
    resources: Resources,
    plugins: Sequence["Plugin"],
    skill_tool: Callable[[dict[str, Definition]], Tool[Any]],
) -> list[str]:
    """Add the extensions, after the built-in tools. Return what is wrong, with file and cause."""
    catalog = Catalog.of(resources, plugins)
    problems = catalog.problems
    skills = {one.name: one for one in catalog.callables if one.for_model}
    listed = [one for one in skills.values() if one.kind == "skill"]
    resources.tools["Skill"] = skill_tool(skills)
    resources.reminders["tool Skill"] = listing(listed, resources.policy)
    line = asyncio.Lock()
    resources.commands |= {
        one.name: as_command(session, one, line) for one in catalog.callables if one.for_user
    }
    resources.policy = replace(
        resources.policy, readable=(*resources.policy.readable, *catalog.folders)
    )
    if catalog.agents:
        from wave_code.extensions.skills.agent_types import as_agent_type

        for one in catalog.agents:
            resources.agent_types[one.name] = as_agent_type(one, resources, skills, problems)
    resources.hooks = load_hooks(resources.config, plugins, session, problems, catalog.with_hooks)
    resources.config.loaded.extend(plugin.root for plugin in plugins)
    resources.variables = _variables(resources, plugins)
    return problems


def _variables(resources: Resources, plugins: Sequence["Plugin"]) -> dict[str, str]:
    """Return what hooks and plugins add to the environment of commands."""
    variables = dict(resources.hooks.variables)
    if programs := [str(plugin.programs) for plugin in plugins if plugin.programs]:
        path = variables.get("PATH") or resources.config.env.get("PATH") or os.defpath
        # They come last, so that none can stand in for a command that runs without asking.
        variables["PATH"] = os.pathsep.join(dict.fromkeys([*path.split(os.pathsep), *programs]))
    return variables


def load_hooks(
    config: Config,
    plugins: Sequence["Plugin"],
    session: Session | None = None,
    problems: list[str] | None = None,
    definitions: Sequence[Definition] = (),
) -> Hooks:
    """Return the hooks in force. Without a session, the caller reports `HookResult.failure`."""
    before = session.resources.hooks if session and session.agent.shared.uses() else Hooks()
    in_plugins = any(one.hooks or one.hook_problems for one in plugins)
    defined = config.settings.hooks or config.suspended or in_plugins or definitions
    if not defined and type(before) is Hooks:
        return before
    from wave_code.extensions.hooks.handlers import read_hooks
    from wave_code.extensions.hooks.runner import Runner
    from wave_code.extensions.plugins.scoped_names import ScopedNames

    handlers = read_hooks(config, plugins, definitions)
    if problems is not None:
        problems += dict.fromkeys(one.fault for one in handlers if one.fault)
        if session and isinstance(before, Runner):
            lost = {one.skill for one in before.handlers} - {one.skill for one in handlers}
            problems += [
                f"The hooks of /{name} no longer apply: its file is gone, changed or not trusted."
                for name in session.conversation.skills
                if name in lost
            ]
    return Runner(config, handlers, ScopedNames(plugins), session, before)
