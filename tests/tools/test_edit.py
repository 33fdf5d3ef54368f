import json
import os
import resource
import subprocess
import sys

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from support.model import call, calls, calls_many, says
from wave_code.protocol.errors import ToolError
from wave_code.protocol.messages import ToolCall
from wave_code.tools.document import Document
from wave_code.tools.edit import find_places

CHINESE = "# 计算两个数的和，并返回结果\nx = 1\n"
CODE = "def a():\n    return 1\n\n\ndef b():\n    return 2\n\n\ndef c():\n    return 3\n"


@pytest.fixture
def opened(box, project):
    async def make(data, name="f"):
        (project / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        await box("Read", file_path=name)
        return project / name

    return make


def edit(old, new, **more):
    return {"file_path": "f", "old_string": old, "new_string": new, **more}


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "a\nb", "a\nc", b"a\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "a\r\nx\r\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "a\nB\nB\nc", b"a\r\nB\nB\nc\r\n"),
        (b"a\r\nb\r\nc\r\n", "b\n", "", b"a\r\nc\r\n"),
        (b"\xef\xbb\xbf\tone\ttwo", "one", "1", b"\xef\xbb\xbf\t1\ttwo"),
        (b"x\n", "x", "$$ \\1 \\n “a” \\g<0>", "$$ \\1 \\n “a” \\g<0>\n".encode()),
        (b"a \x99 b\nc\n", "a \ufffd b\nc", "a \ufffd b\nd", b"a \x99 b\nd\n"),
        (b"", "", "new\n", b"new\n"),
    ],
)
async def test_an_edit_changes_only_the_bytes_it_names(box, opened, before, old, new, after):
    path = await opened(before)
    if "\ufffd" in old:  # a lone byte may be taken for a letter of some 8-bit encoding
        shown = Document(before, "f").view[2]
        old, new = old.replace("\ufffd", shown), new.replace("\ufffd", shown)
    await box("Edit", **edit(old, new))
    assert path.read_bytes() == after


@pytest.mark.parametrize(
    ("encoding", "start", "end"),
    [
        ("gbk", b"", b""),
        ("gbk", b"", b"\x99\n"),
        ("utf-8", b"", b"\x99\n"),
        ("utf-16-le", b"\xff\xfe", b""),
        ("utf-16-be", b"\xfe\xff", b""),
    ],
)
async def test_a_file_keeps_its_encoding(box, opened, encoding, start, end):
    path = await opened(start + CHINESE.encode(encoding) + end)
    await box("Edit", **edit("x = 1", "x = '中'"))
    assert path.read_bytes() == start + CHINESE.replace("1", "'中'").encode(encoding) + end


@pytest.mark.parametrize(
    ("name", "start", "encoding"),
    [
        ("a.py", "#!/usr/bin/python\r\n# -*- coding: gbk -*-\r\n", "gbk"),
        ("pom.xml", '<?xml version="1.0" encoding="ISO-8859-1"?>\n', "latin-1"),
        ("a.HTM", '<html>\n<META content="text/html; charset=gb2312">\n', "gbk"),
        ("a.css", '@charset "GBK";\n', "gbk"),
        ("a.xml", '<?xml version="1.0" encoding="utf-16"?>\n', "utf-8"),
        ("a.py", "# coding: no-such-thing\n", "utf-8"),
        ("a.py", "# coding: gbk\n# 已经是 UTF-8\n", "utf-8"),
        ("a.md", '# Encoding: gbk\n<meta charset="gbk">\n', "utf-8"),
    ],
)
async def test_an_ascii_file_gets_the_encoding_that_it_declares(box, opened, name, start, encoding):
    path = await opened(start + "# TODO", name)
    await box("Edit", file_path=name, old_string="TODO", new_string="café")
    assert path.read_bytes() == f"{start}# café".encode(encoding)


@pytest.mark.parametrize("word", ["模式", "系统状态", "目录"])
async def test_declared_gbk_that_is_also_utf_8_does_not_become_a_mixture(box, opened, word):
    data = f"# coding: gbk\nx = 1  # {word}\n".encode("gbk")
    path = await opened(data, "a.py")
    error = await box.error("Edit", file_path="a.py", old_string="1", new_string="'中文'")
    assert "utf-8 or gbk" in error
    await box("Edit", file_path="a.py", old_string="1", new_string="2")
    assert path.read_bytes() == data.replace(b"1", b"2")


async def test_a_declaration_counts_as_it_is_after_the_change(box, opened):
    path = await opened("# coding: gbk\n", "a.py")
    error = await box.error("Write", file_path="a.py", content="# coding: gbk\n# 🙂\n")
    assert "gbk, which has no '🙂'" in error
    await box("Write", file_path="a.py", content="# coding: utf-8\n# 🙂\n")
    assert path.read_bytes() == "# coding: utf-8\n# 🙂\n".encode()


async def test_what_the_encoding_cannot_hold_is_refused(box, opened):
    path = await opened(CHINESE.encode("gbk"))
    assert "gbk, which has no '🙂'" in await box.error("Edit", **edit("1", "🙂"))
    assert "half a character" in await box.error("Edit", **edit("1", "\udc80"))
    assert path.read_bytes() == CHINESE.encode("gbk")


async def test_a_stray_byte_is_not_replaced_by_its_stand_in(box, opened):
    await opened(b"\x99\n" + CHINESE.encode() + b"\x99\n")
    content = "top\n\ufffd\n" + CHINESE + "\ufffd\nend\n"
    assert "would overwrite them" in await box.error("Write", file_path="f", content=content)


LETTERS = st.text("ab \t中\n", max_size=12)


@settings(max_examples=400)
@given(LETTERS, LETTERS, LETTERS, LETTERS, st.booleans(), st.data())
def test_an_edit_is_a_replacement_in_the_file_s_own_form(head, old, tail, new, every, data):
    assume(old and old != new)
    ending = data.draw(st.sampled_from(["\n", "\r\n"]))
    bom, encoding = data.draw(
        st.sampled_from([("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-be")])
    )
    text = f"first\n{head}{old}{tail}"

    def saved(text):
        return (bom + text.replace("\n", ending)).encode(encoding)

    document = Document(saved(text), "f")
    assert document.view == text
    if not every and text.find(old) != text.rfind(old):
        with pytest.raises(ToolError, match="more than once"):
            find_places(text, old, "f", every=False)
    else:
        places = find_places(text, old, "f", every=every)
        assert document.replace(places, old, new) == saved(text.replace(old, new))


MIXED = st.lists(st.sampled_from(["a", "中", "\n", "\r\n", "\r\r\n", "\rb"]), max_size=10).map(
    "".join
)


@given(MIXED, MIXED, MIXED)
def test_mixed_line_ends_around_an_edit_are_untouched(head, middle, tail):
    document = Document(f"{head}<{middle}>{tail}".encode(), "f")
    old = f"<{middle}>".replace("\r\n", "\n")
    edited = document.replace([document.view.index(old)], old, "new")
    assert edited == f"{head}new{tail}".encode()


@pytest.mark.parametrize("tool", ["Edit", "Write"])
async def test_mixed_line_ends_between_two_changes_are_untouched(box, opened, tool):
    path = await opened(b"a\r\nb\n\nc\r\n\r\nd\ne\r\n")
    new = "A\nb\n\nc\n\nx\nd\nE\n"
    if tool == "Edit":
        await box("Edit", **edit("a\nb\n\nc\n\nd\ne\n", new))
    else:
        await box("Write", file_path="f", content=new)
    assert path.read_bytes() == b"A\r\nb\n\nc\r\n\r\nx\nd\nE\r\n"


async def test_links_modes_and_attributes_survive(box, project):
    script = project / "script"
    script.write_text("one\n")
    script.chmod(0o755)
    os.setxattr(script, "user.note", b"kept")
    (project / "f").symlink_to("script")
    await box("Read", file_path="script")
    await box("Edit", **edit("one", "two"))
    assert (project / "f").is_symlink()
    assert (script.read_text(), script.stat().st_mode & 0o7777) == ("two\n", 0o755)
    assert os.getxattr(script, "user.note") == b"kept"

    (project / "twin").hardlink_to(script)
    await box("Edit", **edit("two\n", "3"))
    assert (project / "twin").read_text() == "3"
    assert sorted(os.listdir(project)) == ["f", "script", "twin"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
async def test_the_owner_survives(box, opened):
    path = await opened("one")
    os.chown(path, 1234, 4321)
    await box("Edit", **edit("one", "two"))
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 4321)


@pytest.mark.parametrize("linked", [False, True])
def test_a_failed_write_leaves_the_old_file_whole(project, linked):
    path = project / "f"
    path.write_text("precious")
    if linked:
        (project / "twin").hardlink_to(path)
    names = os.listdir(project)
    program = (
        "import pathlib; from wave_code.system.files import write_atomically;"
        "write_atomically(pathlib.Path('f'), b'x' * 100_000)"
    )
    done = subprocess.run(
        [sys.executable, "-B", "-c", program],
        cwd=project,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert b"File too large" in done.stderr
    assert (path.read_text(), os.listdir(project)) == ("precious", names)


def test_two_edits_in_one_reply_both_land_in_order(wave, model, project):
    (project / "f").write_text("one\n")
    edits = call("Edit", **edit("one", "two")), call("Edit", **edit("two", "two three"))
    model.script(calls("Read", file_path="f"), calls_many(*edits), says("Done."))
    assert wave("-p", "go", "--permission-mode", "acceptEdits").returncode == 0
    assert (project / "f").read_text() == "two three\n"


async def test_a_unique_match_needs_no_read(box, project):
    (project / "f").write_text("a\nb\nb\n")
    assert await box.text("Edit", **edit("a", "x")) == "Edited f: 1 replacement."
    assert "Read f before" in await box.error("Edit", **edit("b", "y", replace_all=True))
    assert "Read f before" in await box.error("Write", file_path="f", content="")

    await box("Read", file_path="f")
    (project / "f").write_text("x\nmine\n")
    assert "have changed since you read it" in await box.text("Edit", **edit("x", "y"))
    assert "Read f before" in await box.error("Write", file_path="f", content="y\n")
    assert (project / "f").read_text() == "y\nmine\n"


@pytest.mark.parametrize("old", ["KEY=hunter", "KEY=hunted"])
async def test_an_edit_tells_nothing_of_a_file_that_may_not_be_read(box, project, old):
    (project / "f").write_text("KEY=hunter2\n")
    box.policy = replace(box.policy, deny=("Read(f)",))
    assert await box.error("Edit", **edit(old, "x")) == "Read f before you change it."
    tool = box.tools["Edit"]
    with pytest.raises(ToolError, match=r"^Read f before you change it\.$"):
        await tool.preview(tool.parse(edit("KEY=hunted", "x")), box.workspace)


async def test_write_needs_every_line_seen(box, project):
    (project / "f").write_text("a\n" + "b" * 6000 + "\nc\nd\n")
    for window in ({"limit": 1}, {"offset": 3}, {}):
        await box("Read", file_path="f", **window)
        error = await box.error("Write", file_path="f", content="x")
        assert "not seen all of f" in error
        assert "from offset 2" in error
    await box("Read", file_path="f", offset=2, limit=1)
    await box("Edit", **edit("d", "e"))
    assert await box.text("Write", file_path="f", content="x") == "Wrote f: 1 line."


def test_a_hook_sees_a_synonym_under_the_parameter_s_own_name(box):
    arguments = {"path": "f", "old_str": "a", "newString": "b"}
    forwarded = box.tools["Edit"].forward(ToolCall("1", "Edit", json.dumps(arguments)))
    assert json.loads(forwarded.arguments) == edit("a", "b")
    assert box.tools["Edit"].label(arguments) == "f"


async def test_results_name_paths_from_the_root(box, project):
    (project / "src").mkdir()
    box.workspace.cwd = project / "src"
    assert await box.text("Write", file_path="t/a.ts", content="x") == "Created src/t/a.ts: 1 line."
    assert await box.text("Glob", pattern="*.ts") == "src/t/a.ts"
    assert await box.text("Glob", pattern="src/t/*.ts") == "src/t/a.ts"
    assert await box.text("Grep", pattern="x", glob="src/t/*.ts") == "src/t/a.ts"
    assert await box.text("Read", file_path="src/t/a.ts") == "1\tx"


@pytest.mark.parametrize(("umask", "modes"), [(0o077, [0o700, 0o600]), (0o002, [0o775, 0o664])])
async def test_new_files_take_the_session_s_umask(box, project, umask, modes):
    box.workspace.umask = umask
    await box("Write", file_path="a/b", content="x")
    assert [(project / name).stat().st_mode & 0o777 for name in ("a", "a/b")] == modes


@pytest.mark.parametrize(
    "text", ["# café\nx = 1\n", "name=José\nciudad=Málaga\nx = 1\n", "año\nx = 1"]
)
@pytest.mark.parametrize("word", ["útil", "señor", "très", "5 €"])
async def test_an_unsure_encoding_never_saves_wrong_bytes(box, opened, text, word):
    path = await opened(text.encode("cp1252"))
    try:
        await box("Edit", **edit("1", word))
    except ToolError as error:
        assert "too little text to tell" in str(error)
        assert path.read_bytes() == text.encode("cp1252")
        await box("Edit", **edit("1", "2"))
    else:
        assert path.read_bytes() == text.replace("1", word).encode("cp1252")


@pytest.mark.parametrize(
    ("name", "good", "bad", "place"),
    [
        ("a.py", "x = 1\ny = (2)\n", "x = 1\ny = (2\n", "never closed (at line 2, column 5)"),
        ("a.py", "def f():\n    return\n", "def f(): ...\nreturn\n", "line 2"),
        ("a.json", '{\n"a": 1}', '{\n"a": 1,,}', "line 2"),
        ("a.toml", "a = 1\nb = 2\n", "a = 1\na = 2\n", "line 2"),
        ("a.yml", "a: !Ref b\n---\nc: d\n", "a: b\n c: d\n", "line 2"),
    ],
)
async def test_a_change_that_breaks_the_syntax_says_so(box, project, name, good, bad, place):
    assert "\n" not in await box.text("Write", file_path=name, content=good)
    output = await box("Edit", file_path=name, old_string=good, new_string=bad)
    assert "[Saved, but it is not valid" in output.text
    assert place in output.text
    assert (project / name).read_text() == bad
    assert "not valid" in await box.text("Write", file_path=name, content=f"{bad}\n")
    assert "\n" not in await box.text("Write", file_path=name, content=good)


async def test_syntax_that_was_never_ours_to_judge_is_not_reported(box, project, recwarn):
    (project / "old.py").write_text("print 'a'\n")
    assert "\n" not in await box.text("Edit", file_path="old.py", old_string="'a", new_string="'b")
    for name, content in {
        "tsconfig.json": "// strict\n{}",
        "chart.yaml": "{{- if .Values.on }}\na: b\n{{- end }}\n",
        "escape.py": "x = '\\d' is 1",
        "deep.json": "[" * 100_000 + "]" * 100_000,
    }.items():
        assert "\n" not in await box.text("Write", file_path=name, content=content)
    assert not recwarn


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("Edit", edit("a", "x", replace_all=True)), ("Write", {"file_path": "f", "content": "x"})],
)
async def test_a_file_must_have_been_read_as_it_is_now(box, project, name, arguments):
    path = project / "f"
    path.write_text("a\na\nb\n")
    assert "Read f before" in await box.error(name, **arguments)

    await box("Read", file_path="f")
    times = path.stat()
    path.write_text("a\na\nc\n")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "has changed since" in await box.error(name, **arguments)
    assert path.read_text() == "a\na\nc\n"

    await box("Read", file_path="f")
    os.utime(path, (1, 1))
    await box(name, **arguments)
    assert path.read_text().startswith("x")


async def test_a_line_added_inside_the_block_is_never_matched_over(box, opened):
    path = await opened("a = 1\nmine = 0\nb = 2\n")
    assert "is not in f" in await box.error("Edit", **edit("a = 1\nb = 2", "c = 3"))
    assert "mine" in path.read_text()


async def test_a_miss_shows_the_nearest_text(box, opened):
    path = await opened(CODE)
    error = await box.error("Edit", **edit("def b():\n\treturn 2", "x"))
    assert error.endswith("whitespace only, from line 6:\n5\tdef b():\n6\t    return 2")
    assert "9\tdef c():" in await box.error("Edit", **edit("def c(x):", "x"))
    assert "Nothing in it is close" in await box.error("Edit", **edit("ZZZZZZ", "x"))
    assert "at lines 2, 6, 10." in await box.error("Edit", **edit("return", "yield"))
    assert "is empty" in await box.error("Edit", **edit("", "x"))
    assert "are the same" in await box.error("Edit", **edit("def a", "def a"))
    assert path.read_text() == CODE


async def test_a_miss_in_a_file_with_cr_line_ends_names_them(box, opened):
    await opened(b"a\rb\r")
    assert "CR alone" in await box.error("Edit", **edit("a\nb", "x"))


async def test_replace_all_counts_and_previews(box, opened):
    path = await opened(CODE)
    arguments = edit("return", "yield", replace_all=True)
    tool = box.tools["Edit"]
    preview = await tool.preview(tool.parse(arguments), box.workspace)
    assert path.read_text() == CODE
    output = await box("Edit", **arguments)
    assert (output.text, output.diff) == ("Edited f: 3 replacements.", preview)
    assert "-    return 2\n+    yield 2\n" in preview


async def test_write_creates_folders_and_takes_content_literally(box, project):
    output = await box("Write", file_path="a/b/c.bat", content="x\r\ny\n")
    assert (project / "a/b/c.bat").read_bytes() == b"x\r\ny\n"
    assert output.text == "Created a/b/c.bat: 2 lines."
    assert output.diff.startswith("--- /dev/null\n")
    await box("Write", file_path="a/empty", content="")
    assert (project / "a/empty").read_bytes() == b""
    assert "directory" in await box.error("Write", file_path="a", content="x")
    assert "directory" in await box.error("Write", file_path="new/", content="x")


async def test_write_keeps_the_form_of_the_file_it_replaces(box, opened):
    path = await opened("\ufeffa\r\nb\r\n".encode("utf-16-le"))
    await box("Write", file_path="f", content="中\nc\nd\n")
    assert path.read_bytes() == "\ufeff中\r\nc\r\nd\r\n".encode("utf-16-le")


@pytest.mark.parametrize(
    "comment",
    [
        "# ... rest unchanged",
        "// ... existing code ...",
        "/* The rest of the file remains the same */",
        "<!-- other sections omitted -->",
        "... (rest of the code)",
        "# 其余代码保持不变",
        "// ...省略...",
    ],
)
async def test_a_comment_cannot_stand_for_real_code(box, opened, comment):
    path = await opened(CODE)
    short = f"def a():\n    return 0\n\n{comment}\n"
    assert "in place of" in await box.error("Write", file_path="f", content=short)
    assert "in place of" in await box.error("Edit", **edit(CODE, short))
    assert path.read_text() == CODE
    await box("Write", file_path="f", content=f"{CODE}{comment}\n")


async def test_an_ordinary_comment_may_come_with_a_deletion(box, opened):
    path = await opened(CODE)
    await box("Write", file_path="f", content="# The existing callers use the rest API.\n")
    assert "def" not in path.read_text()


async def test_the_redaction_mark_is_never_saved_over_a_secret(box, opened):
    path = await opened("KEY=sk-real\nDEBUG=0\n")
    content = 'KEY="[redacted]"\nDEBUG=1\n'
    assert "real value" in await box.error("Write", file_path="f", content=content)
    assert "hidden from you" in await box.error("Edit", **edit("KEY=[redacted]", "K=[redacted]"))
    assert "sk-real" in path.read_text()


async def test_the_redaction_mark_is_never_saved_in_silence(box):
    created = await box("Write", file_path="f", content="KEY=[redacted]\nOTHER=1\n")
    assert "only masks a secret" in created.text
    assert "[redacted]" in created.summary
    assert "only masks a secret" in await box.text("Edit", **edit("1", "[redacted]"))
    assert "masks" not in await box.text("Edit", **edit("OTHER", "NAME"))


async def test_an_edit_or_a_write_keeps_the_value_of_a_masked_line(box, opened):
    box.workspace.redact = lambda text: text.replace("sk-real", "[redacted]")
    path = await opened("A=0\r\nKEY=sk-real\r\nB=0\r\n")

    await box("Edit", **edit("0\nKEY=[redacted]\nB", "1\nKEY=[redacted]\nC"))
    assert path.read_bytes() == b"A=1\r\nKEY=sk-real\r\nC=0\r\n"
    await box("Write", file_path="f", content="KEY=[redacted]\nD=2\n")
    assert path.read_bytes() == b"KEY=sk-real\r\nD=2\r\n"
    assert "Nothing was saved" in await box.error("Edit", **edit("Y=[redacted]", "=[redacted]"))
    await box("Edit", **edit("[redacted]", "$KEY"))
    assert path.read_bytes() == b"KEY=$KEY\r\nD=2\r\n"


def test_a_read_in_the_same_reply_does_not_allow_a_write(wave, model, project):
    (project / "f").write_text("mine\n")

    def read_and_write(content):
        return calls_many(
            call("Read", file_path="f"), call("Write", file_path="f", content=content)
        )

    model.script(read_and_write("blind\n"), read_and_write("mine\nmore\n"), says("Done."))
    wave("-p", "Add to f.", "--permission-mode", "acceptEdits")
    assert "before you saw the Read" in model.requests[1].results[1]
    assert (project / "f").read_text() == "mine\nmore\n"
