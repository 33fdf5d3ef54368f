"""Bringing back deleted branches, tags, stashes, staged content and repositories.

This takes nothing from a repository. A branch that exists is never moved or deleted, so commits
that were dropped from one come back on a new branch.
"""

import asyncio
import os
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from wave_code.checkpoints.changes import CheckpointSpan
from wave_code.checkpoints.operations import Operation, can_resume, commits_of, kind_of, resume
from wave_code.checkpoints.repositories import (
    Repository,
    RepositoryChange,
    is_checkout,
    load_repository,
    pack_history,
    read_repository,
    taken_back,
)
from wave_code.checkpoints.snapshots import (
    SnapshotStore,
    Sparseness,
    SparsenessChanges,
    behind_link,
)
from wave_code.checkpoints.sparse import (
    mark_skipped_files,
    plan_sparseness,
    read_sparseness,
    set_sparseness,
)
from wave_code.checkpoints.staging import Entries, brings_back, plan_staging, stage
from wave_code.protocol.text import first_few, printable
from wave_code.system.files import write_atomically
from wave_code.system.git import Git, GitError
from wave_code.system.paths import common_git_dir

_NOTHING = Repository()
_PARTIAL_CLONE = r"^(remote\..*\.promisor|extensions\.partialclone)$"  # the settings of one


class Repair(Struct):
    """What a rewind adds to one repository, and what it leaves as it is."""

    checkout: Path
    recreate: Repository | None = None  # if its `.git` was deleted
    refs: dict[bytes, str] = {}
    stashes: dict[str, bytes] = {}  # the oldest first
    staged: Entries = {}
    operation: Operation = {}
    sparseness: tuple[Sparseness, Sparseness] | None = None  # as it is, and as it should be
    left: list[str] = []  # each is a sentence

    @property
    def additions(self) -> list[str]:
        """A phrase for each thing that comes back."""
        if self.recreate:
            phrases = ["the repository, with its branches, tags and stashes"]
        else:
            phrases = [f"{_describe(name)} at {commit[:7]}" for name, commit in self.refs.items()]
            phrases += [f"the stash {_text(message)}" for message in self.stashes.values()]
        if self.operation:
            phrases.append(f"the unfinished {kind_of(self.operation)}")
        if conflicts := {name for name, entry in self.staged.items() if entry.sides}:
            phrases.append(f"the conflicts in {_few(conflicts)}")
        if others := self.staged.keys() - conflicts:
            phrases.append(f"what was staged for {_few(others)}")
        if self.sparseness:
            phrases.append("the sparse-checkout patterns")
        return phrases


async def plan_repairs(
    store: SnapshotStore,
    env: Mapping[str, str],
    spans: Sequence[CheckpointSpan],
    left: Container[bytes],
    *,
    overwrite: bool = False,
) -> list[Repair]:
    """Return a repair for each repository that these spans changed. The files `left` stay."""
    repairs = []
    found = await asyncio.to_thread(repository_changes, store, spans, overwrite)
    for path, changes in found.items():
        repair = Repair(Path(os.fsdecode(path)))
        try:
            await _plan(store, repair, changes, left, env)
        except GitError as error:
            repair = Repair(repair.checkout, left=[f"It cannot be read: {error}"])
        if repair.additions or repair.left:
            repairs.append(repair)
    return repairs


def sparseness_changes(repairs: Sequence[Repair], project: Path) -> SparsenessChanges:
    """Return what `plan_undo` needs to know of these repairs."""
    return {
        os.fsencode(os.path.relpath(repair.checkout, project)): repair.sparseness
        for repair in repairs
        if repair.sparseness
    }


async def plan_undo(
    changes: SparsenessChanges, env: Mapping[str, str], project: Path
) -> list[Repair]:
    """Return the repairs that go with undoing the rewind that made these changes."""
    repairs = []
    for name, (before, after) in changes.items():
        if is_checkout(checkout := project / os.fsdecode(name)):
            now = await read_repository(checkout, env)
            if await read_sparseness(Git.for_user(checkout, env), now) == after:
                repairs.append(Repair(checkout, sparseness=(after, before)))
    return repairs


async def carry_out(store: SnapshotStore, env: Mapping[str, str], repair: Repair) -> None:
    """Add what the repair lists. Raises `GitError` or `OSError`."""
    checkout, old = repair.checkout, repair.recreate
    if not repair.additions:
        return
    git = Git.for_user(checkout, env).offline()
    is_new = old is not None and await _recreate(checkout, old, git)
    git = await git.without_filters()
    common = common_git_dir(checkout) or checkout
    present = await read_repository(checkout, env)
    wanted = {*repair.refs.values(), *repair.stashes, *commits_of(repair.operation)}
    wanted.update(blob for entry in repair.staged.values() for blob in entry.blobs)
    if is_new and old:
        wanted |= old.tips
    if wanted:
        lender = Git.for_store(store.path, store.path, env).borrowing(store.path / "objects")
        lender = lender.using(
            GIT_OBJECT_DIRECTORY=common / "objects", GIT_SHALLOW_FILE=common / "shallow"
        )
        pack = await pack_history(lender, wanted, present.tips, "--non-empty")
        if is_new and pack and await git("config", "--get-regexp", _PARTIAL_CLONE, codes=(0, 1)):
            # Without this mark, git takes the objects that the clone never had for damage.
            (common / "objects" / "pack" / f"pack-{pack}.promisor").touch()
    creations = (
        b"create %s %s\n" % (name, commit.encode())
        for name, commit in repair.refs.items()
        if name not in present.refs
    )
    await git("update-ref", "-m", "wave: rewind", "--stdin", stdin=b"".join(creations))
    for commit, message in repair.stashes.items():
        if commit not in present.stashes:
            await git("stash", "store", "--quiet", "--message", os.fsdecode(message), commit)
    if is_new and old:
        if b"HEAD" in old.refs:
            await git("update-ref", "--no-deref", "HEAD", old.refs[b"HEAD"])
        await git("read-tree", "HEAD", codes=(0, 128))  # it may have had no commit
    if repair.staged:
        await stage(git, repair.staged)
    resume(checkout, repair.operation)
    if repair.sparseness:
        await set_sparseness(git, *repair.sparseness)
    elif is_new and old and old.sparse_patterns:
        await mark_skipped_files(git)


def repository_changes(
    store: SnapshotStore, spans: Sequence[CheckpointSpan], overwrite: bool
) -> dict[bytes, list[RepositoryChange]]:
    def load(blob: str) -> Repository:
        return load_repository(store, blob) if blob else _NOTHING

    found: dict[bytes, list[RepositoryChange]] = {}
    for span in spans:
        for path, (old, new) in ({} if span.elsewhere else span.repositories).items():
            change = RepositoryChange(load(old), load(new), overwrite or span.is_certain)
            found.setdefault(path, []).append(change)
    return dict(sorted(found.items()))  # a submodule's history lies in its parent's `.git`


async def _plan(
    store: SnapshotStore,
    repair: Repair,
    changes: list[RepositoryChange],
    left: Container[bytes],
    env: Mapping[str, str],
) -> None:
    checkout, first, last = repair.checkout, changes[0].old, changes[-1]
    now = await read_repository(checkout, env) if is_checkout(checkout) else _NOTHING
    if now is _NOTHING:
        if last.new is not _NOTHING or first is _NOTHING:
            return  # the user deleted it, or the agent both made and deleted it
        if not last.allowed or not _can_recreate(checkout):
            repair.left.append("The repository is gone.")
            return
        repair.recreate = last.old
        if not last.old.link:
            repair.left.append("Its hooks and reflogs do not come back.")
    elif first is _NOTHING:
        repair.left.append("The repository is new, and its .git stays.")
    elif first.branch != now.branch:
        repair.left.append(f"It is on {_head(now)}, and was on {_head(first)}.")
    if _NOTHING not in (first, now) and first.config != now.config:
        repair.left.append("Its git settings changed.")
    if now is not _NOTHING and set(first.exclude.splitlines()) - set(now.exclude.splitlines()):
        repair.left.append("Its .git/info/exclude has lost rules.")
    dropped: dict[str, bytes] = {}
    for name in sorted({name for c in changes for name in (*c.old.refs, *c.new.refs)}):
        _plan_ref(repair, name, changes, now, dropped)
    _plan_stashes(repair, changes, now)
    git = Git.for_user(checkout, env).offline()
    for commit, name in dropped.items():
        rescue = b"refs/heads/rescued/%s-%s" % (name.split(b"/", 2)[-1], commit[:7].encode())
        if rescue in now.refs or commit in repair.refs.values():
            continue
        if now is _NOTHING or not await _is_reachable(git, commit):
            repair.refs[rescue] = commit
    if old := repair.recreate:
        head = {name: commit for name, commit in old.refs.items() if name == b"HEAD"}
        now = replace(old, refs=repair.refs | head, stashes=repair.stashes, staged={}, operation={})
    await _plan_index(store, repair, changes, now, left, env)


async def _plan_index(
    store: SnapshotStore,
    repair: Repair,
    changes: list[RepositoryChange],
    now: Repository,
    left: Container[bytes],
    env: Mapping[str, str],
) -> None:
    """Plan what is staged and what is checked out. `now` is the repository, once it exists."""
    git = Git.for_store(store.path, store.path, env)
    if not repair.recreate and (common := common_git_dir(repair.checkout)):
        git = git.borrowing(common / "objects")
    user_git, staging = Git.for_user(repair.checkout, env).offline(), None
    if then := _resumable(changes, now):
        staging = await plan_staging(git, user_git, changes, replace(now, operation=then.operation))
        # With part of its index or files missing, a merge would drop the other side's changes.
        paths = (os.fsencode(repair.checkout / os.fsdecode(name)) for name in then.staged)
        if brings_back(staging.entries, then, now) and not any(path in left for path in paths):
            repair.operation = then.operation
    if not (staging and repair.operation):
        staging = await plan_staging(git, user_git, changes, now)
    repair.left += _about_operations(changes, repair.operation or now.operation)
    repair.staged = staging.entries
    if staging.differing and changes[0].old is not _NOTHING:
        repair.left.append(f"What is staged has changed for {_few(staging.differing)}.")
    for commit, names in staging.rescues.items():
        branch = f"rescued/staged-{commit[:7]}"
        repair.refs[f"refs/heads/{branch}".encode()] = commit
        repair.left.append(f"What was staged for {_few(names)} is kept on the branch {branch}.")
    if states := await plan_sparseness(git, changes, now):
        first, present, target = states
        if target != present:
            repair.sparseness = present, target
        if target != first:
            repair.left.append("Its sparse-checkout patterns changed.")


def _resumable(changes: list[RepositoryChange], now: Repository) -> Repository | None:
    """Return the state before the agent ended an operation, if that can go on from here."""
    moves = [(c.old.operation, c.new.operation, c.allowed) for c in changes]
    if kind_of(now.operation) or not can_resume(target := taken_back(now.operation, moves)):
        return None
    then = next(change.old for change in changes if change.old.operation == target)
    return then if (then.branch, then.head) == (now.branch, now.head) else None


def _about_operations(changes: list[RepositoryChange], final: Operation) -> list[str]:
    """Return a sentence for an operation that stays ended, and for one that stays begun."""
    kinds = [(kind_of(c.old.operation), kind_of(c.new.operation)) for c in changes]
    moves, present = [(old, new) for old, new in kinds if old != new], kind_of(final)
    if not moves or (first := moves[0][0]) == present:
        return []
    sentences = [f"The {first} that was in progress has ended."] if first else []
    if present and present == moves[-1][1]:
        sentences.append(f"A {present} has begun, and is still in progress.")
    return sentences


def _plan_ref(
    repair: Repair,
    name: bytes,
    changes: list[RepositoryChange],
    now: Repository,
    dropped: dict[str, bytes],
) -> None:
    """Recreate a deleted ref as the user last had it, and note the commits that it lost."""
    moves = [c for c in changes if c.old.refs.get(name) != c.new.refs.get(name)]
    if not moves:
        return
    present = target = now.refs.get(name)
    for move in reversed(moves):
        if not move.allowed or target != move.new.refs.get(name):
            break
        target = move.old.refs.get(name)
    made = set()
    for move in moves:
        old = move.old.refs.get(name)
        if old and old not in made and move.allowed and not name.startswith(b"refs/tags/"):
            dropped.setdefault(old, name)
        made.add(move.new.refs.get(name))
    first = moves[0].old.refs.get(name)
    if name == b"HEAD":
        if repair.recreate and present is None:
            dropped.pop(repair.recreate.refs.get(name, ""), None)
        elif first and present and first != present:
            repair.left.append(f"HEAD is at {present[:7]}, and was at {first[:7]}.")
    elif present is None and target and not _clashes(name, now):
        repair.refs[name] = target
    elif present != first and not (first is None and moves[0].old is _NOTHING):
        repair.left.append(_sentence(name, first, present))


def _plan_stashes(repair: Repair, changes: list[RepositoryChange], now: Repository) -> None:
    made: set[str] = set()
    for change in changes:
        for commit, message in reversed(change.old.stashes.items()):
            if commit in change.new.stashes or commit in now.stashes or commit in made:
                continue
            if change.allowed:
                repair.stashes[commit] = message
            else:
                repair.left.append(f"The stash {_text(message)} ({commit[:7]}) is gone.")
        made |= change.new.stashes.keys() - change.old.stashes.keys()
    for commit, message in now.stashes.items():
        if commit in made:
            repair.left.append(f"The stash {_text(message)} is new.")


def _clashes(name: bytes, now: Repository) -> bool:
    """Tell whether an existing ref rules this one out, as `a` does `a/b`."""
    return any(name.startswith(o + b"/") or o.startswith(name + b"/") for o in now.refs)


async def _is_reachable(git: Git, commit: str) -> bool:
    holders = ("for-each-ref", "--count=1", f"--contains={commit}", "refs/heads", "refs/tags")
    if await git(*holders, codes=(0, 128, 129)):  # it fails if the commit is gone
        return True
    return await git.line("merge-base", "HEAD", commit, codes=(0, 1, 128)) == commit


def _can_recreate(checkout: Path) -> bool:
    return not behind_link(os.fsencode(checkout / ".git")) and not checkout.is_file()


async def _recreate(checkout: Path, old: Repository, git: Git) -> bool:
    """Put a `.git` back. Return False if only its link was gone, and the repository is intact."""
    checkout.mkdir(parents=True, exist_ok=True)
    folder = checkout / ".git"
    if old.link:
        target = checkout / os.fsdecode(old.link.removeprefix(b"gitdir:").strip())
        is_intact = (target / "HEAD").is_file()
        if (config := target / "config").is_file() and config.read_bytes() != old.config:
            # After `git mv`, this setting would make git work in the submodule's other folder.
            await git("config", "--file", str(config), "--unset", "core.worktree", codes=(0, 5))
        # A worktree that git has forgotten comes back as a repository of its own.
        if is_intact or target.parent.name != "worktrees":
            write_atomically(folder, old.link)
            folder = target
        if is_intact:
            return False
    (folder / "info").mkdir(parents=True, exist_ok=True)
    branch = f"--initial-branch={old.branch or 'main'}"
    await git("init", "--quiet", "--bare", "--template=", branch, str(folder))
    saved = {
        "config": old.config,
        "config.worktree": old.worktree_config,
        "shallow": old.shallow,
        "info/exclude": old.exclude,
        "info/sparse-checkout": old.sparse_patterns,
    }
    for name, content in saved.items():
        if content:
            write_atomically(folder / name, content)
    return True


def _sentence(name: bytes, first: str | None, present: str | None) -> str:
    subject = _describe(name).replace("the", "The", 1)
    if first and present:
        return f"{subject} is at {present[:7]}, and was at {first[:7]}."
    return f"{subject} is gone, and was at {first[:7]}." if first else f"{subject} is new."


def _describe(name: bytes) -> str:
    kind = "tag" if name.startswith(b"refs/tags/") else "branch"
    return f"the {kind} {_text(name.split(b'/', 2)[-1])}"


def _head(repository: Repository) -> str:
    return printable(repository.branch) or "a detached HEAD"


def _few(names: Iterable[bytes]) -> str:
    return first_few(sorted(map(_text, names)), 5)


def _text(name: bytes) -> str:
    return printable(name.decode(errors="backslashreplace"))
