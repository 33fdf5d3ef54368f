"""Searching file contents, with results in ripgrep's format and sorted by path.

Every search takes the same two steps. One pass of ripgrep over the tree finds the files that may
match (`sieve`). These are then decoded and matched (`matching`), until the result is full.
"""

import asyncio
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from wave_code.core.tool import Output, ToolContext
from wave_code.core.workspace import Workspace
from wave_code.permissions.decide import unreadable
from wave_code.protocol.errors import ToolError
from wave_code.protocol.text import between_words, one_line, plural
from wave_code.system.cancellation import cancel
from wave_code.system.ripgrep import (
    TIME_LIMIT,
    Listing,
    list_files,
    only_options,
    ripgrep,
    walk,
    walk_options,
)
from wave_code.tools.file_access import shorten
from wave_code.tools.search.decoded_search import Hits, Matcher, Piece
from wave_code.tools.search.grep import GrepArgs
from wave_code.tools.search.patterns import extension_options, select
from wave_code.tools.search.walking import (
    Skipped,
    prefix_of,
    real_target,
    skipped_note,
    withheld_note,
)

ROW_LIMIT = 100_000  # lines of one result
WIDTH = 500  # characters of a line
_BATCH = 4_000_000  # bytes that are matched at a time

# Other names for ripgrep's file types.
_TYPES = {
    "python": "py",
    "javascript": "js",
    "typescript": "ts",
    "golang": "go",
    "c++": "cpp",
    "shell": "sh",
    "bash": "sh",
    "powershell": "ps",
    "terraform": "tf",
    "yml": "yaml",
}
# What older versions of ripgrep leave out of them.
_NEWER_EXTENSIONS = {"py": ["*.pyi"], "js": ["*.mjs", "*.cjs"], "ts": ["*.mts", "*.cts"]}


async def search(args: GrepArgs, ctx: ToolContext) -> Output:
    if not args.pattern:
        raise ToolError("pattern is empty. To list files, use Glob.")
    return await _Search(args, ctx).run()


class _Search:
    def __init__(self, args: GrepArgs, ctx: ToolContext) -> None:
        self._args, self._policy, self._workspace = args, ctx.policy, ctx.workspace
        self._matcher = Matcher(
            args.pattern, ignore_case=args.ignore_case, multiline=args.multiline
        )
        self._target = real_target(ctx.workspace, ctx.workspace.resolve(args.path))
        self._single = self._target.is_file()
        self._folder = self._target.parent if self._single else self._target
        self._prefix = prefix_of(ctx.workspace, self._folder)
        self._wanted, self._unwanted = _globs(args.glob, self._folder, ctx.workspace)
        self._types: list[str] = []  # the globs that `type` stands for
        self._deadline = time.monotonic() + TIME_LIMIT
        self._start = max(args.offset, 0)
        self._end = self._start + min(
            args.head_limit if args.head_limit > 0 else ROW_LIMIT, ROW_LIMIT
        )
        self._counts: dict[str, int] = {}  # of matching lines, by name under the folder
        self._rows: list[str] = []  # in content mode, up to a little past the end of the result
        self._notes: list[str] = []

    async def run(self) -> Output:
        if self._single:  # a file that is asked for by name has been judged already
            return self._report(await self._match([self._target.name]))
        self._types = await _type_globs(self._args.type, self._folder, self._workspace.env)
        listing, withheld, candidates = await self._walk(ignored=False)
        if not listing.walked and not self._workspace.root.is_relative_to(self._folder):
            # A folder whose every file is ignored, such as .venv, was asked for by name.
            listing, withheld, candidates = await self._walk(ignored=True)
        names = listing.names
        if " " in self._args.glob:
            glob = await asyncio.to_thread(self._with_spaces_of_names, names)
            self._wanted, self._unwanted = _globs(glob, self._folder, self._workspace)
        unexamined = await self._match(self._select(sorted(set(candidates) - withheld)))
        no_files = False
        if not self._counts:
            self._notes += await asyncio.to_thread(self._describe_skipped, names)
            no_files = not await asyncio.to_thread(self._select, names)
        # They are counted by name alone. A count of those that match would betray their content.
        self._notes += withheld_note(len(self._select(withheld)))
        return self._report(unexamined, no_files=no_files)

    def _with_spaces_of_names(self, names: list[str]) -> str:
        """Return `glob` with the spaces escaped that belong to a name, as in `my docs/*.md`."""
        spaced = names if " " in str(self._folder) else [name for name in names if " " in name]

        def escaped(part: re.Match[str]) -> str:
            whole = re.sub(r"(?<!\\) ", r"\\ ", part[0].strip())
            wanted, unwanted = _globs(whole, self._folder, self._workspace)
            return whole if select(spaced, wanted + unwanted) else part[0]

        if not spaced:
            return self._args.glob
        return re.sub(r"(?:\{[^}]*\}|[^,])+", escaped, self._args.glob)

    async def _walk(self, *, ignored: bool) -> tuple[Listing, set[str], list[str]]:
        """Return all the files, those that may not be read, and those that may match."""
        folder, env = self._folder, self._workspace.env
        sifting = asyncio.create_task(self._sift(ignored=ignored))
        try:
            if ignored:
                listing = Listing(await walk(folder, env, ignored=True))
            else:
                listing = await list_files(folder, env)
            withheld = await asyncio.to_thread(unreadable, self._policy, folder, listing.names)
            candidates = await sifting
        finally:
            await cancel(sifting)
        if candidates is None:
            return listing, withheld, listing.names
        if listing.tracked:
            with only_options(listing.tracked) as options:
                found = await self._sift(ignored=False, options=options)
            candidates += set(listing.tracked).intersection(found or ())
        # A file may have appeared since the listing.
        return listing, withheld | unreadable(self._policy, folder, candidates), candidates

    async def _sift(self, *, ignored: bool, options: Sequence[str] = ()) -> list[str] | None:
        """Return the files that may match, or None if ripgrep does not accept the sieve."""
        arguments = [*walk_options(self._folder, ignored=ignored), *options]
        arguments += extension_options(self._types or self._wanted)
        arguments += ["--files-with-matches", *self._matcher.sieve_options(), "."]
        done = await ripgrep(arguments, self._folder, self._workspace.env)
        if done.timed_out:
            self._note_timeout()
        elif done.code not in (0, 1):
            if not done.stderr.startswith((b"./", b"rg: ./")):
                return None
            problems = one_line(done.stderr.decode(errors="replace"), 300)
            self._notes.append(f"[Some files could not be searched: {problems}]")
        return [name.removeprefix("./") for name in os.fsdecode(done.stdout).split("\0")[:-1]]

    def _select(self, names: Iterable[str]) -> list[str]:
        return select(select(names, self._types), self._wanted, self._unwanted)

    async def _match(self, candidates: list[str]) -> int:
        """Match files in order until the result is full. Return how many were not looked at."""
        pieces = self._pieces(candidates)
        while True:
            # Even an empty batch is matched, so that a bad pattern is always reported.
            batch, is_last = await asyncio.to_thread(_next_batch, pieces)
            try:
                hits = await self._matcher.find(batch, self._folder, self._workspace.env)
            except TimeoutError:
                self._note_timeout()
                return 0
            await asyncio.to_thread(self._keep, batch, hits)
            if is_last:
                return 0
            if self._is_full():
                return len(candidates) - candidates.index(batch[-1].name) - 1
            if time.monotonic() > self._deadline:
                self._note_timeout()
                return 0

    def _is_full(self) -> bool:
        rows = self._rows if self._args.mode == "content" else self._counts
        return len(rows) > self._end

    def _pieces(self, names: list[str]) -> Iterator[Piece]:
        for name in names:
            try:
                yield from self._matcher.pieces(self._folder, name)
            except (OSError, ToolError):  # it is binary, or it has gone since the walk
                if self._single:
                    raise

    def _keep(self, pieces: list[Piece], hits_by_piece: list[Hits]) -> None:
        for piece, hits in zip(pieces, hits_by_piece, strict=True):
            if not hits:
                continue
            self._counts[piece.name] = self._counts.get(piece.name, 0) + len(hits)
            if self._args.mode != "content":
                continue
            for row in self._content(piece, hits):
                if self._is_full():
                    break
                self._rows.append(row)

    def _content(self, piece: Piece, hits: Hits) -> Iterator[str]:
        if self._is_full():
            return
        before, after = self._args.context_lines
        lines = piece.data.split(b"\n", max(hits) + after + 1)[:-1]
        shown = -1  # the last line so far
        for hit in hits:
            first = max(hit - before, shown + 1)
            if (before or after) and self._rows and (shown < 0 or first > shown + 1):
                yield "--"
            for index in range(first, min(hit + after + 1, len(lines))):
                fields = [] if self._single else [self._prefix + piece.name]
                if self._args.numbers is not False:
                    fields.append(str(piece.first_line + index))
                fields.append(_excerpt(lines[index], hits.get(index, 0)))
                yield (":" if index in hits else "-").join(fields)
                shown = index

    def _describe_skipped(self, listed: list[str]) -> list[str]:
        skipped, lines = Skipped(self._folder, listed), []
        for kind, names in (("links", skipped.links), ("ignored", skipped.ignored)):
            folders = {name for name in names if name.endswith("/")}
            names = [*folders, *self._select(set(names) - folders)]
            shown = set(names) - unreadable(self._policy, self._folder, names)
            lines += skipped_note(
                f"Not searched unless given as path ({kind})", shown, self._prefix
            )
        return lines

    def _note_timeout(self) -> None:
        note = "[Incomplete: the search took too long. Narrow the path, or simplify the pattern.]"
        if note not in self._notes:
            self._notes.append(note)

    def _report(self, unexamined: int, *, no_files: bool = False) -> Output:
        mode, matches = self._args.mode, sum(self._counts.values())
        if mode == "content":
            rows = self._rows
        elif mode == "count":
            rows = [f"{self._prefix}{name}:{count}" for name, count in self._counts.items()]
        else:
            rows = [self._prefix + name for name in self._counts]

        summary = plural(len(self._counts), "file")
        if mode != "files_with_matches":
            summary = f"{plural(matches, 'match', 'matches')} in {summary}"
        total = summary
        if unexamined:
            total = f"{summary}, and {plural(unexamined, 'more file')} that may match"
            summary = f"at least {summary}"

        lines = rows[self._start : self._end]
        if self._is_full():
            lines.append(f"[Found {total}. Continue with offset {self._end}.]")
        elif rows and not lines:
            lines.append(f"No results after offset {self._start}.")
        elif no_files:
            lines.append("No file to search: check path, glob and type.")
        elif not rows:
            lines.append("No matches." if self._single else "No matches. Binary files are skipped.")
        return Output("\n".join([*lines, *self._notes]), summary)


def _next_batch(pieces: Iterator[Piece]) -> tuple[list[Piece], bool]:
    """Return the next pieces, and whether they are the last."""
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        if (size := size + len(piece.data)) >= _BATCH:
            return batch, False
    return batch, True


def _globs(text: str, folder: Path, workspace: Workspace) -> tuple[list[str], list[str]]:
    """Return the globs that include files and those that exclude them, both from `folder`."""
    # A glob may also start where a path does: at the root, or at the current directory.
    bases = (base for base in (workspace.root, workspace.cwd) if base in folder.parents)
    starts = [f"{path.as_posix()}/" for path in (folder, *map(folder.relative_to, bases))]
    wanted: list[str] = []
    unwanted: list[str] = []
    for glob in re.findall(r"(?:\{[^}]*\}|\\ |[^\s,])+", text):
        given = glob.removeprefix("!").replace("\\ ", " ")
        bare = given.removeprefix("./")
        if (start := next(filter(bare.startswith, starts), "")) or bare != given:
            bare = "/" + (bare.removeprefix(start) or "**")
        (unwanted if glob.startswith("!") else wanted).append(bare)
    return wanted, unwanted


async def _type_globs(names: str, folder: Path, env: Mapping[str, str]) -> list[str]:
    """Return the globs of the file types. A type that ripgrep does not know is an extension."""
    wanted = re.findall(r"[^\s,.*]+", names)
    if not wanted:
        return []
    listing = (await ripgrep(["--type-list"], folder, env)).stdout.decode()
    known = dict(re.findall(r"(?m)^(\S+): (.*\S)", listing))
    globs = []
    for name in wanted:
        kind = _TYPES.get(name.lower(), name.lower())
        globs += [f"*.{name}", *_NEWER_EXTENSIONS.get(kind, [])]
        if kind in known:
            globs += known[kind].split(", ")
    return globs


def _excerpt(line: bytes, match_start: int) -> str:
    """Return a line's text. A long one is cut so that its first match still shows."""
    text = line.decode().removesuffix("\r")
    if len(text) > WIDTH:
        start = len(line[:match_start].decode(errors="ignore"))
        if start > WIDTH // 2:
            return f"[...] {shorten(text[between_words(text, start - WIDTH // 5, -1) :], WIDTH)}"
    return shorten(text, WIDTH)
