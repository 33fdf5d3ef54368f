"""Starting a project's first scan from its own git index, so that few files need to be read.

That index says which blob each file became, which is not always the file's bytes: line ends and
filters change them. An entry is trusted only if the store has its blob, and the sizes agree.
"""

import asyncio
import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path

from wave_code.checkpoints.findings import Findings, present_second
from wave_code.system import coverage
from wave_code.system.cancellation import beside
from wave_code.system.file_times import SECOND, change_time, could_repeat
from wave_code.system.git import Git, GitError
from wave_code.system.paths import common_git_dir, git_dir

# Where each part stands in a line of `git ls-files -sv`.
_BLOB, _NAME = slice(9, 49), slice(52, None)
_PLAIN_ENTRY = (b"H 100644 ", b"H 100755 ", b"H 120000 ")
_UNFILTERED = ":(exclude,attr:!filter !working-tree-encoding)"


def copy_index(root: Path, target: Path) -> int | None:
    """Copy the checkout's index, and return when it was written. Return None if there is none."""
    if not (root / ".git").exists() or not (theirs := git_dir(root)):
        return None
    try:
        with (theirs / "index").open("rb") as file:
            written = os.fstat(file.fileno()).st_mtime_ns
            content = file.read()
        for shared in theirs.glob("sharedindex.*"):  # the rest of a split index
            shutil.copyfile(shared, target.with_name(shared.name))
    except OSError:
        return None
    target.write_bytes(content)
    return written


def with_their_objects(git: Git, root: Path) -> Git:
    """Return a git that can also read the objects of the checkout's own repository.

    The copied index needs them if it is sparse: it then has a tree in place of a folder's files,
    and git silently skips a tree that the store does not have yet.
    """
    theirs = common_git_dir(root)
    return git.borrowing(theirs / "objects") if theirs else git


async def untrusted_entries(
    git: Git, user_git: Git, findings: Findings, written: int, stocked: Awaitable[object]
) -> set[bytes]:
    """Return the files in the copied index that must be read again, and note the others.

    `stocked` is done when the store has the repository's objects.
    """
    listing = await with_their_objects(git, user_git.cwd)("ls-files", "-svz")
    entries = listing.split(b"\0")[:-1]

    async def blob_sizes() -> list[bytes]:
        await stocked
        asking = ("cat-file", "--batch-check=%(objectsize)", "--buffer")
        return (await git(*asking, stdin=_blobs(entries))).splitlines()

    async with beside(blob_sizes()) as measuring, beside(_filtered(user_git, listing)) as filtered:
        file_sizes = await asyncio.to_thread(_look_at_files, findings, entries, written)
        rows = zip(entries, file_sizes, await measuring, strict=True)
        differing = {entry[_NAME] for entry, on_disk, stored in rows if on_disk != stored}
        return differing | await filtered


def _blobs(entries: list[bytes]) -> bytes:
    return b"\n".join([*[entry[_BLOB] for entry in entries], b""])


def _look_at_files(findings: Findings, entries: list[bytes], written: int) -> list[bytes | None]:
    """Return each file's size as git prints one, or None if its entry cannot be trusted.

    Git cannot do this for us: it does not record permissions. This loop is most of a first scan,
    so it does as little as it can for an ordinary file.
    """
    sizes: list[bytes | None] = []
    modes: dict[int, list[bytes]] = defaultdict(list)
    # Git cannot see a change that came after the index, but within the same second.
    unseen_until = (written // SECOND + 1) * SECOND
    recent_from = present_second()
    names = [entry[_NAME] for entry in entries]
    for entry, name, info in zip(entries, names, findings.lstat_all(names), strict=True):
        if info is None:
            sizes.append(None)
            continue
        size, changed_at = info.st_size, change_time(info)
        is_trusted = size <= coverage.MAX_FILE_BYTES and entry.startswith(_PLAIN_ENTRY)
        if could_repeat(changed_at, findings.started):  # it may have changed since git looked
            is_trusted = False
        if written <= changed_at < unseen_until and is_trusted:
            is_trusted = findings.hash(name, info) == entry[_BLOB].decode()
        if changed_at >= recent_from and is_trusted:
            findings.recent[name] = changed_at, ""
        sizes.append(b"%d" % size if is_trusted else None)
        modes[info.st_mode].append(name)
    findings.note_modes({stat.S_IMODE(mode): modes[mode] for mode in modes if stat.S_ISREG(mode)})
    folders = {name.rpartition(b"/")[0] for name in names}
    findings.check_folders(dict.fromkeys(_with_parents(folders), 0))
    return sizes


def _with_parents(folders: set[bytes]) -> set[bytes]:
    for folder in list(folders):
        while (folder := folder.rpartition(b"/")[0]) not in folders:
            folders.add(folder)
    return folders


async def _filtered(user_git: Git, listing: bytes) -> set[bytes]:
    """Return the files that pass through a filter, which might not change their size."""
    theirs = common_git_dir(user_git.cwd)
    has_rules = theirs is not None and (theirs / "info" / "attributes").exists()
    if not has_rules and b".gitattributes" not in listing:
        return set()
    return set(await user_git.names("ls-files", "-z", "--", _UNFILTERED))


async def copy_blobs(git: Git, root: Path) -> None:
    """Copy compressed blobs from a repository that could be neither linked nor copied whole."""
    lender = with_their_objects(git, root)
    with suppress(GitError):  # the files are then read instead
        blobs = _blobs(await lender.names("ls-files", "-svz"))
        found = await lender("cat-file", "--batch-check=%(objectname)", "--buffer", stdin=blobs)
        lent = b"".join(line + b"\n" for line in found.splitlines() if b" " not in line)
        await lender.write_pack(lent)
