"""Finding the files of a project that commands must not read or change."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from wave_code.config.secret_files import VENDORED, may_be_secret
from wave_code.permissions import file_rules
from wave_code.permissions.policy import Policy
from wave_code.permissions.protected import PROTECTED
from wave_code.sandbox.folder_watch import FolderWatch
from wave_code.system.coverage import is_dependency_folder
from wave_code.system.file_times import folder_stamp

MAX_ENTRIES = 300_000
_PROTECTED = frozenset(PROTECTED)
_LARGE_TREE = 200  # folders; a smaller tree is checked in less time than a watch takes to close


class _Listing(Struct, frozen=True):
    stamp: int
    entries: int
    folders: list[str]  # as paths from the top
    found: list[Path]


class _Tree(Struct):
    listings: dict[str, _Listing] = {}
    watch: FolderWatch | None = None


class GuardedFiles:
    """Remembers each folder's listing, so that a later search lists only those that changed."""

    def __init__(self) -> None:
        self._trees: dict[Path, _Tree] = {}
        self._rules: tuple[Callable[[str], bool], ...] = ()

    def close(self) -> None:
        trees, self._trees = self._trees, {}
        for tree in trees.values():
            if tree.watch:
                tree.watch.close()

    def under(self, policy: Policy, top: Path) -> list[Path]:
        """Return what may be a secret, what is protected, and what a rule covers.

        A folder stands for all that it holds. The nearest come first, since the search stops
        after `MAX_ENTRIES` files and folders.
        """
        ruled = file_rules.matchers(policy, policy.deny + policy.ask, file_rules.ANY_TOOL, True)
        if (rules := tuple(covers for _, covers in ruled)) != self._rules:
            self.close()
            self._rules = rules
        tree = self._trees.setdefault(top, _Tree())
        changed = tree.watch.changed() if tree.watch else None
        if tree.watch is None and len(tree.listings) > _LARGE_TREE:
            tree.watch = FolderWatch(top)
        known, tree.listings = tree.listings, {}
        pending, found, entries = ["."], [], 0
        for folder in pending:
            listing = known.get(folder)
            if listing is None or changed is None or folder in changed:
                if tree.watch:
                    tree.watch.add(folder)
                listing = self._list(policy, top, folder, listing)
            tree.listings[folder] = listing
            found += listing.found
            pending += listing.folders
            if (entries := entries + listing.entries) > MAX_ENTRIES:
                break
        return found

    def _list(self, policy: Policy, top: Path, folder: str, known: _Listing | None) -> _Listing:
        place = str(top) if folder == "." else os.path.join(top, folder)
        try:
            now = time.time_ns()
            if (stamp := folder_stamp(os.stat(place), now)) and known and known.stamp == stamp:
                return known
            with os.scandir(place) as listing:
                entries = list(listing)
        except OSError:
            return _Listing(0, 0, [], [])
        # What was installed there is nobody's secret, but `venv .` marks a project's folder too.
        if folder != "." and is_dependency_folder(place):
            secrets = [Path(entry.path) for entry in entries if may_be_secret(entry.name)]
            return _Listing(stamp, 0, [], secrets)
        names, found = [], []
        for entry in entries:
            path, is_folder = entry.path, entry.is_dir(follow_symlinks=False)
            if entry.name in _PROTECTED or any(covers(path) for covers in self._rules):
                found.append(Path(path))
                # The files of a folder that may only be read can still be secret.
                searched = is_folder and entry.name != ".git" and path != str(policy.data)
                if searched and not file_rules.read_guard(policy, path, path):
                    names.append(entry.name)
            elif is_folder:
                if entry.name not in VENDORED:
                    names.append(entry.name)
            elif may_be_secret(entry.name):
                found.append(Path(path))
        if os.path.basename(folder) in _PROTECTED and "worktrees" in names:
            names.remove("worktrees")  # those belong to other sessions
        folders = [f"{folder}/{name}".removeprefix("./") for name in names]
        return _Listing(stamp, len(entries), folders, found)
