"""What a test tells the scripted provider to say, in no API's words."""

import json
import random
import threading
from collections.abc import Iterable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

MODEL = "test-model"

# Dollars per million tokens. The provider bills by these, and the proxy is configured with them.
PRICES = {
    "input": Decimal(3),
    "output": Decimal(15),
    "cache_read": Decimal("0.30"),
    "cache_write": Decimal("3.75"),
    "cache_write_1h": Decimal(6),
}
# $5 in and $25 out, with the cache prices in proportion.
OPUS_PRICES = {kind: price * 5 / 3 for kind, price in PRICES.items()}


_ids = random.Random()
seed_ids = _ids.seed


def new_id(prefix=""):
    return prefix + _ids.randbytes(12).hex()


@dataclass(frozen=True)
class Usage:
    """Token counts that do not overlap: `input` leaves out all cached tokens."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    reasoning: int = 0  # the one exception: it is part of `output`

    @property
    def all_input(self):
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h

    @property
    def tokens(self):
        return self.all_input + self.output

    @property
    def usd(self):
        return self.usd_at(PRICES)

    def usd_at(self, prices):
        return float(sum(getattr(self, kind) * price for kind, price in prices.items()) / 10**6)


@dataclass(frozen=True)
class Call:
    name: str
    args: dict | str  # text makes it a call of a custom tool (Responses only)
    id: str | None = None  # left out, it is fresh on every use, as with a real model


GREP = Call("bash", {"command": "grep -rn needle ."})


class Gate:
    """Holds a reply back until the test opens it, so that no test depends on timing."""

    def __init__(self):
        self.reached = threading.Event()
        self.opened = Future()

    def wait_until_reached(self):
        assert self.reached.wait(30), "no call reached the gate"

    def open(self):
        with suppress(InvalidStateError):  # it is open already
            self.opened.set_result(None)


@dataclass
class Reply:
    """A model's answer, rendered in whichever API asked for it."""

    text: str = ""
    calls: tuple | list = ()
    thinking: str | None = None  # Messages only; signed over the history before it
    usage: Usage | None = None  # by default, counted from the request
    report_usage: bool = True  # billed either way
    model: str | None = None
    delay: float = 0
    gate: Gate | None = None
    gate_after: int = 0  # chunks sent before the gate; at 0 the headers wait too
    cut_after: int | None = None  # chunks sent before the connection is dropped
    encoding: str | None = None
    tokens: int = 0  # of visible output, reached with filler text; the request's limit may cut it
    reasoning_tokens: int = 0  # hidden output, which comes first and counts against the limit
    status: int = 200  # with another, the call is billed and then a gateway answers with an error
    truncated: bool = False  # it ends at the output limit
    piece_size: int | None = None  # characters in each streamed delta; by default, half the text

    def pieces(self, text):
        """Streams deliver text in pieces, which a reader must join."""
        if self.piece_size:
            return (text[at : at + self.piece_size] for at in range(0, len(text), self.piece_size))
        return (piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece)


@dataclass
class Raw:
    """Exact bytes. `usage` goes on the bill when the request arrives.

    Among the bytes, `chunks` may hold a Gate, seconds to sleep, or a Usage that replaces the bill.
    """

    chunks: bytes | Iterable = b""
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    cut: bool = False
    usage: Usage | None = None


def as_json(data, status=200, usage=None):
    return Raw(json.dumps(data).encode(), status, usage=usage)


def stuck(request):
    """A model that ignores notes, but cannot call a tool when tools are off."""
    return Reply(calls=[GREP]) if request.may_call_tools else Reply("I could not find it.")


def defiant(request):
    """A model that calls its tool even when tools are off."""
    return Reply(calls=[GREP])


def obedient(request):
    return Reply("It is not in this project.") if request.notes else stuck(request)


def busy(request):
    """A healthy model that never finishes: every call is new."""
    if not request.may_call_tools:
        return Reply("Here is what I did.")
    name = "".join(chr(ord("g") + int(digit, 16)) for digit in new_id()[:10])
    return Reply(calls=[Call("bash", {"command": f"cat src/{name}.py"})])
