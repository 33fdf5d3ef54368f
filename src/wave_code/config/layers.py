"""One settings file at a time: where it is, how it is checked, and how several combine."""

import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wave_code.config.settings import CHOICES, Permissions, Settings
from wave_code.protocol.access import FileRules
from wave_code.protocol.errors import ConfigError
from wave_code.system.files import read_text
from wave_code.system.paths import expand

Json = dict[str, Any]
Scope = Literal["user", "project", "local"]

# The weakest is first. Claude Code's files all rank below Wave's.
PROJECT_FILES = (
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".wave/settings.json",
    ".wave/settings.local.json",
)
LOCAL_FILES = PROJECT_FILES[1::2]
SIZE_LIMIT = 2_000_000
FLAG = "--settings"

_BY_NAME = ("env", "models", "hooks", "enabledPlugins", "marketplaces", "lspServers")
_ADDED_TO = ("env", "hooks", "permissions")
_GUARDS = ("permissions", "deny", "ask", "hooks", "sandbox")
_BORROWED_KEYS = ("hooks", "permissions", "statusLine", "lspServers")
_BORROWED_MODES = ("default", "acceptEdits", "plan", "dontAsk")


class Layer(Struct, frozen=True):
    """What one file says, already checked, under the file's own key names."""

    path: Path
    values: Json
    managed: bool = False  # its sections replace the user's whole, but for `_ADDED_TO`
    folder: Path | None = None  # the project's folder that it configures; None for all others
    restricted: bool = False  # it is only the part of a file that needs no trust
    lost: bool = False  # it is what a file forbade before it was removed
    disables_hooks: bool = False  # all but the managed ones; only `--settings` can do that

    @property
    def settings(self) -> Settings:
        return msgspec.convert(self.values, Settings)

    @property
    def borrowed(self) -> bool:
        return self.path.parent.name == ".claude"


def user_files(home: Path, data: Path) -> tuple[Path, Path]:
    """Return the user's own settings files, weakest first."""
    return home / ".claude/settings.json", data / "settings.json"


def read_json(path: Path, limit: int = SIZE_LIMIT) -> Json:
    """Return the object in a file. A missing file is an empty one; a broken one is an error."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ConfigError(f"{path} is not a regular file.")
        return parse_json(read_text(path, limit), path)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        cause = error.strerror
        raise ConfigError(f"Cannot read {path}: {cause}." if cause else f"{error}.") from None


def parse_json(text: str, source: Path | str) -> Json:
    """Return the object in `text`. Raises `ConfigError`, which names `source` and the line."""
    try:
        values = msgspec.json.decode(text, type=Json) if text.strip() else {}
        if text.count(":") != msgspec.json.encode(values).count(b":"):  # so some key was dropped
            _refuse_repeats(source, text)
        return values
    except RecursionError:
        raise ConfigError(f"{source} is nested too deeply.") from None
    except msgspec.ValidationError as error:
        raise ConfigError(f"{source} must hold a JSON object: {error}.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ConfigError(f"{source} is not valid JSON: {_locate(text) or error}.") from None


def _refuse_repeats(path: Path | str, text: str) -> None:
    """Refuse a repeated key.

    A second `"deny"`, pasted in or left by a merge, would silently replace the first.
    """
    import json

    def check(pairs: list[tuple[str, object]]) -> Json:
        values: Json = {}
        for key, value in pairs:
            # People repeat a key such as "//" to write comments.
            if values.setdefault(key, value) != value and key[:1].isalnum():
                raise ConfigError(f"{path} has the key `{key}` twice in one object. Merge the two.")
        return values

    json.loads(text, object_pairs_hook=check)


def _locate(text: str) -> str:
    """Give an error's position as a line, because msgspec counts bytes."""
    import json

    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return f"{error.msg} at line {error.lineno}, column {error.colno}"
    except (ValueError, RecursionError):
        pass
    return ""


def read_layer(path: Path, folder: Path | None = None) -> Layer:
    """Read a settings file of a project's `folder`, or else one of the user's own."""
    return replace(make_layer(path, read_json(path), home=folder is None), folder=folder)


def flag_layer(given: str, cwd: Path, home: Path) -> Layer:
    """Read a value of `--settings`, which is JSON text or the path of a file."""
    path, text = Path(FLAG), given
    if not given.lstrip().startswith("{"):
        path = expand(given, cwd, home)
        try:
            text = read_text(path, SIZE_LIMIT)  # it may be a pipe, as in `--settings <(...)`
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ConfigError(f"{FLAG}: cannot read {path}: {cause}.") from None
    found = parse_json(text, path)
    layer = make_layer(path, found)
    if rules := layer.values.get("permissions"):  # they may have been written for Claude Code
        layer.values["permissions"] = _anchor(rules, ".", ("ask", "deny"))
    return replace(layer, disables_hooks=found.get("disableAllHooks") is True)


def make_layer(path: Path, found: Json, *, home: bool = False) -> Layer:
    """Keep the keys that Wave uses. Raises `ConfigError` with the file and key of a bad value."""
    borrowed = path.parent.name == ".claude"
    if not borrowed:
        _refuse_slips(path, found)
    keys = _BORROWED_KEYS if borrowed else Settings.__struct_encode_fields__
    values = {key: found[key] for key in keys if found.get(key) is not None}
    if isinstance(sandbox := found.get("sandbox"), dict):
        values |= _sandbox_section(sandbox, borrowed)
    if isinstance(rules := values.get("permissions"), dict) and "defaultMode" in rules:
        mode = rules["defaultMode"]
        if not borrowed or mode in _BORROWED_MODES:
            values["permissions"] = {"permissionMode": mode} | rules
    if values:
        _check(path, values)
    if borrowed:
        if found.get("disableAllHooks"):
            values.pop("hooks", None)
            values.pop("statusLine", None)
        if rules:
            base, verdicts = "~/.claude" if home else ".", ("allow", "ask", "deny")
            values["permissions"] = _anchor(values["permissions"], base, verdicts)
    return Layer(path, values)


def _sandbox_section(section: Json, borrowed: bool) -> Json:
    """Read the `sandbox` section.

    Claude Code lists the hosts under `sandbox.network`. Most of its keys mean other things.

    Its `enabled` is kept, because the allow rules beside it were written for confined commands.
    """
    kept = dict(section)
    if borrowed:
        kept = {"enabled": True} if section.get("enabled") is True else {}
    if isinstance(network := section.get("network"), dict):
        kept.pop("network", None)
        if hosts := network.get("allowedDomains"):
            kept = {"allowedDomains": hosts} | kept
    return {"sandbox": kept} if kept or not borrowed else {}


def _refuse_slips(path: Path, found: Json) -> None:
    """Refuse a misspelt guard.

    Unknown keys are ignored, but one that is nearly a guard's would leave that guard off.
    """
    rules = found.get("permissions")
    for prefix, section, known in (("", found, Settings), ("permissions.", rules, Permissions)):
        for key, value in section.items() if isinstance(section, dict) else ():
            unknown = key not in known.__struct_encode_fields__ and key.strip().isalpha()
            if unknown and value and isinstance(value, dict | list):
                from difflib import get_close_matches

                for near in get_close_matches(key.strip().lower(), _GUARDS, 1, 0.8):
                    meant = f"permissions.{near}" if near in ("deny", "ask") else near
                    raise ConfigError(f"{path}: `{prefix}{key}` is no key. Did you mean `{meant}`?")


def _check(path: Path, values: Json) -> None:
    try:
        settings = msgspec.convert(values, Settings)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        key = where.removesuffix("`")
        if (section := key.partition("[...]")[0]) in _BY_NAME and section != key:
            key = key.replace("[...]", f".{_bad_name(section, values[section])}", 1)
        if choices := get_args(CHOICES.get(key.rpartition(".")[2])):
            problem = f"It must be one of {', '.join(choices)}"
        raise ConfigError(f"{path}: `{key}` is wrong. {problem}.") from None
    for name, value in settings.env.items():
        if not name or "=" in name or "\0" in name + value:
            raise ConfigError(f"{path}: `env` has a variable that cannot be set: {name!r}.")


def _bad_name(section: str, entries: Json) -> str:
    """Find the entry of a mapping that msgspec refused, because it does not name it."""
    for name, entry in entries.items():
        try:
            msgspec.convert({section: {name: entry}}, Settings)
        except msgspec.ValidationError:
            return name
    return "*"


def anchored(rule: str, base: str = ".") -> str:
    """Anchor one rule at its folder.

    To Claude Code, `Edit(/src/**)` starts at the project; to Wave, at the file system's root.
    """
    tool, _, pattern = rule.partition("(")
    rooted = pattern.startswith("/") and not pattern.startswith("//")
    return f"{tool}({base}{pattern}" if rooted and tool in ("Read", "Edit", "Write") else rule


def as_claude_reads(rules: list[str], verdict: str, base: str = ".") -> list[str]:
    """Anchor rules at their folder. A rule that restricts is kept under both readings."""
    kept = [] if verdict == "allow" else rules
    return list(dict.fromkeys([*kept, *(anchored(rule, base) for rule in rules)]))


def _anchor(permissions: Json, base: str, verdicts: Iterable[str]) -> Json:
    given = permissions.keys() & verdicts
    return permissions | {key: as_claude_reads(permissions[key], key, base) for key in given}


def restrictions(layer: Layer) -> Layer:
    """Return the part of a layer that needs no trust, because it can only tighten."""
    rules = layer.values.get("permissions", {})
    values: Json = {"permissions": {key: rules[key] for key in ("ask", "deny") if key in rules}}
    if layer.values.get("sandbox", {}).get("enabled"):
        values["sandbox"] = {"enabled": True}
    return replace(layer, values=values, restricted=True)


def file_rules(layers: Iterable[Layer]) -> tuple[FileRules, ...]:
    """Return what each layer forbids, in a form that a session can store.

    A sandbox that a later layer turns off is not in force, so it is left out.
    """
    found: list[FileRules] = []
    for layer in layers:
        rules = layer.values.get("permissions", {})
        deny, ask = tuple(rules.get("deny", ())), tuple(rules.get("ask", ()))
        sandbox = layer.values.get("sandbox", {}).get("enabled")
        if sandbox is False:
            found = list(without_sandbox(found))
        if deny or ask or sandbox:
            path, folder = os.fsencode(layer.path), os.fsencode(layer.folder or "")
            found.append(FileRules(path, folder, deny, ask, bool(sandbox)))
    return tuple(found)


def without_sandbox(files: Iterable[FileRules]) -> tuple[FileRules, ...]:
    return tuple(replace(it, sandbox=False) for it in files if it.deny or it.ask)


def with_lost_rules(lost: Iterable[FileRules], known: Iterable[FileRules]) -> tuple[FileRules, ...]:
    """Add to `lost` those of the `known` rules whose file is gone, as after `git stash -u`.

    A folder that is gone as a whole, such as a worktree, has nothing left to guard.
    """
    gone = (it for it in known if not os.path.exists(it.path))
    removed = (it for it in gone if not it.folder or os.path.isdir(it.folder))
    return tuple(dict.fromkeys([*lost, *removed]))


def still_lost(lost: Iterable[FileRules], layers: Sequence[Layer]) -> tuple[FileRules, ...]:
    """Drop the lost rules that their file has again.

    A new file of the same name is not enough, because "always allow" makes one.
    """
    left = []
    for rules in lost:
        back = [layer for layer in layers if os.fsencode(layer.path) == rules.path]
        now = merge(back).permissions
        deny = tuple(rule for rule in rules.deny if rule not in now.deny)
        ask = tuple(rule for rule in rules.ask if rule not in now.ask)
        has_switch = any("enabled" in layer.values.get("sandbox", {}) for layer in back)
        sandbox = rules.sandbox and not has_switch
        if deny or ask or sandbox:
            left.append(replace(rules, deny=deny, ask=ask, sandbox=sandbox))
    return tuple(dict.fromkeys(left))


def lost_layer(rules: FileRules, folders: Sequence[Path]) -> Layer:
    """Return lost rules as a layer. If the session has left their folder, they follow it."""
    values: Json = {"permissions": {"deny": list(rules.deny), "ask": list(rules.ask)}}
    if rules.sandbox:
        values["sandbox"] = {"enabled": True}
    folder = next((it for it in folders if os.fsencode(it) == rules.folder), None)
    return Layer(Path(os.fsdecode(rules.path)), values, folder=folder, restricted=True, lost=True)


def merge(layers: Iterable[Layer]) -> Settings:
    """Merge the layers.

    Later layers win, name by name. Lists of rules, hooks and hosts add up, without repeats.
    """
    merged: Json = {}
    for layer in layers:
        for key, value in layer.values.items():
            replaces = key == "statusLine" or (layer.managed and key not in _ADDED_TO)
            if replaces or not isinstance(value, dict):
                merged[key] = value
                continue
            section = merged.setdefault(key, {})
            for name, new in value.items():
                if key == "models":
                    section[name] = section.get(name, {}) | new
                elif key in ("hooks", "permissions", "sandbox") and isinstance(new, list):
                    section[name] = _union(section.get(name), new)
                elif new is not None:
                    section[name] = new
    return msgspec.convert(merged, Settings)


def _union(old: Any, new: list[Any]) -> list[Any]:
    items = [*old, *new] if isinstance(old, list) else new
    return list({msgspec.json.encode(item, order="sorted"): item for item in items}.values())
