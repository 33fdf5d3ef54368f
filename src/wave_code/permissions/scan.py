"""Finds the guarded files that a command would meet without naming them."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from wave_code.config.secret_files import CACHE_MARKS, VENDORED, may_be_secret, read_secret
from wave_code.config.secret_search import MAX_ENTRIES as MAX_ENTRIES
from wave_code.permissions.file_rules import in_zone, matchers
from wave_code.permissions.policy import Policy

Links = Literal["none", "files", "all"]

_REGEX_TOKEN = re.compile(r"\[\^?\]?(?:\[:\w+:\]|[^\]\\])*+\]|\\?\{[0-9,]*\\?\}|\\.|.", re.DOTALL)


class TooManyFiles(Exception):
    """A folder holds more than `MAX_ENTRIES` files and folders."""


def suspects(
    policy: Policy,
    root: str,
    tools: tuple[str, ...],
    *,
    enters: Callable[[str], bool] = lambda name: True,
    links: Links = "none",
) -> Iterator[str]:
    """Yield the files under `root` that may be secret or ruled, and the links followed.

    The nearest come first. Raises `TooManyFiles`.
    """
    rules = _covers(policy, tools)
    private_starts = (f"{policy.home}{os.sep}.", f"{policy.data}{os.sep}")
    pending, seen, count = [root], {root}, 0
    for folder in pending:
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError:
            continue
        if (count := count + len(entries)) > MAX_ENTRIES:
            raise TooManyFiles
        if folder != root and not rules and any(one.name in CACHE_MARKS for one in entries):
            entries = [one for one in entries if may_be_secret(one.name)]
        private = f"{folder}{os.sep}.".startswith(private_starts)
        for entry in entries:
            path = entry.path
            if entry.is_symlink():
                if links == "all" or (links == "files" and os.path.isfile(path)):
                    yield path
                    real = os.path.realpath(path)
                    if real not in seen and enters(entry.name) and in_zone(policy, real):
                        seen.add(real)
                        pending.append(real)
            elif entry.is_dir():
                covered = rules and _any(rules, path)
                if enters(entry.name) and (covered or entry.name not in VENDORED):
                    pending.append(path)
            elif private or may_be_secret(entry.name) or (rules and _any(rules, path)):
                yield path


def _covers(policy: Policy, tools: tuple[str, ...]) -> tuple[Callable[[str], bool], ...]:
    rules = matchers(policy, policy.deny + policy.ask, tools, True)
    return tuple(covers for _, covers in rules)


def _any(rules: tuple[Callable[[str], bool], ...], path: str) -> bool:
    return any(covers(path) for covers in rules)


def could_match(path: str, patterns: Sequence[str] | None, *, ignore_case: bool) -> bool:
    """Return False only if no line of the file can match, in any dialect of regular expressions."""
    if patterns is None or (text := read_secret(path)) is None:
        return True
    text = text.replace("\0", "")  # ripgrep also reads UTF-16
    if ignore_case or any("(?i" in pattern for pattern in patterns):
        text, patterns = text.casefold(), [pattern.casefold() for pattern in patterns]
    return any(all(run in text for run in runs) for one in patterns for runs in _literals(one))


def _literals(pattern: str) -> list[list[str]]:
    """Return lists of strings, such that a match contains every string of at least one list."""
    pattern = pattern.replace("(?i)", "").replace("(?:", "(")
    pattern = re.sub(r"(?<!\\)\([\w |.-]*\)[?*+]", ".", pattern)  # as in `(async )?def`
    choices, previous = [[""]], ""
    for token in _REGEX_TOKEN.findall(pattern):
        runs, mark = choices[-1], token.removeprefix("\\")
        coded = token != mark and mark.isalnum() and mark not in "bBsSwWdD"
        if coded or token in ("[", "{") or (mark[:1] in "?*+{" and previous in ("(", ")")):
            return [[]]
        if mark == "|":
            choices.append([""])
        elif mark[:1] in "?*+{":
            runs[-1:] = [runs[-1][:-1], ""]
        elif len(token) == 1 and token not in ".^$()\\":
            runs[-1] += token
        else:
            runs.append("")
        previous = mark
    return choices
