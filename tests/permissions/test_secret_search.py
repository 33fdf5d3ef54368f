"""The listings that one process stores never hide a secret file from the next."""

import os
import time

import pytest

from support.model import says
from wave_code.config import secret_search
from wave_code.system import file_times
from wave_code.system.file_times import CLOCK_TICK, SECOND

SECRET = "Zq8vLm2Xw9Rt4Yb7"


def settle():
    time.sleep(2 * CLOCK_TICK / SECOND)


@pytest.fixture
def stored(home):
    return lambda: list(home.glob(".wave/cache/folders/*"))


@pytest.fixture
def search(project, home, monkeypatch):
    """Searches as a new process does."""
    monkeypatch.setattr(secret_search, "_LARGE_TREE", 1)
    (project / "a/b").mkdir(parents=True)

    def run(top=project):
        settle()
        secret_search._tree.cache_clear()
        found = secret_search.secret_files_under(top, home / ".wave")
        return [os.path.relpath(path, top) for path in found]

    return run


def test_a_secret_that_appears_between_two_runs(wave, model, project, stored):
    for number in range(600):
        (project / f"src/{number}").mkdir(parents=True)
    model.otherwise = says("Done.")
    wave("-p", "go")
    assert stored()
    before = (project / "src/7").stat()
    (project / "src/7/.env").write_text(f"DB_PASSWORD={SECRET}\n")
    os.utime(project / "src/7", ns=(before.st_atime_ns, before.st_mtime_ns))  # as `rsync -a` may
    wave("-p", f"Is {SECRET} right?")
    assert "Is [redacted] right?" in model.requests[-1].text


def test_only_the_changed_folders_are_listed_again(search, project, monkeypatch):
    (project / "a/.env").touch()
    assert search() == ["a/.env"]
    (project / "a/b/c").mkdir()
    (project / "a/b/c/id_rsa").touch()
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert search() == ["a/.env", "a/b/c/id_rsa"]
    assert listed == [f"{project}/a/b", f"{project}/a/b/c"]


def test_a_file_that_holds_only_a_password(wave, model, files):
    files({"secrets/db_password.txt": "Shanghai@2024\n"})
    model.otherwise = says("Done.")
    wave("-p", "Is Shanghai@2024 right?")
    assert "Is [redacted] right?" in model.requests[-1].text


def test_a_file_that_gains_a_credential_in_place(search, project):
    (project / "a/.npmrc").write_text("fund=false\n")
    assert search() == []
    (project / "a/.npmrc").write_text(f"_authToken={SECRET}\n")
    assert search() == ["a/.npmrc"]


@pytest.mark.parametrize("damage", [b"", b"\x81\xa1", b"\x91\x01"])
def test_damaged_listings_are_made_again(search, project, stored, damage):
    (project / "a/.env").touch()
    search()
    stored()[0].write_bytes(damage)
    assert search() == ["a/.env"]
    assert stored()[0].read_bytes() != damage


def test_a_folder_whose_name_is_gbk(search, project):
    name = os.fsdecode("配置".encode("gbk"))
    (project / name).mkdir()
    (project / name / ".env").touch()
    assert search() == search() == [f"{name}/.env"]


def test_the_listings_of_old_projects_do_not_pile_up(search, tmp_path, stored, monkeypatch):
    monkeypatch.setattr(secret_search, "_STORED_TREES", 3)
    for number in range(5):
        (tmp_path / f"copy{number}/src").mkdir(parents=True)
        search(tmp_path / f"copy{number}")
    assert len(stored()) == 3


def test_a_folder_that_takes_the_place_of_one_of_the_same_age(search, project, monkeypatch):
    (project / "next/b").mkdir(parents=True)
    (project / "next/b/.env").touch()
    # Folders that one checkout makes share a tick of the clock.
    same = {(project / name).stat().st_ino for name in ("a/b", "next/b")}
    monkeypatch.setattr(
        file_times, "change_time", lambda info: 1 if info.st_ino in same else info.st_ctime_ns
    )
    assert search() == ["next/b/.env"]
    (project / "a").rename(project / "old")
    (project / "next").rename(project / "a")
    assert search() == ["a/b/.env"]


def test_a_mounted_folder_whose_time_never_changes(search, project, stored, monkeypatch):
    bucket = (project / "a/b").stat().st_ino
    monkeypatch.setattr(
        file_times,
        "change_time",
        lambda info: SECOND if info.st_ino == bucket else info.st_ctime_ns,
    )
    assert search() == [] and stored()
    (project / "a/b/.env").touch()
    assert search() == ["a/b/.env"]
