"""The flags that every command which opens a session shares."""

import argparse
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from wave_code.protocol.errors import UsageError, WaveError, explain

if TYPE_CHECKING:
    from wave_code.config.options import Options
    from wave_code.headless.unattended import Goal

MODES = ("default", "acceptEdits", "plan", "dontAsk", "bypassPermissions")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_RULES = r"(?:[A-Z][A-Za-z]*,)*(?:[A-Z][A-Za-z]*(?:\(.*\))?|mcp__\S+)"  # as in Edit,Bash(git *)


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=34, width=100)  # asking the terminal is slow


class Parser(argparse.ArgumentParser):
    """A parser with one-line errors, examples in its help, and no abbreviated flags."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **{"formatter_class": _Formatter, "allow_abbrev": False, **options})

    def format_help(self) -> str:
        from wave_code.cli.examples import examples_of

        return super().format_help() + examples_of(self.prog)

    def parse_args(self, args: Any = None, namespace: Any = None) -> argparse.Namespace:  # type: ignore[override]
        return self._complete(*self.parse_known_args(args, namespace))

    def parse_intermixed(self, args: Sequence[str]) -> argparse.Namespace:
        """Parse flags and positional words that come in any order."""
        return self._complete(*self.parse_known_intermixed_args(args))

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")

    def _complete(self, parsed: argparse.Namespace, unknown: list[str]) -> argparse.Namespace:
        """Return what was parsed if that is everything, or else suggest the nearest flag."""
        if unknown:
            self.error(_describe_unknown(unknown, list(_flags_in_use(self, parsed))))
        return parsed


def _describe_unknown(words: list[str], known: list[str]) -> str:
    from difflib import get_close_matches

    flags = [word.partition("=")[0] for word in words if word.startswith("-")]
    if not flags:
        return f"unrecognized arguments: {' '.join(words)}"
    longer = [flag for flag in known if flag.startswith(flags[0])]
    if nearest := longer or get_close_matches(flags[0], known, 1, 0.7):
        return f"Unknown flag {flags[0]}. Did you mean {nearest[0]}?"
    return f"Unknown flag {flags[0]}."


def _flags_in_use(parser: argparse.ArgumentParser, parsed: argparse.Namespace) -> Iterator[str]:
    """Yield the flags of a parser, and those of the subcommand that was chosen."""
    for action in parser._actions:
        yield from action.option_strings
        if isinstance(action.choices, dict):
            chosen = action.choices.get(getattr(parsed, action.dest, None))
            for command in [chosen] if chosen else action.choices.values():
                yield from _flags_in_use(command, parsed)


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < 1e12:
            raise argparse.ArgumentTypeError(f"must be more than 0, not {text}")
        return value

    return number


class _ListFlag(argparse.Action):
    """Keeps the words that follow its flag for `share_out_words`."""

    def __call__(self, parser: Any, args: Any, values: Any, flag: Any = None) -> None:
        args.word_lists = [*getattr(args, "word_lists", ()), (self.dest, values)]


def share_out_words(args: argparse.Namespace) -> None:
    """Give the words after a list flag's first value to that flag, or else to `args.prompt`.

    Claude Code reads them all as values. Wave also lets the prompt follow such a flag.
    """
    has_prompt = any(word != "-" for word in args.prompt)
    for name, (first, *words) in getattr(args, "word_lists", ()):
        values = [word for word in words if word != "-"]
        if not has_prompt and not all(_is_value(name, word) for word in values):
            values = []
        setattr(args, name, [*(getattr(args, name) or ()), first, *values])
        args.prompt += [word for word in words if word not in values]


def _is_value(name: str, word: str) -> bool:
    if name == "add_dir":
        return os.sep in word and os.path.isdir(word)
    return name != "mcp_config" and bool(re.fullmatch(_RULES, word))


def add_session_flags(parser: argparse.ArgumentParser, *, word_lists: bool = False) -> None:
    """Add the flags that every session takes.

    With `word_lists`, a list may be several words, and `share_out_words` must follow parsing.
    """
    listed: dict[str, Any] = {"action": "append"}
    if word_lists:
        listed = {"action": _ListFlag, "nargs": "+"}
    add = parser.add_argument_group("model and tools").add_argument
    add("--model", metavar="NAME", help="the model; `local` needs no account")
    add("--effort", type=str.lower, choices=EFFORTS, metavar="LEVEL", help=", ".join(EFFORTS))
    add("--tools", metavar="LIST", help='the built-in tools; "" for none, or default', **listed)
    add("--mcp-config", metavar="JSON|FILE", help="MCP servers to connect", **listed)
    add("--plugin-dir", action="append", metavar="PATH", help="load a plugin from this folder")
    add("--settings", action="append", metavar="JSON|FILE", help="settings that outrank the files")
    add("--system-prompt", metavar="TEXT", help="replace Wave's system prompt")
    add("--append-system-prompt", metavar="TEXT", help="add to the system prompt")
    add("--system-prompt-file", help=argparse.SUPPRESS)
    add("--append-system-prompt-file", help=argparse.SUPPRESS)

    add = parser.add_argument_group("permissions").add_argument
    add("--permission-mode", type=_mode, choices=MODES, metavar="MODE", help=", ".join(MODES))
    add("--allowed-tools", metavar="RULES", help="never ask about these", **listed)
    add("--disallowed-tools", metavar="RULES", help="always refuse these", **listed)
    # Claude Code's spellings take every word that follows, as they do there.
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "help": argparse.SUPPRESS}
    add("--allowedTools", dest="allowed_tools", type=partial(_claude_rules, "allow"), **several)
    add(
        "--disallowedTools", dest="disallowed_tools", type=partial(_claude_rules, "deny"), **several
    )
    add("--add-dir", metavar="PATH", help="add a folder to the safe zone", **listed)
    add("--sandbox", action="store_true", help="confine commands, and run them without asking")
    add("--trust-project", action="store_true", help="use this folder's settings for this run")
    add("--dangerously-skip-permissions", action="store_true", help="never ask; deny rules hold")


def _mode(name: str) -> str:
    return "default" if name == "manual" else name  # as Claude Code calls it


def add_bounds(parser: argparse.ArgumentParser, *turns_aliases: str) -> None:
    add = parser.add_argument_group("bounds of an unattended run").add_argument
    add(
        "--max-turns",
        *turns_aliases,
        type=positive(int),
        metavar="N",
        help="stop after N model replies",
    )
    add_spending_bounds(add)


def add_spending_bounds(add: Callable[..., object]) -> None:
    add("--max-tokens", type=positive(int), metavar="N", help="stop once N tokens are used")
    add("--max-cost", type=_dollars, metavar="DOLLARS", help="stop once this much is spent")
    add("--max-budget-usd", dest="max_cost", type=_dollars, help=argparse.SUPPRESS)
    add("--timeout", type=positive(float), metavar="SECONDS", help="stop after this long")


def _dollars(text: str) -> float:
    try:
        return positive(float)(text.removeprefix("$"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number such as 2.50, not {text!r}") from None


def add_unattended_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("unattended runs").add_argument
    add("--afk", action="store_true", help="approve whatever would ask; deny rules hold")
    add("--until", metavar="COMMAND", help="work until this passes; succeed only if it does")
    add("--max-attempts", type=positive(int), metavar="N", help="runs of --until (default: 5)")
    add("--allow-test-changes", action="store_true", help="let --until use the model's tests")
    add(
        "--escalate", action="append", metavar="MODEL", help="if --until fails, retry on this model"
    )
    add("--json-schema", metavar="FILE|JSON", help="the answer must be JSON that matches this")
    add_bounds(parser)


def goal_of(args: argparse.Namespace, *, resumes: bool = False) -> "Goal":
    """Return the goal that the flags set. A session that `resumes` may bring its own check."""
    from wave_code.headless.unattended import Goal

    if args.until is not None and not args.until.strip():
        raise UsageError("--until needs a command.")
    for name in ("max_attempts", "allow_test_changes", "escalate"):
        if getattr(args, name) and args.until is None and not resumes:
            raise UsageError(f"{flag_name(name)} goes with --until.")
    if not all(name.strip() for name in args.escalate or ()):
        raise UsageError("--escalate needs the name of a model.")
    return Goal(
        until=args.until,
        attempts=args.max_attempts,
        allow_test_changes=args.allow_test_changes,
        escalate=tuple(args.escalate or ()),
        schema=None if args.json_schema is None else _schema(args.json_schema),
    )


def _schema(given: str) -> Any:
    from pathlib import Path

    import msgspec

    from wave_code.protocol.structured import AnswerSchema
    from wave_code.protocol.text import json_fault
    from wave_code.system.files import read_text

    try:
        inline = given.lstrip().startswith("{")
        schema = msgspec.json.decode(given if inline else read_text(Path(given)))
        AnswerSchema(schema)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--json-schema is not JSON: {json_fault(error)}") from None
    except (WaveError, OSError) as error:
        raise UsageError(f"--json-schema: {explain(error)}") from None
    return schema


def session_options(args: argparse.Namespace, **fields: Any) -> "Options":
    """Return the options that the flags of `add_session_flags` and of `add_bounds` ask for."""
    from wave_code.config.options import Options
    from wave_code.permissions.rules import split_rules

    def rules(lists: list[str] | None) -> tuple[str, ...]:
        return tuple(rule for text in lists or () for rule in split_rules(text))

    bypass = "bypassPermissions" if args.dangerously_skip_permissions else None
    tools = " ".join(args.tools or ()).replace(",", " ").split()
    given = {
        "cwd": fields.get("cwd") or working_directory(),
        "model": args.model,
        "effort": args.effort,
        "mode": args.permission_mode or bypass,
        "tools": tuple(tools) if args.tools else None,
        "allowed_tools": rules(args.allowed_tools),
        "disallowed_tools": rules(args.disallowed_tools),
        "add_dirs": tuple(args.add_dir or ()),
        "mcp_configs": tuple(args.mcp_config or ()),
        "plugin_dirs": tuple(args.plugin_dir or ()),
        "settings": tuple(map(json_or_path, args.settings or ())),
        "system_prompt": _text_or_file(args, "system_prompt"),
        "append_system_prompt": _text_or_file(args, "append_system_prompt") or "",
        "sandbox": args.sandbox,
        "trust_project": args.trust_project,
        "max_turns": getattr(args, "max_turns", None),
        "max_tokens": getattr(args, "max_tokens", None),
        "max_cost": getattr(args, "max_cost", None),
    }
    return Options(**given | fields)


def _claude_rules(verdict: str, text: str) -> str:
    from wave_code.config.layers import as_claude_reads
    from wave_code.permissions.rules import split_rules

    return ",".join(as_claude_reads(split_rules(text), verdict))


def json_or_path(text: str) -> str:
    """Return inline JSON as it is, and a path as an absolute one."""
    return text if text.lstrip().startswith("{") else os.path.abspath(os.path.expanduser(text))


def _text_or_file(args: argparse.Namespace, name: str) -> str | None:
    text: str | None = getattr(args, name)
    if (file := getattr(args, f"{name}_file")) is None:
        return text
    if text is not None:
        raise UsageError(f"Give {flag_name(name)} or {flag_name(name)}-file, not both.")
    from wave_code.system.files import read_text

    return read_text(file)


def flag_name(dest: str) -> str:
    return f"--{dest.replace('_', '-')}"


def working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise UsageError("The current directory no longer exists.") from None
