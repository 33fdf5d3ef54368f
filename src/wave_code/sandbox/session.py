"""The sandbox of one session, and each command's way through it."""

import asyncio
import hashlib
import os
import shutil
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import IO

from msgspec import Struct, field

from wave_code.config.secret_files import may_be_secret
from wave_code.permissions.policy import Policy
from wave_code.permissions.protected import protected_paths
from wave_code.permissions.shell.judge import guarded_reads
from wave_code.sandbox import advice, git_access
from wave_code.sandbox.backends import SEATBELT_OPEN_NETWORK, Bubblewrap, find_backend
from wave_code.sandbox.confinement import (
    base_layout,
    find_guarded,
    guard_project,
    temporary_folder,
)
from wave_code.sandbox.guarded_files import GuardedFiles
from wave_code.sandbox.home import Home
from wave_code.sandbox.layout import Layout
from wave_code.sandbox.namespaces import Namespaces
from wave_code.sandbox.network import Caller, Network
from wave_code.sandbox.new_paths import NewPaths, Watch
from wave_code.sandbox.spares import Spares
from wave_code.sandbox.stores import empty_unused_stores, take_store
from wave_code.sandbox.variables import withhold_credentials
from wave_code.system.cancellation import cancel
from wave_code.system.paths import private_dir, program_dirs
from wave_code.system.spawning import file_holding, find_shell

_SHORT_OUTPUT = 3_000  # characters
_CLOCK_TICK = 4_000_000  # nanoseconds by which a file's time can lag behind the clock


class SandboxedCommand(Struct, kw_only=True):
    """A command that is to run in the sandbox."""

    text: str
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    scratch: Path
    caller: Caller
    only_reads: bool = False
    unsaved: Sequence[Path] = ()  # what a rewind could not bring back, and so must not change
    written: Collection[Path] = ()  # the files that the file tools touch, also while it runs


class Confined(Struct, kw_only=True, eq=False):
    """How to start a command, and what `Sandbox.review` looks at when it has ended."""

    command: SandboxedCommand
    argv: list[str]
    env: dict[str, str]
    open_files: list[IO[bytes]]  # that the command inherits
    temporary: Path
    hidden: list[Path]
    withheld: list[str]  # the names of the variables whose credentials it does not get
    watch: Watch
    git_settings: Path
    started: int
    is_job: asyncio.Event = field(default_factory=asyncio.Event)  # set if it goes to the background


class Review(Struct, frozen=True):
    notes: list[str]  # for the model
    undid: bool  # the command did something that it may not do, or left it half done


class Sandbox:
    """It starts with its first command, and lasts until `aclose`."""

    def __init__(self, *, publish_ports: bool = False) -> None:
        """Prepare the sandbox.

        With `publish_ports`, the user can open the sandbox's servers on localhost.
        """
        self._publish_ports = publish_ports
        self._starting = asyncio.Lock()
        self._parts = AsyncExitStack()
        self._open_network: bool | None = None  # None until it has started
        self._namespaces: Namespaces | None = None
        self._network: Network | None = None
        self._files = GuardedFiles()
        self._is_public: dict[Path, bool] = {}  # for each file whose name is that of a secret
        self.new_paths = NewPaths()
        self._following: dict[Confined, asyncio.Task[None]] = {}
        self._announced: set[Path | str] = set()  # the hidden files and variables
        self._periods: list[tuple[int, int]] = []  # in which commands ran in the foreground
        self._own_files: set[Path] = set()  # that those commands made, and that look like secrets

    async def aclose(self) -> None:
        self._open_network = self._namespaces = self._network = None
        await self._parts.aclose()
        await asyncio.to_thread(self._files.close)

    async def prepare(self, command: SandboxedCommand) -> Confined:
        """Return how to start the command. Raises `ConfigError`."""
        policy = command.caller.policy
        async with self._starting:
            died = self._namespaces is not None and not self._namespaces.alive
            if died or self._open_network != policy.sandbox_network:
                await self.aclose()
                await self._start(policy, command.env)
            if not command.only_reads:
                await self._spares.save()
            guarded = await asyncio.to_thread(find_guarded, policy, self._files)
            await self._sort_secrets(guarded, command.env)
            return await asyncio.to_thread(self._confine, command, guarded)

    async def begin(self, confined: Confined) -> None:
        """Let the command use the network. Call `release` afterwards."""
        self.new_paths.add(confined.watch)
        self._following[confined] = asyncio.create_task(self._follow_job(confined))
        if self._network:
            await self._network.join(confined.command.caller)

    async def release(self, confined: Confined) -> None:
        """Take note that the command has ended, with all that it started."""
        self.new_paths.remove(confined.watch)
        for file in confined.open_files:
            file.close()
        if following := self._following.pop(confined, None):
            await cancel(following)
        if self._network:
            await self._network.leave(confined.command.caller)

    async def review(
        self, confined: Confined, output: str, *, failed: bool, stopped: bool = False
    ) -> Review:
        """Undo what the command may not do, and say what the sandbox did to it.

        If it was `stopped`, nobody is asked anything.
        """
        command, policy = confined.command, confined.command.caller.policy
        if not confined.is_job.is_set():
            self._ran_in_foreground(confined)
        notes = await self.new_paths.settle(confined.watch, may_ask=not stopped)
        if os.path.lexists(confined.git_settings):
            refused = await git_access.apply_changed_settings(
                confined.git_settings, policy.project, command.env, command.scratch
            )
            if refused:
                notes.append(refused)
        if "git" in command.text and (halfway := advice.describe_halfway(output)):
            notes.append(halfway)
        undid = bool(notes)
        notes += advice.describe_refusals(command.caller.refusals)
        # A pipe into `tail` hides a failure, so short output is read for signs of one too.
        if not notes and (failed or len(output) < _SHORT_OUTPUT):
            hint = advice.hint_for(policy, command.text, output, confined.hidden, failed=failed)
            notes = [hint] if hint else []
        command.caller.refusals.clear()
        if rescued := await self._spares.rescue():
            notes.append(rescued)
        if new := [path for path in confined.hidden if path not in self._announced]:
            self._announced.update(new)
            notes.append(advice.describe_hidden(policy, new))
        if names := [name for name in confined.withheld if name not in self._announced]:
            self._announced.update(names)
            notes.append(advice.describe_withheld(names))
        return Review(list(dict.fromkeys(notes)), undid)

    def _ran_in_foreground(self, confined: Confined) -> None:
        """Take the files that appeared meanwhile for the command's own, and so for no secrets."""
        self._periods.append((confined.started, time.time_ns()))
        if not confined.command.only_reads:
            self._spares.skip_changes()

    async def _start(self, policy: Policy, env: Mapping[str, str]) -> None:
        self._backend = backend = find_backend(env)
        mounts = isinstance(backend, Bubblewrap)
        store = self._parts.enter_context(take_store(policy.data, policy.project))
        emptying = asyncio.create_task(asyncio.to_thread(empty_unused_stores, policy.data))
        self._parts.push_async_callback(cancel, emptying)
        self._spares = Spares(policy.project, env, store / "spares", policy.data / "rescued")
        await asyncio.to_thread(self._spares.discard)  # those of a session that was killed
        self._parts.push_async_callback(asyncio.to_thread, self._spares.discard)
        self._home = await asyncio.to_thread(Home, policy.home, env, store, mounts=mounts)
        if isinstance(backend, Bubblewrap):
            self._parts.push_async_callback(asyncio.to_thread, self._home.remove_work_folders)
            self._namespaces = Namespaces(
                backend, env, self._home.overlays(), own_network=not policy.sandbox_network
            )
            self._parts.push_async_callback(self._namespaces.aclose)
        self._git_settings = await git_access.read_user_settings(policy, env)
        if self._namespaces:
            await self._namespaces.start()
        if not policy.sandbox_network:
            in_sandbox = self._namespaces.make_socket if self._namespaces else None
            self._network = Network(in_sandbox, publish=self._publish_ports)
            self._parts.push_async_callback(self._network.aclose)
            await self._network.start()
        self._open_network = policy.sandbox_network

    async def _follow_job(self, confined: Confined) -> None:
        await confined.is_job.wait()
        await self.new_paths.follow(confined.watch)

    async def _sort_secrets(self, guarded: list[Path], env: Mapping[str, str]) -> None:
        """Decide which of the files that look like secrets are none.

        Git already has the content of a tracked file, and a command knows what it wrote itself.
        A file that was once hidden stays hidden, since a command can make git track any name.
        """
        changed = {}
        for path in guarded:
            if may_be_secret(path.name) and (
                path not in self._is_public or path in self._own_files
            ):
                with suppress(OSError):
                    changed[path] = path.lstat().st_ctime_ns
        for path, moment in changed.items():
            if any(start <= moment <= end for start, end in self._periods):
                self._own_files.add(path)
                self._is_public[path] = True
            elif path in self._own_files:  # the user has put real values in it
                self._own_files.remove(path)
                self._is_public[path] = False
        if new := [path for path in changed if path not in self._is_public]:
            tracked = await git_access.tracked(new, env)
            self._is_public |= {path: path in tracked for path in new}

    def _confine(self, command: SandboxedCommand, guarded: list[Path]) -> Confined:
        policy, backend = command.caller.policy, self._backend
        temporary = temporary_folder(command.scratch)
        layout, variables = base_layout(
            policy, command.env, self._home, temporary, mounts=isinstance(backend, Bubblewrap)
        )
        _make_mount_points(layout, policy)
        protected = protected_paths(policy)
        hidden = guard_project(
            layout,
            policy,
            guarded,
            protected,
            public={path for path, public in self._is_public.items() if public},
            approved=set(map(Path, guarded_reads(policy, command.text, command.cwd))),
            unsaved=command.unsaved,
        )
        files = private_dir(command.scratch / "sandbox").resolve()
        git_settings = temporary / f".git-settings-{os.urandom(4).hex()}"
        layout.show(files, *self._git_settings.files)
        env, withheld = withhold_credentials(command.env, policy)
        env |= variables
        env |= self._git_variables(files, layout, command, hidden)
        env["WAVE_GIT_SETTINGS"] = str(git_settings)
        if self._network:
            env |= self._network.variables(env)
        watch = Watch(
            _unguardable(layout, policy, protected), command.caller.permit, command.written
        )
        open_files: list[IO[bytes]] = []
        if isinstance(backend, Bubblewrap):
            assert self._namespaces
            options = b"".join(os.fsencode(o) + b"\0" for o in backend.options(layout, command.cwd))
            open_files = [file_holding(options)]
            argv = self._namespaces.enter(command.argv, open_files[0].fileno())
        else:
            network = self._network.seatbelt_rules(policy) if self._network else None
            argv = backend.wrap(command.argv, layout, command.cwd, network or SEATBELT_OPEN_NETWORK)
        return Confined(
            command=command,
            argv=argv,
            env=env,
            open_files=open_files,
            temporary=temporary,
            hidden=hidden,
            withheld=withheld,
            watch=watch,
            git_settings=git_settings,
            started=time.time_ns() - _CLOCK_TICK,
        )

    def _git_variables(
        self, files: Path, layout: Layout, command: SandboxedCommand, hidden: list[Path]
    ) -> dict[str, str]:
        """Write the settings and the wrapper that git gets, and return the variables for them."""
        top, env, user = command.caller.policy.project, command.env, self._git_settings
        if not (program := shutil.which("git", path=os.pathsep.join(program_dirs(env)))):
            return {}
        # `git clean` and `git stash -u` would fail to remove the folders that were made as guards.
        empty = filter(_is_empty, (folder / ".wave" for folder in command.caller.policy.folders))
        guards = git_access.ignore_patterns(top, empty)
        # With these, `git add -A` passes over the hidden files too.
        patterns = "\n".join(["", *git_access.ignore_patterns(top, hidden), *guards])
        ignored = _save(files, "ignore", user.ignored + os.fsencode(patterns))
        settings = user.text + git_access.format_settings({"core.excludesFile": [str(ignored)]})
        script = git_access.wrapper_script(find_shell(env), program, layout, top, guards)
        wrapper = _save(files, "git", os.fsencode(script))
        # Husky rewrites its protected hooks at every `npm install`, which would fail with it.
        husky = {} if "HUSKY" in env else {"HUSKY": "0", "WAVE_STOPS_HUSKY": "1"}
        return husky | {
            "GIT_CONFIG_GLOBAL": str(_save(files, "config", os.fsencode(settings))),
            "PATH": os.pathsep.join([str(wrapper.parent), *os.get_exec_path(env)]),
        }


def _save(folder: Path, name: str, content: bytes) -> Path:
    """Return a file with this content. It never changes, since a job may still be using it."""
    path = folder / hashlib.sha256(content).hexdigest()[:12] / name
    if not path.exists():
        private_dir(path.parent)
        path.write_bytes(content)
        path.chmod(0o500)
    return path


def _make_mount_points(layout: Layout, policy: Policy) -> None:
    """Make the folders that are most worth guarding from the start. Git ignores empty ones."""
    if layout.kind_at(policy.root) == "writable" and not _is_empty(policy.root):
        for folder in (*(top / ".wave" for top in policy.folders), policy.project / ".git/hooks"):
            with suppress(OSError):
                folder.mkdir()


def _is_empty(folder: Path) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return next(entries, None) is None
    return False


def _unguardable(layout: Layout, policy: Policy, protected: list[Path]) -> dict[Path, str | None]:
    if _is_empty(policy.root):  # whatever `git clone URL .` brings is new, and so is not trusted
        return {}
    frozen = (path for path, kind in layout.kinds.items() if kind == "frozen")
    watched: dict[Path, str | None] = {path: None for path in frozen if not os.path.lexists(path)}
    links = (path for path in protected if os.path.islink(path))
    return watched | {path: os.readlink(path) for path in links}
