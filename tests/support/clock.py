"""Waiting for the clock that stamps files."""

import asyncio

from wave_code.system.file_times import CLOCK_TICK, SECOND


async def settle():
    """Wait until a scan can tell the files that exist now from those that change later."""
    await asyncio.sleep(2 * CLOCK_TICK / SECOND)
