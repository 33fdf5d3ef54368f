import os
import stat
import subprocess
from contextlib import asynccontextmanager

import pytest

from wave_code.checkpoints.changes import read_spans
from wave_code.checkpoints.history import carry_out, plan_repairs
from wave_code.checkpoints.places import Place
from wave_code.checkpoints.planning import make_plan
from wave_code.checkpoints.recorder import Checkpoints
from wave_code.checkpoints.restore import restore
from wave_code.checkpoints.snapshots import FileSnapshot, SnapshotStore

AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Test"), ("EMAIL", "test@example.invalid"))
}


def picture(folder):
    """Everything in a folder but `.git`, as plain values."""
    found = {}
    for path in sorted(folder.rglob("*")):
        if ".git" in path.relative_to(folder).parts:
            continue
        name = str(path.relative_to(folder))
        if path.is_symlink():
            found[name] = ("link", os.readlink(path))
        elif path.is_file():
            found[name] = (stat.S_IMODE(path.stat().st_mode), path.read_bytes())
    return found


class History:
    """One session's checkpoints, with real commands in place of a model's calls."""

    picture = staticmethod(picture)

    def __init__(self, root, home, env):
        self.root, self.env, self.home, self.data = root, env, home, home / ".wave"
        self.store = SnapshotStore(self.data)
        self.entries, self.notices, self.repairs = [], [], []
        self.job_is_running = False
        self.restart()

    def restart(self):
        """As after `kill -9`: only the log and the store are left."""
        self.checkpoints = Checkpoints(
            self.root,
            self.root,
            self.data,
            self.env,
            record=self.entries.append,
            notify=self.notices.append,
            job_is_running=lambda: self.job_is_running,
        )

    def user(self, command):
        subprocess.run(
            ["/bin/bash", "-ec", command], cwd=self.root, env=os.environ | AUTHOR, check=True
        )

    @asynccontextmanager
    async def call(self, path=None):
        yield await self.checkpoints.before_write(path)
        await self.checkpoints.after_write(path)

    async def shell(self, command):
        async with self.call():
            self.user(command)

    async def write(self, name, text):
        async with self.call(path := self.root / name):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    async def turn(self, command):
        await self.shell(command)
        await self.finish()

    async def finish(self):
        await self.checkpoints.finish()

    async def spans(self, start=0):
        place = Place(self.root, self.root, self.home)
        return await read_spans(self.entries, self.store, self.env, place, start)

    async def steps(self, start=0):
        return (await make_plan(self.store, await self.spans(start))).steps

    async def rewind(self, start=0, overwrite=False):
        """Return the names of the files that were left alone, or could not be restored."""
        await self.checkpoints.close()
        self.restart()
        spans = await self.spans(start)
        self.plan = await make_plan(self.store, spans, overwrite=overwrite)
        self.repairs = await plan_repairs(
            self.store, self.env, spans, self.plan.left, overwrite=overwrite
        )
        failed = await restore(self.store, self.env, self.plan, self.entries.append, FileSnapshot())
        for repair in self.repairs:
            await carry_out(self.store, self.env, repair)
        left = self.plan.left.keys() | failed.keys()
        return sorted(os.path.relpath(os.fsdecode(path), self.root) for path in left)


@pytest.fixture
def history_in(home, bare_env):
    return lambda root, **env: History(root, home, bare_env | env)


@pytest.fixture
def history(history_in, project):
    return history_in(project)
