"""Finding a stored session, and opening it to go on."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

from wave_code.protocol.entries import Header, Titled
from wave_code.protocol.errors import SessionError
from wave_code.protocol.lines import stored_lines
from wave_code.protocol.text import first_few, well_formed
from wave_code.store.log import SessionLog, new_header, parse_entry, read_header
from wave_code.system.paths import (
    main_checkout,
    main_repo_root,
    project_dir,
    repo_root,
)

_ID = r"\w[\w.-]{0,127}"
WORKFLOW = "workflow-"  # starts the id of a session that only holds a `wave workflow run`

_DatedLog = tuple[int, Path]  # when it was last written, in nanoseconds, and its path


def logs_in(folder: Path) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as files:
            for file in files:
                named = file.name.endswith(".jsonl") and not file.name.startswith("subagent-")
                if named and file.is_file():  # a pipe or a device may never end
                    yield file
    except (FileNotFoundError, NotADirectoryError):
        return


def is_ours(path: Path) -> bool:
    """Tell whether Wave wrote this log. A session of the Node version is never written to."""
    with path.open("rb") as file:
        # Any line may be damaged, and titles look alike in both formats.
        lines = islice(stored_lines(file), 5)
        return any(not isinstance(parse_entry(line), Titled | None) for line in lines)


def find_session(data: Path, root: Path, session_id: str, *, exact: bool = False) -> Path | None:
    """Find a session by its id, or by a prefix that only it has. This project is tried first."""
    if not re.fullmatch(_ID, session_id):
        raise SessionError(f"{session_id!r} is not a session id. `wave -r` lists them.")
    name = f"{session_id}.jsonl"
    if (near := project_dir(data, root) / name).is_file():
        return near
    others = filter(Path.is_file, (data / "projects").glob(f"*/{name}"))
    if (found := max(others, key=is_ours, default=None)) or exact:
        return found
    return find_session(data, root, complete_id(data, session_id), exact=True)


def complete_id(data: Path, prefix: str, others: Iterable[str] = ()) -> str:
    """Return the one id, stored or among `others`, that starts with `prefix`, or else `prefix`."""
    alike = {one for one in others if one.startswith(prefix)}
    if re.fullmatch(_ID, prefix):
        alike |= {path.stem for path in (data / "projects").glob(f"*/{prefix}*.jsonl")}
    if not alike or not prefix or prefix in alike:
        return prefix
    if len(alike) > 1:
        raise SessionError(f"{prefix} starts several ids: {first_few(sorted(alike), 5)}.")
    return alike.pop()


def latest_session(data: Path, root: Path) -> Path | None:
    """Find the latest session of this folder, or of a worktree that Wave made.

    A worktree's session that works beside or above this folder counts only if there is no other.
    """
    own = _newest(project_dir(data, root))
    near = [own] if own else []
    far: list[_DatedLog] = []
    if (main := main_repo_root(root)) and (main / ".wave" / "worktrees").is_dir():
        for log, is_near in _worktree_logs(data, root, main, own[0] if own else 0):
            (near if is_near else far).append(log)
    if near:
        return max(near)[1]
    from wave_code.store.catalog import list_sessions

    others = (Path(s.path) for s in list_sessions(data, root) if not s.id.startswith(WORKFLOW))
    return next(others, None) or (max(far)[1] if far else None)


def _newest(folder: Path) -> _DatedLog | None:
    logs = (file for file in logs_in(folder) if not file.name.startswith(WORKFLOW))
    if newest := max(logs, key=lambda file: file.stat().st_mtime_ns, default=None):
        return newest.stat().st_mtime_ns, Path(newest.path)
    return None


def _worktree_logs(
    data: Path, root: Path, main: Path, since: int
) -> Iterator[tuple[_DatedLog, bool]]:
    """Yield the logs that count besides those stored for `root`, and whether each is near.

    Near is in `root`, at a worktree's top, or in or below a worktree's copy of `root`. Folders with
    no log newer than `since` are skipped.
    """
    from wave_code.store.catalog import list_sessions

    top = repo_root(root) or root
    for stored in (data / "projects").glob("*/"):
        began = _workdir_of(stored)
        if not began or not began.is_relative_to(main):
            continue
        if not (newest := _newest(stored)) or newest[0] <= since:
            continue
        # A session may have entered or left a worktree since it began.
        for summary in list_sessions(data, began):
            if summary.id.startswith(WORKFLOW):
                continue
            workdir, log = Path(summary.workdir), (int(summary.modified * 1e9), Path(summary.path))
            worktree = repo_root(workdir)
            if workdir == root:
                yield log, True
            elif worktree and top in (main, worktree) and _is_waves_worktree(worktree, main):
                copy = worktree / root.relative_to(top)
                yield log, workdir == worktree or workdir.is_relative_to(copy)


def _is_waves_worktree(checkout: Path, main: Path) -> bool:
    return checkout.is_relative_to(main / ".wave") and main_checkout(checkout) == main


def _workdir_of(stored: Path) -> Path | None:
    """Return the folder whose sessions are stored here. The name is too short to tell."""
    with suppress(OSError):
        for log in islice(logs_in(stored), 5):  # a log may be damaged, or not ours
            if header := read_header(Path(log.path)):
                return Path(header.workdir)
    return None


def reopen(data: Path, root: Path, path: Path) -> SessionLog:
    """Lock a stored session. One from the Node version is first copied to a file of ours."""
    if path.parent == project_dir(data, root) or is_ours(path):
        return SessionLog(path)
    from wave_code.store.node import node_entries, node_tasks

    header, *history = node_entries(path)
    if not history:
        raise SessionError(f"{path} holds no conversation that can be read.")
    assert isinstance(header, Header)
    folder = project_dir(data, Path(header.workdir or root))
    log = SessionLog(folder / path.name, header)
    log.adopt([*history, *node_tasks(data, path.stem)])
    return log


def forked(data: Path, root: Path, original: SessionLog, new_id: str = "") -> SessionLog:
    """Return a new session that starts with the history of `original`."""
    log = SessionLog.create(data, root, session_id=new_id, continues=original.id)
    log.adopt(original.entries())
    if title := original.conversation.title:
        log.append(Titled(f"{title} (fork)", log.id))
    return log


@contextmanager
def temporary_copy(data: Path, original: SessionLog, copy_id: str) -> Iterator[SessionLog]:
    """Close `original`, and give a log with its history that is deleted afterwards."""
    from wave_code.system.held_folders import abandoned_folders, held_folder, remove_held

    for abandoned in abandoned_folders(data / "tmp"):
        remove_held(abandoned)
    with held_folder(data / "tmp") as folder:
        header = new_header(Path(original.conversation.workdir))
        with closing(original):
            log = SessionLog(folder / f"{copy_id}.jsonl", header)
            if original.saved:
                log.adopt(original.entries())
        yield log


def home_of(log: SessionLog, root: Path) -> Path | None:
    """Return the folder that a session worked in, if that is `root` or in the same repository."""
    workdir = Path(log.conversation.workdir or root)
    if well_formed(str(workdir)) == well_formed(str(root)):
        return root
    repository = main_repo_root(root)
    if (main := main_checkout(workdir)) and main_repo_root(main) == repository:
        with suppress(OSError):  # git deletes an emptied subfolder, and the worktree stays
            workdir.mkdir(parents=True, exist_ok=True)
    same = workdir.is_dir() and repository is not None and main_repo_root(workdir) == repository
    return workdir if same else None
