"""Deleting the snapshots that no stored session needs, for users who set `cleanupPeriodDays`."""

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from wave_code.checkpoints.repositories import SavedHistory, load_repository
from wave_code.checkpoints.scan_cache import cache_files, cached_tree, forget_cache
from wave_code.checkpoints.snapshots import SnapshotStore, Tree
from wave_code.checkpoints.trees import lines
from wave_code.protocol.errors import WaveError
from wave_code.protocol.lines import stored_lines
from wave_code.system.git import Git
from wave_code.system.held_folders import abandoned_folders, remove_held
from wave_code.system.paths import private_dir

_DAY = 86_400  # seconds
_CHECKPOINT = re.compile(rb'"snapshot": ?"([0-9a-f]{40})"')


class _Needs(Struct):
    objects: set[str] = set()
    trees: set[str] = set()
    histories: set[Path] = set()
    files: set[Path] = set()  # that hold the history of a repository


class _HoldsTree(Struct):
    """The part of a worktree's origin that the store must keep."""

    tree: Tree | None = None


async def prune(data: Path, env: Mapping[str, str], days: int) -> None:
    """Prune at most once a day. In any doubt, as while a session scans, nothing is deleted."""
    store, now = SnapshotStore(data), time.time()
    mark, scans = store.path / "pruned", store.path / "scans"
    with suppress(OSError, WaveError, msgspec.DecodeError):
        if not store.path.exists() or (mark.exists() and _modified(mark) > now - _DAY):
            return
        cutoff = now - max(days, 1) * _DAY
        for folder in abandoned_folders(private_dir(scans)):
            remove_held(folder)
        quiet_since = _modified(scans)  # every scan makes a folder there
        if any(path.is_dir() for path in scans.iterdir()):
            return
        needs = await asyncio.to_thread(_needs, store, data, cutoff)
        git = Git.for_store(store.path, store.path, env)
        listing = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any")
        found = await git(*listing, "--ignore-missing", "--stdin", stdin=lines(needs.trees))
        needs.objects.update(found.decode().split())
        # The list of a saved history vouches for its files, so it goes before they do.
        unneeded = [p for p in store.path.glob("histories/*") if p not in needs.histories]
        unneeded += await _unneeded_objects(git, store.path / "objects", needs)
        if await asyncio.to_thread(_delete, unneeded, cutoff, scans, quiet_since):
            mark.touch()


def _needs(store: SnapshotStore, data: Path, cutoff: float) -> _Needs:
    """Collect what logs, worktrees and the next scans start from."""
    needs, trees = _Needs(), list[Tree | None]()
    for cache in cache_files(store):
        if _modified(cache) < cutoff:
            forget_cache(cache)
        else:
            trees.append(cached_tree(cache))
    for origin in data.glob("worktree-origins/*"):
        trees.append(msgspec.msgpack.decode(origin.read_bytes(), type=_HoldsTree).tree)
    for log in filter(Path.is_file, data.glob("projects/*/*.jsonl")):
        with log.open("rb") as file:
            named = map(_CHECKPOINT.search, stored_lines(file))
            needs.objects.update(found[1].decode() for found in named if found)
    for snapshot in filter(None, map(store.load, list(needs.objects))):
        needs.objects.update(state.blob for state in snapshot.files.values())
        trees.append(snapshot.tree)
    needs.trees = {tree.id for tree in trees if tree}
    repositories = {blob for tree in trees if tree for blob in tree.repositories.values()}
    needs.objects |= repositories
    names = set()
    for repository in (load_repository(store, blob) for blob in repositories):
        names.add(repository.history)
        needs.objects |= repository.staged_blobs
    names.update(path.name for path in store.path.glob("histories/*") if _modified(path) >= cutoff)
    for history in (SavedHistory(store, name) for name in names):
        needs.histories.add(history.path)
        needs.files.update(store.path / "objects" / name for name in history.files())
    return needs


async def _unneeded_objects(git: Git, objects: Path, needs: _Needs) -> list[Path]:
    """Return loose objects, and the packs of which no object is needed."""
    loose = await asyncio.to_thread(list, objects.glob("??/*"))
    found = [path for path in loose if path.parent.name + path.name not in needs.objects]
    for index in objects.glob("pack/*.idx"):
        if (pack := index.with_suffix(".pack")) not in needs.files:
            listing = await git("show-index", stdin=await asyncio.to_thread(index.read_bytes))
            if needs.objects.isdisjoint(listing.decode().split()):
                found.append(pack)
    return [path for path in found if path not in needs.files]


def _delete(paths: list[Path], cutoff: float, scans: Path, quiet_since: float) -> bool:
    """Return False if a scan began meanwhile, and the rest was spared."""
    for path in paths:
        if _modified(scans) != quiet_since:
            return False
        if _modified(path) < cutoff:  # saving an object again renews it
            path.with_suffix(".idx").unlink(missing_ok=True)
            path.with_suffix(".rev").unlink(missing_ok=True)
            path.unlink()
    return True


def _modified(path: Path) -> float:
    return path.stat().st_mtime
