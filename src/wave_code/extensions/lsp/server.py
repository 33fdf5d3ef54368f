"""One language server: starting it when it is needed, and telling its new errors from old ones."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from msgspec import Struct

from wave_code.core.tool import ToolContext
from wave_code.extensions.lsp.client import LanguageClient
from wave_code.extensions.lsp.connection import LanguageServerError
from wave_code.extensions.lsp.definitions import LanguageServerDefinition, find_program
from wave_code.extensions.lsp.diagnostics import Problem, new_among, report
from wave_code.permissions.policy import Policy
from wave_code.protocol.errors import WaveError
from wave_code.system.cancellation import cancel
from wave_code.system.processes import Program
from wave_code.system.ripgrep import list_files

SIZE_LIMIT = 2_000_000  # characters of a file that is checked
# Seconds to wait for a server that only reports by itself. Many are silent if nothing changed.
FIRST_REPORT_WAIT = 20.0
REPORT_WAIT = 1.0
_GATHERING = 0.25  # seconds; one change often brings several reports


class _Checked(Struct):
    """What is known of the errors in a file that the model has changed."""

    inherited: list[Problem]  # it had them before the model changed it
    reported: list[Problem] = []


class LanguageServer:
    """A server that starts on first use, and again after a crash."""

    def __init__(
        self, definition: LanguageServerDefinition, ctx: ToolContext, warn: Callable[[str], None]
    ) -> None:
        self.definition = definition
        self.state = "not started"
        self._ctx, self._warn = ctx, warn  # the context is that of the latest edit
        self._confinement = _confinement(ctx.policy)
        self._client: LanguageClient | None = None
        self._starts_left = 1 + definition.max_restarts if definition.restart_on_crash else 1
        self._lock = asyncio.Lock()
        self._checked: dict[Path, _Checked] = {}
        self._pending: dict[Path, str] = {}  # each file's newest text, until it has been checked
        self._late: asyncio.Task[None] | None = None

    def suits(self, policy: Policy) -> bool:
        """Tell whether it runs in the folder, and under the sandbox, that `policy` asks for."""
        return self._confinement == _confinement(policy)

    async def aclose(self) -> None:
        self._starts_left = 0
        await cancel(*filter(None, [self._late]))
        client, self._client = self._client, None
        if client:
            await client.connection.aclose(self.definition.shutdown_timeout / 1000)

    @asynccontextmanager
    async def use(self) -> AsyncIterator[LanguageClient]:
        """Have the running server to oneself, up to date. Raises `LanguageServerError`."""
        async with self._lock:
            client = await self._running()
            root = self._ctx.workspace.root
            names = (await list_files(root, self._ctx.workspace.env)).names
            endings = tuple(map(str.lower, self.definition.extension_to_language))
            own = [root / name for name in names if name.lower().endswith(endings)]
            await client.catch_up(own, keep=set(self._pending))
            self._checked = {p: known for p, known in self._checked.items() if p in client.files}
            yield client

    async def check(self, path: Path, before: str | None, after: str, ctx: ToolContext) -> str:
        """Return the errors that a change brought into its file, or into others changed lately."""
        if len(after) > SIZE_LIMIT:
            return ""
        self._ctx, self._pending[path] = ctx, after
        try:
            async with self.use() as client:
                file = client.files.get(path)
                if path not in self._checked or file is None or file.text != before:
                    self._checked[path] = _Checked(await self._errors_before(client, path, before))
                client.show(path, after)
                if self._pending[path] is not after:  # a later change of it is waiting
                    return ""
                wait = REPORT_WAIT if before is not None else FIRST_REPORT_WAIT
                found = {path: await client.errors(path, wait)}
                for other in client.files.keys() & self._checked.keys() - self._pending.keys():
                    found[other] = await client.errors(other, 0)
                if self._pending[path] is not after:
                    del found[path]
                return self._report(found)
        finally:
            if self._pending.get(path) is after:
                del self._pending[path]

    async def _errors_before(
        self, client: LanguageClient, path: Path, before: str | None
    ) -> list[Problem]:
        if before is None:
            return []
        wait = REPORT_WAIT if path in client.files else FIRST_REPORT_WAIT
        client.show(path, before)
        return await client.errors(path, wait)

    def _report(self, found: dict[Path, list[Problem]]) -> str:
        """Return those of the errors that the model has not heard of, and note that it has now."""
        new = {}
        for path, problems in found.items():
            checked = self._checked[path]
            caused = new_among(problems, checked.inherited)
            new[self._ctx.workspace.label(path)] = new_among(caused, checked.reported)
            checked.reported = caused
            # Inherited errors follow their lines. One that is absent may only be late.
            present = [problem for problem in problems if problem not in caused]
            checked.inherited = present + new_among(checked.inherited, present)
        return report(self.definition.name, new)

    def _on_publish(self) -> None:
        """Pass on errors that come after an edit's own wait, as those of a compiler do."""
        if self._late is None or self._late.done():
            self._late = asyncio.create_task(self._report_late())

    async def _report_late(self) -> None:
        await asyncio.sleep(_GATHERING)
        async with self._lock:
            if (client := self._client) is None or self._pending:
                return
            with suppress(Exception):  # whatever a server does wrong, the session continues
                paths = client.files.keys() & self._checked.keys()
                found = {path: await client.errors(path, 0) for path in paths}
                self._ctx.late_checks.report(self._report(found))

    async def _running(self) -> LanguageClient:
        if self._client and not self._client.connection.is_open:
            await self._fail(await self._client.connection.reason_for_end())
        if self._client is None and self._starts_left:
            self._starts_left -= 1
            self.state = "starting"
            try:
                await self._start()
                self.state = "running"
            except (WaveError, OSError) as error:
                self._starts_left = 0  # it would only fail in the same way
                await self._fail(str(error))
            except asyncio.CancelledError:
                self._starts_left, self.state = self._starts_left + 1, "not started"
                await self._end_process()
                raise
        if self._client is None:
            raise LanguageServerError(self.state)
        return self._client

    async def _start(self) -> None:
        definition, workspace = self.definition, self._ctx.workspace
        folder, env = workspace.root / definition.workspace_folder, workspace.env | definition.env
        if not (command := find_program(definition.command, env)):
            raise LanguageServerError(f"{definition.command} is not installed, or not on PATH")
        argv = [command, *definition.args]
        if self._ctx.policy.sandbox:
            from wave_code.sandbox.confinement import confine

            argv, env = await asyncio.to_thread(
                confine, argv, self._ctx.policy, folder, env, workspace.scratch
            )
        program = Program(argv, cwd=folder, env=env)
        self._client = LanguageClient(definition, program, folder.resolve(), self._on_publish)
        await self._client.initialize()

    async def _fail(self, reason: str) -> None:
        self.state = f"failed: {reason}"
        await self._end_process()
        if not self._starts_left:
            self._warn(
                f"Edits are not checked by the {self.definition.name} language server: {reason}."
            )

    async def _end_process(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.connection.aclose(0)


def _confinement(policy: Policy) -> object:
    """Return what a running server cannot follow if it changes."""
    return policy.root, policy.sandbox and (policy.sandbox_network, policy.deny, policy.ask)
