"""`/export`: save the conversation as a file."""

import asyncio
import os
import time

from wave_code.core.session import Session
from wave_code.export import format_for, render, save_new
from wave_code.protocol.errors import UsageError
from wave_code.protocol.views import Text, View
from wave_code.system.paths import expand


async def export(session: Session, arguments: str) -> View:
    """Export the conversation.

    The argument is a file, a folder, or only a format: `md` or `html`.
    """
    if not session.conversation.context:
        return Text("There is nothing to export yet.")
    name, suffix = arguments.strip("\"'"), "html"
    if name.lower() in ("md", "html"):
        name, suffix = "", name.lower()
    path = expand(name, session.workspace.root, session.config.home)
    if path.is_dir():
        path /= f"wave-{session.id[:8]}-{time.strftime('%Y%m%d-%H%M%S')}.{suffix}"
    elif name.endswith(("/", os.sep)):
        raise UsageError(f"There is no folder {path}.")
    content = await asyncio.to_thread(render, session.log.path, format_for(path), session.redact)
    await asyncio.to_thread(save_new, path, content)
    return Text(f"Saved the conversation in {path}")
