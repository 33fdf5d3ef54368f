"""Which language servers there are: those of settings and plugins, and the well-known ones."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wave_code.config.load import Config
from wave_code.extensions.plugins.plugin import Plugin
from wave_code.permissions.policy import Policy
from wave_code.system.paths import program_dirs


class LanguageServerDefinition(Struct, frozen=True, kw_only=True, rename="camel"):
    """An entry of `lspServers`, in Claude Code's format."""

    name: str
    command: str
    args: list[str] = []
    extension_to_language: dict[str, str]
    env: dict[str, str] = {}
    initialization_options: Any = None
    settings: dict[str, Any] = {}
    workspace_folder: str = "."
    transport: Literal["stdio"] = "stdio"
    startup_timeout: int = 60_000  # milliseconds
    shutdown_timeout: int = 500  # milliseconds
    restart_on_crash: bool = True
    max_restarts: int = 3

    def language_of(self, path: Path) -> str | None:
        """Return the server's name for the file's language, or None if it has none."""
        languages, name = self.extension_to_language, path.name
        endings = [ending for ending in languages if name.lower().endswith(ending.lower())]
        if not endings:
            return None
        # Letter case decides only between two entries, as with .c and .C, which is C++.
        return languages[max(endings, key=lambda ending: (len(ending), name.endswith(ending)))]


class WellKnown(Struct, frozen=True):
    """A language whose server is used with no set-up, if it is on PATH."""

    name: str
    commands: tuple[str, ...]  # the first that is installed is used
    languages: dict[str, str]
    project_files: tuple[str, ...]  # at the top of a project in this language
    needs_project: bool = True  # without one of those files, it reports errors that are not real
    options: Any = None

    def find(
        self, folders: Sequence[Path], env: Mapping[str, str]
    ) -> LanguageServerDefinition | None:
        for line in self.commands:
            command, *args = line.split()
            if program := find_program(command, env):
                server = LanguageServerDefinition(
                    name=self.name, command=program, args=args, extension_to_language=self.languages
                )
                return _with_defaults(server, folders)
        return None


WELL_KNOWN = (
    WellKnown(
        "python",
        ("basedpyright-langserver --stdio", "pyright-langserver --stdio", "ty server", "pylsp"),
        {".py": "python", ".pyi": "python"},
        ("pyproject.toml", "setup.py", "requirements.txt", "pyrightconfig.json"),
        needs_project=False,
    ),
    WellKnown(
        "typescript",
        ("typescript-language-server --stdio",),
        {
            **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
            **dict.fromkeys((".js", ".mjs", ".cjs"), "javascript"),
            ".tsx": "typescriptreact",
            ".jsx": "javascriptreact",
        },
        ("tsconfig.json", "jsconfig.json", "package.json"),
        needs_project=False,
        options={"disableAutomaticTypingAcquisition": True},  # it would download packages
    ),
    WellKnown("go", ("gopls",), {".go": "go"}, ("go.mod", "go.work")),
    WellKnown(
        "rust",
        ("rust-analyzer",),
        {".rs": "rust"},
        ("Cargo.toml",),
        # With these on, an edit to build.rs would run code that nobody approved.
        options={
            "checkOnSave": False,
            "cargo": {"buildScripts": {"enable": False}},
            "procMacro": {"enable": False},
        },
    ),
    WellKnown(
        "c",
        ("clangd --background-index=false",),  # the index would be written into the project
        {".c": "c", **dict.fromkeys((".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp"), "cpp")},
        ("compile_commands.json", "build/compile_commands.json", "compile_flags.txt"),
    ),
)


class AvailableServers:
    """The servers that a session may start. Settings come first, then plugins, then PATH."""

    def __init__(self, config: Config, plugins: Sequence[Plugin]) -> None:
        self.configured: list[LanguageServerDefinition] = []
        self.problems = _unread_files(config)
        self._root, self._folders, self._env = config.root, config.folders, config.env
        self._found: dict[str, LanguageServerDefinition | None] = {}
        disabled = set()
        for name, entry, source, variables in _entries(config, plugins):
            if isinstance(entry, dict) and entry.get("disabled") is True:
                disabled.add(name)
            elif name not in disabled:
                try:
                    server = _define(name, entry, config.env, variables)
                    self.configured.append(_with_defaults(server, config.folders))
                except ValueError as error:
                    reason = str(error).replace("`$.", "`")
                    self.problems.append(f"{source}: skipped the language server {name}: {reason}.")
        self._is_trusted = config.trusted
        candidates = WELL_KNOWN if config.trusted else ()
        self._well_known = [known for known in candidates if known.name not in disabled]

    def may_run(self, policy: Policy) -> bool:
        """Tell whether servers may run here.

        They run the project's own code, such as its Python, its TypeScript or its Gemfile.
        """
        return self._is_trusted or policy.sandbox

    def for_file(self, path: Path) -> LanguageServerDefinition | None:
        """Return the server for a file. An installed one is preferred to one that is missing."""
        configured = [server for server in self.configured if server.language_of(path)]
        for server in configured:
            if find_program(server.command, {**self._env, **server.env}):
                return server
        for known in self._well_known:
            fits = not known.needs_project or self._is_project_in(known)
            if path.suffix.lower() in known.languages and fits and (found := self._find(known)):
                return found
        return configured[0] if configured else None

    def for_project(self) -> list[LanguageServerDefinition]:
        """Return the servers that the project is likely to use.

        This runs at start-up, so PATH is searched only for a language that the project shows.
        """
        found = (self._find(known) for known in self._well_known if self._is_project_in(known))
        return [*self.configured, *filter(None, found)]

    def has(self, server: LanguageServerDefinition) -> bool:
        named = (self._find(known) for known in self._well_known if known.name == server.name)
        return server in self.configured or server in named

    def _is_project_in(self, known: WellKnown) -> bool:
        return any(os.path.exists(self._root / name) for name in known.project_files)

    def _find(self, known: WellKnown) -> LanguageServerDefinition | None:
        if known.name not in self._found:
            self._found[known.name] = known.find(self._folders, self._env)
        return self._found[known.name]


def find_program(command: str, env: Mapping[str, str]) -> str | None:
    """Return the program that a command names. A path is taken as it is."""
    if os.path.dirname(command):
        return command
    endings = (".exe", ".cmd", ".bat", "") if os.name == "nt" else ("",)
    paths = (os.path.join(folder, command + end) for folder in program_dirs(env) for end in endings)
    return next((path for path in paths if os.access(path, os.X_OK)), None)


def _entries(
    config: Config, plugins: Sequence[Plugin]
) -> Iterator[tuple[str, Any, str, dict[str, str]]]:
    """Yield each entry's name, its values, where it comes from, and its plugin's variables."""
    for name, entry in config.settings.lsp_servers.items():
        yield name, entry, "lspServers", {}
    for plugin in plugins:
        for definitions in plugin.lsp_servers:
            for name, entry in definitions.data.items():
                yield name, entry, str(definitions.file), plugin.env


def _define(
    name: str, entry: Any, env: Mapping[str, str], variables: dict[str, str]
) -> LanguageServerDefinition:
    """Check an entry and fill in its variables. Raises `ValueError` with the cause."""
    from wave_code.extensions.mcp.server_config import Filler

    if isinstance(entry, dict):
        entry = {key: value for key, value in entry.items() if value is not None} | {"name": name}
    server = msgspec.convert(entry, LanguageServerDefinition)
    fill = Filler({**env, **variables})
    server = replace(
        server,
        command=os.path.expanduser(fill(server.command)),
        args=[fill(word) for word in server.args],
        env=variables | {key: fill(value) for key, value in server.env.items()},
        workspace_folder=fill(server.workspace_folder),
        extension_to_language={
            "." + ending.lstrip("*."): language
            for ending, language in server.extension_to_language.items()
        },
    )
    if fill.missing:
        raise ValueError(f"${{{next(iter(fill.missing))}}} is not set")
    return server


def _with_defaults(
    server: LanguageServerDefinition, folders: Sequence[Path]
) -> LanguageServerDefinition:
    """Give a well-known program the options and settings that its entry leaves out."""
    program = Path(server.command).stem
    for known in WELL_KNOWN:
        if any(program == line.split()[0] for line in known.commands):
            if server.initialization_options is None:
                server = replace(server, initialization_options=known.options)
            if known.name == "python" and not server.settings:
                server = replace(server, settings=_python_settings(folders))
    return server


def _unread_files(config: Config) -> list[str]:
    """Return a notice for each `.lsp.json` of the project, unless it belongs to a plugin."""
    notices = []
    for folder in config.folders:
        if not os.path.exists(file := folder / ".lsp.json"):
            continue
        if not any(os.path.isdir(folder / name) for name in (".claude-plugin", ".wave-plugin")):
            notices.append(
                f"Skipped {file}. Move its entries under lspServers in .wave/settings.json."
            )
    return notices


def _python_settings(folders: Sequence[Path]) -> dict[str, Any]:
    """Point the server at the nearest virtual environment, or every import would be an error."""
    inside = "Scripts/python.exe" if os.name == "nt" else "bin/python"
    for folder in reversed(folders):
        for name in (".venv", "venv"):
            if os.path.exists(python := folder / name / inside):
                return {"python": {"pythonPath": str(python)}}
    return {}
