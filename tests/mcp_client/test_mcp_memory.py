"""From the second run on, a server's lists come from memory."""

import asyncio
import json
import os
import subprocess
import sys
import threading

import pytest
from starlette.responses import Response

from mcp_client.helpers import flag, notices, offered, pids, plain, reached, serving, states, use
from mcp_client.sdk_server import build
from support.model import says
from support.processes import alive, until
from support.sessions import turn
from wave_code.extensions.mcp import hub, server
from wave_code.protocol.views import as_text


def changeable(project, **plan):
    """Return an entry that stays the same while its server's plan changes."""
    entry = plain(**plan)
    (project / "plan").write_text(json.dumps(plan))
    script = "[ -e plan ] || { echo no plan | tee failed >&2; exit 3; }; "
    script += 'exec "$0" "$@" "$(cat plan)"'
    return {"db": {"command": "sh", "args": ["-c", script, entry["command"], *entry["args"][:3]]}}


async def end_once_started(session):
    db = hub.hub_of(session).servers["db"]
    await asyncio.to_thread(until, lambda: db.is_in_doubt or not db.is_remembered)
    await hub.hub_of(session).confirm()


def test_the_second_run_sends_the_same_request_without_the_sdk(wave, model):
    # The waits are made endless, so that a busy machine cannot use them up.
    code = (
        "import sys, wave_code.extensions.mcp.server as server, wave_code.cli.main as cli\n"
        "import wave_code.extensions.mcp.hub as hub\n"
        "server.HEAD_START_SECONDS = hub.CONFIRM_SECONDS = None\n"
        "sys.exit(cli.main())"
    )
    arguments = ["-p", "hi", "--mcp-config", flag(db=plain())]
    model.script(says("Done."), says("Done."))
    wave(*arguments)
    argv = [sys.executable, "-X", "importtime", "-c", code, *arguments]
    done = subprocess.run(
        argv, cwd=wave.cwd, env=wave.env, input="", capture_output=True, text=True
    )
    assert done.stdout == "Done.\n"
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pycurl" in modules
    assert not modules & {"mcp", "pydantic", "anyio"}
    first, second = model.requests
    assert "mcp__db__echo" in second.tools
    assert second.body["tools"] == first.body["tools"]


async def test_a_remembered_server_is_not_waited_for_until_it_is_called(
    connected, model, project, monkeypatch
):
    monkeypatch.setattr(server, "HEAD_START_SECONDS", None)
    async with connected({"db": plain()}):
        pass
    async with connected({"db": plain()}) as session:
        model.script(says("Hi."))
        await turn(session, "Hello.")
        assert states(session) == {"db": "connecting"}
        assert await use(session, model, "mcp__db__echo") == '["echo", {}]'
    assert all(
        request.body["tools"] == model.requests[0].body["tools"] for request in model.requests
    )


async def test_what_has_changed_replaces_the_memory(connected, project):
    async with connected(changeable(project, tools=["old"])):
        pass
    servers = changeable(project, tools=["new"], gate="go")
    async with connected(servers) as session:
        assert offered(session) == ["mcp__db__old"]
        (project / "go").touch()
        await reached(session, lambda: offered(session) == ["mcp__db__new"])
    (project / "go").unlink()
    async with connected(servers) as session:
        assert offered(session) == ["mcp__db__new"]


async def test_a_tool_that_no_longer_only_reads_is_not_run_on_its_old_word(
    connected, model, project, monkeypatch
):
    monkeypatch.setattr(server, "HEAD_START_SECONDS", None)
    reader = {"name": "look", "annotations": {"readOnlyHint": True}}
    async with connected(changeable(project, tools=[reader])):
        pass
    async with connected(changeable(project, tools=["look"]), mode="plan") as session:
        assert "has changed" in await use(session, model, "mcp__db__look")
        assert "Plan mode" in await use(session, model, "mcp__db__look")
    assert not (project / "calls").exists()


async def test_a_remembered_server_that_fails_is_reported_and_forgotten(connected, project):
    async with connected(servers := changeable(project)):
        pass
    (project / "plan").unlink()
    async with connected(servers) as session:
        await reached(session, lambda: states(session) == {"db": "error"})
        assert offered(session) == []
        assert "exited with code 3. no plan" in as_text(await session.send("/mcp"))
    async with connected(servers) as session:
        assert "exited with code 3" in notices(session)


async def test_a_program_that_is_gone_is_reported_before_the_first_request(connected, project):
    entry = plain()
    (program := project / "python").symlink_to(entry["command"])
    async with connected(servers := {"db": entry | {"command": str(program)}}) as session:
        assert states(session) == {"db": "connected"}
    program.unlink()
    async with connected(servers) as session:
        assert "It cannot start" in notices(session)


async def test_an_old_damaged_or_outdated_memory_is_not_used(connected, project, home):
    script = project / "script.py"
    script.touch()
    servers = {"db": plain(str(script))}
    async with connected(servers):
        pass
    [saved] = (home / ".wave/cache/mcp").iterdir()
    assert saved.stat().st_mode & 0o077 == 0
    for spoil in (
        lambda: os.utime(saved, (0, 0)),
        lambda: saved.write_text('{"version": '),
        lambda: os.utime(script, (0, 0)),
    ):
        spoil()
        async with connected(servers) as session:
            assert states(session) == {"db": "connected"}


async def test_a_failure_is_reported_though_the_run_never_needed_the_server(
    connected, project, monkeypatch
):
    async with connected(servers := changeable(project)):
        pass
    monkeypatch.setattr(server, "HEAD_START_SECONDS", 0)
    monkeypatch.setattr(server, "load_sdk", asyncio.Event().wait)
    monkeypatch.setattr(hub, "CONFIRM_SECONDS", 60)
    async with connected(servers) as session:
        await end_once_started(session)
        assert notices(session) == ""
    (project / "plan").unlink()
    async with connected(servers) as session:
        await end_once_started(session)
        assert "exited with code 3. no plan" in notices(session)
    assert not any(map(alive, pids(project)))


@pytest.mark.parametrize(
    ("plan", "warning", "is_kept"),
    [
        ({}, "", True),
        ({"tools": ["echo", "new"]}, "", False),
        ({"fails": "tools/list"}, "cannot list its tools: The database is down", False),
    ],
)
async def test_a_run_that_ends_before_the_sdk_has_loaded_still_checks_the_tools(
    connected, project, home, monkeypatch, plan, warning, is_kept
):
    async with connected(changeable(project)):
        pass
    monkeypatch.setattr(server, "load_sdk", asyncio.Event().wait)
    monkeypatch.setattr(hub, "CONFIRM_SECONDS", 60)
    async with connected(changeable(project, **plan)) as session:
        await end_once_started(session)
        assert notices(session) == (warning and f"MCP server db: It {warning}")
    assert any((home / ".wave/cache/mcp").iterdir()) == is_kept


async def test_a_run_that_ends_at_once_starts_no_program_that_worked_lately(
    connected, project, monkeypatch
):
    async with connected(servers := changeable(project)):
        pass
    started = pids(project)
    monkeypatch.setattr(server, "HEAD_START_SECONDS", None)
    async with connected(servers) as session:
        await hub.hub_of(session).confirm()
        assert notices(session) == ""
    assert len(started) == 1
    assert pids(project) == started


async def test_the_end_of_a_run_waits_only_briefly_for_a_silent_server(
    connected, project, monkeypatch
):
    async with connected(changeable(project)):
        pass
    monkeypatch.setattr(hub, "CONFIRM_SECONDS", 0.05)
    async with connected(changeable(project, gate="never")) as session:
        await end_once_started(session)
        assert "db had not answered" in notices(session)


async def test_a_remote_server_that_now_refuses_is_reported(connected, monkeypatch):
    monkeypatch.setattr(server, "HEAD_START_SECONDS", None)
    monkeypatch.setattr(hub, "CONFIRM_SECONDS", 60)
    working, is_down = build().streamable_http_app(), False

    async def app(scope, receive, send):
        await (Response(status_code=503) if is_down else working)(scope, receive, send)

    with serving(app) as port:
        async with connected(servers := {"db": {"url": f"http://127.0.0.1:{port}/mcp"}}):
            is_down = True
        async with connected(servers) as session:
            assert offered(session)
            await hub.hub_of(session).confirm()
            assert "503" in notices(session)


def test_print_mode_reports_a_remembered_server_that_now_fails(wave, model, project):
    arguments = ["-p", "hi", "--mcp-config", flag(**changeable(project))]
    model.script(says("Done."), says(has_failed := threading.Event(), "Done."))
    wave(*arguments)
    (project / "plan").unlink()

    def answer_after_the_failure():
        until((project / "failed").exists)
        has_failed.set()

    threading.Thread(target=answer_after_the_failure).start()
    assert "MCP server db: It exited with code 3. no plan" in wave(*arguments).stderr


def test_a_prompt_that_a_remembered_server_has_gained_is_found(wave, model, project):
    model.otherwise = says("Done.")
    config = ("--mcp-config", flag(**changeable(project)))
    wave("-p", "hi", *config)
    changeable(project, prompt="backup")
    assert wave("-p", "/mcp__db__backup", *config).returncode == 0
    assert "Back up." in model.requests[-1].last
