"""Reduce a tool's result to hashes at three levels of detail, and to sums of its numbers."""

import re
from itertools import filterfalse, repeat

import msgspec
from xxhash import xxh3_64_intdigest

from loopguard.loops.classify import noise
from loopguard.loops.classify.call import ClassifiedCall
from loopguard.loops.classify.noise import DIGITS
from loopguard.loops.classify.outcome import MESSAGE, outcome
from loopguard.loops.fingerprints import Flag, encode, sketch
from loopguard.loops.hints import words

_MIN_LINES, _MAX_LINES = 3, 400
_MAX_NUMBERS = 64
_SAMPLE, _WORDS_SAMPLED = 1024, 400  # bytes
_LINE_NUMBER = DIGITS + b":|.)> \t"
_ONLY_DIGITS = bytes(byte if byte in DIGITS else ord(" ") for byte in range(256))

_MEDIA = re.compile(rb"\[media (\w{16})\]")
_SHARE = re.compile(rb"(?<![\d./])(\d{1,9}(?:\.\d)?)\d*+(?: ?%|(?: of |/)\d++(?![\w/]))")
_AGE = re.compile(rb"(?<=\s)(?:[0-9]{1,3}[dhm]){1,3}(?![\w/])")
_RAISED = re.compile(rb"(?m)^(?!Assert)[\w.]{1,80}(?:Error|Exception): (?:\S+ \S+ |').+")
_ADDRESS = re.compile(rb'"(?:url|link|href)": ?"([^"]{1,300})"')


class ClassifiedResult(msgspec.Struct, gc=False):
    """The fields are those of a `CallFingerprint`."""

    result: int
    outline: int
    gist: int
    flags: int
    offers: list[bytes]
    lines: bytes
    footer: tuple[int, int] | None
    numbers: int
    shares: int
    durations: int
    words: int
    duplicates: int


def classify_result(text: str, failed: bool, call: ClassifiedCall) -> ClassifiedResult:
    raw = encode(noise.without_client_blocks(text))
    if b"[media " not in raw:
        return _classify_text(raw, failed, call)
    # A picture is content whatever the words beside it say, so no rule for noise may see its hash.
    found = _classify_text(_MEDIA.sub(b"[media]", raw), failed, call)
    media = xxh3_64_intdigest(b"".join(_MEDIA.findall(raw)))
    found.result ^= media
    found.outline ^= media
    found.gist ^= media
    found.lines, found.footer = b"", None
    found.flags &= ~(Flag.NOTHING | Flag.RECEIPT | Flag.SILENT)
    return found


def _classify_text(raw: bytes, failed: bool, call: ClassifiedCall) -> ClassifiedResult:
    if call.flags & Flag.SEARCH and b"ps" in call.words:  # `ps | grep` finds itself
        raw = b"\n".join(line for line in raw.split(b"\n") if b"grep " not in line)
    page = noise.without_element_numbers(raw)
    steady, durations = noise.without_times(page or raw)
    flags, own = outcome(steady, failed, call)
    flags |= Flag.PAGE if page else 0
    if b"Traceback (most" in steady:  # it quotes the code, and names no item
        flags &= ~Flag.ECHO
    if flags & Flag.PENDING:  # or a wait would begin anew with every minute of its age
        steady = _AGE.sub(b"#", steady)
    plain = noise.without_ids(steady)
    # Keep times and ids if the result has hardly anything else, since they are then the answer.
    is_answer = own and not flags & (Flag.FAILED | Flag.NOTHING | Flag.RECEIPT | Flag.PENDING)
    max_words = 1 if durations else 0  # as in "elapsed 12s"
    if is_answer and len(raw) <= MESSAGE and sum(map(bytes.isalpha, words(plain))) <= max_words:
        steady, plain = raw, noise.without_ids(raw)

    rows = plain.split(b"\n")
    lines = set(map(bytes.lstrip, rows, repeat(_LINE_NUMBER)))
    outline = plain.translate(None, DIGITS)
    # An action is compared by the shapes of its lines. What was read is compared as it stands.
    by_shape = flags & Flag.FAILED or not call.flags & Flag.READ
    shapes = set(map(bytes.strip, outline.split(b"\n"))) if by_shape else lines
    if by_shape:
        outline = b"\n".join(sorted(shapes))
    offset = xxh3_64_intdigest(outline, 1) >> 2
    ends = plain if len(plain) <= 2 * _SAMPLE else plain[:_SAMPLE] + b"\n" + plain[-_SAMPLE:]
    numbers = plain.translate(_ONLY_DIGITS).split()
    sample = words(plain[:_WORDS_SAMPLED])
    is_numeric = len(numbers) > 4 and 3 * sum(map(bytes.isdigit, sample)) > len(sample)
    is_text = _MIN_LINES <= len(lines) <= _MAX_LINES and 2 * len(lines) >= len(rows)
    shares = _SHARE.findall(ends) if numbers and _may_have_shares(ends) else []
    return ClassifiedResult(
        result=xxh3_64_intdigest(steady),
        outline=xxh3_64_intdigest(outline),
        gist=xxh3_64_intdigest(_gist(plain if flags & Flag.FAILED else steady, own, flags, call)),
        flags=flags,
        offers=own[:16] if own and flags & Flag.BRIEF and not flags & Flag.FAILED else [],
        lines=sketch(shapes) if is_text else b"",
        footer=_footer(steady),
        numbers=offset + _weighted_sum(numbers),
        shares=offset + int(10 * sum(map(float, shares[:_MAX_NUMBERS]))),
        durations=offset + _weighted_sum(b" ".join(durations[:2]).translate(_ONLY_DIGITS).split()),
        words=0 if is_numeric else len(set(filterfalse(bytes.isdigit, sample))),
        duplicates=len(rows) - len(lines),
    )


def _may_have_shares(text: bytes) -> bool:
    around_digits = text.translate(noise.ZEROES)
    return any(map(around_digits.__contains__, (b"0%", b"0 %", b"0/0", b"0 of 0")))


def _weighted_sum(numbers: list[bytes]) -> int:
    """Earlier numbers weigh more, so "2 failed, 8 passed" is less than "3 failed, 7 passed"."""
    if len(numbers) > _MAX_NUMBERS:
        numbers = numbers[: _MAX_NUMBERS // 2] + numbers[-_MAX_NUMBERS // 2 :]
    return sum([weight * int(number[-12:]) for weight, number in enumerate(numbers[::-1], 1)])


def _gist(text: bytes, own: list[bytes] | None, flags: int, call: ClassifiedCall) -> bytes:
    """The result without what it repeats of the call and, for a failure, without its numbers."""
    # A traceback's frames differ with the attempt, though its exception does not.
    is_traceback = flags & Flag.FAILED and b"Traceback (most" in text
    if is_traceback and (raised := _RAISED.findall(text[-MESSAGE:])):
        return b" ".join(words(raised[-1].translate(None, DIGITS)))
    if own is not None and flags & (Flag.FAILED | Flag.NOTHING):
        return b" ".join([word for word in own if word.translate(None, DIGITS) == word])
    # The hits of a web search, whatever their order, scores and snippets.
    may_be_hits = call.flags & Flag.SEARCH and text.startswith((b"{", b"["))
    if may_be_hits and len(addresses := set(_ADDRESS.findall(text))) >= _MIN_LINES:
        return b" ".join(sorted(addresses))
    values = [encode(value[:2000]).strip() for _, value in call.shown[:8]]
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
    body, *last = text.rsplit(b"\n", 2)
    while last and (len(last[0]) > 160 or last[0].translate(None, DIGITS) == last[0]):
        body += b"\n" + last.pop(0)
    if not last:
        return None
    return xxh3_64_intdigest(b"".join(last).translate(None, DIGITS + b"#: ")), xxh3_64_intdigest(
        body
    )
