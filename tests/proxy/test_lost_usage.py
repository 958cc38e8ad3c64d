"""A call whose usage is never seen was still billed."""

import json
from contextlib import suppress
from functools import partial

import httpx

from tests.support import APIS, CHAT, Agent, Gate, Raw, Reply, at_once, eventually
from tests.support.checks import dollars
from tests.support.sockets import abandoned


def assert_cautious_estimate(session, bill):
    assert session["usd"] >= bill > 0
    assert session["estimated_usd"] > 0


def test_a_reply_without_usage_is_estimated(proxy, provider, api, stream):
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


def test_usage_that_arrives_soon_after_a_disconnect_is_charged(proxy, provider, api, stream):
    provider.script(Reply("Hello there.", gate=(gate := Gate()), gate_after=int(stream)))
    agent = Agent(proxy, api, stream=stream)
    with abandoned(agent):
        gate.wait_until_reached()
    gate.open()
    session = proxy.settled(agent.session)
    assert (session["usd"], session["estimated_usd"]) == (dollars(provider.usd), 0)


def test_a_disconnect_with_no_usage_in_sight_is_estimated(proxy, provider):
    # One test for all eight cases, as each would wait out the proxy's five seconds.
    provider.model.greedy = True
    agents = [Agent(proxy, api, stream=stream) for api in APIS for stream in (False, True)]
    for agent in agents:
        provider.script(Reply("Hello there.", gate=(gate := Gate()), gate_after=int(agent.stream)))
        with abandoned(agent):
            gate.wait_until_reached()
    for agent, call in zip(agents, provider.calls, strict=True):
        assert_cautious_estimate(proxy.settled(agent.session), call.usage.usd)


def test_a_hundred_failed_calls_leave_no_holds_and_settle_once(shared_proxy, provider):
    proxy = shared_proxy("--max-usd", "1")
    gate = Gate()
    fates = {
        "refused": Raw(b"{}", 500),
        "cut": Reply("Hello there.", cut_after=1),
        "dropped": Raw([], cut=True),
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
