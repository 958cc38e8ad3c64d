"""Loops are judged per thread, even where the request lacks its history."""

import copy

import pytest

from tests.support import (
    CHAT,
    GEMINI,
    GREP,
    MESSAGES,
    RESPONSES,
    Agent,
    Raw,
    Reply,
    busy,
    defiant,
    fresh_result,
    new_id,
    stuck,
)
from tests.support.checks import actions, assert_noted_then_stopped, assert_rejected, dollars
from tests.support.clients import CLIENTS, claude_code, codex


@pytest.mark.parametrize("client", CLIENTS)
def test_a_stopped_subagent_leaves_its_parent_working(proxy, provider, client):
    run = new_id()
    parent = client(proxy, run)
    provider.always(busy)
    parent.step(fresh_result)
    provider.always(defiant)
    assert_noted_then_stopped(client(proxy, run, new_id(), prompt="A subtask.").run())
    provider.always(busy)
    assert actions(parent.run(fresh_result, turns=2)) == ["allow", "allow"]
    assert not provider.last.notes


def test_unmarked_threads_of_one_session_are_told_apart(proxy, provider, api):
    looping = Agent(proxy, api)
    healthy = Agent(proxy, api, "Another task.", session=looping.session)
    answers = []
    while not answers or (answers[-1].calls and len(answers) < 10):
        provider.script(stuck, busy)
        answers.append(looping.step())
        assert healthy.step(fresh_result).action == "allow"
        assert not provider.last.notes
    assert_noted_then_stopped(answers)


@pytest.mark.parametrize("client", CLIENTS)
def test_siblings_that_each_make_the_same_call_once_are_no_loop(proxy, provider, client):
    run = new_id()
    provider.always(stuck)
    for _ in range(8):
        assert actions(client(proxy, run, new_id()).run(turns=2)) == ["allow", "allow"]


def test_a_loop_is_seen_through_previous_response_id(proxy, provider, stream):
    provider.always(stuck)
    answers = Agent(proxy, RESPONSES, session=None, chained=True, stream=stream).run()
    assert_noted_then_stopped(answers)
    assert {answer.status for answer in answers} == {200}


@pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES], ids=repr)
def test_a_loop_is_seen_when_the_client_keeps_only_its_last_step(proxy, provider, api):
    provider.always(stuck)
    agent, answers = Agent(proxy, api), []
    while not answers or (answers[-1].calls and len(answers) < 10):
        answers.append(agent.step())
        agent.history[1:] = agent.history[1:][-2:]
    assert_noted_then_stopped(answers)


def test_retries_after_provider_errors_are_not_steps(proxy, provider, api):
    provider.always(stuck)
    agent = Agent(proxy, api)
    agent.step()
    provider.script(*[Raw(b"{}", 529)] * 8)
    assert [agent.ask().status for _ in range(9)] == [529] * 8 + [200]
    assert not any(call.notes for call in provider.calls)


def test_a_title_call_beside_a_stopped_thread_is_metered_and_untouched(shared_proxy, provider, api):
    proxy = shared_proxy(config='[loops]\non_stop = "reply"\n')
    provider.always(stuck)
    agent = Agent(proxy, api)
    assert agent.run()[-1].action == "reply"
    title = Agent(proxy, api, "Write a title.", session=agent.session, tools=False)
    answer = title.ask()
    assert (answer.action, answer.raw) == ("allow", provider.last.sent)
    assert provider.last.raw == title.sent[0]
    assert proxy.session(agent.session)["usd"] == dollars(provider.usd)


@pytest.mark.parametrize("client", [claude_code, codex])
def test_compaction_keeps_old_notes_and_gets_no_new_note_or_stop(proxy, provider, client):
    run = new_id()
    provider.always(stuck)
    agent = client(proxy, run)
    agent.run(until="note")
    notes = provider.last.notes
    compaction = client(proxy, run, kind="compaction")
    compaction.history = copy.deepcopy(agent.history)
    for _ in range(4):
        compaction.did(GREP)
    provider.script(Reply("A summary."))
    answer = compaction.say("Summarise the conversation.").ask()
    assert (answer.action, answer.text) == ("allow", "A summary.")
    assert provider.last.notes == notes
    assert not provider.last.tools_off


def test_side_calls_are_capped_without_notes_or_stop_text(shared_proxy, provider):
    proxy = shared_proxy("--max-turns", "10")
    provider.always(busy)
    main = Agent(proxy, CHAT)
    main.step(fresh_result)
    sides = [Agent(proxy, CHAT, f"Title {n}", session=main.session, tools=False) for n in range(12)]
    answers = [side.ask() for side in sides]
    assert answers[0].status == 200
    assert {answer.text for answer in answers if answer.status == 200} == {"Here is what I did."}
    assert not any(call.notes for call in provider.calls)
    assert len(provider.calls) <= 10
    assert_rejected(answers[-1], "max_turns")


@pytest.mark.parametrize("kept", [1, 2, 3])
@pytest.mark.parametrize("session", ["", None], ids=["named", "inferred"])
def test_a_loop_without_ids_is_seen_when_older_results_are_blanked(proxy, provider, kept, session):
    provider.always(stuck)
    agent, answers = Agent(proxy, GEMINI, new_id(), session=session), []
    while not answers or (answers[-1].calls and len(answers) < 10):
        answers.append(agent.step())
        results = []
        for part in (part for item in agent.history for part in item["parts"]):
            part.get("functionCall", part.get("functionResponse", {})).pop("id", None)
            results += [part["functionResponse"]] if "functionResponse" in part else []
        for result in results[:-kept]:
            result["response"] = {"output": "[cleared]"}
    assert_noted_then_stopped(answers)
    assert len({answer.session for answer in answers}) == 1
    assert len(provider.calls[4].notes) == (kept > 1)  # for as long as its item is there
