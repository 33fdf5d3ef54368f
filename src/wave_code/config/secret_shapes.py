"""Masks what is a credential by its shape alone: keys, tokens, and passwords in addresses.

This runs on every tool result. Each pattern starts with literal text, and is compiled and run
only if a plain search has found that text.
"""

import re
from collections.abc import Iterator

REDACTED = "[redacted]"

# The start of each vendor's tokens, and a pattern for the rest.
_TOKENS = {
    "gh": r"[opsur]_[A-Za-z0-9]{30,}",
    "github_pat_": r"\w{40,}",
    "glpat-": r"[\w-]{20,}",
    "sk-": r"(?:(?:ant|proj|svcacct|admin|or)-[\w-]{32,}|[A-Za-z0-9]{32,})",
    "sk_live_": r"[A-Za-z0-9]{20,}",
    "rk_live_": r"[A-Za-z0-9]{20,}",
    "whsec_": r"[A-Za-z0-9]{24,}",
    "xox": r"[abeprs]-[0-9]{6,}-[A-Za-z0-9-]{16,}",
    "hooks.slack.com/services/": r"T\w+/B\w+/[A-Za-z0-9]{20,}",
    "AKIA": r"[A-Z0-9]{16}",
    "ASIA": r"[A-Z0-9]{16}",
    "AIza": r"[\w-]{35}",
    "ya29.": r"[\w.-]{40,}",
    "LTAI": r"[A-Za-z0-9]{12,20}",
    "AKID": r"[A-Za-z0-9]{32}",
    "npm_": r"[A-Za-z0-9]{36}",
    "pypi-AgE": r"[\w-]{50,}",
    "hf_": r"[A-Za-z0-9]{34}",
    "dop_v1_": r"[a-f0-9]{64}",
    "shpat_": r"[a-f0-9]{32}",
    "SG.": r"[\w-]{22}\.[\w-]{43}",
    "AGE-SECRET-KEY-1": r"[A-Z0-9]{58}",
    "eyJ": r"[\w-]{10,500}+\.eyJ[\w-]{10,}+\.[\w-]{20,}",
}
# Parts of the names of variables, as `env` and environment files print them.
_VARIABLES = ("SECRET", "TOKEN", "PASSW", "_PASS", "_PAT", "API_KEY", "ACCESS_KEY", "PRIVATE_KEY")
# The ends of names in any case and syntax, as in `db.password: x` or `"apiKey": "x"`.
_NAME_ENDS = (b"secret", b"token", b"passw", b"key")
_NAMED_VALUE = (
    rb"""(?:ord|d)?(?:\\?["'])?[ \t]{0,20}+(?:=>|:=|[=>]|:(?=[ \t"'\\]))[ \t]{0,20}+"""
    rb"""(?:(?P<quote>\\?["'])|(?![#%&*@!$]))"""
    rb"""(?P<value>(?(quote)[\w+/=.~!@#%^&*$()-]|(?:[\w+/=.~!@#%^*$-]|&(?!\w++=))){12,}+)"""
)
_SECRET_KEY = r"(?:api|app|access|private|secret|signing|encryption|master)[_.-]?key$"
# These tokens are cursors and identifiers, which the model must be able to repeat.
_PLAIN_TOKEN = r"(?:page|next|continuation|starting|lock|change|idempotency|publickey)[_-]?token$"
_URL_PASSWORD = r"""://([^\s/:@"'`<>]{0,200}+):([^\s/"'`<>]{1,500})@(?=[\w\[])(?!sha\d+:)"""
_KEY_MARKER = r"-----(BEGIN|END) [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
KEY_LINE = r"[A-Za-z0-9+/]{40,}+={0,2}"
_BASE64_TO_A = bytes.maketrans(
    b"BCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", b"A" * 63
)
_KEY_GAP = 200  # characters between two lines of a key: line numbers, paths, quotes, headers
_PLACEHOLDER_WORDS = {
    *("a", "admin", "any", "api", "app", "bar", "baz", "change", "changeme", "changethis", "db"),
    *("dev", "dummy", "empty", "example", "fake", "foo", "guest", "here", "key", "local", "me"),
    *("my", "mypass", "mypassword", "mysql", "needed", "no", "none", "not", "pass", "passwd"),
    *("password", "postgres", "pw", "pwd", "redacted", "required", "root", "secret", "sk"),
    *("test", "token", "used", "user", "your", "development", "testing", "production", "sample"),
}
# A whole value that is a variable or a gap, or a part of one that no random text is likely to have.
_TEMPLATE = (
    r"^(?:\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\$\(.*|<[\w -]*>?|\[[\w -]*\]|\{\w*\}|%\w+%)$"
    r"|\$\{[\w.]+[:}-]|\{\{\W*(?:\w+[. }]|$)|\.\.\.|\*{4}|^\*+$|(?i:xxxx|\bxxx\b|example)"
)
_TEMPLATE_IN_CODE = r"^[$<\[]|[{}]|\$\(|%[sv(]|\*\*"
_NOT_GENERATED = r"\$\w+\$|pbkdf2|0x[0-9a-fA-F]{40}$"  # passwords' hashes, and a coin's address
_CAMEL_CASE = r"(?=.*[a-z]{4})[A-Za-z][a-z]+(?:[0-9]{0,3}[A-Z][a-z]+)+"


def mask_shapes(text: str) -> str:
    """Return `text` with each credential of a known shape replaced. Its lines stay as they are."""
    if "PRIVATE KEY" in text:
        text = _mask_spans(text, sorted(set(private_key_spans(text))))
    if "@" in text and "://" in text:
        text = re.sub(_URL_PASSWORD, _mask_password, text)
    for start, rest in _TOKENS.items():
        if start in text:
            text = re.sub(f"{re.escape(start)}{rest}", _mask_token, text, flags=re.ASCII)
    if "=" in text:
        for name in _VARIABLES:
            if name in text:
                value = r"""(?:ORD|D|_[A-Z_]{0,20}(?:KEY|BASE))?=["']?([\w+/=.~!@#%^&*-]{12,})"""
                text = re.sub(name + value, _mask_value, text, flags=re.ASCII)
    return _mask_spans(text, sorted(_named_values(text)))


def words_of(name: str) -> list[str]:
    """Split a name such as `DB_PASSWORD`, `db.password` or `dbPassword` into lower-case words."""
    name = name if name.isupper() else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return name.lower().replace("-", "_").replace(".", "_").split("_")


def is_placeholder(value: str, name: str = "") -> bool:
    """Tell whether a value only marks the place of a credential, as `${TOKEN}` or `your-key` does.

    So does one that only repeats its `name`, as in `SESSION_SECRET=test-session-secret`.
    """
    if re.search(_TEMPLATE, value):
        return True
    words = set(re.findall(r"[^\W_]+", value.lower()))
    return words - _PLACEHOLDER_WORDS <= set(words_of(name))


def is_common_password(value: str) -> bool:
    """Tell whether a password is one that tests and samples also use, such as `admin123`."""
    parts = re.findall(r"[0-9]+|[^\W_0-9]+", value.lower())
    return all(part in _PLACEHOLDER_WORDS or "1234567890".startswith(part) for part in parts)


def is_location(value: str) -> bool:
    """Tell whether a value is the path of a file. An encoded key may start with a slash too."""
    if re.fullmatch(r"[A-Za-z0-9+/]{20,}=*", value) and _has_random_part(value):
        return False
    path = r"(?:~?\.*|[A-Za-z]:)[/\\][\w./\\ @:-]*|[\w./-]+\.(?:json|ya?ml|toml|txt|pem|key|p12)"
    return bool(re.fullmatch(path, value))


def looks_random(value: str) -> bool:
    """Tell whether a part of the value mixes letters and digits, unlike a name or a path."""
    return " " not in value and not is_location(value) and _has_random_part(value)


def _has_random_part(value: str) -> bool:
    parts = (
        it for it in re.findall(r"[A-Za-z0-9]{8,}", value) if not re.fullmatch(_CAMEL_CASE, it)
    )
    return any(len(re.findall(r"[0-9]+|[a-z][A-Z]", part)) > 1 for part in parts)


def passwords_in_urls(text: str) -> Iterator[str]:
    if "@" in text and "://" in text:
        yield from (found[2] for found in re.finditer(_URL_PASSWORD, text) if _is_password(found))


def has_base64_run(text: str, length: int) -> bool:
    """Tell whether a line of a key could be in `text`, ten times as fast as a pattern would."""
    return b"A" * length in text.encode(errors="replace").translate(_BASE64_TO_A)


def private_key_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield where the lines of private keys are. A key may lack its start or its end."""
    covered = 0
    for marker in re.finditer(_KEY_MARKER, text):
        if marker[1] == "BEGIN":
            spans = list(_key_lines(text, marker.end()))
        else:
            spans = _key_lines_before(text, covered, marker.start())
        covered = marker.end() if marker[1] == "END" else marker.start()
        yield from spans


def _key_lines(text: str, at: int) -> Iterator[tuple[int, int]]:
    line = re.compile(KEY_LINE)
    while near := line.search(text, at, at + _KEY_GAP):
        whole = line.match(text, near.start()) or near
        if "-----" in text[at : whole.start()] or not _has_both_cases(whole[0]):
            return
        yield whole.span()
        at = whole.end()


def _key_lines_before(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """Return the lines that lead up to a key's end, with the short one that comes last."""
    spans, at = [], end
    found = re.compile(KEY_LINE).finditer(text, max(start, end - 20_000), end)
    for line in reversed(list(found)):
        if at - line.end() > _KEY_GAP or not _has_both_cases(line[0]):
            break
        spans.append(line.span())
        at = line.start()
    short = re.compile(r"(?<!\\)[A-Za-z0-9+/]{2,39}={0,2}(?=\\[rn]|[\r\n]| $)")
    if spans and (last := short.search(text, spans[0][1], end)):
        spans.append(last.span())
    return spans


def _named_values(text: str) -> Iterator[tuple[int, int]]:
    """Yield where a credential's name is set to text that no person would have chosen."""
    lower = text.encode("ascii", "replace").lower()  # one byte for each character
    for end in _NAME_ENDS:
        for found in re.finditer(end + _NAMED_VALUE, lower) if end in lower else ():
            name = lower[max(0, found.start() - 20) : found.start()].decode() + end.decode()
            if re.search(_PLAIN_TOKEN, name) or (
                end == b"key" and not re.search(_SECRET_KEY, name)
            ):
                continue
            is_code = text.startswith(("(", "["), found.end())
            if not is_code and _is_generated(text[slice(*found.span("value"))]):
                yield found.span("value")


def _is_generated(value: str) -> bool:
    """Tell random text from a name in code, such as `x25519SharedSecret`, and from a hash."""
    if not looks_random(value) or is_placeholder(value) or re.match(_NOT_GENERATED, value):
        return False
    value = re.sub("25519|256|384|512", "", value)  # as in `ed25519.Ed25519PrivateKey`
    in_words = sum(map(len, re.findall(r"[A-Z]?[a-z]{4,}|[A-Z]{4,}", value)))
    digits, changes = re.findall(r"[0-9]+", value), re.findall(r"[a-z][A-Z]", value)
    return in_words * 3 < len(value) or (2 * len(digits) + len(changes)) * 4 > len(value)


def _has_both_cases(line: str) -> bool:
    return not (line.islower() or line.isupper())  # unlike a hash


def _mask_spans(text: str, spans: list[tuple[int, int]]) -> str:
    pieces, at = [], 0
    for start, end in spans:
        if text[start - 1 : start + 1] == "\\n":  # the line break of a key in a string
            start += 1
        if start >= at:
            pieces += [text[at:start], REDACTED]
            at = end
    return "".join([*pieces, text[at:]])


def _is_password(found: re.Match[str]) -> bool:
    user, password = found.groups()
    is_template = is_placeholder(password) or re.search(_TEMPLATE_IN_CODE, password)
    return len(password) > 3 and password != user and not is_template


def _mask_password(found: re.Match[str]) -> str:
    return f"://{found[1]}:{REDACTED}@" if _is_password(found) else found[0]


def _mask_token(found: re.Match[str]) -> str:
    text, (start, end) = found.string, found.span()
    before = "" if text[max(0, start - 2) : start] == "\\n" else text[start - 1 : start]
    neighbours = before + text[end : end + 1]
    # The start of a token also turns up by chance in long encoded data.
    if re.search(r"[A-Za-z0-9]", neighbours) or _is_in_base64(text, start):
        return found[0]
    is_sample = len(set(found[0][-16:])) < 6 or "EXAMPLE" in found[0]
    return found[0] if is_sample else REDACTED


def _is_in_base64(text: str, at: int) -> bool:
    return at >= 40 and bool(re.fullmatch(r"[A-Za-z0-9+/]{40}", text[at - 40 : at]))


def _mask_value(found: re.Match[str]) -> str:
    is_call = found.string.startswith("(", found.end())
    if is_call or not looks_random(found[1]) or is_placeholder(found[1]):
        return found[0]
    return found[0].removesuffix(found[1]) + REDACTED
