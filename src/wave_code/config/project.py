"""What a project's files contribute to a session, as far as the user's trust allows."""

import os
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from wave_code.config.frontmatter import Markdown
from wave_code.config.layers import LOCAL_FILES, Layer, restrictions
from wave_code.config.options import Options
from wave_code.config.secrets import HEADERS_VARIABLE
from wave_code.config.trust import GUARD_EVENTS, FolderConfig, ProjectTrust
from wave_code.protocol.text import first_few

# Endings of the variables that decide where a request goes, who can read it, and with what key.
_ROUTING_VARIABLES = (
    *("_BASE_URL", "_API_KEY", "_PROXY", "_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("WAVE_SERVER_URL", "WAVE_PROTOCOL", "HF_ENDPOINT", HEADERS_VARIABLE),
)
_ROUTING_FIELDS = ("baseUrl", "apiKeyEnv", "protocol")


class ProjectConfig(Struct):
    """`Config` describes these fields."""

    trusted_folders: list[Path]
    git_programs: tuple[str, ...] | None = None
    layers: list[Layer] = []
    suspended: list[Layer] = []
    named_scripts: list[Path] = []
    scripts: dict[Path, str] = {}
    definitions: dict[str, Markdown] = {}
    notices: list[str] = []


def read_project(options: Options, root: Path) -> ProjectConfig:
    """Read each folder from the project's root down to `root`. A nearer one ranks higher."""
    trust = ProjectTrust(options.env, root)
    waived = options.trust_project or _bypass(options)
    found = ProjectConfig([it.root for it in trust.folders] if waived else trust.trusted_folders)
    found.git_programs = None if waived else trust.git_programs
    skipped = []
    for folder in trust.folders:
        layers, waiting = _in_force(options, folder)
        skipped += [trust.prefix(folder) + name for name in waiting]
        own = [_placed(it, folder.root) if folder.root != root else it for it in layers.values()]
        inherited = _inherited(options, folder.main) if folder.main else []
        # The main checkout's local files rank where the worktree's own would.
        ranked = sorted([*inherited, *own], key=lambda layer: ".local." in layer.path.name)
        found.layers += [replace(layer, folder=folder.root) for layer in ranked]
        if folder.main:
            found.layers += _missing_guards(options, folder, folder.main)
        found.definitions |= folder.definitions
        found.named_scripts += [path for grant in folder.grants.values() for path in grant.scripts]
        if not waived:
            _add_trust(found, folder)
    if skipped:
        if trust.changed:
            state = "has changed since you trusted it"
        elif any(folder.waiting for folder in trust.folders):
            state = "is not trusted"
        else:
            state = "has settings that you have not trusted yet"
        what = "the endpoints and credentials" if _bypass(options) else "whatever grants or runs"
        found.notices.append(
            f"This folder {state}, so Wave skipped {what} in {first_few(skipped, 4)}. "
            "To turn it on, run `wave trust` or pass --trust-project."
        )
    return found


def _add_trust(found: ProjectConfig, folder: FolderConfig) -> None:
    """Note the guards that wait for trust, and the scripts on which the folder's trust rests."""
    found.suspended += folder.suspended()
    if folder.trusted:
        found.scripts |= {_join(folder.root, name): it for name, it in folder.scripts.items()}
    if main := folder.main:
        missing = _missing_files(folder, main)
        waiting = [it for it in main.suspended() if main.name(it.path) in (*LOCAL_FILES, *missing)]
        found.suspended += [replace(layer, folder=folder.root) for layer in waiting]
        if main.trusted:
            # The hooks in its local files run the worktree's copies of their scripts.
            for names, base in ((LOCAL_FILES, folder.root), (missing, main.root)):
                named = {path for name in names for path in main.grants[name].scripts}
                for name, digest in main.scripts.items():
                    if _join(main.root, name) in named:
                        found.scripts[_join(base, name)] = digest


def _missing_files(worktree: FolderConfig, main: FolderConfig) -> list[str]:
    """Name the main checkout's shared settings files that the worktree's commit lacks."""
    return [name for name in main.written if name not in (*LOCAL_FILES, *worktree.written)]


def _missing_guards(options: Options, worktree: FolderConfig, main: FolderConfig) -> list[Layer]:
    """Return the guard hooks of those files, and their plugins, which may have guards too.

    The hooks run in the main checkout, with their scripts.
    """
    found, (layers, _) = [], _in_force(options, main)
    for layer in filter(None, map(layers.get, _missing_files(worktree, main))):
        hooks = layer.values.get("hooks", {})
        guards = {event: hooks[event] for event in GUARD_EVENTS if event in hooks}
        plugins = {name: on for name, on in layer.values.get("enabledPlugins", {}).items() if on}
        if guards or plugins:
            found.append(replace(layer, values={"hooks": guards, "enabledPlugins": plugins}))
    return found


def _join(folder: Path, name: str) -> Path:
    return Path(os.path.normpath(folder / name))


def _in_force(options: Options, folder: FolderConfig) -> tuple[dict[str, Layer], list[str]]:
    """Return what applies of each settings file, and the files of which something does not."""
    if options.trust_project:
        return folder.written, []
    waiting = folder.waiting
    if _bypass(options):
        layers = {
            n: _without_routing(it) if n in waiting else it for n, it in folder.written.items()
        }
        return layers, [name for name in waiting if layers.get(name) != folder.written.get(name)]
    layers = {n: restrictions(it) if n in waiting else it for n, it in folder.layers.items()}
    return layers, list(dict.fromkeys([*waiting, *folder.partly_waiting]))


def _inherited(options: Options, main: FolderConfig) -> list[Layer]:
    """Find a worktree's local settings in the main checkout.

    Git does not carry local files into a worktree, but the user's rules should hold there.
    """
    layers, _ = _in_force(options, main)
    local = [_placed(layers[name], main.root) for name in LOCAL_FILES if name in layers]
    # The worktree may start from a commit that lacks some of the checkout's restrictions.
    shared = (restrictions(layer) for name, layer in layers.items() if name not in LOCAL_FILES)
    return [*(layer for layer in shared if any(layer.values.values())), *local]


def _placed(layer: Layer, folder: Path) -> Layer:
    """Make the layer's `additionalDirectories` start at `folder`, wherever the session runs."""
    rules = layer.values.get("permissions", {})
    if not (names := rules.get("additionalDirectories")):
        return layer
    paths = [name if name.startswith("~") else str(folder / name) for name in names]
    rules = rules | {"additionalDirectories": paths}
    return replace(layer, values=layer.values | {"permissions": rules})


def _bypass(options: Options) -> bool:
    return options.mode == "bypassPermissions"


def _without_routing(layer: Layer) -> Layer:
    values = dict(layer.values)
    if env := values.get("env"):
        values["env"] = {k: v for k, v in env.items() if not k.upper().endswith(_ROUTING_VARIABLES)}
    if models := values.get("models"):
        values["models"] = {
            name: {key: value for key, value in entry.items() if key not in _ROUTING_FIELDS}
            for name, entry in models.items()
        }
    return replace(layer, values=values)
