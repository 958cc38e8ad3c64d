"""Where a request stands: its session, its thread, and the turn that it extends."""

from dataclasses import dataclass, field

from loopguard.sessions.turn_cache import LinkKey, Turn, link_key
from loopguard.wire.request import Request
from loopguard.wire.response import ResponseSummary, ToolCall


@dataclass(slots=True)
class Lineage:
    session: str  # its name; empty until it has been inferred
    thread: str
    scope: int  # of its links
    owner: int  # the scope of links that hold across sessions
    attempt: str = ""
    alone: bool = False  # the request has neither tools nor history
    project: str = ""  # the name of the folder that the agent works in, if it is known
    parent: Turn | None = None
    start: int = 0  # the first item that the parent did not have
    extends: bool = False  # what comes before `start` is the parent's request, unchanged
    compacted: bool = False
    same: Turn | None = None  # an earlier try of this very request
    twin: Turn | None = None  # another run's turn, which looked the same as this one
    keys: list[LinkKey] = field(default_factory=list)  # by which this turn will be found

    @property
    def alone_key(self) -> LinkKey:
        return link_key(self.owner, "alone", self.session, self.attempt)

    def chain_key(self, thread: str, chain: int) -> LinkKey:
        return link_key(self.scope, "chain", thread, chain)

    def tail_key(self, thread: str, tail: int | None) -> LinkKey:
        # An inferred session's is not by credential, which a login may renew in mid-run.
        return link_key(self.scope if self.session else self.owner, "tail", thread, tail)

    def outline_key(self, thread: str, outline: int) -> LinkKey:
        return link_key(self.scope, "outline", thread, outline)

    def call_key(self, call: ToolCall, chain: int) -> LinkKey:
        """Without an id, a call is known by what it says and the history that it answers."""
        if call.id:
            return link_key(self.scope, "call", call.id)
        return link_key(self.scope, "call", call.name, call.arguments, chain)

    def reply_keys(self, request: Request, reading: ResponseSummary) -> list[LinkKey]:
        keys = [self.call_key(reading.calls[0], request.chain())] if reading.calls else []
        if reading.id and request.options.stored:
            keys.append(link_key(self.owner, "reply", reading.id))
        return keys

    def follow(self, parent: Turn | None, start: int, *, extends: bool, size: int = 0) -> None:
        """`size`: how many items the request has, if its client may have dropped some."""
        self.parent, self.start = parent, start
        self.extends = extends and parent is not None
        self.compacted = parent is not None and 0 < size < parent.memo.items
