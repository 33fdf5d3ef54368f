"""Installing and removing plugins. A failure at any point leaves what was there working."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from wave_code.config.layers import Json, Scope
from wave_code.config.load import Config
from wave_code.config.saving import write_json
from wave_code.extensions.plugins.folders import Copy, exclusive, put_in_place, remove, staging
from wave_code.extensions.plugins.manifest import (
    Manifest,
    check_name,
    convert,
    find_manifest,
    inside,
    listed,
    read_as,
    read_plugin,
)
from wave_code.extensions.plugins.marketplaces import Market, MarketCatalog, save, scoped
from wave_code.extensions.plugins.plugin import Plugin, PluginError
from wave_code.extensions.plugins.registry import (
    REGISTRY,
    Installed,
    InstalledPlugins,
    read_registry,
)
from wave_code.extensions.plugins.sources import Folder, fetch, parse_source
from wave_code.system.cancellation import finish_in_thread

_PARTS = ("skills", "commands", "agents", "hooks", "workflows", "mcpServers", "lspServers")


class Staged(Struct, frozen=True):
    """A complete, checked copy that nothing uses yet."""

    plugin: Plugin
    record: Installed  # as it will be, for the user's scope


def cache_folder(config: Config, plugin_id: str) -> Path:
    """Return the folder that holds every version of one plugin."""
    name, _, market = plugin_id.partition("@")
    return (
        config.data / "plugins/cache" / check_name(market, plugin_id) / check_name(name, plugin_id)
    )


def installed(config: Config, plugin_id: str) -> Installed | None:
    return {one.id: one for one in read_registry(config.data)}.get(plugin_id)


@asynccontextmanager
async def stage(market: Market, name: str) -> AsyncIterator[Staged]:
    config, plugin_id, origin = market.config, f"{name}@{market.name}", market.source.origin
    versions = cache_folder(config, plugin_id)
    old = installed(config, plugin_id)
    if old and old.origin not in ("", origin, str(market.folder)):
        raise PluginError(
            f"{plugin_id} was installed from {old.origin}, but here {market.name} means {origin}. "
            "Uninstall it first to change its source."
        )
    catalog = await market.catalog()
    if name not in catalog.entries:
        raise PluginError(
            f"Marketplace {market.name} has no plugin {name}. "
            f"`wave plugin marketplace update {market.name}` fetches its newest list."
        )
    entry = catalog.entries[name]
    with staging(config.data) as scratch:
        source, boundary = await _locate(catalog, entry, plugin_id, scratch / "clone", config)
        copy = Copy(source, boundary, scratch.resolve() / "plugin")
        await finish_in_thread(copy.run)
        try:
            manifest = _settle_manifest(copy.target, entry, shared=copy.source == catalog.root)
            plugin = read_plugin(copy.target)
            if plugin.hook_problems:
                raise PluginError(plugin.hook_problems[0])
        except PluginError as error:
            cause = str(error).replace(f"{copy.target}{os.sep}", "")
            raise PluginError(f"{plugin_id} cannot be installed. {cause}") from None
        copy.digest.update(msgspec.json.encode(manifest))
        version = plugin.version or "1.0.0"
        # Named by content, so an update shows even when its author kept the version number.
        folder = re.sub(r"\W+", ".", version)[:40].strip(".") + f"-{copy.digest.hexdigest()[:12]}"
        yield Staged(
            plugin,
            Installed(
                name=name,
                marketplace=market.name,
                version=version,
                cache_path=str(versions / folder),
                origin=origin,
            ),
        )


async def _locate(
    catalog: MarketCatalog, entry: Json, plugin_id: str, clone: Path, config: Config
) -> tuple[Path, Path]:
    """Return the plugin's folder, and the one that its links must stay in."""
    if "source" not in entry:
        raise PluginError(f"{plugin_id}: its entry in the marketplace has no `source`.")
    source = parse_source(entry["source"], plugin_id)
    if isinstance(source, Folder):
        boundary, path = catalog.root, source.path
        from_top = path.startswith(".") and os.path.isdir(boundary / path)
        if not from_top and os.path.isdir(boundary / catalog.plugin_root / path):
            path = os.path.join(catalog.plugin_root, path)
    else:
        await fetch(source, clone, config)
        boundary, path = clone.resolve(), source.path
    if not (folder := inside(boundary, path, plugin_id)).is_dir():
        raise PluginError(f"{plugin_id}: its source {path!r} is not a folder.")
    return folder, boundary


def _settle_manifest(root: Path, entry: Json, shared: bool) -> Json:
    """Fold the marketplace's entry into the copy's manifest, so that loading reads one file."""
    file = find_manifest(root, "plugin.json")
    own = read_as(file, Json) if file else {}
    mine = msgspec.to_builtins(convert(own, Manifest, file))
    theirs = msgspec.to_builtins(convert(entry, Manifest, "Its entry in the marketplace"))
    merged: Json = (theirs | mine) if theirs.get("strict", True) else (mine | theirs)
    for key in _PARTS:
        if key in mine and key in theirs and theirs.get("strict", True):
            extra = [part for part in listed(theirs[key]) if part not in listed(mine[key])]
            merged[key] = listed(mine[key]) + extra
    if shared and "skills" in theirs:
        # Several plugins draw on the marketplace's one `skills` folder.
        merged["strict"] = False
    if merged != mine:
        write_json(root / ".wave-plugin" / "plugin.json", own | merged, private=True)
    return merged


def commit(config: Config, staged: Staged, scope: Scope | None) -> None:
    """Make the staged copy the one in use, and with `scope`, enable it there."""
    new, root = staged.record, staged.plugin.root
    target = Path(new.cache_path)
    with exclusive(config.data):
        before = read_registry(config.data)
        same = [one for one in before if one.id == new.id]
        if not is_in_place(new):
            put_in_place(root, target, root.parent)
        users = [one.project_path for one in same]
        if scope or not users:
            users.append(_user_of(config, scope or _enabling_scope(config, new.id)))
        records = [msgspec.structs.replace(new, project_path=user) for user in dict.fromkeys(users)]
        _write(config, [one for one in before if one not in same] + records)
        try:
            if scope:
                save(config, scope, "enabledPlugins", new.id, True)
        except BaseException:
            _write(config, before)
            raise
        # Sessions that are open still run the previous copy's hooks, so that one stays.
        kept = {target, *(Path(one.cache_path) for one in same)}
        if kept != {target}:
            for folder in set(target.parent.iterdir()) - kept:
                remove(folder)


def is_in_place(record: Installed) -> bool:
    try:
        return not read_plugin(Path(record.cache_path)).hook_problems
    except PluginError:
        return False


def note_use(config: Config, plugin_id: str, scope: Scope) -> None:
    """Record that a scope needs the installed copy, so that another's uninstall keeps it."""
    with staging(config.data), exclusive(config.data):
        records = read_registry(config.data)
        same = [one for one in records if one.id == plugin_id]
        if same and (user := _user_of(config, scope)) not in [one.project_path for one in same]:
            _write(config, [*records, msgspec.structs.replace(same[-1], project_path=user)])


def uninstall(config: Config, plugin_id: str, only: Scope | None) -> list[str]:
    """Uninstall a plugin, and return who still uses it. Its files are deleted when nobody does."""
    if config.managed.enabled_plugins.get(plugin_id):
        raise PluginError(f"{plugin_id} is enabled by your organization's managed settings.")
    naming = [scope for scope, ids in scoped(config, "enabledPlugins").items() if plugin_id in ids]
    if only and only not in naming:
        raise PluginError(f"{plugin_id} is not in the {only} scope.")
    if not (naming or installed(config, plugin_id)):
        raise PluginError(f"{plugin_id} is not installed.")
    for scope in [only] if only else naming:
        save(config, scope, "enabledPlugins", plugin_id, None)
    staying = {_user_of(config, scope) for scope in naming if only and scope != only}
    with staging(config.data), exclusive(config.data):
        records = read_registry(config.data)
        if not (same := [one for one in records if one.id == plugin_id]):
            return []
        elsewhere = {one.project_path for one in same} - {str(config.root)}
        staying |= {path for path in elsewhere if path and os.path.isdir(path)}
        users = sorted(staying, key=str)
        kept = [msgspec.structs.replace(same[-1], project_path=user) for user in users]
        _write(config, [one for one in records if one not in same] + kept)
        if not kept:
            remove(cache_folder(config, plugin_id))
    return [user or "the user scope" for user in users]


def _enabling_scope(config: Config, plugin_id: str) -> Scope:
    sections = scoped(config, "enabledPlugins")
    return next((scope for scope, ids in sections.items() if ids.get(plugin_id)), "user")


def _user_of(config: Config, scope: Scope) -> str | None:
    return None if scope == "user" else str(config.root)


def _write(config: Config, records: list[Installed]) -> None:
    write_json(config.data / REGISTRY, InstalledPlugins(records), private=True)
