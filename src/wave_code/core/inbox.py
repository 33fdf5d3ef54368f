"""Messages that wait for the next step."""

from collections.abc import Sequence

from wave_code.core.jobs import Outcome
from wave_code.protocol.events import JobInfo
from wave_code.protocol.messages import UserMessage
from wave_code.protocol.text import abridged, one_line

MAX_RESULT = 30_000  # characters of a job's result that its notice carries


def job_notice(job: JobInfo, outcome: Outcome | None) -> UserMessage:
    detail = f" ({outcome.summary})" if outcome and outcome.summary else ""
    summary = f"{one_line(job.description, 100)}: {job.status}{detail}"
    fields = {
        "task-id": job.id,
        "task-type": job.kind,
        "output-file": job.output_file,
        "status": job.status,
        "summary": summary,
        "result": abridged(outcome.text, MAX_RESULT) if outcome else "",
    }
    body = "".join(f"<{name}>{value}</{name}>\n" for name, value in fields.items() if value)
    text = f"<task-notification>\n{body}</task-notification>"
    return UserMessage(text, origin="notice", display=f"{job.id} {summary}")


class Inbox:
    """Each item is a message with whatever came attached to it."""

    def __init__(self) -> None:
        self._items: list[tuple[tuple[UserMessage, ...], bool]] = []

    def put(self, *messages: UserMessage, wakes: bool = True) -> None:
        self._items.append((messages, wakes))

    @property
    def wakes(self) -> bool:
        """Whether something here needs a reply."""
        return any(wakes for _, wakes in self._items)

    @property
    def prompts(self) -> tuple[UserMessage, ...]:
        return tuple(messages[0] for messages, _ in self._items if messages[0].origin == "user")

    @property
    def notices(self) -> list[UserMessage]:
        return [messages[0] for messages, _ in self._items if messages[0].origin == "notice"]

    def take(self) -> list[UserMessage]:
        items, self._items = self._items, []
        return [message for messages, _ in items for message in messages]

    def take_notices(self) -> list[UserMessage]:
        notices = self.notices
        self._items = [item for item in self._items if item[0][0].origin != "notice"]
        return notices

    def mute_notices(self) -> None:
        """Let only the user's own prompts need a reply from now on."""
        self._items = [(messages, messages[0].origin == "user") for messages, _ in self._items]

    def swap(self, message: UserMessage, *attached: UserMessage) -> bool:
        """Replace the item whose message has the same id. Return whether there is one."""
        for position, (messages, wakes) in enumerate(self._items):
            if messages[0].id == message.id:
                self._items[position] = (message, *attached), wakes
                return True
        return False

    def withdraw(self, prompts: Sequence[UserMessage]) -> None:
        self._items = [item for item in self._items if item[0][0] not in prompts]

    def withdraw_topic(self, topic: str) -> None:
        self._items = [item for item in self._items if item[0][0].topic != topic]
