"""Finding files by name, for the Glob tool."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from wave_code.core.tool import Output, ToolContext
from wave_code.permissions.decide import readable, unreadable
from wave_code.permissions.policy import Policy
from wave_code.protocol.errors import ToolError
from wave_code.protocol.text import plural
from wave_code.system.ripgrep import list_files, walk
from wave_code.tools.search.patterns import extension_options, select
from wave_code.tools.search.walking import (
    Skipped,
    prefix_of,
    real_target,
    skipped_note,
    withheld_note,
)

_IGNORED = "These match, but git ignores them"


async def find_files(path: Path, pattern: str, limit: int, ctx: ToolContext) -> Output:
    """List the files under `path` that match, newest first."""
    workspace = ctx.workspace
    folder = real_target(workspace, path)
    if not folder.is_dir():
        raise ToolError(f"{workspace.label(path)} is not a directory.")
    listing = await list_files(folder, workspace.env)
    names = listing.names
    if not listing.walked and not workspace.root.is_relative_to(folder):
        # A folder whose every file is ignored, such as .venv, was asked for by name.
        names = await walk(folder, workspace.env, ignored=True)
    skipped = await asyncio.to_thread(Skipped, folder, names)
    links, beside = skipped.links, [name for name in skipped.ignored if not name.endswith("/")]
    found, withheld = await asyncio.to_thread(_matching, folder, names, links, pattern, ctx.policy)

    prefix = prefix_of(workspace, folder)
    lines = [prefix + name for name in found[: limit if limit > 0 else None]]
    if len(lines) < len(found):
        lines.append(f"[The newest {len(lines):,} of {len(found):,}. Narrow it, or raise limit.]")
    if not found:
        lines.append("No files match.")
    if not (found or withheld):
        options = extension_options([pattern])
        names = await walk(folder, workspace.env, ignored=True, options=options)
        ignored, withheld = await asyncio.to_thread(
            _matching, folder, names, [], pattern, ctx.policy
        )
        lines += skipped_note(_IGNORED, ignored, prefix)
        linked_folders = [name for name in links if name.endswith("/")]
        lines += skipped_note("Not searched unless given as path (links)", linked_folders, prefix)
    elif beside:  # or `logs/*` would seem to hold nothing but its .gitkeep
        ignored, _ = await asyncio.to_thread(_matching, folder, beside, [], pattern, ctx.policy)
        lines += skipped_note(_IGNORED, ignored, prefix)
    return Output("\n".join([*lines, *withheld_note(withheld)]), plural(len(found), "file"))


def _matching(
    folder: Path, files: list[str], links: list[str], pattern: str, policy: Policy
) -> tuple[list[str], int]:
    """Return the matching files, newest first, and the number of others that may not be read."""
    files = select(files, [pattern])
    links = [name for name in select(links, [pattern]) if (folder / name).is_file()]
    may_read = readable(policy)
    withheld = unreadable(policy, folder, files)
    withheld |= {name for name in links if not may_read(folder / name)}
    start = os.path.join(folder, "")
    dated = []
    for name in (*files, *links):
        if name not in withheld:
            with suppress(OSError):  # it has gone since it was listed
                dated.append((-os.stat(start + name).st_mtime, name))
    return [name for _, name in sorted(dated)], len(withheld)
