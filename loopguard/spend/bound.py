"""The most that a call can cost, before it is sent."""

import functools
from array import array
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from loopguard.spend import families
from loopguard.spend.rates import MILLION, Price, Rates, round_up
from loopguard.wire.apis.base import SERVER_TOOLS, STORED_ITEMS
from loopguard.wire.request import LONG_CACHE, NO_CACHE, Request

# No tokenizer gives more tokens than bytes. These cover the prompts that providers add.
HIDDEN_TOKENS = 600
HIDDEN_TOKENS_FOR_TOOLS = 1_400
HIDDEN_TOKENS_PER_BUILT_IN_TOOL = 2_000
HIDDEN_TOKENS_PER_TURN = 512
# The dearest picture known: gpt-4o-mini counts up to 48,169 tokens for one.
IMAGE_TOKENS = 50_000
SEARCHES_ALLOWED_FOR = 5
# The least that a tool result and our closing note are expected to add before a final answer.
_GROWTH_TOKENS = 1_000
# The lowest output limit with which an agent can still act.
MIN_OUTPUT = 1_024
# Only for planning ahead, never for a hold.
_TYPICAL_BYTES_PER_TOKEN = 3
_NO_LIMIT = "no output limit"

_output_range = functools.lru_cache(maxsize=256)(families.output_range)


class Earlier(NamedTuple):
    """A turn whose usage is known, and which a request extends unchanged."""

    tokens: int  # its input plus its output
    items: int  # how many of the request's items it had
    pieces: bytes
    cached: bool  # its prompt is likely still in the provider's cache
    exact: bool = True  # counted by the provider, for this same model


class CostBound(msgspec.Struct, frozen=True):
    """A call's input, at worst and as expected, and the room that its output needs."""

    price: Price | None
    tokens: int
    expected: int
    known: int  # the part of `tokens` that a provider has counted
    first_new: int  # the first item that `known` does not cover
    cached: int  # expected to be read from the cache
    growth: int  # what the next request is expected to hold for its new part
    allowance: int  # held on top, for what has no bound
    unbounded: str
    image_excess: int  # how far inline pictures' bytes are above what pictures can cost
    caching: int
    media: bool
    tools: bool
    choices: int
    asked: int | None  # the request's own output limit
    most: int  # the output that it can have if we leave it alone
    addable: int  # the highest limit that we may set
    limitable: bool

    def rates(self) -> Rates:
        return self.price.at(self.tokens + self.allowance) if self.price else Rates()

    def input_rate(self, rates: Rates) -> int:
        rate = max(rates.input, rates.highest_media if self.media else 0)
        if self.caching != NO_CACHE or (self.price and self.price.writes_unasked):
            rate = max(rate, rates.cache_write or 0)
        return max(rate, rates.cache_write_1h or 0) if self.caching == LONG_CACHE else rate

    def input_usd(self, tools: bool = True) -> int:
        """With `tools` disabled, the provider runs none of its own."""
        rates = self.rates()
        searches = SEARCHES_ALLOWED_FOR if tools and self.unbounded == SERVER_TOOLS else 0
        fees = searches * (rates.web_search or 0) + (rates.request or 0)
        return round_up(self.input_tokens(tools) * self.input_rate(rates) + fees)

    def input_tokens(self, tools: bool = True) -> int:
        return self.tokens + (self.allowance if tools or self.unbounded != SERVER_TOOLS else 0)

    def output_rate(self) -> int:
        """Per million tokens of output limit."""
        return self.rates().highest_output * self.choices

    def hold(self, limit: int, tools: bool = True) -> tuple[int, int]:
        """Nanodollars and tokens."""
        usd = self.input_usd(tools) + round_up(limit * self.output_rate(), MILLION)
        return usd, self.input_tokens(tools) + limit * self.choices

    def for_final_answer(self) -> tuple[int, int]:
        """Nanodollars and tokens that a final answer after this call is expected to hold."""
        rates, output = self.rates(), min(self.addable, MIN_OUTPUT)
        tokens = self.expected + self.growth + HIDDEN_TOKENS_PER_TURN
        return round_up(tokens * self.input_rate(rates) + output * rates.output), tokens + output

    def plus(self, tokens: int) -> "CostBound":
        return replace(
            self,
            tokens=self.tokens + tokens,
            expected=self.expected + tokens // _TYPICAL_BYTES_PER_TOKEN,
        )

    def recounted(self, tokens: int) -> "CostBound":
        """With the provider's own count of the request, which it calls an estimate."""
        most = tokens + tokens // 100 + 32
        if most >= self.tokens:
            return self
        cached = min(self.cached, tokens)
        return replace(self, tokens=most, expected=tokens, cached=cached, first_new=0)

    def uncounted(self) -> "CostBound":
        """With no count to be had, large pictures are held at the most that one can cost."""
        tokens = self.tokens - self.image_excess
        return replace(self, tokens=tokens, expected=min(self.expected, tokens))

    def hoped(self) -> "CostBound":
        """The best that a recount could show."""
        tokens = self.known + (self.tokens - self.image_excess - self.known) // 8
        return replace(self, tokens=tokens, expected=min(self.expected, tokens))


def _growth(request: Request) -> int:
    """The smaller of the last two steps, so that one large file is not taken for a habit."""
    starts = request.reply_starts(2)
    ends = [len(request.items), *starts]
    sizes = [sum(map(len, request.items[a:b])) for a, b in zip(starts, ends, strict=False)]
    size = min(sizes) if len(sizes) == 2 and not request.has_media else 0
    # With no route that counts them, new bytes are held as a token each.
    return max(size // _TYPICAL_BYTES_PER_TOKEN if request.api.countable else size, _GROWTH_TOKENS)


def bound(
    request: Request, price: Price | None, earlier: Earlier | None, allowance: int
) -> CostBound:
    options, offer = request.options, request.offer
    tokens = request.size + HIDDEN_TOKENS + HIDDEN_TOKENS_FOR_TOOLS * request.has_tools
    tokens += HIDDEN_TOKENS_PER_BUILT_IN_TOOL * offer.built_in
    if not request.api.generates:
        tokens = request.size + 16
    expected, cached = request.size // _TYPICAL_BYTES_PER_TOKEN, 0
    unbounded = "stored history" if request.stateful else ""
    unbounded = next((extra.unbounded for _, extra in request.extras if extra.unbounded), unbounded)
    first_new, extends = 0, False
    if earlier is not None:
        known = set(array("Q", earlier.pieces))
        old = sum(piece.size for piece in request.pieces if piece.key in known)
        old += sum(map(len, request.items[request.start : earlier.items]))
        new = request.size - old
        extended = earlier.tokens + new + HIDDEN_TOKENS_PER_TURN
        if any(piece.offer.tools and piece.key not in known for piece in request.pieces):
            extended += HIDDEN_TOKENS_FOR_TOOLS + HIDDEN_TOKENS_PER_BUILT_IN_TOOL * offer.built_in
        if unbounded or extended < tokens:
            tokens, first_new, extends = extended, earlier.items, True
            # The earlier turn's usage covers whatever it referred to, but not tools on offer.
            reasons = (
                extra.unbounded
                for at, extra in request.extras
                if extra.unbounded and (at >= first_new or extra.offers_tools)
            )
            unbounded = next((why for why in reasons if why != STORED_ITEMS), "")
            unbounded = unbounded or ("" if earlier.exact else "stored history")
        expected = min(earlier.tokens + new // _TYPICAL_BYTES_PER_TOKEN, tokens)
        cached = min(earlier.tokens, expected) if earlier.cached else 0
    unbounded = unbounded or options.unbounded or (SERVER_TOOLS if offer.hosted else "")
    images = [size for at, extra in request.extras if at >= first_new for size in extra.images]
    behind = price.like if price is not None and price.source != "family" else ""
    addable, most = _output_range((behind or options.model)[:200])
    if price is not None and price.max_output:
        addable = most = price.max_output
    if not request.api.limitable:
        addable = most = min(addable, families.UNKNOWN_OUTPUT[0]) * request.api.generates
        unbounded = unbounded or (_NO_LIMIT if most else "")
    markers = [piece.caching for piece in request.pieces]
    markers += [extra.caching for _, extra in request.extras]
    return CostBound(
        price=price,
        tokens=tokens,
        expected=expected,
        known=earlier.tokens if earlier and extends else 0,
        first_new=first_new,
        cached=cached,
        growth=_growth(request),
        allowance=allowance if unbounded and unbounded != _NO_LIMIT else 0,
        unbounded=unbounded,
        image_excess=sum(max(size - IMAGE_TOKENS, 0) for size in images),
        caching=max(markers, default=NO_CACHE),
        media=request.has_media,
        tools=request.has_tools,
        choices=options.choices,
        asked=options.limit,
        most=most if options.limit is None else options.limit,
        addable=addable if options.limit is None else options.limit,
        limitable=request.api.limitable,
    )
