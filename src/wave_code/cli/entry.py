"""Runs either command: errors become messages, and the process ends at once."""

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterator
from typing import NoReturn


def launch(command: Callable[[list[str]], int]) -> NoReturn:
    from wave_code.protocol.errors import UsageError, WaveError, explain
    from wave_code.system.conceal import conceal_credentials

    conceal_credentials()
    gc.set_threshold(10_000)  # at the usual 700, a short run collects a dozen times for nothing
    # A file opened in the place of a closed stream would be written to as that stream.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))
    try:
        code = command(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:
        code = 1
    except (WaveError, OSError) as error:
        from wave_code.protocol.text import inert

        with contextlib.suppress(OSError):  # the terminal may be gone
            print(f"Error: {inert(explain(error))}", file=sys.stderr)
        code = 2 if isinstance(error, UsageError) else 1
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    # Everything is saved and closed by now, and tearing down the interpreter takes 10 ms.
    os._exit(code)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Pause the collector during imports, which make many objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
