"""Read a reply that calls no tool: is it a plan, and which words does it use?"""

import re
from zlib import crc32

from xxhash import xxh3_64_intdigest

from loopguard.loops import noise
from loopguard.loops import vocabulary as known
from loopguard.loops.prints import Fingerprint, Is, Kind, Prose, digest, encode

SAMPLE_SIZE = 48
_READ_LIMIT = 4096
_PROMPT_LIMIT = 8192

_TASK = re.compile(
    r"^[ \t]{0,8}(?:[-*•]|(?:#|[Ss]tep |[Tt]ask )?\d{1,4}[.):])[ \t]{1,4}(.+)", re.MULTILINE
)
_LIST_IN_LINE = re.compile(r"[ (][1a][.)] [^\n]{3,120}[ (][2b][.)] ")
_QUOTED = re.compile(r'"([^"\n]{12,300})"(?!:)')
_SENTENCE_END = re.compile(r"[.!?;]\s|\n")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{1,2}")


def _words(text: str) -> list[bytes]:
    """In scripts that are written without spaces, two characters stand for a word."""
    return known.words(encode(text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)))


def reply_print(text: str, prompt: str | None) -> Fingerprint:
    head = text[:_READ_LIMIT]
    tasks = _TASK.findall(head) or (_QUOTED.findall(head) if head.startswith(("[", "{")) else [])
    # A list is judged by its items, whatever their order, numbering or introduction.
    is_list = len(tasks) >= 2 and 2 * sum(map(len, tasks)) >= len(head)
    parts = tasks if is_list else _SENTENCE_END.split(head)
    lines = [b" ".join(_words(part)) for part in parts]
    found = b" ".join(lines).split()
    intends = known.INTENT.within(found, known.as_line(found)) or _LIST_IN_LINE.search(head)
    flags = Is.PLAN if is_list or intends else 0
    figures = [word for word in found if word.isdigit() or word in known.TICKED]

    asked = echoed = 0
    if prompt is not None:
        asked = digest(prompt) or 1  # 0 stands for no prompt
        if flags & Is.PLAN:
            request = _words(prompt[:_PROMPT_LIMIT])
            line = known.as_line(request)
            echoed = sum(len(part) >= 12 and part in line for part in lines[:40])
            if known.TASK_LIST.within(request, line) and known.OBJECTIVE.within(request, line):
                flags |= Is.ASKS_FOR_PLAN

    content = b"\n".join(sorted(lines)) if is_list else b" ".join(found) or encode(head)
    rest = noise.steady(encode(text[_READ_LIMIT:])) if len(text) > _READ_LIMIT else b""
    prose = Prose(
        sample=tuple(sorted(map(crc32, set(found)))[:SAMPLE_SIZE]),
        figures=xxh3_64_intdigest(b" ".join(sorted(figures)) + rest),
        tasks=len(tasks) if is_list else 0,
        prompt=asked,
        echoed=echoed,
    )
    return Fingerprint(Kind.REPLY, "reply", (), xxh3_64_intdigest(content + rest), flags, prose)
