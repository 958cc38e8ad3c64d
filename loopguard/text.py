"""Text from outside: how bytes become text, and how text is made safe to store and show."""

import json


def decode(data: bytes, errors: str = "strict") -> str:
    """Decode a file or a body that is UTF-8, or UTF-16 with a byte-order mark."""
    return data.decode(json.detect_encoding(data), errors)


def clean(text: str, limit: int = 200) -> str:
    """Cut text to `limit` characters, and replace what a database, terminal or header rejects."""
    text = text[:limit]
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
