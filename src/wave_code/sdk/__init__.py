"""The Python API. Every front end opens its sessions here too."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from wave_code.config.load import Config, load_config
from wave_code.config.options import Options
from wave_code.core.situation import Checkout
from wave_code.core.tool import Output, Tool, ToolContext
from wave_code.core.workspace import Workspace
from wave_code.net.http import Http
from wave_code.protocol import events, messages
from wave_code.protocol.access import Access, Acts, Fetches, Internal, Mode, Reads, Runs, Writes
from wave_code.protocol.entries import Moved
from wave_code.protocol.errors import ConfigError, ModelError, SessionError, ToolError, WaveError
from wave_code.protocol.events import Notice
from wave_code.protocol.requests import Answer, Request
from wave_code.providers.connect import preconnect
from wave_code.sdk.session import Approver, Session, TurnError
from wave_code.sdk.tracing import Trace
from wave_code.store.log import SessionLog
from wave_code.store.sessions import (
    find_session,
    forked,
    home_of,
    latest_session,
    reopen,
    temporary_copy,
)
from wave_code.system.paths import project_dir

__all__ = [  # noqa: RUF022
    "ask", "open_session", "Options", "Mode", "Session", "Http", "events", "messages",
    "Approver", "Request", "Answer",
    "tool", "Tool", "ToolContext", "Workspace", "Output",
    "Access", "Reads", "Writes", "Runs", "Fetches", "Acts", "Internal",
    "WaveError", "ConfigError", "SessionError", "ModelError", "TurnError", "ToolError",
]  # fmt: skip


async def ask(prompt: str, options: Options | None = None, **keywords: Any) -> str:
    """Open a session as `open_session` does, and return its answer to one prompt."""
    async with open_session(options, **keywords) as session:
        return await session.ask(prompt)


def tool(
    function: Callable[..., object], *, name: str = "", access: Access | None = None
) -> Tool[Any]:
    """Describe a function by its docstring and type hints. By default, each call of it asks."""
    from wave_code.sdk.functions import FunctionTool

    return FunctionTool(function, name, access or Acts())


@asynccontextmanager
async def open_session(
    options: Options | None = None,
    *,
    custom_tools: Sequence[Tool[Any] | Callable[..., object]] = (),
    approve: Approver | None = None,
    http: Http | None = None,
    prompt_follows: bool = False,
    **fields: Any,
) -> AsyncIterator[Session]:
    """Open a session. Leaving the block saves it and ends whatever it started.

    Keywords set the fields of `Options`. `approve` answers the session's requests. Sessions that
    share `http` share their connections, and back off together. With `prompt_follows`, the
    connection to the model and `git status` start while the session opens. Raises `WaveError`.
    """
    options = _anchored(_checked(options or Options(), fields))
    tools = [one if isinstance(one, Tool) else tool(one) for one in custom_tools]
    async with AsyncExitStack() as resources:
        config = load_config(options, Path(options.cwd))
        http = http or await resources.enter_async_context(aclosing(Http(config.env)))
        if config.login is not None:
            from wave_code.auth.sso import refresh_managed

            if await refresh_managed(config, http):
                config = config.reload()
        is_new = options.resume is None and not options.latest  # or it may have its own model
        if prompt_follows and is_new:
            preconnect(config, http)
        recovered = await _recover_checks(config)
        if options.worktree is not None:
            config, log, warning = await _open_in_worktree(config)
        else:
            log, warning = _open_log(config), ""
        if not options.persist:
            copy_id = (options.new_id or str(uuid.uuid4())) if options.fork else log.id
            log = resources.enter_context(temporary_copy(config.data, log, copy_id))
        resources.callback(log.close)
        root = home_of(log, config.root)
        if root and options.worktree is not None and not _in_worktree(root, config):
            root = None  # -w must keep a session out of the checkout that it began in
        if root and root != config.root:
            config = _moved(config, root)
        checkout = None
        if prompt_follows and is_new:
            checkout = await resources.enter_async_context(aclosing(Checkout(config)))
            await asyncio.sleep(0)  # git starts now, and runs while the session's parts load
        from wave_code.sdk.loader import ResourceLoader

        loader = await resources.enter_async_context(aclosing(ResourceLoader(config, http, tools)))
        session = Session(config.options, log, loader, Trace(config), approve=approve)
        session.checkout = checkout
        if root is None:
            where = log.conversation.workdir
            session.publish(Notice(f"This session began in {where}; it continues here.", "warning"))
        await session.start()
        if root is None and options.worktree is not None:
            session.record(Moved(str(config.root)))
        resources.push_async_callback(session.close)
        for text in recovered:
            session.publish(Notice(text, "warning"))
        if warning:
            session.publish(Notice(warning, "warning"))
            session.agent.remind_later(warning)
        if config.settings.cleanup_period_days:
            from wave_code.store.cleanup import sweep

            if days := sweep(config):
                from wave_code.checkpoints.pruning import prune

                await prune(config.data, config.command_env, days)
        yield session


def _checked(options: Options, fields: dict[str, Any]) -> Options:
    """Check the types of the options.

    Unchecked, `disallowed_tools="Bash"` would be four rules that deny nothing.
    """

    def plain(value: Any) -> object:
        return dict(value) if isinstance(value, Mapping) else os.fspath(value)

    try:
        given = msgspec.to_builtins(replace(options, **fields), enc_hook=plain)
        return msgspec.convert(given, Options)
    except (TypeError, msgspec.ValidationError) as error:
        raise ConfigError(f"Bad options: {error}") from None


def _anchored(options: Options) -> Options:
    """Make the paths absolute, so that they mean the same after the session has moved."""
    root = Path(options.cwd).resolve()
    if not root.is_dir():
        raise ConfigError(f"The working directory {root} does not exist.")

    def absolute(paths: Sequence[str]) -> tuple[str, ...]:
        return tuple(n if n.lstrip().startswith(("~", "{")) else str(root / n) for n in paths)

    return replace(
        options,
        cwd=str(root),
        add_dirs=absolute(options.add_dirs),
        plugin_dirs=absolute(options.plugin_dirs),
        mcp_configs=absolute(options.mcp_configs),
        settings=absolute(options.settings),
    )


async def _recover_checks(config: Config) -> list[str]:
    """Bring back the files that a dead session's check had set aside. Return what to tell."""
    folder = project_dir(config.data, config.project) / "set-aside"
    if not (folder.is_dir() and (notes := list(folder.glob("*.json")))):
        return []
    from wave_code.checks.set_aside import bring_back

    told = [await bring_back(note, config.command_env) for note in notes]
    return [text for text in told if text]


def _in_worktree(folder: Path, config: Config) -> bool:
    from wave_code.worktrees.lifecycle import worktree_at

    return worktree_at(folder, config.command_env) is not None


def _moved(config: Config, root: Path) -> Config:
    return load_config(replace(config.options, cwd=str(root)), root, config)


async def _open_in_worktree(config: Config) -> tuple[Config, SessionLog, str]:
    """Open the session in a worktree. Also return what the user and the model must know of it."""
    from wave_code.extensions.plugins.loading import load_plugins
    from wave_code.extensions.registration import load_hooks
    from wave_code.worktrees.lifecycle import create_worktree, leave_worktree, starting_folder

    hooks = load_hooks(config, load_plugins(config)[0])
    worktree = await create_worktree(config, config.options.worktree, hooks)
    try:
        inside = _moved(config, starting_folder(worktree, config.root))
        return inside, _open_log(inside), worktree.warning
    except WaveError:
        await leave_worktree(worktree, config.command_env, hooks, lambda text: None)
        raise


def _open_log(config: Config) -> SessionLog:
    options, data, root = config.options, config.data, config.root
    if options.new_id and find_session(data, root, options.new_id, exact=True):
        raise SessionError(f"The session id {options.new_id} is already in use.")
    if options.resume is not None:
        path = find_session(data, root, options.resume, exact=options.create)
        if path is None and not options.create:
            raise SessionError(f"Session not found: {options.resume}. `wave -r` lists them.")
    elif options.latest:
        path = latest_session(data, root)
        if path is None:
            raise SessionError(f"There is no session to continue in {root}.")
    else:
        path = None
    if path is None:
        unattended = options.unattended is not None
        return SessionLog.create(
            data, root, session_id=options.new_id or options.resume or "", unattended=unattended
        )
    log = reopen(data, root, path)
    if not options.fork or not options.persist:  # a temporary copy is made instead
        return log
    with closing(log):
        return forked(data, home_of(log, root) or root, log, options.new_id)
