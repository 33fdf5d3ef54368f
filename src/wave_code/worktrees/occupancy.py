"""Which sessions are in a worktree. Each holds a lock, which the system drops if it is killed."""

import os
from contextlib import suppress
from pathlib import Path
from typing import IO

from wave_code.system.locks import lock, open_private, try_lock
from wave_code.system.paths import private_dir, project_dir

_FOLDER = "worktree-seats"


class WorktreeLock:
    """Shows which worktree one session is in."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def move(self, data: Path, worktree: Path | None) -> None:
        """Leave the worktree that the session was in, and enter this one, if any."""
        left, self._file = self._file, None
        if worktree:
            with suppress(OSError):  # a session can do without
                path = private_dir(data / _FOLDER) / _prefix(data, worktree)
                self._file = open(f"{path}{os.urandom(4).hex()}", "xb", opener=open_private)  # noqa: SIM115
                lock(self._file.fileno())
                self._file.write(b"%d" % os.getpid())
                self._file.flush()
        _release(left)

    async def aclose(self) -> None:
        left, self._file = self._file, None
        _release(left)


def is_shared(data: Path, worktree: Path) -> bool:
    """Tell whether a session is there besides the caller's, which is one of this process."""
    return _holders(data, worktree) not in ([], [b"%d" % os.getpid()])


def is_occupied(data: Path, worktree: Path) -> bool:
    return bool(_holders(data, worktree))


def _holders(data: Path, worktree: Path) -> list[bytes]:
    """Return the process id behind each lock, and delete the locks of dead processes."""
    holders = []
    for path in (data / _FOLDER).glob(f"{_prefix(data, worktree)}*"):
        with suppress(OSError), path.open("r+b") as file:
            holder = file.read()
            if holder and try_lock(file.fileno()):
                path.unlink()
            else:
                holders.append(holder)
    return holders


def _prefix(data: Path, worktree: Path) -> str:
    return f"{project_dir(data, worktree).name}."


def _release(file: IO[bytes] | None) -> None:
    if file:
        with suppress(OSError):
            file.close()
            os.unlink(file.name)
