"""How a stream is cut into events. Frames keep their bytes, so joining them restores it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import pairwise

from loopguard.wire.body import Json, encode, loads

SSE_COMMENT = b": waiting\n\n"  # clients skip it


class Framing(ABC):
    content_type: str
    # Whether a frame's end can be found without having seen its start.
    delimited = True
    frame_ends: tuple[bytes, ...] = ()  # bytes that end in one of these end between two frames
    terminator = b""  # follows the last event

    def carries(self, content_type: str, streamed: bool) -> bool:
        """Whether a reply is framed so. Some hosts send a stream under no or the wrong type."""
        return self.content_type in content_type or (streamed and "json" not in content_type)

    @abstractmethod
    def whole(self, data: bytes) -> int:
        """Return how many leading bytes are complete frames."""

    @abstractmethod
    def split(self, data: bytes) -> list[bytes]:
        """Cut complete frames apart. An unfinished one at the end is given too."""

    @abstractmethod
    def payload(self, frame: bytes) -> bytes:
        """Return the JSON in a frame, or nothing if it has none."""

    @abstractmethod
    def frame(self, event: Json) -> bytes: ...

    def event(self, frame: bytes) -> Json | None:
        payload = self.payload(frame)
        return loads(payload) if payload.lstrip().startswith(b"{") else None

    def searchable(self, frames: bytes) -> bytes:
        """Return bytes in which a pattern can find the events' JSON."""
        return frames

    def is_terminator(self, frame: bytes) -> bool:
        return False

    def join(self, events: list[Json], first: bool = False) -> bytes:
        """Frame several events. With `first`, they begin the stream."""
        return b"".join(map(self.frame, events))

    def keep_alive(self, event: Json) -> bytes:
        """Return bytes for the middle of a stream, given an event that its clients ignore."""
        return self.frame(event)


class ServerSentEvents(Framing):
    content_type = "text/event-stream"
    frame_ends = (b"\n\n", b"\n\r\n")
    _END = re.compile(rb"\n\r?\n|\r\r")
    _DATA = re.compile(rb"(?:^|[\r\n]|^\xef\xbb\xbf)data: ?([^\r\n]*)")

    def __init__(self, name_field: str = "", terminator: bytes = b"") -> None:
        self._name_field = name_field  # the field of an event that its `event:` line repeats
        self.terminator = terminator

    def whole(self, data: bytes) -> int:
        if data.endswith(self.frame_ends):
            return len(data)
        ends = ((data.rfind(end), len(end)) for end in (b"\n\n", b"\n\r\n", b"\r\r"))
        return max((at + size for at, size in ends if at >= 0), default=0)

    def split(self, data: bytes) -> list[bytes]:
        if b"\r" in data:
            return cut_at(data, [end.end() for end in self._END.finditer(data)])
        *events, unfinished = data.split(b"\n\n")  # several times faster than the pattern
        frames = [event + b"\n\n" for event in events]
        return [*frames, unfinished] if unfinished else frames

    def payload(self, frame: bytes) -> bytes:
        return b"\n".join(self._DATA.findall(frame))

    def frame(self, event: Json) -> bytes:
        name = f"event: {event.get(self._name_field)}\n".encode() if self._name_field else b""
        return name + b"data: " + encode(event) + b"\n\n"

    def is_terminator(self, frame: bytes) -> bool:
        return len(frame) < 64 and self.payload(frame).startswith(b"[DONE]")


class JsonLines(Framing):
    content_type = "application/x-ndjson"
    frame_ends = (b"\n",)

    def carries(self, content_type: str, streamed: bool) -> bool:
        return streamed or self.content_type in content_type  # some hosts call it plain JSON

    def whole(self, data: bytes) -> int:
        return data.rfind(b"\n") + 1

    def split(self, data: bytes) -> list[bytes]:
        return data.splitlines(keepends=True)

    def payload(self, frame: bytes) -> bytes:
        return frame.strip()

    def frame(self, event: Json) -> bytes:
        return encode(event) + b"\n"


class JsonArray(Framing):
    """Gemini's stream without `alt=sse`. A frame is an object with the `[` or `,` before it."""

    content_type = "application/json"
    delimited = False
    terminator = b"]"
    _TOKEN = re.compile(rb'[]"{}]')

    def _ends(self, data: bytes) -> Iterator[int]:
        """Yield the end of each object in the array, and of the array itself."""
        at = depth = 0
        while token := self._TOKEN.search(data, at):
            at = token.end()
            if token[0] == b'"':
                at = _string_end(data, at)
            elif token[0] == b"{":
                depth += 1
            elif token[0] == b"}" or not depth:
                depth = max(depth - 1, 0)
                if not depth:
                    yield at

    def whole(self, data: bytes) -> int:
        return max(self._ends(data), default=0)

    def split(self, data: bytes) -> list[bytes]:
        return cut_at(data, self._ends(data))

    def payload(self, frame: bytes) -> bytes:
        return frame.lstrip(b"[, \t\r\n")

    def frame(self, event: Json) -> bytes:
        return b",\r\n" + encode(event)

    def is_terminator(self, frame: bytes) -> bool:
        return frame.strip() == self.terminator

    def join(self, events: list[Json], first: bool = False) -> bytes:
        frames = super().join(events)
        return b"[" + frames[1:] if first else frames

    def keep_alive(self, event: Json) -> bytes:
        return b" "


def _string_end(data: bytes, start: int) -> int:
    """Return the position after a JSON string's closing quote, or the end of `data`."""
    while (quote := data.find(b'"', start)) >= 0:
        before = data[start:quote]
        start = quote + 1
        if (len(before) - len(before.rstrip(b"\\"))) % 2 == 0:
            return start
    return len(data)


def cut_at(data: bytes, ends: Iterable[int]) -> list[bytes]:
    """Cut bytes at these offsets, leaving out empty parts."""
    return [data[a:b] for a, b in pairwise([0, *ends, len(data)]) if a < b]


JSON_LINES = JsonLines()
JSON_ARRAY = JsonArray()
SSE = ServerSentEvents()
SSE_WITH_DONE = ServerSentEvents(terminator=b"data: [DONE]\n\n")
NAMED_SSE = ServerSentEvents("type")
