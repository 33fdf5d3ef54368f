"""The project's files, for `@`."""

import asyncio
import os
from collections.abc import Mapping
from heapq import merge
from itertools import chain, islice
from pathlib import Path

from wave_code.system.paths import expand
from wave_code.tui.fuzzy import Names

MOST_FILES = 500_000
MOST_MATCHES = 50


class FileIndex:
    """Paths from the root, those of folders ending in a slash. Short ones come first."""

    def __init__(self, paths: list[str]) -> None:
        # A sort holds up every other thread, so it is given runs that are already in order.
        runs = [sorted(paths[at : at + 5000]) for at in range(0, len(paths), 5000)]
        self._paths = sorted(merge(*runs), key=len)
        self._whole = Names(self._paths)
        self._last = Names([path.rstrip("/").rpartition("/")[2] for path in self._paths])

    def find(self, query: str) -> list[str]:
        if not query:
            return _listed([path for path in self._paths[:20_000] if "/" not in path[:-1]])
        # Every kind of match resembles the query, so if few do, the others need no second look.
        few = [self._paths[n] for n in islice(self._whole.resembling(query), MOST_MATCHES)]
        return (FileIndex(few) if len(few) < MOST_MATCHES else self)._ranked(query)

    def _ranked(self, query: str) -> list[str]:
        found: dict[str, None] = {}
        for number in chain(
            self._last.starting(query),
            self._last.containing(query),
            self._whole.starting(query),
            self._whole.containing(query),
            self._last.resembling(query) if "/" not in query else (),
            self._whole.resembling(query),
        ):
            found[self._paths[number]] = None
            if len(found) == MOST_MATCHES:
                break
        return [path for path in found if not (path == query and path.endswith("/"))]


async def index_files(root: Path, env: Mapping[str, str]) -> FileIndex:
    """Index the files that git does not ignore, and their folders. Raises `WaveError`."""
    from wave_code.system.ripgrep import list_files

    return await asyncio.to_thread(_with_folders, (await list_files(root, env)).names)


def _with_folders(names: list[str]) -> FileIndex:
    import rapidfuzz.process  # noqa: F401  (on this thread, rather than on the first key)

    paths = [name for name in names if ".wave/worktrees/" not in name][:MOST_FILES]
    folders: set[str] = set()
    for name in paths:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return FileIndex([*paths, *(f"{folder}/" for folder in folders)])


def list_folder(query: str, root: Path, home: Path) -> list[str]:
    """Complete a path as a shell would, for what lies outside the index."""
    folder, slash, start = query.rpartition("/")
    try:
        with os.scandir(expand(folder + slash, root, home)) as entries:
            names = [
                f"{entry.name}/" if entry.is_dir() else entry.name
                for entry in islice(entries, 20_000)
                if entry.name.lower().startswith(start.lower()) and entry.name != ".git"
            ]
    except (OSError, ValueError):
        return []
    return [folder + slash + name for name in _listed(names)]


def _listed(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: (name.startswith("."), name.lower()))[:MOST_MATCHES]
