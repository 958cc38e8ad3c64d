"""Edits a reply on its way to the agent. Events that need no change keep their bytes."""

import secrets
from abc import ABC, abstractmethod
from itertools import groupby

from loopguard.wire.apis.base import Api, ConversationApi
from loopguard.wire.body import Json, encode, loads, obj, objects
from loopguard.wire.framing import Framing
from loopguard.wire.response import ToolCall, Usage
from loopguard.wire.tail import EventKind

# An event beyond this size is passed on in pieces, unless tool calls are being held.
_MAX_EVENT = 2**20
# What has been sent is read only when it is needed, or when there is this much of it.
_MAX_UNREAD = 2**17


class Rewriter(ABC):
    """Stands between a reply and the agent, holding back what may have to change."""

    @abstractmethod
    def feed(self, data: bytes) -> bytes:
        """Take decompressed bytes, and return those that can go to the agent now."""

    @abstractmethod
    def calls(self) -> list[ToolCall]:
        """Return the tool calls that are being held back."""

    @abstractmethod
    def keep_alive(self) -> bytes:
        """Return bytes that keep a waiting client from giving up, and change nothing."""

    def release_text(self) -> bytes:
        """Return what is held back ahead of the first tool call, and hold it no longer."""
        return b""

    def finish(self, line: str = "", drop_calls: bool = False) -> bytes:
        """Return what was held back, with a line of ours at the end of its text."""
        return self._finish(line, drop_calls, only_cut=False)

    def finish_at_limit(self, line: str) -> bytes:
        """Finish a reply that reached its output limit, without the tool call that it cut off."""
        return self._finish(line, drop_calls=True, only_cut=True)

    @abstractmethod
    def _finish(self, line: str, drop_calls: bool, only_cut: bool) -> bytes: ...


class PlainRewriter(Rewriter):
    """Holds back the whole of a reply that is not streamed."""

    def __init__(self, api: ConversationApi) -> None:
        self._api = api
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        self._pieces.append(data)
        return b""

    def calls(self) -> list[ToolCall]:
        reply = loads(b"".join(self._pieces))
        if isinstance(reply, list):  # the events of a stream, in one JSON array
            return self._api.new_tail("").calls(objects(reply))
        return self._api.all_calls(obj(reply))

    def keep_alive(self) -> bytes:
        return b""  # the headers have not gone yet

    def _finish(self, line: str, drop_calls: bool, only_cut: bool) -> bytes:
        data = b"".join(self._pieces)
        reply = loads(data) if line else None
        parts = objects(reply) or ([reply] if isinstance(reply, dict) else [])
        if not parts:
            return data
        if drop_calls:
            for part in parts:
                self._api.drop_calls(part, only_cut)
        self._api.add_line(parts[-1], line)
        return encode(reply)


class StreamRewriter(Rewriter):
    """Passes whole events on, and can end the stream after any of them.

    With `hold`, or after `hold_tool_calls`, text still flows, but tool calls and the events that
    close the reply wait for `finish`. `hide_usage` drops the event that `Api.ask_usage` added.
    """

    def __init__(
        self,
        api: Api,
        framing: Framing,
        hide_usage: bool = False,
        hold: bool = False,
        model: str = "",
    ) -> None:
        self._api, self._framing, self._hide_usage = api, framing, hide_usage
        self._holds = hold
        self._tail = api.new_tail(model)
        self._unfinished = b""  # the start of an event
        self._held: list[tuple[bytes, Json | None]] = []
        self._first_call: int | None = None  # its place in `_held`
        self._unread = bytearray()  # whole events that were sent, and that the tail has not seen
        self._started = False
        self._terminated = False
        self.mid_event = False  # part of an event has been sent, so nothing can be added now

    def hold_tool_calls(self) -> None:
        self._holds = True

    def feed(self, data: bytes) -> bytes:
        at_boundary = not (self._unfinished or self.mid_event)
        if at_boundary and data.endswith(self._framing.frame_ends):  # as most chunks do
            return self._pass(data)
        data = self._unfinished + data
        end = self._framing.whole(data)
        frames, self._unfinished = data[:end], data[end:]
        if self.mid_event or self._has_huge_event():
            return self._pass_huge_event(frames)
        return self._pass(frames)

    def calls(self) -> list[ToolCall]:
        return self._tail.calls(self._held_events()) if self._holds else []

    def keep_alive(self) -> bytes:
        if self.mid_event:
            return b""
        self._read_sent()
        return self._framing.keep_alive(self._tail.keep_alive())

    def release_text(self) -> bytes:
        if not (end := self._first_call):
            return b""
        frames = b"".join(frame for frame, _ in self._held[:end])
        self._held, self._first_call = self._held[end:], 0
        self._unread += frames
        return frames

    def end_early(self, text: str, usage: Usage | None = None) -> bytes:
        """Return the rest of a valid stream, which ends with `text`. Held tool calls are dropped.

        `usage` is what the client is told that the call used.
        """
        self._held, self._unfinished = [], b""
        self._read_sent()
        if self._terminated:
            return b""
        reply_id = self._api.new_reply_id(secrets.token_hex(12))
        events = self._tail.end_early(text, None if self._hide_usage else usage, reply_id)
        return self._encode(events) + self._framing.terminator

    def _finish(self, line: str, drop_calls: bool, only_cut: bool) -> bytes:
        if not (self._holds and line) or self.mid_event:
            return self._release() + self._unfinished
        self._read_sent()
        events = self._held_events()
        if drop_calls:
            events = self._tail.without_calls(events, only_cut)
        for event in events:
            self._tail.see(event)
        ends = (frame for frame, _ in self._held if self._framing.is_terminator(frame))
        return self._encode(self._tail.with_line(events, line)) + b"".join(ends)

    def _has_huge_event(self) -> bool:
        return len(self._unfinished) > _MAX_EVENT and self._framing.delimited and not self._holds

    def _pass_huge_event(self, frames: bytes) -> bytes:
        """Like `_pass`, while an event that is too large to keep goes on in pieces."""
        ended = self._framing.split(frames)[0] if frames and self.mid_event else b""
        out = ended + self._pass(frames[len(ended) :])
        self.mid_event = not frames or self._has_huge_event()
        if self.mid_event:  # its end may straddle two chunks
            out, self._unfinished = out + self._unfinished[:-4], self._unfinished[-4:]
        return out

    def _pass(self, frames: bytes) -> bytes:
        """Return those of some whole events that may be sent now, and record them as sent."""
        if self._holds or (self._hide_usage and self._api.usage_pattern.search(frames)):
            frames = b"".join(map(self._pass_one, self._framing.split(frames)))
        self._unread += frames
        if len(self._unread) > _MAX_UNREAD:
            self._read_sent()
        return frames

    def _pass_one(self, frame: bytes) -> bytes:
        event = self._framing.event(frame)
        if event is not None and self._hide_usage and self._api.only_usage(event):
            return b""
        if not self._holds:
            return frame
        kind = EventKind.OTHER if event is None else self._tail.kind(event)
        if kind is EventKind.CALL and self._first_call is None:
            self._first_call = len(self._held)
        closing = kind is EventKind.CLOSING or self._framing.is_terminator(frame)
        if self._first_call is not None or closing or (self._held and kind is EventKind.OTHER):
            self._held.append((frame, event))
            return b""
        return self._release() + frame

    def _release(self) -> bytes:
        held, self._held = self._held, []
        return b"".join(frame for frame, _ in held)

    def _held_events(self) -> list[Json]:
        if self._unfinished:  # a last event without its blank line
            self._held.append((self._unfinished, self._framing.event(self._unfinished)))
            self._unfinished = b""
        return [event for _, event in self._held if event is not None]

    def _encode(self, events: list[Json]) -> bytes:
        return self._framing.join(events, first=not self._started)

    def _read_sent(self) -> None:
        """Bring the tail up to date, decoding as few events as it allows."""
        framing, tail = self._framing, self._tail
        frames = framing.split(bytes(self._unread))
        self._unread.clear()
        if not frames:
            return
        self._started = True
        self._terminated = self._terminated or framing.is_terminator(frames[-1])
        search, searchable = tail.structure_pattern.search, framing.searchable
        for structural, group in groupby(frames, lambda frame: bool(search(searchable(frame)))):
            run = list(group)
            if not structural:
                run = self._skip_to_last_event(run)
            for event in filter(None, map(framing.event, run)):
                tail.see(event)

    def _skip_to_last_event(self, run: list[bytes]) -> list[bytes]:
        """Return the last event of a run of deltas. The tail gets only the text of the others."""
        while run and self._framing.event(run[-1]) is None:
            run.pop()
        if self._tail.wants_text:
            skipped = self._framing.searchable(b"".join(run[:-1]))
            found = self._api.output_pattern.find(skipped)
            if text := b"".join(piece for kind, piece in found if kind == "text"):
                self._tail.add_text(text)
        return run[-1:]
