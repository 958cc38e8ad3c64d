"""Content encodings and server-sent events."""

import gzip
import json
import zlib

import brotli
import zstandard

COMPRESS = {
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "deflate": zlib.compress,
    "br": lambda data: brotli.compress(data, quality=4),
    "zstd": zstandard.compress,
}
DECOMPRESS = {
    "gzip": gzip.decompress,
    "deflate": zlib.decompress,
    "br": brotli.decompress,
    "zstd": lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data),
}


def decompress(data, encoding):
    return data if encoding in (None, "identity") else DECOMPRESS[encoding](data)


def sse(data, event=None, newline="\n"):
    text = data if isinstance(data, str) else json.dumps(data)
    head = f"event: {event}{newline}" if event else ""
    return f"{head}data: {text}{newline}{newline}".encode()


def events(stream):
    """The JSON payloads of a stream, in order."""
    payloads = (line[5:].strip() for line in stream.splitlines() if line.startswith(b"data:"))
    return [json.loads(payload) for payload in payloads if payload != b"[DONE]"]
