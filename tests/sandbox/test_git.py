"""Ordinary git in the sandbox."""

import pytest

from support.needs import needs_sandbox

pytestmark = needs_sandbox


@pytest.fixture
def feature(repository, files, git):
    """Makes a branch `feature` that differs from `main` in these files."""

    def make(contents):
        git("checkout", "-b", "feature")
        files(contents)
        git("add", ".")
        git("commit", "-m", "Feature")
        git("checkout", "main")

    return make


@pytest.mark.parametrize("rule", ["Read(secrets/**)", "Read(secrets/key.txt)"])
async def test_git_takes_a_hidden_path_for_unchanged(sandboxed, repository, files, git, rule):
    files({"secrets/key.txt": "key\n"})
    git("add", ".")
    git("commit", "-m", "Add the key")
    files({".env": "A=1\n", "src/a.py": "a = 2\n"})
    run = await sandboxed(disallowed_tools=[rule])

    assert await run.text("git status --short") == " M src/a.py"
    await run.text("git stash -q && git stash pop -q && cd src && git add -A && git commit -qm A")
    await run.text("echo >> a.py; git reset -q --hard; echo >> a.py; git commit -qam B")
    await run("$(type -ap git | tail -1) commit -am 'Without the wrapper'")

    assert git("diff", "--name-status", "HEAD~2") == "M\tsrc/a.py"
    assert git("ls-files", "-t", "secrets") == "H secrets/key.txt"
    assert git("status", "--short") == "?? .env"


async def test_a_checkout_from_a_subfolder_is_whole(sandboxed, repository, feature, git):
    feature({"README.md": "# Feature\n", "src/a.py": "a = 2\n"})
    run = await sandboxed(cwd=repository / "src")

    await run.text("git checkout -q feature && echo >> a.py && git commit -qam More")

    assert git("diff", "--name-only", "HEAD~") == "src/a.py"
    assert (repository / "README.md").read_text() == "# Feature\n"


@pytest.mark.parametrize("name", ["secrets/key.txt", ".claude/notes.md"])
async def test_git_never_stops_halfway(sandboxed, repository, files, feature, git, name):
    files({name: "old\n"})
    git("add", ".")
    git("commit", "-m", "Add it")
    feature({name: "new\n", "src/a.py": "a = 2\n"})
    git("branch", "harmless")
    git("config", "alias.co", "checkout -q")
    run = await sandboxed(disallowed_tools=["Read(secrets/**)"])

    for moving in (
        "checkout",
        "switch",
        "merge",
        "rebase",
        "reset --hard",
        "cherry-pick",
        "pull .",
        "co",
    ):
        result = await run(f"git {moving} feature")
        assert "was not run" in result.text and "dangerouslyDisableSandbox" in result.text, moving
        assert git("status", "--short", "--branch") == "## main"
    await run.text("git checkout -q feature -- src && git switch -q harmless")


async def test_harmless_settings_are_saved_and_others_are_undone(sandboxed, repository, git):
    git("init", "--bare", "remote.git")
    guarded_file = (repository / ".git/config").stat().st_ino
    run = await sandboxed()

    await run.text("git config pull.rebase true && git remote add origin ./remote.git")
    await run.text("git push -qu origin main main:other && git checkout -q other")
    await run.text("git config user.name 'A \"B\"' && git var -l | grep -q 'user.name=A'")
    result = await run("git config alias.x '!sh'; git remote set-url origin ./elsewhere")

    assert result.is_error and "may not change" in result.text
    assert (git("config", "pull.rebase"), git("config", "user.name")) == ("true", 'A "B"')
    assert git("rev-parse", "--abbrev-ref", "other@{upstream}") == "origin/other"
    assert git("config", "remote.origin.url") == "./remote.git"
    assert "alias" not in git("config", "--list")
    assert (repository / ".git/config").stat().st_ino == guarded_file


async def test_git_has_the_users_settings_without_credentials(sandboxed, repository, files, home):
    settings = "[include]\npath = more\n[http]\nextraHeader = secret\n[github]\ntoken = secret\n"
    files({home / ".gitconfig": settings, home / "more": '[alias]\nhi = "!echo \\"a b\\""\n'})
    files({home / ".config/git/ignore": "*.swp", "a.swp": ""})
    run = await sandboxed()

    assert await run.text("git hi; git status --short") == "a b"
    assert await run.text("git config --list | grep -c secret || true") == "0"


async def test_a_worktree_commits_and_leaves_the_main_checkout_alone(sandboxed, repository, git):
    git("worktree", "add", linked := repository.parent / "linked")
    before = git("status", "--short", "--branch")
    run = await sandboxed(cwd=linked)

    await run.text("touch new && git add new && git commit -qm New && git config pull.ff only")
    await run(
        f"cd {repository}; touch x; git rm -r --cached src; git symbolic-ref HEAD refs/heads/x"
    )

    assert (git("log", "-1", "--format=%s", "linked"), git("config", "pull.ff")) == ("New", "only")
    assert git("status", "--short", "--branch") == before


async def test_a_git_file_that_names_another_repository_opens_nothing(sandboxed, repository, git):
    git("worktree", "add", linked := repository.parent / "linked")
    (forged := repository.parent / "forged").mkdir()
    (forged / ".git").write_text((linked / ".git").read_text())
    run = await sandboxed(cwd=forged)

    await run("git tag made")

    assert git("tag") == ""


async def test_a_commit_can_be_made_in_a_submodule(sandboxed, repository, git):
    git("clone", ".", "../library")
    git("-c", "protocol.file.allow=always", "submodule", "add", "../library", "libs/one")
    run = await sandboxed(cwd=repository / "libs/one")

    await run.text("git commit -q --allow-empty -m Inside")

    assert git("log", "-1", "--format=%s", cwd=repository / "libs/one") == "Inside"
    assert (await run("sh -c 'touch $(git rev-parse --git-path hooks)/x'")).is_error


async def test_a_stash_is_whole_or_is_not_made(sandboxed, repository, files, git):
    files({".vscode/tasks.json": "{}"})
    git("add", ".")
    git("commit", "-m", "Add tasks")
    files({"new": "", ".env": "A=1"})
    run = await sandboxed()

    await run.text("git stash -qu && test ! -e new && git stash pop -q && git clean -qfd")
    files({".vscode/tasks.json": "[]", "README.md": "changed"})
    for command in ("git stash", "git reset --hard"):
        assert "was not run" in (await run(command)).text

    assert git("stash", "list") == "" and (repository / "README.md").read_text() == "changed"


async def test_a_checkout_that_stopped_halfway_is_an_error(
    sandboxed, repository, files, feature, git
):
    files({".vscode/tasks.json": "{}"})
    git("add", ".")
    git("commit", "-m", "Add tasks")
    feature({".vscode/tasks.json": "[]", "src/a.py": "a = 2\n"})
    run = await sandboxed()

    result = await run("LC_ALL=C $(type -ap git | tail -1) checkout feature; true")

    assert result.is_error and "could not change .vscode/tasks.json" in result.text


async def test_a_change_that_was_taken_back_stops_a_rebase_and_a_bisect(
    sandboxed, repository, files, git
):
    for number, text in enumerate(("{}", "[]", "{}")):
        files({".vscode/tasks.json": text, "README.md": str(number)})
        git("add", ".")
        git("commit", "-m", f"Step {number}")
    run = await sandboxed()

    for command in ("git rebase --force-rebase HEAD~2", "git bisect start HEAD HEAD~2"):
        assert "was not run" in (await run(command)).text


@pytest.mark.parametrize("command", ["git reset -q --hard", "git add -A", "find . -delete"])
async def test_content_that_was_only_staged_is_rescued(
    sandboxed, repository, files, git, home, command
):
    run = await sandboxed()
    await run.text("echo own > own; git add own; echo more >> own")
    await run.text("git add own; git commit -qm Own")
    files({"src/模块.py": "staged\n", "README.md": "also in the file\n"})
    git("add", ".")
    files({"src/模块.py": "edited\n"})

    assert "copy" not in (await run("touch other")).text
    result = await run(command)

    [copy] = home.glob(".wave/rescued/*/staged/*/*")
    assert (copy.name, copy.read_text()) == ("模块.py", "staged\n")
    assert "staged version of src/模块.py" in result.text and str(copy.parents[2]) in result.text


async def test_a_deleted_git_folder_leaves_its_large_files_and_reflogs(
    sandboxed, repository, files, home
):
    files({".git/lfs/objects/ab/cd/abcd": "large"})
    reflog = (repository / ".git/logs/HEAD").read_text()
    run = await sandboxed()
    run.answer = True

    result = await run("rm -rf .git")

    [rescued] = home.glob(".wave/rescued/*")
    assert (rescued / "lfs/objects/ab/cd/abcd").read_text() == "large"
    assert (rescued / "logs/HEAD").read_text() == reflog and str(rescued) in result.text


@pytest.mark.parametrize("command", ["git commit -qm Staged", "git stash -q"])
async def test_saving_what_is_staged_loses_nothing(
    sandboxed, repository, files, git, home, command
):
    files({"README.md": "staged"})
    git("add", ".")
    files({"README.md": "edited"})
    run = await sandboxed()

    await run.text(command)
    await run.text("echo >> README.md; git commit -qam Edited")

    assert not (home / ".wave/rescued").exists()


@pytest.mark.parametrize("command", ["git worktree prune", "git worktree remove --force ~/linked"])
async def test_a_worktree_that_is_out_of_sight_stays_whole(
    sandboxed, repository, files, git, home, command
):
    git("worktree", "add", linked := home / "linked")
    files({linked / "new": "staged"})
    git("add", ".", cwd=linked)
    run = await sandboxed()

    assert "prunable" not in await run.text("git gc -q && git worktree list")
    await run(command)

    assert git("status", "--short", "--branch", cwd=linked) == "## linked\nA  new"
    assert await run.text("ls -A ~/linked") == ".git"


async def test_a_command_can_work_in_a_worktree_of_its_own(sandboxed, repository, git):
    run = await sandboxed()

    await run.text("git worktree add -q /tmp/trial")
    await run.text("cd /tmp/trial && touch a && git add a && git commit -qm Trial")
    await run.text("git worktree remove /tmp/trial")

    assert git("log", "-1", "--format=%s", "trial") == "Trial"


@pytest.mark.parametrize(
    ("command", "rescued"),
    [
        ("git gc -q", []),
        ("git reflog expire --expire=now --all", ["logs"]),
        ("rm -r .git/logs; git commit -q --allow-empty -m Afresh", ["logs"]),
        ("rm -r .git/lfs/objects/*", ["lfs"]),
    ],
)
async def test_a_folder_that_is_emptied_is_rescued_too(
    sandboxed, repository, files, home, command, rescued
):
    files({".git/lfs/objects/ab/cd/abcd": "large"})
    run = await sandboxed()
    run.answer = True

    await run.text(command)

    assert [folder.name for folder in home.glob(".wave/rescued/*/*")] == rescued


async def test_what_git_writes_beside_its_settings_is_kept(sandboxed, repository, git):
    git("clone", "--bare", ".", "remote.git")
    run = await sandboxed()

    await run.text("git branch -m renamed")
    assert git("branch", "--show-current") == "renamed"
    await run.text("git config pull.ff only && git tag v1 && git pack-refs --all")
    assert git("tag") == "v1"
    await run.text("git remote add origin file://$PWD/remote.git && git fetch -q --depth 1")
    assert git("rev-list", "--count", "origin/main") == "1"
    await run.text("git config pull.ff true && git fetch -q --unshallow")
    assert git("rev-list", "--count", "origin/main") == "2"


@pytest.mark.parametrize("options", ["-fd", "-fdx", "-fdX", "-fd -- ."])
async def test_git_clean_passes_over_the_sandboxes_own_folder(
    sandboxed, repository, files, options
):
    files({"local.db": "", "draft": ""})
    run = await sandboxed()

    assert "Removing" in await run.text(f"git clean {options}")


async def test_husky_skips_its_installation_and_runs_its_hooks(sandboxed, repository, files, git):
    skip = '#!/bin/sh\n[ "$HUSKY" = 0 ] && exit 0\n'  # both of its scripts start like this
    files({"prepare": f"{skip}touch .husky/_/h", ".husky/_/pre-commit": f"{skip}echo checked"})
    (repository / ".husky/_/pre-commit").chmod(0o755)
    git("config", "core.hooksPath", ".husky/_")
    run = await sandboxed()

    assert await run.text("sh prepare && git commit -q --allow-empty -m Next") == "checked"
