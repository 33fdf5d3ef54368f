"""Records the files around each call that writes, so that a rewind can put them back.

A span lasts while the same calls are running, and has a snapshot at each end. What changes outside
every span is the user's. Edit and Write name their file, so only that file is saved for them. Any
other call needs a scan of the project.
"""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from wave_code.checkpoints.outside_sources import OutsideSources
from wave_code.checkpoints.snapshots import (
    FileSnapshot,
    FolderChanges,
    PathState,
    SnapshotStore,
    Tree,
    missing_folders,
)
from wave_code.protocol.entries import Checkpoint
from wave_code.protocol.errors import WaveError
from wave_code.system.coverage import Coverage

if TYPE_CHECKING:
    from wave_code.checkpoints.scanner import Scan, Scanner

GRACE_SECONDS = 5.0


class _OpenSpan(Struct, frozen=True):
    scan: "Scan | None"
    files: frozenset[bytes]


class Checkpoints:
    """One session's recorder. Trouble with the store never stops a turn: `notify` hears of it."""

    def __init__(
        self,
        project: Path,
        workdir: Path,
        data: Path,
        env: Mapping[str, str],
        *,
        record: Callable[[Checkpoint], None],
        notify: Callable[[str], None],
        job_is_running: Callable[[], bool],
    ) -> None:
        self._project, self._workdir, self._data, self._env = project, workdir, data.resolve(), env
        self._record, self._notify, self._job_is_running = record, notify, job_is_running
        self._store = SnapshotStore(self._data)
        self._scanner: Scanner | None = None
        self._failure = ""  # why the latest scan failed
        self._given_up = self._closed = False
        self._lock = asyncio.Lock()
        self._span: _OpenSpan | None = None
        self._running: list[Path | None] = []  # the calls in progress
        self._said: set[str] = set()
        self._sources = OutsideSources()

    async def before_write(self, path: Path | None, named: Sequence[Path] = ()) -> Coverage:
        """Save what a call may change.

        `path` is the one file that it writes, if that is known. `named` are a command's operands.
        """
        ends_a_span = bool(self._span or self._running)
        self._running.append(path)
        try:
            coverage = await (_see_through(self._next_span()) if ends_a_span else self._next_span())
            self._sources.call_begins()
            if named:
                await asyncio.to_thread(self._sources.watch, named, coverage)
        except BaseException:
            self._running.remove(path)
            await self.finish()
            raise
        if coverage.failure and (path is None or self._span is None):
            self._record(Checkpoint("before", ""))  # so that a rewind can say what it lacks
        return coverage

    async def after_write(self, path: Path | None) -> None:
        """Save what a call left, however it ended."""
        self._running.remove(path)
        await _see_through(self._next_span())
        if not self._running:
            self._sources.calls_ended()

    async def finish(self) -> None:
        """Separate what has happened from what comes next, as at the end of a turn."""
        if self._span or self._job_is_running():
            await _see_through(self._next_span())

    async def close(self) -> None:
        """Stop watching background jobs. Calls that are running are still recorded."""
        self._closed = True
        await self.finish()

    async def prepare(self) -> None:
        """Make a project's first scan ahead of time. If it fails, the real one will say why."""
        with suppress(OSError, WaveError):
            await self._get_scanner().prepare()

    async def _next_span(self) -> Coverage:
        async with self._lock:
            try:
                return await self._close_and_open()
            except (OSError, WaveError) as error:
                self._say(f"A checkpoint could not be saved, so /rewind may miss changes: {error}")
                return Coverage(self._project, str(error))

    async def _close_and_open(self) -> Coverage:
        # If this is cancelled or fails, the span is left as a crash would leave it.
        ending, self._span = self._span, None
        command = None in self._running
        needs_scan = command or (self._job_is_running() and not self._closed)
        files = frozenset(filter(None, map(self._tracked, self._running)))
        scan = await self._scan() if needs_scan or (ending and ending.scan) else None
        # A call that runs on may write at any moment, so one look serves both spans.
        seen = await self._end(ending, scan) if ending else {}
        if not needs_scan:
            scan = None
        if scan or files:
            tree = scan.tree if scan else None
            opening = FileSnapshot(opens=True, tree=tree, only_watching=bool(scan) and not command)
            await self._save("before", opening, files, seen)
            self._span = _OpenSpan(scan, files)
        if scan:
            return _coverage(self._project, scan.tree)
        return Coverage(self._project, self._failure if needs_scan else "")

    async def _end(self, span: _OpenSpan, scan: "Scan | None") -> dict[bytes, PathState]:
        snapshot = FileSnapshot()
        if span.scan and scan is None and self._given_up:
            # What made the project too large is left out, so that the rest can be restored.
            with suppress(OSError, WaveError):
                scan = await self._get_scanner().scan(new_files=False)
        if span.scan and scan:
            from wave_code.checkpoints.arrivals import find_arrivals

            consumed = self._sources.any_gone()
            arrivals = await find_arrivals(self._store, self._env, span.scan, scan, consumed)
            folders = _folder_changes(span.scan, scan)
            snapshot = FileSnapshot(tree=scan.tree, folders=folders, arrivals=arrivals)
        return await self._save("after", snapshot, span.files, {})

    def _tracked(self, path: Path | None) -> bytes | None:
        """Return the file to save for an edit. Plans and memory outlive a rewind."""
        if path is None:
            return None
        real = Path(os.path.realpath(path))
        nearest = next((p for p in real.parents if p in (self._project, self._data)), self._project)
        return os.fsencode(real) if nearest == self._project else None

    def _get_scanner(self) -> "Scanner":
        from wave_code.checkpoints.scanner import Scanner

        if self._scanner is None:
            self._scanner = Scanner(self._store, self._project, self._env, self._workdir)
        return self._scanner

    async def _scan(self) -> "Scan | None":
        from wave_code.checkpoints.findings import TooLargeError
        from wave_code.system.git import GitMissingError

        if self._given_up:
            return None
        try:
            return await self._get_scanner().scan()
        except (OSError, WaveError) as error:
            self._failure = f"Cannot snapshot {self._project}: {error}"
            self._given_up = isinstance(error, TooLargeError | GitMissingError)
            if self._project.is_dir():  # a worktree may just have been removed
                self._say(
                    f"{self._failure}. "
                    "/rewind covers the files that Edit and Write change, but not shell commands."
                )
            return None

    async def _save(
        self,
        phase: Literal["before", "after"],
        snapshot: FileSnapshot,
        paths: frozenset[bytes],
        seen: Mapping[bytes, PathState],
    ) -> dict[bytes, PathState]:
        """Record a snapshot, and return its files. Those in `seen` are not looked at again."""

        def save() -> tuple[str, FileSnapshot]:
            files = {path: state for path, state in seen.items() if path in paths}
            files |= self._store.observe(paths - files.keys())
            project = os.fsencode(self._project)
            whole = replace(
                snapshot, files=files, new_folders=missing_folders(files), project=project
            )
            return self._store.save(whole), whole

        blob, saved = await asyncio.to_thread(save)
        self._record(Checkpoint(phase, blob))
        for path, state in saved.files.items():
            if not state.is_saved:
                self._say(f"/rewind cannot restore {os.fsdecode(path)}: too large, or unreadable.")
        return saved.files

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._notify(text)


async def _see_through(work: Coroutine[Any, Any, Coverage]) -> Coverage:
    """Await `work`, and give it a little time to finish even if the caller is cancelled.

    A span without an end cannot tell the agent's changes from the user's.
    """
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        timer = asyncio.get_running_loop().call_later(GRACE_SECONDS, task.cancel)
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        timer.cancel()
        raise


def _coverage(project: Path, tree: Tree) -> Coverage:
    unsaved: list[Path] = []
    dependencies: list[Path] = []
    for name, state in tree.unsaved.items():
        group = dependencies if state.kind == "dependency" else unsaved
        group.append(project / os.fsdecode(name))
    return Coverage(project, unsaved=tuple(unsaved), dependencies=tuple(dependencies))


def _folder_changes(before: "Scan", after: "Scan") -> FolderChanges:
    names = {name for name, _ in before.folders.items() ^ after.folders.items()}
    return {
        after.tree.absolute(name): (before.folders.get(name), after.folders.get(name))
        for name in names
        if before.tree.covers(name) and after.tree.covers(name)
    }
