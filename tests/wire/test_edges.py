"""The edges of the parsers: sizes at which they change method, and what fuzzing found."""

import gzip
import json
import random
import tracemalloc

import pytest
import zstandard

from fuzz import editor as editor_harness
from fuzz.replies import framing, metered
from fuzz.samples import EXCHANGES, USAGE
from loopguard.wire import body, compression
from loopguard.wire.apis.openai_chat import CHAT
from loopguard.wire.body import BadRequest, Body
from loopguard.wire.meter import Meter
from loopguard.wire.parser import RequestParser
from loopguard.wire.rewriter import StreamRewriter

ESCAPES = ["\\ud83d", "\\uDE00", "\\udc00", "\\\\", '\\"', "ud83d", "a", ",", "[", "\\u0041"]


@pytest.mark.parametrize("stride", [19, 20, 23, 64])
def test_escapes_are_read_alike_wherever_a_stretch_ends(monkeypatch, stride):
    monkeypatch.setattr(body, "_STRIDE", stride)
    monkeypatch.setattr(body, "MAX_VALUES", 5)
    chance = random.Random(stride)
    for _ in range(300):
        text = "".join(chance.choices(ESCAPES, k=30)).encode()
        data = b'{"a":["%b",0,0]}' % text
        parsed = Body.parse(data)
        assert parsed.encode() == data
        lone = range(0xD800, 0xE000)
        hidden = (f"\ufdd0{ord(c):x}" if ord(c) in lone else c for c in json.loads(data)["a"][0])
        assert parsed.get("a")[0].lower() == "".join(hidden).lower()
        with pytest.raises(body.TooMany):
            Body.parse(b'{"a":["%b",0,0,0]}' % text)


def test_gzip_may_have_many_members_but_not_without_end():
    assert compression.decode_request(gzip.compress(b"ab") * 5_000, "gzip") == b"ab" * 5_000
    with pytest.raises(BadRequest, match="too many parts"):
        compression.decode_request(gzip.compress(b"") * 150_000, "gzip")


@pytest.mark.parametrize(
    "exchange",
    [e for e in EXCHANGES[1::3] if not framing(e) or framing(e).delimited],
    ids=lambda e: f"{e.agent.api}-{e.agent.stream}",
)
def test_a_reply_too_large_to_keep_is_still_metered(exchange):
    data = b"".join(exchange.chunks).replace(b"look.", b"a" * 1_200_000)
    assert len(data) > 2**20
    pieces = [data[at : at + 50_021] for at in range(0, len(data), 50_021)]
    usage, _, final, *_ = metered(exchange, pieces)
    assert (usage.input, usage.output, final) == (USAGE.input, USAGE.output, True)


def test_a_huge_event_is_not_kept_to_be_metered_or_to_hide_the_usage():
    meter, editor = Meter(CHAT, CHAT.framing), StreamRewriter(CHAT, CHAT.framing, True, None)
    usage = b'\ndata: {"usage": {"prompt_tokens": 7, "completion_tokens": 5}}\n\n'
    pieces, passed = [b'data: {"a": "', *[b"a" * 2**17] * 160, b'"}\n', usage], 0
    tracemalloc.start()
    try:
        for piece in pieces:
            meter.feed(piece)
            passed += len(editor.feed(piece))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**22 and meter.close().usage.output == 5
    assert passed == sum(map(len, pieces[:-1])) + 1


def test_a_chunk_that_expands_hugely_is_metered_in_steps():
    reply = b'{"a": "%b", "usage": {"prompt_tokens": 7}}' % (b"a" * 2**23)
    meter = Meter(CHAT, None, "zstd")
    assert len(list(meter.feed_in_steps(zstandard.compress(reply)))) == 8
    assert meter.close().usage.input == 7


def test_conversations_in_use_are_never_decoded_again(monkeypatch):
    """Together they hold three times as many items as a generation of the memo."""
    bodies = [
        json.dumps(
            {"messages": [{"role": "user", "content": f"{agent} {n}"} for n in range(1000)]}
        ).encode()
        for agent in range(75)
    ]
    reader = RequestParser()
    for count in range(1, len(bodies) + 1, 12):
        for data in bodies[: count + 2]:
            reader.read(CHAT, "", data)
    monkeypatch.setattr(CHAT, "entry", lambda item: pytest.fail(f"{item} was decoded again"))
    assert [len(reader.read(CHAT, "", data).digests) for data in bodies] == [1000] * 75


def test_a_split_among_surplus_blank_lines_changes_no_event():
    editor_harness.check(b"!reesponse.outpextdone")


def test_huge_arguments_are_told_apart_without_being_decoded():
    def step(last):
        call = {"id": "a", "function": {"name": "f", "arguments": f"[{'[],' * 2**20}{last}]"}}
        data = json.dumps({"messages": [{"role": "assistant", "tool_calls": [call]}]}).encode()
        return RequestParser().read(CHAT, "", data).thread_items()[0].actions[0]

    assert step(1) == step(1) != step(2)
    assert body.loads(step(1).arguments.encode()) is None


def test_a_compressed_stream_is_not_kept_until_its_output_is_taken():
    text = b'data: {"choices":[{"delta":{"content":"Hi"}}]}\n\n'
    packed = gzip.compress(text + (b": " + b"x" * 2**16 + b"\n\n") * 400 + text, 1)
    meter = Meter(CHAT, CHAT.framing, "gzip", tracks_output=True)
    tracemalloc.start()
    meter.feed(packed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert meter.take_output() == [("text", b"Hi")] * 2
    assert peak < 12 * 2**20
