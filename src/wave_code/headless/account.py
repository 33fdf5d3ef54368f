"""The account of a print run: what it changed, what it was denied, and how to continue it."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wave_code.headless.result import Result, describe_spending
from wave_code.protocol.text import first_few, json_line, one_line, plural, printable
from wave_code.sdk import Session

SHOWN = 8  # names on one line


class Account:
    """`flags` are those that the run needs to be continued. With None, no command is given."""

    def __init__(
        self, result: Result, session: Session | None, flags: Sequence[str] | None
    ) -> None:
        self._result = result
        self._files: list[str] = []
        self._continue = ""
        if session is None:
            return
        self._files = [printable(session.workspace.label(path)) for path in result.files]
        if flags is not None and session.log.saved and session.options.persist:
            if (check := session.conversation.choices.check) and check.masked:
                flags = [*flags, "--until", check.command]  # for the user to fill in
            command = shlex.join(["wave", "-p", "continue", "-r", session.id, *flags])
            self._continue = session.redact(command)

    def lines(self) -> list[str]:
        result = self._result
        denied = [f"{call.tool} {one_line(call.label, 60)}".strip() for call in result.denied]
        stopped = [one_line(job, 60) for job in result.stopped_jobs]
        rows = {
            "Changed": self._changed(),
            "Denied": _counted(denied, "call"),
            "Stopped": _counted(stopped, "unfinished job"),
            "Check": self._check(),
            "Models": self._models(),
            "Took": f"{result.duration_ms / 1000:.1f}s, {describe_spending(result.usage)}",
            "Continue": self._continue,
        }
        return [f"{name + ':':<10}{text}" for name, text in rows.items() if text]

    def save(self, path: Path) -> None:
        result = self._result
        account: dict[str, Any] = {
            "succeeded": not result.failed,
            "session_id": result.session_id,
            "model": result.model,
            "files": self._files,
            "denied": [{"tool": call.tool, "label": call.label} for call in result.denied],
            "checks": result.extra.get("checks", []),
            "stopped_jobs": result.stopped_jobs,
            "duration_ms": result.duration_ms,
            "tokens": result.usage.total,
            "cost": result.usage.cost,
            "continue_command": self._continue,
            "lines": self.lines(),
        }
        path.write_bytes(json_line(account))

    def _changed(self) -> str:
        known = _counted(self._files, "file")
        if not self._result.has_unseen_changes:
            return known or "no files"
        unknown = "unknown, since a snapshot is missing"
        return f"{known}; the rest is {unknown}" if known else unknown

    def _check(self) -> str:
        if (checks := self._result.extra.get("checks")) is None:
            return ""
        if not checks:
            return "not run"
        last = checks[-1]
        verdict = "passed" if last["passed"] else "failed"
        said = f"`{one_line(last['command'], 100)}` {verdict} ({plural(len(checks), 'attempt')})"
        if last["passed"] and (changed := last.get("changed_tests")):
            said += f", also with your versions of {first_few(changed, SHOWN)}"
        return said

    def _models(self) -> str:
        extra = self._result.extra
        tries = [f"{one['model']} failed" for one in extra.get("escalations", ())]
        if "passed_model" in extra:
            tries.append(f"{extra['passed_model']} passed")
        elif tries:
            tries.append(f"{self._result.model} failed")
        return ", ".join(tries)


def _counted(names: list[str], noun: str) -> str:
    if not names:
        return ""
    return f"{plural(len(names), noun)}: {first_few(list(dict.fromkeys(names)), SHOWN)}"
