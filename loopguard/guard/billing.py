"""A call's row as it is settled: as reported, as an estimate, or at no cost."""

import time

from msgspec.structs import replace

from loopguard.spend.bound import CostBound
from loopguard.spend.prices import PriceCatalog
from loopguard.store.records import Call
from loopguard.text import clean
from loopguard.wire.response import ResponseSummary, Usage

# Usage this many times what a request allowed is taken for the provider's mistake.
_IMPLAUSIBLE = 1_000
# Reasoning can go past a tiny limit, so a limit counts as at least this.
_MIN_ALLOWED_OUTPUT = 100


def reported(
    held: Call, summary: ResponseSummary, prices: PriceCatalog, provider: str, asked: str
) -> Call:
    assert summary.usage is not None
    bill = prices.bill(provider, asked, summary, held.started_at)
    usages = (summary.usage, *summary.extra)
    return replace(
        held,
        state="settled",
        ended_at=time.time(),
        model=clean(summary.model) or held.model,
        usd=bill.usd,
        input_tokens=sum(usage.input for usage in usages),
        cache_read_tokens=sum(usage.cache_read for usage in usages),
        cache_write_tokens=sum(usage.cache_write for usage in usages),
        output_tokens=sum(usage.output for usage in usages),
        estimated=int(bill.estimated),
        unpriced=int(bill.unpriced),
    )


def is_implausible(row: Call, max_input: int, max_output: int) -> bool:
    """Whether reported usage is a thousand times what its request allowed."""
    too_much_output = row.output_tokens >= _IMPLAUSIBLE * max(max_output, _MIN_ALLOWED_OUTPUT)
    return too_much_output or row.input_tokens >= _IMPLAUSIBLE * max(max_input, _IMPLAUSIBLE)


def void(held: Call) -> Call:
    return replace(
        held, state="void", ended_at=time.time(), usd=0, input_tokens=0, output_tokens=0, unpriced=0
    )


def estimate(held: Call, usd: int, input_tokens: int, output_tokens: int) -> Call:
    """A charge that the provider's usage, or a person, may still replace."""
    return replace(
        held,
        state="provisional",
        ended_at=time.time(),
        estimated=1,
        usd=usd,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
    )


def likely(held: Call, bound: CostBound, seen: Usage | None, output: int) -> Call:
    """The likely cost of a call without usage: its input as `seen` or as expected, and `output`."""
    usage = seen if seen is not None and seen.input >= bound.min_input // 2 + 1 else None
    usage = usage or bound.likely_usage()
    usage = replace(usage, output=max(output, seen.output if seen else 0))
    row = estimate(held, bound.price.cost(usage) if bound.price else 0, usage.input, usage.output)
    row.cache_read_tokens, row.cache_write_tokens = usage.cache_read, usage.cache_write
    return row
