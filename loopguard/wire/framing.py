"""How a stream is cut into events. Frames keep their bytes, so joining them restores it."""

import re
from abc import ABC, abstractmethod

from loopguard.wire.body import Json, encode


class Framing(ABC):
    content_type: str
    # Whether an event's JSON can be searched for in the stream's bytes.
    textual = True

    def carries(self, content_type: str, streamed: bool) -> bool:
        """Whether a reply is framed so. Some hosts send a stream under no or the wrong type."""
        return self.content_type in content_type or (streamed and "json" not in content_type)

    @abstractmethod
    def whole(self, data: bytes) -> int:
        """How many leading bytes are complete frames."""

    @abstractmethod
    def split(self, data: bytes) -> list[bytes]:
        """Cut complete frames apart. An unfinished one at the end is given too."""

    @abstractmethod
    def payload(self, frame: bytes) -> bytes:
        """The JSON in a frame; empty if it has none."""

    @abstractmethod
    def frame(self, event: Json) -> bytes: ...


class ServerSentEvents(Framing):
    content_type = "text/event-stream"
    _END = re.compile(rb"\n\r?\n|\r\r")
    _DATA = re.compile(rb"(?:^|[\r\n]|^\xef\xbb\xbf)data: ?([^\r\n]*)")

    def __init__(self, named: bool = False) -> None:
        self._named = named

    def whole(self, data: bytes) -> int:
        if data.endswith((b"\n\n", b"\n\r\n")):
            return len(data)
        ends = ((data.rfind(end), len(end)) for end in (b"\n\n", b"\n\r\n", b"\r\r"))
        return max((at + size for at, size in ends if at >= 0), default=0)

    def split(self, data: bytes) -> list[bytes]:
        frames, start = [], 0
        for end in self._END.finditer(data):
            frames.append(data[start : end.end()])
            start = end.end()
        return [*frames, data[start:]] if start < len(data) else frames

    def payload(self, frame: bytes) -> bytes:
        return b"\n".join(self._DATA.findall(frame))

    def frame(self, event: Json) -> bytes:
        name = f"event: {event.get('type')}\n".encode() if self._named else b""
        return name + b"data: " + encode(event) + b"\n\n"


class JsonLines(Framing):
    content_type = "application/x-ndjson"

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


JSON_LINES = JsonLines()
SSE = ServerSentEvents()
NAMED_SSE = ServerSentEvents(named=True)
