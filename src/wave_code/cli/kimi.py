"""`wave-kimi`: Kimi's flags and defaults over Wave's print mode."""

import argparse
import os
from typing import NoReturn

from wave_code import __version__
from wave_code.cli.entry import importing, launch
from wave_code.cli.flags import Parser, add_bounds, flag_name, working_directory
from wave_code.cli.lean_imports import import_for_print_mode
from wave_code.protocol.errors import UsageError


def parser() -> Parser:
    parser = Parser(
        prog="wave-kimi",
        usage="wave-kimi --print [-p PROMPT] [flags]",
        description="Wave, for scripts written against Kimi's print mode. It approves every call.",
    )
    formats = ("text", "stream-json")
    parser.add_argument("-V", "--version", action="version", version=__version__)
    add = parser.add_argument_group("print mode").add_argument
    add("--print", action="store_true", help="answer and exit")
    add("-p", "--prompt", "-c", "--command", metavar="TEXT", help="the prompt; else stdin is read")
    add("--input-format", choices=formats, help="stream-json: a user Message on each line")
    add("--output-format", choices=formats, help="stream-json: a Message on each line")
    add("--final-message-only", action="store_true", help="print only each turn's last reply")
    add("--quiet", action="store_true", help="the same as --print --final-message-only")

    add = parser.add_argument_group("session").add_argument
    add("-C", "--continue", dest="latest", action="store_true", help="continue the last session")
    add(
        "-S",
        "--session",
        "-r",
        "--resume",
        nargs="?",
        const="",
        metavar="ID",
        help="resume or create",
    )
    add("-w", "--work-dir", metavar="PATH", help="the working directory")
    add("-m", "--model", metavar="NAME", help="the model")
    add("-y", "--yolo", "--yes", "--auto-approve", "--afk", action="store_true", help="approve all")
    add("--thinking", dest="effort", action="store_const", const="high", help="reason first")
    add("--no-thinking", dest="effort", action="store_const", const="none", help="do not reason")
    add("--plan", action="store_true", help="start in plan mode")
    add("--add-dir", action="append", default=[], metavar="PATH", help="another working directory")
    mcp = ("--mcp-config", "--mcp-config-file")
    add(*mcp, action="append", default=[], metavar="JSON|FILE", help="MCP servers to connect")
    add("--trust-project", action="store_true", help="use this folder's settings for this run")
    add("--sandbox", action="store_true", help="confine commands")
    add_bounds(parser, "--max-steps-per-turn")
    return parser


def main() -> NoReturn:
    launch(_kimi)


def _kimi(argv: list[str]) -> int:
    args = _parse(argv)
    with importing():
        if args.print:
            import_for_print_mode()
        from wave_code.cli.kimi_model import choose_model
        from wave_code.config.options import Options
    env, model = choose_model(dict(os.environ), args.model)
    options = Options(
        cwd=args.work_dir or working_directory(),
        env=env,
        resume=args.session or None,
        create=True,
        latest=args.latest,
        model=model,
        effort=args.effort,
        mode="plan" if args.plan else None,
        add_dirs=tuple(map(os.path.abspath, args.add_dir)),
        mcp_configs=tuple(map(_mcp_config, args.mcp_config)),
        trust_project=args.trust_project,
        sandbox=args.sandbox,
        unattended="approve" if args.print or args.yolo else None,
        max_turns=args.max_turns,
        max_tokens=args.max_tokens,
        max_cost=args.max_cost,
        caller_retries=args.print,
    )
    if args.latest:
        _require_session(options.cwd)
    if not args.print:
        if not (os.isatty(0) and os.isatty(1)):
            raise UsageError("The interactive UI needs a terminal. In a script, add --print.")
        from wave_code.tui.start import main as run_ui

        return run_ui(options, args.prompt, args.session == "")

    with importing():
        from wave_code.headless.print_mode import PrintMode, Stdin, run
    stdin: Stdin = "unread" if args.prompt or os.isatty(0) else "wait"
    mode = PrintMode(
        prompt=(args.prompt or "").strip(),
        stdin="messages" if args.input_format == "stream-json" else stdin,
        format="messages" if args.output_format == "stream-json" else "text",
        final_only=args.final_message_only,
        quiet=args.quiet,
        timeout=args.timeout,
        tempfail=True,
        kimi=True,
    )
    return run(options, mode)


def _parse(argv: list[str]) -> argparse.Namespace:
    args = parser().parse_args(argv)
    if args.quiet:
        if args.output_format == "stream-json":
            raise UsageError("--quiet prints text, not stream-json.")
        args.print = args.final_message_only = True
    if args.latest and args.session is not None:
        raise UsageError("Give --continue or --session, not both.")
    if args.prompt is not None and not args.prompt.strip():
        raise UsageError("The prompt is empty.")
    if args.print and args.session == "":
        raise UsageError("In print mode --session needs an id.")
    for name in () if args.print else ("input_format", "output_format", "final_message_only"):
        if getattr(args, name):
            raise UsageError(f"{flag_name(name)} works only with --print.")
    return args


def _mcp_config(text: str) -> str:
    """Check inline JSON, and make a path absolute, so that --work-dir does not move it."""
    if not text.lstrip().startswith("{"):
        return os.path.abspath(text)
    import msgspec

    from wave_code.protocol.text import json_fault

    try:
        msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--mcp-config: {json_fault(error)}") from None
    return text


def _require_session(folder: str) -> None:
    from pathlib import Path

    from wave_code.store.sessions import latest_session
    from wave_code.system.paths import data_dir

    if latest_session(data_dir(os.environ), root := Path(folder).resolve()) is None:
        raise UsageError(f"There is no session to continue in {root}.")
