"""Text from outside: how bytes become text, and how text is made safe to store and show."""

import io
import json

JOINERS = "\u200c\u200d"  # part of the spelling in Persian, Hindi and emoji


def decode(data: bytes, errors: str = "strict") -> str:
    """Decode a file or a body that is UTF-8, or UTF-16 with a byte-order mark."""
    return data.decode(json.detect_encoding(data), errors)


def decode_stream(data: io.BufferedReader, errors: str = "strict") -> io.TextIOWrapper:
    """Like `decode`, for a file that is read line by line."""
    return io.TextIOWrapper(data, json.detect_encoding(data.peek(4)[:4]), errors)


def clean(text: str, limit: int = 200) -> str:
    """Cut text to `limit` characters, and replace what a database, terminal or header rejects."""
    text = text[:limit]
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in JOINERS else " " for c in text)
