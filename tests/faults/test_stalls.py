"""A provider that falls silent, a client that does not read, and a drain that runs out."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import CHAT, MESSAGES, Agent, Gate, Raw, Reply, Usage, eventually
from tests.support.checks import dollars
from tests.support.codecs import sse

from .peers import BareClient, written

TIMEOUT = 6  # also all the time that a healthy reply has to begin, on a machine that may stall
LAST = sse({"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}})
# More than the sockets on the way can hold.
FLOOD = [sse({"choices": [{"delta": {"content": "a" * 2**16}}]})] * 400
# Or LoopGuard would end the flood itself.
UNCUT = '[session]\nholds = "worst_case"\n[loops]\ndisable = ["runaway"]\n'


@pytest.fixture
def impatient(shared_proxy, provider):
    return shared_proxy("--max-usd", "1", config=f"upstream_timeout = {TIMEOUT}\n{UNCUT}")


def flood(*chunks):
    return Raw(list(chunks), content_type="text/event-stream", usage=Usage(1000, 100))


def test_a_silent_provider_is_given_up_on_and_charged(impatient, provider):
    provider.model.greedy = True
    provider.always(lambda r: Reply("Hello there.", gate=Gate(), gate_after=int(r.stream)))
    before, midway = Agent(impatient, CHAT), Agent(impatient, MESSAGES, stream=True)
    with ThreadPoolExecutor() as pool:
        unanswered, cut = pool.submit(before.post), pool.submit(midway.post)
        assert isinstance(cut.exception(), httpx.RemoteProtocolError)
        answer = unanswered.result()
    assert (answer.status, answer.reason) == (502, "upstream")
    assert "upstream_timeout" in answer.error and "upstream_timeout" in impatient.output
    for call in provider.calls:
        session = impatient.settled((midway if call.stream else before).session)
        assert session["estimated_usd"] >= call.usage.usd


def test_a_client_may_pause_for_longer_than_the_provider_may(impatient, provider):
    provider.script(flood(*FLOOD, LAST))
    with BareClient(impatient) as client:
        response = client.send(*written(agent := Agent(impatient, CHAT, stream=True))).response()
        time.sleep(TIMEOUT * 1.5)
        assert impatient.session(agent.session)["held_usd"] > 0  # it was not read ahead
        assert Agent(impatient, CHAT).ask().text == "Hello there."
        assert response.read() == provider.requests[0].sent
    session = impatient.settled(agent.session)
    assert (session["usd"], session["estimated_usd"]) == (dollars(Usage(1000, 100).usd), 0)


def test_a_client_that_stops_reading_and_vanishes_is_charged(proxy, provider):
    provider.script(flood(*FLOOD, Gate()))
    with BareClient(proxy) as client:
        client.send(*written(agent := Agent(proxy, CHAT, stream=True))).response().close()
    assert proxy.settled(agent.session)["estimated_usd"] >= provider.usd


def test_a_client_that_vanishes_while_it_sends_costs_nothing(proxy, provider):
    head, body = written(gone := Agent(proxy, CHAT))
    with BareClient(proxy) as client:
        client.send(head, body[:-1])
    assert Agent(proxy, CHAT).ask().status == 200
    assert len(provider.requests) == 1
    assert proxy.admin("GET", f"/api/sessions/{gone.session}").status_code == 404


def test_a_drain_that_runs_out_cuts_its_calls_and_charges_them(launch, provider):
    proxy = launch("--max-usd", "1", config=f"drain_timeout = 1\n{UNCUT}")
    provider.model.greedy = True
    provider.always(lambda r: Reply("Hello there.", gate=Gate(), gate_after=int(r.stream)))
    provider.script(flood(*FLOOD, Gate()))
    agents = [Agent(proxy, CHAT, stream=True), Agent(proxy, CHAT), Agent(proxy, CHAT, stream=True)]
    with BareClient(proxy) as stuck, ThreadPoolExecutor() as pool:
        unread = stuck.send(*written(agents[0])).response()
        plain = pool.submit(agents[1].post)
        eventually(lambda: len(provider.calls) == 2, "the plain call")
        with agents[2].open() as streamed:
            proxy.terminate()
            with pytest.raises(httpx.TransportError):
                streamed.read()
        assert (plain.result().status, plain.result().reason) == (503, "shutdown")
        assert proxy.process.wait(30) == 0
        unread.close()
    assert "Traceback" not in proxy.output
    proxy.start()
    for agent, call in zip(agents, provider.calls, strict=True):
        session = proxy.session(agent.session)
        assert session["held_usd"] == 0 and session["estimated_usd"] >= call.usage.usd
