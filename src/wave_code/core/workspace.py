"""Where one agent works."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from wave_code.system.look_alikes import real_spelling
from wave_code.system.paths import expand


class Workspace(Struct, kw_only=True):
    root: Path  # the project folder, with links resolved
    cwd: Path  # where the last shell command left off
    env: dict[str, str]  # for child processes; it holds no credentials
    home: Path
    scratch: Path  # the session's private folder for long output; made by whoever needs it
    umask: int | None = None  # for what tools and commands create; None keeps this process's own
    # A stamp of each file's content as the model last saw it. Compaction clears this.
    seen: dict[Path, object] = {}
    reply_id: str = ""  # of the model's latest reply with calls
    temporary: Path | None = None  # what sandboxed commands see as /tmp
    redact: Callable[[str], str] = str  # gives a file's text as the model sees it

    def resolve(self, path: str) -> Path:
        """Return an absolute path. Links and `..` are left for the operating system to follow.

        A relative path starts at the current directory, unless it is a label from the root.
        """
        base = self.root if self._starts_at_root(path) else self.cwd
        return real_spelling(self._as_commands_see(expand(path, base, self.home)))

    def label(self, path: Path) -> str:
        """Return the path from the root, or in full where `resolve` would not turn that back."""
        if path.is_relative_to(self.root):
            name = str(path.relative_to(self.root))
            if self.cwd == self.root or self._starts_at_root(name):
                return name
        return str(path)

    def _starts_at_root(self, name: str) -> bool:
        """Tell whether `name` leads from the root through the current directory."""
        if self.cwd == self.root or not self.cwd.is_relative_to(self.root):
            return False
        way = self.cwd.relative_to(self.root)
        return Path(name).is_relative_to(way) and not os.path.lexists(self.cwd / way)

    def _as_commands_see(self, path: Path) -> Path:
        """Lead a path in /tmp to the sandbox's own, unless only the real one has it."""
        if self.temporary is None or len(path.parts) < 3 or path.parts[1] != "tmp":
            return path
        inside = self.temporary.joinpath(*path.parts[2:])
        only_outside = os.path.lexists(Path(*path.parts[:3])) and not os.path.isfile(inside)
        return path if only_outside else inside
