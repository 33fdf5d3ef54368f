"""The Read tool."""

from pathlib import Path
from typing import Annotated, Any, TextIO

from msgspec import Meta, Struct
from msgspec.structs import replace

from wave_code.core.synonyms import FILE_PATH, ToolWithSynonyms
from wave_code.core.tool import Output, ToolContext
from wave_code.core.workspace import Workspace
from wave_code.protocol.access import Access, Reads
from wave_code.protocol.errors import ToolError
from wave_code.protocol.text import plural
from wave_code.store.conversation import text_tokens
from wave_code.system.files import read_regular
from wave_code.tools.file_access import (
    ALL_LINES,
    EDIT_LIMIT,
    Seen,
    Spans,
    locate,
    missing,
    numbered,
    open_text,
    overlap,
    shorten,
    size_of,
    sized,
    stamp,
    text_stream,
)

SIZE_LIMIT = 2_000_000_000  # bytes
BUDGET = 22_000  # tokens in one result, however large the model's window is
LINES = 2_000
WIDTH = 5_000  # characters of a line, unless few lines are asked for
_NOTES = 100  # tokens that are kept for what follows the lines
_BLOCK = 1 << 16
_WORTH_SPARING = 1_000  # characters of a result that would only be repeated


class ReadArgs(Struct, frozen=True):
    file_path: str
    offset: Annotated[int, Meta(description="First line, from 1")] = 1
    limit: Annotated[int, Meta(description="Lines; default 2000")] = LINES
    pages: Annotated[str, Meta(description="Of a PDF, as 1-5")] = ""


class Read(ToolWithSynonyms[ReadArgs]):
    name = "Read"
    description = (
        "Read a text file as numbered lines, or an image, PDF or notebook. "
        "For a large file, ask for the part you need. Read several files in one reply."
    )
    args_type = ReadArgs
    concurrent = True
    output_limit = None
    synonyms = {
        "file_path": ("notebook_path", *FILE_PATH),
        "offset": ("start_line", "line_start", "line_offset", "from_line", "start"),
        "limit": ("n_lines", "num_lines", "max_lines", "line_count"),
        "pages": ("page",),
    }

    def reword(self, arguments: dict[str, Any]) -> dict[str, Any]:
        arguments = super().reword(arguments)
        match arguments.get("view_range"):
            case [first, last] if "offset" not in arguments:
                del arguments["view_range"]
                arguments |= {"offset": first, "end_line": last}
        for name in ("end_line", "endLine", "line_end", "to_line", "end"):
            if name in arguments and "limit" not in arguments:
                first, last = str(arguments.get("offset") or 1), str(arguments[name])
                if first.isdecimal() and last.isdecimal() and int(last) >= int(first):
                    arguments["limit"] = int(last) - int(first) + 1
                if "limit" in arguments or last == "-1":  # which stands for the end of the file
                    del arguments[name]
        if isinstance(arguments.get("pages"), int):
            arguments["pages"] = str(arguments["pages"])
        return arguments

    def access(self, args: ReadArgs, workspace: Workspace) -> Access:
        return Reads(workspace.resolve(args.file_path))

    async def run(self, args: ReadArgs, ctx: ToolContext) -> Output:
        from wave_code.system import images

        workspace = ctx.workspace
        path = locate(workspace, args.file_path)
        if (size := size_of(path)) is None:
            raise missing(workspace, path)
        if args.offset < 0 or args.limit < 0:
            raise ToolError("offset and limit cannot be negative.")
        args = replace(args, offset=args.offset or 1, limit=args.limit or LINES)
        resolved = workspace.resolve(args.file_path)
        label, suffix = workspace.label(resolved), resolved.suffix.lower()
        tokens = max(min(BUDGET, ctx.result_tokens - _NOTES), _NOTES)
        notes = []
        if suffix == ".pdf":
            from wave_code.tools.read_documents import read_pdf

            output = await read_pdf(path, label, args.pages, tokens, workspace)
            if (args.offset, args.limit) != (1, LINES):
                notes.append("[A PDF takes pages, not offset or limit.]")
        elif suffix in images.SUFFIXES:
            image = await sized(size, lambda: images.load_image(path))
            output = Output(f"Image {label}", f"{size / 1000:,.0f} kB image", images=(image,))
        elif size > SIZE_LIMIT:
            raise ToolError(f"{label} is larger than {SIZE_LIMIT:,} bytes. Use Grep, or Bash.")
        else:
            output, seen = await sized(size, lambda: _read(path, label, size, args, tokens))
            output = _remember(workspace, path, output, seen)
        if args.pages and suffix != ".pdf":
            notes.append("[Only a PDF takes pages.]")
        if resolved.name != Path(args.file_path).name:
            notes.append(f"[Its name is spelt {resolved.name!a}.]")
        return replace(output, text="\n".join([output.text, *notes]))


def _remember(workspace: Workspace, path: Path, output: Output, seen: Seen | None) -> Output:
    """Add what was shown to what the model knows of the file, and spare it a mere repeat."""
    if seen is None:
        return output
    earlier = workspace.seen.get(path)
    seen = replace(seen, read_in=workspace.reply_id)
    if isinstance(earlier, Seen) and earlier.stamp == seen.stamp:
        unseen = overlap(earlier.unseen, seen.unseen)
        seen = replace(seen, unseen=unseen, is_broken=earlier.is_broken)
        if unseen == earlier.unseen:
            seen = replace(seen, read_in=earlier.read_in)
        if earlier.window == seen.window and len(output.text) > _WORTH_SPARING:
            seen = replace(seen, window=None)  # a model that asks once more gets the text
            output = Output("[Unchanged since your last Read of these lines.]", "unchanged")
    workspace.seen[path] = seen
    return output


def _read(
    path: Path, label: str, size: int, args: ReadArgs, tokens: int
) -> tuple[Output, Seen | None]:
    """Return a part of a text file or a notebook, and what that tells the model of the file."""
    # What is too large to edit needs no stamp, so it is never in memory all at once.
    data = read_regular(path, EDIT_LIMIT) if size <= EDIT_LIMIT else None
    window = (args.offset, args.limit)
    if data and path.suffix == ".ipynb":
        from wave_code.tools.notebook import Notebook
        from wave_code.tools.read_documents import read_cells

        if notebook := Notebook.parse(text_stream(data, label).read()):
            output, unseen = read_cells(notebook, args.offset, args.limit, tokens)
            return output, Seen(stamp(data), unseen, window=window)
    with open_text(path, label) if data is None else text_stream(data, label) as text:
        output, unseen = _window(text, args.offset, args.limit, tokens, count_all=data is not None)
    if text.encoding != "utf-8":
        output = replace(output, text=f"{output.text}\n[Read as {text.encoding}. Edits keep that.]")
    return output, None if data is None else Seen(stamp(data), unseen, window=window)


def _window(
    text: TextIO, offset: int, limit: int, tokens: int, *, count_all: bool
) -> tuple[Output, Spans]:
    """Return numbered lines that take about `tokens` at most, and the lines not shown whole."""
    width = max(WIDTH, 4 * tokens // limit)
    skipped = 0
    while skipped < offset - 1 and _line(text, _BLOCK):
        skipped += 1
    lines: list[str] = []
    unseen = [range(1, offset)]
    room, following = tokens, _line(text, width + 2)
    while following and len(lines) < limit:
        whole = following[:-2] if following.endswith("\r\n") else following.removesuffix("\n")
        line = shorten(whole, width)
        cost = text_tokens(line) + 3  # for its number, and for rounding
        if cost > room:
            if lines:
                break
            line = shorten(whole, len(line) * room // cost)
        if line != whole:
            unseen.append(range(offset + len(lines), offset + len(lines) + 1))
        lines.append(line)
        room -= cost
        following = _line(text, width + 2)
    if not lines and skipped:
        raise ToolError(f"offset {offset} is past the end: the file has {plural(skipped, 'line')}.")
    body = numbered(lines, offset) or "[The file is empty.]"
    if following:
        last = skipped + len(lines)
        total = f" of {last + 1 + _lines_left(text)}" if count_all else ""
        body += f"\n[Lines {offset}-{last}{total}. Continue with offset {last + 1}.]"
        unseen.append(range(last + 1, ALL_LINES[0].stop))
    return Output(body, plural(len(lines), "line")), tuple(span for span in unseen if span)


def _line(text: TextIO, width: int) -> str:
    """Return the start of the next line, and pass over the rest of it."""
    line = rest = text.readline(width)
    while rest and rest[-1] != "\n":
        rest = text.readline(_BLOCK)
    return line


def _lines_left(text: TextIO) -> int:
    lines, last = 0, "\n"
    while block := text.read(_BLOCK):
        lines += block.count("\n")
        last = block[-1]
    return lines if last == "\n" else lines + 1
