"""Properties of the log, and of the conversation that is derived from it."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from wave_code.protocol.entries import Checkpoint, Compacted, Rewound, Titled
from wave_code.protocol.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from wave_code.store.conversation import Conversation, timeline
from wave_code.store.log import SessionLog

texts = st.text(max_size=8) | st.just("a\u2028b\n中")


@st.composite
def histories(draw):
    entries, prompts = [], []
    for kind in draw(st.lists(st.sampled_from("uuaaacrnt"), max_size=14)):
        if kind == "u":
            prompts.append(UserMessage(draw(texts), id=f"u{len(entries)}"))
            entries.append(prompts[-1])
        elif kind == "a":
            made = [ToolCall(f"c{n}", "Read", "{}") for n in range(draw(st.integers(0, 3)))]
            entries.append(AssistantMessage(draw(texts), tuple(made), id=f"a{len(entries)}"))
            entries += [ToolResult(c.id, c.name, draw(texts)) for c in draw(st.permutations(made))]
        elif kind == "c":
            summary = UserMessage("summary", origin="summary", id=f"s{len(entries)}")
            entries.append(Compacted(summary, draw(st.integers(0, 6))))
        elif kind == "r" and prompts:
            entries.append(Rewound(draw(st.sampled_from(prompts)).id))
        elif kind == "n":
            entries.append(Rewound(undo=True))
        else:
            entries.append(Titled(draw(texts), "id"))
    return entries


def is_paired(messages):
    waiting = []
    for message in messages:
        if isinstance(message, ToolResult):
            if [message.call_id] != waiting[:1]:
                return False
            waiting.remove(message.call_id)
        elif waiting:
            return False
        elif isinstance(message, AssistantMessage):
            waiting = [call.id for call in message.calls]
    return not waiting


@settings(max_examples=60)
@given(histories(), st.data())
def test_a_log_reads_back_as_written_but_for_a_damaged_line(entries, data):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with closing(SessionLog.create(folder, folder)) as live:
            appended = [live.append(entry) for entry in [UserMessage("first"), *entries]]
            written = list(live.entries())
        with closing(SessionLog(live.path)) as replayed:
            assert written[1:] == appended
            assert [replace(entry, time=0) for entry in written[2:]] == entries
            assert vars(replayed.conversation) == vars(live.conversation)

        lines = live.path.read_bytes().split(b"\n")
        hit = data.draw(st.integers(0, len(written) - 1))
        lines[hit] = lines[hit][: 1 + data.draw(st.integers(0, 999)) % (len(lines[hit]) - 1)]
        live.path.write_bytes(b"\n".join(lines))
        with closing(SessionLog(live.path)) as damaged:
            assert list(damaged.entries()) == written[:hit] + written[hit + 1 :]
            assert damaged.damaged == 1


@given(histories(), st.sets(st.integers(0, 30)))
def test_any_part_of_a_log_is_a_history_that_providers_accept(entries, lost):
    assert is_paired(Conversation(e for n, e in enumerate(entries) if n not in lost).settled())


def test_undoing_a_rewind_brings_messages_back_and_checkpoints_never_leave():
    first, second = UserMessage("1"), UserMessage("2")
    written, restored = Checkpoint("after", "w"), Checkpoint("after-restore", "r")
    log = [first, second, written, Rewound(second.id), restored]
    assert Conversation(log).context == [first]
    assert [e for e in timeline(log) if isinstance(e, Checkpoint)] == [written, restored]
    assert timeline([*log, Rewound(undo=True)]) == [first, second, written, restored]


def test_a_closed_log_is_free_although_its_file_is_still_shared(tmp_path):
    log = SessionLog.create(tmp_path, tmp_path)
    log.append(UserMessage("one"))
    with open(os.dup(log._file.fileno())):  # as a child has it, between `fork` and `exec`
        log.close()
        with closing(SessionLog(log.path)) as again:
            assert [message.text for message in again.conversation.context] == ["one"]
