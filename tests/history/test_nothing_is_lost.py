"""Random actions by the user and the agent, and then a rewind or the removal of a worktree.

Set `WAVE_TEST_SEEDS`, such as to `0-2000`, to try more seeds than the few that run by default.
"""

import os
import random
import re
import shutil
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path

import pytest

from wave_code.config.load import load_config
from wave_code.config.options import Options
from wave_code.protocol.hooks import Hooks
from wave_code.system import coverage
from wave_code.worktrees.lifecycle import create_worktree, leave_worktree

SEEDS = range(*map(int, os.environ.get("WAVE_TEST_SEEDS", "0-9").split("-")))
FILES = ["a", "b", "src/c", "src/deep/d", ".env", "out/report", "inner/e", "lib/f"]
LARGE = 300  # bytes
TOKEN = re.compile(rb"(?:user|agent|start)-\d+;")

# The agent and the user draw from the same actions. `{text}` is unique to one action.
ACTIONS = {
    "write": "mkdir -p $(dirname {file}); echo '{text}' > {file}",
    "append": "echo '{text}' >> {file}",
    "write a large file": f"(echo '{{text}}'; yes | head -{LARGE}) > {{file}}",
    "save with an old time": "echo '{text}' > {file}; touch -t 202001010000 {file}",
    "move": "test -f {file} && mkdir -p $(dirname {other}) && mv {file} {other}",
    "move a folder": "test ! -e moved && mv {folder} moved",
    "move in": "cd; echo 'user-{n};' > x; touch -t 202001010000 x; cd - && mv ~/x {file}",
    "delete": "rm {file}",
    "delete a folder": "rm -rf {folder}",
    "clean": "git clean -ffdxq",
    "compress": "gzip -f {file}",
    "chmod": "chmod {mode} {file}",
    "ignore": "echo {file} >> .gitignore",
    "commit": "git add -A . && git commit -qm {n}",
    "nested": "git init -q inner; cd inner; echo '{text}' > e; git add e; git commit -qm {n}",
    "submodule": "test -e lib/.git && cd lib && echo '{text}' > f && git commit -qam {n}",
    "stash": "echo '{text}' >> a; git stash -q",
    "drop stashes": "git stash clear",
    "branch": "git branch b{n} $(git commit-tree -p HEAD -m {n} HEAD^{{tree}})",
    "delete branches": "git branch -qD $(git branch --list 'b*' --format='%(refname:short)')",
    "detach": "git switch -q --detach; git commit -q --allow-empty -m {n}; git switch -q -",
    "reset": "git reset -q --hard HEAD~",
    "collect garbage": "git reflog expire --expire=now HEAD; git gc -q --prune=now",
}
# Without these, most worktrees would plainly hold work, and removal would never be tried.
TIDY = {
    "tidy": "git reset -q --hard; git clean -ffdq",
    "tidy the submodule": "git submodule -q update --force",
    "merge": "git add -A .; git commit -qm {n}; git update-ref refs/heads/main HEAD",
}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A folder with a repository, which has a submodule and an ignored file."""
    folder = tmp_path_factory.mktemp("template")
    script = """
    export GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.invalid
    git init -q --template= lib; cd lib; echo 'start-1;' > f; git add f; git commit -qm x; cd ..
    git init -q --template= -b main project; cd project; mkdir -p src/deep
    echo 'start-2;' > a; echo 'start-3;' > src/c; printf '.env\nout\n' > .gitignore
    git -c protocol.file.allow=always submodule -q add ../lib
    git add .; git commit -qm x; echo 'start-4;' > .env
    """
    env = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    subprocess.run(["bash", "-ec", script], cwd=folder, env=env, check=True)
    return folder / "project"


class World:
    """Does random things in one folder, and looks at it without any help from Wave."""

    def __init__(self, seed, root, env):
        self.random, self.root, self.count = random.Random(seed), root, 0
        self.env = env | {"GIT_CEILING_DIRECTORIES": str(root.parent)}

    def command(self, who, actions=ACTIONS):
        pick, self.count = self.random.choice, self.count + 1
        command = pick(list(actions.values())).format(
            n=self.count,
            text=f"{who}-{self.count};",
            file=pick(FILES),
            other=pick(FILES),
            folder=pick(["src", "out", "inner", "lib"]),
            mode=pick(["600", "755", "664"]),
        )
        print(f"{who}: {command}")
        return command

    def run(self, command, cwd=None):
        argv = ["bash", "-c", command]
        return subprocess.run(argv, cwd=cwd or self.root, env=self.env, capture_output=True).stdout

    def files(self):
        found = {}
        for folder, folders, names in os.walk(self.root):
            folders[:] = [name for name in folders if name != ".git"]
            for path in (Path(folder, name) for name in names if name != ".git"):
                found[str(path.relative_to(self.root))] = path.stat().st_mode, path.read_bytes()
        return found

    def commits(self, checkout="."):
        """Return the commits that branches and stashes lead to."""
        if not (self.root / checkout / ".git").exists():
            return set()
        listing = "git rev-list --ignore-missing HEAD --branches $(git stash list --format=%H)"
        return set(self.run(listing, self.root / checkout).split())


def tokens(*contents):
    """Return the unique texts in these bytes, also where they are compressed."""
    found = set()
    for content in contents:
        found.update(TOKEN.findall(content))
        for start in re.finditer(b"\x1f\x8b\x08", content):
            with suppress(zlib.error):
                found |= tokens(zlib.decompressobj(31).decompress(content[start.start() :]))
    return found


def tokens_in(files):
    return tokens(*(content for _, content in files.values()))


def changed(before, after):
    return {name for name, _ in before.items() ^ after.items()}


def is_named(name, names):
    return any(Path(name).is_relative_to(named) for named in names)


@pytest.mark.parametrize("seed", SEEDS)
async def test_nothing_is_lost(seed, template, project, history_in, bare_env, monkeypatch):
    monkeypatch.setattr(coverage, "MAX_FILE_BYTES", LARGE)
    shutil.copytree(template, project, dirs_exist_ok=True)
    if seed % 3:
        await check_rewind(World(seed, project, bare_env), history_in(project))
    else:
        await check_removal(seed, project, bare_env)


async def check_rewind(world, history):
    now = world.files()
    expected = {name: [state] for name, state in now.items()}  # as the user last left each file
    by_agent = {}  # the states that the agent replaced
    by_user, unsure, once_gone = set(), set(), set()
    users_commits = world.commits()  # less those that the user dropped
    for _ in range(world.random.randint(4, 10)):
        [who] = world.random.choices(["user", "agent", "edit", "job", "killed"], [7, 9, 1, 2, 1])
        before, commits = now, world.commits()
        await act(who, world, history)
        now = world.files()
        touched = changed(before, now)
        once_gone |= tokens_in(before) - tokens_in(now)
        if who == "user":
            by_user |= touched
            # A user who takes back the agent's change by hand leaves the earlier ones to rewind.
            for name in touched:
                states = expected.setdefault(name, [None])
                by_hand = now.get(name) in by_agent.get(name, ())
                expected[name] = [*states, now.get(name)] if by_hand else [now.get(name)]
            users_commits |= world.commits() - commits
        else:
            for name in touched:
                by_agent.setdefault(name, []).append(before.get(name))
        if who in ("job", "killed"):
            unsure |= touched
        if who in ("user", "job", "killed"):
            users_commits -= commits - world.commits()
        if who == "killed":  # until the next snapshot, nobody's change can be told apart
            await history.shell("true")

    await history.finish()
    mark = len(history.entries)
    named = await history.rewind()

    after = world.files()
    print("named:", history.plan.left)
    # A text that was gone and is there again came out of git, which still has it.
    written_by_user = {t for t in tokens_in(now) - once_gone if not t.startswith(b"agent")}
    assert written_by_user <= tokens_in(after), "the last copy of something was destroyed"
    assert changed(now, after) <= by_agent.keys(), "a file that the agent never touched was changed"
    for name in by_user.union(by_agent):
        if not is_named(name, named):
            assert after.get(name) in expected.get(name, [None]), f"{name}: not undone, not named"
    reasons = set(history.plan.left.values())
    if not (by_user & by_agent.keys() or unsure or reasons & {"unsaved", "only copy"}):
        assert named == [], "a change was named, although nothing stood in the way of undoing it"
    assert users_commits <= world.commits(), "a commit or a stash did not come back"

    await history.rewind(mark)
    assert world.files() == now, "taking back the rewind did not bring everything back"


async def act(who, world, history):
    if who == "user":
        world.run(world.command("user"))
    elif who == "edit":
        name = world.random.choice(FILES)
        print(f"edit: {name}")
        await history.write(name, "agent-0;\n")
    elif who == "agent":
        async with history.call():
            world.run(world.command("agent"))
    elif who == "killed":
        await history.checkpoints.before_write(None)
        world.run(world.command("agent"))
        print("(killed)")
        history.restart()
    else:
        history.job_is_running = True
        await history.turn("true")
        world.run(world.command("agent"))
        print("(in the background)")
        history.job_is_running = False
        await history.finish()


async def check_removal(seed, project, env):
    config = load_config(Options(cwd=str(project), env=env), project)
    worktree = await create_worktree(config, "w", Hooks())
    world = World(seed, worktree.path, env)
    assert (worktree.path / "lib/f").exists()
    for _ in range(world.random.randint(0, 3)):
        world.run(world.command(world.random.choice(["user", "agent"])))
    for _ in range(world.random.randint(0, 3)):
        world.run(world.command("user", TIDY))
    files = world.files()
    inner_commits = world.commits("lib") | world.commits("inner") | world.commits("moved")

    held = await leave_worktree(worktree, env, Hooks(), print)

    if held:
        assert not held.doubt
        assert world.files() == files
        return
    assert not worktree.path.exists()
    assert os.listdir(worktree.path.parent) == []
    everything = "git rev-list --all --objects --no-object-names | git cat-file --batch"
    stored = world.run(everything, project) + world.run(everything, project / "lib")
    assert tokens_in(files) <= tokens(stored), "the last copy of something was destroyed"
    assert inner_commits <= set(stored.split()), "the last copy of a commit was destroyed"
