"""The files that hold secrets, and so are guarded even inside the safe zone."""

import os
from pathlib import Path

from wave_code.config.secret_files import may_be_secret as may_be_secret
from wave_code.config.secret_files import secret_file_kind
from wave_code.permissions.policy import Policy

# Under the home folder.
CREDENTIALS = (
    *(".aws/credentials", ".aws/sso", ".azure", ".config/gcloud", ".kube/config"),
    *(".docker/config.json", ".terraform.d/credentials.tfrc.json", ".vault-token"),
    *(".config/gh/hosts.yml", ".config/glab-cli/config.yml", ".config/git/credentials"),
    *(".git-credentials", ".gnupg", ".ssh", ".netrc", ".pgpass", ".my.cnf"),
    *(".npmrc", ".pypirc", ".cargo/credentials.toml", ".gem/credentials"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".config/pypoetry/auth.toml"),
    *(".cache/huggingface/token", ".claude/.credentials.json", ".claude.json", ".codex/auth.json"),
)

# In Wave's own folder, all but these may hold a key: settings, tokens, and every session's log.
_PLAIN_DATA = ("agents.md", "agents", "commands", "plans", "plugins", "rules", "skills")


def within(path: str, folder: Path | str) -> bool:
    top = str(folder)
    return path == top or path.startswith(top if top.endswith(os.sep) else top + os.sep)


def secret_kind(policy: Policy, path: str) -> str:
    """Return what kind of secret the file holds, in words. It is empty for any other file."""
    if kind := secret_file_kind(path):
        return kind
    if path.startswith("/proc/") and path.endswith("/environ"):
        return "the environment of a process"
    in_data = within(path, policy.data)
    if not (in_data or within(path, policy.home)):
        return ""
    if any(within(path, own) for own in policy.own_files):
        return ""
    if in_data and (below := _below(path, policy.data)):
        # A project may itself lie in there.
        is_project = any(within(path, top) and policy.data in top.parents for top in policy.zone)
        is_plain = is_project or below.split("/")[0] in _PLAIN_DATA
        return "" if is_plain else "one of Wave's private files"
    below = f"{_below(path, policy.home)}/"
    if below[0] == "." and any(below.startswith(f"{one}/") for one in CREDENTIALS):
        return "" if below.endswith(".pub/") else "a credential file"
    return ""


def _below(path: str, folder: Path) -> str:
    return path[len(str(folder)) :].replace(os.sep, "/").lower().strip("/")
