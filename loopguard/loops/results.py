"""Reduce a tool's result to hashes that ignore its noise, and to flags."""

import re

import msgspec
from xxhash import xxh3_64_intdigest

from loopguard.loops import content, lines, noise, outcomes, progress
from loopguard.loops import vocabulary as known
from loopguard.loops.calls import Call
from loopguard.loops.outcomes import LINE, MESSAGE
from loopguard.loops.prints import Is, encode

_RAISED = re.compile(rb"(?m)^(?!Assert)[\w.]{1,80}(?:Error|Exception): (?:\S+ \S+ |').+")
_MEASURES = re.compile(r"bench(?:mark)?s?(?![\w/-])|\A\w*latency|hyperfine|timeit|\0time ")
_USED_UP = re.compile(rb"(?i)(?:dropped|processed|deleted|removed|applied|upgrade) [^#\n]{0,30}#")
_MEDIA = re.compile(rb"\[media (\w{16})\]")


class Result(msgspec.Struct, gc=False):
    """The three hashes are a `Mark`'s `result`, `outline` and `gist`."""

    exact: int
    outline: int
    gist: int
    flags: int
    opening: bytes
    lines: bytes = b""
    footer: tuple[int, int] | None = None


def read_result(text: str, failed: bool, call: Call) -> Result:
    raw = encode(noise.without_reminders(text))
    if b"[media " not in raw:
        return _read_text(raw, failed, call)
    # A picture is content whatever the words beside it say, so no rule for noise may see its hash.
    result = _read_text(_MEDIA.sub(b"[media]", raw), failed, call)
    media = xxh3_64_intdigest(b"".join(_MEDIA.findall(raw)))
    result.exact ^= media
    result.outline ^= media
    result.gist ^= media
    result.lines, result.footer = b"", None
    result.flags &= ~(Is.NOTHING | Is.RECEIPT if call.flags & Is.SLEEP else Is.NOTHING)
    return result


def _read_text(raw: bytes, failed: bool, call: Call) -> Result:
    if call.flags & Is.SEARCH and b"ps" in call.words and len(raw) < 65_536:
        raw = noise.without_own_grep(raw)
    page = noise.without_element_references(raw)
    steady = noise.steady(page or raw)
    plain = noise.at_the_ends(noise.without_ids, steady)
    if len(plain) <= MESSAGE:
        flags, rest = outcomes.in_message(plain.lower(), failed, call)
    else:
        flags = outcomes.in_document(plain, failed, call)
        rest = plain = noise.without_ids(steady) if flags & Is.FAILED else plain
    if page:  # its words are the page's
        flags = flags & ~(Is.PROBE | Is.STARTED) | Is.PAGE
    sketch = b""
    if plain.count(b"\n") >= lines.FEWEST and (len(plain) > MESSAGE or not flags & Is.FAILED):
        flags |= Is.LINES
        if flags & Is.FAILED or not (b"order" in call.words or b"sort" in call.words):
            rest = lines.in_any_order(plain, call.shown, bool(flags & Is.FAILED))
        if call.subject and call.flags & Is.READ and not call.flags & Is.SEARCH:
            sketch = lines.sketch(plain)
    elif call.flags & Is.SEARCH and plain.startswith((b"{", b"[")):
        rest = lines.addresses(plain) or rest
    if flags & Is.FAILED and b"Traceback (most" in plain:
        rest = _exception_raised(plain) or rest
    if content.may_mislead(flags) and content.is_content(
        outcomes.unwrapped(plain), call.flags, call.words, bool(flags & Is.FAILED)
    ):
        flags = content.as_quoted(flags)
    if not call.flags & (Is.EDIT | Is.STORED) and (state := progress.in_table(plain)):
        # One row may have failed while another is on its way.
        flags = flags & ~Is.ENDED | (Is.NOT_YET if flags & Is.FAILED else state)
    if call.flags & Is.EDIT:
        flags = outcomes.with_tests(plain, flags)
    if flags & (Is.FAILED | Is.NOTHING):
        # Here an id cannot be what the agent was after, and a number may not be.
        steady = noise.without_serials(plain)
        plain = (noise.without_codes if flags & Is.BRIEF else noise.without_numbers)(steady)
    elif flags & Is.BRIEF:
        plain = noise.without_lone_id(noise.without_serials(plain) if flags & Is.DENIES else plain)
        # What looks like noise is the answer, if it is all that there is.
        if b"#" in plain:
            left = known.words(plain)
            if known.CLOCKS.issuperset(left) and plain == steady:
                steady = plain = raw
            elif len(left) <= 1 and plain != steady and not outcomes.confirms(left):
                flags |= Is.BARE_ID
    if not (flags & Is.FAILED or call.flags & Is.READ):
        if _MEASURES.search(call.identity, 0, LINE):  # its durations are what it was run for
            steady = plain = raw
        elif plain != steady and _USED_UP.search(plain, 0, MESSAGE):
            flags |= Is.BARE_ID
    if flags & Is.PENDING:  # or a wait would begin anew with every minute of its age
        steady, plain = noise.without_ages(steady), noise.without_ages(plain)
    hashed = xxh3_64_intdigest
    hashes = hashed(steady), hashed(plain), hashed(rest)
    return Result(*hashes, flags, raw[:LINE], sketch, lines.footer(steady))


def _exception_raised(traceback: bytes) -> bytes:
    """The frames above it differ with the attempt, though the failure does not."""
    raised = _RAISED.findall(traceback[-MESSAGE:])
    return b" ".join(known.words(raised[-1])) if raised else b""
