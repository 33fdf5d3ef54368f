"""The options of a daemon's session. They are kept beside its log, so a restart loosens nothing."""

from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wave_code.config.options import Options
from wave_code.core.session import Session
from wave_code.protocol.access import Mode
from wave_code.protocol.errors import SessionError
from wave_code.protocol.text import json_line, json_object, json_text
from wave_code.store.sessions import find_session, reopen
from wave_code.system.files import write_atomically
from wave_code.system.paths import data_dir, private_dir

_FILE = "daemon.json"


class FailedTurn(Struct, frozen=True):
    error: str
    time: float


class SavedOptions(Struct, frozen=True):
    options: Options
    mode: Mode | None = None  # switched to since, or on top of, the options and settings
    delegated: bool = False  # by a running Wave, which handed over its key
    failed: FailedTurn | None = None  # the latest turn; the log does not always show that


def saved_options_of(session: Session, delegated: bool) -> SavedOptions:
    """Return the options without the environment and inline MCP servers, which may hold keys."""
    options, mode = session.options, session.policy.mode
    files = tuple(given for given in options.mcp_configs if not given.lstrip().startswith("{"))
    settings = tuple(map(_without_variables, options.settings))
    lasting = replace(
        options,
        env={},
        settings=settings,
        system_prompt=options.system_prompt and session.redact(options.system_prompt),
        append_system_prompt=session.redact(options.append_system_prompt),
        fork=False,
        new_id="",
        mcp_configs=files,
        worktree=None,
        latest=False,
    )
    resuming = replace(lasting, resume=session.id, create=True)
    return SavedOptions(
        resuming, None if mode == session.resources.policy.mode else mode, delegated
    )


def _without_variables(settings: str) -> str:
    """Return inline settings without their `env`. A path is returned as it is."""
    if (values := json_object(settings)) is None:
        return settings
    return json_text({key: value for key, value in values.items() if key != "env"})


def save_options(session: Session, saved: SavedOptions) -> None:
    write_atomically(private_dir(session.log.folder) / _FILE, json_line(saved), mode=0o600)


def forget_options(session: Session) -> None:
    (session.log.folder / _FILE).unlink(missing_ok=True)


def stored_options(session_id: str, defaults: Options) -> SavedOptions:
    """Return the options that resume a session in its folder, in the environment of `defaults`."""
    data, near = data_dir(defaults.env), Path(defaults.cwd)
    log_path = find_session(data, near, session_id)
    saved = SavedOptions(replace(defaults, resume=session_id))
    if path := next((data / "projects").glob(f"*/{session_id}.d/{_FILE}"), None):
        try:
            saved = msgspec.json.decode(path.read_bytes(), type=SavedOptions)
        except ValueError as error:
            raise SessionError(f"{path} is damaged: {error}. Delete it to go on.") from None
    elif log_path is None:
        raise not_found(session_id)
    folder = saved.options.cwd
    if log_path is not None:
        with closing(reopen(data, near, log_path)) as log:
            folder = log.conversation.workdir or folder
    return replace(saved, options=replace(saved.options, cwd=folder, env=defaults.env))


def not_found(session_id: str) -> SessionError:
    return SessionError(f"Session not found: {session_id}")
