"""One thread from a file, and how a session log is gathered into one."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from loopguard.steps import Compacted, Step, ThreadItem
from loopguard.wire.apis.base import Entry
from loopguard.wire.pairing import thread_items
from loopguard.wire.response import ResponseSummary


@dataclass
class Transcript:
    id: str | int
    line: int  # where it is in its file; 0 if it is the whole file
    thread_items: list[ThreadItem]
    # Only from a session log: what each step's model call used, and whose prices apply.
    readings: list[ResponseSummary] = field(default_factory=list)
    provider: str = ""


@dataclass
class Turn:
    """A reply, and what the client logged up to the next one."""

    reply: Entry = field(default_factory=lambda: Entry("assistant"))
    reading: ResponseSummary = field(default_factory=ResponseSummary)
    following: list[Entry] = field(default_factory=list)
    replied_at: float | None = None
    answered_at: float | None = None
    compacted: bool = False


class LoggedThread:
    """A log has a reply in several records, maybe with results in between."""

    def __init__(self) -> None:
        self.opening: list[Entry] = []
        self.turns: list[Turn] = []

    def begin_turn(self) -> Turn:
        self.turns.append(Turn())
        return self.turns[-1]

    def add_to_reply(self, turn: Turn, entry: Entry, timestamp: Any) -> None:
        turn.reply.texts += entry.texts
        turn.reply.calls += entry.calls
        turn.replied_at = _seconds(timestamp)

    def add_from_user(self, entry: Entry, timestamp: Any) -> None:
        if not self.turns:
            self.opening.append(entry)
            return
        self.turns[-1].following.append(entry)
        if entry.results:
            self.turns[-1].answered_at = _seconds(timestamp)

    def compact(self) -> None:
        if self.turns:
            self.turns[-1].compacted = True

    def transcript(self, id: str, provider: str) -> Transcript:
        found = thread_items(self.opening)
        for turn in self.turns:
            step, *said = thread_items([turn.reply, *turn.following])
            assert isinstance(step, Step)
            if turn.replied_at and turn.answered_at:
                step = step._replace(seconds=turn.answered_at - turn.replied_at)
            found += [step, *said, Compacted()] if turn.compacted else [step, *said]
        return Transcript(id, 0, found, [turn.reading for turn in self.turns], provider)


def _seconds(timestamp: Any) -> float | None:
    try:
        return datetime.fromisoformat(timestamp).timestamp()
    except (TypeError, ValueError, OverflowError, OSError):
        return None
