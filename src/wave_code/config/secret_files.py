"""Which files hold secrets, and what they assign."""

import os
import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise
from pathlib import Path

from wave_code.config.secret_shapes import (
    is_common_password,
    is_placeholder,
    looks_random,
    words_of,
)
from wave_code.system.files import decode, read_regular

MAX_BYTES = 10_000_000  # of a secret file whose values are learnt
# What these hold was published, so it is nobody's secret.
VENDORED = (".git", "node_modules", "site-packages", "__pycache__")
CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")

_TEMPLATES = {"example", "sample", "template", "dist", "defaults", "tpl"}
_CODE = (".py", ".js", ".ts", ".mjs", ".cjs", ".go", ".rs", ".md")
_BACKUP_ENDINGS = (".bak", ".backup", ".old", ".orig", ".save")
_BACKUP = r"^#|^\.(?=\..*\.sw[op]$)|(~|#|\.(bak|backup|old|orig|save|sw[op]))$"
_SSH_KEYS = ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519")
BINARY_KEYS = (".p12", ".pfx", ".jks", ".keystore")
_KEY_STORES = (".key", ".ppk", *BINARY_KEYS)
_MAYBE_KEYS = (".pem", ".p8")
_CREDENTIALS = (".netrc", "_netrc", ".pgpass", ".git-credentials", ".htpasswd", ".pypirc")
# These are secret only if they assign a credential. Most `.npmrc` files do not.
_MAYBE_CREDENTIALS = (
    *(".npmrc", ".yarnrc.yml", ".my.cnf", ".secrets", "settings.local.json", "local.settings.json"),
    *("auth.json", "credentials.json", "credentials.toml", "kubeconfig"),
    *("secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml"),
)
NAME_STARTS = (".env", "..env", "#.env", ".dev.vars", "id_", *_CREDENTIALS, *_MAYBE_CREDENTIALS)
NAME_ENDINGS = (".env", ".tfvars", ".tfstate", *_KEY_STORES, *_MAYBE_KEYS, "~", *_BACKUP_ENDINGS)
# An application's settings are everyday work and so are not guarded, but they may hold passwords.
SETTINGS_STARTS = (
    *("application", "bootstrap", "appsettings", "docker-compose", "compose", "config", "settings"),
    *("database", "secret", ".secret", "credentials", "gradle.", "local.", "key.", "keystore."),
)
SETTINGS_ENDINGS = (".properties", ".yml", ".yaml", ".json", ".toml", ".ini")
# The endings of files that hold nothing else, such as Docker's `secrets/db_password.txt`.
ONE_PASSWORD = ("password", "password.txt", "secret.txt", "token.txt", "api_key.txt")
_MAX_SETTINGS_BYTES = 100_000
_TELLING = "pass|pwd|secret|token|key"
_NO_PASSWORD = (
    r"@[\w.]+@$|%?env\(|\*[a-z][a-z0-9_-]*$|<.*>$"  # what a tool fills in, and a model's token
    r"|(?:arn|classpath|file):|\w+://|[a-z0-9_.-]+(?:/[a-z0-9_.-]+)+$"  # where a secret is kept
    r"|[v^~]?[0-9]+\.[0-9]+[.@-]|0x[0-9a-fA-F]{40}$"  # a library's version, and a coin's address
)

_PASSWORDS = ("password", "passwd", "passphrase", "secret", "token", "apikey", "credential")
_SHORT_WORDS = {"pass", "pwd", "pw", "pat", "credentials", "secrets"}
_MAYBE_WORDS = {"key", "keys", "auth", "authorization", "salt", "cookie", "dsn", "webhook"}
_PUBLIC_WORDS = {"public", "pub", "publishable"}
_KINDS_OF_KEY = {"api", "access", "private", "secret", "signing", "encryption", "master"}
# These say which copy of a credential it is, as in `DB_PASSWORD_PROD`.
_COPIES = {
    *("base", "b64", "base64", "dev", "live", "local", "new", "old", "prod", "production"),
    *("staging", "test", "value"),
}
# A name that ends in one of these says where a credential is or how it is used.
_ABOUT = {
    *("address", "algorithm", "arn", "audience", "backend", "days", "dir", "domain", "email"),
    *("enabled", "encoding", "endpoint", "env", "expiration", "expires", "expiry", "file"),
    *("header", "helper", "host", "hours", "id", "in", "issuer", "length", "lifetime", "limit"),
    *("method", "minutes", "mode", "model", "name", "path", "port", "prefix", "provider", "region"),
    *("scope", "seconds", "sock", "timeout", "tokens", "ttl", "type", "uri", "url", "user"),
    *("username", "version"),
}
# In an environment file, a value without quotes runs to the end of its line.
_WHOLE_LINE = r"""(?m)^[# \t]*+(?:export[ \t]++)?([\w.-]++)[ \t]*+=[ \t]*+([^\s"'#].*)"""
_ASSIGNMENT = (
    r"""(?m)(?<![\w.-])([\w.-]++)["']?[ \t]*+(?:=|:(?!//))[ \t]*+"""
    r"""(?:"((?:\\.|[^"\\\n])*+)"|'([^'\n]*+)'|(?![/{\[])([^\s"']++))"""
)
# As in `${TOKEN:-value}`, and Spring's `${db.password:value}`.
_DEFAULT = r"""\$\{([\w.]++)(?::?[-=]|:(?![?+]))["']?([^\s"'}]++)"""
_ELEMENT = r"<([\w.-]++)>([^\s<]++)</"
_YAML_BLOCK = r"(?m)^[ \t-]*+([\w.-]++): [|>][+-]?\r?\n[ \t]++(\S++)\r?$"


class Strength(IntEnum):
    """How surely a name says that its value is a credential."""

    NONE = 0
    WEAK = 1  # `MAPS_KEY`, but also `SORT_KEY`
    PARTIAL = 2  # `PASSWORD_ADMIN`, but also `PASSWORD_HASHER`
    STRONG = 3  # `ADMIN_PASSWORD`


def may_be_secret(name: str) -> bool:
    """Test a file's name quickly, for walks over many. `secret_file_kind` has the last word."""
    name = name.lower()
    return name.startswith(NAME_STARTS) or name.endswith(NAME_ENDINGS)


def secret_file_kind(path: str) -> str:
    """Return what kind of secret the file holds, in words. It is empty for any other file."""
    name = os.path.basename(path).lower()
    if not may_be_secret(name) or os.path.isdir(path):  # `.env` is also a name for virtualenvs
        return ""
    name = re.sub(_BACKUP, "", name)
    if name.endswith(_KEY_STORES) or (name.startswith(_SSH_KEYS) and "." not in name):
        return "a private key"
    if name.endswith(_CODE) or not _TEMPLATES.isdisjoint(re.split(r"[._ -]", name)):
        return ""
    if name.endswith(".env") or re.match(r"\.(env|envrc|dev\.vars)(?![a-z])", name):
        return "an environment file"
    if name.endswith(".tfstate"):
        return "Terraform's state"
    if name in _CREDENTIALS:
        return "a credential file"
    if name.endswith(_MAYBE_KEYS):  # most `.pem` files are certificates, which are public
        text = read_secret(path)
        return "a private key" if text is None or "PRIVATE KEY" in text else ""
    if (name in _MAYBE_CREDENTIALS or name.endswith(".tfvars")) and os.path.exists(path):
        return "a file with credentials" if holds_credential(path) else ""
    return ""


def is_settings_file(name: str) -> bool:
    if name.endswith(SETTINGS_ENDINGS):
        return name.startswith(SETTINGS_STARTS)
    return name.endswith(ONE_PASSWORD)


def passwords_in_settings(path: str) -> Iterator[tuple[str, str, Strength]]:
    """Yield the name and value of each password in a settings file, and how surely it is one.

    Most of such a file is not secret, so a value counts only if it mixes letters and digits.
    """
    try:
        text = decode(read_regular(Path(path), _MAX_SETTINGS_BYTES))
    except (OSError, ValueError):
        return
    if path.endswith(ONE_PASSWORD) and len(text.split()) == 1:
        text = f"password = {text.strip()}"
    telling: list[str] = []
    others: list[str] = []
    for line in text.split("\n"):
        (telling if re.search(_TELLING, line.lower()) else others).append(line)
    words = set(re.findall(r"[\w-]+", "\n".join(others)))
    for name, value in assignments("\n".join(telling)):
        if name_strength(name) is Strength.STRONG and _may_be_password(value):
            # It may be the name of a user or a service too, or that of a Kubernetes secret.
            is_name = re.fullmatch(r"[a-z0-9]+(?:-[a-z0-9]+)+", value) and name.endswith("ecret")
            is_plain = (is_name or value in words) and not looks_random(value)
            yield name, value, Strength.PARTIAL if is_plain else Strength.STRONG


def _may_be_password(value: str) -> bool:
    is_mixed = value.isascii() and re.fullmatch(r"(?=.*[0-9])(?=.*[A-Za-z])[^\s\\]+", value)
    return bool(is_mixed) and not is_common_password(value) and not re.match(_NO_PASSWORD, value)


def holds_credential(path: str) -> bool:
    """Tell whether the file may assign a credential. A committed `.env` often has only switches."""
    text = read_secret(path)
    return text is None or assigns_credential(text)


def assigns_credential(text: str) -> bool:
    if "PRIVATE KEY" in text or re.search(r"://[^\s/:]*+:[^\s/@$]++@", text):
        return True
    return any(
        name_strength(name) and len(value) > 5 and not is_placeholder(value, name)
        for name, value in assignments(text)
    )


def read_secret(path: Path | str) -> str | None:
    """Return a file's text, or None if there is too much of it or it cannot be read."""
    try:
        return decode(read_regular(Path(path), MAX_BYTES))
    except (OSError, ValueError):
        return None


def assignments(text: str) -> Iterator[tuple[str, str]]:
    """Yield the names and values in an environment, INI, JSON, TOML, XML or YAML file."""
    for found in re.finditer(_ASSIGNMENT, text):
        yield found[1], found[found.lastindex or 0]
    for name, rest in re.findall(_WHOLE_LINE, text):
        yield name, rest.partition(" #")[0].strip()
    if "${" in text:
        yield from re.findall(_DEFAULT, text)
    if "</" in text:
        yield from re.findall(_ELEMENT, text)
    if ": |" in text or ": >" in text:
        yield from re.findall(_YAML_BLOCK, text)


def name_strength(name: str) -> Strength:
    """Judge a name by its last word, which says what the value is, and then by the others."""
    words = words_of(name)
    while len(words) > 1 and (words[-1] in _COPIES or words[-1].isdigit()):
        words.pop()
    if words[-1] in _ABOUT or name == "PWD" or not _PUBLIC_WORDS.isdisjoint(words):
        return Strength.NONE
    words = [word.rstrip("0123456789") for word in words]
    telling = [_names_credential(*pair) for pair in pairwise(["", *words])]
    if any(telling):
        return Strength.STRONG if telling[-1] else Strength.PARTIAL
    return Strength.NONE if _MAYBE_WORDS.isdisjoint(words) else Strength.WEAK


def _names_credential(before: str, word: str) -> bool:
    if word == "key":
        return before in _KINDS_OF_KEY
    return word.endswith(_PASSWORDS) or word in _SHORT_WORDS


def secret_files_in(folder: Path) -> list[str]:
    """Return the secret files that lie directly in a folder."""
    try:
        paths = [os.path.join(folder, name) for name in os.listdir(folder) if may_be_secret(name)]
    except OSError:
        return []
    return [path for path in paths if secret_file_kind(path)]
