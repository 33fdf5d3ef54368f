"""`wave update`. All that it needs is imported before the installer replaces the package."""

import argparse
import json
import os
from dataclasses import astuple
from functools import partial
from pathlib import Path

from wave_code.cli.flags import Parser
from wave_code.protocol.errors import UsageError, WaveError
from wave_code.system import after_exit
from wave_code.system.paths import data_dir
from wave_code.update.installation import Environment, Installation, find_installation
from wave_code.update.upgrade import Upgrade

say = partial(print, flush=True)


def parser() -> argparse.ArgumentParser:
    result = Parser(
        prog="wave update",
        description="Update Wave from where this copy came, with the tool that installed it.",
    )
    result.add_argument(
        "--index-url",
        metavar="URL",
        help="the package index that this copy came from, if the installer is not set up for it",
    )
    return result


def main(argv: list[str]) -> int:
    index_url = parser().parse_args(argv).index_url
    old = find_installation(Environment())
    if index_url and old.origin != "index":
        raise UsageError(f"--index-url does not apply: this copy came from {old.url}.")
    upgrade = Upgrade(old, os.environ)
    if upgrade.is_current():
        report(old, old)
    elif after_exit.LOCKS_RUNNING_FILES:
        logs = Path(os.environ.get("WAVE_LOGS_DIR") or data_dir(os.environ) / "logs")
        request = json.dumps([*astuple(old.place), index_url])
        after_exit.run_after_exit(__name__, "finish", request, os.environ, logs / "update.log")
        say(f"The update will finish in the background. Its log is {logs / 'update.log'}.")
        say("A running daemon holds the old files: `wave daemon stop` releases them.")
    else:
        say(f"Updating Wave {old.label} from {old.url or 'a package index'}.")
        report(old, upgrade.run(index_url, say))
    return 0


def finish(request: str) -> int:
    """Finish the upgrade in the background, on Windows."""
    python, prefix, path, index_url = json.loads(request)
    try:
        old = find_installation(Environment(python, prefix, tuple(path)))
        report(old, Upgrade(old, os.environ).run(index_url, say))
    except WaveError as error:
        say(error)
        return 1
    return 0


def report(old: Installation, new: Installation) -> None:
    if new.origin == "editable":
        say(f"Wave {new.label} runs straight from {new.url}. Pull there to get newer code.")
    elif new == old:
        say(f"Wave {new.label} is up to date.")
        return
    elif new.label == old.label:
        say(f"Updated Wave to newer code, which is still version {new.label}.")
    else:
        say(f"Updated Wave from {old.label} to {new.label}.")
    say("If the daemon is running, `wave daemon restart` moves it to the new code.")
