"""The admin API's figures, and what it says to bad input."""

from datetime import datetime

import pytest

from tests.support import CHAT, Agent, Gate, Reply, Usage, busy, eventually, fresh_result, stuck

BUDGETS = """
[[budgets]]
name = "tight"
max_usd = 10
period = "total"

[[budgets]]
name = "other/models"
models = "other-*"
max_tokens = 1000
"""


def concern(proxy, session):
    found = proxy.admin("GET", "/api/overview").json()["attention"]
    return next((each["concern"] for each in found if each["id"] == session), None)


def test_spend_burn_and_forecast_follow_the_bill(launch, provider):
    proxy = launch(config=BUDGETS)
    assert proxy.admin("GET", "/api/overview").json()["empty"]
    provider.always(Reply("Hi.", usage=Usage(input=1_000_000)))  # $3
    dear = Agent(proxy, CHAT).ask().session
    provider.always(Reply("Hi."))
    Agent(proxy, CHAT, session="a-cheap-one").ask()

    for name in ("5m", "1h", "24h", "7d", "30d"):
        spend = proxy.admin("GET", f"/api/spend?range={name}").json()
        assert (spend["usd"], spend["calls"]) == (provider.usd, 2)
        assert sum(point["usd"] for point in spend["points"]) == pytest.approx(provider.usd)

    def burning():
        overview = proxy.admin("GET", "/api/overview").json()
        return overview["usd_per_hour"] > 1 and overview

    overview = eventually(burning)
    assert [session["id"] for session in overview["running"]] == [dear, "a-cheap-one"]
    assert 3 * 3600 / 300 <= overview["running"][0]["usd_per_hour"] <= 3 * 3600 / 30

    tight, unused = proxy.admin("GET", "/api/budgets").json()
    left = datetime.fromisoformat(tight["runs_out_at"]).timestamp() - datetime.now().timestamp()
    assert 3 * 3600 / 300 <= tight["usd_per_hour"] <= provider.usd * 3600 / 60 + 1e-6
    assert left == pytest.approx(7 / tight["usd_per_hour"] * 3600, abs=30)
    assert (unused["runs_out_at"], unused["usd_per_hour"]) == (None, 0)
    granted = proxy.admin("POST", "/api/budgets/other%2Fmodels/grant", json={"tokens": "2k"})
    assert granted.json()["max_tokens"] == 3000


def test_a_loop_needs_attention_until_the_agent_moves_on(proxy, provider):
    provider.always(stuck)
    agent = Agent(proxy, CHAT)
    agent.run(until="note")
    assert concern(proxy, agent.session) == "looping"
    provider.always(busy)
    agent.run(fresh_result, turns=6)
    assert concern(proxy, agent.session) is None


def test_a_cap_needs_attention_when_near_and_when_reached(proxy, provider):
    provider.always(busy)
    agent = Agent(proxy, CHAT, headers={"x-loopguard-caps": "max_turns=5"})
    agent.run(fresh_result, turns=4)
    assert concern(proxy, agent.session) == "near_cap"
    agent.run(fresh_result)
    assert concern(proxy, agent.session) == "stopped"
    proxy.admin("POST", f"/api/sessions/{agent.session}/stop")
    assert concern(proxy, agent.session) is None


def test_a_timeline_sums_each_thread_and_leaves_out_holds(proxy, provider):
    provider.always(busy)
    agent = Agent(proxy, CHAT)
    agent.run(fresh_result, turns=2)
    Agent(proxy, CHAT, "A sub-agent.", session=agent.session).step()
    paid, gate = provider.usd, Gate()
    provider.script(Reply("Slow.", gate=gate, gate_after=1))
    agent.stream = True
    with agent.open():
        threads = proxy.admin("GET", f"/api/sessions/{agent.session}/timeline").json()["threads"]
        gate.open()
    assert [thread["turns"] for thread in threads] == [2, 1]
    assert sum(thread["usd"] for thread in threads) == pytest.approx(paid)


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("POST sessions/ID/steer", b"", 400, "text"),
        ("POST sessions/ID/steer", b'{"text": "  "}', 400, "text"),
        ("POST sessions/ID/steer", b"{text", 400, "JSON"),
        ("POST sessions/ID/steer", b" " * 70_000, 413, "64 KiB"),
        ("POST sessions/ID/resume", b'{"max_usd": -1}', 400, "max_usd"),
        ("POST sessions/ID/resume", b'{"max_ust": 1}', 400, "max_ust"),
        ("POST sessions/ID/resume", b'{"phase": "none"}', 404, "no phase"),
        ("POST sessions/ID/adjust", b'{"usd": "-$0.0001"}', 400, "reason"),
        ("POST sessions/ID/adjust", b'{"usd": "--1", "reason": "x"}', 400, "usd"),
        ("POST sessions/ID/adjust", b'{"usd": -5, "reason": "x"}', 409, "no more can be taken"),
        ("POST estimates/write-off", b'{"reason": "x"}', 400, "since"),
        ("POST estimates/write-off", b'{"since": "soon", "reason": "x"}', 400, "since"),
        ("POST sessions/ID/steer", b"\xff\xfd\xfc", 400, "UTF-8"),
        ("GET sessions/ID/stop", b"", 405, "POST"),
        ("POST sessions/ID/explode", b"", 404, "pause, resume"),
        ("POST sessions/%00/pause", b"", 404, "no session"),
        ("POST approvals/none/approve", b"", 404, "no approval"),
        ("POST approvals/none/approve", b'{"next": -1}', 400, "next"),
        ("GET sessions?cursor=1.2.3_x", b"", 400, "cursor"),
        ("GET sessions?state=asleep", b"", 400, "state"),
        ("GET spend?range=1y", b"", 400, "range"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_names_its_cause(proxy, route, body, status, cause):
    method, path = route.replace("ID", Agent(proxy, CHAT).ask().session).split()
    response = proxy.admin(method, f"/api/{path}", content=body)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]
