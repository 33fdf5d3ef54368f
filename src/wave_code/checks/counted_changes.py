"""Records changes that no call of this session made, so that they count as the agent's."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from wave_code.checkpoints.changes import Changes, PathChange
from wave_code.checkpoints.databases import databases_among
from wave_code.checkpoints.snapshots import FileSnapshot
from wave_code.commands import rewinding
from wave_code.core.session import Session
from wave_code.protocol.entries import Checkpoint


@asynccontextmanager
async def counted_as_work(session: Session, paths: Sequence[Path]) -> AsyncIterator[None]:
    """Count what the block does to these files.

    A check may format what the agent wrote. As the user's edit, that could not be taken back.
    """
    store, names = rewinding.store_of(session), list(map(os.fsencode, paths))
    databases = await asyncio.to_thread(databases_among, names)  # opening one empties its log
    names = sorted(set(names).union(*databases))
    old = await asyncio.to_thread(store.observe, names)
    yield
    new = await asyncio.to_thread(store.observe, names)
    if changed := [name for name in names if not old[name].matches(new[name])]:
        await record_changes(session, {name: PathChange(old[name], new[name]) for name in changed})


async def record_changes(session: Session, changes: Changes) -> None:
    store, project = rewinding.store_of(session), os.fsencode(session.config.project)
    old = {path: change.old for path, change in changes.items()}
    new = {path: change.new for path, change in changes.items()}
    before = await asyncio.to_thread(store.save, FileSnapshot(True, files=old, project=project))
    after = await asyncio.to_thread(store.save, FileSnapshot(files=new, project=project))
    session.record(Checkpoint("before", before))
    session.record(Checkpoint("after", after))
