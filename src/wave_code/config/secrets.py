"""Credentials, and keeping them out of text and out of commands' environments."""

import os
import re
import stat
import threading
from collections.abc import Iterable, Mapping

from wave_code.config.secret_files import (
    BINARY_KEYS,
    Strength,
    assignments,
    name_strength,
    passwords_in_settings,
    read_secret,
    secret_file_kind,
)
from wave_code.config.secret_shapes import (
    KEY_LINE,
    has_base64_run,
    is_common_password,
    is_location,
    is_placeholder,
    looks_random,
    mask_shapes,
    passwords_in_urls,
    private_key_spans,
)
from wave_code.config.secret_shapes import REDACTED as REDACTED
from wave_code.protocol.text import without_escapes

# Wave's own variables. A command has no use for them, whatever they hold.
KEY_VARIABLES = ("WAVE_API_KEY", "KIMI_API_KEY")
HEADERS_VARIABLE = "WAVE_CUSTOM_HEADERS"

_ANYWHERE = ""  # stands among the names of a value that is masked without one
_SHORTEST_PART = 12  # characters; less of a password is often the project's name, as in `k8s2prod`
_CONNECTION_STRING = r"""[;?&]\s*((?i:password|pwd|\w+Key))=([^;&\s"']+)"""
_QUOTED_COLOUR = r"\\(?:u001[bB]|x1[bB]|033|e)\[[0-9;]*[mK]"  # as JSON or a test's report has it
_ZEROS = "\0\u2400"  # the second is how a command's result shows the first
_FILLER = "a any api dummy empty fake key lm local needed no none not required sk studio test used"
_SECRET_HEADERS = ("auth", "cookie", "cred", "key", "pass", "secret", "session", "sign", "token")
_PUBLIC_HEADERS = ("accept", "agent", "beta", "content-type", "referer", "title", "version")


class Secrets:
    """The one filter on text that goes to the model or to a log. What it knows only grows."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._masks: dict[str, frozenset[str]] = {}  # each value, and the names it is masked behind
        self._ordered: list[tuple[str, frozenset[str]]] | None = []
        self._halves: list[tuple[str, str]] = []  # each with its whole value
        self._key_lines: set[str] = set()
        self._withheld: set[str] = set()
        self._files: dict[str, tuple[int, int]] = {}
        self._settings: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()  # files are learnt in other threads
        for value in values:
            self.add(value)

    def add(self, value: str | None) -> None:
        """Register a secret.

        A stand-in such as `ollama` is ignored: hiding it would only mangle ordinary text.
        """
        if not _is_stand_in(value := (value or "").strip()):
            self._withheld.add(value)
            self._mask(value)

    def also_redact(self, others: "Secrets") -> None:
        """Mask another service's credentials. Commands keep the user's variables that hold them."""
        for value, names in others._masks.items():
            for name in names:
                self._mask(value, name)

    def _mask(self, value: str, name: str = _ANYWHERE) -> None:
        with self._lock:
            if name not in (names := self._masks.get(value, frozenset())):
                self._masks[value], self._ordered = names | {name}, None

    def add_variables(self, env: Mapping[str, str], names: Iterable[str]) -> None:
        """Add the keys in the variables `names`, and those inside headers and the endpoint.

        Other programs' credentials, such as `GH_TOKEN`, are only redacted: commands need them.
        """
        for name in names:
            self.add(env.get(name))
        for name, value in env.items():
            self._add_embedded(value)
            if value not in self._withheld and (strength := name_strength(name)):
                self._add_named(name, value.strip(), strength)
        self.add_url(env.get("WAVE_BASE_URL"))
        for line in env.get(HEADERS_VARIABLE, "").splitlines():
            name, _, value = line.partition(":")
            if _is_secret_header(name.lower(), value.strip()):
                self.add(value.split()[-1])  # the token of `Bearer token`, also when it is alone
                if len(value.split()) > 2:
                    self.add(value)

    def add_url(self, url: str | None) -> None:
        """Add the password of `https://user:password@host`."""
        self.add(_password_in(url or ""))

    def add_git_setting(self, key: str, value: str) -> None:
        """Redact a token in a remote's address, in a header, or under a key like `github.token`."""
        for token in (_password_in(key), _password_in(value)):
            if len(token) >= 20 and not token.isalpha():
                self._mask(token)
        name = key.rpartition(".")[2]
        if name == "extraheader" and value:
            scheme, _, token = value.rpartition(" ")
            self._add_named(scheme, token)
        elif (strength := name_strength(name)) > Strength.WEAK:
            self._add_named(name, value, strength)

    def add_file(self, path: str) -> None:
        """Redact the credentials in a secret file. It is read again only if it has changed."""
        if path.lower().endswith(BINARY_KEYS):  # they hold no text
            return
        if (stamp := _stamp(path)) and self._files.get(path) != stamp:
            text = read_secret(path) or ""
            self.add_text(text, _template_of(path))
            if os.path.basename(path) == ".pgpass":
                for user, password in re.findall(r"(?m)^(?:[^:\n]*:){3}([^:\n]+):(.+)", text):
                    self._add_named(user, password.strip())
            elif os.path.basename(path) in (".netrc", "_netrc"):
                for quoted, bare in re.findall(r'\bpassword\s+(?:"([^"\n]+)"|(\S+))', text):
                    self._add_named("password", quoted or bare)
            elif path.lower().endswith((".key", ".ppk")):  # these need no `BEGIN` line
                self._key_lines.update(re.findall(KEY_LINE, text))
            self._files[path] = stamp

    def add_settings(self, path: str) -> None:
        """Redact the passwords in a settings file. It is read again only if it has changed."""
        if (stamp := _stamp(path)) and self._settings.get(path) != stamp:
            for name, value, strength in passwords_in_settings(path):
                self._add_named(name, value, strength)
            self._settings[path] = stamp

    def add_text(self, text: str, public: str = "") -> None:
        """Redact the credentials in the text of a secret file, except those also in `public`."""
        self._add_embedded(text, public)
        if len(words := text.split()) == 1 and looks_random(words[0]) and "=" not in text[:-3]:
            self._add_named(_ANYWHERE, words[0])  # the file is one token
        for name, value in assignments(text):
            if value in public:
                continue
            if strength := name_strength(name):
                self._add_named(name, value, strength)
            elif name.isupper() and _is_token(value) and "PUBLI" not in name:
                self._mask(value, name)  # it may be a commit or an id, which other places show too

    def add_diff(self, diff: str, top: str) -> None:
        """Redact the credentials in the secret files' parts of a diff of the checkout at `top`.

        A line that the diff removes is in no file any more.
        """
        for part in f"\n{_as_seen(diff)}".split("\ndiff --git ")[1:]:
            header, _, lines = part.partition("\n")
            path = os.path.join(top, header.rpartition(" b/")[2].rpartition(" ")[2].strip('"\r'))
            if secret_file_kind(path):
                self.add_text(re.sub(r"(?m)^[-+ ]", "", lines), _template_of(path))

    def add_private_keys(self, text: str) -> None:
        if "PRIVATE KEY" in text:
            text = text.replace("\\n", "\n")
            self._key_lines.update(text[start:end] for start, end in private_key_spans(text))

    def _add_embedded(self, text: str, public: str = "") -> None:
        self.add_private_keys(text)
        for password in passwords_in_urls(text):
            if _is_distinctive(password) and password not in public:
                self._mask(password)
        if "assword=" in text or "Pwd=" in text or "Key=" in text:
            for name, value in re.findall(_CONNECTION_STRING, text):
                if value not in public:
                    self._add_named(name, value, name_strength(name))

    def _add_named(self, name: str, value: str, strength: Strength = Strength.STRONG) -> None:
        """Register a secret together with its name.

        A value that ordinary text could also hold is masked only behind its name.
        """
        if value.lower().startswith(("bearer ", "basic ")):
            value = value.split()[-1]
        is_switch = value.lower() in ("true", "false", "null") or (
            value.isdigit() and len(value) < 6
        )
        if len(value) < 4 or is_switch or value.startswith("-----"):
            return
        if is_placeholder(value, name) or is_location(value):
            return
        if _is_token(value) or (strength is Strength.STRONG and _is_distinctive(value)):
            self._mask(value)
        elif strength > Strength.WEAK or looks_random(value):
            self._mask(value, name)

    def redact(self, text: str) -> str:
        """Replace each known value, and each credential of a known shape.

        Colour codes or zeros may stand inside a secret, or between it and its name. So the text is
        also judged as a reader sees it. A line loses them only if they hid a secret, because the
        model edits a file by the text that it was shown.
        """
        masked = self._replace_secrets(text)
        if (plain := _as_seen(text)) == text:
            return masked
        return _with_plain_lines(masked, plain, self._replace_secrets(plain))

    def _replace_secrets(self, text: str) -> str:
        with self._lock:
            if self._ordered is None:
                # Longest first, so that a secret inside another leaves no remainder.
                self._ordered = sorted(self._masks.items(), key=lambda item: -len(item[0]))
                anywhere = (value for value, names in self._ordered if _ANYWHERE in names)
                self._halves = [(half, value) for value in anywhere for half in _halves_of(value)]
            masks, halves = self._ordered, self._halves
        for value, names in masks:
            if _ANYWHERE in names:
                text = text.replace(value, REDACTED)
            elif value in text:
                text = _mask_behind(names, value, text)
        text = mask_shapes(text)
        if self._key_lines and has_base64_run(text, 40):
            text = re.sub(KEY_LINE, self._mask_key_line, text)
        for half, value in halves:
            if half in text:
                text = _mask_remains(half, value, text)
        return text

    def _mask_key_line(self, found: re.Match[str]) -> str:
        for skipped in (0, 1):  # the `+` of a diff, or the `n` of an escaped line break
            if found[0][skipped:] in self._key_lines:
                return found[0][:skipped] + REDACTED
        return found[0]

    def withhold(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return `env` without the variables that hold a secret, whatever they are called."""
        return {
            name: value
            for name, value in env.items()
            if name in ("HOME", "PATH") or not any(secret in value for secret in self._withheld)
        }

    def __repr__(self) -> str:
        return f"<{len(self._masks)} secrets>"


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_ctime_ns, status.st_size) if stat.S_ISREG(status.st_mode) else None


def _as_seen(text: str) -> str:
    """Return the text without colour codes, and without the zeros of a passage in UTF-16."""
    text = without_escapes(text)
    for zero in _ZEROS:
        if zero in text:
            text = re.sub(f"{zero}(?:[^{zero}]{zero}){{3,}}+", lambda found: found[0][1::2], text)
    return re.sub(_QUOTED_COLOUR, "", text) if "\\" in text and "[" in text else text


def _with_plain_lines(masked: str, plain: str, masked_plain: str) -> str:
    """Return `masked`, with the lines of `masked_plain` that hide more of `plain` than it does."""
    if masked_plain == plain or masked_plain == _as_seen(masked):
        return masked
    texts = [text.split("\n") for text in (masked, plain, masked_plain)]
    if len(set(map(len, texts))) > 1:  # one secret spans several lines
        return masked_plain
    return "\n".join(
        line if after == before or after == _as_seen(line) else after
        for line, before, after in zip(*texts, strict=True)
    )


def _mask_behind(names: Iterable[str], value: str, text: str) -> str:
    """Mask the whole `value` where one of `names` is set to it, in any common syntax."""
    lead = rf"""(?:{"|".join(map(re.escape, sorted(names)))})[\\"' \t=:>]{{1,20}}"""
    return re.sub(rf"({lead}){re.escape(value)}(?![A-Za-z0-9_-])", rf"\1{REDACTED}", text)


def _halves_of(value: str) -> list[str]:
    """Return the halves by which a value is known after a cut. Words would be found elsewhere."""
    size = max(len(value) // 2, _SHORTEST_PART)
    return [half for half in (value[:size], value[-size:]) if half != value and looks_random(half)]


def _mask_remains(half: str, value: str, text: str) -> str:
    """Mask a half of `value`, with what is left of the other half beside it."""
    parts = text.split(half)
    if value.startswith(half):
        parts[1:] = [_without_start(part, value[len(half) :]) for part in parts[1:]]
    else:
        backwards = value[: -len(half)][::-1]
        parts[:-1] = [_without_start(part[::-1], backwards)[::-1] for part in parts[:-1]]
    return REDACTED.join(parts)


def _without_start(text: str, start: str) -> str:
    """Remove as much of `start` as the text begins with."""
    while not text.startswith(start):
        start = start[:-1]
    return text.removeprefix(start)


def _password_in(url: str) -> str:
    """Return the password in a URL, or the user name where that stands alone."""
    authority = url.partition("://")[2].partition("/")[0]
    return authority.rpartition("@")[0].rpartition(":")[2]


def _is_stand_in(value: str) -> bool:
    if len(value) < (9 if value.isdigit() else 6) or value in REDACTED:
        return True
    if value.isalpha():
        return len(value) <= 12 and (value[1:].islower() or value.isupper())
    words = value.lower().replace("-", " ").replace("_", " ").split()
    return set(words) <= set(_FILLER.split())


def _is_token(value: str) -> bool:
    return len(value) >= 16 and looks_random(value) and bool(re.fullmatch(r"[\w+/=.:~-]+", value))


def _is_distinctive(password: str) -> bool:
    """Tell whether a password is unlike the words and names that are found all over a project."""
    if len(password) < 8 or password.isdigit() or re.search(r"\s|://", password):
        return False
    if is_common_password(password):
        return False
    return len(password) >= 16 or not re.fullmatch(r"[A-Z]?[a-z_.-]+|[A-Z_]+", password)


def _template_of(path: str) -> str:
    """Return the template beside an environment file. What it holds is no secret."""
    folder = os.path.dirname(path)
    names = (".env.example", ".env.sample", ".env.template") if ".env" in path else ()
    return "".join(read_secret(os.path.join(folder, name)) or "" for name in names)


def _is_secret_header(name: str, value: str) -> bool:
    """Tell whether a header carries a credential.

    Headers also carry team names and media types, which appear in ordinary text.
    """
    if any(word in name for word in _SECRET_HEADERS):
        return bool(value)
    if any(word in name for word in _PUBLIC_HEADERS):
        return False
    return len(value) >= 20 or (len(value) >= 10 and any(map(str.isdigit, value)))
