"""The official SDKs, through the proxy, to a real inference server."""

import pytest

from tests.support import eventually
from tests.support.sdks import Anthropic, OpenAIChat, OpenAIResponses


class ResponsesByEvent(OpenAIResponses):
    """llama.cpp's events lack the indexes that the SDK's accumulator needs, proxy or no proxy."""

    def read_stream(self, options):
        return list(self.client.responses.create(**options, stream=True))[-1].response


pytestmark = [
    pytest.mark.real_model,
    pytest.mark.timeout(600, func_only=True),
    pytest.mark.parametrize("sdk", [OpenAIChat, ResponsesByEvent, Anthropic]),
]

CAP = 4000
TOPICS = ["a fox", "the sea", "a clock", "winter", "a bridge", "bees", "the moon", "a train"]


def counted_since(model_server, start, calls):
    """The server may log a call just after it answers."""
    eventually(lambda: len(model_server.counts()) >= start + calls, "the server's log")
    return [sum(column) for column in zip(*model_server.counts()[start:], strict=True)]


def test_the_meter_agrees_with_the_server(launch, model_server, sdk, stream):
    proxy, start = launch(upstream=model_server.url), len(model_server.counts())
    agent = sdk(f"{proxy.url}/s/real", stream, "Name a colour.", "smol", tools=False, limit=24)
    assert agent.run()
    assert agent.say("Name an animal.").run()
    session = proxy.session("real")
    assert [session["input_tokens"], session["output_tokens"]] == counted_since(
        model_server, start, 2
    )
    assert session["cache_read_tokens"] > 0


def test_a_token_cap_holds_by_the_servers_own_counts(launch, model_server, sdk, stream, figure):
    proxy = launch("--max-tokens", str(CAP), upstream=model_server.url)
    start = len(model_server.counts())
    agent = sdk(f"{proxy.url}/s/real", stream, "Tell a story.", "smol", tools=False, limit=48)
    with pytest.raises(sdk.error, match="--max-tokens"):
        for topic in TOPICS * 4:
            agent.step()
            agent.say(f"Now tell a long story about {topic}.")
    used = sum(counted_since(model_server, start, proxy.session("real")["turns"]))
    figure("share of the cap", used / CAP)
    assert 0 < used <= CAP
