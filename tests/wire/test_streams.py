"""Output as it is streamed, and streams that we end early or extend at their limit."""

import json
import tracemalloc

import pytest

from fuzz.samples import EXCHANGES
from loopguard.wire import notes
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.bedrock_converse import CONVERSE
from loopguard.wire.apis.gemini import GEMINI
from loopguard.wire.apis.ollama import OLLAMA_CHAT, OLLAMA_GENERATE
from loopguard.wire.apis.openai_chat import CHAT, COMPLETIONS
from loopguard.wire.apis.openai_responses import RESPONSES
from loopguard.wire.framing import JSON_ARRAY
from loopguard.wire.meter import Meter, sniff_framing
from loopguard.wire.parser import RequestParser
from loopguard.wire.rewriter import PlainRewriter, StreamRewriter
from loopguard.wire.tail import CUT_ARGUMENTS

from .streams import READ_BY_SDK, STREAMED, cut, made_of, name, output, recorded_streams, sdks

LINE = "[LoopGuard] Cut short."


def bytewise(data):
    return [data[at : at + 1] for at in range(len(data))]


def block(index, **fields):
    return {"type": "content_block_start", "index": index, "content_block": fields}


def delta(index, **fields):
    return {"type": "content_block_delta", "index": index, "delta": fields}


def chunk(**fields):
    return {"id": "c", "choices": [{"index": 0, "delta": fields}]}


def parts(*given, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": list(given)}, **fields}]}


def converse(**fields):
    return {"contentBlockDelta": {"contentBlockIndex": 0, "delta": fields}}


def sent_back(api, history):
    """A history as the provider gets it."""
    request = RequestParser().read(api, "/", json.dumps({api.history_field: history}).encode())
    body = request.body.copy()
    notes.insert(request, body, [])
    return body.get(api.history_field)


@pytest.mark.parametrize("exchange", STREAMED, ids=name)
def test_any_split_of_a_stream_gives_its_output_once(exchange):
    api, said, data = exchange.api, exchange.said, b"".join(exchange.chunks)
    arguments = "".join(json.dumps(call.args) for call in said.calls)
    for pieces in ([data], exchange.chunks, bytewise(data)):
        found = output(api, api.framing, pieces)
        assert found.get("text", "") == said.text
        assert found.get("arguments", "").replace(" ", "") == arguments.replace(" ", "")


@pytest.mark.parametrize(
    ("api", "events"),
    [
        (MESSAGES, [delta(0, thinking="hm"), delta(0, signature="abc"), delta(1, text="hi")]),
        (CHAT, [chunk(reasoning="hm", reasoning_content="hm"), chunk(content="hi")]),
        (CHAT, [chunk(reasoning="hm", reasoning_details=[{"text": "hm"}]), chunk(content="hi")]),
        (CHAT, [chunk(reasoning="hm"), chunk(content="hi") | {"message": {"content": "hi"}}]),
        (
            RESPONSES,
            [
                {"type": "response.reasoning_summary_text.delta", "delta": "hm"},
                {"type": "response.reasoning_summary_text.done", "text": "hm"},
                {"type": "response.audio.delta", "delta": "AAAA"},
                {"delta": "hi", "obfuscation": "xyz", "type": "response.output_text.delta"},
            ],
        ),
        (
            GEMINI,
            [
                parts({"text": "hm", "thought": True}, {"text": "hi", "thoughtSignature": "abc"}),
                parts(groundingMetadata={"groundingSupports": [{"segment": {"text": "hi"}}]}),
            ],
        ),
        (
            OLLAMA_CHAT,
            [{"message": {"content": "", "thinking": "hm"}}, {"message": {"content": "hi"}}],
        ),
        (OLLAMA_GENERATE, [{"thinking": "hm"}, {"response": "hi"}]),
        (CONVERSE, [converse(reasoningContent={"text": "hm"}), converse(text="hi")]),
    ],
)
def test_thinking_is_told_from_text_and_nothing_else_counts(api, events):
    stream = made_of(api, events)
    assert output(api, api.framing, stream.frames) == {"thinking": "hm", "text": "hi"}


@pytest.mark.parametrize("hold_from", [None, 0, 3])
@pytest.mark.parametrize(
    "exchange", [e for e in STREAMED if e.api.name in READ_BY_SDK][:12], ids=name
)
def test_a_stream_ended_after_any_event_is_a_whole_turn_to_the_sdk(exchange, hold_from):
    api, frames = exchange.api, exchange.api.framing.split(b"".join(exchange.chunks))
    whole_calls = [call.args for call in exchange.said.calls]
    for end in range(len(frames) + 1):
        text, calls = sdks().read(api, cut(api, api.framing, frames[:end], LINE, hold_from))
        said = text.removesuffix(LINE)
        assert exchange.said.text.startswith(said.removesuffix("\n\n"))
        assert said != text or (said == exchange.said.text and end >= len(frames) - 2)
        assert list(map(json.loads, calls)) == whole_calls[: len(calls)]
        assert not (calls and hold_from == 0)


@pytest.mark.parametrize("exchange", STREAMED, ids=name)
def test_with_calls_held_every_api_ends_early_with_our_text_and_no_call(exchange):
    api, frames = exchange.api, exchange.api.framing.split(b"".join(exchange.chunks))
    for end in range(len(frames) + 1):
        text, calls, _ = exchange.agent.api.read(cut(api, api.framing, frames[:end], LINE, 0), True)
        assert text.endswith(LINE) and not calls


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_recorded_streams_give_their_text_and_end_early_for_the_sdks():
    ended = 0
    for stream in recorded_streams():
        api, frames = stream.api, stream.frames
        meter = Meter(api, api.framing, wants_text=True)
        meter.feed(b"".join(frames))
        text = output(api, api.framing, frames).get("text", "")
        assert text.startswith(meter.close().text), stream.id
        if api.name not in READ_BY_SDK:
            continue
        try:
            whole, _ = sdks().read(api, b"".join(frames))
        except Exception:  # an error in the stream, or a host whose events the SDK cannot join
            continue
        assert text == whole, stream.id
        for end in {min(len(frames) // 2, 150), min(len(frames) // 3, 9)}:
            early, _ = sdks().read(api, cut(api, api.framing, frames[:end], LINE))
            before = output(api, api.framing, frames[:end]).get("text", "")
            assert early.removesuffix(LINE).strip() == before.strip(), stream.id
            ended += early.endswith(LINE)
    assert ended > 200


def test_thinking_that_we_cut_is_taken_out_of_the_next_request():
    start = json.loads(cut(MESSAGES, MESSAGES.framing, [], "").split(b"data: ")[1].split(b"\n")[0])
    thinking = block(0, type="thinking", thinking="", signature="")
    stream = made_of(MESSAGES, [start, thinking, delta(0, type="thinking_delta", thinking="hm")])
    sdks().data = cut(MESSAGES, MESSAGES.framing, stream.frames, LINE)
    content = [each.to_dict() for each in sdks().message().content]
    assert [each["type"] for each in content] == ["thinking", "text"]
    (message,) = sent_back(MESSAGES, [{"role": "assistant", "content": content}])
    assert message["content"] == content[1:]


def test_calls_that_we_cut_are_taken_out_of_the_next_request():
    calls = [{"type": kind, "id": kind, "input": {}} for kind in ("server_tool_use", "tool_use")]
    ours, user = {"type": "text", "text": LINE}, {"role": "user", "content": "Go on."}
    history = [{"role": "assistant", "content": [*calls, ours]}, user]
    assert sent_back(MESSAGES, history)[0]["content"] == [ours]
    history[1] = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "tool_use"}]}
    assert sent_back(MESSAGES, history) == history

    half = {"id": "a", "function": {"name": "f", "arguments": '{"a' + CUT_ARGUMENTS}}
    history = [{"role": "assistant", "content": LINE, "tool_calls": [half]}, user]
    assert sent_back(CHAT, history)[0] == {"role": "assistant", "content": LINE}
    history[1] = {"role": "tool", "tool_call_id": "a", "content": "Invalid JSON"}
    assert sent_back(CHAT, history)[0]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_a_long_stream_is_not_kept_and_still_ends_with_all_its_text():
    exchange = next(e for e in STREAMED if e.api is RESPONSES)
    first = next(at for at, frame in enumerate(exchange.chunks) if b"text.delta" in frame)
    rewriter, frame = StreamRewriter(RESPONSES, RESPONSES.framing), exchange.chunks[first]
    rewriter.feed(b"".join(exchange.chunks[:first]))
    tracemalloc.start()
    try:
        assert all(rewriter.feed(frame) == frame for _ in range(10_000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(frame) * 10_000 / 2
    last = RESPONSES.framing.event(RESPONSES.framing.split(rewriter.end_early(LINE))[-1])
    theirs = last["response"]["output"][0]["content"][0]["text"]
    assert theirs == RESPONSES.framing.event(frame)["delta"] * 10_000


def test_routes_without_a_conversation_end_early_too():
    stream = made_of(COMPLETIONS, [{"id": "c", "choices": [{"index": 0, "text": "Hi"}]}])
    data = cut(COMPLETIONS, stream.framing, stream.frames[:1], LINE)
    assert output(COMPLETIONS, stream.framing, [data]) == {"text": f"Hi\n\n{LINE}"}
    assert data.endswith(b'"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n')
    data = cut(OLLAMA_GENERATE, OLLAMA_GENERATE.framing, [b'{"response":"Hi"}\n'], LINE)
    lines = list(map(json.loads, data.splitlines()))
    assert "".join(line["response"] for line in lines) == f"Hi\n\n{LINE}" and lines[-1]["done"]


PIECEWISE_CALL = [
    parts({"text": 'a "}]" \\'}),
    parts({"functionCall": {"name": "bash", "willContinue": True}}),
    parts({"functionCall": {"partialArgs": [{"jsonPath": "$.command", "stringValue": "rm "}]}}),
    parts({"functionCall": {"partialArgs": [{"jsonPath": "$.command", "stringValue": "-rf"}]}}),
    parts({"text": ""}, finishReason="STOP") | {"usageMetadata": {"promptTokenCount": 7}},
]


def test_a_json_array_is_metered_and_ends_early_after_any_byte():
    data = json.dumps(PIECEWISE_CALL, indent=1).encode()
    assert sniff_framing(GEMINI, data[:1]) is JSON_ARRAY
    assert output(GEMINI, JSON_ARRAY, bytewise(data)) == {
        "text": 'a "}]" \\',
        "arguments": "rm -rf",
    }
    meter = Meter(GEMINI, JSON_ARRAY)
    meter.feed(data)
    assert meter.close().usage.input == 7
    for end in range(0, len(data), 7):
        early = cut(GEMINI, JSON_ARRAY, [data[:end]], LINE, hold_from=0)
        assert LINE in str(json.loads(early)[-1]) and b"functionCall" not in early


@pytest.mark.parametrize("streamed", [False, True])
def test_arguments_in_a_json_array_reach_the_approval_rules(streamed):
    rewriter = StreamRewriter(GEMINI, JSON_ARRAY, hold=True) if streamed else PlainRewriter(GEMINI)
    sent = rewriter.feed(json.dumps(PIECEWISE_CALL[1:]).encode())
    assert [(c.name, c.arguments) for c in rewriter.calls()] == [("bash", '{"command":"rm -rf"}')]
    denied = sent + rewriter.keep_alive() + rewriter.finish(LINE, drop_calls=True)
    assert LINE in str(json.loads(denied)[-1]) and b"functionCall" not in denied


AT_LIMIT = {
    b'"finish_reason": "tool_calls"': b'"finish_reason": "length"',
    b'"stop_reason": "tool_use"': b'"stop_reason": "max_tokens"',
    b'"stopReason": "tool_use"': b'"stopReason": "max_tokens"',
    b'"finishReason": "STOP"': b'"finishReason": "MAX_TOKENS"',
    b'"done_reason": "stop"': b'"done_reason": "length"',
    b'"status": "requires_action"': b'"status": "incomplete"',
    b'"object": "response"': b'"incomplete_details": {"reason": "max_output_tokens"}',
}


def at_limit(api, data, streamed):
    if streamed:
        frames = api.framing.split(data)
        events = [json.dumps(event).encode() for event in map(api.framing.event, frames) if event]
        edited = [json.loads(at_limit(api, event, False)) for event in events]
        return b"".join(made_of(api, edited).frames)
    for usual, limited in AT_LIMIT.items():
        data = data.replace(usual, limited)
    return data


@pytest.mark.parametrize("exchange", EXCHANGES[1::3], ids=lambda e: f"{name(e)}-{e.agent.stream}")
def test_a_reply_at_its_limit_gains_a_line_and_loses_only_the_cut_call(exchange):
    api, streamed, whole = exchange.api, exchange.agent.stream, b"".join(exchange.chunks)
    data, framing = at_limit(api, whole, streamed), api.framing if streamed else None
    for reply in (whole, data):
        meter = Meter(api, framing)
        meter.feed(reply)
        assert meter.close().hit_limit is (reply is data)
    rewriter = StreamRewriter(api, framing, hold=True) if streamed else PlainRewriter(api)
    sent = rewriter.feed(data) + rewriter.finish_at_limit(LINE)
    meter = Meter(api, framing, wants_text=True)
    meter.feed(sent)
    summary = meter.close()
    assert summary.hit_limit and summary.text.endswith(LINE)
    reader = StreamRewriter(api, framing, hold=True) if streamed else PlainRewriter(api)
    reader.feed(sent)
    kept = exchange.said.calls[: 2 if api.calls_lack_ids else 1]  # these give calls only whole
    assert [json.loads(call.arguments) for call in reader.calls()] == [c.args for c in kept]
