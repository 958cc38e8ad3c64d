"""With `[loops] judge = true`, a model is asked about stalls that are in doubt."""

import json

import pytest

from tests.support import CHAT, MODEL, Agent, Call, Gate, Raw, Reply, busy, eventually, fresh_result

CONFIG = f'[loops]\njudge = true\n[judge]\nmodel = "{MODEL}"\n'
REMARK = "It pages past the end of the list."


def is_question(request):
    return b"Is the agent stuck?" in request.raw


def pager(judge):
    """A model that asks for page after page of nothing, and a judge who answers as given."""

    def answer(request):
        if is_question(request):
            return judge
        page = Call("list", {"page": len(request.items), "token": "sk-ant-api03-" + "x1Y" * 20})
        return Reply(calls=[page]) if request.may_call_tools else Reply("I found nothing.")

    return answer


def verdict(word):
    return Reply(json.dumps({"verdict": word, "reason": REMARK}))


def run(proxy, provider, turns=60):
    """Step until the stop, and let the judge's answer arrive after the first note."""
    agent = Agent(proxy, CHAT)
    answers = agent.run("[]", turns, until="note")
    if proxy.config:
        eventually(lambda: any(map(is_question, provider.calls)), "the question")
        proxy.settled(agent.session)
    return agent, answers + agent.run("[]", turns)


@pytest.fixture
def by_the_rules(shared_proxy, provider):
    """How many calls the rules alone allow."""
    provider.always(pager(verdict("yes")))
    calls = len(run(shared_proxy(), provider)[1])
    assert not any(map(is_question, provider.calls))
    provider.reset()
    return calls


def test_a_yes_brings_the_stop_forward_and_joins_the_note(shared_proxy, provider, by_the_rules):
    provider.always(pager(verdict("yes")))
    proxy = shared_proxy(config=CONFIG)
    agent, answers = run(proxy, provider)
    assert answers[-1].action == "final_answer" and len(answers) < by_the_rules
    assert any(REMARK in note for note in provider.last.notes)
    [question] = filter(is_question, provider.calls)
    assert b"RESULT: []" in question.raw and b"x1Yx1Y" not in question.raw
    assert proxy.settled(agent.session)["usd"] == pytest.approx(provider.usd)


def test_a_no_puts_the_stop_off(shared_proxy, provider, by_the_rules):
    provider.always(pager(verdict("no")))
    _, answers = run(shared_proxy(config=CONFIG), provider, turns=by_the_rules)
    assert len(answers) > by_the_rules


@pytest.mark.parametrize(
    "judge", [Reply("Hard to say."), Raw(b"{}", 500)], ids=["unclear", "error"]
)
def test_without_an_answer_the_rules_decide(shared_proxy, provider, by_the_rules, judge):
    provider.always(pager(judge))
    assert len(run(shared_proxy(config=CONFIG), provider)[1]) == by_the_rules
    assert len(list(filter(is_question, provider.calls))) <= 5


def test_no_call_waits_for_the_judge(shared_proxy, provider, by_the_rules):
    provider.always(pager(Reply("yes", gate=(gate := Gate()))))
    assert len(Agent(shared_proxy(config=CONFIG), CHAT).run("[]", 60)) == by_the_rules
    gate.wait_until_reached()
    gate.open()


def test_healthy_work_is_never_put_to_the_judge(shared_proxy, provider):
    provider.always(busy)
    Agent(shared_proxy(config=CONFIG), CHAT).run(fresh_result, turns=15)
    assert len(provider.calls) == 15
