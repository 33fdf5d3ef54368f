"""The private store of file contents: a bare git repository that all sessions share.

It has no refs, and only `pruning` deletes from it. Single files go in and come out
here, without git; whole folders need it. Paths are bytes, since a name need not be text.
"""

import hashlib
import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wave_code.protocol.errors import SessionError
from wave_code.protocol.text import printable
from wave_code.system.coverage import is_storable
from wave_code.system.files import write_atomically, write_private
from wave_code.system.paths import private_dir

_SKELETON = {
    # This file outranks every `.gitattributes`, so bytes are stored as they are.
    "info/attributes": "* -text -eol -crlf -filter -ident -working-tree-encoding\n",
    "config": (
        "[core]\nrepositoryformatversion = 0\nbare = false\ncompression = 1\nprotectNTFS = false\n"
        f"filemode = {os.name != 'nt'}\nlongpaths = true\n"
        "fsync = loose-object,pack,pack-metadata\nfsyncMethod = batch\n"
        "[index]\nskipHash = true\n"  # a checksum is half of the time that writing one takes
        "[gc]\nauto = 0\npruneExpire = never\ncruftPacks = false\n"
    ),
    "HEAD": "ref: refs/heads/none\n",  # last: it marks the store as whole
}


class LostError(SessionError):
    """The store was deleted or damaged."""

    def __init__(self) -> None:
        super().__init__("Some snapshots in Wave's checkpoints folder are lost or damaged.")


class PathState(Struct, frozen=True, array_like=True):
    """What is at one path.

    The last three kinds were not saved: a file, a whole folder, and a dependency or cache folder.
    Their size and time tell whether they changed.
    """

    kind: Literal["absent", "file", "link", "unknown", "folder", "dependency"]
    blob: str = ""
    executable: bool = False
    mode: int | None = None  # all the permission bits, where they were recorded
    size: int = 0
    modified: int = 0  # in nanoseconds

    @property
    def is_saved(self) -> bool:
        return self.kind in ("absent", "file", "link")

    def matches(self, other: "PathState") -> bool:
        if self.mode is None or other.mode is None:
            return replace(self, mode=None) == replace(other, mode=None)
        return self == other


ABSENT = PathState("absent")
UNKNOWN = PathState("unknown")

FolderChanges = dict[bytes, tuple[int | None, int | None]]  # modes before and after; None: absent


class Tree(Struct, frozen=True, omit_defaults=True):
    """A folder at one moment. The paths in it are relative, as git writes them."""

    root: bytes
    id: str
    omitted: frozenset[bytes] = frozenset()  # not saved, and not watched for changes
    empty: frozenset[bytes] = frozenset()  # folders, which git would forget
    modes: dict[bytes, int] = {}  # of the files that do not have the usual one
    usual_mode: int | None = None  # of a file that is not executable
    unsaved: dict[bytes, PathState] = {}
    repositories: dict[bytes, str] = {}  # the blob of each `Repository`, by its checkout

    def absolute(self, name: bytes) -> bytes:
        return os.path.normpath(os.path.join(self.root, name))

    def relative(self, path: bytes) -> bytes | None:
        return relative_name(path, self.root)

    def covers(self, name: bytes) -> bool:
        """Tell whether the tree knows what was there, even if that was nothing."""
        if b".git" in name.split(b"/"):
            return False
        while name and name not in self.omitted and name not in self.unsaved:
            name = name.rpartition(b"/")[0]
        return not name

    def mode_of(self, name: bytes, *, executable: bool) -> int | None:
        usual = self.usual_mode
        if usual is not None and executable:
            usual = executable_mode(usual)
        return self.modes.get(name, usual)


class Sparseness(Struct, frozen=True):
    """The state of a sparse checkout."""

    patterns: bytes = b""
    settings: frozenset[str] = frozenset()  # those that are on


# Before and after a rewind, by the checkout's path from the project.
SparsenessChanges = dict[bytes, tuple[Sparseness, Sparseness]]


class FileSnapshot(Struct, frozen=True, omit_defaults=True):
    """What a `Checkpoint` entry stands for. The paths in it are absolute."""

    opens: bool = False  # it is the first of a span
    tree: Tree | None = None
    files: dict[bytes, PathState] = {}
    new_folders: frozenset[bytes] = frozenset()  # those above `files` that do not exist yet
    foreign: frozenset[bytes] = frozenset()  # in older logs: modified while no tool was running
    project: bytes = b""  # empty in older logs
    only_watching: bool = False  # a background job is running, and no command
    # In the last snapshot of a span:
    folders: FolderChanges = {}
    arrivals: frozenset[bytes] = frozenset()  # moved in or made from where Wave does not look
    # In the first snapshot of a rewind:
    undoes: bool = False  # it takes back an earlier rewind
    prompt: str = ""  # the prompt that the conversation left
    temporary: bool = False  # Wave made it for a check, and must take it back
    sparseness: SparsenessChanges = {}


class SnapshotStore:
    """Saves and loads contents by their git id. Its methods block, and raise `OSError`."""

    def __init__(self, data: Path) -> None:
        self.path = data / "checkpoints"

    def create(self) -> None:
        if (self.path / "HEAD").exists():
            return
        for folder in ("objects/pack", "refs", "info", "indexes"):
            private_dir(self.path / folder)
        for name, text in _SKELETON.items():
            write_private(self.path / name, text.encode())

    def put(self, content: bytes) -> str:
        blob = blob_id(content)
        try:
            os.utime(path := self._loose(blob))  # pruning spares what was saved lately
        except FileNotFoundError:
            self.create()
            private_dir(path.parent)
            packed = zlib.compress(b"blob %d\0%b" % (len(content), content), 1)
            write_atomically(path, packed, mode=0o400)
        return blob

    def take_objects(self, folder: Path) -> None:
        """Move in the loose objects and the packs that git wrote to another object folder."""
        # Git takes a pack as whole once its index is there, so indexes come last.
        for file in sorted(folder.glob("*/*"), key=lambda file: file.suffix == ".idx"):
            target = private_dir(self.path / "objects" / file.parent.name) / file.name
            if not file.name.startswith("tmp_") and not target.exists():
                file.replace(target)

    def loose_size(self, blob: str) -> int | None:
        """Return a blob's size, or None if only git can read it or it is lost."""
        try:
            with self._loose(blob).open("rb") as file:
                header = zlib.decompressobj().decompress(file.read(1024), 32)
            return int(header.partition(b"\0")[0].removeprefix(b"blob "))
        except (FileNotFoundError, zlib.error, ValueError):
            return None

    def get(self, blob: str) -> bytes | None:
        """Return a blob, or None if only git can read it or it is lost."""
        try:
            return zlib.decompress(self._loose(blob).read_bytes()).partition(b"\0")[2]
        except (FileNotFoundError, zlib.error):
            return None

    def save(self, snapshot: FileSnapshot) -> str:
        return self.put(msgspec.msgpack.encode(snapshot))

    def load(self, blob: str) -> FileSnapshot | None:
        """Return a snapshot, or None if it is lost."""
        content = self.get(blob)
        return msgspec.msgpack.decode(content, type=FileSnapshot) if content else None

    def observe(self, paths: Iterable[bytes], *, keep: bool = True) -> dict[bytes, PathState]:
        """Return the present state of each path. With `keep`, its content is saved."""
        return {path: self._observe(path, keep) for path in paths}

    def _observe(self, path: bytes, keep: bool) -> PathState:
        try:
            if behind_link(path):
                return ABSENT
            info = os.lstat(path)
            if link := stat.S_ISLNK(info.st_mode):
                content = os.readlink(path)
            elif stat.S_ISDIR(info.st_mode):
                return ABSENT  # its files speak for themselves
            elif not is_storable(info):
                return unsaved_file(info)
            else:
                with open(path, "rb") as file:
                    content = file.read()
        except (FileNotFoundError, NotADirectoryError):
            return ABSENT
        except OSError:
            return UNKNOWN
        blob = self.put(content) if keep else blob_id(content)
        if link:
            return PathState("link", blob)
        executable = os.name != "nt" and bool(info.st_mode & stat.S_IXUSR)
        return PathState("file", blob, executable, stat.S_IMODE(info.st_mode))

    def _loose(self, blob: str) -> Path:
        return self.path / "objects" / blob[:2] / blob[2:]


def blob_id(content: bytes, algorithm: str = "sha1") -> str:
    digest = hashlib.new(algorithm, b"blob %d\0" % len(content), usedforsecurity=False)
    digest.update(content)
    return digest.hexdigest()


def unsaved_file(info: os.stat_result) -> PathState:
    return PathState("unknown", size=info.st_size, modified=info.st_mtime_ns)


def executable_mode(mode: int) -> int:
    """Return `mode` with the right to execute for everyone who may read."""
    return mode | (mode & 0o444) >> 2


def relative_name(path: bytes, root: bytes) -> bytes | None:
    """Return `path` as git would write it in a checkout at `root`, or None if it is outside."""
    top = os.path.join(root, b"")
    return path[len(top) :].replace(os.sep.encode(), b"/") if path.startswith(top) else None


def behind_link(path: bytes) -> bool:
    """Tell whether a folder above `path` has become a link. Recorded paths have none."""
    return any(map(os.path.islink, folders_above(path)))


def is_folder(path: bytes) -> bool:
    """Tell whether a real folder is at `path`, with no link on the way to it."""
    return os.path.isdir(path) and not os.path.islink(path) and not behind_link(path)


def folders_above(path: bytes) -> Iterator[bytes]:
    """Yield the folders above `path`, nearest first."""
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def missing_folders(paths: Iterable[bytes]) -> frozenset[bytes]:
    above = {folder for path in paths for folder in folders_above(path)}
    return frozenset(folder for folder in above if not os.path.isdir(folder))


def label(path: bytes, root: Path) -> str:
    """Return a path as one line of plain text, whatever bytes are in it."""
    name = path.removeprefix(os.path.join(os.fsencode(root), b"")).decode(errors="backslashreplace")
    return printable(name)
