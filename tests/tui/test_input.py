"""The input box, in the real program."""

import base64
import json
import stat
import sys

import pytest

from support.model import says

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
LOG = "\n".join(f"line {n}" for n in range(120))


@pytest.fixture(autouse=True)
def replies(model):
    model.otherwise = lambda request: says(f"Reply {len(model.requests)}.")


def prompts(request):
    return [m["content"] for m in request.messages if m["role"] == "user"]


def test_line_editing_keys(ui, model):
    ui.type("two three four")
    for keys, typed, draft in [
        (["ctrl+a"], "one ", "one two three four"),
        (["ctrl+e", "ctrl+w"], "4", "one two three 4"),
        (["alt+b", "alt+b", "ctrl+k"], "3", "one two 3"),
        (["ctrl+y"], "", "one two 3three 4"),
        (["ctrl+_"], "", "one two 3"),
        (["left", "ctrl+u", "end", "backspace"], "abc", "abc"),
        (["home", "delete", "right"], "-", "b-c"),
        (["end", "ctrl+j"], "second", "b-c\nsecond"),
        (["up"], "!", "b-c!\nsecond"),
    ]:
        ui.press(*keys)
        ui.type(typed)
        ui.see_draft(draft)
    ui.press("enter")
    ui.idle("Reply 1.")
    assert "b-c!\nsecond" in prompts(model.requests[0])


def test_keys_typed_during_start_up_are_kept_in_order(start, model):
    ui = start()
    ui.see("Ctrl+J new line")
    ui.type("firsx\x7ft\rsecond")
    ui.idle("Reply 1.")
    assert "first" in prompts(model.requests[0])
    assert ui.draft == "second"


def test_a_prompt_on_the_command_line_is_sent(start, model):
    start("fix", "it").idle("> fix it", "Reply 1.")


def test_the_real_cursor_counts_two_cells_for_chinese(ui):
    ui.paste("中国")  # as an input method commits it
    ui.see_draft("中国")
    assert ui.cursor == (6, 4)
    ui.press("left")
    ui.until(lambda: ui.cursor == (4, 4))
    ui.press("end")
    ui.type("字" * 50)
    ui.until(lambda: ui.cursor == (10, 5))


def test_history_is_browsed_searched_and_kept_for_next_time(ui, start, home):
    for number, text in enumerate(["alpha one", "/status", "beta two"]):
        ui.send(text)
        ui.idle(["Reply 1.", "Credential", "Reply 2."][number])
    ui.type("unsent")
    for key, draft in [
        *[("up", "beta two"), ("up", "/status"), ("up", "alpha one")],
        *[("down", "/status"), ("down", "beta two"), ("down", "unsent")],
    ]:
        ui.press(key)
        ui.see_draft(draft)

    later = start()
    later.idle()
    later.press("ctrl+r")
    later.type("zzz")
    later.see("Nothing matches")
    later.press("ctrl+u")
    later.type("ONE alp")
    later.see("1/1")
    later.press("enter")
    later.see_draft("alpha one")
    assert stat.S_IMODE((home / ".wave/history.jsonl").stat().st_mode) == 0o600


def test_history_of_the_node_version_is_read_past_damaged_lines(start, home, model):
    (home / ".wave").mkdir()
    past = {"prompt": "see [LongText#7]", "timestamp": 1, "longTextMap": {"[LongText#7]": LOG}}
    (home / ".wave/history.jsonl").write_text(json.dumps(past) + '\n{"prompt": "cut of')
    ui = start()
    ui.idle()
    ui.press("up")
    ui.see_draft("see [LongText#1]")
    ui.press("enter")
    ui.idle("Reply 1.")
    assert f"see {LOG}" in prompts(model.requests[0])
    last = (home / ".wave/history.jsonl").read_text().splitlines()[-1]
    assert json.loads(last)["longTextMap"] == {"[LongText#1]": LOG}


def test_escape_twice_and_ctrl_c_clear_the_draft_into_history(ui):
    ui.type("a thought")
    ui.press("esc")
    ui.see("Press Esc again")
    assert ui.draft == "a thought"
    ui.press("left", "esc", "esc")  # together, since the first press counts for only 3 seconds
    ui.see_draft("")
    ui.type("another")
    ui.press("ctrl+c")
    ui.see("Up brings it back")
    ui.press("up", "up")
    ui.see_draft("a thought")


def test_a_long_paste_is_folded_on_the_screen_and_whole_for_the_model(ui, model):
    ui.paste("short\r\npaste ")
    ui.paste(LOG.replace("\n", "\r"))
    ui.see("#1: 120 lines")
    assert ui.draft == "short\npaste [LongText#1]"
    ui.press("backspace")
    ui.see_draft("short\npaste")
    ui.paste("x" * 900)
    ui.type("y")
    ui.press("left", "backspace")  # no space follows, so it is ordinary text
    ui.see_draft("short\npaste [LongText#2y")
    ui.press("ctrl+e", "ctrl+w")
    ui.paste(LOG)
    ui.press("enter")
    ui.idle("Reply 1.", "paste [LongText#")
    assert "line 50" not in ui.everything
    assert f"short\npaste {LOG}" in prompts(model.requests[0])
    ui.press("ctrl+o")
    ui.see("line 119")


def test_images_come_from_the_clipboard_and_from_dropped_paths(start, model, program, tmp_path):
    (picture := tmp_path / "my shot.png").write_bytes(PNG + b"dropped")
    program("xclip", f"cat {tmp_path}/clipboard")
    ui = start(DISPLAY=":unused")
    ui.idle()
    ui.press("ctrl+v")
    ui.see("The clipboard holds no image.")
    (tmp_path / "clipboard").write_bytes(PNG)
    ui.press("ctrl+v")
    ui.see_draft("[Image #1]")
    ui.press("backspace")
    ui.see_draft("")
    ui.paste(str(picture).replace(" ", "\\ ") + " ")
    ui.type(" what is this?")
    ui.see_draft("[Image #2] what is this?")
    ui.press("enter")
    ui.idle("Reply 1.")
    sent = model.requests[0].raw.decode()
    assert sent.count("data:image/png") == 1
    assert base64.b64encode(picture.read_bytes()).decode() in sent
    ui.press("alt+v", "enter")
    ui.idle("Reply 2.")
    assert model.requests[1].raw.count(b"data:image/png") == 2


def test_ctrl_g_edits_the_draft_in_the_editor(start, program, tmp_path):
    program(
        "my-editor",
        f'stty -a > {tmp_path}/modes; echo ", edited" >> "$2"; exit $(cat {tmp_path}/code)',
    )
    (tmp_path / "code").write_text("0")
    ui = start(EDITOR="my-editor --wait")
    ui.idle()
    ui.type("begun")
    ui.press("ctrl+g")
    ui.see_draft("begun, edited")
    assert "-icanon" not in (tmp_path / "modes").read_text()
    (tmp_path / "code").write_text("3")
    ui.press("ctrl+g")
    ui.see("exited with 3")
    assert ui.draft == "begun, edited"


def test_the_slash_list_narrows_completes_and_runs(ui):
    ui.type("/")
    ui.see("> /help", "1/")
    ui.press("down")
    ui.see("2/")
    ui.type("rsm")
    ui.see("> /resume")
    ui.press("ctrl+u")
    ui.type("/zzz")
    ui.see("No command matches")
    ui.press("enter")
    ui.see("Unknown command /zzz")
    ui.type("/renam")
    ui.see("Name this conversation")
    ui.press("enter")  # it needs a title, so it only completes
    ui.see_draft("/rename <title>")
    ui.press("ctrl+u")
    ui.type("/stat")
    ui.see("> /status")
    ui.press("esc")
    ui.see_no("Tab completes")
    ui.press("ctrl+u")
    ui.type("/conte")
    ui.see("> /context")
    ui.press("enter")
    ui.see("Cache hit rate", "Free")


def test_mentions_find_files_folders_and_subagents(git, project, ui, model):
    (project / "src").mkdir()
    (project / "src/checkout_service.py").write_text("PRICE = 845\n")
    (project / "my notes.txt").write_text("remember the milk\n")
    (project / ".gitignore").write_text("*.log\n")
    (project / "noise.log").touch()
    ui.type("@")
    ui.see("src/", "my notes.txt", "agent-Explore")
    assert "noise.log" not in ui.screen
    assert ".git/" not in ui.screen
    ui.type("chksvc")
    ui.see("> src/checkout_service.py", "1/1")
    ui.press("tab")
    ui.type("看@notes")
    ui.see("> my notes.txt")
    ui.press("enter")
    ui.type("@explo")
    ui.see("> agent-Explore")
    ui.press("enter")
    ui.type("me@example.invalid")
    ui.see_draft('@src/checkout_service.py 看 @"my notes.txt" @agent-Explore me@example.invalid')
    assert "Esc closes" not in ui.screen
    ui.press("enter")
    ui.idle("Reply 1.")
    assert "PRICE = 845" in model.requests[0].text
    assert "remember the milk" in model.requests[0].text
    ui.type("@../pro")
    ui.see("> ../project/")


def test_shift_tab_offers_bypass_only_if_it_started_so(ui, bypassing):
    for mode in ("acceptEdits", "plan", "default"):
        ui.press("shift+tab")
        ui.see(f"{mode} | scripted")
    assert bypassing.emulator.buffer[6][0].fg == "red"
    bypassing.press("shift+tab")
    bypassing.see("default | scripted")
    bypassing.press(*["shift+tab"] * 3)
    bypassing.see("bypassPermissions | scripted")


def test_the_key_is_kept_out_of_the_history(ui, env, home):
    ui.send(f"is {env['WAVE_API_KEY']} right?")
    ui.idle("Reply 1.")
    history = (home / ".wave/history.jsonl").read_text()
    assert "right?" in history
    assert env["WAVE_API_KEY"] not in history


def test_an_old_prompt_does_not_pick_up_a_new_image_of_the_same_number(ui, home, tmp_path):
    (home / ".wave").mkdir(exist_ok=True)
    (home / ".wave/history.jsonl").write_text('{"prompt": "old [Image #1]"}\n')
    (picture := tmp_path / "new.png").write_bytes(PNG)
    ui.paste(picture)
    ui.see_draft("[Image #1]")
    ui.press("ctrl+c")
    ui.see_draft("")
    ui.press("up")
    ui.see_draft("[Image #1]")
    ui.press("up")
    ui.see_draft("old [image not kept]")


def test_a_path_is_completed_before_the_whole_tree_is_listed(start, project):
    (project / "shop/deep").mkdir(parents=True)
    (project / "shop/deep/checkout_service.py").touch()
    endless = """
from wave_code.cli.main import main
import asyncio
from wave_code.tui import composer
composer.index_files = lambda root, env: asyncio.Future()
main()
"""
    ui = start(program=(sys.executable, "-c", endless))
    ui.idle()
    ui.type("@shop/deep/ch")
    ui.see("> shop/deep/checkout_service.py", "1/1 so far")
    ui.press("enter")
    ui.see_draft("@shop/deep/checkout_service.py")
    ui.press("ctrl+c", "ctrl+d", "ctrl+d")
    assert ui.wait() == 0


def test_undo_gives_back_the_image_of_a_prompt_from_an_earlier_run(ui, start, model, tmp_path):
    (picture := tmp_path / "shot.png").write_bytes(PNG)
    (other := tmp_path / "other.png").write_bytes(PNG + b"other")
    ui.paste(picture)
    ui.send(" 这是什么")
    ui.idle("Reply 1.")
    ui.send("/exit")
    ui.see("To continue")
    ui.process.wait()
    ui = start("-c")
    ui.idle("Reply 1.")
    ui.paste(other)
    ui.see_draft("[Image #1]")
    ui.press("ctrl+c")
    ui.send("/undo")
    ui.see_draft("[Image #2] 这是什么")
    ui.press("enter")
    ui.idle("Reply 2.")
    sent = model.requests[1].raw
    assert sent.count(b"data:image/png") == 1
    assert base64.b64encode(PNG) + b'"' in sent


def test_undo_leaves_the_words_around_a_long_paste_open_to_editing(ui, model):
    ui.type("看这个 ")
    ui.paste(LOG)
    ui.press("enter")
    ui.idle("Reply 1.")
    ui.send("/undo")
    ui.see_draft("看这个 [LongText#1]")
    ui.press("enter")
    ui.idle("Reply 2.")
    assert model.requests[1].last == f"看这个 {LOG}"
