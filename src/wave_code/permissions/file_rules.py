"""Decisions on reading and writing a path, by whichever tool."""

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path

from wave_code.permissions.guarded import secret_kind, within
from wave_code.permissions.policy import Anchor, Decision, Policy, by_rule
from wave_code.permissions.protected import Protection
from wave_code.permissions.rules import Rule, parse_rules, whole_tool

READERS = ("read", "grep", "glob", "lsp")
WRITERS = ("edit", "write", "notebookedit")
ANY_TOOL = READERS + WRITERS
# What a language server runs when it starts: the project's Python and its TypeScript.
_RUN_BY_SERVERS = (
    r"(?i)/(site-packages|pyvenv\.cfg|\.?venv/(?:bin|Scripts)"
    r"|(?:node_modules|sdks)/typescript)(?:/|$)"
)
_WORKTREES = os.path.join(os.sep, ".wave", "worktrees", "")

Matchers = tuple[tuple[Rule, Callable[[str], bool]], ...]


def judge_read(policy: Policy, tool: str, path: str, *, content: bool = True) -> Decision:
    """Decide on reading a path.

    Without `content`, only the name and such facts as the size would be seen.
    """
    real = os.path.realpath(path)
    if guard := read_guard(policy, path, real, content=content):
        return guard
    if in_zone(policy, real):
        return Decision("allow", "It reads inside the safe zone", True)
    if any(within(real, folder) for folder in policy.own_files):
        return Decision("allow", "It reads this session's own files", True)
    if rule := whole_tool(policy.allow, tool) or next(allowing(policy, ANY_TOOL, real), None):
        return by_rule("allow", rule, True)
    folder = real if os.path.isdir(real) else os.path.dirname(real)
    if within(str(policy.home), folder):  # never offer the whole of the home folder, or more
        rules = () if folder == real else (rule_for(policy, "Read", real),)
    else:
        rules = (rule_for(policy, "Read", folder, "/**"),)
    return Decision("ask", f"{real} is outside the safe zone", True, rules)


def read_guard(policy: Policy, path: str, real: str, *, content: bool = True) -> Decision | None:
    """Return what a deny rule, an ask rule or a secret has against reading the path."""
    if rule := restricting(policy, policy.deny, READERS, path, real):
        return by_rule("deny", rule, True, label(policy, path))
    if rule := restricting(policy, policy.ask, READERS, path, real):
        return by_rule("ask", rule, True, label(policy, path))
    if not content or policy.mode == "bypassPermissions":
        return None
    kind = secret_kind(policy, real) or (path != real and secret_kind(policy, path))
    # `Read(**)` is not meant for secrets: only a rule that spells out a name covers one.
    if not kind or any(_last_name(rule) for rule in allowing(policy, ANY_TOOL, real)):
        return None
    offer = (rule_for(policy, "Read", real),)
    return Decision("ask", f"{label(policy, path)} is {kind}, which may hold secrets", True, offer)


def judge_write(policy: Policy, tool: str, path: str) -> Decision:
    real = os.path.realpath(path)
    guard = write_guard(policy, path, real)
    if guard and guard.verdict == "deny":
        return guard
    if policy.plan_file and real == str(policy.plan_file):
        return Decision("allow", "It writes the plan")
    if policy.mode == "plan":
        allowed = f"only {policy.plan_file}" if policy.plan_file else "no file"
        return Decision("deny", f"Plan mode may write {allowed}")
    if guard:
        return guard
    # An edit's result, and even its failure, shows some of what the file holds.
    if os.path.exists(real) and (secret := read_guard(policy, path, real)):
        return Decision(secret.verdict, secret.reason)
    if is_notes(policy, real):
        return Decision("allow", "It writes the model's own notes")
    if rule := whole_tool(policy.allow, tool) or next(allowing(policy, WRITERS, real), None):
        return by_rule("allow", rule)
    if not in_zone(policy, real):
        return Decision("ask", f"{real} is outside the safe zone")
    if policy.mode == "acceptEdits":
        return Decision("allow", "acceptEdits mode allows edits inside the safe zone")
    return Decision("ask", f"It changes {label(policy, real)}", mode="acceptEdits")


def write_guard(
    policy: Policy, path: str, real: str, protection: Protection | None = None
) -> Decision | None:
    """Return what stands against writing the path, whatever broad rule or mode would allow it."""
    if rule := restricting(policy, policy.deny, ANY_TOOL, path, real):
        return by_rule("deny", rule, subject=label(policy, path))
    notes = is_notes(policy, real)
    fenced = policy.fenced and within(real, policy.fenced) and not within(real, policy.project)
    if fenced and not notes:
        where = f"this session works in the worktree {policy.project}"
        return Decision("deny", f"{real} is in the main checkout, and {where}")
    if rule := restricting(policy, policy.ask, ANY_TOOL, path, real):
        return by_rule("ask", rule, subject=label(policy, path))
    protection = protection or Protection(policy)
    name = protection.name_of(real) or protection.name_of(os.path.normpath(path))
    if not (name or policy.sandbox):  # the sandbox confines those servers
        name = _run_by_servers(policy, real) or _run_by_servers(policy, path)
    if notes or not name or any(name in rule.text for rule in allowing(policy, WRITERS, real)):
        return None
    return Decision("ask", f"{label(policy, path)} is protected: {name} controls what gets run")


def _run_by_servers(policy: Policy, path: str) -> str:
    found = re.search(_RUN_BY_SERVERS, "/" + label(policy, path).replace(os.sep, "/"))
    return found[1] if found else ""


def in_zone(policy: Policy, real: str) -> bool:
    return any(within(real, folder) for folder in policy.zone)


def is_notes(policy: Policy, real: str) -> bool:
    return any(within(real, folder) for folder in policy.writable)


def label(policy: Policy, path: str) -> str:
    path = os.path.normpath(path)
    return path.removeprefix(f"{policy.root}{os.sep}")


def rule_for(policy: Policy, tool: str, real: str, tail: str = "") -> str:
    """Return the rule that covers exactly this path, in the session and once it is saved."""
    name = (real if policy.above else label(policy, real)).replace(os.sep, "/")
    name = "".join(f"\\{char}" if char in "*?[]{}\\" else char for char in name)
    return f"{tool}({'' if os.path.isabs(name) else './'}{name}{tail})"


def restricting(
    policy: Policy, texts: tuple[str, ...], tools: tuple[str, ...], path: str, real: str
) -> Rule | None:
    """Return the first deny or ask rule that covers the path, as given or as it resolves."""
    for rule, covers in matchers(policy, texts, tools, True):
        if covers(real) or (path != real and covers(os.path.normpath(path))):
            return rule
    return None


def allowing(policy: Policy, tools: tuple[str, ...], real: str) -> Iterator[Rule]:
    found = matchers(policy, policy.allow, tools, False)
    return (rule for rule, covers in found if covers(real))


def has_path_rules(policy: Policy, tools: tuple[str, ...]) -> bool:
    return bool(matchers(policy, policy.deny + policy.ask, tools, True))


def matchers(
    policy: Policy, texts: tuple[str, ...], tools: tuple[str, ...], restricts: bool
) -> Matchers:
    """Return the path rules among `texts` that are about `tools`, each with its test of a path."""
    if not texts:
        return ()
    places = policy.root, policy.above, policy.main, policy.added, policy.home, policy.anchors
    return _matchers(texts, tools, restricts, *places)


@lru_cache(maxsize=256)
def _matchers(
    texts: tuple[str, ...],
    tools: tuple[str, ...],
    restricts: bool,
    root: Path,
    above: tuple[Path, ...],
    main: Path | None,
    added: tuple[Path, ...],
    home: Path,
    anchors: tuple[Anchor, ...],
) -> Matchers:
    rules = [rule for rule in parse_rules(texts) if rule.pattern and rule.tool in tools]
    if not rules:
        return ()
    from wave_code.permissions.globs import path_matcher

    policy = Policy(root=root, above=above, main=main, added=added, home=home, anchors=anchors)
    own_top, main_top = str(policy.project), str(main or policy.project)

    def matcher(rule: Rule, pattern: str) -> Callable[[str], bool]:
        covers = path_matcher(pattern, starts_of(policy, rule, restricts), home, restricts)
        # Such a rule is there to keep a worktree's session out of the main checkout.
        is_about_main = pattern.startswith(("/", "~")) and covers(main_top)
        if not restricts or is_about_main:
            return covers
        return partial(_covers_a_copy, covers, own_top, main_top)

    return tuple((rule, matcher(rule, rule.pattern)) for rule in rules if rule.pattern)


def starts_of(policy: Policy, rule: Rule, restricts: bool) -> tuple[Path, ...]:
    """Return the folders where a rule's relative path starts.

    A restriction that leads out of a worktree means what lies beside the main checkout too.
    """
    starts, top = policy.anchors_of(rule.text, restricts), policy.project
    if not (restricts and policy.main and rule.pattern and ".." in rule.pattern):
        return starts
    inside = (folder for folder in starts if folder.is_relative_to(top))
    leaving = (it for it in inside if not within(os.path.normpath(it / rule.pattern), top))
    return (*starts, *(policy.main / folder.relative_to(top) for folder in leaving))


def _covers_a_copy(covers: Callable[[str], bool], own: str, main: str, path: str) -> bool:
    """Tell whether a rule covers the path, or the same file in this checkout or the main one."""
    if covers(path):
        return True
    if own == main and _WORKTREES not in path:
        return False
    if within(own, path) or not (top := _checkout_of(path, own, main)):
        return False
    return any(covers(other + path[len(top) :]) for other in {own, main} - {top})


def _checkout_of(path: str, own: str, main: str) -> str:
    """Return the top of the session's checkout, the main one or a worktree, if one holds `path`."""
    if own != main and within(path, own):
        return own
    if path.startswith(top := main + _WORKTREES):
        for step in path[len(top) :].split(os.sep):  # a worktree's name may have slashes
            if os.path.exists(os.path.join(top := os.path.join(top, step), ".git")):
                return top
    return main if within(path, main) else ""


def _last_name(rule: Rule) -> str:
    return (rule.pattern or "").rpartition("/")[2].strip("*.")
