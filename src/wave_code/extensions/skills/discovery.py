"""Where definitions are found, and which one gets a name that several want."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from wave_code.config.frontmatter import split_frontmatter
from wave_code.config.grants import walk
from wave_code.config.layers import SIZE_LIMIT
from wave_code.config.load import Config
from wave_code.core.resources import Resources
from wave_code.extensions.skills.definition import Definition, Kind, Source, name_from, parse
from wave_code.permissions.decide import readable
from wave_code.permissions.guarded import within
from wave_code.permissions.policy import Policy
from wave_code.protocol.errors import ConfigError, explain
from wave_code.system.files import read_text

if TYPE_CHECKING:
    from wave_code.extensions.plugins.plugin import Plugin

BUILT_IN = os.path.join(os.path.dirname(__file__), "builtin")

# Weakest first, so a skill beats a command of the same name.
_PLACES: tuple[tuple[Kind, tuple[str, ...]], ...] = (
    ("agent", (".claude", ".wave")),
    ("command", (".claude", ".wave")),
    ("skill", (".agents", ".claude", ".wave")),
)


class Catalog:
    """All the definitions in force, weakest source first. A broken one spoils no other."""

    def __init__(
        self,
        config: Config,
        policy: Policy,
        plugins: Sequence["Plugin"],
        reserved: Iterable[str] = (),
        shipped: Iterable[str] = (),
    ) -> None:
        """Find the definitions.

        `reserved` names Wave's own commands, and `shipped` its subagents.
        """
        self._config, self._may_read = config, readable(policy)
        self.problems: list[str] = []
        self.folders: list[Path] = []  # that the skills keep their other files in
        found = [one for place in self._places(plugins) for one in self._read_all(*place)]
        if any(plugin.mcp_servers for plugin in plugins):
            found = _with_own_tool_names(found, plugins)
        self.callables = self._named((d for d in found if d.kind != "agent"), reserved, ())
        self.agents = self._named((d for d in found if d.kind == "agent"), (), shipped)
        # Also those that are not trusted, whose guards may once have been.
        self.with_hooks = [
            one for one in (*self.callables, *self.agents) if one.fields.get("hooks")
        ]

    @classmethod
    def of(cls, resources: Resources, plugins: Sequence["Plugin"]) -> "Catalog":
        reserved = [
            name for name, command in resources.commands.items() if command.source == "built-in"
        ]
        shipped = [
            name for name, kind in resources.agent_types.items() if kind.source == "built-in"
        ]
        return cls(resources.config, resources.policy, plugins, reserved, shipped)

    def _places(self, plugins: Sequence["Plugin"]) -> Iterator[tuple[Kind, str, Source]]:
        config = self._config
        yield "skill", BUILT_IN, Source("built-in")
        # Only here can the path of a plugin pass through a link. Resolving each one is slow.
        data = config.data.resolve() if plugins else config.data
        for plugin in plugins:
            if plugin.skills or plugin.commands or plugin.agents or plugin.programs:
                real = str(plugin.root).replace(f"{config.data}{os.sep}", f"{data}{os.sep}", 1)
                self.folders.append(Path(real) if data != config.data else plugin.root)
            yield from plugin_places(plugin)
        bases = {config.home: Source("user")}
        for folder in config.folders:
            bases.setdefault(folder, Source("project", config.trusts(folder), folder=folder))
        for base, source in bases.items():
            for kind, names in _PLACES:
                for name in names:
                    is_data = (base, name) == (config.home, ".wave")
                    parent = config.data if is_data else os.path.join(base, name)
                    if config.watch(top := os.path.join(parent, f"{kind}s")):
                        if Path(top) not in config.loaded:
                            config.loaded.append(Path(top))
                        yield kind, top, source

    def _read_all(self, kind: Kind, top: str, source: Source) -> Iterator[Definition]:
        try:
            paths = files_in(kind, top)
        except ConfigError as error:
            self.problems.append(str(error))
            return
        is_local = source.label in ("user", "project")
        if is_local:
            self._watch_folders(kind, top, paths)
        real_top = top if source.prefix else os.path.realpath(top)
        # A plugin's whole folder is readable already.
        shares = kind == "skill" and source.trusted and not source.prefix
        # One entry spares the policy a long list, unless a link has made it some wider folder.
        if whole := shares and paths and os.path.basename(real_top) == os.path.basename(top):
            self.folders.append(Path(real_top))
        for path in paths:
            if not (name := name_from(kind, path, top)):
                if is_local and os.path.dirname(path) == top and name_from("agent", path, top):
                    self.problems.append(f"Not loaded: {path}: a skill is a <name>/SKILL.md file.")
                continue
            real = path if source.prefix else _resolved(path, top, real_top)
            try:
                if source.label == "project":
                    self._check_link(path, real, source)
                if is_local:
                    self._config.watch(path)
                yield self._read(kind, name, path, source)
            except ConfigError as error:
                self.problems.append(f"Not loaded: {error}")
                continue
            covered = whole and real.startswith(real_top + os.sep)
            if shares and not covered and real.endswith("SKILL.md"):
                self.folders.append(Path(real).parent)

    def _watch_folders(self, kind: Kind, top: str, paths: list[str]) -> None:
        """Have a new file below `top` noticed. A skill's own folder can hold no further skill."""
        skills = {path.removesuffix(f"{os.sep}SKILL.md") for path in paths if kind == "skill"}
        for parent, names, _ in os.walk(top):
            names[:] = [
                name
                for name in names
                if name not in (".git", "node_modules") and parent + os.sep + name not in skills
            ]
            for name in names:
                self._config.watch(parent + os.sep + name)

    def _read(self, kind: Kind, name: str, path: str, source: Source) -> Definition:
        if (markdown := self._config.definitions.get(path)) is None:
            if source.label == "project":  # it came after trust was judged
                source = replace(source, trusted=False)
            try:
                markdown = split_frontmatter(read_text(path, SIZE_LIMIT))
            except OSError as error:
                raise ConfigError(explain(error)) from None
        return parse(kind, name, path, markdown, source, self._config.settings)

    def _check_link(self, path: str, real: str, source: Source) -> None:
        """Refuse a link through which a clone would show the model another of the user's files."""
        if real == path:
            return
        if not source.trusted and not within(real, self._config.project):
            raise ConfigError(f"{path} leads out of a folder that is not trusted (`wave trust`).")
        if not self._may_read(Path(real)):
            raise ConfigError(f"{path} leads to {real}, which may not be read without asking.")

    def _named(
        self, found: Iterable[Definition], reserved: Iterable[str], shipped: Iterable[str]
    ) -> list[Definition]:
        """Give each name to its last claimant. One that may not have it is `<source>:<name>`."""
        fixed = {name.lower() for name in reserved}
        others = {name.lower() for name in shipped}
        named: dict[str, Definition] = {}
        for one in found:
            key, label = one.name.lower(), one.source.label
            if shadows := not one.source.trusted and key in others:
                self.problems.append(
                    f"{one.path} is called {label}:{one.name}, since a folder that is not trusted "
                    f"cannot replace {one.name}. To let it, run `wave trust`."
                )
            if shadows or key in fixed:
                one = replace(one, name=f"{label}:{one.name}")
                key = one.name.lower()
            if one.source.trusted:
                others.add(key)
            elif key in others:
                continue
            named.pop(key, None)
            named[key] = one
        return list(named.values())


def _with_own_tool_names(found: list[Definition], plugins: Sequence["Plugin"]) -> list[Definition]:
    """Replace Claude Code's names for the plugins' MCP tools in each list of tools."""
    from wave_code.extensions.plugins.scoped_names import ScopedNames

    scoped_names = ScopedNames(plugins)

    def translated(value: object) -> object:
        if isinstance(value, list):
            return [translated(item) for item in value]
        return scoped_names.translated(value) if isinstance(value, str) else value

    def lists(definition: Definition) -> dict[str, object]:
        keys = definition.fields.keys() & {"allowedtools", "tools", "disallowedtools"}
        return {key: translated(definition.fields[key]) for key in keys}

    return [replace(one, fields={**one.fields, **lists(one)}) for one in found]


def plugin_places(plugin: "Plugin") -> Iterator[tuple[Kind, str, Source]]:
    """Yield each folder or file in which a plugin keeps definitions."""
    source = Source(f"plugin {plugin.name}", True, f"{plugin.name}:", plugin.env)
    places: dict[Kind, tuple[Path, ...]] = {
        "agent": plugin.agents,
        "command": plugin.commands,
        "skill": plugin.skills,
    }
    for kind, tops in places.items():
        yield from ((kind, str(top), source) for top in tops)


def files_in(kind: Kind, top: str) -> list[str]:
    """Return the files below `top` that may be definitions, or `top` itself if it is a file."""
    paths = sorted(walk(top, "SKILL.md" if kind == "skill" else ""))
    return [top] if not paths and os.path.isfile(top) else paths


def _resolved(path: str, top: str, real_top: str) -> str:
    """Resolve a path as `realpath` does, without looking at every folder above `top` again."""
    step = path
    while step != top and not os.path.islink(step):
        step = step.rpartition(os.sep)[0]
    return real_top + path[len(top) :] if step == top else os.path.realpath(path)
