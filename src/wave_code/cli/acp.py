"""`wave acp`."""

import os
import stat
import sys

from wave_code.cli.entry import importing
from wave_code.cli.flags import Parser, add_session_flags, session_options
from wave_code.protocol.errors import UsageError


def parser() -> Parser:
    parser = Parser(
        prog="wave acp",
        usage="wave acp [flags]",
        description="Serve an editor over the Agent Client Protocol, on stdin and stdout.",
    )
    add_session_flags(parser)
    return parser


def main(argv: list[str]) -> int:
    options = session_options(parser().parse_args(argv))
    if any(stat.S_IFMT(os.fstat(fd).st_mode) not in (stat.S_IFIFO, stat.S_IFSOCK) for fd in (0, 1)):
        raise UsageError("An editor starts `wave acp`, with pipes for its stdin and stdout.")
    # Whatever a native library prints must not get into the protocol.
    sys.stdout = open(os.dup(1), "w", encoding="utf-8")  # noqa: SIM115
    os.dup2(2, 1)
    with importing():
        from wave_code.acp.methods import serve
        from wave_code.headless.signals import Signals
    signals = Signals()
    signals.run(serve(options))
    return signals.received and 128 + signals.received
