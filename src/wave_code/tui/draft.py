"""A message being written. Long pastes and images stand in it as placeholders."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from wave_code.protocol.messages import Image, UserMessage
from wave_code.tui.editor import Editor
from wave_code.tui.keys import Key
from wave_code.tui.styled_text import ACCENT, MAGENTA, PLAIN, Line

# A paste beyond either of these is folded.
INLINE_CHARACTERS, INLINE_LINES = 800, 10

_PLACEHOLDER = re.compile(r"(\[(?:LongText#|Image #)\d+\])")
_IMAGE = re.compile(r"\[Image #\d+\]")


class Draft(Editor):
    """An editor with attachments. They outlive a send, for a message that comes back."""

    def __init__(self) -> None:
        super().__init__(multiline=True)
        self._attached: dict[str, str | Image] = {}
        self._counts = {"[LongText#": 0, "[Image #": 0}

    @property
    def pastes(self) -> dict[str, str]:
        """The folded texts that are in the draft, by placeholder."""
        return {name: item for name, item in self._present().items() if isinstance(item, str)}

    def attach(self, item: str | Image) -> str:
        """Return the placeholder that now stands for `item`."""
        for name, known in self._attached.items():
            if known == item:
                return name
        start = "[LongText#" if isinstance(item, str) else "[Image #"
        self._counts[start] += 1
        name = f"{start}{self._counts[start]}]"
        self._attached[name] = item
        return name

    def recall(self, text: str, pastes: Mapping[str, str]) -> None:
        """Take on a text from another time, whose placeholders were numbered then."""
        names = {name: self.attach(paste) for name, paste in pastes.items()}
        self.set(_PLACEHOLDER.sub(lambda found: names.get(found[0], found[0]), text))

    def folded(self, message: UserMessage) -> UserMessage:
        """Keep the message's folds if their pastes are still here. Otherwise fold it if long."""
        if self._expanded(message.display) == message.text:
            return message
        return replace(message, display=self.attach(message.text) if is_long(message.text) else "")

    def put_back(self, message: UserMessage) -> None:
        """Return a message to the draft, above whatever has been typed since."""
        text = message.display or message.text
        if "[LongText#" in text and self._expanded(text) != message.text:
            text = message.text  # it was folded somewhere else
        # The images are in the order of their placeholders, which another run may have numbered.
        names = [self.attach(image) for image in message.images]
        renamed = dict(zip(dict.fromkeys(_IMAGE.findall(text)), names, strict=False))
        text = _IMAGE.sub(lambda found: renamed.get(found[0], found[0]), text)
        text = " ".join([text, *(name for name in names if name not in text)])
        self.set("\n".join(filter(None, [text, self.text])))

    def message(self) -> UserMessage:
        present, shown = self._present(), self.text.strip()
        images = tuple(item for item in present.values() if isinstance(item, Image))
        return UserMessage(self._expanded(shown), images, display=shown if self.pastes else "")

    def press(self, key: Key) -> bool:
        if key.name == "paste" and is_long(key.text):
            self.insert(self.attach(key.text))
        elif key.name == "backspace" and (name := self._before_cursor()):
            self.replace(self.cursor - len(name), self.cursor, "")
        else:
            return super().press(key)
        return True

    def _expanded(self, text: str) -> str:
        pastes = {name: item for name, item in self._attached.items() if isinstance(item, str)}
        return _PLACEHOLDER.sub(lambda found: pastes.get(found[0], found[0]), text)

    def _before_cursor(self) -> str:
        """Return the placeholder that ends at the cursor, if a space or the line's end follows."""
        before, after = self.text[: self.cursor], self.text[self.cursor : self.cursor + 1]
        name = before[before.rfind("[") :]
        return name if _PLACEHOLDER.fullmatch(name) and not after.strip() else ""

    def _present(self) -> dict[str, str | Image]:
        names = _PLACEHOLDER.findall(self.text)
        return {name: self._attached[name] for name in names if name in self._attached}

    def _spans(self, line: str) -> Line:
        style = MAGENTA if self.text.startswith("!") else PLAIN
        parts = _PLACEHOLDER.split(line)
        return [(ACCENT if part in self._attached else style, part) for part in parts]


def is_long(text: str) -> bool:
    return len(text) > INLINE_CHARACTERS or text.count("\n") > INLINE_LINES
