"""What a file's time of change can tell. It comes from a clock that ticks only now and then."""

import os

SECOND = 1_000_000_000  # nanoseconds
CLOCK_TICK = 20_000_000  # file times come from a clock that can tick this rarely


def change_time(info: os.stat_result) -> int:
    """Return when a file last changed. Except on Windows, no program can set this time back."""
    return info.st_mtime_ns if os.name == "nt" else info.st_ctime_ns


def could_repeat(changed_at: int, now: int) -> bool:
    """Tell whether another change could get the same time. Some disks keep only whole seconds."""
    return now - changed_at < (CLOCK_TICK if changed_at % SECOND else 2 * SECOND)


def has_fine_times(info: os.stat_result) -> bool:
    return bool(change_time(info) % SECOND)


def folder_stamp(info: os.stat_result, now: int) -> int:
    """Return a number that changes when a folder's entries do, or 0 if it is too soon for one.

    `now` is a time before its entries are read.
    """
    changed_at = change_time(info)
    # Folders that were made together have the same time, and one can be moved to another's place.
    return 0 if could_repeat(changed_at, now) else changed_at ^ info.st_ino
