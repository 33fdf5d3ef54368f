import asyncio
import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.command import Command
from support.model import calls, says
from wave_code.checkpoints import restore, scanner
from wave_code.checkpoints.findings import Amount
from wave_code.commands import file_changes
from wave_code.core import context
from wave_code.protocol.errors import WaveError
from wave_code.protocol.views import as_text
from wave_code.system import coverage, file_times


@pytest.fixture
async def chat(session, model, project):
    """A conversation of three prompts, of which the first and the last wrote."""
    (project / "a.txt").write_text("0\n")
    model.script(
        calls("Bash", command="echo 1 > a.txt"),
        says("One."),
        says("Two."),
        calls("Write", file_path="b.txt", content="3\n"),
        calls("Bash", command="echo 3 > a.txt"),
        says("Three."),
    )
    model.otherwise = says("Fine.")
    async with session(mode="bypassPermissions") as opened:
        for prompt in ("first", "second", "third"):
            await say(opened, prompt)
        yield opened


async def say(session, prompt):
    await session.send(prompt)
    await session.wait_idle()


def files(project):
    return {path.name: path.read_text().strip() for path in project.iterdir()}


async def titles(session):
    return [row.label for row in (await session.send("/rewind")).rows]


async def test_the_menus_name_prompts_and_files_before_anything_changes(chat, project):
    menu = await chat.send("/rewind")
    assert [(row.label, row.detail) for row in menu.rows] == [
        ("3. third", "changed a.txt, b.txt"),
        ("2. second", "no file changes"),
        ("1. first", "changed a.txt"),
    ]
    assert as_text(await chat.send(menu.rows[1].command)).splitlines() == [
        "Rewind to before: second",
        "Files to restore:",
        "  revert    a.txt",
        "  delete    b.txt",
        "  Restore the conversation and the files  (/rewind 2 both)",
        "  Restore the conversation only  (/rewind 2 conversation)",
        "  Restore the files only  (/rewind 2 files)",
    ]
    assert files(project) == {"a.txt": "3", "b.txt": "3"}


@pytest.mark.parametrize("scope", ["both", "conversation", "files"])
async def test_each_scope_restores_what_it_says_and_can_be_undone(chat, model, project, scope):
    now = files(project)
    view = await chat.send(f"/rewind 2 {scope}")
    assert files(project) == (now if scope == "conversation" else {"a.txt": "1"})
    assert view.draft == ("" if scope == "files" else "second")
    assert len(await titles(chat)) == (3 if scope == "files" else 1)

    await chat.send("/rewind undo")
    assert files(project) == now
    await say(chat, "go on")
    assert "Three." in model.requests[-1].text
    with pytest.raises(WaveError, match="no rewind to undo"):
        await chat.send("/rewind undo")


async def test_the_model_forgets_what_was_rewound_and_hears_of_restored_files(chat, model):
    await chat.send("/rewind 3 conversation")
    await chat.send("/rewind 1 files")
    await say(chat, "again")
    assert "third" not in model.requests[-1].text
    assert "back to an earlier state: a.txt, b.txt" in model.requests[-1].text


async def test_rewinds_are_undone_latest_first(chat, project):
    await chat.send("/rewind 3 both")
    await chat.send("/rewind 1 both")
    assert files(project) == {"a.txt": "0"}
    await chat.send("/rewind undo")
    assert (files(project), len(await titles(chat))) == ({"a.txt": "1"}, 2)
    await chat.send("/rewind undo")
    assert (files(project), len(await titles(chat))) == ({"a.txt": "3", "b.txt": "3"}, 3)


async def test_undo_after_a_new_prompt_brings_back_files_and_keeps_that_prompt(chat, project):
    await chat.send("/rewind 3 both")
    await say(chat, "instead")
    assert "unchanged" in (await chat.send("/rewind undo")).text
    assert files(project) == {"a.txt": "3", "b.txt": "3"}
    assert (await titles(chat))[0] == "3. instead"


async def test_the_users_change_is_overwritten_only_by_choice_and_is_not_lost(chat, project):
    (project / "a.txt").write_text("mine")
    menu = await chat.send("/rewind 1")
    assert "another program changed them:\n  a.txt" in menu.body

    assert "a.txt" in (await chat.send("/rewind 1 files")).text
    assert files(project) == {"a.txt": "mine"}
    await chat.send(next(row.command for row in menu.rows if "overwriting 1 file" in row.label))
    assert files(project) == {"a.txt": "0"}
    await chat.send("/rewind undo")
    assert files(project) == {"a.txt": "mine"}


async def test_undo_asks_before_it_overwrites(chat, project):
    await chat.send("/rewind 1 both")
    (project / "a.txt").write_text("mine")
    menu = await chat.send("/rewind undo")
    assert "a.txt" in menu.body
    assert files(project) == {"a.txt": "mine"}
    await chat.send(menu.rows[0].command)
    assert files(project) == {"a.txt": "mine", "b.txt": "3"}


async def test_a_file_that_cannot_be_restored_leaves_the_conversation_in_place(
    chat, project, monkeypatch
):
    def fail(*args, **keywords):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(restore, "write_atomically", fail)
    with pytest.raises(WaveError, match=r"0 of 2 files(.|\n)*a\.txt: No space(.|\n)*b\.txt: kept"):
        await chat.send("/rewind 1 both")
    assert files(project) == {"a.txt": "3", "b.txt": "3"}
    assert len(await titles(chat)) == 3


@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv")
def test_a_read_only_folder_is_restored_and_stays_read_only(model, history, project, env):
    # Root could write in the folder whatever its mode.
    without_powers = ["--bounding-set=-all"] if os.geteuid() == 0 else []
    setpriv = Command("setpriv", project, env)
    history.user("mkdir -p vendor/sub; touch vendor/a vendor/b vendor/sub/c; chmod -R a-w vendor")
    before = history.picture(project)
    work = "chmod -R u+w .; rm -r a sub; echo 2 | tee b new; chmod -R a-w ."
    model.script(calls("Bash", command=f"cd vendor; {work}"), says("Done."))
    setpriv(*without_powers, "wave", "-p", "--permission-mode", "bypassPermissions", "go")
    after = history.picture(project)
    for command, expected in (("/undo", before), ("/rewind undo", after)):
        assert setpriv(*without_powers, "wave", "-c", "-p", command).returncode == 0
        assert history.picture(project) == expected
        assert not (project / "vendor").stat().st_mode & 0o222
    assert after != before


async def test_undo_takes_back_one_prompt_at_a_time(chat, project):
    assert (await chat.send("/undo")).draft == "third"
    assert files(project) == {"a.txt": "1"}
    assert "Nothing that Wave watches has changed." in (await chat.send("/undo")).text
    await chat.send("/undo")
    assert files(project) == {"a.txt": "0"}
    assert (await chat.send("/undo")).text == "There is no prompt to take back."
    await chat.send("/rewind undo")
    assert files(project) == {"a.txt": "1"}
    with pytest.raises(WaveError, match="Usage: /undo"):
        await chat.send("/undo 2")


async def test_without_the_store_the_conversation_can_still_be_rewound(chat, home, project):
    shutil.rmtree(home / ".wave/checkpoints")
    assert (await chat.send("/rewind")).rows[0].detail == "its snapshots are lost"
    with pytest.raises(WaveError, match="lost or damaged"):
        await chat.send("/rewind 3 both")
    [only] = (await chat.send("/rewind 3")).rows
    assert (await chat.send(only.command)).draft == "third"
    await chat.send("/rewind undo")
    assert len(await titles(chat)) == 3


async def test_bad_arguments_change_nothing(chat, project):
    for words in ("0", "4 both", "-1", "x", "1 all", "1 overwrite", "overwrite", "1 both 2", "²"):
        with pytest.raises(WaveError, match=r"Usage: /rewind|this conversation has 3"):
            await chat.send(f"/rewind {words}")
    assert files(project) == {"a.txt": "3", "b.txt": "3"}


async def test_nothing_is_rewound_during_a_turn(chat, model):
    model.script(says("Wait", threading.Event()))
    await chat.send("slow")
    with pytest.raises(WaveError, match="agent is running"):
        await chat.send("/rewind 1 both")


async def test_diff_shows_the_net_change_and_not_the_users(chat, model, project):
    (project / "mine.txt").write_text("mine")
    odd = r"printf '\0' > $'x\xff\e[2J'; printf '\xc4\xe3\xba\xc3\xa3\xac\xca\xc0\xbd\xe7\n' > gbk"
    model.script(calls("Bash", command=f"rm b.txt; {odd}"))
    await say(chat, "fourth")
    assert (await chat.send("/diff")).text.splitlines() == [
        *("--- a/a.txt", "+++ b/a.txt", "@@ -1,1 +1,1 @@", "-0", "+3"),
        *("--- /dev/null", "+++ b/gbk", "@@ -0,0 +1,1 @@", "+你好，世界"),
        r"x\xff\x1b[2J: created (not shown)",
    ]
    await chat.send("/rewind 1 files")
    assert (await chat.send("/diff")).text == "This conversation has changed no files."


async def test_a_subagents_changes_are_undone(session, model, project):
    task = {"description": "write", "prompt": "write it", "subagent_type": "general-purpose"}
    model.script(calls("Agent", **task), calls("Bash", command="touch a"), says("OK."), says("OK."))
    async with session(mode="bypassPermissions") as s:
        await say(s, "delegate")
        assert os.listdir(project) == ["a"]
        await s.send("/rewind 1 both")
    assert os.listdir(project) == []


async def test_a_prompt_that_joined_a_turn_can_be_gone_back_to(session, model, project):
    go = threading.Event()
    second = calls("Bash", command="touch b")
    second.pieces.insert(0, go)
    model.script(
        calls("Bash", command="touch a"), second, calls("Bash", command="touch c"), says("OK")
    )
    async with session(mode="bypassPermissions") as s:
        await s.send("start")
        await asyncio.to_thread(model.wait_for, 2)
        await s.send("also this")
        go.set()
        await s.wait_idle()
        await s.send("/rewind 2 both")
    assert sorted(os.listdir(project)) == ["a", "b"]


def test_print_mode_rewinds_a_run_that_was_killed(wave, model, project):
    (project / "old.txt").write_text("0")
    first = calls("Write", file_path="new.txt", content="1")
    first.pieces.insert(0, started := threading.Event())
    model.script(first, calls("Bash", command="echo 1 > old.txt; kill -9 $(cat ../pid)"))
    with wave.start("-p", "work", "--afk") as process:
        (project.parent / "pid").write_text(str(process.pid))
        started.set()
        process.wait()

    assert wave("-c", "-p", "/rewind 1 files").stdout.splitlines() == [
        "Restored:",
        "  delete    new.txt",
        "Left alone, since they changed while a background job ran or after Wave was killed:",
        "  old.txt",
        "/rewind undo takes this back.",
        "/rewind 1 files overwrite restores the rest too.",
    ]
    wave("-c", "-p", "/rewind 1 files overwrite")
    assert files(project) == {"old.txt": "0"}
    wave("-c", "-p", "/rewind undo")
    assert files(project) == {"old.txt": "1"}


async def run_command(session, model, command, **options):
    """Run one command in a new session, and return that session's id."""
    model.script(calls("Bash", command=command), says("Done."))
    async with session(mode="bypassPermissions", **options) as s:
        await say(s, "work")
        return s.id


async def test_from_a_subfolder_the_whole_project_is_covered(session, model, git, project):
    (project / "app").mkdir()
    (project / "top.txt").write_text("0")
    git("add", ".")
    git("commit", "-m", "Add")
    (project / "top.txt").write_text("mine")
    git("branch", "wip")
    command = "git reset -q --hard; git branch -qD wip"
    started = await run_command(session, model, command, cwd=project / "app")
    async with session(cwd=project / "app", resume=started) as s:
        assert (await s.send("/rewind 1 files")).text.splitlines()[:4] == [
            "Restored:",
            "  revert    top.txt",
            "Brought back in git:",
            f"  the branch wip at {git('rev-parse', 'HEAD')[:7]}",
        ]
    assert (project / "top.txt").read_text() == "mine"


@pytest.mark.parametrize("folder", ["app", "other", ".."])
async def test_files_return_to_their_place_after_git_is_deleted(
    session, model, git, project, folder
):
    for name in ("app", "other"):
        (project / name).mkdir()
    (project / "top.txt").write_text("0")
    started = await run_command(session, model, "rm -rf ../.git ../top.txt", cwd=project / "app")
    async with session(cwd=project / folder, resume=started) as s:
        await s.send("/undo")
    assert git("status", "--porcelain") == "?? top.txt"


async def test_a_copy_of_the_project_is_rewound_and_not_the_original(session, model, git, project):
    started = await run_command(session, model, "echo 1 > a.txt")
    shutil.copytree(project, copy := project.with_name("copy"))
    async with session(cwd=copy, resume=started) as s:
        await s.send("/rewind 1 files")
        assert ((project / "a.txt").exists(), (copy / "a.txt").exists()) == (True, False)
        await s.send("/rewind undo")
        assert (copy / "a.txt").exists()


async def test_changes_in_a_folder_that_the_session_left_are_named(session, model, git, project):
    model.script(calls("Bash", command="touch a"), calls("EnterWorktree", name="w"), says("In."))
    async with session(mode="bypassPermissions") as s:
        await say(s, "work")
        assert f"the session has left:\n  {project}/a" in (await s.send("/undo")).text
    assert (project / "a").exists()


@pytest.mark.parametrize(
    ("command", "report"),
    [
        ("rm big", ["Not restored, since they were too large, unreadable or ignored:", "  big"]),
        (
            "echo 1 > node_modules/a/index.js",
            ["Nothing that Wave watches has changed.", "Wave does not look inside node_modules."],
        ),
        (
            "rm -r node_modules/a; mkdir .GIT; touch .GIT/a",
            [
                "Not restored, since they were too large, unreadable or ignored:",
                "  .GIT",
                "Not restored, since they are dependency or cache folders:",
                "  node_modules",
            ],
        ),
        ("mkdir empty", ["Restored:", "  delete    empty/"]),
    ],
)
async def test_what_is_not_covered_is_named(session, model, project, monkeypatch, command, report):
    monkeypatch.setattr(coverage, "MAX_FILE_BYTES", 10)
    (project / "big").write_text("more than ten bytes")
    (project / "node_modules/a").mkdir(parents=True)
    async with session(resume=await run_command(session, model, command)) as s:
        assert (await s.send("/rewind 1 files")).text.splitlines() == report


async def test_commands_without_a_snapshot_are_named(session, model, project, monkeypatch):
    monkeypatch.setattr(scanner, "FOLDER_LIMIT", Amount(1, 1))
    (project / "a").write_text("too much")
    async with session(resume=await run_command(session, model, "rm a")) as s:
        assert "ran without a snapshot" in (await s.send("/rewind 1 files")).text
        assert not file_changes.covers_commands(await file_changes.spans_since(s, ""))


async def test_no_file_needed_restoring_is_said_only_if_no_command_ran(session, model, project):
    (project / ".env").symlink_to("../outside")
    model.script(calls("Bash", command="echo 1 > .env"), says("One."), says("Two."))
    async with session(mode="bypassPermissions") as s:
        await say(s, "first")
        await say(s, "second")
        assert (await s.send("/rewind 2 files")).text == "No file needed restoring."
        assert "does not look outside the project" in (await s.send("/rewind 1 files")).text


async def test_an_edit_without_a_snapshot_is_named(session, model, home):
    (home / ".wave").mkdir(exist_ok=True)
    (home / ".wave/checkpoints").touch()
    model.script(calls("Write", file_path="a", content="1"), says("Done."))
    async with session(mode="bypassPermissions") as s:
        await say(s, "write")
        assert "ran without a snapshot" in (await s.send("/rewind 1 files")).text


@pytest.mark.parametrize(
    ("before", "command"),
    [
        ("touch ~/.wave/checkpoints", "touch b"),
        ("true", "touch b; rm -r ~/.wave/checkpoints"),
        ("true", "touch b; mv ../project ../moved"),
    ],
    ids=["no store", "store deleted", "project gone"],
)
def test_print_mode_says_when_it_cannot_tell_what_changed(wave, model, history, before, command):
    history.user(f"HOME={history.home}; mkdir -p ~/.wave; {before}")
    write = calls("Write", file_path="a", content="1")
    model.script(write, calls("Bash", command=command), says("Done."))
    said = wave("-p", "work", "--afk").stderr
    assert "Changed:  1 file: a; the rest is unknown, since a snapshot is missing" in said


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="each git process needs a thread")
async def test_many_files_are_restored_without_a_thread_for_each(history, monkeypatch):
    history.user("for n in $(seq 300); do echo $n > $n; done")
    before = history.picture(history.root)
    await history.turn("for n in *; do echo changed >> $n; done")

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with ThreadPoolExecutor(1) as only_thread:
        asyncio.get_running_loop().set_default_executor(only_thread)
        await asyncio.to_thread(monkeypatch.setattr, threading.Thread, "start", refuse)
        assert await history.rewind() == []
        monkeypatch.undo()
    assert history.picture(history.root) == before


async def test_the_users_edits_stay_although_a_server_was_running(session, model, project):
    (project / "a.txt").write_text("0")
    model.script(calls("Bash", command="sleep 100; touch x", run_in_background=True), says("Up."))
    model.otherwise = says("Fine.")
    async with session(mode="bypassPermissions") as s:
        await s.send("serve")
        await s.wait_for_turn_end()
        for name in ("a.txt", "new.txt"):
            (project / name).write_text("mine")
        await s.abort()
        assert (
            "job ran or after Wave was killed:\n  a.txt\n  new.txt" in (await s.send("/undo")).text
        )
    assert files(project) == {"a.txt": "mine", "new.txt": "mine"}


async def test_the_first_scan_overlaps_a_slow_reply(session, model, git, home, monkeypatch):
    monkeypatch.setattr(context, "PREPARE_AFTER", 0)
    model.script(says(scanned := threading.Event(), "Hi."))
    async with session() as s, asyncio.timeout(30):
        await s.send("hi")
        while not list(home.glob(".wave/checkpoints/indexes/*.scan")):
            await asyncio.sleep(0.01)
        scanned.set()
        await s.wait_idle()


async def test_files_are_set_aside_and_come_back_whatever_happens_meanwhile(chat, project):
    paths = [project / "a.txt", project / "b.txt"]
    earlier = await file_changes.earlier_contents(chat, "", paths)
    assert list(earlier.values()) == [b"0\n", None]
    async with file_changes.as_they_were(chat, "", paths):
        assert files(project) == {"a.txt": "0"}
        paths[0].write_text("written by the check")
    assert files(project) == {"a.txt": "3", "b.txt": "3"}
    assert await file_changes.changed_since(chat, await file_changes.mark(chat)) == []


@pytest.mark.parametrize(
    "command",
    [
        "mv ~/notes . && echo more >> notes",
        "cd && gzip no* && gunzip -c notes.gz > ../project/notes && rm notes.gz",
        "sed s/x/y/ linked/notes > notes; rm linked/notes",
    ],
)
async def test_what_was_made_from_a_file_that_is_gone_stays(session, model, project, home, command):
    (home / "notes").write_text("mine\n")
    (project / "linked").symlink_to(home)
    model.script(calls("Bash", command=command), says("Done."))
    async with session(mode="bypassPermissions") as s:
        await say(s, "go")
        assert "only copy of something:\n  notes" in (await s.send("/undo")).text
    assert (project / "notes").read_text().startswith("mine")


async def test_what_was_made_from_the_agents_own_scratch_file_goes(session, model, project):
    commands = ("echo 1 > ~/scratch", "cat ~/scratch > new; rm ~/scratch")
    model.script(*(calls("Bash", command=command) for command in commands), says("Done."))
    async with session(mode="bypassPermissions") as s:
        await say(s, "go")
        assert files(project) == {"new": "1"}
        await s.send("/undo")
    assert files(project) == {}


def test_what_the_user_saved_during_a_command_is_listed_and_can_come_back(wave, model, project):
    (project / "a").write_text("old")
    os.mkfifo(gate := project.parent / "gate")
    model.script(calls("Bash", command="cat ../gate > /dev/null; touch built"), says("Built."))
    model.otherwise = says("Fine.")
    with wave.start("-p", "build", "--dangerously-skip-permissions") as process:
        with gate.open("w"):  # the command runs until this is closed
            (project / "a").write_text("mine")
            (project / "new").write_text("mine too")
        process.communicate()

    said = wave("-c", "-p", "/undo").stdout
    assert "revert    a\n  delete    built\n  delete    new\n/rewind undo takes this back." in said
    wave("-c", "-p", "something else")
    wave("-c", "-p", "/rewind undo")
    assert files(project) == {"a": "mine", "built": "", "new": "mine too"}


async def test_what_the_user_saves_while_a_forked_command_thinks_stays(
    session, model, project, home
):
    (command := home / ".wave/commands/fix.md").parent.mkdir(parents=True)
    command.write_text("---\ndescription: Fix\ncontext: fork\nallowed-tools: Bash\n---\nFix it.")

    def think(request):
        (project / "mine").write_text("1")
        return calls("Bash", command="touch theirs")

    model.script(calls("Skill", skill_name="fix"), think, says("Fixed."), says("Done."))
    async with session(mode="bypassPermissions") as s:
        await say(s, "go")
        assert files(project) == {"mine": "1", "theirs": ""}
        await s.send("/undo")
    assert files(project) == {"mine": "1"}


async def test_a_builds_files_do_not_hide_the_others(session, model, history):
    build = "mkdir -p web/dist web/src; for n in $(seq 250); do echo {0} > web/dist/$n; done"
    edit = "echo {0} > web/src/app.js"
    resume = await run_command(session, model, f"{build}; {edit}".format("agent"))
    history.user(f"{build}; {edit}".format("user"))
    async with session(resume=resume) as s:
        said = as_text(await s.send("/rewind 1 files"))
        assert "changed them:\n  250 files in web/dist/\n  web/src/app.js\n" in said
        said = as_text(await s.send("/rewind 1 files overwrite"))
        assert "250 files in web/dist/\n  delete    web/src/app.js\n" in said


async def test_a_folder_that_takes_the_place_of_one_of_the_same_age(history, monkeypatch):
    history.user("mkdir -p live/sub next/sub; echo 1 > live/sub/a; echo 2 > next/sub/b")
    # Folders that one checkout makes share a tick of the clock.
    same = {(history.root / name).stat().st_ino for name in ("live/sub", "next/sub")}
    monkeypatch.setattr(
        file_times, "change_time", lambda info: 1 if info.st_ino in same else info.st_ctime_ns
    )
    before = history.picture(history.root)
    await history.turn("mv live old; mv next live")
    await history.rewind()
    assert history.picture(history.root) == before
