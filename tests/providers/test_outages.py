"""How long each kind of failure is waited out. The waits are recorded, and not slept."""

import asyncio
import itertools
import socket
from types import SimpleNamespace

import pytest

from support.model import Reply, chunk, fails, says
from support.wires import Talk, configure
from wave_code.protocol.errors import ModelError
from wave_code.protocol.events import TurnEnded
from wave_code.providers import model_client, retries
from wave_code.providers.connect import connect


@pytest.fixture
def patient(env, project, model, http, monkeypatch):
    """Return clients with the default budgets, whose waits take no time."""

    async def skip(seconds):
        http.busy_until.clear()

    monkeypatch.setattr(model_client, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": skip}))

    def make(variables=None, **options):
        given = env | {"WAVE_RETRY_SECONDS": None} | (variables or {})
        return Talk(connect(configure(given, project, **options), http), model)

    return make


async def seconds_until_it_gives_up(chat):
    with pytest.raises(ModelError) as caught:
        await chat()
    assert caught.value.kind == "transient"
    return sum(retry.delay for retry in chat.retries)


@pytest.mark.parametrize(
    ("reply", "at_first", "in_mid_run"),
    [
        (fails(429), 600, 600),
        (fails(429, headers={"Retry-After": "1"}), 600, 600),
        (fails(529, "Overloaded"), 600, 600),
        (Reply([{"error": {"type": "overloaded_error", "message": "Overloaded"}}]), 600, 600),
        (fails(502), 15, 600),
        (Reply([{"error": {"code": 502, "message": "Provider returned error"}}]), 15, 600),
        (Reply([chunk(content="It broke")]), 15, 15),
        (says(reasoning="No answer."), 15, 15),
    ],
)
async def test_outages_get_ten_minutes_and_the_rest_15_seconds(
    patient, model, reply, at_first, in_mid_run
):
    model.otherwise = reply
    assert await seconds_until_it_gives_up(patient()) == pytest.approx(at_first, rel=0.16)
    await patient()(says("Hi"))
    # A subagent and compaction have clients of their own, as this one is.
    later = patient()
    assert await seconds_until_it_gives_up(later) == pytest.approx(in_mid_run, rel=0.16)
    assert len(later.retries) < 30


async def test_another_model_of_an_endpoint_that_has_answered_is_waited_for(patient, model):
    await patient()(says("Hi"))
    model.otherwise = fails(502)
    assert await seconds_until_it_gives_up(patient({"WAVE_MODEL": "fast"})) > 500


async def test_a_server_that_goes_away_is_waited_for_only_if_it_has_answered(patient, http):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = {"WAVE_BASE_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        assert await seconds_until_it_gives_up(patient(down)) < 18
        chat = patient(down)
        http.answered.add(chat.client.endpoint.base_url)
        assert await seconds_until_it_gives_up(chat) > 500


async def test_a_caller_that_retries_and_the_variable_set_the_budget(patient, model):
    model.otherwise = fails(429)
    assert await seconds_until_it_gives_up(patient(caller_retries=True)) < 18
    chat = patient({"WAVE_RETRY_SECONDS": "100"}, caller_retries=True)
    assert await seconds_until_it_gives_up(chat) == pytest.approx(100, rel=0.16)
    model.otherwise = fails(429, headers={"Retry-After": "120"})
    assert await seconds_until_it_gives_up(patient(caller_retries=True)) == 0


async def test_slow_failures_to_connect_use_up_the_budget_and_slow_streams_do_not(
    patient, monkeypatch
):
    clock = itertools.count(20, 20)  # each attempt takes as long as a connection may
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        chat = patient({"WAVE_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}/v1"})
        await seconds_until_it_gives_up(chat)
    assert len(chat.retries) == 1
    reply = await patient()(*[Reply([chunk(content="Pa")])] * 4, says("Whole."))
    assert reply.text == "Whole."


async def test_a_stream_that_breaks_as_an_outage_ends_is_still_retried(patient):
    chat = patient()
    reply = await chat(*[fails(529)] * 10, Reply([chunk(content="Pa")]), says("Whole."))
    assert reply.text == "Whole."


async def test_an_interrupt_ends_a_wait_for_the_next_prompt_too(session, model, env):
    env.pop("WAVE_RETRY_SECONDS", None)
    model.script(fails(429, headers={"Retry-After": "200"}), says("Back."))
    async with session() as opened, opened.subscribe() as events:
        await opened.send("hi")
        async for event in events:
            if getattr(event, "delay", 0) == 200:
                await opened.interrupt()
            if isinstance(event, TurnEnded):
                break
        await opened.send("again")
        await asyncio.wait_for(opened.wait_idle(), 60)
        assert opened.conversation.context[-1].text == "Back."
    assert event.outcome == "interrupted"
