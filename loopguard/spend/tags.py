"""Tags such as `project=atlas; env=ci`, by which reports group calls."""

import contextlib
import functools
import re
from collections.abc import Mapping

from loopguard.masking import mask_secrets

MAX_TAGS = 10
MAX_VALUE = 100
# Tags are part of an index, and Postgres limits an index's rows to about 2,700 bytes.
_MAX_BYTES = 600
NAME = re.compile(r"[a-z0-9._:-]{1,40}")


def parse(text: str) -> dict[str, str]:
    """Read tags as people write them. Names are lower-cased. Raises `ValueError`."""
    if len(text.encode(errors="replace")) > _MAX_BYTES:
        raise ValueError(f"tags take at most {_MAX_BYTES} bytes together")
    tags = {}
    for part in filter(str.strip, text.split(";")):
        name, _, value = (word.strip() for word in part.partition("="))
        if not NAME.fullmatch(name.lower()) or not value:
            raise ValueError(
                "each tag must be NAME=VALUE, as in project=atlas; env=ci, with a name of up to "
                "40 letters, digits and . _ : -"
            )
        if len(value) > MAX_VALUE or not value.isprintable():
            raise ValueError(f"the tag {name} must have at most {MAX_VALUE} printable characters")
        tags[name.lower()] = mask_secrets(value)
    if len(tags) > MAX_TAGS:
        raise ValueError(f"there can be at most {MAX_TAGS} tags")
    return tags


def encode(tags: Mapping[str, str]) -> str:
    """The one form in which a set of tags is stored."""
    return ";".join(f"{name}={value}" for name, value in sorted(tags.items()))


def decode(stored: str) -> dict[str, str]:
    return dict(part.split("=", 1) for part in stored.split(";")) if stored else {}


@functools.lru_cache(1024)
def of_call(header: str, of_key: str) -> str:
    """A call's stored tags. Its key's win, since an admin set them. Raises `ValueError`."""
    with contextlib.suppress(UnicodeError):
        header = header.encode("latin-1").decode()  # servers read headers as Latin-1
    return encode(parse(header) | decode(of_key))
