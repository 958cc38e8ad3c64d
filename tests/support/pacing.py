"""Replies of a given length, written at a given speed and billed as they are written."""

import functools
import json
import math
import random
import string
from dataclasses import replace

from .apis.base import REASONING, Output
from .script import new_id

TICK_SECONDS = 0.05  # between two chunks of a paced stream
TICKS_PER_PING = 20
UNPACED_TOKENS_PER_CHUNK = 100


@functools.cache
def _words():
    chance = random.Random(0)
    return "".join(chance.choices(string.ascii_lowercase + " " * 5, k=2**18))


def filler(size):
    """Text of `size` characters that differs on every call, and repeats only after 256 kB."""
    words = _words()
    start = int(new_id(), 16) % len(words)
    text = (words * (size // len(words) + 2))[start : start + size]
    return text and "A" + text[1:]


def fit(reply, limit, thinking_budget, token_size):
    """Pad a reply to its `tokens`, and cut it at `limit`. Returns it and its output tokens.

    A reply that is cut loses its tool calls.
    """
    hidden = min(reply.reasoning_tokens, thinking_budget or limit, limit)
    arguments = (c.args if isinstance(c.args, str) else json.dumps(c.args) for c in reply.calls)
    size = len(reply.thinking or "") + len(reply.text) + sum(map(len, arguments))
    visible = max(reply.tokens, math.ceil(size / token_size))
    if hidden + visible <= limit:
        text = filler(max(reply.tokens * token_size - size, 0)) + reply.text
        return replace(reply, text=text, reasoning_tokens=hidden), hidden + visible
    room = (limit - hidden) * token_size
    thinking = reply.thinking and reply.thinking[:room]
    text = filler(room - len(thinking or ""))
    changes = {"text": text, "thinking": thinking, "calls": [], "reasoning_tokens": hidden}
    return replace(reply, **changes, truncated=True), limit


def tokens_per_chunk(rate):
    return max(round(rate * TICK_SECONDS), 1) if rate else UNPACED_TOKENS_PER_CHUNK


def paced(chunks, usage, rate, token_size, ping):
    """The chunks of a stream, with the sleeps that writing them takes and the bill after each.

    It never makes up for lost time, so on a busy machine it is slower than `rate`, never faster.
    """
    written, step = 0, tokens_per_chunk(rate)

    def write(tokens, ping=None):
        nonlocal written
        for tick in range(math.ceil(tokens / step)):
            more = min(step, tokens - tick * step)
            yield more / rate
            written += more
            output = min(math.ceil(written), usage.output)
            yield replace(usage, output=output, reasoning=min(output, usage.reasoning))
            if ping and tick % TICKS_PER_PING == 0:
                yield ping

    yield b""  # the headers go out before the first token
    for chunk in chunks:
        if chunk is REASONING:
            yield from write(usage.reasoning, ping)
            continue
        if isinstance(chunk, Output):
            yield from write(chunk.size / token_size)
        yield chunk
    yield usage
