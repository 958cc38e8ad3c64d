"""Pydantic AI's messages, as `all_messages_json()` writes them."""

from collections.abc import Iterable

from loopguard.scan.transcript import LoggedThread, Threads, usage_from
from loopguard.wire.apis.base import Entry, ToolResult
from loopguard.wire.body import Json, as_text, obj, objects, string


def matches(record: Json) -> bool:
    return record.get("kind") in ("request", "response") and "parts" in record


def read(records: Iterable[Json], threads: Threads) -> None:
    for message in records:
        if message.get("kind") == "response":
            _add_response(message, threads[""])
        else:
            for part in objects(message.get("parts")):
                _add_request_part(part, threads[""])


def _add_request_part(part: Json, thread: LoggedThread) -> None:
    kind, text = part.get("part_kind"), as_text(part.get("content"))
    if kind in ("tool-return", "retry-prompt") and (name := string(part.get("tool_name"))):
        failed = kind == "retry-prompt" or part.get("outcome") in ("failed", "denied")
        result = ToolResult(string(part.get("tool_call_id")), name, text, failed)
        thread.add_result(result, part.get("timestamp"))
    elif kind in ("user-prompt", "retry-prompt", "retry-feedback"):
        thread.add_user_text(text, part.get("timestamp"))


def _add_response(message: Json, thread: LoggedThread) -> None:
    reply, parts = thread.reply(), objects(message.get("parts"))
    reply.id = string(message.get("provider_response_id"))
    texts = [string(part.get("content")) for part in parts if part.get("part_kind") == "text"]
    thread.add_output(reply, Entry("assistant", texts), message.get("timestamp"))
    for part in parts:
        if part.get("part_kind") == "tool-call":
            thread.add_call(
                reply, part.get("tool_call_id"), part.get("tool_name"), part.get("args")
            )
    tokens = obj(message.get("usage"))
    usage = usage_from(
        tokens.get("input_tokens") or tokens.get("request_tokens"),
        tokens.get("output_tokens") or tokens.get("response_tokens"),
        tokens.get("cache_read_tokens"),
        tokens.get("cache_write_tokens"),
    )
    reply.set_usage(message.get("provider_name"), message.get("model_name"), usage)
