"""Which session a call belongs to."""

import json

import pytest

from tests.support import CHAT, MESSAGES, RESPONSES, Agent, Call, busy, fresh_result, new_id
from tests.support.clients import CLIENTS, claude_code, opencode


@pytest.fixture(autouse=True)
def healthy_model(provider):
    provider.always(busy)


def anonymous(proxy, api, **options):
    """An agent that names no session, with a prompt and key that no other test uses."""
    return Agent(proxy, api, f"Task {new_id()}", **{"session": None, "key": new_id(), **options})


def sessions_of(answers):
    return {answer.session for answer in answers}


def test_the_url_beats_our_header_which_beats_the_clients_id(proxy):
    in_url, in_header = new_id(), new_id()
    agent = claude_code(proxy, new_id())
    assert agent.fork(session=in_header, prefix=f"/s/{in_url}").ask().session == in_url
    assert agent.fork(session=in_header).ask().session == in_header


@pytest.mark.parametrize("name", ["q", "Az09._:-", "n" * 128], ids=["short", "mixed", "long"])
def test_a_valid_name_works_in_both_places(proxy, name):
    assert Agent(proxy, CHAT, session=name).ask().session == name
    assert Agent(proxy, CHAT, session=None, prefix=f"/s/{name}").ask().session == name
    assert proxy.session(name)["turns"] == 2


@pytest.mark.parametrize(
    "name", ["n" * 129, "a b", "a%2Fb", "a@b"], ids=["long", "space", "slash", "at"]
)
def test_an_invalid_name_is_refused_in_both_places(proxy, provider, api, name):
    for agent in Agent(proxy, api, session=name), Agent(proxy, api, prefix=f"/s/{name}"):
        answer = agent.ask()
        assert answer.status == 400
        assert "session" in answer.error
    assert not provider.requests


@pytest.mark.parametrize("client", CLIENTS)
def test_a_clients_own_id_joins_its_threads_and_parts_its_runs(proxy, client):
    run = new_id()
    answers = [
        client(proxy, run).ask(),
        client(proxy, run, prompt="After compaction.").ask(),
        client(proxy, run, subagent=new_id(), prompt="A subtask.").ask(),
        client(proxy, run, prompt="Write a title.", tools=False).ask(),
    ]
    [session] = sessions_of(answers)
    assert proxy.session(session)["turns"] == 4
    assert client(proxy, new_id()).ask().session != session


def test_claude_codes_id_is_found_in_the_body_too(proxy):
    extra = {"metadata": {"user_id": json.dumps({"device_id": "d", "session_id": new_id()})}}
    assert len(sessions_of(anonymous(proxy, MESSAGES, extra=extra).ask() for _ in range(2))) == 1


def test_a_nested_opencode_subagent_belongs_to_the_root_session(proxy):
    root, child = new_id(), new_id()
    agents = opencode(proxy, root), opencode(proxy, root, child), opencode(proxy, child, new_id())
    assert len(sessions_of(agent.ask() for agent in agents)) == 1


def test_an_unnamed_conversation_is_one_session(proxy, api, stream):
    agent = anonymous(proxy, api, stream=stream)
    [session] = sessions_of(agent.run(fresh_result, turns=4))
    assert agent.say("Now the tests.").ask().session == session
    assert proxy.session(session)["turns"] == 5


def test_a_fresh_run_of_the_same_prompt_is_a_new_session(proxy, api):
    first = anonymous(proxy, api)
    second = first.fork()
    [one], [other] = (sessions_of(a.run(fresh_result, turns=3)) for a in (first, second))
    assert one != other


@pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES], ids=repr)  # Gemini has no call ids
def test_interleaved_runs_of_one_prompt_stay_apart(proxy, api, stream):
    first = anonymous(proxy, api, stream=stream)
    second = first.fork()
    rounds = [
        (first.step(fresh_result).session, second.step(fresh_result).session) for _ in range(4)
    ]
    [(one, other)] = set(rounds)
    assert one != other


def test_a_fork_stays_in_its_session(proxy, api):
    agent = anonymous(proxy, api)
    [session] = sessions_of(agent.run(fresh_result, turns=2))
    fork = agent.fork().say("Try it another way.")
    assert sessions_of(agent.run(fresh_result, 2) + fork.run(fresh_result, 2)) == {session}


@pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES], ids=repr)
def test_a_trimmed_history_is_linked_by_its_call_ids(proxy, api):
    agent = anonymous(proxy, api)
    answers = []
    for _ in range(6):
        answers.append(agent.step(fresh_result))
        agent.history[1:] = agent.history[1:][-2:]
    assert len(sessions_of(answers)) == 1


def test_previous_response_id_links_a_session(proxy, stream):
    agent = anonymous(proxy, RESPONSES, stream=stream, chained=True)
    answers = agent.run(fresh_result, turns=4)
    assert [answer.status for answer in answers] == [200] * 4
    assert len(sessions_of(answers)) == 1


def test_a_conversation_first_seen_midway_becomes_one_session(proxy, api):
    agent = anonymous(proxy, api).did(Call("bash", {"command": "ls"}), "app.py")
    assert len(sessions_of(agent.run(fresh_result, turns=3))) == 1


def test_unlinked_calls_without_tools_share_a_session_per_credential(proxy, api):
    key = new_id()
    [session] = sessions_of(anonymous(proxy, api, tools=False, key=key).ask() for _ in range(3))
    assert anonymous(proxy, api, tools=False).ask().session != session
