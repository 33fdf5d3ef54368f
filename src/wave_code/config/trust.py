"""Whether the user has accepted what a project would turn on. The record is kept outside it."""

import os
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wave_code.config.frontmatter import Markdown
from wave_code.config.git_config import GitProgram, programs_run
from wave_code.config.grants import Grant, file_grants, script_content, settings_grant
from wave_code.config.layers import (
    LOCAL_FILES,
    PROJECT_FILES,
    Json,
    Layer,
    read_layer,
    user_files,
)
from wave_code.protocol.text import printable
from wave_code.system.paths import (
    configuring_folders,
    data_dir,
    home_dir,
    main_checkout,
    project_dir,
    project_root,
)

Env = Mapping[str, str]

GUARD_EVENTS = ("PreToolUse", "PermissionRequest")  # whose hooks can stop a call
_ABSENT = Grant(b"", ())
# A package manager replaces these at every install, and no pull brings them.
_INSTALLED = {"node_modules", ".venv", "venv"}
# The keys that every trust record has seen. One that Wave learnt later waits by itself.
_FIRST_BORROWED_KEYS = ("hooks", "permissions")
_FIRST_KEYS = (
    *_FIRST_BORROWED_KEYS,
    *("env", "model", "models", "enabledPlugins", "marketplaces", "language", "worktree"),
    *("autoMemoryEnabled", "cleanupPeriodDays", "sandbox", "workflow"),
)


class TrustedEdit(Struct, frozen=True):
    """Wave turned one content of a settings file into another, which stands as the first did."""

    before: str
    after: str
    own: bool  # the first granted nothing, so all that the file grants came from the user


class TrustRecord(Struct):
    """What the user accepted in one folder. Files are named by their path from that folder."""

    root: str
    accepted: dict[str, str] | None = None  # digests; None until the user trusts the folder
    edits: dict[str, TrustedEdit] = {}
    scripts: dict[str, str] | None = None  # digests; None in a record of an earlier version
    guards: dict[str, Json] | None = None  # the hooks and plugins of each settings file
    git_programs: list[str] = []  # digests of what the repository's configuration makes git run


class FolderConfig:
    """One folder's configuration, read once, so that what is judged is what gets used."""

    def __init__(self, env: Env, root: Path) -> None:
        self._home = home = home_dir(env)
        self.root, self.data = root.resolve(), data_dir(env)
        self.is_home = self.root == home  # what is there is the user's own
        twin = main_checkout(self.root)
        self.main: FolderConfig | None = FolderConfig(env, twin) if twin else None
        self.record = _read_record(self.data, self.root)
        self.records: list[TrustRecord] = [self.record]
        if self.main:
            self.records.append(self.main.record)

        own = user_files(home, self.data)
        names = [name for name in PROJECT_FILES if self.root / name not in own]
        found = {name: read_layer(self.root / name, self.root) for name in names}
        self.written = {name: layer for name, layer in found.items() if layer.values}
        # What trust is judged on. It differs from `written` only as `partly_waiting` says.
        self.layers = {name: self._seen_part(name, it) for name, it in self.written.items()}
        # A settings file that goes takes its deny rules with it, so that too is a change.
        self.grants = dict.fromkeys(names, _ABSENT)
        self.grants |= {name: settings_grant(it) for name, it in self.layers.items() if it.values}
        self.definitions: dict[str, Markdown] = {}
        if not self.is_home:
            self.grants |= file_grants(self.root, self.definitions)
        self.scripts = self._script_digests()
        self.trusted = self.is_home or any(map(self._matches, self.records))
        if self.record.scripts is None and self._matches(self.record):
            self._upgrade_record()

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    @property
    def waiting(self) -> list[str]:
        """The files that stay off until the folder is trusted."""
        return [] if self.trusted else self._foreign()

    @property
    def partly_waiting(self) -> list[str]:
        """The settings files of which `layers` lacks some keys that the user has not seen."""
        return [name for name, layer in self.layers.items() if layer is not self.written[name]]

    @property
    def changed(self) -> bool:
        """Whether the folder was trusted, and no longer is."""
        return not self.trusted and self._last_accepted() is not None

    @cached_property
    def git_programs(self) -> dict[str, str]:
        """Describe, by its digest, each program that the repository here makes git run."""
        if self.is_home or not os.path.exists(self.root / ".git"):
            return {}
        return {program_digest(it): it.description for it in programs_run(self.root, self._home)}

    def suspended(self) -> list[Layer]:
        """Return the hooks and plugins that were trusted here, and now wait for trust again."""
        if self.trusted or (record := self._last_accepted()) is None:
            return []
        guards = self._guards() if record.guards is None else record.guards
        return [
            Layer(self.root / name, values, folder=self.root)
            for name, values in guards.items()
            if not (self.main and name in LOCAL_FILES and name not in self.layers)
        ]

    def effects(self) -> list[str]:
        """Return what trust would turn on, a printable line each, with what has changed first."""
        lines, changed = [], []
        if not self.trusted and (record := self._last_accepted()):
            changed = [name for name in self.grants if not self._agrees(name, record)]
            scripts = self._changed_scripts(record)
            lines = [f"{name} (changed) is run by a hook or a server" for name in scripts]
        for name in changed:
            effects = self._whole_grant(name).effects or ["may restrict less than it did"]
            lines += [f"{name} (changed) {effect}" for effect in effects]
        for name in dict.fromkeys([*self.waiting, *self.partly_waiting]):
            if name not in changed:
                lines += [f"{name} {effect}" for effect in self._whole_grant(name).effects]
        return list(map(printable, lines))

    def accept(self) -> None:
        """Trust the folder as it was when it was read."""
        if unseen := self.partly_waiting:
            self.grants |= {name: self._whole_grant(name) for name in unseen}
            self.layers = self.written
            self.scripts = self._script_digests()
        self.record.accepted = {name: self._origin(name).before for name in self.grants}
        self.record.scripts, self.record.guards = self.scripts, self._guards()
        self.record.git_programs = list(self.git_programs)
        self._save()
        if self.main and self.main.waiting and self._is_same_as(self.main):
            self.main.accept()  # the worktree may soon be gone, and the answer with it

    def carry_over(self, saved: Layer) -> None:
        """Record Wave's own edit of a settings file, which was read just before it."""
        name = self.name(saved.path)
        if name in self.partly_waiting:
            saved = _first_keys_of(saved)
        origin = self._origin(name)
        after = _digest(settings_grant(saved).content) if saved.values else ""
        self.record.edits[name] = TrustedEdit(origin.before, after, origin.own)
        if self.trusted and self.record.guards is not None:
            self.layers[name] = saved
            self.record.guards = self._guards()
        self._save()

    def _seen_part(self, name: str, layer: Layer) -> Layer:
        """Return the layer without its newer keys, if the rest is just what the user accepted."""
        first = _first_keys_of(layer)
        if first.values == layer.values or self.is_home:
            return layer
        seen = {(record.accepted or {}).get(name) for record in self.records}
        seen |= {record.edits[name].after for record in self.records if name in record.edits}
        if _digest(settings_grant(layer).content) in seen:
            return layer
        digest = _digest(settings_grant(first).content) if first.values else ""
        return first if digest in seen else layer

    def _whole_grant(self, name: str) -> Grant:
        return settings_grant(self.written[name]) if name in self.written else self.grants[name]

    def _script_digests(self) -> dict[str, str]:
        paths = {path for grant in self.grants.values() for path in grant.scripts}
        if self.is_home or not paths:
            return {}
        project = project_root(self.root, self._home)
        return {
            Path(os.path.relpath(path, self.root)).as_posix(): script_digest(path)
            for path in sorted(paths)
            if _is_projects_own(path, project)
        }

    def _guards(self) -> dict[str, Json]:
        kept: dict[str, Json] = {
            name: {key: it.values[key] for key in ("hooks", "enabledPlugins") if key in it.values}
            for name, it in self.layers.items()
        }
        return {name: values for name, values in kept.items() if values}

    def _last_accepted(self) -> TrustRecord | None:
        return next((record for record in self.records if record.accepted is not None), None)

    def _matches(self, record: TrustRecord) -> bool:
        if record.accepted is None:
            return False
        had_guard = record is self.record and _has_guard(record.guards or {})
        if not (self._foreign() or had_guard):  # deleting a guard is a change too
            return True
        unchanged = all(self._agrees(name, record) for name in self.grants)
        return unchanged and not self._changed_scripts(record)

    def _agrees(self, name: str, record: TrustRecord) -> bool:
        digest = self._origin(name).before
        if digest == (record.accepted or {}).get(name, ""):
            return True
        if digest or not self.main:
            return False
        # Git carries neither local nor uncommitted files into a worktree. The main checkout's
        # rules and guards apply in their place.
        if name in LOCAL_FILES:
            return True
        return record is self.main.record and self.main._agrees(name, record)

    def _changed_scripts(self, record: TrustRecord) -> list[str]:
        """Return the scripts that have changed.

        A script that is gone runs nothing, so it is no change.
        """
        if (accepted := record.scripts) is None:
            return []
        return [name for name, now in self.scripts.items() if now and now != accepted.get(name)]

    def _origin(self, name: str) -> TrustedEdit:
        """Return what the file was before Wave's own edits, if nobody has touched it since."""
        grant = self.grants.get(name, _ABSENT)
        now = "" if grant is _ABSENT else _digest(grant.content)
        edits = (record.edits[name] for record in self.records if name in record.edits)
        return next(
            (it for it in edits if it.after == now), TrustedEdit(now, now, not grant.effects)
        )

    def _foreign(self) -> list[str]:
        edited = {name for record in self.records for name in record.edits}
        return [
            name
            for name, grant in self.grants.items()
            if grant.effects and not (name in edited and self._origin(name).own)
        ]

    def _is_same_as(self, other: "FolderConfig") -> bool:
        """Tell whether the user, who has seen this folder, has seen all that waits in `other`."""
        same = all(
            other._whole_grant(name).content == self.grants.get(name, _ABSENT).content
            for name in (*other.waiting, *other.partly_waiting)
        )
        return same and other.scripts == self.scripts

    def _upgrade_record(self) -> None:
        """Bring a record up to the current version.

        A record of an earlier version covers the scripts as they are when it is first read.
        """
        self.record.scripts, self.record.guards = self.scripts, self._guards()
        with suppress(OSError):  # the next start tries again
            self._save()

    def _save(self) -> None:
        from wave_code.config.saving import write_json

        write_json(record_path(self.data, self.root), self.record, private=True)


class ProjectTrust:
    """The folders from a project's root down to `root`, which the user trusts with one answer."""

    def __init__(self, env: Env, root: Path) -> None:
        root, self._home = root.resolve(), home_dir(env)
        self.project = project_root(root, self._home)
        folders = configuring_folders(self.project, root, self._home)
        self.folders = [FolderConfig(env, folder) for folder in folders]
        self._top = self.folders[folders.index(self.project)]

    @property
    def trusted_folders(self) -> list[Path]:
        """A folder in which nothing waits for trust stands as the folder above it does."""
        found, trusted = [], False
        for folder in self.folders:
            trusted = folder.trusted or (trusted and not folder.waiting)
            if trusted:
                found.append(folder.root)
        return found

    @property
    def git_programs(self) -> tuple[str, ...] | None:
        """Return the digests of the programs that git may run. None allows any."""
        if self._top.is_home:
            return None
        records = (record for folder in self.folders for record in folder.records)
        return tuple(digest for record in records for digest in record.git_programs)

    @property
    def trusted(self) -> bool:
        return self.folders[-1].root in self.trusted_folders and not self.effects()

    @property
    def changed(self) -> bool:
        return any(folder.changed for folder in self.folders)

    def effects(self) -> list[str]:
        """Return what trust would turn on. Each line starts with a path from the project's root."""
        lines = [self.prefix(it) + line for it in self.folders for line in it.effects()]
        for digest, description in self._top.git_programs.items():
            if digest not in (self.git_programs or ()):
                lines.append(printable(f".git/config makes git run {description}"))
        return lines

    def prefix(self, folder: FolderConfig) -> str:
        steps = Path(os.path.relpath(folder.root, self.project)).parts
        return printable("".join(f"{step}/" for step in steps))

    def accept(self) -> None:
        for folder in self.folders:
            if folder is self._top or folder.effects():
                folder.accept()


def revoke(env: Env, root: Path) -> Path:
    """Take back the trust in every folder of the project that holds `root`, and return its root."""
    from ast import literal_eval

    home, data = home_dir(env), data_dir(env)
    project = project_root(root.resolve(), home)
    projects = (project, project_root(main_checkout(project) or project, home))
    record_path(data, project).unlink(missing_ok=True)
    for path in (data / "trust").glob("*.json"):
        with suppress(ValueError, SyntaxError, TypeError, FileNotFoundError):
            record = msgspec.json.decode(path.read_bytes(), type=TrustRecord)
            if project_root(Path(literal_eval(record.root)), home) in projects:
                path.unlink()
    return project


def record_path(data: Path, root: Path) -> Path:
    return data / "trust" / f"{project_dir(data, root).name}.json"


def script_digest(path: Path) -> str:
    """Return a digest of what a script would run. It is empty if there is no such file."""
    return _digest(content) if (content := script_content(path)) else ""


def untrusted_programs(
    top: Path, home: Path, trusted: Container[str] | None
) -> Iterator[GitProgram]:
    """Yield what git would run in a checkout, apart from the `trusted` digests. None trusts all."""
    if trusted is not None:
        yield from (it for it in programs_run(top, home) if program_digest(it) not in trusted)


def program_digest(program: GitProgram) -> str:
    """Return a digest that changes with the program's command and with the project's scripts."""
    scripts = (path for path in program.scripts if ".git" not in path.parts)  # no pull brings those
    own = (path for path in scripts if _is_projects_own(path, program.checkout))
    return _digest(ascii([program.description, *map(script_digest, own)]).encode())


def _has_guard(settings: dict[str, Json]) -> bool:
    """Tell whether one of the files has a hook that can stop a call."""
    events = (event for values in settings.values() for event in values.get("hooks", {}))
    return any(event in GUARD_EVENTS for event in events)


def _is_projects_own(path: Path, project: Path) -> bool:
    return path.is_relative_to(project) and _INSTALLED.isdisjoint(path.relative_to(project).parts)


def _first_keys_of(layer: Layer) -> Layer:
    keys = _FIRST_BORROWED_KEYS if layer.borrowed else _FIRST_KEYS
    return replace(layer, values={key: it for key, it in layer.values.items() if key in keys})


def _read_record(data: Path, root: Path) -> TrustRecord:
    """Read a folder's trust record.

    A damaged record grants nothing, and neither does another folder's under the same name.
    """
    blank = TrustRecord(ascii(str(root)))
    try:
        record = msgspec.json.decode(record_path(data, root).read_bytes(), type=TrustRecord)
    except (OSError, ValueError, msgspec.DecodeError):
        return blank
    return record if record.root == blank.root else blank


def _digest(content: bytes) -> str:
    from hashlib import blake2b

    return blake2b(content, digest_size=32).hexdigest()
