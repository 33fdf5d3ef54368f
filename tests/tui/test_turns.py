"""What a turn looks like, and the keys that steer it."""

import re
import sys
from threading import Event

from support.model import Reply, call, calls, calls_many, chunk, ending, fails, says
from support.terminal import FRAME_END, FRAME_START


def test_a_reply_is_readable_as_it_streams_and_the_box_still_takes_keys(ui, model):
    go_on, answer = Event(), Event()
    parts = [chunk(content="# Title\n\nSome **bold wo"), go_on, chunk(content="rds**.")]
    model.script(Reply([chunk(reasoning_content="secret musing"), answer, *parts, *ending()]))
    ui.send("go")
    ui.see("✻ Reasoning")
    answer.set()
    ui.see("~ reasoned for", "Title", "Some bold wo", "✻ Writing")
    ui.type("next")
    ui.see_draft("next")
    go_on.set()
    ui.idle("Some bold words.")
    assert not re.search(r"\*\*|# |secret musing", ui.everything)
    ui.press("ctrl+o")
    ui.see("secret musing", "Transcript")


def test_a_reply_taller_than_the_screen_is_printed_once_and_never_repainted(ui, model):
    held = Event()
    lines = [f"row {n:03}\n" for n in range(200)]
    model.script(says("```python\n", *lines[:100], held, *lines[100:], "```\nEnd."))
    ui.send("go")
    ui.see("row 099")
    held.set()
    ui.idle("End.")
    assert re.findall(r"^row \d+\n", ui.everything, re.M) == lines
    assert ui.everything.startswith("Wave ")
    assert ui.everything.count("| context") == 1
    assert ui.output.count(b"row") <= 202
    assert not re.search(rb"\x1b\[[23]J", ui.output)
    assert ui.output.count(FRAME_START) == ui.output.count(FRAME_END)


def test_calls_collapse_but_failures_and_edits_stay(project, bypassing, model):
    (project / "cart.py").write_text("quiet = 1\nold = 2\n")
    model.script(
        calls("Read", file_path=str(project / "cart.py")),
        calls("Bash", command="seq 100 104"),
        calls("Bash", command="seq 1 20; exit 3"),
        calls("Edit", file_path="cart.py", old_string="old", new_string="new"),
        calls("Write", file_path="big.txt", content="".join(f"item {n}\n" for n in range(30))),
        says("Finished."),
    )
    ui = bypassing
    ui.send("go")
    ui.idle("Finished.")
    shown = ui.everything
    assert re.search(r"^\+ Read  cart.py +2 lines", shown, re.M)
    assert re.search(r"\+ Bash  seq 100 104.*\n  \| 102\n  \| 103\n  \| 104\nx Bash", shown)
    assert re.search(r"^x Bash  seq 1 20; exit 3 +exit 3", shown, re.M)
    assert "  | (15 lines above, Ctrl+O)\n  | 16\n  | 17\n  | 18\n  | 19\n  | 20\n" in shown
    assert "  2 - old = 2\n  2 + new = 2" in shown
    assert "item 11\n  (18 more lines, Ctrl+O)" in shown

    before = ui.screen
    ui.press("ctrl+o")
    ui.see("Transcript", "item 29")
    ui.press("home")
    ui.see("> go", "quiet = 1", "| 101")
    assert "{" not in ui.screen
    ui.press("pagedown")
    ui.see_no("> go")
    ui.press("ctrl+o")
    ui.until(lambda: ui.screen == before, "the screen as it was")


def test_escape_keeps_partial_text_and_returns_the_queue(ui, model):
    model.script(says("Half an ans", Event()))
    ui.send("go")
    ui.see("Half an ans")
    ui.send("first extra")
    ui.see("next: first extra", "(Up edits)")
    ui.press("up")
    ui.see_draft("first extra")
    ui.see_no("next:")
    ui.send(", amended")
    ui.paste("z" * 900)
    ui.press("enter")
    ui.see("next: first extra, amended", "next: [LongText#1]")
    ui.type("typing")
    ui.press("esc")
    ui.idle("Half an ans\n\nStopped")
    ui.see_draft("first extra, amended\n[LongText#1]\ntyping")
    model.script(says("Again."))
    ui.press("enter")
    ui.idle("Again.")
    assert model.requests[1].last.endswith(f"{'z' * 900}\ntyping")


def test_a_queued_message_joins_at_the_next_step(ui, model):
    held = Event()
    model.script(Reply([held, *calls("Glob", pattern="*").pieces]), says("Both done."))
    ui.send("go")
    ui.see("✻ Waiting")
    ui.send("also this")
    ui.see("next: also this")
    held.set()
    ui.idle("> also this", "Both done.")
    assert "also this" in model.requests[1].text


def test_a_running_command_shows_its_tail_and_moves_to_the_background(project, bypassing, model):
    ui = bypassing
    ui.press("ctrl+b")
    ui.see("No command or subagent is running")
    script = "seq 1 9; until [ -e more ]; do sleep 0.05; done; echo later-$((40+2)); sleep 100"
    model.script(calls("Bash", command=script), says("Moved on."))
    ui.send("go")
    ui.see("* Bash", "  | 7\n  | 8\n  | 9", "Ctrl+B backgrounds")
    assert "| 6" not in ui.screen
    ui.press("ctrl+b")
    ui.idle("Moved on.", "| 1 job")

    ui.send("/tasks")
    ui.see("Background jobs", "running")
    ui.press("enter")
    ui.see("Stop it", "Esc goes back")
    (project / "more").touch()
    ui.see("later-42")
    ui.press("enter")
    ui.see("killed")
    ui.press("esc")
    ui.see("Background jobs", "killed")
    ui.press("esc")
    ui.idle()
    assert "1 job" not in ui.screen


def test_a_stopped_command_is_no_error_and_keeps_its_last_lines(bypassing, model):
    model.script(calls("Bash", command="seq 1 9; sleep 100"))
    bypassing.send("go")
    bypassing.see("| 9")
    bypassing.press("esc")
    bypassing.idle(re.compile(r"^- Bash .* stopped\n  \| 7\n  \| 8\n  \| 9\n\nStopped", re.M))


def test_shell_commands_show_all_their_output_and_can_be_stopped(ui, model):
    ui.send("!seq 1 60; exit 2")
    ui.idle("| 60")
    assert "> !seq 1 60; exit 2\n  | [exit code: 2]\n  | 1\n  | 2\n" in ui.everything
    ui.send("!echo begun; sleep 100")
    ui.see("| begun", "✻ Running")
    ui.press("ctrl+c")
    ui.idle("[stopped]")
    assert not model.requests


def test_markup_and_escape_codes_are_inert(bypassing, model):
    codes = r"printf '[/x] \033[31mred\033[0m \033[2J\033]0;owned\007\033[?1049h\n'; exit 1"
    model.script(
        calls("Bash", command=codes),
        says("[bold]plain[/bold] \x1b[1Aup \x1b]52;c;eA==\x07 &#27;[2J <b>tag</b> \u202eend"),
    )
    ui = bypassing
    ui.send("go")
    ui.idle("| [/x] red", "[bold]plain[/bold] ^[[1Aup", "<b>tag</b> <202E>end")
    assert not re.search(rb"\x1b\](?!2;)|\x1b\[2J|\x1b\[\?1049", ui.output)


def test_retries_are_counted_down_and_failures_named(ui, model):
    model.script(fails(429, "Slow down.", {"Retry-After": "50"}))
    ui.send("go")
    ui.see(re.compile(r"✻ retry \d in \d+s"), "Slow down.")
    ui.press("ctrl+c")
    ui.idle("Stopped")
    assert not re.search("^x ", ui.screen, re.M)


def test_a_broken_reply_is_marked_and_an_error_is_shown(ui, model):
    model.script(Reply([chunk(content="First try")]), fails(400, "No such model."))
    ui.send("go")
    ui.idle("First try", "! The reply above broke off", re.compile("^x .*No such model", re.M))


def test_the_task_list_shows_while_there_is_work_and_ctrl_t_toggles_it(ui, model):
    ui.press("ctrl+t")
    ui.see("The task list is empty")
    model.script(
        calls_many(*(call("TaskCreate", subject=s, description=s) for s in ("Design", "Build"))),
        calls("TaskUpdate", taskId="1", status="completed"),
        says("Paused."),
    )
    ui.send("go")
    ui.idle("Paused.", "Tasks: 1 of 2 done", "[x] Design", "[ ] Build")
    ui.press("ctrl+t")
    ui.see_no("Tasks:")
    ui.press("ctrl+t")
    ui.see("[ ] Build")


def test_the_end_of_a_long_turn_rings_and_notifies(start, model):
    model.script(says("Quick."), says("Slow."))
    code = (
        "from wave_code.cli.main import main; from wave_code.tui import feed;"
        "feed.LONG_TURN = {}; main()"
    )
    quick = start("go", program=(sys.executable, "-c", code.format(1000)))
    quick.idle("Quick.")
    assert b"\a" not in quick.output
    slow = start("go", program=(sys.executable, "-c", code.format(0)), TERM_PROGRAM="iTerm.app")
    slow.idle("Slow.")
    assert b"\x1b]9;Wave: finished\x1b\\\a" in slow.output


def test_leaving_names_the_jobs_that_it_stops(bypassing, model):
    model.script(calls("Bash", command="sleep 100", run_in_background=True), says("Begun."))
    bypassing.send("go")
    bypassing.idle("Begun.", "| 1 job")
    assert bypassing.emulator.title.startswith("idle")
    bypassing.press("ctrl+c")
    bypassing.see("again to exit, with 1 job running")
    bypassing.press("ctrl+c")
    assert bypassing.wait() == 0
    assert "Stopping the background job: sleep 100" in bypassing.screen


def test_a_call_that_is_being_written_is_named_and_counted(bypassing, model, project):
    def piece(arguments, **function):
        return chunk(tool_calls=[{"index": 0, "function": {"arguments": arguments, **function}}])

    first, second = Event(), Event()
    opening = piece('{"file_path":"a.txt","content":"', name="Write")
    pieces = [opening, first, piece("x" * 1000), second, piece('"}'), *ending("tool_calls")]
    model.script(Reply([chunk(reasoning_content="Hmm"), *pieces]), says(Event()))
    bypassing.send("go")
    bypassing.see("~ reasoned for", "✻ Preparing Write", "| 32 characters")
    first.set()
    bypassing.see("| 1,032 characters")
    second.set()
    bypassing.see("+ Write  a.txt", "✻ Waiting")


def test_the_expanded_transcript_follows_a_turn_unless_it_is_scrolled_up(bypassing, model, project):
    ui, thought, said = bypassing, Event(), Event()
    rows = "".join(f"row {n}\n" for n in range(60))
    command = "echo begun; until [ -e go ]; do sleep 0.02; done"
    asked = calls("Bash", command=command).pieces
    two = [{"label": "Yes"}, {"label": "No"}]
    model.script(
        Reply([chunk(reasoning_content="I wonder"), thought, chunk(content=rows), said, *asked]),
        calls("AskUserQuestion", questions=[{"question": "Go on?", "header": "", "options": two}]),
    )
    ui.send("go")
    ui.see("✻ Reasoning")
    ui.press("ctrl+o")
    ui.see("Transcript", "> go", "~ I wonder")
    thought.set()
    ui.see("row 59")
    said.set()
    ui.see("* Bash", "| begun")
    assert ui.screen.count("row 59") == 1
    ui.press("pageup")
    ui.see_no("row 59")
    place = ui.rows[:20]
    (project / "go").touch()
    ui.see("Waiting for your answer")
    assert ui.rows[:20] == place
    ui.press("end")
    ui.see("+ Bash")
    ui.press("home")
    ui.see("> go")
    ui.type("q")
    ui.see("Go on?", "Enter chooses")
    assert ui.everything.count("row 59") == 1


def test_an_edit_is_named_from_the_session_folder_after_the_shell_moved(bypassing, model, files):
    files({"README.md": "top\n", "docs/index.md": ""})
    edit = calls("Write", file_path="README.md", content="inner\n")
    model.script(calls("Bash", command="cd docs"), edit, says("Done."))
    bypassing.send("go")
    bypassing.idle("Done.")
    assert "+ Write  docs/README.md" in bypassing.screen


def test_a_shell_command_in_the_background_is_named_as_it_was_typed(ui):
    ui.send("!echo be''gun; sleep 600")
    ui.see("| begun")
    ui.press("ctrl+b")
    ui.idle("| 1 job")
    ui.send("/exit")
    ui.see("To continue")
    assert "Stopping the background job: echo be''gun; sleep 600\n" in ui.screen
