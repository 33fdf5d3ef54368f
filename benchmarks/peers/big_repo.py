"""The `big-repo` workload: one command that writes, in a fresh clone of 30,000 files."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

from model import Shell
from workloads import FINISH, Metrics, Subject, Workload, check, warm_up

FILES, LINES = 30_000, 30
SLOW_SECONDS = 1


def big_repo(subject: Subject) -> Metrics:
    """Time the first run in a new clone, as a CI job makes it, and then the second.

    An agent may read the project while the model thinks, so a slower first reply is timed too.
    """
    _start_afresh(subject)
    stored_before = _own_bytes(subject.box.home)
    metrics = _write(subject, "first run") | _write(subject, "second run")
    metrics["stored, MB"] = (_own_bytes(subject.box.home) - stored_before) / 1e6
    _start_afresh(subject)
    return metrics | _write(subject, f"first run with a {SLOW_SECONDS} s reply", SLOW_SECONDS)


def _start_afresh(subject: Subject) -> None:
    """Make a new clone. Whatever the agent learnt about the last one must not help it."""
    box = subject.box
    for folder in (box.home, box.project):
        shutil.rmtree(folder)
    _run(subject, "cp", "-a", box.root / "warm-home", box.home)
    _run(subject, "git", "clone", "--quiet", "--no-local", _origin(subject), box.project)


def _write(subject: Subject, run: str, after: float = 0) -> Metrics:
    word = run.split()[0]
    finished, _ = subject.turn([Shell(f"echo {word} > {word}.txt", after), FINISH])
    written = subject.box.project / f"{word}.txt"
    check(written.exists() and written.read_text() == f"{word}\n", "the command did not run")
    return {f"{run}, ms": finished.wall * 1000, f"{run}, CPU s": finished.cpu}


def prepare(subject: Subject) -> None:
    """Pay the agent's first-run costs in the small project, and keep its home as it then is."""
    warm_up(subject)
    _run(subject, "cp", "-a", subject.box.home, subject.box.root / "warm-home")


def _origin(subject: Subject) -> Path:
    """Return the repository that every agent clones, and make it if need be."""
    origin = subject.box.root.parent / "big-repo"
    if origin.exists():
        return origin
    for n in range(FILES):
        path = origin / f"package{n // 1000}" / f"folder{n // 20}" / f"module{n}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"def f{n}_{k}(x): return x * {n * k}\n" for k in range(LINES)))
    git = ["git", "-C", origin, "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
    _run(subject, *git, "init", "-b", "main")
    _run(subject, *git, "add", ".")
    _run(subject, *git, "-c", "gc.auto=0", "commit", "--quiet", "-m", "Start")
    _run(subject, *git, "repack", "-adq")
    return origin


def _run(subject: Subject, *argv: str | Path) -> None:
    subprocess.run(argv, cwd=subject.box.root, env=subject.env, check=True, capture_output=True)


def _own_bytes(folder: Path) -> int:
    """Return the size of the files in a folder, less hard links, which take no space."""
    infos = (path.lstat() for path in folder.rglob("*") if path.is_file())
    return sum(info.st_size for info in infos if info.st_nlink == 1)


BIG_REPO = Workload("big-repo", big_repo, prepare, 60)
