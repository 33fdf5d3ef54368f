"""Decisions on the files that one part of a command would read or write."""

import os
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice

from msgspec.structs import replace

from wave_code.config.secret_files import holds_credential
from wave_code.config.secret_search import is_searched_whole
from wave_code.permissions import file_rules, scan
from wave_code.permissions.guarded import may_be_secret, within
from wave_code.permissions.policy import Decision, Policy
from wave_code.permissions.protected import Protection
from wave_code.permissions.shell.parts import Files, GitHistory, Part, Route, Search, Word

_MAX_CONTENTS = 200  # guarded files that are opened to see if a search could match in them
_STREAMS = ("-", "/dev/null", "/dev/stdin", "/dev/zero", "/dev/random", "/dev/urandom")


def locate(word: Word, cwd: str | None) -> str | None:
    if not word.known or (cwd is None and not os.path.isabs(word.text)):
        return None
    return os.path.join(cwd or "", word.text)


def zone_objections(policy: Policy, part: Part) -> Iterator[Decision]:
    """Yield an objection wherever a read-only command may look outside the safe zone."""
    effects = part.effects
    roots = [Word(root) for search in effects.searches for root in search.files.roots]
    opened = dict.fromkeys(_with_roots((*effects.reads, *roots)))
    for word in opened | dict.fromkeys(_with_roots(effects.lists)):
        if word.text in _STREAMS and word.known:
            continue
        if (path := locate(word, part.cwd)) is None:
            yield Decision("ask", f"Wave cannot tell which path {word.text} is", True)
        elif word not in opened and _is_link_to_file(policy, path):
            continue  # as in `ls -l .venv/bin/python`
        elif (
            found := file_rules.judge_read(policy, "Bash", path, content=False)
        ).verdict != "allow":
            yield found


def read_objections(policy: Policy, part: Part) -> Iterator[tuple[str, Decision]]:
    """Yield the secrets and ruled paths that the part would read, each with the decision on it."""
    effects, ruled = part.effects, file_rules.has_path_rules(policy, file_rules.READERS)
    if policy.mode == "bypassPermissions" and not ruled:
        return
    yield from named_objections(policy, part)
    searches = [Search(it.files, whole_lines=False) for it in effects.reads if it.files]
    for search in (*effects.searches, *searches):
        masked = search.whole_lines and effects.route < Route.ALTERED and not effects.doubt
        yield from islice(_searched(policy, search, part.cwd, masked), 3)
    if effects.history:
        yield from islice(_in_history(policy, effects.history, effects.route), 1)
    if ruled and any(not locate(word, part.cwd) and not word.files for word in effects.reads):
        yield (
            "",
            Decision("ask", "Wave cannot tell whether it reads a path that a rule covers", True),
        )


def named_objections(policy: Policy, part: Part) -> Iterator[tuple[str, Decision]]:
    """Yield those of `read_objections` whose paths the part spells out."""
    effects, ruled = part.effects, file_rules.has_path_rules(policy, file_rules.READERS)
    named = [(locate(word, part.cwd), True) for word in effects.reads if word.text not in _STREAMS]
    named += [(locate(word, part.cwd), False) for word in effects.lists if ruled]
    named += [(path, True) for path in (*effects.stored, *_mentioned(policy, part, ruled))]
    for path, content in named:
        if path and (
            found := file_rules.read_guard(policy, path, os.path.realpath(path), content=content)
        ):
            yield path, found


def write_objections(policy: Policy, part: Part) -> Iterator[Decision]:
    effects, ruled = part.effects, file_rules.has_path_rules(policy, file_rules.ANY_TOOL)
    targets = [locate(word, part.cwd) for word in (*effects.targets, *effects.outputs)]
    for word in effects.writes:
        targets.append(path := locate(word, part.cwd))
        if ruled and (word.files or (path and os.path.isdir(path))):
            try:
                targets += _met(
                    policy, word.files or Files((word.text,)), part.cwd, file_rules.ANY_TOOL
                )
            except scan.TooManyFiles:
                targets.append(None)
    if policy.fenced and effects.doubt and part.cwd and not effects.targets and not effects.writes:
        targets.append(part.cwd)
    if any(targets):
        protection = Protection(policy)
        for path in filter(None, targets):
            if found := file_rules.write_guard(policy, path, os.path.realpath(path), protection):
                yield found
    if ruled and None in targets:
        yield Decision("ask", "Wave cannot tell whether it changes a path that a rule covers")


def _is_link_to_file(policy: Policy, path: str) -> bool:
    if not os.path.islink(path) or os.path.isdir(path):
        return False
    return file_rules.in_zone(policy, os.path.realpath(os.path.dirname(path)))


def _with_roots(words: Iterable[Word]) -> Iterator[Word]:
    for word in words:
        yield from map(Word, word.files.roots) if word.files else [word]


def _mentioned(policy: Policy, part: Part, ruled: bool) -> Iterator[str]:
    for name in dict.fromkeys(part.effects.mentions):
        name = f"{policy.home}{name[1:]}" if name.startswith("~/") else name
        if ruled or may_be_secret(os.path.basename(name)) or name.startswith(".") or "/" in name:
            path = os.path.join(part.cwd or policy.root, name)
            # In `npm run build`, the last word is not the folder of that name.
            if os.path.exists(path) and ("/" in name or not os.path.isdir(path)):
                yield path


def _searched(
    policy: Policy, search: Search, cwd: str | None, masked: bool
) -> Iterator[tuple[str, Decision]]:
    """Yield the files that a search would open and that need a decision.

    If the output is `masked`, the project's secret files need no question.
    """
    roots = [os.path.realpath(os.path.join(cwd or "", root)) for root in search.files.roots]
    masked = masked and all(_values_are_learnt(policy, root) for root in roots)
    ruled = file_rules.has_path_rules(policy, file_rules.READERS)
    if masked and not ruled and search.files.links == "none":
        return
    opened = 0
    try:
        for path in _met(policy, search.files, cwd, file_rules.READERS):
            if os.path.islink(path):
                found: Decision | None = file_rules.judge_read(policy, "Bash", path)
            else:
                found = file_rules.read_guard(policy, path, path, content=not masked)
            if found is None or found.verdict == "allow":
                continue
            opened += 1
            if opened > _MAX_CONTENTS or scan.could_match(
                path, search.patterns, ignore_case=search.ignore_case
            ):
                hint = "the command could show some of it, so leave it out or use the Grep tool"
                yield path, replace(found, reason=f"{found.reason}: {hint}")
    except scan.TooManyFiles:
        reason = f"It searches more than {scan.MAX_ENTRIES:,} files, too many to check for secrets"
        yield "", Decision("ask", f"{reason}: narrow it or use the Grep tool", True)


def _values_are_learnt(policy: Policy, folder: str) -> bool:
    """Tell whether the secret files below the folder are among those that the filter knows."""
    private = any(within(str(it), folder) for it in (policy.home, policy.data))
    dotted = folder.startswith(f"{policy.home}{os.sep}.") or within(folder, policy.data)
    tops = (policy.project, *policy.added)
    known = any(within(folder, top) and is_searched_whole(top, policy.data) for top in tops)
    return known and not private and not dotted


def _met(policy: Policy, files: Files, cwd: str | None, tools: tuple[str, ...]) -> Iterator[str]:
    # A glob that the program may read differently must not narrow the search.
    include = [glob.lower() if _is_plain(glob) else "*" for glob in files.include] or ["*"]

    def passes(name: str, excluded: Sequence[str]) -> bool:
        left_out = any(_is_plain(glob) and fnmatchcase(name, glob) for glob in excluded)
        return not left_out and (files.hidden or not name.startswith("."))

    enters = partial(passes, excluded=files.exclude_folders)
    for root in filter(None, (locate(Word(root), cwd) for root in files.roots)):
        real = os.path.realpath(root)
        if not os.path.isdir(real):
            yield real
        tracked = _tracked(real) if files.tracked else None
        for path in scan.suspects(policy, real, tools, enters=enters, links=files.links):
            if tracked is not None and path not in tracked:
                continue
            name = os.path.basename(path)
            wanted = any(fnmatchcase(name.lower(), glob) for glob in include)
            if enters(name) if os.path.isdir(path) else wanted and passes(name, files.exclude):
                yield path


def _tracked(folder: str) -> set[str] | None:
    from wave_code.permissions.shell.git_history import files_shown

    return files_shown(GitHistory(folder, (), reaches_back=False, labelled=False))


def _in_history(
    policy: Policy, history: GitHistory, route: Route
) -> Iterator[tuple[str, Decision]]:
    """Find the guarded files that git could show in a form that `GitFilter` cannot drop."""
    is_filtered = history.labelled and route is Route.WHOLE
    if is_filtered and not history.hashes:
        return
    from wave_code.permissions.shell.git_history import files_shown, had_credential, names_a_file

    if names_a_file(history.folder, history.hashes):
        history = replace(history, pathspecs=(), listing=())
    elif is_filtered:
        return
    hint = "let git print to the screen as it is, and Wave leaves that file out"
    if (paths := files_shown(history)) is None:
        yield "", Decision("ask", f"Wave cannot tell if git would show a secret: {hint}", True)
        return
    ruled = file_rules.has_path_rules(policy, file_rules.READERS)
    guards = {
        path: replace(found, reason=f"{found.reason}, and git has it: {hint}", rules=())
        for path in sorted(it for it in paths if ruled or may_be_secret(os.path.basename(it)))
        if (found := file_rules.read_guard(policy, path, path))
    }
    # A committed `.env` often has only switches, but it may once have had more.
    for path, guard in guards.items():
        if file_rules.read_guard(policy, path, path, content=False) or holds_credential(path):
            yield path, guard
    if guards and had_credential(history, list(guards)):
        yield next(iter(guards.items()))


def _is_plain(glob: str) -> bool:
    return "\\" not in glob and "[" not in glob
