"""What the tools that change a file share: planning a change, saving it and checking it."""

import os
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from msgspec import Struct

from wave_code.config.secrets import REDACTED
from wave_code.core.synonyms import ToolWithSynonyms
from wave_code.core.tool import Output, ToolContext
from wave_code.core.workspace import Workspace
from wave_code.permissions.decide import readable
from wave_code.protocol.access import Access, Writes
from wave_code.protocol.errors import ToolError
from wave_code.system.files import create_file, read_regular, write_atomically
from wave_code.tools.file_access import ALL_LINES, EDIT_LIMIT, Seen, Spans, size_of, sized, stamp

if TYPE_CHECKING:
    from wave_code.tools.document import Document

_COMMENT = r"(?m)^[ \t]*(?:#|//|\{?/\*|<!--|--|;|%|[\[(]?(?=\.\.\.|…))(.{1,120})$"
_ELISION = (
    r"(?i)\b(?:rest|remainder|remaining|other|existing|previous|original|everything else)\b.*"
    r"\b(?:unchanged|omitted|the same|as before|as is|goes here)\b"
    r"|(?:\.\.\.|…).*\b(?:rest of|existing|unchanged|omitted|same as before)\b"
    r"|\b(?:rest of|existing|unchanged|omitted)\b.*(?:\.\.\.|…)"
    r"|^\W*rest (?:of (?:the )?(?:code|file|class|function|implementation))\W*$"
    r"|(?:其余|其他|其它|剩余|原有|现有|以下|后续).{0,12}(?:不变|省略|略去|同上|同前)"
    r"|(?:\.\.\.|…).*(?:不变|省略|原有|现有)|此处省略|^\W*省略"
)


class Original(Struct, frozen=True):
    """A file as it is before a change, and what the model knows of it."""

    label: str
    document: "Document"
    seen: Seen | None  # None unless the model saw this very content
    is_stale: bool  # the model read an earlier content
    redact: Callable[[str], str]  # gives its text as the model sees it

    def require_read(self) -> Seen:
        """Raise `ToolError` unless the model has read the file as it is now."""
        if self.is_stale:
            raise _stale(self.label)
        if self.seen is None or not self.seen.was_read:
            raise ToolError(f"Read {self.label} before you change it.")
        return self.seen


class Revision(Struct, frozen=True):
    """A file's new content."""

    data: bytes
    view: str  # as `Document.view`
    summary: str  # a few words on the change
    unseen: Spans | None = None  # what the model does not know of it, if the tool can tell


class FileChange(Struct, frozen=True):
    """A change that is ready to be saved."""

    path: Path
    before: bytes | None  # None if there is no file yet
    original: Original
    revision: Revision
    diff: str
    report: str


# Given a saved file's path, its text before (None if it is new) and its text now, this returns
# what is newly wrong with it, or nothing. Language servers come in through it.
Diagnose = Callable[[Path, str | None, str, ToolContext], Awaitable[str]]


class NamesFile(Protocol):
    @property
    def file_path(self) -> str: ...


A = TypeVar("A", bound=NamesFile)


class ChangingTool(ToolWithSynonyms[A]):
    """A tool that changes one file, and reports the mistakes that the change brings in."""

    def __init__(self, diagnose: Diagnose | None = None) -> None:
        self._diagnose = diagnose

    @abstractmethod
    async def plan(self, args: A, workspace: Workspace, *, may_read: bool) -> FileChange:
        """Work out the change without touching anything. Raises `ToolError` to refuse it.

        Without `may_read`, the outcome must not depend on content that the model has not read.
        """

    def access(self, args: A, workspace: Workspace) -> Access:
        return Writes(workspace.resolve(args.file_path))

    async def preview(self, args: A, workspace: Workspace) -> str:
        try:
            return (await self.plan(args, workspace, may_read=True)).diff
        except ToolError:
            # No policy is at hand here, so the model gets a reason that quotes no unread file.
            return (await self.plan(args, workspace, may_read=False)).diff

    async def run(self, args: A, ctx: ToolContext) -> Output:
        may_read = readable(ctx.policy)(ctx.workspace.resolve(args.file_path))
        change = await self.plan(args, ctx.workspace, may_read=may_read)
        syntax_error = await _new_syntax_error(change)
        _save(change, ctx.workspace)
        _remember(change, ctx.workspace, is_broken=bool(syntax_error))
        original, view = change.original, change.revision.view
        lines, summary = [change.report], change.revision.summary
        if original.is_stale:
            lines.append("[Other parts of the file have changed since you read it.]")
        if view.count(REDACTED) > original.document.view.count(REDACTED):
            lines.append(
                f"[The file now has the literal text {REDACTED}, which only masks a secret. If the "
                "real value belongs there, copy it with a command, or tell the user.]"
            )
            summary += f", with {REDACTED} in it"
        if syntax_error:
            lines.append(f"[Saved, but {syntax_error}]")
            summary += ", with a syntax error"
        if self._diagnose and may_read:
            before = None if change.before is None else original.document.view
            lines.append(await self._diagnose(change.path, before, view, ctx))
        return Output("\n".join(filter(None, lines)), summary, change.diff)


async def plan_change(
    workspace: Workspace, path: Path, revise: Callable[[Original], Revision], verb: str, size: int
) -> FileChange:
    """Read the file and let `revise` change it. `size` is about how many bytes that adds."""
    from wave_code.protocol.diff import unified_diff
    from wave_code.tools.document import Document

    label, remembered = workspace.label(path), workspace.seen.get(path)

    def plan() -> FileChange:
        before = _contents(path)
        if before is not None and not os.access(path, os.W_OK):
            raise ToolError(f"{label} is read-only.")
        document = Document(before or b"", label)
        seen = remembered if isinstance(remembered, Seen) else None
        if not before:  # an empty file has nothing to see
            seen = Seen(stamp(b""))
        if seen and seen.stamp != stamp(before or b""):
            original = Original(label, document, None, seen.was_read, workspace.redact)
        else:
            original = Original(label, document, seen, False, workspace.redact)
        revision = revise(original)
        diff = unified_diff(None if before is None else document.view, revision.view, label)
        report = f"{'Created' if before is None else verb} {label}: {revision.summary}."
        if path.suffix == ".ipynb":
            from wave_code.tools.notebook import Notebook

            if Notebook.parse(document.view) and not Notebook.parse(revision.view):
                raise ToolError(f"{label} would no longer be a notebook. Change its cells instead.")
        return FileChange(path, before, original, revision, diff, report)

    return await sized(size + (size_of(path) or 0), plan)


async def _new_syntax_error(change: FileChange) -> str:
    """Return the revision's syntax error, unless the file had one before the model came to it."""
    from wave_code.tools.syntax_errors import syntax_error

    def find() -> str:
        original = change.original
        error = syntax_error(change.path, change.revision.view)
        if not error or not change.before or (original.seen and original.seen.is_broken):
            return error
        return "" if syntax_error(change.path, original.document.view) else error

    # Parsing a byte costs about as much as copying ten.
    return await sized(10 * len(change.revision.data), find)


def _save(change: FileChange, workspace: Workspace) -> None:
    """Write the file. This never runs in a thread, where it could outlast a cancelled call."""
    if _contents(change.path) != change.before:  # planning a large change takes a while
        raise _stale(change.original.label)
    if change.before is None:
        create_file(change.path, change.revision.data, workspace.umask)
    elif change.revision.data != change.before:
        write_atomically(change.path, change.revision.data)


def _remember(change: FileChange, workspace: Workspace, *, is_broken: bool) -> None:
    """Record what the model knows of the file now."""
    seen, unseen = change.original.seen, change.revision.unseen
    if unseen is None:  # its lines may have moved, so all or none
        unseen = () if seen and not seen.unseen else ALL_LINES
    workspace.seen[change.path] = Seen(
        stamp(change.revision.data),
        unseen=unseen,
        was_read=seen is not None and seen.was_read,
        read_in=seen.read_in if seen else "",
        is_broken=is_broken,
    )


def _contents(path: Path) -> bytes | None:
    try:
        return read_regular(path, EDIT_LIMIT)
    except FileNotFoundError:
        return None


def _stale(label: str) -> ToolError:
    return ToolError(f"{label} has changed since you read it. Read it again, and keep that change.")


def check_complete(old: str, new: str) -> None:
    """Refuse a new comment like `// ... rest unchanged` where lines are being lost."""
    if not old or not (comments := list(re.finditer(_COMMENT, new))):
        return
    had = {line.strip() for line in old.split("\n")}
    lost = had - {line.strip() for line in new.split("\n")} - {""}
    if len(lost) < (2 if len(new) < len(old) else 10):
        return
    for comment in comments:
        if (line := comment[0].strip()) not in had and re.search(_ELISION, comment[1]):
            raise ToolError(
                f"`{line}` would be saved in place of the lines that it stands for. Write them "
                "out, or Edit only what changes. If the comment is meant, add it in its own Edit."
            )
