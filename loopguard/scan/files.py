"""Find files and read their JSON records, however they were saved."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from loopguard.wire.body import loads

SUFFIXES = (".json", ".jsonl", ".ndjson")
_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LINES_TO_TELL = 50
_COMMENTS = ("//", "/*", "#")
_NO_DATA = " \t\r\n\0\x1a\x1e\ufeff"


class Record(NamedTuple):
    line: int
    value: Any


class Damage(NamedTuple):
    line: int  # 0 for the file as a whole
    problem: str


def files_in(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.name.lower().removesuffix(".gz").endswith(SUFFIXES) and path.is_file()
    )


def read_records(path: Path) -> Iterator[Record | Damage]:
    """JSON Lines, or JSON that spans lines. A pipe will do, since nothing is read twice."""
    try:
        with path.open("rb") as file:
            yield from _records(_as_text(file))
    except (EOFError, zlib.error, gzip.BadGzipFile):
        yield Damage(0, "the gzip data is cut short or damaged")
    except OSError as error:
        yield Damage(0, f"cannot be read: {error.strerror or error}")


def _as_text(file: io.BufferedReader) -> IO[str]:
    data = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    start = data.peek(4)[:4]
    encoding = next((name for mark, name in _ENCODINGS if start.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and start.count(0) == 2:  # two ASCII characters, and no mark
        encoding = "utf-16-le" if start[0] else "utf-16-be"
    # Each undecodable byte stays distinct, so results that differ still do.
    errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
    return io.TextIOWrapper(data, encoding, errors)


def _records(text: IO[str]) -> Iterator[Record | Damage]:
    lines: Iterator[tuple[int, str]] = dropwhile(
        lambda numbered: not numbered[1].strip(_NO_DATA), enumerate(text, 1)
    )
    opening = list(islice(lines, _LINES_TO_TELL))
    lines = chain(opening, lines)
    if _spans_lines([line for _, line in opening]):
        yield from _documents(opening[0][0], "".join(line for _, line in lines))
        return
    for number, raw in lines:
        line = raw.strip(_NO_DATA)
        if (value := _decode(line)) is not None:
            yield Record(number, value)
        elif line not in ("", "[", "]"):  # an array with an item to a line
            yield from _documents(number, line.removesuffix(","))


def _spans_lines(opening: list[str]) -> bool:
    """In JSON Lines, even after a damaged first line, whole objects begin at the margin."""
    opening = list(dropwhile(lambda line: line.lstrip().startswith(_COMMENTS), opening))
    if not opening or not opening[0].lstrip(_NO_DATA).startswith(("{", "[")):
        return False
    if _decode(opening[0].strip(_NO_DATA)) is not None:
        return False
    return not any(line.startswith("{") and _decode(line.strip()) for line in opening[1:])


def _decode(line: str) -> Any:
    if not line.startswith(("{", "[")):
        return None
    try:
        return loads(line.encode())
    except UnicodeEncodeError:  # not UTF-8, so most likely saved as Latin-1
        return loads(line.encode(errors="surrogateescape").decode("latin-1").encode())


def _fault(error: json.JSONDecodeError) -> tuple[str, int]:
    """What is wrong, and where. The decoder says only what it expected, and points past a comma."""
    text, at = error.doc, error.pos
    if text.startswith(_COMMENTS, at):
        return "a comment", at
    before = text[:at].rstrip()
    if text.startswith(("]", "}"), at) and before.endswith(","):
        return "a trailing comma", len(before) - 1
    if "trailing comma" in error.msg:  # as Python 3.13 and later say
        return "a trailing comma", at
    return error.msg.removesuffix(" at").removesuffix(" starting"), at


def _documents(line: int, text: str) -> Iterator[Record | Damage]:
    """One JSON value after another, up to the first fault. `text` begins on `line`."""
    decoder, first_line, start = json.JSONDecoder(strict=False), line, 0
    text = text.rstrip(_NO_DATA)
    while True:
        while start < len(text) and text[start] in _NO_DATA:
            line += text[start] == "\n"
            start += 1
        if start == len(text):
            return
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause, at = _fault(error)
            column = at - text.rfind("\n", 0, at)
            yield Damage(
                first_line + text.count("\n", 0, at), f"not JSON: {cause} at column {column}"
            )
            return
        except (RecursionError, ValueError):
            yield Damage(line, "JSON that is nested too deeply, or has too long a number")
            return
        # As the proxy decodes it, which makes a lone surrogate safe to encode again.
        yield Record(line, _decode(text[start:end]) or value)
        line += text.count("\n", start, end)
        start = end
