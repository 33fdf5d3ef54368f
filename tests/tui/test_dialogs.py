"""Approvals, questions, plans, trust, the first run and worktrees."""

import json
import re
import stat
from threading import Event

from sandbox.servers import serving
from support.model import Reply, ScriptedModel, call, calls, calls_many, fails, says
from support.needs import needs_sandbox
from support.wires import round_trip

ARMED = "Enter chooses"
NO_MODEL = {"WAVE_BASE_URL": None, "WAVE_API_KEY": None, "WAVE_MODEL": None}


def write(name="a.txt", content="hi\n"):
    return calls("Write", file_path=name, content=content)


def ask_while_typing(ui, model, draft):
    """Make an approval arrive when the draft is already there, however slow the machine is."""
    typed = Event()
    model.script(Reply([typed, *write().pieces]))
    ui.send("go")
    ui.type(draft)
    ui.see_draft(draft)
    typed.set()


def test_an_edit_is_allowed_declined_or_allowed_for_the_session(ui, model, project):
    model.script(*(write(f"{name}.txt") for name in "abcde"), says("Finished."))
    ui.send("go")
    ui.see("Write a.txt  +1 -0", "1 + hi", ARMED)
    assert b"\a" in ui.output
    ui.press("enter")
    ui.see("Write b.txt  +1 -0", ARMED)
    ui.press("esc")
    ui.see("Write c.txt  +1 -0", ARMED)
    ui.type("use 2 spaces ")
    ui.paste("detail\n" * 20)
    ui.see("> 3 Decline, or type why: use 2 spaces [LongText#1]")
    ui.press("enter")
    ui.see("Write d.txt  +1 -0", ARMED)
    ui.press("tab")
    ui.see("> 2 Allow edits for this session")
    ui.press("enter")
    ui.idle("Finished.", "acceptEdits | ")
    assert sorted(path.name for path in project.glob("*.txt")) == ["a.txt", "d.txt", "e.txt"]
    assert "use 2 spaces " + "detail\n" * 19 in model.requests[3].last


def test_a_command_is_shown_whole_with_the_rule_that_would_be_saved(start, model, project):
    long = "make " + " ".join(f"target{n:02}" for n in range(14)) + " \x1b[2Khidden"
    model.script(calls("Bash", command=long), calls("Bash", command="touch x"), says("Finished."))
    ui = start("go", size=(60, 20))
    ui.see(ARMED)
    assert long.replace("\x1b", "^[").replace(" ", "") in re.sub(r"\s", "", ui.screen)
    ui.press("esc")
    ui.see("$ touch x", ARMED)
    number, rule = re.search(r"(\d) Always allow (Bash\(.*\))", ui.screen).groups()
    ui.type(number)
    ui.idle("Finished.")
    saved = json.loads((project / ".wave/settings.local.json").read_text())
    assert saved["permissions"]["allow"] == [rule]


@needs_sandbox
def test_a_connection_is_asked_about_below_its_command(start, model, tmp_path):
    with serving(tmp_path) as server:
        model.script(calls("Bash", command=f"curl -s {server.url}"))
        address = f"localhost:{server.server_port}"
        ui = start("--sandbox", "go")
        ui.see("* Bash  curl", f"── Bash  {address} ─", "─\n  ! A sandboxed command", ARMED)


def test_typing_ahead_never_answers(ui, model, project):
    ask_while_typing(ui, model, "1")
    model.script(says("Finished."))
    ui.see("Allow this edit", "To answer, send your draft")
    ui.type(" more thing")
    ui.see_draft("1 more thing")
    ui.press("enter", "enter", "enter")
    ui.see(ARMED)
    assert not (project / "a.txt").exists()
    ui.press("esc")
    ui.idle("Finished.")
    assert "1 more thing" in model.requests[1].text
    assert not (project / "a.txt").exists()


def test_escape_shelves_a_draft_that_holds_up_a_dialog_and_ctrl_c_stops_the_turn(ui, model):
    ask_while_typing(ui, model, "half a thought")
    ui.see("To answer, send your draft")
    ui.press("esc")
    ui.see(ARMED)
    ui.press("ctrl+c")
    ui.idle("Stopped")
    ui.press("up")
    ui.see_draft("half a thought")


def test_a_tall_diff_scrolls_under_pinned_choices(start, model):
    model.script(write(content="".join(f"item {n:03}\n" for n in range(100))))
    ui = start("go", size=(60, 20))
    ui.see("item 000", ARMED, "more lines: PgUp/PgDn, Ctrl+U/Ctrl+D")
    page = ui.screen.count("item ")
    for key, top in [
        ("pagedown", page),
        ("ctrl+d", page + page // 2),
        ("ctrl+u", page),
        ("pageup", 0),
    ]:
        ui.press(key)
        ui.until(lambda top=top: re.search(r"item (\d+)", ui.screen)[1] == f"{top:03}")
        ui.see("Write a.txt", "> 1 Allow this edit", "3 Decline")
    ui.press(*["pagedown"] * 20)
    ui.see("item 099", "lines above")


def test_two_approvals_queue_and_a_second_enter_answers_neither(ui, model, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(f"outside {name}\n")
    reads = (call("Read", file_path=str(tmp_path / f"{name}.txt")) for name in "ab")
    model.script(calls_many(*reads), says("Finished."))
    ui.send("go")
    ui.see("1 of 2", ARMED)
    assert "more line" not in ui.screen
    ui.press("enter", "enter")
    ui.see("2 of 2", ARMED)
    ui.press("esc")
    ui.idle("Finished.")
    results = "".join(model.requests[1].results)
    assert "outside a" in results
    assert "outside b" not in results


def test_questions_take_a_choice_several_or_free_text(ui, model):
    options = [{"label": name, "description": f"Uses {name}"} for name in ("red", "green", "blue")]
    questions = [
        {"question": f"Which for {n}?", "header": n, "options": options, "multiSelect": n == "two"}
        for n in ("one", "two", "three")
    ]
    model.script(calls("AskUserQuestion", questions=questions), says("Finished."))
    ui.send("go")
    ui.see("question 1 of 3", "Uses green", ARMED)
    ui.press("down", "enter")
    ui.see("Which for two?")
    ui.type(" 3")
    ui.see("[x] red", "[ ] green", "[x] blue")
    ui.press("enter")
    ui.see("Which for three?")
    ui.press("up", "enter")  # an empty answer is none
    ui.send("青色")
    ui.idle("Finished.", "Which for two? red, blue")
    answers = json.loads(model.requests[1].results[0])["answers"]
    assert list(answers.values()) == ["green", "red, blue", "青色"]


def test_a_plan_is_sent_back_with_feedback_and_then_approved(ui, model):
    def plan(request):
        return write(re.search(r"/\S+/plans/\S+\.md", request.text)[0], "# Steps\n\n1. **Test** it")

    model.script(plan, calls("ExitPlanMode"), calls("ExitPlanMode"), says("Finished."))
    ui.send("/plan tidy up")
    ui.see("── Plan", "1. Test it", ARMED)
    assert "bypassPermissions" not in ui.screen
    ui.send("shorter please")
    ui.see("wants more planning. shorter please", ARMED)
    ui.send("2")
    ui.idle("Finished.", "acceptEdits | ", "\n1. Test it")


def test_trust_is_asked_before_a_folder_counts_and_not_answered_by_typing_ahead(start, settings):
    settings({"permissions": {"permissionMode": "acceptEdits"}})
    ui = start(typed_ahead="2")
    ui.see("Trust this folder?", "acceptEdits", "To answer")
    ui.press("ctrl+u")
    ui.see(ARMED)
    ui.press("enter")
    ui.idle("default | ")

    ui = start()
    ui.see("Trust this folder?", ARMED)
    ui.send("2")
    ui.idle("acceptEdits | ")
    start().idle("acceptEdits | ")


def test_the_first_run_tests_an_endpoint_before_saving_it(start, model, home):
    ui = start(**NO_MODEL)
    ui.see("Wave needs a model", "company SSO")
    ui.press("enter")
    ui.see("DeepSeek", "Ollama")
    ui.press("enter")
    ui.see("Base URL")
    model.script(fails(401, "Bad key."), *round_trip(), says("Hello there."))
    ui.type(f"{model.url}\rsk-wrong-0123456789\rmy-model\r")
    ui.see("Bad key.", model.url, "my-model", "*******")
    assert not (home / ".wave/settings.json").exists()
    ui.press("shift+tab", "ctrl+u")
    ui.type("sk-right-0123456789\r\r")
    ui.see("no cached tokens", "Run commands in a sandbox?", ARMED)
    ui.press("enter")
    ui.idle("my-model works", "| my-model |", "sandbox |")
    ui.send("hi")
    ui.idle("Hello there.")
    assert model.requests[-1].headers["authorization"] == "Bearer sk-right-0123456789"
    assert b"sk-" not in ui.output
    assert stat.S_IMODE((home / ".wave/settings.json").stat().st_mode) == 0o600
    start(**NO_MODEL).idle("| my-model |")


def test_the_first_run_asks_only_for_what_is_missing_and_lists_the_models(start, home):
    def list_models(handler):
        body = json.dumps({"data": [{"id": "big-one"}, {"id": "small-one"}]}).encode()
        handler.send_response(200)
        handler.send_header("Content-Length", len(body))
        handler.end_headers()
        handler.wfile.write(body)

    with ScriptedModel() as server:
        server.RequestHandlerClass = type(
            "Listing", (server.RequestHandlerClass,), {"do_GET": list_models}
        )
        server.script(*round_trip())
        ui = start(WAVE_MODEL=None, WAVE_BASE_URL=server.url)
        ui.see("from WAVE_API_KEY", "> big-one", "small-one")
        ui.press("down", "enter")
        ui.see("Run commands in a sandbox?", ARMED)
        ui.press("esc")
        ui.idle("| small-one |")
    assert "sk-" not in (home / ".wave/settings.json").read_text()


def test_skipping_the_first_run_wastes_no_prompt(start):
    ui = start("my first prompt", **NO_MODEL)
    ui.see("Esc skips for now")
    ui.press("esc")
    ui.idle("requires model", "| no model |")
    ui.see_draft("my first prompt")
    ui.press("enter")
    ui.see("Esc skips for now")


def test_leaving_a_worktree_asks_whether_to_keep_it(git, start, project):
    folder = project / ".wave/worktrees/trial"
    ui = start("-w", "trial")
    ui.idle("worktree-trial")
    (folder / "new.txt").touch()
    ui.send("/exit")
    ui.see("1 changed file", "> 1 Keep worktree", ARMED)
    ui.press("enter")
    assert ui.wait() == 0
    assert folder.exists()
    assert "Deleting" not in ui.everything

    ui = start("-w", "trial")
    ui.idle()
    ui.send("/exit")
    ui.see("That work is lost", ARMED)
    ui.send("2")
    assert ui.wait() == 0
    assert re.search(r"Deleting worktree \.\.\.\s+Done\.", ui.everything)
    assert not folder.exists()


def test_ctrl_c_at_the_trust_question_says_how_to_leave(start, settings):
    settings({"permissions": {"allow": ["Bash(make*)"]}})
    ui = start()
    ui.see("Trust this folder?", "Enter chooses")
    ui.press("ctrl+c")
    ui.see("Press Ctrl+C again to exit")
    ui.press("ctrl+c", "ctrl+c")
    assert ui.wait() == 130


def test_a_path_is_repeated_only_if_the_title_cannot_hold_it(start, model):
    long = "/" + "folder/" * 8 + "a.txt"
    model.script(calls("Read", file_path="/short.txt"), calls("Read", file_path=long))
    ui = start("go")
    ui.see("── Read /short.txt", "Enter chooses")
    assert "file_path" not in ui.screen
    ui.press("esc")
    ui.see(f"file_path: {long}")


def test_an_approval_names_the_file_that_would_change_after_the_shell_moved(ui, model, files):
    files({"README.md": "top\n", "docs/index.md": ""})
    model.script(write("README.md"), says("Finished."))
    ui.send("!cd docs")
    ui.idle("| in docs |")
    ui.send("go")
    ui.see("Allow this edit")
    assert "Write docs/README.md  +1 -0" in ui.screen
