"""`wave workflow run`."""

import json
import signal
import threading
from pathlib import Path

import pytest

import wave_code
from conftest import KEY
from support.model import calls, fails, says


def test_the_value_goes_to_stdout_and_progress_to_stderr(wave, flow, model, home):
    done = flow(
        """export const meta = {name: "greet", description: "d"}
        phase("Ask"); log("starting")
        const all = await parallel(args.names.map((name) => () => agent(name)))
        return {all, last: await agent(all.join("+"), {label: "sum", model: "other"})}""",
        *("--args", '{"names": ["甲", "b"]}'),
    )
    assert done.returncode == 0
    assert json.loads(done.stdout) == {"all": ["re: 甲", "re: b"], "last": "re: re: 甲+re: b"}
    for text in ["Phase: Ask", "starting", "#2 sum: done (100 tokens", "3 agents, 300 tokens"]:
        assert text in done.stderr
    assert [request.body["model"] for request in model.requests] == ["scripted"] * 2 + ["other"]
    assert "Workflow" not in model.requests[0].tools
    assert f"Workflow greet ({done.run_id})" in wave("-r").stdout
    (folder,) = home.glob(f".wave/projects/*/*/workflows/{done.run_id}")
    assert json.loads((folder / "run-state.json").read_text())["status"] == "completed"
    assert json.loads((folder / "agents/2.meta.json").read_text())["label"] == "sum"
    lines = [json.loads(line) for line in (folder / "journal.jsonl").read_text().splitlines()]
    assert lines[0] == {"type": "log", "message": "starting"}
    assert lines[-1].keys() == {"agentIndex", "prompt", "opts", "result", "tokens"}


def test_continuing_passes_over_a_run(wave, flow, model):
    flow("return agent('early')")
    assert "no session to continue" in wave("-p", "-c", "Hi").stderr
    wave("-p", "My own talk")
    flow("return agent('late')")

    wave("-p", "-c", "More")

    assert "My own talk" in model.requests[-1].text


def test_the_example_in_the_skill_runs(flow, model):
    skill = Path(wave_code.__file__).parent / "extensions/skills/builtin/workflow/SKILL.md"
    script = skill.read_text(encoding="utf-8").split("```js")[1].split("```")[0]

    def reply(request):
        if request.last.startswith("List"):
            return says('```json\n{"bugs": ["leak", "typo"]}\n```')
        return says(json.dumps({"real": "leak" in request.last}))

    model.otherwise = reply
    done = flow(script, "--args", '{"files": ["a.py"]}')
    assert (done.returncode, json.loads(done.stdout)) == (0, [{"file": "a.py", "bug": "leak"}])


def test_an_answer_that_breaks_the_schema_is_corrected_then_given_up(flow, model):
    model.script(says('"seven"'), says("7"))
    done = flow("""const schema = {type: "integer"}
        return [await agent("a", {schema}), await agent("b", {schema})]""")
    assert (done.returncode, done.stdout) == (3, "[7,null]\n")
    assert "is not of type 'integer'" in model.requests[1].last
    assert "After 3 corrections" in done.stderr


def test_no_more_agents_run_at_once_than_the_setting_allows(flow, model, configure):
    configure(workflow={"concurrency": 3})
    three, lock, now, most = threading.Barrier(3), threading.Lock(), [0], []

    def reply(request):
        with lock:
            now[0] += 1
            most.append(now[0])
        three.wait(60)
        with lock:
            now[0] -= 1
        return says("ok")

    model.otherwise = reply
    done = flow("return pipeline([...'abcdefghi'], (_, item) => agent(item))")
    assert (json.loads(done.stdout), max(most)) == (["ok"] * 9, 3)


def test_work_that_failed_is_null_and_never_exits_0(flow, replies):
    replies["bad"] = fails(401, "Wrong key.")
    done = flow("""return parallel([() => agent("good"), () => agent("bad"), () => missing,
        () => agent("x", {agentType: "nobody"}), () => agent("y", {schema: {type: 5}})])""")
    assert (done.returncode, json.loads(done.stdout)) == (3, ["re: good", None, None, None, None])
    for cause in ["Wrong key.", "missing is not defined", "no agent type", "Schema is invalid"]:
        assert cause in done.stderr


def test_an_agent_that_was_not_awaited_is_reported(flow):
    done = flow("agent('forgotten'); return 'done'")
    assert (done.returncode, done.stdout) == (3, "done\n")
    assert "had not finished" in done.stderr


@pytest.mark.parametrize(
    ("script", "flags", "code", "cause"),
    [
        ("\nthrow new Error('no good')", [], 1, "Error: no good (line 2)"),
        ("await new Promise(() => {})", [], 1, "nothing will settle"),
        ("await pipeline(Array(1001), () => agent('a'))", [], 1, "more than 1,000 agents"),
        ("for (;;);", ["--timeout", "0.5"], 1, "--timeout 0.5"),
        ("\n", [], 1, "flow.js is empty"),
        ("return 1", ["--args", "{a}"], 2, "--args is not JSON"),
        ("return 1", ["--args", '{"budget": "5k"}'], 1, "args.budget must be a number"),
        ("return 1", ["--resume-from", "*"], 1, "no workflow run"),
        ("return 1", ["--disallowed-tools", "Workflow(flow.js)"], 1, "Permission denied"),
    ],
)
def test_a_run_that_fails_says_why_and_spends_nothing(flow, model, script, flags, code, cause):
    done = flow(script, *flags)
    assert (done.returncode, done.stdout, model.requests) == (code, "", [])
    assert cause in done.stderr


def test_the_budget_makes_agent_throw_and_max_tokens_ends_the_run(flow):
    script = """const seen = []
        try { for (;;) { await agent("a"); seen.push(budget.remaining()) } }
        catch (error) { return [budget.total, budget.spent(), seen, error.message] }"""
    done = flow(script, "--args", '{"budget": 250}')
    assert json.loads(done.stdout) == [
        250,
        300,
        [150, 50, 0],
        "The budget of 250 tokens is used up",
    ]
    done = flow(script, "--max-tokens", "150")
    assert (done.returncode, done.stdout) == (1, "")
    assert "Stopped at --max-tokens 150" in done.stderr


def test_agents_obey_the_rules_and_the_mode(flow, replies, project):
    replies["write"] = calls("Write", file_path="a", content="x")
    script = "return [await agent('look', {agentType: 'explore'}), await agent('write')]"
    done = flow(script, "--disallowed-tools", "Agent(Explore)")
    assert json.loads(done.stdout)[0] is None
    assert "Agent(Explore)" in done.stderr
    assert "--permission-mode acceptEdits" in done.stderr
    assert not (project / "a").exists()
    assert flow(script, "--permission-mode", "acceptEdits").returncode == 0
    assert (project / "a").read_text() == "x"


def test_a_key_reaches_neither_the_output_nor_the_journal(flow, home):
    done = flow(f"const key = '{KEY[:5]}' + '{KEY[5:]}'; log(key); await agent(key); return key")
    assert done.returncode == 0
    stored = [file.read_text() for file in home.rglob("*") if file.is_file()]
    assert KEY not in "".join([done.stdout, done.stderr, *stored])


def test_the_input_is_filtered_like_a_prompt(flow, model, home, files):
    kept, removed = "Zq8vLm2Xw9Rt4Yb7", "Kc3Nd6Pf1Hs5Jg0T"
    files({"backend/.env": f"DB_PASSWORD={kept}\n"})
    diff = f"diff --git a/.env b/.env\n@@ -1 +0,0 @@\n-MAIL_KEY={removed}\n"
    args = json.dumps({"texts": [f"登录失败 {kept}", diff], "count": 2})
    done = flow("return agent(args.count + args.texts.join())", "--args", args)
    assert "2登录失败 [redacted]" in done.stdout
    stored = [file.read_text() for file in home.rglob("*") if file.is_file()]
    everything = "".join([done.stderr, model.requests[0].text, *stored])
    assert kept not in everything and removed not in everything


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_script_runs_however_it_was_saved(wave, project, encoding):
    script = "export const meta = {name: 'n'}\r\nreturn `请检查这些文件\r\n并且报告所有的问题`\r\n"
    (project / "flow.js").write_bytes(script.encode(encoding))
    assert wave("workflow", "run", "flow.js").stdout == "请检查这些文件\n并且报告所有的问题\n"


def test_a_signal_stops_the_run(wave, model, replies, project, home):
    replies["slow"] = says(threading.Event())
    (project / "flow.js").write_text("await agent('slow')")
    with wave.start("workflow", "run", "flow.js") as process:
        model.wait_for(1)
        process.send_signal(signal.SIGTERM)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, out) == (143, "")
    assert "--resume-from wf_" in err
    (state,) = home.rglob("run-state.json")
    assert json.loads(state.read_text())["status"] == "stopped"
