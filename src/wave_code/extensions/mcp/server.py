"""One server's life: connecting, staying connected, and what it offers meanwhile."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, aclosing, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from wave_code.config.layers import Json
from wave_code.config.load import Config
from wave_code.extensions.mcp.names import prefixes
from wave_code.extensions.mcp.offers import Offer, OfferCache
from wave_code.extensions.mcp.server_config import ServerDefinition
from wave_code.extensions.mcp.stdio_process import StdioProcess
from wave_code.protocol.errors import ConfigError, ToolError, WaveError, explain
from wave_code.protocol.text import first_few, one_line, plural, printable
from wave_code.system.cancellation import cancel

if TYPE_CHECKING:
    from wave_code.extensions.mcp.connection import McpConnection
    from wave_code.extensions.mcp.http_transport import HttpTransport

T = TypeVar("T")
State = Literal["disconnected", "connecting", "connected", "reconnecting", "error"]

START_SECONDS = 30
CALL_SECONDS = 600
STOP_SECONDS = 3
# Starting a server and the SDK slows all else, so a remembered one lets the first request go first.
HEAD_START_SECONDS = 0.1
RETRY_AFTER = (0.0, 1.0, 4.0)  # seconds
STEADY_SECONDS = 60  # a connection that lasted this long earns its retries back


class Unsent(WaveError):
    """The server has forgotten the connection, and did not act on the request."""


class NoHandshake(WaveError):
    """The server refuses the handshake, as one that knows only the newest protocol does."""


class ServerOwner:
    """What a server needs from whoever runs it. This base class has no session and no user."""

    def __init__(self, config: Config) -> None:
        self._folder = config.root

    def changed(self, server: "McpServer") -> None:
        """Take note that the server's `state` or `offer` has changed."""

    def roots(self) -> list[Path]:
        """Return the folders that servers may work in."""
        return [self._folder]

    async def elicit(self, server: "McpServer", params: Json) -> Json:
        """Return the user's answer to a server's question."""
        return {"action": "decline"}


class McpServer:
    def __init__(self, definition: ServerDefinition, config: Config, owner: ServerOwner) -> None:
        self.definition, self.config, self.owner = definition, config, owner
        self.name = definition.name
        self.state: State = "disconnected"
        self.error = ""
        self.offer = Offer()  # kept while reconnecting, so that requests stay the same
        self.log = config.logger("mcp-" + prefixes([self.name])[self.name][5:-2])
        self.start_seconds = _seconds(config, "MCP_TIMEOUT", START_SECONDS)
        self.call_seconds = _seconds(config, "MCP_TOOL_TIMEOUT", CALL_SECONDS)
        self._task: asyncio.Task[None] | None = None
        self._link: McpConnection | None = None
        self._settled = asyncio.Event()
        self._settled.set()
        self._handshake = definition.transport != "http"
        self._connected_at: float | None = None
        self._cache = OfferCache(definition, config)
        self._needed = asyncio.Event()  # set once something waits for the connection
        self._ending = asyncio.Event()  # set once all that matters is whether the server works
        self._has_tried = False  # to connect
        self.is_remembered = False  # `offer` is from an earlier session, and not yet confirmed

    @property
    def summary(self) -> str:
        if self.state != "connected":
            return f"{self.state}: {self.error}" if self.error else self.state
        counts = {"tool": len(self.offer.tools), "prompt": len(self.offer.prompts)}
        offered = [plural(n, what) for what, n in counts.items() if n]
        if self.offer.has_resources:
            offered.append("resources")
        if self.offer.left_out:
            offered.append(f"without {', '.join(self.offer.left_out)} (Wave runs no MCP tasks)")
        return printable(", ".join(["connected", *offered]))

    @property
    def is_in_doubt(self) -> bool:
        """Whether the end of a run should wait to see that it works.

        A program that worked lately and has not changed is not started only to be stopped.
        """
        return self.is_remembered and (self._has_tried or not self.definition.argv)

    def start(self, *, remembering: bool = False) -> None:
        """Connect in the background. With `remembering`, the last offer stands in meanwhile."""
        if self._task is None or self._task.done():
            self._ending.clear()
            if remembering and (offer := self._cache.load()) is not None:
                self.offer, self.is_remembered = offer, True
            self._task = asyncio.create_task(self._live())
            self._enter("connecting")

    async def stop(self) -> None:
        task, self._task, self._connected_at = self._task, None, None
        self._enter("disconnected")
        if task:
            task.cancel()
            # Saying goodbye to a server that does not answer must not hold up the exit.
            impatience = asyncio.get_running_loop().call_later(STOP_SECONDS, task.cancel)
            try:
                await asyncio.wait([task])
            finally:
                impatience.cancel()
                await cancel(task)

    async def settled(self) -> None:
        """Return once it has connected or given up."""
        self._needed.set()
        await self._settled.wait()

    async def confirm(self) -> None:
        """Return once a remembered server is known to work or to fail. It may then be stopped."""
        if self.is_remembered:
            self._ending.set()
            await self.settled()

    async def ask(self, request: Callable[["McpConnection"], Awaitable[T]], seconds: float) -> T:
        """Make a request, or raise `ToolError`. One that may have had an effect is not repeated."""
        try:
            async with asyncio.timeout(seconds):
                try:
                    return await request(await self._ready())
                except Unsent:
                    return await request(await self._ready())
        except TimeoutError:
            cause = f"No answer in {seconds:g} s. It may still have acted on the request."
        except WaveError as error:
            cause = str(error)
        raise ToolError(self.config.secrets.redact(f"MCP server {self.name}: {cause}"))

    async def _ready(self) -> "McpConnection":
        await self.settled()
        if self._link is None:
            raise WaveError(f"It is not connected. {self.error}".strip())
        return self._link

    async def _live(self) -> None:
        delays: list[float] | None = None  # a server that never worked is not tried again
        if self.is_remembered:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._needed.wait(), HEAD_START_SECONDS)
        self._has_tried = True
        while True:
            failure = await self._attempt()
            if self._task is not asyncio.current_task():
                return None  # it was stopped, and a failure while leaving hid the cancellation
            if failure is None:
                return self._enter("disconnected")
            since, self._connected_at = self._connected_at, None
            if isinstance(failure, NoHandshake) and self._handshake:
                self._handshake = False
                continue
            if since and (delays is None or time.monotonic() - since > STEADY_SECONDS):
                delays = list(RETRY_AFTER)
            cause = printable(one_line(self.config.secrets.redact(explain(failure)), 400))
            self.log.error(cause)
            if not delays:
                self._cache.forget()
                return self._enter("error", cause)
            self._enter("reconnecting", cause)
            await asyncio.sleep(delays.pop(0))

    async def _attempt(self) -> Exception | None:
        """Connect, serve for as long as that lasts, and return what went wrong, if anything."""
        try:
            async with AsyncExitStack() as stack:
                program = None
                if self.definition.argv:
                    self._check_trust()
                    program = StdioProcess(self.definition, self.config.command_env, self.log)
                    await stack.enter_async_context(aclosing(program))
                    if await self._works_without_sdk(program):
                        return None
                await load_sdk()
                from wave_code.extensions.mcp.connection import McpConnection

                link = McpConnection(self, program, self._offered, self._lost)
                await link.run(self.start_seconds, handshake=self._handshake)
        except Exception as error:  # whatever one server does, the session and the others go on
            return error
        return WaveError("The connection closed.")

    async def _works_without_sdk(self, program: StdioProcess) -> bool:
        """Load the SDK while a server starts. If the run ends first, only greet the server.

        Returns True if it answered that greeting. Raises `WaveError` as soon as it exits.
        """
        ending = self._ending if self._handshake else asyncio.Event()
        if not ending.is_set():
            await _first_of(load_sdk(), program.fail_at_exit(), ending.wait())
        if not ending.is_set():
            return False
        if (names := await program.greet()) is None:
            raise NoHandshake("It refused the handshake.")
        # A call corrects the memory of any other change, but nobody calls a tool that it lacks.
        if set(names) - {*self.offer.tools, *self.offer.left_out}:
            self._cache.forget()
        return True

    def _check_trust(self) -> None:
        if self.definition.source == "project" and (changed := self.config.changed_scripts()):
            names = first_few(changed, 4)
            raise WaveError(f"{names} changed since you trusted it: run `wave trust`.")

    async def _offered(self, link: "McpConnection", offer: Offer) -> None:
        await asyncio.to_thread(self._cache.save, offer)
        self._link, self.offer, self.is_remembered = link, offer, False
        self._connected_at = self._connected_at or time.monotonic()
        self._enter("connected")

    def _lost(self, link: "McpConnection") -> None:
        """Drop a connection at once, so that the next request waits for a new one."""
        if link is self._link:
            self._enter("reconnecting")

    def _enter(self, state: State, error: str = "") -> None:
        self.state, self.error = state, error
        if state != "connected":
            self._link = None
        if state in ("disconnected", "error"):
            self.offer, self.is_remembered = Offer(), False
        if state in ("connecting", "reconnecting"):
            self._settled.clear()
        else:
            self._settled.set()
        self.owner.changed(self)


async def load_sdk() -> None:
    """Import the SDK, which takes most of a second, without blocking the event loop."""
    await asyncio.wrap_future(_importing())


async def _first_of(*waits: Awaitable[object]) -> None:
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel(*tasks)
    for task in done:
        task.result()


@cache
def _importing() -> Future[object]:
    """Start the import on a daemon thread, so that Wave never waits for it in order to exit."""
    done: Future[object] = Future()
    done.set_running_or_notify_cancel()  # one waiter's cancellation must not reach the others

    def work() -> None:
        try:
            done.set_result(import_module("wave_code.extensions.mcp.connection"))
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=work, name="mcp-import", daemon=True).start()
    return done


def _seconds(config: Config, variable: str, default: float) -> float:
    if not (text := config.env.get(variable, "").strip()):
        return default
    if not (text.isdecimal() and len(text) < 13 and int(text)):
        raise ConfigError(f"{variable} must be a number of milliseconds, not `{text}`.")
    return int(text) / 1000


async def remote_of(definition: ServerDefinition, config: Config) -> "HttpTransport":
    """Return a server's transport, for signing in or out. What it offers may then change."""
    if not definition.url:
        raise WaveError(f"MCP server {definition.name} is a local program, and has no sign-in.")
    OfferCache(definition, config).forget()
    await load_sdk()
    from wave_code.extensions.mcp.http_transport import HttpTransport

    return HttpTransport(definition, config)
