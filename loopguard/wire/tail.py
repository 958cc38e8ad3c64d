"""What an API's module provides so that its streams can be held back, extended or ended early."""

import re
from abc import ABC, abstractmethod
from enum import Enum, auto

from loopguard.wire.body import Json
from loopguard.wire.response import ToolCall, Usage

# Signs a thinking block that we cut, so that it can be taken out when the client sends it back.
CUT_SIGNATURE = "TG9vcEd1YXJkIGN1dA=="
# Ends the arguments of a call that we cut. Some clients complete and run half-written JSON; they
# give up at a bracket that closes nothing, whether the cut fell inside a string or outside one.
CUT_ARGUMENTS = ']]}}"]]}}'


class EventKind(Enum):
    """What an event means for a rewriter that holds back the end of a stream."""

    CONTENT = auto()  # nothing before it will need to change
    CLOSING = auto()  # may be the end of the text
    CALL = auto()  # begins a tool call
    OTHER = auto()


class StreamTail(ABC):
    """Tracks what the client has been sent of one stream, and writes the events that end it.

    `see` gets every event that matches `structure_pattern`, and the last of each run of other
    events. The text of the events that it skips goes to `add_text`, while `wants_text` is true.
    """

    structure_pattern: re.Pattern[bytes]

    def __init__(self, model: str) -> None:
        self.model = model
        self.has_text = False

    @property
    def wants_text(self) -> bool:
        return not self.has_text

    def add_text(self, escaped: bytes) -> None:
        self.has_text = True

    @abstractmethod
    def see(self, event: Json) -> None:
        """Record that an event has gone to the client."""

    @abstractmethod
    def kind(self, event: Json) -> EventKind: ...

    @abstractmethod
    def calls(self, held: list[Json]) -> list[ToolCall]:
        """Return the tool calls in events that are held back."""

    @abstractmethod
    def without_calls(self, held: list[Json], only_cut: bool) -> list[Json]:
        """Remove every tool call, or with `only_cut` the one that an output limit cut off."""

    @abstractmethod
    def with_line(self, held: list[Json], line: str) -> list[Json]:
        """Add a line to the reply's text. `see` has already had the `held` events."""

    @abstractmethod
    def end_early(self, text: str, usage: Usage | None, reply_id: str) -> list[Json]:
        """Return events that close what is open, add `text`, and finish the turn.

        `reply_id` names the reply only if the provider has not yet done so.
        """

    @abstractmethod
    def keep_alive(self) -> Json:
        """Return an event that this API's clients take as a sign of life, and otherwise ignore."""

    def thought(self, text: str) -> list[Json]:
        """Return events with a thought that is no part of the finished reply, if there are any."""
        return []


def paragraph(before: object, line: str) -> str:
    """Return a line to append, set apart by a blank line if there is text `before` it."""
    return f"\n\n{line}" if before else line
