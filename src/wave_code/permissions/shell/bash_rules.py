"""`Bash(...)` rules against one part of a command, and the rule to offer for it."""

import os
import re
from collections.abc import Iterator, Sequence

from wave_code.permissions.rules import Rule, matches_command, stray_character
from wave_code.permissions.shell import table
from wave_code.permissions.shell.git_commands import split_git
from wave_code.permissions.shell.parts import Part, Word, line_of

_MAX_WORDS = 200  # of a command that is found inside another's text
_MAX_OPTIONS = 12  # words before a subcommand
_TASK_RUNNERS = table.names("bundle conda npx pipenv pnpm poetry uv yarn")
_NEVER_OFFERED = (table.LAUNCHERS - _TASK_RUNNERS) | table.names(
    "apt apt-get chmod chown cmd.exe dd dnf ftp kill killall mkfs mv nc netcat pkill"
    " powershell.exe pwsh rm scp sftp shred telnet yum"
)
_WITH_SUBCOMMANDS = table.names(
    "bun bundle cargo conda deno docker docker-compose dotnet git go gradle ./gradlew mvn"
    " ./mvnw npm npx pip pip3 pipenv pnpm poetry ruff terraform uv yarn"
)
_WITH_GROUPS = {"aws", "gcloud", "gh", "kubectl"}
_CHECKERS = {"black", "eslint", "jest", "mypy", "prettier", "pyright", "pytest", "tsc", "vitest"}
# After one of these words, the next still says what is run.
_LEADS_ON = table.names("-m compose dlx exec pip run stash task tool workspace x")
_DESTRUCTIVE = table.names(
    "-d -D -f --delete --force --force-with-lease --hard apply checkout clean clear config"
    " container delete destroy down drop image network prune publish push rebase remove"
    " reset restore rm rmi system uninstall volume"
)


def is_harmless(variable: str) -> bool:
    return bool(re.fullmatch(table.PLAIN_VARIABLES, variable)) and (
        not variable.startswith("IFS=") or variable == "IFS="
    )


def is_risky(variable: str) -> bool:
    name = variable.partition("=")[0]
    return not is_harmless(variable) and bool(re.fullmatch(table.RISKY_VARIABLES, name))


def restricting_rule(rules: Sequence[Rule], part: Part) -> Rule | None:
    """Return the first deny or ask rule that covers any reading of the part."""
    if not rules:
        return None
    for spelling in _readings(part):
        for rule in rules:
            if rule.pattern and matches_command(rule.pattern, spelling):
                return rule
    return None


def undecidable_rule(rules: Sequence[Rule], part: Part) -> Rule | None:
    """Return a rule that an unknown word could make the part match, as in `git $(echo push)`."""
    at = next((at for at, word in enumerate(part.words) if not word.known), None)
    if at is None or part.words[at].files or part.words[at].revision:
        return None
    if at == 0 and not re.search(r"[$`)}]", os.path.basename(part.words[0].text)):
        return None  # `$VENV/bin/python` is Python
    starts = [f"{one} " for one in _spellings([word.text for word in part.words[:at]])] or [""]
    for rule in rules:
        literal = (rule.pattern or "").partition("*")[0].rstrip(" :")
        if any(literal.startswith(start) for start in starts):
            return rule
    return None


def allowing_rules(rules: Sequence[Rule], part: Part) -> list[Rule]:
    """Return the allow rules that cover the part, redirections aside."""
    spellings = [part.text, *part.wrappers]
    if part.words and " " not in part.words[0].text:
        spellings.append(line_of(part.words))
    if part.words and part.words[0].text == "git":
        own = split_git(part.words[1:])
        # `-c` can make any subcommand run a program of the caller's choice.
        if all(name in ("-C", "-P", "--no-pager") for name, _ in own.options):
            spellings.append(f"git {line_of(own.operands)}")
    written = [" ".join([*part.variables, one]).strip() for one in spellings]
    spellings = written if any(map(is_risky, part.variables)) else spellings + written
    return [
        rule
        for rule in rules
        if rule.pattern is None
        or any(_allows(rule.pattern, one, part.redirections) for one in spellings)
    ]


def _allows(pattern: str, command: str, redirections: str) -> bool:
    if ">" in pattern and redirections:
        pattern, command = re.sub("> *", ">", pattern), f"{command} {redirections}".strip()
        command = re.sub("> *", ">", command)
    # `git diff*` is about `git diff`, and not `git difftool`, which runs other programs.
    if (found := re.fullmatch(r"git ([a-z-]+)\*", pattern)) and found[1] in table.GIT:
        pattern = f"git {found[1]} *"
    return matches_command(pattern, command)


def _readings(part: Part) -> Iterator[str]:
    yield part.text
    yield from part.wrappers
    words = [word.text for word in part.words]
    yield " ".join([*part.variables, *words, part.redirections]).strip()
    yield from _spellings(words)
    launches = words and os.path.basename(words[0]) in table.LAUNCHERS and part.effects.doubt
    if part.opaque or launches or (words and not part.words[0].known):
        # With no tree to go by, a command may start at any word.
        text = re.sub(r"""\\\n|["'\\]""", "", f"{' '.join(words) or part.text}\n{part.input}")
        for piece in re.split(r"[\n;&|(){}`]", text):
            inner = piece.split()
            for at in range(len(inner)):
                yield from _spellings(inner[at : at + _MAX_WORDS])


def _spellings(words: list[str]) -> Iterator[str]:
    if not words:
        return
    yield " ".join(words)
    program = os.path.basename(words[0]).lower().removesuffix(".exe")
    if program != words[0]:
        yield " ".join([program, *words[1:]])
    if program == "git":
        yield f"git {line_of(split_git([Word(word) for word in words[1:]]).operands)}".strip()
    elif program in _WITH_SUBCOMMANDS | _WITH_GROUPS:  # as in `kubectl -n prod delete`
        for rest in _past_options(words[1:]):
            yield " ".join([program, *rest])
            for inner in _past_options(rest[1:]):  # as in `docker compose -f a.yml down`
                yield " ".join([program, rest[0], *inner])


def _past_options(words: list[str]) -> Iterator[list[str]]:
    """Yield the words from each place where a subcommand may start. An option may have a value."""
    for at, word in enumerate(words[:_MAX_OPTIONS]):
        if not word.startswith("-"):
            yield words[at:]
            if not (at and words[at - 1].startswith("-")):
                return


def rule_to_offer(part: Part) -> str | None:
    """Return what "always" would save: a prefix for a familiar tool, or else the exact command."""
    words = [word.text for word in part.words]
    if not words or not part.words[0].known or stray_character(part.text):
        return None
    # A variable that loads other code must be spelled out. Only this one is an everyday need.
    spelled = f"{' '.join(part.variables)} " if any(map(is_risky, part.variables)) else ""
    if spelled and not re.fullmatch(r"PYTHONPATH=[\w./:-]+ ", spelled):
        return None
    program = os.path.basename(words[0])
    if (
        program in _NEVER_OFFERED
        or part.effects.outputs
        or (program == "sed" and part.effects.writes)
    ):
        return None
    if (prefix := _prefix(part)) and not _DESTRUCTIVE.intersection(words):
        return f"Bash({spelled}{prefix} *)"
    # In a rule, a `*` of the command's own would match anything.
    exact = all(word.known for word in part.words) and not re.search(r"[*\n]", part.text)
    fed = part.input and table.is_interpreter(program)
    return f"Bash({spelled}{part.text})" if exact and not fed and len(part.text) <= 300 else None


def _prefix(part: Part) -> str:
    words = [word.text for word in part.words]
    if words[0] == "git":
        own = split_git(part.words[1:])
        if any(name != "-C" for name, _ in own.options) or line_of(own.operands[:1]) in table.GIT:
            return ""
        words = ["git", *(word.text for word in own.operands)]
    length = 1
    while length <= len(words):
        last, name = words[length - 1], os.path.basename(words[length - 1])
        if not re.fullmatch(r"[\w./@][\w./:@-]*|-m", last) or name in _NEVER_OFFERED:
            return ""
        if name in _CHECKERS:
            break
        leads_on = last in _LEADS_ON or last in _WITH_SUBCOMMANDS | _WITH_GROUPS
        if not (
            leads_on or table.is_interpreter(name) or (length == 2 and words[0] in _WITH_GROUPS)
        ):
            if length == 1:
                return ""
            break
        length += 1
    return " ".join(words[:length]) if length <= len(words) else ""
