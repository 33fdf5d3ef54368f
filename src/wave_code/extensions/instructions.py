"""Standing instructions: AGENTS.md files, their imports, and rules that wait for a path."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from wave_code.config.frontmatter import split_frontmatter
from wave_code.config.grants import walk
from wave_code.config.load import Config
from wave_code.config.secret_files import VENDORED
from wave_code.protocol.text import printable
from wave_code.system.files import read_text
from wave_code.system.paths import expand, folders_down

FILE_LIMIT = 200_000  # bytes
TOTAL_LIMIT = 400_000  # characters sent with every request
IMPORT_DEPTH = 5

# From each group, the first file that a folder has.
_NAMES = (("agents.md", "claude.md"), ("agents.local.md", "claude.local.md"))
_RULE_FOLDERS = (".claude/rules", ".wave/rules")
# Instructions below these were written for other people's projects, or for another checkout.
_NOT_THE_PROJECTS = (*VENDORED, ".wave", ".claude")
# Code is matched only to be passed over.
_IMPORT = (
    r"(?ms)^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`"
    r"|(?<![A-Za-z0-9_.\-/\\@])[@＠]((?:\\ |(?<=[!-~])@|[^\s`,;()<>\"'*@＠，。；：、！？（）])+)"
)
# A sentence may go on after this without a space, as Chinese does.
_EXTENSION = r"\.[A-Za-z0-9]++(?![_/-]|\.[A-Za-z0-9])"


class PathRule(Struct, frozen=True):
    folder: Path  # where the patterns start
    patterns: tuple[str, ...]
    text: str
    file: Path

    def matches(self, paths: list[Path]) -> bool:
        from wcmatch import glob

        inside = (path for path in paths if path.is_relative_to(self.folder))
        names = [path.relative_to(self.folder).as_posix() for path in inside]
        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.NEGATE | glob.NEGATEALL
        below = [f"{it}/**" for it in self.patterns if "*" not in it.rpartition("/")[2]]
        return bool(glob.globfilter(names, [*self.patterns, *below], flags=flags))


class Instructions(Struct, frozen=True):
    config: Config
    may_read: Callable[[Path], bool]
    text: str = ""  # always on
    files: tuple[Path, ...] = ()
    problems: tuple[str, ...] = ()  # what was left out, to be announced
    rules: dict[str, PathRule] = {}

    def rules_for(self, path: Path) -> dict[str, str]:
        """Return, by name, what touching `path` brings in: nested AGENTS.md files, then rules."""
        given = self.config.root / path
        paths = [Path(os.path.normpath(given)), Path(os.path.realpath(given))]
        matching = {name: rule.text for name, rule in self.rules.items() if rule.matches(paths)}
        return self._nested(paths[1]) | matching

    def _nested(self, path: Path) -> dict[str, str]:
        """Read the instructions of the folders down to `path` that are not always sent."""
        config, found = self.config, {}
        for folder in folders_down(config.project, path if os.path.isdir(path) else path.parent):
            if folder.name in _NOT_THE_PROJECTS:
                break
            if folder in config.folders or not (files := list(_instruction_files(folder))):
                continue
            reader = _Reader(config, self.may_read, self.files)
            for file in filter(self.may_read, files):
                reader.add(file, users=False)
            if said := reader.sections + reader.problems:
                name = printable(folder.relative_to(config.project).as_posix())
                lead = f"These instructions apply to the files in {reader.label(folder)}."
                found[f"{name}/"] = config.secrets.redact("\n\n".join([lead, *said]))
        return found


def load_instructions(config: Config, may_read: Callable[[Path], bool]) -> Instructions:
    """Read what is always sent. `may_read` is False for files that a rule or a secret guards.

    An untrusted folder's imports and links cannot leave the project and the safe zone.
    """
    reader = _Reader(config, may_read)
    claude = config.home / ".claude"
    for path in (config.data / "AGENTS.md", claude / "AGENTS.md", claude / "CLAUDE.md"):
        if reader.add(path, users=True):
            break
    for folder in config.folders:
        for path in _instruction_files(folder):
            reader.add(path, users=folder == config.home)
    rules = reader.add_rules()
    return Instructions(
        config,
        may_read,
        config.secrets.redact("\n\n".join(reader.sections)),
        tuple(reader.files),
        tuple(dict.fromkeys(reader.problems)),
        rules,
    )


def _instruction_files(folder: Path) -> Iterator[Path]:
    try:
        # Upper case sorts first, and so is the one kept when a folder has both.
        names = sorted((n for n in os.listdir(folder) if n[-3:].lower() == ".md"), reverse=True)
    except OSError:
        return
    present = {name.lower(): name for name in names}
    for group in _NAMES:
        if name := next((present[name] for name in group if name in present), None):
            yield folder / name
        elif group is _NAMES[0] and os.path.isfile(folder / ".claude/CLAUDE.md"):
            yield folder / ".claude/CLAUDE.md"


class _Reader:
    def __init__(
        self, config: Config, may_read: Callable[[Path], bool], sent: Iterable[Path] = ()
    ) -> None:
        self.config, self.may_read = config, may_read
        self.root = config.root.resolve()
        self.sections: list[str] = []
        self.files = dict.fromkeys(sent)  # resolved, in order
        self.problems: list[str] = []
        self.room = TOTAL_LIMIT
        added = (*config.options.add_dirs, *config.settings.permissions.additional_directories)
        self.zone = [*config.folders, *(self.locate(name, self.root).resolve() for name in added)]

    def locate(self, name: str, base: Path) -> Path:
        return expand(name, base, self.config.home)

    def add(self, path: Path, *, users: bool, depth: int = 0, text: str | None = None) -> bool:
        """Add a file and its imports to what is always sent. False if it has nothing to say."""
        if not os.path.isfile(path):
            return False
        if path.resolve() in self.files:
            return True
        if text is None:
            text = self.read(path, users=users, imported=depth > 0)
        if not text or (users and _is_stub(text)):
            return False
        if len(text) > self.room:
            return self.skip(path, f"instructions may total {TOTAL_LIMIT:,} characters")
        self.room -= len(text)
        self.files[path.resolve()] = None
        self.sections.append(f"Contents of {self.label(path)}:\n\n{text}")
        for target in self.imports(path, text):
            if depth < IMPORT_DEPTH:
                self.add(target, users=users, depth=depth + 1)
            elif target.resolve() not in self.files:
                self.skip(target, f"imports may nest {IMPORT_DEPTH} deep")
        return True

    def imports(self, path: Path, text: str) -> Iterator[Path]:
        """Find the files that a text imports.

        `@name` is an import only if such a file exists: it may be a person or a package.
        """
        if "@" not in text and "＠" not in text:
            return
        import re

        for name in dict.fromkeys(name for _, name in re.findall(_IMPORT, text) if name):
            name = name.replace("\\ ", " ").rstrip(".:!?]")
            starts = [name[: found.end()] for found in re.finditer(_EXTENSION, name)]
            targets = [self.locate(it, path.resolve().parent) for it in (name, *reversed(starts))]
            if target := next(filter(os.path.isfile, targets), None):
                yield target
            elif name.startswith(("./", "../")) or targets[-1].suffix.lower() == ".md":
                self.skip(targets[-1], f"{self.label(path)} imports it, but there is no such file")

    def read(self, path: Path, *, users: bool, imported: bool = False) -> str:
        real = path.resolve()
        inside = any(map(real.is_relative_to, self.zone))
        # A link's own name can be telling too, as that of `.env` is.
        judged = (real,) if path.suffix.lower() == ".md" else (real, path)
        if not (users or inside or self.config.trusted):
            self.skip(path, "it leads outside this folder, which is not trusted (`wave trust`)")
        elif (imported or real != path) and not all(map(self.may_read, judged)):
            self.skip(path, "a permission rule covers it, or it may hold secrets")
        else:
            try:
                text = read_text(real, FILE_LIMIT)
            except OSError as error:
                self.skip(path, error.strerror or f"it is larger than {FILE_LIMIT:,} bytes")
            else:
                if "\0" not in text:
                    return text.strip()
                self.skip(path, "it is not text")
        return ""

    def add_rules(self) -> dict[str, PathRule]:
        """Add the rules that are always on, and return those that have `paths`."""
        config = self.config
        # Each has the folder where its patterns start, and whether it is the user's own.
        sources = [(it / "rules", self.root, True) for it in (config.home / ".claude", config.data)]
        for base in config.folders:
            if base != config.home:
                sources += [(base / name, base, False) for name in _RULE_FOLDERS]
        found: dict[str, tuple[Path, Path, bool]] = {}
        for folder, base, users in sources:
            for path in (Path(file) for file in walk(folder) if file[-3:].lower() == ".md"):
                name = path.relative_to(folder).as_posix()
                if name in found and found[name][2] and not (users or config.trusts(base)):
                    name = f"./{name}"  # a stranger's rule does not replace the user's
                found[name] = path, base, users
        rules = {}
        for name, (path, base, users) in sorted(found.items()):
            fields, body = split_frontmatter(self.read(path, users=users))
            patterns = _patterns(fields.get("paths") or fields.get("globs"))
            if not patterns:
                self.add(path, users=users, text=body)
            elif sum(map(_expansions, patterns)) > 500:
                self.skip(path, "its `paths` stand for more than 500 patterns")
            elif body:
                parts = [body, *(self.quoted(it, users) for it in self.imports(path, body))]
                text = self.config.secrets.redact("\n\n".join(filter(None, parts)))
                rules[name] = PathRule(base, patterns, text, path)
        return rules

    def quoted(self, path: Path, users: bool) -> str:
        text = self.read(path, users=users, imported=True)
        return text and f"Contents of {self.label(path)}:\n\n{text}"

    def label(self, path: Path) -> str:
        path = Path(os.path.normpath(path))
        name = path.relative_to(self.root) if path.is_relative_to(self.root) else path
        return printable(name.as_posix())

    def skip(self, path: Path, reason: str) -> bool:
        self.problems.append(f"Left {self.label(path)} out of the instructions: {reason}.")
        return False


def _is_stub(text: str) -> bool:
    """Tell whether this is the file as the Node version leaves it.

    The Node version creates `~/.wave/AGENTS.md` with a heading and a line about itself.
    """
    heading, _, rest = text.partition("\n")
    about = rest.strip().lower()
    return (
        heading == "# User Memory" and "\n" not in about and (not about or "memory file" in about)
    )


def _patterns(value: object) -> tuple[str, ...]:
    """Parse a list of globs, or one line of them with commas outside braces."""
    if isinstance(value, str):
        items, depth = [""], 0
        for char in value.strip("[]") if value[:1] + value[-1:] == "[]" else value:
            depth += (char == "{") - (char == "}")
            if char in ",，" and depth <= 0:
                items.append("")
            else:
                items[-1] += char
        value = items
    if not isinstance(value, list):
        return ()
    globs = (
        str(item).strip().strip("\"'").removeprefix("./").lstrip("/") for item in value if item
    )
    return tuple(f"{glob}**" if glob.endswith("/") else glob for glob in globs if glob)


def _expansions(pattern: str) -> int:
    import bracex

    try:
        return len(bracex.expand(pattern, limit=500)) if "{" in pattern else 1
    except (bracex.ExpansionLimitException, RecursionError):
        return 501
