"""Held, approved and denied calls as the official SDKs see them."""

import time

import pytest

from loopguard.guard.approvals import KEEP_ALIVE_SECONDS
from tests.support import Reply, new_id
from tests.support.sdks import Anthropic, GoogleGenAI, OpenAIChat, OpenAIResponses

from .desk import REMOVE, bash, control, decide, held

SDKS = [OpenAIChat, OpenAIResponses, Anthropic, GoogleGenAI]


@pytest.fixture(params=SDKS)
def sdk(request):
    return request.param


def connect(sdk, proxy, stream):
    session = new_id("sdk-")
    return sdk(f"{proxy.url}/s/{session}", stream), session


def test_approved_parallel_calls_all_arrive(proxy, provider, sdk, stream, later):
    provider.script(Reply("Cleaning.", [bash("ls"), REMOVE]), Reply("Done."))
    agent, session = connect(sdk, proxy, stream)
    step = later(agent.step)
    approval = decide(proxy, session, "approve")
    assert step.result() == ("Cleaning.", True)
    assert len(approval["calls"]) == 2
    assert agent.step() == ("Done.", False)
    assert b"rm -rf build" in provider.last.raw


@pytest.mark.parametrize("text", ["", "I will clean up."], ids=["bare", "with-text"])
def test_a_denial_ends_the_turn_and_the_talk_can_go_on(proxy, provider, sdk, stream, later, text):
    provider.script(Reply(text, [bash("ls"), REMOVE]), Reply("Understood."))
    agent, session = connect(sdk, proxy, stream)
    step = later(agent.step)
    decide(proxy, session, "deny", reason="Keep the build.")
    said, called = step.result()
    assert not called
    assert said.startswith(text)
    assert said.endswith("denied, and none was run. Reason: Keep the build.")
    assert agent.say("Go on.").step() == ("Understood.", False)
    assert b"Keep the build." in provider.last.raw
    assert b"rm -rf" not in provider.last.raw


def test_every_sdk_takes_keep_alives(proxy, provider, later):
    # All at once, so that the wait for a keep-alive is paid only once.
    waiting = []
    for sdk in SDKS:
        for text, action in (("", "approve"), ("Cleaning.", "deny")):
            provider.script(Reply(text, [REMOVE]))
            agent, session = connect(sdk, proxy, stream=True)
            step = later(chat_step, agent) if sdk is GoogleGenAI else later(agent.step)
            waiting.append((step, session, action))
            held(proxy, session)
    time.sleep(KEEP_ALIVE_SECONDS + 0.5)
    for _, session, action in waiting:
        decide(proxy, session, action)
    for step, _, action in waiting:
        assert step.result()[1] == (action == "approve")
    assert len(provider.calls) == len(waiting)


def test_every_sdk_sits_out_a_pause_that_outlasts_silence(hasty, provider, later):
    provider.always(Reply("Going on.", [bash("ls")]))
    waiting = []
    for sdk in SDKS:
        for action in ("resume", "stop"):
            agent, session = connect(sdk, hasty, stream=True)
            agent.step()
            control(hasty, session, "pause")
            waiting.append((later(agent.step), session, action))
    time.sleep(3)  # by when the proxy has sent headers, and a sign of life
    for _, session, action in waiting:
        control(hasty, session, action)
    for step, _, action in waiting:
        if action == "resume":
            assert step.result() == ("Going on.", True)
        elif error := step.exception():  # a slow proxy could still refuse with a status
            assert "A person stopped" in str(error)
        else:
            assert "A person stopped" in step.result()[0]


def chat_step(agent):
    """Google's chats drop a turn from their history if one chunk displeases them."""
    tools = [{"function_declarations": [{"name": "bash"}]}]
    chat = agent.client.chats.create(model=agent.model, config={"tools": tools})
    chunks = list(chat.send_message_stream("Clean up."))
    assert len(chat.get_history(curated=True)) > 1, "the SDK threw the turn away"
    return "", any(chunk.function_calls for chunk in chunks)


def test_a_steer_reaches_the_model_once_and_stays(proxy, provider, sdk, stream):
    provider.script(Reply(calls=[bash("ls")]), Reply(calls=[bash("pwd")]), Reply("Done."))
    agent, session = connect(sdk, proxy, stream)
    agent.step()
    control(proxy, session, "steer", text="Look in vendor/ ✓")
    assert agent.run() == "Done."
    _, steered, after = provider.calls
    [note] = steered.notes
    assert note.endswith("Look in vendor/ ✓")
    assert after.notes == [note]
