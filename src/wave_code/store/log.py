"""A session's log: JSON Lines, only ever appended to, by one writer at a time."""

import io
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from wave_code.protocol.entries import FORMAT_VERSION, Entry, Header, Rewound
from wave_code.protocol.errors import SessionError, explain
from wave_code.protocol.lines import stored_lines
from wave_code.protocol.text import json_line, utc_time, well_formed
from wave_code.store.conversation import Conversation
from wave_code.store.migrations import UpgradeFromVersion1
from wave_code.system.files import write_private
from wave_code.system.locks import open_private, try_lock, unlock
from wave_code.system.paths import git_branch, private_dir, project_dir


@cache
def _decoder() -> msgspec.json.Decoder[Entry]:
    return msgspec.json.Decoder(Entry)


def parse_entry(line: bytes) -> Entry | None:
    """Parse one line of a log. Return None if it is damaged."""
    try:
        return _decoder().decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def read_entries(path: Path) -> Iterator[Entry]:
    """Yield the entries of a log, which another process may be writing."""
    return (entry for entry in _read(path) if entry is not None)


def _read(path: Path) -> Iterator[Entry | None]:
    """Yield a log's entries in the current format, and None for each damaged line."""
    upgrade = UpgradeFromVersion1()
    with path.open("rb") as file:
        for line in stored_lines(file):
            entry = parse_entry(line)
            if isinstance(entry, Header) and entry.version > FORMAT_VERSION:
                raise SessionError(f"{path} is from a newer Wave. Run `wave update`.")
            if entry is not None and not entry.time:
                yield from upgrade(entry)
            elif not line.isspace():
                yield entry


def read_header(path: Path) -> Header | None:
    """Return a log's first line, unless it is damaged, not ours, or cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        if isinstance(entry := parse_entry(next(stored_lines(file), b"")), Header):
            return entry
    return None


def history_folders(log: Path, continues: str) -> tuple[Path, ...]:
    """Return the folders whose files a history may name: its own, then each original's."""
    logs = [log]
    while continues:
        original = logs[-1].with_name(f"{Path(continues).name}.jsonl")
        if not original.is_file():  # a fork is stored for the folder in which it was made
            elsewhere = (folder / original.name for folder in log.parent.parent.glob("*/"))
            original = next(filter(Path.is_file, elsewhere), original)
        if original in logs:
            break
        logs.append(original)
        continues = header.continues if (header := read_header(original)) else ""
    return tuple(path.with_suffix(".d") for path in logs)


def new_header(root: Path, continues: str = "", unattended: bool = False) -> Header:
    return Header(
        FORMAT_VERSION, well_formed(str(root)), utc_time(), git_branch(root), continues, unattended
    )


class SessionLog:
    """The file and the `conversation` derived from it, which never runs ahead of the file."""

    def __init__(self, path: Path, header: Header | None = None) -> None:
        """Open a log.

        With a header the log is new, and leaves no file until something is appended.
        """
        self.path = path
        self.damaged = 0  # lines that could not be read
        self._header = header
        self._file: io.FileIO | None = None
        self._torn = False
        self.conversation = Conversation([header] if header else [])
        if header is None:
            try:
                self._open()
                self.conversation = Conversation(self.entries())
            except BaseException:
                self.close()
                raise

    @classmethod
    def create(
        cls,
        data: Path,
        root: Path,
        *,
        session_id: str = "",
        continues: str = "",
        unattended: bool = False,
    ) -> "SessionLog":
        path = project_dir(data, root) / f"{session_id or uuid.uuid4()}.jsonl"
        return cls(path, new_header(root, continues, unattended))

    @property
    def id(self) -> str:
        return self.path.stem

    @property
    def folder(self) -> Path:
        """For what else belongs to the session: long output, subagents' logs, workflows."""
        return self.path.with_name(f"{self.id}.d")

    @property
    def folders(self) -> tuple[Path, ...]:
        return history_folders(self.path, self.conversation.continues)

    @property
    def saved(self) -> bool:
        return self._header is None

    def entries(self) -> Iterator[Entry]:
        """Yield all that is in the file, rewound or not."""
        if not self.saved:
            return
        self.damaged = 0
        for entry in _read(self.path):
            if entry is None:
                self.damaged += 1
            else:
                yield entry

    def append(self, entry: Entry) -> Entry:
        """Store an entry so that it survives the death of the process. Return it with its time."""
        entry = replace(entry, time=round(time.time(), 3))
        self._write(json_line(entry))
        if isinstance(entry, Rewound):
            self.conversation = Conversation(self.entries())
        else:
            self.conversation.apply(entry)
        return entry

    def save(self) -> None:
        """Make the file now, so that this is the folder's latest session."""
        self._write(b"")

    def adopt(self, entries: Iterable[Entry]) -> None:
        """Start this new log with another's history. It appears whole or not at all."""
        assert self._header is not None
        history = (entry for entry in entries if not isinstance(entry, Header))
        write_private(self.path, b"".join(map(json_line, [self._header, *history])))
        self._header = None
        self._open()
        self.conversation = Conversation(self.entries())

    def sync(self) -> None:
        """Make what is appended so far survive a power cut too, where the file system can."""
        if self._file is not None and not self._file.closed:
            with suppress(OSError, ValueError):  # it may be closed meanwhile
                os.fsync(self._file.fileno())

    def close(self) -> None:
        if self._file is not None and not self._file.closed:
            with self._file:
                unlock(self._file.fileno())

    def _open(self) -> io.FileIO:
        private_dir(self.path.parent)
        file = io.FileIO(self.path, "a+", opener=open_private)
        if not try_lock(file.fileno()):
            file.close()
            raise SessionError(
                f"Session {self.id} is open in another Wave process. "
                f"If the daemon has it, `wave daemon attach {self.id}` joins it, and "
                f"`wave daemon destroy {self.id}` frees it. Otherwise, close that Wave."
            )
        if file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            self._torn = file.read(1) != b"\n"
        self._file = file
        return file

    def _write(self, line: bytes) -> None:
        try:
            file = self._file or self._open()
            if self._header is not None:
                line = json_line(self._header) + line
            rest = memoryview(b"\n" + line if self._torn else line)
            self._torn = True
            while rest:
                rest = rest[file.write(rest) :]
            self._torn, self._header = False, None
        except OSError as error:
            raise SessionError(
                f"Cannot save the session in {self.path}: {explain(error)}"
            ) from None
