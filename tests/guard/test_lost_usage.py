"""A call whose usage is never seen was still billed."""

import json
from contextlib import suppress
from functools import partial

import httpx
import pytest

from tests.support import (
    APIS,
    CHAT,
    GEMINI,
    MESSAGES,
    RESPONSES,
    Agent,
    Gate,
    Raw,
    Reply,
    Usage,
    at_once,
    eventually,
)
from tests.support.checks import dollars
from tests.support.codecs import sse
from tests.support.sockets import abandoned


def assert_cautious_estimate(session, bill):
    assert session["usd"] >= bill > 0
    assert session["estimated_usd"] > 0


def test_a_reply_without_usage_is_estimated(proxy, provider, api, stream):
    provider.model.usual_output = 3
    provider.script(Reply("Hello there.", report_usage=False))
    agent = Agent(proxy, api, stream=stream)
    assert agent.ask().text == "Hello there."
    assert_cautious_estimate(proxy.session(agent.session), provider.usd)


def test_a_cut_stream_is_estimated(proxy, provider, api):
    provider.script(Reply("Hello there.", cut_after=1))
    agent = Agent(proxy, api, stream=True)
    with suppress(httpx.TransportError):
        agent.post()
    assert_cautious_estimate(proxy.settled(agent.session), provider.usd)


def test_an_error_inside_a_200_is_not_free(proxy, provider):
    provider.script(Raw(json.dumps(CHAT.error(500, "It broke.")).encode()))
    agent = Agent(proxy, CHAT)
    assert agent.post().raw == provider.last.sent
    assert proxy.session(agent.session)["estimated_usd"] > 0


def test_usage_that_arrives_soon_after_a_disconnect_is_charged(shared_proxy, provider, api, stream):
    graces = ("guard.hangup._PLAIN_GRACE_SECONDS", "guard.hangup._STREAM_GRACE_SECONDS")
    proxy = shared_proxy(stretched=graces)
    provider.script(Reply("Hello there.", gate=(gate := Gate()), gate_after=int(stream)))
    agent = Agent(proxy, api, stream=stream)
    with abandoned(agent):
        gate.wait_until_reached()
    assert proxy.session(agent.session)["in_flight"] == 1  # and by now it has seen the hang-up
    gate.open()
    session = proxy.settled(agent.session)
    assert (session["usd"], session["estimated_usd"]) == (dollars(provider.usd), 0)


def test_a_disconnect_with_no_usage_in_sight_is_estimated(proxy, provider):
    # One test for all eight cases, as each would wait out the proxy's five seconds.
    provider.model.usual_output = 200
    agents = [Agent(proxy, api, stream=stream) for api in APIS for stream in (False, True)]
    for agent in agents:
        provider.script(Reply("Hello there.", gate=(gate := Gate()), gate_after=int(agent.stream)))
        with abandoned(agent):
            gate.wait_until_reached()
    for agent, call in zip(agents, provider.calls, strict=True):
        assert_cautious_estimate(proxy.settled(agent.session), call.usage.usd)


def test_an_abandoned_plain_call_ends_up_charged_its_usage(shared_proxy, provider):
    proxy = shared_proxy(shortened=("guard.hangup._PLAIN_GRACE_SECONDS",))
    provider.script(Reply("Hello there.", gate=(gate := Gate())))
    with abandoned(agent := Agent(proxy, CHAT, limit=30_000)):
        gate.wait_until_reached()
    assert proxy.settled(agent.session)["estimated_usd"] > 0.45
    gate.open()
    eventually(lambda: proxy.session(agent.session)["usd"] == dollars(provider.usd), "its usage")


def test_a_hundred_failed_calls_leave_no_holds_and_settle_once(shared_proxy, provider):
    proxy = shared_proxy("--max-usd", "1")
    provider.model.usual_output = 3
    gate = Gate()
    fates = {
        "refused": Raw(b"{}", 500),
        "unmetered": Reply("Hello there.", report_usage=False),
        "bad gateway": Raw(b"{}", 502),
        "cancelled": Reply("Hello there.", gate=gate),
    }
    provider.always(lambda request: fates[request.headers["x-fate"]])
    agent = Agent(proxy, CHAT, stream=True, limit=50)

    def fail(fate, number):
        twin = agent.fork(history=[CHAT.user(f"Task {number}")])
        twin.headers |= {"x-fate": fate, "x-number": f"{fate}{number}"}
        if fate == "cancelled":
            with abandoned(twin):
                eventually(
                    lambda: f"{fate}{number}" in [r.headers["x-number"] for r in provider.requests]
                )
        else:
            with suppress(httpx.TransportError):
                twin.post()

    at_once([partial(fail, fate, number) for fate in fates for number in range(25)])
    gate.open()
    session = proxy.settled(agent.session)
    assert len(provider.calls) == 100
    assert provider.usd <= session["usd"] < 1
    assert session["turns"] <= 100

    # What is shown as left is what can be spent.
    provider.model.greedy = True
    provider.always(Reply("Hello there."))
    before = provider.usd
    for number in range(60):
        if agent.fork(history=[CHAT.user(f"More {number}")], limit=4000).ask().status != 200:
            break
    assert 0.9 <= session["usd"] + provider.usd - before <= 1
    assert proxy.session(agent.session)["usd"] == dollars(session["usd"] + provider.usd - before)


START = {"type": "message_start", "message": {"usage": {"input_tokens": 900, "output_tokens": 1}}}
OVERLOADED = MESSAGES.error(529, "Overloaded")
FAILED = {"type": "response.failed", "response": {"error": {"code": "rate_limit"}, "output": []}}
WORD = {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta"}}


def failing(proxy, provider, api, events):
    provider.always(Raw([sse(event) for event in events], content_type="text/event-stream"))
    return Agent(proxy, api, stream=True, limit=16_000, caps="max_usd=1")


@pytest.mark.parametrize(
    ("api", "events"),
    [
        (MESSAGES, [OVERLOADED]),
        (MESSAGES, [START, {"type": "ping"}, OVERLOADED]),
        (RESPONSES, [{"type": "response.created", "response": {"id": "r"}}, FAILED]),
        (CHAT, [CHAT.error(500, "It broke.")]),
        (GEMINI, [GEMINI.error(503, "Overloaded")]),
    ],
)
def test_retries_of_an_error_before_any_output_leave_the_cap_usable(proxy, provider, api, events):
    agent = failing(proxy, provider, api, events)
    assert {agent.post().action for _ in range(10)} == {"allow"}
    session = proxy.settled(agent.session)
    assert 0 < session["estimated_usd"] == session["usd"] < 0.2


def test_an_error_after_some_output_costs_what_was_written(proxy, provider):
    word = WORD | {"delta": {"type": "thinking_delta", "thinking": "Some more words. " * 100}}
    (agent := failing(proxy, provider, MESSAGES, [START, word, OVERLOADED])).post()
    written = 900 * 3e-6 + 400 * 15e-6
    assert written <= proxy.settled(agent.session)["estimated_usd"] < written + 0.05


def test_zeros_in_place_of_a_count_are_no_usage(proxy, provider, api, stream):
    provider.script(Reply("Hello there.", usage=Usage(0, 0)))
    (agent := Agent(proxy, api, stream=stream)).ask()
    assert proxy.settled(agent.session)["estimated_usd"] > 0
