"""A live session, as the daemon's clients see it."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from msgspec.structs import replace

from wave_code.daemon.frames import Retryable
from wave_code.daemon.node.notifications import Notifier
from wave_code.daemon.node.shapes import Json
from wave_code.daemon.saved_options import FailedTurn, SavedOptions, save_options, saved_options_of
from wave_code.protocol import events as e
from wave_code.protocol.errors import SessionError, WaveError, explain
from wave_code.protocol.messages import AssistantMessage, Image, UserMessage
from wave_code.protocol.text import inert
from wave_code.protocol.views import View
from wave_code.sdk import Session
from wave_code.store.conversation import answer_in

T = TypeVar("T")
Broadcast = Callable[[str, Json, str], None]  # a method, its params, and the session's id
ABORTED = "The message was aborted before its reply was complete."
DONE = e.TurnEnded("done")
CUT_OFF = e.TurnEnded("failed", error="It was unfinished when the session was closed.")


class DaemonSession:
    """Whoever holds this keeps the session, even when its id changes."""

    def __init__(self, session: Session, broadcast: Broadcast, saved: SavedOptions) -> None:
        self.session, self.id, self.delegated = session, session.id, saved.delegated
        self.retrying = ""  # why the model's latest request failed, while Wave waits to repeat it
        self.opened = time.time()
        self.gone = asyncio.Event()  # set in the tick that it leaves the registry
        self.ended = DONE  # the latest turn, unless one is running
        # It was reloaded in the environment of some client, and has had no reply in that yet.
        self.on_loan = False
        self._broadcast = broadcast
        self.notifier = Notifier(session, self.notify)
        self._watchers: list[Callable[[e.Event | None], None]] = []
        self._rebuild: asyncio.Future[None] | None = None
        self._arriving: set[asyncio.Timeout] = set()  # messages on their way in, as through a hook
        self._untold: deque[str] = deque(maxlen=20)
        self._kept: SavedOptions | None = None
        self._failed = saved.failed

    @property
    def status(self) -> e.Status:
        status = self.session.status
        return "busy" if status == "idle" and (self._rebuild or self._arriving) else status

    def notify(self, method: str, params: Json) -> None:
        self._broadcast(method, params, self.id)

    def take_notices(self) -> list[str]:
        """Return the warnings that no command has printed yet."""
        return [inert(self._untold.popleft()) for _ in range(len(self._untold))]

    def hear(self, event: e.Event) -> None:
        match event:
            case e.Snapshot():
                cut_off = event.cause == "subscribe" and self._cut_off()
                self.ended = CUT_OFF if cut_off else DONE
                if event.cause == "subscribe" and (error := self._stored_failure()):
                    self.ended = replace(CUT_OFF, error=error)
                else:
                    self._failed = None
                check = self.session.conversation.choices.check
                if check and self.ended is DONE and self.has_replied():
                    self.ended = replace(
                        CUT_OFF, error=f"The check `{check.command}` has not passed."
                    )
                if jobs := ", ".join(self.session.cut_off_jobs):
                    self.ended = replace(CUT_OFF, error=f"Background jobs were cut off: {jobs}")
                if event.info.session_id != self.id:
                    self.notify("sessionIdChange", {"sessionId": event.info.session_id})
                    self.id = event.info.session_id
                self._save_options()
            case e.InfoChanged() if event.info.session_id == self.id:
                self._save_options()
            case e.TurnEnded(activity="turn") if event.outcome != "done" or not self.ended.error:
                self._set_ending(event)
            case e.TurnStarted(activity="turn"):
                self._set_ending(DONE)
            case e.Recorded(entry=AssistantMessage()):
                self.on_loan = False
            case e.Notice(missed_input=True):
                self._set_ending(e.TurnEnded("failed", error=event.text))
            case e.Notice() if event.level != "info":
                self._untold.append(event.text)
        if isinstance(event, e.Retrying):
            self.retrying = event.reason
        elif isinstance(event, e.TextDelta | e.Recorded | e.TurnEnded):
            self.retrying = ""
        self.notifier.hear(event)
        self._changed(event)

    def end(self) -> None:
        self.gone.set()
        self._changed()

    async def until(self, check: Callable[[e.Event | None], T | None]) -> T:
        """Wait for a result from `check`, which is tried now and in the tick of every change."""
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def watch(event: e.Event | None) -> None:
            if outcome.done():
                return
            try:
                if self.gone.is_set():
                    how = "it was destroyed, or the daemon was stopped"
                    raise SessionError(f"Session {self.id} no longer exists: {how}.")
                if (result := check(event)) is not None:
                    outcome.set_result(result)
            except Exception as error:
                outcome.set_exception(error)

        self._watchers.append(watch)
        try:
            watch(None)
            return await outcome
        finally:
            self._watchers.remove(watch)

    # Messages

    async def send(
        self,
        text: str,
        images: Sequence[Image],
        display: str,
        env: dict[str, str] | None,
        needs_tools: bool,
    ) -> View | None:
        """Send a message. `env` is the sender's, which a session on loan takes over."""
        session = self.session
        async with self._arrival():
            if self.on_loan and env and env != session.options.env and session.status == "idle":
                await self.rebuild(lambda: session.reconfigure(replace(session.options, env=env)))
            elif await session.resources.stale():
                with suppress(WaveError):  # the session tries again, and says what is wrong
                    await self.rebuild(session.reload)
            if needs_tools:
                await session.wait_connected()
            return await session.send(text, images, display)

    async def abort(self) -> None:
        """Abort the session's work, and turn back the messages that are on their way in."""
        arriving = set(self._arriving)
        for scope in arriving:
            if not scope.expired():
                scope.reschedule(0)
        await self.until(lambda event: arriving.isdisjoint(self._arriving) or None)
        if self.session.jobs.busy:  # the turn that started them may have ended well
            self.ended = e.TurnEnded("interrupted")
        await self.session.abort()

    async def reply(self) -> tuple[e.TurnEnded, str]:
        """Wait for the turn that takes the message just sent, and those that its check starts.

        Return how it ended, and its answer.
        """
        queued = self.session.queued
        pending = queued[-1].id if queued else None

        def ended(event: e.Event | None) -> tuple[e.TurnEnded, str] | None:
            nonlocal pending
            match event:
                case e.Recorded(entry=UserMessage(id=joined)) if joined == pending:
                    pending = None
                case e.QueueChanged() if pending and all(m.id != pending for m in event.queued):
                    return e.TurnEnded("interrupted"), ""
                case e.TurnEnded(outcome="done", activity="turn") if self.session.is_sent_back:
                    pass
                case e.TurnEnded() if not pending:
                    outcome = self.ended if event.activity == "turn" else event
                    return outcome, answer_in(self.session.conversation.context)
                case None if not (pending or self.session.activity):
                    return DONE, ""
            return None

        return await self.until(ended)

    def has_replied(self) -> bool:
        """Tell whether the last word is the model's. A failed turn counts: no other will come."""
        return bool(self.ended.error) or isinstance(next(self.said(), None), AssistantMessage)

    def said(self) -> Iterator[UserMessage | AssistantMessage]:
        """Yield the messages that a user sees, the latest first."""
        for message in reversed(self.session.conversation.context):
            if isinstance(message, AssistantMessage) or (
                isinstance(message, UserMessage) and message.origin not in ("reminder", "summary")
            ):
                yield message

    def _set_ending(self, ended: e.TurnEnded) -> None:
        self.ended = ended
        if ended.error or self._failed:
            self._failed = FailedTurn(ended.error, time.time()) if ended.error else None
            self._save_options()

    def _stored_failure(self) -> str:
        """Return why the last turn failed, unless the session has since gone on elsewhere."""
        failed = self._failed
        if failed is None or any(message.time > failed.time for message in self.said()):
            return ""
        return failed.error

    def _cut_off(self) -> bool:
        """Tell whether the stored conversation ends in the middle of the work."""
        for message in self.said():
            if isinstance(message, AssistantMessage):
                return bool(message.calls) or message.stop != "end"
            if message.origin != "shell":
                return True
        return False

    # Rebuilding in place

    def check_writable(self) -> None:
        if self._rebuild:
            raise Retryable(f"Session {self.id} is being rebuilt with new settings. Try again.")

    async def rebuild(self, work: Callable[[], Awaitable[None]]) -> None:
        """Open the session again with other options.

        Meanwhile the session counts as busy, can be read, and refuses changes.
        """
        if self.gone.is_set():
            raise SessionError("The session is closed.")
        self.check_writable()
        self._rebuild = asyncio.ensure_future(work())
        self._changed()
        try:
            await self._rebuild
        except BaseException:
            # A caller that destroys the session does so first, so that it is never seen idle.
            asyncio.get_running_loop().call_soon(self._changed)
            self._rebuild = None
            raise
        self._rebuild = None
        self._changed()

    async def settle(self) -> None:
        if self._rebuild:
            await asyncio.wait([self._rebuild])

    @asynccontextmanager
    async def _arrival(self) -> AsyncIterator[None]:
        """Track a message on its way in. It has no time limit until `abort` gives it one."""
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._arriving.add(scope)
                yield
        except TimeoutError:
            if not scope.expired():
                raise
            raise WaveError(ABORTED) from None
        finally:
            self._arriving.discard(scope)
            self._changed()

    def _changed(self, event: e.Event | None = None) -> None:
        working = bool(self.session.activity or self._rebuild)
        # The end of an activity is followed at once by the session's new figures.
        if not isinstance(event, e.TurnEnded):
            self.notifier.loading(working and not self.gone.is_set())
        for watch in self._watchers:
            watch(event)

    def _save_options(self) -> None:
        saved = replace(saved_options_of(self.session, self.delegated), failed=self._failed)
        if saved != self._kept:
            self._kept = saved
            try:
                save_options(self.session, saved)
            except OSError as error:
                self._untold.append(f"Its options will not survive a restart: {explain(error)}")
