"""A transcript, and the builder with which readers make one from a log's records."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from loopguard.steps import Compacted, Step, ThreadItem, UserMessage
from loopguard.wire.apis.base import Entry, ToolResult
from loopguard.wire.body import as_text, count, objects, string
from loopguard.wire.pairing import thread_items
from loopguard.wire.response import ResponseSummary, ToolCall, Usage

# How the shell tools of Codex, Gemini CLI, Qwen Code and Copilot CLI state an exit code.
_EXIT_CODE = re.compile(
    r'(?:"exit_code": ?|^Exit [Cc]ode: |^Process exited with code '
    r"|^<.{0,80} with exit code )(-?\d+)",
    re.MULTILINE,
)
# What a client or a publisher leaves where a result was. Many in a row would look like a loop.
_REMOVED_RESULT = re.compile(r"\[Old tool result content cleared\]|\[?redacted\]?", re.IGNORECASE)
_MILLISECONDS_FROM = 1e11  # as seconds, this would be the year 5138


@dataclass
class LoggedReply:
    """One reply of the model, with what the log says about it and what followed it."""

    id: str = ""
    texts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: dict[int, ToolResult] = field(default_factory=dict)  # by index in `calls`
    following: list[UserMessage | Compacted] = field(default_factory=list)
    summary: ResponseSummary = field(default_factory=ResponseSummary)  # model and usage
    provider: str = ""
    replied_at: float | None = None
    answered_at: float | None = None
    partial: bool = False  # the log leaves out part of what the model did or saw
    gap_follows: bool = False  # something unknown came before the next reply, such as a prompt

    @property
    def can_be_judged(self) -> bool:
        return not self.partial and len(self.results) == len(self.calls)

    def set_usage(self, provider: Any, model: Any, usage: Usage) -> None:
        if usage.input or usage.output:
            self.provider = string(provider)
            self.summary = ResponseSummary(model=string(model), usage=usage)

    def step(self) -> Step:
        calls = [call._replace(id=str(index)) for index, call in enumerate(self.calls)]
        results = [ToolResult(str(i), "", r.text, r.failed) for i, r in self.results.items()]
        entries = [Entry("assistant", self.texts, calls), Entry("user", results=results)]
        (step,) = thread_items(entries)
        assert isinstance(step, Step)
        return step._replace(seconds=_elapsed(self.replied_at, self.answered_at))


@dataclass
class Transcript:
    """One thread of a conversation. `replies` has an element for each Step in `items`."""

    id: str | int
    items: list[ThreadItem]
    replies: list[LoggedReply]
    forked_from: str = ""
    format: str = ""
    line: int = 0  # where it is in its file; 0 if it is the whole file


class LoggedThread:
    """Collects a thread from a log, where one reply and its results can span many records."""

    def __init__(self) -> None:
        self.replies: list[LoggedReply] = []
        self.forked_from = ""
        self._opening: list[UserMessage | Compacted] = []
        self._by_id: dict[str, LoggedReply] = {}
        self._by_call_id: dict[str, LoggedReply] = {}

    def reply(self, id: str = "") -> LoggedReply:
        """Return the reply with this id. Without an id, or with a new one, start a reply."""
        if not id or id not in self._by_id:
            self._by_id[id] = LoggedReply(id)
            self.replies.append(self._by_id[id])
        return self._by_id[id]

    def unanswered_reply(self) -> LoggedReply:
        """Return the last reply if nothing has followed it yet, or else start one."""
        last = self.replies[-1] if self.replies else None
        if last is None or last.results or last.following or last.gap_follows:
            return self.reply()
        return last

    def add_output(self, reply: LoggedReply, entry: Entry, timestamp: Any = None) -> None:
        """Add the model's text and calls to a reply, except those that were logged before."""
        reply.texts += [text for text in entry.texts if text and text not in reply.texts]
        reply.calls += [call for call in entry.calls if not (call.id and call in reply.calls)]
        reply.replied_at = epoch_seconds(timestamp) or reply.replied_at
        self._by_call_id |= {call.id: reply for call in entry.calls if call.id}

    def add_text(self, reply: LoggedReply, content: Any, timestamp: Any = None) -> None:
        self.add_output(reply, Entry("assistant", [content_text(content)]), timestamp)

    def add_call(
        self, reply: LoggedReply, id: Any, name: Any, arguments: Any, timestamp: Any = None
    ) -> None:
        call = ToolCall(string(id), string(name), as_text(arguments))
        self.add_output(reply, Entry("assistant", calls=[call]), timestamp)

    def has_call(self, id: Any) -> bool:
        return string(id) in self._by_call_id

    def add_input(self, entry: Entry, timestamp: Any = None) -> None:
        """Add what the client sent to the model: tool results and the user's text."""
        for result in entry.results:
            self.add_result(result, timestamp)
        for text in entry.texts:
            self.add_user_text(text, timestamp)

    def add_user_text(self, text: str, timestamp: Any = None) -> None:
        if text and self.replies:
            seconds = _elapsed(self.replies[-1].replied_at, epoch_seconds(timestamp))
            self.replies[-1].following.append(UserMessage(text, seconds=seconds))
        elif text:
            self._opening.append(UserMessage(text))

    def add_result(self, result: ToolResult, timestamp: Any = None) -> None:
        """Pair a result with its call: by id, or else by name and order in the last reply."""
        if not self.replies:
            return
        reply = self._by_call_id.get(result.id, self.replies[-1])
        reply.partial |= bool(_REMOVED_RESULT.fullmatch(result.text))
        for index, call in enumerate(reply.calls):
            by_id = call.id and result.id and (self.has_call(result.id) or not result.name)
            matches = call.id == result.id if by_id else result.name in ("", call.name)
            if matches and index not in reply.results:
                reply.results[index] = result
                reply.answered_at = epoch_seconds(timestamp) or reply.answered_at
                return

    def add_compaction(self) -> None:
        if self.replies and Compacted() not in self.replies[-1].following:
            self.replies[-1].following.append(Compacted())

    def add_gap(self) -> None:
        """Record that something unknown happened here, so that no loop is traced across it."""
        if self.replies:
            self.replies[-1].gap_follows = True

    def transcript(self, id: str | int, *, keep_empty: bool = False) -> Transcript:
        transcript = Transcript(id, list(self._opening), [], self.forked_from)
        for reply in self.replies:
            # A client leaves an empty reply, such as an aborted one, out of its next request.
            if reply.texts or reply.calls or keep_empty:
                transcript.items.append(reply.step())
                transcript.replies.append(reply)
            transcript.items += reply.following
        return transcript


# A log's threads by name. The name "" stands for the file's own, and "/x" for its sub-agent x.
Threads = defaultdict[str, LoggedThread]


def epoch_seconds(timestamp: Any) -> float | None:
    """Convert an ISO 8601 time, or a Unix time in seconds or milliseconds. None if neither."""
    try:
        if isinstance(timestamp, int | float):
            return timestamp / 1000 if timestamp > _MILLISECONDS_FROM else float(timestamp)
        return datetime.fromisoformat(timestamp).timestamp()
    except (TypeError, ValueError, OverflowError, OSError):
        return None


def _elapsed(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else max(0.0, end - start)


def content_text(content: Any) -> str:
    """Join a list of content blocks. A block that is not text, such as an image, stays JSON."""
    if not isinstance(content, list) or len(objects(content)) < len(content):
        return as_text(content)
    return "\n".join(as_text(block.get("text", block)) for block in content)


def usage_from(
    input: Any, output: Any, cache_read: Any, cache_write: Any = 0, *, add_cache: bool = False
) -> Usage:
    """Make a Usage of a log's counts. `add_cache` is for logs whose input leaves out the cache."""
    read, written = count(cache_read), count(cache_write)
    sent = count(input) + (read + written if add_cache else 0)
    return Usage(input=sent, output=count(output), cache_read=read, cache_write=written)


def with_exit_code(result: ToolResult) -> ToolResult:
    """Mark a result as failed if it states an exit code other than 0, and may be a shell's."""
    stated = (not result.name or "shell" in result.name) and _EXIT_CODE.search(result.text)
    return result._replace(failed=True) if stated and stated[1] != "0" else result
