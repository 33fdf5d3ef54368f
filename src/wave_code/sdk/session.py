"""A session as a program holds it: `ask` gives the answer, and no request waits for nobody."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from wave_code.core import session as core
from wave_code.protocol.errors import WaveError
from wave_code.protocol.events import Event, InputRequested, InputResolved, Notice, TurnEnded
from wave_code.protocol.messages import Image, UserMessage
from wave_code.protocol.requests import Answer, Request
from wave_code.protocol.views import View, as_text
from wave_code.store.conversation import answer_in
from wave_code.system.cancellation import cancel

if TYPE_CHECKING:
    from wave_code.checks.checker import Checker

Approver = Callable[[Request], bool | Answer | Awaitable[bool | Answer]]
NOBODY = Answer(False, "Nobody is here to answer. Do not work around it: go on without it.")


class TurnError(WaveError):
    """A turn ended without an answer. If it is `retryable`, asking again later may work."""

    def __init__(self, message: str, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class Session(core.Session):
    """Requests go to `approve`, or else wait for a subscriber. With neither, they are denied."""

    def __init__(self, *parts: Any, approve: Approver | None) -> None:
        super().__init__(*parts)
        self._approve = approve
        self._deciding: dict[str, asyncio.Task[None]] = {}
        self._asking = asyncio.Lock()
        self._unfinished: TurnEnded | None = None
        self._checker: Checker | None = None
        self.runs_checks = True  # print mode and batches turn this off, and run checks themselves
        self.is_sent_back = False  # the latest answer failed the check, so another turn follows

    async def ask(self, prompt: str, images: Sequence[Image] = ()) -> str:
        """Send a prompt or a slash command, wait until the session is idle, and give the answer.

        Raises `TurnError` or another `WaveError`. Cancelling it stops the turn and its jobs.
        """
        async with self._asking:
            self._unfinished = None
            try:
                await self.wait_connected()
                if view := await self.send(prompt, images):
                    return as_text(view)
                await self.wait_idle()
            except asyncio.CancelledError:
                await self.abort()
                raise
            if ended := self._unfinished:
                raise TurnError(ended.error or "The turn was interrupted.", ended.retryable)
            return answer_in(self.log.conversation.context)

    async def send(self, text: str, images: Sequence[Image] = (), display: str = "") -> View | None:
        earlier = self.check
        view = await super().send(text, images, display)
        if (check := self.check) and check != earlier:  # as after `/until`
            from wave_code.checks.earlier_run import follow_earlier_run

            await follow_earlier_run(self, check, even_if_passed=False)
        return view

    async def wait_connected(self) -> None:
        """Return once each MCP server has offered its tools, or has failed to."""
        if self.resources.mcp:
            await self.resources.mcp.settled()

    async def confirm_servers(self) -> None:
        """Report the MCP servers that fail and were not waited for. Call this last of all."""
        if self.resources.mcp:
            await self.resources.mcp.confirm()

    async def wait_idle(self) -> None:
        for request in self._requests.pending:  # its subscriber may have left
            self._route(request)
        await super().wait_idle()

    def publish(self, event: Event) -> None:
        super().publish(event)
        if isinstance(event, InputRequested):
            self._route(event.request)
        elif isinstance(event, InputResolved) and event.request_id in self._deciding:
            self._deciding[event.request_id].cancel()
        elif isinstance(event, TurnEnded) and event.activity == "turn" and event.outcome != "done":
            self._unfinished = event
        elif isinstance(event, Notice) and event.missed_input:
            self._unfinished = TurnEnded("failed", error=event.text)

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            await cancel(*self._deciding.values())

    async def _begin(self, source: str) -> None:
        if self.conversation.has_restored_files:
            from wave_code.commands.file_changes import recover

            await recover(self)
        await super()._begin(source)

    def submit(self, message: UserMessage, *attached: UserMessage) -> None:
        if message.origin == "user":
            self.require_whole_check()  # before any work that it could not judge
            self._checker = None  # a new prompt gets all the attempts again
        super().submit(message, *attached)

    async def _after_answer(self) -> None:
        """Run the session's unmet check. If it fails, the checker starts another turn."""
        check, self.is_sent_back = self.check, False
        is_delegating = any(job.kind != "shell" for job in self.jobs.running)  # a turn will follow
        is_early = self.policy.mode == "plan" or self.queued or is_delegating
        if not (self.runs_checks and check) or is_early:
            return
        from wave_code.checks.checker import Checker

        await self.close_checkpoints()
        self._checker = self._checker or Checker(self)
        if not (await self._checker.run()).passed:
            self.is_sent_back = True
            return
        self._unfinished = None  # whatever failed earlier, the work is done now
        if self.jobs.awaited:  # they may still change files, so it is checked after them too
            self.set_check(check)

    def _route(self, request: Request) -> None:
        if request.id not in self._deciding and (self._approve or not self._bus.watched):
            self._deciding[request.id] = task = asyncio.create_task(self._decide(request))
            task.add_done_callback(lambda _: self._deciding.pop(request.id))

    async def _decide(self, request: Request) -> None:
        try:
            verdict = self._approve(request) if self._approve else NOBODY
            if isinstance(verdict, Awaitable):
                verdict = await verdict
            if isinstance(verdict, bool):
                verdict = NOBODY if request.kind == "question" else Answer(verdict)
            if not isinstance(verdict, Answer):
                raise TypeError(f"It must return True, False or an Answer, not {verdict!r}.")
            await self.respond(request.id, verdict)
        except Exception as error:
            message = f"The approval callback failed, so {request.tool} is denied."
            asyncio.get_running_loop().call_exception_handler(
                {"message": message, "exception": error}
            )
        finally:
            self._requests.respond(request.id, NOBODY)  # too late, if it has an answer
