"""A reply that repeats itself without end is closed, ended validly and charged as written."""

import gzip
import zlib

import pytest

from tests.support import CHAT, MESSAGES, Call, Gate, Raw, Reply
from tests.support.codecs import sse

from .opus import CONFIG, bill, coder, events

ENDLESS = "I will now check the file again to be sure. " * 5_000


@pytest.fixture(autouse=True)
def fast(paced):
    paced.model.tokens_per_second = 20_000


@pytest.mark.parametrize("where", ["text", "arguments"])
def test_a_repeating_reply_is_closed(opus, paced, api, where):
    comes_whole = api.name == "gemini" and where == "arguments"  # in the last event
    if not comes_whole:
        # The charge allows for 500 unseen tokens, so at this rate the close may be 0.5 s late.
        paced.model.tokens_per_second = 1_000
    calls = [Call("bash", {"command": ENDLESS})]
    paced.script(Reply(ENDLESS) if where == "text" else Reply(calls=calls))
    agent = coder(opus, None, api, limit=100_000)
    answer = agent.post()
    charged = opus.settled(agent.session)["usd"]
    if comes_whole:
        return
    assert answer.status == 200 and b"repeated one passage" in answer.content
    assert bill(paced) <= charged < len(ENDLESS) / 4 * 25e-6 / 2
    assert [event["detector"] for event in events(opus, agent.session, "cut")] == ["runaway"]


def test_the_agent_can_go_on_after_repeating_thinking(opus, paced):
    paced.model.tokens_per_second = 8_000  # the cut comes after 0.4 s, and the end after 7
    paced.script(Reply("Done.", thinking=ENDLESS))
    agent = coder(opus, None, MESSAGES, limit=100_000)
    assert "repeated one passage" in agent.ask().text
    assert agent.say("Try again.").ask().text == "Hello there."


def test_observe_only_reports_it(shared_proxy, paced):
    paced.script(Reply(text := ENDLESS[:40_000]))
    proxy = shared_proxy("--observe", config=CONFIG)
    assert (agent := coder(proxy)).ask().text == text
    assert len(events(proxy, agent.session, "observed")) == 1


def test_a_gzip_stream_passes_as_it_came_and_still_ends_validly(opus, paced):
    packer = zlib.compressobj(wbits=31)
    event = sse({"id": "c", "choices": [{"index": 0, "delta": {"content": ENDLESS[:440]}}]})
    chunks = [packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) for _ in range(200)]
    headers = {"content-encoding": "gzip"}
    script = [chunks[0], first_arrived := Gate(), *chunks[1:], Gate()]
    paced.script(Raw(script, content_type="text/event-stream", headers=headers))
    agent = coder(opus, None, CHAT, extra={"stream_options": {"include_usage": True}})
    with agent.open() as response:
        pieces = response.iter_raw()
        raw = next(pieces)
        first_arrived.open()
        raw += b"".join(pieces)
    assert raw.startswith(chunks[0])
    assert b"repeated one passage" in gzip.decompress(raw)
