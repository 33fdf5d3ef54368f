"""The one path of every tool call: validate, pre-hook, policy, ask, run, post-hook, record."""

import asyncio
import os
from contextlib import AsyncExitStack
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from wave_code.core.agent import Agent
from wave_code.core.approvals import judge
from wave_code.core.tool import Output, Tool, ToolContext
from wave_code.core.workspace import Workspace
from wave_code.permissions.learning import learn_secrets
from wave_code.protocol.access import (
    Access,
    Acts,
    Connects,
    Fetches,
    Internal,
    Keeps,
    Reads,
    Runs,
    Writes,
)
from wave_code.protocol.entries import CLEARED
from wave_code.protocol.errors import (
    DeniedError,
    HaltedError,
    SessionError,
    ToolError,
    explain,
)
from wave_code.protocol.events import CallDenied, ToolProgress, ToolStarted
from wave_code.protocol.hooks import HookEvent, HookResult
from wave_code.protocol.messages import AssistantMessage, ToolCall, ToolResult, reminder
from wave_code.protocol.requests import Request
from wave_code.protocol.text import call_input, first_few, json_fault, json_text, one_line
from wave_code.store.conversation import text_tokens, unfinished
from wave_code.system.cancellation import cancel

if TYPE_CHECKING:
    from wave_code.system.coverage import Coverage

MAX_CONCURRENT = 16


def label_calls(agent: Agent, reply: AssistantMessage) -> AssistantMessage:
    """Return the reply with each call labelled by its tool."""
    calls = (_labelled(call, _find(agent.resources.tools, call.name)) for call in reply.calls)
    return replace(reply, calls=tuple(calls))


async def call_tool(
    agent: Agent,
    tool: Tool[Any],
    arguments: dict[str, Any],
    *,
    call_id: str = "",
    workspace: Workspace | None = None,
    may_ask: bool = True,
) -> Output:
    """Run a call that the model did not make itself, such as a skill's inline shell.

    It takes the same path as the model's calls, but is not recorded. Raises `ToolError` if it may
    not start, and `HaltedError` if a hook ends the turn.
    """
    call = _labelled(ToolCall(call_id, tool.name, json_text(arguments)), tool)
    run = _Call(agent, "", call, tool, workspace, may_ask)
    try:
        return await run.handle()
    finally:
        for note in run.notes:
            agent.remind_later(note)
        if run.halt:
            raise HaltedError(run.halt)


def context_for(agent: Agent) -> ToolContext:
    """Return a context for work that the user starts, in which tools can be called."""
    return replace(agent.tool_context(), call=partial(call_tool, agent))


async def run_calls(agent: Agent, reply: AssistantMessage) -> list[ToolResult]:
    """Run a reply's calls. Neighbours that only read run together; the rest run alone, in order."""
    tools, results = agent.tools, []
    agent.workspace.reply_id = reply.id
    runs = [_Call(agent, reply.id, *_resolve(call, tools)) for call in reply.calls]
    for concurrent, neighbours in groupby(runs, key=lambda run: run.concurrent):
        group = list(neighbours)
        if concurrent and len(group) > 1:
            results += await _together(group)
        else:
            results += [await run.answer() for run in group]
    for run in runs:
        for topic, text in run.rules.items():
            agent.remind(topic, text)
        for note in run.notes:
            agent.record(reminder(note))
    return results


async def _together(group: list["_Call"]) -> list[ToolResult]:
    slots = asyncio.Semaphore(MAX_CONCURRENT)

    async def answer(run: _Call) -> ToolResult:
        async with slots:
            return await run.answer()

    tasks = [asyncio.create_task(answer(run)) for run in group]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel(*tasks)


class _Call:
    def __init__(
        self,
        agent: Agent,
        message_id: str,
        call: ToolCall,
        tool: Tool[Any] | None,
        workspace: Workspace | None = None,
        may_ask: bool = True,
    ) -> None:
        self.agent, self.message_id, self.call, self.tool = agent, message_id, call, tool
        self.concurrent = tool is not None and tool.concurrent
        self.rules: dict[str, str] = {}  # that the file it touched brings in
        self.notes: list[str] = []  # from hooks
        self.halt = ""  # why a hook ends the turn
        self._workspace, self._may_ask = workspace or agent.workspace, may_ask
        self._coverage: Coverage | None = None
        self._tail = ""
        self._running = self._denied = False

    async def answer(self) -> ToolResult:
        """Handle a call of the model's, and record its result whatever happens."""
        agent, call = self.agent, self.call
        agent.emit(ToolStarted(self.message_id, call, bool(self.tool and self.tool.may_background)))
        self._running = True
        try:
            output = await self._output()
        except asyncio.CancelledError:
            await self._record_interruption()
            raise
        finally:
            self._running = False
        result = ToolResult(
            call.id,
            self.tool.name if self.tool else call.name,
            self._fitted(output.text) or "(no output)",
            is_error=output.is_error,
            images=output.images,
            summary=output.summary,
            diff=output.diff,
            exit_code=output.exit_code,
            denied=self._denied,
            changed=output.changed,
            written=output.written,
            transcript=output.transcript,
            quiet=output.quiet,
            detail=output.detail,
            job_id=output.job_id,
        )
        agent.record(result)
        if self.halt:
            raise HaltedError(self.halt)
        return result

    async def handle(self) -> Output:
        """Take the call through every stage. Raises `ToolError` if it may not start."""
        try:
            return await self._check_and_run()
        except DeniedError as error:
            self._report_denial(error)
            raise

    async def _record_interruption(self) -> None:
        agent, result = self.agent, unfinished(self.call, "Interrupted by the user")
        try:
            if tail := self._tail:
                await agent.learn_from_output(tail)
                result = replace(result, text=f"{result.text}\nIts last output:\n{tail}")
        finally:
            agent.record(result)

    async def _output(self) -> Output:
        try:
            return await self.handle()
        except SessionError:
            raise
        except HaltedError as halted:  # also in a subagent, where it is meant for the parent too
            self.halt = halted.reason
            return _failure(halted)
        except Exception as error:  # whatever a tool does wrong, the conversation continues
            return _failure(error)

    async def _check_and_run(self) -> Output:
        agent, tool, workspace = self.agent, self.tool, self._workspace
        if tool is None:
            names = first_few([*agent.described, *agent.deferred], 40)
            raise ToolError(f"There is no tool {self.call.name!r}. Use: {names}.")
        arguments = _decode(self.call.arguments)
        if any(
            isinstance(value, str) and value.startswith(CLEARED) for value in arguments.values()
        ):
            raise ToolError("Not run: that is Wave's note on cleared text. Give the text itself.")
        args = _parse(tool, arguments)
        before = await self._fire("PreToolUse", tool, arguments)
        if refusal := before.blocked or before.halt:
            raise DeniedError(f"Blocked by a hook: {refusal}")
        if before.updated_input is not None:
            arguments = before.updated_input
            args = _parse(tool, arguments)
        request = Request(
            tool=tool.name,
            call_id=self.call.id,
            input=arguments,
            label=tool.label(arguments),
            agent=agent.label,
        )
        access = tool.access(args, workspace)
        await self._check_role(tool, access)
        # The policy relies on what is learnt, and so does masking a preview or a denial.
        await learn_secrets(agent.config, agent.policy, access)
        decision = await agent.shared.approvals.permit(
            request,
            access,
            preview=lambda: tool.preview(args, workspace),
            hook=before,
            may_ask=self._may_ask,
        )
        is_exempt = isinstance(access, Acts) and not access.needs_checkpoint
        if decision.read_only or is_exempt or isinstance(access, Reads | Fetches | Internal):
            return await self._run(tool, args, access, request, opaque=isinstance(access, Acts))
        run = access if isinstance(access, Runs) else None
        async with AsyncExitStack() as saved:
            if isinstance(access, Writes):
                await saved.enter_async_context(agent.shared.writing(access.path))
            # A hook, such as a formatter, may change other files too.
            if not isinstance(access, Writes) or agent.hooks.has("PostToolUse"):
                coverage = await saved.enter_async_context(agent.shared.writing(None, run))
                self._coverage = coverage
                # It was allowed because a rewind could undo it, and the snapshot has the last word.
                covered = all(coverage.covers(Path(path)) for path in decision.undoable)
                if run and not covered:
                    await saved.aclose()  # what the user saves while it asks is the user's own
                    await agent.shared.approvals.permit(request, replace(run, unsaved=True))
                    self._coverage = await saved.enter_async_context(
                        agent.shared.writing(None, run)
                    )
            opaque = not isinstance(access, Writes)
            output = await self._run(tool, args, access, request, opaque=opaque)
        if isinstance(access, Writes) and not output.is_error:
            output = replace(output, written=(*output.written, str(access.path)))
        return replace(output, changed=True)

    async def _run(
        self, tool: Tool[Any], args: Any, access: Access, request: Request, *, opaque: bool
    ) -> Output:
        agent, workspace = self.agent, self._workspace

        async def permit(further: Access) -> None:
            if not isinstance(further, Connects):
                await self._check_role(tool, further)
            await agent.shared.approvals.permit(_asking_about(further, request), further)

        context = agent.tool_context(self.call.id, self._progress, permit)
        call = partial(call_tool, agent, call_id=self.call.id)
        cwd = agent.workspace.cwd
        try:
            output = await tool.run(
                args, replace(context, workspace=workspace, call=call, coverage=self._coverage)
            )
        except (ToolError, OSError) as error:
            if isinstance(error, DeniedError):
                self._report_denial(error)
            output = _failure(error)
        await agent.learn_from_output(output.text, opaque=opaque)
        if isinstance(access, Reads | Writes) and not output.is_error:
            self.rules = agent.rules_for(access.path)
        elif workspace.cwd != cwd:
            self.rules = agent.rules_for(workspace.cwd)
        if agent.workspace.cwd != cwd:
            moved = {"old_cwd": str(cwd), "new_cwd": str(workspace.cwd)}
            await agent.hooks.fire("CwdChanged", moved)
        after = await self._fire("PostToolUse", tool, request.input, output)
        if after.blocked:
            self.notes.append(f"A hook objects to that {tool.name} call:\n{after.blocked}")
        if output.is_error:
            failed = await self._fire("PostToolUseFailure", tool, request.input, output)
            if failed.blocked:
                self.notes.append(f"A hook comments on that failure:\n{failed.blocked}")
        return output

    async def _check_role(self, tool: Tool[Any], access: Access) -> None:
        kind = self.agent.kind
        if kind is None or not kind.read_only or isinstance(access, Reads | Fetches | Internal):
            return
        if not (await judge(self.agent.policy, tool.name, access)).read_only:
            raise DeniedError(f"Permission denied: the {kind.name} agent may only read.")

    def _report_denial(self, error: DeniedError) -> None:
        agent, self._denied = self.agent, True
        if self._may_ask:
            label, reason = agent.redact(self.call.label), agent.redact(str(error))
            agent.shared.publish(CallDenied(self.call.name, label, reason, agent.label))

    async def _fire(
        self,
        event: HookEvent,
        tool: Tool[Any],
        arguments: dict[str, Any],
        output: Output | None = None,
    ) -> HookResult:
        agent = self.agent
        if not agent.hooks.has(event):
            return HookResult()
        given = with_absolute_paths(arguments, self._workspace)
        payload: dict[str, Any] = {
            "tool_name": tool.name,
            "tool_input": given,
            "tool_use_id": self.call.id,
        }
        if agent.kind:
            payload |= {"subagent_type": agent.kind.name, "agent_id": agent.log.id}
        if output is not None:
            text = agent.redact(output.text)
            payload["tool_response"] = _tool_response(output, text, given)
            if output.is_error:
                payload |= {"error": text, "is_interrupt": False}
        result = await agent.fire(event, payload, tool.name)
        self.halt = self.halt or result.halt
        if result.context:
            self.notes.append(result.context)
        return result

    def _progress(self, tail: str) -> None:
        self._tail = self.agent.redact(tail)
        if self._running:  # not once it is in the background
            self.agent.emit(ToolProgress(self.call.id, self._tail))

    def _fitted(self, text: str) -> str:
        """Cut a result to its tool's limit and to its share of the window."""
        limit = (self.tool and self.tool.output_limit) or len(text)
        if (tokens := text_tokens(text)) > (share := self.agent.result_tokens):
            limit = min(limit, len(text) * share // tokens)
        if len(text) <= limit:
            return text
        from wave_code.system.output import clip

        return clip(self.agent.redact(text), limit, self._workspace.scratch)


def with_absolute_paths(arguments: dict[str, Any], workspace: Workspace) -> dict[str, Any]:
    """Return a call's arguments as hooks get them. A guard must not depend on a path's spelling."""
    if not isinstance(name := arguments.get("file_path"), str):
        return arguments
    path = workspace.resolve(name)
    return arguments | {"file_path": os.path.realpath(path) if ".." in path.parts else str(path)}


def _tool_response(output: Output, text: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return a result as hooks get it, with the fields of both Node Wave and Claude Code."""
    response = {"success": not output.is_error, "content": text, "shortResult": output.summary}
    if output.is_error:
        response["error"] = text
    if "file_path" in arguments:
        response["filePath"] = arguments["file_path"]
    if "command" in arguments:
        response |= {"stdout": text, "stderr": "", "interrupted": False, "isImage": False}
    return response


def _resolve(call: ToolCall, tools: dict[str, Tool[Any]]) -> tuple[ToolCall, Tool[Any] | None]:
    """Return the call that `call` stands for, and its tool."""
    tool = _find(tools, call.name)
    if tool is None or (forwarded := tool.forward(call)) is call:
        return call, tool
    tool = _find(tools, forwarded.name)
    if tool is not None and forwarded.name != call.name and not tool.stands_in:
        forwarded = tool.forward(forwarded)
    return _labelled(forwarded, tool), tool


def _asking_about(further: Access, request: Request) -> Request:
    """Return the request for an access that a call needs after it has started."""
    match further:
        case Connects():
            address = f"{further.host}:{further.port}"
            return replace(request, input={"address": address}, label=address)
        case Fetches():
            return replace(request, input={"url": further.url}, label=further.url)
        case Keeps():
            return replace(request, input={"path": str(further.path)}, label=further.path.name)
    return request


def _labelled(call: ToolCall, tool: Tool[Any] | None) -> ToolCall:
    return replace(call, label=tool.label(call_input(call.arguments))) if tool else call


def _find(tools: dict[str, Tool[Any]], name: str) -> Tool[Any] | None:
    alike = (tool for known, tool in tools.items() if known.lower() == name.lower())
    return tools.get(name) or next(alike, None)


def _failure(error: Exception) -> Output:
    return Output(text := explain(error), one_line(text, 60), is_error=True)


def _decode(arguments: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(arguments.strip() or "{}", type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        why = json_fault(error)
        raise ToolError(f"The arguments are not a JSON object ({why}). Call again.") from None


def _parse(tool: Tool[Any], arguments: dict[str, Any]) -> Any:
    try:
        return tool.parse(arguments)
    except msgspec.ValidationError as error:
        names = ", ".join(tool.spec.parameters.get("properties", ()))
        raise ToolError(f"Bad arguments: {error}. {tool.name} takes: {names}.") from None
