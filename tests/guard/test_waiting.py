"""Calls that only other calls' holds keep out."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support import CHAT, MESSAGES, Agent, Gate, Reply, Usage, eventually, new_id
from tests.support.sockets import abandoned

from .teams.team import new_key

# Chat cannot count tokens, so each of these holds over $0.30 for its input: one fits, two do not.
BIG = "x" * 100_000


@pytest.fixture
def crowded(shared_proxy, provider, request):
    """Yields a second agent of a session whose first call holds most of the cap, and its gate."""
    proxy = shared_proxy("--max-usd", "0.50", shortened=getattr(request, "param", ()))
    provider.always(Reply("Hi.", usage=Usage(100, 10)))
    provider.script(Reply("Hi.", usage=Usage(100, 10), gate=(gate := Gate()), gate_after=1))
    first = Agent(proxy, CHAT, f"First {BIG}", stream=True, limit=100)
    with first.open():
        yield Agent(proxy, CHAT, f"Second {BIG}", session=first.session, limit=100), gate
        gate.open()


def test_a_call_waits_for_a_hold_to_settle(crowded, provider):
    second, gate = crowded
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(second.ask)
        assert not wait([waiting], timeout=0.5).done
        assert len(provider.calls) == 1
        gate.open()
        assert (waiting.result().status, waiting.result().action) == (200, "allow")


def test_another_keys_session_of_the_same_name_does_not_wait(crowded, provider):
    second, gate = crowded
    stranger = Agent(second.server, CHAT, session=second.session, key=new_key(second.server, "b"))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(second.ask)
        assert not wait([waiting], timeout=0.5).done
        assert stranger.say(BIG).ask().status == 200 and not waiting.done()
        gate.open()


def test_a_waiter_whose_client_has_gone_is_never_sent(crowded, provider):
    second, gate = crowded
    proxy = second.server
    # A call of another session, there and back, lets the proxy catch up each time.
    with abandoned(second):
        Agent(proxy, CHAT).ask()
    Agent(proxy, CHAT).ask()
    gate.open()
    assert second.fork(history=[CHAT.user(f"Third {BIG}")]).ask().status == 200
    assert not [call for call in provider.calls if b"Second" in call.raw]


@pytest.mark.parametrize("crowded", [("guard.admission.WAIT_SECONDS",)], indirect=True)
def test_a_long_wait_ends_in_a_retryable_503(crowded, provider):
    second, gate = crowded
    answer = second.ask()
    assert answer.status == 503
    assert answer.headers.get("x-should-retry") != "false"
    assert answer.error
    gate.open()
    second.server.settled(second.session)
    assert second.ask().action == "allow"


def test_subagents_that_ask_for_huge_outputs_do_not_queue(shared_proxy, provider):
    proxy, session = shared_proxy("--max-usd", "1"), new_id()
    provider.always(Reply("Hi.", gate=(gate := Gate())))
    agents = [Agent(proxy, MESSAGES, f"Part {n}", session=session, limit=128_000) for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(Agent.ask, agents)
        try:
            eventually(lambda: len(provider.calls) == 4, "four calls at once")
        finally:
            gate.open()
        assert [answer.action for answer in answers] == ["allow"] * 4
