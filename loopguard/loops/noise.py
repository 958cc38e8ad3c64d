"""Remove what differs between two runs of one call although nothing has happened.

Every pattern starts at a literal or a digit and has bounded repeats, so the work is linear.
"""

import re
import string
from collections.abc import Callable

from xxhash import xxh3_64_hexdigest

from loopguard.loops.vocabulary import words

# Claude Code's and Cline's.
_REMINDERS = (
    ("<system-reminder>", "</system-reminder>"),
    ("<environment_details>", "</environment_details>"),
)
_EDGE = 32_768

# Makes every digit "0", every letter "a", and all else a space.
_CLASSES = bytes(
    ord("0" if chr(byte) in string.digits else "a" if chr(byte) in string.ascii_letters else " ")
    for byte in range(256)
)
# Matched where every digit is 0, since the search for one literal is many times the quicker.
_ZEROES = bytes.maketrans(b"123456789", b"000000000")
_MEASURE = re.compile(
    rb"""0(?<![0A-Za-z.].)(?=0{0,13}+(?:[-:.,a-z\xc2]|\ [mns\xc2])|0{9})(?:
        000-00-00(?P<time_of_day>[T\ ]00:00(?::00(?:[.,]0{1,9})?)?)
      | 0?:00:00(?:[.,]0{1,9})?  # clock
      | x[0a-fA-F]{6,16}  # address
      | (?P<unix_time>0{9}(?:000|\.0{1,9})?)\b
      | 0{0,9}(?:[hm]\ ?00?){0,2}(?:[.,]0{1,18})?\ ?  # duration
        (?:(?:[mnu]|\xc2\xb5)?s|m?secs?|(?:milli)?seconds?|mins?|minutes?)\b
    )""",
    re.VERBOSE,
)
_THIS_ERA = (b"15", b"16", b"17", b"18", b"19")  # how Unix times from 2017 to 2033 begin
_TIME_LABEL = re.compile(
    rb"(?:time|stamp|date|epoch|clock|now|when|created|expires|(?<![a-z])(?:at|ts?)|(?-i:At)|\[)"
    rb"(?:_?m?s|d)?\W{0,5}\Z",
    re.IGNORECASE,
)
# These lead up to a position in the data, which is no reading of a clock.
_CURSOR_LABEL = re.compile(
    rb"(?:up.?to|until|through|before|after|since|cursor|watermark|checkpoint|oldest|reached"
    rb"|older than|(?<![a-z])(?:to|from|for))\W{1,5}\Z",
    re.IGNORECASE,
)
_APPOINTMENT = re.compile(rb".\d\d:(?:00|15|30|45)")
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
_ENVELOPE = 256
_VALUE = re.compile(rb"""[-_\\"':=>\#\ ]{1,6}+([-\w.]{1,64}(?::[0-9][\w.]{0,12}){0,3})""")
_GENERATED = re.compile(rb"[0-9]|\A[a-f]{6}\Z|\A\w{16}")
_SEAM = re.compile(rb"0(?:a|(?<=a0))")  # where a digit meets a letter
_HEX = re.compile(rb"[0-9a-fA-F]+")
# Numbers that count nothing and name no item. Matched where every digit is 0.
_SERIAL = re.compile(
    rb"""0(?<![0.].)(?:
        0{6,}+(?!\ ?b)  # too long for a count, unless of bytes
      | (?<=[(\[=].)(?<!s\ \(.)(?<!ing\ \(.)(?<!left\ \(.)  # unless it is "errors (1234)",
        0{3,6}(?=[)\]]|==)  # a number alone in brackets is a process or a thread
      | (?<=:.)0{4}\b(?<=[0\]]:00000)  # the port that a connection happened to get
      | 0{0,6}(?=\ {1,3}(?:Segmentation|Abort|Killed|Bus\ error|Illegal|Floating|Terminated|Trace/))
      | 0{0,9}(?:\.0{1,9})?(?=\ ?[A-Za-z]{0,12}/s(?:ec)?\b)  # a rate
      | (?:(?<=\#0\ .)|(?<=\#00\ .))0{0,5}\.0{1,3}(?=\ )  # seconds into a step of `docker build`
    )""",
    re.VERBOSE,
)
_SERIAL_LABELS = tuple(
    re.compile(rb"%b\W{1,3}[0-9]+" % label)  # one each, since a literal is found quickly
    for label in (b"seed", b"pid", b"PID", b"goroutine", b"thread", b"Thread", rb"\(node")
)
_USAGE = re.compile(rb"<usage>[^<]{0,300}</usage>")
_SCRATCH = re.compile(rb"""/(?:tmp|var/folders|_logs)/[^\s'":]{1,200}""")
_SCRATCH_FILE = re.compile(rb"\A(?:(?:cc|tmp\.?)\w{6,}|pytest-[0-9]+)")
_PLAIN_ID = re.compile(
    rb"(?<![a-z])(id\W{1,4}(?=[\w-]{0,20}\d)|(?:process|message|msg)\W{1,3}(?=\d{3}))[\w-]{1,60}",
    re.IGNORECASE,
)
# Playwright's, and accessibility trees as BrowserGym, WebArena and Chrome's DevTools print them.
_SNAPSHOT_SIGNS = (b"[ref=", b" RootWebArea", b"accessibility tree")
_ELEMENT = re.compile(rb"\[(?:ref=\w{1,12}\]|[a-z]{0,2}\d{1,7}\](?= [A-Za-z]))|uid=\d{1,6}_\d{1,6}")
_NOTEBOOK_CELL = re.compile(rb"\b(?:In|Out)\[\d{1,6}\]|ipython-input-[\w-]{1,24}")
_LAG = re.compile(rb"behind|lag(?<![a-z]lag)(?![a-z])")
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_AGE = re.compile(rb"(?<=\s)(?:[0-9]{1,3}[dhm]){1,3}(?![\w/])")
_PARTS = re.compile(rb"[A-Za-z0-9-]++|[^A-Za-z0-9-]++")
_NUMBER = re.compile(rb"[0-9]+")


def without_reminders(text: str) -> str:
    for start, end in _REMINDERS:
        if start in text:
            first, *rest = text.split(start)
            parts = (part.partition(end) for part in rest)
            text = first + "".join(after if closed else inside for inside, closed, after in parts)
    return text


def without_element_references(data: bytes) -> bytes | None:
    """A browser's snapshot less the numbers that it gives elements anew each time, if it is one."""
    if not any(map(data.__contains__, _SNAPSHOT_SIGNS)):
        return None
    page, references = _ELEMENT.subn(b"", data)
    return page if references >= 3 else None


def steady(data: bytes) -> bytes:
    """Without times, durations, addresses, and the ids of processes and requests."""
    if len(data) > 2 * _EDGE:
        data = _abridged(data)
    if b"\x1b" in data:
        data = _COLOUR.sub(b"", data)
    if b"In[" in data or b"Out[" in data or b"ipython-input" in data:
        data = _NOTEBOOK_CELL.sub(b"#", data)
    if b"</usage>" in data[-_ENVELOPE:]:  # what a sub-agent spent
        data = _USAGE.sub(b"", data)
    spans = [
        match.span(match.lastgroup if match.lastgroup == "time_of_day" else 0)
        for match in _MEASURE.finditer(data.translate(_ZEROES))
        if (_is_the_clock(data, match) if match.lastgroup else not _is_a_lag(data, match))
    ]
    return at_the_ends(_unlabelled, _cut(data, spans)).strip()


def at_the_ends(remove: Callable[[bytes], bytes], data: bytes) -> bytes:
    """In a long result, ids of the exchange are in the envelope, and those within are items."""
    if len(data) <= 3 * _ENVELOPE:
        return remove(data)
    return remove(data[:_ENVELOPE]) + data[_ENVELOPE:-_ENVELOPE] + remove(data[-_ENVELOPE:])


def without_ids(data: bytes) -> bytes:
    """Also without anything that looks random, which could be noise or could be the answer."""
    if _UUID.search(data):
        data = _cut(data, [(max(m.start() - 8, 0), m.end()) for m in _UUID.finditer(data)])
    classes = data.translate(_CLASSES) + b" "
    spans = []
    end = 0
    while seam := _SEAM.search(classes, end):
        start, end = classes.rfind(b" ", 0, seam.start()) + 1, classes.find(b" ", seam.start())
        if end - start >= 6 and (
            _HEX.fullmatch(data, start, end)
            or classes.count(b"0a", start, end) + classes.count(b"a0", start, end) >= 3
        ):
            spans.append((start, end))
    return _cut(data, spans)


def without_lone_id(line: bytes) -> bytes:
    """Without the one number that is labelled as an id. Several would be a page of items."""
    lower = line.lower()
    # Quicker than the pattern. "ess" is in both "process" and "message".
    if b"id" not in lower and b"ess" not in lower and b"msg" not in lower:
        return line
    found = list(_PLAIN_ID.finditer(line))
    return _cut(line, [(found[0].end(1), found[0].end())]) if len(found) == 1 else line


def without_serials(data: bytes) -> bytes:
    """Without the reference numbers, process ids, seeds, rates and scratch files of a failure."""
    data = _SCRATCH.sub(_scratch_path, data)
    for labelled in _SERIAL_LABELS:
        data = labelled.sub(b"#", data)
    return _cut(data, [match.span() for match in _SERIAL.finditer(data.translate(_ZEROES))])


def _scratch_path(path: re.Match[bytes]) -> bytes:
    """The folders are made for one run. The file's name counts, unless it is made up too."""
    _, root, *folders, name = path[0].split(b"/")
    if root == b"_logs":
        return b"#"
    kept = [b"#"] if root == b"var" else map(without_numbers, folders[1:])
    return b"/".join([b"#", *kept, _SCRATCH_FILE.sub(b"#", name)])


def without_own_grep(listing: bytes) -> bytes:
    """In `ps | grep`, the search finds itself, with a new process id each time."""
    return b"\n".join(line for line in listing.split(b"\n") if b"grep " not in line)


def without_ages(data: bytes) -> bytes:
    """Without "5m" or "2d3h", which elsewhere may be a size or a distance."""
    return _AGE.sub(b"#", data)


def without_codes(data: bytes) -> bytes:
    """Without any word that has a digit in it."""
    return b" ".join([b"#" if _NUMBER.search(part) else part for part in _PARTS.findall(data)])


def without_numbers(data: bytes) -> bytes:
    return _NUMBER.sub(b"#", data)


def _is_a_lag(data: bytes, match: re.Match[bytes]) -> bool:
    """How far behind a thing is looks like a duration, and is its progress."""
    return bool(_LAG.search(data, max(match.start() - 16, 0), match.end() + 8))


def _is_the_clock(data: bytes, match: re.Match[bytes]) -> bool:
    start, end = match.span()
    if match.lastgroup == "time_of_day":
        # The date always stays: a clock's changes once a day, and a cursor's with every call.
        return not (
            _CURSOR_LABEL.search(data, max(start - 16, 0), start)
            or _APPOINTMENT.fullmatch(data, match.start("time_of_day"), end)
        )
    # A count of bytes or rows may be as large as a Unix time, but has no label or fraction.
    return data.startswith(_THIS_ERA, start) and bool(
        b"." in data[start:end] or _TIME_LABEL.search(data, max(start - 16, 0), start)
    )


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
            if not value or not _GENERATED.search(value[1]):
                continue
            lead = lower[max(start - 14, 0) : value.start(1)]
            if _LABEL.search(lead) or (len(value[1]) >= _LONG_VALUE and _WEAK_LABEL.search(lead)):
                spans.add(value.span(1))
    return _cut(data, sorted(spans))


def _cut(data: bytes, spans: list[tuple[int, int]]) -> bytes:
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
    letters = middle.translate(bytes.maketrans(b"0123456789", b"ghijklmnop"))
    return b"%b %b %b" % (data[:start], letters, data[end:])
