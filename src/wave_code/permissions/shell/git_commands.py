"""Which git commands only look, and at what."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from wave_code.config.trust import untrusted_programs
from wave_code.permissions.policy import Policy
from wave_code.permissions.shell import table
from wave_code.permissions.shell.arguments import Arguments, parse_arguments
from wave_code.permissions.shell.parts import Effects, Files, GitHistory, Search, Word, line_of
from wave_code.system.paths import common_git_dir, repo_root

_PATCH = (
    "-p -u -U -c -L --cc --patch --unified --word-diff --color-words --word-diff-regex --binary"
    " --check -W --function-context"
)
_NO_PATCH = (
    "-s --no-patch --quiet --stat --numstat --shortstat --dirstat --summary --compact-summary --raw"
    " --name-only --name-status"
)
_LISTING = "-l --list --contains --no-contains --merged --no-merged --points-at -n"
_NO_PATHS = ("branch", "tag", "config", "remote get-url", "rev-parse", "for-each-ref", "describe")
_CHANGES_PATHS = ("rm", "mv", "restore", "checkout", "clean")
_EXPORTS = ("archive", "fast-export", "range-diff")  # they print files in forms of their own
_PLAIN_LOG = table.names("-p --patch -# -n --max-count --oneline --stat --format --pretty")
# Their values are apart from them, so they must be known in order to find the subcommand.
_OTHER_GLOBALS = " -c= --namespace= --config-env= --super-prefix= --attr-source= --directory= *"


def split_git(words: Sequence[Word]) -> Arguments:
    """Parse git's own options. The operands are the subcommand and all that follows it."""
    return parse_arguments(table.GIT_GLOBAL + _OTHER_GLOBALS, _undressed(words), in_order=True)


def _undressed(words: Sequence[Word]) -> Sequence[Word]:
    """Drop the leading `-c` settings that only change how the output looks."""
    at = 0
    while line_of(words[at : at + 1]) == "-c" and re.fullmatch(
        table.GIT_LOOKS, line_of(words[at + 1 : at + 2])
    ):
        at += 2
    return words[at:]


def untrusted_program(policy: Policy, folder: str) -> str:
    """Name a program that git would run in `folder` although the user has not trusted it."""
    if (top := repo_root(Path(folder))) is None:
        return ""
    # Trust covers the project's repository and its submodules, but no other that lies inside.
    own, store = common_git_dir(policy.project), common_git_dir(top)
    trusted = policy.git_programs if own and store and store.is_relative_to(own) else ()
    return next((it.description for it in untrusted_programs(top, policy.home, trusted)), "")


def git_effects(words: Sequence[Word], cwd: str | None) -> Effects:
    own = split_git(words)
    doubt = parse_arguments(table.GIT_GLOBAL, _undressed(words), in_order=True).doubt
    effects = Effects(doubt and f"git: {doubt}")
    folder = os.path.join("", *own.values("-C")) or "."
    places = [os.path.join(folder, path) for path in own.values("--git-dir --work-tree")]
    rest = own.operands
    if cwd is not None:
        effects.git_folder = os.path.realpath(os.path.join(cwd, folder))
    name = line_of(rest[:2]) if line_of(rest[:2]) in table.GIT else line_of(rest[:1])
    if name not in table.GIT or not rest[0].known:
        effects.suspect(f"git {name} is not known to be read-only")
        effects.targets += map(Word, [folder, *places])
        if name in _CHANGES_PATHS:
            paths = [word.text for word in rest[1:] if not word.text.startswith("-")]
            named = [Word(os.path.join(folder, path)) for path in paths]
            effects.targets += named
            if (
                name in ("rm", "mv") and Word("--cached") not in rest
            ):  # with all that a folder holds
                effects.writes += named[:-1] if name == "mv" else named
        elif name in _EXPORTS and (place := effects.git_folder):
            names = [it.text for it in parse_arguments("-o= *", rest[1:]).operands]
            paths = [it for it in names if os.path.lexists(os.path.join(place, it))]
            effects.history = GitHistory(place, tuple(paths), reaches_back=True, labelled=False)
        return effects

    options, arguments = f"{table.GIT[name]} --output=", rest[len(name.split()) :]
    # After a key of the configuration, even an option is its new value.
    given = parse_arguments(options, arguments, in_order=name == "config")
    effects.suspect(given.doubt and f"git {name}: {given.doubt}")
    effects.outputs += [Word(os.path.join(folder, path)) for path in given.values("--output")]
    effects.lists += map(Word, [folder, *places])
    before_dashes = given.operands[: given.after_dashes]
    # A revision that came out empty, or as several words, would change what `config` does.
    exposed = given.operands if name in ("config", "symbolic-ref", "reflog") else before_dashes
    if not all(word.known or (word.revision and name != "config") for word in exposed):
        effects.suspect("git has arguments that are not known")
    if not _only_lists(name, given):
        effects.suspect(f"git {name} changes something when it has these arguments")
    if cwd is None:
        effects.suspect("git runs in a folder that is not known")
        return effects
    here = os.path.realpath(os.path.join(cwd, folder))
    stores = [os.path.realpath(os.path.join(here, path)) for path in own.values("--git-dir")]
    if _in_bare_repository(here) or any(os.path.basename(path) != ".git" for path in stores):
        # Such a folder can arrive in a clone, with a config that names programs to run.
        effects.suspect("git would take its configuration from a folder that is not .git")
    top = repo_root(Path(stores[-1]).parent if stores else Path(here))
    if stores:
        effects.git_folder = os.path.dirname(stores[-1])
    if name == "apply":
        effects.reads += [replace(it, text=os.path.join(folder, it.text)) for it in given.operands]
    elif name not in _NO_PATHS:
        _paths(name, given, here, top, effects)
    if len(rest) == len(words) and ".git" not in Path(here).parts:
        effects.prints = _prints(name, given, top, here == str(top))
    return effects


def _only_lists(name: str, given: Arguments) -> bool:
    count = len(given.operands)
    match name:
        case "branch" | "tag":
            return not count or given.has(_LISTING)
        case "config":
            asks = given.has("-l --list --get --get-all --get-regexp")
            return (asks and count <= 1) or (count == 1 and "." in given.operands[0].text)
        case "remote" | "submodule":
            return not count
        case "apply":
            return given.has("--check --stat --numstat --summary")
        case "clean":
            return given.has("-n --dry-run")
        case "remote show":
            return given.has("-n")  # which keeps it off the network
        case "reflog":
            return not {"expire", "delete", "drop", "write"} & {w.text for w in given.operands}
        case "symbolic-ref":
            return count == 1
    return True


def _paths(name: str, given: Arguments, here: str, top: Path | None, effects: Effects) -> None:
    operands = [word for word in given.operands if not word.revision]
    # The first operand may be a pattern, or the type of an object.
    if (name == "grep" and not given.has("-e")) or (name == "cat-file" and not given.options):
        operands = operands[1:]
    shows = _shows_content(name, given)
    ranges = [Word(value.rpartition(":")[2]) for value in given.values("-L") if name != "blame"]
    pathspecs, objects, revisions = [], 0, set(given.operands[: given.after_dashes])
    for word in (*operands, *ranges):
        # Braces, as in `HEAD@{10:00}`, belong to a revision, and `:2:` names a stage of the index.
        plain = re.sub(r"[@^]\{[^}]*\}|^:[0-3](?=:)", "", word.text)
        _, colon, inside = plain.partition(":")
        if not word.known:
            (effects.reads if shows else effects.lists).append(word)
        elif word.text.startswith((":!", ":^", ":(", ":/")):
            pathspecs.append(word.text)
        else:
            path = os.path.join(here, word.text)
            (effects.reads if shows else effects.lists).append(Word(path))
            if given.after_dashes is None:
                is_path = os.path.lexists(path) or "*" in plain
            else:
                is_path = word not in revisions
            if is_path or word in ranges:
                pathspecs.append(word.text)
            if colon and top:
                base = here if inside.startswith(("./", "../")) else top
                effects.stored.append(os.path.join(base, inside))
                objects += not is_path
    if not shows or name == "blame":
        return
    if name == "diff" and (given.has("--no-index") or not top):
        effects.searches.append(Search(Files(tuple(os.path.join(here, p) for p in pathspecs))))
    elif not (name in ("show", "cat-file") and objects and objects == len(operands)):
        names_revision = len(pathspecs) < len(operands) or any(w.revision for w in given.operands)
        reaches_back = names_revision or name not in ("diff", "diff-files", "grep", "status")
        unlabelled = given.has("--output") or (name == "grep" and given.has("-h --heading"))
        hashes = tuple(w.text for w in operands if re.match(r"[0-9a-fA-F]{4,}($|\^)", w.text))
        effects.history = GitHistory(
            here,
            tuple(pathspecs),
            reaches_back,
            not unlabelled,
            hashes,
            _listing(name, given, pathspecs),
        )


def _listing(name: str, given: Arguments, pathspecs: Sequence[str]) -> tuple[str, ...]:
    """Return a command that compares the same revisions, if that is simple to tell."""
    revisions = [word for word in given.operands if word.text not in pathspecs]
    if not all(word.known and re.fullmatch(r"[\w@][\w@/.~^{}-]*", word.text) for word in revisions):
        return ()
    names = [word.text for word in revisions]
    if name == "diff" and not given.has("--merge-base"):
        return ("diff", "--cached", *names) if given.has("--cached --staged") else ("diff", *names)
    if name == "show" and not given.has(
        "--all --branches --tags --remotes -g --walk-reflogs -n -#"
    ):
        return "show", "-m", "--format=", *names
    if name == "log" and all(option in _PLAIN_LOG for option, _ in given.options):
        counts = [f"--max-count={count}" for count in given.values("-# -n --max-count")]
        return "log", "-m", "--format=", *counts, *names
    return ()


def _shows_content(name: str, given: Arguments) -> bool:
    match name:
        case "diff" | "show":
            return given.has(_PATCH) or not given.has(_NO_PATCH)
        case "diff-tree" | "diff-files" | "diff-index":
            return given.has(_PATCH)
        case "log" | "stash show" | "stash list" | "reflog" | "reflog show":
            return given.has(_PATCH)
        case "status":
            return given.has("-v")
        case "cat-file":
            return not given.has("-t -s -e")
    return name in ("blame", "grep")


def _prints(name: str, given: Arguments, top: Path | None, at_top: bool) -> Word | None:
    flags, names = {option for option, _ in given.options}, [w.text for w in given.operands]
    revision = Word("", False, revision=True)
    match name:
        case "rev-parse" if flags == {"--show-toplevel"} and not names and top:
            return Word(str(top))
        case "rev-parse" if flags <= {"--short", "--abbrev-ref"} and given.after_dashes is None:
            # It prints back whatever it does not understand.
            return revision if re.fullmatch(r"\w[\w/~^-]*", " ".join(names)) else None
        case "merge-base":
            return revision
        case "branch" if flags == {"--show-current"}:
            return revision
        case "describe" if flags <= {"--tags", "--abbrev", "--always"}:
            return revision
        case "diff" if at_top and flags - {"--cached", "--staged", "--diff-filter"} == {
            "--name-only"
        }:
            # Compared with a commit, a file may be named that git no longer tracks.
            tracked = not names and not flags & {"--cached", "--staged"}
            return Word("{}", False, Files((".",), links="files", tracked=tracked))
        case "ls-files" if flags <= {"-z"} and ".." not in "".join(names):
            if all(re.fullmatch(r"\*\.\w+", text) for text in names):
                return Word("{}", False, Files((".",), tuple(names), links="files", tracked=True))
            if all(text[:1].isalnum() for text in names):
                return Word("{}", False, Files((".",), links="files", tracked=True))
    return None


def _in_bare_repository(here: str) -> bool:
    for folder in (Path(here), *Path(here).parents):
        if os.path.exists(folder / ".git/HEAD") or os.path.isfile(folder / ".git"):
            return False
        if os.path.lexists(folder / "HEAD") and not os.path.isdir(folder / "HEAD"):
            return folder.name != ".git"
    return False
