"""Pause, resume, stop and steer, and the time that they take out of a timeout."""

import json
import time

import httpx
import pytest

from tests.support import (
    CHAT,
    GREP,
    MESSAGES,
    Agent,
    Raw,
    Reply,
    busy,
    eventually,
    fresh_result,
    obedient,
    stuck,
)

from .desk import REMOVE, bash, control, decide, events, hang_up_while_held, held


def until(proxy, session, state):
    def reached():
        return proxy.admin("GET", f"/api/sessions/{session}").json().get("state") == state

    eventually(reached, f"the session to be {state}")


def loop_until_paused_and_hang_up(proxy, agent):
    for _ in range(8):
        agent.did(GREP)
    hang_up_while_held(agent, lambda: until(proxy, agent.session, "paused"))


def test_a_pause_holds_the_next_call_until_a_resume(proxy, provider, api, stream, later):
    provider.always(busy)
    agent = Agent(proxy, api, stream=stream)
    agent.step(fresh_result)
    control(proxy, agent.session, "pause")
    step = later(agent.step)
    time.sleep(0.1)
    assert len(provider.calls) == 1
    control(proxy, agent.session, "resume")
    assert step.result().calls
    assert [event["kind"] for event in events(proxy, agent.session)] == ["pause", "resume"]


def test_a_stop_refuses_a_paused_call_and_a_resume_lifts_it(proxy, provider, later):
    agent = Agent(proxy, CHAT)
    agent.ask()
    control(proxy, agent.session, "pause")
    waiting = later(agent.say("More.").ask)
    control(proxy, agent.session, "stop")
    assert (waiting.result().status, waiting.result().reason) == (402, "operator")
    control(proxy, agent.session, "resume")
    assert agent.ask().status == 200


def test_a_loop_pauses_and_goes_on_if_it_was_none(proxy, provider, api, later):
    provider.always(stuck)
    agent = Agent(proxy, api)
    run = later(agent.run)
    until(proxy, agent.session, "paused")
    assert proxy.session(agent.session)["reason"] == "loop"
    provider.always(Reply("Found it."))
    control(proxy, agent.session, "resume")
    assert run.result()[-1].text == "Found it."
    assert proxy.session(agent.session)["state"] == "active"


def test_a_steer_ends_a_loops_pause(proxy, provider, later):
    provider.always(stuck)
    agent = Agent(proxy, CHAT)
    run = later(agent.run)
    until(proxy, agent.session, "paused")
    provider.always(obedient)
    control(proxy, agent.session, "steer", text="Give up.")
    assert run.result()[-1].reason == "operator"
    assert provider.last.notes[-1].endswith("Give up.")
    session = proxy.session(agent.session)
    assert (session["state"], session["waiting_since"]) == ("active", None)


def test_a_steer_that_ends_a_loops_pause_is_not_taken_by_a_sibling(proxy, provider):
    provider.always(stuck)
    agent = Agent(proxy, CHAT)
    loop_until_paused_and_hang_up(proxy, agent)
    control(proxy, agent.session, "steer", text="Look in lib.")
    assert Agent(proxy, CHAT, "Another task.", session=agent.session).step().action == "allow"
    assert agent.step().reason == "operator"
    assert provider.last.notes[-1].endswith("Look in lib.")


def test_but_the_next_attempt_of_a_run_takes_it(proxy, provider):
    agent = Agent(proxy, CHAT, headers={"x-loopguard-attempt": "first"})
    loop_until_paused_and_hang_up(proxy, agent)
    control(proxy, agent.session, "steer", text="Look in lib.")
    fresh = {"session": agent.session, "headers": {"x-loopguard-attempt": "second"}}
    assert Agent(proxy, CHAT, "Try again.", **fresh).step().reason == "operator"


def test_a_steer_clears_the_loop_for_a_retry_too(shared_proxy, provider, api):
    proxy = shared_proxy()
    provider.always(stuck)
    agent = Agent(proxy, api)
    agent.run(turns=5)
    control(proxy, agent.session, "steer", text="Look in lib.")
    provider.script(Raw(b"{}", status=529))
    assert agent.step().status == 529
    assert [agent.step().action, agent.step().action] == ["allow", "allow"]
    assert provider.last.notes[-1].endswith("Look in lib.")


def test_a_providers_error_after_a_long_pause_cuts_the_stream(hasty, provider):
    """A reply in words would end the agent's turn as if the work were done."""
    agent = Agent(hasty, MESSAGES, stream=True)
    agent.ask()
    control(hasty, agent.session, "pause")
    provider.script(Raw(b"{}", status=429))
    with agent.say("More.").open() as reply:  # its headers come once the silence has lasted
        control(hasty, agent.session, "resume")
        with pytest.raises(httpx.RemoteProtocolError):
            reply.read()
    assert agent.ask().status == 200


def test_the_users_own_message_ends_a_loops_pause(proxy, provider):
    provider.always(stuck)
    agent = Agent(proxy, CHAT)
    loop_until_paused_and_hang_up(proxy, agent)
    assert agent.say("Try another way.").ask().status == 200
    session = proxy.session(agent.session)
    assert (session["state"], session["waiting_since"]) == ("active", None)


def test_a_raised_cap_lets_a_stopped_session_go_on(proxy, provider):
    provider.always(busy)
    agent = Agent(proxy, CHAT)
    agent.step(fresh_result)
    control(proxy, agent.session, "resume", max_turns=3)
    assert agent.run(fresh_result)[-1].reason == "max_turns"
    assert control(proxy, agent.session, "resume")["state"] == "stopped"
    assert control(proxy, agent.session, "resume", max_turns="1k")["max_turns"] == 1000
    assert agent.say("Go on.").step().calls


@pytest.mark.parametrize("wait", ["approval", "pause"])
def test_time_spent_waiting_for_a_person_is_not_counted(proxy, provider, later, wait):
    provider.script(Reply(calls=[REMOVE if wait == "approval" else bash("ls")]))
    agent, began = Agent(proxy, CHAT), time.time()
    step = later(agent.step)
    if wait == "approval":
        held(proxy, agent.session)
    else:
        step.result()
        control(proxy, agent.session, "pause")
    time.sleep(0.5)
    if wait == "approval":
        decide(proxy, agent.session, "approve")
    else:
        control(proxy, agent.session, "resume")
    assert step.result().calls
    assert proxy.session(agent.session)["seconds"] <= time.time() - began - 0.5


def test_the_commands_decide_and_steer(proxy, provider, later):
    provider.script(Reply(calls=[bash("git push \x1b[2J\u202e")]), Reply(calls=[REMOVE]))
    agent = Agent(proxy, CHAT)
    step = later(agent.step)
    approval = held(proxy, agent.session)
    listed = proxy.cli("approvals").stdout
    assert approval["id"] in listed and "git push" in listed
    assert "\x1b" not in listed and "\u202e" not in listed
    assert proxy.cli("approve", approval["id"]).returncode == 0
    assert step.result().calls
    assert proxy.cli("steer", agent.session[:-2], "Be", "careful.").returncode == 0
    step = later(agent.step)
    denied = proxy.cli("deny", held(proxy, agent.session)["id"], "--reason", "Not today.")
    assert denied.returncode == 0
    assert step.result().text.endswith("Not today.")
    assert provider.last.notes[0].endswith("Be careful.")
    timeline = json.loads(proxy.cli("sessions", agent.session, "--json").stdout)
    kinds = [event["kind"] for event in timeline["events"]]
    assert kinds == ["ask", "approve", "steer", "note", "ask", "deny"]
