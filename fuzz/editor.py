"""Any reply can be edited, alike however it is split. With nothing to add it keeps its bytes."""

import re

from fuzz.choices import Choices
from fuzz.replies import framing, reply
from fuzz.samples import EXCHANGES, Exchange
from loopguard.wire.rewriter import PlainRewriter, StreamRewriter

# What we make up for an item or chunk of our own.
_FRESH = re.compile(rb'loopguard\w+|"created(_at)?":("[^"]*"|\d+)')
# Blank lines beyond the one that ends an event mean nothing, and an edit may drop them.
_EVENT_END = re.compile(rb"(?:\r\n|\r(?!\n)|\n){2,}")


def edited(
    exchange: Exchange, pieces: list[bytes], line: str = "", drop: bool = False, hide: bool = False
) -> tuple[bytes, list]:
    """What the agent gets, and the calls that were held."""
    api, frames = exchange.api, framing(exchange)
    editor = StreamRewriter(api, frames, hide, True) if frames else PlainRewriter(api)
    flowed = b"".join(map(editor.feed, pieces))
    calls = editor.calls()
    editor.keep_alive()
    return flowed + editor.finish(line, drop), calls


def steady(result: tuple[bytes, list]) -> tuple[bytes, list]:
    return _EVENT_END.sub(b"\n\n", _FRESH.sub(b"", result[0])), result[1]


def check(data: bytes) -> None:
    choices = Choices(data)
    exchange = choices.pick(EXCHANGES)
    how = "[LoopGuard] Cut short.", bool(choices.below(2)), bool(choices.below(2))
    sent = reply(choices, exchange)
    pieces = choices.split(sent)
    assert edited(exchange, pieces)[0] == sent
    assert steady(edited(exchange, pieces, *how)) == steady(edited(exchange, [sent], *how))
