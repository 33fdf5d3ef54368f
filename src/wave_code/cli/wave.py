"""`wave` without a subcommand: the terminal UI, or print mode."""

import argparse
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from wave_code import __version__
from wave_code.cli.entry import importing
from wave_code.cli.flags import (
    Parser,
    add_session_flags,
    add_unattended_flags,
    flag_name,
    goal_of,
    session_options,
    share_out_words,
)
from wave_code.cli.lean_imports import import_for_print_mode
from wave_code.cli.main import SUBCOMMANDS
from wave_code.protocol.errors import UsageError

if TYPE_CHECKING:
    from wave_code.config.options import Options

PRINT_ONLY = (
    *("output_format", "input_format", "final_message_only", "afk", "tempfail"),
    *("max_turns", "max_tokens", "max_cost", "timeout", "until", "max_attempts", "json_schema"),
    *("allow_test_changes", "escalate", "account", "no_session_persistence"),
)
# The command that continues a run repeats these. A resume restores only those that restrict.
REPEATED = (
    *("permission_mode", "dangerously_skip_permissions", "afk", "trust_project", "tools"),
    *("allowed_tools", "disallowed_tools", "add_dir", "mcp_config", "plugin_dir", "settings"),
    *("json_schema", "output_format", "max_turns", "max_tokens", "max_cost", "timeout"),
)


def parser() -> Parser:
    commands = "".join(f"  {name:<13}{about}\n" for name, (*_, about) in SUBCOMMANDS.items())
    parser = Parser(
        prog="wave",
        usage="wave [flags] [prompt]\n       wave COMMAND ...",
        description="A coding agent for the terminal.",
        epilog=f"commands:\n{commands}",
    )
    parser.add_argument("prompt", nargs="*", help="the first prompt; `-` waits for stdin")
    parser.add_argument("-v", "--version", action="version", version=__version__)

    add = parser.add_argument_group("sessions").add_argument
    add("-c", "--continue", dest="latest", action="store_true", help="continue the last session")
    resume = ("-r", "--restore", "--resume")
    add(*resume, nargs="?", const="", metavar="ID", help="resume one, or list them")
    add("--fork-session", action="store_true", help="with -c or -r: continue in a copy")
    add("--session-id", type=_uuid, metavar="UUID", help="the id of the new session")
    add("--no-session-persistence", action="store_true", help="keep nothing of this print run")
    add("-w", "--worktree", nargs="?", const="", metavar="NAME", help="work in a git worktree")

    add_session_flags(parser, word_lists=True)

    add = parser.add_argument_group("print mode").add_argument
    add("-p", "--print", action="store_true", help="answer the prompt and exit")
    formats = ("text", "json", "stream-json", "messages")
    add("--output-format", choices=formats, metavar="FORMAT", help=", ".join(formats))
    formats_in = ("text", "stream-json", "messages")
    about = "text, or messages (also stream-json): a prompt on each line"
    add("--input-format", choices=formats_in, metavar="FORMAT", help=about)
    add("--final-message-only", action="store_true", help="print only each turn's last reply")
    add("--quiet", action="store_true", help="the same as -p --final-message-only")
    add("--show-stats", action="store_true", help="end with the time, tokens and cost")
    add("--verbose", action="store_true", help="also show each tool's output on stderr")
    add("--account", metavar="FILE", help="save the account of the run, as JSON")
    add("--tempfail", action="store_true", help="exit 75 after a failure that may pass")
    add_unattended_flags(parser)

    add = parser.add_argument_group("serving other programs").add_argument
    add("--daemon", metavar="SOCKET", help="host sessions on this socket; see `wave daemon`")
    add("--stdio", action="store_true", help="speak the daemon's protocol on stdin and stdout")
    return parser


def main(argv: list[str]) -> int:
    args = parse_arguments(argv)
    with importing():
        if args.print:
            import_for_print_mode()
        options = session_options(
            args,
            resume=args.restore or None,
            latest=args.latest,
            fork=args.fork_session,
            new_id=args.session_id or "",
            persist=not args.no_session_persistence,
            worktree=args.worktree,
            caller_retries=args.tempfail,
        )
    prompt = " ".join(word for word in args.prompt if word != "-")
    if args.daemon is not None or args.stdio:
        return _serve(args, options)
    on_terminal = os.isatty(0) and os.isatty(1)
    if args.restore == "" and not prompt and (args.print or not on_terminal):
        from wave_code.cli.sessions import print_sessions

        return print_sessions(options)
    if args.print:
        return _print(args, options, prompt)
    if not on_terminal:
        raise UsageError('The interactive UI needs a terminal. In a script, use wave -p "prompt".')
    with importing():
        from wave_code.tui.start import main as run_ui
    return run_ui(options, prompt or None, args.restore == "")


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    # What follows `--` is the prompt, however it looks.
    flags, words = (
        (argv[: (at := argv.index("--"))], argv[at + 1 :]) if "--" in argv else (argv, [])
    )
    args = parser().parse_intermixed(flags)
    args.prompt += words
    share_out_words(args)
    if args.quiet:
        if args.output_format not in (None, "text"):
            raise UsageError(f"--quiet prints text, not {args.output_format}.")
        args.print = args.final_message_only = True
    if args.latest and args.restore is not None:
        raise UsageError("Give --continue or --restore, not both.")
    resumes = args.latest or args.restore is not None
    if args.fork_session and not resumes:
        raise UsageError("--fork-session goes with --continue or --resume.")
    if args.session_id and resumes and not args.fork_session:
        raise UsageError("--session-id names a new session. To copy one, add --fork-session.")
    if args.final_message_only and args.output_format in ("json", "stream-json"):
        raise UsageError("--final-message-only goes with --output-format text or messages.")
    for name in () if args.print else PRINT_ONLY:
        if getattr(args, name) not in (None, False, "text"):
            raise UsageError(f"{flag_name(name)} works only in print mode: add -p.")
    return args


def _uuid(text: str) -> str:
    """Keep the id as it is spelt, because the script will give `--resume` the same text."""
    if not re.fullmatch(r"(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}", text):
        raise argparse.ArgumentTypeError(f"must be a UUID, not {text!r}")
    return text


def _flags_to_repeat(args: argparse.Namespace) -> Iterator[str]:
    for name in REPEATED:
        given = getattr(args, name)
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                yield flag_name(name)
            elif str(value).startswith("-"):
                yield f"{flag_name(name)}={value}"
            elif value is not None and value is not False:
                yield from (flag_name(name), str(value))


def _serve(args: argparse.Namespace, options: "Options") -> int:
    if args.prompt or args.print or args.latest or {args.restore, args.worktree} != {None}:
        raise UsageError("--daemon and --stdio take no prompt, and open no session themselves.")
    if args.daemon == "" or (args.daemon and args.stdio):
        raise UsageError("Give --daemon with the path of a socket, or --stdio.")
    with importing():
        from wave_code.daemon.serve import serve
    return serve(options, args.daemon)


def _print(args: argparse.Namespace, options: "Options", prompt: str) -> int:
    if args.restore == "":
        raise UsageError("In print mode --restore needs an id. `wave -p -r` lists them.")
    with importing():
        from pathlib import Path

        from msgspec.structs import replace

        from wave_code.headless.print_mode import PrintMode, Stdin, run
    stdin: Stdin
    if args.input_format in ("stream-json", "messages"):
        if args.until or args.escalate or args.json_schema:
            raise UsageError("--until and --json-schema take one prompt, not a stream of them.")
        stdin = "messages"
    elif "-" in args.prompt:
        stdin = "wait"
    elif os.isatty(0):
        stdin = "unread"
    else:
        stdin = "if-expected" if prompt else "wait"
    account = None if args.account is None else Path(args.account)
    if account and not os.access(account.parent, os.W_OK):
        raise UsageError(f"--account: cannot write in the folder {account.parent}.")
    mode = PrintMode(
        prompt=prompt,
        stdin=stdin,
        format=args.output_format or "text",
        final_only=args.final_message_only,
        show_stats=args.show_stats,
        quiet=args.quiet,
        verbose=args.verbose,
        account_file=account,
        continue_with=tuple(_flags_to_repeat(args)),
        timeout=args.timeout,
        tempfail=args.tempfail,
        goal=goal_of(args, resumes=args.latest or args.restore is not None),
    )
    if args.until and args.worktree is not None:
        # The check is about the user's own branch, whatever a new worktree starts from otherwise.
        options = replace(options, settings=('{"worktree":{"baseRef":"head"}}', *options.settings))
    return run(replace(options, unattended="approve" if args.afk else "deny"), mode)
