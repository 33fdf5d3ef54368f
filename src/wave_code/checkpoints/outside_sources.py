"""Noticing that a command used up a file of the user's that no snapshot holds.

A file that is only moved into the project keeps its time, which gives it away. One that is also
edited, unpacked or converted looks new. Then the only sign is that its source has gone.
"""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from wave_code.system.coverage import Coverage
from wave_code.system.file_times import CLOCK_TICK


class OutsideSources:
    """Watches the files that running commands name, where a snapshot does not look."""

    def __init__(self) -> None:
        self._watched: set[Path] = set()
        self._calls: list[range] = []  # when earlier calls ran; what they wrote is the agent's own
        self._began: int | None = None

    def call_begins(self) -> None:
        self._began = self._began or time.time_ns() - CLOCK_TICK

    def calls_ended(self) -> None:
        if self._began:
            self._calls.append(range(self._began, time.time_ns()))
        self._watched, self._began = set(), None

    def watch(self, named: Iterable[Path], coverage: Coverage) -> None:
        """Note the user's files among those that a command names. This blocks."""
        for path in filter(coverage.cannot_see, named):
            with suppress(OSError):
                modified = path.lstat().st_mtime_ns
                if not any(modified in call for call in self._calls):
                    self._watched = self._watched | {path}

    def any_gone(self) -> bool:
        return not all(map(os.path.lexists, self._watched))
