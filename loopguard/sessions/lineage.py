"""Where a request stands: its session, its thread, and the turn that it extends."""

import msgspec

from loopguard.sessions.session_loops import RequestKey
from loopguard.sessions.turn_cache import LinkKey, Turn, link_key
from loopguard.wire.request import Request
from loopguard.wire.response import ResponseSummary, ToolCall

# A summary is recognised by either end of its longest line, since a client may add to the other.
_LINE_END, _MIN_LINE = 48, 16
_PROMPT_COMPARED = 8_192


class Lineage(msgspec.Struct):
    session: str  # its name; empty until it has been inferred
    thread: str
    scope: int  # links are matched only within one scope
    owner: int  # the scope of links that hold across sessions
    attempt: str = ""
    first: bool = False  # the request has no history, so it opens a thread
    alone: bool = False  # it has no tools either
    project: str = ""  # the name of the folder that the agent works in, if it is known
    may_summarise: bool = False  # its reply may be all that leads back to its inferred session
    parent: Turn | None = None
    start: int = 0  # the first item that the parent did not have
    extends: bool = False  # what comes before `start` is the parent's request, unchanged
    compacted: bool = False
    same: Turn | None = None  # an earlier try of this very request
    twin: Turn | None = None  # another run's turn, which looked the same as this one
    keys: list[LinkKey] = msgspec.field(default_factory=list)  # the links to store for this turn
    request_key: RequestKey | None = None  # set once it has been judged

    @property
    def alone_key(self) -> LinkKey:
        return link_key(self.owner, "alone", self.session, self.attempt)

    def chain_key(self, thread: str, chain: int) -> LinkKey:
        return link_key(self.scope, "chain", thread, chain)

    def tail_key(self, thread: str, tail: int | None) -> LinkKey:
        # For an inferred session this ignores the credential, which a login may renew mid-run.
        return link_key(self.scope if self.session else self.owner, "tail", thread, tail)

    def outline_key(self, thread: str, outline: int) -> LinkKey:
        return link_key(self.scope, "outline", thread, outline)

    def call_key(self, call: ToolCall, chain: int) -> LinkKey:
        """A call without an id is identified by its content and the history before it."""
        if call.id:
            return link_key(self.scope, "call", call.id)
        return link_key(self.scope, "call", call.name, call.arguments, chain)

    def summary_keys(self, text: str, lines: int) -> list[LinkKey]:
        """Return the links for a text's longest lines, the longest first."""
        longest = sorted(map(str.strip, text.splitlines()), key=len, reverse=True)[:lines]
        return [
            link_key(self.scope, "summary", end)
            for line in longest
            if len(line) >= _MIN_LINE
            for end in dict.fromkeys((line[:_LINE_END], line[-_LINE_END:]))
        ]

    def reply_keys(self, request: Request, reply: ResponseSummary) -> list[LinkKey]:
        """Return the links by which a later request can refer to this reply."""
        keys = [self.call_key(reply.calls[0], request.chain())] if reply.calls else []
        if reply.id and request.options.stored:
            keys.append(link_key(self.owner, "reply", reply.id))
        if self.may_summarise:
            # A title may only repeat the task, with which the next run of that task opens too.
            repeats_prompt = self.alone and reply.text.strip() in request.prompt(_PROMPT_COMPARED)
            if not repeats_prompt:
                keys += self.summary_keys(reply.text, 1)
        return keys

    def follow(self, parent: Turn | None, start: int, *, extends: bool, size: int = 0) -> None:
        """Set the parent. Give `size`, the request's item count, if history may be missing."""
        self.parent, self.start = parent, start
        self.extends = extends and parent is not None
        self.compacted = parent is not None and 0 < size < parent.record.items
