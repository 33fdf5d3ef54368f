"""Finding the files that a command moved into the project. Each may be the only copy."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from wave_code.checkpoints.scanner import Scan
from wave_code.checkpoints.snapshots import ABSENT, SnapshotStore
from wave_code.checkpoints.trees import blobs_in, differences
from wave_code.system.file_times import CLOCK_TICK, SECOND

_COMPRESSED = (b".gz", b".bz2", b".xz", b".zst")


async def find_arrivals(
    store: SnapshotStore, env: Mapping[str, str], before: Scan, after: Scan, consumed: bool
) -> frozenset[bytes]:
    """Return the files whose content is older than the first scan, and yet was not in it.

    If the command `consumed` a file that no snapshot has, any new content may be made from it.
    """
    [changes] = await differences(store, env, [(before.tree, after.tree)])
    seen = {old.blob for old, _ in changes.values()} | {""}
    written = {path: new.blob for path, (_, new) in changes.items() if new.blob not in seen}
    if consumed:
        return frozenset(written)
    deleted = {path for path, (old, new) in changes.items() if old.blob and new == ABSENT}
    # A compressor gives its output the time of its input, which a rewind brings back.
    for path in deleted:
        stem, suffix = os.path.splitext(path)
        for output in [stem] if suffix in _COMPRESSED else [path + s for s in _COMPRESSED]:
            written.pop(output, None)
    if not written or not (old := await asyncio.to_thread(_older, written, before.started)):
        return frozenset()
    seen = await blobs_in(store, env, before.tree)
    return frozenset(path for path in old if written[path] not in seen)


def _older(paths: Iterable[bytes], moment: int) -> list[bytes]:
    found = []
    for path in paths:
        with suppress(OSError):
            modified = os.lstat(path).st_mtime_ns
            precision = CLOCK_TICK if modified % SECOND else 2 * SECOND
            if modified < moment - precision:
                found.append(path)
    return found
