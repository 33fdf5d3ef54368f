"""Decides how long to wait before a failed request is tried again, and when to give up."""

import os
import time

from wave_code.config.models import Endpoint
from wave_code.protocol.errors import ModelError

MAX_SILENCES = 3
MAX_DELAY = 30  # seconds, unless the server asks for more


class Silence(ModelError):
    """The server said nothing for a long time. That was a wait in itself, so it is retried less."""


class Unreachable(ModelError):
    """The connection failed before the server had said anything."""


class _Budget:
    """How long one kind of failure may be retried."""

    def __init__(self, seconds: float) -> None:
        self.for_waits = self._seconds = seconds
        self._began: float | None = None

    def by_clock(self) -> float:
        """Return what is left if the attempts count too, as when each connection times out."""
        now = time.monotonic()
        self._began = self._began or now
        # A few seconds of grace, so that a short budget is spent on waits alone.
        return min(self.for_waits, self._seconds + 5 - (now - self._began))


class Backoff:
    """The waits between the attempts at one request.

    Outages and other failures have a budget each, so a stream that breaks as a server comes back
    is still retried.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.attempt = 0
        self._outage, self._other = (
            _Budget(endpoint.outage_seconds),
            _Budget(endpoint.retry_seconds),
        )
        self._longest = endpoint.longest_wait
        self._silences = 0
        self._next = min(0.5, endpoint.retry_seconds / 30)

    def delay(self, error: ModelError, *, is_outage: bool = False) -> float | None:
        """Return the seconds to wait, or None when it is time to give up."""
        self.attempt += 1
        self._silences += isinstance(error, Silence)
        budget = self._outage if is_outage else self._other
        # The time that a reply streamed before it broke does not count against it.
        left = (
            budget.by_clock() if is_outage or isinstance(error, Unreachable) else budget.for_waits
        )
        asked = error.retry_after or 0
        if error.kind != "transient" or left <= 0 or asked > self._longest:
            return None
        if self._silences >= MAX_SILENCES:
            return None
        own = min(self._next, left)
        self._next = min(self._next * 2, MAX_DELAY)
        budget.for_waits -= max(own, asked)
        # Spread out, or the sessions of a batch would all come back at once.
        return max(own * (0.85 + 0.3 * os.urandom(1)[0] / 255), asked)
