"""Small files and requests for the tests of prices and bounds."""

import base64
import io
import json
import random
import struct
import wave
import zlib
from datetime import UTC, datetime

import pypdf

from loopguard.spend.overrides import PriceOverride
from loopguard.spend.prices import PriceCatalog
from loopguard.spend.rates import round_up
from loopguard.wire.parser import RequestParser

DATE = datetime(2026, 12, 25, tzinfo=UTC)


def catalog(tables=None):
    return PriceCatalog({name: PriceOverride(**t) for name, t in (tables or {}).items()}, DATE)


def parse(api, path="/", **body):
    return RequestParser().read(api, path, json.dumps(body).encode())


def hold(bound, limit, tools=True):
    """The nanodollars and the tokens that a call holds at this output limit."""
    output = limit * bound.choices
    usd = bound.input_usd(tools) + round_up(output * bound.rates().highest_output)
    return usd, bound.input_tokens(tools) + output


def b64(data):
    return base64.b64encode(data).decode()


def noise(size):
    return random.Random(0).randbytes(size)


def png(width, height, padding=0):
    """A blank picture. `padding` adds bytes and no pixels."""

    def chunk(kind, data):
        checksum = struct.pack(">I", zlib.crc32(kind + data))
        return struct.pack(">I", len(data)) + kind + data + checksum

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(((width + 7) // 8 + 1) * height)))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + pixels
        + chunk(b"paDd", noise(padding))
        + chunk(b"IEND", b"")
    )


def pdf(pages, padding=0):
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(612, 792)
    writer.add_attachment("scan", noise(padding))
    writer.write(file)
    return file.getvalue()


def wav(seconds):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(32_000 * seconds))
    return file.getvalue()
