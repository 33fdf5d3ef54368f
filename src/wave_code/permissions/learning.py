"""Learns the values in secret files, so that prompts and the output of calls can be masked."""

import asyncio
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec import Struct

from wave_code.config.load import Config
from wave_code.config.secret_files import VENDORED, is_settings_file, secret_files_in
from wave_code.config.secret_search import secret_files_under, settings_files_under
from wave_code.config.secret_shapes import has_base64_run
from wave_code.config.secrets import Secrets
from wave_code.permissions.guarded import CREDENTIALS, secret_kind
from wave_code.permissions.policy import Policy
from wave_code.protocol.access import Access, Fetches, Reads, Runs, Writes
from wave_code.protocol.errors import ToolError
from wave_code.protocol.text import without_escapes
from wave_code.system.files import read_regular

_MAX_AGE = 2.0  # seconds for which a pass serves the calls that the policy has seen through
_MAX_WATCHED = 50  # files that are checked before every call
_MAX_SETTINGS = 200  # files of a tree that are learnt before a call names them
_MAX_WORDS = 30
_SMALL_FILE = 100_000  # bytes, which take less time to read than to hand to a thread
_MAX_KEY_FILE = 1_000_000
# The policy lets these search secret files unasked, so they never rely on an earlier pass.
_SEARCHES = r"grep|\brg\b|\bdiff\b"
# A whole line of a PEM or OpenSSH key, perhaps after the `+` of a diff or the `n` of an escape.
_KEY_LINE = r"(?<![A-Za-z0-9+/])(?:[A-Za-z0-9+/]{64,65}|[A-Za-z0-9+/]{70,71})(?![A-Za-z0-9+/=])"


class _Pass(Struct, frozen=True):
    """One search for secret files. While what it found is unchanged, the next call needs none."""

    zone: tuple[Path, ...]
    time: float
    stamps: dict[str, tuple[int, int] | None]

    def is_current(self, policy: Policy) -> bool:
        if self.zone != policy.zone or time.monotonic() - self.time > _MAX_AGE:
            return False
        return all(_stamp(path) == stamp for path, stamp in self.stamps.items())


_passes: WeakKeyDictionary[Secrets, _Pass] = WeakKeyDictionary()
_locks: WeakKeyDictionary[Secrets, asyncio.Lock] = WeakKeyDictionary()


async def learn_secrets(config: Config, policy: Policy, access: Access) -> None:
    secrets = config.secrets
    if isinstance(access, Runs):
        await _make_pass(secrets, policy, afresh=bool(re.search(_SEARCHES, access.command)))
        for path in _files_in(access):
            await _learn_file(secrets, policy, path)
    elif isinstance(access, Reads | Writes):
        await _make_pass(secrets, policy)
        await _learn_file(secrets, policy, access.path)
    elif isinstance(access, Fetches):  # the error page of a local server may list its settings
        await _make_pass(secrets, policy)


async def learn_from_input(config: Config, policy: Policy, text: str) -> None:
    """Learn the secrets that a prompt or a hook's answer may show. No call need have run yet."""
    await _make_pass(config.secrets, policy)
    if "diff --git " in text:
        await asyncio.to_thread(config.secrets.add_diff, text, str(policy.project))


async def learn_from_output(config: Config, policy: Policy, text: str, *, opaque: bool) -> None:
    """Learn the secrets that `text` may show and that could not be known before it was made.

    An `opaque` call, such as a script, may have read any file, even one that it has just written.
    """
    secrets = config.secrets
    if opaque and text:
        _passes[secrets] = await asyncio.to_thread(_learn_all, secrets, policy, 0)
    if any(secrets.redact(line) == line for line in _possible_key_lines(without_escapes(text))):
        for top in (policy.project, *policy.added):
            for path in await _files_with_keys(config, top):
                await _learn_file(secrets, policy, path)


async def _make_pass(secrets: Secrets, policy: Policy, *, afresh: bool = False) -> None:
    # Calls that run together share one pass, and so reach their approvals in order.
    async with _locks.setdefault(secrets, asyncio.Lock()):
        last = _passes.get(secrets)
        if last is None and policy.fenced:  # the user's piped text comes from that checkout
            await asyncio.to_thread(_learn_under, secrets, policy.fenced, policy.data)
        if afresh or last is None or not last.is_current(policy):
            max_age = 0 if afresh else _MAX_AGE
            _passes[secrets] = await asyncio.to_thread(_learn_all, secrets, policy, max_age)


def _possible_key_lines(text: str) -> list[str]:
    if not has_base64_run(text, 64):
        return []
    return [line for line in re.findall(_KEY_LINE, text) if not (line.islower() or line.isupper())]


async def _files_with_keys(config: Config, top: Path) -> list[Path]:
    """Return the files that contain a private key, whatever they are called."""
    from wave_code.system.ripgrep import ripgrep, walk_options

    arguments = [*walk_options(top, ignored=True), *(f"--glob=!{name}" for name in VENDORED)]
    arguments += [f"--max-filesize={_MAX_KEY_FILE}", "--files-with-matches", "PRIVATE KEY", "."]
    try:
        done = await ripgrep(arguments, top, config.command_env)
    except ToolError:  # the folder is gone
        return []
    return [top / name for name in os.fsdecode(done.stdout).split("\0")[:-1]]


def _files_in(run: Runs) -> list[Path]:
    """Return the existing files that a command's first words name."""
    words = dict.fromkeys(word.strip("'\";") for word in run.command.split()[1:_MAX_WORDS])
    return [run.cwd / word for word in words if os.path.isfile(os.path.join(run.cwd, word))]


def _learn_all(secrets: Secrets, policy: Policy, max_age: float) -> _Pass:
    stamps = {str(policy.root): _stamp(str(policy.root))}
    paths = secret_files_in(policy.root)
    for top in (policy.project, *policy.added):
        paths += secret_files_under(top, policy.data, max_age)
        for path in settings_files_under(top)[:_MAX_SETTINGS]:
            secrets.add_settings(path)
    stamps |= {path: _stamp(path) for path in paths[:_MAX_WATCHED]}
    for path in (*paths, *(f"{policy.home}{os.sep}{name}" for name in CREDENTIALS)):
        secrets.add_file(path)
    return _Pass(policy.zone, time.monotonic(), stamps)


def _learn_under(secrets: Secrets, top: Path, data: Path) -> None:
    for path in secret_files_under(top, data, _MAX_AGE):
        secrets.add_file(path)


async def _learn_file(secrets: Secrets, policy: Policy, path: Path) -> None:
    with suppress(OSError, ValueError):
        real = os.path.realpath(path)
        if is_settings_file(path.name):
            secrets.add_settings(real)
        if secret_kind(policy, real) or secret_kind(policy, str(path)):
            await asyncio.to_thread(secrets.add_file, real)
        elif (size := os.stat(real).st_size) <= _SMALL_FILE:
            _learn_keys(secrets, path)
        elif size <= _MAX_KEY_FILE:
            await asyncio.to_thread(_learn_keys, secrets, path)


def _learn_keys(secrets: Secrets, path: Path) -> None:
    """Learn the private keys in a file.

    A range of lines may show the middle of a key, where no shape gives it away.
    """
    if b"PRIVATE KEY" in (data := read_regular(path, _MAX_KEY_FILE)):
        secrets.add_private_keys(data.decode(errors="replace"))


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size
