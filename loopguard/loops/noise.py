"""Remove what differs between two runs of one call although nothing has happened.

Every pattern starts at a literal or a digit and has bounded repeats, so the work is linear.
"""

import re
import string

from xxhash import xxh3_64_hexdigest

from loopguard.loops.vocabulary import words

_REMINDER_START, _REMINDER_END = "<system-reminder>", "</system-reminder>"
_EDGE = 32_768

_CLASSES = bytes(
    ord("0" if chr(byte) in string.digits else "a" if chr(byte) in string.ascii_letters else " ")
    for byte in range(256)
)
_MEASURE = re.compile(
    rb"""[0-9](?<![0-9A-Za-z.].)(?=[0-9]{0,13}+(?:[-:.,a-z\xc2]|\ [mns\xc2])|[0-9]{9})(?:
        [0-9]{3}-[0-9]{2}-[0-9]{2}[T\ ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]{1,9})?)?  # date
      | [0-9]?:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,9})?  # clock
      | (?<=0)x[0-9a-fA-F]{6,16}  # address
      | (?<=1)[5-9][0-9]{8}(?:[0-9]{3}|\.[0-9]{1,9})?\b  # Unix time
      | [0-9]{0,9}(?:[hm]\ ?[0-9]{1,2}){0,2}(?:[.,][0-9]{1,18})?\ ?  # duration
        (?:(?:[mnu]|\xc2\xb5)?s|m?secs?|(?:milli)?seconds?|mins?|minutes?)\b
    )""",
    re.VERBOSE,
)
_UUID = re.compile(rb"-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{12}")
# A label that says its value describes this one exchange, and not what was asked for.
_LABEL = re.compile(
    rb"""(?<![a-z])(?:
        (?:request|req|trace|span|correlation|message|msg|chunk|call|invocation|response
          |execution|process|thread|transaction)[-_\ ]?id
      | p[gp]?id | nonce | etag | timestamp | ts | attempt | token.count | goroutine
      | wall.?time | elapsed | duration | latency | took | uptime | runtime
      | ms | millis | secs | seconds
    )[\\"':=>\#\ ]{1,6}\Z
    | (?<![a-z])(?:req|msg|call|trace)[-_]\Z""",
    re.VERBOSE,
)
# These may label an item, unless the value is too long for anyone to have chosen it.
_WEAK_LABEL = re.compile(rb"""(?:"id|\brequest|\btrace|\bref|\bmessage)[\\"':=\ ]{1,6}\Z""")
_LONG_VALUE = 12
_LABEL_ENDS = frozenset(
    b"id pid pgid ppid requestid reqid traceid spanid correlationid messageid msgid chunkid callid "
    b"invocationid responseid executionid processid threadid transactionid nonce etag timestamp ts "
    b"attempt count goroutine time walltime elapsed duration latency took uptime runtime ms millis "
    b"secs seconds req msg call trace request ref message".split()
)
_LABEL_EDGE = 256
_VALUE = re.compile(rb"""[-_\\"':=>\#\ ]{1,6}+([-\w.]{1,64}(?::[0-9][\w.]{0,12}){0,3})""")
_DIGIT = re.compile(rb"[0-9]|\A[a-f]{6}\Z")
_HEX = re.compile(rb"[0-9a-fA-F]+")
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_NUMBER = re.compile(rb"[0-9]+")


def without_reminders(text: str) -> str:
    if _REMINDER_START not in text:
        return text
    first, *rest = text.split(_REMINDER_START)
    return first + "".join(
        after if closed else inside
        for inside, closed, after in (part.partition(_REMINDER_END) for part in rest)
    )


def steady(data: bytes) -> bytes:
    """Without times, durations, addresses, and the ids of processes and requests."""
    if len(data) > 2 * _EDGE:
        data = _abridged(data)
    if b"\x1b" in data:
        data = _COLOUR.sub(b"", data)
    if len(data) <= 3 * _LABEL_EDGE:
        data = _unlabelled(data)
    else:
        # In a long result such labels belong to the envelope, which is at the ends.
        data = _unlabelled(data[:_LABEL_EDGE]) + data[_LABEL_EDGE:]
        data = data[:-_LABEL_EDGE] + _unlabelled(data[-_LABEL_EDGE:])
    return _MEASURE.sub(b"#", data).strip()


def without_ids(data: bytes) -> bytes:
    """Also without anything that looks random, which could be noise or could be the answer."""
    if uuids := [match.span() for match in _UUID.finditer(data)]:
        data = _cut(data, [(max(start - 8, 0), end) for start, end in uuids])
    classes = data.translate(_CLASSES) + b" "
    spans = []
    end = 0
    while (found := classes.find(b"0a", end)) >= 0:
        start, end = classes.rfind(b" ", 0, found) + 1, classes.find(b" ", found)
        if end - start >= 6 and (
            _HEX.fullmatch(data, start, end)
            or classes.count(b"0a", start, end) + classes.count(b"a0", start, end) >= 3
        ):
            spans.append((start, end))
    return _cut(data, spans) if spans else data


def without_numbers(data: bytes) -> bytes:
    return _NUMBER.sub(b"#", data)


def _unlabelled(data: bytes) -> bytes:
    # Splitting into words is far quicker than trying every label at every position.
    labels = _LABEL_ENDS.intersection(words(data))
    if not labels:
        return data
    lower = data.lower()
    spans = set()
    for label in labels:
        end = 0
        while (start := lower.find(label, end)) >= 0:
            end = start + len(label)
            value = _VALUE.match(lower, end)
            if not value or not _DIGIT.search(value[1]):
                continue
            lead = lower[max(start - 14, 0) : value.start(1)]
            if _LABEL.search(lead) or (len(value[1]) >= _LONG_VALUE and _WEAK_LABEL.search(lead)):
                spans.add(value.span(1))
    return _cut(data, sorted(spans))


def _cut(data: bytes, spans: list[tuple[int, int]]) -> bytes:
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
    letters = middle.translate(bytes.maketrans(b"0123456789", b"ghijklmnop"))
    return b"%b %b %b" % (data[:start], letters, data[end:])
