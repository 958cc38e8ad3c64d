"""--observe reports what it would have done, and changes nothing."""

import pytest

from tests.support import CHAT, Agent, busy, defiant, eventually, fresh_result
from tests.support.checks import dollars


@pytest.fixture
def observer(shared_proxy, provider):
    return shared_proxy("--observe", "--max-usd", "0.50")


def assert_untouched(provider, agent, answers):
    assert [request.raw for request in provider.requests] == agent.sent
    assert [request.sent for request in provider.requests] == [answer.raw for answer in answers]


def report(observer, agent):
    def lines():
        return [line for line in observer.output.splitlines() if agent.session in line]

    return "\n".join(eventually(lines, "a line about the session"))


def test_a_loop_is_reported_and_left_to_run(observer, provider, api, stream):
    provider.always(defiant)
    agent = Agent(observer, api, stream=stream)
    answers = agent.run(turns=12)
    assert len(answers) == 12
    assert_untouched(provider, agent, answers)
    assert "would" in report(observer, agent).lower()


def test_a_cap_is_reported_and_spend_is_still_metered(observer, provider, api):
    provider.model.greedy = True
    provider.always(busy)
    agent = Agent(observer, api, limit=20_000)
    assert_untouched(provider, agent, agent.run(fresh_result, turns=5))
    assert provider.usd > 1.5
    assert observer.session(agent.session)["usd"] == dollars(provider.usd)
    assert "would" in report(observer, agent).lower()


def test_an_unpriced_model_passes(observer):
    assert Agent(observer, CHAT, model="zzyzx-9").ask().text == "Hello there."
