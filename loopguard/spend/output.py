"""How many tokens a model has written so far, before its provider says.

What has been streamed is measured. Reasoning may be hidden or only summarised, so for the time in
which no answer is arriving, the model is taken to write at its provider's top rate.
"""

import re

import msgspec

from loopguard.wire.output import Output, runs

# About what a tokenizer takes as one token: a short word, a digit, an escape or a symbol.
_PIECE = re.compile(rb" ?[A-Z]?[a-z]{1,7}| ?[A-Z]{1,2}|\\.| {2,8}| ?.", re.DOTALL)
# The hungriest tokenizers need about a fifth more tokens than there are pieces.
_TOKENS_PER_PIECE = 1.2
# The start of a word, or of a character outside ASCII. Each takes about a token at the least.
_WORD_START = re.compile(rb" [!-~]|[\xc0-\xff]|\\u")
_MAX_BYTES_PER_TOKEN = 3.8
# A longer gap in an answer could be the model reasoning again.
_PAUSE_SECONDS = 3
# How much of an answer is kept for its provider to count, and the margin on that count.
_SAMPLE_BYTES, _SAMPLE_MARGIN = 3_000, 1.1


def estimate_tokens(text: bytes) -> int:
    """A high estimate of the tokens in a text. Outside ASCII, every byte counts as one."""
    by_pieces = _PIECE.subn(b"", text)[1] * _TOKENS_PER_PIECE
    return min(round(max(by_pieces, len(text) / _MAX_BYTES_PER_TOKEN)), len(text))


class _Streamed(msgspec.Struct):
    """Output of one kind. It is measured only when asked for, as most replies end before that."""

    deltas: list[bytes] = []
    sample: bytes = b""  # its first whole deltas
    high: int = 0  # estimates of its tokens
    low: int = 0
    floor: int = 0  # below which no count of a sample is believed

    def measure(self) -> None:
        if not self.deltas:
            return
        text = b"".join(self.deltas)
        self.high += max(estimate_tokens(text), len(self.deltas))
        self.low += max(round(len(text) / _MAX_BYTES_PER_TOKEN), len(self.deltas))
        self.floor += max(_WORD_START.subn(b"", text)[1], len(self.deltas))
        if len(self.sample) < _SAMPLE_BYTES:
            self.sample += text
        self.deltas.clear()


class OutputGauge:
    """Follows one reply. Times are seconds on any monotonic clock."""

    def __init__(self, tokens_per_second: int, sent_at: float) -> None:
        self._rate, self._sent_at = tokens_per_second, sent_at
        self._answer, self._thinking = _Streamed(), _Streamed()
        self._last_output_at = sent_at
        self._unseen_seconds = 0.0
        self._counted_ratio = 0.0  # of the provider's count to our high estimate
        self.last_kind = "thinking"

    def add(self, output: Output, now: float) -> None:
        """Record what has just been streamed."""
        if not output:
            return
        self._unseen_seconds += self._unseen_since_last_output(now)
        self._last_output_at = now
        self.last_kind = output[-1][0]
        for kind, deltas in runs(output):
            (self._thinking if kind == "thinking" else self._answer).deltas += deltas

    def tokens(self, now: float) -> int:
        """Return an estimate of the tokens written by now, which errs on the high side."""
        answer, thinking = self._answer, self._thinking
        answer.measure()
        thinking.measure()
        high, low = answer.high, answer.low
        if self._counted_ratio:
            high = max(round(answer.high * self._counted_ratio), answer.floor)
            low = min(low, high)  # so a count's margin cannot lift it past the top rate
        unseen = self._unseen_seconds + self._unseen_since_last_output(now)
        high += max(thinking.high, round(unseen * self._rate))
        at_top_rate = round((now - self._sent_at) * self._rate)
        return max(min(high, at_top_rate), low + thinking.low)

    @property
    def sample(self) -> bytes:
        """The start of the answer, still JSON-escaped; empty until there is enough to count."""
        return self._answer.sample if len(self._answer.sample) >= _SAMPLE_BYTES else b""

    def calibrate(self, counted: int) -> None:
        """Go by the provider's own count of `sample` from now on."""
        if counted >= len(self.sample) // 8:  # anything lower is no count of this text
            self._counted_ratio = _SAMPLE_MARGIN * counted / estimate_tokens(self.sample)

    def _unseen_since_last_output(self, now: float) -> float:
        gap = now - self._last_output_at
        return 0 if self.last_kind != "thinking" and gap <= _PAUSE_SECONDS else gap
