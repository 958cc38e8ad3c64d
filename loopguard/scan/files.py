"""Read a file's JSON records: JSON Lines or JSON documents, plain or compressed."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import zstandard

from loopguard.text import decode_stream
from loopguard.wire.body import loads, obj, string

_JSON_NAME = re.compile(r".*\.(json|jsonl|ndjson|traj)(\.gz|\.zstd?)?", re.IGNORECASE | re.DOTALL)
_EVENT_NAME = re.compile(r"(event-\d+-)?[0-9a-f-]+\.json")
_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_SPACE = re.compile(r"\s*")


class JsonRecord(NamedTuple):
    line: int
    value: Any


class ReadProblem(NamedTuple):
    """Something that was not read.

    An "unrelated" problem is valid data that is no transcript, which is normal in a folder.
    An "unfinished" one is a last line without its end, which is normal in a live log.
    """

    line: int  # 0 for the file as a whole
    message: str
    kind: Literal["error", "unrelated", "unfinished"] = "error"


def has_json_name(path: Path) -> bool:
    return bool(_JSON_NAME.fullmatch(path.name))


def read_records(path: Path) -> Iterator[JsonRecord | ReadProblem]:
    """Yield each JSON value in a file. The file is read once, so it can be a pipe."""
    try:
        with path.open("rb") as file:
            yield from _records(decode_stream(_decompressed(file), "replace"))
    except (EOFError, zlib.error, gzip.BadGzipFile, zstandard.ZstdError):
        yield ReadProblem(0, "the compressed data is cut short or damaged")
    except OSError as error:
        yield ReadProblem(0, f"cannot be read: {error.strerror or error}")


def event_folder(file: Path) -> Path | None:
    """Return the folder of a file that holds one event of a log, as OpenHands keeps them."""
    is_event = file.parent.name == "events" and _EVENT_NAME.fullmatch(file.name)
    return file.parent if is_event else None


def read_event_folder(folder: Path) -> Iterator[JsonRecord | ReadProblem]:
    """Yield the events in a folder, by time and then by number."""
    events = []
    for file in sorted(filter(event_folder, folder.iterdir()), key=lambda f: (len(f.name), f)):
        for record in read_records(file):
            if isinstance(record, ReadProblem):
                yield ReadProblem(0, f"{file.name}: {record.message}")
            else:
                events.append(JsonRecord(0, record.value))
    yield from sorted(events, key=lambda event: string(obj(event.value).get("timestamp")))


def _decompressed(file: io.BufferedReader) -> io.BufferedReader:
    start = file.peek(4)
    stream: Any
    if start.startswith(_GZIP_MAGIC):
        stream = gzip.GzipFile(fileobj=file)
    elif start.startswith(_ZSTD_MAGIC):
        stream = _ZstdStream(file)
    else:
        return file
    return io.BufferedReader(stream)


class _ZstdStream(io.RawIOBase):
    """Raises EOFError if the data is cut short, which zstandard's own reader does not."""

    def __init__(self, file: IO[bytes]) -> None:
        self._chunks, self._chunk = self._decompress(file), memoryview(b"")

    @staticmethod
    def _decompress(file: IO[bytes]) -> Iterator[bytes]:
        data = file.read(2**14)
        while data:
            frame = zstandard.ZstdDecompressor().decompressobj()
            while not frame.eof:
                if not data:
                    raise EOFError
                yield frame.decompress(data)
                data = frame.unused_data or file.read(2**14)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._chunk = self._chunk or memoryview(next(filter(None, self._chunks), b""))
        size = min(len(buffer), len(self._chunk))
        buffer[:size], self._chunk = self._chunk[:size], self._chunk[size:]
        return size


def _records(text: IO[str]) -> Iterator[JsonRecord | ReadProblem]:
    """Read JSON Lines as they come. Anything else is read whole, as one document or several."""
    number, first = next(((n, line) for n, line in enumerate(text, 1) if line.strip()), (1, ""))
    if _parse(first) is not None:
        return _json_lines(number, chain([first], text))
    whole = first + text.read()
    if (document := _parse(whole)) is not None:
        return iter([JsonRecord(number, document)])
    # Only in JSON Lines does a whole object start at the margin. Its first line is invalid.
    if any(line.startswith("{") and _parse(line) for line in io.StringIO(whole)):
        return _json_lines(number, io.StringIO(whole))
    return _documents(number, whole)


def _json_lines(first_line: int, lines: Iterable[str]) -> Iterator[JsonRecord | ReadProblem]:
    for number, line in enumerate(lines, first_line):
        if (value := _parse(line)) is not None:
            yield JsonRecord(number, value)
            continue
        for found in _documents(number, line.rstrip()):
            if isinstance(found, ReadProblem) and not line.endswith("\n"):
                yield ReadProblem(number, found.message, "unfinished")
            else:
                yield found


def _documents(line: int, text: str) -> Iterator[JsonRecord | ReadProblem]:
    """Yield one JSON value after another, up to the first error. `text` begins on `line`."""
    decoder, first_line, end = json.JSONDecoder(), line, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line += text.count("\n", end, start)
        try:
            _, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause, at = _cause(error)
            column = at - text.rfind("\n", 0, at)
            line = first_line + text.count("\n", 0, at)
            yield ReadProblem(line, f"not JSON: {cause} at column {column}")
            return
        except (RecursionError, ValueError):
            yield ReadProblem(line, "JSON that is nested too deeply, or has too long a number")
            return
        yield JsonRecord(line, _parse(text[start:end]))
        line += text.count("\n", start, end)


def _parse(text: str) -> Any:
    """Parse as the proxy does, which makes a lone surrogate safe. None if it is not JSON."""
    return loads(text.encode())


def _cause(error: json.JSONDecodeError) -> tuple[str, int]:
    """Return what is wrong and its offset. The decoder says only what it expected."""
    text, at = error.doc, error.pos
    if text.startswith(("//", "/*", "#"), at):
        return "a comment", at
    before = text[:at].rstrip()
    if text.startswith(("]", "}"), at) and before.endswith(","):
        return "a trailing comma", len(before) - 1
    if "trailing comma" in error.msg:  # as Python 3.13 and later say
        return "a trailing comma", at
    return error.msg.removesuffix(" at").removesuffix(" starting"), at
