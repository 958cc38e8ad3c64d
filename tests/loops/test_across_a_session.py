"""Loops that no single request's history shows, behind the running proxy."""

import json
from itertools import count

import pytest

from tests.loops.threads import NAMES
from tests.support import CHAT, GREP, MESSAGES, Agent, Call, Reply, new_id

GOAL = "Carry on toward the goal. " * 8 + "Tokens used: {}. Seconds: {}. " + "Be brief. " * 20
CLICK = json.dumps({"memory": "Submitting the form", "action": [{"click": {"index": 7}}]})


def actions(answers):
    return [answer.action for answer in answers]


def page_prompt(step, page):
    past = "".join(f"Step {n}: click 7\n" for n in range(1, step))
    return f"Past actions:\n{past}\nPage:\n[7]<button>Send</button> {page}\nStep {step} of 100"


def test_a_repeat_is_seen_though_older_results_are_replaced_by_stubs(proxy, provider, api):
    provider.always(lambda request: Reply(calls=[GREP] if request.may_call_tools else [], text="."))
    agent, answers, result = Agent(proxy, api), [], "a long line of output\n" * 100
    while len(answers) < 20 and (not answers or answers[-1].calls):
        *older, newest = json.dumps(agent.history).split(json.dumps(result))
        stubs = (f'{part}"[trimmed {len(answers)}.{n}]"' for n, part in enumerate(older[:-1]))
        kept = [older[-1], json.dumps(result)] if older else []
        agent.history = json.loads("".join([*stubs, *kept, newest]))
        answers.append(agent.step(result))
    assert actions(answers) == ["allow"] * 3 + ["note", "allow", "allow", "final_answer"]


@pytest.mark.parametrize("tools", [False, True])
@pytest.mark.parametrize("changes", [False, True])
def test_an_agent_that_rebuilds_its_message_is_judged_by_its_page(proxy, provider, tools, changes):
    provider.always(Reply(calls=[Call("click", {"index": 7})]) if tools else Reply(CLICK))
    session, answers = new_id("run-"), []
    for step in range(1, 16):
        prompt = page_prompt(step, f"Item {step}" if changes else "Form")
        answers.append(Agent(proxy, CHAT, prompt, session=session, tools=tools).ask())
    if changes:
        assert set(actions(answers)) == {"allow"}
    else:
        assert "note" in actions(answers)
        assert answers[-1].reason == "loop"
        assert len(provider.calls) <= 12


def test_files_that_are_read_again_after_every_compaction_are_a_loop(proxy, provider):
    agent, answers = Agent(proxy, CHAT), []
    for number in range(10):
        for name in NAMES[:5]:
            command = f"sed -n '1,{200 + number}p' {name}.py"
            provider.always(Reply(calls=[Call("bash", {"command": command})]))
            answers.append(agent.step(f"class {name}: pass"))
        if "final_answer" in actions(answers):
            break
        agent.history = [CHAT.user(f"Summary of the work so far: {NAMES[number]} and more.")]
    assert "final_answer" in actions(answers)


def test_a_stop_holds_for_a_client_that_rearranges_its_history(proxy, provider):
    provider.always(Reply("a.py\n```\n<<<<<<< SEARCH\nx\n=======\ny\n>>>>>>> REPLACE\n```"))
    agent, done, answers = Agent(proxy, CHAT, tools=False), [], []
    files = [CHAT.user("I have *added these files to the chat*"), *CHAT.assistant("Ok.", [])]
    latest = CHAT.user("Mend it.")
    for _ in range(9):
        agent.history = [*done, *files, latest]
        answers.append(answer := agent.ask())
        if answer.status == 200:
            done, latest = [*done, latest, *answer.items], CHAT.user("The block did not match.")
    assert actions(answers)[5:] == ["final_answer", "reject", "reject", "reject"]


def test_a_goal_that_is_fed_back_after_each_blocked_turn_is_stopped(proxy, provider):
    agent, turn = Agent(proxy, CHAT, GOAL.format(0, 0)), count(1)
    for number in range(1, 21):
        provider.always(Reply(calls=[Call("bash", {"command": "git push"})]))
        agent.step("remote: permission denied")
        provider.always(Reply(f"I am blocked, says {NAMES[next(turn)]}."))
        last = agent.ask()
        agent.say(GOAL.format(913 * number, 7 * number))
    assert last.reason == "loop"
    assert len(provider.calls) <= 24


def test_an_agents_own_answer_to_a_stop_does_not_lift_it(proxy, provider):
    provider.always(Reply("Thought: look\n<code>\nprint(look())\n</code>"))
    agent = Agent(proxy, CHAT, tools=False)
    for _ in range(6):
        agent.ask()
        agent.say("Observation:\nshut")
    assert agent.ask().action == "final_answer"
    assert agent.say("SyntaxError on line 2. Try again.").ask().action == "reject"


def test_a_heartbeat_is_never_stopped(shared_proxy, provider):
    # Every pause counts as long here, which stands in for half an hour between beats.
    agent = Agent(shared_proxy(config="[loops]\nslow_step = 0.000001"), CHAT, "Anything to do?")
    answers = []
    for _ in range(22):
        provider.script(Reply(calls=[Call("read", {"path": "todo.md"})]), Reply("All is well."))
        answers += agent.run("No tasks")
        agent.say("Anything to do?")
    assert actions(answers) == ["allow"] * 44


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("history", ["none", "tools", "steps"])
def test_retries_after_empty_replies_are_stopped(proxy, provider, history, stream):
    provider.always(Reply(""))
    agent = Agent(proxy, MESSAGES, tools=history != "none", stream=stream)
    if history == "steps":
        agent.did(GREP)
    answers = [agent.post() for _ in range(14)]
    assert answers[-1].reason == "loop"
    assert len(provider.calls) == 9


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("tools", [False, True])
def test_one_prompt_can_be_sampled_many_times(proxy, provider, tools, stream):
    provider.always(Reply("Yes"))
    agent = Agent(proxy, CHAT, tools=tools, stream=stream)
    assert actions([agent.post() for _ in range(14)]) == ["allow"] * 14


def hand_over(proxy, provider, rounds, result):
    """A planner and a coder, each of which starts afresh, looks, and passes the work on."""
    session, answers = new_id("run-"), []
    for number in range(rounds):
        for role in ("planner", "coder"):
            provider.always(Reply(calls=[Call("read", {"path": f"{role}.md"})]))
            prompt = f"Round {number}. Fix the login bug."
            agent = Agent(proxy, CHAT, prompt, session=session, system=f"You are the {role}.")
            answers.append(agent.step(result(number)))
            if answers[-1].reason != "loop":
                provider.always(Reply("This is one for my colleague."))
                answers.append(agent.ask())
    return answers


def test_threads_that_hand_each_other_the_same_work_are_stopped(proxy, provider):
    answers = hand_over(proxy, provider, 12, lambda _: "Open: the login bug")
    assert "note" in actions(answers)
    assert (answers[-1].action, answers[-1].reason) == ("reject", "loop")


def test_threads_that_take_turns_and_get_somewhere_are_left_alone(proxy, provider):
    answers = hand_over(proxy, provider, 10, lambda number: f"Open: {NAMES[number]}")
    assert set(actions(answers)) == {"allow"}


@pytest.mark.parametrize("handed", [False, True])
def test_calls_without_history_that_answer_each_other_are_stopped(proxy, provider, handed):
    said = ["Please review the patch once more.", "Please revise the patch once more."]
    session, answers = new_id("run-"), []
    for number in range(20):
        provider.always(Reply(said[number % 2]))
        prompt = said[1 - number % 2] if handed else f"Variant {'AB'[number % 2]}"
        answers.append(Agent(proxy, CHAT, prompt, session=session, tools=False).ask())
    assert (answers[-1].reason == "loop") == handed
