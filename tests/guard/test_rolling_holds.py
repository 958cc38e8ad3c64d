"""A stream holds what it is about to write, and a call without usage costs what is likely."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import httpx
import pytest

from tests.support import (
    APIS,
    CHAT,
    MESSAGES,
    Call,
    Gate,
    Reply,
    at_once,
    busy,
    eventually,
    filler,
    new_id,
)
from tests.support.sockets import abandoned

from .opus import CONFIG, THINKING, bill, coder, events
from .teams.team import budget, settled, two_replicas


def streaming(provider, calls, tokens):
    return len(provider.calls) == calls and all(c.usage.output >= tokens for c in provider.calls)


def test_pressing_escape_costs_about_what_was_written(opus, paced, figure):
    paced.model.tokens_per_second = 60
    paced.always(Reply(tokens=5_000))
    agents = [coder(opus, 5, api, size=40_000) for api in APIS]
    with ExitStack() as stack:
        for agent in agents:
            stack.enter_context(abandoned(agent))
        eventually(lambda: streaming(paced, len(agents), 100), "some output")
    bill(paced)
    for agent in agents:
        [call] = [call for call in paced.calls if call.api is agent.api]
        over = opus.settled(agent.session)["usd"] - call.usage.usd_at(paced.prices)
        figure(f"{agent.api.name}: charged over the bill", over)
        assert call.closed_early and 0 <= over <= 0.05


def test_a_crash_costs_about_what_was_written(launch, paced, figure):
    proxy = launch("--daily-usd", "20", config=CONFIG)
    paced.model.tokens_per_second = 60
    paced.always(Reply(tokens=5_000))
    agents = [coder(proxy, api=api, size=40_000) for api in (MESSAGES, CHAT) * 4]
    with ExitStack() as stack:
        for agent in agents:
            stack.enter_context(agent.open())
        eventually(lambda: streaming(paced, 8, 100), "some output")
        proxy.restart(kill=True)
    over = (sum(proxy.settled(agent.session)["usd"] for agent in agents) - bill(paced)) / 8
    figure("charged over the bill, for each stream", over)
    assert 0 <= over <= 0.15


def test_a_long_session_is_resumed_with_its_limit_and_thinking(opus, paced):
    paced.model.tokens_per_second = 10**6
    paced.script(Reply(tokens=9_000))
    answer = coder(opus, 5, size=300_000, extra=THINKING).ask()
    assert (paced.last.limit, paced.last.json["thinking"]) == (32_000, THINKING["thinking"])
    assert "[LoopGuard]" not in answer.text and "x-loopguard-lowered" not in answer.headers


def test_eight_subagents_all_stream_at_once_untouched(opus, paced):
    paced.model.tokens_per_second = 10**6
    paced.always(Reply(tokens=2_000, gate=(gate := Gate()), gate_after=2))
    session = new_id()
    agents = [coder(opus, 5, size=88_000, session=session, extra=THINKING) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda agent: agent.ask(), agents)
        try:
            eventually(lambda: len(paced.calls) == 8, "eight calls at once")
        finally:
            gate.open()
        assert [a.status for a in answers if "[LoopGuard]" not in a.text] == [200] * 8
    assert {(c.limit, c.json["thinking"]["budget_tokens"]) for c in paced.calls} == {
        (32_000, 31_999)
    }


def test_worst_case_holds_the_whole_limit(shared_proxy, paced):
    proxy = shared_proxy(config='[session]\nholds = "Worst-Case"\n' + CONFIG)
    paced.script(Reply("Hello there.", gate=(gate := Gate()), gate_after=1))
    with (agent := coder(proxy, 5)).open():
        assert proxy.session(agent.session)["held_usd"] > 0.8
        gate.open()


def test_greedy_streams_are_ended_validly_at_the_cap(opus, paced, figure):
    """Every API, with text and with a tool call that never ends, shares one cap."""
    paced.model.greedy = True
    write = Call("bash", {"command": filler(24_000)})
    paced.always(lambda r: Reply(calls=[write]) if b"Use the tool" in r.raw else Reply())
    session = new_id()
    agents = [coder(opus, 0.5, api, session=session, limit=8_000) for api in APIS * 2]
    for agent in agents[: len(APIS)]:
        agent.say("Use the tool.")
    answers = at_once([agent.ask for agent in agents])
    figure("bill, as a share of the cap", bill(paced) / 0.5)
    assert 0.25 <= paced.usd <= opus.settled(session)["usd"] <= 0.5
    cut = [answer for answer in answers if "This reply was cut short" in answer.text]
    assert len(cut) >= len(APIS) and all("loopguard resume" in answer.text for answer in cut)
    assert all(call.args == write.args for answer in answers for call in answer.calls)
    assert len(events(opus, session, "cut")) == len(cut)
    assert opus.session(session)["reason"] == "max_usd"


def test_a_tool_call_that_has_begun_to_arrive_keeps_its_room(opus, paced):
    write = Call("bash", {"command": filler(6_000)})
    paced.always(lambda r: Reply(calls=[write], tokens=1) if b"Use the tool" in r.raw else Reply())
    writer = coder(opus, 0.4, limit=8_000).say("Use the tool.")
    others = [coder(opus, 0.4, session=writer.session, limit=8_000) for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        written = pool.submit(writer.ask)
        eventually(lambda: paced.calls and opus.session(writer.session)["held_usd"] > 0.2, "room")
        paced.model.greedy = True
        at_once([agent.ask for agent in others])
    assert [call.args for call in written.result().calls] == [write.args]
    assert bill(paced) <= 0.4


def test_hidden_reasoning_is_held_for_by_time(opus, paced):
    paced.always(Reply(reasoning_tokens=7_000, tokens=10))
    session = new_id()
    at_once([coder(opus, 0.3, api, session=session, limit=8_000).ask for api in APIS])
    assert any(call.closed_early for call in paced.calls)
    assert bill(paced) <= opus.settled(session)["usd"] <= 0.3


def test_one_agent_can_use_nine_tenths_of_its_cap(opus, paced, figure):
    paced.model.tokens_per_second, paced.model.usual_output = None, 1_500
    paced.always(busy)
    agent = coder(opus, 5, size=88_000, extra=THINKING | {"cache_control": {"type": "ephemeral"}})
    answers = agent.run(lambda call: f"{call.args}: {filler(800)}", turns=200)
    figure("bill, as a share of the cap", paced.usd / 5)
    assert answers[-1].action == "final_answer" and 4.5 <= paced.usd <= 5


def test_64_greedy_streams_on_two_replicas_that_are_killed_stay_under_a_budget(
    paced, tmp_path_factory, figure
):
    paced.model.greedy = True
    paced.always(Reply())
    config, moments = budget("all", max_usd=3, period="total") + CONFIG, random.Random(12)
    with two_replicas(paced, tmp_path_factory, config=config) as pair:

        def stream(number):
            with suppress(httpx.TransportError):
                coder(pair[number % 2], api=APIS[number // 2 % len(APIS)]).post()

        with ThreadPoolExecutor(96) as pool:
            for number in range(64):
                pool.submit(stream, number)
            eventually(lambda: len(paced.calls) >= 32, "streams on both")
            for proxy, share in zip(pair, (0.2, 0.5), strict=True):
                target = 3 * share * (0.5 + moments.random() / 2)
                eventually(lambda target=target: paced.usd > target or not paced.in_flight)
                proxy.restart(kill=True)
                for number in range(16):
                    pool.submit(stream, number)
        figure("bill, as a share of the budget", bill(paced) / 3)
        assert 0 < paced.usd <= settled(pair[0], "all")["usd"] <= 3


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_gateway_timeouts_cannot_pass_a_cap(launch, paced, stream):
    opus = launch(config=CONFIG)  # its upstream is distrusted afterwards
    paced.model.tokens_per_second = None
    paced.always(Reply(tokens=7_000, status=504))
    agent = coder(opus, 1, stream=stream, limit=8_000)
    statuses = [agent.post().status for _ in range(12)]
    assert statuses[0] == 504 and statuses[-1] == 402
    assert 0.5 < paced.usd <= opus.settled(agent.session)["usd"] <= 1
    paced.always(Reply("Back.", gate=(gate := Gate()), gate_after=1))
    with (later := coder(opus, 5)).open():
        assert opus.session(later.session)["held_usd"] > 0.8
        gate.open()


def test_a_host_that_writes_on_is_read_to_its_end(shared_proxy, paced):
    config = f'[upstreams.groq]\nurl = "{paced.url}"\n' + CONFIG
    proxy = shared_proxy(config=config, stretched=("guard.hangup._PLAIN_GRACE_SECONDS",))
    paced.model.writes_on = True
    paced.script(Reply(tokens=700, gate=(gate := Gate()), gate_after=1))
    with abandoned(agent := coder(proxy, 5, CHAT, prefix="/groq")):
        eventually(lambda: paced.calls, "the call")
        assert proxy.session(agent.session)["held_usd"] > 0.8
    gate.open()
    session = proxy.settled(agent.session)
    assert (session["usd"], session["estimated_usd"]) == (pytest.approx(paced.usd), 0)


def test_a_small_call_passes_a_large_one_that_waits(opus, paced):
    paced.model.tokens_per_second = None
    paced.script(Reply("First.", gate=(gate := Gate())))
    session = new_id()
    large = partial(coder, opus, 5, CHAT, size=400_000, session=session, stream=False)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(large().ask)
        gate.wait_until_reached()
        second = pool.submit(large().ask)
        small = coder(opus, 5, CHAT, session=session, limit=500)
        for _ in range(5):
            assert small.fork().ask().status == 200
        assert not second.done()
        gate.open()
        assert first.result().status == second.result().status == 200
