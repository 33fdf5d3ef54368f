"""`wave export` and `/export`."""

from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from support.model import calls, says
from wave_code.export.as_markdown import as_markdown
from wave_code.export.page import as_html
from wave_code.export.transcript import Aside, Asked, CallWithResult, Said, Transcript
from wave_code.sdk import WaveError

PIECES = ["<script>", "</pre>", "<img src=x>", "![a](http://a.example/b)", "[a](javascript:b)"]
PIECES += ["```", "~~~", "`", "\n", "\n\n", '" onclick="', "<!--", "</title>", "\\", "> ", "中"]


class Markup(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


async def test_the_whole_conversation_is_exported(session, wave, model, project, env):
    model.script(
        calls("Agent", description="Write it", prompt="Make a.txt"),
        calls("Write", file_path="a.txt", content="第一行\n"),
        says("The subagent is done."),
        says("All done."),
        says("A summary."),
    )
    async with session(mode="acceptEdits") as s:
        await s.ask(f"My key is {env['WAVE_API_KEY']}")
        await s.ask("/compact")
        assert "page.html" in await s.ask("/export page.html")
        with pytest.raises(WaveError, match="already exists"):
            await s.ask("/export a.txt")
        markdown = wave("export", s.id[:6]).stdout  # while the session is open
    for text in (markdown, Markup((project / "page.html").read_text()).text):
        wanted = [
            "My key is [redacted]",
            "Make a.txt",
            "+第一行",
            "The subagent is done.",
            "All done.",
        ]
        positions = [text.index(part) for part in wanted]
        assert positions == sorted(positions)
    assert (project / "a.txt").read_text() == "第一行\n"


@pytest.mark.parametrize("moved", [False, True])
def test_a_fork_of_a_fork_keeps_its_subagents_and_saved_output(wave, model, home, tmp_path, moved):
    model.script(
        calls("Agent", description="Count", prompt="Count far"),
        calls("Bash", command="seq 1 40000"),
        says("Counted."),
    )
    model.otherwise = says("Done.")
    first = wave.json("go", "--allowed-tools", "Bash")["session_id"]
    saved = max(home.glob(".wave/projects/*/*.d/**/*.log"), key=lambda log: log.stat().st_size)
    (other := tmp_path / "other").mkdir()
    copy = wave.json("copy", "-r", first, "--fork-session", cwd=other if moved else None)
    model.script(calls("Read", file_path=str(saved), offset=23456, limit=1), says("Read."))
    third = wave.json("read", "-r", copy["session_id"], "--fork-session")["session_id"]
    assert "23456" in model.requests[-1].messages[-1]["content"]
    assert "seq 1 40000" in wave("export", third).stdout


def test_an_unknown_session_is_named(wave):
    done = wave("export", "nothing")
    assert (done.returncode, "Session not found: nothing" in done.stderr) == (1, True)


def test_a_folder_is_not_a_file_to_delete(wave, model, project):
    model.script(says("Hi."))
    wave("-p", "hi")
    done = wave("export", "-o", project)
    assert (done.returncode, "is a folder" in done.stderr) == (2, True)


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
def test_all_text_stays_text(text):
    inner = [Asked(text, (), 0), Said(text), Aside(text, text)]
    steps = [
        CallWithResult(text, text, {text: text}, "done", text, text, d, (), inner)
        for d in ("", text)
    ]
    transcript = Transcript(text, {"Folder": text}, [*inner, *steps, Asked("last", (), 0)])
    for page in (as_html(transcript), MarkdownIt("commonmark").render(as_markdown(transcript))):
        markup = Markup(page)
        assert not markup.tags & {"script", "img"}
        assert not [name for name, _ in markup.attributes if name in ("onclick", "src")]
        # A code block's language is a class, where any text is harmless.
        assert "javascript:" not in str([pair for pair in markup.attributes if pair[0] != "class"])
        assert markup.text.strip().endswith("last")


async def test_a_missing_folder_is_not_taken_for_a_file_name(session, model, project):
    model.script(says("Done."))
    async with session() as s:
        await s.ask("hello")
        with pytest.raises(WaveError, match="There is no folder"):
            await s.ask("/export notes/")
    assert not (project / "notes").exists()
