"""A merge, a rebase or the like that is in progress."""

import pytest

from support.model import calls, says

FORGET = "git reflog expire --expire=now --all; git gc -q --prune=now"
RESOLVE = "echo both > a; git add a; git rm -q gone"
CONTINUE = f"{RESOLVE}; GIT_EDITOR=true git rebase --continue"


@pytest.fixture(autouse=True)
async def diverged(history, git):
    """`other` conflicts with `main` in `a` and `gone`. It was made after the first scan."""
    history.user("echo 1 | tee a b c gone; git add .; git commit -qm one")
    await history.turn("true")
    history.user(
        "git switch -qc other; echo other | tee a b gone new; git add .; git commit -qm other;"
        "echo more > more; git add more; git commit -qm more;"
        "git switch -q main; echo main > a; git rm -q gone; git commit -qam main"
    )


@pytest.fixture
def state(git):
    return lambda: (git("ls-files", "-s"), git("status"))


@pytest.mark.parametrize("operation", ["merge other", "rebase other", "cherry-pick other~"])
@pytest.mark.parametrize("command", [RESOLVE, "git checkout --ours a; git add a", "git add -A"])
async def test_resolved_conflicts_come_back(history, state, operation, command):
    history.user(f"! git {operation}")
    before, files = state(), history.picture(history.root)
    await history.turn(command)
    assert await history.rewind() == []
    assert (state(), history.picture(history.root)) == (before, files)
    assert history.repairs[0].left == []


@pytest.mark.parametrize("operation", ["merge other", "cherry-pick main..other", "revert other~"])
@pytest.mark.parametrize("command", ["git {} --abort", "git reset -q --hard", "rm -rf .git"])
async def test_an_aborted_operation_is_in_progress_again(history, git, state, operation, command):
    history.user(f"! git {operation}; git branch -qD other")
    before, kind = state(), operation.split()[0]
    await history.turn(command.format(kind) + ("" if "rm" in command else f"; {FORGET}"))
    assert await history.rewind() == []
    assert state() == before
    assert f"the unfinished {kind}" in history.repairs[0].additions
    git("fsck", "--full")


@pytest.mark.parametrize("operation", ["merge --squash other", "cherry-pick -n other~"])
async def test_so_are_conflicts_for_which_git_keeps_no_operation(history, state, operation):
    history.user(f"! git {operation}")
    before = state()
    await history.turn("git reset -q --hard")
    assert await history.rewind() == []
    assert state() == before


async def test_a_merge_that_came_back_has_both_parents(history, git):
    history.user("! git merge other")
    await history.turn("git merge --abort")
    await history.rewind()
    history.user(f"{RESOLVE}; git commit -q --no-edit")
    assert git("rev-parse", "HEAD^2") == git("rev-parse", "other")


@pytest.mark.parametrize(
    ("command", "afterwards"),
    [
        ("git checkout --ours a; git add a; git rm -q gone; git commit -qm merged", "true"),
        ("git checkout --ours a; git add a", "git merge --abort"),
        ("git merge --abort", "echo mine > c; git commit -qam mine"),
        ("git merge --abort", "echo mine > b; git add b"),
        ("git merge --abort", "git switch -qc next"),
        ("git merge --abort", "echo mine > b"),
    ],
)
async def test_a_merge_stays_ended_once_the_work_has_moved_on(history, git, command, afterwards):
    history.user("! git merge other")
    await history.turn(command)
    history.user(afterwards)
    await history.rewind()
    assert git("ls-files", "--unmerged") == ""
    assert not (history.root / ".git/MERGE_HEAD").exists()


def test_undoing_the_rewind_says_that_the_merge_stays(wave, model, history):
    history.user("! git merge other")
    model.script(calls("Bash", command="git merge --abort"), says("Done."))
    wave("-p", "--permission-mode", "bypassPermissions", "give up")
    assert "the unfinished merge\n  the conflicts in a, gone" in wave("-c", "-p", "/undo").stdout
    assert "A merge is still in progress" in wave("-c", "-p", "/rewind undo").stdout


async def test_the_users_own_resolution_stays(history, git):
    history.user("! git merge other")
    await history.turn(RESOLVE)
    history.user("echo mine > a; git add a")
    await history.rewind()
    assert git("show", ":a") == "mine"
    assert history.repairs[0].additions == ["the conflicts in gone"]


@pytest.mark.parametrize(
    ("setup", "command", "sentence"),
    [
        ("true", "! git merge other", "A merge has begun, and is still in progress."),
        ("true", "git bisect start", "A bisect has begun, and is still in progress."),
        ("git bisect start", "git bisect reset", "The bisect that was in progress has ended."),
        ("! git rebase other", "git rebase --abort", "The rebase that was in progress has ended."),
    ],
)
async def test_an_operation_that_stays_begun_or_ended_is_named(history, setup, command, sentence):
    history.user(setup)
    await history.turn(command)
    await history.rewind()
    assert sentence in history.repairs[0].left


@pytest.mark.parametrize(
    ("operation", "command"),
    [
        ("rebase", CONTINUE),
        ("rebase --apply", "git rebase --abort"),
        ("rebase", f"rm -rf .git/rebase-merge; {FORGET}"),
        ("merge", "git merge --abort"),
    ],
)
async def test_work_in_an_autostash_comes_back_as_a_stash(history, git, operation, command):
    history.user(f"echo uncommitted > c; ! git {operation} --autostash other")
    await history.turn(command)
    await history.rewind()
    await history.rewind()
    assert git("stash", "list", "--format=%gs") == "autostash"
    assert git("show", "stash:c") == "uncommitted"


@pytest.fixture
def escalate(wave, model):
    """The first model runs a command and fails the check. The second does nothing."""

    def run(command):
        model.script(calls("Bash", command=command), says("Done."), says("Done."))
        check = ("--until", "false", "--max-attempts", "1", "--escalate", "strong")
        return wave("-p", "--permission-mode", "bypassPermissions", "go", *check).stderr

    return run


@pytest.mark.parametrize(
    ("setup", "command"),
    [
        ("! git merge other", f"{RESOLVE}; echo 2 > c; git commit -qam merged"),
        ("! git merge other", "git merge --abort; git cherry-pick other~"),
        ("! git merge other", "git merge --abort"),
        (f"! git merge other; {RESOLVE}", "git commit -qm merged"),
        (
            "! git cherry-pick main..other",
            f"{RESOLVE}; git -c core.editor=: cherry-pick --continue",
        ),
        ("! git rebase other", CONTINUE),
        ("true", "git merge other"),
        ("true", "git cherry-pick main..other"),
        ("true", "git format-patch -1 other~ --stdout | git am"),
        ("echo mine > c", "git rebase --autostash other"),
    ],
)
def test_the_next_model_starts_at_the_same_step(history, state, escalate, setup, command):
    history.user(setup)
    before, files = state(), history.picture(history.root)
    assert "strong failed" in escalate(command)
    assert (state(), history.picture(history.root)) == (before, files)
