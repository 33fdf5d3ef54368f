"""Our records in the shapes that clients of the Node version know, and their decisions in ours."""

import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct

from wave_code.core.session import Session
from wave_code.protocol.access import Mode
from wave_code.protocol.entries import Compacted, Entry, Task
from wave_code.protocol.errors import WaveError
from wave_code.protocol.events import JobInfo
from wave_code.protocol.messages import AssistantMessage, Image, ToolCall, ToolResult, UserMessage
from wave_code.protocol.requests import Answer, Request
from wave_code.protocol.text import call_label, utc_time

if TYPE_CHECKING:
    from wave_code.workflows.run_state import RunState

Json = dict[str, Any]


def thread(entries: Iterable[Entry]) -> list[Json]:
    """Convert messages to the clients' form, where a tool's result is in its call's block."""
    messages: list[Json] = []
    for entry in entries:
        match entry:
            case UserMessage() if entry.origin != "reminder":
                messages.append(user_message(entry))
            case Compacted():
                messages.append(user_message(entry.summary))
            case AssistantMessage():
                messages.append(_assistant_message(entry))
            case ToolResult() if messages:
                for block in messages[-1]["blocks"]:
                    if block.get("id") == entry.call_id:
                        block |= tool_outcome(entry)
    return messages


def user_message(message: UserMessage) -> Json:
    if message.origin == "summary":
        return _message(message, "assistant", [{"type": "compact", "content": message.text}])
    if message.origin == "shell":
        block: Json = {"type": "bang", "stage": "end", **shell_fields(message)}
    else:
        block = {"type": "text", "content": message.display or message.text, "stage": "end"}
        if message.display:
            block["customCommandContent"] = message.text
    blocks = [block]
    if message.images:
        blocks.append({"type": "image", "imageUrls": [_url(image) for image in message.images]})
    return _message(message, "user", blocks)


def shell_fields(message: UserMessage) -> Json:
    command, output = message.command_and_output
    return {"command": command, "output": output, "exitCode": message.exit_code or 0}


def queued_message(message: UserMessage) -> Json:
    content = message.display or message.text
    return {"id": message.id, "type": "message", "content": content, "editable": True}


def _message(message: UserMessage | AssistantMessage, role: str, blocks: list[Json]) -> Json:
    written = utc_time(message.time or None)
    return {"id": message.id, "role": role, "blocks": blocks, "timestamp": written, "isMeta": False}


def _assistant_message(reply: AssistantMessage) -> Json:
    texts = {"reasoning": reply.reasoning, "text": reply.text}
    blocks = [
        {"type": kind, "content": text, "stage": "end"} for kind, text in texts.items() if text
    ]
    blocks += [{"type": "tool", **tool_call(call)} for call in reply.calls]
    usage = {
        "prompt_tokens": reply.usage.prompt,
        "completion_tokens": reply.usage.completion,
        "total_tokens": reply.usage.total,
        "model": reply.model,
    }
    return _message(reply, "assistant", blocks) | {"usage": usage}


def _url(image: Image) -> str:
    return image.path or f"data:{image.media_type};base64,{image.data}"


def tool_call(call: ToolCall) -> Json:
    return {
        "id": call.id,
        "name": call.name,
        "parameters": call.arguments,
        "compactParams": call_label(call),
        "stage": "running",
    }


def tool_outcome(result: ToolResult) -> Json:
    fields: Json = {
        "result": result.text,
        "success": not result.is_error,
        "shortResult": result.summary,
    }
    if result.is_error:
        fields["error"] = result.text
    if result.images:
        fields["images"] = [{"data": i.data, "mediaType": i.media_type} for i in result.images]
    if result.job_id:
        fields["backgroundTaskId"] = result.job_id
    if hunk := re.search(r"^@@ -\S+ \+(\d+)", result.diff, re.MULTILINE):
        fields["startLineNumber"] = int(hunk[1])
    return fields | {"stage": "end", "timestamp": int(result.time * 1000)}


def task(item: Task) -> Json:
    return {
        "id": item.id,
        "subject": item.subject,
        "description": item.description,
        "status": item.status,
        "activeForm": item.active_form,
        "owner": item.owner,
        "blocks": item.blocks,
        "blockedBy": item.blocked_by,
        "metadata": item.metadata,
    }


def job(info: JobInfo) -> Json:
    return {
        "id": info.id,
        "type": "subagent" if info.kind == "agent" else info.kind,
        "status": info.status,
        "description": info.description,
        "outputPath": info.output_file,
        "runtime": int(((info.ended or time.time()) - info.started) * 1000),
        **({"command": info.command} if info.command else {}),
        **({} if info.exit_code is None else {"exitCode": info.exit_code}),
        **_times(info.started, info.ended),
    }


def mcp_servers(session: Session) -> list[Json]:
    """Return each server's state and tools. Its address is shown with no variable filled in."""
    if session.resources.mcp is None:
        return []
    from wave_code.extensions.mcp.hub import hub_of

    hub, servers = hub_of(session), []
    assert hub is not None
    for name, server in hub.servers.items():
        specs = [tool.spec for tool in hub.tools(server).values()]
        definition = server.definition
        place = "url" if definition.url else "command"
        tools = [
            {"name": s.name, "description": s.description, "inputSchema": s.parameters}
            for s in specs
        ]
        servers.append(
            {
                "name": name,
                "status": server.state,
                "error": server.error,
                "config": {"type": definition.transport, place: session.redact(definition.shown)},
                "tools": tools,
                "toolCount": len(tools),
            }
        )
    return servers


def workflow_run(folder: Path, state: "RunState") -> Json:
    from wave_code.workflows.run_state import SCRIPT, span

    def phase(title: str) -> Json:
        agents = [agent for agent in state.agents if agent.phase == title]
        took = span(agents)
        return {
            "title": title,
            "agentCount": len(agents),
            "tokens": sum(agent.tokens for agent in agents),
            "startTime": int(took.started * 1000),
            "elapsed": int(took.seconds * 1000),
        }

    outcome = {"completed": "result", "failed": "error"}.get(state.status)
    return {
        "runId": state.run_id,
        "meta": {"name": state.name, "description": state.description},
        "status": state.status if outcome or state.status == "running" else "aborted",
        "scriptPath": str(folder / SCRIPT),
        "phases": [phase(title) for title in state.phases],
        "totalAgents": len(state.agents),
        "totalTokens": sum(agent.tokens for agent in state.agents),
        **_times(state.started, state.ended),
        **({outcome: state.outcome} if outcome else {}),
    }


def _times(started: float, ended: float | None) -> Json:
    return {"startTime": int(started * 1000)} | ({"endTime": int(ended * 1000)} if ended else {})


def permission(request: Request, mode: Mode) -> Json:
    context: Json = {
        "toolName": request.tool,
        "toolInput": request.input,
        "permissionMode": mode,
        "toolCallId": request.call_id,
        "hidePersistentOption": not (request.rules or request.mode or request.kind == "plan"),
    }
    if request.kind == "plan":
        context["planContent"] = request.preview
    if request.tool == "Bash" and len(request.rules) == 1 and request.rules[0].endswith("*)"):
        context["suggestedPrefix"] = request.rules[0][len("Bash(") : -len("*)")].rstrip(" :")
    return {"requestId": request.id, "context": context}


class NodeDecision(Struct, frozen=True, rename="camel"):
    behavior: Literal["allow", "deny"]
    message: str | None = None
    new_permission_mode: Mode | None = None
    new_permission_rule: str | None = None

    def answer_to(self, request: Request) -> Answer:
        allow, rule = self.behavior == "allow", self.new_permission_rule
        asked = allow and request.kind == "question"
        return Answer(
            allow=allow,
            message="" if asked else self.message or "",
            mode=self.new_permission_mode,
            rules=(rule,) if rule else (),
            answers=_answers(self.message, request) if asked else {},
        )


def _answers(text: str | None, request: Request) -> dict[str, str]:
    try:
        given = msgspec.json.decode(text or "", type=dict[str, str | list[str]])
    except ValueError:
        given = {}
    if not given:
        example = msgspec.json.encode({q.question: q.options[0].label for q in request.questions})
        raise WaveError(f"A question needs its answers as JSON: --answer '{example.decode()}'")
    return {asked: a if isinstance(a, str) else ", ".join(a) for asked, a in given.items()}
