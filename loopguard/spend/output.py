"""How many tokens a model has written so far, before its provider says.

What has been streamed is measured. Reasoning may be hidden or only summarised, so for the time in
which no answer is arriving, the model is taken to write at its provider's top rate.
"""

import re

from loopguard.wire.output import Output

# About what a tokenizer takes as one token: a short word, a digit, an escape or a symbol.
_PIECE = re.compile(rb" ?[A-Z]?[a-z]{1,7}| ?[A-Z]{1,2}|\\.| {2,8}| ?.", re.DOTALL)
# The hungriest tokenizers need about a fifth more tokens than there are pieces.
_TOKENS_PER_PIECE = 1.2
_MAX_BYTES_PER_TOKEN = 3.8
# A longer gap in an answer could be the model reasoning again.
_PAUSE_SECONDS = 1


def estimate_tokens(text: bytes) -> int:
    """A high estimate of the tokens in a text. Outside ASCII, every byte counts as one."""
    by_pieces = _PIECE.subn(b"", text)[1] * _TOKENS_PER_PIECE
    return min(round(max(by_pieces, len(text) / _MAX_BYTES_PER_TOKEN)), len(text))


class _Streamed:
    """Output of one kind. It is measured only when asked for, as most replies end before that."""

    def __init__(self) -> None:
        self.deltas: list[bytes] = []
        self._tokens = 0

    def tokens(self) -> int:
        if self.deltas:
            self._tokens += max(estimate_tokens(b"".join(self.deltas)), len(self.deltas))
            self.deltas.clear()
        return self._tokens


class OutputGauge:
    """Follows one reply. Times are seconds on any monotonic clock."""

    def __init__(self, tokens_per_second: int, sent_at: float) -> None:
        self._rate = tokens_per_second
        self._answer, self._thinking = _Streamed(), _Streamed()
        self._last_output_at = sent_at
        self._answering = False
        self._unseen_seconds = 0.0

    def add(self, output: Output, now: float) -> None:
        self._unseen_seconds += self._unseen_since_last_output(now)
        self._last_output_at = now
        for kind, delta in output:
            self._answering = kind != "thinking"
            (self._answer if self._answering else self._thinking).deltas.append(delta)

    def tokens(self, now: float) -> int:
        unseen = self._unseen_seconds + self._unseen_since_last_output(now)
        return self._answer.tokens() + max(self._thinking.tokens(), round(unseen * self._rate))

    def _unseen_since_last_output(self, now: float) -> float:
        gap = now - self._last_output_at
        return 0 if self._answering and gap <= _PAUSE_SECONDS else gap
