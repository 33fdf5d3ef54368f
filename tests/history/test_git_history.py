"""Branches, stashes and repositories that a command deleted."""

import pytest

FORGET = "git reflog expire --expire=now --all; git gc -q --prune=now"


@pytest.fixture
def work(history, git):
    """A repository with a commit on `main`, another on `wip`, a tag and two stashes."""
    history.user(
        "echo 1 > a; git add a; git commit -qm one; git tag -am release v1;"
        "git switch -qc wip; echo 2 > a; git commit -qam two; git switch -q main;"
        "echo 3 > a; git stash -qm first; echo 4 > a; git stash -qm second;"
        "touch .env; echo .env > .git/info/exclude"
    )
    return lambda: (git("show-ref", "--heads", "--tags"), git("stash", "list", "--format=%H %gs"))


@pytest.mark.parametrize(
    "command",
    [f"git stash clear; git branch -qD wip; git tag -d v1; {FORGET}", "find . -delete"],
)
async def test_deleted_branches_tags_and_stashes_come_back(history, git, work, command):
    before = work()
    await history.turn(command)
    assert await history.rewind() == []
    assert work() == before
    assert git("status", "--porcelain", "--branch") == "## main"
    git("fsck", "--full")


async def test_commits_made_after_the_first_snapshot_are_saved_too(history, git, work):
    await history.turn("true")
    history.user("git switch -qc later; echo 5 > a; git commit -qam three; git switch -q main")
    before = work()
    await history.turn(f"git branch -qD later; {FORGET}")
    await history.rewind()
    assert work() == before
    assert git("show", "later:a") == "5"


async def test_a_branch_is_never_moved_and_its_dropped_commits_get_a_new_one(history, git, work):
    old = git("rev-parse", "wip")
    await history.turn(f"git branch -f wip main; {FORGET}")
    await history.rewind()
    assert git("rev-parse", "wip") == git("rev-parse", "main")
    assert git("rev-parse", f"rescued/wip-{old[:7]}") == old
    [repair] = history.repairs
    assert repair.left == [
        f"The branch wip is at {git('rev-parse', 'main')[:7]}, and was at {old[:7]}."
    ]


async def test_what_the_agent_added_stays_and_is_named(history, git, work):
    await history.turn(
        "git switch -qc new; echo 5 > a; git commit -qam x; echo 6 > a; git stash -qm y"
    )
    after = work()
    await history.rewind()
    assert work() == after
    assert (history.root / "a").read_text() == "1\n"
    assert history.repairs[0].left == [
        "It is on new, and was on main.",
        "The branch new is new.",
        "The stash On new: y is new.",
    ]


async def test_what_the_user_deleted_stays_deleted(history, git, work):
    await history.turn("touch b")
    history.user("git branch -qD wip; git stash drop -q")
    after = work()
    await history.turn("touch c")
    await history.rewind()
    assert (work(), history.repairs) == (after, [])


@pytest.mark.parametrize(
    "setup",
    [
        "git clone -q . inner",
        "git clone -q --depth 1 file://$PWD inner",
        "git clone -q --shared . inner",
        "git -c protocol.file.allow=always submodule -q add $PWD inner",
    ],
    ids=["nested", "shallow", "shared", "submodule"],
)
@pytest.mark.parametrize("command", ["rm -rf inner", "rm -rf inner .git"])
async def test_an_inner_repository_comes_back_with_its_commits(history, git, work, setup, command):
    history.user(f"{setup}; cd inner; git switch -q --detach; echo 9 > a; git commit -qam mine")
    inner = history.root / "inner"
    log = git("log", "--format=%H", cwd=inner)
    await history.turn(command)
    assert await history.rewind() == []
    assert git("rev-parse", "--show-toplevel", cwd=inner) == str(inner)
    assert git("log", "--format=%H", cwd=inner) == log
    assert git("status", "--porcelain", cwd=inner) == ""


async def test_a_submodule_that_was_moved_works_in_its_old_place(history, git, work):
    history.user("git -c protocol.file.allow=always submodule -q add $PWD inner; git commit -qm in")
    await history.turn("git mv inner moved")
    assert await history.rewind() == []
    inner = history.root / "inner"
    assert git("rev-parse", "--show-toplevel", cwd=inner) == str(inner)
    assert git("status", "--porcelain", cwd=inner) == ""
    git("status")


async def test_lost_ignore_rules_are_named(history, work):
    await history.turn("echo build > .git/info/exclude")
    await history.rewind()
    assert history.repairs[0].left == ["Its .git/info/exclude has lost rules."]


@pytest.mark.parametrize("left_out", ["blob:none", "tree:0"])
@pytest.mark.parametrize("command", [f"git branch -qD mine; {FORGET}", "rm -rf .git"])
async def test_a_partial_clone_gets_its_commits_back(history, left_out, command):
    def advance(*numbers):
        for n in numbers:
            history.user(f"cd ../origin; echo {n} > a; git add a; git commit -qm {n}")

    history.user("git init -qb main ../origin; git -C ../origin config uploadpack.allowFilter true")
    advance(1, 2)
    history.user(f"git clone -q --filter={left_out} file://$PWD/../origin .")
    await history.turn("true")
    advance(3, 4)
    history.user(
        "git pull -q; git switch -qc mine; echo mine > a; git commit -qam mine; git switch -q main"
    )
    await history.turn(command)
    assert await history.rewind() == []
    history.user('test "$(git show mine:a)" = mine; test "$(git rev-list --count mine)" = 5')
    history.user("git fsck --full; git gc -q")


async def test_looking_at_a_repository_never_fetches(history, git, tmp_path):
    git("config", "remote.origin.url", str(tmp_path))
    git("config", "remote.origin.promisor", "true")
    git("config", "remote.origin.uploadpack", f"touch {tmp_path}/ran; false")
    (history.root / ".git/refs/heads/missing").write_text("1" * 40 + "\n")
    await history.turn("touch a")
    assert await history.rewind() == []
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def bare(history):
    """The layout with a bare repository at the top, and a worktree for each branch."""
    history.user(
        "git init -qb main ../origin; git -C ../origin commit -q --allow-empty -m one;"
        "git clone -q --bare ../origin .bare; echo 'gitdir: ./.bare' > .git;"
        "git worktree add -q main"
    )


async def test_no_commit_is_taken_from_a_bare_repository(history, bare):
    await history.turn("touch notes; cd main; echo 1 > a; git add a; git commit -qm agent")
    history.user("cd main; echo 2 > b; git add b; git commit -qm user")
    assert await history.rewind() == [".bare"]
    assert not (history.root / "notes").exists() and not history.plan.folders
    history.user("git fsck --full; git show main:a")


async def test_a_deleted_bare_repository_comes_back(history):
    history.user("git init -q --bare remote.git")
    before = history.picture(history.root)
    await history.turn("rm -rf remote.git")
    assert await history.rewind() == []
    assert history.picture(history.root) == before


async def test_another_systems_history_is_restored_only_with_overwrite(history):
    history.user("mkdir -p .hg/store; echo one > .hg/store/log")
    await history.turn("echo two >> .hg/store/log")
    assert await history.rewind() == [".hg"]
    assert await history.rewind(overwrite=True) == []
    assert (history.root / ".hg/store/log").read_text() == "one\n"
