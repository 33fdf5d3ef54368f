"""What `wave -p` prints, in each format."""

import json
import subprocess
import sys
import threading

import pytest

from support.command import json_lines
from support.model import Reply, call, calls, calls_many, chunk, fails, says

NO_RETRY = {"WAVE_RETRY_SECONDS": "0"}
QUICK_RETRY = {"WAVE_RETRY_SECONDS": "0.05"}


def test_text_is_the_replies_alone(wave, model):
    model.script(
        calls_many(call("Bash", command="echo hi"), text="Looking."),
        says("你好", "。", reasoning="private thought"),
    )
    done = wave("-p", "hi")
    assert (done.returncode, done.stdout) == (0, "Looking.\n你好。\n")
    assert done.stderr.startswith("* Bash echo hi\nChanged:")


def test_quiet_is_the_last_reply_alone(wave, model):
    model.script(calls_many(call("Bash", command="echo hi"), text="Looking."), says("Done."))
    done = wave("--quiet", "hi")
    assert (done.stdout, done.stderr) == ("Done.\n", "")


def test_a_retried_stream_leaves_no_half_answer(wave, model):
    model.script(Reply([chunk(content="Half an ans")]), says("A whole answer."))
    done = wave("-p", "hi", env=QUICK_RETRY)
    assert done.stdout == "A whole answer.\n"
    assert "Retry 1" in done.stderr


def test_json_result_field_for_field(wave, model):
    good, bad = call("Bash", command="echo hi"), call("Read", file_path="missing.txt")
    model.script(
        calls_many(good, bad, prompt_tokens=900),
        says("Done.", prompt_tokens=1000, prompt_tokens_details={"cached_tokens": 800}),
    )
    result = wave.json("hi")
    usage = {
        "prompt_tokens": 1900,
        "completion_tokens": 20,
        "total_tokens": 1920,
        "cache_read_input_tokens": 800,
    }
    assert "missing.txt" in result["tool_calls"][1].pop("error")
    assert result.pop("duration_ms") >= 0
    assert result.pop("session_id") in wave("-r").stdout
    assert result == {
        "type": "result",
        "subtype": "success",
        "is_error": False,
        "result": "Done.",
        "num_turns": 2,
        "usage": usage,
        "model_usage": {"scripted": usage | {"operations": {"agent_calls": 2, "compactions": 0}}},
        "tool_calls": [
            {"id": good["id"], "name": "Bash", "input": {"command": "echo hi"}, "success": True},
            {
                "id": bad["id"],
                "name": "Read",
                "input": {"file_path": "missing.txt"},
                "success": False,
            },
        ],
    }


def test_stream_json_events_in_order(wave, model, project):
    bash = call("Bash", command="echo hi")
    model.script(calls_many(bash), says("Do", "ne.", reasoning="Hm."))
    init, start, end, *deltas, result = json_lines(
        wave("-p", "hi", "--output-format", "stream-json", "--tools", "bash,Read").stdout
    )
    assert init == {
        "type": "system",
        "subtype": "init",
        "session_id": result["session_id"],
        "model": "scripted",
        "cwd": str(project),
        "permission_mode": "default",
        "tools": ["Read", "Bash"],
    }
    same = {
        "type": "tool",
        "message_id": start["message_id"],
        "tool_use_id": bash["id"],
        "name": "Bash",
    }
    assert start == same | {"subtype": "start", "input": {"command": "echo hi"}}
    assert end == same | {"subtype": "end", "success": True}
    joined = {
        kind: "".join(d["delta"] for d in deltas if d["subtype"] == kind)
        for kind in ("reasoning_delta", "content_delta")
    }
    assert joined == {"reasoning_delta": "Hm.", "content_delta": "Done."}
    assert {d["message_id"] for d in deltas}.isdisjoint([start["message_id"]])
    assert result["result"] == "Done."


def test_stream_json_is_flushed_line_by_line(wave, model):
    model.script(says("First", go_on := threading.Event(), " second"))
    with wave.start("-p", "hi", "--output-format", "stream-json") as process:
        assert json.loads(process.stdout.readline())["subtype"] == "init"
        assert json.loads(process.stdout.readline())["delta"] == "First"
        go_on.set()
        assert json_lines(process.stdout.read())[-1]["result"] == "First second"


def test_notices_from_opening_come_after_init_and_not_on_stdout(wave, model):
    model.script(says("Done."))
    done = wave("-p", "hi", "--output-format", "stream-json", "--tools", "Reed", "--show-stats")
    assert [line["type"] for line in json_lines(done.stdout)] == ["system", "assistant", "result"]
    assert "no tool Reed" in done.stderr
    assert "Tokens:" in done.stderr


def test_stats_end_the_text(wave, model):
    model.script(says("Done.", prompt_tokens=1200))
    lines = wave("-p", "--show-stats", "hi").stdout.splitlines()
    assert lines[0] == "Done."
    assert lines[2].startswith("Duration: ")
    assert lines[3] == "Tokens: 1,200 prompt, 10 completion, 1,210 total"


def test_failing_to_start_gives_error_then_result(wave):
    done = wave("-p", "hi", "--output-format", "stream-json", env={"WAVE_MODEL": None})
    error, result = json_lines(done.stdout)
    assert done.returncode == 1
    assert error["type"] == "error"
    assert error["message"].startswith("Agent configuration requires model")
    assert (result["subtype"], result["errors"]) == ("error_during_execution", [error["message"]])
    assert "result" not in result


@pytest.mark.parametrize(
    ("status", "flags", "code", "retryable"),
    [(401, ["--tempfail"], 1, False), (503, [], 1, True), (503, ["--tempfail"], 75, True)],
)
def test_model_failure_is_in_the_exit_code_stderr_and_result(
    wave, model, status, flags, code, retryable
):
    model.otherwise = fails(status, "No luck today.")
    done = wave("-p", "hi", "--output-format", "json", *flags, env=QUICK_RETRY)
    result = json.loads(done.stdout)
    assert (done.returncode, result["is_error"], result["retryable"]) == (code, True, retryable)
    assert "No luck today." in result["errors"][0]
    assert "No luck today." in done.stderr


def test_text_before_a_failure_is_no_success(wave, model):
    model.script(calls_many(call("Bash", command="true"), text="Starting."), fails(500))
    assert wave("-p", "hi", env=NO_RETRY).returncode == 1


def test_a_reply_split_by_the_output_limit_is_joined(wave, model):
    model.script(says("One, t", finish="length"), says("wo."))
    assert wave.json("count")["result"] == "One, two."
    model.otherwise = says("and on ", finish="length")
    assert "incomplete" in wave.json("count")["errors"][0]


def test_a_large_result_reaches_a_slow_reader_whole(wave, model):
    model.script(says(text := "中文 " * 50_000))
    with wave.start("-p", "hi", "--output-format", "json") as process:
        pieces = list(iter(lambda: process.stdout.read(64), ""))
    assert json.loads("".join(pieces))["result"] == text


def test_stray_prints_go_to_stderr(env):
    code = (
        "import os; from wave_code.headless.stdio import Stdout; out = Stdout();"
        "print('stray'); os.system('echo child'); out.write(b'{}')"
    )
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("{}", "[stdout-guard] stray\nchild\n")


def test_a_models_escape_codes_do_not_reach_stderr(wave, model):
    model.script(calls("Bash", command="echo \x1b[2J"), says("Done."))
    assert "\x1b" not in wave("-p", "hi").stderr


def test_a_slash_command_prints_its_view(wave, model):
    assert "scripted" in wave("-p", "/status").stdout
    assert "/compact" in wave.json("/help")["result"]
    done = wave("-p", "/stauts")
    assert (done.returncode, done.stderr) == (
        1,
        "Error: Unknown command /stauts. Did you mean /status?\n",
    )
    model.script(says("Yes."))
    assert wave("-p", "/etc/hosts is empty").stdout == "Yes.\n"


def test_chinese_right_after_a_command_is_not_taken_for_a_plain_prompt(wave, model):
    assert "Put a space after /plan" in wave("-p", "/plan重构购物车").stderr
    assert not model.requests
    model.otherwise = says("Yes.")
    for question in ("/undo是什么意思", "/etc目录里有什么"):
        assert wave("-p", question).stdout == "Yes.\n"
