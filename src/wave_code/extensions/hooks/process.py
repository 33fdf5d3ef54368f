"""Running one hook as a process, and reading the variables that it exports."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from wave_code.config.settings import Hook
from wave_code.extensions.hooks.handlers import Handler
from wave_code.extensions.hooks.verdict import HookOutcome, no_verdict, read_verdict
from wave_code.protocol.errors import WaveError, explain
from wave_code.protocol.hooks import EVENTS
from wave_code.protocol.text import json_line, one_line
from wave_code.system.processes import run_process, shell_argv

_SET_BY_SHELL = ("_", "SHLVL", "PWD", "OLDPWD", "WAVE_ENV_FILE", "CLAUDE_ENV_FILE")


async def run_hook(
    handler: Handler, payload: dict[str, Any], root: Path, base_env: Mapping[str, str]
) -> HookOutcome:
    """Run a hook in its own folder or else in `root`, and return what it said."""
    event, folder = handler.event, handler.folder or root
    label = f"The {event} hook `{one_line(handler.hook.line, 80)}` of {handler.file}"
    places = {"WAVE_PROJECT_DIR": str(folder), "CLAUDE_PROJECT_DIR": str(folder), **handler.env}
    env = {**base_env, **places, "HOOK_EVENT": event}
    if EVENTS[event].about_tool:
        env["HOOK_TOOL_NAME"] = payload["tool_name"]

    async def run() -> HookOutcome:
        argv, stdin = _argv(handler.hook, places, env), json_line(payload)
        done = await run_process(
            argv, cwd=folder, env=env, stdin=stdin, timeout=handler.timeout, dies_with_wave=True
        )
        if done.timed_out:
            return no_verdict(event, f"{label} timed out after {handler.timeout:g} s.")
        return read_verdict(event, label, done)

    try:
        if not EVENTS[event].sets_variables:
            return await run()
        from tempfile import TemporaryDirectory

        with TemporaryDirectory() as scratch:
            (file := Path(scratch, "env.sh")).touch()
            env["WAVE_ENV_FILE"] = env["CLAUDE_ENV_FILE"] = str(file)
            outcome = await run()
            return replace(outcome, variables=await _exported(file, folder, env, handler.timeout))
    except (OSError, ValueError, WaveError) as error:
        return no_verdict(event, f"{label} could not run: {explain(error)}")


async def _exported(file: Path, cwd: Path, env: dict[str, str], timeout: float) -> dict[str, str]:
    """Return the variables that a script changes. It is shell code, so a shell has to read it."""
    if not file.stat().st_size:
        return {}
    argv = shell_argv('set -a; . "$WAVE_ENV_FILE" >&2; env -0', env)
    done = await run_process(argv, cwd=cwd, env=env, timeout=timeout)
    if done.code or not done.stdout:
        raise WaveError(f"its CLAUDE_ENV_FILE failed. {done.stderr.decode(errors='replace')}")
    pairs = (os.fsdecode(pair).partition("=") for pair in done.stdout.split(b"\0") if pair)
    return {
        name: value
        for name, _, value in pairs
        if name not in _SET_BY_SHELL and env.get(name) != value
    }


def _argv(hook: Hook, places: dict[str, str], env: dict[str, str]) -> list[str]:
    words = [hook.command, *(hook.args or ())]
    for name, value in places.items():
        # A shell would not expand these between single quotes, but must not be handed syntax.
        is_plain = all(char.isalnum() or char in "/-._" for char in value)
        if is_plain or hook.args is not None:
            words = [word.replace(f"${{{name}}}", value) for word in words]
    if hook.args is not None:
        return words
    if hook.shell == "powershell":
        return ["powershell" if os.name == "nt" else "pwsh", "-NoProfile", "-Command", words[0]]
    return shell_argv(words[0], env)
