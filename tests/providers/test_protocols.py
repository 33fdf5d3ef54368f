"""Anthropic Messages, OpenAI Responses, and moving one history among all three."""

import json
import re
from itertools import pairwise

import msgspec
import pytest
from msgspec.structs import replace

from support.model import Reply, calls_many, fails, says
from support.wires import (
    PICTURE,
    anthropic,
    capture,
    function_call,
    output_text,
    responses,
    tool_use,
)
from wave_code.protocol.errors import ModelError
from wave_code.protocol.messages import (
    AssistantMessage,
    Message,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)

THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
REDACTED = {"type": "redacted_thinking", "data": "sealed"}
REASONING = {
    "type": "reasoning",
    "summary": [{"type": "summary_text", "text": "Hm."}],
    "encrypted_content": "sealed",
}
MARK = ',"cache_control":{"type":"ephemeral"}'


@pytest.fixture
def claude(talk):
    return talk(WAVE_PROTOCOL="anthropic")


@pytest.fixture
def gpt(talk):
    return talk(WAVE_PROTOCOL="responses")


def answer(chat, **fields):
    chat.history += [ToolResult(c.id, c.name, "ok", **fields) for c in chat.history[-1].calls]


@pytest.mark.parametrize(
    ("protocol", "name", "route", "usage"),
    [
        ("anthropic", "anthropic-tool-use.sse", "/v1/messages", Usage(439, 38, 421)),
        ("responses", "responses-function-call.sse", "/v1/responses", Usage(439, 38, 438)),
    ],
)
async def test_captured_calls(talk, model, protocol, name, route, usage):
    reply = await talk(WAVE_PROTOCOL=protocol)(capture(name))
    [write] = reply.calls
    assert (write.name, reply.usage, model.requests[0].path) == ("Write", usage, route)
    assert json.loads(write.arguments) == {"path": "hello.txt", "content": "hello world"}


async def test_anthropic_takes_an_address_without_its_version(talk, model, env):
    chat = talk(WAVE_PROTOCOL="anthropic", WAVE_BASE_URL=model.url.replace("/v1", "/anthropic"))
    await chat(anthropic("Hi"))
    [request] = model.requests
    assert request.path == "/anthropic/v1/messages"
    assert request.headers["x-api-key"] == env["WAVE_API_KEY"]
    assert request.headers["anthropic-version"] == "2023-06-01"
    assert request.body["system"][0]["text"] == "Be brief."
    assert request.body["tools"][0].keys() == {"name", "description", "input_schema"}


async def test_anthropic_counts_cached_tokens_into_the_prompt(claude):
    counts = {"input_tokens": 5, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 20}
    assert (await claude(anthropic("Hi", **counts))).usage == Usage(925, 9, 900, 20)


async def test_a_long_loop_has_three_cache_marks_and_a_stable_prefix(claude, model):
    for step in range(6):
        await claude(anthropic(THINKING, tool_use(f"t{step}"), stop="tool_use"))
        answer(claude)
    bodies = [request.raw.decode() for request in model.requests]
    assert [body.count(MARK) for body in bodies] == [2, 3, 3, 3, 3, 3]
    assert bodies[-1].count('"signature"') == 5
    for earlier, later in pairwise(bodies):
        assert later.replace(MARK, "").startswith(earlier.replace(MARK, "")[:-2])


async def test_blocks_are_replayed_unchanged_also_after_a_resume(talk, claude):
    blocks = [
        THINKING,
        {"type": "text", "text": "Both."},
        tool_use("a", n=1),
        REDACTED,
        tool_use("b"),
    ]
    await claude(anthropic(*blocks, stop="tool_use"))
    assert (claude.thought, claude.shown) == ("Hm.", "Both.")
    answer(claude, images=(PICTURE,), is_error=True)

    resumed = talk(WAVE_PROTOCOL="anthropic")
    stored = msgspec.json.encode([*claude.history, UserMessage("Also this.")])
    resumed.history = msgspec.json.decode(stored, type=list[Message])
    await resumed(anthropic("Done."))

    _, reply, results = resumed.sent["messages"]
    assert reply["content"] == blocks
    assert [b.get("tool_use_id") for b in results["content"]] == ["a", "b", None, None, None]
    assert results["content"][0]["is_error"]
    assert isinstance(results["content"][0]["content"], str)  # a failed result may hold no image
    assert results["content"][2]["source"]["data"] == PICTURE.data


@pytest.mark.parametrize("change", ["history", "model", "rejection"])
async def test_stale_thinking_is_dropped_whole(talk, claude, change):
    await claude(anthropic(THINKING, REDACTED, tool_use("a"), stop="tool_use"))
    answer(claude)
    chat = talk(WAVE_PROTOCOL="anthropic", name="other") if change == "model" else claude
    chat.history = claude.history
    if change == "history":
        chat.history[0] = replace(chat.history[0], text="A summary.")
    if change == "rejection":
        chat.server.script(fails(400, "Invalid `signature` in `thinking` block"))
    await chat(anthropic(THINKING, "Done."))
    assert chat.sent["messages"][1]["content"] == [tool_use("a")]

    chat.history.append(UserMessage("More."))
    await chat(anthropic("Done."))
    assert chat.sent["messages"][3]["content"][0] == THINKING


async def test_effort_is_adaptive_thinking_unless_the_model_is_too_old(talk, model):
    chat = talk(WAVE_PROTOCOL="anthropic", effort="medium")
    await chat(fails(400, "adaptive thinking is not supported on this model"), anthropic("Hi"))
    new, old = (request.body for request in model.requests)
    assert (new["thinking"]["type"], new["output_config"]) == ("adaptive", {"effort": "medium"})
    assert "budget_tokens" not in new["thinking"]
    assert old["thinking"] == {"type": "enabled", "budget_tokens": 8192}
    assert "output_config" not in old


async def test_anthropic_is_forbidden_to_call_only_once_it_has_tried(claude, model):
    reply = await claude(anthropic(tool_use("a")), anthropic("A summary."), may_call=False)
    assert (reply.text, reply.calls) == ("A summary.", ())
    assert [r.body.get("tool_choice") for r in model.requests] == [None, {"type": "none"}]


async def test_responses_are_stateless_and_replay_the_finished_items(gpt):
    items = [REASONING, output_text("Looking.", phase="commentary"), function_call("a", '{"n":1}')]
    bare = {"type": "reasoning", "summary": []}
    usage = {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4}}
    reply = await gpt(responses(bare, *items, usage=usage))
    assert (gpt.thought, gpt.shown, reply.usage) == ("Hm.", "Looking.", Usage(9, 2, 4))

    answer(gpt, images=(PICTURE,))
    await gpt(responses("Done."))
    assert (gpt.sent["store"], gpt.sent["include"]) == (False, ["reasoning.encrypted_content"])
    assert (gpt.sent["instructions"], gpt.sent["tools"][0]["strict"]) == ("Be brief.", False)
    _, *replayed, result = gpt.sent["input"]
    items[1]["content"][0]["annotations"] = []
    assert replayed == [
        items[0] | {"id": "reasoning_1"},
        items[1] | {"id": "message_2", "status": "completed"},
        items[2] | {"id": "function_call_3", "status": "completed"},
    ]
    assert [part["type"] for part in result["output"]] == ["input_text", "input_image"]


async def test_responses_do_without_what_the_model_lacks(talk):
    chat = talk(WAVE_PROTOCOL="responses", effort="low")
    await chat(
        fails(400, "You must be verified to get summaries.", param="reasoning.summary"),
        fails(400, "Encrypted content is not supported with this model.", param="include"),
        responses("Hi"),
    )
    assert chat.sent["reasoning"] == {"effort": "low"}
    assert "include" not in chat.sent


async def test_encrypted_reasoning_from_another_account_is_dropped(gpt):
    await gpt(responses(REASONING, "One."))
    await gpt(fails(400, code="invalid_encrypted_content"), responses("Two."))
    assert [item["type"] for item in gpt.sent["input"]] == ["message", "message"]
    assert "include" in gpt.sent


def incomplete(reason):
    return responses("Part", status="incomplete", incomplete_details={"reason": reason})


@pytest.mark.parametrize(
    ("protocol", "reply", "outcome"),
    [
        ("anthropic", anthropic("Part", stop="max_tokens"), "length"),
        ("anthropic", anthropic("Part", stop="pause_turn"), "pause"),
        ("anthropic", anthropic("Part", stop="refusal"), "permanent"),
        ("anthropic", anthropic("Part", stop="model_context_window_exceeded"), "overflow"),
        ("anthropic", Reply(anthropic("Part").pieces[:-2]), "transient"),
        (
            "anthropic",
            Reply([{"type": "error", "error": {"type": "overloaded_error"}}]),
            "transient",
        ),
        ("anthropic", says("In the wrong protocol."), "account"),
        ("responses", incomplete("max_output_tokens"), "length"),
        ("responses", incomplete("content_filter"), "permanent"),
        ("responses", incomplete("max_messages"), "transient"),
        ("responses", responses(status="failed", error={"code": "server_error"}), "transient"),
        (
            "responses",
            responses(status="failed", error={"code": "insufficient_quota"}),
            "account",
        ),
        ("responses", Reply([{"type": "error", "code": "context_length_exceeded"}]), "overflow"),
        ("responses", Reply(responses("Part").pieces[:-1]), "transient"),
        (
            "responses",
            responses({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}),
            "permanent",
        ),
        ("responses", says("In the wrong protocol."), "account"),
    ],
)
async def test_how_a_reply_ends(talk, protocol, reply, outcome):
    try:
        ended = (await talk(WAVE_PROTOCOL=protocol, WAVE_RETRY_SECONDS="0")(reply)).stop
    except ModelError as error:
        ended = error.kind
    assert ended == outcome


ANNOUNCED = {"type": "response.output_item.added", "item": function_call("a")}
LOST_CALLS = {
    "chat": says("I will read it.", finish="tool_calls"),
    "anthropic": anthropic("I will read it.", stop="tool_use"),
    "responses": Reply([ANNOUNCED, *responses("I will read it.").pieces]),
}


@pytest.mark.parametrize("protocol", LOST_CALLS)
async def test_a_reply_that_lost_its_call_is_not_an_answer(talk, protocol):
    chat = talk(WAVE_PROTOCOL=protocol, WAVE_RETRY_SECONDS="0")
    with pytest.raises(ModelError, match="announced a tool call") as caught:
        await chat(LOST_CALLS[protocol])
    assert caught.value.kind == "transient"


@pytest.mark.parametrize("protocol", LOST_CALLS)
async def test_no_call_is_missed_where_none_was_allowed(talk, protocol):
    reply = await talk(WAVE_PROTOCOL=protocol)(LOST_CALLS[protocol], may_call=False)
    assert (reply.text, reply.stop) == ("I will read it.", "end")


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        ("anthropic", {"content": [tool_use("a", n=1)], "stop_reason": "tool_use"}),
        ("responses", {"output": [function_call("a", '{"n":1}')], "status": "completed"}),
    ],
)
async def test_a_reply_in_one_piece_is_understood(talk, protocol, body):
    [read] = (await talk(WAVE_PROTOCOL=protocol)(Reply([json.dumps(body).encode()]))).calls
    assert (read.id, read.arguments) == ("a", '{"n":1}')


async def test_one_history_stays_valid_from_vendor_to_vendor(talk, model):
    odd = {"id": "functions.Read:0", "function": {"name": "Read", "arguments": "{broken"}}
    steps = [
        ("kimi-k2", "chat", calls_many(odd)),
        ("kimi-k2", "chat", calls_many(odd)),
        ("claude", "anthropic", anthropic(THINKING, tool_use("toolu_1"))),
        ("gpt", "responses", responses(REASONING, function_call("call_" + "x" * 50))),
        ("claude", "anthropic", anthropic(tool_use("toolu_1"))),
        ("mistral-large", "chat", says("Done.")),
    ]
    history = [UserMessage("hi")]
    for name, protocol, reply in steps:
        chat = talk({"protocol": protocol}, name=name)
        chat.history = history
        await chat(reply)
        answer(chat)
    *_, to_gpt, to_claude, to_mistral = model.requests

    assert b'"sig"' not in to_gpt.raw + to_mistral.raw
    assert b"sealed" not in to_claude.raw + to_mistral.raw
    items = to_gpt.body["input"][1:]
    assert [i["call_id"] for i in items[::2]] == [i["call_id"] for i in items[1::2]]
    assert all(json.loads(item["arguments"]) == {} for item in items[::2])

    blocks = [block for message in to_claude.messages for block in message["content"]]
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    assert ids == [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
    assert len(set(ids)) == 4
    assert all(re.fullmatch(r"[\w-]{1,40}", id) for id in ids)

    ids = [m["tool_call_id"] for m in to_mistral.messages if m["role"] == "tool"]
    assert [bool(re.fullmatch("[A-Za-z0-9]{9}", id)) for id in ids] == [True] * 5


@pytest.mark.parametrize(
    ("protocol", "reply"), [("chat", says), ("anthropic", anthropic), ("responses", responses)]
)
async def test_a_made_up_tool_name_does_not_spoil_later_requests(talk, protocol, reply):
    chat = talk(WAVE_PROTOCOL=protocol)
    names = ["functions.Read", "Read<|channel|>commentary", "读取", "ls -l " * 50, "Read"]
    made_up = tuple(ToolCall(f"c{number}", name, "{}") for number, name in enumerate(names))
    chat.history.append(AssistantMessage(calls=made_up))
    answer(chat, is_error=True)
    await chat(reply("Sorry."), tools=[])
    sent = re.findall(r'"name": "(.*?)"', json.dumps(chat.sent))
    assert len(sent) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in sent)
    assert sent[-1] == "Read"


@pytest.mark.parametrize(
    ("protocol", "reply", "call"),
    [("anthropic", anthropic, tool_use("a")), ("responses", responses, function_call("a"))],
)
async def test_a_gateway_s_done_does_not_complete_a_broken_reply(talk, protocol, reply, call):
    chat, whole = talk(WAVE_PROTOCOL=protocol), reply("Let me look.", call).pieces
    done = b"data: [DONE]\n\n"
    message = await chat(Reply([*whole[:4], done]), Reply([*whole, done]))
    assert (len(message.calls), len(chat.retries)) == (1, 1)
