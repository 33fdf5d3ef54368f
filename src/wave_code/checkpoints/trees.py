"""Reading from the snapshot store what only git can read."""

import asyncio
import io
import os
import re
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence

from wave_code.checkpoints.snapshots import (
    ABSENT,
    UNKNOWN,
    LostError,
    PathState,
    SnapshotStore,
    Tree,
    blob_id,
)
from wave_code.system.git import Git

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"  # every repository has it

_BATCH_BYTES = 32_000_000
_NO_FILE = b"000000"
# In the output of `diff-tree`: the two trees, or one path that differs between them.
_RECORD = re.compile(rb"(\w{40} \w{40})\n|:(\d+) (\d+) (\w+) (\w+) \w\0([^\0]*)\0")

Differences = dict[bytes, tuple[PathState, PathState]]  # by absolute path: before and after


async def differences(
    store: SnapshotStore, env: Mapping[str, str], pairs: Sequence[tuple[Tree, Tree]]
) -> list[Differences]:
    """Return what differs between the two trees of each pair."""
    keys = [f"{before.id} {after.id}".encode() for before, after in pairs]
    records: dict[bytes, list[re.Match[bytes]]] = {}
    git = Git.for_store(store.path, store.path, env)
    if asked := {key for key in keys if key[:40] != key[41:]}:
        found = await git("diff-tree", "--stdin", "-r", "-z", stdin=b"\n".join(asked) + b"\n")
        for record in _RECORD.finditer(found):
            if record[1]:
                group = records[record[1]] = []
            else:
                group.append(record)
        if asked - records.keys():
            raise LostError
    results = []
    for key, (before, after) in zip(keys, pairs, strict=True):
        changed = _differences(before, after, records.get(key, []))
        await _add_mode_changes(git, before, after, changed)
        results.append(changed)
    return results


def _differences(before: Tree, after: Tree, records: list[re.Match[bytes]]) -> Differences:
    unsaved = before.unsaved.keys() | after.unsaved.keys()
    rows = dict.fromkeys(unsaved, (_NO_FILE, b"", _NO_FILE, b""))
    for record in records:
        _, old_mode, new_mode, old_blob, new_blob, name = record.groups()
        rows[name] = old_mode, old_blob, new_mode, new_blob
    found: Differences = {}
    for name, (old_mode, old_blob, new_mode, new_blob) in rows.items():
        old, new = _state(before, name, old_mode, old_blob), _state(after, name, new_mode, new_blob)
        if not old.matches(new):
            found[before.absolute(name)] = old, new
    return found


def _state(tree: Tree, name: bytes, mode: bytes, blob: bytes) -> PathState:
    if mode == _NO_FILE:
        return tree.unsaved.get(name, ABSENT if tree.covers(name) else UNKNOWN)
    if mode == b"120000":
        return PathState("link", blob.decode())
    executable = mode == b"100755"
    return PathState("file", blob.decode(), executable, tree.mode_of(name, executable=executable))


async def _add_mode_changes(git: Git, before: Tree, after: Tree, found: Differences) -> None:
    """Add the files of which only the permissions changed. Git does not see most of those."""
    if before.usual_mode is None or after.usual_mode is None:
        return
    names = {name for name, _ in before.modes.items() ^ after.modes.items()}
    names = {name for name in names if before.absolute(name) not in found}
    if not names:
        return
    for entry in await git.names("ls-tree", "-r", "-z", after.id):
        about, _, name = entry.partition(b"\t")
        if name in names:
            mode, _, blob = about.split()
            old, new = _state(before, name, mode, blob), _state(after, name, mode, blob)
            if not old.matches(new):
                found[before.absolute(name)] = old, new


async def states_in(
    store: SnapshotStore, env: Mapping[str, str], tree: Tree, paths: Iterable[bytes]
) -> dict[bytes, PathState]:
    """Return what the tree holds at each of these paths that lie within it."""
    rows = dict.fromkeys(filter(None, map(tree.relative, paths)), (_NO_FILE, b""))
    if rows:
        git = Git.for_store(store.path, store.path, env)
        listing = ("--literal-pathspecs", "ls-tree", "-z", tree.id, "--", *map(os.fsdecode, rows))
        for entry in await git.names(*listing):
            about, _, name = entry.partition(b"\t")
            mode, kind, blob = about.split()
            if kind == b"blob":
                rows[name] = mode, blob
    return {tree.absolute(name): _state(tree, name, *row) for name, row in rows.items()}


async def blobs_in(store: SnapshotStore, env: Mapping[str, str], tree: Tree) -> set[str]:
    git = Git.for_store(store.path, store.path, env)
    return {entry[12:52].decode() for entry in await git.names("ls-tree", "-r", "-z", tree.id)}


async def contents(
    store: SnapshotStore, env: Mapping[str, str], blobs: Iterable[str]
) -> AsyncIterator[dict[str, bytes]]:
    """Return the blobs' bytes, a few megabytes at a time. If one is lost, this fails at once."""
    git = Git.for_store(store.path, store.path, env)
    wanted = set(blobs)
    sizes = await stored_sizes(store, env, wanted)
    if wanted - sizes.keys():
        raise LostError
    batches: list[list[str]] = []
    room = 0
    for blob, size in sizes.items():
        if room <= 0:
            batches.append([])
            room = _BATCH_BYTES
        batches[-1].append(blob)
        room -= size

    def unpack(blobs: list[str], output: bytes) -> dict[str, bytes]:
        stream = io.BytesIO(output)
        return {blob: stream.read(int(stream.readline().split()[2]) + 1)[:-1] for blob in blobs}

    async def read() -> AsyncIterator[dict[str, bytes]]:
        for batch in batches:
            found = await asyncio.to_thread(_loose, store, batch)
            if packed := [blob for blob in batch if blob not in found]:
                found |= unpack(packed, await git("cat-file", "--batch", stdin=lines(packed)))
            await asyncio.to_thread(_verify, found)
            yield found

    return read()


def _loose(store: SnapshotStore, blobs: list[str]) -> dict[str, bytes]:
    return {blob: content for blob in blobs if (content := store.get(blob)) is not None}


def _verify(found: dict[str, bytes]) -> None:
    if any(blob_id(content) != blob for blob, content in found.items()):
        raise LostError


async def stored_sizes(
    store: SnapshotStore, env: Mapping[str, str], blobs: set[str]
) -> dict[str, int]:
    """Return the size of each blob that the store has. Git is run only for those in packs."""
    loose = await asyncio.to_thread(lambda: {blob: store.loose_size(blob) for blob in blobs})
    sizes = {blob: size for blob, size in loose.items() if size is not None}
    git = Git.for_store(store.path, store.path, env)
    return sizes | await blob_sizes(git, blobs - sizes.keys())


async def blob_sizes(git: Git, blobs: Collection[str]) -> dict[str, int]:
    """Return the size of each of these blobs that exists."""
    listing = (
        await git("cat-file", "--batch-check", "--buffer", stdin=lines(blobs)) if blobs else b""
    )
    rows = (line.decode().split() for line in listing.splitlines())
    return {row[0]: int(row[2]) for row in rows if row[1] == "blob"}


def lines(blobs: Iterable[str]) -> bytes:
    return "".join(f"{blob}\n" for blob in blobs).encode()
