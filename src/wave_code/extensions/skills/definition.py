"""One Markdown file that defines a skill, a command or a subagent."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from wave_code.config.frontmatter import Markdown
from wave_code.config.settings import Settings
from wave_code.permissions.rules import check_rules, split_rules
from wave_code.protocol.errors import ConfigError

Kind = Literal["skill", "command", "agent"]

MAX_NAME = 64
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}
# Claude Code's names for a size of model. They mean nothing to another vendor's endpoint.
_SIZES = {"haiku": "fastModel"} | dict.fromkeys(
    ("sonnet", "opus", "fable", "opusplan", "best", "default"), "inherit"
)


class Source(Struct, frozen=True):
    label: str  # built-in, user, project, or `plugin <name>`
    trusted: bool = True
    prefix: str = ""  # of its definitions' names
    variables: Mapping[str, str] = {}  # that their text may use
    folder: Path | None = None  # the part of the project that they belong to


class Definition(Struct, frozen=True, kw_only=True):
    """A skill, command or subagent, as it was when trust was judged. An edit takes a reload."""

    kind: Kind
    name: str
    description: str
    body: str
    path: str
    source: Source
    hint: str = ""
    model: str = "inherit"
    fork: str = ""  # the kind of subagent that runs it, if one does
    for_user: bool = True
    for_model: bool = False
    hooks: Mapping[str, Any] = {}  # by event, as in the settings
    fields: Mapping[str, Any] = {}  # all the frontmatter, without `-` and `_` in the keys

    @property
    def variables(self) -> dict[str, str]:
        """Return the folders that its text and its hooks may name."""
        names = ("WAVE_SKILL_DIR", "CLAUDE_SKILL_DIR") if self.kind == "skill" else ()
        return {**self.source.variables, **dict.fromkeys(names, os.path.dirname(self.path))}

    def folders(self, root: Path) -> dict[str, str]:
        """Return `variables` and the project's folder, for a session that runs in `root`."""
        names = ("WAVE_PROJECT_DIR", "CLAUDE_PROJECT_DIR")
        return self.variables | dict.fromkeys(names, str(self.source.folder or root))

    def rules(self, key: str = "allowedtools") -> tuple[list[str], list[str]]:
        """Return what it may do while it runs, and what is wrong with the rules left out."""
        sound, problems = [], []
        try:
            written = names(self.fields, key, self.path) if self.source.trusted else []
        except ConfigError as error:
            return [], [str(error)]
        for rule in written:
            try:
                check_rules([rule], f"{self.path}: `allowed-tools`")
                sound.append(rule)
            except ConfigError as error:
                problems.append(str(error))
        return sound, problems

    def denials(self) -> list[str]:
        """Return what it must not do. Raises `ConfigError` rather than leave a rule out."""
        written = names(self.fields, "disallowedtools", self.path)
        check_rules(written, f"{self.path}: `disallowed-tools`")
        return written


def parse(
    kind: Kind, name: str, path: str, markdown: Markdown, source: Source, settings: Settings
) -> Definition:
    """Make a definition. `name` is the one that the path gives.

    Raises `ConfigError` with the file and the cause.
    """
    written, body = markdown
    fields = {key.replace("-", "").replace("_", ""): value for key, value in written.items()}
    if not written and body.lstrip().startswith("---") and body.count("---") == 1:
        raise ConfigError(f"{path}: the frontmatter has no closing `---` line.")
    if not (body := body.strip()):
        raise ConfigError(f"{path}: there are no instructions below the frontmatter.")
    given = _text(fields.get("name")) if kind != "command" else ""
    if not _is_name(name := given if _is_name(given) else name):
        raise ConfigError(
            f"{path}: {name[:MAX_NAME]!r} cannot be a name. "
            f"Use at most {MAX_NAME} letters, digits, dots, dashes and underscores."
        )
    description = _text(fields.get("description"))
    if kind == "agent" and not description:
        raise ConfigError(f"{path}: a subagent needs a `description` in its frontmatter.")
    if when := _text(fields.get("whentouse")):
        description = f"{description} {when}".strip()
    model = _text(fields.get("model")) if source.trusted else ""
    hooks = fields.get("hooks") if source.trusted else None
    # Hooks that cannot be read may have been guards.
    if hooks and not isinstance(hooks, dict) and hooks not in ("{}", "[]"):
        raise ConfigError(f"{path}: `hooks` must be valid YAML that maps events to hooks.")
    for_model = kind == "skill" or (kind == "command" and bool(description))
    for key in ("disable-model-invocation", "hide-from-slash-command-tool"):
        for_model = for_model and not _flag(fields, key, False, path)
    forks = _text(fields.get("context")).lower() == "fork"
    return Definition(
        kind=kind,
        name=source.prefix + name,
        description=description or body[:400].partition("\n")[0].lstrip("# "),
        body=body,
        path=path,
        source=source,
        hint=_hint(fields.get("argumenthint")),
        model=model_for(model, settings),
        fork=(_text(fields.get("agent")) or "general-purpose") if forks else "",
        for_user=_flag(fields, "user-invocable", True, path),
        for_model=for_model,
        hooks=hooks if isinstance(hooks, dict) else {},
        fields=fields,
    )


def model_for(name: str, settings: Settings) -> str:
    """Return the model or role that a name in a definition or a workflow stands for."""
    if name in settings.models:
        return name
    return _SIZES.get(name.lower().removesuffix("[1m]"), name) or "inherit"


def names(fields: Mapping[str, Any], key: str, path: str) -> list[str]:
    """Return a list of tools or rules, however it is written."""
    value = fields.get(key) or []
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ConfigError(f"{path}: a list of tools must be written as in `Read, Bash(git *)`.")
    # YAML splits `[Bash(a, b)]` at the comma, and gives up on a list that it cannot read.
    text = ", ".join(items).strip()
    text = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return [rule.strip("\"'") for rule in split_rules(text.replace("、", ",")) if rule != "-"]


def name_from(kind: Kind, path: str, top: str) -> str:
    """Return the name that a path gives. It is empty for other files, such as a skill's script."""
    folder, _, file = path.rpartition(os.sep)
    if kind == "skill" and path != top:
        return folder.rpartition(os.sep)[2] if file.lower() == "skill.md" else ""
    if file[-3:].lower() != ".md" or file.startswith(".") or file.lower() == "readme.md":
        return ""
    if file.lower() == "skill.md":
        return os.path.basename(folder)
    nested = kind == "command" and path != top
    return path[len(top) + 1 : -3].replace(os.sep, ":") if nested else file[:-3]


def _is_name(name: str) -> bool:
    bare = name.replace("-", "").replace("_", "").replace(".", "").replace(":", "")
    return bare.isalnum() and len(name) <= MAX_NAME


def _text(value: Any) -> str:
    """Return a value as text. YAML takes `[draft] notes` or `Use when: x` for more than that."""
    if value is None or isinstance(value, str):
        return value.strip() if value else ""
    if isinstance(value, dict):
        return " ".join(f"{key}: {_text(item)}" for key, item in value.items())
    return ", ".join(map(_text, value)) if isinstance(value, list) else str(value)


def _hint(value: Any) -> str:
    return f"[{_text(value)}]" if isinstance(value, list) else _text(value)


def _flag(fields: Mapping[str, Any], key: str, default: bool, path: str) -> bool:
    if not (word := _text(fields.get(key.replace("-", ""))).lower()):
        return default
    if word not in _TRUTH:
        raise ConfigError(f"{path}: `{key}` must be true or false, not {word[:40]!r}.")
    return _TRUTH[word]
