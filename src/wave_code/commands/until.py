"""`/until`: set, show or drop the command that must pass before the work is done."""

from msgspec.structs import replace

from wave_code.commands.file_changes import mark
from wave_code.core.session import Session
from wave_code.protocol.entries import Check
from wave_code.protocol.errors import SessionError
from wave_code.protocol.views import Text, View

ALLOW = "--allow-test-changes"


async def until(session: Session, arguments: str) -> View:
    unmet = session.check
    if not arguments:
        if unmet is None:
            return Text("No check is set. Set one as in: /until pytest -q")
        session.require_whole_check()
        shown = session.redact(unmet.command)
        return Text(f"The work is done when `{shown}` passes. /until off drops the check.")
    if session.activity:
        raise SessionError("The agent is running. Wait for it, or stop it first.")
    if arguments.lower() == "off":
        session.set_check(None)
        return Text("No check is set now.")
    command = arguments.removeprefix(ALLOW).strip() or (unmet.command if unmet else "")
    if not command:
        return Text(f"Usage: /until [{ALLOW}] <command>")
    check = await new_check(session, command)
    session.set_check(replace(check, allow_test_changes=arguments.startswith(ALLOW)))
    session.require_whole_check()
    return Text(f"After each turn Wave runs `{session.redact(command)}`, until it passes.")


async def new_check(session: Session, command: str) -> Check:
    """Return a check that starts now, or that continues the session's unmet one.

    If it started again, the tests as a failed run left them would count as the user's.
    """
    if unmet := session.check:
        check = replace(unmet, command=command, masked=unmet.masked and command == unmet.command)
    else:
        check = Check(command, baseline=await mark(session))
    await session.learn_secrets(command)
    return check
