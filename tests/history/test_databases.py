"""A SQLite database with its log or journal is restored whole, or not at all."""

import shlex
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from support.model import calls, says

FILL = "insert into t select zeroblob(2000) from t"  # doubles the rows
START_WITHOUT_LOG = f"create table t(x); insert into t values (1); {FILL}; {FILL}"
START = f"pragma journal_mode=wal; {START_WITHOUT_LOG}"
# It outgrows the cache, so the journal is needed to take it back.
UNFINISHED = "pragma cache_size=1; begin; update t set x = zeroblob(100000)"


def sql(script, *, killed=False):
    """A command that runs a script. One that is killed leaves its changes in the log."""
    end = "os._exit(0)" if killed else "db.close()"
    code = (
        f"import os, sqlite3; db = sqlite3.connect('dev.db'); db.executescript({script!r}); {end}"
    )
    return shlex.join([sys.executable, "-c", code])


@pytest.fixture
def rows(project, tmp_path):
    """Counts in a copy, because opening the database would empty its log."""

    def count():
        copy = shutil.copytree(project, tmp_path / "copy")
        with closing(sqlite3.connect(copy / "dev.db")) as db:
            assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
            [(found,)] = db.execute("select count(*) from t")
        shutil.rmtree(copy)
        return found

    return count


@pytest.fixture
def agent(wave, model):
    def run(command):
        model.script(calls("Bash", command=command), says("Done."))
        wave("-p", "--permission-mode", "bypassPermissions", "go")
        return lambda text: wave("-c", "-p", text).stdout

    return run


@pytest.mark.parametrize(
    ("first", "agents", "users"),
    [(False, False, True), (True, True, False), (True, True, True), (True, False, True)],
)
def test_what_the_user_wrote_afterwards_holds_every_file(
    history, agent, rows, first, agents, users
):
    history.user(sql(START, killed=first))
    send = agent(sql(FILL, killed=agents))
    history.user(sql(FILL, killed=users))
    said = send("/rewind 1 files")
    assert "Left alone, since you" in said and "Restored" not in said
    assert rows() == 16
    send("/rewind 1 files overwrite")
    assert rows() == 4
    send("/rewind undo")
    assert rows() == 16


@pytest.mark.parametrize("killed", [False, True])
def test_undoing_a_rewind_notices_later_writes(history, agent, rows, killed):
    history.user(sql(START, killed=killed))
    send = agent(sql(FILL, killed=killed))
    send("/undo")
    assert rows() == 4
    history.user(sql("insert into t values (2)", killed=not killed))
    assert "Changed since the rewind" in send("/rewind undo")
    send("/rewind undo overwrite")
    assert rows() == 8


def test_one_that_a_server_has_open_waits_until_that_stops(project, agent, rows):
    with closing(sqlite3.connect(project / "dev.db")) as server:
        server.executescript(START)
        send = agent(f"{sql('delete from t')}; touch other")
        said = send("/rewind 1 files overwrite")
        assert "has the database open:\n  dev.db-shm\n  dev.db-wal" in said
        assert not (project / "other").exists()
    assert rows() == 0
    send("/rewind 1 files overwrite")
    assert rows() == 4


def test_so_does_one_without_a_log_whose_server_is_idle(project, agent, rows):
    with closing(sqlite3.connect(project / "dev.db")) as server:
        server.executescript(START_WITHOUT_LOG)
        send = agent(sql("delete from t"))
        assert "has the database open:\n  dev.db\n" in send("/rewind 1 files")
        server.executescript(FILL)
    send("/rewind 1 files")
    assert rows() == 4


def test_an_old_journal_does_not_roll_back_what_the_user_wrote(history, agent, rows):
    history.user(sql(START_WITHOUT_LOG))
    history.user(sql(UNFINISHED, killed=True))
    send = agent(sql(FILL))
    history.user(sql(FILL))
    assert "Restored" not in send("/rewind 1 files")
    assert rows() == 16
    send("/rewind 1 files overwrite")
    assert rows() == 4


def test_nor_does_one_that_a_rewind_had_deleted(history, agent, rows):
    history.user(sql(START_WITHOUT_LOG))
    send = agent(sql(UNFINISHED, killed=True))
    send("/undo")
    history.user(sql(FILL))
    send("/rewind undo keep")
    assert rows() == 8


def test_escalation_takes_back_one_that_the_check_has_opened(history, wave, model, rows):
    history.user(sql(START))
    model.script(calls("Bash", command=sql(FILL, killed=True)), says("Cheap."), says("Strong."))
    check = ("--until", f"{sql('select * from t')}; false", "--max-attempts", 1)
    wave("-p", "go", "--afk", *check, "--escalate", "strong")
    assert rows() == 4


def test_other_files_with_such_names_are_separate(history, agent, project):
    history.user("echo 1 | tee backup backup-wal")
    send = agent("echo 2 > backup")
    history.user("echo mine > backup-wal")
    send("/undo")
    assert (project / "backup").read_text() == "1\n"
