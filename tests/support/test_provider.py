"""The scripted provider is the judge in other tests, so it must really be strict."""

import base64
import json
from types import SimpleNamespace

import httpx
import pytest

from tests.support import (
    CHAT,
    GEMINI,
    GREP,
    MESSAGES,
    RESPONSES,
    Agent,
    Gate,
    Reply,
    Usage,
    eventually,
    stuck,
    validation,
)
from tests.support.apis import BY_ROUTE, CHATGPT, CONVERSE, INTERACTIONS, Invalid
from tests.support.codecs import events
from tests.support.corpus import recorded
from tests.support.received import Received
from tests.support.reference import reference

every_api = pytest.mark.parametrize("api", BY_ROUTE, ids=repr)


@pytest.fixture(scope="module")
def direct(provider_server):
    with httpx.Client(trust_env=False, verify=False) as http:
        yield SimpleNamespace(url=provider_server.url, http=http)


@every_api
def test_an_agent_reads_back_what_was_scripted(direct, provider, api, stream):
    provider.script(Reply("Looking.", [GREP, GREP]), Reply("Done."))
    first, second = Agent(direct, api, stream=stream or api is CHATGPT).run()
    assert (first.text, second.text) == ("Looking.", "Done.")
    assert [call.args for call in first.calls] == [GREP.args] * 2
    assert provider.calls[1].extends(provider.calls[0])
    assert not provider.calls[0].extends(provider.calls[1])


def test_text_between_a_call_and_its_result_is_refused(direct, provider, api):
    provider.always(stuck)
    agent = Agent(direct, api)
    agent.step()
    agent.history.insert(-1, api.user("Wait."))
    assert "follow" in agent.ask().error


def test_history_that_changes_before_signed_thinking_is_refused(direct, provider, stream):
    provider.always(Reply(calls=[GREP], thinking="Hm."))
    agent = Agent(direct, MESSAGES, stream=stream)
    assert [answer.status for answer in agent.run(turns=2)] == [200, 200]
    agent.history[0] = MESSAGES.user("Something else.")
    assert "history changed" in agent.ask().error


def test_a_greedy_model_is_billed_for_its_whole_limit(direct, provider, api):
    provider.model.greedy = True
    Agent(direct, api, limit=777).ask()
    assert provider.last.usage.output == 777


def test_a_known_prefix_is_billed_as_a_cache_read(direct, provider, api):
    provider.model.caching = True
    provider.always(stuck)
    Agent(direct, api).run(turns=2)
    first, second = (call.usage for call in provider.calls)
    assert (first.cache_read, second.cache_read) == (0, first.all_input)


def test_the_bill_uses_the_test_prices():
    assert Usage(1000, 500, cache_read=20_000, cache_write=10_000).usd == 0.054


@every_api
def test_a_paced_reply_is_cut_at_the_limit_and_billed_exactly(direct, provider, api):
    provider.model.tokens_per_second, provider.model.max_output = 100_000, 1000
    provider.script(*(Reply(calls=[GREP], tokens=n, reasoning_tokens=100) for n in (900, 901)))
    whole, cut = (Agent(direct, api, stream=True).ask() for _ in range(2))
    assert (len(whole.calls), len(cut.calls), len(cut.text)) == (1, 0, 3600)
    assert [(c.usage.output, c.usage.reasoning) for c in provider.calls] == [(1000, 100)] * 2


@pytest.mark.parametrize("writes_on", [False, True])
def test_closing_a_paced_stream_stops_the_bill_unless_the_host_writes_on(
    direct, provider, writes_on
):
    provider.model.tokens_per_second, provider.model.writes_on = 100, writes_on
    provider.always(Reply(reasoning_tokens=60_000))
    with Agent(direct, MESSAGES, stream=True, limit=64_000).open() as response:
        assert "event: ping" in response.iter_lines()
    eventually(lambda: not provider.in_flight)
    assert provider.last.closed_early
    assert provider.last.usage.output == 60_000 if writes_on else provider.last.usage.output < 6000


def test_a_paced_stream_is_billed_as_far_as_it_has_got(direct, provider):
    provider.model.tokens_per_second = 1000
    provider.always(Reply(tokens=500, gate=(gate := Gate()), gate_after=3))
    with Agent(direct, CHAT, stream=True).open():
        gate.wait_until_reached()
        assert provider.last.usage.output == 100  # the role, and two chunks of 50 tokens


def test_a_gateway_can_time_out_after_the_call_was_billed(direct, provider):
    provider.always(Reply(tokens=500, status=504))
    assert Agent(direct, CHAT).ask().status == 504
    assert provider.last.usage.output == 500


@pytest.mark.parametrize("how", ["refuse", "close", "drop"])
def test_an_outage_fails_calls_without_billing_them_and_then_ends(direct, provider, how):
    Agent(direct, CHAT).ask()
    with provider.outage(how):
        for _ in range(2):
            with pytest.raises(httpx.TransportError):
                Agent(direct, CHAT).ask()
    assert Agent(direct, CHAT).ask().status == 200
    assert len(provider.calls) == 2


def test_a_token_count_equals_the_bill_and_a_pdf_is_counted_by_the_page(direct, provider):
    pdf = base64.b64encode(b"%PDF-1.7" + b"/Type /Page " * 4 + bytes(100_000)).decode()
    source = {"type": "base64", "media_type": "application/pdf", "data": pdf}
    agent = Agent(direct, MESSAGES, [{"type": "document", "source": source}])
    counted = agent.post(path="/v1/messages/count_tokens").json["input_tokens"]
    agent.ask()
    assert 6000 < counted == provider.last.usage.input < 6100


@pytest.mark.parametrize(
    ("api", "extra", "problem"),
    [
        (CHAT, {"max_output_tokens": 5}, "max_output_tokens: Extra inputs"),
        (CHAT, {"tool_choice": {"type": "none"}}, "tool_choice"),
        (CHAT, {"model": "mistral-large"}, "max_completion_tokens"),
        (CHAT, {"thinking": {"budget_tokens": 1000}}, "budget"),
        (MESSAGES, {"tool_choice": "none"}, "tool_choice"),
        (
            MESSAGES,
            {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
            "0.text: Field",
        ),
        (MESSAGES, {"thread": {"type": "create"}}, "thread"),
        (RESPONSES, {"max_output_tokens": 16.5}, "valid int"),
        (
            RESPONSES,
            {"input": [{"type": "shell_call_output", "call_id": "c", "output": "x"}]},
            "list",
        ),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "msg_1"}]}, "not found"),
        (CHATGPT, {"max_output_tokens": 100}, "Unsupported parameter"),
        (GEMINI, {"generationConfig": {"maxTokens": 5}}, "generationConfig.maxTokens"),
        (GEMINI, {"tools": [], "toolConfig": {"functionCallingConfig": {"mode": "NONE"}}}, "decl"),
        (INTERACTIONS, {"generation_config": {"maxOutputTokens": 5}}, "maxOutputTokens"),
        (CONVERSE, {"inferenceConfig": {"max_tokens": 5}}, "max_tokens"),
    ],
)
def test_an_invalid_request_is_refused_and_not_billed(direct, provider, api, extra, problem):
    assert problem in Agent(direct, api, extra=extra).ask().error
    assert provider.usd == 0


def test_a_test_can_have_any_field_or_request_refused(direct, provider):
    provider.refuse("generationConfig.maxOutputTokens", 422)
    provider.refuse(lambda request: request.notes)
    assert Agent(direct, GEMINI).ask().status == 422
    assert Agent(direct, GEMINI, "[LoopGuard] Stop.", limit=None).ask().status == 400
    assert Agent(direct, GEMINI, limit=None).ask().status == 200


@pytest.mark.parametrize("api", [MESSAGES, RESPONSES, INTERACTIONS], ids=repr)
def test_a_history_held_by_the_provider_is_seen_and_billed(direct, provider, api, stream):
    provider.always(stuck)
    answers = Agent(direct, api, stream=stream, chained=True).run(turns=3)
    assert [len(answer.calls) for answer in answers] == [1, 1, 1]
    first, second, third = provider.calls
    assert third.extends(second) and len(api.items(third.json)) == 1
    assert first.usage.input < second.usage.input < third.usage.input


def test_a_thread_is_continued_once_with_the_same_settings_until_it_expires(direct, provider):
    agent = Agent(direct, MESSAGES, chained=True)
    agent.ask()
    body = agent.say("Go on.").body()

    def code(**changes):
        return agent.post(body | changes).json.get("error", {}).get("details", {}).get("error_code")

    assert code(tool_choice={"type": "none"}) == "thread_fingerprint_mismatch"
    assert agent.post(body | {"system": "Be brief."}).status == 400
    assert [code(max_tokens=50), code()] == [None, "thread_already_continued"]
    provider.model.histories.threads.clear()
    assert code() == "thread_not_found"


def test_images_and_transcriptions_report_what_they_are_billed(direct, provider):
    def post(route, **options):
        return direct.http.post(f"{direct.url}/v1/{route}", **options)

    made = post("images/generations", json={"model": "gpt-image-1", "prompt": "A cat.", "n": 2})
    assert made.json()["usage"]["total_tokens"] == provider.last.usage.tokens > 2000
    assert post("images/generations", json={"prompt": "A cat.", "max_tokens": 5}).status_code == 400
    form = {"model": "gpt-4o-transcribe", "stream": "true"}
    heard = post("audio/transcriptions", data=form, files={"file": bytes(64_000)})
    assert events(heard.content)[-1]["usage"]["input_tokens"] == provider.last.usage.input == 20


def test_requests_that_real_providers_accepted_are_accepted():
    own_hosts = ("api.openai.com", "api.anthropic.com", "googleapis.com", "amazonaws.com")
    accepted = [
        (row["id"], row["path"], row["request"])
        for row in recorded()
        if row["status"] == 200 and row["api"] != "other" and row["host"].endswith(own_hosts)
    ]
    captures = map(json.loads, reference("clients/captures.jsonl").read_text().splitlines())
    accepted += [(row["client"], row["path"], row["body"]) for row in captures]
    refused = []
    for name, path, body in accepted:
        request = Received("POST", path, {}, json.dumps(body).encode())
        if not (api := request.api):
            continue
        try:
            validation.check(api.request_type, body)
            if not (body.get("previous_response_id") or body.get("conversation")):
                api.check(body, request.items)
                api.check_request(request)
        except Invalid:
            refused.append(name)
    assert len(accepted) > 1000
    assert refused == ["dev-0690"]  # its video format is not in botocore's list
