"""The events that `codex exec --json` prints.

They do not say which calls were made in one reply, so each call counts as a step. Early versions
printed other events, each inside a field `msg`.
"""

from collections.abc import Iterable

from loopguard.scan.transcript import LoggedThread, Threads, content_text
from loopguard.wire.apis.base import ToolResult
from loopguard.wire.body import Json, as_text, obj, string

_NOT_CALLS = ("reasoning", "error", "todo_list", "plan")


def matches(record: Json) -> bool:
    kind = record.get("type")
    is_early = record.keys() == {"id", "msg"} and "type" in obj(record["msg"])
    return is_early or kind == "thread.started" or (kind == "item.completed" and "item" in record)


def read(records: Iterable[Json], threads: Threads) -> None:
    thread = threads[""]
    for record in records:
        match record.get("type"):
            case "thread.started" | "session.created":
                thread = threads[string(record.get("thread_id") or record.get("session_id"))]
            case "turn.started":
                thread.add_gap()
            case "item.completed":
                _add_item(obj(record.get("item")), thread)
            case None:
                _add_early_event(obj(record.get("msg")), thread)


def _add_item(item: Json, thread: LoggedThread) -> None:
    kind = item.get("type") or item.get("item_type")
    if kind in _NOT_CALLS:
        return
    reply = thread.unanswered_reply()
    if kind in ("agent_message", "assistant_message"):
        reply.texts.append(string(item.get("text")))
        return
    if kind == "command_execution":
        thread.add_call(reply, "", "shell", {"command": item.get("command")})
        text = string(item.get("aggregated_output"))
    elif kind == "mcp_tool_call" and (outcome := item.get("result") or item.get("error")):
        thread.add_call(reply, "", item.get("tool"), item.get("arguments"))
        text = content_text(obj(outcome).get("content")) or as_text(outcome)
    else:  # such as a file change without its patch, or a web search without its results
        thread.add_call(reply, "", kind, item.get("changes") or item.get("query"))
        text, reply.partial = "", True
    failed = bool(item.get("exit_code")) or item.get("status") in ("failed", "declined")
    thread.add_result(ToolResult("", "", text, failed))


def _add_early_event(event: Json, thread: LoggedThread) -> None:
    id = string(event.get("call_id"))
    match event.get("type"):
        case "task_started":
            thread.add_gap()
        case "agent_message":
            thread.unanswered_reply().texts.append(string(event.get("message")))
        case "exec_command_begin":
            thread.add_call(
                thread.unanswered_reply(), id, "shell", {"command": event.get("command")}
            )
        case "exec_command_end":
            text = string(event.get("stdout")) + string(event.get("stderr"))
            text = string(event.get("aggregated_output")) or text
            thread.add_result(ToolResult(id, "", text, bool(event.get("exit_code"))))
        case "patch_apply_begin" | "mcp_tool_call_begin" | "web_search_begin" as kind:
            _add_item({"type": kind.removesuffix("_begin")}, thread)
