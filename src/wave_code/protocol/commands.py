"""What a slash command is."""

import os
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from msgspec import Struct

from wave_code.protocol.errors import WaveError
from wave_code.protocol.views import View

T = TypeVar("T")
# Gets the text after the name, trimmed. Returns None if it only started a turn.
CommandHandler = Callable[[str], Awaitable[View | None]]


class Command(Struct, frozen=True):
    name: str
    description: str
    run: CommandHandler
    hint: str = ""  # the arguments, as in `<title>`
    source: str = "built-in"


def find_named(table: Mapping[str, T], name: str) -> T | None:
    """Find an entry in any letter case. A plugin's needs no prefix while it alone has the name."""
    if name in table:
        return table[name]
    wanted = name.lower()
    if exact := [value for key, value in table.items() if key.lower() == wanted]:
        return exact[0]
    short = [value for key, value in table.items() if key.lower().partition(":")[2] == wanted]
    return short[0] if len(short) == 1 and wanted else None


def find_command(text: str, commands: Mapping[str, Command]) -> tuple[Command, str] | None:
    """Return the command that `text` calls, with its arguments. None if it is a prompt."""
    if not (text := text.lstrip()).startswith("/"):
        return None
    word, *rest = text.split(maxsplit=1)
    if command := find_named(commands, word[1:]):
        return command, "".join(rest).strip()
    if os.path.exists(word):
        return None  # the prompt starts with a path
    # Chinese needs no spaces, so this may call the command or only ask about it.
    joined = re.match(r"/([\w:-]+)[^\0-~]", word, re.ASCII)
    if joined and (command := find_named(commands, joined[1])) and command.hint:
        raise WaveError(f"Put a space after /{joined[1]}, or start a prompt with another word.")
    if not re.fullmatch(r"/[A-Za-z][\w:-]*", word, re.ASCII):
        return None
    from difflib import get_close_matches

    guess = "".join(f" Did you mean /{name}?" for name in get_close_matches(word[1:], commands, 1))
    raise WaveError(f"Unknown command {word}.{guess or ' /help lists them.'}")
