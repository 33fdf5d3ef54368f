"""Old tool output is cleared in rare batches, and can be had back."""

import json
import re
from itertools import pairwise
from pathlib import Path

import pytest

from support.model import calls, says
from support.sessions import failure, turn
from wave_code.protocol.entries import CLEARED, Cleared, Compacted

STEPS = 70


def page(n):
    return "".join(f"file {n} line {line} {'word ' * 12}\n" for line in range(80))


@pytest.fixture
def reads(project):
    for n in range(STEPS):
        (project / f"{n}.txt").write_text(page(n))
    return [calls("Read", file_path=f"{n}.txt") for n in range(STEPS)]


def extends(before, after):
    return after.messages[: len(before.messages)] == before.messages


async def test_batches_are_rare_spare_the_latest_steps_and_survive_a_resume(session, model, reads):
    model.script(*reads, says("Done."), says("Again."))
    async with session() as s:
        assert not failure(await turn(s, "Read everything"))
        assert "file 0 line 79" in "".join(getattr(e, "text", "") for e in await s.transcript())
    async with session(latest=True) as s:
        await turn(s, "Once more")

    requests = model.requests
    assert 1 <= sum(not extends(*pair) for pair in pairwise(requests)) <= 3
    assert extends(requests[-2], requests[-1])
    assert requests[-1].results[0].startswith(f"{CLEARED} Read 0.txt, 80 lines. Saved as ")
    for before, request in pairwise(requests):
        assert not any(CLEARED in result for result in request.results[-20:])
        assert extends(before, request) or len(before.raw) // 4 > 47_000


async def test_a_cleared_file_is_sent_whole_when_it_is_read_again(session, model, reads):
    model.script(*reads, calls("Read", file_path="0.txt"), says("Done."))
    async with session() as s:
        await turn(s, "go")
    first, *_, last = model.requests[-1].results
    assert first.startswith(CLEARED) and "file 0 line 79" in last


async def test_output_and_arguments_that_cannot_be_repeated_are_kept_in_files(
    session, model, reads
):
    written = calls("Write", file_path="new.txt", content=page(99))
    model.script(written, calls("Bash", command="cat new.txt; rm new.txt"), *reads, says("Done."))
    async with session(mode="bypassPermissions") as s:
        await turn(s, "go")
    last = model.requests[-1]
    call = next(m for m in last.messages if m.get("tool_calls"))["tool_calls"][0]["function"]
    arguments = json.loads(call["arguments"])
    assert arguments["file_path"] == "new.txt"
    folder = Path(re.search(r"Read its file in (\S+)", last.text)[1])
    for note in (arguments["content"], last.results[1]):
        copy = folder / re.search(r"Saved as (\S+)]", note)[1]
        assert copy.read_text().strip() == page(99).strip()


async def test_a_fork_is_told_where_its_originals_cleared_output_is(session, model, reads):
    model.script(*reads[:50], says("Done."), *reads[50:], *reads[1:30], says("Done."))
    async with session() as s:
        await turn(s, "go")
        await s.send("/fork")
        await turn(s, "go on")
    last = model.requests[-1]
    folders = re.findall(r"Read its file in (.+)", last.text)[-1].split(" or ")
    assert s.id in folders[0]
    for name in re.findall(r"Saved as (\S+)]", "".join(last.results)):
        assert any(Path(folder, name).exists() for folder in folders)


async def test_a_note_that_the_model_copies_is_never_written(session, model, project):
    model.script(calls("Write", file_path="a", content=f"{CLEARED} 9 characters.]"), says("Oh."))
    async with session(mode="acceptEdits") as s:
        await turn(s, "go")
    assert "Give the text itself" in model.requests[1].results[0]
    assert not (project / "a").exists()


async def test_a_report_and_a_skill_are_never_cleared(session, model, reads, home):
    (skill := home / ".wave/skills/tidy/SKILL.md").parent.mkdir(parents=True)
    skill.write_text(f"---\ndescription: Tidies\n---\n{page(98)}")
    delegated = [calls("Agent", description="look", prompt=page(96)), says(page(97))]
    model.script(calls("Skill", skill_name="tidy"), *delegated, *reads, says("Done."))
    async with session() as s:
        await turn(s, "go")
    loaded, report, first_read, *_ = model.requests[-1].results
    assert "file 98 line 79" in loaded and "file 97 line 79" in report
    assert first_read.startswith(CLEARED)


async def test_superseded_results_go_first(session, model, reads, project):
    again = [calls("Bash", command="cat 1.txt") for _ in range(55)]
    again.insert(30, reads[2])  # or the run would be stopped as a loop
    model.script(reads[0], *again, says("Done."))
    async with session() as s:
        assert not failure(await turn(s, "go"))
    unique, repeated, *_ = model.requests[-1].results
    assert "file 0 line 79" in unique and repeated.startswith(CLEARED)


async def test_clearing_comes_before_compaction(session, model, reads, env):
    model.script(*reads, says("Done."))
    async with session(env=env | {"WAVE_MAX_INPUT_TOKENS": "62000"}) as s:
        assert not failure(await turn(s, "go"))
        kinds = {type(entry) for entry in await s.transcript()}
    assert Cleared in kinds and Compacted not in kinds


async def test_a_setting_turns_it_off(session, model, reads, home):
    (home / ".wave").mkdir()
    (home / ".wave/settings.json").write_text('{"clearOldOutput": false}')
    model.script(*reads, says("Done."))
    async with session() as s:
        await turn(s, "go")
    assert all(extends(*pair) for pair in pairwise(model.requests))
