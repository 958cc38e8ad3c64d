"""Any reply can be metered, to the same figures however its bytes are split."""

import json

from fuzz.choices import Choices
from fuzz.samples import EXCHANGES, Exchange
from loopguard.wire.body import loads
from loopguard.wire.framing import Framing
from loopguard.wire.meter import Meter, framing_of


def framing(exchange: Exchange) -> Framing | None:
    return framing_of(exchange.api, exchange.content_type, exchange.agent.stream)


def reply(choices: Choices, exchange: Exchange) -> bytes:
    """The exchange's reply, with events changed, dropped and repeated."""
    frames, chunks = framing(exchange), list(exchange.chunks)
    if frames is None:
        return choices.json(json.loads(chunks[0]))
    for _ in range(choices.below(4)):
        at = choices.below(len(chunks))
        event = loads(frames.payload(chunks[at]))
        if isinstance(event, dict) and choices.below(4):
            # Our own framing is given only what it could have decoded.
            event = loads(json.dumps(choices.mutated(event)).encode())
            chunks[at] = chunks[at] if ":headers" in event else frames.frame(event)
        else:
            chunks[at] = choices.pick([b"", *chunks])
    data = b"".join(chunks)
    if frames.content_type == "text/event-stream":
        data = data.replace(b"\n", choices.pick([b"\n", b"\r\n", b"\r"]))
    return choices.damaged(data) if frames.delimited else data


def output(exchange: Exchange, pieces: list[bytes]) -> list:
    meter, found = Meter(exchange.api, framing(exchange), tracks_output=True, decodes_all=True), []
    for piece in pieces:
        meter.feed(piece)
        found += meter.take_output()
    return found


def metered(exchange: Exchange, pieces: list[bytes], wants_text: bool = False) -> tuple:
    meter = Meter(exchange.api, framing(exchange), wants_text=wants_text)
    for piece in pieces:
        meter.feed(piece)
    read = meter.close()
    return read.usage, read.extra, read.final, read.model, meter.size, wants_text and read.text


def check(data: bytes) -> None:
    choices = Choices(data)
    exchange, wants_text = choices.pick(EXCHANGES), bool(choices.below(2))
    sent = reply(choices, exchange)
    whole = metered(exchange, [sent], wants_text)
    assert metered(exchange, choices.split(sent), wants_text) == whole
    output(exchange, choices.split(sent))
    if frames := framing(exchange):
        # After a damaged binary frame nothing can be found again, so there splits may differ.
        broken = choices.damaged(sent)
        assert b"".join(frames.split(broken)) == broken
        metered(exchange, choices.split(broken))
