"""Claude Code's session logs, from ~/.claude/projects."""

from collections import defaultdict

from loopguard.scan.transcript import LoggedThread, Transcript, Turn
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.body import Json, obj, string


class ClaudeCodeLog:
    def __init__(self) -> None:
        self._threads: defaultdict[str, LoggedThread] = defaultdict(LoggedThread)
        self._turns: dict[tuple[str, str], Turn] = {}
        self._seen: set[str] = set()

    @staticmethod
    def owns(record: Json) -> bool:
        marks = ("sessionId", "parentUuid", "leafUuid", "messageId")
        return "type" in record and any(mark in record for mark in marks)

    def add(self, record: Json) -> None:
        kind, message = record["type"], obj(record.get("message"))
        if uuid := string(record.get("uuid")):
            if uuid in self._seen:  # resuming can write history out again
                return
            self._seen.add(uuid)
        name = string(record.get("sessionId"))
        if record.get("isSidechain"):
            name += "/" + (string(record.get("agentId")) or "sidechain")

        if record.get("isCompactSummary") or record.get("subtype") == "compact_boundary":
            self._threads[name].compact()
        elif kind == "user":
            entry = MESSAGES.entry(message | {"role": "user"})
            self._threads[name].add_from_user(entry, record.get("timestamp"))
        elif obj(record.get("attachment")).get("type") == "queued_command":
            typed = {"role": "user", "content": record["attachment"].get("prompt")}
            self._threads[name].add_from_user(MESSAGES.entry(typed), None)
        # A synthetic message is the client's own, such as an API error.
        elif kind == "assistant" and message.get("model") != "<synthetic>":
            self._add_reply(name, message, record)

    def _add_reply(self, name: str, message: Json, record: Json) -> None:
        thread, key = self._threads[name], (name, string(message.get("id")))
        if not key[1] or key not in self._turns:
            self._turns[key] = thread.begin_turn()
        turn = self._turns[key]
        entry = MESSAGES.entry(message | {"role": "assistant"})
        thread.add_to_reply(turn, entry, record.get("timestamp"))
        # Each block of a reply repeats its usage, and the last is the fullest.
        MESSAGES.read(message | {"content": []}, turn.reading)

    def transcripts(self, fallback_id: str) -> list[Transcript]:
        return [
            thread.transcript(name or fallback_id, "anthropic")
            for name, thread in self._threads.items()
        ]
