"""`sessions`, `resume`, `adjust` and `demo`."""

import json
import re

import pytest

from tests.support import (
    CHAT,
    GREP,
    MESSAGES,
    Agent,
    Call,
    Reply,
    Usage,
    busy,
    defiant,
    fresh_result,
    loopguard,
    stuck,
)
from tests.support.checks import STOP_BY, actions, assert_rejected, dollars


def test_sessions_shows_the_list_a_timeline_and_json(proxy, provider):
    provider.always(stuck)
    agent = Agent(proxy, MESSAGES)
    turns = len(agent.run())
    assert agent.session in proxy.cli("sessions").stdout
    assert agent.session in json.dumps(json.loads(proxy.cli("sessions", "--json").stdout))
    timeline = proxy.cli("sessions", agent.session).stdout
    for word in ("bash", "grep -rn needle", "$", "note", "final"):
        assert word in timeline
    shown = json.loads(proxy.cli("sessions", agent.session, "--json").stdout)
    assert (shown["id"], shown["turns"], shown["usd"]) == (
        agent.session,
        turns,
        dollars(provider.usd),
    )


@pytest.mark.parametrize("command", ["sessions", "resume"])
def test_an_unknown_session_is_named_in_a_plain_error(proxy, command):
    done = proxy.cli(command, "never-seen")
    assert done.returncode != 0
    assert "never-seen" in done.stderr
    assert "Traceback" not in done.stderr


def test_resume_lifts_a_loop_stop_until_a_new_loop(proxy, provider):
    provider.always(defiant)
    agent = Agent(proxy, MESSAGES)
    agent.run()
    assert_rejected(agent.did(GREP).ask(), "loop")
    assert proxy.cli("resume", agent.session).returncode == 0
    session = proxy.session(agent.session)
    assert (session["state"], session["usd"]) == ("active", dollars(provider.usd))

    provider.always(busy)
    assert actions(agent.run(fresh_result, turns=3)) == ["allow"] * 3
    provider.always(Reply(calls=[Call("bash", {"command": "make test"})]))
    again = actions(agent.run("1 failed"))[: STOP_BY + 1]
    assert again.index("note") < again.index("final_answer")


@pytest.mark.parametrize(
    ("flag", "cap", "raised", "reason"),
    [
        ("--max-usd", "0.50", "1", "max_usd"),
        ("--max-tokens", "100000", "200000", "max_tokens"),
        ("--max-turns", "10", "20", "max_turns"),
    ],
)
def test_resume_raises_one_sessions_cap(shared_proxy, provider, flag, cap, raised, reason):
    proxy = shared_proxy(flag, cap)
    provider.model.greedy = True
    provider.always(busy)
    agent = Agent(proxy, CHAT, limit=3000)
    agent.run(fresh_result, turns=99)
    assert_rejected(agent.say("Go on.").ask(), reason)

    assert proxy.cli("resume", agent.session, flag, raised).returncode == 0
    more = agent.run(fresh_result, turns=99)
    assert (more[0].action, more[-1].action) == ("note", "final_answer")
    used = {
        "max_usd": provider.usd,
        "max_tokens": provider.tokens,
        "max_turns": len(provider.calls),
    }
    assert 0.9 * float(raised) <= used[reason] <= float(raised)


def test_resume_alone_does_not_lift_a_cap(shared_proxy, provider):
    proxy = shared_proxy("--max-turns", "10")
    provider.always(busy)
    agent = Agent(proxy, CHAT)
    agent.run(fresh_result)
    proxy.cli("resume", agent.session)
    assert_rejected(agent.say("Go on.").ask(), "max_turns")


def test_the_demo_compares_a_guarded_run_with_47_calls(tmp_path):
    done = loopguard("demo", folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "47" in done.stdout
    assert len(set(re.findall(r"\$\d+\.\d+", done.stdout))) >= 2
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_adjust_corrects_a_session_and_writes_off_estimates(launch, provider):
    proxy = launch()
    provider.script(Reply("Done.", usage=Usage(output=100_000)), Reply("Done.", report_usage=False))
    exact, estimated = (Agent(proxy, CHAT).ask().session for _ in range(2))
    assert proxy.settled(estimated)["usd"] > 0

    assert proxy.cli("adjust", exact, "--usd", "-0.40", "--reason", "Refunded").returncode == 0
    assert proxy.cli("adjust", "--estimates", "--since", "2h", "--reason", "Outage").returncode == 0
    assert [proxy.session(each)["usd"] for each in (exact, estimated)] == [dollars(1.1), 0]

    for words, cause in (([exact], "Give either"), ([exact, "--usd", "lots"], "--usd:")):
        done = proxy.cli("adjust", *words, "--reason", "None")
        assert done.returncode == 2 and cause in done.stderr
