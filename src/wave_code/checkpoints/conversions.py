"""Putting changes in the form that `git apply` expects, for files that git converts.

It converts a file as `git add` would, patches the result, and converts that as a checkout would.
A patch of the bytes on disk then fails, and takes the rest of the patch with it. Line ends alone
need no help, because git makes an exception for them.
"""

import asyncio
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from wave_code.checkpoints.snapshots import PathState, SnapshotStore, relative_name
from wave_code.checkpoints.trees import Differences, contents
from wave_code.system.git import Git, GitError, nul_ended
from wave_code.system.paths import common_git_dir, repo_root

_EXPANDED_ID = re.compile(rb"\$Id:[^$\n]*\$")

_Attributes = dict[bytes, bytes]  # the converting ones that a file has, with their values


async def convert_changes(
    store: SnapshotStore, env: Mapping[str, str], root: Path, changes: Differences, target: Path
) -> Differences:
    """Return changes made in `root`, in the form that applies in the checkout `target`.

    It leaves out those from which `git apply` would not make the same file. It runs the
    filters that `target` configures.
    """
    if repo_root(target) != target or not (common := common_git_dir(target)):
        return changes
    paths = {
        name: path
        for path, pair in changes.items()
        if (name := relative_name(path, os.fsencode(root)))
        and all(state.is_saved for state in pair)
        and any(state.kind == "file" for state in pair)
    }
    git = Git.for_user(target, env).offline()
    there = here = await _attributes(git, paths)
    if root != target and repo_root(root) == root:
        here = await _attributes(Git.for_user(root, env).offline(), paths)
    converted = dict(changes)
    with tempfile.TemporaryDirectory() as scratch:
        git = git.using(GIT_OBJECT_DIRECTORY=scratch).borrowing(common / "objects")
        for name in there.keys() | here.keys():
            old, new = converted.pop(paths[name])
            file = _File(store, env, git, os.fsdecode(name), there.get(name, {}))
            # If the patch changes the attributes too, it is not certain which of them git uses.
            if not _differ(here.get(name, {}), file.attributes):
                with suppress(GitError):  # a filter failed
                    before, after = await file.as_read(old), await file.to_write(new)
                    if after is not None and not after.matches(before):
                        converted[paths[name]] = before, after
    return converted


def _differ(one: _Attributes, other: _Attributes) -> bool:
    return any(one.get(name) != other.get(name) for name in (b"filter", b"working-tree-encoding"))


async def _attributes(git: Git, names: Iterable[bytes]) -> dict[bytes, _Attributes]:
    asking = ("check-attr", "-z", "--stdin", "ident", "filter", "working-tree-encoding")
    fields = (await git(*asking, stdin=nul_ended(names))).split(b"\0")[:-1]
    found: dict[bytes, _Attributes] = {}
    for name, attribute, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        if value not in (b"unspecified", b"unset"):
            found.setdefault(name, {})[attribute] = value
    return found


class _File(Struct, frozen=True):
    """One file that git converts. `git` writes its objects to a scratch folder."""

    store: SnapshotStore
    env: Mapping[str, str]
    git: Git
    name: str
    attributes: _Attributes

    async def as_read(self, state: PathState) -> PathState:
        """Return what `git apply` sees when this is on the disk."""
        if state.kind != "file":
            return state
        return await self._stored(state, await self._clean(await self._content(state)))

    async def to_write(self, state: PathState) -> PathState | None:
        """Return what `git apply` must be given to leave this on the disk, if anything does."""
        if state.kind != "file":
            return state
        content = await self._content(state)
        forms = [await self._clean(content), content]
        if b"filter" in self.attributes:
            forms.reverse()  # a filter may drop part of a file, or leave only a pointer to it
        results = []
        for form in dict.fromkeys(forms):
            with suppress(GitError):  # a filter may refuse what it did not clean
                results.append((form, self._without_id(await self._smudge(form))))
        wanted = self._without_id(content)
        fitting = [form for form, result in results if result == wanted] or [
            form for form, result in results if _with_lf(result) == _with_lf(wanted)
        ]
        return await self._stored(state, fitting[0]) if fitting else None

    async def _clean(self, content: bytes) -> bytes:
        if not self._may_change(content):
            return content
        blob = await self._put(content, f"--path={self.name}")
        return await self.git("cat-file", "blob", blob)

    async def _smudge(self, content: bytes) -> bytes:
        if not self._may_change(content):
            return content
        blob = await self._put(content, "--no-filters")
        return await self.git("cat-file", "--filters", f"--path={self.name}", blob)

    def _may_change(self, content: bytes) -> bool:
        return self.attributes.keys() != {b"ident"} or b"$Id" in content

    def _without_id(self, content: bytes) -> bytes:
        return _EXPANDED_ID.sub(b"$Id$", content) if b"ident" in self.attributes else content

    async def _put(self, content: bytes, option: str) -> str:
        writing = ("-c", "core.safecrlf=false", "hash-object", "-w", "--stdin", option)
        return (await self.git(*writing, stdin=content)).decode().strip()

    async def _content(self, state: PathState) -> bytes:
        [batch] = [batch async for batch in await contents(self.store, self.env, [state.blob])]
        return batch[state.blob]

    async def _stored(self, state: PathState, content: bytes) -> PathState:
        return replace(state, blob=await asyncio.to_thread(self.store.put, content))


def _with_lf(content: bytes) -> bytes:
    return content.replace(b"\r\n", b"\n")
