"""One shell command from its start to its result, in the foreground or as a job."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from wave_code.core.jobs import Outcome
from wave_code.core.tool import Output, ToolContext
from wave_code.permissions.git_output import GitFilter
from wave_code.protocol.errors import ConfigError, ToolError
from wave_code.protocol.events import JobInfo
from wave_code.store.conversation import text_tokens
from wave_code.system.files import read_regular
from wave_code.system.output import RETURN, cut_middle, plain_text, scratch_file
from wave_code.system.paths import private_dir
from wave_code.system.processes import ProcessFamily, TimeLimit, shell_argv
from wave_code.system.spawning import print_directory
from wave_code.tools.capture import Capture

if TYPE_CHECKING:
    from wave_code.sandbox.session import Confined, Sandbox

MODEL_LIMIT = 30_000  # bytes of output in a result
USER_LIMIT = 4_000_000  # the same, for a command of the user's own
_NOTICE_LIMIT = 4_000  # the same, for the notice of a job's end
_PROGRESS = 0.1  # seconds between updates of the screen
_LINGER = 0.1  # seconds in which a command's last processes may still end by themselves

_DAEMON_NOTE = "[It started a daemon, which will be ended with this session.]"

_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_PAGER": "cat",
    "PAGER": "cat",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PYTHONUNBUFFERED": "1",  # or a job's log stays empty until it ends
    "TERM": "dumb",
}

# In a variable, the command needs no quoting, and `pkill -f` cannot find the shell by its text.
_SCRIPT = (
    "__wave_run=$WAVE_RUN __wave_note=$WAVE_NOTE __wave_start=$PWD; unset WAVE_RUN WAVE_NOTE; "
    """trap '{{ set +e; [ "$PWD" = "$__wave_start" ] || {pwd} >"$__wave_note"; }} 2>/dev/null' """
    'EXIT; eval "$__wave_run"'
)


class ShellRun:
    """One command, which may change from foreground to background while it runs.

    With no `seconds` it has no time limit. With a `workdir`, it has no say in the directory.
    """

    def __init__(
        self,
        command: str,
        ctx: ToolContext,
        family: ProcessFamily,
        *,
        workdir: Path | None = None,
        seconds: float | None = None,
        for_user: bool = False,
    ) -> None:
        workspace = ctx.workspace
        self._command, self._ctx, self._family = command, ctx, family
        self._workdir, self._cwd = workdir, workdir or workspace.cwd
        self._for_user, self._limit = for_user, USER_LIMIT if for_user else MODEL_LIMIT
        path = scratch_file(private_dir(workspace.scratch))
        self._log = Capture(path, ctx.learn_from_output, workspace.redact)
        self._has_survivors = False  # its shell has exited, and something that it started has not
        self._has_daemon = False  # the same, for one that detached itself, and so is no job
        self._git_filter = GitFilter(ctx.policy, command, self._cwd)
        self._seconds, self._time = seconds, TimeLimit(seconds, self._waits_for_user)
        self._note = self._log.path.with_suffix(".cwd")
        self._ended_in: Path | None = None  # if that is not where it began
        self._detached, self._watched = False, True
        self._update: asyncio.TimerHandle | None = None
        self._sandbox: tuple[Sandbox, Confined] | None = None

        self._env = workspace.env | _NO_PROMPTS | {"PWD": str(self._cwd)}
        self._argv = shell_argv(_SCRIPT.format(pwd=print_directory()), self._env)

    async def confine(self, sandbox: "Sandbox", unsaved: list[Path]) -> None:
        from wave_code.sandbox.network import Caller
        from wave_code.sandbox.session import SandboxedCommand

        ctx = self._ctx
        command = SandboxedCommand(
            text=self._command,
            argv=self._argv,
            cwd=self._cwd,
            env=self._env,
            scratch=ctx.workspace.scratch,
            caller=Caller(ctx.policy, self._env, ctx.permit),
            only_reads=ctx.coverage is None,
            unsaved=unsaved,
            written=ctx.workspace.seen,
        )
        try:
            confined = await sandbox.prepare(command)
        except ConfigError as error:
            raise ToolError(str(error)) from None
        self._sandbox = sandbox, confined
        self._argv, self._env = confined.argv, confined.env
        self._note = confined.temporary / self._note.name

    def in_background(self, label: str) -> Output:
        """Start the command as a job."""
        jobs, log = self._ctx.jobs, self._log.path
        job = jobs.start("shell", label, log, self._work(), command=self._command)
        return self._detach(job, "Started")

    async def in_foreground(self, label: str) -> Output:
        """Wait for the command, unless the user moves it to the background first.

        What a command of the model's leaves running becomes a job.
        """
        jobs, command, log = self._ctx.jobs, self._command, self._log.path
        try:
            result = await jobs.run("shell", label, log, self._work(), command=command)
        finally:
            self._stop_progress()
        if isinstance(result, JobInfo):
            output = self._detach(result, "The user moved this command to the background")
            await self._log.flush()
            return output
        moved = "" if self._workdir else _follow(self._ctx, self._ended_in)
        text, job_id = _lines(result.text, moved), ""
        if self._has_survivors:
            job_id = await self._adopt_survivors(f"Left running by: {label}")
            note = f"[What it left running is {job_id}, which TaskStop ends. Output: {log}]"
            text = _lines(text, note)
        return Output(
            text, result.summary, is_error=result.failed, exit_code=result.exit_code, job_id=job_id
        )

    async def _adopt_survivors(self, label: str) -> str:
        """Make a job of what the command left running, and return the job's id."""
        job = self._ctx.jobs.start(
            "shell", label, self._log.path, self._outlive(), command=self._command, left_behind=True
        )
        await asyncio.sleep(0)  # a job that is stopped before its first step would end nothing
        return job.id

    def _detach(self, job: JobInfo, how: str) -> Output:
        """Continue as a job, which has a log, no time limit, and no say in the directory."""
        self._become_job()
        self._time.remaining = None
        self._stop_progress()
        self._log.follow()
        text = f"{how} as {job.id}. You will be told when it ends. Output: {job.output_file}"
        return Output(text, f"running as {job.id}", job_id=job.id)

    def _become_job(self) -> None:
        self._detached = True
        if self._sandbox:
            self._sandbox[1].is_job.set()

    async def _work(self) -> Outcome:
        """Run the command to its end. A job lasts until all that it started has ended too."""
        env = self._env | {"WAVE_RUN": self._command, "WAVE_NOTE": str(self._note)}
        umask, inherited = self._ctx.workspace.umask, []
        try:
            if self._sandbox:
                sandbox, confined = self._sandbox
                await sandbox.begin(confined)
                inherited = [file.fileno() for file in confined.open_files]
            self._child = self._family.start(
                self._argv, self._cwd, env, self._receive, umask=umask, pass_fds=inherited
            )
            code, timed_out = await self._child.wait(self._time)
            if not timed_out and self._may_have_survivors():
                patience = None if self._detached else _LINGER
                ended = await self._child.wait_for_descendants(patience)
                if not ended and self._detached:  # the user has just moved it to the background
                    ended = await self._child.wait_for_descendants()
                self._has_survivors = not ended and not self._for_user
            elif not timed_out and self._ctx.coverage is not None:  # it does more than read
                self._has_daemon = await self._child.has_daemon(_LINGER)
        except BaseException:
            await self._abandon()
            raise
        if not self._has_survivors:
            await self._finish()
        if timed_out:
            summary = f"timed out after {self._seconds:g} s"
            ending = f"[Killed: {summary}. Raise timeout, or use run_in_background.]"
            return await self._outcome(summary, ending, None)
        code = code if code >= 0 else 128 - code
        return await self._outcome(f"exit {code}", f"[exit {code}]" if code else "", code)

    async def _outlive(self) -> Outcome:
        """Wait for what the command left running. Cancelling ends it."""
        self._become_job()
        try:
            await self._child.wait_for_descendants()
        except BaseException:
            await self._abandon()
            raise
        await self._finish()
        return await self._outcome("", "", None)

    def _may_have_survivors(self) -> bool:
        # A daemon that detaches itself, such as Gradle's, is a service to the command: no job.
        return self._child.may_have_descendants() or "setsid" in self._command

    async def _finish(self) -> None:
        if self._log.is_closed:
            return
        self._log.add(self._git_filter.finish())
        self._log.close()
        if self._sandbox:
            await self._sandbox[0].release(self._sandbox[1])

    async def _abandon(self) -> None:
        """Finish a command that was stopped. It has no result, so the notes go as reminders."""
        await self._finish()
        notes, _ = await self._review("", failed=False, stopped=True)
        for note in notes:
            self._ctx.remind(note)
        if self._log.is_followed:
            await self._log.save(await self._text())
        self._log.forget()

    async def _outcome(self, summary: str, ending: str, code: int | None) -> Outcome:
        self._read_directory()
        try:
            text = await self._fitted_output()
        except BaseException:  # it was stopped while long output was being saved
            if not self._log.is_closed:
                await self._child.end()
            await self._abandon()
            raise
        notes, undid = await self._review(text, failed=bool(ending))
        if self._log.is_closed:
            self._log.forget()
        if self._has_daemon:
            notes.append(_DAEMON_NOTE)
        return Outcome(_lines(text, ending, *notes), summary, bool(ending) or undid, code)

    async def _fitted_output(self) -> str:
        """Return the output for the result. Save it, if it is cut or if it is a job's."""
        whole = await self._text()
        is_short = len(whole) <= MODEL_LIMIT
        text = plain_text(whole) if is_short else await asyncio.to_thread(plain_text, whole)
        length = self._fitting_length(text)
        if self._has_survivors or self._log.is_followed or length < len(text):
            await self._save(whole)
        if length >= len(text):
            return text
        return await asyncio.to_thread(cut_middle, text, length, self._log.where())

    async def _text(self) -> str:
        ends = self._log.ends
        if len(ends.head) <= MODEL_LIMIT and ends.head.isascii():
            return self._log.text()
        return await asyncio.to_thread(self._log.text)

    async def _save(self, text: str) -> None:
        if self._log.is_closed:
            await self._log.save(text)
        else:  # what it left running may print more
            self._log.follow()
            await self._log.flush()

    def _fitting_length(self, text: str) -> int:
        """Return how many characters fit the limit in bytes and the share of the model's window."""
        size = _NOTICE_LIMIT if self._detached else self._limit
        share = size / max(len(text if text.isascii() else text.encode(errors="replace")), 1)
        if not self._for_user:  # the rest of the share is for the notes around the output
            share = min(share, 0.8 * self._ctx.result_tokens / max(text_tokens(text), 1))
        return int(len(text) * min(share, 1))

    async def _review(
        self, output: str, *, failed: bool, stopped: bool = False
    ) -> tuple[list[str], bool]:
        """Return the sandbox's notes on the command, and whether it had to undo something."""
        if not self._sandbox:
            return [], False
        sandbox, confined = self._sandbox
        review = await sandbox.review(confined, output, failed=failed, stopped=stopped)
        return [f"[Sandbox: {note}]" for note in review.notes], review.undid

    def _read_directory(self) -> None:
        with suppress(OSError):
            printed = os.fsdecode(read_regular(self._note, 10_000)[:-1])
            self._note.unlink()
            # The command could have put anything there, such as a link to a secret.
            folder = self._ctx.workspace.resolve(printed)
            self._ended_in = folder if os.path.isdir(folder) else None

    def _waits_for_user(self) -> bool:
        return self._sandbox is not None and self._sandbox[1].command.caller.waits_for_answer

    def _receive(self, data: bytes) -> None:
        self._log.add(self._git_filter.feed(data))
        if self._watched and not self._update:
            self._update = asyncio.get_running_loop().call_later(_PROGRESS, self._show)

    def _show(self) -> None:
        self._update = None
        ends = self._log.ends
        latest = (ends.head[-2000:] + ends.tail[-2000:])[-2000:]
        # Guessing an encoding is too slow for this, and the cut may be inside a character.
        text = plain_text(latest.decode(errors="replace"))
        lines = (line.rpartition(RETURN)[2] for line in text.split("\n")[-10:])
        self._ctx.progress("\n".join(lines))

    def _stop_progress(self) -> None:
        self._watched = False
        if self._update:
            self._update.cancel()


def _follow(ctx: ToolContext, directory: Path | None) -> str:
    """Move to where the command ended. Return a note if the next one will start elsewhere."""
    workspace, policy = ctx.workspace, ctx.policy
    before = workspace.cwd
    ended_in = Path(os.path.realpath(directory)) if directory else before
    may_stay = policy.mode == "bypassPermissions" and not policy.sandbox
    if not os.path.isdir(ended_in):
        reason = "no longer exists"
    elif ended_in == before:
        return ""
    elif may_stay or any(map(ended_in.is_relative_to, policy.zone)):
        workspace.cwd = ended_in
        return f"[The directory is now {ended_in}. Relative paths start there.]"
    else:
        reason = "is outside the working directory"
    workspace.cwd = workspace.root
    return f"[{ended_in} {reason}. The directory is now {workspace.root}.]"


def _lines(*parts: str) -> str:
    return "\n".join(filter(None, parts))
