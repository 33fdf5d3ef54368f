"""A session's policy, from its flags and settings."""

from collections.abc import Iterator
from pathlib import Path

from wave_code.config.grants import scripts_of
from wave_code.config.layers import merge
from wave_code.config.load import Config
from wave_code.permissions.policy import Anchor, Policy
from wave_code.permissions.rules import check_rules
from wave_code.protocol.errors import ConfigError
from wave_code.system.paths import expand, folders_down, main_checkout, user_git_configs


def policy_for(config: Config) -> Policy:
    """Build the policy from the settings and flags.

    Raises `ConfigError` for a malformed rule, or an `--add-dir` that is no folder.
    """
    options, settings = config.options, config.settings.permissions
    check_rules(options.allowed_tools, "--allowed-tools")
    check_rules(options.disallowed_tools, "--disallowed-tools")
    for layer in config.layers:
        for key in ("allow", "ask", "deny"):
            rules = layer.values.get("permissions", {}).get(key, ())
            check_rules(rules, f"{layer.path}: permissions.{key}")

    hosts = [f"Network({host})" for host in config.settings.sandbox.allowed_domains]
    check_rules(hosts, "sandbox.allowedDomains")

    added = [zone_folder(name, Path(options.cwd), config.home) for name in options.add_dirs]
    # Settings travel between machines, so a folder that they name need not exist on this one.
    added += [_resolve(name, config.root, config.home) for name in settings.additional_directories]
    return Policy(
        mode=options.mode or settings.permission_mode or "default",
        root=config.root,
        above=folders_down(config.project, config.root)[:-1],
        main=main_checkout(config.project),
        home=config.home,
        wave_home=config.data,
        added=tuple(folder for folder in dict.fromkeys(added) if folder != config.root),
        allow=(*options.allowed_tools, *settings.allow, *hosts),
        ask=tuple(dict.fromkeys([*options.restored_asks, *settings.ask])),
        deny=tuple(dict.fromkeys([*options.denied, *settings.deny])),
        anchors=tuple(dict.fromkeys(_anchors(config))),
        scripts=tuple(dict.fromkeys(_scripts(config))),
        git_configs=user_git_configs(config.env),
        git_programs=config.git_programs,
        sandbox_asks=_sandbox_only_confines(config),
        sandbox=(options.sandbox or config.settings.sandbox.enabled) and not options.sandbox_off,
        sandbox_network=config.settings.sandbox.network,
        sandbox_variables=(*config.settings.sandbox.allowed_variables, *config.settings.env),
    )


def _anchors(config: Config) -> Iterator[Anchor]:
    """Anchor the rules of a project's file at its folder. Others follow the session."""
    if len(config.folders) == 1:
        return
    options = config.options
    flags = {"allow": options.allowed_tools, "ask": options.restored_asks, "deny": options.denied}
    sources = [(layer.folder, layer.values.get("permissions", {})) for layer in config.layers]
    for folder, rules in (*sources, (None, flags)):
        for rule in rules.get("allow", ()):
            yield Anchor(rule, False, folder or config.root)
        for rule in (*rules.get("ask", ()), *rules.get("deny", ())):
            yield from (Anchor(rule, True, it) for it in ([folder] if folder else config.folders))


def _scripts(config: Config) -> Iterator[Path]:
    yield from config.named_scripts
    for layer in config.layers:
        if layer.folder is None:
            for path in scripts_of(layer.values, config.root, [config.project, config.home]):
                yield _from_home(path, config)


def _from_home(path: Path, config: Config) -> Path:
    tilde = config.root / "~"
    return config.home / path.relative_to(tilde) if path.is_relative_to(tilde) else path


def _sandbox_only_confines(config: Config) -> bool:
    """Tell whether only an untrusted file, or one of Claude Code's, turned the sandbox on."""
    if config.options.sandbox or not config.settings.sandbox.enabled:
        return False
    own = [layer for layer in config.layers if not (layer.restricted or layer.borrowed)]
    return not merge(own).sandbox.enabled


def zone_folder(name: str, base: Path, home: Path) -> Path:
    """Return the folder that the user names to join the safe zone.

    Raises `ConfigError` if it is none.
    """
    folder = _resolve(name, base, home)
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise ConfigError(f"Cannot add {name} to the safe zone: {folder} {problem}.")
    return folder


def _resolve(name: str, base: Path, home: Path) -> Path:
    try:
        return expand(name, base, home).resolve()
    except (OSError, RuntimeError, ValueError) as error:  # a loop of links, or a NUL
        raise ConfigError(f"Cannot add {name!r} to the safe zone: {error}") from None
