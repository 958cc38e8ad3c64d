"""Qwen Code's chat recordings: records like Claude Code's, with messages in Gemini's format."""

from collections.abc import Iterable

from loopguard.scan.transcript import Threads, with_exit_code
from loopguard.wire.apis.gemini import GEMINI
from loopguard.wire.body import Json, obj, string


def matches(record: Json) -> bool:
    return "type" in record and "parts" in obj(record.get("message"))


def read(records: Iterable[Json], threads: Threads) -> None:
    for record in records:
        session, agent = string(record.get("sessionId")), string(record.get("agentId"))
        thread = threads[f"{session}/{agent}" if agent else session]
        entry, time = GEMINI.entry(obj(record.get("message"))), record.get("timestamp")
        if record.get("subtype") == "chat_compression":
            thread.add_compaction()
        elif record.get("type") == "assistant":
            reply = thread.reply(string(record.get("uuid")))
            thread.add_output(reply, entry, time)
            usage = {
                "modelVersion": record.get("model"),
                "usageMetadata": record.get("usageMetadata"),
            }
            GEMINI.read(usage, reply.summary)
        elif record.get("type") in ("user", "tool_result"):
            failed = obj(record.get("toolCallResult")).get("status") == "error"
            entry.results = [
                with_exit_code(result._replace(failed=result.failed or failed))
                for result in entry.results
            ]
            thread.add_input(entry, time)
