"""Whatever the call and the caps, what is held fits, and what is set is a valid request."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from loopguard.spend.bound import bound
from loopguard.spend.fit import Headroom, Outcome, Terms, fit
from loopguard.spend.rates import Price, Rates
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.base import MIN_THINKING
from loopguard.wire.parser import RequestParser
from loopguard.wire.response import Usage
from tests.spend.samples import hold

NANO = 10**9
RATES = Rates(3 * NANO, 15 * NANO, 3 * NANO // 10, 375 * NANO // 100, 6 * NANO)
PRICE = Price("list", RATES, ((200_000, Rates(6 * NANO, 30 * NANO)),))
untimed = settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])
seeded = settings(untimed, derandomize=True, max_examples=400, database=None)


def bound_of(size, limit):
    messages = [{"role": "user", "content": "x" * size}]
    body = {"model": "claude-sonnet-4-5", "messages": messages}
    body |= {"max_tokens": limit} if limit else {}
    request = RequestParser().read(MESSAGES, "/v1/messages", json.dumps(body).encode())
    return bound(request, PRICE, None, 0)


@st.composite
def rooms(draw):
    in_usd = draw(st.booleans())
    left = draw(st.integers(0, 3 * NANO if in_usd else 400_000))
    held = draw(st.one_of(st.just(0), st.integers(0, left)))
    return Headroom(in_usd, left, held, draw(st.booleans()), None)


@seeded
@given(
    size=st.sampled_from([10, 5_000, 88_000, 250_000]),
    limit=st.sampled_from([None, 1, 100, 1_025, 4_096, 32_000, 128_000]),
    thinks=st.booleans(),
    caps=st.lists(rooms(), min_size=1, max_size=3),
    may_end=st.booleans(),
    last=st.booleans(),
    way=st.sampled_from([{}, {"shares": True}, {"first_slice": 1_200}]),
    lowered=st.sampled_from([0, 1_024, 9_000]),
)
def test_a_hold_fits_every_cap(size, limit, thinks, caps, may_end, last, way, lowered):
    worst = bound_of(size, limit)
    thinking = limit - 1 if thinks and limit and limit > MIN_THINKING else 0
    fitted = fit(worst, caps, Terms(may_end, last, thinking, lowered, **way))
    if fitted.outcome is Outcome.WAIT:
        assert fitted.room.held, "nothing will ever end this wait"
    elif fitted.outcome is not Outcome.REFUSE:
        sent = worst.max_output if fitted.limit is None else fitted.limit
        usd, tokens = hold(worst, min(sent, way.get("first_slice", sent)))
        assert all((usd if cap.in_usd else tokens) <= cap.left - cap.held for cap in caps)
        assert hold(worst, sent)[0] >= PRICE.cost(Usage(worst.max_input, sent))
        assert fitted.limit is None or 0 < fitted.limit <= (limit or 64_000)
        assert not thinking or MIN_THINKING <= (fitted.thinking or thinking) < sent


def test_a_shared_limit_is_left_alone_until_the_hold_is_a_third_of_what_is_free():
    worst = bound_of(1_000, 32_000)
    usd, _ = hold(worst, 32_000)

    def limit(left):
        room = Headroom(True, left, 0, True, None)
        return fit(worst, [room], Terms(shares=True)).limit

    assert limit(3 * usd + 3) is None
    assert 31_000 < limit(3 * usd - 300_000) < 32_000


@seeded
@given(st.builds(Usage, *[st.integers(0, 10**6)] * 10))
def test_counts_that_clash_never_cost_less_than_the_cache_or_more_than_the_dearest_rate(usage):
    cost = RATES.cost(usage)
    assert usage.input * 300 + usage.output * 15_000 <= cost
    assert cost <= usage.input * 6_000 + usage.output * 15_000
