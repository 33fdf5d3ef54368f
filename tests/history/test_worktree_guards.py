"""What guards a session in the main checkout also guards it on its way through a worktree."""

import json

import pytest

from support.model import calls, says
from support.needs import needs_sandbox
from wave_code.protocol.hooks import Hooks
from wave_code.worktrees.lifecycle import leave_worktree_at

DENIED = "denied by the rule Bash(touch *)"
SECRET = "Zq8vLm2Xw9Rt4Yb7"


def denying(*rules):
    return json.dumps({"permissions": {"deny": rules}})


@pytest.fixture
def api(files, git, project, model):
    """A subfolder that git does not track, with a rule of its own."""
    files({"api/.wave/settings.json": denying("Bash(touch *)")})
    model.otherwise = says("Done.")
    return project / "api"


def test_leaving_the_worktree_returns_to_the_subfolder(wave, model, api):
    model.script(calls("ExitWorktree", action="keep"), calls("Bash", command="touch a"))
    wave("-p", "go", "--afk", "-w", "x", cwd=api)
    left, touched = model.requests[-1].results
    assert f"Back in {api}." in left and DENIED in touched


def test_a_checkout_that_a_hook_made_keeps_the_subfolder(wave, model, api, tmp_path):
    made = tmp_path / "made"
    hooks = {"WorktreeCreate": [{"hooks": [{"command": f"git worktree add {made}; echo {made}"}]}]}
    model.script(
        calls("Bash", command="touch a"), calls("Write", file_path=f"{api}/a", content="x")
    )
    wave("-p", "go", "--afk", "-w", "x", "--settings", json.dumps({"hooks": hooks}), cwd=api)
    touched, written = model.requests[-1].results
    assert DENIED in touched and "is in the main checkout" in written
    assert not made.exists()


def test_a_batch_starts_in_a_subfolder_that_the_commit_lacks(wave, model, api, tmp_path):
    (tmp_path / "items").write_text("one\n")
    model.script(calls("Write", file_path="new.txt", content="x"))
    paths = ("--items", tmp_path / "items", "--out", tmp_path / "out.jsonl")
    assert wave("batch", "Do {}", *paths, "-w", "--afk", cwd=api).returncode == 0
    assert "b/api/new.txt" in next(tmp_path.glob("out.patches/*.patch")).read_text()


async def test_a_worktree_stays_for_another_session_of_this_process(session, api, env):
    said = []
    async with session(worktree="x") as staying:
        async with session(worktree="x", cwd=api) as leaving:
            pass
        await leave_worktree_at(leaving.config.root, env, Hooks(), said.append)
        assert staying.config.root.exists() and "another session" in said[0]


@pytest.mark.parametrize(("folder", "pattern"), [("", "../other/**"), ("api", "../../other")])
def test_a_rule_about_a_folder_beside_the_project(wave, model, api, files, folder, pattern):
    files({"../other/a": "private", f"./{folder}/.wave/settings.json": denying(f"Read({pattern})")})
    model.script(calls("Read", file_path=f"{api.parent.parent}/other/a"))
    wave("-p", "go", "--afk", "-w", "x", cwd=api.parent / folder)
    assert f"denied by the rule Read({pattern})" in model.requests[-1].last


@needs_sandbox
def test_the_sandbox_hides_that_folder_too(wave, model, api, files, tmp_path):
    files({"../other/in/a": "private", ".wave/settings.json": denying("Read(../other/in/**)")})
    files({"../other/show.sh": f"cat {tmp_path}/other/in/a; echo ran"})
    model.script(calls("Bash", command=f"sh {tmp_path}/other/show.sh"))
    wave("-p", "go", "--afk", "--sandbox", "-w", "x", "--add-dir", tmp_path)
    assert "ran" in model.requests[-1].last and "private" not in model.requests[-1].last


def test_a_rule_about_the_settings_does_not_cover_the_whole_worktree(wave, model, api, files):
    files({"api/.wave/settings.json": denying("Edit(../.wave/**)")})
    model.script(calls("Write", file_path="a", content="x"))
    wave("-p", "go", "--afk", "-w", "x", cwd=api)
    assert "Created a" in model.requests[-1].last


def test_a_secret_deep_in_the_main_checkout_is_masked(wave, model, api, files):
    files({"backend/.env": f"DB_PASSWORD={SECRET}\n"})
    wave("-p", "Why?", "-w", "x", stdin=f"Login failed with {SECRET}")
    assert "Login failed with [redacted]" in model.requests[-1].text


def test_a_resume_with_w_works_in_that_worktree(wave, model, project, api):
    session = wave.json("go")["session_id"]
    for flags in (["-w", "x"], []):
        model.script(calls("Bash", command="pwd | tee where"))
        wave("-p", "go", "--afk", "-r", session, *flags)
        assert model.requests[-1].last.endswith("worktrees/x")
    assert not (project / "where").exists()


def test_a_session_at_the_top_of_a_worktree_continues_from_a_subfolder(wave, model, api):
    model.script(calls("Write", file_path="a", content="x"))
    wave("-p", "first", "--afk", "-w", "x")
    assert wave("-p", "go", "-c", "-w", "x", cwd=api).returncode == 0


@pytest.mark.parametrize("how", ["flag", "tool"])
@pytest.mark.parametrize(
    ("folder", "flags"),
    [("", []), ("web", []), ("", ["-w", "x"]), ("web", ["-w", "x"]), (".wave/worktrees/x", [])],
)
def test_a_session_from_a_subfolder_continues_from_anywhere(wave, model, api, how, folder, flags):
    (api.parent / "web").mkdir()
    if how == "tool":
        model.script(calls("EnterWorktree", name="x"))
    model.script(calls("Bash", command="echo x > a"), says("Done."))
    wave("-p", "first", "--afk", *(["-w", "x"] if how == "flag" else []), cwd=api)
    model.script(calls("Bash", command="pwd"), says("Done."))
    assert wave("-p", "go", "-c", *flags, cwd=api.parent / folder).returncode == 0
    assert "first" in model.requests[-1].text
    assert model.requests[-1].last.endswith("worktrees/x/api")


def test_a_worktrees_session_is_the_latest_only_for_the_folders_above_it(wave, model, api):
    (web := api.parent / "web").mkdir()
    model.script(says("Hi."), says("Hi."), calls("Bash", command="echo x > a"), says("Done."))
    wave.json("top")
    beside = wave.json("web", cwd=web)["session_id"]
    inside = wave.json("api", "--afk", "-w", "x", cwd=api)["session_id"]
    model.script(says("Hi."), says("Hi."), says("Hi."))
    assert wave.json("go", "-c", cwd=web)["session_id"] == beside
    assert wave.json("go", "-c")["session_id"] == inside
    assert "no session" in wave("-p", "go", "-c", "-w", "other").stderr


def test_a_session_that_removed_its_worktree_continues_where_it_went(wave, model, git):
    model.script(says("Hi."), calls("ExitWorktree", action="remove"), says("Done."), says("Hi."))
    wave.json("older")
    left = wave.json("first", "--afk", "-w", "x")["session_id"]
    assert wave.json("go", "-c")["session_id"] == left


def test_a_repository_inside_a_worktree_keeps_its_sessions(wave, model, project, git):
    git("worktree", "add", ".wave/worktrees/x")
    git("init", str(inner := project / ".wave/worktrees/x/inner"))
    model.script(says("Hi."), says("Hi."), says("Hi."))
    own = wave.json("top")["session_id"]
    wave.json("inner", cwd=inner)
    assert wave.json("go", "-c")["session_id"] == own


def test_a_session_whose_subfolder_is_gone_stays_in_its_worktree(wave, model, api):
    model.script(calls("Bash", command="echo x > ../a; rmdir ../api"))
    wave("-p", "go", "--afk", "-w", "x", cwd=api)
    model.script(calls("Bash", command="pwd"))
    wave("-p", "go", "-c", cwd=api)
    assert model.requests[-1].last.endswith("worktrees/x/api")


def test_a_fork_of_a_worktrees_session_works_in_that_worktree(wave, model, api):
    model.script(calls("Write", file_path="a", content="x"))
    session = wave.json("go", "--afk", "-w", "x")["session_id"]
    model.script(calls("Bash", command="pwd"))
    wave("-p", "go", "-r", session, "--fork-session")
    assert model.requests[-1].last.endswith("worktrees/x")


def test_a_worktree_needs_trust_in_its_filters(wave, model, files, git, project):
    files({".gitattributes": "a filter=x\n", "a": "1"})
    git("add", ".")
    git("commit", "-m", "Add a filtered file")
    git("config", "filter.x.smudge", f"touch {(ran := project.parent / 'ran')}; cat")
    model.script(calls("EnterWorktree", name="x"))
    model.otherwise = says("Done.")

    wave("-p", "go", "--afk")
    assert "which you have not trusted" in model.requests[-1].text
    refused = wave("-p", "go", "-w", "x")
    assert (refused.returncode, "Run `wave trust`" in refused.stderr) == (1, True)
    assert not ran.exists() and not (project / ".wave/worktrees/x").exists()

    wave("trust")
    assert wave("-p", "go", "-w", "x").returncode == 0
    assert ran.exists()
