"""Reads usage and output from a reply's bytes, keeping only those that it cannot read yet."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from loopguard.wire import compression
from loopguard.wire.apis.base import Api
from loopguard.wire.body import Json, as_text, loads, number, obj, objects
from loopguard.wire.framing import JSON_ARRAY, Framing
from loopguard.wire.output import Output
from loopguard.wire.response import TEXT_KEPT, ResponseSummary

# A plain reply or single event beyond this is skimmed for its usage instead of decoded.
_MAX_KEPT = 2**20
# Only a delimited frame can be skimmed. Any other that is longer than this is taken for garbage.
_MAX_FRAME = 2**25
_ERROR_KEPT = 500
_COUNT = re.compile(r"(?!max).*(?:[Tt]okens|TokenCount|eval_count)$")


def framing_of(api: Api, content_type: str, streamed: bool) -> Framing | None:
    """Return how a reply is cut into events, or None if it is not a stream."""
    return api.framing if api.framing.carries(content_type.lower(), streamed) else None


def sniff_framing(api: Api, first_chunk: bytes) -> Framing | None:
    """Return the framing of a stream whose content type does not tell, from its first bytes."""
    if api.streams_arrays and first_chunk.lstrip().startswith(b"["):
        return JSON_ARRAY
    return api.framing if first_chunk.lstrip().startswith((b"data:", b"event:", b":")) else None


class Meter:
    """Reads a reply's usage as it passes.

    Of a stream it decodes only the events that bear on the bill. `wants_text` also keeps the start
    of the text. `decodes_all` keeps its end too, and the arguments of every call.
    """

    def __init__(
        self,
        api: Api,
        framing: Framing | None,
        encoding: str = "",
        wants_text: bool = False,
        tracks_output: bool = False,
        decodes_all: bool = False,
    ) -> None:
        self.reading = ResponseSummary()
        self.size = 0
        self._api = api
        self._framing = framing
        self._wants_text, self._decodes_all = wants_text, decodes_all
        self._tracks_output = tracks_output
        self._unsearched: list[bytes] = []  # whole events, in which to find output in one go
        self._output: Output = []
        self._kept = b""  # an unfinished event, or all of a plain reply so far
        self._skimmer: _Skimmer | None = None
        self._readable = True
        self._garbled = False  # a count in the usage made no sense
        # Set while the last chunk ended an event, and only events with usage have to be decoded.
        self._event_ends: tuple[bytes, ...] = ()
        self._opening = True  # no output has come yet
        self._went_on = False  # another event followed the first with output
        try:
            self._decode = compression.decoder(encoding) if encoding else None
        except compression.CodingError:
            self._decode, self._readable = None, False

    @property
    def encoded(self) -> bool:
        return self._decode is not None

    def feed(self, chunk: bytes) -> None:
        if chunk.endswith(self._event_ends) and not self._api.usage_pattern.search(chunk):
            # Most chunks of a stream are whole events that say nothing of the bill.
            self.size += len(chunk)
            if self._tracks_output:
                self._unsearched.append(chunk)
        elif not self._readable:
            self.size += len(chunk)
        elif self._decode is None:
            self._take(chunk)
        else:
            for _ in self.feed_in_steps(chunk):
                pass

    def take_output(self) -> Output:
        """Return what the model has streamed since the last call. Needs `tracks_output`."""
        self._find_output()
        output, self._output = self._output, []
        return output

    def _find_output(self) -> None:
        events, self._unsearched = b"\n".join(self._unsearched), []
        self._output += self._api.output_pattern.find(events)

    def feed_in_steps(self, chunk: bytes) -> Iterator[None]:
        """Like `feed`, but yields after each full piece: a compressed chunk can be huge."""
        if self._decode is None or not self._readable:
            return self.feed(chunk)
        try:
            for piece in self._decode(chunk):
                self._take(piece)
                if len(piece) >= compression.PIECE:
                    self._find_output()  # or its events would all be kept
                    yield
        except compression.CodingError:
            self._readable = False
        return None

    def close(self) -> ResponseSummary:
        """Read what is left, at the end of the reply or where it was cut."""
        kept, self._kept = self._kept, b""
        if self._skimmer is not None:
            self._end_skimming(kept)
        elif self._framing is not None and not kept.lstrip().startswith(b"{"):
            self._read_frames(self._framing, kept)
        elif isinstance(reply := loads(kept) if kept else None, list):  # Gemini without alt=sse
            for event in objects(reply):
                self._read(self._api.read_event, event)
        elif reply:
            self._read(self._api.read, obj(reply))
        if self._garbled or self._counts_nothing():
            self.reading.usage, self.reading.final = None, False
        return self.reading

    def _counts_nothing(self) -> bool:
        """Whether the usage is all zeros despite output, as from a host that does not count."""
        reading, usage = self.reading, self.reading.usage
        if usage is None or usage.input or usage.output or reading.extra:
            return False
        has_output = reading.text or reading.calls or self._went_on
        return bool(has_output) and reading.reported_usd is None

    def _read(self, read: Callable[[Json, ResponseSummary], None], reply: Json) -> None:
        api, reading = self._api, self.reading
        if error := api.error_in(reply):
            reading.error = as_text(error)[:_ERROR_KEPT]
        self._went_on = not self._opening
        if self._opening:
            if error and not api.has_output(reply):
                reading.refused = True
            elif not api.is_opening(reply):
                self._opening = reading.refused = False
        before = reading.usage
        read(reply, reading)
        usage = reading.usage
        # A count that makes no sense is read as zero, which must not make a call free.
        if usage is not before and usage and not (usage.input and usage.output):
            self._garbled = self._garbled or _has_bad_count(reply)

    def _take(self, piece: bytes) -> None:
        """Read the events that these decompressed bytes complete, and keep or skim the rest."""
        self.size += len(piece)
        data = self._kept + piece if self._kept else piece
        framing = self._framing
        if framing is not None and (end := framing.whole(data)):
            frames, data = data[:end], data[end:]
            if self._skimmer is not None:
                first = framing.split(frames)[0]
                self._end_skimming(first)
                frames = frames[len(first) :]
            self._read_frames(framing, frames)
        too_long = len(data) > (16 if self._skimmer else _MAX_KEPT)
        if too_long and (framing is None or framing.delimited):
            self._skimmer = self._skimmer or _Skimmer()
            # A frame's end may straddle two chunks.
            self._skimmer.feed(data[:-4])
            data = data[-4:]
        elif len(data) > _MAX_FRAME:
            data, self._readable = b"", False
        self._kept = data
        if framing is None or data or self._decode or self._reads_every_event():
            self._event_ends = ()
        else:
            self._event_ends = framing.frame_ends

    def _reads_every_event(self) -> bool:
        wants_start = self._wants_text and len(self.reading.text) < TEXT_KEPT
        return self._opening or wants_start or self._decodes_all

    def _read_frames(self, framing: Framing, frames: bytes) -> None:
        has_usage, searchable = self._api.usage_pattern.search, framing.searchable(frames)
        if self._tracks_output:
            self._unsearched.append(searchable)
        reads_all = self._reads_every_event()
        if not (reads_all or has_usage(searchable)):
            return
        for frame in framing.split(frames):
            if reads_all or has_usage(framing.searchable(frame)):
                self._read_payload(framing.payload(frame))
                reads_all = self._reads_every_event()

    def _read_payload(self, payload: bytes) -> None:
        if payload.startswith(b"[DONE]"):
            self.reading.ended, self.reading.final = True, self.reading.usage is not None
        elif payload and isinstance(event := loads(payload), dict):
            self._read(self._api.read_event, event)

    def _end_skimming(self, rest: bytes) -> None:
        assert self._skimmer is not None
        found, self._skimmer = self._skimmer.close(rest), None
        self._opening = self.reading.refused = False
        if found.keys() - _Skimmer.NAMES:
            self._read(self._api.read, found)


def _has_bad_count(fields: Json, depth: int = 0) -> bool:
    """Whether a field that is named like a token count holds something else."""
    for name, value in fields.items():
        if isinstance(value, dict):
            if depth < 2 and _has_bad_count(value, depth + 1):
                return True
        elif value is not None and _COUNT.match(name[:40]) and number(value) is None:
            return True
    return False


class _Skimmer:
    """Picks the billing fields out of JSON that is too large to keep.

    A quote inside a string is escaped, so `"usage":` can only be a key. The reply's own
    usage comes after any that a tool call's arguments hold, and its id and model before.
    """

    NAMES = frozenset(("service_tier", "model", "modelVersion", "id"))
    _KINDS = (
        dict.fromkeys(NAMES, str)
        | dict.fromkeys(("usage", "usageMetadata", "tool_usage", "svg_usage"), dict)
        | dict.fromkeys(("prompt_eval_count", "eval_count"), int)
    )
    _KEY = re.compile(rf'"({"|".join(_KINDS)})"\s*:\s*'.encode())
    _FIRST_WINS = ("model", "id")
    _WINDOW = 2**15

    def __init__(self) -> None:
        self._found: Json = {}
        self._unread = b""

    def feed(self, data: bytes) -> None:
        data = self._unread + data
        # The last window is searched only once what follows it is here.
        end = max(len(data) - self._WINDOW, 0)
        self._search(data, end)
        self._unread = data[end:]

    def close(self, rest: bytes) -> Json:
        data = self._unread + rest
        self._search(data, len(data))
        return self._found

    def _search(self, data: bytes, end: int) -> None:
        for match in self._KEY.finditer(data):
            key = match[1].decode()
            if match.start() >= end:
                break
            if key in self._FIRST_WINS and key in self._found:
                continue
            value = self._value(data[match.end() : match.end() + self._WINDOW])
            if isinstance(value, self._KINDS[key]):
                self._found[key] = value

    def _value(self, data: bytes) -> Any:
        try:
            value, size = json.JSONDecoder().raw_decode(text := data.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None
        return value and loads(text[:size].encode())
