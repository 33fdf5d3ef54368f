"""Runs a scenario through one front end, with its interruption and resume.

Each door returns whether Wave reported success. Where someone is there, they approve everything.
"""

import asyncio
import json
import os
import signal
from contextlib import closing, suppress

from acp import RequestError

from combinations.scenario import FINAL
from support.command import Command
from support.editor import spawned
from support.processes import alive, until
from support.terminal import FRAME_END, Terminal
from wave_code.sdk import TurnError, open_session

ARMED = "Enter chooses"  # a dialog shows this once it takes keys


def flags(features):
    return ["--permission-mode", features.mode, *(["--sandbox"] if features.sandbox else [])]


def unattended_flags(features):
    check = ["--until", "sh check.sh", "--max-attempts", "2"] if features.until else []
    return [*flags(features), *check, *(["--afk"] if features.afk else [])]


async def stalls(scenario, has_ended):
    """Wait until the model reaches the interruption, or the run ends without it."""
    await asyncio.to_thread(until, lambda: scenario.stalled.is_set() or has_ended(), 60)
    return scenario.stalled.is_set()


async def api(scenario):
    features = scenario.features
    options = {
        "cwd": scenario.cwd,
        "env": scenario.env,
        "mode": features.mode,
        "sandbox": features.sandbox,
        "approve": lambda request: True,
    }
    with suppress(TurnError):
        async with open_session(
            worktree="job" if features.worktree else None, **options
        ) as session:
            asking = asyncio.create_task(session.ask(scenario.prompt))
            if not await stalls(scenario, asking.done):
                return bool(await asking)
            asking.cancel()
            await asyncio.wait([asking])
        async with open_session(resume=session.id, **options) as session:
            return bool(await session.ask("Continue"))
    return False


async def print_mode(scenario):
    first = ["-w", "job"] if scenario.features.worktree else []
    arguments = unattended_flags(scenario.features)
    return await _process(
        scenario, ["-p", scenario.prompt, *first, *arguments], ["-c", "-p", "Continue", *arguments]
    )


async def batch(scenario):
    (items := scenario.project.parent / "items.txt").write_text("one\n")
    arguments = [
        "batch",
        f"{scenario.prompt} for {{}}",
        "--items",
        items,
        "--out",
        items.with_name("out.jsonl"),
    ]
    arguments += [
        *unattended_flags(scenario.features),
        *(["-w"] if scenario.features.worktree else []),
    ]
    return await _process(scenario, arguments, arguments)


async def _process(scenario, first, again):
    wave = Command("wave", scenario.cwd, scenario.env)
    with wave.start(*first) as process:
        ending = asyncio.create_task(asyncio.to_thread(process.communicate))
        try:
            if stalled := await stalls(scenario, ending.done):
                kills = scenario.features.interruption == "kill"
                process.send_signal(signal.SIGKILL if kills else signal.SIGINT)
            _, errors = await ending
        finally:
            process.kill()
    assert "Traceback" not in errors and "Internal error" not in errors, errors
    if not stalled:
        return process.returncode == 0
    assert process.returncode != 0
    return (await asyncio.to_thread(wave, *again)).returncode == 0


async def daemon(scenario):
    wave, features = Command("wave", scenario.cwd, scenario.env), scenario.features

    def run(*args):
        done = wave("daemon", *args)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def work(session):
        while (done := wave("daemon", "wait", session, "--json")).returncode == 3:
            request = json.loads(done.stdout)["requests"][0]
            wave("daemon", "respond", session, request["requestId"], "--allow")
        return done.returncode == 0

    try:
        session = run(
            "create", *flags(features), *(["--worktree", "job"] if features.worktree else [])
        )
        run("send", session, scenario.prompt)
        working = asyncio.create_task(asyncio.to_thread(work, session))
        if not await stalls(scenario, working.done):
            return await working
        if features.interruption == "kill":
            pid = int((scenario.project.parent / "home/.wave/daemon.sock.lock").read_text())
            os.kill(pid, signal.SIGKILL)
            until(lambda: not alive(pid))
        else:
            run("abort", session)
        await working
        run("send", session, "Continue")
        return await asyncio.to_thread(work, session)
    finally:
        run("stop")


async def acp(scenario):
    arguments = (scenario.cwd, scenario.env, *flags(scenario.features))
    with suppress(RequestError):
        async with spawned(*arguments) as editor:
            editor.picks = ["Allow"] * 1000
            await editor.open(scenario.cwd)
            saying = asyncio.create_task(editor.say(scenario.prompt))
            if not await stalls(scenario, saying.done):
                return await saying == "end_turn"
            await editor.agent.cancel(editor.id)
            await saying
        async with spawned(*arguments) as later:
            later.picks, later.id = ["Allow"] * 1000, editor.id
            await later.agent.load_session(str(scenario.cwd), later.id, [])
            return await later.say("Continue") == "end_turn"
    return False


async def terminal(scenario):
    return await asyncio.to_thread(_terminal, scenario)


def _terminal(scenario):
    features = scenario.features

    def start(*args):
        return closing(Terminal(["wave", *args, *flags(features)], scenario.cwd, scenario.env))

    def work(ui, prompt, is_over):
        ui.see("| context ")
        ui.send(prompt)
        while True:
            ui.until(lambda: is_over() or ARMED in ui.screen)
            if is_over():
                return
            shown = len(ui.output)
            ui.press("enter")  # the first choice allows the call
            ui.until(lambda shown=shown: FRAME_END in ui.output[shown:])

    with start(*(["-w", "job"] if features.worktree else [])) as ui:
        work(ui, scenario.prompt, lambda: scenario.stalled.is_set() or FINAL in ui.everything)
        if not scenario.stalled.is_set():
            return True
        if features.interruption == "kill":
            ui.process.kill()
            ui.wait()
        else:
            ui.press("ctrl+c")
            ui.see("Stopped")
    with start("-c") as ui:
        work(ui, "Continue", lambda: FINAL in ui.everything)
        return True
