"""Runs a session's check, and tells the model what is still wrong."""

import asyncio
import time
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from wave_code.checks.counted_changes import counted_as_work
from wave_code.checks.judging_files import JudgingFiles, Role, affects_tests
from wave_code.checks.since_check import CheckHistory
from wave_code.commands import file_changes
from wave_code.core.session import Session
from wave_code.permissions.decide import decide
from wave_code.protocol.access import Runs
from wave_code.protocol.entries import Check
from wave_code.protocol.errors import LimitError, WaveError
from wave_code.protocol.events import Notice
from wave_code.protocol.messages import reminder
from wave_code.protocol.text import abridged, first_few, plural
from wave_code.system.files import read_regular

MODEL_LIMIT = 20_000  # characters of a check's output
MAX_CONFIGURATION = 10_000_000  # bytes
OVERRIDE = "If the work needs such changes, as a rename does, pass --allow-test-changes."


class CheckFailed(LimitError):
    """The check failed at its last attempt."""


class CheckRun(Struct, frozen=True, omit_defaults=True):
    """One attempt. `changed_tests` are the files that it ran with as they were before the work."""

    command: str
    passed: bool
    exit_code: int | None
    duration_ms: int
    output: str
    changed_tests: tuple[str, ...] = ()


class _Changes(Struct):
    """What the agent did to the files that judge its work."""

    changed: dict[Path, Role] = {}
    new_tests: list[Path] = []
    unsaved_scripts: list[Path] = []  # changed by commands, outside the project

    @property
    def scripts(self) -> list[Path]:
        return [path for path, role in self.changed.items() if role == "script"]


class Checker:
    """Counts the attempts at the session's check."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.runs: list[CheckRun] = []
        self._failures = 0

    async def run(self) -> CheckRun:
        """Make one attempt. Call it between turns, inside `Session.run_exclusive`.

        A pass clears the session's check. After a failure the model is told, which starts a turn.
        Raises `CheckFailed` instead if that was the last attempt.
        """
        session = self._session
        session.require_whole_check()
        check = session.check
        assert check is not None
        started = time.monotonic()
        run, verdict = await self._judge(check)
        run = replace(run, duration_ms=round((time.monotonic() - started) * 1000))
        self.runs.append(run)
        session.publish(Notice(f"Check {self._failures + 1} of {check.attempts} {verdict}."))
        if run.passed:
            self._failures = 0
            session.set_check(None)
            return run
        self._failures += 1
        if self._failures >= check.attempts:
            self._failures = 0
            raise CheckFailed(_last_words(check, run))
        advice = "Fix the cause; do not weaken the check."
        if run.changed_tests:
            advice = "The user's own tests decide. Undo those changes, and fix the code."
        said = f"You are not done: `{check.command}` {verdict}. {advice}\n{run.output}"
        session.submit(reminder(said))
        return run

    async def _judge(self, check: Check) -> tuple[CheckRun, str]:
        """Run the command on the files as they are, then on the judging files as they were."""
        spans = await file_changes.spans_since(self._session, check.baseline)
        if not (file_changes.covers_commands(spans) or check.allow_test_changes):
            raise WaveError(
                "The check cannot be trusted: commands ran without a snapshot of the project, so "
                "Wave cannot tell if they changed the tests. To run it anyway, pass "
                "--allow-test-changes."
            )
        history = CheckHistory(await self._session.transcript())
        if history.folder_left and not check.allow_test_changes:
            raise WaveError(
                f"The check cannot be trusted: it was set in {history.folder_left}, and the "
                "session has moved to a checkout that may have other tests. To run it there, pass "
                "--allow-test-changes."
            )
        work = file_changes.changed_in(spans)
        changes = await self._changes(check, history, work)
        if changes.unsaved_scripts and not check.allow_test_changes:
            raise WaveError(
                f"The check cannot be trusted: a command of the model changed "
                f"{self._list(changes.unsaved_scripts)}, and Wave has no copy of what is outside "
                f"the project. Put your version back, and continue. {OVERRIDE}"
            )
        if changes.scripts and not await self._model_may_run(check.command):
            if check.allow_test_changes:
                raise CheckFailed(
                    f"The check was not run: the model changed {self._list(changes.scripts)}, "
                    f"and may not run `{self._session.redact(check.command)}` itself. "
                    "Allow that command with --allowed-tools, or pass --sandbox."
                )
            names = self._list(changes.scripts)
            notice = f"The model may not run its version of {names}, so the check uses yours."
            self._session.publish(Notice(notice, "warning"))
        else:
            async with counted_as_work(self._session, [change.path for change in work]):
                run, verdict = await self._execute(check.command)
            if not run.passed or check.allow_test_changes or not changes.changed:
                return run, verdict
        # A new test may need the changed files, such as a fixture. The check may also need the
        # new tests, such as for coverage. A pass either way shows that nothing was weakened.
        originals = list(changes.changed)
        run, verdict = await self._execute_without(check, originals + changes.new_tests)
        if changes.new_tests and not run.passed:
            with_new_tests = await self._execute_without(check, originals)
            if with_new_tests[0].passed:
                run, verdict = with_new_tests
        labels = tuple(map(self._session.workspace.label, changes.changed))
        verdict = f"{verdict} with these files as they were before: {first_few(labels, 10)}"
        return replace(run, changed_tests=labels), verdict

    async def _execute_without(self, check: Check, changed: list[Path]) -> tuple[CheckRun, str]:
        from wave_code.checks.set_aside import set_aside

        async with set_aside(self._session, check.baseline, changed):
            return await self._execute(check.command)

    async def _execute(self, command: str) -> tuple[CheckRun, str]:
        # The sandbox applies, if it is on, because the command runs code that the model wrote.
        # Without pipefail, `pytest | tee log` would always pass.
        session = self._session
        output = await session.run_shell(f"set -o pipefail\n{command}")
        text = abridged(session.redact(output.text), MODEL_LIMIT)
        run = CheckRun(session.redact(command), not output.is_error, output.exit_code, 0, text)
        return run, "passed" if run.passed else f"failed ({output.summary})"

    async def _changes(
        self, check: Check, history: CheckHistory, everything: list[file_changes.ChangedFile]
    ) -> _Changes:
        session, found = self._session, _Changes()
        files = JudgingFiles(check.command, session.workspace.root, session.config.project)
        roles = await asyncio.to_thread(lambda: [files.role(change.path) for change in everything])
        settings: dict[Path, Role] = {}
        for change, role in zip(everything, roles, strict=True):
            if role == "test" and change.created:
                if not files.names(change.path):
                    found.new_tests.append(change.path)
            elif role == "test":
                found.changed[change.path] = role
            elif role is not None:
                settings[change.path] = role
        if settings:
            before = await file_changes.earlier_contents(session, check.baseline, settings)
            for path, role in settings.items():
                if path not in before or await asyncio.to_thread(_differs, path, before[path]):
                    found.changed[path] = role
        outside = files.scripts_outside() - {change.path for change in everything}
        found.unsaved_scripts = [path for path in sorted(outside) if _was_rewritten(path, history)]
        return found

    async def _model_may_run(self, command: str) -> bool:
        session = self._session
        if "Bash" not in session.resources.tools:
            return False
        access = Runs(command, session.workspace.root)
        decision = await asyncio.to_thread(decide, session.policy, "Bash", access)
        approved = decision.verdict == "ask" and session.options.unattended == "approve"
        if not (decision.verdict == "allow" or approved):
            return False
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": ""}
        guard = await session.resources.hooks.fire("PreToolUse", call, "Bash")
        objects = guard.blocked or guard.halt or guard.updated_input is not None
        return not objects and guard.permission in (None, "allow")

    def _list(self, paths: list[Path]) -> str:
        return first_few([self._session.workspace.label(path) for path in paths], 10)


def _differs(path: Path, before: bytes | None) -> bool:
    try:
        after = read_regular(path, MAX_CONFIGURATION)
    except OSError:  # it was deleted, or is no longer a plain file
        return True
    return before == after or affects_tests(path, before, after)  # the former: its mode changed


def _was_rewritten(script: Path, history: CheckHistory) -> bool:
    """Tell whether the model changed a script. A compiled program is its work, and no script."""
    try:
        return history.call_changed(script) and b"\0" not in read_regular(script, MAX_CONFIGURATION)
    except OSError:
        return False


def _last_words(check: Check, run: CheckRun) -> str:
    failed = f"The --until command still fails after {plural(check.attempts, 'attempt')}"
    if not run.changed_tests:
        return f"{failed}."
    names = first_few(run.changed_tests, 20)
    return f"{failed}, with these files as they were before the run: {names}. {OVERRIDE}"
