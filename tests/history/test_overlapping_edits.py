"""Calls of several agents overlap, and each start or end of one closes a span of the others."""

import os

from wave_code.checkpoints.changes import combined, read_spans
from wave_code.checkpoints.places import Place
from wave_code.checkpoints.recorder import Checkpoints
from wave_code.checkpoints.snapshots import SnapshotStore


async def test_an_edit_between_two_spans_is_recorded(project, home, bare_env):
    edited, other, entries = project / "edited", project / "other", []
    edited.write_text("before")

    def record(entry):
        entries.append(entry)
        if entry.phase == "after":  # the edit lands as the other call closes its span
            edited.write_text("after")

    recorder = Checkpoints(
        project, project, home, bare_env, record=record, notify=print, job_is_running=bool
    )
    await recorder.before_write(edited)
    await recorder.before_write(other)
    await recorder.after_write(other)
    await recorder.after_write(edited)

    spans = await read_spans(entries, SnapshotStore(home), bare_env, Place(project, project, home))
    assert list(combined(spans)) == [os.fsencode(edited)]
