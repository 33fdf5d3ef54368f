"""Turns the signals that end a process into cancellation, so that clean-up runs."""

import asyncio
import os
import signal
import time
from collections.abc import Coroutine
from typing import Any

ECHO_SECONDS = 0.2  # a wrapper may pass on a signal that its whole group has just had


class Signals:
    def __init__(self) -> None:
        self.received = 0
        self._since = 0.0
        self._task: asyncio.Task[None] | None = None

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` on a new event loop, to its end or until a signal or `cancel` ends it."""
        # `asyncio.run` would set a handler of its own, and replacing that one imports `inspect`.
        with asyncio.Runner() as runner:
            runner.get_loop().run_until_complete(self._guard(work))

    async def _guard(self, work: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(work)
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._handle)
        await asyncio.wait([self._task])
        if not self._task.cancelled():
            self._task.result()

    @property
    def reason(self) -> str:
        return f"Interrupted by {signal.Signals(self.received).name}."

    def cancel(self) -> None:
        if self._task is not None and not self._task.done():
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def _handle(self, number: int, frame: object) -> None:
        if not self.received:
            self.received, self._since = number, time.monotonic()
            self.cancel()
        elif time.monotonic() - self._since > ECHO_SECONDS:  # asked twice: the log is already safe
            os._exit(128 + number)
