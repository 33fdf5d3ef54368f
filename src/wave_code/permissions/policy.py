"""The facts that a decision rests on."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from wave_code.permissions.rules import Rule
from wave_code.protocol.access import Mode, Verdict

STRICTEST_FIRST: tuple[Verdict, ...] = ("deny", "ask", "allow")


class Anchor(Struct, frozen=True):
    """A folder where the relative path of a rule starts."""

    rule: str
    restricts: bool  # it is a deny or an ask rule
    folder: Path


class Policy(Struct, frozen=True, kw_only=True):
    """Paths are absolute, with links resolved. Rules are as written."""

    mode: Mode = "default"
    root: Path  # the folder where the session runs
    above: tuple[Path, ...] = ()  # the project's folders above `root`, outermost first
    main: Path | None = None  # in a linked worktree, the top of the main checkout
    home: Path
    wave_home: Path | None = None  # None stands for ~/.wave
    added: tuple[Path, ...] = ()  # with `root`, the safe zone
    readable: tuple[Path, ...] = ()  # also readable: this session's output, loaded skills
    writable: tuple[Path, ...] = ()  # the model's own notes: its memory folder
    plan_file: Path | None = None  # the one file that plan mode may write
    fenced: Path | None = None  # in a worktree, the main checkout: only `project` is written
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    anchors: tuple[Anchor, ...] = ()  # for the rules of the project's files
    scripts: tuple[Path, ...] = ()  # the files that hooks and servers run
    git_configs: tuple[Path, ...] = ()  # the user's own configuration of git
    git_programs: tuple[str, ...] | None = ()  # digests of those that are trusted; None for all
    sandbox: bool = False
    sandbox_asks: bool = False  # an untrusted or borrowed file turned it on; it allows nothing
    sandbox_network: bool = False
    sandbox_variables: tuple[str, ...] = ()  # that commands get although they hold credentials

    @property
    def folders(self) -> tuple[Path, ...]:
        return (*self.above, self.root)

    @property
    def project(self) -> Path:
        return self.folders[0]

    @property
    def data(self) -> Path:
        return self.wave_home or self.home / ".wave"

    def anchors_of(self, rule: str, restricts: bool = True) -> tuple[Path, ...]:
        """Return the folders where the relative path of a rule starts."""
        own = [it.folder for it in self.anchors if (it.rule, it.restricts) == (rule, restricts)]
        if restricts:
            return (*(own or self.folders), *self.added)
        return tuple(own) or (self.root,)

    @property
    def zone(self) -> tuple[Path, ...]:
        return (self.root, *self.added)

    @property
    def own_files(self) -> tuple[Path, ...]:
        """What the session may read outside the zone."""
        return (*self.readable, *self.writable, *filter(None, [self.plan_file]))


class Decision(Struct, frozen=True):
    verdict: Verdict
    reason: str
    read_only: bool = False  # known to change no file
    rules: tuple[str, ...] = ()  # allow rules that could be saved, to stop it asking
    mode: Mode | None = None  # a mode to offer, in which it would not ask
    insists: bool = False  # it asks for the sake of a rule, so it does so in bypass mode too
    undoable: tuple[str, ...] = ()  # it is allowed only because rewind covers these paths
    unapproved: bool = False  # it is denied only because this mode does not ask


def by_rule(verdict: Verdict, rule: Rule, read_only: bool = False, subject: str = "It") -> Decision:
    verbs = {"allow": "is allowed by", "ask": "needs approval under", "deny": "is denied by"}
    reason = f"{subject} {verbs[verdict]} the rule {rule.text}"
    return Decision(verdict, reason, read_only, insists=verdict == "ask")


def strictest(decisions: Sequence[Decision]) -> Decision:
    """Combine the decisions on a call that does several things."""
    worst = min(decisions, key=lambda one: STRICTEST_FIRST.index(one.verdict))
    alike = [one for one in decisions if one.verdict == worst.verdict]
    reasons = list(dict.fromkeys(one.reason for one in alike))
    # An offer that left one of the questions open would not stop the asking.
    rules = [rule for one in alike for rule in one.rules] if all(d.rules for d in alike) else []
    if len(reasons) > 3:
        reasons[3:] = [f"And {len(reasons) - 3} more"]
    return Decision(
        worst.verdict,
        ". ".join(reasons),
        undoable=tuple(path for one in alike for path in one.undoable),
        read_only=all(one.read_only for one in decisions),
        rules=tuple(dict.fromkeys(rules)),
        mode=worst.mode if all(one.mode == worst.mode for one in alike) else None,
        insists=any(one.insists for one in alike),
    )
