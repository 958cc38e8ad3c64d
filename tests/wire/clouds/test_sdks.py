"""The official SDKs accept what LoopGuard writes on each cloud."""

import pytest
from botocore.exceptions import EventStreamError

from tests.support import MODEL, Call, Gate, Raw, Reply, new_id, stuck
from tests.support.apis import BEDROCK_CLAUDE, CONVERSE
from tests.support.apis.eventstream import CONTENT_TYPE, frame
from tests.support.checks import dollars
from tests.wire.clouds import sdks
from tests.wire.clouds.setting import approve

SDKS = (
    sdks.Boto3Converse,
    sdks.AnthropicBedrock,
    sdks.AnthropicVertex,
    sdks.GoogleVertex,
    sdks.AzureOpenAI,
)


@pytest.fixture(params=SDKS)
def sdk(request):
    return request.param


@pytest.fixture
def session():
    return new_id("sdk-")


def test_a_stuck_agent_ends_with_our_line(proxy, provider, sdk, stream, session):
    provider.always(stuck)
    agent = sdk(f"{proxy.url}/s/{session}/{sdk.upstream}", stream)
    assert "[LoopGuard] This work was cut short" in agent.run()
    assert provider.last.notes and len(provider.calls) <= 6
    assert proxy.settled(session)["usd"] == dollars(provider.usd)


def test_a_denial_is_read_as_text(proxy, provider, sdk, session):
    provider.script(Reply("Cleaning up.", [Call("bash", {"command": "rm -rf /data"})]))
    text, called = sdk(f"{proxy.url}/s/{session}/{sdk.upstream}", stream=True).step()
    assert not called and text.startswith("Cleaning up.\n\n[LoopGuard]")


def test_a_rejection_explains_itself(proxy, provider, sdk, stream, session):
    proxy.http.put(f"{proxy.url}/s/{session}/loopguard", json={"max_usd": "0.0001"})
    with pytest.raises(sdk.error, match=f"loopguard resume {session}"):
        sdk(f"{proxy.url}/s/{session}/{sdk.upstream}", stream).step()
    assert not provider.calls


def test_boto3_gets_each_event_as_it_is_sent(proxy, provider):
    gate = Gate()
    provider.script(Reply("One half, other half", gate=gate, gate_after=3))
    body = BEDROCK_CLAUDE.request(MODEL, "Be brief.", [BEDROCK_CLAUDE.user("Hi")], False, 50, True)
    events = sdks.invoke_stream(sdks.bedrock_client(f"{proxy.url}/signed"), MODEL, body)
    assert [next(events) for _ in range(3)][-1]["delta"]["text"] == "One half, "
    gate.open()
    assert list(events)[-1]["type"] == "message_stop"


def test_boto3_skips_our_sign_of_life_while_a_call_waits(proxy, provider, session):
    provider.script(Reply("Pushing.", [Call("bash", {"command": "git push"})]))
    client = sdks.bedrock_client(f"{proxy.url}/s/{session}/signed")
    body = CONVERSE.request(MODEL, "Be brief.", [CONVERSE.user("Ship it.")], True, 50, True)
    events = client.converse_stream(modelId=MODEL, **body)["stream"]
    raw = events._raw_stream
    chunks = raw.stream

    def approving():
        for chunk in chunks():
            if b"keepAlive" in chunk and not seen:
                seen.append(approve(proxy, session))
            yield chunk

    seen, raw.stream = [], approving
    names = [name for event in events for name in event]
    assert seen and "keepAlive" not in names
    assert names[-5:-2] == ["contentBlockDelta", "contentBlockDelta", "contentBlockStop"]


def test_an_exception_in_a_held_ending_reaches_boto3(proxy, provider):
    at = {"contentBlockIndex": 0}
    start = {"toolUse": {"toolUseId": "a", "name": "bash"}}
    chunks = [
        frame("messageStart", {"role": "assistant"}),
        frame("contentBlockStart", {**at, "start": start}),
        frame("contentBlockDelta", {**at, "delta": {"toolUse": {"input": '{"c": "rm -rf'}}}),
        frame("throttlingException", {"message": "Slow down."}, "exception"),
    ]
    provider.script(Raw(chunks, content_type=CONTENT_TYPE))
    with pytest.raises(EventStreamError, match=r"throttlingException.*Slow down"):
        sdks.Boto3Converse(f"{proxy.url}/signed", stream=True).step()
