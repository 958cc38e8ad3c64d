"""Cursor's agent transcripts, and the tool events of its `--output-format stream-json`.

A transcript has no tool results, and in older versions no tool calls either.
"""

from collections.abc import Iterable

from loopguard.scan.transcript import LoggedThread, Threads
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.base import ToolResult
from loopguard.wire.body import Json, as_text, obj, string

# Fields that differ in every call, and that the model neither wrote nor saw.
_BOOKKEEPING = ("toolCallId", "executionTime", "localExecutionTimeMs")
_HIDDEN_TEXT = "[REDACTED]"


def matches(record: Json) -> bool:
    return "role" in record and "type" not in record and "content" in obj(record.get("message"))


def read(records: Iterable[Json], threads: Threads) -> None:
    thread = threads[""]
    for record in records:
        entry = MESSAGES.entry(obj(record.get("message")) | {"role": record.get("role")})
        if entry.role == "assistant":
            if thread.replies and not (thread.replies[-1].following or thread.replies[-1].results):
                thread.replies[-1].partial = True  # something that is not logged came between
            reply = thread.reply()
            # The model's thinking is logged as this mark. Alone, it says nothing about the reply.
            reply.partial = not entry.calls and entry.texts == [_HIDDEN_TEXT]
            thread.add_output(reply, entry)
        else:
            entry.results = [result for result in entry.results if result.text]
            thread.add_input(entry)


def is_tool_event(record: Json) -> bool:
    return record.get("type") == "tool_call" and "subtype" in record and "tool_call" in record


def add_tool_event(event: Json, thread: LoggedThread) -> None:
    """Add a `started` or `completed` event, whose call is like `{"readToolCall": {"args": …}}`."""
    id, time = string(event.get("call_id")), event.get("timestamp_ms")
    for key, value in obj(event["tool_call"]).items():
        if key != "function" and not key.endswith("ToolCall"):
            continue
        call = obj(value)
        if event["subtype"] == "started" or (id and not thread.has_call(id)):
            name = (
                call.get("name")
                or obj(call.get("args")).get("toolName")
                or key.removesuffix("ToolCall")
            )
            arguments = call.get("arguments") or _without_bookkeeping(obj(call.get("args")))
            thread.add_call(thread.unanswered_reply(), id, name, arguments, time)
        if event["subtype"] == "completed" and (result := call.get("result")):
            outcomes = {name: _without_bookkeeping(each) for name, each in obj(result).items()}
            failed = bool(outcomes) and "success" not in outcomes
            thread.add_result(ToolResult(id, "", as_text(outcomes or result), failed), time)


def _without_bookkeeping(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {key: inner for key, inner in value.items() if key not in _BOOKKEEPING}
