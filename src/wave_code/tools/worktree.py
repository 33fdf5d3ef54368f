"""Moving the session into a git worktree, and back."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from wave_code.core.tool import Output, Tool, ToolContext
from wave_code.core.workspace import Workspace
from wave_code.protocol.access import Access, Acts, Internal
from wave_code.protocol.entries import Header, Moved
from wave_code.protocol.errors import ToolError
from wave_code.protocol.events import Notice

if TYPE_CHECKING:
    from wave_code.core.session import Session


class EnterArgs(Struct, frozen=True):
    name: str = ""


class ExitArgs(Struct, frozen=True):
    action: Literal["keep", "remove"]
    discard_changes: bool = False


class EnterWorktree(Tool[EnterArgs]):
    name = "EnterWorktree"
    main_only = True
    description = "Continue in a git worktree, on its own branch. Only if the user asks for one."
    args_type = EnterArgs

    def __init__(self, session: "Session") -> None:
        self._session = session

    def access(self, args: EnterArgs, workspace: Workspace) -> Access:
        return Internal(args.name)

    async def run(self, args: EnterArgs, ctx: ToolContext) -> Output:
        from wave_code.worktrees import lifecycle as worktrees

        resources = self._session.resources
        if ctx.policy.mode == "plan":
            raise ToolError("Plan mode changes nothing, so it makes no worktree.")
        if current := worktrees.worktree_at(resources.config.root, resources.config.command_env):
            raise ToolError(f"This session is already in the worktree {current.path}.")
        worktree = await worktrees.create_worktree(resources.config, args.name, resources.hooks)
        folder = worktrees.starting_folder(worktree, resources.config.root)
        await self._session.move_to(folder)
        branch = f", on the branch {worktree.branch}" if worktree.branch else ""
        behind = f"Uncommitted changes stayed in {worktree.main}."
        if worktree.warning:
            self._session.publish(Notice(worktree.warning, "warning"))
        text = f"Now in {folder}{branch}. {behind} {worktree.warning}"
        return Output(text.rstrip(), worktree.name)


class ExitWorktree(Tool[ExitArgs]):
    name = "ExitWorktree"
    main_only = True
    description = (
        "Leave the worktree. Removing one with changes or commits needs discard_changes, "
        "which only the user may decide."
    )
    args_type = ExitArgs

    def __init__(self, session: "Session") -> None:
        self._session = session

    def access(self, args: ExitArgs, workspace: Workspace) -> Access:
        discards = args.action == "remove" and args.discard_changes
        return Acts("discard") if discards else Internal(args.action)

    async def run(self, args: ExitArgs, ctx: ToolContext) -> Output:
        from wave_code.worktrees import lifecycle as worktrees
        from wave_code.worktrees.contents import worktree_changes

        session, env = self._session, self._session.config.command_env
        if (worktree := worktrees.worktree_at(session.config.root, env)) is None:
            raise ToolError("This session is not in a worktree.")
        if args.action == "remove":
            if ctx.policy.mode == "plan":
                raise ToolError("Plan mode changes nothing, so it removes no worktree.")
            if session.jobs.busy:
                raise ToolError("Background jobs may be using the worktree. Stop them first.")
            changes = await worktree_changes(worktree, env)
            if changes and not args.discard_changes:
                raise ToolError(f"The worktree has {changes}. Keep it, or ask the user.")
        twin = worktree.main / session.config.root.relative_to(worktree.path)
        back = await self._came_from(worktree.path) or (twin if twin.is_dir() else worktree.main)
        await session.move_to(back)
        if args.action == "keep":
            return Output(f"Back in {back}. The worktree is kept at {worktree.path}.", "kept")
        said: list[str] = []

        def say(text: str) -> None:
            said.append(text)
            session.publish(Notice(text))

        if not await worktrees.delete_worktree(worktree, env, session.resources.hooks, say):
            raise ToolError(f"Back in {back}. {said[-1]}")
        return Output(f"Back in {back}. The worktree is removed.", "removed")

    async def _came_from(self, worktree: Path) -> Path | None:
        entries = reversed(await self._session.transcript())
        folders = (Path(e.workdir) for e in entries if isinstance(e, Header | Moved))
        return next((f for f in folders if f.is_dir() and not f.is_relative_to(worktree)), None)
