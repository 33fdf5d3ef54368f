"""`--until` and `--escalate` in an unattended run."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from wave_code.checks.checker import Checker, CheckFailed, CheckRun
from wave_code.checks.earlier_run import follow_earlier_run
from wave_code.checks.git_position import GitStart
from wave_code.commands import file_changes, rewinding
from wave_code.commands.until import new_check
from wave_code.headless.result import Result
from wave_code.headless.unattended import Goal, require_models
from wave_code.protocol.entries import Check
from wave_code.protocol.errors import UsageError
from wave_code.protocol.events import Notice
from wave_code.protocol.text import abridged, first_few
from wave_code.sdk import Session
from wave_code.system.files import write_private
from wave_code.system.git import Git, GitError
from wave_code.system.paths import repo_root

RESULT_LIMIT = 2000  # characters of a check's output, in the result and in the next model's note


class CheckedRun:
    """Runs the check after each answer, and moves to the next model when one runs out of tries."""

    def __init__(
        self, session: Session, result: Result, goal: Goal, check: Check, instruction: str
    ) -> None:
        self._session, self._result, self._goal, self._check = session, result, goal, check
        self._instruction = instruction  # what else the model is told about the goal
        self._checker = Checker(session)
        self._next_models, self._first_mode = list(goal.escalate), session.policy.mode
        self._git = Git.for_user(session.workspace.root, session.config.command_env).offline()
        self._git_start = GitStart()

    @classmethod
    async def start(
        cls, session: Session, result: Result, goal: Goal, instruction: str
    ) -> "CheckedRun":
        """Set the session's check, from the flags or else from the session that was resumed."""
        check = session.check
        if goal.until is not None:
            check = await new_check(session, goal.until)
        if check is None:
            raise UsageError("This session has no check to continue. Add --until.")
        require_models(session.require_model, goal.escalate, session.options)
        allowed = goal.allow_test_changes or check.allow_test_changes
        check = replace(check, attempts=goal.attempts or check.attempts, allow_test_changes=allowed)
        session.set_check(check)
        await follow_earlier_run(session, check, even_if_passed=goal.follows)
        result.extra["checks"] = []
        run = cls(session, result, goal, check, instruction)
        if session.options.worktree is not None:
            session.publish(Notice(await _describe_worktree(run._git)))
        if goal.escalate:
            run._git_start = await GitStart.read(run._git)
        return run

    async def is_met(self, send_again: Callable[[], Awaitable[None]]) -> bool:
        """Run the check once. If the answer is no, a turn has started. Raises `CheckFailed`."""
        session, result = self._session, self._result
        if not (result.replies or self._goal.until):  # it was only a command such as /status
            return True
        session.set_check(self._check)
        try:
            run = await session.run_exclusive("command", self._attempt)
        except CheckFailed:
            if not (self._checker.runs and self._may_escalate()):
                raise
            await self._escalate(_describe(self._checker.runs[-1]))
            await send_again()
            return False
        if run.passed and session.activity:  # a job has woken the model, which may change more
            session.set_check(self._check)
            return False
        if run.passed and self._goal.escalate:
            result.extra["passed_model"] = session.info().model
        return run.passed

    async def replaces_stuck_model(self, send_again: Callable[[], Awaitable[None]]) -> bool:
        """Change to the next model if this one went round in circles. Tell whether it changed."""
        if self._result.failure != "limit" or not self._may_escalate():
            return False
        await self._escalate(f"It was stopped: {self._result.errors[-1]}")
        await send_again()
        return True

    def _may_escalate(self) -> bool:
        """Tell whether a model is left, and the run's bounds would let it take a step."""
        options, result = self._session.options, self._result
        bounds = [
            (result.replies, options.max_turns),
            (result.usage.total, options.max_tokens),
            (result.usage.cost or 0, options.max_cost),
        ]
        has_room = all(limit is None or used < limit for used, limit in bounds)
        return bool(self._next_models and result.first_prompt and has_room)

    async def _attempt(self) -> CheckRun:
        earlier = len(self._checker.runs)
        try:
            async with self._git_start.checking():
                return await self._checker.run()
        finally:
            for run in self._checker.runs[earlier:]:
                short = replace(run, output=abridged(run.output, RESULT_LIMIT))
                self._result.extra["checks"].append(msgspec.to_builtins(short))

    async def _escalate(self, what_failed: str) -> None:
        """Keep this try as a patch, then take the files and the conversation back to the start."""
        session, result = self._session, self._result
        failed, following = session.info().model, self._next_models.pop(0)
        await session.abort()
        session.workspace.cwd = session.workspace.root
        start, label = result.first_prompt, session.workspace.label
        touched = [label(c.path) for c in await file_changes.changed_since(session, start)]
        record = {"model": failed}
        said = f"{failed} did not pass the check. Starting afresh with {following}."
        if patch := await file_changes.patch_since(session, start):
            record["patch"] = str(path := self._patch_path())
            await asyncio.to_thread(write_private, path, patch)
            said += f" The failed try is kept in {path}"
        result.extra.setdefault("escalations", []).append(record)
        session.publish(Notice(said))
        await self._spare_others_work_in_git()
        left = first_few(list(map(label, await file_changes.restore_since(session, start))), 10)
        if left:
            session.publish(Notice(f"These files could not be taken back: {left}", "warning"))
        for checkout, commit in (await self._git_start.go_back()).items():
            where = f" in {label(checkout)}"
            if checkout == repo_root(self._git.cwd):
                record["commit"], where = commit, ""
            said = f"Its commits{where} were taken back too. The last was {commit[:12]}."
            session.publish(Notice(said))
        self._git_start = await GitStart.read(self._git) if self._next_models else GitStart()
        session.rewind(start)
        result.start_afresh()
        await session.set_model(following)
        await session.set_mode(self._first_mode)
        note = "Another model tried this and failed."
        if touched:
            undone = f"that was undone, except in {left}" if left else "all of that was undone"
            note += f" It changed {first_few(touched, 20)}; {undone}."
        session.set_goal(f"{note} {what_failed}\n{self._instruction}".strip())

    async def _spare_others_work_in_git(self) -> None:
        """Give up moving git back if that would drop what the user committed or staged."""
        session, store = self._session, rewinding.store_of(self._session)
        spans = await file_changes.spans_since(session, self._result.first_prompt)
        if await self._git_start.was_moved_by_others(store, spans):
            self._git_start = GitStart()
            said = "You or another program used git meanwhile, so all commits and staged work stay."
            session.publish(Notice(said, "warning"))

    def _patch_path(self) -> Path:
        session = self._session
        folder = session.log.folder if session.options.persist else session.config.data / "patches"
        return folder / f"try-{self._result.first_prompt}.patch"


async def _describe_worktree(git: Git) -> str:
    place = f"The check runs in the worktree {git.cwd}"
    with suppress(GitError):  # a hook may have made it without git
        commit = await git.line("log", "-1", "--no-show-signature", "--format=%h (%s)")
        place += f", at {commit}"
    return f"{place}. Uncommitted changes in your checkout are not in it."


def _describe(last: CheckRun) -> str:
    """Return what the next model is told about the last attempt."""
    printed = f"Its last check printed:\n{abridged(last.output, RESULT_LIMIT)}"
    if not last.changed_tests:
        return printed
    return f"It altered {first_few(last.changed_tests, 10)}, which does not count. {printed}"
