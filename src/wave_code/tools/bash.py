"""The Bash tool, and the runner that owns a session's commands."""

import os
import re
import shlex
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Struct

from wave_code.core.synonyms import ToolWithSynonyms
from wave_code.core.tool import Output, ToolContext
from wave_code.core.workspace import Workspace
from wave_code.protocol.access import Access, Runs
from wave_code.protocol.errors import ToolError
from wave_code.system.processes import ProcessFamily
from wave_code.tools.shell_run import ShellRun

if TYPE_CHECKING:
    from wave_code.sandbox.session import Sandbox

COMMAND_LIMIT = 128_000  # bytes; Linux allows little more in one argument or variable
DEFAULT_SECONDS, MAX_SECONDS = 120, 600

_APPLY_PATCH = r"(?:^|[;&|])\s*apply_?patch(?:\s|<|$)"


class BashArgs(Struct, frozen=True):
    command: str
    timeout: Annotated[int, Meta(description="Milliseconds; default 120000, at most 600000")] = 0
    description: Annotated[str, Meta(description="A few words for the user")] = ""
    run_in_background: Annotated[
        bool, Meta(description="For servers and long jobs. You are told when it ends: do not poll")
    ] = False
    workdir: Annotated[str, Meta(description="For this call only")] = ""


class SandboxedBashArgs(BashArgs, frozen=True, rename={"outside": "dangerouslyDisableSandbox"}):
    outside: bool = False


class Bash(ToolWithSynonyms[BashArgs]):
    name = "Bash"
    description = (
        "Run a Bash command. The directory carries over between calls; variables do not. "
        "There is no stdin or terminal, so pass flags that avoid prompts. "
        "Long output is cut in the middle and saved to a file. "
        "For reading, editing and searching files, prefer the file tools."
    )
    args_type: type[BashArgs] = BashArgs
    output_limit = None
    may_background = True
    synonyms = {"workdir": ("cwd", "working_directory"), "timeout": ("timeout_ms",)}

    def __init__(self, runner: "CommandRunner | None" = None) -> None:
        self._runner = runner or CommandRunner()

    def parse(self, arguments: dict[str, Any]) -> BashArgs:
        given = dict(arguments)
        if self.args_type is BashArgs:
            given.pop("dangerouslyDisableSandbox", None)  # it is already outside
        args = super().parse(given)
        if re.search(_APPLY_PATCH, args.command.strip().partition("\n")[0]):
            raise ToolError(
                "There is no apply_patch here. Use the Edit tool for each change to a file, "
                "and the Write tool for a new file."
            )
        return args

    def access(self, args: BashArgs, workspace: Workspace) -> Access:
        return _access(args, workspace)

    async def run(self, args: BashArgs, ctx: ToolContext) -> Output:
        return await self._runner.run(args, ctx)

    async def aclose(self) -> None:
        """End whatever its commands left running."""
        await self._runner.aclose()


class SandboxedBash(Bash):
    """Also offers the way out of the sandbox."""

    args_type = SandboxedBashArgs


def _asks_to_leave(args: BashArgs) -> bool:
    return isinstance(args, SandboxedBashArgs) and args.outside


def _access(args: BashArgs, workspace: Workspace, *, unsaved: bool = False) -> Runs:
    outside, folder = _asks_to_leave(args), _start_folder(args, workspace)
    if folder == workspace.cwd or folder.is_relative_to(workspace.root):
        return Runs(args.command, folder, outside, unsaved)
    # A rule for a command does not allow it everywhere, so going there is judged too.
    return Runs(f"cd {shlex.quote(str(folder))} && {args.command}", workspace.cwd, outside, unsaved)


def _start_folder(args: BashArgs, workspace: Workspace) -> Path:
    if not args.workdir:
        return workspace.cwd
    if not os.path.isdir(folder := workspace.resolve(args.workdir)):
        raise ToolError(f"The command was not run: its workdir, {folder}, is not a folder.")
    return folder.resolve()


class CommandRunner:
    """Owns a session's commands and its sandbox. The session must `aclose` it."""

    def __init__(self, *, publish_ports: bool = False) -> None:
        """Prepare to run commands.

        With `publish_ports`, the user can open the sandbox's servers on localhost.
        """
        self._family: ProcessFamily | None = None
        self._sandbox: Sandbox | None = None
        self._publish_ports = publish_ports

    async def run(self, args: BashArgs, ctx: ToolContext) -> Output:
        """Run a command of the model's. What it leaves running becomes a job."""
        return await self._run(args, ctx, for_user=False)

    async def run_for_user(self, command: str, label: str, ctx: ToolContext) -> Output:
        """Run a command that the user gave. It has no time limit, and far more room for output."""
        return await self._run(BashArgs(command, description=label), ctx, for_user=True)

    async def aclose(self) -> None:
        async with AsyncExitStack() as each:
            if self._sandbox:
                each.push_async_callback(self._sandbox.aclose)
            if self._family:
                each.push_async_callback(self._family.aclose)

    async def _run(self, args: BashArgs, ctx: ToolContext, *, for_user: bool) -> Output:
        run, label = self._prepare(args, ctx, for_user=for_user), args.description or args.command
        confined = ctx.policy.sandbox and not _asks_to_leave(args)
        if confined:
            from wave_code.sandbox.session import Sandbox

            self._sandbox = self._sandbox or Sandbox(publish_ports=self._publish_ports)
            await run.confine(self._sandbox, await _unsaved(args, ctx))
        if args.run_in_background:
            return run.in_background(label)
        if confined or not self._sandbox:
            return await run.in_foreground(label)
        with self._sandbox.new_paths.excused():
            return await run.in_foreground(label)

    def _prepare(self, args: BashArgs, ctx: ToolContext, *, for_user: bool) -> ShellRun:
        _check(args.command)
        if not args.workdir:
            _require_directory(ctx.workspace)
        seconds = min(args.timeout / 1000, MAX_SECONDS) if args.timeout > 0 else DEFAULT_SECONDS
        self._family = self._family or ProcessFamily()
        return ShellRun(
            args.command,
            ctx,
            self._family,
            workdir=_start_folder(args, ctx.workspace) if args.workdir else None,
            seconds=None if for_user else seconds,
            for_user=for_user,
        )


async def _unsaved(args: BashArgs, ctx: ToolContext) -> list[Path]:
    """Return what a sandboxed command must not change, because a rewind could not restore it.

    If the command plainly works in such a folder, it needs approval as it would with no sandbox.
    """
    if (coverage := ctx.coverage) is None:  # it only reads
        return []
    start = _start_folder(args, ctx.workspace)
    added = [one for one in ctx.policy.added if not one.is_relative_to(coverage.project)]
    if coverage.failure or any(start.is_relative_to(f) or f.name in args.command for f in added):
        await ctx.permit(_access(args, ctx.workspace, unsaved=True))
        return list(coverage.unsaved)
    return [*coverage.unsaved, *(one for one in added if one not in coverage.project.parents)]


def _check(command: str) -> None:
    try:
        size = len(command.encode())
    except UnicodeEncodeError:
        raise ToolError("The command has half a Unicode character.") from None
    if not command.strip() or "\0" in command:
        raise ToolError("The command is empty or has a NUL character.")
    if size > COMMAND_LIMIT:
        raise ToolError(f"The command is over {COMMAND_LIMIT:,} bytes. Write it to a file first.")


def _require_directory(workspace: Workspace) -> None:
    if os.path.isdir(workspace.cwd):
        return
    gone, workspace.cwd = workspace.cwd, workspace.root
    if not os.path.isdir(workspace.root):
        raise ToolError(f"The project folder, {workspace.root}, no longer exists.")
    # A command meant for the lost folder, such as `rm -r *`, must not run in the root.
    raise ToolError(
        f"{gone} no longer exists, so the command was not run. "
        f"The directory is now {workspace.root}."
    )
