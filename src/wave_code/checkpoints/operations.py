"""A merge, rebase or other operation that git has begun and not finished.

Git keeps its state in small files, which neither the index nor the branches show.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from wave_code.system.files import write_atomically
from wave_code.system.paths import git_dir

Operation = dict[str, bytes]  # the content of each file, by its path in `.git`

_KINDS = {
    "rebase-merge/msgnum": "rebase",
    "rebase-apply/rebasing": "rebase",
    "rebase-apply/applying": "git am",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_START": "bisect",
}
_HEADS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_SEQUENCE = ("sequencer/head", "sequencer/todo", "sequencer/opts", "sequencer/abort-safety")
# These are the whole state of a merge, a cherry-pick or a revert.
_RESUMABLE = (*_HEADS, *_SEQUENCE, "MERGE_MODE", "MERGE_MSG")
_AUTOSTASHES = ("rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH")
_FILES = sorted({*_KINDS, *_RESUMABLE, *_AUTOSTASHES, "rebase-apply/next"})


def read_operation(checkout: Path) -> Operation:
    own, found = git_dir(checkout) or checkout, {}
    with suppress(OSError):
        present = set(os.listdir(own))
        for name in _FILES:
            if name.partition("/")[0] in present:
                with suppress(OSError):
                    found[name] = (own / name).read_bytes()
    # A squash leaves only a message, and has no step that its conflicts belong to.
    return {} if found.keys() == {"MERGE_MSG"} else found


def kind_of(operation: Operation) -> str:
    """Return a name such as `merge`, or nothing if no operation is in progress."""
    return next((kind for name, kind in _KINDS.items() if name in operation), "")


def commits_of(operation: Operation) -> list[str]:
    """Return the commits that are being merged, picked or reverted."""
    return _commits(operation, _HEADS)


def autostashes(operation: Operation) -> list[str]:
    """Return the stashes that hold uncommitted work until the end. `git stash list` omits them."""
    return _commits(operation, _AUTOSTASHES)


def can_resume(operation: Operation) -> bool:
    """Tell whether `resume` is enough. A rebase or a bisect would also have to move HEAD."""
    return bool(commits_of(operation)) and operation.keys() <= {*_RESUMABLE, *_AUTOSTASHES}


def resume(checkout: Path, operation: Operation) -> None:
    """Put an operation in progress again. Its autostash comes back as an ordinary stash."""
    own = git_dir(checkout) or checkout
    for name in operation.keys() & _RESUMABLE:
        (own / name).parent.mkdir(exist_ok=True)
        write_atomically(own / name, operation[name])


def _commits(operation: Operation, names: Iterable[str]) -> list[str]:
    return b" ".join(operation.get(name, b"") for name in names).decode(errors="replace").split()
