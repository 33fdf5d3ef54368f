"""What `wave plugin` and `/plugin` do. Each action returns the text to show."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from wave_code.config.layers import Json, Scope
from wave_code.config.load import Config
from wave_code.extensions.plugins import install as store
from wave_code.extensions.plugins.describe import describe, effects
from wave_code.extensions.plugins.manifest import read_plugin
from wave_code.extensions.plugins.marketplaces import (
    add_market,
    find_market,
    forget_market,
    known_markets,
    save,
    scoped,
)
from wave_code.extensions.plugins.plugin import PluginError
from wave_code.extensions.plugins.registry import Installed, read_registry
from wave_code.protocol.text import plural, printable

# Gets what a plugin would newly run, before anything changes. It refuses by raising.
Confirm = Callable[[str], None]


class Listing(Struct, frozen=True):
    id: str
    version: str
    description: str
    scope: str  # the strongest one that names it
    state: str  # enabled, disabled or not installed

    @property
    def status(self) -> str:
        words = [self.version and f"v{self.version}", self.scope and f"({self.scope})"]
        return printable(" ".join(filter(None, [*words, f"[{self.state}]"])))


async def listings(config: Config) -> tuple[list[Listing], list[str]]:
    """Return the offered, installed and enabled plugins, and the marketplaces that failed."""
    offered: dict[str, Json] = {}
    problems = []
    for market in known_markets(config).values():
        try:
            entries = (await market.catalog()).entries
        except PluginError as error:
            problems.append(printable(str(error)))
        else:
            offered |= {f"{name}@{market.name}": entry for name, entry in entries.items()}
    records = {one.id: one for one in read_registry(config.data)}
    enabled = config.settings.enabled_plugins
    scopes: dict[str, str] = {
        name: scope for scope, names in scoped(config, "enabledPlugins").items() for name in names
    }
    scopes |= dict.fromkeys(config.managed.enabled_plugins, "managed")
    rows = []
    for name in dict.fromkeys([*offered, *records, *enabled]):
        entry, record = offered.get(name, {}), records.get(name)
        version = record.version if record else str(entry.get("version") or "")
        state = "not installed" if not record else "enabled" if enabled.get(name) else "disabled"
        description = printable(" ".join(str(entry.get("description") or "").split()))
        rows.append(Listing(name, version, description, scopes.get(name, ""), state))
    return rows, problems


async def list_plugins(config: Config) -> str:
    rows, problems = await listings(config)
    lines = [f"- {printable(row.id)} {row.status}" for row in rows]
    empty = "No plugins. Add a marketplace with `wave plugin marketplace add`."
    return "\n".join([*(["Plugins:", *lines] if rows else [empty]), *problems])


async def full_id(config: Config, typed: str, *, held: bool = False) -> str:
    """Return `name@marketplace` for a name that only one plugin has.

    `held` prefers the user's own.
    """
    if "@" in typed:
        return typed
    ids = [one.id for one in read_registry(config.data)] + [*config.settings.enabled_plugins]
    found = [one for one in dict.fromkeys(ids) if held and one.partition("@")[0] == typed]
    problems: list[str] = []
    if not found:
        rows, problems = await listings(config)
        found = [row.id for row in rows if row.id.partition("@")[0] == typed]
    if len(found) > 1:
        raise PluginError(f"Several plugins are named {typed}. Choose from {', '.join(found)}.")
    if not found:
        hint = "`wave plugin list` shows what the known marketplaces offer."
        raise PluginError(" ".join([f"There is no plugin {typed}.", hint, *problems]))
    return found[0]


async def show(config: Config, plugin: str) -> str:
    plugin_id = await full_id(config, plugin, held=True)
    if record := store.installed(config, plugin_id):
        return _card(record, describe(read_plugin(Path(record.cache_path))))
    name, _, market = plugin_id.partition("@")
    async with store.stage(find_market(config, market), name) as staged:
        return _card(staged.record, describe(staged.plugin))


async def install(config: Config, plugin: str, scope: Scope | None, confirm: Confirm) -> str:
    """Install a plugin. Without a scope, the settings are left as they are."""
    plugin_id = await full_id(config, plugin)
    name, _, market = plugin_id.partition("@")
    old = store.installed(config, plugin_id)
    async with store.stage(find_market(config, market), name) as staged:
        card = _card(staged.record, describe(staged.plugin))
        if set(effects(staged.plugin)) - set(_effects_now(old)):
            confirm(card)
        current = old and old.cache_path == staged.record.cache_path and store.is_in_place(old)
        store.commit(config, staged, scope)
    if scope:
        return f"Installed {card}\n{_outcome(config, plugin_id, scope, True)}"
    if current:
        return printable(f"{plugin_id} v{staged.record.version} is up to date.")
    if old and old.version == staged.record.version:
        return f"Updated the files of {card}"
    return f"Updated from v{printable(old.version)} to {card}" if old else f"Installed {card}"


async def update(config: Config, plugin: str, confirm: Confirm) -> str:
    plugin_id = await full_id(config, plugin, held=True)
    if not (record := store.installed(config, plugin_id)):
        raise PluginError(f"{plugin_id} is not installed. Run `wave plugin install {plugin_id}`.")
    await find_market(config, record.marketplace).catalog(refresh=True)
    return await install(config, plugin_id, None, confirm)


async def uninstall(config: Config, plugin: str, scope: Scope | None) -> str:
    plugin_id = await full_id(config, plugin, held=True)
    users = store.uninstall(config, plugin_id, scope)
    kept = f" Its files stay for {', '.join(users)}." if users else ""
    return printable(f"Uninstalled {plugin_id}.{kept}")


async def switch(config: Config, plugin: str, scope: Scope | None, on: bool) -> str:
    """Enable or disable. By default where that takes effect, but never in the shared file."""
    plugin_id = await full_id(config, plugin, held=True)
    naming = [at for at, names in scoped(config, "enabledPlugins").items() if plugin_id in names]
    if not store.installed(config, plugin_id) and (on or not naming):
        raise PluginError(f"{plugin_id} is not installed. Run `wave plugin install {plugin_id}`.")
    scope = scope or ("local" if set(naming) - {"user"} else "user")
    save(config, scope, "enabledPlugins", plugin_id, on)
    if on:
        store.note_use(config, plugin_id, scope)
    return _outcome(config, plugin_id, scope, on)


async def list_markets(config: Config) -> str:
    lines = [f"- {name}: {source}" for name, source in market_sources(config).items()]
    empty = "No marketplaces. Add one with `wave plugin marketplace add`."
    return "\n".join(["Marketplaces:", *map(printable, lines)] if lines else [empty])


def market_sources(config: Config) -> dict[str, str]:
    found = {}
    for name, market in known_markets(config).items():
        try:
            found[name] = str(market.source)
        except PluginError as error:
            found[name] = str(error)
    return found


async def add(config: Config, source: str, scope: Scope, auto_update: bool) -> str:
    catalog = await add_market(config, source, scope, auto_update)
    text = f"Added marketplace {catalog.name}, with {plural(len(catalog.entries), 'plugin')}."
    if catalog.name in config.reload().settings.marketplaces:
        return text
    return f"{text} It stays off until this folder is trusted: run `wave trust`."


async def refresh(config: Config, name: str | None) -> str:
    """Refresh the marketplaces. One marketplace that fails does not stop the others."""
    markets = [find_market(config, name)] if name else known_markets(config).values()
    lines, failed = [], False
    for market in markets:
        try:
            count = len((await market.catalog(refresh=True)).entries)
            lines.append(f"Updated marketplace {market.name}, with {plural(count, 'plugin')}.")
        except PluginError as error:
            lines.append(f"Marketplace {market.name} was not updated. {error}")
            failed = True
    if failed:
        raise PluginError(" ".join(lines))
    return "\n".join(map(printable, lines)) or await list_markets(config)


async def remove(config: Config, name: str) -> str:
    """Remove a marketplace. Its plugins are uninstalled too, since nothing could update them."""
    market = find_market(config, name)
    if name in config.managed.marketplaces:
        raise PluginError(f"Marketplace {name} is set by your organization's managed settings.")
    ids = [one.id for one in read_registry(config.data)]
    ids += [one for names in scoped(config, "enabledPlugins").values() for one in names]
    lines = [
        await uninstall(config, one, None) for one in dict.fromkeys(ids) if one.endswith(f"@{name}")
    ]
    forget_market(market)
    return "\n".join([*lines, printable(f"Removed marketplace {name}.")])


def _card(record: Installed, description: str) -> str:
    return printable(f"{record.id} v{record.version}") + f"\n{description}".replace("\n", "\n  ")


def _effects_now(record: Installed | None) -> list[str]:
    if record and store.is_in_place(record):
        return effects(read_plugin(Path(record.cache_path)))
    return []


def _outcome(config: Config, plugin_id: str, scope: Scope, on: bool) -> str:
    """Say what was saved, and why it has no effect if it has none."""
    now = config.reload()
    text = f"{printable(plugin_id)} is {'enabled' if on else 'disabled'} in the {scope} scope"
    if now.settings.enabled_plugins.get(plugin_id, False) == on:
        return f"{text}."
    if scope != "user" and not now.trusted and plugin_id not in now.managed.enabled_plugins:
        return f"{text}, which has no effect until this folder is trusted: run `wave trust`."
    return f"{text}, but a stronger scope overrides that. `wave plugin list` shows which."
