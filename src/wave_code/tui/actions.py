"""What the user asks of the session: prompts, shell commands, slash commands and interrupts."""

import asyncio
import math
import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import cache, partial
from pathlib import Path

from wave_code.protocol.access import Mode
from wave_code.protocol.client import Client
from wave_code.protocol.errors import WaveError
from wave_code.protocol.messages import UserMessage
from wave_code.protocol.views import Chart, Fields, Menu, Suggestion, Text, View
from wave_code.system.paths import data_dir, home_dir
from wave_code.tui import diffs, transcript, view_lines
from wave_code.tui.composer import Composer
from wave_code.tui.dialogs.menu import browse
from wave_code.tui.dialogs.pager import Pager
from wave_code.tui.dialogs.viewport import Note
from wave_code.tui.feed import Feed
from wave_code.tui.follow_ups import FollowUps
from wave_code.tui.stage import Stage, first_of
from wave_code.tui.styled_text import INDENT, flat, paragraphs

ASIDE_ROWS = 12
SLOW = 0.15  # seconds before a command is shown as running
PAGER_PAUSE = 0.1  # seconds, at least, between two updates of the expanded transcript

_HELP = Suggestion("help", "Show the keys and commands")
_COPY = Suggestion("copy", "Copy the last reply, or one of its code blocks", "[number]")
_SESSIONS = Suggestion("sessions", "Go to the list of the daemon's sessions")
_EXIT = Suggestion("exit", "Leave; the conversation is kept")
_BUSY = "Cannot resume a conversation while the agent is running."


class Actions:
    """Carries out what the user asks. Whatever is asked before the session opens waits for it."""

    def __init__(self, stage: Stage, feed: Feed, env: Mapping[str, str]) -> None:
        self.composer = Composer(stage, env, self._list_opened, self.submit)
        self.follow_ups = FollowUps()
        self.client: Client  # once `is_open` is set
        self.is_open, self.wants_exit = asyncio.Event(), asyncio.Event()
        self.has_session_list = False  # the session is one of the daemon's
        self.wants_session_list = False
        self.set_up: Callable[[], Awaitable[None]] | None = None  # asks for a model
        self.shell_command = ""
        self.slow_command = ""
        self._stage, self._feed, self._env = stage, feed, env
        self._calls: list[asyncio.Task[object]] = []  # slash and shell commands in flight
        self._in_order, self._setting_up = asyncio.Lock(), asyncio.Lock()

    @property
    def is_busy(self) -> bool:
        return bool(self._calls or self._feed.activity)

    def submit(self, message: UserMessage) -> None:
        if _typed(message).startswith("!") and self._feed.activity:
            self.follow_ups.add(message)
        else:
            self._start(message)

    def submit_later(self) -> None:
        """Queue the draft for when the turn has ended."""
        message = self.composer.draft.message()
        self.composer.shelve()
        self.follow_ups.add(message)

    async def run_follow_ups(self) -> None:
        async def submit(message: UserMessage) -> None:
            await asyncio.wait([self._start(message)])  # Esc cancels that task, not this one

        await self.follow_ups.run(lambda: self.is_busy, submit)

    def stop(self) -> None:
        """Stop what is running. A command that runs beside a turn is stopped first, and alone."""
        if self._feed.activity and not (self._calls and self._feed.activity == "turn"):
            self.follow_ups.pause()
            self._stage.spawn(self._take_back(self.client.interrupt))
        if self._calls:
            self._calls[-1].cancel()

    def edit_queue(self) -> None:
        if self.follow_ups.waiting:  # one at a time, since a command and a message cannot be joined
            self.composer.put_back(self.follow_ups.waiting.pop())
        else:
            self._stage.spawn(self._take_back(self.client.unqueue))

    def leave_for_session_list(self) -> None:
        self.wants_session_list = True
        self.wants_exit.set()

    async def require_model(self) -> None:
        """Offer the set-up if there is no model, or wait for the offer that is open."""
        is_offered = self._setting_up.locked()
        async with self._setting_up:
            if not self._feed.info.model and self.set_up and not is_offered:
                await self.set_up()
                await asyncio.sleep(0)

    async def next_mode(self) -> None:
        await self.is_open.wait()
        async with self._in_order:
            info = self._feed.info
            modes: list[Mode] = ["default", "acceptEdits", "plan"]
            if info.may_bypass:
                modes.append("bypassPermissions")
            place = modes.index(info.mode) if info.mode in modes else -1
            await self.client.set_mode(modes[(place + 1) % len(modes)])
            await asyncio.sleep(0)  # the change is heard before the next press is taken

    async def background(self) -> None:
        if not (self.is_open.is_set() and await self.client.background()):
            self._stage.flash("No command or subagent is running")

    async def expand(self) -> None:
        """Show the whole transcript, and keep it up to date."""
        if not self.is_open.is_set():
            return
        feed, pager = self._feed, Pager(lambda: bool(self._feed.requests))
        subagents = self._ended_subagents()

        async def recorded() -> list[transcript.Block]:
            feed.log_changed = False
            entries = await self.client.transcript()
            return list(transcript.blocks(entries, feed.info, True, subagents))

        async def follow(blocks: list[transcript.Block]) -> None:
            while True:
                await feed.changed.wait()
                feed.changed.clear()
                blocks = await recorded() if feed.log_changed else blocks
                began = time.monotonic()
                pager.update(blocks, feed.unrecorded())
                self._stage.invalidate(patient=True)
                await asyncio.sleep(max(PAGER_PAUSE, 10 * (time.monotonic() - began)))

        pager.update(blocks := await recorded(), feed.unrecorded())
        with self._stage.showing(pager):
            await first_of(pager.read(self._stage), follow(blocks))

    def _ended_subagents(self) -> list[tuple[float, Path]]:
        """Return the subagents' logs, except those that a running call may still be writing."""
        from wave_code.store.catalog import subagent_logs

        info, running = self._feed.info, self._feed.running.values()
        logs = subagent_logs(data_dir(self._env), Path(info.cwd), info.session_id)
        began = min((one.steps[0].time for one in running if one.steps), default=math.inf)
        return [(written, log) for written, log in logs if written < began - 1]

    async def list_commands(self) -> list[Suggestion]:
        """Return every command. A skill named `copy` or `sessions` wins over the built-in one."""
        theirs = [c for c in await self.client.list_commands() if c.name not in ("help", "exit")]
        taken = {command.name for command in theirs}
        own = [_COPY, _SESSIONS] if self.has_session_list else [_COPY]
        own = [command for command in own if command.name not in taken]
        self.composer.completion.commands = commands = [_HELP, *theirs, *own, _EXIT]
        return commands

    async def run_command(self, message: UserMessage) -> None:
        """Run a slash command, and show its view. One that starts a turn shows as its prompt."""
        shown = _typed(message)
        view = await self._call(self._send(message), shown)
        await asyncio.sleep(0)  # what it published comes before what it returned
        if isinstance(view, Menu):
            view = await browse(self._stage, view, lambda text: self._send(UserMessage(text)))
            await asyncio.sleep(0)
        if view is not None and not isinstance(view, Menu):
            await self._show(shown, view)

    def _start(self, message: UserMessage) -> asyncio.Task[None]:
        if message.text.lower() in ("/exit", "/quit"):  # even before the session has opened
            self.wants_exit.set()
            return self._stage.spawn(asyncio.sleep(0))
        if not message.text.startswith(("/", "!")):
            self.follow_ups.is_paused = False  # they now wait for the turn that this starts
        return self._stage.spawn(self._submit(message))

    async def _submit(self, message: UserMessage) -> None:
        typed = _typed(message)
        try:
            await self.is_open.wait()
            if typed.startswith("!"):
                await self._shell(message.text[1:].strip())
            elif message.text.startswith("/"):
                await self._command(message)
            else:
                await self.require_model()
                async with self._in_order:
                    await self._send(message)
        except Exception:
            self.follow_ups.pause()
            if typed.startswith("/") and not message.display:
                self._feed.show(transcript.prompt(typed, self._stage.width))  # Up brings it back
            else:
                self.composer.put_back(message)
            raise
        finally:
            self.follow_ups.check()

    async def _command(self, message: UserMessage) -> None:
        commands = await self.list_commands()
        match message.text.lower().split(maxsplit=1):
            case ["/help"]:
                await self._stage.ask(Note("Help", partial(view_lines.help_text, commands)))
            case ["/resume"]:
                await self._resume()
            case ["/copy", *number] if _COPY in commands:
                await self._show(message.text, await self._copy("".join(number)))
            case ["/sessions"] if _SESSIONS in commands:
                self.leave_for_session_list()
            case [word, *_]:
                _check_spelling(word, [command.name for command in commands])
                await self.run_command(message)

    async def _show(self, command: str, view: Text | Fields | Chart) -> None:
        draw = partial(view_lines.draw, view)
        if isinstance(view, Text) and view.aside:
            await self._stage.ask(Note(flat(command[:500]), draw, most_rows=ASIDE_ROWS))
            return
        width, height = self._stage.screen.size()
        # A large diff takes a while. The pager asks for the same width, and so draws it only once.
        draw_once = cache(draw)
        prompt = transcript.prompt(command, width)
        is_diff = isinstance(view, Text) and view.format == "diff"
        rows = await asyncio.to_thread(draw_once, width) if is_diff else draw(width)
        if isinstance(view, Text) and is_diff and len(rows) > height - 6:
            # If it were printed, the summary at its top would scroll out of sight.
            self._feed.show(prompt + diffs.summary(diffs.parse(view.text), width))
            pager = Pager(lambda: bool(self._feed.requests), flat(command[:500]), from_top=True)
            pager.update([("text", draw_once)])
            with self._stage.showing(pager):
                await pager.read(self._stage)
        else:
            self._feed.show(prompt + rows)
        if isinstance(view, Text) and view.draft:
            self._restore(UserMessage(view.draft, view.draft_images, display=view.draft_display))

    async def _send(self, message: UserMessage) -> View | None:
        view = await self.client.send(message.text, message.images, message.display)
        return view_lines.with_tilde(view, home_dir(self._env))

    async def _shell(self, command: str) -> None:
        if not command:
            raise WaveError("Type a command after the !, as in !git status")
        self.shell_command = command
        await self._call(self.client.shell(command), "")

    async def _copy(self, number: str) -> Text:
        from wave_code.tui.copying import choose_copy
        from wave_code.tui.outside import copy_text

        text, told = choose_copy(transcript.last_reply(await self.client.transcript()), number)
        await copy_text(text, self._env, self._stage.terminal)
        return Text(told)

    async def _resume(self) -> None:
        from wave_code.tui.dialogs.session_picker import pick_session

        if self._feed.activity:
            await self._stage.ask(Note("Resume", partial(paragraphs, _BUSY, first=INDENT)))
            return
        info = self._feed.info

        async def rename(title: str) -> None:
            await self.client.send(f"/rename {title}")

        chosen = await pick_session(self._stage, self._env, Path(info.cwd), info.session_id, rename)
        if chosen and chosen.id != info.session_id:
            await self.run_command(UserMessage(f"/resume {chosen.id}"))

    async def _call(self, call: Awaitable[View | None], shown: str) -> View | None:
        """Await a command, which Esc can cancel."""
        task = asyncio.current_task()
        assert task

        def announce() -> None:
            self.slow_command = shown.partition(" ")[0]
            self._stage.invalidate()

        self._calls.append(task)
        self._stage.later("slow", SLOW, announce)
        try:
            return await call
        finally:
            self._calls.remove(task)
            self._stage.cancel("slow")
            self.slow_command = ""

    async def _take_back(self, take: Callable[[], Awaitable[list[UserMessage]]]) -> None:
        self.composer.put_back(*await take())

    def _restore(self, message: UserMessage) -> None:
        self.composer.shelve()
        self.composer.put_back(self.composer.draft.folded(message))

    def _list_opened(self, trigger: str) -> None:
        async def refresh() -> None:
            await self.is_open.wait()
            completion = self.composer.completion
            if trigger == "/":
                await self.list_commands()
            else:
                completion.agents = await self.client.list_agents()
                self._stage.spawn(self.composer.index())
            completion.refresh()

        self._stage.spawn(refresh())


def _typed(message: UserMessage) -> str:
    return message.display or message.text


def _check_spelling(word: str, names: list[str]) -> None:
    """Suggest one of the interface's own commands, which the session does not know of."""
    if word[1:] in map(str.lower, names) or not re.fullmatch(r"/[a-z]+", word):
        return
    from difflib import get_close_matches

    for name in get_close_matches(word[1:], names, 1):
        if name in (_COPY.name, _SESSIONS.name, _EXIT.name) and not os.path.exists(word):
            raise WaveError(f"Unknown command {word}. Did you mean /{name}?")
