"""Where in a tree the secret files are.

The first request waits for this search. So a search lists only the folders that have changed since
the last one, and the listings of a large tree are stored for the next process.
"""

import os
import threading
import time
import zlib
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct, field

from wave_code.config.secret_files import (
    CACHE_MARKS,
    NAME_ENDINGS,
    NAME_STARTS,
    ONE_PASSWORD,
    SETTINGS_ENDINGS,
    SETTINGS_STARTS,
    VENDORED,
    is_settings_file,
    may_be_secret,
    secret_file_kind,
)
from wave_code.system.file_times import folder_stamp, has_fine_times
from wave_code.system.files import write_atomically
from wave_code.system.paths import private_dir

MAX_ENTRIES = 200_000  # of a tree that is searched
_LARGE_TREE = 500  # folders
_STORED_TREES = 20


class _Listing(Struct, frozen=True, array_like=True):
    stamp: int
    lasts: bool  # disks with coarse times, such as FAT and buckets, may never change a folder's
    size: int
    folders: list[str]
    files: list[str]
    settings: list[str]


_Listings = dict[str, _Listing]


class _Tree(Struct):
    listings: _Listings = {}
    settings: list[str] = []
    checked: float = 0
    is_whole: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


def secret_files_under(top: Path, data: Path, max_age: float = 0) -> list[str]:
    """Return the secret files in a tree, nearest first, among its first `MAX_ENTRIES` entries.

    `data` is Wave's own folder. For `max_age` seconds after a search, only the top folder of a
    large tree is checked.
    """
    tree = _tree(name := str(top))
    with tree.lock:  # a search that is under way leaves little for this one to do
        if not tree.listings:
            stored = _load(file := _file_for(name, data))
            listings = _search(name, tree, stored)
            lasting = {path: it for path, it in listings.items() if it.lasts}
            if len(lasting) > _LARGE_TREE and lasting != stored:
                _store(file, lasting)
        elif len(tree.listings) > _LARGE_TREE and time.monotonic() - tree.checked < max_age:
            listings = tree.listings | {name: _list(name, tree.listings.get(name))}
        else:
            listings = _search(name, tree, tree.listings)
    return [path for it in listings.values() for path in it.files if secret_file_kind(path)]


def settings_files_under(top: Path) -> list[str]:
    """Return the settings files that the last search of the tree met, nearest first."""
    return _tree(str(top)).settings


def is_searched_whole(top: Path, data: Path) -> bool:
    """Tell whether `secret_files_under` reaches every folder. It runs if it has not yet."""
    if not _tree(str(top)).listings:
        secret_files_under(top, data)
    return _tree(str(top)).is_whole


@lru_cache(maxsize=16)
def _tree(top: str) -> _Tree:
    return _Tree()


def _search(top: str, tree: _Tree, known: _Listings) -> _Listings:
    listings, pending, count = {}, [top], 0
    for folder in pending:
        listing = listings[folder] = _list(folder, known.get(folder), folder != top)
        pending += listing.folders
        if (count := count + listing.size) > MAX_ENTRIES:
            break
    tree.settings = [path for it in listings.values() for path in it.settings]
    tree.is_whole = count <= MAX_ENTRIES
    tree.listings, tree.checked = listings, time.monotonic()
    return listings


def _list(folder: str, known: _Listing | None, skip_caches: bool = False) -> _Listing:
    try:
        now, info = time.time_ns(), os.stat(folder)
        if (stamp := folder_stamp(info, now)) and known and known.stamp == stamp:
            return known
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError:
        return _Listing(0, False, 0, [], [], [])
    folders, files, settings, is_cache = [], [], [], False
    for entry in entries:
        name = entry.name
        if entry.is_dir(follow_symlinks=False):
            if name not in VENDORED:
                folders.append(entry.path)
        elif may_be_secret(name):
            files.append(entry.path)
        elif is_settings_file(name):
            settings.append(entry.path)
        elif name in CACHE_MARKS:  # its own files still count, since `venv .` marks a project
            is_cache = skip_caches
    lasts = bool(stamp) and has_fine_times(info)
    return _Listing(stamp, lasts, len(entries), [] if is_cache else folders, files, settings)


def _file_for(top: str, data: Path) -> Path:
    # A release that looks for other names has no use for these listings.
    names = NAME_STARTS, NAME_ENDINGS, SETTINGS_STARTS, SETTINGS_ENDINGS, ONE_PASSWORD
    key = ascii((top, names, VENDORED, CACHE_MARKS))
    return data / "cache" / "folders" / f"{zlib.crc32(key.encode()):08x}"


def _load(file: Path) -> _Listings:
    try:
        return msgspec.msgpack.decode(file.read_bytes(), type=_Listings)
    except (OSError, ValueError):
        return {}


def _store(file: Path, listings: _Listings) -> None:
    if os.name == "nt":
        return
    with suppress(OSError, ValueError):  # such as a full disk, or a name that is not UTF-8
        others = sorted(private_dir(file.parent).iterdir(), key=os.path.getmtime, reverse=True)
        write_atomically(file, msgspec.msgpack.encode(listings), mode=0o600, sync=False)
        for old in set(others[_STORED_TREES - 1 :]) - {file}:
            old.unlink()
