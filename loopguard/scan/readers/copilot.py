"""Copilot CLI's session events, which `--output-format json` also prints."""

from collections.abc import Iterable

from loopguard.scan.transcript import LoggedThread, Threads, content_text, with_exit_code
from loopguard.wire.apis.base import ToolResult
from loopguard.wire.body import Json, obj, objects, string


def matches(record: Json) -> bool:
    kinds = ("session.start", "user.message", "assistant.message")
    return record.get("type") in kinds and "data" in record


def read(records: Iterable[Json], threads: Threads) -> None:
    session = ""
    for record in records:
        data = obj(record.get("data"))
        if record.get("type") == "session.start":
            session = string(data.get("sessionId"))
        agent = string(record.get("agentId") or data.get("parentToolCallId"))
        _add(record, data, threads[f"{session}/{agent}" if agent else session])


def _add(record: Json, data: Json, thread: LoggedThread) -> None:
    time, call_id = record.get("timestamp"), string(data.get("toolCallId"))
    match record.get("type"):
        case "user.message":
            thread.add_user_text(content_text(data.get("content")), time)
        case "assistant.message":
            reply = thread.reply()
            reply.id = string(data.get("messageId"))
            thread.add_text(reply, data.get("content"), time)
            for call in objects(data.get("toolRequests")):
                name, arguments = call.get("name"), call.get("arguments")
                thread.add_call(reply, call.get("toolCallId"), name, arguments)
        case "tool.execution_start" if not thread.has_call(call_id):
            reply = thread.unanswered_reply()
            thread.add_call(reply, call_id, data.get("toolName"), data.get("arguments"), time)
            reply.partial |= "arguments" not in data
        case "tool.execution_complete" if outcome := data.get("result") or data.get("error"):
            text = content_text(obj(outcome).get("content", obj(outcome).get("message", outcome)))
            result = ToolResult(call_id, "", text, data.get("success") is False)
            thread.add_result(with_exit_code(result), time)
        case "session.compaction_complete" | "session.truncation":
            thread.add_compaction()
