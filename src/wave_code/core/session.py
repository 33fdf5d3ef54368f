"""A conversation that front ends can drive: it takes input, and publishes what happens."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

from wave_code.config.layers import with_lost_rules, without_sandbox
from wave_code.config.load import Config
from wave_code.config.options import Options
from wave_code.core.agent import Agent
from wave_code.core.approvals import Approvals
from wave_code.core.bus import Bus, Listener
from wave_code.core.choices import (
    current_choices,
    describe_restored,
    save_choices,
    with_choices,
    without_restored,
)
from wave_code.core.context import SessionContext
from wave_code.core.inbox import job_notice
from wave_code.core.jobs import Jobs, Outcome
from wave_code.core.pending import PendingRequests
from wave_code.core.recovery import finish_what_was_cut_off, log_jobs
from wave_code.core.resources import Resources
from wave_code.core.scheduler import Scheduler
from wave_code.core.situation import LATE_STATUS, Checkout
from wave_code.core.tool import Output
from wave_code.core.workspace import Workspace
from wave_code.permissions.policy import Policy
from wave_code.permissions.rules import check_rules
from wave_code.protocol.access import Mode
from wave_code.protocol.commands import find_command
from wave_code.protocol.entries import (
    Check,
    Choices,
    Compacted,
    Entry,
    Moved,
    Queued,
    Rewound,
)
from wave_code.protocol.errors import ConfigError, SessionError, WaveError, explain
from wave_code.protocol.events import (
    Activity,
    Event,
    Info,
    InfoChanged,
    JobInfo,
    JobsChanged,
    Notice,
    QueueChanged,
    Recorded,
    Snapshot,
    Status,
    SubagentRecorded,
)
from wave_code.protocol.messages import AssistantMessage, Image, ToolResult, UserMessage, reminder
from wave_code.protocol.model import Model, Prompt
from wave_code.protocol.requests import Answer, Request
from wave_code.protocol.task_list import live_tasks
from wave_code.protocol.views import Suggestion, View
from wave_code.store.conversation import Conversation, timeline
from wave_code.store.log import SessionLog
from wave_code.system.paths import git_branch, home_dir

T = TypeVar("T")
Cause = Literal["subscribe", "clear", "resume", "fork", "rewind"]


class Session:
    """One conversation, with all that front ends and commands may do to it.

    `sdk.open_session` makes it. It implements `protocol.client.Client`, whose docstrings apply.
    Only tools and extensions, which work inside a turn, use `agent`.
    """

    def __init__(
        self,
        options: Options,
        log: SessionLog,
        load_resources: Callable[["Session"], Awaitable[Resources]],
        trace: Listener,
    ) -> None:
        self.options = options  # as they stand now: `reload` reads them
        self._load_resources, self._bus = load_resources, Bus(trace)
        self._requests = PendingRequests(self._publish_and_report)
        self._approvals = Approvals(self._requests, self.publish, self.announce)
        self.jobs = Jobs(self._job_changed)
        self._shared = SessionContext(self._approvals, self.jobs, self.record, self.publish)
        root = Path(options.cwd)
        workspace = Workspace(root=root, cwd=root, env={}, home=home_dir(options.env), scratch=root)
        self.agent = Agent(self._shared, log, workspace, self.publish)
        self._scheduler = Scheduler(
            self.agent, self._requests, self._after_answer, self._activity_ended
        )
        self.cut_off_jobs: tuple[str, ...] = ()  # that the last process to run it left unfinished
        self.checkout: Checkout | None = None  # one that was started early, for the first prompt
        self._typed_checks: dict[Check, Check] = {}  # by the masked form that the log holds
        self._around_resume = options, options  # just before and just after the latest one
        self._branch = ""
        self._borrowed_model: str | None = None
        self._may_bypass = self._switching = False

    @property
    def id(self) -> str:
        return self.log.id

    @property
    def log(self) -> SessionLog:
        return self.agent.log

    @property
    def conversation(self) -> Conversation:
        return self.log.conversation

    @property
    def resources(self) -> Resources:
        return self.agent.resources

    @property
    def config(self) -> Config:
        return self.agent.config

    @property
    def policy(self) -> Policy:
        return self.agent.policy

    @property
    def workspace(self) -> Workspace:
        return self.agent.workspace

    @property
    def status(self) -> Status:
        return self._scheduler.status

    @property
    def activity(self) -> Activity | None:
        return self._scheduler.activity

    @property
    def queued(self) -> tuple[UserMessage, ...]:
        """The user's prompts that wait for the next step."""
        return self.agent.inbox.prompts

    @property
    def closed(self) -> bool:
        """Whether no further turn can start."""
        return self._scheduler.closed

    # Watching

    def subscribe(self) -> AbstractAsyncContextManager[AsyncIterator[Event]]:
        return self._bus.subscribe(self.snapshot)

    def listen(self, listener: Listener) -> AbstractContextManager[None]:
        """Call `listener` in the tick of each event. Otherwise this is like `subscribe`."""
        return self._bus.listen(self.snapshot(), listener)

    def info(self) -> Info:
        agent = self.agent
        try:
            model, limit = agent.model.name, agent.model.context_limit
        except ConfigError:
            model, limit = "", 0
        prompt, settings = agent.prompt(), self.config.settings
        return Info(
            session_id=self.id,
            title=agent.conversation.title,
            cwd=str(agent.workspace.root),
            branch=self._branch,
            model=model,
            effort=self.options.effort or "",
            working_directory=str(agent.workspace.cwd),
            sandbox=self.policy.sandbox,
            plan_file=str(self.policy.plan_file or ""),
            editor_mode=settings.editor_mode,
            has_status_line=bool(settings.status_line and settings.status_line.command),
            mode=self.policy.mode,
            may_bypass=self._may_bypass,
            tools=tuple(name for name, tool in agent.tools.items() if not tool.stands_in),
            context_tokens=prompt.tokens,
            context_limit=limit,
            usage=agent.conversation.usage,
        )

    def snapshot(self, cause: Cause = "subscribe") -> Snapshot:
        return Snapshot(
            cause=cause,
            info=self.info(),
            status=self.status,
            activity=self._scheduler.activity,
            messages=tuple(self.conversation.context),
            tasks=live_tasks(self.conversation.tasks),
            jobs=self.jobs.all,
            requests=self._requests.pending,
            queued=self.queued,
        )

    async def transcript(self) -> list[Entry]:
        return timeline(self.log.entries())

    async def list_commands(self) -> list[Suggestion]:
        commands = self.resources.commands.values()
        return [Suggestion(c.name, c.description, c.hint, c.source) for c in commands]

    async def list_agents(self) -> list[Suggestion]:
        kinds = self.resources.agent_types.values()
        return [Suggestion(kind.name, kind.description, source=kind.source) for kind in kinds]

    async def status_line(self) -> str:
        from wave_code.core.status_line import run_status_line

        return await run_status_line(self.agent, self.info())

    async def wait_idle(self) -> None:
        """Return once there is no turn, no running job and nothing queued."""
        await self._scheduler.wait(lambda: self.status == "idle")

    async def wait_for_turn_end(self) -> None:
        """Return once no turn or other activity is running. Background jobs may be."""
        await self.wait_until(lambda: self.activity is None)

    async def wait_until(self, done: Callable[[], bool]) -> None:
        """Return once `done` is true. It is tried whenever an activity or a job starts or ends."""
        await self._scheduler.wait(done)

    def next_request(self) -> Prompt:
        """Return what the model would be sent now."""
        return self.agent.prompt()

    # Input

    def prepare(self) -> None:
        with suppress(ConfigError):
            self.agent.model.prepare()

    def is_command(self, text: str) -> bool:
        """Tell a slash command from a prompt. Raises `WaveError` for an unknown command."""
        return find_command(text, self.resources.commands) is not None

    async def send(self, text: str, images: Sequence[Image] = (), display: str = "") -> View | None:
        await self._follow_settings()
        if self.resources.mcp is not None:
            await self.resources.mcp.look_for(text)
        if called := find_command(text, self.resources.commands):
            command, arguments = called
            await self.learn_secrets(arguments)  # it may start a turn
            return await command.run(arguments)
        await self.prompt(text, images, display)
        return None

    async def prompt(self, text: str, images: Sequence[Image] = (), display: str = "") -> None:
        """Send a prompt. Unlike `send`, this never takes the text for a slash command."""
        self.prepare()
        messages = await self._compose(text, images, display)
        checkout, self.checkout = self.checkout, None
        if "git" not in self.conversation.topics:
            await self._shared.describe(
                checkout or Checkout(self.config),
                lambda message: self.agent.inbox.put(message, wakes=False),
            )
        self.submit(*messages)

    async def _compose(self, text: str, images: Sequence[Image], display: str) -> list[UserMessage]:
        """Return a prompt that the hooks have let through, followed by what is attached to it."""
        if not text.strip() and not images:
            raise WaveError("The prompt is empty.")
        payload = {"user_prompt": text, "prompt": text}
        hook = await self.agent.fire("UserPromptSubmit", payload)
        if refusal := hook.blocked or hook.halt:
            raise WaveError(f"A hook blocked the prompt: {refusal}")
        await self.learn_secrets(text)
        attached = [reminder(hook.context)] if hook.context else []
        message = UserMessage(text, tuple(images), display=display)
        if "@" in text or "＠" in text:
            from wave_code.core.mentions import attach_mentions

            mentions, brought = await attach_mentions(self.agent, text)
            message, attached = replace(message, mentions=mentions), [*attached, *brought]
        return [message, *attached]

    def submit(self, message: UserMessage, *attached: UserMessage) -> None:
        """Start a turn with `message`, or queue it for the next step of the one in progress."""
        agent = self.agent
        if self._scheduler.closed:
            raise SessionError("The session is closed.")
        self.require_model()  # before anything is stored
        save_choices(self.agent, self.options)
        message = replace(
            message, text=agent.redact(message.text), display=agent.redact(message.display)
        )
        if self._scheduler.activity is None:
            agent.inbox.put(message, *attached)
            agent.catch_up()
            self._scheduler.start_turn()
        else:
            if message.origin == "user":
                self._set_queue((*agent.inbox.prompts, message))
            agent.inbox.put(message, *attached)

    def borrow_model(self, name: str) -> None:
        """Use another model until the turn ends."""
        self.require_model(name)
        self.agent.use_model(name)
        self._borrowed_model = name

    async def shell(self, command: str) -> None:
        from wave_code.core.user_shell import run_user_shell

        await self._scheduler.run_exclusive("shell", lambda: run_user_shell(self.agent, command))

    async def respond(self, request_id: str, answer: Answer) -> bool:
        check_rules(answer.rules, "the answer")
        return self._requests.respond(request_id, answer)

    async def unqueue(self, only: str | None = None) -> list[UserMessage]:
        inbox = self.agent.inbox
        if prompts := [prompt for prompt in inbox.prompts if only in (None, prompt.id)]:
            inbox.withdraw(prompts)
            self._set_queue(inbox.prompts)
        return prompts

    async def reword_queued(self, prompt_id: str, text: str, images: Sequence[Image] = ()) -> bool:
        """Change a queued prompt where it stands. Return False if it is no longer queued."""
        message, *attached = await self._compose(text, images, "")
        message = replace(message, text=self.redact(message.text), id=prompt_id)
        if not self.agent.inbox.swap(message, *attached):
            return False
        self._set_queue(self.queued)
        return True

    async def interrupt(self) -> list[UserMessage]:
        try:
            return await self.unqueue()
        finally:
            await self._scheduler.stop()

    async def abort(self) -> None:
        """Stop the turn and every job, and drop what is queued. The session is then idle."""
        while self.status != "idle" or self.jobs.busy:
            await self.interrupt()
            await self.jobs.stop_all()
            self.agent.inbox.mute_notices()
        self._scheduler.report()

    async def background(self) -> bool:
        return self.jobs.background()

    async def set_mode(self, mode: Mode) -> None:
        self._approvals.set_mode(mode)

    # Choices, which a resume keeps

    async def set_model(self, name: str) -> None:
        """Change this session's model. If it has no endpoint or key, nothing changes."""
        self.require_model(name)
        self._borrowed_model = None
        await self.reconfigure(replace(self.options, model=name))

    async def set_effort(self, effort: str | None) -> None:
        await self.reconfigure(replace(self.options, effort=effort))

    async def set_sandbox(self, enabled: bool) -> None:
        options = replace(self.options, sandbox=enabled, sandbox_off=not enabled)
        if not enabled:
            options = replace(options, lost_rules=without_sandbox(options.lost_rules))
        await self.reconfigure(options)

    @property
    def check(self) -> Check | None:
        """The check that has not passed. Its command has its secrets, unless it is `masked`."""
        stored = self.conversation.choices.check
        return stored and self._typed_checks.get(stored, stored)

    def require_whole_check(self) -> None:
        """Raise if the check cannot be run, because only its masked form is left."""
        if (check := self.check) and check.masked:
            raise WaveError(
                f"The check `{check.command}` held a secret, which Wave does not store. "
                "Give the command again with --until or /until, or drop it with /until off."
            )

    def set_check(self, check: Check | None) -> None:
        """Set the command that must pass before the work is done. None says that it has passed."""
        if check and (shown := self.config.secrets.redact(check.command)) != check.command:
            typed, check = check, replace(check, command=shown, masked=True)
            self._typed_checks[check] = typed
        if check != self.conversation.choices.check:
            self.record(replace(current_choices(self.agent, self.options), check=check))

    # For commands, tools and extensions

    def require_model(self, name: str | None = None) -> Model:
        """Return a client for a model, by default the session's. Raises `ConfigError`."""
        return self.agent.connect(name) if name else self.agent.model

    def set_goal(self, text: str) -> None:
        """Tell the model what this run must come to, in a reminder that survives compaction."""
        self.agent.goal = text

    async def learn_secrets(self, text: str) -> None:
        """Learn the secrets that `text` may hold, so that `redact` knows them."""
        await self.agent.learn_secrets(text)

    def redact(self, text: str) -> str:
        return self.agent.redact(text)

    def add_directory(self, path: Path) -> None:
        self._approvals.add_directory(path)

    def forget_rule(self, rule: str) -> None:
        self._approvals.forget_rule(rule)

    def stop_turns(self) -> None:
        """Let no further turn start, not even for a job's notice."""
        self._scheduler.closed = True

    async def ask_user(self, request: Request) -> Answer:
        return await self._approvals.ask(request)

    async def run_exclusive(
        self, activity: Activity, work: Callable[[], Coroutine[Any, Any, T]]
    ) -> T:
        """Run `work` in place of a turn: prompts queue behind it, and it can be interrupted."""
        return await self._scheduler.run_exclusive(activity, work)

    async def run_shell(
        self, command: str, cwd: Path | None = None, policy: Policy | None = None
    ) -> Output:
        """Run a command that the user gave, unjudged and unrecorded, in the sandbox if it is on.

        It starts in `cwd`, or else where the session started.
        """
        workspace = replace(self.workspace, cwd=cwd or self.workspace.root)
        context = replace(
            self.agent.tool_context(), workspace=workspace, policy=policy or self.policy
        )
        output = await self.resources.shell(command, command, context)
        await self.agent.learn_from_output(output.text)
        return output

    async def compact(self, focus: str = "") -> None:
        from wave_code.core.compaction import compact

        await self.run_exclusive("compact", lambda: compact(self.agent, focus, manual=True))

    async def side_query(self, question: str) -> str:
        """Return the model's answer to a question that does not join the conversation."""
        from wave_code.core.side_query import side_query

        return (await side_query(self.agent, question, "aside")).text

    async def close_checkpoints(self) -> None:
        """Finish recording the files, so that they can be compared or restored."""
        await self._shared.leave_folder()

    def record(self, entry: Entry) -> None:
        self.agent.record(entry)

    def publish(self, event: Event) -> None:
        self._bus.publish(event)
        if self._shared.uses():
            self.agent.hooks.observe(event)
        if isinstance(event, Recorded) and isinstance(event.entry, AssistantMessage | Compacted):
            self.announce()
        elif isinstance(event, Recorded | SubagentRecorded) and isinstance(event.entry, ToolResult):
            self._note_removed_settings()

    def announce(self) -> None:
        """Tell front ends that something in `info` may have changed."""
        if self.log.saved and not self._switching:
            save_choices(self.agent, self.options)
        self._bus.publish(InfoChanged(self.info()))

    def rewind(self, prompt_id: str) -> None:
        """Take the conversation back to just before a prompt. Files are not touched."""
        self._rewind(Rewound(prompt_id))

    def undo_rewind(self) -> None:
        self._rewind(Rewound(undo=True))

    async def reload(self) -> None:
        await self._load()
        self.announce()

    async def reconfigure(self, options: Options) -> None:
        """Continue with other options, or with the old ones if these fail."""
        previous, self.options = self.options, options
        try:
            await self.reload()
        except BaseException:
            self.options = previous
            raise

    async def move_to(self, root: Path) -> None:
        """Continue in another folder, with its settings, instructions and rules."""
        await self._shared.leave_folder()
        await self.reconfigure(replace(self.options, cwd=str(root)))
        self.record(Moved(str(root)))

    async def switch(
        self, log: SessionLog, cause: Literal["clear", "resume", "fork"], root: Path | None = None
    ) -> None:
        """Change to another conversation, unless that fails. Call it in `run_exclusive`."""
        previous, source = self.log, "clear" if cause == "clear" else "resume"
        try:
            await self._shared.leave_folder()
            await self._fire_end(source)
            self._save_inbox()
            # They continue, but report to the next conversation.
            log_jobs(self.agent, self.jobs.running, running=False)
            self.agent.log, self._switching = log, True
            stored = self.conversation.choices
            options = replace(self.options, cwd=str(root or self.options.cwd))
            if cause == "resume":
                options = without_restored(options, *self._around_resume)
            # What was chosen for the conversation that is being left gives way.
            options = replace(options, model=None) if stored.model else options
            options = replace(options, effort=None) if stored.effort else options
            await self.reconfigure(with_choices(options, stored))
        except BaseException:
            self.agent.log = previous
            log.close()
            raise
        finally:
            self._switching = False
        previous.close()
        if cause == "resume":
            self._around_resume = options, self.options
        self._restore_mode(options, stored, keep=cause == "resume")
        self.workspace.seen.clear()
        self.agent.inbox.withdraw_topic(LATE_STATUS)
        await self._begin(source)
        log_jobs(self.agent, self.jobs.running, running=True)
        self.publish(self.snapshot(cause))

    # Opening and closing

    async def start(self) -> None:
        given, stored = self.options, self.conversation.choices
        self.options = with_choices(given, stored)
        self._around_resume = given, self.options
        await self._load()
        self._may_bypass = self.policy.mode == "bypassPermissions"
        self._restore_mode(given, stored, keep=given.mode is None)
        await self._begin("resume" if self.log.saved else "startup")

    async def close(self) -> None:
        """End the session.

        Prompts that are still queued stay in the log, and join when it is resumed.
        """
        self._scheduler.closed = True
        try:
            await self._scheduler.stop()
            await self.jobs.stop_all()
            await self._shared.finish_writing()
            self._save_inbox()
            await self._fire_end("stop")
        finally:
            self.agent.inbox.take()
            self._scheduler.report()
            self.log.close()
            self._bus.close()

    async def _load(self) -> None:
        self._shared.resources = resources = await self._load_resources(self)
        self.options = replace(self.options, lost_rules=resources.config.lost_rules)
        self._approvals.load_resources(resources)
        self.agent.use_model(self._borrowed_model)
        workspace = self.workspace
        if workspace.root != resources.config.root:
            workspace.root = workspace.cwd = resources.config.root
        workspace.env, workspace.scratch = resources.command_env, self.log.folder / "output"
        has_own_tmp = resources.policy.sandbox and sys.platform == "linux"
        workspace.temporary = (workspace.scratch / "tmp").resolve() if has_own_tmp else None
        workspace.umask, workspace.redact = self.options.umask, resources.config.secrets.redact
        self._branch = git_branch(workspace.root)

    async def _begin(self, source: str) -> None:
        """Finish what a process that died left undone, then run the SessionStart hooks."""
        self.cut_off_jobs = finish_what_was_cut_off(self.agent)
        hook = await self.agent.fire("SessionStart", {"source": source}, source)
        for text in filter(None, [hook.context, hook.prompt]):
            self.agent.inbox.put(reminder(text), wakes=False)

    def _restore_mode(self, given: Options, stored: Choices, *, keep: bool) -> None:
        """Return to plan mode if the session was in it, and say all that was restored."""
        if plan_mode := keep and stored.plan_mode and self.policy.mode != "plan":
            self._approvals.set_mode("plan")
        if notice := describe_restored(given, stored, plan_mode):
            self.publish(Notice(notice))

    async def _fire_end(self, source: str) -> None:
        await self.agent.fire("SessionEnd", {"end_source": source, "reason": source}, source)

    async def _follow_settings(self) -> None:
        try:
            if await self.resources.stale():
                await self.reload()
        except WaveError as error:
            self.publish(Notice(f"Keeping the earlier settings: {explain(error)}", "error"))

    def _note_removed_settings(self) -> None:
        """Keep the rules of a file that a call has removed, before another can take its name."""
        lost = with_lost_rules(self.options.lost_rules, self.config.file_rules)
        self.options = replace(self.options, lost_rules=lost)

    def _save_inbox(self) -> None:
        for notice in self.agent.inbox.take_notices():
            self.record(notice)

    def _set_queue(self, prompts: tuple[UserMessage, ...]) -> None:
        self.record(Queued(prompts))
        self.publish(QueueChanged(prompts))

    def _rewind(self, entry: Rewound) -> None:
        self.record(entry)
        self.workspace.seen.clear()
        self.publish(self.snapshot("rewind"))

    def _publish_and_report(self, event: Event) -> None:
        self.publish(event)
        self._scheduler.report()

    def _job_changed(self, job: JobInfo, outcome: Outcome | None) -> None:
        if job.status != "running":
            self.agent.inbox.put(job_notice(job, outcome), wakes=outcome is not None)
        with suppress(SessionError):  # a full disk is reported by the next step
            log_jobs(self.agent, [job], running=job.status == "running")
        self.publish(JobsChanged(self.jobs.all))
        self._scheduler.start_if_needed()

    async def _after_answer(self) -> None:
        """Do what must follow the model's answer before the turn counts as done."""

    def _activity_ended(self, activity: Activity) -> None:
        if activity == "turn":
            self._approvals.clear_turn_rules()
            if self._borrowed_model:
                self._borrowed_model = None
                self.agent.use_model(None)
        self._branch = git_branch(self.workspace.root)
        self.announce()
