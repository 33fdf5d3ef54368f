import asyncio
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.model import calls, says
from support.processes import alive, pid_in
from support.sessions import turn
from support.trusting import trust
from wave_code.core import late_checks
from wave_code.extensions.lsp import client, server, servers
from wave_code.extensions.lsp.definitions import AvailableServers
from wave_code.extensions.lsp.diagnostics import Problem, new_among

HEADING = "New errors, from the todo language server:"


@pytest.fixture
def todo(home, monkeypatch):
    """The entry for a small server. Edits wait for it, however busy the machine is."""
    monkeypatch.setattr(servers, "EDIT_WAIT", 60)
    monkeypatch.setattr(server, "REPORT_WAIT", 20)
    arguments = [str(Path(__file__).with_name("todo_server.py")), str(home / "pid")]
    return {"command": sys.executable, "args": arguments, "extensionToLanguage": {".txt": "text"}}


async def test_only_new_errors_are_reported_and_briefly(start, todo, project, home):
    (project / "a.txt").write_text("TODO old\nend\n")
    run = await start({"lspServers": {"todo": todo}})
    assert await run.write("other.md", "TODO") == ""
    assert not (home / "pid").exists()

    assert await run.edit("a.txt", "TODO old", "NOTE\nTODO older") == ""
    assert await run.edit("a.txt", "NOTE", "TODO new") == f"{HEADING}\na.txt:1: TODO left"
    assert await run.edit("a.txt", "end", "the end") == ""
    many = await run.write("b.txt", "TODO\n" * 50)
    assert many.endswith("b.txt:5: TODO left\nand 45 more")


async def test_a_server_ends_with_its_session(session, todo, home, model):
    (home / ".wave").mkdir()
    (home / ".wave/settings.json").write_text(json.dumps({"lspServers": {"todo": todo}}))
    model.script(calls("Write", file_path="a.txt", content=""), says("Done."))
    async with session(mode="acceptEdits", trust_project=True) as opened:
        await turn(opened, "Go.")
        assert alive(pid := pid_in(home / "pid"))
    assert not alive(pid)


@pytest.mark.parametrize("gives_up", [False, True])
async def test_late_errors_come_at_the_next_step(
    start, todo, project, model, monkeypatch, gives_up
):
    run = await start({"lspServers": {"todo": todo}})
    await run.write("a.txt", "fine\n")
    monkeypatch.setattr(servers, "EDIT_WAIT", 0.01)
    if gives_up:  # the errors then arrive when nothing waits for them
        monkeypatch.setattr(server, "REPORT_WAIT", 0)
    monkeypatch.setattr(late_checks, "ANSWER_WAIT", 0)
    assert await run.edit("a.txt", "fine", "SLOW TODO") == ""
    (project / "go").touch()
    while HEADING not in model.requests[-1].text:
        await asyncio.sleep(0.1)
        model.script(says("Done."))
        await turn(run.session, "And now?")
    assert model.requests[-1].text.count("a.txt:1: TODO left") == 1


async def test_an_answer_waits_for_the_last_edit_s_errors(start, todo, model, monkeypatch):
    monkeypatch.setattr(servers, "EDIT_WAIT", 0)
    monkeypatch.setattr(late_checks, "ANSWER_WAIT", 60)
    run = await start({"lspServers": {"todo": todo}})
    model.script(calls("Write", file_path="a.txt", content="TODO"), says("Done."), says("Seen."))
    await turn(run.session, "Go.")
    assert [HEADING in request.text for request in model.requests] == [False, False, True]


async def test_silence_about_a_clean_file_does_not_hold_up_its_edit(
    start, todo, project, monkeypatch
):
    monkeypatch.setattr(server, "FIRST_REPORT_WAIT", 600)
    monkeypatch.setattr(client, "_SILENCE", 0.2)
    (project / "a.txt").write_text("SILENT")
    run = await start({"lspServers": {"todo": todo}})
    assert HEADING in await run.edit("a.txt", "SILENT", "TODO")


async def test_a_server_that_crashed_is_started_again_a_few_times(start, todo):
    run = await start({"lspServers": {"todo": todo | {"maxRestarts": 1}}})
    assert await run.write("a.txt", "CRASH") == ""
    assert HEADING in await run.write("b.txt", "TODO")
    assert await run.write("c.txt", "CRASH") == ""
    assert await run.write("d.txt", "TODO") == ""
    assert run.status().startswith("todo (failed: it exited with code 3")


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"command": "no-such-server"}, "no-such-server is not installed"),
        ({"command": "sh", "args": ["-c", "echo no licence >&2; exit 7"]}, "code 7 (no licence)"),
        ({"command": "sleep", "args": ["600"], "startupTimeout": 50}, "did not answer within 0.05"),
        ({"command": "printf", "args": ["Content-Length: 90\\r\\n\\r\\n{"]}, "exited with code 0"),
    ],
)
async def test_a_broken_server_never_fails_an_edit(start, todo, entry, reason):
    run = await start({"lspServers": {"todo": todo | {"args": []} | entry}})
    for name in ("a.txt", "b.txt"):
        assert await run.write(name, "TODO") == ""
    [notice] = run.notices
    assert reason in notice
    assert reason in await run.look_up("documentSymbol", "a.txt")


async def test_a_request_without_parameters_is_answered(start, todo, project):
    script = """
import json, sys
request = json.dumps({"jsonrpc": "2.0", "id": "q", "method": "workspace/workspaceFolders"})
print(f"Content-Length: {len(request)}\\r\\n\\r\\n{request}", end="", flush=True)
received = b""
while b'"result"' not in received:
    received += sys.stdin.buffer.read1()
sys.exit("answered")
"""
    run = await start({"lspServers": {"todo": todo | {"args": ["-c", script]}}})
    await run.write("a.txt", "TODO")
    assert "(answered)" in run.status()


async def test_a_server_is_not_asked_while_it_loads_the_project(start, todo, project):
    (project / "a.txt").write_text("TODO old\nend\n")
    loading = todo | {"args": [str(Path(__file__).with_name("loading_server.py"))]}
    run = await start({"lspServers": {"todo": loading}})
    assert await run.edit("a.txt", "end", "TODO new") == f"{HEADING}\na.txt:2: TODO new"


async def test_a_plugin_brings_a_server(start, todo, home):
    plugin = home / "plugin"
    (plugin / ".claude-plugin").mkdir(parents=True)
    (plugin / ".claude-plugin/plugin.json").write_text('{"name": "todo"}')
    todo["args"][1] = "${CLAUDE_PLUGIN_ROOT}/pid"
    (plugin / ".lsp.json").write_text(json.dumps({"todo": todo}))
    run = await start(plugin_dirs=(str(plugin),))
    assert HEADING in await run.write("a.txt", "TODO")
    assert (plugin / "pid").exists()


async def test_a_server_on_path_needs_a_trusted_folder(start, project, env, home):
    (home / "pyright-langserver").touch(0o755)
    env["PATH"] = f"{home}:/usr/bin:/bin"
    (project / "pyproject.toml").touch()
    untrusted = await start(trust_project=False)
    assert "LSP" not in untrusted.session.resources.tools
    assert AvailableServers(untrusted.session.config, []).for_file(project / "a.py") is None
    trust(env, project)
    assert "LSP" in (await start(trust_project=False)).session.resources.tools
    disabled = await start({"lspServers": {"python": {"disabled": True}}})
    assert "LSP" not in disabled.session.resources.tools


async def test_your_own_server_does_not_run_in_an_untrusted_folder(start, todo, project, env, home):
    run = await start({"lspServers": {"todo": todo}}, trust_project=False)
    assert "LSP" not in run.session.resources.tools
    for name in ("a.txt", "b.txt"):
        assert await run.write(name, "TODO") == ""
    assert not (home / "pid").exists()
    [notice] = run.notices
    assert "wave trust" in notice
    assert run.status() == "todo (needs trust or the sandbox)"

    trust(env, project)
    run = await start({"lspServers": {"todo": todo}}, trust_project=False)
    assert HEADING in await run.write("c.txt", "TODO")


async def test_a_well_known_program_gets_the_defaults_that_its_entry_lacks(start, project):
    (project / ".venv/bin").mkdir(parents=True)
    (project / ".venv/bin/python").touch()
    rust = {"command": "rust-analyzer", "extensionToLanguage": {".rs": "rust"}}
    entries = {
        "a": {"command": "pyright-langserver", "extensionToLanguage": {".py": "python"}},
        "b": rust,
        "c": rust | {"initializationOptions": {}},
    }
    run = await start({"lspServers": entries})
    python, careful, chosen = AvailableServers(run.session.config, []).configured
    assert python.settings == {"python": {"pythonPath": str(project / ".venv/bin/python")}}
    assert careful.initialization_options["cargo"] == {"buildScripts": {"enable": False}}
    assert chosen.initialization_options == {}


async def test_the_projects_virtual_environment_is_found_from_a_subfolder(start, project, git):
    (project / "src").mkdir()
    (project / ".venv/bin").mkdir(parents=True)
    (project / ".venv/bin/python").touch()
    entry = {"command": "pyright-langserver", "extensionToLanguage": {".py": "python"}}
    run = await start({"lspServers": {"a": entry}}, cwd=project / "src")
    [python] = AvailableServers(run.session.config, []).configured
    assert python.settings == {"python": {"pythonPath": str(project / ".venv/bin/python")}}


async def test_letter_case_decides_only_between_two_entries(start):
    entry = {"command": "x", "extensionToLanguage": {".c": "c", ".C": "cpp", ".h": "c"}}
    run = await start({"lspServers": {"x": entry}})
    [server] = AvailableServers(run.session.config, []).configured
    languages = [server.language_of(Path(name)) for name in ("a.c", "a.C", "A.H", "a.cs")]
    assert languages == ["c", "cpp", "c", None]


async def test_a_project_s_own_lsp_json_is_named(start, project):
    (project / ".lsp.json").write_text("{}")
    run = await start()
    [problem] = AvailableServers(run.session.config, []).problems
    assert ".lsp.json. Move its entries under lspServers" in problem
    (project / ".claude-plugin").mkdir()
    assert not AvailableServers(run.session.config, []).problems


async def test_a_bad_entry_is_named_and_skipped(start, todo):
    entries = {
        "a": {"command": "x"},
        "b": todo | {"transport": "socket"},
        "c": todo | {"command": "${NOPE}"},
    }
    run = await start({"lspServers": entries})
    first, second, third = AvailableServers(run.session.config, []).problems
    assert "language server a: Object missing required field `extensionToLanguage`" in first
    assert "'socket'" in second
    assert "${NOPE} is not set" in third
    assert "LSP" not in run.session.resources.tools


PROBLEMS = st.lists(
    st.builds(Problem, st.integers(1, 9), st.sampled_from("ab"), st.sampled_from("xyz"))
)


@given(PROBLEMS, PROBLEMS)
def test_a_message_is_new_as_often_as_it_has_become_more_frequent(now, earlier):
    def count(problems, message):
        return sum(problem.message == message for problem in problems)

    new = new_among(now, earlier)
    for message in "ab":
        assert count(new, message) == max(count(now, message) - count(earlier, message), 0)
