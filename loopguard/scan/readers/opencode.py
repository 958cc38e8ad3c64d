"""OpenCode's messages, as `opencode export` has them, and the events of `run --format json`."""

from collections.abc import Iterable

from loopguard.scan.transcript import LoggedReply, LoggedThread, Threads, epoch_seconds
from loopguard.wire.apis.base import ToolResult
from loopguard.wire.body import Json, as_text, count, obj, objects, string
from loopguard.wire.response import Usage


def matches(record: Json) -> bool:
    is_message = "role" in obj(record.get("info")) and "parts" in record
    return is_message or ("sessionID" in record and "type" in obj(record.get("part")))


def read(records: Iterable[Json], threads: Threads) -> None:
    for record in records:
        info, event = obj(record.get("info")), obj(record.get("part"))
        session = string(info.get("sessionID") or record.get("sessionID"))
        thread, parts = threads[session], objects(record.get("parts"))
        time = obj(info.get("time"))
        if event:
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
    read, written = (count(obj(tokens.get("cache")).get(name)) for name in ("read", "write"))
    sent = count(tokens.get("input")) + read + written
    # Whether `output` includes reasoning depends on the version. The total always does.
    output = max(count(tokens.get("output")), count(tokens.get("total")) - sent)
    usage = Usage(input=sent, output=output, cache_read=read, cache_write=written)
    reply.set_usage(info.get("providerID"), info.get("modelID"), usage)
