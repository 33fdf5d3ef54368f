"""What the caller asks of one session. These outrank the settings."""

import os
from typing import Literal

from msgspec import Struct, field

from wave_code.protocol.access import FileRules, Mode


class Options(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Flags, as values. They can be sent to a daemon or a worker, so paths are strings."""

    cwd: str = field(default_factory=os.getcwd)
    env: dict[str, str] = field(default_factory=lambda: dict(os.environ))

    resume: str | None = None  # a session id
    latest: bool = False  # continue this folder's latest session
    create: bool = False  # an unknown `resume` id starts a session under that id
    new_id: str = ""  # of a new or forked session; it must not be taken
    fork: bool = False  # continue in a copy of the resumed session
    persist: bool = True  # if not, nothing of the session is kept once it is closed
    worktree: str | None = None  # its name; "" picks one

    model: str | None = None
    effort: str | None = None
    language: str | None = None
    system_prompt: str | None = None  # replaces Wave's own
    append_system_prompt: str = ""
    settings: tuple[str, ...] = ()  # JSON text or paths, which outrank the settings files

    mode: Mode | None = None
    tools: tuple[str, ...] | None = None  # None, or the one name `default`, enables them all
    allowed_tools: tuple[str, ...] = ()
    disallowed_tools: tuple[str, ...] = ()
    # The deny and ask rules that the flags of a session's earlier runs gave.
    restored_denials: tuple[str, ...] = ()
    restored_asks: tuple[str, ...] = ()
    lost_rules: tuple[FileRules, ...] = ()  # of the settings files that were removed meanwhile
    add_dirs: tuple[str, ...] = ()
    trust_project: bool = False
    sandbox: bool = False
    sandbox_off: bool = False  # the user has switched it off, whatever the settings say
    # With nobody to ask, what becomes of a call that would ask.
    unattended: Literal["deny", "approve"] | None = None

    mcp_configs: tuple[str, ...] = ()  # JSON text or paths
    plugin_dirs: tuple[str, ...] = ()

    max_turns: int | None = None  # model calls of the main agent
    max_tokens: int | None = None  # of all agents together
    max_cost: float | None = None  # in dollars, of all agents together
    caller_retries: bool = False  # so an outage ends the run soon, and is not waited out
    umask: int | None = None  # for the files that tools make; None keeps that of this process

    @property
    def denied(self) -> tuple[str, ...]:
        """The deny rules of this run's flags, and of the session's earlier runs."""
        return tuple(dict.fromkeys(self.disallowed_tools + self.restored_denials))

    @property
    def only_tools(self) -> tuple[str, ...] | None:
        """The built-in tools to enable, or None for all of them."""
        is_default = [name.lower() for name in self.tools or ()] == ["default"]
        return None if is_default else self.tools
