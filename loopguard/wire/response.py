"""What a reply says about itself, in no API's terms."""

from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from loopguard.wire.body import as_text, loads

# Enough of a reply to tell whether the next one restates it.
TEXT_KEPT = 4096
_END_KEPT = 1024


class ToolCall(NamedTuple):
    """A tool call that the agent is to run."""

    id: str
    name: str
    arguments: str
    kind: str = ""  # where an API has several, each with its own kind of result

    def shortened(self, most: int) -> "ToolCall":
        """Return this call with its arguments cut to `most` characters, plus their hash."""
        if len(self.arguments) <= most:
            return self
        digest = xxh3_64_hexdigest(self.arguments.encode(errors="replace"))
        return self._replace(arguments=f"{self.arguments[:most]} {digest}")


class Usage(msgspec.Struct):
    """Token counts for one model. Each count is part of `input` or of `output`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # part of cache_write
    reasoning: int = 0
    input_audio: int = 0
    input_image: int = 0
    input_video: int = 0
    cache_audio_read: int = 0  # part of both cache_read and input_audio
    cache_image_read: int = 0
    output_audio: int = 0
    output_image: int = 0
    web_searches: int = 0
    file_searches: int = 0
    model: str = ""  # when it is not the model that answered
    cache_write_12h: int = 0  # part of cache_write
    image_searches: int = 0
    maps_searches: int = 0
    audio_seconds: int = 0  # of a transcription that is billed by duration
    images: int = 0  # pictures made by a model that reports no tokens


class ResponseSummary(msgspec.Struct):
    """What the meter has read of a reply so far."""

    model: str = ""
    id: str = ""
    tier: str = ""
    region: str = ""  # where the model ran, if that changes the price
    usage: Usage | None = None
    extra: list[Usage] = []  # advisors, compaction and the like, billed beside `usage`
    fees: list[Usage] = []  # tools billed by their own tokens, which are not the model's
    reported_usd: Decimal | None = None
    final: bool = False  # `usage` is the whole bill, not a figure from mid-stream
    ended: bool = False  # a client may act on what it has, and hang up
    refused: bool = False  # an error came before any output, though the status was a success
    error: str = ""  # the start of an error in a successful reply, if its event was decoded
    unbilled: bool = False  # the provider does not charge for `usage`
    hit_limit: bool = False  # the reply ended at its output limit
    calls: list[ToolCall] = []  # in a stream, maybe only the first, and without arguments
    text: str = ""  # the start of it
    text_end: str = ""  # the end, if `text` is not all of it and every event was read
    scratch: dict[str, Any] = {}  # what an API's module carries from event to event

    def add_text(self, text: str) -> None:
        room = TEXT_KEPT - len(self.text)
        if len(text) > room:
            self.text_end = ((self.text_end or self.text) + text[-_END_KEPT:])[-_END_KEPT:]
        self.text += text[:room]

    def add_arguments(self, piece: str) -> None:
        """Collect a piece of the last call's arguments, for `end_arguments`."""
        self.scratch.setdefault("arguments", []).append(piece)

    def end_arguments(self) -> None:
        """Give the last call the arguments collected, in the form that a history has them."""
        joined = "".join(self.scratch.pop("arguments", ()))
        if joined and self.calls:
            arguments = as_text(loads(joined.encode(errors="replace"))) or joined
            self.calls[-1] = self.calls[-1]._replace(arguments=arguments)

    def forget_output(self) -> None:
        self.calls, self.text, self.text_end = [], "", ""
