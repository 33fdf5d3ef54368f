"""Scripts that were written for `claude -p`."""

import json
import shlex

import pytest

from support.model import calls, says
from wave_code.cli import batch, daemon, wave
from wave_code.protocol.errors import UsageError

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
FIRST, SECOND = (f"00000000-0000-4000-8000-00000000000{n}" for n in (1, 2))


def test_rules_prompts_and_verbose(wave, model, project):
    model.script(calls("Bash", command="touch a && echo made"), says("Done."))
    done = wave(
        *("-p", "go", "--allowedTools", "Bash(touch:*)", "Read", "--disallowedTools", "Edit,Write"),
        *("--system-prompt", "Be a poet.", "--append-system-prompt", "Rhyme.", "--verbose"),
    )
    assert (project / "a").exists()
    assert "\n  made\n" in done.stderr
    assert not {"Edit", "Write"} & set(model.requests[0].tools)
    system = model.requests[0].messages[0]["content"]
    assert system.startswith("Be a poet.") and "Rhyme." in system
    model.script(says("Again."))
    wave("-c", "-p", "more")
    assert model.requests[-1].messages[0]["content"] == system


@pytest.mark.parametrize(
    ("line", "prompt", "values"),
    [
        ("go --disallowed-tools Bash Edit", "go", {"disallowed_tools": ["Bash", "Edit"]}),
        ("--allowed-tools Read 'Bash(ls *)' -", "-", {"allowed_tools": ["Read", "Bash(ls *)"]}),
        ("--allowed-tools Read Explain this", "Explain this", {"allowed_tools": ["Read"]}),
        ("--allowed-tools Read 'Fix it' --afk", "Fix it", {"allowed_tools": ["Read"]}),
        ("--tools Read Grep -- go", "go", {"tools": ["Read", "Grep"]}),
        ("go --add-dir a b --add-dir c", "go", {"add_dir": ["a", "b", "c"]}),
        ("- --add-dir a 你好", "- 你好", {"add_dir": ["a"]}),
        ("--permission-mode manual", "", {"permission_mode": "default"}),
    ],
)
def test_a_list_may_be_several_words_and_the_prompt_may_follow_it(line, prompt, values):
    args = wave.parse_arguments(["-p", *shlex.split(line)])
    assert " ".join(args.prompt) == prompt
    assert {name: getattr(args, name) for name in values} == values


def test_session_ids_forks_and_no_persistence(wave, model):
    model.otherwise = says("Done.")
    assert wave.json("one", "--session-id", FIRST)["session_id"] == FIRST
    assert "already in use" in wave("-p", "again", "--session-id", FIRST).stderr
    forked = wave.json("two", "--resume", FIRST, "--fork-session", "--session-id", SECOND)
    assert forked["session_id"] == SECOND
    wave("-p", "three", "--resume", FIRST, "--no-session-persistence")
    wave("-p", "four", "--resume", FIRST)
    asked = [m["content"] for m in model.requests[-1].messages if m["role"] == "user"]
    assert [text.rpartition("\n")[2] for text in asked][-2:] == ["one", "four"]


@pytest.mark.parametrize("given", ["CD098F9B-1551-47AB-84CE-E730E6622474", "cd098f9b" * 4])
def test_a_session_is_resumed_by_the_id_that_the_script_gave_it(wave, model, given):
    model.otherwise = says("Done.")
    assert wave.json("one", "--session-id", given)["session_id"] == given
    assert wave.json("two", "--resume", given)["session_id"] == given
    assert "must be a UUID" in wave("-p", "three", "--session-id", given[1:]).stderr


def test_its_user_lines_are_prompts(wave, model):
    model.script(says("Done."))
    source = {"type": "base64", "media_type": "image/png", "data": PIXEL}
    content = [{"type": "text", "text": "你好"}, {"type": "image", "source": source}]
    line = {"type": "user", "message": {"role": "user", "content": content}, "session_id": "x"}
    assert wave("-p", "--input-format", "stream-json", stdin=json.dumps(line)).stdout == "Done.\n"
    assert model.requests[0].last.startswith("你好")


@pytest.mark.parametrize(
    ("command", "words", "nearest"),
    [
        (wave, ["--modle=x"], "--model"),
        (wave, ["--dangerously"], "--dangerously-skip-permissions"),
        (batch, ["x", "--items", "a", "--out", "b", "--untl", "c"], "--until"),
        (daemon, ["list", "--jsno"], "--json"),
    ],
)
def test_an_unknown_flag_suggests_the_nearest(command, words, nearest):
    with pytest.raises(UsageError, match=f"Did you mean {nearest}\\?"):
        command.parser().parse_args(words)


def test_a_fork_that_does_not_persist_is_not_stored(wave, model, home):
    model.otherwise = says("Done.")
    wave("-p", "one", "--session-id", FIRST)
    forked = wave.json("two", "--resume", FIRST, "--fork-session", "--no-session-persistence")
    assert forked["session_id"] != FIRST and "one" in model.requests[-1].text
    assert [log.stem for log in home.glob(".wave/projects/*/*.jsonl")] == [FIRST]


def test_the_log_of_a_killed_run_that_was_not_to_persist_is_cleared(wave, model, home):
    model.script(calls("Bash", command="kill -9 $PPID"), says("Done."))
    wave("-p", "one", "--no-session-persistence", "--afk")
    assert list(home.glob(".wave/tmp/*/*.jsonl"))
    wave("-p", "two", "--no-session-persistence")
    assert not list(home.glob(".wave/tmp/*"))


def test_an_empty_system_prompt_replaces_waves_own(wave, model):
    model.otherwise = says("Done.")
    assert "Restored" not in wave("-p", "go", "--system-prompt", "").stderr
    wave("-c", "-p", "more")
    wave("-p", "anew")
    given, resumed, own = (request.messages[0]["content"] for request in model.requests)
    assert given == resumed and own.splitlines()[0] not in given


def test_an_allowed_path_with_one_slash_starts_in_the_project(wave, model, project):
    model.script(calls("Write", file_path="src/a.py", content="1"), says("Done."))
    wave("-p", "go", "--allowedTools", "Read Edit(/src/**)")
    assert (project / "src/a.py").read_text() == "1"


@pytest.mark.parametrize(
    "flags",
    [
        ("--disallowedTools", "Read(/private/**)"),
        ("--settings", '{"permissions": {"deny": ["Read(/private/**)"]}}'),
    ],
)
def test_a_denied_path_with_one_slash_holds_in_the_project(wave, model, files, flags):
    files({"private/plan.txt": "the plan"})
    model.script(calls("Read", file_path="private/plan.txt"), says("Denied."))
    wave("-p", "go", *flags)
    assert "denied by the rule" in model.requests[-1].last


def test_a_script_can_turn_off_the_users_hooks(wave, model, home, project):
    model.otherwise = says("Done.")
    (home / ".claude").mkdir()
    settings = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "echo >> ran"}]}]}}
    (home / ".claude/settings.json").write_text(json.dumps(settings))
    wave("-p", "go")
    wave("-p", "go", "--settings", '{"disableAllHooks": true}')
    assert (project / "ran").read_text() == "\n"
