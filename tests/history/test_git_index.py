"""What was staged, and which files a sparse checkout has."""

import pytest

from support.model import calls, says

FORGET = "git reflog expire --expire=now --all; git gc -q --prune=now"
STAGE = "echo staged > a; git add a; echo later > a"


@pytest.fixture(autouse=True)
async def scanned(history, git):
    """A repository that was scanned before anything was staged, so no blob is saved by chance."""
    history.user("mkdir app far; echo 1 | tee a b app/c far/d; git add .; git commit -qm one")
    await history.turn("true")


@pytest.fixture
def index(git):
    return lambda: (git("ls-files", "-st"), git("status", "--porcelain"))


def rescued(git, name="a"):
    branches = git("branch", "--list", "--format=%(refname)", "rescued/staged-*").split()
    return sorted(git("show", f"{branch}:{name}") for branch in branches)


@pytest.mark.parametrize("packing", ["true", "git gc -q"])
@pytest.mark.parametrize(
    "command",
    [
        f"git reset -q --hard; {FORGET}",
        f"git add -A; {FORGET}",
        f"git restore --staged .; {FORGET}",
        f"git stash -q; git stash drop -q; {FORGET}",
        "rm .git/index",
        "rm -rf .git",
    ],
)
async def test_what_was_staged_is_back_in_the_index(history, git, index, packing, command):
    history.user(
        f"{STAGE}; git rm -q b; chmod +x app/c; ln -s a link; touch empty; echo new > 'n ew';"
        f"git add app link empty 'n ew'; rm 'n ew'; {packing}"
    )
    before, files = index(), history.picture(history.root)
    await history.turn(command)
    assert await history.rewind() == []
    assert (git("show", ":a"), git("show", ":n ew")) == ("staged", "new")
    assert history.picture(history.root) == files
    if command != "rm .git/index":  # which stages the deletion of every other file
        assert index() == before
    assert rescued(git) == []
    git("fsck", "--full")


async def test_staged_content_comes_back_before_the_first_commit(history, git):
    history.user(f"rm -rf .git; git init -q; {STAGE}")
    await history.turn("rm -rf .git")
    await history.rewind()
    assert git("show", ":a") == "staged"


async def test_what_the_user_staged_afterwards_stays(history, git):
    history.user(STAGE)
    await history.turn("git reset -q --hard")
    history.user("touch mine; git add mine")
    await history.rewind()
    assert git("status", "--porcelain").splitlines() == ["MM a", "A  mine"]
    [repair] = history.repairs
    assert (repair.additions, repair.left) == (["what was staged for a"], [])


@pytest.mark.parametrize(
    ("command", "afterwards"),
    [
        ("git reset -q --hard", "echo mine > a; git add a"),
        ("git reset -q --hard", "echo mine > a; git commit -qam mine"),
        ("git reset -q --hard", "rm a; mkdir a; touch a/mine; git add a"),
        ("git commit -qam two", "true"),
        ("echo 2 > a; git add a; echo 3 > a", "true"),
        ("rm -rf .git; git init -q; git add .; git commit -qm new", "true"),
    ],
)
async def test_a_version_that_would_replace_other_work_gets_a_branch(
    history, git, command, afterwards
):
    history.user(STAGE)
    await history.turn(f"{command}; {FORGET}")
    history.user(afterwards)
    entries = git("ls-files", "-s")
    await history.rewind()
    assert "What was staged for a is kept on the branch" in history.repairs[0].left[-1]
    await history.rewind()
    assert (git("ls-files", "-s"), rescued(git)) == (entries, ["staged"])
    git("fsck", "--full")


async def test_every_version_that_the_user_staged_is_kept(history, git):
    for version in "123":
        history.user(f"echo v{version} > a; git add a; echo later > a")
        await history.turn("git reset -q --hard")
    await history.rewind()
    assert (git("show", ":a"), rescued(git)) == ("v3", ["v1", "v2"])


async def test_a_version_that_was_committed_needs_no_branch(history, git):
    history.user(STAGE)
    await history.turn("git commit -qm two; git commit -qam three")
    await history.rewind()
    assert (git("show", ":a"), rescued(git)) == ("later", [])


@pytest.mark.parametrize("command", ["git reset -q --hard", "git add -u", "rm -rf .git"])
async def test_the_marks_of_add_n_come_back(history, index, command):
    history.user("echo 2 | tee '新*' 新的; git add -N ':(literal)新*'; git rm -q --cached b")
    history.user("git add -N b")
    before = index()
    await history.turn(command)
    await history.rewind()
    assert index() == before


async def test_other_changes_to_the_index_are_named(history):
    await history.turn("echo 2 > new; git add new")
    await history.rewind()
    [repair] = history.repairs
    assert (repair.additions, repair.left) == ([], ["What is staged has changed for new."])


async def test_a_change_beside_a_background_job_needs_overwrite(history, git):
    history.user(STAGE)
    history.job_is_running = True
    await history.finish()
    history.user("git add a")
    history.job_is_running = False
    await history.finish()
    await history.rewind()
    assert git("show", ":a") == "later"
    await history.rewind(overwrite=True)
    assert git("show", ":a") == "staged"


@pytest.mark.parametrize(
    "setup",
    [
        "true",
        "git sparse-checkout set app",
        "git sparse-checkout set --sparse-index app",
        "git sparse-checkout set --no-cone /app/ /a",
    ],
)
@pytest.mark.parametrize(
    "command", ["git sparse-checkout disable", "git sparse-checkout set --cone far", "rm -rf .git"]
)
async def test_a_sparse_checkout_is_as_it_was(history, git, index, setup, command):
    history.user(f"{setup}; {STAGE}")
    before, files = index(), history.picture(history.root)
    await history.turn(command)
    assert await history.rewind() == []
    assert (index(), history.picture(history.root)) == (before, files)
    if setup != "true":
        git("sparse-checkout", "reapply")
        assert index() == before


async def test_patterns_that_the_user_set_afterwards_stay(history, git):
    await history.turn("git sparse-checkout set app")
    history.user("git sparse-checkout set far")
    await history.rewind()
    assert git("sparse-checkout", "list") == "far"
    assert "Its sparse-checkout patterns changed." in history.repairs[0].left


def test_undoing_a_rewind_takes_the_patterns_along(wave, model, history, git):
    history.user(f"git sparse-checkout set app; {STAGE}")
    command = "git reset -q --hard; git sparse-checkout set far"
    model.script(calls("Bash", command=command), says("Done."))
    wave("-p", "--permission-mode", "bypassPermissions", "tidy up")

    said = wave("-c", "-p", "/undo").stdout
    assert "what was staged for a" in said and "the sparse-checkout patterns" in said
    assert (git("sparse-checkout", "list"), git("status", "--porcelain")) == ("app", "MM a")

    wave("-c", "-p", "/rewind undo")
    assert (git("sparse-checkout", "list"), git("status", "--porcelain")) == ("far", "MM a")


@pytest.mark.parametrize(("staged", "committed"), [("new", "new/in"), ("new/in", "new")])
async def test_a_staged_file_does_not_push_out_a_committed_one(history, git, staged, committed):
    add = "mkdir -p $(dirname {0}); echo {1} > {0}; git add {0}".format
    history.user(add(staged, "staged"))
    await history.turn("git reset -q --hard")
    history.user(f"{add(committed, 'mine')}; git commit -qm mine")
    await history.rewind()
    assert (git("status", "--porcelain"), rescued(git, staged)) == ("", ["staged"])


@pytest.mark.parametrize(("name", "key"), [("it's", "clean"), ("x=y", "process")])
@pytest.mark.parametrize(
    "command", ["git add a", "git reset -q --hard", "git sparse-checkout set app"]
)
async def test_a_rewind_runs_no_filter(history, git, tmp_path, command, name, key):
    (history.root / ".gitattributes").write_text(f"* filter={name}\n")
    history.user(f"touch -t 203701010000 b; git add b; {STAGE}")  # git reads what is this new
    await history.turn(command)
    git("config", f"filter.{name}.{key}", f"touch {tmp_path}/ran; false")
    git("config", f"filter.{name}.required", "true")
    history.user("touch -t 202001010000 a")
    await history.rewind()
    assert not (tmp_path / "ran").exists()
    assert git("show", ":a") == "staged"


@pytest.mark.parametrize(
    ("setup", "command"),
    [
        (
            "echo 2 > far/new; git add far; git sparse-checkout set app",
            "git sparse-checkout disable",
        ),
        (
            "git update-index --skip-worktree a; echo private > a",
            "echo /app/ > .git/info/sparse-checkout",
        ),
    ],
    ids=["a staged file outside the patterns", "marks under patterns that are not in force"],
)
async def test_patterns_come_back_with_the_index_as_it_was(history, git, index, setup, command):
    history.user(setup)
    before = index()
    await history.turn(command)
    await history.rewind()
    assert index() == before


async def test_patterns_are_not_written_through_a_link(history, git):
    history.user("git sparse-checkout set --no-cone /app/; echo /far/ > profile")
    await history.turn("ln -sf ../../profile .git/info/sparse-checkout")
    await history.rewind()
    assert (history.root / "profile").read_text() == "/far/\n"
    assert git("sparse-checkout", "list") == "/app/"
