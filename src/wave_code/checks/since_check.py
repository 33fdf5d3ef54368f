"""What a session's log tells of the time since its check was set."""

from collections.abc import Sequence
from pathlib import Path

from wave_code.protocol.entries import Choices, Entry, Header, Moved
from wave_code.protocol.messages import AssistantMessage, ToolResult
from wave_code.system.file_times import SECOND, change_time

CLOCK_TICK = 0.01  # seconds; files take their times from a coarser clock


class CheckHistory:
    def __init__(self, timeline: Sequence[Entry]) -> None:
        self._calls: list[tuple[float, float]] = []  # when each began and ended
        self._set_in = self._now_in = ""
        began, has_check = 0.0, False
        for entry in timeline:
            match entry:
                case Header() | Moved():
                    self._now_in = entry.workdir
                case Choices():
                    if not has_check:
                        self._set_in, self._calls = self._now_in, []
                    has_check = entry.check is not None
                case AssistantMessage():
                    began = entry.time
                case ToolResult():
                    self._calls.append((began, entry.time))

    @property
    def folder_left(self) -> str:
        """The folder that the check was set in, if the session has moved out of it."""
        return "" if self._now_in == self._set_in else self._set_in

    def call_changed(self, path: Path) -> bool:
        """Tell whether a file last changed while a call of the model ran. Raises `OSError`."""
        changed = change_time(path.stat()) / SECOND
        return any(began - CLOCK_TICK <= changed <= ended for began, ended in self._calls)
