"""The most that a call can cost, and what it is likely to cost, before it is sent.

Text is bounded at one token a byte, since no tokenizer gives more, and media by the provider's
formula. If a request extends a turn that the provider has counted, only the new part is bounded
in that way. What a request cannot show, such as a server tool's results, is named in `unbounded`
and held for with an allowance.

For example, 4,000 new bytes after a turn of 50,000 tokens give at most 50,000 + 4,000 + 512.
"""

from array import array

import msgspec
from msgspec.structs import replace

from loopguard.spend import families
from loopguard.spend.media_tokens import (
    MediaTokens,
    expected_seconds,
    longest_seconds,
    media_tokens,
)
from loopguard.spend.rates import Price, Rates, round_up
from loopguard.wire.apis.base import (
    HALF_DAY_CACHE,
    LONG_CACHE,
    NO_CACHE,
    SERVER_TOOLS,
    SHORT_CACHE,
    STORED_ITEMS,
)
from loopguard.wire.media import Media
from loopguard.wire.request import Request
from loopguard.wire.response import Usage

# These cover the prompts that providers add.
HIDDEN_TOKENS = 600
HIDDEN_TOKENS_FOR_TOOLS = 1_400
HIDDEN_TOKENS_PER_BUILT_IN_TOOL = 2_000
HIDDEN_TOKENS_PER_TURN = 512
_HIDDEN_TOKENS_WITHOUT_OUTPUT = 16
SEARCHES_ALLOWED_FOR = 5
# The lowest output limit with which an agent can still act.
MIN_OUTPUT = 1_024
# The least that a tool result and our closing note are expected to add before a final answer.
_MIN_GROWTH = 1_000
# For estimates, never for a hold. Code and prose take 3 to 5 bytes a token.
_TYPICAL_BYTES_PER_TOKEN, _MAX_BYTES_PER_TOKEN = 3, 8
# Output costs about five times input, so a fifth of the allowance holds about the same money.
_ALLOWANCE_PER_OUTPUT_TOKEN = 5
# A little under each cache's lifetime, in seconds.
_CACHE_SECONDS = {NO_CACHE: 270, SHORT_CACHE: 270, LONG_CACHE: 3_500, HALF_DAY_CACHE: 43_000}
# Providers that cache unasked do so in blocks, and only for prompts of some length.
_CACHE_BLOCK, _MIN_CACHED = 128, 1_024

_NO_LIMIT = "no output limit"
_UNLIMITED_REASONING = "reasoning outside the output limit"
_STORED_HISTORY = "stored history"
_UNCOUNTED_FILE = "a file of unknown length"
_NO_MEDIA = MediaTokens()


class EarlierTurn(msgspec.Struct, frozen=True):
    """A turn that a request extends unchanged."""

    tokens: int  # its input plus its output
    items: int  # how many of the request's items it had
    pieces: bytes  # hashes of its instructions and tools
    exact: bool  # the provider counted it, for this same model
    usage: Usage  # its input and cache counts, as counted or as estimated
    age: float  # seconds since it began; infinite if another model served it
    first: bool = False  # no turn came before it, so it had no cache to read


class CostBound(msgspec.Struct, frozen=True):
    """A call's input and output in tokens, at most and as expected, and their price."""

    price: Price | None
    max_input: int
    expected_input: int
    min_input: int  # the lowest that the provider's count could be
    first_new_item: int  # the first item that the provider's count of an earlier turn leaves out
    expected_cached: int
    expected_growth: int  # what the next request is expected to add to its hold
    unbounded: str  # why the call could cost more than its hold; empty if it cannot
    allowance: int  # input tokens held on top for that reason
    output_allowance: int  # output tokens held on top, for reasoning outside the limit
    allowance_needs_tools: bool  # turning tools off removes the need for `allowance`
    searchable_tools: int  # bytes of tools that the provider may load, which a count leaves out
    uploads: tuple[Media, ...]  # for models that bill sound by the second
    caching: int  # the longest cache lifetime asked for
    writes_cache: bool
    has_media: bool
    has_tools: bool
    attempts: int  # 1, plus the fallback models; each reads the whole input
    choices: int  # how many outputs there can be, over all attempts
    max_output: int  # the most that one output can be if we leave the request alone
    highest_limit: int  # the highest output limit that we may set
    limitable: bool

    def rates(self) -> Rates:
        return self.price.at(self.max_input + self.allowance) if self.price else Rates()

    def input_rate(self, rates: Rates) -> int:
        """Return the highest rate that an input token of this call can have."""
        rate = max(rates.input, rates.highest_media) if self.has_media else rates.input
        if not self.writes_cache:
            return rate
        if self.caching == LONG_CACHE:
            rate = max(rate, rates.cache_write_1h or 0)
        elif self.caching == HALF_DAY_CACHE:
            rate = max(rate, rates.cache_write_12h or 0)
        return max(rate, rates.cache_write or 0)

    def input_usd(self, tools: bool = True) -> int:
        """Return the nanodollars held whatever the output limit, with `tools` on or off."""
        rates = self.rates()
        fees = (rates.request or 0) + self.choices * (rates.image or 0)
        if rates.audio_second:
            fees += sum(map(longest_seconds, self.uploads)) * rates.audio_second
        if self.unbounded == SERVER_TOOLS and (tools or not self.allowance_needs_tools):
            fees += SEARCHES_ALLOWED_FOR * (rates.web_search or 0)
        reasoning = self.output_allowance * self.choices * rates.highest_output
        return round_up(self._held_input(tools) * self.input_rate(rates) + reasoning + fees)

    def input_tokens(self, tools: bool = True) -> int:
        """Return the tokens held whatever the output limit."""
        return self._held_input(tools) + self.output_allowance * self.choices

    def final_answer_hold(self) -> tuple[int, int]:
        """Return the nanodollars and tokens that a final answer after this call should need."""
        rates, output = self.rates(), min(self.highest_limit, MIN_OUTPUT)
        tokens = self.expected_input + self.expected_growth + HIDDEN_TOKENS_PER_TURN
        return round_up(tokens * self.input_rate(rates) + output * rates.output), tokens + output

    def likely_usage(self) -> Usage:
        """Return the input to charge for if the provider reports none."""
        tokens = max(self.expected_input, 1)
        written = tokens - self.expected_cached if self.writes_cache else 0
        return Usage(
            input=tokens,
            cache_read=self.expected_cached,
            cache_write=written,
            cache_write_1h=written if self.caching == LONG_CACHE else 0,
            cache_write_12h=written if self.caching == HALF_DAY_CACHE else 0,
            audio_seconds=sum(map(expected_seconds, self.uploads)),
            images=self.choices if self.rates().image else 0,
        )

    def plus_tokens(self, tokens: int) -> "CostBound":
        """Return the bound with text of ours added, of at most this many tokens."""
        return replace(
            self,
            max_input=self.max_input + tokens,
            expected_input=self.expected_input + tokens // _TYPICAL_BYTES_PER_TOKEN,
            min_input=self.min_input + tokens,
        )

    def with_count(self, tokens: int) -> "CostBound":
        """Return the bound given the provider's own count, which it calls an estimate."""
        counted = self._with_input(tokens + tokens // 100 + 32 + self.searchable_tools, tokens)
        if tokens <= self.max_input <= counted.max_input:
            return replace(counted, max_input=self.max_input)
        return replace(counted, first_new_item=0)  # the count has none of our notes

    def lowest(self) -> "CostBound":
        """Return the bound as it would be after the lowest count that is plausible."""
        return self._with_input(self.min_input, min(self.expected_input, self.min_input))

    def _with_input(self, most: int, expected: int) -> "CostBound":
        return replace(
            self,
            max_input=most,
            expected_input=expected,
            min_input=min(most, expected),
            expected_cached=min(self.expected_cached, expected),
            unbounded="" if self.unbounded == _UNCOUNTED_FILE else self.unbounded,
        )

    def _held_input(self, tools: bool) -> int:
        allowance = self.allowance if tools or not self.allowance_needs_tools else 0
        return (self.max_input + allowance) * self.attempts


class _Input(msgspec.Struct, frozen=True):
    """One way to bound a request's input: from the whole of it, or from an earlier turn."""

    highest: int
    expected: int
    lowest: int
    unbounded: str
    certain: bool  # False if one of its files could cost more than it is held for
    first_new_item: int = 0
    new_tools: bool = False  # it offers tools that the earlier turn did not


def bound(
    request: Request, price: Price | None, earlier: EarlierTurn | None, allowance: int
) -> CostBound:
    """Bound a request. `allowance` is the tokens to hold for what has no bound."""
    options, offer = request.options, request.offer
    # A deployment's name says nothing of the model behind it, but its price does.
    behind = price.like if price is not None and price.source != "family" else ""
    model = (behind or options.model)[:200]
    caching = request.caching
    if options.stored_settings:  # the provider keeps its instructions, with their markers
        caching = max(caching, SHORT_CACHE)

    size = whole = _whole_input(request, model, allowance)
    expected, cached = whole.expected, 0
    if earlier is not None:
        extended = _extended_input(request, earlier, whole, model, allowance)
        # A stored history is not in the request, so even a rough size of it is the best there is.
        better = whole.unbounded or not whole.certain or extended.highest < whole.highest
        if request.stateful or (earlier.exact and better):
            size = extended
        if request.stateful or earlier.exact:
            expected = min(extended.expected, size.highest)
        elif earlier.usage.input:  # only an estimate, which may have been its whole hold
            expected = min(extended.expected, expected)
        if not extended.new_tools:  # tools come first in a prompt, so new ones lose the cache
            cached = min(_expected_cached(request, price, earlier, caching), expected)

    unbounded = size.unbounded or options.unbounded or (SERVER_TOOLS if offer.hosted else "")
    input_allowance = allowance if unbounded else 0
    output_allowance = 0
    if request.api.generates and families.reasons_beyond_limit(model):
        output_allowance = allowance // _ALLOWANCE_PER_OUTPUT_TOKEN
        unbounded = unbounded or _UNLIMITED_REASONING
    highest_limit, max_output = _output_limits(request, price, model, expected)
    if max_output and not request.limitable and options.limit is None:
        unbounded = unbounded or _NO_LIMIT
    attempts = 1 + len(options.fallbacks)
    return CostBound(
        price=price,
        max_input=size.highest,
        expected_input=expected,
        min_input=size.lowest,
        first_new_item=size.first_new_item,
        expected_cached=cached,
        expected_growth=_expected_growth(request),
        unbounded=unbounded or ("" if size.certain else _UNCOUNTED_FILE),
        allowance=input_allowance,
        output_allowance=output_allowance,
        allowance_needs_tools=unbounded == SERVER_TOOLS and not offer.hosted_without_tools,
        searchable_tools=offer.deferred_bytes if offer.searches_tools else 0,
        uploads=options.uploads,
        caching=caching,
        writes_cache=caching != NO_CACHE or (price is not None and price.writes_unasked),
        has_media=request.has_media or bool(options.uploads),
        has_tools=request.has_tools,
        attempts=attempts,
        choices=options.choices * attempts,
        max_output=max_output,
        highest_limit=highest_limit,
        limitable=request.limitable,
    )


def _media_from(request: Request, first_item: int, model: str, allowance: int) -> MediaTokens:
    options = request.options
    if not (request.has_media or options.uploads):
        return _NO_MEDIA
    files = [file for at, extra in request.extras if at >= first_item for file in extra.attachments]
    return media_tokens(model, [*files, *options.uploads], options.media_detail, allowance)


def _tool_prompts(request: Request) -> int:
    return HIDDEN_TOKENS_FOR_TOOLS + HIDDEN_TOKENS_PER_BUILT_IN_TOOL * request.offer.built_in


def _whole_input(request: Request, model: str, allowance: int) -> _Input:
    media = _media_from(request, 0, model, allowance)
    text = max(request.size - media.size, 0)
    hidden = HIDDEN_TOKENS if request.api.generates else _HIDDEN_TOKENS_WITHOUT_OUTPUT
    if request.has_tools:
        hidden += _tool_prompts(request)
    loaded = max(text - request.offer.deferred_bytes, 0)
    unbounded = ""
    for _, extra in request.extras:
        unbounded = unbounded or extra.unbounded
    return _Input(
        highest=text + hidden + media.highest,
        expected=loaded // _TYPICAL_BYTES_PER_TOKEN + media.expected,
        lowest=loaded // _MAX_BYTES_PER_TOKEN + media.lowest,
        unbounded=unbounded or (_STORED_HISTORY if request.stateful else ""),
        certain=media.certain,
    )


def _extended_input(
    request: Request, earlier: EarlierTurn, whole: _Input, model: str, allowance: int
) -> _Input:
    offer = request.offer
    old = sum(map(len, request.items[request.start : earlier.items]))
    known_pieces, new_tools = set(array("Q", earlier.pieces)), False
    for piece in request.pieces:
        if piece.key in known_pieces:
            old += piece.size
        elif piece.offer.tools:
            new_tools = True
    media = _media_from(request, earlier.items, model, allowance)
    text = max(request.size - old - media.size, 0)
    unbounded, loads_tools = _uncounted(request, earlier.items) if request.extras else ("", False)

    hidden = HIDDEN_TOKENS_PER_TURN
    if new_tools:
        hidden += _tool_prompts(request)
    elif offer.searches_tools or loads_tools:
        hidden += offer.deferred_bytes  # the earlier count left out the tools not yet loaded

    # The earlier reply is among the new bytes, unless the provider keeps it.
    before = earlier.tokens if request.stateful else min(earlier.usage.input, earlier.tokens)
    if new_tools and not request.stateful:  # the earlier count has the old tools, too
        expected = whole.expected
    else:
        expected = before + text // _TYPICAL_BYTES_PER_TOKEN + media.expected
    return _Input(
        highest=earlier.tokens + text + hidden + media.highest,
        expected=expected,
        lowest=before + text // _MAX_BYTES_PER_TOKEN + media.lowest,
        unbounded=unbounded or ("" if earlier.exact else _STORED_HISTORY),
        certain=media.certain,
        first_new_item=earlier.items,
        new_tools=new_tools,
    )


def _uncounted(request: Request, first_new_item: int) -> tuple[str, bool]:
    """Return why an earlier count gives no bound, if so, and whether a new item loads tools."""
    new = [extra for at, extra in request.extras if at >= first_new_item]
    # The earlier count covers whatever that turn referred to, but not the tools on offer.
    open_ended = new + [extra for _, extra in request.extras if extra.offers_tools]
    reasons = (extra.unbounded for extra in open_ended if extra.unbounded not in ("", STORED_ITEMS))
    return next(reasons, ""), any(extra.loads_tools for extra in new)


def _expected_cached(
    request: Request, price: Price | None, earlier: EarlierTurn, caching: int
) -> int:
    """Return how much of the earlier turn's input is likely to be in the provider's cache."""
    usage = earlier.usage
    if earlier.age > _CACHE_SECONDS[caching]:
        return 0
    if usage.cache_write or not request.api.caches_unasked:
        return usage.cache_read + usage.cache_write
    # These providers report no writes. A miss shows that a host has no cache only if the turn
    # could have read one, and the price list does not say otherwise.
    listed = price is not None and price.source == "list" and price.base.cache_read is not None
    if usage.cache_read or (usage.input >= _MIN_CACHED and (earlier.first or listed)):
        return usage.input // _CACHE_BLOCK * _CACHE_BLOCK
    return 0


def _expected_growth(request: Request) -> int:
    """Use the smaller of the last two steps, since one large file is unlikely to recur."""
    starts = request.reply_starts(2)
    if len(starts) < 2 or request.has_media:
        return _MIN_GROWTH
    (last, before), items = starts, request.items
    size = min(sum(map(len, items[last:])), sum(map(len, items[before:last])))
    # With no route that counts them, new bytes are held as a token each.
    return max(size // _TYPICAL_BYTES_PER_TOKEN if request.countable else size, _MIN_GROWTH)


def _output_limits(
    request: Request, price: Price | None, model: str, expected_input: int
) -> tuple[int, int]:
    """Return the highest limit that we may set, and the most that the call can write as it is."""
    options = request.options
    if options.limit is not None:
        limit = options.limit
        for fallback in options.fallbacks:
            limit = max(limit, fallback.limit or 0)
        return limit, limit
    highest, most = families.output_range(model)
    if price is not None and price.max_output:
        highest = most = price.max_output
    if not request.limitable:
        held = min(highest, families.UNKNOWN_OUTPUT[0]) if request.api.generates else 0
        return held, held
    if price is not None and price.context_window:
        # Many hosts refuse a limit that does not fit in the context beside the prompt.
        room = price.context_window - expected_input - HIDDEN_TOKENS
        if MIN_OUTPUT <= room < highest:
            highest = room
    return highest, most
