"""Print mode: run the prompts, wait until the session is idle, and say how it went."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from wave_code.config.options import Options
from wave_code.headless.printers import EventPrinter, FinalOnly, Printer, TextPrinter, ValuePrinter
from wave_code.headless.result import Result
from wave_code.headless.signals import Signals
from wave_code.headless.stdio import INPUT_ADVICE, MAX_INPUT, PipedInput, Stdout, input_lines, warn
from wave_code.headless.unattended import Goal, GoalRunner, UnattendedRun
from wave_code.protocol.errors import UsageError, WaveError, explain
from wave_code.protocol.events import Event, ReasoningDelta, Recorded, TextDelta
from wave_code.protocol.messages import Image, ToolResult
from wave_code.protocol.text import abridged
from wave_code.protocol.views import as_text
from wave_code.sdk import Session

_DELTAS = (TextDelta, ReasoningDelta)
TEMPFAIL = 75
VERBOSE_LIMIT = 4000  # characters of a tool's output
LATE_INPUT = "This input belongs to my request. It came late, so do the request again with it:"
# Text on stdin is never read, is waited for if its pipe is meant for us, or is always waited for.
Stdin = Literal["unread", "if-expected", "wait", "messages"]


class PrintMode(Struct, frozen=True, kw_only=True):
    prompt: str = ""
    stdin: Stdin = "unread"
    format: Literal["text", "json", "stream-json", "messages"] = "text"
    final_only: bool = False
    quiet: bool = False  # only a failure gets an account
    verbose: bool = False
    show_stats: bool = False
    account_file: Path | None = None
    continue_with: tuple[str, ...] = ()  # the flags that a resume does not restore
    timeout: float | None = None
    tempfail: bool = False
    goal: Goal = Goal()
    kimi: bool = False  # its tool names, and its exit codes for signals and for no prompt


def run(options: Options, mode: PrintMode) -> int:
    """Return the exit code."""
    return _Run(options, mode).main()


def _printer(mode: PrintMode, out: Stdout, result: Result) -> Printer:
    printer: Printer
    if mode.format == "text" and mode.goal.schema is not None:
        return ValuePrinter(out, result)
    if mode.format == "messages":
        from wave_code.headless.kimi_messages import MessagePrinter

        printer = MessagePrinter(out, result, {"Bash": "Shell"} if mode.kimi else {})
    else:
        kinds = {"text": TextPrinter, "json": Printer, "stream-json": EventPrinter}
        printer = kinds[mode.format](out, result)
    return FinalOnly(printer) if mode.final_only else printer


class _Run:
    def __init__(self, options: Options, mode: PrintMode) -> None:
        self._options, self._mode = options, mode
        self._result, self._out, self._signals = Result(), Stdout(), Signals()
        self._printer = _printer(mode, self._out, self._result)
        self._run = UnattendedRun(options, self._result, self._observe, mode.timeout)
        self._prompt = mode.prompt
        self._silent_pipe: PipedInput | None = None  # that may still bring text
        self._bad_lines: list[str] = []
        self._worktree = ""  # the name of the one that the session ended in

    def main(self) -> int:
        mode, signals = self._mode, self._signals
        try:
            self._read_stdin()
        except WaveError as error:
            self._fail(error)
            return self._finish()
        if not self._prompt.strip() and mode.stdin != "messages":
            if mode.kimi:
                return 0
            raise UsageError('There is no prompt. Give one, as in wave -p "…", or pipe it in.')
        self._out.on_failure = signals.cancel
        try:
            signals.run(self._work())
        except Exception as error:
            self._fail(error)
        if signals.received:
            self._fail(WaveError(signals.reason))
        if self._silent_pipe and not self._result.failed:
            self._fail_if_input_is_missed(self._silent_pipe)
        for problem in self._bad_lines:
            self._result.fail(problem)
        return self._finish()

    def _read_stdin(self) -> None:
        mode = self._mode
        if mode.stdin not in ("if-expected", "wait"):
            return
        pipe = PipedInput()
        if mode.stdin == "if-expected" and not pipe.is_expected(mode.timeout):
            self._silent_pipe = pipe
            return
        left = mode.timeout and max(mode.timeout - self._result.duration_ms / 1000, 0.001)
        try:
            self._add_to_prompt(pipe.text(left))
        except TimeoutError:
            limit = f"Stopped at --timeout {mode.timeout:g} seconds"
            raise WaveError(f"{limit}: stdin is still open.") from None

    def _fail_if_input_is_missed(self, pipe: PipedInput) -> None:
        if pipe.may_bring_text:
            missed = "stdin is still open, so the model may have answered without its input."
            self._fail(WaveError(f"{missed} {INPUT_ADVICE}"))
        elif pipe.has_text:
            self._fail(WaveError("Text came on stdin as the run ended. Add `-` to wait for it."))

    def _add_to_prompt(self, piped: str) -> None:
        self._prompt = "\n\n".join(text for text in (self._prompt, piped) if text.strip())

    def _finish(self) -> int:
        mode, result, out = self._mode, self._result, self._out
        self._printer.finish()
        if mode.show_stats and isinstance(self._printer, TextPrinter):
            out.text(f"\n{result.stats()}\n")
        elif mode.show_stats:
            warn(result.stats())
        if out.failure is not None:
            result.fail(f"cannot write to stdout: {explain(out.failure)}")
            warn(f"Error: {result.errors[-1]}")
        self._give_account()
        if self._signals.received and not mode.kimi and out.failure is None:
            return 128 + self._signals.received
        return TEMPFAIL if result.retryable and mode.tempfail else int(result.failed)

    def _give_account(self) -> None:
        mode, result, session = self._mode, self._result, self._run.session
        began = session is not None and session.log.saved
        did_work = result.used_tools or bool(result.extra.get("checks"))
        shown = began and (result.failed or (did_work and not mode.quiet))
        if shown or mode.account_file:
            from wave_code.headless.account import Account

            account = Account(result, session, None if mode.kimi else self._flags_to_continue())
            if shown:
                warn("\n".join(account.lines()))
            if mode.account_file:
                account.save(mode.account_file)
        if result.stopped_jobs and not shown:
            warn(f"Stopped unfinished jobs: {', '.join(result.stopped_jobs)}")
        if mode.kimi and began:
            warn(f"To resume this session: wave-kimi -r {result.session_id}")

    def _flags_to_continue(self) -> list[str]:
        flags = list(self._mode.continue_with)
        if self._worktree:  # an untouched one is gone, and must be made again
            flags += ["-w", self._worktree]
        if self._result.failed:
            tried = len(self._result.extra.get("escalations", ()))
            for model in self._mode.goal.escalate[tried:]:
                flags += ["--escalate", model]
        return flags

    async def _work(self) -> None:
        try:
            await self._run.execute(self._converse, needs_model=not self._prompt.startswith("/"))
        finally:
            if self._run.session is not None:
                await self._leave_worktree(self._run.session)

    async def _converse(self, session: Session) -> None:
        result = self._result

        async def send_prompt() -> None:
            if self._prompt.strip():
                await self._turn(session, self._prompt)

        runner = GoalRunner(session, result, self._mode.goal)
        await runner.start()
        await send_prompt()
        if self._mode.stdin == "messages" and not result.failed:
            await self._follow_stdin(session)
        await self._deliver_late_input(session)  # before a check uses up its attempts
        await runner.finish(send_prompt)
        if await self._deliver_late_input(session):
            await runner.finish(send_prompt)

    async def _deliver_late_input(self, session: Session) -> bool:
        """Send what has come on a pipe that was silent at the start. Tell whether there was any."""
        pipe = self._silent_pipe
        if pipe is None or not pipe.has_text or self._result.failed:
            return False
        self._silent_pipe = None
        warn("Text has come on stdin. The model gets it when stdin is closed.")
        if not (text := await pipe.rest()).strip():
            return False
        self._add_to_prompt(text)
        await self._turn(session, f"{LATE_INPUT}\n\n{text}")
        return True

    async def _turn(self, session: Session, text: str, images: Sequence[Image] = ()) -> None:
        if view := await session.send(text, images):
            self._result.answer = as_text(view)
            self._printer.say(self._result.answer)
        await session.wait_for_turn_end()

    async def _follow_stdin(self, session: Session) -> None:
        from wave_code.headless.kimi_messages import parse_line

        number = 0
        async for line in input_lines():
            number += 1
            try:
                if line is None:
                    raise WaveError(f"it is longer than {MAX_INPUT:,} bytes")
                if not line.strip():
                    continue
                if (message := parse_line(line)) is None:
                    warn(f"Line {number} of stdin is skipped: only user messages are answered.")
                elif message[0].strip() or message[1]:
                    await self._turn(session, *message)
            except WaveError as error:
                self._bad_lines.append(f"Line {number} of stdin: {error}")
                self._printer.error(self._bad_lines[-1])
            if self._result.failed:
                return

    async def _leave_worktree(self, session: Session) -> None:
        config = session.config
        if config.root == Path(self._options.cwd).resolve():
            return
        from wave_code.worktrees.lifecycle import leave_worktree_at, worktree_at

        if worktree := worktree_at(config.root, config.command_env):
            self._worktree = worktree.name
        if session.log.saved and self._prompt.startswith("/") and not self._result.replies:
            return  # it was only a command, such as an /undo that the next one may take back
        await leave_worktree_at(config.root, config.command_env, session.resources.hooks, warn)

    def _observe(self, event: Event) -> None:
        if isinstance(event, _DELTAS):
            self._printer.delta(event)
            return
        self._result.observe(event)
        self._printer.event(event)
        if self._mode.verbose and isinstance(event, Recorded):
            entry = event.entry
            if isinstance(entry, ToolResult) and entry.text:
                warn("  " + abridged(entry.text, VERBOSE_LIMIT).replace("\n", "\n  "))

    def _fail(self, error: Exception) -> None:
        self._result.fail(error)
        self._printer.error(self._result.errors[-1])
