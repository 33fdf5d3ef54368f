"""What Wave's IDE and desktop clients call, beyond a conversation."""

import base64
import json
import re
import sys
import threading
from pathlib import Path

from support.command import Command
from support.model import calls, fails, says
from support.processes import until

SERVER = Path(__file__).parents[1] / "mcp_client/sdk_server.py"


def test_messages_calls_and_the_history_list_have_the_fields_that_clients_draw(
    stdio, model, project
):
    (project / "a.txt").write_text("".join(f"{n}\n" for n in range(1, 30)))
    edit = calls("Edit", file_path="a.txt", old_string="20\n", new_string="二十\n")
    model.script(calls("Read", file_path="a.txt"), edit, says("Done."))
    session = stdio("initialize")["sessionId"]
    sent = stdio.ask("sendMessage", text="改一下")
    asked = stdio.notification("permissionRequest")["params"]
    stdio("permissionResponse", requestId=asked["requestId"], decision={"behavior": "allow"})
    stdio.response(sent)

    thread = stdio("getFullMessageThread")
    prompt, _, edited, _ = thread["messages"]
    (block,) = edited["blocks"]
    assert thread["sessionIds"] == [session]
    assert prompt["timestamp"].endswith("Z") and prompt["blocks"][0]["stage"] == "end"
    assert (block["compactParams"], block["startLineNumber"]) == ("a.txt", 17)
    assert asked["context"]["toolCallId"] == block["id"]
    assert asked["context"]["hidePersistentOption"] is False
    (listed,) = stdio("listSessions")["sessions"]
    assert (listed["sessionType"], listed["firstMessage"]) == ("main", "改一下")
    assert listed["createdAt"] <= listed["lastActiveAt"] and listed["latestTotalTokens"] > 0
    assert [past["prompt"] for past in stdio("getPromptHistory")["history"]] == ["改一下"]
    assert stdio("searchPromptHistory", query="nothing") == {"history": []}


def test_a_shell_command_reports_its_start_and_its_real_exit_code(stdio):
    stdio("initialize")
    for command, code in (("echo 42", 0), ("echo a\nexit 3", 3)):
        stdio("bang", command=command)
        added, completed = stdio.all("bangMessageAdded")[-1], stdio.all("bangMessageCompleted")[-1]
        assert (completed["command"], completed["exitCode"]) == (command, code)
        assert added["messageId"] == completed["messageId"]
    assert [one["running"] for one in stdio.all("commandRunningChange")] == [True, False] * 2


def test_compaction_and_side_questions_are_announced(stdio, model):
    model.script(says("First."), says("SUMMARY"), says("Aside."))
    stdio("initialize")
    stdio("sendMessage", text="hi")
    stdio("compact")
    assert stdio("askBtw", question="why?") == "Aside."
    assert (
        stdio.all("compactBlockAdded")
        == stdio.all("compactionContentUpdate")
        == [{"content": "SUMMARY"}]
    )
    assert stdio.all("btwContent") == [{"question": "why?", "content": "Aside.", "type": "content"}]


def test_a_queued_message_is_reworded_in_its_place(stdio, model):
    model.script(says("Half ", release := threading.Event(), "done."), says("Both."))
    stdio("initialize")
    first = stdio.ask("sendMessage", text="work")
    model.wait_for(1)
    stdio("sendMessage", text="tpyo")
    stdio("sendMessage", text="last")
    queued, _ = stdio.all("queuedMessagesChange")[-1]["messages"]
    assert queued["editable"]
    assert stdio("updateQueuedMessage", id=queued["id"], text="typo") == {"ok": True}
    release.set()
    stdio.response(first)
    assert model.requests[1].text.split()[-2:] == ["typo", "last"]
    assert stdio("updateQueuedMessage", id=queued["id"], text="late") == {"ok": False}


def test_a_background_command_has_its_output_and_exit_code(stdio, model):
    command = "echo building; exit 4"
    model.script(calls("Bash", command=command, run_in_background=True))
    model.otherwise = says("Noted.")
    stdio("initialize", permissionMode="bypassPermissions")
    stdio("sendMessage", text="go")
    stdio("awaitSession")
    assert (
        stdio.notification("toolBlockUpdated", stage="end")["params"]["backgroundTaskId"]
        == "task_1"
    )
    output = stdio("getBackgroundTaskOutput", taskId="task_1")["output"]
    assert (output["stdout"], output["exitCode"], output["command"]) == ("building", 4, command)
    assert stdio("getBackgroundTaskOutput", taskId="task_9") == {"output": None}


def test_mcp_servers_are_listed_disconnected_and_connected(stdio):
    stdio("initialize", mcpServers={"demo": {"command": sys.executable, "args": [str(SERVER)]}})
    assert stdio("connectMcpServer", serverName="demo") == {"success": True}
    (server,) = stdio("getMcpServers")["servers"]
    assert server["config"]["type"] == "stdio" and "inputSchema" in server["tools"][0]
    stdio("disconnectMcpServer", serverName="demo")
    assert stdio.all("mcpServersChange")[-1]["servers"][0]["status"] == "disconnected"


def test_skills_and_subagents_are_described(stdio, home):
    (skill := home / ".wave/skills/tidy/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\ndescription: Tidies\n---\nTidy up.")
    stdio("initialize")
    kinds = {one["name"]: one["type"] for one in stdio("getSkillMetadata")["skills"]}
    assert (kinds["tidy"], kinds["init"]) == ("personal", "builtin")
    agents = {one["name"]: one for one in stdio("getSubagentConfigurations")["configurations"]}
    assert agents["Explore"]["scope"] == "builtin" and "Grep" in agents["Explore"]["tools"]


def test_a_plugin_goes_from_a_marketplace_to_installed_and_back(stdio, tmp_path):
    market = tmp_path / "market"
    for folder in (".wave-plugin", "lint/.wave-plugin"):
        (market / folder).mkdir(parents=True)
    catalog = {"name": "acme", "plugins": [{"name": "lint", "source": "./lint"}]}
    (market / ".wave-plugin/marketplace.json").write_text(json.dumps(catalog))
    (market / "lint/.wave-plugin/plugin.json").write_text('{"name": "lint", "version": "1.0.0"}')

    def state():
        return [(one["installed"], one["enabled"]) for one in stdio("listPlugins")["plugins"]]

    assert stdio("addMarketplace", input=str(market))["name"] == "acme"
    assert stdio("installPlugin", pluginId="lint@acme")["version"] == "1.0.0"
    stdio("disablePlugin", pluginId="lint@acme")
    assert state() == [(True, False)]
    stdio("enablePlugin", pluginId="lint@acme")
    assert stdio("getProjectSettings") == {"enabledPlugins": {"lint@acme": True}}
    off = stdio("setBuiltinPluginEnabled", pluginId="lint@acme", enabled=False, scope="user")
    assert off == {"enabledPlugins": {"lint@acme": False}}
    (market / "lint/.wave-plugin/plugin.json").write_text('{"name": "lint", "version": "2.0.0"}')
    stdio("updateMarketplace")
    assert stdio("updatePlugin", pluginId="lint@acme")["version"] == "2.0.0"
    stdio("uninstallPlugin", pluginId="lint@acme")
    assert not state()[0][0]
    stdio("removeMarketplace", name="acme")
    assert stdio("listMarketplaces") == []


def test_a_worktree_starts_from_a_branch_and_is_kept_while_it_holds_work(stdio, git, project):
    git("switch", "-c", "release")
    (project / "only-here.txt").write_text("x")
    git("add", "."), git("commit", "-m", "Release"), git("switch", "main")
    assert stdio("listGitBranches") == {"branches": ["main", "release"], "current": "main"}
    made = stdio("createWorktree", workdir=str(project), name="job", baseBranch="release")
    assert made["isNew"] and Path(made["path"], "only-here.txt").exists()

    (work := Path(made["path"], "new.txt")).write_text("unsaved")
    assert stdio.error("removeWorktree", **made)["message"]
    work.unlink()
    assert stdio("removeWorktree", **made) == {"ok": True}
    assert not Path(made["path"]).exists()
    assert (
        "not a worktree"
        in stdio.error("removeWorktree", path=str(project), repoRoot=str(project))["message"]
    )


def test_files_and_folders_match_loosely_and_a_dropped_file_keeps_to_its_folder(
    stdio, project, home
):
    (project / "src/购物车").mkdir(parents=True)
    (project / "src/购物车/checkout_service.py").touch()
    assert stdio("searchFiles", query="购物")["files"][0] == {
        "path": "src/购物车/",
        "type": "directory",
    }
    assert [one["type"] for one in stdio("searchFiles", query="chksvc")["files"]] == ["file"]
    content = base64.b64encode(b"data").decode()
    saved = Path(stdio("writeArtifactFile", name="../../a.bin", contentBase64=content)["path"])
    assert (saved.name, saved.read_bytes()) == ("a.bin", b"data")
    assert saved.is_relative_to(home / ".wave/artifacts")


def test_the_list_has_titles_and_any_unique_prefix_is_an_id(daemon, model):
    model.script(says("Done."))
    session = daemon.create()
    assert daemon.ok("send", session[:6], "修复 the cart", "--wait", "30") == "Done.\n"
    assert daemon.ok("list").rstrip().endswith("just now  修复 the cart")
    daemon.ok("destroy", session[:6])
    assert session in daemon.ok("status", session[:6])


def test_a_job_that_a_crash_cut_off_is_reported_to_wait_and_to_the_model(daemon, model):
    model.script(calls("Bash", command="sleep 60", run_in_background=True), says("Started."))
    session = daemon.create("--permission-mode", "bypassPermissions")
    daemon.ok("send", session, "go", "--wait", "30")
    daemon.kill()
    waited = daemon("wait", session)
    assert waited.returncode == 1 and "cut off: sleep 60" in waited.stderr
    model.script(says("I see."))
    daemon.ok("send", session, "well?", "--wait", "30")
    assert "`sleep 60` was cut off" in model.requests[-1].text


def test_files_get_the_umask_of_the_client_and_not_the_daemon(daemon, model, project, env):
    daemon.ok("list")
    create = "umask 077; wave daemon create --permission-mode bypassPermissions"
    session = Command("bash", project, env)("-c", create).stdout.strip()
    model.script(
        calls("Write", file_path="a", content="x"), calls("Bash", command="touch b"), says("Done.")
    )
    daemon.ok("send", session, "go", "--wait", "30")
    assert [(project / name).stat().st_mode & 0o777 for name in "ab"] == [0o600, 0o600]


def test_wait_fails_on_a_stored_session_whose_check_has_not_passed(daemon, wave, model):
    model.otherwise = says("Done.")
    session = wave.json("go", "--until", "false", "--max-attempts", "1")["session_id"]
    waited = daemon("wait", session)
    assert waited.returncode == 1 and "`false` has not passed" in waited.stderr


def test_the_status_shows_that_an_outage_is_being_waited_out(daemon, model):
    model.script(fails(429, "Slow down.", {"Retry-After": "200"}))
    session = daemon.create()
    daemon.ok("send", session, "go")
    assert until(lambda: re.search("Retrying: .*Slow down", daemon.ok("status", session)))
