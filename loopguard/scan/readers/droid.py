"""The session logs of Factory's Droid: Anthropic's messages, in records like pi's."""

from collections.abc import Iterable

from loopguard.scan.transcript import Threads
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.body import Json, obj, string


def matches(record: Json) -> bool:
    return record.get("type") == "session_start" and {"id", "title"} <= record.keys()


def read(records: Iterable[Json], threads: Threads) -> None:
    thread = threads[""]
    for record in records:
        message, time = obj(record.get("message")), record.get("timestamp")
        match record.get("type"):
            case "session_start":
                thread = threads[string(record.get("id"))]
            case "compaction_state":
                thread.add_compaction()
            case "message" if message.get("visibility") == "user_only":  # the model never saw it
                pass
            case "message" if message.get("role") == "assistant":
                thread.add_output(thread.reply(), MESSAGES.entry(message), time)
            case "message":
                thread.add_input(MESSAGES.entry(message), time)
