"""Encoded bytes give their content back, however they are split, or are refused by name."""

import contextlib

from fuzz.choices import Choices
from loopguard.wire import compression
from loopguard.wire.body import BadRequest
from tests.support.codecs import COMPRESS


def check(data: bytes) -> None:
    choices = Choices(data)
    layers = [choices.pick(list(COMPRESS)) for _ in range(1 + choices.below(2))]
    content = packed = choices.take(choices.below(16)) * choices.pick([1, 7, 300, 2**17])
    for layer in layers:
        packed = COMPRESS[layer](packed)
    encoding = ", ".join(layers)
    assert compression.decode_request(packed, encoding) == content
    decode = compression.decoder(encoding)
    assert b"".join(out for piece in choices.split(packed) for out in decode(piece)) == content
    for garbage in (choices.damaged(packed), choices.take(256)):
        with contextlib.suppress(BadRequest):
            compression.decode_request(garbage, encoding)
        decode = compression.decoder(encoding)
        with contextlib.suppress(compression.CodingError):
            for piece in choices.split(garbage):
                list(decode(piece))
