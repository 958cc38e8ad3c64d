"""What a test tells the scripted provider to say, in no API's words."""

import random
import threading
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

    @property
    def all_input(self):
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h

    @property
    def tokens(self):
        return self.all_input + self.output

    @property
    def usd(self):
        return float(sum(getattr(self, kind) * price for kind, price in PRICES.items()) / 10**6)


@dataclass(frozen=True)
class Call:
    name: str
    args: dict
    id: str | None = None  # left out, it is fresh on every use, as with a real model


GREP = Call("bash", {"command": "grep -rn needle ."})


class Gate:
    """Holds a reply back until the test opens it, so that no test depends on timing."""

    def __init__(self):
        self.reached = threading.Event()
        self.opened = threading.Event()

    def wait_until_reached(self):
        assert self.reached.wait(30), "no call reached the gate"

    def open(self):
        self.opened.set()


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


@dataclass
class Raw:
    """Exact bytes. `chunks` may hold gates; `usage` is what goes on the bill."""

    chunks: bytes | list = b""
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    cut: bool = False
    usage: Usage | None = None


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
