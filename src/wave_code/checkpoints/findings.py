"""Looking at the paths that may have changed, and deciding which of them a snapshot saves."""

import os
import stat
import time
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from wave_code.checkpoints.snapshots import (
    PathState,
    Tree,
    blob_id,
    executable_mode,
    unsaved_file,
)
from wave_code.protocol.errors import WaveError
from wave_code.system import coverage
from wave_code.system.file_times import CLOCK_TICK, SECOND, change_time, could_repeat, folder_stamp
from wave_code.system.paths import common_git_dir, git_dir

# Git compares times in whole seconds, so it can miss a second change to a file. For each file that
# changed within the present second, this holds its exact change time. If even that time could
# repeat, it also holds the file's id.
Recent = dict[bytes, tuple[int, str]]
# The fingerprint and the blob of each, by checkout. The blob is empty if saving it failed.
Repositories = dict[bytes, tuple[str, str]]


class TooLargeError(WaveError):
    """The folder holds too much to be saved."""


class Amount(Struct, frozen=True, order=True):
    size: int
    files: int

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.size + other.size, self.files + other.files)

    def exceeds(self, limit: "Amount") -> bool:
        return self.size > limit.size or self.files > limit.files


class ScanState(Struct, frozen=True):
    """What one scan hands on to the next."""

    tree: Tree
    folder_times: dict[bytes, int]
    checkouts: set[bytes]
    recent: Recent
    repositories: Repositories


class Findings:
    """What one scan has found. Names are relative to `root`, and the methods block."""

    def __init__(self, root: bytes, data: bytes, limit: Amount, last: ScanState | None) -> None:
        self.root, self._top = root, os.path.join(root, b"")
        self.started = time.time_ns()
        self.saved: list[bytes] = []  # to be added to the index
        self.dropped: list[bytes] = []  # to be removed from it first
        self.omitted: set[bytes] = set()
        self.unsaved: dict[bytes, PathState] = {}
        self.empty: set[bytes] = set()
        self.folders: dict[bytes, int] = {}  # the mode of every folder that is covered
        self.folder_times: dict[bytes, int] = {}  # stamps; 0 where none would show a new entry
        self.checkouts: set[bytes] = set()  # the folders that have a `.git`
        self.recent: Recent = {}
        self.modes = dict(last.tree.modes) if last else {}
        self._usual_mode = last.tree.usual_mode if last else None
        self._skipped_before = last.tree.unsaved if last else {}
        self._data, self._limit, self._bytes = data, limit, 0

    def check_folders(
        self, times: Mapping[bytes, int], checkouts: Container[bytes] = ()
    ) -> list[bytes]:
        """Look at the known folders, and return those that may have gained or lost an entry."""
        self._note_folder(b"", os.stat(self.root))
        for name in sorted(times):
            if name and name.rpartition(b"/")[0] in self.folders:
                info = self.lstat(name)
                if info and stat.S_ISDIR(info.st_mode):
                    is_same = times[name] and times[name] == self._stamp(info)
                    self._note_folder(name, info, may_be_checkout=not is_same or name in checkouts)
        now = self.folder_times
        return [name for name in now if now[name] != times.get(name) or not now[name]]

    def entries_in(self, folders: Iterable[bytes]) -> set[bytes]:
        """Return what these hold besides known folders. An empty one stands for itself."""
        entries: set[bytes] = set()
        for folder in folders:
            children = self._children(folder)
            entries.update(name for name in children if name not in self.folders)
            if folder and not children:
                entries.add(folder)
        return entries

    def check_recent(self, recent: Recent) -> set[bytes]:
        """Return those of the recently changed files that have changed again."""
        changed, recent_from = set(), present_second()
        for (name, noted), info in zip(recent.items(), self.lstat_all(recent), strict=True):
            changed_at, blob = noted
            if not info or change_time(info) != changed_at or not self._holds(name, info, blob):
                changed.add(name)
            elif changed_at >= recent_from:
                self.recent[name] = noted
        return changed

    def revisit(self, names: Iterable[bytes]) -> list[bytes]:
        """Take in files that the index holds, and return those that are now something else."""
        others, lost_a_file = [], set()
        for name in names:
            # Git would keep the old content of a file whose size and second are still the same.
            self.dropped.append(name)
            self.modes.pop(name, None)
            self.recent.pop(name, None)
            folder = name.rpartition(b"/")[0]
            info = self.lstat(name) if folder in self.folders else None
            if not info:
                lost_a_file.add(folder)
            elif not self._save(name, info):
                others.append(name)
        self._note_emptied(lost_a_file)
        return others

    def visit(self, names: Iterable[bytes]) -> list[bytes]:
        """Take in new paths, and return what the folders among them hold."""
        deeper: list[bytes] = []
        for name in names:
            info = self.lstat(name)
            if not info or self._save(name, info) or self._skip(name, info):
                continue
            try:
                children = self._children(name)
            except OSError:
                self._leave_out(name, info)
                continue
            self._note_folder(name, info)
            if not children:
                self.empty.add(name)
            deeper += children
            self._check_limit(len(self.saved) + len(deeper))
        return deeper

    def visit_all(self, names: Iterable[bytes]) -> None:
        while names:
            names = self.visit(names)

    def visit_ignored(self, names: Iterable[bytes]) -> None:
        """Take in git-ignored files and folders, smallest first, while they fit their limit."""
        total, limit = Amount(0, 0), ignored_limit()
        for amount, name in sorted((self.measure([name]), name) for name in names):
            if (total + amount).exceeds(limit):
                self.leave_out([name])
            else:
                total += amount
                self.visit_all([name])

    def leave_out(self, names: Iterable[bytes]) -> None:
        for name in names:
            if (info := self.lstat(name)) and not self._skip(name, info):
                self._leave_out(name, info)

    def measure(self, names: Iterable[bytes]) -> Amount:
        """Return what saving these would add. It stops counting at the limit for ignored files."""
        waiting, limit = list(names), ignored_limit()
        size = files = 0
        while waiting and size <= limit.size and files <= limit.files:
            info = self.lstat(name := waiting.pop())
            if not info or self._was_left_out(name, info):
                continue
            if coverage.is_storable(info):
                size, files = size + info.st_size, files + 1
            elif stat.S_ISDIR(info.st_mode) and not self._is_foreign(name):
                with suppress(OSError):
                    waiting += self._children(name)
        return Amount(size, files)

    def state(self, tree_id: str, repositories: Repositories) -> ScanState:
        """Return the findings, once the index holds the tree `tree_id`."""
        usual_mode, unsaved = self._settle_modes(), dict(self.unsaved)
        for name, (_, blob) in repositories.items():
            if not blob:
                unsaved[(name + b"/.git").lstrip(b"/")] = PathState("folder")
        tree = Tree(
            self.root,
            tree_id,
            omitted=frozenset(self.omitted),
            empty=frozenset(self.empty),
            modes=self.modes,
            usual_mode=usual_mode,
            unsaved=unsaved,
            repositories={name: blob for name, (_, blob) in repositories.items() if blob},
        )
        return ScanState(tree, self.folder_times, self.checkouts, self.recent, repositories)

    def note_modes(self, files: Mapping[int, list[bytes]]) -> None:
        """Take in the modes of a first scan's files, which are grouped by mode."""
        if files:
            self._usual_mode = max(files, key=lambda mode: len(files[mode])) & ~0o111
            for mode in files.keys() - _implied_modes(self._usual_mode):
                self.modes |= dict.fromkeys(files[mode], mode)

    def _settle_modes(self) -> int:
        """Return the usual mode of a file, and forget the modes that follow from it."""
        usual = self._usual_mode
        if usual is None:
            counts = Counter(self.modes.values()).most_common(1)
            usual = counts[0][0] & ~0o111 if counts else 0o644
        implied = _implied_modes(usual)
        self.modes = {name: mode for name, mode in self.modes.items() if mode not in implied}
        return usual

    def _note_if_recent(self, name: bytes, info: os.stat_result) -> None:
        if (changed_at := change_time(info)) >= present_second():
            blob = self.hash(name, info) if could_repeat(changed_at, time.time_ns()) else ""
            self.recent[name] = changed_at, blob

    def hash(self, name: bytes, info: os.stat_result) -> str:
        """Return a file's git id."""
        try:
            if stat.S_ISLNK(info.st_mode):
                return blob_id(os.readlink(self._top + name))
            with open(self._top + name, "rb") as file:
                return blob_id(file.read())
        except OSError:
            return "unreadable"

    def _holds(self, name: bytes, info: os.stat_result, blob: str) -> bool:
        if not blob:
            return True
        known = {self.modes[name]} if name in self.modes else _implied_modes(self._usual_mode or 0)
        if stat.S_ISREG(info.st_mode) and stat.S_IMODE(info.st_mode) not in known:
            return False
        return blob == self.hash(name, info)

    def _save(self, name: bytes, info: os.stat_result) -> bool:
        if not coverage.is_storable(info) or self._was_left_out(name, info):
            return False
        if _git_refuses(name, info):
            return False
        if stat.S_ISREG(info.st_mode):
            if not os.access(self._top + name, os.R_OK):
                return False
            self.modes[name] = stat.S_IMODE(info.st_mode)
        self.saved.append(name)
        self._bytes += info.st_size
        self._check_limit(len(self.saved))
        self._note_if_recent(name, info)
        return True

    def _skip(self, name: bytes, info: os.stat_result) -> bool:
        """Record a path that is not saved, unless it is a folder that should be entered."""
        path = self._top + name
        if coverage.is_storable(info) or stat.S_ISREG(info.st_mode):
            self._leave_out(name, info)
        elif not stat.S_ISDIR(info.st_mode) or path == self._data:
            self.omitted.add(name)
        elif coverage.is_dependency_folder(path):
            self.unsaved[name] = PathState("dependency", modified=info.st_mtime_ns)
        elif _holds_worktrees(path):
            self.unsaved[name] = PathState("folder")  # with no time: other sessions work there
        elif self._was_left_out(name, info) or _git_refuses(name, info):
            self._leave_out(name, info)
        else:
            return False
        return True

    def _is_foreign(self, name: bytes) -> bool:
        path = self._top + name
        return path == self._data or coverage.is_dependency_folder(path) or _holds_worktrees(path)

    def _leave_out(self, name: bytes, info: os.stat_result) -> None:
        self.unsaved[name] = _unsaved(info)

    def _was_left_out(self, name: bytes, info: os.stat_result) -> bool:
        """Tell whether an earlier scan left the path out.

        What did not fit stays out until it changes. Otherwise each scan would take in more.
        """
        return name in self._skipped_before and self._skipped_before[name] == _unsaved(info)

    def _note_folder(self, name: bytes, info: os.stat_result, may_be_checkout: bool = True) -> None:
        self.folders[name] = stat.S_IMODE(info.st_mode)
        self.folder_times[name] = self._stamp(info)
        if may_be_checkout and os.access(self._top + name + b"/.git", os.F_OK):
            self.checkouts.add(name)

    def _stamp(self, folder: os.stat_result) -> int:
        return 0 if os.name == "nt" else folder_stamp(folder, self.started)

    def _note_emptied(self, folders: Iterable[bytes]) -> None:
        """Note what is left empty of these folders. Git lists none that has files in the index."""
        remaining = set()
        for folder in folders:
            while folder not in self.folders:
                folder = folder.rpartition(b"/")[0]
            remaining.add(folder)
        for folder in remaining - {b""}:
            with suppress(OSError):
                if not self._children(folder):
                    self.empty.add(folder)

    def _children(self, name: bytes) -> list[bytes]:
        above = name + b"/" if name else b""
        return [above + child for child in os.listdir(self._top + name) if child != b".git"]

    def lstat(self, name: bytes) -> os.stat_result | None:
        try:
            return os.lstat(self._top + name)
        except OSError:
            return None

    def lstat_all(self, names: Iterable[bytes]) -> Iterator[os.stat_result | None]:
        """Yield the `lstat` of each. For many files, a descriptor of the root is the quick way."""
        if os.stat not in os.supports_dir_fd:
            yield from map(self.lstat, names)
            return
        root = os.open(self.root, os.O_RDONLY)
        try:
            for name in names:
                try:
                    yield os.lstat(name, dir_fd=root)
                except OSError:
                    yield None
        finally:
            os.close(root)

    def _check_limit(self, files: int) -> None:
        if files > self._limit.files:
            raise TooLargeError(f"it holds more than {self._limit.files:,} files")
        if self._bytes > self._limit.size:
            raise TooLargeError(f"it holds more than {self._limit.size // 1_000_000:,} MB")


def ignored_limit() -> Amount:
    return Amount(coverage.MAX_IGNORED_BYTES, coverage.MAX_IGNORED_FILES)


def present_second() -> int:
    """Return the start of the second that a change made now could be stamped with."""
    return (time.time_ns() - CLOCK_TICK) // SECOND * SECOND


def _implied_modes(usual: int) -> set[int]:
    """Return the modes that follow from git's executable bit, which Windows does not have."""
    if os.name == "nt" or not usual & stat.S_IRUSR:
        return {usual}
    return {usual, executable_mode(usual)}


def _unsaved(info: os.stat_result) -> PathState:
    if stat.S_ISDIR(info.st_mode):
        return PathState("folder", modified=info.st_mtime_ns)
    return unsaved_file(info)


def _git_refuses(name: bytes, info: os.stat_result) -> bool:
    """Tell whether git would leave this path out of an index, which it does without failing."""
    last = name.rpartition(b"/")[2].lower()
    return last == b".git" or (last == b".gitmodules" and stat.S_ISLNK(info.st_mode))


def _holds_worktrees(folder: bytes) -> bool:
    """Tell whether this is a linked worktree, or Wave's folder of them."""
    if folder.endswith(b".wave/worktrees"):
        with suppress(OSError):
            return bool(os.listdir(folder))
    if not os.path.isfile(os.path.join(folder, b".git")):
        return False
    path = Path(os.fsdecode(folder))
    return common_git_dir(path) != git_dir(path)
