"""The Write tool."""

import os

from msgspec import Struct

from wave_code.config.secrets import REDACTED
from wave_code.config.unmasking import unmask
from wave_code.core.synonyms import FILE_PATH
from wave_code.core.workspace import Workspace
from wave_code.protocol.errors import ToolError
from wave_code.protocol.text import plural
from wave_code.tools.file_access import locate
from wave_code.tools.file_change import (
    ChangingTool,
    FileChange,
    Original,
    Revision,
    check_complete,
    plan_change,
)


class WriteArgs(Struct, frozen=True):
    file_path: str
    content: str


class Write(ChangingTool[WriteArgs]):
    name = "Write"
    description = (
        "Create a file and its folders, or replace a file that you have Read in full. "
        "Give the complete content, with no placeholders. To change part of a file, use Edit."
    )
    args_type = WriteArgs
    synonyms = {"file_path": FILE_PATH, "content": ("contents", "text", "file_text")}

    async def plan(self, args: WriteArgs, workspace: Workspace, *, may_read: bool) -> FileChange:
        name, content = args.file_path, args.content
        if name.endswith(("/", os.sep)):
            raise ToolError(f"{name} names a directory. Give the path of a file.")
        path = locate(workspace, name)

        def rewrite(original: Original) -> Revision:
            if workspace.reply_id and original.require_read().read_in == workspace.reply_id:
                raise ToolError(
                    f"You wrote this before you saw the Read of {original.label} in the same "
                    "reply. Look at what the file has, and Write again if you still want to."
                )
            return _rewrite(original, content)

        return await plan_change(workspace, path, rewrite, "Wrote", len(content))


def _rewrite(original: Original, content: str) -> Revision:
    document, label = original.document, original.label
    if unseen := original.require_read().unseen:
        raise ToolError(
            f"You have not seen all of {label}, and Write would replace the rest too. "
            f"Read it from offset {unseen[0].start} (a cut line needs limit 1), or use Edit."
        )
    if REDACTED in content:
        content = unmask(content, document.view, original.redact(document.view))
    view = content.removeprefix("\ufeff").replace("\r\n", "\n")
    if document.view and view.count(REDACTED) > document.view.count(REDACTED):
        raise ToolError(
            f"{REDACTED} stands for a secret that is hidden from you, and this would save it "
            f"over the real value. Use Edit on the other parts of {label}."
        )
    check_complete(document.view, view)
    lines = view.count("\n")
    if view and not view.endswith("\n"):
        lines += 1
    return Revision(document.rewrite(content), view, plural(lines, "line"))
