"""Spare copies of what only `.git` holds.

That is content that is staged and no longer in its file, Git LFS objects, and reflogs. A spare
is handed over if a command destroys the original, and is deleted with the sandbox otherwise.
"""

import asyncio
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from wave_code.checkpoints.snapshots import blob_id
from wave_code.protocol.errors import ConfigError
from wave_code.protocol.text import first_few
from wave_code.system.coverage import MAX_FILE_BYTES
from wave_code.system.files import read_regular
from wave_code.system.git import Git, GitError
from wave_code.system.paths import common_git_dir, git_dir, private_dir

_LARGE_FILES, _REFLOGS = "lfs/objects", "logs"


class Spares:
    """Keeps the spares of the checkout at `top` in `folder`, and hands them over in `rescued`."""

    def __init__(self, top: Path, env: Mapping[str, str], folder: Path, rescued: Path) -> None:
        self._top, self._folder, self._rescued = top, folder, rescued
        self._git = Git.for_user(top, env).offline()
        self._index = (git_dir(top) or top / ".git") / "index"
        self._store = common_git_dir(top) or top / ".git"
        self._staged: dict[str, str] = {}  # the file's name, for each blob that has a spare
        self._saved_at: tuple[int, ...] | None = None  # the index, when no spare was missing
        self._checked_at: tuple[int, ...] | None = None  # the same, when nothing was lost
        self._busy = asyncio.Lock()

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    async def save(self) -> None:
        """Make the spares, if the user has changed the index. Raises `ConfigError`."""
        async with self._busy:
            if (version := self._index_version()) == self._saved_at or not version:
                return
            await asyncio.to_thread(self._link_folders)
            try:
                with suppress(GitError):  # git cannot read the index, so it holds nothing to lose
                    await self._save_staged()
            except OSError as error:
                raise ConfigError(f"The sandbox cannot save what is staged: {error}.") from None
            self._saved_at = version

    def skip_changes(self) -> None:
        """Take the changes to the index for a command's own, which need no spares."""
        self._saved_at = self._index_version()

    async def rescue(self) -> str:
        """Hand over the spares whose originals are gone, and return a sentence on them."""
        async with self._busy:
            lost = self._lost_folders()
            for blob in await self._lost_blobs():
                lost[_place_of(blob)] = f"the staged version of {self._staged.pop(blob)}"
            if not lost:
                return ""
            target = self._rescued / f"{time.strftime('%Y-%m-%d')}-{os.urandom(3).hex()}"
            for name in lost:
                private_dir((target / name).parent)
                (self._folder / name).rename(target / name)
        return (
            f"Git no longer has {first_few(list(lost.values()), 5)}, which a rewind cannot bring "
            f"back. Tell the user that there is a copy in {target}."
        )

    def _index_version(self) -> tuple[int, ...]:
        with suppress(OSError):
            info = self._index.stat()
            return info.st_ino, info.st_size, info.st_mtime_ns
        return ()

    def _link_folders(self) -> None:
        """Hard links take no space. They cannot be made to another disk."""
        for name in (_LARGE_FILES, _REFLOGS):
            if (source := self._store / name).resolve() != source:
                continue
            for folder, _, files in os.walk(source):
                for file in (Path(folder, one) for one in files):
                    spare = self._folder / file.relative_to(self._store)
                    with suppress(OSError):
                        os.link(file, private_dir(spare.parent) / file.name, follow_symlinks=False)

    def _lost_folders(self) -> dict[str, str]:
        """Return the folders of spares whose originals have lost something, each with its name."""
        lost = {}
        if _names_in(self._folder / _LARGE_FILES) - _names_in(self._store / _LARGE_FILES):
            lost[_LARGE_FILES] = "some Git LFS objects"
        if _was_wiped(self._store / _REFLOGS / "HEAD", self._folder / _REFLOGS / "HEAD"):
            lost[_REFLOGS] = "the reflogs"
        return lost

    async def _save_staged(self) -> None:
        options = ("--cached", "--diff-filter=AMT", "--ignore-submodules")
        blobs = await self._git.new_blobs("diff", *options)
        staged = {blob: os.fsdecode(name) for name, blob in blobs.items()}
        for blob in await asyncio.to_thread(self._only_staged, staged):
            content = await self._git("cat-file", "blob", blob)
            spare = private_dir(self._folder / _place_of(blob)) / Path(staged[blob]).name
            await asyncio.to_thread(spare.write_bytes, content)
            self._staged[blob] = staged[blob]

    def _only_staged(self, staged: dict[str, str]) -> list[str]:
        """Compare here, because git would run the repository's filters outside the sandbox."""
        new = (blob for blob in staged if blob not in self._staged)
        return [blob for blob in new if not _holds(self._top / staged[blob], blob)]

    async def _lost_blobs(self) -> list[str]:
        if not self._staged or (version := self._index_version()) == self._checked_at:
            return []
        self._checked_at, index, committed = version, b"", b""
        with suppress(GitError):
            index = await self._git("ls-files", "--stage")
            committed = await self._git("ls-tree", "-r", "HEAD")
            committed += await self._git("ls-tree", "-r", "refs/stash^2")  # the stash's index
        for blob in [blob for blob in self._staged if blob.encode() in committed]:
            del self._staged[blob]  # a rewind has it now
        return [blob for blob in self._staged if blob.encode() not in index]


def _place_of(blob: str) -> str:
    return f"staged/{blob[:12]}"


def _names_in(folder: Path) -> set[str]:
    with suppress(OSError):
        return set(os.listdir(folder))
    return set()


def _was_wiped(reflog: Path, spare: Path) -> bool:
    """Tell whether a reflog has lost even its latest entry, which `git gc` would have kept."""
    try:
        if reflog.exists() and reflog.samefile(spare):
            return False
        latest = spare.read_bytes().splitlines()[-1]
    except (OSError, IndexError):
        return False
    try:
        # `git gc` can rewrite the first field, which names the commit before.
        return latest.partition(b" ")[2] not in read_regular(reflog, MAX_FILE_BYTES)
    except OSError:
        return True


def _holds(file: Path, blob: str) -> bool:
    """Tell whether the file has the content of this blob."""
    try:
        content = read_regular(file, MAX_FILE_BYTES)
    except OSError:
        return False
    return blob_id(content, "sha1" if len(blob) == 40 else "sha256") == blob
