"""The sessions that are live, each held open by a task of its own."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from wave_code.daemon.daemon_session import Broadcast, DaemonSession
from wave_code.daemon.frames import Retryable
from wave_code.daemon.saved_options import SavedOptions, not_found
from wave_code.protocol.errors import explain
from wave_code.sdk import open_session
from wave_code.store.sessions import complete_id
from wave_code.system.orphans import untagged


class LiveSessions:
    def __init__(self, broadcast: Broadcast) -> None:
        self._broadcast = broadcast
        self._holders: dict[DaemonSession, asyncio.Task[None]] = {}  # until they have closed
        self._tasks: set[asyncio.Task[None]] = set()  # the holders, from before they open
        self._reloading: dict[str, asyncio.Future[DaemonSession]] = {}
        self._stopping = False

    def __iter__(self) -> Iterator[DaemonSession]:
        return (live for live in list(self._holders) if not live.gone.is_set())

    def find(self, session_id: str) -> DaemonSession | None:
        """Return a live session, or None.

        Raises while it is being destroyed, so that nobody reloads it.
        """
        live = next((one for one in self._holders if one.id == session_id), None)
        if live and live.gone.is_set():
            raise not_found(session_id)
        return live

    def full_id(self, prefix: str, data: Path) -> str:
        """Return the one live or stored id that starts with `prefix`, or else `prefix` itself."""
        live = {one.id for one in self._holders}
        return prefix if prefix in live else complete_id(data, prefix, live)

    def get(self, session_id: str) -> DaemonSession:
        if (live := self.find(session_id)) is None:
            raise not_found(session_id)
        return live

    async def open(self, saved: SavedOptions, *, needs_model: bool = False) -> DaemonSession:
        return await asyncio.shield(self._start(saved, needs_model))

    async def restore(self, session_id: str, saved: Callable[[], SavedOptions]) -> DaemonSession:
        """Return the live session, or else the stored one. Clients that race get the same."""
        if live := self.find(session_id):
            return live
        if session_id not in self._reloading:
            self._reloading[session_id] = opened = self._start(saved(), needs_model=False)
            opened.add_done_callback(lambda _: self._reloading.pop(session_id))
        return await asyncio.shield(self._reloading[session_id])

    async def destroy(self, live: DaemonSession) -> None:
        """End a session for everyone at once, and return when it is saved and closed."""
        live.end()
        if holder := self._holders.get(live):
            await asyncio.wait([holder])

    async def close(self) -> None:
        self._stopping = True
        for live in self:
            live.end()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _start(self, saved: SavedOptions, needs_model: bool) -> asyncio.Future[DaemonSession]:
        if self._stopping:
            raise Retryable("The daemon is stopping. Try again.")
        opened: asyncio.Future[DaemonSession] = asyncio.get_running_loop().create_future()
        self._tasks.add(task := asyncio.create_task(self._hold(saved, needs_model, opened)))
        task.add_done_callback(self._tasks.discard)
        return opened

    async def _hold(
        self, saved: SavedOptions, needs_model: bool, opened: asyncio.Future[DaemonSession]
    ) -> None:
        live, task = None, asyncio.current_task()
        assert task is not None
        options = replace(saved.options, env=untagged(saved.options.env))
        try:
            async with open_session(options) as session:
                if needs_model:
                    session.require_model()
                if saved.mode:
                    await session.set_mode(saved.mode)
                live = DaemonSession(session, self._broadcast, saved)
                with session.listen(live.hear):
                    self._holders[live] = task
                    opened.set_result(live)
                    if self._stopping:
                        live.end()
                    await live.gone.wait()
                    await live.settle()
        except Exception as error:
            if not opened.done():
                opened.set_exception(error)
            elif live:
                print(f"Closing session {live.id} failed: {explain(error)}", file=sys.stderr)
        finally:
            if live:
                self._holders.pop(live, None)
