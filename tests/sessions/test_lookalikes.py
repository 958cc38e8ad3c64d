"""Conversations that look alike, with ids that recur, keep their own sessions, loops and notes."""

import itertools

import pytest

from tests.support import (
    CHAT,
    GREP,
    MESSAGES,
    RESPONSES,
    Agent,
    Call,
    Raw,
    Reply,
    busy,
    fresh_result,
    new_id,
)
from tests.support.checks import actions


def grep(call_id):
    return Call(GREP.name, GREP.args, call_id)


def numbered_greps():
    numbers = itertools.count()
    return lambda request: Reply(calls=[grep(f"call_{next(numbers)}")])


def test_a_history_as_long_as_another_is_judged_on_its_own(proxy):
    key = new_id()

    def posted(repeats):
        agent = Agent(proxy, CHAT, session=None, key=key)
        for _ in range(repeats):
            agent.did(GREP)
        return agent.post()

    answers = [posted(2) for _ in range(6)]
    assert set(actions(answers)) == {"allow"}
    assert len({answer.session for answer in answers}) == 6


def test_a_short_id_does_not_lead_into_another_runs_session(proxy, provider):
    provider.always(numbered_greps())
    key = new_id()
    first = Agent(proxy, CHAT, "One task.", session=None, key=key).run(turns=3)
    second, sessions = Agent(proxy, CHAT, "Another.", session=None, key=key), set()
    for number in range(3):
        sessions.add(second.post().session)
        second.did(Call("read", {"path": new_id()}, f"call_{number}"), new_id())
    assert len(sessions) == 1
    assert first[0].session not in sessions


@pytest.mark.parametrize("pattern", ["call_{}", "functions.read_file:{}", "call_{:024}"])
def test_interleaved_runs_with_the_same_ids_stay_apart(proxy, provider, pattern):
    def model(request):
        return Reply(calls=[Call("read", {"path": new_id()}, pattern.format(len(request.items)))])

    provider.always(model)
    key = new_id()
    agents = [Agent(proxy, CHAT, session=None, key=key) for _ in range(3)]
    rounds = [[agent.step(fresh_result).session for agent in agents] for _ in range(3)]
    assert all(len(set(sessions)) == 3 for sessions in rounds)
    assert rounds[1] == rounds[2]


def test_a_note_does_not_reach_a_stranger_who_opens_with_the_same_words(proxy, provider):
    last = {"x-loopguard-caps": "max_turns=1"}
    assert Agent(proxy, MESSAGES, "hi", tools=False, headers=last).post().action == "final_answer"
    stranger = Agent(proxy, MESSAGES, "hi", tools=False)
    stranger.post(path="/v1/messages/count_tokens")
    stranger.history += MESSAGES.assistant("Hello.", [])
    stranger.say("Write a poem.").post()
    assert [request.notes for request in provider.requests[-2:]] == [[], []]


def test_a_sibling_with_the_same_ids_neither_gets_nor_takes_a_note(proxy, provider):
    provider.always(lambda r: Reply(calls=[grep("call_0")]) if r.may_call_tools else Reply("No."))
    looping = Agent(proxy, CHAT, "One task.")
    assert looping.run()[-1].action == "final_answer"
    stopped = provider.last
    Agent(proxy, CHAT, "Another.", session=looping.session).run(turns=2)
    assert provider.last.notes == []
    looping.say("Try something else.").post()
    assert provider.last.extends(stopped)


@pytest.mark.parametrize("api", [CHAT, MESSAGES], ids=repr)
def test_a_note_on_a_short_id_survives_a_changed_opening(proxy, provider, api):
    provider.always(numbered_greps())
    agent = Agent(proxy, api)
    agent.run(until="note")
    [note] = provider.last.notes
    agent.history[0] = api.user("Find the needle. It is now 10:02.")
    agent.post()
    assert provider.last.notes == [note]


def test_the_retry_of_a_chained_call_still_has_a_persons_message(proxy, provider):
    provider.always(busy)
    agent = Agent(proxy, RESPONSES, chained=True)
    agent.step(fresh_result)
    proxy.admin("POST", f"/api/sessions/{agent.session}/steer", json={"text": "Do not deploy."})
    provider.script(Raw(b"{}", 529))
    assert [agent.ask().status for _ in range(2)] == [529, 200]
    [note] = provider.last.notes
    assert "Do not deploy." in note


def test_a_stopped_task_list_does_not_block_other_questions_on_its_key(proxy, provider):
    plan, key = "1. Survey the rival products\n2. Draft the pricing page", new_id()
    provider.always(Reply(plan))

    def ask(prompt):
        return Agent(proxy, CHAT, prompt, session=None, tools=False, key=key).ask()

    prompts = ["Objective: launch.", *(f"Round {n}. Open tasks:\n{plan}" for n in range(8))]
    assert actions(map(ask, prompts))[-1] == "reject"
    provider.always(Reply("Paris."))
    assert actions(map(ask, ["What is the capital of France?", "And of Peru?"])) == ["allow"] * 2
