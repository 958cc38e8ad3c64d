"""What a call cost, from what was seen of its reply."""

import time

from msgspec.structs import replace

from loopguard.spend.bound import CostBound
from loopguard.spend.prices import PriceCatalog
from loopguard.store.records import Call
from loopguard.text import clean
from loopguard.wire.response import ResponseSummary, Usage

# An estimate for a broken stream allows for thinking that the stream did not show, and for
# the time that the provider takes to notice that nobody is listening.
_TOKENS_PER_SECOND = 300
_UNSEEN_TOKENS = 4_096
_UNSEEN_TOKENS_UNDER_CAP = 16_000
_BYTES_PER_STREAMED_TOKEN = 16


def reported(
    held: Call, reading: ResponseSummary, prices: PriceCatalog, provider: str, asked: str
) -> Call:
    assert reading.usage is not None
    bill = prices.bill(provider, asked, reading, held.started_at)
    usages = (reading.usage, *reading.extra)
    return replace(
        held,
        state="settled",
        ended_at=time.time(),
        model=clean(reading.model) or held.model,
        usd=bill.usd,
        input_tokens=sum(usage.input for usage in usages),
        cache_read_tokens=sum(usage.cache_read for usage in usages),
        cache_write_tokens=sum(usage.cache_write for usage in usages),
        output_tokens=sum(usage.output for usage in usages),
        estimated=int(bill.estimated),
        unpriced=int(bill.unpriced),
    )


def void(held: Call) -> Call:
    return replace(
        held, state="void", ended_at=time.time(), usd=0, input_tokens=0, output_tokens=0, unpriced=0
    )


def in_full(held: Call) -> Call:
    """The provider may be writing still, so all that was held is taken as spent."""
    return replace(held, state="provisional", ended_at=time.time(), estimated=1)


def most_written(size: int, seconds: float, *, streamed: bool, cautious: bool) -> int:
    seen = size // _BYTES_PER_STREAMED_TOKEN if streamed else size
    unseen = _UNSEEN_TOKENS_UNDER_CAP if cautious else _UNSEEN_TOKENS
    return seen + unseen + int(seconds * _TOKENS_PER_SECOND)


def refused(held: Call, bound: CostBound, seen: Usage | None, seconds: float) -> Call:
    """For an error that came before any output. Whether its input is billed, nobody says.

    Clients retry these, so a charge near the hold would soon empty a cap.
    """
    if seen is None or not seen.input:
        seen = Usage(input=max(bound.expected, 1), cache_read=bound.cached)
    return estimated(held, bound, seen, int(seconds * _TOKENS_PER_SECOND))


def estimated(held: Call, bound: CostBound, seen: Usage | None, written: int) -> Call:
    """For a reply that ended without its usage. `seen` is what it had reported until then."""
    output = max(min(held.output_tokens, written), seen.output if seen else 0)
    call = replace(in_full(held), output_tokens=output)
    if seen is not None and seen.input and not bound.unbounded:
        call.input_tokens = seen.input
        call.cache_read_tokens, call.cache_write_tokens = seen.cache_read, seen.cache_write
        call.usd = bound.price.cost(replace(seen, output=output)) if bound.price else 0
    else:
        unused = (held.output_tokens - output) * bound.rates().highest_output
        call.usd = held.usd - unused // 10**6
    return call
