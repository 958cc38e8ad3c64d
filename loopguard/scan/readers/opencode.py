"""OpenCode's messages, as `opencode export` has them, and the events of `run --format json`.

In version 1 a message is `{info, parts}`. In version 2 it is one object with a `type`.
"""

from collections.abc import Iterable

from loopguard.scan.transcript import (
    LoggedReply,
    LoggedThread,
    Threads,
    content_text,
    epoch_seconds,
    usage_from,
)
from loopguard.wire.apis.base import ToolResult
from loopguard.wire.body import Json, as_text, count, obj, objects, string
from loopguard.wire.response import Usage


def matches(record: Json) -> bool:
    is_message = "role" in obj(record.get("info")) and "parts" in record
    is_event = "sessionID" in record and "type" in obj(record.get("part"))
    return is_message or is_event or _is_version_2(record)


def _is_version_2(record: Json) -> bool:
    has_id = string(record.get("id")).startswith("msg_")
    return has_id and "type" in record and "created" in obj(record.get("time"))


def read(records: Iterable[Json], threads: Threads) -> None:
    for record in records:
        info, event = obj(record.get("info")), obj(record.get("part"))
        session = string(info.get("sessionID") or record.get("sessionID"))
        thread, parts = threads[session], objects(record.get("parts"))
        time = obj(info.get("time"))
        if _is_version_2(record):
            _add_version_2(record, thread)
        elif event:
            _add_part(event, {}, thread.reply(string(event.get("messageID"))), thread)
            if event.get("reason") == "stop":  # the events leave out the next prompt
                thread.add_gap()
        elif info.get("role") == "user":
            for part in parts:
                if part.get("type") == "text" and not part.get("ignored"):
                    thread.add_user_text(string(part.get("text")), time.get("created"))
        elif info.get("summary") is True:
            thread.add_compaction()
        elif info:
            reply = thread.reply(string(info.get("id")))
            _set_usage(info, info, reply)
            for part in parts:
                # Older versions put several model calls in one message.
                if part.get("type") == "step-start" and (reply.texts or reply.calls):
                    reply = thread.reply()
                _add_part(part, info, reply, thread)
            reply.replied_at = reply.replied_at or epoch_seconds(time.get("completed"))


def _add_version_2(message: Json, thread: LoggedThread) -> None:
    match message["type"]:
        case "user" | "synthetic" | "skill":
            thread.add_user_text(string(message.get("text")), message["time"]["created"])
        case "shell":  # a command that the person ran
            thread.add_user_text(f"{message.get('command')}\n{as_text(message.get('output'))}")
        case "compaction" if message.get("status") != "failed":
            thread.add_compaction()
        case "assistant":
            reply, model = thread.reply(message["id"]), obj(message.get("model"))
            tokens = obj(message.get("tokens"))
            output = count(tokens.get("output")) + count(tokens.get("reasoning"))
            reply.set_usage(model.get("providerID"), model.get("id"), _usage(tokens, output))
            for block in objects(message.get("content")):
                _add_part(_as_part(block), {}, reply, thread)
            reply.replied_at = reply.replied_at or epoch_seconds(message["time"].get("completed"))


def _as_part(block: Json) -> Json:
    """Give a tool call of version 2 the fields that it has in version 1."""
    state, time = obj(block.get("state")), obj(block.get("time"))
    older: Json = {"time": {"start": time.get("ran"), "end": time.get("completed")}}
    if "content" in state:
        older["output"] = content_text(state["content"])
    return block | {"callID": block.get("id"), "tool": block.get("name"), "state": state | older}


def _add_part(part: Json, info: Json, reply: LoggedReply, thread: LoggedThread) -> None:
    match part.get("type"):
        case "text" if text := string(part.get("text")):
            reply.texts.append(text)
        case "step-finish":
            _set_usage(part, info, reply)
        case "tool":
            state, id = obj(part.get("state")), string(part.get("callID"))
            time = obj(state.get("time"))
            start = None if reply.calls else time.get("start")
            thread.add_call(reply, id, part.get("tool"), state.get("input"), start)
            if "output" in state or "error" in state:
                text = as_text(state.get("error") or state.get("output"))
                failed = state.get("status") == "error" or obj(state.get("metadata")).get("exit")
                thread.add_result(ToolResult(id, "", text, bool(failed)), time.get("end"))


def _set_usage(holder: Json, info: Json, reply: LoggedReply) -> None:
    tokens = obj(holder.get("tokens"))
    # Whether `output` includes reasoning depends on the version. The total always does.
    output = max(count(tokens.get("output")), count(tokens.get("total")) - _usage(tokens, 0).input)
    reply.set_usage(info.get("providerID"), info.get("modelID"), _usage(tokens, output))


def _usage(tokens: Json, output: int) -> Usage:
    read, written = map(obj(tokens.get("cache")).get, ("read", "write"))
    return usage_from(tokens.get("input"), output, read, written, add_cache=True)
