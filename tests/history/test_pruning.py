"""What `cleanupPeriodDays` deletes from the snapshot store, and what it must not."""

import os
import time

import pytest

from support.model import calls, says
from wave_code.checkpoints.pruning import prune
from wave_code.checkpoints.snapshots import blob_id
from wave_code.protocol.text import json_line


def age(folder):
    then = time.time() - 40 * 86_400
    for path in folder.rglob("*"):
        os.utime(path, (then, then))


def keep_log(history):
    (history.data / "projects/p").mkdir(parents=True)
    (history.data / "projects/p/s.jsonl").write_bytes(b"".join(map(json_line, history.entries)))


def objects(history):
    return {path for path in (history.store.path / "objects").rglob("*") if path.is_file()}


@pytest.mark.parametrize("files", [3, 250], ids=["loose", "packed"])
async def test_only_what_no_stored_session_needs_is_deleted(history, history_in, tmp_path, files):
    history.user(f"for n in $(seq {files}); do echo ours $n > $n; done; echo .env > .gitignore")
    history.user("echo old > .env")
    before = history.picture(history.root)
    await history.write(".env", "new")
    await history.turn("rm *")
    keep_log(history)
    needed = objects(history)
    (tmp_path / "other").mkdir()
    gone = history_in(tmp_path.resolve() / "other")
    await gone.turn(f"for n in $(seq {files}); do echo theirs $n > $n; done")
    assert objects(history) > needed
    age(history.data)

    await prune(history.data, history.env, 30)

    assert objects(history) == needed
    assert await history.rewind() == []
    assert history.picture(history.root) == before
    await gone.turn("echo again > 1")
    assert gone.notices == []


async def test_content_that_was_only_staged_is_kept(history, git):
    await history.turn("true")
    history.user("echo staged > a; git add a; echo later > a")
    await history.turn("rm -rf .git")
    keep_log(history)
    age(history.data)

    await prune(history.data, history.env, 30)

    await history.rewind()
    assert git("show", ":a") == "staged"


@pytest.mark.parametrize("sign", ["saved again", "scanned again", "being scanned"])
async def test_what_a_running_session_may_need_is_kept(history, sign):
    await history.turn("echo kept > a")
    age(history.data)
    if sign == "saved again":
        history.store.put(b"kept\n")
    elif sign == "scanned again":
        await history.shell("true")
    else:
        (history.store.path / "scans/~scan").mkdir()

    await prune(history.data, history.env, 30)

    assert history.store.get(blob_id(b"kept\n")) == b"kept\n"


def test_the_setting_prunes_the_snapshots_of_the_sessions_it_deletes(wave, model, history):
    model.script(calls("Bash", command="echo old > a"), says("Done."), says("Hi."), says("Hi."))
    wave("-p", "go", "--afk")
    age(history.data)

    wave("-p", "hi")
    assert objects(history)

    (history.data / "settings.json").write_text('{"cleanupPeriodDays": 30}')
    wave("-p", "hi")
    assert objects(history) == set()
