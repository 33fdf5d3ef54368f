"""Commands about what the agent may do."""

import asyncio
import os
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from wave_code.config.layers import Layer, user_files
from wave_code.config.saving import remember, remove_rule
from wave_code.core.session import Session
from wave_code.permissions.build import zone_folder
from wave_code.protocol.access import Mode
from wave_code.protocol.errors import WaveError
from wave_code.protocol.views import Menu, Row, Text, View
from wave_code.system.paths import shorten
from wave_code.tools.plan import plan_text

MODES: dict[Mode, str] = {
    "default": "Ask before edits and commands",
    "acceptEdits": "Edit the project freely; ask before commands",
    "plan": "Read only, and write a plan",
    "dontAsk": "Refuse whatever would ask",
    "bypassPermissions": "Never ask; only deny rules hold",
}
_GROUPS = {"deny": "Denied", "ask": "Always asked", "allow": "Allowed"}


async def permissions(session: Session, wanted: str) -> View:
    action, _, rule = wanted.partition(" ")
    if action == "remove":
        return await _remove(session, rule.strip())
    if action == "show":
        return await asyncio.to_thread(_describe, session, rule.strip())
    may_bypass = session.info().may_bypass
    modes = [mode for mode in get_args(Mode) if may_bypass or mode != "bypassPermissions"]
    if wanted:
        mode = next((mode for mode in modes if mode.lower() == wanted.lower()), None)
        if mode is None:
            raise WaveError(f"The mode must be one of: {', '.join(modes)}.")
        await session.set_mode(mode)
        return Text(f"The permission mode is {mode}.")
    policy = session.policy
    rows = [Row(m, MODES[m], "Mode", f"/permissions {m}", m == policy.mode) for m in modes]
    for kind, group in _GROUPS.items():
        rows += [Row(it, "", group, f"/permissions show {it}") for it in getattr(policy, kind)]
    rows += [Row(str(folder), group="Safe zone") for folder in policy.zone]
    notes = ["Choose a rule to see where it is from, or to remove it."]
    if policy.sandbox:
        notes.append("Commands run in the sandbox. See /sandbox.")
    return Menu("Permissions", tuple(rows), " ".join(notes))


def _describe(session: Session, rule: str) -> View:
    kind = _kind_of(session, rule)
    files = [shorten(layer.path, session.config.home) for layer in _sources(session, kind, rule)]
    source = f"It is in {' and '.join(files)}." if files else "It lasts for this session."
    rows = (
        Row("Keep it", command="/permissions"),
        Row("Remove it", command=f"/permissions remove {rule}"),
    )
    return Menu(f"{_GROUPS[kind]}: {rule}", rows, source)


async def _remove(session: Session, rule: str) -> View:
    kind, config, options = _kind_of(session, rule), session.config, session.options
    if rule in (*options.allowed_tools, *options.disallowed_tools):
        raise WaveError(f"{rule} comes from a flag. Start Wave without it, and try again.")
    files: list[Path] = []
    for layer in await asyncio.to_thread(_sources, session, kind, rule):
        if layer.managed:
            raise WaveError(f"{rule} is managed by your organisation, so it cannot be removed.")
        if layer.folder is None and layer.path not in user_files(config.home, config.data):
            raise WaveError(f"{rule} comes from --settings. Start Wave without it.")
        files.append(layer.path)
    for path in files:
        await asyncio.to_thread(remove_rule, options.env, path, kind, rule)
    session.forget_rule(rule)
    if kind == "deny":
        denials = _without(rule, options.restored_denials)
        lost = tuple(replace(it, deny=_without(rule, it.deny)) for it in options.lost_rules)
        options = replace(options, restored_denials=denials, lost_rules=lost)
    elif kind == "ask":
        asks = _without(rule, options.restored_asks)
        lost = tuple(replace(it, ask=_without(rule, it.ask)) for it in options.lost_rules)
        options = replace(options, restored_asks=asks, lost_rules=lost)
    await session.reconfigure(options)
    where = " and ".join(shorten(path, config.home) for path in files) or "this session"
    return Text(f"Removed {rule} from {where}.")


def _without(rule: str, rules: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(other for other in rules if other != rule)


def _kind_of(session: Session, rule: str) -> str:
    """Return the list that holds the rule. If several do, the one that is safest to shorten."""
    for kind in reversed(_GROUPS):
        if rule in getattr(session.policy, kind):
            return kind
    if not rule:
        raise WaveError("Name the rule, as in /permissions remove Bash(make *).")
    raise WaveError(f"There is no rule {rule}. /permissions lists the rules.")


def _sources(session: Session, kind: str, rule: str) -> list[Layer]:
    """Return the settings that hold the rule now. It may have been saved since they loaded."""
    found = []
    for layer in session.config.reload().layers:
        if layer.lost:
            continue
        settings = layer.settings
        hosts = settings.sandbox.allowed_domains if kind == "allow" else ()
        if rule in (*getattr(settings.permissions, kind), *(f"Network({it})" for it in hosts)):
            found.append(layer)
    return found


async def add_dir(session: Session, arguments: str) -> View:
    # The path is the rest of the line, so that spaces and backslashes need no quoting.
    name = arguments.removeprefix("--remember").removesuffix("--remember").strip()
    keep = name != arguments
    if not name:
        added = "".join(f"\n  {path}" for path in session.policy.added) or " none"
        return Text(f"Usage: /add-dir [--remember] <path>\nAdditional directories:{added}")
    if len(name) > 1 and name[0] == name[-1] in "'\"":
        name = name[1:-1]
    config = session.config
    path = zone_folder(name, config.root, config.home)
    how_long = "for this session"
    if keep:
        env = session.options.env
        file = await asyncio.to_thread(
            remember, env, config.root, "additionalDirectories", [str(path)]
        )
        how_long = f"and saved it in {os.path.relpath(file, config.root)}"
    session.add_directory(path)
    return Text(f"Added {path} {how_long}.")


async def plan(session: Session, task: str) -> View | None:
    policy = session.policy
    await session.set_mode("plan")
    if task:
        await session.prompt(task)
        return None
    if policy.mode != "plan":
        return Text("Plan mode is on: nothing changes until you approve a plan.")
    text = plan_text(policy)
    return Text(f"{text}\n\n`{policy.plan_file}`", "markdown") if text else Text("No plan yet.")
