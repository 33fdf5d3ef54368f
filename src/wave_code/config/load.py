"""One session's configuration: the settings layers in force, its environment and its secrets."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from wave_code.config.frontmatter import Markdown
from wave_code.config.git_config import read_settings, repository_configs
from wave_code.config.layers import (
    PROJECT_FILES,
    Layer,
    file_rules,
    flag_layer,
    lost_layer,
    merge,
    read_layer,
    still_lost,
    user_files,
    with_lost_rules,
)
from wave_code.config.options import Options
from wave_code.config.presets import preset_at, preset_for
from wave_code.config.project import read_project
from wave_code.config.secret_files import secret_files_in
from wave_code.config.secrets import HEADERS_VARIABLE, KEY_VARIABLES, Secrets
from wave_code.config.settings import Settings
from wave_code.config.stored_login import (
    AUTH_FILE,
    MANAGED_FILE,
    Login,
    cached_managed,
    managed_layer,
    stored_login,
)
from wave_code.config.trust import record_path, script_digest
from wave_code.protocol.access import FileRules
from wave_code.protocol.text import printable
from wave_code.system.logs import Logger
from wave_code.system.paths import (
    configuring_folders,
    data_dir,
    home_dir,
    main_checkout,
    project_root,
    user_git_configs,
)

Stamp = tuple[int, ...] | None


class Config(Struct, frozen=True, kw_only=True):
    options: Options
    root: Path  # the folder where the session runs
    project: Path  # the root of the checkout that holds `root`, or else `root`
    folders: tuple[Path, ...]  # those that configure the session, down to `root`
    home: Path
    data: Path  # WAVE_HOME, or ~/.wave
    settings: Settings  # the layers, merged
    managed: Settings  # the part that the SSO server set, which is also in `settings`
    flags: Settings  # the part that `--settings` set, which is also in `settings`
    layers: tuple[Layer, ...]  # what each file contributes, weakest first
    file_rules: tuple[FileRules, ...]  # what the user's and the project's files forbid
    lost_rules: tuple[FileRules, ...]  # what removed files forbade, which is also in `layers`
    env: dict[str, str]  # the settings' `env`, under the process environment
    trusted_folders: tuple[Path, ...]  # those of `folders` whose files may grant and run things
    git_programs: tuple[str, ...] | None  # digests of those that git may run; None trusts them all
    suspended: tuple[Layer, ...]  # hooks and plugins that were trusted, and wait for trust again
    named_scripts: tuple[Path, ...]  # the files that the project's hooks and servers run
    scripts: dict[Path, str]  # the digests of those that run on the strength of recorded trust
    notices: tuple[str, ...]  # what was skipped, to be announced
    login: Login | None
    secrets: Secrets
    stamps: dict[Path | str, Stamp]
    definitions: dict[str, Markdown]  # the project's skills and the like, as trust saw them
    changed_at_load: list[str] = []  # a worktree's scripts can differ from the start
    loaded: list[Path] = []  # extensions add the files and folders that they load

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(layer.path for layer in self.layers))

    @property
    def trusted(self) -> bool:
        return self.trusted_folders == self.folders

    def trusts(self, folder: Path) -> bool:
        """Tell whether the files of `folder` may grant and run things."""
        return folder in self.trusted_folders

    def changed_scripts(self) -> list[str]:
        """Name the scripts of the project's hooks and servers that are no longer as trusted."""
        return [
            printable(Path(os.path.relpath(path, self.project)).as_posix())
            for path, digest in self.scripts.items()
            if script_digest(path) not in (digest, "")
        ]

    @property
    def command_env(self) -> dict[str, str]:
        """`env` for child processes, without any credential that is known by now."""
        hidden = {*_key_variables(self.layers), HEADERS_VARIABLE}
        return {k: v for k, v in self.secrets.withhold(self.env).items() if k not in hidden}

    def logger(self, name: str = "cli") -> Logger:
        """Return the diagnostic log that has this name."""
        # Other programs read the LOG_ variables too, so a project's `env` does not steer them,
        # and a value that means nothing to Wave is not an error.
        env = self.options.env
        folder = self.root / (self.env.get("WAVE_LOGS_DIR") or self.data / "logs")
        path = self.root / (env.get("LOG_FILE") or folder / f"{name}.log")
        return Logger(path, env, self.secrets.redact)

    def watch(self, path: Path | str) -> bool:
        """Have `stale` follow `path` too; call it before reading. Returns whether it exists."""
        return self.stamps.setdefault(path, _stamp(path)) is not None

    def stale(self) -> bool:
        """Tell whether the settings, the trust or the sign-in has changed since loading."""
        touched = any(_stamp(path) != stamp for path, stamp in self.stamps.items())
        return touched or self.changed_scripts() != self.changed_at_load

    def reload(self) -> "Config":
        """Read everything again. What was secret stays secret."""
        return load_config(self.options, self.root, self)

    def __repr__(self) -> str:
        return f"<Config for {self.root}>"  # the fields hold keys


def load_config(options: Options, root: Path, before: Config | None = None) -> Config:
    """Read all the settings. What was secret `before` stays so, and its lost files still restrict.

    Raises `ConfigError`, naming the file and key, rather than skip a file that is wrong.
    """
    root, home, data = root.resolve(), home_dir(options.env), data_dir(options.env)
    top = project_root(root, home)
    folders = configuring_folders(top, root, home)
    # Before reading, so that a change made meanwhile shows as stale.
    watched = _watched(home, data, folders)
    stamps: dict[Path | str, Stamp] = {path: _stamp(path) for path in watched}

    project = read_project(options, root)
    notices = project.notices
    user = [layer for layer in map(read_layer, user_files(home, data)) if layer.values]
    present = sorted([*user, *project.layers], key=lambda layer: not layer.borrowed)
    lost_rules = with_lost_rules(options.lost_rules, before.file_rules if before else ())
    lost_rules = still_lost(lost_rules, present)
    lost = [lost_layer(rules, folders) for rules in lost_rules]
    notices += (
        f"{it.path} was removed. What it forbade stays so in this session. See /permissions."
        for it in lost
    )
    layers = [*present, *lost]  # so that no weaker file can turn a lost file's sandbox off
    flags = [flag_layer(given, Path(options.cwd), home) for given in options.settings]
    layers += flags
    stamps |= {layer.path: _stamp(layer.path) for layer in flags if layer.path.is_file()}

    stored = stored_login(data)
    login = stored if stored.usable else None
    managed = Settings()
    if login and (layer := managed_layer(data, cached_managed(data, login))).values:
        layers.append(layer)
        managed = layer.settings

    settings, flagged = merge(layers), merge(flags)
    # CI systems pass a variable that nobody set as an empty one.
    process = {k: v for k, v in options.env.items() if v or k not in settings.env}
    env = settings.env | process | flagged.env | managed.env

    if stored.token and not login and not (env.get("WAVE_API_KEY") or env.get("WAVE_BASE_URL")):
        notices.append("The saved SSO token does not name its server. Run `wave login` again.")

    secrets = before.secrets if before else Secrets()
    secrets.add(stored.token)
    secrets.add(stored.refresh_token)
    config = Config(
        options=options,
        root=root,
        project=top,
        folders=folders,
        home=home,
        data=data,
        settings=settings,
        managed=managed,
        flags=flagged,
        layers=tuple(layers),
        file_rules=file_rules(present),
        lost_rules=lost_rules,
        env=env,
        trusted_folders=tuple(project.trusted_folders),
        git_programs=project.git_programs,
        suspended=tuple(project.suspended),
        named_scripts=tuple(project.named_scripts),
        scripts=project.scripts,
        notices=tuple(map(printable, notices)),
        login=login,
        secrets=secrets,
        stamps=stamps,
        definitions=project.definitions,
    )
    config.changed_at_load.extend(config.changed_scripts())
    _register_secrets(config)
    return config


def _register_secrets(config: Config) -> None:
    """Learn the credentials in the settings, the variables, git's settings and secret files."""
    secrets, options, layers = config.secrets, config.options, config.layers
    key_variables = _key_variables(layers)
    for variables in (options.env, *(layer.values.get("env", {}) for layer in layers)):
        secrets.add_variables(variables, key_variables)
    for variable in _vendor_key_variables(options, config.settings, config.env):
        secrets.add(config.env.get(variable))
    for entry in config.settings.models.values():
        secrets.add_url(entry.base_url)
    git_configs = (*user_git_configs(config.env), *repository_configs(config.root))
    for setting in read_settings(git_configs, config.home):
        secrets.add_git_setting(setting.key, setting.value)
    # A worktree lies inside its main checkout, where a library such as dotenv finds `.env`.
    folders = (*config.folders, *filter(None, map(main_checkout, config.folders)))
    for folder in folders:  # those further down are learnt when a text may show them
        for path in secret_files_in(folder):
            secrets.add_file(path)


def _key_variables(layers: Iterable[Layer]) -> list[str]:
    """Return the key variables of every layer.

    A key stays secret when a stronger layer names another.
    """
    entries = (entry for layer in layers for entry in layer.values.get("models", {}).values())
    return [*KEY_VARIABLES, *filter(None, (entry.get("apiKeyEnv") for entry in entries))]


def _vendor_key_variables(options: Options, settings: Settings, env: dict[str, str]) -> set[str]:
    """Return the vendors' own variables that hold the key of a configured model."""
    entries = settings.models.values()
    urls = [env.get("WAVE_BASE_URL", "").strip(), *(entry.base_url for entry in entries)]
    vendors = [preset_at(url) for url in urls if url]
    if not urls[0]:
        names = [options.model, settings.model, *settings.models]
        names += [env.get(f"WAVE_{role}MODEL") for role in ("", "FAST_", "VISION_")]
        for entry in entries:
            names += [entry.model, entry.fast_model, entry.vision_model]
        vendors += [preset_for(name.strip()) for name in names if name]
    return {vendor.key_env for vendor in vendors if vendor}


def _watched(home: Path, data: Path, folders: Iterable[Path]) -> list[Path]:
    paths = [*user_files(home, data), data / AUTH_FILE, data / MANAGED_FILE]
    for own in folders:
        for folder in filter(None, (own, main_checkout(own))):
            paths += [*(folder / name for name in PROJECT_FILES), record_path(data, folder)]
    return paths


def _stamp(path: Path | str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
