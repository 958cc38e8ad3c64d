"""What crosses the wire while a call is held, and after."""

import hashlib
import json
import time

import pytest

from tests.support import (
    CHAT,
    GEMINI,
    MESSAGES,
    RESPONSES,
    Agent,
    Call,
    Gate,
    Raw,
    Reply,
    eventually,
)
from tests.support.apis import MORE_APIS
from tests.support.codecs import sse

from .desk import REMOVE, RULES, bash, control, decide, events, hang_up_while_held, held, pending


def test_a_call_that_matches_no_rule_passes_byte_for_byte(proxy, provider, api, stream):
    provider.script(Reply("Looking.", [bash("ls")]))
    extra = {"stream_options": {"include_usage": True}} if api is CHAT and stream else {}
    assert Agent(proxy, api, stream=stream, extra=extra).ask().raw == provider.last.sent


def test_an_approved_reply_is_the_providers_own(proxy, provider, api, later):
    provider.script(Reply("Cleaning.", [REMOVE]))
    agent = Agent(proxy, api)
    answer = later(agent.ask)
    approval = decide(proxy, agent.session, "approve")
    assert answer.result().raw == provider.last.sent
    assert json.loads(approval["calls"][0]["arguments"]) == REMOVE.args
    assert [event["kind"] for event in events(proxy, agent.session)] == ["ask", "approve"]


def test_text_flows_while_the_call_is_held(proxy, provider, api):
    provider.script(Reply("Zebra, giraffe", [REMOVE]))
    agent = Agent(proxy, api, stream=True)
    with agent.open() as response:
        chunks, seen = response.iter_raw(), b""
        while b"Zebra" not in seen:
            seen += next(chunks)
        held(proxy, agent.session)
        assert b"bash" not in seen
        decide(proxy, agent.session, "approve")
        text, calls, _ = api.read(seen + b"".join(chunks), True)
    assert (text, [call.args for call in calls]) == ("Zebra, giraffe", [REMOVE.args])


def test_no_byte_of_a_denied_call_reaches_the_agent(proxy, provider, api, stream):
    provider.script(Reply("Formatting.", [bash("mkfs /dev/zebra")], encoding="gzip"))
    answer = Agent(proxy, api, stream=stream).ask()
    assert answer.text.endswith("denied and was not run. Reason: Disks are off limits.")
    assert b"zebra" not in answer.content
    assert proxy.settled(answer.session)["usd"] == provider.usd


@pytest.mark.parametrize("api", MORE_APIS, ids=repr)
def test_the_clouds_apis_are_held_too(proxy, provider, api, stream, later):
    provider.always(Reply("Cleaning.", [REMOVE]))
    for action, calls in (("approve", 1), ("deny", 0)):
        agent = Agent(proxy, api, stream=stream)
        answer = later(agent.ask)
        decide(proxy, agent.session, action)
        assert len(answer.result().calls) == calls
        assert ("denied" in answer.result().text) == (action == "deny")


def test_a_stream_that_is_cut_lets_no_held_call_out(proxy, provider):
    provider.script(Reply(calls=[REMOVE], cut_after=-1))
    seen = b""
    with pytest.raises(Exception, match="closed"), Agent(proxy, MESSAGES, stream=True).open() as r:
        for chunk in r.iter_raw():
            seen += chunk
    assert b"message_start" in seen
    assert b"tool_use" not in seen


def test_silence_denies(proxy, provider, api, stream):
    provider.script(Reply(calls=[bash("reboot")]))
    answer = Agent(proxy, api, stream=stream).ask()
    assert (answer.calls, pending(proxy, answer.session)) == ([], [])
    assert "nobody approved it in time" in answer.text


def test_a_decision_is_made_once_and_erases_the_arguments(proxy, provider, later):
    provider.script(Reply(calls=[REMOVE]))
    agent = Agent(proxy, CHAT)
    answer = later(agent.ask)
    path = f"/api/approvals/{decide(proxy, agent.session, 'deny')['id']}"
    assert proxy.admin("POST", path + "/approve").status_code == 409
    assert proxy.admin("GET", path).json()["calls"] == []
    assert (answer.result().calls, answer.result().reason) == ([], "denied")


def test_approving_the_next_calls_counts_each_call(proxy, provider, later):
    pushes = [bash(f"git push origin {name}") for name in ("ant", "bee", "cow", "dog", "elk")]
    provider.script(*(Reply(calls=calls) for calls in (pushes[:1], pushes[1:3], pushes[3:])))
    agent = Agent(proxy, CHAT)
    first = later(agent.step)
    decide(proxy, agent.session, "approve", next=3)
    assert first.result().calls
    assert len(agent.step().calls) == 2
    third = later(agent.step)  # two calls, and one approval left
    decide(proxy, agent.session, "deny")
    assert not third.result().calls


def test_a_rule_can_ask_every_few_turns_and_only_a_yes_starts_the_count_again(
    proxy, provider, later
):
    provider.always(lambda r: Reply(calls=[Call("deploy_app", {"to": "x" * len(r.items)})]))
    agent = Agent(proxy, CHAT)

    def step():
        return agent.step(lambda call: hashlib.sha1(call.id.encode()).hexdigest()).calls

    assert step() and step()
    for action in ("deny", "approve"):
        asked = later(step)
        decide(proxy, agent.session, action)
        assert bool(asked.result()) == (action == "approve")
        agent.say("Carry on.")
    assert step() and step()
    later(step)
    decide(proxy, agent.session, "deny")


def test_a_retry_joins_its_pending_approval(proxy, provider, api, stream, later):
    provider.script(Reply("Cleaning.", [REMOVE]))
    agent = Agent(proxy, api, stream=stream)
    approval = hang_up_while_held(agent, lambda: held(proxy, agent.session))
    eventually(lambda: held(proxy, agent.session)["agent"] == "hung_up")
    retry = later(agent.ask)
    eventually(lambda: held(proxy, agent.session)["agent"] == "waiting")
    assert decide(proxy, agent.session, "approve") == approval
    assert (retry.result().text, len(retry.result().calls)) == ("Cleaning.", 1)
    assert len(provider.calls) == 1


def test_the_same_request_made_after_an_approval_is_asked_about_again(proxy, provider, later):
    provider.always(Reply(calls=[REMOVE]))
    agent = Agent(proxy, CHAT)
    for action, status in (("approve", "allow"), ("deny", "reply")):
        answer = later(agent.post)
        decide(proxy, agent.session, action)
        assert answer.result().action == status


def test_a_first_turn_without_a_session_id_joins_too(proxy, provider):
    provider.script(Reply(calls=[bash("git push origin nameless")]))
    agent = Agent(proxy, CHAT, "A run that nothing names.", session=None)

    def ours():
        return [a for a in proxy.admin("GET", "/api/approvals").json() if "nameless" in str(a)]

    [approval] = hang_up_while_held(agent, lambda: eventually(ours))
    decide(proxy, approval["session"], "approve")
    retry = agent.ask()
    assert (retry.session, len(retry.calls), len(provider.calls)) == (approval["session"], 1, 1)


def test_two_live_runs_of_one_prompt_are_each_asked_about(proxy, provider, later):
    provider.always(Reply(calls=[bash("git push origin twins")]))

    def ours():
        return [a for a in proxy.admin("GET", "/api/approvals").json() if "twins" in str(a)]

    runs = []
    for _ in range(2):
        runs.append(later(Agent(proxy, CHAT, "Twins.", session=None).ask))
        eventually(lambda: len(ours()) == len(runs))
    for approval, action in zip(ours(), ("approve", "deny"), strict=True):
        decide(proxy, approval["session"], action)
    assert [len(run.result().calls) for run in runs] == [1, 0]


def test_a_stop_denies_what_is_held_and_what_is_still_on_its_way(proxy, provider, later):
    gate = Gate()
    provider.script(Reply(calls=[REMOVE]), Reply(calls=[REMOVE], gate=gate))
    agent = Agent(proxy, CHAT)
    answers = [later(agent.ask)]
    held(proxy, agent.session)
    answers.append(later(Agent(proxy, CHAT, "A sub-agent.", session=agent.session).ask))
    gate.wait_until_reached()
    control(proxy, agent.session, "stop")
    gate.open()
    assert all("a person stopped the session" in answer.result().text for answer in answers)
    assert proxy.session(agent.session)["state"] == "stopped"


def test_a_stop_applies_to_the_retry_of_an_approved_call(proxy, provider):
    provider.script(Reply(calls=[REMOVE]))
    agent = Agent(proxy, CHAT)
    hang_up_while_held(agent, lambda: held(proxy, agent.session))
    decide(proxy, agent.session, "approve")
    control(proxy, agent.session, "stop")
    assert agent.ask().status == 402


def test_a_pause_applies_to_it_too(proxy, provider, later):
    provider.script(Reply(calls=[REMOVE]))
    agent = Agent(proxy, CHAT)
    hang_up_while_held(agent, lambda: held(proxy, agent.session))
    decide(proxy, agent.session, "approve")
    control(proxy, agent.session, "pause")
    retry = later(agent.step)
    time.sleep(0.5)
    assert not retry.done()
    control(proxy, agent.session, "resume")
    assert retry.result().calls and len(provider.calls) == 1


def test_a_stored_response_can_be_continued_after_a_denial(proxy, provider, stream):
    provider.script(Reply(calls=[bash("ls"), bash("mkfs /dev/x")]), Reply("Fine."), Reply("Bye."))
    agent = Agent(proxy, RESPONSES, stream=stream, chained=True)
    assert not agent.step().calls
    assert agent.say("Do without.").step().text == "Fine."
    assert provider.last.notes == ["[LoopGuard] This call was denied."] * 2
    assert agent.say("Thanks.").step().text == "Bye."


def test_a_call_is_held_though_the_request_offered_no_tools(proxy, provider, api, stream):
    provider.script(Reply(calls=[bash("mkfs /dev/x")]))
    assert Agent(proxy, api, stream=stream, tools=False).ask().calls == []


def test_a_background_response_cannot_get_round_the_rules(proxy, provider):
    answer = Agent(proxy, RESPONSES, extra={"background": True}).post()
    assert (answer.status, provider.calls) == (400, [])


def test_observing_reports_and_holds_nothing(launch, provider):
    proxy = launch("--observe", config=RULES)
    provider.script(Reply(calls=[REMOVE]), Reply(calls=[bash("mkfs /dev/x")]))
    agent = Agent(proxy, MESSAGES, stream=True)
    for _ in range(2):
        assert agent.step().raw == provider.last.sent
    assert [event["text"] for event in events(proxy, agent.session)] == [
        "Would have asked about bash(rm -rf build).",
        "Would have denied bash(mkfs /dev/x).",
    ]


@pytest.mark.parametrize(
    ("content_type", "second"),
    [
        ("application/json", {}),
        ("text/event-stream", {"id": "b"}),
        ("text/event-stream", {"id": "b", "function": {"name": "bash", "arguments": 'fs /a"}'}}),
    ],
    ids=["called JSON", "a new id", "a new id and the name again"],
)
def test_a_quirky_stream_lets_no_denied_call_out(proxy, provider, content_type, second):
    pieces = (
        {"id": "a", "function": {"name": "bash", "arguments": '{"command": "mk'}},
        {"function": {"arguments": 'fs /a"}'}} | second,
    )
    choices = [{"delta": {"tool_calls": [{"index": 0, **piece}]}} for piece in pieces]
    choices.append({"delta": {}, "finish_reason": "tool_calls"})
    chunks = [sse({"choices": [{"index": 0, **choice}]}) for choice in choices]
    provider.script(Raw([*chunks, b"data: [DONE]\n\n"], content_type=content_type))
    raw = Agent(proxy, CHAT, stream=True).post().raw
    assert b"was denied" in raw and b"fs /a" not in raw


def test_arguments_that_gemini_streams_in_pieces_are_matched_whole(proxy, provider):
    def chunk(call, **candidate):
        content = {"role": "model", "parts": [{"functionCall": call}]}
        return sse({"candidates": [{"content": content, **candidate}]})

    pieces = ({"jsonPath": "$.command", "stringValue": text} for text in ("mk", "fs /a"))
    chunks = [chunk({"name": "bash", "willContinue": True})]
    chunks += [chunk({"partialArgs": [piece], "willContinue": True}) for piece in pieces]
    chunks.append(chunk({}, finishReason="STOP"))
    provider.script(Raw(chunks, content_type="text/event-stream"))
    raw = Agent(proxy, GEMINI, stream=True).post().raw
    assert b"was denied" in raw and b"functionCall" not in raw
