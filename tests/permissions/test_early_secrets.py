"""Text that reaches the model before any file has been read is masked too."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from support.model import calls, says

SECRET = "Zq8vLm2Xw9Rt4Yb7"
PRINT = "cut -d= -f2 backend/.env"


@pytest.fixture
def is_masked(files, model, home):
    """Puts the secret in a subfolder. Tells whether the model and the logs got only its mask."""
    files({"backend/.env": f"DB_PASSWORD={SECRET}\n"})
    model.otherwise = says("Done.")

    def check(secret=SECRET):
        logs = [log.read_text() for log in home.glob(".wave/projects/**/*.jsonl")]
        texts = [*logs, *(request.text for request in model.requests)]
        return "[redacted]" in model.requests[-1].text and not any(secret in it for it in texts)

    return check


@pytest.mark.parametrize("prompt", ["Why?", "/explain"])
def test_piped_text(wave, files, is_masked, prompt):
    files({".wave/commands/explain.md": "Explain $ARGUMENTS"})
    wave("-p", prompt, stdin=f"Login failed with {SECRET}")
    assert is_masked()


def test_a_typed_password_from_the_home_folder(wave, home, is_masked):
    (home / ".netrc").write_text("machine a.invalid login me password Tr0ub4dor&3\n")
    wave("-p", "为什么Tr0ub4dor&3不对")
    assert is_masked("Tr0ub4dor")


@pytest.mark.parametrize("colour", ["--no-color", "--color"])
@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_a_value_that_a_piped_diff_removes(wave, files, git, project, is_masked, change, colour):
    files({"deploy/prod.env": "ADMIN_PASSWORD=old-Value-77\nPORT=8000\n"})
    git("add", "deploy")
    files({"deploy/prod.env": "ADMIN_PASSWORD=new-Value-88\nPORT=8000\n"})
    if change == "deleted":
        (project / "deploy/prod.env").unlink()
    wave("-p", "Review this", stdin=git("diff", colour))
    assert is_masked("old-Value-77")


def test_the_output_of_a_check(wave, is_masked):
    flags = ("--max-attempts", "2", "--output-format", "json")
    done = wave("-p", "go", "--until", f"{PRINT}; false", *flags)
    assert is_masked() and SECRET not in done.stdout


@pytest.mark.parametrize("event", ["SessionStart", "UserPromptSubmit", "PreToolUse", "Stop"])
def test_the_answer_of_a_hook(wave, model, is_masked, event):
    objects = f"test -e said || {{ touch said; {PRINT} >&2; exit 2; }}"
    command = objects if event in ("PreToolUse", "Stop") else PRINT
    if event == "PreToolUse":
        model.script(calls("Bash", command="ls"))
    settings = {"hooks": {event: [{"hooks": [{"command": command}]}]}}
    done = wave("-p", "go", "--settings", json.dumps(settings))
    assert is_masked() and SECRET not in done.stderr


def test_a_page_from_a_local_server(wave, model, is_masked, project):
    (project / "error.txt").write_text(SECRET)
    handler = partial(SimpleHTTPRequestHandler, directory=project)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        model.script(calls("WebFetch", url=f"http://127.0.0.1:{server.server_port}/error.txt"))
        wave("-p", "go", "--allowed-tools", "WebFetch(domain:127.0.0.1)")
    assert is_masked()


def test_system_prompts_and_the_focus_of_a_summary(wave, model, files, is_masked):
    agent = f"---\nname: db\ndescription: Queries\n---\nLog in with {SECRET}."
    files({".env": f"DB_PASSWORD={SECRET}\n", ".wave/agents/db.md": agent})
    model.script(calls("Agent", description="query", prompt="go", subagent_type="db"))
    wave("-p", "go", "--append-system-prompt", f"Log in with {SECRET}.")
    wave("-c", "-p", f"/compact keep {SECRET}")
    assert len(model.requests) == 4 and is_masked()


@pytest.mark.parametrize("prompt", ["go", "/explain"])
def test_instructions(wave, files, is_masked, prompt):
    files({"AGENTS.md": f"Log in with {SECRET}.", ".wave/commands/explain.md": "Explain it."})
    wave("-p", prompt, "--append-system-prompt", f"Log in with {SECRET}.")
    assert is_masked()


def test_a_title_and_the_description_of_a_subagent(wave, files, is_masked):
    agent = f"---\nname: db\ndescription: Knows {SECRET}\n---\nQuery."
    files({".env": f"DB_PASSWORD={SECRET}\n", ".wave/agents/db.md": agent})
    wave("-p", f"Try {SECRET}")
    assert wave("-c", "-p", f"/rename Try {SECRET}").returncode == 0
    assert is_masked()


def test_a_secret_that_an_interrupted_command_has_just_made(wave, model, is_masked):
    made = "echo API_PASSWORD=$(echo 7bY4tR9wX2mLv8qQ | rev) > new.env"
    model.script(calls("Bash", command=f"{made}; cut -d= -f2 < $(ls *nv); sleep 60"))
    wave("-p", "go", "--afk", "--timeout", "3")
    wave("-c", "-p", "go on")
    assert "Its last output" in model.requests[-1].text and is_masked("Qq8vLm2Xw9Rt4Yb7")


TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
COLOURED = {
    "word": ("\x1b[36mDB_PASSWORD\x1b[0m=\x1b[32msunflower\x1b[0m", "sunflower"),
    "jq": ('\x1b[34;1m"DB_PASSWORD"\x1b[0m\x1b[1;39m: \x1b[0;32m"sunflower"\x1b[0m', "sunflower"),
    "in-json": (r'{"log": "\u001b[36mDB_PASSWORD\u001b[0m=sunflower"}', "sunflower"),
    "repr": (r"assert 'DB_PASSWORD=\x1b[1msunflower' == ''", "sunflower"),
    "match": (f"{SECRET[:3]}\x1b[01;31m\x1b[K{SECRET[3:6]}\x1b[m\x1b[K{SECRET[6:]}", SECRET[6:]),
    "token": (f"\x1b[1m{TOKEN}\x1b(B\x1b[m", TOKEN),
    "token-end": (f"{TOKEN[:-5]}\x1b[31m{TOKEN[-5:]}\x1b[m", TOKEN[-5:]),
    "link": (f"\x1b]8;;https://a.invalid/?{SECRET}\x07here\x1b]8;;\x07", SECRET),
}


@pytest.mark.parametrize("name", COLOURED)
def test_piped_text_in_colour(wave, model, files, is_masked, name):
    text, secret = COLOURED[name]
    files({".env": "DB_PASSWORD=sunflower\n"})
    wave("-p", "Why?", stdin=f"\x1b[31mFAILED\x1b[0m\n{text}\n")
    assert is_masked(secret)
    assert "\x1b[31mFAILED" in model.requests[-1].text


@pytest.mark.parametrize(
    "call",
    [
        calls("Read", file_path="ci.log"),
        calls("Grep", pattern="DB_", path="ci.log", output_mode="content"),
        calls("Bash", command="cat ci.log"),
    ],
)
def test_a_file_in_colour(wave, model, files, is_masked, call):
    files({".env": "DB_PASSWORD=sunflower\n", "ci.log": COLOURED["word"][0]})
    model.script(call)
    wave("-p", "go")
    assert is_masked("sunflower")


def test_a_line_in_colour_keeps_its_value_when_the_model_repeats_it(wave, model, files, project):
    line = COLOURED["word"][0]
    files({".env": "DB_PASSWORD=sunflower\n", "ci.log": f"{line}\nold\n"})
    write = calls("Write", file_path="ci.log", content="DB_PASSWORD=[redacted]\nnew\n")
    model.script(calls("Read", file_path="ci.log"), write, says("Done."))
    wave("-p", "go", "--permission-mode", "acceptEdits")
    assert (project / "ci.log").read_text() == f"{line}\nnew\n"


@pytest.mark.parametrize("escape", ["\x1b", r"\033"])
def test_an_edit_beside_a_mask_keeps_the_colour_codes(
    wave, model, files, project, is_masked, escape
):
    line = f'print("{escape}[31mkey: {SECRET}{escape}[0m")'
    files({"a.py": f"{line}\n# {COLOURED['match'][0]}\n"})

    def edit(request):
        shown = request.last.split("\n")[0].removeprefix("1\t")
        changed = shown.replace("[redacted]", "%s")
        return calls("Edit", file_path="a.py", old_string=shown, new_string=changed)

    model.script(calls("Read", file_path="a.py"), edit, says("Done."))
    wave("-p", "go", "--permission-mode", "acceptEdits")
    assert (project / "a.py").read_text().startswith(line.replace(SECRET, "%s"))
    assert is_masked(SECRET[6:])
