"""Gemini CLI's chat recordings, and its `--output-format stream-json`.

A recording is one JSON document, or JSON Lines in which a message is written again whenever it
changes. Early versions of Qwen Code wrote the same document.
"""

from collections.abc import Iterable
from typing import Any

from loopguard.scan.transcript import LoggedThread, Threads, with_exit_code
from loopguard.wire.apis.base import Entry, ToolResult
from loopguard.wire.apis.gemini import GEMINI
from loopguard.wire.body import Json, count, obj, objects, string
from loopguard.wire.response import Usage

_REPLY_TYPES = ("gemini", "qwen")


def matches(record: Json) -> bool:
    is_header = "sessionId" in record and "projectHash" in record
    return is_header or (record.get("type") in _REPLY_TYPES and "content" in record)


def read(records: Iterable[Json], threads: Threads) -> None:
    sessions: dict[str, dict[object, Json]] = {"": {}}  # each session's messages, by id
    messages = sessions[""]
    for record in records:
        if "projectHash" in record:
            messages = sessions.setdefault(string(record.get("sessionId")), {})
        # A new history that replaces a longer one is a compaction. What it dropped was paid for.
        history = objects(obj(record.get("$set")).get("messages"))
        has_replies = history and any(m.get("type") in _REPLY_TYPES for m in messages.values())
        is_shorter = has_replies and len(history) < len(messages)
        if is_shorter or obj(record.get("$patch")).get("removeIds"):
            messages[len(messages)] = {"type": "compaction"}
        written = [record] if "type" in record else objects(record.get("messages"))
        if not written and not has_replies:
            written = history
        for message in written:
            messages[string(message.get("id")) or len(messages)] = message
    for name, messages in sessions.items():
        for message in messages.values():
            _add(message, threads[name])


def _add(message: Json, thread: LoggedThread) -> None:
    if message.get("type") == "user":
        thread.add_input(_entry(message.get("content")), message.get("timestamp"))
    elif message.get("type") == "compaction":
        thread.add_compaction()
    elif message.get("type") in _REPLY_TYPES:
        _add_reply(message, thread)


def _add_reply(message: Json, thread: LoggedThread) -> None:
    reply, entry = thread.reply(string(message.get("id"))), _entry(message.get("content"))
    calls = objects(message.get("toolCalls"))
    entry.calls = [] if calls else entry.calls
    thread.add_output(reply, entry, message.get("timestamp"))
    for call in calls:
        id, name = string(call.get("id")), string(call.get("name"))
        thread.add_call(reply, id, name, call.get("args"))
        answer = _entry(call.get("result"))
        results = [each for each in answer.results if each.id == id] or answer.results
        if texts := [each.text for each in results] + answer.texts:
            failed = call.get("status") == "error" or any(each.failed for each in results)
            result = with_exit_code(ToolResult(id, name, "\n".join(texts), failed))
            thread.add_result(result, call.get("timestamp"))
    tokens = obj(message.get("tokens"))
    usage = Usage(
        input=count(tokens.get("input")) + count(tokens.get("tool")),
        output=count(tokens.get("output")) + count(tokens.get("thoughts")),
        cache_read=count(tokens.get("cached")),
    )
    reply.set_usage("google", message.get("model"), usage)


def _entry(content: Any) -> Entry:
    """Read content that is a string, a part, or a list of either."""
    parts = content if isinstance(content, list) else [content]
    return GEMINI.entry({"parts": [{"text": p} if isinstance(p, str) else obj(p) for p in parts]})


def matches_stream(record: Json) -> bool:
    kind = record.get("type")
    is_start = kind == "init" and "session_id" in record
    return is_start or (kind == "tool_use" and "tool_id" in record)


def read_stream(records: Iterable[Json], threads: Threads) -> None:
    thread = threads[""]
    for record in records:
        time, id = record.get("timestamp"), string(record.get("tool_id"))
        match record.get("type"):
            case "init":
                thread = threads[string(record.get("session_id"))]
            case "message" if record.get("role") == "user":
                thread.add_user_text(string(record.get("content")), time)
            case "message":  # a piece of the reply's text
                reply = thread.unanswered_reply()
                reply.texts = ["".join([*reply.texts, string(record.get("content"))])]
            case "tool_use":
                reply, name = thread.unanswered_reply(), record.get("tool_name")
                thread.add_call(reply, id, name, record.get("parameters"), time)
                # The stream has what the person saw, which for other tools is only a summary.
                reply.partial |= name != "run_shell_command"
            case "tool_result":
                text = string(record.get("output") or obj(record.get("error")).get("message"))
                thread.add_result(ToolResult(id, "", text, record.get("status") == "error"), time)
