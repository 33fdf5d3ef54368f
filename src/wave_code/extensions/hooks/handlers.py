"""The hooks that plugins, settings and frontmatter define, and the calls that each one matches."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wave_code.config.layers import Layer
from wave_code.config.load import Config
from wave_code.config.settings import Hook
from wave_code.config.trust import FolderConfig
from wave_code.extensions.plugins.loading import installed_plugins
from wave_code.extensions.plugins.plugin import Plugin
from wave_code.extensions.skills.definition import Definition
from wave_code.permissions.rules import canonical, check_rules
from wave_code.protocol.errors import ConfigError
from wave_code.protocol.hooks import EVENTS

MAX_SECONDS = 600.0

_BY_KEY = {event.lower(): event for event in EVENTS}
# Claude Code has these too. A file shared with it is not wrong for naming them.
_FOREIGN = """ConfigChange DirectoryAdded Elicitation ElicitationResult FileChanged
    InstructionsLoaded MessageDisplay PermissionDenied PostModelSwitch PostToolBatch PreModelSwitch
    Setup TaskCompleted TaskCreated TeammateIdle"""


class Handler(Struct, frozen=True, kw_only=True):
    event: str
    file: str
    matcher: str = ""
    hook: Hook = Hook()
    skill: str = ""  # it is in force once this skill has been used
    agent: str = ""  # it is in force inside this kind of subagent
    env: Mapping[str, str] = {}
    folder: Path | None = None  # the part of the project that defines it, and where it runs
    fault: str = ""  # why it cannot run, with its file

    @property
    def timeout(self) -> float:
        return min(self.hook.timeout or MAX_SECONDS, MAX_SECONDS)

    def identity(self, root: Path) -> tuple[object, ...]:
        """Return what two handlers have in common if running both would do the same twice."""
        hook, folder = self.hook, self.folder or root
        return hook.line, hook.condition, hook.async_, self.fault, folder, *self.env.values()

    def matches(self, subject: str) -> bool:
        """Tell whether the matcher fits. Where an event has no subject, any matcher does."""
        return not (subject and self.matcher) or matches(self.matcher, subject)


class _Group(Struct):
    hooks: list[Any]
    matcher: str | None = None


def matches(matcher: str, subject: str) -> bool:
    """Match names and globs joined by `|`, or else a regular expression. Raises `re.error`."""
    if _is_regex(matcher):
        return re.search(matcher, subject, re.IGNORECASE) is not None
    globs = re.split("[|,， ]+", matcher.strip("{}"))
    return any(fnmatchcase(canonical(subject), canonical(glob)) for glob in globs)


def _is_regex(matcher: str) -> bool:
    return not set(matcher).isdisjoint(".^$+()[]\\")


def read_hooks(
    config: Config, plugins: Sequence[Plugin], definitions: Sequence[Definition]
) -> list[Handler]:
    """Return the hooks in the order in which they run. One that cannot run has a fault."""
    if any(layer.disables_hooks for layer in config.layers):
        return [handler for layer in config.layers if layer.managed for handler in _hooks_of(layer)]
    handlers = [handler for plugin in plugins for handler in plugin_hooks(plugin)]
    handlers += [handler for layer in config.layers for handler in _hooks_of(layer)]
    for definition in definitions:
        folder = definition.source.folder
        handlers += [replace(handler, folder=folder) for handler in definition_hooks(definition)]
        if not definition.source.trusted:
            handlers += _suspended_in(definition, config)
    return [*handlers, *_suspended_guards(config, plugins)]


def _hooks_of(layer: Layer) -> list[Handler]:
    found = _read_file(str(layer.path), layer.values.get("hooks", {}), {})
    return [replace(handler, folder=layer.folder) for handler in found]


def _suspended_guards(config: Config, in_use: Sequence[Plugin]) -> Iterator[Handler]:
    """Yield a stand-in for each guard that was trusted, and is now waiting for trust again."""
    for layer in config.suspended:
        handlers = _hooks_of(layer)
        enabled = [name for name, on in layer.values.get("enabledPlugins", {}).items() if on]
        for plugin in installed_plugins(config, enabled):
            if all(plugin.name != other.name for other in in_use):
                handlers += plugin_hooks(plugin)
        yield from _stand_ins(handlers, str(layer.path), layer.folder)


def _suspended_in(owner: Definition, config: Config) -> Iterator[Handler]:
    """Yield a stand-in for each guard of a definition that was trusted, and no longer is."""
    folder, hooks = owner.source.folder, owner.fields["hooks"]
    if folder and isinstance(hooks, dict):
        trust = FolderConfig(config.options.env, folder)
        name = trust.name(Path(owner.path))
        if any(name in (record.accepted or {}) for record in trust.records):
            yield from _stand_ins(definition_hooks(replace(owner, hooks=hooks)), owner.path, folder)


def _stand_ins(handlers: Iterable[Handler], file: str, folder: Path | None) -> Iterator[Handler]:
    fault = f"{file} is waiting for your trust: run `wave trust`."
    for handler in handlers:
        traits = EVENTS.get(handler.event)
        if traits and traits.about_tool and traits.decides and not handler.hook.async_:
            yield replace(handler, event="PreToolUse", folder=folder, fault=fault)


def plugin_hooks(plugin: Plugin) -> Iterator[Handler]:
    for why in plugin.hook_problems:
        # Nobody knows what these would have guarded.
        fault = f"Plugin {plugin.name}: {why}"
        yield Handler(event="PreToolUse", file=str(plugin.root), fault=fault)
    for part in plugin.hooks:
        yield from _read_file(str(part.file), part.data, plugin.env)


def definition_hooks(owner: Definition) -> Iterator[Handler]:
    for handler in _read_file(owner.path, owner.hooks, owner.variables):
        if owner.kind != "agent":
            yield replace(handler, skill=owner.name)
            continue
        event = "SubagentStop" if handler.event == "Stop" else handler.event
        handler = replace(handler, agent=owner.name, event=event)
        if event in EVENTS and not EVENTS[event].in_subagents:
            handler = _faulty(handler, "never fires inside a subagent")
        yield handler


def _read_file(file: str, events: Mapping[str, Any], env: Mapping[str, str]) -> Iterator[Handler]:
    for name, groups in events.items():
        event = _BY_KEY.get(name.replace("-", "").replace("_", "").strip().lower())
        blank = Handler(event=event or name, file=file, env=env)
        if event is None and name not in _FOREIGN.split():
            from difflib import get_close_matches

            if near := get_close_matches(name, EVENTS, 1, 0.8):
                blank = _faulty(blank, f"is no event; did you mean {near[0]}")
                blank = replace(blank, event=near[0])
            else:
                blank = _faulty(blank, "is no event")
        for group in groups if isinstance(groups, list) else [groups]:
            yield from _read_group(blank, group)


def _read_group(blank: Handler, found: Any) -> Iterator[Handler]:
    try:
        group = msgspec.convert(found, _Group)
    except msgspec.ValidationError as error:
        yield _faulty(blank, f'must be a list of {{"matcher": …, "hooks": […]}}: {error}')
        return
    blank = _with_matcher(blank, (group.matcher or "").strip())
    for one in group.hooks:
        try:
            # In frontmatter, numbers and flags are text.
            hook = msgspec.convert(one, Hook, strict=False)
            check_rules(filter(None, [hook.condition]), "`if`")
        except (msgspec.ValidationError, ConfigError) as error:
            yield _faulty(blank, f"has a wrong hook: {str(error).rstrip('.')}")
            continue
        handler = replace(blank, hook=hook)
        if hook.type != "command":
            yield _faulty(handler, f"has a hook of type {hook.type!r}; Wave runs only `command`")
        elif not hook.command.strip() or "\0" in hook.line:
            yield _faulty(handler, "has a hook without a usable `command`")
        else:
            yield handler


def _with_matcher(blank: Handler, matcher: str) -> Handler:
    tool = matcher.partition("(")[0]
    if tool in ("Bash", "Read", "Edit", "Write", "WebFetch") and matcher.endswith(")"):
        why = f"has the matcher {matcher!r}, but a matcher sees only the name: write {tool}"
        return _faulty(replace(blank, matcher=tool), why)
    try:
        if _is_regex(matcher):
            re.compile(matcher, re.IGNORECASE)
    except (re.error, RecursionError, OverflowError) as error:
        return _faulty(blank, f"has the matcher {matcher[:200]!r}, which is not valid: {error}")
    return replace(blank, matcher=matcher)


def _faulty(handler: Handler, why: str) -> Handler:
    return replace(
        handler, fault=handler.fault or f"{handler.file}: `hooks.{handler.event}` {why}."
    )
