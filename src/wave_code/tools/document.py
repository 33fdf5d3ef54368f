"""A text file as the model sees it, and the way back to its exact bytes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

from wave_code.protocol.diff import common_ends
from wave_code.protocol.errors import ToolError
from wave_code.system.files import possible_encodings
from wave_code.tools.file_access import text_of

_STRAY = "[\udc80-\udcff]"  # how a byte that does not decode is carried
_LINE = r"[^\n]*\n|[^\n]+"
# How a file tells the program that reads it which encoding it has, by the end of its name.
_DECLARATIONS = {
    ("",): r"""\A<\?xml\s[^>]*encoding\s*=\s*["']([\w.-]+)""",
    (".py", ".pyw", ".rb"): r"\A(?:.*\n)?[ \t]*#.*?coding[:=][ \t]*([\w.-]+)",
    (".html", ".htm"): r"""(?i)<meta\s[^>]*charset\s*=\s*["']?([\w.-]+)""",
    (".css",): r'\A@charset "([\w.-]+)',
}


class Document:
    """A text file. Its `view` has no BOM, has LF line ends, and shows a stray byte as U+FFFD."""

    def __init__(self, data: bytes, label: str) -> None:
        self._label = label
        self.encoding, *self._rivals = possible_encodings(data)
        text = text_of(data, self.encoding, label, "surrogateescape")
        if self.encoding == "gb18030" and _encodes_to(text, "gbk", data):
            self.encoding = "gbk"  # whatever reads it may not know the larger set
        elif self.encoding != "utf-8" and not _encodes_to(text, self.encoding, data):
            raise ToolError(f"Saving {label} as {self.encoding} would alter it. Use Bash.")
        if self.encoding == "utf-8" and (declared := _declared_encoding(text, label)):
            # A word or two in GBK is often valid UTF-8 too, but then it has no Chinese character.
            is_plain = data.isascii() or re.search("[^\0-\u07ff]", text)
            self._rivals = [] if is_plain else [declared]
        self._is_ascii = bool(data) and self.encoding == "utf-8" and data.isascii()
        self._bom = "\ufeff" if text.startswith("\ufeff") else ""
        self._text = text.removeprefix(self._bom)
        self.view = self._text.replace("\r\n", "\n")
        self._crlf = len(self._text) - len(self.view)
        self._damaged = False
        if not self.view.isascii():
            self.view, strays = re.subn(_STRAY, "\ufffd", self.view)
            self._damaged = strays > 0

    def replace(self, starts: Sequence[int], old: str, new: str) -> bytes:
        """Return the file with `new` for the `old` at each offset in the view.

        What the two have in common at either end keeps its bytes.
        """
        head, tail = common_ends(old, new)
        length, new = len(old) - head - tail, new[head : len(new) - tail]
        _check_unicode(new)
        if self._damaged and "\ufffd" in new and "\ufffd" in old[head : head + length]:
            raise ToolError(
                f"{self._label} has bytes that are not valid {self.encoding}, shown as \ufffd. "
                "This would overwrite them: use Edit on the text around them."
            )
        self._check_encoding_is_sure(new)
        usual = "\r\n" if self._crlf * 2 > self.view.count("\n") else "\n"
        parts, in_view, in_text = [self._bom], 0, 0
        for start in starts:
            first = self._advance(in_text, start + head - in_view)
            last = self._advance(first, length)
            parts += [self._text[in_text:first], self._in_place_of(new, first, last, usual)]
            in_view, in_text = start + head + length, last
        parts.append(self._text[in_text:])
        text, encoding = "".join(parts), self.encoding
        if self._is_ascii and not new.isascii():  # its bytes did not show its encoding
            encoding = _declared_encoding(text, self._label) or encoding
        try:
            return text.encode(encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            raise ToolError(
                f"{self._label} is saved as {encoding}, which has no "
                f"{error.object[error.start]!r}. Use an escape, or ask before converting the file."
            ) from None

    def rewrite(self, content: str) -> bytes:
        """Return the file with `content` in its own encoding, and with its BOM and any CRLF."""
        if self._bom:
            content = content.removeprefix("\ufeff")
        if self._crlf:
            content = content.replace("\r\n", "\n")
        return self.replace([0], self.view, content)

    def _check_encoding_is_sure(self, new: str) -> None:
        """Refuse text whose bytes depend on a guess at the encoding that may well be wrong."""
        if not self._rivals or new.isascii():
            return
        # A character that the file already has keeps the same bytes, whatever they really mean.
        for character in sorted(set(new) - set(self._text)):
            saved = character.encode(self.encoding, "ignore")
            for rival in self._rivals:
                if character.encode(rival, "ignore") != saved:
                    raise ToolError(
                        f"{self._label} has too little text to tell whether it "
                        f"is {self.encoding} or {rival}, which save {character!r} differently. "
                        "Use an escape, or ask which encoding it has and write it with Bash."
                    )

    def _advance(self, start: int, characters: int) -> int:
        """Return the place in the text that lies so many characters of the view after `start`."""
        end = start + characters
        while self._crlf and (hidden := self._text.count("\r\n", start, end + 1)):
            start, end = end, end + hidden
        return end

    def _in_place_of(self, new: str, first: int, last: int, usual: str) -> str:
        """Give `new` its line ends. Where they are mixed, a line that stays keeps its own."""
        text = self._text
        if not 0 < text.count("\r\n", first, last) < text.count("\n", first, last):
            return self._ended(new, first, usual)
        from difflib import SequenceMatcher

        had, lines = re.findall(_LINE, text[first:last]), re.findall(_LINE, new)
        places = list(accumulate(map(len, had), initial=first))
        matcher = SequenceMatcher(None, [line.replace("\r\n", "\n") for line in had], lines)
        parts: list[str] = []
        for kind, a, b, c, d in matcher.get_opcodes():
            if kind == "equal":
                parts += had[a:b]
            else:
                parts.append(self._ended("".join(lines[c:d]), places[a], usual))
        return "".join(parts)

    def _ended(self, new: str, at: int, usual: str) -> str:
        """Give new lines the same line end as the line that they are put in."""
        if not self._crlf or "\n" not in new:
            return new
        if (end := self._text.find("\n", at, at + 1000)) < 0:
            return new.replace("\n", usual)
        return new.replace("\n", "\r\n") if self._text.endswith("\r", 0, end) else new


def _declared_encoding(text: str, name: str) -> str | None:
    """Return the encoding that a file declares, if an ASCII file can be in that encoding."""
    for endings, pattern in _DECLARATIONS.items():
        if name.lower().endswith(endings) and (found := re.search(pattern, text[:1024])):
            with suppress(LookupError):
                return found[1] if _encodes_to("<a>", found[1], b"<a>") else None
    return None


def _encodes_to(text: str, encoding: str, data: bytes) -> bool:
    try:
        return text.encode(encoding, "surrogateescape") == data
    except UnicodeEncodeError:
        return False


def _check_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ToolError(f"The text has half a character, {text[error.start]!r}.") from None
