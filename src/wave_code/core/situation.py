"""What the model is told about where it works, so that it wastes no step finding out."""

import asyncio
from collections.abc import Callable, Sequence

from wave_code.config.git_config import programs_run
from wave_code.config.load import Config
from wave_code.permissions.policy import Policy
from wave_code.protocol.messages import UserMessage, reminder
from wave_code.protocol.text import first_few
from wave_code.system.cancellation import cancel
from wave_code.system.paths import git_branch, index_size, repo_root

MAX_RULES = 40
MAX_LISTING = 6_000  # characters of deferred tools' names
STATUS_LINES = 8
STATUS_SECONDS = 0.15  # a slower `git status` is not worth delaying the first request for
SLOW_INDEX_BYTES = 1_000_000  # about 10,000 files; the status of more is never waited for
HEAD_START_SECONDS = 0.1  # by which the first request goes before such a status starts
LATE_STATUS = "git status"  # the topic of a status that missed the first request


def describe_allowed(policy: Policy) -> str:
    """Return a sentence on what runs without approval."""
    if policy.mode == "bypassPermissions":
        return "Everything runs without approval, except what a rule forbids."
    allowed = ["reading the working directories"]
    if policy.mode == "acceptEdits":
        allowed.append("editing files there")
    sandboxed = policy.sandbox and policy.mode != "plan"
    allowed.append("commands in the sandbox" if sandboxed else "read-only commands")
    if policy.allow and policy.mode != "plan":
        allowed.append(first_few(policy.allow, MAX_RULES))
    return f"Allowed without approval: {', '.join(allowed)}."


def describe_permissions(policy: Policy, unattended: str | None) -> str:
    """Return the standing reminder of the mode, the allow rules, and whether anyone is there."""
    if unattended == "approve":
        return (
            f"Mode: {policy.mode}. Nobody is here; calls are approved unless a rule forbids them."
        )
    presence = "Nobody is here to approve or answer." if unattended else "The user is here."
    return f"Mode: {policy.mode}. {describe_allowed(policy)} {presence}"


def describe_deferred(names: Sequence[str]) -> str:
    """Return the list of tools that are sent by name only. Each server gets an equal share."""
    groups: dict[str, list[str]] = {}
    for name in names:
        server, mark, rest = name.rpartition("__")
        groups.setdefault(server + mark, []).append(rest)
    lines = ["More tools. Get a schema from ToolSearch, then run the tool with CallTool."]
    for prefix, members in groups.items():
        text = ", ".join(members)
        if len(text) > (share := MAX_LISTING // len(groups)):
            text = f"{text[:share].rpartition(', ')[0]} … ({len(members)} in all)"
        lines.append(f"{prefix}: {text}" if prefix else text)
    return "\n".join(lines) if names else ""


class Checkout:
    """The branch and the first lines of `git status`, which runs in the background."""

    def __init__(self, config: Config) -> None:
        self._root = config.root
        self._is_large = index_size(config.root) > SLOW_INDEX_BYTES
        delay = HEAD_START_SECONDS if self._is_large else 0
        self._status = asyncio.create_task(_describe_status(config, delay))

    async def tell(self, remind: Callable[[UserMessage], None]) -> None:
        """Give the reminder, except outside a repository. A slow status follows later."""
        if repo_root(self._root) is None:
            return
        if not self._is_large:
            await asyncio.wait([self._status], timeout=STATUS_SECONDS)
        branch = f"Git branch: {git_branch(self._root) or '(detached)'}."

        def follow_up(status: asyncio.Task[str]) -> None:
            if not status.cancelled() and status.result():
                remind(reminder(status.result(), LATE_STATUS))

        if self._status.done() and not self._status.cancelled():
            remind(reminder(f"{branch} {self._status.result()}".rstrip(), "git"))
        else:
            remind(reminder(branch, "git"))
            self._status.add_done_callback(follow_up)

    async def aclose(self) -> None:
        await cancel(self._status)


async def _describe_status(config: Config, delay: float) -> str:
    if delay:
        await asyncio.sleep(delay)
    top = repo_root(config.root)
    # `git status` would run the programs that the checkout names, and nobody has allowed that.
    if top is None or programs_run(top, config.home):
        return ""
    from wave_code.system.git import Git, GitError

    git = Git.for_user(config.root, config.command_env)
    try:
        status = await git.quick_status("--short", "--ignore-submodules")
    except GitError:
        return ""
    lines = status.decode(errors="replace").splitlines()
    if len(lines) > STATUS_LINES:
        lines[STATUS_LINES:] = [f"and {len(lines) - STATUS_LINES:,} more"]
    return "\n".join(["Git status at the start:", *(lines or ["clean"])])
