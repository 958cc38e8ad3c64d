"""Read a reply that calls no tool: is it a plan, and which words does it use?"""

import re
from zlib import crc32

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from loopguard.loops.classify.noise import DIGITS, without_times
from loopguard.loops.fingerprints import Fingerprint, Flag, Kind, Prose, digest, encode
from loopguard.loops.hints import CLIENT, COUNTERS, TALK, words

SAMPLE_SIZE = 48
_READ_LIMIT = 4096
_PROMPT_LIMIT = 8192
_WORD_BITS = 8192

_TASK = re.compile(
    r"^[ \t]{0,8}(?:[-*•]|(?:#|[Ss]tep |[Tt]ask )?\d{1,4}[.):])[ \t]{1,4}(.+)", re.MULTILINE
)
_LIST_IN_LINE = re.compile(r"[ (][1a][.)] [^\n]{3,120}[ (][2b][.)] ")
_QUOTED = re.compile(r'"([^"\n]{12,300})"(?!:)')
_SENTENCE_END = re.compile(r"[.!?;]\s|\n")
_ASIDES = tuple(opening.encode() for opening in CLIENT["asides"])
_TICKED = TALK.words["ticked"]
_ORDINAL = re.compile(rb"\W{0,3}\d{1,4}[.):] ")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{1,2}")


def _words(text: str) -> list[bytes]:
    """In scripts that are written without spaces, two characters stand for a word."""
    return words(encode(text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)))


def reply_fingerprint(text: str, prompt: str | None) -> Fingerprint:
    head = text[:_READ_LIMIT]
    tasks = _TASK.findall(head) or (_QUOTED.findall(head) if head.startswith(("[", "{")) else [])
    # A list is judged by its items, whatever their order, numbering or introduction.
    is_list = len(tasks) >= 2 and 2 * sum(map(len, tasks)) >= len(head)
    parts = tasks if is_list else _SENTENCE_END.split(head)
    lines = [b" ".join(_words(part)) for part in parts]
    found = b" ".join(lines).split()
    intends = "intent" in TALK.find(found) or _LIST_IN_LINE.search(head)
    flags = Flag.PLAN if is_list or intends else 0
    figures = [word for word in found if word.isdigit() or word in _TICKED]

    asked = echoed = 0
    if prompt is not None:
        asked = digest(prompt) or 1  # 0 stands for no prompt
        if flags & Flag.PLAN:
            request = _words(prompt[-_PROMPT_LIMIT:])
            line = b" ".join(request)
            echoed = sum(len(part) >= 12 and part in line for part in lines[:40])
            if TALK.find(request) >= {"task_list", "objective"}:
                flags |= Flag.ASKS_FOR_PLAN

    content = b"\n".join(sorted(lines)) if is_list else b" ".join(found) or encode(head)
    rest = without_times(encode(text[_READ_LIMIT:]))[0] if len(text) > _READ_LIMIT else b""
    prose = Prose(
        sample=tuple(sorted(map(crc32, set(found)))[:SAMPLE_SIZE]),
        figures=xxh3_64_intdigest(b" ".join(sorted(figures)) + rest),
        tasks=len(tasks) if is_list else 0,
        prompt=asked,
        echoed=echoed,
    )
    return Fingerprint(Kind.REPLY, "reply", (), xxh3_64_intdigest(content + rest), flags, prose)


def with_action(reply: Fingerprint, action: int, text: str, prompt: str) -> Fingerprint:
    """Add what shows whether an agent that rebuilds its one message sees anything new in it."""
    assert reply.prose is not None
    shown: set[bytes] = set()
    for line in set(without_times(encode(prompt))[0].split(b"\n")):
        if line.startswith(_ASIDES):
            continue
        without_numbers = words(line.translate(None, DIGITS))
        counts = _ORDINAL.match(line) or not COUNTERS["counted"].isdisjoint(without_numbers)
        shown.update(without_numbers if counts else words(line))
    own = _word_bits(set(words(encode(text))))
    prose = replace(reply.prose, action=action, prompt_words=_word_bits(shown), reply_words=own)
    return replace(reply, prose=prose)


def _word_bits(found: set[bytes]) -> bytes:
    bits = bytearray(_WORD_BITS // 8)
    for crc in map(crc32, found):
        bits[crc % _WORD_BITS // 8] |= 1 << crc % 8
    return bytes(bits)
