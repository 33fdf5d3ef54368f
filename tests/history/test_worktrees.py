import asyncio
import json
import os
import shutil
import subprocess

import pytest

from support.model import calls, says
from wave_code.config.load import load_config
from wave_code.config.options import Options
from wave_code.protocol.errors import WaveError
from wave_code.protocol.hooks import Hooks
from wave_code.system.paths import git_branch, main_repo_root
from wave_code.worktrees.contents import worktree_changes, worktree_patch
from wave_code.worktrees.lifecycle import (
    create_worktree,
    leave_worktree,
    remove_worktree,
    worktree_at,
)


@pytest.fixture
def create(project, bare_env):
    def make(name="w", cwd=project, **env):
        config = load_config(Options(cwd=str(cwd), env=bare_env | env), cwd)
        return create_worktree(config, name, Hooks())

    return make


@pytest.fixture
def commit(git, project):
    def run(files, cwd=project):
        for name, content in files.items():
            (cwd / name).write_text(content)
        git("add", *files, cwd=cwd)
        git("commit", "-m", "Change", cwd=cwd)

    return run


def user_settings(home, **settings):
    (home / ".wave").mkdir(exist_ok=True)
    (home / ".wave/settings.json").write_text(json.dumps(settings))


def hook(command):
    return [{"hooks": [{"type": "command", "command": command}]}]


async def test_it_gets_its_own_folder_and_branch_and_stays_out_of_git_status(create, git, project):
    worktree = await create("team/fix")
    assert worktree.path == project / ".wave/worktrees/team/fix"
    assert git("branch", "--show-current", cwd=worktree.path) == "worktree-team/fix"
    assert git("status", "--porcelain") == ""
    assert worktree_at(worktree.path / "sub") == worktree
    assert worktree_at(project) is None


async def test_many_can_be_made_at_once_with_random_names(create, git):
    made = await asyncio.gather(*(create("") for _ in range(6)))
    assert len({worktree.path for worktree in made}) == 6
    assert len(git("worktree", "list").splitlines()) == 7


@pytest.mark.parametrize("name", ["../x", "a/../b", "/abs", "a b", "a//b", ".", "名", "x" * 65])
async def test_a_bad_name_is_refused(create, git, project, name):
    with pytest.raises(WaveError, match="Invalid worktree name"):
        await create(name)
    assert not (project / ".wave").exists()


async def test_it_needs_a_repository_with_a_commit(create, project, request):
    with pytest.raises(WaveError, match="needs a git repository"):
        await create()
    git = request.getfixturevalue("git")
    git("update-ref", "-d", "HEAD")
    with pytest.raises(WaveError, match="no commit yet"):
        await create()


async def test_the_base_is_the_default_branch_unless_the_settings_say_head(
    create, git, commit, home, bare_env
):
    git("update-ref", "refs/remotes/origin/master", "HEAD")
    commit({"unpushed": "1"})
    assert not ((await create("fresh")).path / "unpushed").exists()

    git("switch", "-c", "feature")
    commit({"feature": "1"})
    user_settings(home, worktree={"baseRef": "head"})
    worktree = await create("head")
    assert (worktree.path / "feature").exists()
    assert not await worktree_changes(worktree, bare_env)


async def test_an_existing_folder_or_branch_is_reused(create, commit, bare_env):
    worktree = await create()
    commit({"work": "1"}, cwd=worktree.path)
    (worktree.path / "draft").touch()
    assert await create() == worktree
    assert (worktree.path / "draft").exists()

    shutil.rmtree(worktree.path)
    assert (await create()).path.joinpath("work").exists()
    assert str(await worktree_changes(worktree, bare_env)) == "1 commit"


async def test_it_can_be_returned_to_after_the_project_was_moved(create, git, project, bare_env):
    ((await create()).path / "work").touch()
    moved = project.rename(project.with_name("项目"))
    worktree = await create(cwd=moved)
    assert git("status", "--porcelain", "-b", cwd=worktree.path) == "## worktree-w\n?? work"
    assert "prunable" not in git("worktree", "list", cwd=moved)
    assert str(await worktree_changes(worktree, bare_env)) == "1 changed file"


async def test_a_copy_of_the_project_does_not_take_the_originals_worktree(create, git, project):
    await create()
    listed = git("worktree", "list")
    copy = shutil.copytree(project, project.with_name("copy"))
    with pytest.raises(WaveError, match="not a worktree of this repository"):
        await create(cwd=copy)
    assert git("worktree", "list") == listed


async def test_a_folder_that_is_no_worktree_is_not_taken_over(create, git, project):
    (project / ".wave/worktrees/w").mkdir(parents=True)
    (project / ".wave/worktrees/w/mine").touch()
    with pytest.raises(WaveError, match="is not a worktree"):
        await create()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_local_settings_and_included_ignored_files_are_copied(
    create, commit, project, bare_env, encoding
):
    commit({".gitignore": ".env\nconf/\nbig\n"})
    rules = "# local\r\n.env \r\n\r\nconf/*\r\n!conf/not\r\ndraft\r\n"
    (project / ".worktreeinclude").write_text(rules, encoding)
    for name in (".env", "conf/密钥.json", "conf/not", "big", "draft", ".wave/settings.local.json"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("{}")
    (project / ".env").chmod(0o600)

    worktree = await create()

    copied = {str(p.relative_to(worktree.path)) for p in worktree.path.rglob("*") if p.is_file()}
    tracked = {".git", ".gitignore"}
    assert copied - tracked == {".env", "conf/密钥.json", ".wave/settings.local.json"}
    assert (worktree.path / ".env").stat().st_mode & 0o777 == 0o600
    assert not await worktree_changes(worktree, bare_env)


async def test_a_copy_that_outlives_its_original_is_work(create, commit, git, project, bare_env):
    commit({".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    (project / ".env").write_text("KEY=1")
    worktree = await create()
    git("clean", "-fx", ".env")
    assert str(await worktree_changes(worktree, bare_env)) == "1 changed file"
    assert (await worktree_patch(worktree, bare_env)).lacks == ".env"
    (worktree.path / ".env").rename(project / ".env")
    assert not await worktree_changes(worktree, bare_env)


async def test_git_hooks_do_not_run_and_git_variables_do_not_mislead(
    create, git, project, tmp_path
):
    script = project / ".git/hooks/post-checkout"
    script.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    script.chmod(0o755)
    await create(GIT_DIR=str(tmp_path / "none"), GIT_INDEX_FILE=str(tmp_path / "ran"))
    assert not (tmp_path / "ran").exists()


async def test_an_untouched_one_is_deleted_with_its_branch(create, git, commit, bare_env):
    commit({".gitignore": "__pycache__\n"})
    worktree, said = await create(), []
    (worktree.path / "__pycache__").mkdir()
    (worktree.path / "__pycache__/a.pyc").touch()
    assert await leave_worktree(worktree, bare_env, Hooks(), said.append) is None
    assert said == ["Deleting worktree ...", "Done."]
    assert not worktree.path.exists()
    assert git("branch", "--format=%(refname:short)") == "main"


@pytest.mark.parametrize(
    ("work", "holds"),
    [
        ("echo 2 > a; touch new", "2 changed files"),
        ("touch .env", "1 changed file"),
        ("git update-index --assume-unchanged a; echo 2 > a", "1 changed file"),
        (
            "git config filter.strip.clean 'head -1'; echo output >> a.ipynb; git add a.ipynb",
            "1 changed file",
        ),
        ("git commit -q --allow-empty -m x; git update-ref refs/remotes/origin/x HEAD", "1 commit"),
        ("git commit -q --allow-empty -m x; git switch -q --detach main", "1 commit"),
        (
            "git switch -q --detach; git commit -q --allow-empty -m x; rm a",
            "1 changed file and 1 commit",
        ),
        (
            "echo 2 > a; git rebase -q --autostash --exec false HEAD~ || true",
            "an unfinished rebase",
        ),
        ("git bisect start", "an unfinished bisect"),
        ("echo junk > .git", "contents that could not be checked"),
    ],
)
async def test_one_that_holds_work_is_kept(create, git, commit, bare_env, work, holds):
    rules = {".gitignore": ".env\n", ".gitattributes": "*.ipynb filter=strip\n"}
    commit({"a": "1", "a.ipynb": "code\n", **rules})
    git("config", "status.showUntrackedFiles", "no")
    worktree, said = await create(), []
    git("-c", f"alias.work=!{work}", "work", cwd=worktree.path)
    changes = await leave_worktree(worktree, bare_env, Hooks(), said.append)
    assert str(changes).startswith(holds)
    assert said == []
    assert worktree.path.exists()


async def test_removal_keeps_any_other_branch(create, git, commit, bare_env):
    worktree = await create()
    git("switch", "-c", "feature", cwd=worktree.path)
    commit({"a": "1"}, cwd=worktree.path)
    await remove_worktree(worktree, bare_env, Hooks())
    assert git("branch", "--format=%(refname:short)").split() == ["feature", "main"]


async def test_a_failed_removal_says_why_instead_of_done(create, git, bare_env):
    worktree, said = await create(), []
    git("worktree", "lock", worktree.path)
    await leave_worktree(worktree, bare_env, Hooks(), said.append)
    [_, error] = said
    assert "locked" in error
    assert worktree.path.exists()


async def test_the_patch_holds_commits_edits_and_new_files(
    create, git, commit, project, bare_env, history
):
    commit({"a": "1\n", "b": "1\n"})
    git("config", "diff.noprefix", "true")
    worktree = await create()
    assert (await worktree_patch(worktree, bare_env)).patch == b""
    commit({"a": "2\n"}, cwd=worktree.path)
    (worktree.path / "b").unlink()
    (worktree.path / "新.bin").write_bytes(b"\0\xff")
    status, expected = git("status", "-s", cwd=worktree.path), history.picture(worktree.path)

    (patch := project.parent / "patch").write_bytes(
        (await worktree_patch(worktree, bare_env)).patch
    )

    assert git("status", "-s", cwd=worktree.path) == status
    await remove_worktree(worktree, bare_env, Hooks())
    git("apply", patch)
    assert history.picture(project) == expected


def test_print_mode_removes_an_untouched_worktree_and_keeps_one_with_work(
    wave, model, git, project
):
    model.script(says("Hi."), calls("Write", file_path="a.txt", content="1"), says("Written."))
    done = wave("-w", "idle", "-p", "hi")
    assert done.stdout == "Hi.\n"
    assert "Deleting worktree ...\nDone.\n" in done.stderr

    done = wave("-w", "busy", "-p", "write", "--permission-mode", "acceptEdits")
    [kept] = (project / ".wave/worktrees").iterdir()
    assert (kept / "a.txt").read_text() == "1"
    assert str(kept) in done.stderr
    assert "Deleting" not in done.stderr


def test_a_worktree_outlasts_an_undo_that_may_be_taken_back(wave, model, git, project):
    assert "Deleting" in wave("-w", "idle", "-p", "/status").stderr
    model.script(calls("Write", file_path="a.txt", content="1"), says("Written."))
    wave("-w", "busy", "-p", "write", "--permission-mode", "acceptEdits")
    written = project / ".wave/worktrees/busy/a.txt"
    wave("-c", "-p", "/undo")
    assert not written.exists()
    wave("-c", "-p", "/rewind undo")
    assert written.read_text() == "1"


def test_hooks_take_the_place_of_git(wave, model, home, tmp_path):
    made = tmp_path / "made"
    create = hook(f"mkdir -p {made}; cat > {tmp_path}/asked; echo copying; echo {made}")
    remove = hook(f"cat > {tmp_path}/told; rm -r {made}")
    user_settings(home, hooks={"WorktreeCreate": create, "WorktreeRemove": remove})
    model.script(says("Hi."), calls("Write", file_path="a", content="1"), says("OK."), says("Hi."))

    assert "Deleting worktree ...\nDone.\n" in wave("-w", "x", "-p", "hi").stderr
    assert json.loads((tmp_path / "asked").read_text())["name"] == "x"
    assert json.loads((tmp_path / "told").read_text())["worktree_path"] == str(made)
    assert not made.exists()

    wave("-w", "x", "-p", "write", "--permission-mode", "acceptEdits")
    wave("-w", "x", "-p", "hi")
    assert (made / "a").read_text() == "1"


@pytest.mark.parametrize(("command", "why"), [("echo full >&2; exit 1", "full"), ("true", "path")])
def test_a_create_hook_that_fails_stops_the_run(wave, home, command, why):
    user_settings(home, hooks={"WorktreeCreate": hook(command)})
    done = wave("-w", "x", "-p", "hi")
    assert done.returncode == 1
    assert why in done.stderr


async def test_the_model_can_enter_and_leave_but_not_discard_work(session, model, git, project):
    model.script(
        calls("EnterWorktree", name="try"),
        calls("EnterWorktree"),
        calls("Write", file_path="a.txt", content="1"),
        calls("Write", file_path=str(project / "b.txt"), content="1"),
        calls("ExitWorktree", action="remove"),
        calls("ExitWorktree", action="remove", discard_changes=True),
        calls("ExitWorktree", action="keep"),
        calls("ExitWorktree", action="keep"),
        says("Done."),
    )
    async with session(mode="acceptEdits", unattended="deny") as s:
        await s.send("try it in a worktree")
        await s.wait_idle()
        assert s.info().cwd == str(project)

    _, again, _, _, refused, _, _, outside = model.requests[-1].results
    assert "already in" in again
    assert "1 changed file" in refused
    assert "not in a worktree" in outside
    assert (project / ".wave/worktrees/try/a.txt").exists()
    assert not (project / "b.txt").exists()


async def test_with_the_users_yes_it_is_removed_and_the_session_returns(
    session, model, git, project
):
    (start := project / "sub").mkdir()
    model.script(
        calls("EnterWorktree", name="try"),
        calls("Bash", command="touch a"),
        calls("ExitWorktree", action="remove", discard_changes=True),
        calls("Bash", command="pwd"),
        says("Done."),
    )
    async with session(cwd=start, unattended="approve") as s:
        await s.send("try it, and throw it away")
        await s.wait_idle()
        assert (await s.send("/rewind")).rows
    assert model.requests[-1].results[-1].strip() == str(start)
    assert len(git("worktree", "list").splitlines()) == 1


@pytest.mark.parametrize("how", ["flag", "tool"])
def test_a_subfolders_rules_hold_in_its_worktree(wave, model, git, files, project, how):
    files({"api/.wave/settings.json": '{"permissions": {"deny": ["Bash(touch *)"]}}'})
    if how == "tool":
        model.script(calls("EnterWorktree", name="x"))
    model.script(calls("Bash", command="touch a"), says("Denied."))
    wave("-p", "go", "--afk", *(["-w", "x"] if how == "flag" else []), cwd=project / "api")
    assert "denied by the rule Bash(touch *)" in model.requests[-1].last
    assert len(git("worktree", "list").splitlines()) == 1


def test_a_check_runs_in_the_worktrees_copy_of_the_subfolder(wave, model, git, files, project):
    files({"check.sh": "true", "api/check.sh": "false"})
    git("add", ".")
    git("commit", "-m", "Add checks")
    model.script(says("Done."))
    flags = ("-w", "x", "--until", "sh check.sh", "--max-attempts", "1")
    assert wave("-p", "go", *flags, cwd=project / "api").returncode == 1


def test_a_worktree_session_can_rewind(wave, model, git, project):
    model.script(calls("Bash", command="touch a"), says("Made."))
    wave("-w", "x", "-p", "make it", "--afk")
    assert "delete    a" in wave("-w", "x", "-c", "-p", "/rewind 1 files").stdout
    assert not (project / ".wave/worktrees/x/a").exists()


async def test_an_untouched_worktree_stays_while_another_session_is_in_it(
    session, wave, model, git, project, home
):
    model.script(says("Hi."), says("Hi."))
    path = project / ".wave/worktrees/w"

    async with session(worktree="w"):
        done = await asyncio.to_thread(wave, "-w", "w", "-p", "hi")
        assert "another session in it" in done.stderr
        [seat] = (home / ".wave/worktree-seats").iterdir()
    assert path.is_dir()

    seat.write_text("1")  # as a killed session leaves it
    assert "Done." in wave("-w", "w", "-p", "hi").stderr
    assert not path.exists() and not seat.exists()


def test_entering_one_does_not_shed_the_checkouts_deny_rules(wave, model, git, project):
    (project / ".wave").mkdir()
    (project / ".wave/settings.json").write_text('{"permissions": {"deny": ["Bash(touch *)"]}}')
    model.script(calls("EnterWorktree", name="w"), calls("Bash", command="touch x"), says("Done."))

    wave("-p", "go", "--afk")

    assert "denied by the rule Bash(touch *)" in model.requests[-1].last


@pytest.mark.parametrize("layout", ["submodule", "separate", "bare"])
async def test_a_checkout_whose_git_folder_is_elsewhere_keeps_its_worktrees(
    create, git, project, tmp_path, bare_env, layout
):
    checkout, store = project / "inner", tmp_path.resolve() / "store.git"
    if layout == "submodule":
        git("-c", "protocol.file.allow=always", "submodule", "add", project, "inner")
    elif layout == "separate":
        git("clone", "--separate-git-dir", store, project, checkout)
    else:
        git("clone", "--bare", project, store)
        git("worktree", "add", checkout, "main", cwd=store)
    (checkout / ".wave").mkdir()
    (checkout / ".wave/settings.local.json").write_text('{"permissions": {"deny": ["Bash"]}}')

    worktree = await create(cwd=checkout)

    assert worktree.path == checkout / ".wave/worktrees/w"
    assert (worktree_at(worktree.path), main_repo_root(worktree.path)) == (worktree, checkout)
    assert git("status", "--porcelain", cwd=checkout) == ""
    assert await leave_worktree(worktree, bare_env, Hooks(), lambda text: None) is None
    assert not worktree.path.exists()


def test_the_stand_in_head_of_a_reftable_is_no_branch(git, project):
    assert git_branch(project) == "main"
    (project / ".git/HEAD").write_text("ref: refs/heads/.invalid\n")
    assert git_branch(project) == ""


@pytest.fixture
def with_submodule(history, git):
    history.user(
        "git init -q ../lib; cd ../lib; echo 1 > f; git add f; git commit -qm x; cd ../project;"
        "git -c protocol.file.allow=always submodule -q add ../lib; echo out > .gitignore;"
        "git add .; git commit -qm x"
    )


@pytest.mark.parametrize("before", ["true", "git submodule -q deinit lib"])
async def test_it_gets_the_submodules_that_are_at_hand(
    create, with_submodule, history, git, bare_env, before
):
    history.user(before)
    worktree = await create()
    assert ((worktree.path / "lib/f").read_text(), worktree.warning) == ("1\n", "")
    assert git("status", "--porcelain", cwd=worktree.path) == ""
    assert await leave_worktree(worktree, bare_env, Hooks(), print) is None
    assert len(git("worktree", "list").splitlines()) == 1


async def test_a_missing_submodule_is_named_and_a_file_in_it_is_work(
    create, with_submodule, history, bare_env
):
    history.user("git submodule -q deinit lib; rm -rf .git/modules")
    worktree = await create()
    assert "lacks these submodules: lib" in worktree.warning
    (worktree.path / "lib/new.py").touch()
    assert str(await worktree_changes(worktree, bare_env)) == "1 changed file"


@pytest.mark.parametrize(
    "work",
    [
        "git -C lib commit -q --allow-empty -m y; git commit -qam y; git -C $MAIN merge -q $BRANCH",
        "git -C lib commit -q --allow-empty -m y; git submodule -q update",
        "git switch -q --detach; git commit -q --allow-empty -m y; git switch -q -",
        "git switch -q --detach; git commit -q --allow-empty -m y; git rebase -q main $BRANCH",
        "git switch -q --detach; git commit -q --allow-empty -m y; git rebase -qf main $BRANCH",
        "git init -q out; git -C out commit -q --allow-empty -m y",
        "touch a; git add a; git commit -qm y; git reset -q --hard HEAD~",
        "touch a; git add a; git commit -qm y; git switch -qC $BRANCH main",
        "cd lib; touch a; git add a; git commit -qm y; git reset -q --hard HEAD~",
    ],
)
async def test_a_commit_that_exists_only_there_is_work(
    create, with_submodule, history, bare_env, work
):
    worktree = await create()
    history.user(f"MAIN=$PWD BRANCH={worktree.branch}; cd {worktree.path}; {work}")
    assert str(await worktree_changes(worktree, bare_env)) == "1 commit"


async def test_the_commits_that_a_rebase_replaced_are_no_work(create, commit, git, bare_env):
    worktree = await create()
    commit({"a": "1"}, cwd=worktree.path)
    commit({"b": "2"})
    git("-C", worktree.path, "rebase", "main")
    git("merge", worktree.branch)
    assert not await worktree_changes(worktree, bare_env)


async def test_nor_are_those_that_were_squashed(create, commit, git, history, bare_env):
    worktree = await create()
    commit({"a": "1"}, cwd=worktree.path)
    commit({"b": "2"}, cwd=worktree.path)
    history.user(f"cd {worktree.path}; git reset -q --soft main; git commit -qm both")
    git("merge", worktree.branch)
    assert not await worktree_changes(worktree, bare_env)


def test_nor_those_that_were_dropped_before_a_hook_copied_the_repository(
    wave, model, commit, git, home, tmp_path
):
    commit({"a": "1"})
    git("reset", "--hard", "HEAD~")
    copy = tmp_path / "copy"
    create, remove = hook(f"cp -R . {copy}; echo {copy}"), hook(f"rm -rf {copy}")
    user_settings(home, hooks={"WorktreeCreate": create, "WorktreeRemove": remove})
    model.script(says("Hi."))
    assert "Done." in wave("-w", "x", "-p", "hi").stderr


async def test_a_merged_worktree_is_removed(create, commit, git, bare_env, home):
    worktree = await create()
    commit({"a": "1"}, cwd=worktree.path)
    git("merge", worktree.branch)
    (worktree.path / "node_modules/locked").mkdir(parents=True)
    (worktree.path / "node_modules/locked/file").touch()
    (worktree.path / "node_modules/locked").chmod(0o500)
    (worktree.main / ".git/info/exclude").write_text("node_modules")
    assert await leave_worktree(worktree, bare_env, Hooks(), print) is None
    assert list(worktree.path.parent.iterdir()) == []
    assert list(home.glob(".wave/checkpoints/indexes/*")) == []


async def test_a_creation_that_fails_leaves_nothing(create, commit, git, project):
    commit({".gitattributes": "a filter=broken", "a": "1"})
    git("config", "filter.broken.smudge", "false")
    git("config", "filter.broken.required", "true")
    with pytest.raises(WaveError, match="Cannot create the worktree w"):
        await create()
    assert list((project / ".wave/worktrees").iterdir()) == []
    assert git("branch", "--format=%(refname:short)") == "main"
    assert len(git("worktree", "list").splitlines()) == 1


async def test_what_a_crash_left_is_cleared_by_the_next_run(create, git, project, home):
    gone = await create("gone")
    git("worktree", "remove", gone.path)
    git("worktree", "add", "--detach", "--lock", ".wave/worktrees/~dead/w")
    (project / ".wave/worktrees/~dead.lock").write_text("held")
    worktree = await create()
    assert list(worktree.path.parent.iterdir()) == [worktree.path]
    assert len(git("worktree", "list").splitlines()) == 2
    assert len(list(home.glob(".wave/worktree-origins/*"))) == 1
    assert len(list(home.glob(".wave/checkpoints/indexes/*.scan"))) == 1


async def test_a_project_whose_name_is_not_utf8_can_have_one(create, git, project, bare_env):
    folder = project.with_name(os.fsdecode("说明".encode("gbk")))
    shutil.copytree(project, folder)
    worktree = await create(cwd=folder)
    (worktree.path / "a").write_text("1\n")
    assert b"+1\n" in (await worktree_patch(worktree, bare_env)).patch
    await remove_worktree(worktree, bare_env, Hooks())
    assert not worktree.path.exists()


async def test_no_index_or_history_is_added_for_each_worktree(
    create, with_submodule, bare_env, home
):
    sizes = []
    for name in ("first", "second"):
        await remove_worktree(await create(name), bare_env, Hooks())
        sizes.append(len(list(home.glob(".wave/checkpoints/[hi]*/*"))))
    assert sizes[0] == sizes[1]


@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv")
def test_a_read_only_cache_does_not_stop_its_removal(model, commit, project, env):
    commit({".gitignore": "node_modules\n"})
    fill = "mkdir -p node_modules/a; chmod -R a-w node_modules; touch node_modules/b"
    model.script(calls("Bash", command=fill), says("Done."))
    # Root could delete the folder whatever its mode.
    without_powers = ["setpriv", "--bounding-set=-all"] if os.geteuid() == 0 else []
    argv = [*without_powers, "wave", "-w", "job", "-p", "go", "--afk"]
    subprocess.run(argv, cwd=project, env=env, stdin=subprocess.DEVNULL, check=True)
    assert "Permission denied" in model.requests[1].last
    assert os.listdir(project / ".wave/worktrees") == []
