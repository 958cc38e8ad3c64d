"""Any stream can be ended after any byte, in whole frames, and alike however it was split."""

import json

from fuzz.choices import Choices
from fuzz.editor import steady
from fuzz.replies import reply
from fuzz.samples import EXCHANGES
from loopguard.wire.apis.base import Api
from loopguard.wire.framing import JSON_ARRAY, Framing
from loopguard.wire.rewriter import StreamRewriter

STREAMS = [exchange for exchange in EXCHANGES if exchange.agent.stream]
LINE = "[LoopGuard] Cut short."


def _ended(api: Api, framing: Framing, pieces: list[bytes], hold: bool) -> tuple[bytes, bytes]:
    rewriter = StreamRewriter(api, framing, hold=hold)
    return b"".join(map(rewriter.feed, pieces)), rewriter.end_early(LINE)


def check(data: bytes) -> None:
    choices = Choices(data)
    exchange, hold = choices.pick(STREAMS), bool(choices.below(2))
    api, framing, sent = exchange.api, exchange.api.framing, reply(choices, exchange)
    if api.streams_arrays and choices.below(2):
        events = [framing.event(frame) for frame in exchange.chunks]
        framing, sent = JSON_ARRAY, choices.json(events)
    sent = sent[: choices.below(len(sent) + 1)]
    passed, ending = _ended(api, framing, [sent], hold)
    assert sent.startswith(passed) and framing.whole(ending) == len(ending)
    for payload in map(framing.payload, framing.split(ending)):
        assert payload in (b"[DONE]", b"]") or isinstance(json.loads(payload), dict)
    _, after_pieces = _ended(api, framing, choices.split(sent), hold)
    if framing.delimited:  # a binary frame's length and checksum cover our fresh ids
        assert steady((after_pieces, [])) == steady((ending, []))
