"""Reduce a tool's result to hashes at three levels of detail, and to sums of its numbers."""

import re
from itertools import accumulate, filterfalse, repeat
from operator import itemgetter

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from loopguard.loops.classify import noise
from loopguard.loops.classify.call import ClassifiedCall
from loopguard.loops.classify.noise import DIGITS
from loopguard.loops.classify.outcome import MESSAGE, outcome, own_words
from loopguard.loops.fingerprints import CallFingerprint, Flag, encode, short_hashes, sketch
from loopguard.loops.hints import ids, words

_MIN_LINES, _MAX_LINES = 3, 400
_MAX_NUMBERS = 64
_SAMPLE, _WORDS_SAMPLED = 1024, 400  # bytes
_LINE_NUMBER = DIGITS + b":|.)> \t"
_LAST_DIGITS = itemgetter(slice(-12, None))
_ONLY_DIGITS = bytes(byte if byte in DIGITS else ord(" ") for byte in range(256))
_OFFERS_NOTHING = Flag.FRUITLESS | Flag.READ
_MAX_OFFERS = 16
_NO_ANSWER = Flag.FRUITLESS | Flag.RECEIPT | Flag.PENDING

_DIGIT = re.compile(rb"\d")
_SIGN_OF_A_SHARE = re.compile(rb"0(?: ?%|/0| of 0)")
_FOOTER = re.compile(rb"\n(?=[^\n]{0,159}\d)([^\n]{1,160}+(?:\n[^\n]*+)?)\Z")
_MEDIA = re.compile(rb"\[media (\w{16})\]")
_SHARE = re.compile(rb"(?<![\d./])(\d{1,9}(?:\.\d)?)\d*+(?: ?%|(?: of |/)\d++(?![\w/]))")
_AGE = re.compile(rb"(?<=\s)(?:[0-9]{1,3}[dhm]){1,3}(?![\w/])")
_RAISED = re.compile(rb"(?m)^(?!Assert)[\w.]{1,80}(?:Error|Exception): (?:\S+ \S+ |').+")
_ADDRESS = re.compile(rb'"(?:url|link|href)": ?"([^"]{1,300})"')


def classify_result(text: str, failed: bool, call: ClassifiedCall) -> CallFingerprint:
    """Return a fingerprint with only those fields set that describe the result."""
    raw = encode(noise.without_client_blocks(text))
    if b"[media " not in raw:
        return _classify_text(raw, failed, call)
    # A picture is content whatever the words beside it say, so no rule for noise may see its hash.
    mark = _classify_text(_MEDIA.sub(b"[media]", raw), failed, call)
    media = xxh3_64_intdigest(b"".join(_MEDIA.findall(raw)))
    return replace(
        mark,
        result=mark.result ^ media,
        outline=mark.outline ^ media,
        gist=mark.gist ^ media,
        flags=mark.flags & ~(Flag.NOTHING | Flag.RECEIPT | Flag.SILENT),
        lines=b"",
        footer=None,
    )


def _classify_text(raw: bytes, failed: bool, call: ClassifiedCall) -> CallFingerprint:
    """From the `raw` text come a `steady` one without times, then a `plain` one without ids."""
    if call.flags & Flag.SEARCH and b"ps" in call.words:  # `ps | grep` finds itself
        raw = b"\n".join(line for line in raw.split(b"\n") if b"grep " not in line)
    page = noise.without_element_numbers(raw)
    steady, durations = noise.without_times(page or raw)
    flags, own = outcome(steady, failed, call)
    if page:
        flags |= Flag.PAGE
    if flags & Flag.PENDING:  # or a wait would begin anew with every minute of its age
        steady = _AGE.sub(b"#", steady)
    plain = noise.without_ids(steady)
    # Keep times and ids if the result has hardly anything else, since they are then the answer.
    if plain != raw and own and not flags & _NO_ANSWER and len(raw) <= MESSAGE:
        max_words = 1 if durations else 0  # as in "elapsed 12s"
        if sum(map(bytes.isalpha, words(plain))) <= max_words:
            steady, plain = raw, noise.without_ids(raw)

    has_failed = flags & Flag.FAILED
    rows = plain.split(b"\n")
    lines = shapes = set(map(bytes.lstrip, rows, repeat(_LINE_NUMBER)))
    outline = plain.translate(None, DIGITS)
    # An action is compared by the shapes of its lines. What was read is compared as it stands.
    if has_failed or not call.flags & Flag.READ:
        shapes = set(map(bytes.strip, outline.split(b"\n")))
        outline = b"\n".join(sorted(shapes))
    is_text = _MIN_LINES <= len(lines) <= _MAX_LINES and 2 * len(lines) >= len(rows)
    numbers = plain.translate(_ONLY_DIGITS).split()
    sample = words(plain[:_WORDS_SAMPLED])
    is_numeric = len(numbers) > 4 and 3 * sum(map(bytes.isdigit, sample)) > len(sample)
    offset = xxh3_64_intdigest(outline, 1) >> 2
    return CallFingerprint(
        result=xxh3_64_intdigest(steady),
        outline=xxh3_64_intdigest(outline),
        gist=xxh3_64_intdigest(_gist(plain if has_failed else steady, own, flags, call)),
        flags=flags,
        offers=() if (flags | call.flags) & _OFFERS_NOTHING else _offers(steady, own, flags, call),
        lines=sketch(shapes) if is_text else b"",
        footer=_footer(steady),
        numbers=offset + _weighted_sum(numbers) if numbers else offset,
        shares=offset + _sum_of_shares(plain) if numbers else offset,
        durations=offset + _sum_of_durations(durations) if durations else offset,
        words=0 if is_numeric else len(set(filterfalse(bytes.isdigit, sample))),
        duplicates=len(rows) - len(lines),
    )


def _offers(
    text: bytes, own: list[bytes] | None, flags: int, call: ClassifiedCall
) -> tuple[int, ...]:
    """What an action's result may hand out: any word of a brief one, or the ids of a longer one."""
    if own is None:
        own = own_words(words(text[:MESSAGE]), call)
    return tuple(short_hashes((own if flags & Flag.BRIEF else ids(own))[:_MAX_OFFERS]))


def _sum_of_shares(text: bytes) -> int:
    """In tenths, and only of those at the two ends of a long text."""
    if len(text) > 2 * _SAMPLE:
        text = text[:_SAMPLE] + b"\n" + text[-_SAMPLE:]
    if not _SIGN_OF_A_SHARE.search(text.translate(noise.ZEROES)):
        return 0
    return int(10 * sum(map(float, _SHARE.findall(text)[:_MAX_NUMBERS])))


def _sum_of_durations(durations: list[bytes]) -> int:
    return _weighted_sum(b" ".join(durations[:2]).translate(_ONLY_DIGITS).split())


def _weighted_sum(numbers: list[bytes]) -> int:
    """Earlier numbers weigh more, so "2 failed, 8 passed" is less than "3 failed, 7 passed"."""
    if len(numbers) > _MAX_NUMBERS:
        numbers = numbers[: _MAX_NUMBERS // 2] + numbers[-_MAX_NUMBERS // 2 :]
    return sum(accumulate(map(int, map(_LAST_DIGITS, numbers))))  # the sum of the running totals


def _gist(text: bytes, own: list[bytes] | None, flags: int, call: ClassifiedCall) -> bytes:
    """The result without what it repeats of the call and, for a failure, without its numbers."""
    # A traceback's frames differ with the attempt, though its exception does not.
    is_traceback = flags & Flag.FAILED and b"Traceback (most" in text
    if is_traceback and (raised := _RAISED.findall(text[-MESSAGE:])):
        return b" ".join(words(raised[-1].translate(None, DIGITS)))
    if own is not None and flags & Flag.FRUITLESS:
        return b" ".join(filterfalse(_DIGIT.search, own))
    # The hits of a web search, whatever their order, scores and snippets.
    may_be_hits = call.flags & Flag.SEARCH and text.startswith((b"{", b"["))
    if may_be_hits and len(addresses := set(_ADDRESS.findall(text))) >= _MIN_LINES:
        return b" ".join(sorted(addresses))
    values = [encode(value[:2000]).strip() for _, value, _ in call.shown[:8]]
    for value in values:
        # A short value may be what was found, and not an echo.
        if b" " in value or (own is not None and flags & (Flag.DENIES | Flag.RECEIPT)):
            text = text.replace(value, b"", 2)
    if text.count(b"\n") < _MIN_LINES:
        return b" ".join(text.split())
    if flags & Flag.FAILED:  # a refused edit is quoted back, often with line numbers
        quoted = {
            line.strip() for value in values for line in value.translate(None, DIGITS).split(b"\n")
        }
        rows = {
            row.lstrip(_LINE_NUMBER).rstrip() for row in text.translate(None, DIGITS).split(b"\n")
        }
        return b"\n".join(sorted(rows - quoted - {b""}))
    if call.flags & Flag.SEARCH and b"order" not in call.words and b"sort" not in call.words:
        return b"\n".join(sorted([row.lstrip(_LINE_NUMBER) or row for row in text.split(b"\n")]))
    return text


def _footer(text: bytes) -> tuple[int, int] | None:
    """If a short line with a number ends the text: hashes of its words, and of all before it."""
    last_two_lines = text.rfind(b"\n", 0, text.rfind(b"\n"))
    footer = _FOOTER.search(text, last_two_lines)
    if footer is None:
        return None
    shape = footer[1].translate(None, DIGITS + b"#: \n")
    return xxh3_64_intdigest(shape), xxh3_64_intdigest(text[: footer.start()])
