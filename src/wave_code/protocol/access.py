"""What a tool call would touch. Tools declare it; only the policy judges it."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

Mode = Literal["default", "acceptEdits", "plan", "dontAsk", "bypassPermissions"]
Verdict = Literal["allow", "ask", "deny"]


class Reads(Struct, frozen=True):
    """A file, or a folder to search. `path` is absolute, with links not yet resolved."""

    path: Path


class Writes(Struct, frozen=True):
    """`path` is absolute, with links not yet resolved."""

    path: Path


class Runs(Struct, frozen=True):
    command: str
    cwd: Path
    outside: bool = False  # the model asks to run it outside the sandbox
    unsaved: bool = False  # it is in the sandbox, but rewind could not undo it


class Connects(Struct, frozen=True):
    """A sandboxed command's connection to a host."""

    host: str  # in lower case, and without brackets
    port: int
    private: bool = False  # it is not on the public internet


class Keeps(Struct, frozen=True):
    """A protected path that has appeared while a sandboxed command was running."""

    path: Path


class Fetches(Struct, frozen=True):
    url: str


class Acts(Struct, frozen=True):
    """Effects that Wave cannot see into, such as an MCP tool's. Asks unless a rule allows it."""

    subject: str = ""  # what a rule's pattern is matched against
    read_only: bool = False  # by its own account: it may then be asked about in plan mode
    needs_checkpoint: bool = True  # False if only the calls that it leads to can change files


class Internal(Struct, frozen=True):
    """Touches only the session, or leads to calls that are judged one by one."""

    subject: str = ""  # what a rule's pattern is matched against, as in `Agent(Explore)`


Access = Reads | Writes | Runs | Connects | Keeps | Fetches | Acts | Internal


class FileRules(Struct, frozen=True, omit_defaults=True):
    """What one settings file forbids. The paths are bytes, because a name need not be UTF-8."""

    path: bytes
    folder: bytes = b""  # the project's folder that it configures; empty for the user's own file
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    sandbox: bool = False
