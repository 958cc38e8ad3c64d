"""What one phase's agent and model said to each other. It is kept in memory only."""

from collections import deque

from loopguard.judge.evidence import clip
from loopguard.wire.request import Request
from loopguard.wire.response import ResponseSummary

_MAX_PER_ITEM = 4_000
_MAX_KEPT = 200_000


class JudgeTranscript:
    """Grows by what is new in each request, so compaction and sub-agents lose nothing."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque()
        self._size = 0
        self._seen: set[tuple[int, bytes]] = set()
        self._feedback = ""

    def begin_attempt(self, feedback: str) -> None:
        """`feedback` is left out of the transcript, so that one verdict cannot sway the next."""
        self._seen, self._feedback = set(), feedback
        if self._lines:
            self._add("RUNNER", "The agent was started again.")

    def add_request(self, request: Request) -> None:
        for index in range(request.start, len(request.digests)):
            key = (index, request.digests[index].key)
            if key in self._seen and not request.stateful:
                continue
            self._seen.add(key)
            entry = request.entry(index)
            for result in entry.results:
                self._add("TOOL FAILED" if result.failed else "TOOL RESULT", result.text)
            for text in entry.texts if entry.role != "system" else ():
                self._add(
                    "AGENT" if entry.role == "assistant" else "USER",
                    text.replace(self._feedback, ""),
                )
            for call in entry.calls:
                self._add("TOOL CALL", f"{call.name} {call.arguments}")

    def add_reply(self, request: Request, reply: ResponseSummary) -> None:
        """Add a reply. No later request holds the last one, or one that the provider stores."""
        self._add("AGENT", reply.text)
        for call in reply.calls if request.stateful else ():
            self._add("TOOL CALL", f"{call.name} {call.arguments}")

    def add_stop(self, reason: str) -> None:
        self._add("RUNNER", f"The agent was cut short ({reason}).")

    def _add(self, speaker: str, text: str) -> None:
        # Indented, so that a text cannot pass one of its own lines off as another speaker's.
        line = f"{speaker}: " + clip(text.strip(), _MAX_PER_ITEM).replace("\n", "\n  ")
        said = text.strip() or speaker.startswith("TOOL")
        if said and not (self._lines and self._lines[-1] == line):
            self._lines.append(line)
            self._size += len(line)
        while self._size > _MAX_KEPT:
            self._size -= len(self._lines.popleft())

    def text(self) -> str:
        return "\n".join(self._lines)
