"""Running programs, each in its own process group, so that a cancel leaves nothing behind.

`run_process` runs a program to its end. `Program` talks to one that stays, such as a server.
`ProcessFamily` runs shell commands, whose descendants may outlive them.
"""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from msgspec import Struct

from wave_code.system import orphans
from wave_code.system.output import HeadAndTail
from wave_code.system.paths import program_dirs
from wave_code.system.spawning import (
    InputPipe,
    Pipe,
    Process,
    find_shell,
    group_exists,
    signal_group,
    spawn,
    watch_exit,
    watch_pipe,
)

GRACE = 1.0  # seconds between asking a program to end and killing it
_DAEMON_GRACE = 5.0  # the same, at a session's end: a database may have data to write
_TICK = 0.5  # seconds
_WATCH_AFTER = 0.05  # seconds; a program that ends sooner does not pay for a watchdog

Sink = Callable[[bytes], None]
T = TypeVar("T")


class Finished(Struct, frozen=True):
    code: int  # negative if a signal ended it
    stdout: bytes
    stderr: bytes
    timed_out: bool = False
    truncated: bool = False  # a stream went over the limit, and its middle is missing


def shell_argv(command: str, env: Mapping[str, str]) -> list[str]:
    shell = find_shell(env)
    # Under ssh, Bash reads ~/.bashrc even for `-c`.
    return [shell, *(["--norc"] if "bash" in os.path.basename(shell) else []), "-c", command]


async def run_process(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: bytes | None = None,
    timeout: float | None = None,
    limit: int = 16_000_000,
    dies_with_wave: bool = False,
) -> Finished:
    """Return when the program exits, with at most `limit` bytes of each stream: its two ends.

    Raises `OSError` if it cannot start. What it chose to leave running is left alone.
    With `dies_with_wave`, it is killed if Wave is killed while it runs.
    """
    out, err = HeadAndTail(limit), HeadAndTail(limit)
    child = Child(argv, cwd, env, out.add, err.add, stdin=stdin or b"")
    try:
        with child.watched() if dies_with_wave else nullcontext():
            code, timed_out = await child.wait(TimeLimit(timeout))
    finally:
        for pipe in child.pipes:
            pipe.close()
    return Finished(code, bytes(out), bytes(err), timed_out, bool(out.omitted or err.omitted))


async def _until_gone(tag: str) -> None:
    """Wait until no process has this tag."""
    while pids := await asyncio.to_thread(orphans.tagged, tag):
        pause = 0.01
        while orphans.still_tagged(pids, tag):
            await asyncio.sleep(pause := min(pause * 1.5, _TICK))


async def _sweep(work: Callable[[], T]) -> T:
    """Signal tagged processes on a thread, since that reads every process. No cancel stops it."""
    return await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, work))


class TimeLimit:
    """A time limit that stands still while Wave is suspended, or while `paused` returns true."""

    def __init__(self, seconds: float | None, paused: Callable[[], bool] = lambda: False) -> None:
        self.remaining = seconds  # set it to None to lift the limit
        self._paused = paused

    async def wait_for(self, done: asyncio.Future[int]) -> bool:
        """Return whether `done` finished in time."""
        # Each step counts for its planned length, however long a suspension made it last.
        while not done.done() and (self.remaining is None or self.remaining > 0):
            step = None if self.remaining is None else min(self.remaining, _TICK)
            await asyncio.wait([done], timeout=step)
            if step and self.remaining is not None and not self._paused():
                self.remaining -= step
        if not done.done():
            # After a suspension, the timer fires before the news of an exit has been read.
            await asyncio.wait([done], timeout=0.01)
        return done.done()


class Child:
    """A running process. With no sink for stderr, both streams go to the first, in order.

    `stdin` is all of its input. With None, the caller writes to `self.stdin` instead.
    """

    def __init__(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        stdout: Sink,
        stderr: Sink | None = None,
        *,
        stdin: bytes | None = b"",
        tag: str = "",
        umask: int | None = None,
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._tag = tag or os.urandom(8).hex()
        env = {**env, orphans.TAG: self._tag}
        process = spawn(argv, cwd, env, stdin, merge=stderr is None, umask=umask, pass_fds=pass_fds)
        self.pid = process.pid
        self.stdin = process.stdin
        self.exited = watch_exit(process)
        streams = ((process.stdout, stdout), (process.stderr, stderr))
        self.pipes = [watch_pipe(file, sink) for file, sink in streams if file and sink]

    async def wait(self, limit: TimeLimit | None = None) -> tuple[int, bool]:
        """Return the exit code, and whether time ran out. Descendants may still hold the pipes."""
        try:
            in_time = await (limit or TimeLimit(None)).wait_for(self.exited)
        except asyncio.CancelledError:
            await self.end()
            raise
        if not in_time:
            await self.end()
        await self._flush()
        return self.exited.result(), not in_time

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Have it killed, with all that it started, if Wave dies inside this block."""
        watchdog = None

        def start() -> None:
            nonlocal watchdog
            with suppress(OSError):  # the program runs just as well without one
                watchdog = orphans.start_watchdog(self._tag)

        timer = asyncio.get_running_loop().call_later(_WATCH_AFTER, start)
        try:
            yield
        finally:
            timer.cancel()
            orphans.stop_watchdog(watchdog)

    def may_have_descendants(self) -> bool:
        """Tell at once, after its exit, whether its process group or its output is still in use."""
        return group_exists(self.pid) or not all(pipe.closed.done() for pipe in self.pipes)

    async def has_daemon(self, patience: float) -> bool:
        """Tell whether something that left its group and its output outlasts `patience` seconds."""
        found = await asyncio.to_thread(orphans.tagged_after, self.pid, self._tag)
        return bool(found) and not await self.wait_for_descendants(patience)

    async def wait_for_descendants(self, timeout: float | None = None) -> bool:
        """Return whether all that it started has ended within `timeout`. A cancel ends them."""
        try:
            async with asyncio.timeout(timeout):
                await _until_gone(self._tag)
        except TimeoutError:
            return not await asyncio.to_thread(orphans.tagged, self._tag)
        except asyncio.CancelledError:
            await self.end()
            raise
        await self._flush()
        return True

    async def end(self) -> None:
        """End the process and everything that it started."""
        # After its exit, the group's number may have passed to another program.
        group = 0 if self.exited.done() else self.pid
        # Asking first lets git and the like remove their lock files.
        if group:
            signal_group(group, force=False)
        try:
            await _sweep(partial(orphans.signal_tagged, self._tag, force=False, but=group))
            ends: list[asyncio.Future[int] | asyncio.Future[None]] = [self.exited]
            await asyncio.wait(ends + [pipe.closed for pipe in self.pipes], timeout=GRACE)
        finally:
            if group:
                signal_group(group, force=True)
            await _sweep(partial(orphans.kill_tagged, self._tag))
            await asyncio.wait([self.exited])

    async def _flush(self) -> None:
        for pipe in self.pipes:
            await pipe.flush()


class Program:
    """A long-lived program with two-way streams. Use `async with`, or call `aclose`.

    Read its output from `stdout`, which ends when the program exits. `line_limit` is the longest
    line that `stdout.readline` accepts. Nothing that the program starts outlives it, even if
    Wave is killed. The constructor raises `OSError` if the program cannot start.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        on_stderr: Sink | None = None,
        line_limit: int = 32_000_000,
        pass_fds: Sequence[int] = (),
    ) -> None:
        import shutil  # a plain run never needs it

        self.stdout = asyncio.StreamReader(line_limit)
        self.stderr_tail = b""  # the last 4 KB, which often say why the program failed
        self._on_stderr = on_stderr
        tag = os.urandom(8).hex()
        # On Windows, `npx` is `npx.cmd`, and only `which` knows that.
        found = shutil.which(argv[0], path=os.pathsep.join(program_dirs(env)))
        if found and not os.path.dirname(argv[0]):
            argv = [found, *argv[1:]]
        self._child = Child(
            argv,
            cwd,
            env,
            self.stdout.feed_data,
            self._receive_stderr,
            stdin=None,
            tag=tag,
            pass_fds=pass_fds,
        )
        assert self._child.stdin
        self._stdin = InputPipe(self._child.stdin)
        output = self._child.pipes[0]
        self.stdout.set_transport(output)  # so that a flood of output waits for the reader
        output.closed.add_done_callback(lambda _: self.stdout.feed_eof())
        self._finished = asyncio.create_task(self._close_pipes_at_exit())
        self._watchdog = orphans.start_watchdog(tag)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        """None while the program runs. It is negative if a signal ended the program."""
        return self._child.exited.result() if self._child.exited.done() else None

    def write(self, data: bytes) -> None:
        """Send bytes to its stdin. This never blocks, and does nothing once the program exits."""
        self._stdin.write(data)

    async def wait(self, timeout: float | None = None) -> int | None:
        """Return the exit code once `stderr_tail` is complete, or None if time runs out."""
        await asyncio.wait([self._finished], timeout=timeout)
        return self.exit_code

    async def aclose(self, patience: float = GRACE) -> None:
        """Close its stdin, give it `patience` seconds to exit, and then end it."""
        self._stdin.close()
        try:
            await self.wait(patience)
        finally:
            try:
                await self._child.end()
                await asyncio.wait([self._finished, self._stdin.closed], timeout=GRACE)
            finally:
                watchdog, self._watchdog = self._watchdog, None
                orphans.stop_watchdog(watchdog)

    def _receive_stderr(self, data: bytes) -> None:
        self.stderr_tail = (self.stderr_tail + data)[-4096:]
        if self._on_stderr:
            self._on_stderr(data)

    async def _close_pipes_at_exit(self) -> None:
        # Something that it started may hold the pipes open, so their end may never come.
        try:
            await self._child.wait()
        finally:
            self._stdin.close()
            for pipe in self._child.pipes:
                pipe.close()


class ProcessFamily:
    """Programs whose descendants may run on, until `aclose` or until Wave itself dies."""

    def __init__(self) -> None:
        self._prefix = os.urandom(8).hex()
        self._watchdog: Process | None = None
        self._pipes: list[Pipe] = []

    def start(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        sink: Sink,
        *,
        umask: int | None = None,
        pass_fds: Sequence[int] = (),
    ) -> Child:
        """Start a program. Both of its streams go to `sink`, until the last writer has ended."""
        self._watchdog = self._watchdog or orphans.start_watchdog(self._prefix)
        tag = self._prefix + os.urandom(4).hex()
        child = Child(argv, cwd, env, sink, tag=tag, umask=umask, pass_fds=pass_fds)
        # The pipes stay open: closing one would kill a server started with `&` when it next prints.
        self._pipes = [pipe for pipe in self._pipes if not pipe.closed.done()] + child.pipes
        return child

    async def aclose(self) -> None:
        watchdog, self._watchdog = self._watchdog, None
        pipes = [pipe for pipe in self._pipes if not pipe.closed.done()]
        self._pipes = []
        found = watchdog is not None  # without one, nothing was started, or this is Windows
        try:
            if found:
                found = await _sweep(partial(orphans.signal_tagged, self._prefix, force=False))
            if found:
                with suppress(TimeoutError):
                    await asyncio.wait_for(_until_gone(self._prefix), _DAEMON_GRACE)
        finally:
            try:
                if found:
                    await _sweep(partial(orphans.kill_tagged, self._prefix))
            finally:
                for pipe in pipes:
                    pipe.close()
                orphans.stop_watchdog(watchdog)
