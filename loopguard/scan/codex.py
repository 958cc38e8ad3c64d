"""Codex's session logs ("rollouts"), from ~/.codex/sessions."""

from loopguard.scan.transcript import LoggedThread, Transcript
from loopguard.wire.apis.openai_responses import RESPONSES
from loopguard.wire.body import Json, obj, string


class CodexLog:
    def __init__(self) -> None:
        self._thread = LoggedThread()
        self._id = self._model = ""

    @staticmethod
    def owns(record: Json) -> bool:
        return "type" in record and "payload" in record

    def add(self, record: Json) -> None:
        payload = obj(record["payload"])
        match record["type"]:
            case "session_meta":
                # A fork's log goes on to repeat its parent's.
                self._id = self._id or string(payload.get("id"))
            case "turn_context":
                self._model = string(payload.get("model")) or self._model
            case "compacted":
                self._thread.compact()
            case "response_item":
                self._add_item(payload, record)
            case "token_usage_record":
                self._add_usage(obj(payload.get("usage")), string(payload.get("model")))
            case "event_msg" if payload.get("type") == "token_count":
                self._add_usage(obj(obj(payload.get("info")).get("last_token_usage")), "")

    def _add_item(self, item: Json, record: Json) -> None:
        entry, thread = RESPONSES.entry(item), self._thread
        if entry.role == "user":
            thread.add_from_user(entry, record.get("timestamp"))
        elif entry.role == "assistant":
            turn = thread.turns[-1] if thread.turns else None
            if turn is None or turn.following or (turn.reply.texts and entry.texts):
                turn = thread.begin_turn()
            thread.add_to_reply(turn, entry, record.get("timestamp"))

    def _add_usage(self, usage: Json, model: str) -> None:
        # The same figures come in more than one record.
        if not usage or not self._thread.turns or self._thread.turns[-1].reading.usage:
            return
        as_sent = usage | {
            "input_tokens_details": {
                "cached_tokens": usage.get("cached_input_tokens"),
                "cache_write_tokens": usage.get("cache_write_input_tokens"),
            },
            "output_tokens_details": {"reasoning_tokens": usage.get("reasoning_output_tokens")},
        }
        reply = {"model": model or self._model, "usage": as_sent}
        RESPONSES.read(reply, self._thread.turns[-1].reading)

    def transcripts(self, fallback_id: str) -> list[Transcript]:
        if not self._thread.turns and not self._thread.opening:
            return []
        return [self._thread.transcript(self._id or fallback_id, "openai")]
