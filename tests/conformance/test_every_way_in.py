"""One suite for every front end and every API, plain and streamed."""

import httpx
import pytest

from tests.support import (
    APIS,
    GREP,
    MESSAGES,
    MODEL,
    Agent,
    Gate,
    Raw,
    Reply,
    Usage,
    at_once,
    busy,
    defiant,
    eventually,
    fresh_result,
    new_id,
    stuck,
)
from tests.support.checks import (
    actions,
    assert_each_extends_the_last,
    assert_noted_then_stopped,
    assert_rejected,
    dollars,
)


def ending(api):
    return "final_answer" if api.can_disable_tools else "reply"


def charged(way, agent):
    eventually(lambda: way.usage(agent.session)["usd"], "the call to be charged")
    return way.usage(agent.session)


def test_bytes_and_headers_cross_unchanged(way, provider, api, stream):
    provider.script(Reply("Grüße.", calls=[GREP]))
    extra = {"unknown_field": [1.10, None]}
    provider.model.check_types = False
    if stream and api.name in ("chat", "azure"):  # or LoopGuard would add it
        extra["stream_options"] = {"include_usage": True}
    agent = Agent(way, api, stream=stream, headers={"x-unknown": "a, b"}, extra=extra)
    path = api.path(agent.model, stream)
    path += ("&" if "?" in path else "?") + "odd=%2F%20"
    answer = agent.post(path=path)
    got = provider.last
    assert (answer.status, answer.action, answer.session) == (200, "allow", agent.session)
    assert (got.target, got.raw, answer.raw) == (path, agent.sent[0], got.sent)
    assert {name: got.headers[name] for name in agent.headers} == agent.headers
    usual = {"host", "accept", "accept-encoding", "user-agent", "content-length"}
    assert {name.lower() for name in got.headers} - usual == {n.lower() for n in agent.headers}


def test_a_providers_error_crosses_unchanged_and_costs_nothing(way, provider, api, stream):
    provider.script(Raw(b'{"odd": "slow down"}', 429, headers={"retry-after": "7"}))
    agent = Agent(way, api, stream=stream)
    answer = agent.post()
    assert (answer.status, answer.raw) == (429, b'{"odd": "slow down"}')
    assert answer.headers["retry-after"] == "7"
    assert way.usage(agent.session)["usd"] == 0


def test_a_stream_arrives_before_it_has_ended(way, provider, api):
    gate = Gate()
    provider.script(Reply("One piece at a time.", gate=gate, gate_after=1))
    with Agent(way, api, stream=True).open() as response:
        chunks = response.iter_raw()
        first = next(chunks)
        gate.open()
        rest = b"".join(chunks)
    assert rest
    assert api.read(first + rest, True)[0] == "One piece at a time."


def test_tokens_and_dollars_match_the_providers_bill(way, provider, api, stream):
    provider.script(Reply("Hi.", usage=Usage(1200, 345)), Reply("Bye.", usage=Usage(70, 9)))
    agent = Agent(way, api, stream=stream)
    assert [agent.ask().text, agent.say("Go on.").ask().text] == ["Hi.", "Bye."]
    used = way.usage(agent.session)
    assert (used["turns"], used["input_tokens"], used["output_tokens"]) == (2, 1270, 354)
    assert (used["usd"], used["estimated"]) == (dollars(provider.usd), False)


def test_a_compressed_reply_stays_compressed_and_is_metered(way, provider, api):
    provider.script(Reply("Packed.", encoding="gzip"))
    agent = Agent(way, api)
    answer = agent.ask()
    assert (answer.raw, answer.headers["content-encoding"]) == (provider.last.sent, "gzip")
    assert way.usage(agent.session)["usd"] == dollars(provider.usd)


def test_a_cut_stream_is_seen_to_be_cut_and_is_charged(way, provider, api):
    provider.script(Reply("This never ends.", cut_after=1, report_usage=False))
    agent = Agent(way, api, stream=True)
    with pytest.raises(httpx.TransportError):
        agent.post()
    assert charged(way, agent)["estimated"]


def test_a_stream_that_the_agent_drops_is_ended_and_charged(way, provider):
    provider.script(Reply("Nobody listens.", gate=Gate(), gate_after=1))
    agent = Agent(way, MESSAGES, stream=True)
    with agent.open() as response:
        next(response.iter_raw())
    assert charged(way, agent)["estimated"]


def test_spend_stays_under_a_dollar_cap(way, provider, api, stream):
    provider.model.greedy = True
    provider.always(busy)
    agent = Agent(way, api, stream=stream, caps="max_usd=0.10")
    answers = agent.run(fresh_result)
    assert (answers[-1].action, answers[-1].reason) == (ending(api), "max_usd")
    paid = len(provider.calls)
    assert_rejected(agent.say("Go on.").ask(), "max_usd")
    assert len(provider.calls) == paid
    assert 0.05 < provider.usd <= 0.10
    assert way.usage(agent.session)["usd"] == dollars(provider.usd)


def test_a_cap_holds_under_parallel_calls(way, provider, api):
    provider.model.greedy = True
    first = Agent(way, api, caps="max_usd=0.05")
    agents = [first.fork().say(f"Task {n}.") for n in range(6)]  # $0.015 each
    statuses = {answer.status for answer in at_once([agent.ask for agent in agents])}
    assert statuses <= {200, 402}
    assert 0 < provider.usd <= 0.05
    assert way.usage(first.session)["usd"] == dollars(provider.usd)


def test_a_note_is_replayed_in_every_later_request(way, provider, api, stream):
    provider.always(stuck)
    agent = Agent(way, api, stream=stream)
    assert agent.run(until="note")[-1].action == "note"
    [note] = provider.last.notes
    provider.always(busy)
    assert actions(agent.run(fresh_result, turns=2)) == ["allow", "allow"]
    assert [call.notes for call in provider.calls[-3:]] == [[note]] * 3
    assert_each_extends_the_last(provider.calls)
    assert b"LoopGuard" not in agent.sent[-1]


def test_a_loop_is_stopped_and_stays_stopped(way, provider, api, stream):
    provider.always(stuck)
    agent = Agent(way, api, stream=stream)
    answers = agent.run()
    assert_noted_then_stopped(answers, ending(api))
    assert "LoopGuard" in answers[-1].text
    assert not answers[-1].calls
    paid = len(provider.calls)
    provider.always(defiant)
    assert_rejected(agent.did(GREP).ask(), "loop")
    assert len(provider.calls) == paid


def test_streams_that_outgrow_their_cap_are_ended_validly(way, provider):
    provider.model.greedy, provider.model.tokens_per_second = True, 200
    provider.always(Reply())
    options = {"stream": True, "session": new_id(), "caps": "max_usd=0.09"}
    agents = [Agent(way, api, limit=5_000, **options) for api in APIS]  # $0.075 each
    answers = at_once([agent.ask for agent in agents])  # which reads each as its API's client would
    cut = [answer for answer in answers if "This reply was cut short" in answer.text]
    assert len(cut) >= 2 and all(answer.status == 200 for answer in cut)
    eventually(lambda: not provider.in_flight, "the provider to stop writing")
    assert 0 < provider.usd <= way.usage(options["session"])["usd"] <= 0.09


@pytest.mark.parametrize("api", APIS, ids=repr)
def test_a_repeating_reply_is_cut(way, provider, api):
    provider.model.tokens_per_second = 8_000  # the cut comes after 0.4 s, and the end after 7
    provider.script(Reply("I will now check the file again to be sure. " * 5_000))
    answer = Agent(way, api, stream=True, limit=100_000).ask()
    assert answer.status == 200 and "repeated one passage" in answer.text
    eventually(lambda: not provider.in_flight, "the provider to stop writing")
    assert provider.last.closed_early


@pytest.mark.parametrize(
    ("path", "start", "sized"),
    [("/v1/files", b'{"model": "m"}\n', True), ("/v1/unheard-of", b"--boundary\r\n", False)],
)
def test_a_free_upload_of_any_size_passes(way, provider, path, start, sized):
    pieces = [start, *[bytes(2**20)] * 65]
    headers = {"content-length": str(sum(map(len, pieces)))} if sized else {}
    provider.script(Raw(b'{"id": "file-1"}'))
    response = way.http.post(way.url + path, content=iter(pieces), headers=headers)
    assert (response.status_code, response.content) == (200, b'{"id": "file-1"}')
    assert provider.last.headers.get("content-length") == headers.get("content-length")
    arrived_whole = provider.last.raw == b"".join(pieces)  # apart, or a failure would print both
    assert arrived_whole


def test_a_model_behind_a_long_prompt_on_an_unknown_route_is_still_seen(way, provider):
    pieces = [b' {"input": "', b"a" * 2**18, b'", "model": "%b"}' % MODEL.encode()]
    headers = {"x-loopguard-caps": "max_usd=1", "x-loopguard-session": new_id()}
    response = way.http.post(way.url + "/v1/unheard-of", content=iter(pieces), headers=headers)
    assert (response.headers["x-loopguard-action"], provider.requests) == ("reject", [])
