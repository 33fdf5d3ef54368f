"""Running git for Wave's own ends."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from wave_code.protocol.errors import WaveError
from wave_code.system.paths import git_dir, index_size, program_dirs
from wave_code.system.processes import run_process

MAX_OUTPUT_BYTES = 1_000_000_000
_LARGE_INDEX_BYTES = 200_000  # about 2,000 files

# Set when Wave is started by a git hook or alias. They would aim git at another checkout.
_LOCATIONS = (
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
)


class GitError(WaveError):
    """Git failed."""


class GitMissingError(GitError):
    """Git cannot be started."""


class Git(Struct, frozen=True):
    cwd: Path
    env: dict[str, str]

    @classmethod
    def for_user(cls, cwd: Path, env: Mapping[str, str]) -> "Git":
        """Return a git for the user's repository, with their settings."""
        kept = {name: value for name, value in env.items() if name not in _LOCATIONS}
        return cls(cwd, kept | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"})

    @classmethod
    def for_store(cls, store: Path, cwd: Path, env: Mapping[str, str]) -> "Git":
        """Return a git for Wave's own repository, where none of the user's settings apply."""
        kept = {name: env[name] for name in ("PATH", "SYSTEMROOT", "DEVELOPER_DIR") if name in env}
        private = {"GIT_DIR": str(store), "GIT_WORK_TREE": str(cwd), "HOME": str(store)}
        alone = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "GIT_FLUSH": "0"}
        return cls(cwd, kept | private | alone)

    def using(self, **variables: Path | str) -> "Git":
        return Git(self.cwd, self.env | {name: str(value) for name, value in variables.items()})

    def offline(self) -> "Git":
        """Return a git that fetches nothing. A partial clone can name a program to fetch with."""
        return self.using(GIT_NO_LAZY_FETCH="1", GIT_ALLOW_PROTOCOL="none")

    async def without_filters(self) -> "Git":
        """Return a git that runs no filter. Even writing the index can run one."""
        asking = ("config", "-z", "--name-only", "--get-regexp", r"^filter\.")
        settings = self.env.get("GIT_CONFIG_PARAMETERS", "").strip()
        for key in os.fsdecode(await self(*asking, codes=(0, 1))).split("\0")[:-1]:
            quoted = key.replace("'", r"'\''")
            # Git before 2.31 knows only the second form.
            settings += f" '{quoted}'=''" if "=" in key else f" '{quoted}='"
        return self.using(GIT_CONFIG_PARAMETERS=settings.strip())

    def borrowing(self, objects: Path) -> "Git":
        """Return a git that can also read the objects in this folder."""
        # Quoted, because a path may hold the separator.
        quoted = '"{}"'.format(str(objects).replace("\\", "\\\\").replace('"', '\\"'))
        folders = filter(None, [self.env.get("GIT_ALTERNATE_OBJECT_DIRECTORIES"), quoted])
        return self.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=os.pathsep.join(folders))

    async def __call__(
        self, *args: str, stdin: bytes | None = None, codes: tuple[int, ...] = (0,)
    ) -> bytes:
        """Run git and return its output. No hook or monitor is run."""
        argv = ["git", "-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=", *args]
        env = self.env | {"PATH": os.pathsep.join(program_dirs(self.env)) or os.defpath}
        try:
            done = await run_process(
                argv, cwd=self.cwd, env=env, stdin=stdin, limit=MAX_OUTPUT_BYTES
            )
        except OSError as error:
            if error.filename == "git":
                raise GitMissingError("git is not installed, or not on PATH") from error
            raise GitError(f"git cannot run in {self.cwd}: {error.strerror}") from error
        if done.truncated:
            raise GitError(f"git printed more than {MAX_OUTPUT_BYTES:,} bytes")
        if done.code not in codes:
            said = done.stderr.decode(errors="replace").strip()[-1000:]
            raise GitError(f"git failed: {said or f'exit {done.code}'}")
        return done.stdout

    async def line(self, *args: str, codes: tuple[int, ...] = (0,)) -> str:
        return os.fsdecode(await self(*args, codes=codes)).strip()

    async def names(self, *args: str) -> list[bytes]:
        return (await self(*args)).split(b"\0")[:-1]

    async def raw_changes(self, diff: str, *args: str) -> dict[bytes, list[str]]:
        """Run one of git's diff commands. Return each file's two modes, two blobs and status."""
        fields = await self.names(diff, "--raw", "-z", "--no-abbrev", "--no-renames", *args)
        pairs = zip(fields[1::2], fields[::2], strict=True)
        return {name: change.decode().split() for name, change in pairs}

    async def new_blobs(self, diff: str, *args: str) -> dict[bytes, str]:
        """Run one of git's diff commands, and return the new blob of each file that it lists."""
        changes = await self.raw_changes(diff, *args)
        return {name: fields[3] for name, fields in changes.items()}

    async def quick_status(self, *options: str) -> bytes:
        """Return `git status` for display. It can miss a change made in the second of a checkout.

        Git reads every file that is as new as its index, which in a fresh clone is most of them.
        A copy of the index with no time of its own avoids that.
        """
        status = ("-c", "core.quotePath=false", "status", *options)
        with suppress(OSError):
            if index_size(self.cwd) > _LARGE_INDEX_BYTES:
                import tempfile

                index = (git_dir(self.cwd) or self.cwd) / "index"
                with tempfile.TemporaryDirectory() as scratch:
                    (copy := Path(scratch, "index")).write_bytes(index.read_bytes())
                    os.utime(copy, (0, 0))
                    return await self.offline().using(GIT_INDEX_FILE=copy)(*status)
        return await self.offline()(*status)

    async def write_pack(self, wanted: bytes, *options: str) -> str:
        """Pack objects into `GIT_OBJECT_DIRECTORY`, and return the id in the pack's name."""
        prefix = os.path.join(self.env["GIT_OBJECT_DIRECTORY"], "pack", "pack")
        packing = ("pack-objects", "--quiet", "--window=0", *options, prefix)
        return (await self(*packing, stdin=wanted)).decode().strip()

    async def ignored(self, names: Iterable[bytes], *options: str) -> set[bytes]:
        """Return the names that the ignore rules match, whether or not they are tracked."""
        # Without `./`, a leading colon would be syntax.
        if not (asked := nul_ended(b"./" + name for name in names)):
            return set()
        check = ("check-ignore", "--no-index", "-z", "--stdin")
        found = await self(*options, *check, stdin=asked, codes=(0, 1))
        return {name[2:] for name in found.split(b"\0")[:-1]}


def nul_ended(names: Iterable[bytes]) -> bytes:
    return b"".join(name + b"\0" for name in names)
