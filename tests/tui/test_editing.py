"""Keys, the editor, the file index and the clipboard's seams, without a process."""

import base64

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prompt_toolkit.input.vt100_parser import Vt100Parser

from wave_code.protocol.messages import Image, UserMessage
from wave_code.protocol.views import Menu, Row, Suggestion
from wave_code.system.clipboard import clipboards
from wave_code.tui.dialogs.choice import Choice, Choose
from wave_code.tui.dialogs.menu import MenuDialog
from wave_code.tui.dialogs.pager import Pager
from wave_code.tui.draft import Draft
from wave_code.tui.file_index import FileIndex, index_files
from wave_code.tui.keys import Key, decode
from wave_code.tui.styled_text import CURSOR, PLAIN, plain, width_of
from wave_code.tui.suggestions import Completion

NAMES = [
    "left",
    "right",
    "home",
    "end",
    "alt-b",
    "alt-f",
    "backspace",
    "delete",
    "c-u",
    "c-k",
    "c-w",
    "c-y",
    "c-_",
    "c-j",
    "alt-d",
]
keys = st.one_of(
    st.sampled_from([Key(name) for name in NAMES]),
    st.builds(Key, st.just("text"), st.sampled_from("a 中\u0301😀")),
    st.builds(
        Key, st.just("paste"), st.sampled_from(["one two\n\tthree\x1b", "x" * 900, "w " * 30])
    ),
)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("\x1b", ["escape"]),
        ("\x1b\x1b", ["escape", "escape"]),
        ("\x1bx", ["escape", "x"]),
        ("\x1bb\x1b\x7f\x1b\r", ["alt-b", "alt-backspace", "alt-enter"]),
        ("\x1b[13;2u\x1b[27;2;13~", ["c-j", "c-j"]),
        ("\x1b[I\x1b[?62;4ca", ["a"]),  # reports from the terminal are not Esc
        ("\x1b[200~a\r\nb\x03\x1b[201~\r", ["a\nb\x03", "enter"]),
    ],
)
def test_keys_are_told_apart(data, expected):
    presses = []
    Vt100Parser(presses.append).feed_and_flush(data)
    assert [key.text or key.name for key in decode(presses)] == expected


@settings(max_examples=150)
@given(st.lists(keys | st.sampled_from([-1, 1]), max_size=25), st.integers(12, 40))
def test_the_cursor_is_always_in_view(presses, width):
    draft = Draft()
    for key in presses:
        (draft.move_row if key in (-1, 1) else draft.press)(key)
        rows = draft.render(width, 3, [(PLAIN, "> ")])
        assert len(rows) <= 3
        assert sum(row.count(CURSOR) for row in rows) == 1
        assert all(width_of(row) < width for row in rows)


def test_backspace_takes_a_whole_character_as_a_reader_sees_it():
    draft = Draft()
    draft.insert("a👨\u200d👩\u200d👧e\u0301")
    draft.press(Key("backspace"))
    draft.press(Key("backspace"))
    assert draft.text == "a"


def test_up_moves_through_a_wrapped_line_before_it_leaves_it():
    draft = Draft()
    draft.insert("aaaa bbbb cccc")
    draft.render(11, 5)
    assert draft.move_row(-1)
    assert draft.cursor == 4
    assert not draft.move_row(-1)


def test_a_message_from_elsewhere_comes_back_with_its_text_and_images():
    draft, image = Draft(), Image("image/png", "eA==")
    draft.put_back(UserMessage("see all this", (image,), display="see [LongText#4]"))
    assert draft.text == "see all this [Image #1]"
    assert draft.message().images == (image,)


def test_a_placeholder_is_not_taken_for_another_paste_of_the_same_number():
    draft = Draft()
    draft.attach("mine")
    draft.put_back(UserMessage("see theirs", display="see [LongText#1]"))
    assert draft.message().text == "see theirs"


@given(st.integers(8, 30), st.integers(30, 100), st.integers(0, 50), st.integers(0, 4))
def test_a_dialog_fits_and_shows_its_title_and_selection(height, width, lines, moves):
    choices = [Choice(f"choice {n}", n, "detail " * 12) for n in range(5)]
    dialog = Choose([(PLAIN, "Title")], lambda _: [[(PLAIN, "body")]] * lines, choices)
    for _ in range(moves):
        dialog.press(Key("down"))
    rows = list(map(plain, dialog.render(width, height)))
    assert len(rows) <= height
    assert "Title" in rows[0]
    assert f"> {moves + 1} choice {moves}" in rows
    assert rows.count("body") == lines or any("more line" in row for row in rows)


def test_names_rank_above_paths_and_prefixes_above_resemblances():
    index = FileIndex(["cart/x.py", "a/chart.py", "deep/er/Cart.py", "my_cart.py", "other.py"])
    assert index.find("cart") == ["deep/er/Cart.py", "my_cart.py", "cart/x.py", "a/chart.py"]
    assert FileIndex([]).find("a") == []


async def test_the_index_has_hidden_files_and_folders_but_not_what_git_ignores(git, project, env):
    for name in ("src/深/a.py", ".github/ci.yml", "build/out.o", ".wave/worktrees/w/a.py"):
        (project / name).parent.mkdir(parents=True)
        (project / name).touch()
    (project / ".gitignore").write_text("build/\n")
    index = await index_files(project, env)
    assert index.find("") == ["src/", ".github/", ".gitignore"]
    assert index.find("src/") == ["src/深/", "src/深/a.py"]
    assert index.find("a.py") == ["src/深/a.py"]
    git("add", "--force", "build/out.o")
    assert (await index_files(project, env)).find("out.o") == ["build/out.o"]


@pytest.mark.parametrize(
    ("platform", "variables", "program", "printed"),
    [
        ("darwin", {}, "osascript", "«data PNGf89504E47»\n".encode()),
        ("win32", {}, "powershell.exe", base64.b64encode(b"\x89PNG") + b"\r\n"),
        ("linux", {"WSL_DISTRO_NAME": "Debian"}, "powershell.exe", base64.b64encode(b"\x89PNG")),
        ("linux", {"WAYLAND_DISPLAY": "w", "DISPLAY": ":0"}, "wl-paste", b"\x89PNG"),
    ],
)
def test_each_system_has_its_clipboard(platform, variables, program, printed):
    clipboard = clipboards(variables, platform)[0]
    assert (clipboard.get_image[0], clipboard.to_png(printed)) == (program, b"\x89PNG")


def test_a_transcript_that_is_scrolled_up_stays_put_as_it_grows():
    def blocks(*names):
        return [("text", lambda width, name=name: [[(PLAIN, name)]]) for name in names]

    def shown():
        return [text for row in pager.render(40, 7)[:-1] if (text := plain(row))]

    pager = Pager(lambda: False)
    pager.update(blocks(*"abcde"), blocks("…"))
    assert shown() == ["d", "e", "…"]
    for key in ("up", "up", "c-u", "c-d"):
        pager.press(Key(key))
    pager.update(blocks(*"abcdefg"), [])
    assert shown() == ["c", "d", "e"]
    pager.press(Key("pagedown"))
    pager.update(blocks(*"abcdefgh"), [])
    assert shown() == ["f", "g", "h"]
    pager.update(blocks(*"ab"), [])
    assert shown() == ["a", "b"]


def test_a_menu_cuts_no_label_that_there_is_room_for():
    label = "Install for everyone on this project"
    menu = MenuDialog(Menu("Plugin", (Row("For you", "user scope"), Row(label, "project scope"))))
    assert f"  {label}  project scope" in map(plain, menu.render(60, 20))


@pytest.mark.parametrize(
    ("press", "text", "cursor"),
    [
        ("c-left", "one two three", 4),
        ("alt-left", "one two three", 4),
        ("alt-f", "one two three", 7),
        ("c-right", "one two three", 7),
        ("c-f", "one two three", 6),
        ("alt-d", "one t three", 5),
        ("alt-backspace", "one wo three", 4),
        ("c-d", "one to three", 5),
        ("alt-enter", "one t\nwo three", 6),
    ],
)
def test_the_less_usual_editing_keys(press, text, cursor):
    draft = Draft()
    draft.set("wo three")
    draft.replace(0, 0, "one t")
    assert draft.press(Key(press))
    assert (draft.text, draft.cursor) == (text, cursor)


def test_descriptions_line_up_in_a_narrow_list(tmp_path):
    draft = Draft()
    completion = Completion(draft, tmp_path, lambda trigger: None)
    completion.agents = [Suggestion(name, "About") for name in ("general-purpose", "Plan")]
    draft.set("@agent-")
    completion.follow()
    first, second, _ = map(plain, completion.render(60, 20))
    assert first.index("About") == second.index("About")
