"""A `!` command: the user's own, so it is not judged, and the model only hears of it."""

import asyncio
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from wave_code.core.agent import Agent
from wave_code.core.tool import Output
from wave_code.permissions.learning import learn_secrets
from wave_code.protocol.access import Runs
from wave_code.protocol.errors import WaveError, explain
from wave_code.protocol.events import ToolProgress
from wave_code.protocol.messages import UserMessage
from wave_code.system.output import clip, scratch_file
from wave_code.system.spawning import WINDOWS

MODEL_LIMIT = 30_000  # characters; the screen gets it all

# A shell knows its aliases only when it is interactive. What it prints as it starts is dropped,
# and the command's own output goes to descriptor 3. It ends by noting its directory.
_POSIX_SCRIPT = (
    "exec >&3 2>&3 3>&-; set +m; unset HISTFILE; trap 'exit 143' TERM; cd -- \"$WAVE_FROM\"; "
    """trap 'pwd >|"$WAVE_TO"' EXIT; exit() { builtin exit "$@" 2>/dev/null; }; """
    'eval "$WAVE_TYPED"'
)
_FISH_SCRIPT = (
    "begin; cd $WAVE_FROM; eval $WAVE_TYPED; end >&3 2>&3; "
    "set code $status; pwd >$WAVE_TO; exit $code"
)
_SCRIPTS = {"bash": _POSIX_SCRIPT, "zsh": _POSIX_SCRIPT, "fish": _FISH_SCRIPT}


async def run_user_shell(agent: Agent, command: str) -> None:
    """Run the command, and record one message that shows `!command` with its output below."""
    tail = ""

    def progress(latest: str) -> None:
        nonlocal tail
        agent.emit(ToolProgress("", tail := agent.redact(latest)))

    def record(output: Output) -> None:
        text = agent.redact(output.text) or "[No output]"
        if output.is_error:
            code = output.summary if output.exit_code is None else output.exit_code
            text = f"[exit code: {code}]\n{text.removesuffix(f'[{output.summary}]')}".rstrip()
        shown = clip(text, MODEL_LIMIT, agent.workspace.scratch)
        told = f"The user ran a command:\n$ {command}\n{shown}"
        typed = agent.redact(command)
        message = UserMessage(
            told,
            origin="shell",
            display=f"!{typed}\n{text}",
            exit_code=output.exit_code,
            command_lines=typed.count("\n") + 1,
        )
        agent.record(message)

    context = agent.tool_context(progress=progress)
    unconfined = replace(context.policy, mode="bypassPermissions", sandbox=False)
    note = scratch_file(agent.workspace.scratch, ".cwd")
    line = _in_own_shell(command, agent.workspace.env, note)
    try:
        await learn_secrets(agent.config, agent.policy, Runs(command, agent.workspace.cwd))
        output = await agent.resources.shell(line, command, replace(context, policy=unconfined))
        await agent.learn_from_output(output.text)
        record(output)
    except asyncio.CancelledError:
        stopped = "[stopped]\n"
        try:
            await agent.learn_from_output(tail)
            stopped += tail
        finally:
            record(Output(stopped))
        raise
    except OSError as error:
        raise WaveError(explain(error)) from None
    finally:
        note.unlink(missing_ok=True)


def _in_own_shell(command: str, env: Mapping[str, str], note: Path) -> str:
    """Return a Bash command that runs `command` in the user's shell, and follows its `cd`."""
    shell = env.get("SHELL", "")
    script = _SCRIPTS.get(os.path.basename(shell))
    if WINDOWS or not script or not command.strip() or not os.access(shell, os.X_OK):
        return command
    typed, saved = shlex.quote(command), shlex.quote(str(note))
    return (
        f"WAVE_TYPED={typed} WAVE_FROM=$PWD WAVE_TO={saved} "
        f"{shlex.join([shell, '-i', '-c', script])} 3>&1 >/dev/null 2>&1; "
        f'code=$?; [ ! -s {saved} ] || cd -- "$(<{saved})" 2>/dev/null; exit $code'
    )
