"""The scripted provider is the judge in other tests, so it must really be strict."""

from types import SimpleNamespace

import httpx
import pytest

from tests.support import GREP, MESSAGES, Agent, Reply, Usage, stuck


@pytest.fixture
def direct(provider):
    with httpx.Client(trust_env=False, verify=False) as http:
        yield SimpleNamespace(url=provider.url, http=http)


def test_an_agent_reads_back_what_was_scripted(direct, provider, api, stream):
    provider.script(Reply("Looking.", [GREP, GREP]), Reply("Done."))
    first, second = Agent(direct, api, stream=stream).run()
    assert (first.text, second.text) == ("Looking.", "Done.")
    assert [call.args for call in first.calls] == [GREP.args] * 2
    assert provider.calls[1].extends(provider.calls[0])
    assert not provider.calls[0].extends(provider.calls[1])


def test_text_between_a_call_and_its_result_is_refused(direct, provider, api):
    provider.always(stuck)
    agent = Agent(direct, api)
    agent.step()
    agent.history.insert(-1, api.user("Wait."))
    assert "follow" in agent.ask().error


def test_history_that_changes_before_signed_thinking_is_refused(direct, provider, stream):
    provider.always(Reply(calls=[GREP], thinking="Hm."))
    agent = Agent(direct, MESSAGES, stream=stream)
    assert [answer.status for answer in agent.run(turns=2)] == [200, 200]
    agent.history[0] = MESSAGES.user("Something else.")
    assert "history changed" in agent.ask().error


def test_a_greedy_model_is_billed_for_its_whole_limit(direct, provider, api):
    provider.model.greedy = True
    Agent(direct, api, limit=777).ask()
    assert provider.last.usage.output == 777


def test_a_known_prefix_is_billed_as_a_cache_read(direct, provider, api):
    provider.model.caching = True
    provider.always(stuck)
    Agent(direct, api).run(turns=2)
    first, second = (call.usage for call in provider.calls)
    assert (first.cache_read, second.cache_read) == (0, first.all_input)


def test_the_bill_uses_the_test_prices():
    assert Usage(1000, 500, cache_read=20_000, cache_write=10_000).usd == 0.054
