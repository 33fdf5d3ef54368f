"""A local server's process. It needs no SDK, so the server starts before the SDK is loaded."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from wave_code import __version__
from wave_code.config.layers import Json
from wave_code.extensions.mcp.server_config import ServerDefinition
from wave_code.protocol.errors import WaveError, explain
from wave_code.protocol.text import json_line
from wave_code.system.logs import Logger
from wave_code.system.processes import GRACE, Program

MESSAGE_LIMIT = 32_000_000  # bytes
LOG_LIMIT = 1_000_000  # bytes from one run of a server

_GREETING = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "wave-code", "version": __version__},
    },
}
_GREETED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
_LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
_METHOD_NOT_FOUND = -32601


class StdioProcess:
    """Messages are lines of JSON. Whatever else the server prints goes to the log."""

    def __init__(self, definition: ServerDefinition, env: Mapping[str, str], log: Logger) -> None:
        """Start the server. Raises `WaveError` if it cannot start."""
        self._log, self._log_room = log, LOG_LIMIT
        self._last_words = b""
        self._was_used = False
        try:
            self._program = Program(
                definition.argv,
                cwd=definition.cwd,
                env={**env, **definition.env},
                on_stderr=self._note,
                line_limit=MESSAGE_LIMIT,
            )
        except (OSError, ValueError) as error:
            text = f"It cannot start. {explain(error) if isinstance(error, OSError) else error}."
            if len(definition.argv) == 1 and " " in definition.argv[0]:
                text += " Put its arguments in `args`."
            raise WaveError(text) from None

    def send(self, message: bytes) -> None:
        self._was_used = True
        self._program.write(message + b"\n")

    async def receive(self) -> bytes:
        """Return the next message. Raises `WaveError`, with the reason, once there are no more."""
        while True:
            try:
                line = await self._program.stdout.readline()
            except ValueError:
                raise WaveError(
                    f"It sent a message of more than {MESSAGE_LIMIT:,} bytes."
                ) from None
            if not line:
                await self._program.wait(GRACE)
                raise self._ending()
            text = line.removeprefix(b"\xef\xbb\xbf").strip()
            if text.startswith(b"{"):
                return text
            if text:
                self._note(line)
            await asyncio.sleep(0)  # a flood of such lines must not hold the event loop

    async def greet(self) -> list[str] | None:
        """Return the names on the first page of its tools, or None if it refuses the handshake.

        Raises `WaveError` if it cannot list them. Nothing else may be sent afterwards.
        """
        if (welcome := (await self._exchange(_GREETING)).get("result")) is None:
            return None
        if welcome.get("capabilities", {}).get("tools") is None:
            return []
        self._program.write(json_line(_GREETED))
        answer = await self._exchange(_LIST_TOOLS)
        if (error := answer.get("error")) and error.get("code") != _METHOD_NOT_FOUND:
            raise WaveError(f"It cannot list its tools: {error.get('message')}")
        tools = (answer.get("result") or {}).get("tools", ())
        names = (tool.get("name") for tool in tools if isinstance(tool, dict))
        return [name for name in names if isinstance(name, str)]

    async def _exchange(self, request: Json) -> Json:
        self._program.write(json_line(request))
        while True:
            with suppress(ValueError, RecursionError):  # some servers log there, in JSON
                message = msgspec.json.decode(await self.receive(), type=Json)
                if message.get("id") == request["id"] and "method" not in message:
                    return message

    async def fail_at_exit(self) -> None:
        """Raise `WaveError`, with the reason, once the server has exited."""
        await self._program.wait()
        raise self._ending()

    def _ending(self) -> WaveError:
        """Return how the server ended, with the last that it said."""
        code = self._program.exit_code
        ending = "It closed its output." if code is None else f"It exited with code {code}."
        lines = self._last_words.decode(errors="replace").strip().splitlines()
        # The frames of a stack trace are indented, and Node prints them after the cause.
        telling = [line for line in lines if line[1:] and not line[0].isspace()]
        return WaveError(" ".join([ending, *telling[-3:]]))

    async def aclose(self) -> None:
        """End the server and all that it started. One that was used gets time to save its work."""
        await self._program.aclose(GRACE if self._was_used else 0)

    def _note(self, data: bytes) -> None:
        self._last_words = (self._last_words + data)[-4096:]
        if self._log_room > 0:
            self._log_room -= len(data)
            self._log.info(data.decode(errors="replace"))
            if self._log_room <= 0:
                self._log.warning("The server has printed too much. The rest is dropped.")
