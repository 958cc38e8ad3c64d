"""Remove what differs between two runs of one call although nothing has happened.

Noise is told by its form. Every pattern starts at a literal or a digit and has bounded repeats,
so the work is linear.
"""

import re
import string

from xxhash import xxh3_64_hexdigest

from loopguard.loops.hints import CLIENT, LABELS, words

DIGITS = string.digits.encode()
_EDGE = 32_768  # of a longer result, noise is removed only from this much of each end
_ENVELOPE = 256  # at each end of a result, this many bytes may be the client's
_MIN_ID = 6

_BLOCKS = [(f"<{name}>", f"</{name}>") for name in CLIENT["blocks"]]
_ANY_BLOCK = re.compile("|".join(start for start, _ in _BLOCKS))
_APPENDED = re.compile("|".join(map(re.escape, CLIENT["appended"])))
# Makes every digit "0", every letter "a", and all else a space.
_CLASSES = bytes(
    ord("0" if chr(byte) in string.digits else "a" if chr(byte) in string.ascii_letters else " ")
    for byte in range(256)
)
# `_TIME` is matched where every digit is 0, since a search for one literal is many times quicker.
ZEROES = bytes.maketrans(b"123456789", b"000000000")
_TIME = re.compile(
    rb"""0(?<![0A-Za-z.].)(?=0{0,13}+(?:[-:.,a-z\xc2]|\ [mnsu\xc2])|0{9})(?:
        000-00-00(?P<time_of_day>[T\ ]00:00(?::00(?:[.,]0{1,9})?)?)
      | 0?:00:00(?:[.,]0{1,9})?  # clock
      | x[0a-fA-F]{6,16}  # address
      | (?P<unix_time>0{9}(?:000|\.0{1,9})?)\b
      | (?P<duration>0{0,9}(?:[hm]\ ?00?){0,2}(?:[.,]0{1,18})?\ ?
        (?:(?:[mnu]|\xc2\xb5)?s|m?secs?|(?:milli)?seconds?|mins?|minutes?))\b
    )""",
    re.VERBOSE,
)
_TIME_LABEL = re.compile(
    rb"(?i)(?:time|stamp|date|now|created|(?<![a-z])(?:at|ts?)|(?-i:At)|\[)(?:_?m?s|d)?\W{0,5}\Z"
)
_APPOINTMENT = re.compile(rb".\d\d:(?:00|15|30|45)")
_LABELS = [label.split(b"_") for label in LABELS["volatile"]]
_LABEL_ENDS = frozenset(end for label in _LABELS for end in (label[-1], b"".join(label)))
_LABELLED = re.compile(
    rb"""(?<![a-z])(?:%b)[\\"':=>\# ]{1,6}+((?=[-\w.]{0,40}\d|[a-f]{6}\b|\w{16})[-\w.]{1,64})"""
    % b"|".join(b"[-_ ]?".join(label) for label in _LABELS)
)
_UUID = re.compile(rb"-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{12}")
_DIGIT_BY_LETTER = re.compile(rb"0(?:a|(?<=a0))")
_HEX = re.compile(rb"[0-9a-fA-F]+")
_SCRATCH_NAME = re.compile(rb"/tmp/(?:cc|tmp|\w{1,12}[-_.](?=[a-z]{0,5}[A-Z]))[\w.]{6,40}")
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,20}[A-Za-z]")
# Playwright's, and accessibility trees as BrowserGym, WebArena and Chrome's DevTools print them.
_SNAPSHOT_SIGNS = (b"[ref=", b" RootWebArea", b"accessibility tree")
_ELEMENT = re.compile(rb"\[(?:ref=\w{1,12}\]|[a-z]{0,2}\d{1,7}\](?= [A-Za-z]))|uid=\d{1,6}_\d{1,6}")


def without_client_blocks(text: str) -> str:
    """Remove the reminders and the like that a client puts in a result or a message."""
    if _ANY_BLOCK.search(text):
        for start, end in _BLOCKS:
            first, *rest = text.split(start)
            parts = (part.partition(end) for part in rest)
            text = first + "".join(after if closed else inside for inside, closed, after in parts)
    appended = _APPENDED.search(text, len(text) - 2 * _ENVELOPE)
    return text[: appended.start()] if appended else text


def without_element_numbers(data: bytes) -> bytes | None:
    """A browser's snapshot less the numbers that it gives elements anew each time, if it is one."""
    if not any(map(data.__contains__, _SNAPSHOT_SIGNS)):
        return None
    page, references = _ELEMENT.subn(b"", data)
    return page if references >= 3 else None


def without_times(data: bytes) -> tuple[bytes, list[bytes]]:
    """Remove times, durations, addresses and labelled ids. Return the rest, and the durations."""
    if len(data) > 2 * _EDGE:
        data = _abridged(data)
    if b"\x1b" in data:
        data = _COLOUR.sub(b"", data)
    spans, durations = [], []
    for match in _TIME.finditer(data.translate(ZEROES)):
        if match.lastgroup == "duration":
            durations.append(data[match.start() : match.end()])
        elif match.lastgroup and not _is_the_clock(data, match):
            continue
        # The date stays: a clock's changes once a day, and a cursor's with every call.
        spans.append(match.span("time_of_day" if match.lastgroup == "time_of_day" else 0))
    data = _cut(data, spans)
    if len(data) <= 3 * _ENVELOPE:
        return _unlabelled(data).strip(), durations
    # In a long result, ids of the exchange are at the ends, and those within are items.
    head, middle, tail = data[:_ENVELOPE], data[_ENVELOPE:-_ENVELOPE], data[-_ENVELOPE:]
    return (_unlabelled(head) + middle + _unlabelled(tail)).strip(), durations


def without_ids(data: bytes) -> bytes:
    """Remove anything that looks random, which could be noise or could be the answer."""
    if _UUID.search(data):
        data = _cut(data, [(max(m.start() - 8, 0), m.end()) for m in _UUID.finditer(data)])
    if b"/tmp/" in data:
        data = _SCRATCH_NAME.sub(b"#", data)
    classes = data.translate(_CLASSES) + b" "
    spans = []
    end = 0
    # Look at each word that has a seam: a place where a digit meets a letter.
    while seam := _DIGIT_BY_LETTER.search(classes, end):
        start, end = classes.rfind(b" ", 0, seam.start()) + 1, classes.find(b" ", seam.start())
        if end - start < _MIN_ID:
            continue
        seams = classes.count(b"0a", start, end) + classes.count(b"a0", start, end)
        if seams >= (2 if end - start >= 2 * _MIN_ID else 3) or _HEX.fullmatch(data, start, end):
            spans.append((start, end))
    return _cut(data, spans)


def _is_the_clock(data: bytes, match: re.Match[bytes]) -> bool:
    start, end = match.span()
    lead = data[max(start - 16, 0) : start]
    if match.lastgroup == "time_of_day":
        is_cursor = any(word in LABELS["cursor"] for word in words(lead)[-1:])
        return not (is_cursor or _APPOINTMENT.fullmatch(data, match.start("time_of_day"), end))
    # A count of bytes or rows may be as large as a Unix time, but has no label or fraction.
    is_this_era = b"15" <= data[start : start + 2] <= b"19"
    return is_this_era and (b"." in data[start:end] or bool(_TIME_LABEL.search(lead)))


def _unlabelled(data: bytes) -> bytes:
    # Splitting into words is far quicker than trying every label at every position.
    if _LABEL_ENDS.isdisjoint(words(data)):
        return data
    return _cut(data, [match.span(1) for match in _LABELLED.finditer(data.lower())])


def _cut(data: bytes, spans: list[tuple[int, int]]) -> bytes:
    """Put "#" in place of each span."""
    if not spans:
        return data
    kept, position = [], 0
    for start, end in spans:
        if start >= position:
            kept.append(data[position:start])
        position = max(position, end)
    return b"#".join([*kept, data[position:]])


def _abridged(data: bytes) -> bytes:
    """The two ends, with a hash in place of the middle.

    The cuts are counted in separators, not bytes: noise of another length must not move them.
    """
    start, end = _EDGE, len(data) - _EDGE
    for separator in (b"\n", b",", b" "):
        head, tail = data[:_EDGE].split(separator, 40), data[-_EDGE:].rsplit(separator, 40)
        if len(head) == len(tail) == 41:
            start, end = start - len(head[-1]), end + len(tail[0])
            break
    # Spelt in letters, so that it is not taken for an id and removed.
    middle = xxh3_64_hexdigest(memoryview(data)[start:end]).encode()
    letters = middle.translate(bytes.maketrans(DIGITS, b"ghijklmnop"))
    return b"%b %b %b" % (data[:start], letters, data[end:])
