"""Starting, stopping and crashing."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support import (
    CHAT,
    MESSAGES,
    Agent,
    Gate,
    Reply,
    Usage,
    busy,
    eventually,
    fresh_result,
    stuck,
)
from tests.support.checks import assert_noted_then_stopped, dollars


def test_with_no_config_it_guards_meters_and_says_that_no_cap_is_set(launch, provider):
    proxy = launch(config=None, database=False)
    provider.always(stuck)
    agent = Agent(proxy, MESSAGES, model="claude-sonnet-4-5")
    assert_noted_then_stopped(agent.run())
    assert proxy.session(agent.session)["usd"] > 0
    assert re.search(r"(?i)no .*cap", proxy.output)
    stored = [path for path in (proxy.folder / "home").rglob("*") if path.is_file()]
    assert any(path.read_bytes().startswith(b"SQLite") for path in stored)
    assert agent.session in proxy.cli("sessions").stdout


def test_both_ports_are_on_loopback(proxy):
    sockets = psutil.Process(proxy.process.pid).net_connections()
    listening = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    assert listening == ["127.0.0.1"] * 2


def test_each_intervention_is_one_line_of_output(proxy, provider):
    provider.always(stuck)
    agent = Agent(proxy, CHAT)
    interventions = [answer for answer in agent.run() if answer.action != "allow"]

    def lines():
        return [line for line in proxy.output.splitlines() if agent.session in line]

    eventually(lambda: len(lines()) >= len(interventions), "a line per intervention")
    assert len(lines()) == len(interventions)
    assert "bash" in lines()[0]


def refuses_new_calls(proxy):
    try:
        return proxy.http.get(f"{proxy.url}/v1/models").status_code == 503
    except httpx.TransportError:
        return True


def test_sigterm_lets_calls_in_flight_finish_and_settle(launch, provider):
    proxy = launch()
    gates = Gate(), Gate()
    agents = Agent(proxy, CHAT), Agent(proxy, MESSAGES, stream=True)
    provider.always(lambda r: Reply("Hello there.", gate=gates[r.stream], gate_after=r.stream))
    with ThreadPoolExecutor() as pool:
        answers = pool.map(Agent.ask, agents)
        for gate in gates:
            gate.wait_until_reached()
        assert not refuses_new_calls(proxy)  # also connects, which must not race with the drain
        proxy.terminate()
        eventually(lambda: refuses_new_calls(proxy), "draining to begin")
        for gate in gates:
            gate.open()
        assert [answer.text for answer in answers] == ["Hello there."] * 2
    assert proxy.process.wait(30) in (0, -15)
    assert "Traceback" not in proxy.output
    proxy.start()
    sessions = [proxy.session(agent.session) for agent in agents]
    assert sum(session["usd"] for session in sessions) == dollars(provider.usd)
    assert {(session["held_usd"], session["estimated_usd"]) for session in sessions} == {(0, 0)}


@pytest.mark.parametrize("how", ["stopped", "killed", "reconfigured"])
def test_spend_survives_a_restart(launch, provider, how):
    proxy = launch(config="[session]\nmax_usd = 5\n")
    provider.script(Reply("Done.", usage=Usage(1_000_000)))
    agent = Agent(proxy, CHAT, limit=20_000)
    agent.ask()
    if how == "reconfigured":
        proxy.config += "max_turns = 500\n"
    proxy.restart(kill=how == "killed")
    assert proxy.session(agent.session)["usd"] == dollars(3)
    provider.model.greedy = True
    provider.always(busy)
    Agent(proxy, CHAT, "Next.", session=agent.session, limit=20_000).run(fresh_result)
    assert 4.5 <= provider.usd <= 5


def test_a_call_lost_in_a_crash_still_counts_against_the_cap(launch, provider):
    proxy = launch("--max-usd", "1", config='[session]\nholds = "worst_case"\n')
    provider.model.greedy = True
    provider.script(Reply("Hello there.", gate=Gate(), gate_after=1))
    agent = Agent(proxy, CHAT, stream=True, limit=20_000)
    with agent.open():
        proxy.restart(kill=True)
    session = proxy.session(agent.session)
    assert session["estimated_usd"] + session["held_usd"] >= provider.usd > 0.25
