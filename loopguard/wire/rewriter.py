"""Edits a reply on its way to the agent. Events that need no change keep their bytes."""

from abc import ABC, abstractmethod

from loopguard.wire.apis.base import Api, ConversationApi, EventKind, StreamTail
from loopguard.wire.body import Json, encode, loads, obj, objects
from loopguard.wire.framing import Framing
from loopguard.wire.response import ToolCall

# An event beyond this is no usage chunk, so it need not be kept whole to hide one.
_MAX_KEPT = 2**20


class Rewriter(ABC):
    @abstractmethod
    def feed(self, data: bytes) -> bytes:
        """Take decoded bytes, and give those that can go to the agent now."""

    @abstractmethod
    def calls(self) -> list[ToolCall]:
        """The tool calls that are being held back."""

    @abstractmethod
    def finish(self, line: str = "", drop_calls: bool = False) -> bytes:
        """Give what was held back, with a line of ours at the end of its text."""

    @abstractmethod
    def keep_alive(self) -> bytes:
        """Bytes that keep a waiting client from giving up, and change nothing."""


class PlainRewriter(Rewriter):
    def __init__(self, api: ConversationApi) -> None:
        self._api = api
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        self._pieces.append(data)
        return b""

    def calls(self) -> list[ToolCall]:
        reply = loads(b"".join(self._pieces))
        return [
            call for part in objects(reply) or [obj(reply)] for call in self._api.all_calls(part)
        ]

    def finish(self, line: str = "", drop_calls: bool = False) -> bytes:
        data = b"".join(self._pieces)
        reply = loads(data) if line else None
        parts = objects(reply) or ([reply] if isinstance(reply, dict) else [])
        if not parts:
            return data
        if drop_calls:
            for part in parts:
                self._api.drop_calls(part)
        self._api.add_line(parts[-1], line)
        return encode(reply)

    def keep_alive(self) -> bytes:
        return b""  # the headers have not gone yet


class StreamRewriter(Rewriter):
    """Text flows on. With an `ending`, the events that close it, and tool calls, are held."""

    def __init__(
        self, api: Api, framing: Framing, hide_usage: bool, ending: StreamTail | None
    ) -> None:
        self._api, self._framing, self._hide_usage, self._ending = api, framing, hide_usage, ending
        self._unfinished = b""
        self._held: list[tuple[bytes, Json | None]] = []
        self._in_calls = False
        self._in_huge_event = False

    def feed(self, data: bytes) -> bytes:
        data = self._unfinished + data if self._unfinished else data
        end = self._framing.whole(data)
        frames, self._unfinished = data[:end], data[end:]
        if self._ending is None and (self._in_huge_event or len(self._unfinished) > _MAX_KEPT):
            return self._around_huge_event(frames)
        return self._take_all(frames)

    def _around_huge_event(self, frames: bytes) -> bytes:
        ended = self._framing.split(frames)[0] if frames and self._in_huge_event else b""
        out = ended + self._take_all(frames[len(ended) :])
        self._in_huge_event = not frames or len(self._unfinished) > _MAX_KEPT
        if self._in_huge_event:  # its end may straddle two chunks
            out, self._unfinished = out + self._unfinished[:-4], self._unfinished[-4:]
        return out

    def _take_all(self, frames: bytes) -> bytes:
        if self._ending is None and not self._api.usage_pattern.search(frames):
            return frames
        return b"".join(map(self._take, self._framing.split(frames)))

    def _take(self, frame: bytes) -> bytes:
        if self._ending is None and not self._api.usage_pattern.search(frame):
            return frame
        payload = self._framing.payload(frame)
        event = loads(payload) if payload.lstrip().startswith(b"{") else None
        if event is not None and self._hide_usage and self._api.only_usage(event):
            return b""
        if self._ending is None:
            return frame
        flow = EventKind.OTHER if event is None else self._ending.see(event)
        self._in_calls = self._in_calls or flow is EventKind.CALL
        closing = flow is EventKind.CLOSING or payload.startswith(b"[DONE]")
        if self._in_calls or closing or (self._held and flow is EventKind.OTHER):
            self._held.append((frame, event))
            return b""
        return self._release() + frame

    def _release(self) -> bytes:
        held, self._held = self._held, []
        return b"".join(frame for frame, _ in held)

    def _events(self) -> list[Json]:
        if self._unfinished and self._ending is not None:  # a last event without its blank line
            payload = self._framing.payload(self._unfinished)
            event = loads(payload) if payload.lstrip().startswith(b"{") else None
            self._held.append((self._unfinished, event))
            self._unfinished = b""
        return [event for _, event in self._held if event is not None]

    def calls(self) -> list[ToolCall]:
        return self._ending.calls(self._events()) if self._ending else []

    def finish(self, line: str = "", drop_calls: bool = False) -> bytes:
        if self._ending is None or not line:
            return self._release() + self._unfinished
        events = self._events()
        if drop_calls:
            events = self._ending.without_calls(events)
        edited = b"".join(map(self._framing.frame, self._ending.with_line(events, line)))
        done = (frame for frame, event in self._held if event is None and b"[DONE]" in frame[:16])
        return edited + b"".join(done)

    def keep_alive(self) -> bytes:
        return self._framing.frame(self._ending.keep_alive()) if self._ending else b""
