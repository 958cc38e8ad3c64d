"""What is particular to Bedrock's and Ollama's formats."""

import base64
import json
import random

import pytest

from loopguard.wire.apis.bedrock_claude import BEDROCK_CLAUDE as CLAUDE_WIRE
from loopguard.wire.apis.bedrock_converse import CONVERSE as CONVERSE_WIRE
from loopguard.wire.eventstream import EVENT_STREAM
from loopguard.wire.meter import Meter
from loopguard.wire.rewriter import StreamRewriter
from tests.support import MODEL, Call, Raw, Reply, Usage, stuck
from tests.support.apis import BEDROCK_CLAUDE, CONVERSE, OLLAMA, VERTEX_CLAUDE, VERTEX_GEMINI
from tests.support.apis.eventstream import frame
from tests.support.checks import assert_each_extends_the_last, assert_rejected, dollars
from tests.wire.clouds.setting import agent_for

STREAM = b"".join(
    [
        frame("messageStart", {"role": "assistant"}),
        frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "Grüße"}}),
        frame("contentBlockStop", {"contentBlockIndex": 0}),
        frame("messageStop", {"stopReason": "end_turn"}),
        frame("metadata", {"usage": {"inputTokens": 12, "outputTokens": 3}}),
    ]
)
CACHE_POINT = {"cachePoint": {"type": "default"}}


def through(api, pieces):
    meter = Meter(api, api.framing, wants_text=True)
    editor = StreamRewriter(api, api.framing, False, True)
    out = b""
    for piece in pieces:
        meter.feed(piece)
        out += editor.feed(piece)
    editor.calls()
    return meter.close(), out + editor.finish()


@pytest.mark.parametrize("size", [1, 7, len(STREAM)])
def test_an_event_stream_reads_the_same_however_it_is_cut(size):
    reading, out = through(
        CONVERSE_WIRE, (STREAM[i : i + size] for i in range(0, len(STREAM), size))
    )
    assert (reading.text, reading.usage.input, reading.usage.output) == ("Grüße", 12, 3)
    assert reading.final and out == STREAM


@pytest.mark.parametrize("api", [CONVERSE_WIRE, CLAUDE_WIRE], ids=lambda api: api.name)
def test_a_damaged_event_stream_is_passed_on_as_it_is(api):
    chance = random.Random(7)
    for _ in range(500):
        damaged = bytearray(STREAM[: chance.randrange(1, len(STREAM) + 1)])
        for _ in range(chance.randrange(4)):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        cut = chance.randrange(len(damaged))
        assert through(api, [bytes(damaged[:cut]), bytes(damaged[cut:])])[1] == damaged


def test_bytes_that_are_no_event_stream_are_not_held_back():
    page = b"<html>A gateway's error page</html>"
    assert EVENT_STREAM.whole(page) == len(page)


@pytest.mark.parametrize("model", ["us.meta.llama4-maverick-17b-instruct-v1:0", "mistral.large"])
def test_llama_and_mistral_get_a_note_in_a_turn_of_its_own(proxy, provider, model):
    provider.always(stuck)
    agent_for(proxy, CONVERSE, model=model).run()
    assert provider.last.notes
    assert_each_extends_the_last(provider.calls)


def test_a_note_keeps_its_place_when_the_cache_point_moves(proxy, provider):
    provider.always(stuck)
    agent = agent_for(proxy, CONVERSE)
    for _ in range(5):
        last = agent.history[-1]["content"]
        last.append(CACHE_POINT)
        agent.step()
        last.pop()
    assert_each_extends_the_last(provider.calls)
    first = next(call for call in provider.calls if call.notes)
    assert first is not provider.last
    assert first.json["messages"][-1]["content"][1:] == [{"text": first.notes[0]}, CACHE_POINT]


@pytest.mark.parametrize("api", [CONVERSE, BEDROCK_CLAUDE, VERTEX_CLAUDE], ids=repr)
def test_a_token_count_sees_the_note_and_is_no_turn(proxy, provider, api):
    provider.always(stuck)
    agent = agent_for(proxy, api)
    turns = len(agent.run(until="note"))
    note, body, path = provider.last.notes[0], agent.body(), f"/model/{MODEL}/count-tokens"
    if api is VERTEX_CLAUDE:
        path = api.path("count-tokens", False)
    elif api is CONVERSE:
        body = {"input": {"converse": body}}
    else:
        packed = base64.b64encode(json.dumps(body).encode()).decode()
        body = {"input": {"invokeModel": {"body": packed}}}
    assert agent.post(body, path).status == 200
    got = provider.last.json
    if api is BEDROCK_CLAUDE:
        got = json.loads(base64.b64decode(got["input"]["invokeModel"]["body"]))
    assert json.dumps(note) in json.dumps(got)
    assert proxy.session(agent.session)["turns"] == turns


def test_a_thinking_budget_on_converse_stays_below_a_lowered_limit(proxy, provider):
    extra = {"additionalModelRequestFields": {"thinking": {"budget_tokens": 30_000}}}
    answer = agent_for(proxy, CONVERSE, "max_usd=0.3", limit=40_000, extra=extra).ask()
    assert answer.status == 200 and provider.last.limit < 30_000


def test_a_tool_that_bedrock_ran_is_no_call_of_the_agents(proxy, provider):
    use = {
        "toolUseId": "a",
        "name": "run",
        "input": {"code": "rm -rf x"},
        "type": "server_tool_use",
    }
    reply = {"output": {"message": {"content": [{"toolUse": use}]}}, "usage": {"inputTokens": 1}}
    provider.script(Raw(json.dumps(reply).encode()))
    assert agent_for(proxy, CONVERSE).post().json == reply


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/model/amazon.nova-pro-v1:0/invoke", {"messages": []}),
        ("/model/meta.llama3-8b-instruct-v1:0/invoke-with-response-stream", {"prompt": "Hi"}),
        ("/model/anthropic.claude-v2/invoke", {"anthropic_version": "x", "prompt": '"messages"!'}),
        ("/guardrail/abc/version/1/apply", {"source": "INPUT"}),
    ],
)
def test_what_cannot_be_metered_on_bedrock_is_refused_under_a_dollar_cap(
    proxy, provider, path, body
):
    assert_rejected(agent_for(proxy, CONVERSE, "max_usd=1").post(body, path), "unpriced")
    assert not provider.requests


@pytest.mark.parametrize(
    ("api", "path", "reply"),
    [
        (CONVERSE, "/model/amazon.titan-embed-text-v2%3A0/invoke", {"inputTextTokenCount": 9}),
        (
            VERTEX_GEMINI,
            "/v1/projects/p/locations/global/publishers/google/models/gemini-embedding-001:predict",
            {"predictions": [{"embeddings": {"statistics": {"token_count": n}}} for n in (4, 5)]},
        ),
        (OLLAMA, "/api/embed", {"embeddings": [[0.5]], "prompt_eval_count": 9}),
    ],
    ids=["titan", "vertex", "ollama"],
)
def test_embeddings_are_metered(proxy, provider, api, path, reply):
    provider.script(Raw(json.dumps(reply).encode()))
    agent = agent_for(proxy, api, "max_usd=1")
    assert agent.post({"model": "embedder", "input": "Some text to embed."}, path).json == reply
    assert proxy.session(agent.session)["input_tokens"] == 9


def test_ollamas_generate_is_metered_and_capped(proxy, provider):
    lines = [
        {"response": "Hi", "done": False},
        {"done": True, "prompt_eval_count": 7, "eval_count": 5},
    ]
    chunks = [json.dumps(line).encode() + b"\n" for line in lines]
    provider.script(Raw(chunks, content_type="application/x-ndjson"))
    agent = agent_for(proxy, OLLAMA, "max_tokens=9000; max_turns=1")
    body = {"model": MODEL, "prompt": "Hi", "options": {"num_predict": -1, "seed": 3}}
    assert agent.post(body, "/api/generate").raw == b"".join(chunks)
    assert provider.last.json["options"]["seed"] == 3
    assert 0 < provider.last.json["options"]["num_predict"] < 9000
    assert proxy.session(agent.session)["usd"] == dollars(Usage(7, 5).usd)
    assert_rejected(agent.post(body, "/api/generate"), "max_turns")


def test_ollamas_older_embeddings_route_is_charged_an_estimate(proxy, provider):
    provider.script(Raw(b'{"embedding": [0.5]}'))
    agent = agent_for(proxy, OLLAMA)
    agent.post({"model": MODEL, "prompt": "word " * 100}, "/api/embeddings")
    assert proxy.session(agent.session)["input_tokens"] >= 100


def test_loading_a_model_costs_nothing(proxy, provider):
    provider.script(Raw(b'{"model": "test-model", "done": true, "done_reason": "load"}'))
    agent = agent_for(proxy, OLLAMA)
    agent.post({"model": MODEL}, "/api/generate")
    assert proxy.session(agent.session)["output_tokens"] == 0


def test_a_local_model_is_free_and_a_hosted_one_needs_a_price(proxy, provider):
    local = agent_for(proxy, OLLAMA, "max_usd=1", model="qwen3:8b")
    assert local.ask().status == 200 and proxy.session(local.session)["usd"] == 0
    hosted = agent_for(proxy, OLLAMA, "max_usd=1", model="qwen3:8b", prefix="/gateway")
    assert_rejected(hosted.ask(), "unpriced")


def test_a_stream_that_ollama_labels_as_plain_json_is_still_guarded(proxy, provider):
    reply = Reply("Cleaning up.", [Call("bash", {"command": "rm -rf /"})], model=MODEL)
    provider.script(Raw(OLLAMA.render(reply, Usage(7, 5), None)[1]))
    agent = agent_for(proxy, OLLAMA, stream=True)
    assert agent.ask().text.endswith("never that")
    assert proxy.session(agent.session)["output_tokens"] == 5
