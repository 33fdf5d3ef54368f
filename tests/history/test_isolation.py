"""The worktree of a batch item: what its patch holds, and when it may be removed."""

import asyncio
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from support.model import calls, says
from wave_code.config.options import Options
from wave_code.headless.batch.isolation import clear_leftovers, isolated
from wave_code.sdk import open_session

GBK_NAME = os.fsdecode("说明".encode("gbk"))
CHECK_OUT_AGAIN = "rm app/a other/b .git?*; git checkout -q ."
FILTERED = "echo '*.dat filter=x' > .gitattributes"
# As with Git LFS and git-crypt, what is committed differs from what is checked out.
REVERSING = f"{FILTERED}; git config filter.x.clean rev; git config filter.x.smudge rev"
SHOUTING = (
    f"{FILTERED}; git config filter.x.clean 'tr A-Z a-z'; git config filter.x.smudge 'tr a-z A-Z'"
)
ENCODED = "echo '*.dat working-tree-encoding=UTF-16LE' > .gitattributes"


@pytest.fixture
def options(project, env, history, git):
    history.user(
        "git init -q ../lib; cd ../lib; echo 1 > f; git add f; git commit -qm x; cd ../project;"
        "git -c protocol.file.allow=always submodule -q add ../lib; echo out > .gitignore;"
        "mkdir app other; echo 1 | tee app/a other/b; git add .; git commit -qm x"
    )
    return Options(cwd=str(project), env=env, mode="bypassPermissions")


def worktrees(project):
    return list((project / ".wave/worktrees").iterdir())


@pytest.mark.parametrize(
    ("setup", "work"),
    [
        ("true", "echo 2 > lib/f; echo 2 > lib/new; git commit -qm y --allow-empty"),
        ("git sparse-checkout set app", "mkdir -p far; echo 2 > far/new"),
        ("true", f"mkdir {GBK_NAME}; echo 2 > {GBK_NAME}/a; chmod +x app/a; ln -s app/a link"),
        (f"git config core.autocrlf true; {CHECK_OUT_AGAIN}", "sed -i s/1/2/ app/a"),
        ("true", "echo 2 > app/a; git add app; echo 3 > app/a; git mv other/b other/c"),
    ],
    ids=["submodule", "sparse", "odd names", "line ends", "staged"],
)
async def test_the_patch_makes_the_same_change_here(options, history, project, git, setup, work):
    history.user(setup)
    async with isolated(options, pytest.fail) as place:
        history.user(f"cd {place.path}; {work}")
        expected, found = history.picture(place.path), await place.collect()
        place.mark_saved()
    assert (found.kept, worktrees(project)) == ("", [])
    subprocess.run(["git", "apply"], input=found.patch, cwd=project, env=options.env, check=True)
    assert history.picture(project) == expected


@pytest.mark.parametrize(
    ("work", "lacks"),
    [
        ("mkdir out; echo 1 > out/a.csv", "out/a.csv"),
        ("git -C lib commit -q --allow-empty -m y", "1 commit"),
        ("git clone -q ../../../../lib inner", "inner"),
        ("echo 2 > new; git add new; rm new", "new"),
        ("echo 2 > lib/f; git -C lib add f; echo 1 > lib/f", "lib/f"),
        ("echo 2 > app/a; ! git rebase -q --autostash --exec false HEAD~", "an unfinished rebase"),
        ("mkdir env; touch env/pyvenv.cfg env/train.py", "env"),
        ("mkdir node_modules; touch node_modules/a; git add .; git commit -qm y", "node_modules"),
    ],
)
async def test_work_that_no_patch_can_hold_is_kept(options, history, project, work, lacks):
    async with isolated(options, pytest.fail) as place:
        history.user(f"cd {place.path}; {work}")
        assert (await place.collect()).kept.endswith(f"a patch cannot hold {lacks}.")
        place.mark_saved()
    assert worktrees(project) == [place.path]


@pytest.mark.parametrize(
    ("setup", "work", "fits"),
    [
        (REVERSING, "echo changed > x.dat", True),
        (REVERSING, "git rm -q x.dat", True),
        (ENCODED, "cp x.dat y.dat; printf 'z\\0' >> x.dat", True),
        (f"{FILTERED}; git config filter.x.clean 'grep -v output'", "echo output >> x.dat", True),
        (FILTERED, "echo changed > x.dat", True),
        (SHOUTING, "echo CHANGED >> x.dat", True),
        (SHOUTING, "echo Changed >> x.dat", False),
        ("true", f"{ENCODED}; printf 'z\\0' > x.dat", False),
        ("echo '*.dat eol=crlf' > .gitattributes", "sed -i s/b/x/ x.dat", True),
        ("echo '*.dat text=auto' > .gitattributes", "sed -i 's/$/\\r/' x.dat; git add .", True),
    ],
    ids=[
        "filtered",
        "filtered and deleted",
        "encoded",
        "only cleaned",
        "filter not installed",
        "filter keeps the change",
        "filter loses the change",
        "newly encoded",
        "crlf",
        "line ends changed",
    ],
)
async def test_a_file_that_git_converts_does_not_spoil_the_patch(
    options, history, project, setup, work, fits
):
    history.user(f"{setup}; echo abc > x.dat; git add .; git commit -qm x")
    history.user("rm x.dat; git checkout -q x.dat")
    async with isolated(options, pytest.fail) as place:
        history.user(f"cd {place.path}; echo 2 > app/a; {work}")
        expected, found = history.picture(place.path), await place.collect()
        place.mark_saved()
    subprocess.run(["git", "apply"], input=found.patch, cwd=project, env=options.env, check=True)
    assert (project / "app/a").read_text() == "2\n"
    if fits:
        assert (found.kept, worktrees(project), history.picture(project)) == ("", [], expected)
    else:
        assert found.kept.endswith(".dat.") and worktrees(project) == [place.path]


@pytest.mark.parametrize("attributes", ["ident", "ident eol=crlf"])
async def test_patches_near_an_expanded_id_apply_together(options, history, project, attributes):
    history.user(
        f"echo '*.c {attributes}' > .gitattributes; (echo '$Id$'; seq 20) > x.c;"
        "git add .; git commit -qm x; rm x.c; git checkout -q x.c"
    )
    patches = []
    for work in ("sed -i 2s/1/first/ x.c", "sed -i s/20/last/ x.c; echo '$Id$' > new.c"):
        async with isolated(options, pytest.fail) as place:
            history.user(f"cd {place.path}; {work}")
            patches.append(await place.collect())
            place.mark_saved()
    for found in patches:
        assert found.kept == ""
        subprocess.run(
            ["git", "apply"], input=found.patch, cwd=project, env=options.env, check=True
        )
    expanded, first, *_, last = (project / "x.c").read_text().splitlines()
    assert (expanded[:5], first, last) == ("$Id: ", "first", "last")
    assert (project / "new.c").exists()


@pytest.mark.parametrize(
    ("setup", "work"),
    [
        (f"{FILTERED}; git config filter.x.clean 'grep -v output'", "sed -i /output/d x.dat"),
        ("echo '*.dat ident' > .gitattributes", "sed -i 's/Id[^$]*/Id: 1.2 /' x.dat"),
    ],
    ids=["filter", "ident"],
)
async def test_a_change_that_a_conversion_hides_is_kept(options, history, setup, work):
    history.user(f"printf '$Id$\\noutput\\n' > x.dat; git add .; {setup}; git add .gitattributes")
    history.user("git commit -qm x")
    async with isolated(options, pytest.fail) as place:
        history.user(f"cd {place.path}; {work}")
        assert (await place.collect()).kept.endswith("x.dat.")
        place.mark_saved()


async def test_a_patch_holds_the_content_and_not_a_pointer(options, history, tmp_path):
    """Like Git LFS, this filter keeps the content elsewhere, and passes on what is no pointer."""
    (tmp_path / "clean").write_text(f"f=$(mktemp -p {tmp_path}); cat > $f; echo $f")
    (tmp_path / "smudge").write_text('read -r f; cat "$f" 2> /dev/null || echo "$f"')
    for step in ("clean", "smudge"):
        history.user(f"git config filter.x.{step} 'sh {tmp_path / step}'")
    history.user(f"{FILTERED}; git add .; git commit -qm x")
    async with isolated(options, pytest.fail) as place:
        (place.path / "x.dat").write_text("content\n")
        assert b"+content\n" in (await place.collect()).patch
        place.mark_saved()


@pytest.mark.parametrize("stash", ["git stash -qu", "git stash -qum later"])
async def test_stashed_work_is_named_by_its_own_item_alone(options, history, git, stash):
    async with isolated(options, pytest.fail) as place, isolated(options, pytest.fail) as other:
        history.user(f"cd {place.path}; echo 1 > new; {stash}")
        assert git("rev-parse", "stash")[:7] in (await place.collect()).kept
        assert (await other.collect()).kept == ""
        place.mark_saved()


async def test_work_that_was_not_saved_is_kept_and_named_again_later(options, project):
    said = []
    with pytest.raises(asyncio.CancelledError):
        async with isolated(options, said.append) as place:
            (place.path / "new").touch()
            await place.collect()
            raise asyncio.CancelledError
    async with isolated(options, said.append) as running:
        await clear_leftovers(options, said.append)
        assert running.path.exists()
    assert said[0] == f"Kept the worktree {place.path}: it has 1 changed file."
    assert said[1].endswith(f"{place.path.name}.")

    (place.path / "new").unlink()
    await clear_leftovers(options, pytest.fail)
    assert worktrees(project) == []


async def test_caches_and_ignored_dependencies_are_not_work(options, history, project):
    async with isolated(options, pytest.fail) as place:
        history.user(f"cd {place.path}; mkdir out __pycache__; touch out/pyvenv.cfg __pycache__/a")
        assert (await place.collect()).kept == ""
        place.mark_saved()
    assert worktrees(project) == []


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_work_outlives_a_stopped_batch_and_is_named(wave, model, options, project, name):
    (items := project.parent / "items").write_text("one\n")
    batch = ("batch", "do {}", "--items", str(items), "--out", "../out.jsonl", "-w", "--afk")
    model.script(calls("Bash", command="echo 2 > app/a"), says(threading.Event()), says("Done."))
    with wave.start(*batch) as process:
        model.wait_for(2)
        process.send_signal(getattr(signal, name))
        process.communicate()
    said = wave(*batch).stderr
    [kept] = worktrees(project)
    assert (kept / "app/a").read_text() == "2\n"
    assert kept.name in said


async def test_an_item_cannot_leave_its_worktree(options, model, project):
    model.script(
        calls("ExitWorktree", action="keep"),
        calls("Write", file_path="new", content="1"),
        says("Done."),
    )
    async with isolated(options, print) as place, open_session(place.options) as session:
        await session.send("leave")
        await session.wait_idle()
    assert Path(place.path, "new").exists()
    assert not (project / "new").exists()


def test_a_worktree_stays_if_its_patch_cannot_be_saved(wave, model, options, project):
    (project.parent / "items").write_text("one\n")
    model.script(calls("Bash", command="echo 2 > app/a"), says("Done."))
    (project.parent / "out.patches").touch()
    done = wave("batch", "do {}", "--items", "../items", "--out", "../out.jsonl", "-w", "--afk")
    [kept] = worktrees(project)
    assert (done.returncode, (kept / "app/a").read_text()) == (1, "2\n")
    assert kept.name in done.stderr
