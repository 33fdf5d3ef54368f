"""What a server offers, and the copy of that which lets the next session start without waiting."""

import os
import time
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from wave_code import __version__
from wave_code.config.layers import Json
from wave_code.config.load import Config
from wave_code.extensions.mcp.server_config import ServerDefinition
from wave_code.protocol.text import json_line
from wave_code.system.files import write_private
from wave_code.system.paths import program_dirs

FRESH_SECONDS = 24 * 3600  # for which a copy is used without a server having confirmed it

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php", ".jar")


class Offer(Struct, frozen=True):
    """Tools and prompts are by name, as the protocol spells them."""

    tools: dict[str, Json] = {}
    prompts: dict[str, Json] = {}
    has_resources: bool = False
    instructions: str = ""
    left_out: tuple[str, ...] = ()  # tools that can run only as tasks, which Wave does not start


class _Saved(Struct):
    version: str
    stamps: list[int]
    offer: Offer


class OfferCache:
    """One server's last offer, under checksums of its definition. Losing it costs only time."""

    def __init__(self, definition: ServerDefinition, config: Config) -> None:
        text = ascii(msgspec.structs.astuple(definition)).encode()
        checksums = f"{zlib.crc32(text):08x}{zlib.adler32(text):08x}"  # hashlib is slow to load
        self._path = config.data / "cache" / "mcp" / f"{checksums}.json"
        self._stamps = _stamps(definition, program_dirs(config.env | definition.env))

    def load(self) -> Offer | None:
        """Return the offer, unless it is old, or the server's code has changed."""
        try:
            if _is_old(self._path):
                return None
            saved = msgspec.json.decode(self._path.read_bytes(), type=_Saved)
        except (OSError, ValueError, RecursionError):
            return None
        is_current = (saved.version, saved.stamps) == (__version__, self._stamps)
        return saved.offer if is_current else None

    def save(self, offer: Offer) -> None:
        """Store the offer, and delete those that are too old to be used. This blocks."""
        with suppress(OSError):
            write_private(self._path, json_line(_Saved(__version__, self._stamps, offer)))
            for path in self._path.parent.iterdir():
                if _is_old(path):
                    path.unlink()

    def forget(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def _is_old(path: Path) -> bool:
    return abs(time.time() - path.stat().st_mtime) > FRESH_SECONDS


def _stamps(definition: ServerDefinition, path: list[str]) -> list[int]:
    """Return when a server's program and scripts last changed. Its data files may change freely."""
    if not definition.argv:
        return []
    program, *args = definition.argv
    names = [os.path.join(folder, program) for folder in (str(definition.cwd), *path)]
    names += [os.path.join(definition.cwd, word) for word in args if word.endswith(_SCRIPTS)]
    return [os.stat(name).st_mtime_ns for name in names if os.path.isfile(name)]
