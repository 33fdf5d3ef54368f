"""Cancelling asyncio tasks without leaving their clean-up unfinished."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


async def cancel(*tasks: asyncio.Future[Any]) -> None:
    """Cancel tasks and wait out their clean-up, even if the caller is cancelled meanwhile."""
    for task in tasks:
        task.cancel()
    interrupted = False
    while tasks:
        try:
            await asyncio.wait(tasks)  # even for finished ones, whose callbacks may yet have to run
            break
        except asyncio.CancelledError:
            interrupted = True
    if interrupted:
        raise asyncio.CancelledError


async def finish_in_thread(work: Callable[[], object]) -> None:
    """Run work on a thread, and wait for its end even when cancelled.

    A thread cannot be cancelled, and its folder must not be removed under it.
    """
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        await asyncio.shield(running)
    finally:
        await asyncio.gather(running, return_exceptions=True)


@asynccontextmanager
async def beside(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Run `work` beside the block, which awaits it. It never outlives the block."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        await cancel(task)
        if not task.cancelled():
            task.exception()  # if the block failed first, its error is the one to report
