"""Finds the files that a configured command runs, such as the script of a hook."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_SUFFIXES = (
    *(".sh", ".bash", ".zsh", ".fish", ".ps1", ".bat", ".cmd", ".exe", ".py", ".rb", ".pl", ".php"),
    *(".js", ".mjs", ".cjs", ".ts", ".mts", ".lua", ".go", ".jar", ".awk", ".jq", ".mk"),
)
_INTERPRETER = r"\.|source|(ba|da|z)?sh|python[\d.]*|node|ruby|perl"
# These run what a file in their folder says, without naming it.
_TASK_FILES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "pre-commit": (".pre-commit-config.yaml",),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), ("package.json",)),
}
# With these options, one of those tools or uv works in another folder.
_FOLDER_OPTIONS = ("-C", "--directory", "--dir", "--prefix", "--cwd", "-w", "--workspace")
_WORD = r"""(?:"[^"]*"|'[^']*'|\\.|[^\s;&|<>(`"'\\])+|>"""
_COMPUTED_START = r".*(?:\$\w+|[})])/"  # as in `$CLAUDE_PROJECT_DIR/` or `$(pwd)/`


def scripts_in(line: str, folder: Path, others: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield the files that `line` may run when it starts in `folder`. They need not exist.

    A path that starts with a variable is looked for in `folder` and in each of `others`.
    """
    folders, previous, tool = [folder], "", ""
    for word in _words(line):
        name = re.sub(_COMPUTED_START, "", word.rpartition("=")[2]).rstrip(")")
        bases = [*folders, *others] if "$" in word else folders
        option = word.partition("=")[0] if "=" in word else previous
        if tool and option in _FOLDER_OPTIONS and os.path.isdir(folder / name):
            folders.append(inner := Path(os.path.normpath(folder / name)))
            yield from (inner / file for file in _TASK_FILES.get(tool, ()))
        elif previous == "cd":
            folders.append(folder / name)
        elif previous != ">" and not re.search(r"[$*\0\n]|://", name):
            for file in _files_for(name, previous):
                # A word such as `origin/main` or `build/out` is a program only if it exists.
                is_vague = "/" in file and "." not in file and "$" not in word
                for path in (os.path.normpath(base / file) for base in bases):
                    if os.path.isfile(path) or not (is_vague or os.path.isdir(path)):
                        yield Path(path)
        previous, tool = word, word if word in (*_TASK_FILES, "uv") else tool


def _words(line: str) -> Iterator[str]:
    previous = ""
    for written in re.findall(_WORD, line):
        word = re.sub(r"""["']|\\(?= )""", "", written).replace("\\", "/")
        yield word
        if re.fullmatch(r"-\w*c|eval", previous) or "$(" in word:  # it holds a command
            yield from re.findall(r"[^\s;&|<>(`]+|>", word)
        previous = word


def _files_for(name: str, previous: str) -> Sequence[str]:
    if name.startswith("-") or name.endswith("/"):
        return ()
    if previous == "-m":
        module = name.replace(".", "/")
        return f"{module}.py", f"{module}/__main__.py"
    suffix = os.path.splitext(name)[1].lower()
    is_program = "/" in name and not suffix
    if is_program or suffix in _SUFFIXES or re.fullmatch(_INTERPRETER, os.path.basename(previous)):
        return (name,)
    return _TASK_FILES.get(name, ())
