"""`/rewind`, `/undo` and `/diff`: what the conversation changed, and going back."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path

from wave_code.checkpoints.changes import Changes, PathChange
from wave_code.checkpoints.operations import kind_of, read_operation
from wave_code.checkpoints.planning import Plan, Reason
from wave_code.checkpoints.snapshots import ABSENT, LostError, folders_above, label
from wave_code.checkpoints.trees import contents
from wave_code.commands import rewinding as history
from wave_code.core.session import Session
from wave_code.protocol.diff import unified_diff
from wave_code.protocol.errors import SessionError
from wave_code.protocol.messages import UserMessage
from wave_code.protocol.text import first_few, one_line, plural
from wave_code.protocol.views import Menu, Row, Text, View
from wave_code.system.files import encoding_of

USAGE = "Usage: /rewind [NUMBER [both|conversation|files] [overwrite] | undo [keep|overwrite]]"
MAX_NAMES = 200  # of each kind, in one view
MAX_DIFF_FILES = 1_000
MAX_DIFF_BYTES = 2_000_000  # of one file, and of the whole diff

_SCOPES: dict[str, history.Scope] = {
    "both": "both",
    "conversation": "conversation",
    "files": "files",
}
_HEADINGS: dict[Reason, str] = {
    "changed": "Left alone, since you or another program changed them",
    "unsure": "Left alone, since they changed while a background job ran or after Wave was killed",
    "only copy": "Kept, since they may hold the only copy of something",
    "history": "Left alone, since they hold a repository's history",
    "blocked": "Not restored, since something else is now in their place",
    "open": "Not restored, since a running program has the database open",
    "unsaved": "Not restored, since they were too large, unreadable or ignored",
    "dependency": "Not restored, since they are dependency or cache folders",
    "elsewhere": "Left alone, since they are in a folder that the session has left",
}


async def rewind(session: Session, arguments: str) -> View:
    words = arguments.lower().split()
    if overwrite := words[-1:] == ["overwrite"]:
        words.pop()
    match words:
        case [] if not overwrite:
            return await _prompts(session)
        case ["undo"]:
            return await (_undone(session, overwrite=True) if overwrite else _undo(session))
        case ["undo", "keep"] if not overwrite:
            return await _undone(session, overwrite=False)
        case [number] if not overwrite:
            return await _choices(session, number)
        case [number, scope] if scope in _SCOPES:
            return await _rewound(session, number, _SCOPES[scope], overwrite=overwrite)
    raise SessionError(USAGE)


async def undo(session: Session, arguments: str) -> View:
    """Take back the last prompt and its file changes."""
    if arguments.strip():
        raise SessionError("Usage: /undo. To go back further, use /rewind.")
    if not (prompts := history.prompts_in(await session.transcript())):
        return Text("There is no prompt to take back.")
    return await _rewound(session, str(len(prompts)), "both", overwrite=False)


async def diff(session: Session, arguments: str) -> View:
    config = session.config
    if not (changes := await history.all_changes(session)):
        return Text("This conversation has changed no files.")
    shown = dict(list(changes.items())[:MAX_DIFF_FILES])
    blobs = {state.blob for c in shown.values() for state in (c.old, c.new) if state.blob}
    texts: dict[str, bytes] = {}
    room = 50 * MAX_DIFF_BYTES
    async for batch in await contents(history.store_of(session), config.command_env, blobs):
        for blob, content in batch.items():
            if len(content) <= min(room, MAX_DIFF_BYTES) and b"\0" not in content:
                texts[blob] = content
                room -= len(content)
    parts = await asyncio.to_thread(list, _diffs(shown, texts, config.project))
    if len(parts) < len(changes):
        parts.append(f"{plural(len(changes) - len(parts), 'file')} more changed.\n")
    return Text(session.redact("".join(parts)).removesuffix("\n"), "diff")


def _diffs(changes: Changes, texts: dict[str, bytes], root: Path) -> Iterator[str]:
    room = MAX_DIFF_BYTES
    for path, change in changes.items():
        name, old, new = label(path, root), change.old, change.new
        text = ""
        if all(state == ABSENT or state.blob in texts for state in (old, new)):
            text = unified_diff(_text(texts.get(old.blob)), _text(texts.get(new.blob)), name)
        yield text or f"{name}: {_in_words(change)}\n"
        if (room := room - len(text)) < 0:
            return


def _text(content: bytes | None) -> str | None:
    return None if content is None else content.decode(encoding_of(content), "replace")


def _in_words(change: PathChange) -> str:
    old, new = change.old, change.new
    if old.kind == new.kind == "file" and old.blob == new.blob:
        if old.executable == new.executable:
            return "permissions changed"
        return "made executable" if new.executable else "no longer executable"
    verb = "created" if old == ABSENT else "deleted" if new == ABSENT else "changed"
    return f"{verb} ({'not shown' if old.is_saved and new.is_saved else 'not saved'})"


async def _prompts(session: Session) -> View:
    rows = []
    for number, (prompt, changes) in enumerate(await history.changes_by_prompt(session), 1):
        detail = "its snapshots are lost" if changes is None else "no file changes"
        if changes:
            names = [label(path, session.config.project) for path in changes]
            detail = f"changed {first_few(names, 3)}"
        rows.append(Row(f"{number}. {_title(prompt)}", detail, command=f"/rewind {number}"))
    if not rows:
        return Text("There is no prompt to go back to.")
    return Menu("Rewind to before which prompt?", tuple(reversed(rows)))


async def _choices(session: Session, number: str) -> View:
    prompt = await _numbered(session, number)
    try:
        planned = await history.preview(session, prompt.id)
        body = _report(session, planned, done=False)
    except LostError as error:
        planned, body = history.Rewind(), [str(error)]
    offers = [("Restore the conversation only", "conversation")]
    if planned.restores:
        offers.insert(0, ("Restore the conversation and the files", "both"))
        offers.append(("Restore the files only", "files"))
    if contested := planned.files.contested:
        overwriting = f"overwriting {plural(len(contested), 'file')} left alone or kept above"
        offers.append((f"Restore the conversation and the files, {overwriting}", "both overwrite"))
        offers.append((f"Restore the files only, {overwriting}", "files overwrite"))
    rows = tuple(Row(text, command=f"/rewind {number} {words}") for text, words in offers)
    return Menu(f"Rewind to before: {_title(prompt)}", rows, "\n".join(body))


async def _rewound(session: Session, number: str, scope: history.Scope, *, overwrite: bool) -> View:
    prompt = await _numbered(session, number)
    done = await history.rewind(session, prompt.id, scope, overwrite=overwrite)
    lines = [f"Rewound the conversation to before: {_title(prompt)}"] if done.conversation else []
    if scope != "conversation":
        lines += _report(session, done, done=True)
    if done.conversation or done.files.steps:
        lines.append("/rewind undo takes this back.")
    if not done.conversation and done.files.contested:
        lines.append(f"/rewind {number} files overwrite restores the rest too.")
    text = "\n".join(lines)
    if not done.conversation:
        return Text(text)
    return Text(text, draft=done.draft, draft_images=prompt.images, draft_display=prompt.display)


async def _undo(session: Session) -> View:
    """Undo the latest rewind, but ask first if a file has changed since."""
    if contested := (await history.preview_undo(session)).contested:
        rows = (
            Row("Undo, and leave those as they are", command="/rewind undo keep"),
            Row("Undo, and overwrite them", command="/rewind undo overwrite"),
        )
        names = _folded([("", label(path, session.config.project)) for path in contested])
        return Menu(
            "Undo the rewind?", rows, "\n".join(_listing("Changed since the rewind", names))
        )
    return await _undone(session, overwrite=False)


async def _undone(session: Session, *, overwrite: bool) -> View:
    done = await history.undo(session, overwrite=overwrite)
    state = "is back" if done.conversation else "is unchanged"
    lines = _files(session.config.project, done.files, "Restored")
    if done.repairs:
        lines.append("The sparse-checkout patterns are back too.")
    if kind := kind_of(read_operation(session.config.project)):
        lines.append(f"A {kind} is still in progress, and what is staged stays as it is.")
    return Text("\n".join([f"Undid the rewind. The conversation {state}.", *lines]))


async def _numbered(session: Session, number: str) -> UserMessage:
    if not number.isdecimal() or len(number) > 9:
        raise SessionError(USAGE)
    prompts = list(history.prompts_in(await session.transcript()).values())
    if not 1 <= int(number) <= len(prompts):
        raise SessionError(f"There is no prompt {number}: this conversation has {len(prompts)}.")
    return prompts[int(number) - 1]


def _report(session: Session, rewind: history.Rewind, *, done: bool) -> list[str]:
    """Say what a rewind restores, and name everything that it does not."""
    project = session.config.project
    lines = _files(project, rewind.files, "Restored" if done else "Files to restore")
    for repair in rewind.repairs:
        where = "git"
        if repair.checkout != project:
            where = f"the repository {label(os.fsencode(repair.checkout), project)}"
        lines += _listing(f"{'Brought' if done else 'To bring'} back in {where}", repair.additions)
        lines += _listing(f"Left as it is in {where}", repair.left)
    if rewind.blind:
        lines.append("Some edits or commands ran without a snapshot, so their changes stay.")
    # Caches are everywhere. They are named only where silence would claim too much.
    unseen = [path for path, kind in rewind.unseen.items() if kind == "folder" or not lines]
    if unseen:
        names = first_few([label(path, project) for path in unseen], 5)
        lines += [] if lines else ["Nothing that Wave watches has changed."]
        lines.append(f"Wave does not look inside {names}.")
    if rewind.ran_commands and not lines:
        return [
            "Nothing that Wave watches has changed.",
            "Wave does not look outside the project, or at git's hooks and reflogs.",
        ]
    return lines or ["No file needed restoring." if done else "No file needs restoring."]


def _files(project: Path, files: Plan, heading: str) -> list[str]:
    restored = []
    for step in files.steps:
        verb = _verb(exists=step.now != ABSENT, should_exist=step.target != ABSENT)
        restored.append((f"{verb:<8}  ", label(step.path, project)))
    # Most folders come and go with their files, and need no line of their own.
    paths = [*(step.path for step in files.steps), *files.left]
    implied = {*paths, *(folder for path in paths for folder in folders_above(path))}
    for folder, (now, wanted) in sorted(files.folders.items()):
        if folder not in implied or None not in (now, wanted):
            verb = _verb(exists=now is not None, should_exist=wanted is not None)
            restored.append((f"{verb:<8}  ", f"{label(folder, project)}/"))
    lines = _listing(heading, _folded(restored))
    for reason, text in _HEADINGS.items():
        left = [("", label(path, project)) for path, why in files.left.items() if why == reason]
        lines += _listing(text, _folded(left))
    return lines


def _folded(rows: list[tuple[str, str]], folder: str = "") -> list[str]:
    """Join each prefix and path. A folder that would crowd out the rest gets one line."""
    children: dict[str, list[tuple[str, str]]] = {}
    for prefix, path in rows:
        name, slash, _ = path.removeprefix(folder).partition(os.sep)
        children.setdefault(name + slash, []).append((prefix, path))
    lines: list[str] = []
    for name, held in children.items():
        lines += _folded(held, folder + name) if name.endswith(os.sep) else map("".join, held)
    return [f"{len(rows):,} files in {folder}"] if folder and len(lines) > MAX_NAMES else lines


def _verb(*, exists: bool, should_exist: bool) -> str:
    if not should_exist:
        return "delete"
    return "revert" if exists else "recreate"


def _listing(heading: str, items: list[str]) -> list[str]:
    if not items:
        return []
    lines = [f"{heading}:", *(f"  {item}" for item in items[:MAX_NAMES])]
    if len(items) > MAX_NAMES:
        lines.append(f"  and {len(items) - MAX_NAMES:,} more")
    return lines


def _title(prompt: UserMessage) -> str:
    return one_line(prompt.display or prompt.text, 60) or "(an image)"
