"""A session that nobody watches. Print mode, batch items and workflows all run in one of these."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from wave_code.config.options import Options
from wave_code.headless.result import Result
from wave_code.net.http import Http
from wave_code.protocol.errors import LimitError, WaveError
from wave_code.protocol.events import Event, Notice
from wave_code.protocol.messages import reminder
from wave_code.protocol.model import Model, require_price
from wave_code.sdk import Session, open_session

if TYPE_CHECKING:
    from wave_code.headless.checking import CheckedRun
    from wave_code.protocol.structured import AnswerSchema


class Goal(Struct, frozen=True, kw_only=True):
    """What a run must achieve, beyond a complete answer."""

    until: str | None = None  # a command that must pass
    attempts: int | None = None  # runs of it, for each model
    allow_test_changes: bool = False
    escalate: tuple[str, ...] = ()  # the models to try next, in order
    follows: bool = False  # an earlier item of the batch, so the tests are not yet the user's again
    schema: dict[str, Any] | None = None

    @property
    def involves_check(self) -> bool:
        return bool(self.until or self.attempts or self.allow_test_changes or self.escalate)


class UnattendedRun:
    """Opens a session within a time limit, and leaves nothing of it running.

    `observe` hears every event, and must pass it to `result`.
    """

    def __init__(
        self,
        options: Options,
        result: Result,
        observe: Callable[[Event], None],
        timeout: float | None = None,
        http: Http | None = None,
    ) -> None:
        self._options, self._result, self._observe, self._http = options, result, observe, http
        self._timeout = timeout
        self._clock: asyncio.Timeout | None = None
        self._stopped_by: WaveError | None = None
        self.session: Session | None = None  # once it is open

    async def execute(
        self, work: Callable[[Session], Awaitable[None]], *, needs_model: bool = False
    ) -> None:
        """Run `work` in the session. Raises what it raises, or `LimitError`."""
        left = self._timeout and self._timeout - self._result.duration_ms / 1000
        preconnects = needs_model and self._http is None  # a shared connection is open already
        try:
            async with (
                asyncio.timeout(left) as self._clock,
                open_session(self._options, http=self._http, prompt_follows=preconnects) as session,
            ):
                self.session, session.runs_checks = session, False
                if needs_model:
                    session.require_model()
                with session.listen(self._observe):
                    try:
                        await work(session)
                    finally:
                        self._reschedule(None)
                        self._clock = None
                        await self._wind_up(session)
                    await session.confirm_servers()
        except TimeoutError:
            raise self._stopped_by or time_limit(self._timeout) from None

    def stop(self, reason: WaveError) -> None:
        """End the run now, as its time limit would."""
        self._stopped_by = reason
        self._reschedule(asyncio.get_running_loop().time())

    def _reschedule(self, deadline: float | None) -> None:
        if self._clock is not None and not self._clock.expired():
            self._clock.reschedule(deadline)

    async def _wind_up(self, session: Session) -> None:
        """Stop what is running while its last events can still be heard, and list the changes."""
        result = self._result
        result.stopped_jobs = [session.redact(job.description) for job in session.jobs.running]
        await session.abort()
        if result.has_checkpoints:
            await self._list_changes(session)

    async def _list_changes(self, session: Session) -> None:
        """Ask the snapshots what changed. Where they fall short, add the files that tools named."""
        from wave_code.commands.file_changes import changed_in, covers_commands, spans_since

        result = self._result
        try:
            spans = await spans_since(session, result.first_prompt)
            changed = [change.path for change in changed_in(spans)]
            is_complete = covers_commands(spans)
        except (WaveError, OSError):
            changed, is_complete = [], False
        result.has_unseen_changes = not is_complete
        result.changed = changed if is_complete else sorted({*changed, *result.files})


class GoalRunner:
    """Sees a prompt through: until the session rests, the answer has its shape, a check passes."""

    def __init__(self, session: Session, result: Result, goal: Goal) -> None:
        self._session, self._result, self._goal = session, result, goal
        self._check: CheckedRun | None = None
        self._shape: AnswerSchema | None = None
        self._corrections = 0
        self._value: Any = None
        self._job_deadlines: dict[str, float] = {}

    async def start(self) -> None:
        """Tell the session its goal. Call this before the first prompt."""
        goal, session = self._goal, self._session
        if goal.schema is not None:
            from wave_code.protocol import structured

            self._shape = structured.AnswerSchema(goal.schema)
            session.set_goal(self._shape.instruction)
        if goal.involves_check or session.conversation.choices.check:
            from wave_code.headless import checking

            instruction = self._shape.instruction if self._shape else ""
            self._check = await checking.CheckedRun.start(session, self._result, goal, instruction)

    async def finish(self, send_again: Callable[[], Awaitable[None]]) -> None:
        """Return when the goal is reached or a turn has failed. Raises `WaveError` otherwise.

        `send_again` repeats the run's input, for a model that starts afresh.
        """
        session, result = self._session, self._result
        while True:
            await self._rest()
            if result.failed:
                if self._check is not None and await self._check.replaces_stuck_model(send_again):
                    continue
                return
            if complaint := self._misshapen():
                session.submit(reminder(complaint))
            elif self._check is None or await self._check.is_met(send_again):
                break
        if self._shape is not None:
            result.extra["structured_output"] = self._value

    async def _rest(self) -> None:
        """Wait until no turn is running, and no job that is worth waiting for."""
        session, result = self._session, self._result
        await session.wait_until(lambda: session.activity is None or result.failed)
        if session.jobs.busy and not result.failed:
            from wave_code.headless.open_jobs import settle_jobs

            await settle_jobs(session, result, self._job_deadlines)

    def _misshapen(self) -> str:
        if self._shape is None:
            return ""
        from wave_code.protocol.structured import SchemaMismatch

        try:
            self._value = self._shape.parse(self._result.answer)
        except SchemaMismatch as mismatch:
            self._session.publish(Notice(str(mismatch)))
            self._corrections += 1
            return self._shape.correction(mismatch, self._corrections - 1)
        self._corrections = 0
        return ""


def require_models(
    connect: Callable[[str | None], Model], names: Iterable[str | None], options: Options
) -> None:
    """Fail before any work if a model lacks an endpoint, a key, or the price for --max-cost."""
    for name in names:
        model = connect(name)
        if options.max_cost is not None:
            require_price(model)


def time_limit(seconds: float | None) -> LimitError:
    return LimitError(f"Stopped at --timeout {seconds:g} seconds.")
