"""Loading configuration, checking trust and redacting: best CPU time of several runs."""

import asyncio
import json
import tempfile
import time
from pathlib import Path

from wave_code.config.load import load_config
from wave_code.config.options import Options
from wave_code.config.secret_search import secret_files_under
from wave_code.config.secrets import Secrets
from wave_code.config.trust import ProjectTrust
from wave_code.extensions.instructions import load_instructions
from wave_code.permissions.git_output import GitFilter
from wave_code.permissions.policy import Policy

SKILL = "---\nname: s{0}\ndescription: Use when: task {0}\n{1}---\n" + "One step of many.\n" * 150


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def loader(root):
    options = Options(cwd=str(root), env={"HOME": str(root / "home")})
    ProjectTrust(options.env, root).accept()
    return lambda: load_config(options, root)


def rules(root, scale):
    allow = [f"Bash(make target{number})" for number in range(100 * scale)]
    put(root / ".wave/settings.json", json.dumps({"permissions": {"allow": allow}}))
    return loader(root)


def skills(root, scale):
    for number in range(200 * scale):
        grant = "" if number % 4 else "allowed-tools: Bash(make *)\n"
        put(root / f".claude/skills/s{number}/SKILL.md", SKILL.format(number, grant))
    return loader(root)


def instructions(root, scale):
    put(root / "AGENTS.md", "Run the tests before you commit.\n" * 200 * scale)
    for number in range(20 * scale):
        put(root / f".wave/rules/{number}.md", f"---\npaths: src/{number}/**\n---\nBe careful.")
    config = loader(root)()
    return lambda: load_instructions(config, lambda path: True)


def redaction(root, scale):
    secrets = Secrets(f"sk-{number}-0123456789abcdef" for number in range(5))
    text = "a line of a command's output, 中文 too\n" * 25_000 * scale
    return lambda: secrets.redact(text)


def source_code(root, scale):
    secrets = Secrets(f"sk-{number}-0123456789abcdef" for number in range(20))
    code = "".join(path.read_text() for path in sorted(Path(asyncio.__file__).parent.glob("*.py")))
    text = code[: 30_000 * scale]
    return lambda: secrets.redact(text)


def git_output(root, scale):
    policy = Policy(root=root, home=root / "home", deny=("Read(private/**)",))
    lines = b"+a line that was added to the file\n" * 100
    diffs = [b"diff --git a/%d.py b/%d.py\n" % (n, n) + lines for n in range(30 * scale)]
    return lambda: GitFilter(policy, "git diff", root).feed(b"".join(diffs))


def secret_files(root, scale):
    for folder in (root / f"src{number}" for number in range(300 * scale)):
        for number in range(10):
            put(folder / f"m{number}.py", "")
    return lambda: secret_files_under(root, root / ".git")


def measure(case, scale):
    with tempfile.TemporaryDirectory() as folder:
        work, times = case(Path(folder).resolve(), scale), []
        for _ in range(7):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
    return f"{min(times) * 1000:.1f} ms"


CASES = {
    "Load trusted settings with 100 rules": rules,
    "Check the trust of 200 project skills": skills,
    "Load AGENTS.md and 20 path rules": instructions,
    "Redact 5 secrets from 1 MB": redaction,
    "Redact 20 secrets and all shapes from 30 KB of code": source_code,
    "Filter git's diff of 30 files": git_output,
    "Check 3,000 files for new secret files": secret_files,
}

if __name__ == "__main__":
    for name, case in CASES.items():
        print(f"| {name} | {measure(case, 1)} | {measure(case, 10)} |")
