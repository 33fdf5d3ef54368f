import asyncio
import errno
import os
import shutil
import stat
import threading
import time
import zlib

import pytest

from support.clock import settle
from wave_code.checkpoints import recorder, repositories, scanner, seeding, snapshots
from wave_code.checkpoints.findings import Amount
from wave_code.protocol.errors import SessionError
from wave_code.system import coverage
from wave_code.system.cancellation import beside

START = r"""
mkdir -p src/deep empty; echo one > a.txt; echo two > src/deep/b.txt
printf 'x\r\ny\n' > mixed.txt; printf '\0\377' > data.bin
echo run > run.sh; chmod 755 run.sh; echo key > secret; chmod 600 secret
ln -s a.txt link; ln -s src folder-link; ln -s nowhere broken
for name in $'caf\xe9' $'two\nlines' ':(top)x' '-rf' '*' '说明 1.md' 'git~1'; do
    echo odd > "./$name"
done
"""


@pytest.mark.parametrize(
    "command",
    [
        "echo ONE > a.txt; echo new > new.txt; mkdir -p x/y; echo z > x/y/z; touch empty/file",
        "find . -mindepth 1 -maxdepth 1 ! -name empty -exec rm -rf {} +",
        "chmod -x run.sh; chmod +x a.txt; mv src lib; ln -sfn run.sh link",
        "rm a.txt; mkdir -p a.txt/in; echo x > a.txt/in/x; rm -r src; echo file > src",
        "rm link folder-link; echo plain > link; mkdir folder-link; echo x > folder-link/deep",
        "mv src elsewhere; ln -s elsewhere src; rm secret; ln -s a.txt secret; mkfifo pipe",
        "echo outside > ../outside; ln -f ../outside a.txt",
    ],
)
async def test_what_a_command_did_is_taken_back_exactly_and_can_be_done_again(history, command):
    history.user(START)
    before = history.picture(history.root)
    await history.turn(command)
    after, mark = history.picture(history.root), len(history.entries)

    assert await history.rewind() == []
    assert history.picture(history.root) == before
    folders = {p.name for p in history.root.iterdir() if p.is_dir()}
    assert folders == {"src", "empty", "folder-link"}
    assert all(p.read_text() == "outside\n" for p in history.root.parent.glob("outside"))
    assert await history.rewind(mark) == []
    assert history.picture(history.root) == after
    assert history.notices == []


async def test_a_first_snapshot_takes_from_the_repository_only_what_is_the_same(
    history, git, monkeypatch
):
    monkeypatch.setattr(scanner, "_PACK_FROM", 2)
    history.user(START + "echo '*.txt text' > .gitattributes")
    git("-c", "core.protectNTFS=false", "add", ".")
    history.user("echo changed > run.sh; echo new > untracked")
    before = history.picture(history.root)
    await history.turn("rm -rf .git ./*")
    await history.rewind()
    assert list((history.store.path / "objects/pack").glob("*.pack"))
    assert history.picture(history.root) == before


async def test_a_turn_that_writes_nothing_leaves_no_trace(history):
    await history.finish()
    assert history.entries == []
    assert not history.data.exists()


async def test_commands_that_overlap_are_all_taken_back(history):
    await asyncio.gather(*(history.shell(f"touch {n}") for n in range(3)))
    assert await history.rewind() == []
    assert os.listdir(history.root) == []


async def test_edits_alone_take_no_snapshot_of_the_project(history):
    history.user("echo old > a; echo mine > b")
    await history.write("a", "new")
    await history.write("new/folder/c", "new")
    history.user("echo changed > b")
    await history.finish()

    assert not any(history.store.load(entry.snapshot).tree for entry in history.entries)
    assert await history.rewind() == []
    assert {p.name: p.read_text() for p in history.root.iterdir()} == {
        "a": "old\n",
        "b": "changed\n",
    }


async def test_the_users_repository_is_not_touched(history, git):
    history.user("echo 1 > staged; echo 1 > stashed")
    git("add", "stashed")
    git("stash")
    git("add", "staged")
    history.user("echo mine > untracked")
    before = history.picture(history.root / ".git")

    await history.turn("echo 2 > staged; rm untracked")
    await history.rewind()

    assert history.picture(history.root / ".git") == before
    assert git("status", "--porcelain").splitlines() == ["A  staged", "?? untracked"]


async def test_git_settings_neither_alter_bytes_nor_run(history_in, project, home, git, tmp_path):
    ran = tmp_path / "ran"
    script = tmp_path / "hooks" / "post-index-change"
    script.parent.mkdir()
    script.write_text(f"#!/bin/sh\ntouch {ran}\n")
    script.chmod(0o755)
    settings = (
        f"[core]\nautocrlf = true\nfsmonitor = {script}\nhooksPath = {script.parent}\n"
        f'[filter "x"]\nclean = {script}\nsmudge = {script}\n'
    )
    for file in (home / ".gitconfig", project / ".git/config"):
        with file.open("a") as out:
            out.write(settings)
    rules = "* text eol=crlf filter=x ident\n*.16 working-tree-encoding=UTF-16\n"
    (project / ".gitattributes").write_text(rules)
    (project / "a").write_bytes(b"$Id: 1 $\r\nmixed\n")
    (project / "b.16").write_bytes("wide".encode("utf-16"))
    history = history_in(
        project,
        GIT_DIR=str(tmp_path / "other"),
        GIT_INDEX_FILE=str(ran),
        GIT_OBJECT_DIRECTORY=str(tmp_path),
        GIT_CONFIG_PARAMETERS="'core.autocrlf=input'",
        GIT_LITERAL_PATHSPECS="1",
    )
    before = history.picture(project)

    await history.turn("rm a b.16")
    await history.rewind()

    assert history.picture(project) == before
    assert not ran.exists()


async def test_nested_repositories_are_covered_but_other_worktrees_are_not(history, git):
    history.user("mkdir inner; echo old > inner/a; echo '*.log' > inner/.gitignore")
    git("init", "inner")
    git("worktree", "add", "other")
    await history.turn("echo new > inner/a; touch inner/b inner/x.log other/theirs")
    await history.rewind()
    assert (history.root / "inner/a").read_text() == "old\n"
    assert sorted(os.listdir(history.root / "inner")) == [".git", ".gitignore", "a"]
    assert (history.root / "other/theirs").exists()


@pytest.mark.parametrize(
    "command",
    [
        "git clean -fdxq",
        "git mv app server",
        "mv .env .env.bak",
        "cp .gitignore .env; rm .gitignore; echo new > app/new.db",
        "chmod -R a+r .; chmod 755 private",
        "rm -rf ./* .env",
    ],
)
async def test_ignored_and_private_files_are_covered(history, git, command):
    history.user(
        "printf '.env\\n*.db\\n' > .gitignore; mkdir app uploads; mkdir -m 700 private;"
        "echo 1 | tee app/main.py key private/a; chmod 600 key; git add .; git commit -qm x;"
        "echo mine > .env; echo rows > app/local.db"
    )
    before = history.picture(history.root)
    await history.turn(command)
    assert await history.rewind() == []
    assert history.picture(history.root) == before
    folders = {p.name for p in history.root.iterdir() if p.is_dir()}
    assert folders == {".git", "app", "uploads", "private"}
    assert stat.S_IMODE((history.root / "private").stat().st_mode) == 0o700


async def test_dependency_folders_are_named_and_not_saved(history):
    history.user("mkdir -p node_modules/a env; echo 1 > node_modules/a/i.js; touch env/pyvenv.cfg")
    async with history.call() as saved:
        history.user("rm -r node_modules; touch made")
    assert {path.name for path in saved.dependencies} == {"node_modules", "env"}
    assert await history.rewind() == ["node_modules"]
    assert os.listdir(history.root) == ["env"]


async def test_ignored_files_past_their_limit_do_not_crowd_out_the_rest(history, git, monkeypatch):
    monkeypatch.setattr(coverage, "MAX_IGNORED_FILES", 5)
    history.user(
        "printf 'data\\n.env\\n' > .gitignore; mkdir -p new/data; echo 1 > .env;"
        "touch new/{1..9} new/data/{1..9}"
    )
    for _ in range(2):
        async with history.call() as saved:
            assert saved.unsaved == (history.root / "new/data",)
    assert saved.covers(history.root / "new/1") and not saved.covers(history.root / "new")
    await history.turn("rm -r .env new")
    assert await history.rewind() == ["new/data"]
    assert len(os.listdir(history.root / "new")) == 9
    assert (history.root / ".env").exists()


async def test_a_submodule_keeps_files_that_its_parent_would_ignore(history, git, tmp_path):
    history.user(
        "git init -q ../lib; cd ../lib; mkdir build; echo 1 > build/make.py; git add .;"
        "git commit -qm x; cd - > /dev/null; echo build/ > .gitignore;"
        "git -c protocol.file.allow=always submodule -q add $PWD/../lib"
    )
    await history.turn("echo 2 > lib/build/make.py")
    assert await history.rewind() == []
    assert (history.root / "lib/build/make.py").read_text() == "1\n"


@pytest.mark.parametrize(
    "setup",
    [
        "git config core.autocrlf true; printf 'a\\r\\nb\\n' > a; git add a 2> /dev/null",
        "git config filter.x.clean 'tr a-z A-Z'; echo 'a filter=x' > .gitattributes; git add .",
        "git add a; git update-index --assume-unchanged a; echo two > a",
        "git add a; git update-index --skip-worktree a; echo two > a",
        "git add --intent-to-add a",
        "git add a; echo two > a; touch -r .git/HEAD a",
        "git add a; git update-index --split-index",
        "git add a; echo junk > .git/index",
        "rm -rf .git; git init -q --object-format=sha256; git add a; git commit -qm x",
    ],
)
async def test_the_users_index_is_trusted_only_where_it_holds_the_bytes(history, git, setup):
    history.user(f"echo one > a; {setup}")
    before = history.picture(history.root)
    await history.turn("rm a")
    assert await history.rewind() == []
    assert history.picture(history.root) == before


async def test_a_first_snapshot_copies_nothing_that_the_repository_has(history, git):
    history.user("seq 1000 > a; git add a; git commit -qm x; git gc -q")
    await history.turn("true")
    [pack] = (history.store.path / "objects/pack").glob("*.pack")
    assert pack.stat().st_nlink == 2
    assert history.store.get(git("rev-parse", "HEAD:a")) is None


@pytest.mark.parametrize("room", [10**9, 0], ids=["copied", "too large to copy"])
async def test_a_repository_on_another_disk_is_covered(history, git, monkeypatch, room):
    def refuse(source, target):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(repositories, "MAX_COPIED_BYTES", room)
    history.user("echo 1 > a; git add a; git commit -qm x")
    await history.turn("rm -rf a .git")
    assert await history.rewind() == ([] if room else [".git"])
    assert (history.root / "a").read_text() == "1\n"
    assert (history.root / ".git").exists() == bool(room)


@pytest.mark.parametrize(
    ("commands", "kept"),
    [
        (["gzip big"], ["big", "big.gz"]),
        (["gzip -k big", "rm big"], ["big", "big.gz"]),
        (["mv ../outside ."], ["outside"]),
        (["mv ../outside .", "gzip outside"], ["outside"]),
        (["cp -p small copy"], []),
    ],
)
async def test_what_may_be_the_only_copy_is_kept_and_named(history, monkeypatch, commands, kept):
    monkeypatch.setattr(coverage, "MAX_FILE_BYTES", 100)
    history.user("yes | head -99 > big; echo 1 > small; echo 2 > ../outside")
    history.user("touch -t 202001010000 small ../outside")
    for command in commands:
        await history.turn(command)
    assert await history.rewind() == kept
    assert {"small", *kept} - {"big"} == set(os.listdir(history.root)) - {"big"}


async def test_a_large_file_of_the_users_is_named_where_the_agent_had_one(history, monkeypatch):
    monkeypatch.setattr(coverage, "MAX_FILE_BYTES", 100)
    await history.turn("echo 1 > a")
    history.user("seq 100 > a")
    await history.turn("rm a")
    assert await history.rewind() == ["a"]


async def test_a_moved_file_is_kept_if_its_old_place_is_taken(history):
    history.user("echo first > a")
    await history.turn("mv a b")
    history.user("echo second > a")
    assert await history.rewind() == ["a", "b"]
    assert (history.root / "b").read_text() == "first\n"


async def test_a_file_over_the_limit_is_never_deleted_or_overwritten(history, monkeypatch):
    monkeypatch.setattr(coverage, "MAX_FILE_BYTES", 100)
    history.user("seq 100 | tee shrinks edited; echo 1 > grows")
    await history.shell("echo 1 > shrinks; seq 100 > grows")
    await history.write("edited", "1")
    await history.finish()
    after = history.picture(history.root)

    assert await history.rewind(overwrite=True) == ["edited", "grows", "shrinks"]
    assert history.picture(history.root) == after
    assert "edited: too large" in history.notices[0]


async def test_what_the_user_changed_afterwards_or_between_turns_is_left_alone(history):
    history.user("echo 0 | tee after between clean theirs")
    await history.turn("echo 1 | tee after between clean")
    history.user("echo user | tee -a between theirs")
    await history.turn("echo 2 >> between")
    history.user("echo user >> after")

    assert await history.rewind() == ["after", "between"]
    assert (history.root / "between").read_text() == "1\nuser\n"
    assert (history.root / "clean").read_text() == "0\n"
    assert await history.rewind(overwrite=True) == []
    assert (history.root / "after").read_text() == "0\n"
    assert (history.root / "theirs").read_text() == "0\nuser\n"


async def test_what_the_user_saved_while_the_model_was_thinking_stays(history):
    history.user("echo 0 | tee notes both gone ours")
    await history.shell("echo 1 > ours")
    history.user("echo 7 > notes; touch -t 202001010000 notes; echo user >> both; rm gone")
    await history.shell("sed -i s/0/1/ both")
    assert await history.rewind() == []
    texts = {path.name: path.read_text() for path in history.root.iterdir()}
    assert texts == {"notes": "7\n", "both": "0\nuser\n", "ours": "0\n"}


async def test_what_changed_while_only_a_job_ran_is_named_and_left(history):
    history.job_is_running = True
    await history.turn("touch early")
    history.user("echo mine > late")
    await history.write("edited", "1")
    history.job_is_running = False
    await history.finish()
    history.user("touch after")
    assert await history.rewind() == ["late"]
    assert sorted(os.listdir(history.root)) == ["after", "late"]
    assert await history.rewind(overwrite=True) == []
    assert os.listdir(history.root) == ["after"]


async def test_after_a_crash_what_the_last_command_did_needs_a_yes(history):
    history.user("echo 0 | tee edited shell cut later")
    before = history.picture(history.root)
    await history.shell("echo 1 > shell")
    await history.write("edited", "1")
    await history.checkpoints.before_write(None)
    history.user("echo 1 > cut")
    history.restart()
    await history.write("later", "2")

    assert await history.rewind() == ["cut"]
    assert await history.rewind(overwrite=True) == []
    assert history.picture(history.root) == before
    assert await history.steps() == []


async def test_a_write_that_outlasts_its_turn_is_recorded(history):
    async with history.call(history.root / "a"):
        await history.finish()
        (history.root / "a").write_text("from a subagent in the background")
    await history.finish()
    assert await history.rewind() == []
    assert os.listdir(history.root) == []


@pytest.mark.parametrize(("grace", "left"), [(60, []), (0, ["first"])])
async def test_a_last_snapshot_gets_some_time_after_a_cancel(history, monkeypatch, grace, left):
    monkeypatch.setattr(recorder, "GRACE_SECONDS", grace)
    await history.checkpoints.before_write(None)
    history.user("touch first")
    finishing = asyncio.create_task(history.checkpoints.after_write(None))
    for _ in range(2):
        await asyncio.sleep(0)
        finishing.cancel()
    await asyncio.wait([finishing])
    assert finishing.cancelled()
    await history.turn("touch second")
    assert await history.rewind() == left
    assert os.listdir(history.root) == left


async def test_damaged_content_is_never_written_to_the_project(history):
    history.user("echo -n old > a")
    await history.turn("echo new > a")
    blob = snapshots.blob_id(b"old")
    (stored := history.store.path / "objects" / blob[:2] / blob[2:]).unlink()
    stored.write_bytes(zlib.compress(b"blob 3\0bad"))
    with pytest.raises(SessionError, match="lost or damaged"):
        await history.rewind()
    assert (history.root / "a").read_text() == "new\n"


async def test_two_sessions_share_a_project_without_waiting_or_mixing(history_in, project):
    sessions = [history_in(project) for _ in range(4)]
    await asyncio.gather(*(session.turn("true") for session in sessions))
    await sessions[0].turn("touch first")
    await sessions[1].turn("touch second")
    await sessions[0].turn("touch third")
    await sessions[0].rewind()
    assert os.listdir(project) == ["second"]
    assert [session.notices for session in sessions] == [[]] * 4


async def test_a_link_put_in_place_of_a_folder_is_not_followed(history, tmp_path):
    history.user(f"mkdir src {tmp_path}/outside; echo 0 > src/a; echo theirs > ../outside/a")
    await history.turn("echo 1 > src/a")
    history.user("rm -r src; ln -s ../outside src")
    assert await history.rewind(overwrite=True) == ["src/a"]
    assert (tmp_path / "outside/a").read_text() == "theirs\n"


async def test_a_folder_that_became_a_link_comes_back_with_its_folders(history):
    history.user("mkdir -p data/empty data/keys; echo 1 > data/keys/a; chmod 700 data/keys")
    await history.turn("mv data moved; ln -s moved data")
    assert await history.rewind() == []
    assert (history.root / "data/empty").is_dir()
    assert (history.root / "data/keys").stat().st_mode & 0o777 == 0o700


async def test_a_folder_with_the_users_files_is_not_replaced(history):
    history.user("echo 0 > a")
    await history.turn("rm a; mkdir a; touch a/ours")
    history.user("touch a/mine")
    assert await history.rewind() == ["a"]
    assert os.listdir(history.root / "a") == ["mine"]


async def test_without_git_edits_are_still_covered_and_that_is_said(history_in, project, tmp_path):
    history = history_in(project, PATH=str(tmp_path))
    (project / "a").write_text("old")
    for _ in range(2):
        await history.shell("touch other")
        await history.write("a", "new")
        await history.finish()
    await history.rewind()
    assert (project / "a").read_text() == "old"
    [notice] = history.notices
    assert "git is not installed" in notice


async def test_a_large_home_folder_falls_back_to_the_edited_files(history_in, home):
    history = history_in(home)
    history.user("mkdir mail; cd mail; seq 2001 | xargs touch")
    await history.shell("touch other")
    await history.write("a", "new")
    await history.finish()
    await history.rewind()
    assert sorted(os.listdir(home)) == [".wave", "mail", "other"]
    [notice] = history.notices
    assert "more than 2,000 files" in notice
    assert "Edit and Write" in notice


async def test_a_small_home_folder_leaves_out_waves_own_data(history_in, home):
    history = history_in(home)
    await history.write(".wave/plan.md", "plan")
    await history.turn("touch a .wave/log")
    assert [os.path.basename(step.path) for step in await history.steps()] == [b"a"]


async def test_a_turn_that_makes_the_project_too_large_can_still_be_undone(history, monkeypatch):
    monkeypatch.setattr(scanner, "FOLDER_LIMIT", Amount(10**6, 10))
    history.user("echo 0 > a")
    await history.turn("rm a; mkdir many; cd many; seq 20 | xargs touch")
    assert await history.rewind() == ["many"]
    assert (history.root / "a").read_text() == "0\n"
    assert "more than 10 files" in history.notices[0]


async def test_the_store_is_private_and_outlives_the_users_repository(history, git):
    history.user("echo 0 > a")
    git("add", "a")
    await history.turn("rm -rf a .git")
    git("--git-dir", history.store.path, "gc", "--quiet")
    await history.rewind()
    assert (history.root / "a").read_text() == "0\n"
    assert stat.S_IMODE(history.store.path.stat().st_mode) == 0o700


@pytest.mark.parametrize("part", ["*.scan", "*.shared/*"])
@pytest.mark.parametrize("damage", ["overwritten", "emptied", "deleted"])
async def test_a_damaged_index_is_rebuilt(history, part, damage):
    history.user("echo 0 > a")
    await history.turn("true")
    [file] = (history.store.path / "indexes").glob(part)
    junk = file.read_bytes().replace(b"DIRC", b"JUNK")
    file.write_bytes(junk if damage == "overwritten" else b"")
    if damage == "deleted":
        file.unlink()
    await history.turn("rm a")
    await history.rewind()
    assert (history.root / "a").read_text() == "0\n"


@pytest.mark.parametrize("first_scan", [False, True])
async def test_a_save_that_overlaps_a_scan_is_not_lost(history, git, tmp_path, first_scan):
    # An editor empties the file and fills it again, while git looks and within one second.
    (wrapper := tmp_path / "programs" / "git").parent.mkdir()
    real, armed = shutil.which("git"), tmp_path / "armed"
    wrapper.write_text(
        f'#!/bin/sh\ncase "$*" in *diff-files*) [ -e {armed} ] && rm {armed} && sleep 0.1 &&\n'
        f'{{ : > a; {real} "$@"; printf BBB > a; exit; }};; esac\nexec {real} "$@"\n'
    )
    wrapper.chmod(0o755)
    history.env = history.env | {"PATH": f"{wrapper.parent}:{history.env['PATH']}"}
    history.restart()
    await asyncio.sleep(1.03 - time.time() % 1)
    history.user("printf AAA > a")
    git("add", "a")
    if not first_scan:
        await history.turn("true")
    armed.touch()
    await history.turn("true")
    mark = len(history.entries)
    await history.turn("rm a")
    await history.rewind(mark)
    assert (history.root / "a").read_text() == "BBB"


async def test_a_scan_that_ended_ahead_of_a_command_does_not_serve_it(history, git):
    await history.checkpoints.prepare()
    history.user("echo mine > mine.txt")
    await history.turn("echo agent > agent.txt")
    await history.rewind()
    assert [path.name for path in history.root.glob("*.txt")] == ["mine.txt"]


async def test_a_scan_that_is_stopped_as_it_ends_leaves_a_whole_cache(history, git, monkeypatch):
    history.user("echo one > a.txt")
    loop, check_in = asyncio.get_running_loop(), scanner.Scanner._check_in
    arrived, go_on, intact = asyncio.Event(), threading.Event(), loop.create_future()

    def slowly(self, scratch, state):
        loop.call_soon_threadsafe(arrived.set)
        go_on.wait()
        loop.call_soon_threadsafe(intact.set_result, (scratch / "index").exists())
        check_in(self, scratch, state)

    monkeypatch.setattr(scanner.Scanner, "_check_in", slowly)
    preparing = asyncio.create_task(history.checkpoints.prepare())
    await arrived.wait()
    preparing.cancel()
    await asyncio.wait([preparing], timeout=0.1)
    go_on.set()
    await asyncio.wait([preparing])
    assert await intact


async def test_an_edit_does_not_wait_for_a_scan_that_began_ahead(history, git, monkeypatch):
    history.user("echo one > a.txt; git add .; git commit -qm one")
    reached, released, others = asyncio.Event(), asyncio.Event(), scanner._others

    async def held_back(git):
        reached.set()
        await released.wait()
        return await others(git)

    monkeypatch.setattr(scanner, "_others", held_back)
    async with asyncio.timeout(30), beside(history.checkpoints.prepare()):
        await reached.wait()
        await history.write("a.txt", "two\n")
        released.set()
        await history.turn("echo three > a.txt")
    assert await history.rewind() == []
    assert (history.root / "a.txt").read_text() == "one\n"


async def test_a_first_scan_starts_from_the_users_split_index(history, git, monkeypatch):
    history.user("for n in 1 2 3; do echo $n > $n.txt; done")
    git("add", ".")
    git("update-index", "--split-index")
    monkeypatch.setattr(scanner, "REPOSITORY_LIMIT", Amount(10**6, 1))  # too few to read them all
    await settle()
    await history.turn("rm *.txt")
    await history.rewind()
    assert (history.root / "3.txt").read_text() == "3\n"


@pytest.mark.parametrize("first_scan", [False, True])
@pytest.mark.parametrize("emptying", ["rm out/deep/a", "rm -r out/deep"])
async def test_a_folder_that_the_user_emptied_stays(
    history, git, monkeypatch, first_scan, emptying
):
    monkeypatch.setattr(scanner, "_FEW_FOLDERS", 0)
    history.user("mkdir -p out/deep; echo 1 > out/deep/a; git add .")
    if not first_scan:
        await history.turn("true")
    history.user(emptying)
    before = list((history.root / "out").rglob("*"))
    await history.turn("mkdir -p out/deep; touch out/deep/new")
    assert await history.rewind() == []
    assert (history.root / "out").is_dir()
    assert list((history.root / "out").rglob("*")) == before


async def test_files_outside_a_sparse_index_are_watched(history, git, monkeypatch):
    # Git needs trees to read a sparse index. Here the store gets them while the scan is under way.
    listed, stocked = asyncio.Event(), asyncio.Event()
    look, stock, others = seeding._look_at_files, scanner.Scanner._stock_store, scanner._others
    loop = asyncio.get_running_loop()

    def look_at_listing(*args):
        loop.call_soon_threadsafe(listed.set)
        return look(*args)

    async def stock_after_listing(self, git):
        await listed.wait()
        known = await stock(self, git)
        stocked.set()
        return known

    async def others_after_stocking(git):
        await stocked.wait()
        return await others(git)

    monkeypatch.setattr(seeding, "_look_at_files", look_at_listing)
    monkeypatch.setattr(scanner.Scanner, "_stock_store", stock_after_listing)
    monkeypatch.setattr(scanner, "_others", others_after_stocking)
    history.user(
        "mkdir app far; echo 1 | tee app/a far/a far/b; git add .; git commit -qm x;"
        "git sparse-checkout set --sparse-index app; mkdir far; echo mine > far/a"
    )
    before = history.picture(history.root)
    await history.turn("echo 2 | tee far/a far/b")
    assert await history.rewind() == []
    assert history.picture(history.root) == before


async def test_a_small_change_leaves_the_large_part_of_the_index_alone(history, git):
    def shared():
        return list((history.store.path / "indexes").glob("*.shared/*"))

    history.user("for n in $(seq 50); do echo $n > $n.txt; done")
    git("add", ".")
    await history.turn("true")
    [first] = shared()
    await history.turn("echo changed > 1.txt")
    assert shared() == [first]
    await history.turn("rm [2-4]*.txt; for n in $(seq 30); do echo new > new$n; done")
    [second] = shared()
    assert second != first
    await history.rewind()
    found = {path.name: path.read_text() for path in history.root.iterdir() if path.is_file()}
    assert found == {f"{n}.txt": f"{n}\n" for n in range(1, 51)}


async def test_a_deleted_store_is_named_and_later_turns_are_covered(history):
    history.user("echo 0 > a")
    await history.turn("echo 1 > a")
    shutil.rmtree(history.store.path)
    mark = len(history.entries)
    await history.turn("echo 2 > a")
    with pytest.raises(SessionError, match="lost or damaged"):
        await history.rewind()
    await history.rewind(mark)
    assert (history.root / "a").read_text() == "1\n"


async def test_a_store_that_cannot_be_written_does_not_stop_the_turn(history):
    history.data.write_text("not a folder")
    await history.write("a", "new")
    await history.turn("touch b")
    assert sorted(os.listdir(history.root)) == ["a", "b"]
    assert "could not be saved" in history.notices[0]


async def test_what_a_killed_scan_left_is_cleared_by_the_next(history):
    await history.turn("true")
    (history.store.path / "scans/~dead/objects/pack").mkdir(parents=True)
    (history.store.path / "scans/~dead/objects/pack/tmp_pack_x").touch()
    (history.store.path / "scans/~dead.lock").write_text("held")
    await history.turn("true")
    assert os.listdir(history.store.path / "scans") == []


@pytest.mark.skipif(os.name == "nt", reason="needs ulimit")
async def test_a_scan_that_runs_out_of_room_leaves_nothing(history_in, project, tmp_path):
    (programs := tmp_path / "programs").mkdir()
    (programs / "git").write_text(f'#!/bin/sh\nulimit -f 100\nexec {shutil.which("git")} "$@"\n')
    (programs / "git").chmod(0o755)
    for n in range(300):
        (project / str(n)).write_bytes(os.urandom(1000))
    history = history_in(project, PATH=str(programs))
    await history.turn("rm 1")
    assert "Cannot snapshot" in history.notices[0]
    assert list(history.store.path.rglob("tmp_*")) == []
    assert list((history.store.path / "scans").iterdir()) == []


async def test_a_scan_that_is_cancelled_leaves_nothing(history):
    history.user("seq 300 | xargs -I{} sh -c 'echo {} > {}'")
    scanning = asyncio.create_task(history.checkpoints.before_write(None))
    while not list(history.store.path.glob("scans/*/index*")) and not scanning.done():
        await asyncio.sleep(0.001)
    scanning.cancel()
    await asyncio.wait([scanning])
    assert not list(history.store.path.glob("**/tmp_*"))
    assert os.listdir(history.store.path / "scans") == []


@pytest.mark.parametrize("few", [0, 100], ids=["git lists all", "only changed folders"])
async def test_new_files_are_found_in_every_kind_of_folder(history, monkeypatch, few):
    monkeypatch.setattr(scanner, "_FEW_FOLDERS", few)
    history.user(
        "git init -q inner; mkdir -p inner/empty bare ':(top)a/b' c; touch ':(top)a/b/f' c/f"
    )
    before = history.picture(history.root)
    await history.turn("rm -r c; touch c inner/new bare/new ':(top)a/new' ':(top)a/b/new'")
    assert await history.rewind() == []
    assert history.picture(history.root) == before
