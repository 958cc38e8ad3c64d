"""pi's session files, and the events that `pi --mode json` prints."""

from collections.abc import Iterable

from loopguard.scan.transcript import LoggedThread, Threads, content_text, usage_from
from loopguard.wire.apis.base import Entry, ToolResult
from loopguard.wire.body import Json, obj, objects, string

_MESSAGE_TYPES = ("message", "message_end")
_TOKEN_FIELDS = ("input", "output", "cacheRead", "cacheWrite")


def matches(record: Json) -> bool:
    if record.get("type") == "session":
        return "id" in record and "cwd" in record
    return record.get("type") in _MESSAGE_TYPES and "role" in obj(record.get("message"))


def read(records: Iterable[Json], threads: Threads) -> None:
    thread = threads[""]
    for record in records:
        kind = record.get("type")
        if kind == "session":
            thread = threads[string(record.get("id"))]
        elif kind in ("compaction", "branch_summary"):
            thread.add_compaction()
        elif kind == "custom_message":
            thread.add_user_text(content_text(record.get("content")), record.get("timestamp"))
        elif kind in _MESSAGE_TYPES:
            _add_message(obj(record.get("message")), record, thread)


def _add_message(message: Json, record: Json, thread: LoggedThread) -> None:
    content, time = message.get("content"), record.get("timestamp") or message.get("timestamp")
    match message.get("role"):
        case "assistant":
            _add_reply(message, record, thread)
        case "toolResult":
            id, name = string(message.get("toolCallId")), string(message.get("toolName"))
            failed = bool(message.get("isError"))
            thread.add_result(ToolResult(id, name, content_text(content), failed), time)
        case "user" | "custom" | "hookMessage":
            thread.add_user_text(content_text(content), time)
        case "bashExecution":  # a command that the person ran
            thread.add_user_text(f"{message.get('command')}\n{message.get('output')}")
        case role if role != "system":
            thread.add_gap()


def _add_reply(message: Json, record: Json, thread: LoggedThread) -> None:
    reply, blocks = thread.reply(), objects(message.get("content"))
    # An entry's id is too short to be unique alone. A fork keeps both it and the time.
    reply.id = f"{record.get('id', '')}{message.get('timestamp', '')}"
    texts = [string(block.get("text")) for block in blocks] or [string(message.get("content"))]
    time = record.get("timestamp") or message.get("timestamp")
    thread.add_output(reply, Entry("assistant", texts), time)
    for block in blocks:
        if block.get("type") == "toolCall":
            thread.add_call(reply, block.get("id"), block.get("name"), block.get("arguments"))
        elif block.get("type") not in ("text", "thinking"):
            reply.partial = True
    tokens = obj(message.get("usage"))
    usage = usage_from(*map(tokens.get, _TOKEN_FIELDS), add_cache=True)
    reply.set_usage(message.get("provider"), message.get("model"), usage)
