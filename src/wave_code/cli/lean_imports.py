"""Imports print mode's libraries without the parts that it seldom or never uses.

That saves a sixth of start-up. Whatever is imported afterwards gets the real modules.
"""

import sys
from types import ModuleType
from typing import Any

_LIBRARIES = ("pathlib", "msgspec", "asyncio", "pycurl")
# The libraries work without these. TLS is libcurl's, and the MCP SDK has its own.
_MISSING = ("typing_extensions", "ssl")
# The libraries import these at once, but use them only in a few functions.
_POSTPONED = (
    *("array", "copy", "inspect", "ipaddress", "linecache", "ntpath", "textwrap", "traceback"),
    *("msgspec.inspect", "msgspec.toml", "msgspec.yaml", "asyncio.sslproto", "asyncio.staggered"),
)
# asyncio also fetches these functions at once, and calls them only to report a fault.
_FETCHED_EARLY = ("isgenerator", "extract_stack")


class _Postponed(ModuleType):
    """Stands for a module, and imports it when it is first used."""

    def __getattr__(self, name: str) -> Any:
        if name in _FETCHED_EARLY:
            return lambda *args, **keywords: getattr(self._load(), name)(*args, **keywords)
        return getattr(self._load(), name)

    def _load(self) -> ModuleType:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        __import__(self.__name__)
        return sys.modules[self.__name__]


def import_for_print_mode() -> None:
    stand_ins: dict[str, Any] = dict.fromkeys(_MISSING)
    stand_ins |= {name: _Postponed(name) for name in _POSTPONED}
    for name, stand_in in stand_ins.items():
        sys.modules.setdefault(name, stand_in)
    try:
        for library in _LIBRARIES:
            __import__(library)
    finally:
        for name, stand_in in stand_ins.items():
            if name in sys.modules and sys.modules[name] is stand_in:
                del sys.modules[name]
