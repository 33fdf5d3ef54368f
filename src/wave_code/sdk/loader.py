"""The one place where a session's parts are wired together."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from wave_code.commands import built_in_commands
from wave_code.config.load import Config, load_config
from wave_code.config.models import model_name, resolve_model
from wave_code.config.options import Options
from wave_code.core.context import SessionContext
from wave_code.core.resources import AGENT_TYPES, Resources
from wave_code.core.session import Session
from wave_code.core.tool import Tool
from wave_code.extensions.instructions import load_instructions
from wave_code.extensions.lsp.servers import LanguageServers
from wave_code.extensions.mcp import McpServers
from wave_code.extensions.memory import memory_dir, memory_index, memory_problems
from wave_code.extensions.plugins.loading import (
    auto_update_plugins,
    fetch_missing_plugins,
    load_plugins,
)
from wave_code.extensions.registration import install
from wave_code.net.http import Http
from wave_code.permissions.build import policy_for
from wave_code.permissions.decide import readable
from wave_code.permissions.policy import Policy
from wave_code.prompts import prompt
from wave_code.protocol.entries import Spent
from wave_code.protocol.errors import ConfigError
from wave_code.protocol.events import Notice, notice_of
from wave_code.protocol.hooks import Hooks
from wave_code.protocol.messages import UserMessage
from wave_code.protocol.model import ModelEvent, Prompt
from wave_code.providers.connect import connect
from wave_code.sdk.tool_catalog import ListedTool, listed
from wave_code.store.log import SessionLog
from wave_code.system.cancellation import cancel
from wave_code.system.paths import project_root, shorten
from wave_code.worktrees.occupancy import WorktreeLock

if TYPE_CHECKING:
    from wave_code.tools.bash import CommandRunner

CORE_TOOLS = ("Read", "Write", "Edit", "Bash")  # all that a small local model is given


class ResourceLoader:
    """Builds a session's resources at each load, and owns what outlasts a reload."""

    def __init__(self, config: Config, http: Http, custom_tools: Sequence[Tool[Any]]) -> None:
        self._config, self._http, self._custom_tools = config, http, custom_tools
        self._opening = True
        self._announced: set[str] = set()
        self._commands: CommandRunner | None = None
        self._language_servers = LanguageServers()
        self._servers, self._worktree_lock = McpServers(), WorktreeLock()
        self._updates: list[asyncio.Task[None]] = []

    async def aclose(self) -> None:
        async with AsyncExitStack() as each:  # so that one's failure does not skip the others
            each.push_async_callback(cancel, *self._updates)
            for part in (
                self._commands,
                self._language_servers,
                self._servers,
                self._worktree_lock,
            ):
                if part is not None:
                    each.push_async_callback(part.aclose)

    async def __call__(self, session: Session) -> Resources:
        if self._opening:
            self._opening, config = False, self._config
            if session.options != config.options:  # a resumed session has its own choices
                config = load_config(session.options, config.root, config)
            await self._update_plugins(session)
        else:
            config = self._reload(session.options)
        memory, small = memory_dir(config), _is_small(config)
        policy = _policy(config, session.log, memory)
        self._worktree_lock.move(config.data, config.project if policy.fenced else None)
        instructions = load_instructions(config, readable(policy))
        system = config.options.system_prompt
        resources = Resources(
            config=config,
            stale=self._stale,
            policy=policy,
            connect=partial(connect, config, self._http),
            shell=lambda command, label, ctx: self._runner().run_for_user(command, label, ctx),
            system=prompt("system-small" if small else "system") if system is None else system,
            read_instructions=lambda: load_instructions(config, readable(policy)).text,
            rules_for=instructions.rules_for,
            hooks=Hooks(),
            tools={tool.name: tool for tool in self._tools(session, config, policy)},
            commands=built_in_commands(session),
            agent_types={kind.name: kind for kind in AGENT_TYPES},
            reminders={
                "instructions": instructions.text,
                "the sandbox": await _start_sandbox(config, policy),
            },
        )
        plugins, problems = load_plugins(config)
        skill_tool = partial(listed, "extensions.skills.skill_tool.SkillTool", session)
        problems += install(session, resources, plugins, skill_tool)
        for kind in resources.agent_types.values():
            line = config.secrets.redact(f"\n- {kind.name}: {kind.description}")
            resources.tools["Agent"].description += line
        problems += await self._language_servers.install(resources, plugins, session.publish)
        wanted = config.options.only_tools
        problems += _narrow(resources, CORE_TOOLS if small and wanted is None else wanted)
        resources.tools |= {tool.name: tool for tool in self._custom_tools}
        for name in ("ToolSearch", "CallTool"):
            resources.tools[name] = listed(f"tools.deferred.{name}", resources.tools)
        problems += await self._servers.install(session, resources, plugins)

        if language := config.options.language or config.settings.language:
            resources.system += f"\n- Reply in {language}."
        if memory is not None:
            resources.reminders["memory"] = memory_index(memory)
            problems += memory_problems(memory)
            if "Write" in resources.tools and not small:
                index = shorten(memory / "MEMORY.md", config.home)
                resources.system += f"\n- Asked to remember something, note it in {index}."
        if extra := config.options.append_system_prompt:
            resources.system += f"\n\n{extra}"
        self._announce(session, [*config.notices, *instructions.problems, *problems])
        self._config = config
        return resources

    def _reload(self, options: Options) -> Config:
        """Read the settings again. The session keeps its model, whatever the files now say."""
        before = self._config
        config = load_config(options, Path(options.cwd), before)
        same_account = (config.login is None) == (before.login is None)
        if options.model or not same_account or options.env != before.options.env:
            return config
        running = model_name(before)
        if config.managed.model or not running or running == model_name(config):
            return config
        return load_config(replace(options, model=running), config.root, before)

    def _tools(self, session: Session, config: Config, policy: Policy) -> list[Tool[Any]]:
        agent, shared = session.agent, session.agent.shared
        has_fast_model = model_name(config, "fastModel") != model_name(config)
        diagnose = self._language_servers.diagnose
        fast_digest = partial(digest, shared) if has_fast_model else None
        bash = "tools.bash.SandboxedBash" if policy.sandbox else "tools.bash.Bash"
        question = listed("tools.question.AskUserQuestion", shared)
        question.deferred = config.options.unattended is not None
        rarely_used = [
            listed("tools.notebook_edit.NotebookEdit"),
            listed("workflows.workflow_tool.Workflow", agent),
            listed("tools.tasks.TaskGet", agent),
            listed("tools.tasks.TaskList", agent),
            listed("tools.plan.EnterPlanMode", shared),
            listed("tools.worktree.EnterWorktree", session),
            listed("tools.worktree.ExitWorktree", session),
        ]
        for tool in rarely_used:
            tool.deferred = True
        return [
            listed("tools.read.Read"),
            listed("tools.write.Write", diagnose),
            listed("tools.edit.Edit", diagnose),
            ListedTool(bash, lambda kind: kind(self._runner())),
            listed("tools.search.glob.Glob"),
            listed("tools.search.grep.Grep"),
            listed("tools.web.fetch.WebFetch", self._http.request, fast_digest),
            listed("tools.agent_tool.AgentTool", agent),
            listed("tools.agent_tool.TaskStop"),
            listed("tools.tasks.TaskCreate", agent),
            listed("tools.tasks.TaskUpdate", agent),
            question,
            listed("tools.plan.ExitPlanMode", shared),
            *rarely_used,
        ]

    def _runner(self) -> "CommandRunner":
        from wave_code.tools.bash import CommandRunner

        if self._commands is None:
            self._commands = CommandRunner(publish_ports=not self._config.options.unattended)
        return self._commands

    async def _stale(self) -> bool:
        if self._config.login is not None:
            from wave_code.auth.sso import refresh_managed

            await refresh_managed(self._config, self._http, max_age=3600)
        return self._config.stale()

    async def _update_plugins(self, session: Session) -> None:
        async def tell(work: Callable[[Config], Awaitable[list[str]]]) -> None:
            for notice in await work(self._config):
                session.publish(Notice(notice))

        await tell(fetch_missing_plugins)
        if self._config.settings.marketplaces and not self._config.options.unattended:
            self._updates.append(asyncio.create_task(tell(auto_update_plugins)))

    def _announce(self, session: Session, problems: list[str]) -> None:
        """Publish each problem once, however often the resources are built."""
        for problem in dict.fromkeys(problems):
            if problem not in self._announced:
                session.publish(Notice(problem, "warning"))
        self._announced = set(problems)


async def digest(shared: SessionContext, question: str, page: str) -> str:
    """Return the fast model's answer to a question about a web page."""
    model = shared.resources.connect("fastModel")
    asked = UserMessage(shared.resources.config.secrets.redact(f"{page}\n\nQuestion: {question}"))

    def emit(event: ModelEvent) -> None:
        if isinstance(event, Spent):
            shared.spend(event)
        elif notice := notice_of(event):
            shared.publish(notice)

    reply = await model.complete(Prompt(prompt("page"), (), [asked]), emit)
    shared.spend(Spent(model.name, reply.usage, "aside"))
    return reply.text


def _policy(config: Config, log: SessionLog, memory: Path | None) -> Policy:
    policy = replace(
        policy_for(config),
        readable=tuple(folder.resolve() for folder in log.folders),
        writable=(memory.resolve(),) if memory else (),
        plan_file=(config.data / "plans" / f"{log.id}.md").resolve(),
    )
    if policy.sandbox:  # what commands see as /tmp
        policy = replace(
            policy, writable=(*policy.writable, (log.folder / "output" / "tmp").resolve())
        )
    if "worktrees" in config.root.parts or "WorktreeCreate" in config.settings.hooks:
        from wave_code.worktrees.lifecycle import worktree_at

        if worktree := worktree_at(config.root, config.env):
            policy = replace(policy, fenced=project_root(worktree.main, config.home))
    return policy


async def _start_sandbox(config: Config, policy: Policy) -> str:
    """Check that the sandbox can start, if it is on, and return what the model must know of it."""
    if not policy.sandbox:
        return ""
    from wave_code.sandbox.advice import describe_sandbox
    from wave_code.sandbox.confinement import require_sandbox

    await asyncio.to_thread(require_sandbox, config.env)
    return describe_sandbox(policy)


def _is_small(config: Config) -> bool:
    try:
        return resolve_model(config).small
    except ConfigError:  # it is reported when a prompt needs the model
        return False


def _narrow(resources: Resources, wanted: Sequence[str] | None) -> list[str]:
    """Keep the built-in tools that are `wanted`. Returns a problem for each name that is none."""
    if wanted is None:
        return []
    names, known = {name.lower() for name in wanted}, {name.lower() for name in resources.tools}
    resources.tools = {
        name: tool for name, tool in resources.tools.items() if name.lower() in names
    }
    for tool in resources.tools.values():
        tool.deferred = False  # what is asked for by name is not rarely used
    return [f"--tools: there is no tool {name}." for name in wanted if name.lower() not in known]
