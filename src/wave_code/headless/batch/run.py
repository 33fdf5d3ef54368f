"""Runs a batch from start to end."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, closing
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from wave_code.config.load import load_config
from wave_code.headless.batch.progress import Progress
from wave_code.headless.batch.results_file import ResultsFile
from wave_code.headless.batch.schedule import Schedule
from wave_code.headless.batch.work import BatchPlan, Done, ItemRun
from wave_code.headless.batch.work_list import Item, WorkList
from wave_code.headless.signals import Signals
from wave_code.headless.unattended import require_models
from wave_code.net.http import Http
from wave_code.permissions.build import policy_for
from wave_code.protocol.errors import WaveError
from wave_code.providers.connect import connect
from wave_code.system.cancellation import cancel

DEFAULT_JOBS = 4
PATIENCE = 3600  # seconds of outage, beyond each item's own retries
# Does an item, and gives its outcome to the function that saves it.
Do = Callable[[Item, Callable[[Done], None]], Awaitable[None]]


def run_batch(
    plan: BatchPlan, items: WorkList, out: Path, jobs: int | None, scheduler: str | None
) -> int:
    """Return the exit code: 0 only if every item has succeeded, now or earlier."""
    with closing(ResultsFile(out, _grants(plan))) as results:
        items.note(results.earlier())
        progress = Progress(items.total, items.succeeded, plan.options.max_cost)
        schedule = Schedule(items.pending(), _patience(plan), progress.say)
        signals = Signals()

        def save(item: Item, done: Done) -> None:
            postponed = schedule.postpones(item, done)
            left_work = done.patch or "worktree" in done.result or "half_done" in done.result
            if left_work or not postponed:
                results.add(item, done)
            if not postponed:
                progress.add(item, done)

        async def worker(do: Do) -> None:
            while item := await schedule.next():
                if limit := progress.over_budget():
                    return schedule.stop(str(limit))
                await do(replace(item, follows=results.has_any), partial(save, item))
            return None

        async def work() -> None:
            if scheduler is None:
                place = _here(plan, progress)
            else:
                from wave_code.headless.batch.cluster import cluster

                place = cluster(scheduler, plan, progress)
            async with place as (do, slots):
                count = min(jobs or slots, items.total)
                workers = [asyncio.create_task(worker(do)) for _ in range(count)]
                try:
                    await asyncio.gather(*workers)
                finally:
                    await cancel(*workers)

        try:
            signals.run(work())
        finally:
            progress.finish()
    if signals.received:
        return 128 + signals.received
    if schedule.stop_reason:
        raise WaveError(schedule.stop_reason)
    return 0 if progress.complete else 1


@asynccontextmanager
async def _here(plan: BatchPlan, progress: Progress) -> AsyncIterator[tuple[Do, int]]:
    config = load_config(plan.options, Path(plan.options.cwd).resolve())
    async with aclosing(Http(config.env)) as http:
        # What would fail every item fails once, now.
        policy_for(config)
        require_models(partial(connect, config, http), (None, *plan.goal.escalate), plan.options)
        if plan.isolate:
            from wave_code.headless.batch.isolation import clear_leftovers

            await clear_leftovers(plan.options, progress.say)
        yield (lambda item, save: ItemRun(plan, item, http, progress).do(save)), DEFAULT_JOBS


def _grants(plan: BatchPlan) -> str:
    """Describe the permission flags. Results files hold this text, so its form must not change."""
    options = plan.options
    grants = [options.mode, options.unattended, options.sandbox, options.trust_project]
    return repr([*grants, options.allowed_tools, options.add_dirs])


def _patience(plan: BatchPlan) -> float:
    """Return how long an outage may last. Whoever shortens the retries shortens this too."""
    try:
        return min(20 * float(plan.options.env["WAVE_RETRY_SECONDS"]), 24 * PATIENCE)
    except (KeyError, ValueError):  # a bad value is reported with the model's settings
        return PATIENCE
