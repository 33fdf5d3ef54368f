"""What all the agents of one session share."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from wave_code.config.options import Options
from wave_code.core.approvals import Approvals
from wave_code.core.jobs import Jobs
from wave_code.core.resources import Resources
from wave_code.core.situation import Checkout
from wave_code.protocol.access import Runs
from wave_code.protocol.entries import Entry, Spent
from wave_code.protocol.errors import LimitError, SessionError
from wave_code.protocol.events import Event, Notice
from wave_code.protocol.messages import Usage, UserMessage
from wave_code.protocol.model import Model, require_price
from wave_code.system.cancellation import cancel

if TYPE_CHECKING:
    from wave_code.checkpoints.recorder import Checkpoints
    from wave_code.system.coverage import Coverage

PREPARE_AFTER = 0.3  # seconds; a turn that ends sooner and writes nothing starts no scan


class SessionContext:
    """`record` and `publish` lead to the main conversation's log and to the front ends."""

    resources: Resources

    def __init__(
        self,
        approvals: Approvals,
        jobs: Jobs,
        record: Callable[[Entry], None],
        publish: Callable[[Event], None],
    ) -> None:
        self.approvals, self.jobs, self.record, self.publish = approvals, jobs, record, publish
        self.tokens_spent = 0  # since the session was opened
        self.dollars_spent = 0.0
        self._checkpoints: Checkpoints | None = None
        self._preparing: asyncio.Task[None] | None = None
        self._checkouts: list[Checkout] = []  # whose status may be yet to come
        self._has_written = False

    @property
    def options(self) -> Options:
        return self.resources.config.options

    def uses(self, resources: Resources | None = None) -> bool:
        """Tell whether these resources, or any at all, are loaded yet."""
        return hasattr(self, "resources") and (resources is None or resources is self.resources)

    def count(self, usage: Usage) -> None:
        """Add a model call to the totals that the run's bounds apply to."""
        self.tokens_spent += usage.total
        self.dollars_spent += usage.cost or 0

    def spend(self, spent: Spent) -> None:
        """Count and record a model call that leaves no message in the main log."""
        self.count(spent.usage)
        self.record(spent)

    def check_budget(self, model: Model | None = None) -> None:
        """Raise if the run is at one of its bounds, or if `model` could not be held to them."""
        tokens, dollars = self.options.max_tokens, self.options.max_cost
        if tokens is not None and self.tokens_spent >= tokens:
            raise LimitError(f"Stopped at --max-tokens {tokens}: {self.tokens_spent} were used.")
        if dollars is None:
            return
        if model is not None:
            require_price(model)
        if self.dollars_spent >= dollars:
            raise LimitError(
                f"Stopped at --max-cost {dollars:g}: ${self.dollars_spent:.2f} was spent."
            )

    @asynccontextmanager
    async def writing(
        self, path: Path | None, run: Runs | None = None
    ) -> AsyncIterator["Coverage"]:
        """Save what a rewind would need, and yield what was saved.

        `path` is the file, if only one can change. `run` is the command, if there is one.
        """
        self._has_written = True
        await self._stop_describing()  # a later status would show the agent's own changes
        checkpoints = self._recorder()
        home = self.resources.config.home
        named = await asyncio.to_thread(_named_paths, run, home) if run else []
        coverage = await checkpoints.before_write(path, named)
        try:
            yield coverage
        finally:
            await checkpoints.after_write(path)

    async def describe(self, checkout: Checkout, remind: Callable[[UserMessage], None]) -> None:
        """Tell the model about the checkout. A slow status follows, unless a write comes first."""
        self._checkouts.append(checkout)
        await checkout.tell(remind)

    def expect_writing(self) -> None:
        """Note that a turn has begun, so that the project can be read while the model replies."""
        if self._preparing is None:
            self._preparing = asyncio.create_task(self._prepare())

    async def finish_writing(self) -> None:
        """End the checkpoint of a turn. What a background job writes next gets a new one."""
        await self._stop_looking()
        if self._has_written:
            await self._recorder().finish()

    async def leave_folder(self) -> None:
        """End every checkpoint, before the session moves or its files are compared or restored."""
        await self._stop_looking()
        checkpoints, self._checkpoints = self._checkpoints, None
        if checkpoints is not None:
            await checkpoints.close()

    async def _prepare(self) -> None:
        if self._has_written:
            # What a background job writes from here on belongs to the new prompt.
            with suppress(SessionError):  # a full disk is reported by the next step
                await self._recorder().finish()
            return
        await asyncio.sleep(PREPARE_AFTER)
        config, may_write = self.resources.config, self.approvals.policy.mode != "plan"
        if may_write and not self._has_written and (config.project / ".git").exists():
            await self._recorder().prepare()

    async def _stop_looking(self) -> None:
        preparing, self._preparing = self._preparing, None
        try:
            if preparing is not None:
                await cancel(preparing)
        finally:
            await self._stop_describing()

    async def _stop_describing(self) -> None:
        while self._checkouts:
            await self._checkouts.pop().aclose()

    def _recorder(self) -> "Checkpoints":
        from wave_code.checkpoints.recorder import Checkpoints

        config = self.resources.config
        self._checkpoints = self._checkpoints or Checkpoints(
            config.project,
            config.root,
            config.data,
            config.command_env,
            record=self.record,
            notify=lambda text: self.publish(Notice(text, "warning")),
            job_is_running=lambda: any(job.kind == "shell" for job in self.jobs.running),
        )
        return self._checkpoints


def _named_paths(run: Runs, home: Path) -> list[Path]:
    """Return the existing paths that a command's arguments name, as far as its text tells."""
    from wave_code.permissions.shell.split import split_command

    paths = {
        os.path.join(part.cwd or run.cwd, word.text)
        for part in split_command(run.command, str(run.cwd), str(home))
        for word in part.words[1:]
        if word.known
    }
    return [Path(path) for path in paths if os.path.lexists(path)]
