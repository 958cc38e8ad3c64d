"""Detect a streamed reply that repeats itself without end.

Every few kilobytes, the end of the output is tested for a period: once as it is, and once with
its numbers masked. How long a periodic run may grow depends on what repeats. Nobody wants one
sentence hundreds of times, but equal rows and zeros are ordinary data.
"""

import re
from collections import defaultdict
from typing import Literal

import msgspec

from loopguard.loops.finding import Finding
from loopguard.loops.settings import LoopRules

OutputKind = Literal["text", "thinking", "arguments"]

_KB = 1024
_BLOCK = 2 * _KB
_MAX_PERIOD = 16 * _KB
_PROBE = 256
_MAX_CANDIDATES = 8
_MIN_REPEATS = 8
_MAX_NUMBERS_IN_PROSE = 2

_DIGITS = re.compile(rb"\\u[0-9a-fA-F]{4}|([0-9]+)")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_WORD = re.compile(r"[^\W\d_]{2,}")
_MARKUP = re.compile(r"[|{}\[\]=<>_\t]|\);|\",")
_SENTENCE_END = re.compile(r"[.!?…][\\\"'*)]*\s|[^\W\d][.!?][A-Z]|[\u3002\uff01\uff1f\u0964]")
_NAMES = {"text": "reply", "thinking": "model's thinking", "arguments": "tool call"}


class RepetitionDetector:
    """Watches one streamed reply. Memory is bounded, and most calls only append to a buffer."""

    __slots__ = ("_enabled", "_outputs", "_pending")

    def __init__(self, settings: LoopRules) -> None:
        self._enabled = "runaway" not in settings.disable
        self._pending: dict[OutputKind, bytearray] = defaultdict(bytearray)
        self._outputs: dict[OutputKind, _Output] = {}  # those that have filled a block

    def feed(self, kind: OutputKind, data: bytes) -> Finding | None:
        """Take the next piece of output, JSON-escaped or not. Return a finding to end the reply."""
        if not self._enabled:
            return None
        pending = self._pending[kind]
        pending += data
        return self._examine(kind, pending) if len(pending) >= _BLOCK else None

    def _examine(self, kind: OutputKind, pending: bytearray) -> Finding | None:
        output = self._outputs.setdefault(kind, _Output(kind))
        while len(pending) >= _BLOCK:
            if repeats := output.examine(_take_block(pending)):
                summary = f"the {_NAMES[kind]} repeated one passage {repeats} times"
                return Finding("runaway", True, repeats, summary, ())
        return None


def _take_block(pending: bytearray) -> bytes:
    """Cut between numbers, escapes and fences, so that masking does not depend on the cut."""
    block = bytes(pending[:_BLOCK])
    whole = block.rstrip(b"0123456789abcdefABCDEF`").removesuffix(b"u").rstrip(b"\\")
    block = whole if len(whole) >= _BLOCK // 2 else block
    del pending[: len(block)]
    return block


class _Run(msgspec.Struct):
    """The periodic run at the end of a stream of bytes."""

    tail: bytes = b""
    period: int = 0  # 0 if the end does not repeat
    length: int = 0

    def extend(self, block: bytes) -> None:
        self.tail = self.tail[-_MAX_PERIOD:] + block
        if self.period and self._repeats_at(self.period, len(block)):
            self.length += len(block)
            return
        self.period = self._find_period(len(block))
        self.length = self.period + len(block) if self.period else 0

    def _repeats_at(self, period: int, size: int) -> bool:
        return self.tail[-size:] == self.tail[-size - period : -period]

    def _find_period(self, size: int) -> int:
        probe, end = self.tail[-_PROBE:], len(self.tail) - 1
        for _ in range(_MAX_CANDIDATES):
            start = self.tail.rfind(probe, 0, end)
            if start < 0:
                break
            period = len(self.tail) - len(probe) - start
            if self._repeats_at(period, size):
                return period
            end = start + len(probe) - 1
        return 0

    def exceeds(self, size: int) -> bool:
        return self.length > max(size, _MIN_REPEATS * self.period)

    def passage(self) -> str:
        """The repeated text twice over, so that it is whole once wherever the block ended."""
        text = (self.tail[-self.period :] * 2).decode("utf-8", "ignore")
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "\n", text)


class _Output(msgspec.Struct):
    """One kind of output in a reply."""

    kind: OutputKind
    exact: _Run = msgspec.field(default_factory=_Run)
    masked: _Run = msgspec.field(default_factory=_Run)  # with every number made 0
    fences: int = 0

    def examine(self, block: bytes) -> int:
        """Take the next block. Return the number of repeats if it is too many, or else 0."""
        self.fences += block.count(b"```")
        is_file = self.kind == "arguments" or self.fences % 2 == 1

        self.exact.extend(block)
        if self.exact.exceeds(8 * _KB) and self.exact.exceeds(self._exact_limit(is_file)):
            return self.exact.length // self.exact.period
        if self.kind == "arguments":
            return 0
        masked = self.masked
        masked.extend(_DIGITS.sub(lambda found: b"0" if found[1] else found[0], block))
        if not is_file and masked.exceeds(min(1200 * masked.period, 128 * _KB)):
            passage = masked.passage()
            if passage.count("0") <= 2 * _MAX_NUMBERS_IN_PROSE and _is_prose(passage):
                return masked.length // masked.period
        return 0

    def _exact_limit(self, is_file: bool) -> int:
        """How many bytes of the present run are too many."""
        passage, period = self.exact.passage(), self.exact.period
        if passage.isspace():
            return 16 * _KB
        if _is_prose(passage):
            # A file may be filler text that was asked for.
            return min(1000 * period, 64 * _KB) if is_file else 12 * _KB
        if len(set(_WORD.findall(passage))) > 3:
            return min(1200 * period, 128 * _KB)
        return 256 * _KB


def _is_prose(passage: str) -> bool:
    """Whether the text is sentences or bare words, as opposed to rows, records or code."""
    letters = sum(map(str.isalpha, passage))
    if letters < 0.55 * len(passage) or len(_MARKUP.findall(passage)) > len(passage) / 50:
        return False
    bare_words = " " in passage and passage.replace(" ", "").isalpha()
    return bare_words or _SENTENCE_END.search(passage) is not None
