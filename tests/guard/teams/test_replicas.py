import hmac
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import CHAT, Agent, Call, Gate, Reply, eventually, new_id, stuck
from tests.support.checks import assert_each_extends_the_last, assert_noted_then_stopped, dollars

from .team import (
    Webhook,
    budget,
    command,
    costing,
    flood,
    new_key,
    settled,
    spend,
    standing,
    two_replicas,
)

SECRET = "made-up-webhook-secret"
TEAMS = ("steady", "killed", "frozen", "slow")


@pytest.fixture(scope="module")
def webhook():
    with Webhook() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def pair(provider_server, webhook, tmp_path_factory):
    config = f'[alerts]\nwebhook = "{webhook.url}"\n'
    config += "".join(budget(team, team=team, max_usd=5, period="total") for team in TEAMS)
    env = {"LOOPGUARD_WEBHOOK_SECRET": SECRET}
    with two_replicas(provider_server, tmp_path_factory, config=config, env=env) as proxies:
        yield proxies


def reported(proxy, team):
    return next(r for r in json.loads(command(proxy, "report", "--json")) if r["team"] == team)


def test_256_calls_at_once_use_the_budget_and_no_more(pair, provider, webhook, figure):
    provider.model.usual_output = 3_000
    provider.always(Reply("Done.", delay=0.1))
    statuses = flood(pair, new_key(pair[0], "steady"), 256, limit=4_000)
    figure("bill", provider.usd)
    assert set(statuses) == {200, 402} and statuses.count(200) == len(provider.calls)
    assert 4.75 <= provider.usd <= 5
    assert [settled(proxy, "steady")["usd"] for proxy in pair] == [provider.usd] * 2
    assert reported(pair[0], "steady")["usd"] == provider.usd

    eventually(lambda: len(webhook.delivered(budget="steady")) >= 3, "three alerts")
    assert flood(pair, new_key(pair[0], "steady"), 4, limit=4_000) == [402] * 4
    stop_a_session(pair, webhook)  # a later alert, so that a repeat would have come by now
    alerts = sorted(webhook.delivered(budget="steady"), key=lambda alert: alert["percent"])
    assert [(a["percent"], a["team"], a["max_usd"]) for a in alerts] == [
        (percent, "steady", 5) for percent in (50, 80, 100)
    ]


def test_the_budget_holds_when_a_replica_is_killed_midway(pair, provider, figure):
    (survivor, victim), gate = pair, Gate()
    key = new_key(survivor, "killed")
    provider.model.usual_output = 3_000
    provider.always(Reply("Done.", gate=gate))
    with ThreadPoolExecutor() as pool:
        # The victim goes first: in a fair race the survivor may take the whole budget.
        doomed = pool.submit(flood, [victim], key, 16, limit=4_000)
        eventually(lambda: len(provider.calls) == 16, "the victim's calls in flight")
        never_reported = provider.usd
        provider.script(*[Reply("Done.")] * 30)
        rest = pool.submit(flood, pair, key, 240, limit=4_000)
        eventually(lambda: len(provider.calls) >= 80, "calls in flight")
        victim.kill()
        gate.open()
    victim.start()
    figure("bill", provider.usd)
    assert doomed.result() == [0] * 16
    assert {200, 402} <= set(rest.result()) <= {0, 200, 402}
    assert provider.usd <= settled(survivor, "killed")["usd"] <= 5
    assert reported(survivor, "killed")["estimated_usd"] >= never_reported > 0


def test_a_silent_replicas_hold_is_charged_and_a_live_ones_is_not(pair, provider):
    """Frozen, it looks like one whose machine has died. When it wakes, the charge is mended."""
    gates = {"slow": Gate(), "frozen": Gate()}
    with ThreadPoolExecutor() as pool:
        for proxy, (team, gate) in zip(pair, gates.items(), strict=True):
            provider.script(costing(3, gate=gate))
            pool.submit(Agent(proxy, CHAT, key=new_key(proxy, team), limit=4_000).ask)
            gate.wait_until_reached()
        held = standing(pair[0], "frozen")["held_usd"]
        pair[1].process.send_signal(signal.SIGSTOP)
        try:
            assert settled(pair[0], "frozen")["usd"] == held > 0.06
            assert [standing(pair[0], "slow")[name] for name in ("usd", "held_usd")] == [0, held]
        finally:
            pair[1].process.send_signal(signal.SIGCONT)
            for gate in gates.values():
                gate.open()
    for team in gates:
        eventually(lambda team=team: standing(pair[0], team)["usd"] == dollars(0.03))
        assert reported(pair[0], team)["estimated_usd"] == 0
    eventually(lambda: pair[1].admin("GET", "/readyz").is_success)


def test_a_revoked_key_stops_on_every_replica(pair, provider):
    key = new_key(pair[0], "any")
    assert [Agent(proxy, CHAT, key=key).ask().status for proxy in pair] == [200, 200]
    command(pair[0], "keys", "revoke", key)
    for proxy in pair:
        eventually(lambda proxy=proxy: Agent(proxy, CHAT, key=key).ask().status == 401)


@pytest.mark.parametrize("named", [True, False], ids=["named", "inferred"])
def test_a_loop_that_hops_between_replicas_is_one_loop(pair, provider, webhook, api, named):
    provider.always(stuck)
    session = new_id() if named else None
    agent = Agent(pair[0], api, new_id(), key=new_key(pair[0], "any"), session=session)
    answers = []
    while not answers or answers[-1].calls:
        agent.server = pair[len(answers) % 2]
        answers.append(agent.step())
    assert_noted_then_stopped(answers)
    assert_each_extends_the_last(provider.calls)
    [session] = {answer.session for answer in answers}
    assert pair[0].settled(session)["usd"] == dollars(provider.usd)
    [alert] = eventually(lambda: webhook.delivered(session=session), "the alert")
    assert (alert["event"], alert["reason"]) == ("session_stopped", "loop")


def stop_a_session(pair, webhook, statuses=()):
    """`statuses` answer this alert alone: one that a killed replica had claimed comes 30 s late."""
    agent = Agent(pair[0], CHAT, key=new_key(pair[0], "any"))
    webhook.about = agent.session
    webhook.statuses = list(statuses)
    agent.ask()
    pair[1].admin("POST", f"/api/sessions/{agent.session}/stop").raise_for_status()
    assert agent.ask().reason == "operator"
    return eventually(lambda: webhook.delivered(session=agent.session), "the alert")


def test_an_alert_is_signed_and_tried_until_it_arrives(pair, provider, webhook):
    [alert] = stop_a_session(pair, webhook, [500, 302])
    attempts = [a for a in webhook.attempts if a[1]["x-loopguard-delivery"] == alert["id"]]
    assert [status for status, _, _ in attempts] == [500, 302, 200]
    for _, headers, body in attempts:
        digest = hmac.new(SECRET.encode(), body, "sha256").hexdigest()
        assert headers["x-loopguard-signature"] == f"sha256={digest}"
    output = pair[0].output + pair[1].output
    assert "status 500" in output and "secret-path" not in output and SECRET not in output


def test_an_agents_words_cannot_page_a_slack_channel(pair, provider, webhook):
    provider.always(Reply(calls=[Call("bash", {"command": "<!here>"})]))
    agent = Agent(pair[0], CHAT, key=new_key(pair[0], "any"))
    agent.run(until="final_answer")
    [alert] = eventually(lambda: webhook.delivered(session=agent.session), "the alert")
    assert "&lt;!here&gt;" in alert["text"] and "<" not in alert["text"]


def test_a_stop_from_the_command_line_is_announced(pair, provider, webhook):
    session = spend(pair[0], provider, 3, key=new_key(pair[0], "any")).session
    command(pair[0], "stop", session)
    eventually(lambda: webhook.delivered(session=session, reason="operator"), "the alert")
