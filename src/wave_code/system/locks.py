"""Exclusive locks on open files. The system drops one when its holder closes it or dies."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wave_code.system.paths import private_dir

if sys.platform == "win32":
    import msvcrt

    def _lock(fd: int, *, wait: bool) -> None:
        # Windows locks keep readers out too, so the byte locked is far past any content.
        position = os.lseek(fd, 0, os.SEEK_CUR)
        os.lseek(fd, 1 << 40, os.SEEK_SET)
        try:
            msvcrt.locking(fd, msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
        finally:
            os.lseek(fd, position, os.SEEK_SET)

    def unlock(fd: int) -> None:
        """Do nothing: no other process shares the handle, so closing it is enough."""

else:
    import fcntl

    def _lock(fd: int, *, wait: bool) -> None:
        fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))

    def unlock(fd: int) -> None:
        """Drop the lock now. A running `fsync`, or a child that is starting, outlasts `close`."""
        fcntl.flock(fd, fcntl.LOCK_UN)


def lock(fd: int) -> None:
    _lock(fd, wait=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for the lock that `path` stands for. The file and its folder are made if need be."""
    private_dir(path.parent)
    with open(path, "ab", opener=open_private) as file:
        lock(file.fileno())
        yield


def try_lock(fd: int) -> bool:
    try:
        _lock(fd, wait=False)
    except (BlockingIOError, PermissionError):
        return False
    return True


def open_private(path: os.PathLike[str] | str, flags: int) -> int:
    """Open a file that only its owner may read. Use this as an `opener`."""
    return os.open(path, flags, 0o600)
