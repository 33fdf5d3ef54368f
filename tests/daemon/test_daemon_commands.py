"""`wave daemon` on sessions, as a script uses it."""

import json
import sys
import threading
from pathlib import Path

from PIL import Image as Pillow

from support.model import calls, fails, says
from support.processes import alive, pid_in, until

BYPASS = "--dangerously-skip-permissions"


def ended(client):
    out, err = client.stdout.read(), client.stderr.read()
    return client.wait(), out, err


def asking(daemon, session):
    """Send a prompt, and return the request that it leads to."""
    daemon.ok("send", session, "Go")
    done = daemon("wait", session, "--json")
    assert done.returncode == 3, done.stderr
    return json.loads(done.stdout)["requests"][0]["requestId"]


def hook_on(home, event, command):
    (home / ".wave").mkdir()
    hooks = {event: [{"hooks": [{"command": command}]}]}
    (home / ".wave/settings.json").write_text(json.dumps({"hooks": hooks}))


def test_send_returns_at_once_and_status_and_list_show_the_progress(daemon, busy, project):
    session, release = busy
    head = f"Session: {session}\nWorking directory: {project}\nStatus: "

    assert daemon.ok("status", session, "--lines", "0") == f"{head}generating\n"
    assert daemon.ok("list") == (
        f"{'Session':<36}  Status      Messages  {'Working directory':<{len(str(project))}}  "
        "Active    Title\n"
        f"{session}  generating  1         {project}  just now  Work\n"
    )

    waiter = daemon.waiter(session)
    release.set()
    report = f"{head}idle\n\nRecent messages (1):\n  [assistant] Half done.\n"
    assert ended(waiter) == (0, report, "")
    assert daemon.ok("status", session) == daemon.ok("wait", session) == report
    assert daemon.ok("status", session, "--lines", "9").endswith(
        "(2):\n  [user] Work\n  [assistant] Half done.\n"
    )


def test_a_long_message_is_shown_whole_and_cannot_drive_the_terminal(daemon, model):
    text = "第一行\n\x1b[2J" + "word " * 5000 + "end"
    model.script(says(text))
    session = daemon.create()

    assert (
        daemon.ok("send", session, "-", stdin="你好\n") == f"Sent message to session: {session}\n"
    )

    shown = daemon.ok("wait", session)
    assert shown.count("word ") == 5000 and "\x1b" not in shown
    messages = json.loads(daemon.ok("status", session, "--json", "--lines", "2"))["messages"]
    assert messages == [{"role": "user", "text": "你好"}, {"role": "assistant", "text": text}]


def test_a_session_has_the_folder_environment_and_model_of_its_client(daemon, model, tmp_path):
    daemon.ok("list", env={"ONLY_FIRST": "daemon", "WHO": "daemon"})
    for who in ("ann", "bo"):
        (folder := tmp_path.resolve() / who).mkdir()
        own = {"WHO": who, "WAVE_API_KEY": f"sk-{who}-0123456789", "WAVE_MODEL": f"{who}-model"}
        session = daemon.create("--workdir", f"../{who}", BYPASS, env=own | {"ODD": "\udcff"})
        model.script(calls("Bash", command='echo "$WHO:$ONLY_FIRST:$PWD"'), says("Done."))
        daemon.ok("send", session, "Go", "--wait", "60")

        request = model.requests[-1]
        assert request.last.strip() == f"{who}::{folder}"
        assert request.headers["authorization"] == f"Bearer {own['WAVE_API_KEY']}"
        assert request.body["model"] == own["WAVE_MODEL"]


def test_what_is_wrong_gets_one_line_and_a_failing_code(daemon):
    session = daemon.create()
    for command in (["status"], ["wait"], ["abort"], ["destroy"], ["send", "Hi"]):
        done = daemon(command[0], "nobody", *command[1:])
        assert (done.returncode, done.stdout) == (1, "")
        assert done.stderr == "Error: Session not found: nobody\n"
    for args, code, cause in [
        (["status", "../x"], 1, "not a session id"),
        (["status", ""], 1, "not a session id"),
        (["send", session, " "], 1, "empty"),
        (["respond", session, "perm_9", "--allow"], 1, "no pending request perm_9"),
        (["respond", session, "perm_9"], 1, "exactly one"),
        (["respond", session, "perm_9", "--allow", "--deny"], 1, "exactly one"),
        (["create", "--workdir", "missing"], 1, "does not exist"),
        (["status", session, "--lines", "-1"], 2, "0 or more"),
        (["wait", session, "--timeout", "soon"], 2, "--timeout"),
        (["attach", session], 2, "needs a terminal"),
        (["dance"], 2, "invalid choice"),
    ]:
        done = daemon(*args)
        assert done.returncode == code and cause in done.stderr, (args, done.stderr)
    assert "requires model" in daemon("create", env={"WAVE_MODEL": None}).stderr
    assert len(daemon.ok("list").splitlines()) == 2


def test_a_stored_session_is_not_listed_until_it_is_reloaded(daemon, wave, model, project, home):
    model.script(says("Earlier."), says("Later."))
    session = wave.json("Hi")["session_id"]
    assert daemon.ok("list") == "No sessions\n"

    racing = [daemon.start("status", session) for _ in range(3)]
    assert all("[assistant] Earlier." in ended(client)[1] for client in racing)

    assert daemon.ok("list").count(session) == 1
    assert daemon.ok("destroy", session) == f"Destroyed session: {session}\n"
    daemon.ok("status", session, cwd=home, env={"WAVE_MODEL": "only-looked"})
    daemon.ok("send", session, "More", cwd=home)
    assert daemon.ok("wait", session).endswith("Later.\n")
    assert model.requests[1].body["model"] == "scripted"
    assert "Earlier." in model.requests[1].text and str(project) in model.requests[1].text


def test_a_background_job_keeps_a_session_from_being_idle(daemon, model, project):
    job = "until [ -e go ]; do sleep 0.01; done"
    model.script(calls("Bash", command=job, run_in_background=True), says("Begun."), says("Ended."))
    session = daemon.create(BYPASS)
    assert daemon.ok("send", session, "Go", "--wait", "60") == "Begun.\n"

    assert daemon.status(session) == "generating"
    late = daemon("wait", session, "--timeout", "0.05")
    assert (late.returncode, late.stdout) == (1, "") and "Timed out" in late.stderr

    waiter = daemon.waiter(session, "--from-busy")
    (project / "go").touch()
    code, out, _ = ended(waiter)
    assert code == 0 and out.endswith("[assistant] Ended.\n")


def test_from_busy_needs_a_sign_of_work_in_that_very_session(daemon, model):
    mine, other = daemon.create(), daemon.create()
    model.script(says("Theirs."), says("Mine."))
    wire = daemon.wire()
    waiting = wire.start("awaitSession", mine, fromBusy=True)

    daemon.ok("send", other, "Go", "--wait", "60")
    assert "has not been busy" in daemon("wait", mine, "--from-busy", "--timeout", "0.05").stderr

    daemon.ok("send", mine, "Go", "--wait", "60")
    assert wire.response(waiting)["result"]["messages"][0]["text"] == "Mine."
    assert daemon.ok("wait", mine, "--from-busy").endswith("[assistant] Mine.\n")


def test_from_busy_goes_on_waiting_after_a_prompt_without_a_reply(daemon, model):
    model.script(says(threading.Event()))
    session = daemon.create()
    daemon.ok("send", session, "Go")
    daemon.ok("abort", session)

    assert daemon("wait", session, "--from-busy", "--timeout", "0.05").returncode == 1


def test_an_answer_without_the_prompts_image_is_a_failure(daemon, model, project):
    Pillow.new("RGB", (9, 9)).save(project / "pet.png")
    model.script(fails(400, "This model does not support images"), says("A cat."), says("Fine."))
    session = daemon.create()

    done = daemon("send", session, "What is in @pet.png", "--wait", "60")

    assert (done.returncode, done.stdout) == (1, "") and "has not seen" in done.stderr
    waited = daemon("wait", session)
    assert waited.returncode == 1 and "has not seen" in waited.stderr
    assert daemon.ok("send", session, "Never mind", "--wait", "60") == "Fine.\n"


def test_a_failed_turn_is_reported_and_harms_no_other_session(daemon, model, busy):
    other, release = busy
    model.script(fails(400, "No such model."))
    session = daemon.create()

    done = daemon("send", session, "Go", "--wait", "60")

    assert (done.returncode, done.stdout) == (1, "") and "No such model." in done.stderr
    waited = daemon("wait", session, "--from-busy")
    assert waited.returncode == 1 and "No such model." in waited.stderr
    assert "Status: idle" in waited.stdout and "The last turn failed: " in waited.stdout
    model.script(says("Mended."))
    daemon.ok("send", session, "Again")
    assert daemon.ok("wait", session).endswith("Mended.\n")
    release.set()
    assert daemon.ok("wait", other).endswith("Half done.\n")


def test_send_wait_gives_the_reply_to_its_own_message(daemon, model, busy):
    session, release = busy
    model.script(says("Second."))
    wire = daemon.wire()
    sender = daemon.start("send", session, "And this", "--wait", "60")
    wire.notification("queuedMessagesChange")

    release.set()

    assert ended(sender) == (0, "Second.\n", "")


def test_send_wait_succeeds_only_once_the_check_passes(daemon, model):
    session = daemon.create("--allowed-tools", "Bash")
    daemon.ok("send", session, "/until test -e made")
    model.otherwise = says("Not really.")
    failed = daemon("send", session, "Make it", "--wait", "60")
    assert (failed.returncode, "still fails" in failed.stderr) == (1, True)
    model.script(says("Too soon."), calls("Bash", command="touch made"), says("Made."))
    assert daemon.ok("send", session, "Make it", "--wait", "60") == "Made.\n"


def test_abort_ends_the_turn_the_jobs_and_the_queue_and_keeps_the_rest(daemon, model, project):
    model.script(
        calls("Bash", command="echo $$ > job; sleep 600", run_in_background=True),
        calls("Bash", command="echo $$ > call; sleep 600"),
    )
    wire, session = daemon.wire(), daemon.create(BYPASS)
    daemon.ok("send", session, "Work")
    pids = [pid_in(project / "job"), pid_in(project / "call")]
    sender = daemon.start("send", session, "Queued", "--wait", "60")
    wire.notification("queuedMessagesChange")

    assert daemon.ok("abort", session) == f"Aborted session: {session}\n"

    assert daemon.status(session) == "idle" and not any(map(alive, pids))
    code, _, err = ended(sender)
    assert code == 1 and "aborted" in err
    assert daemon.ok("wait", session).endswith("The last turn was aborted.\n")
    assert daemon.ok("abort", session) == f"Aborted session: {session}\n"
    model.script(says("Here."))
    assert daemon.ok("send", session, "There?", "--wait", "60") == "Here.\n"
    assert "Work" in model.requests[-1].text and "Queued" not in model.requests[-1].text


def test_a_wait_is_told_that_a_background_job_was_aborted(daemon, model):
    model.script(calls("Bash", command="sleep 600", run_in_background=True), says("Begun."))
    session = daemon.create(BYPASS)
    daemon.ok("send", session, "Go", "--wait", "60")
    waiter = daemon.waiter(session, "--json")

    daemon.ok("abort", session)

    code, out, _ = ended(waiter)
    assert (code, json.loads(out)["aborted"]) == (0, True)


def test_abort_turns_back_a_message_that_is_still_in_a_hook(daemon, model, project, home):
    hook_on(home, "UserPromptSubmit", f"echo $$ > {project}/hook; sleep 600")
    session = daemon.create()
    sender = daemon.start("send", session, "Work")
    hook = pid_in(project / "hook")

    daemon.ok("abort", session)

    assert daemon.status(session) == "idle" and not alive(hook)
    code, out, err = ended(sender)
    assert (code, out, model.requests) == (1, "", []) and "aborted" in err


def test_the_first_message_has_the_tools_of_the_mcp_servers(daemon, model):
    code = (
        "from mcp.server.mcpserver import MCPServer as S; s = S(); s.tool('a')(lambda: 1); s.run()"
    )
    servers = {"mcpServers": {"mine": {"command": sys.executable, "args": ["-c", code]}}}
    model.script(says("Done."))

    daemon.ok("send", daemon.create("--mcp-config", json.dumps(servers)), "Go", "--wait", "60")

    assert "mcp__mine__a" in model.requests[0].tools


def test_wait_exits_3_for_an_approval_and_goes_on_after_respond(daemon, model, project):
    model.script(calls("Write", file_path="a.txt", content="x" * 100), says("Written."))
    session = daemon.create()

    late = daemon("send", session, "Go", "--wait", "0.05")
    stuck = daemon("wait", session)

    assert late.returncode == 1 and "Timed out" in late.stderr
    given = f'{{"file_path":"a.txt","content":"{"x" * 100}'[:80]
    listed = f"waiting for approval\n\nPending approval requests:\n  perm_1  Write  {given}…\n"
    assert stuck.returncode == 3 and listed in stuck.stdout
    assert "no pending request" in daemon("respond", daemon.create(), "perm_1", "--allow").stderr
    assert (
        daemon.ok("respond", session, "perm_1", "--allow") == "Handled approval request: perm_1\n"
    )
    assert daemon.ok("wait", session).endswith("[assistant] Written.\n")
    assert (project / "a.txt").exists()


def test_respond_denies_with_a_reason_saves_a_rule_and_switches_the_mode(daemon, model, project):
    touch = calls("Bash", command="touch a")
    model.script(touch, says("No."), touch, touch, says("Twice."))
    session = daemon.create()

    request = asking(daemon, session)
    assert "daemon respond" in daemon("send", session, "So?", "--wait", "0.05").stderr
    daemon.ok("respond", session, request, "--deny", "--reason", "不要")
    daemon.ok("wait", session)
    assert "不要" in model.requests[1].text and not (project / "a").exists()

    request = asking(daemon, session)
    assert daemon("respond", session, request, "--allow", "--rule", "Bash(").returncode == 1
    daemon.ok("respond", session, request, "--allow", "--rule", "Bash(touch a)")
    assert daemon.ok("wait", session).endswith("Twice.\n")
    assert "Bash(touch a)" in (project / ".wave/settings.local.json").read_text()

    model.script(*(calls("Write", file_path=name, content="") for name in "bc"), says("Both."))
    daemon.ok("respond", session, asking(daemon, session), "--allow", "--mode", "acceptEdits")
    assert daemon.ok("wait", session).endswith("Both.\n")


def test_respond_completes_the_decision_for_questions_and_plans(daemon, model, home):
    options = [{"label": "Red"}, {"label": "Blue"}]
    question = {"question": "颜色?", "header": "Colour", "options": options}
    model.script(calls("AskUserQuestion", questions=[question]), says("Noted."))
    wire, session = daemon.wire(), daemon.create()

    request = asking(daemon, session)
    assert '--answer \'{"颜色?":"Red"}\'' in daemon("respond", session, request, "--allow").stderr
    daemon.ok("respond", session, request, "--allow", "--answer", '{"颜色?": "Blue"}')
    daemon.ok("wait", session)
    assert json.loads(model.requests[1].last) == {"answers": {"颜色?": "Blue"}}

    plan = str(home / f".wave/plans/{session}.md")
    model.script(calls("EnterPlanMode"), calls("Write", file_path=plan, content="The plan"))
    model.script(calls("ExitPlanMode"), says("Done."))
    daemon.ok("respond", session, asking(daemon, session), "--allow")
    [request] = json.loads(daemon("wait", session, "--json").stdout)["requests"]
    assert request["context"]["permissionMode"] == "plan"
    assert request["context"]["planContent"] == "The plan"
    daemon.ok("respond", session, request["requestId"], "--allow")
    daemon.ok("wait", session)
    assert wire("getPermissionMode", session) == {"mode": "default"}


def test_an_answer_alone_answers_a_question_and_approves_nothing_else(daemon, model, project):
    question = {"question": "问题", "header": "Q", "options": [{"label": "A"}, {"label": "B"}]}
    model.script(calls("AskUserQuestion", questions=[question]), calls("Bash", command="touch a"))
    session, answer = daemon.create(), ("--answer", '{"问题":"答案"}')

    request = asking(daemon, session)
    assert f"{request} --answer JSON" in daemon("wait", session).stderr
    daemon.ok("respond", session, request, *answer)
    [approval] = json.loads(daemon("wait", session, "--json").stdout)["requests"]
    assert json.loads(model.requests[1].last) == {"answers": {"问题": "答案"}}

    refused = daemon("respond", session, approval["requestId"], *answer)
    assert (refused.returncode, "not a question" in refused.stderr) == (1, True)
    assert daemon("wait", session).returncode == 3
    assert not (project / "a").exists()


def test_a_session_that_is_being_destroyed_no_longer_exists(daemon, model, project, home):
    hold = f"touch {project}/closing; until [ -e {project}/go ]; do sleep 0.01; done"
    hook_on(home, "SessionEnd", hold)
    model.script(says("Half ", threading.Event()))
    session = daemon.create()
    daemon.ok("send", session, "Work")
    waiter = daemon.waiter(session)

    destroyer = daemon.start("destroy", session)
    until((project / "closing").exists)
    meanwhile = ended(waiter), daemon.ok("list"), daemon("wait", session)
    (project / "go").touch()

    (code, out, err), listed, again = meanwhile
    assert (code, out) == (1, "") and ("no longer exists" in err or "not found" in err)
    assert listed == "No sessions\n"
    assert again.returncode == 1 and "Session not found" in again.stderr
    assert destroyer.wait() == 0
    assert daemon("wait", session).returncode == 1


def test_a_wait_follows_the_session_to_its_new_id(daemon, model):
    old, wire = daemon.create(), daemon.wire()
    waiter = daemon.waiter(old, "--from-busy", "--json")
    waiting = wire.start("awaitSession", old, fromBusy=True)

    said = daemon.ok("send", old, "/clear")

    change = wire.notification("sessionIdChange")
    new = change["params"]["sessionId"]
    assert change["sessionId"] == old != new
    assert said.startswith(f"Sent message to session: {new}\nStarted a new conversation.")
    assert wire.response(waiting)["result"]["sessionId"] == new
    model.script(says("Fresh."))
    assert daemon.ok("send", new, "Hi", "--wait", "60") == "Fresh.\n"
    code, out, _ = ended(waiter)
    assert (code, json.loads(out)["sessionId"]) == (0, new)
    assert old not in daemon.ok("list")


def test_a_change_of_settings_reaches_a_live_session_and_a_typo_spares_it(daemon, model, home):
    model.otherwise = says("Fine.")
    session = daemon.create()

    for text in ('{"language": "Klingon"}', "{"):
        (home / ".wave/settings.json").write_text(text)
        done = daemon("send", session, "Hi", "--wait", "60")
        assert done.stdout == "Fine.\n" and "Klingon" in model.requests[-1].text
        assert ("Keeping the earlier settings" in done.stderr) == (text == "{")
    assert daemon("status", session).stderr == ""


def test_destroy_removes_a_worktree_only_if_it_is_untouched(daemon, git):
    def folder(session):
        return Path(json.loads(daemon.ok("status", session, "--json"))["workingDirectory"])

    clean, used = daemon.create("--worktree"), daemon.create("--worktree", "fix")
    empty, kept = folder(clean), folder(used)
    (kept / "work.txt").write_text("work")

    daemon.ok("destroy", clean)
    assert "Kept the worktree" in daemon("destroy", used).stderr

    assert kept.name == "fix" and (kept / "work.txt").exists() and not empty.exists()
    assert "Session not found" in daemon("status", clean).stderr
