"""The NotebookEdit tool."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from wave_code.core.synonyms import FILE_PATH
from wave_code.core.workspace import Workspace
from wave_code.protocol.errors import ToolError
from wave_code.tools.file_access import Spans, locate, missing, overlap, size_of
from wave_code.tools.file_change import (
    ChangingTool,
    FileChange,
    Original,
    Revision,
    check_complete,
    plan_change,
)


class NotebookEditArgs(Struct, frozen=True):
    file_path: str
    cell: Annotated[int, Meta(description="Its number in Read; insert goes after it, 0 on top")]
    edit_mode: Literal["replace", "insert", "delete"] = "replace"
    new_source: str | None = None
    cell_type: Literal["code", "markdown", "raw"] | None = None


class NotebookEdit(ChangingTool[NotebookEditArgs]):
    name = "NotebookEdit"
    description = (
        "Replace, insert or delete a cell of a Jupyter notebook that you have Read. "
        "Change later cells first, since numbers shift. To change part of a cell, use Edit."
    )
    args_type = NotebookEditArgs
    deferred = True
    synonyms = {"file_path": ("notebook_path", *FILE_PATH), "new_source": ("source", "content")}

    def parse(self, arguments: dict[str, Any]) -> NotebookEditArgs:
        """Parse the arguments.

        The form of an Edit is accepted too, since a hook for Edit sees that form.
        """
        if arguments.get("old_string") == "":
            source = arguments.get("new_string")
            arguments = arguments | {"old_string": None, "new_string": None, "new_source": source}
        return super().parse(arguments)

    async def plan(
        self, args: NotebookEditArgs, workspace: Workspace, *, may_read: bool
    ) -> FileChange:
        if args.new_source is None and args.edit_mode != "delete":
            raise ToolError(f"To {args.edit_mode} a cell, give new_source.")
        path = locate(workspace, args.file_path)
        if size_of(path) is None:
            raise missing(workspace, path)
        return await plan_change(
            workspace, path, lambda original: _revise(original, args), "Edited", 0
        )


def _revise(original: Original, args: NotebookEditArgs) -> Revision:
    from wave_code.tools.notebook import Notebook

    unseen = original.require_read().unseen
    if not (notebook := Notebook.parse(original.document.view)):
        raise ToolError(f"{original.label} is not a notebook in format 4. Use Edit on its text.")
    number, source = args.cell, args.new_source or ""
    if any(number in span for span in unseen):
        raise ToolError(
            f"Read cell {number} of {original.label} first: you have not seen it under that number."
        )
    if args.edit_mode == "insert":
        notebook.insert(number, args.cell_type or "code", source)
        unseen = _renumbered(unseen, number, range(number + 2, len(notebook.sources()) + 1))
        summary = f"inserted cell {number + 1}, and later cells are renumbered"
    elif args.edit_mode == "delete":
        notebook.delete(number)
        unseen = _renumbered(unseen, number - 1, range(number, len(notebook.sources()) + 1))
        summary = f"deleted cell {number}, and later cells are renumbered"
    else:
        check_complete(notebook.show(number).source, source)
        notebook.set_source(number, source)
        if args.cell_type:
            notebook.set_kind(number, args.cell_type)
        summary = f"replaced cell {number}"
    text = notebook.text()
    return Revision(original.document.rewrite(text), text, summary, unseen)


def _renumbered(unseen: Spans, last_unmoved: int, moved: range) -> Spans:
    """Count the cells that moved as unseen, since the model's next call may use an old number."""
    return overlap(unseen, (range(1, last_unmoved + 1),)) + ((moved,) if moved else ())
