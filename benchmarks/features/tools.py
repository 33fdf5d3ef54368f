"""Times the file and shell tools, and Grep and Glob against `rg`.

Usage: python benchmarks/features/tools.py [TREE]

The first 3,000 files of TREE, which defaults to Python's standard library, are copied once, and ten
times by hard links.
Each figure is the best of several runs: elapsed time, then the CPU time of all processes.
"""

import asyncio
import os
import resource
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from functools import partial
from itertools import count, islice
from pathlib import Path

from wave_code.config.secrets import Secrets
from wave_code.core.jobs import Jobs
from wave_code.core.tool import ToolContext
from wave_code.core.workspace import Workspace
from wave_code.permissions.policy import Policy
from wave_code.tools.bash import Bash
from wave_code.tools.edit import Edit
from wave_code.tools.read import Read
from wave_code.tools.search.glob import Glob
from wave_code.tools.search.grep import Grep

FILES = 3_000
RG = shutil.which("rg") or Path(sys.executable).with_name("rg")  # the one that Wave runs
PATTERNS = ("ThreadPoolExecutor", r"def \w+_async\(", "nowhere_at_all", "配置文件", "self")


def cpu():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


async def timed(action, runs=3):
    times = []
    for _ in range(runs):
        wall, used = time.perf_counter(), cpu()
        await action()
        times.append((time.perf_counter() - wall, cpu() - used))
    wall, used = (min(column) * 1000 for column in zip(*times, strict=True))
    return f"{wall:,.{2 * (wall < 10)}f} ms ({used:,.{2 * (used < 10)}f} CPU)"


async def measure(root, scratch, scale):
    workspace = Workspace(root=root, cwd=root, env=dict(os.environ), home=scratch, scratch=scratch)
    workspace.redact = Secrets().redact
    context = ToolContext(
        call_id="",
        workspace=workspace,
        policy=Policy(root=root, home=scratch),
        jobs=Jobs(lambda *_: None),
        progress=lambda _: None,
        permit=None,
    )

    async def call(tool, **arguments):
        output = await tool.run(tool.parse(arguments), context)
        assert not output.is_error and "[Incomplete" not in output.text, output.text

    async def rg(*arguments):
        subprocess.run([RG, "--hidden", *arguments, "."], cwd=root, capture_output=True)

    rows, grep, bash, read = {}, Grep(), Bash(), Read()
    for pattern in PATTERNS:
        search = partial(call, grep, pattern=pattern, output_mode="content")
        rows[f"Grep `{pattern}`"] = await timed(search)
        rows[f"rg `{pattern}`"] = await timed(partial(rg, "-n", pattern))
    for pattern in ("*.md", "*.py"):
        rows[f"Glob `{pattern}`"] = await timed(partial(call, Glob(), pattern=pattern))
        listing = partial(rg, "--files", "--sortr=modified", "-g", pattern)
        rows[f"rg --files --sortr=modified `{pattern}`"] = await timed(listing)

    for size, lines, runs in (("4 kB", 100 * scale, 50), ("2 MB", 50_000 * scale, 3)):
        path, version = scratch / f"{size}-{scale}.py", count()
        path.write_text("".join(f"value_{n:07} = compute({n:07}, limit)\n" for n in range(lines)))

        async def read_end(path=path, lines=lines):
            workspace.seen.clear()
            await call(read, file_path=str(path), offset=max(1, lines - 1999))

        async def edit(path=path, version=version):
            old = f"value_{next(version):07} ="
            await call(Edit(), file_path=str(path), old_string=old, new_string=old.upper())

        rows[f"Read the end of {size}"] = await timed(read_end, runs)
        rows[f"Edit in {size}"] = await timed(edit, runs)

    for case, command, runs in (
        ("Bash, one `echo`", "echo hi;" * scale, 50),
        ("Bash, 20 MB of output", f"yes | head -c {20_000_000 * scale}", 3),
    ):
        rows[case] = await timed(partial(call, bash, command=command), runs)
    await bash.aclose()
    return rows


def copy_some(source, target):
    skipped = {"__pycache__", "site-packages", ".git"}
    names = (path.relative_to(source) for path in sorted(source.rglob("*")) if path.is_file())
    for name in islice((name for name in names if skipped.isdisjoint(name.parts)), FILES):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)
    return target


async def main():
    source = Path(sys.argv[1] if sys.argv[1:] else sysconfig.get_path("stdlib"))
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder).resolve()
        usual = copy_some(source, top / "usual")
        for n in range(10):
            shutil.copytree(usual, top / "large" / str(n), copy_function=os.link)
        small, large = await measure(usual, top, 1), await measure(top / "large", top, 10)
        files = sum(len(names) for _, _, names in os.walk(usual))
    print(f"| Files in the tree | {files:,} | {10 * files:,} |")
    for case in small:
        print(f"| {case} | {small[case]} | {large[case]} |")


if __name__ == "__main__":
    asyncio.run(main())
