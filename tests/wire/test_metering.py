"""Tokens and dollars per call, from the usage that a reply reports."""

import json

import pytest

from tests.support import (
    CHAT,
    GEMINI,
    MESSAGES,
    MODEL,
    RESPONSES,
    Agent,
    Gate,
    Raw,
    Reply,
    Usage,
    busy,
    fresh_result,
)
from tests.support.checks import dollars
from tests.support.codecs import sse


def reading(proxy, agent):
    session = proxy.session(agent.session)
    return session["input_tokens"], session["output_tokens"], session["usd"]


def test_the_ledger_equals_the_providers_bill(proxy, provider, api, stream):
    provider.model.caching = True
    provider.always(busy)
    agent = Agent(proxy, api, stream=stream)
    agent.run(fresh_result, turns=5)
    usages = [call.usage for call in provider.calls]
    expected = {
        "id": agent.session,
        "state": "active",
        "turns": 5,
        "usd": dollars(provider.usd),
        "input_tokens": sum(usage.all_input for usage in usages),
        "cache_read_tokens": sum(usage.cache_read for usage in usages),
        "cache_write_tokens": 0,
        "output_tokens": sum(usage.output for usage in usages),
        "held_usd": 0,
        "estimated_usd": 0,
        "unpriced_calls": 0,
    }
    session = proxy.session(agent.session)
    assert {key: session[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("api", "usage", "usd"),
    [
        (MESSAGES, Usage(1000, 500, cache_read=20_000, cache_write=10_000), 0.054),
        (MESSAGES, Usage(cache_write=6000, cache_write_1h=4000), 0.0465),
        (CHAT, Usage(2000, 500, cache_read=8000), 0.0159),
        (RESPONSES, Usage(2000, 500, cache_read=8000), 0.0159),
        (GEMINI, Usage(2000, 500, cache_read=8000), 0.0159),
    ],
)
def test_cached_tokens_count_once_at_their_own_price(proxy, provider, stream, api, usage, usd):
    provider.script(Reply("Hello there.", usage=usage))
    agent = Agent(proxy, api, stream=stream)
    agent.ask()
    assert reading(proxy, agent) == (usage.all_input, usage.output, dollars(usd))
    session = proxy.session(agent.session)
    assert session["cache_read_tokens"] == usage.cache_read
    assert session["cache_write_tokens"] == usage.cache_write + usage.cache_write_1h


CHAT_COUNTS = {"prompt_tokens": 1000, "completion_tokens": 100}
MESSAGES_COUNTS = {"input_tokens": 1000, "output_tokens": 100}
REPORTS = {
    "reasoning inside output": (
        CHAT,
        {"usage": CHAT_COUNTS | {"completion_tokens_details": {"reasoning_tokens": 60}}},
        (1000, 100, 0.0045),
    ),
    "thinking seen only in the total": (
        CHAT,
        {"usage": CHAT_COUNTS | {"total_tokens": 1200}},
        (1000, 200, 0.006),
    ),
    "Mistral's cache field": (
        CHAT,
        {"usage": CHAT_COUNTS | {"num_cached_tokens": 1000}},
        (1000, 100, 0.0018),
    ),
    "Groq's own place": (CHAT, {"x_groq": {"usage": CHAT_COUNTS}}, (1000, 100, 0.0045)),
    "OpenRouter's cost": (CHAT, {"usage": CHAT_COUNTS | {"cost": 0.25}}, (1000, 100, 0.25)),
    "OpenRouter with the user's key": (
        CHAT,
        {
            "usage": CHAT_COUNTS
            | {"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}
        },
        (1000, 100, 0.5),
    ),
    "xAI's ticks": (
        CHAT,
        {"usage": CHAT_COUNTS | {"cost_in_usd_ticks": 2_000_000_000}},
        (1000, 100, 0.2),
    ),
    "Perplexity's cost": (
        CHAT,
        {"usage": CHAT_COUNTS | {"cost": {"total_cost": 0.125}}},
        (1000, 100, 0.125),
    ),
    "Gemini's thoughts and tool prompts": (
        GEMINI,
        {
            "usageMetadata": {
                "promptTokenCount": 900,
                "toolUsePromptTokenCount": 100,
                "candidatesTokenCount": 40,
                "thoughtsTokenCount": 60,
            }
        },
        (1000, 100, 0.0045),
    ),
    "Anthropic's compaction iteration": (
        MESSAGES,
        {
            "usage": MESSAGES_COUNTS
            | {
                "iterations": [
                    {"type": "compaction", "input_tokens": 9000, "output_tokens": 900},
                    {"type": "message", **MESSAGES_COUNTS},
                ]
            }
        },
        (10_000, 1000, 0.045),
    ),
}


@pytest.mark.parametrize("case", REPORTS)
def test_each_hosts_way_of_reporting_is_read(proxy, provider, case):
    api, report, (tokens_in, tokens_out, usd) = REPORTS[case]
    # A price in the config may outrank a reported cost, so those cases use a listed model.
    model = "gpt-4o" if "cost" in json.dumps(report) else MODEL
    provider.script(Raw(json.dumps({"model": model, **report}).encode()))
    agent = Agent(proxy, api, model=model, prefix="/openrouter" if "OpenRouter" in case else "")
    agent.post()
    assert reading(proxy, agent) == (tokens_in, tokens_out, dollars(usd))


def test_contradictory_counts_still_cost_something(proxy, provider):
    details = {"prompt_tokens_details": {"cached_tokens": 900, "cache_write_tokens": 900}}
    provider.script(Raw(json.dumps({"model": MODEL, "usage": CHAT_COUNTS | details}).encode()))
    agent = Agent(proxy, CHAT)
    assert agent.post().status == 200
    assert proxy.session(agent.session)["usd"] >= Usage(output=100, cache_read=1000).usd


def test_input_that_grows_during_a_stream_is_charged(proxy, provider):
    opening = {"model": MODEL, "usage": {"input_tokens": 10, "output_tokens": 1}}
    chunks = [
        sse({"type": "message_start", "message": opening}, "message_start"),
        sse({"type": "message_delta", "delta": {}, "usage": MESSAGES_COUNTS}, "message_delta"),
        sse({"type": "message_stop"}, "message_stop"),
    ]
    provider.script(Raw(chunks, content_type="text/event-stream"))
    agent = Agent(proxy, MESSAGES, stream=True)
    agent.post()
    assert reading(proxy, agent) == (1000, 100, dollars(0.0045))


def test_a_stream_split_at_every_byte_reads_the_same(proxy, provider, api):
    provider.script(Reply("SNOW", usage=Usage(1000, 100)))
    Agent(proxy, api, stream=True).ask()
    awkward = provider.last.sent.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    awkward = awkward.replace(b"data: ", b"data:").replace(b"SN", "é☃🧵".encode())
    # The pauses keep the bytes from merging again on their way.
    pieces = [piece for byte in awkward for piece in (bytes([byte]), 0.00001)]
    provider.script(Raw(pieces, content_type="text/event-stream"))
    agent = Agent(proxy, api, stream=True)
    assert agent.post().raw == awkward
    assert reading(proxy, agent) == (1000, 100, dollars(0.0045))


@pytest.mark.parametrize("path", ["/v1/embeddings", "/v1/responses/compact"])
def test_embeddings_and_compaction_are_metered(proxy, provider, path):
    agent = Agent(proxy, RESPONSES)
    assert agent.post({"model": MODEL, "input": "word " * 500}, path).raw == provider.last.sent
    usage = provider.last.usage
    assert reading(proxy, agent) == (usage.input, usage.output, dollars(usage.usd))


def test_a_background_response_is_charged_once_however_often_it_is_fetched(proxy, provider):
    provider.script(Reply("Done.", usage=Usage(100, 200)))
    agent = Agent(proxy, RESPONSES, extra={"background": True})
    queued = agent.post().json
    assert queued["status"] == "queued"
    waiting = proxy.session(agent.session)
    assert waiting["usd"] + waiting["held_usd"] >= provider.usd
    for _ in range(3):
        fetched = proxy.http.get(f"{proxy.url}/v1/responses/{queued['id']}", headers=agent.headers)
        assert fetched.content == provider.last.sent
    assert reading(proxy, agent) == (100, 200, dollars(provider.usd))
    session = proxy.session(agent.session)
    assert (session["turns"], session["held_usd"], session["estimated_usd"]) == (1, 0, 0)


def test_a_call_holds_its_worst_case_while_it_runs(shared_proxy, provider, api):
    proxy = shared_proxy("--max-usd", "1")
    provider.model.greedy = True
    provider.script(Reply("Hello there.", gate=(gate := Gate()), gate_after=1))
    agent = Agent(proxy, api, stream=True)
    with agent.open() as response:
        assert provider.usd <= proxy.session(agent.session)["held_usd"] < 2 * provider.usd
        gate.open()
        response.read()
    assert proxy.session(agent.session)["held_usd"] == 0
