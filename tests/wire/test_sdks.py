"""The official SDKs accept everything that the proxy passes on, edits or writes itself."""

import pytest

from tests.support import busy, new_id, obedient, stuck
from tests.support.checks import STOP_BY, assert_each_extends_the_last, dollars
from tests.support.sdks import Anthropic, GoogleGenAI, OpenAIChat, OpenAIResponses

pytestmark = pytest.mark.parametrize("sdk", [OpenAIChat, OpenAIResponses, Anthropic, GoogleGenAI])


def test_a_call_works_and_is_metered(proxy, provider, sdk, stream):
    session = new_id()
    assert sdk(f"{proxy.url}/s/{session}", stream).run() == "Hello there."
    assert proxy.session(session)["usd"] == dollars(provider.usd)


def test_a_note_turns_the_agent_round(proxy, provider, sdk, stream):
    provider.always(obedient)
    assert sdk(proxy.url, stream, new_id()).run() == "It is not in this project."


def test_a_final_answer_is_read_and_the_talk_can_go_on(proxy, provider, sdk, stream):
    provider.always(stuck)
    agent = sdk(proxy.url, stream, new_id())
    text = agent.run()
    assert "I could not find it." in text
    assert "LoopGuard" in text
    assert len(provider.calls) <= STOP_BY + 1
    assert agent.say("Look in lib/.").step()[1]
    assert_each_extends_the_last(provider.calls)


def test_a_synthetic_reply_is_read(shared_proxy, provider, sdk, stream):
    provider.always(stuck)
    proxy = shared_proxy(config='[loops]\non_stop = "reply"\n')
    assert "LoopGuard" in sdk(proxy.url, stream, new_id()).run()


def test_a_rejection_raises_with_our_message_and_is_not_retried(
    shared_proxy, provider, sdk, stream, monkeypatch
):
    provider.model.greedy = True
    provider.always(busy)
    agent = sdk(shared_proxy("--max-usd", "0.50").url, stream, new_id(), limit=16_000)
    agent.run()
    paid = provider.usd
    # Every SDK sleeps before a retry.
    naps = []
    monkeypatch.setattr("time.sleep", naps.append)
    with pytest.raises(sdk.error, match="loopguard resume") as raised:
        agent.say("Go on.").step()
    assert (getattr(raised.value, "status_code", None) or raised.value.code) == 402
    assert (naps, provider.usd) == ([], paid)
