"""Claude Code's session logs, and its `--output-format stream-json`.

Qwen Code and Cursor print the same stream. Cursor's has tool calls as events of their own.
"""

from collections.abc import Iterable

from loopguard.scan.readers import cursor
from loopguard.scan.transcript import LoggedThread, Threads
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.body import Json, obj, string


def matches(record: Json) -> bool:
    return record.get("type") in ("user", "assistant") and "content" in obj(record.get("message"))


def matches_stream(record: Json) -> bool:
    is_event = "session_id" in record and "sessionId" not in record
    is_outcome = record.get("type") == "result" and "subtype" in record
    return (is_event and (is_outcome or matches(record))) or cursor.is_tool_event(record)


def read(records: Iterable[Json], threads: Threads) -> None:
    agents: dict[str, str] = {}  # the sub-agent of each record, by its uuid; "" for the main one
    session = ""
    for record in records:
        uuid = _id(record.get("uuid"))
        if uuid and uuid in agents:  # resuming can write history out again
            continue
        agents[uuid] = agent = _sub_agent(record, agents)
        session = string(record.get("sessionId") or record.get("session_id")) or session
        _add(record, threads[f"{session}/{agent}" if agent else session])


def _id(value: object) -> str:
    """Return an id, or "" if a filter for secrets replaced it, which makes all ids the same."""
    return "" if "redacted" in string(value).lower() else string(value)


def _sub_agent(record: Json, agents: dict[str, str]) -> str:
    if not record.get("isSidechain"):
        return string(record.get("parent_tool_use_id"))
    # Old versions give a sub-agent no id, so it is named after its first record.
    parent = string(record.get("parentUuid"))
    known = record.get("agentId") or (parent and agents.get(parent)) or record.get("uuid")
    return string(known) or "sidechain"


def _add(record: Json, thread: LoggedThread) -> None:
    kind, message, time = record.get("type"), obj(record.get("message")), record.get("timestamp")
    attachment = obj(record.get("attachment"))
    if record.get("isCompactSummary") or record.get("subtype") == "compact_boundary":
        thread.add_compaction()
    elif kind == "user":
        thread.add_input(MESSAGES.entry(message | {"role": "user"}), time)
    elif attachment.get("type") == "queued_command":
        typed = {"role": "user", "content": attachment.get("prompt")}
        thread.add_input(MESSAGES.entry(typed), time)
    # A synthetic message is the client's own, such as an API error.
    elif kind == "assistant" and message.get("model") != "<synthetic>":
        id = _id(message.get("id"))
        reply = thread.reply(id) if id else thread.unanswered_reply()
        thread.add_output(reply, MESSAGES.entry(message | {"role": "assistant"}), time)
        # Each block of a reply repeats its usage, and the last is the fullest.
        reply.provider = "anthropic"
        MESSAGES.read(message | {"content": []}, reply.summary)
    elif kind == "result":
        thread.add_gap()
    elif cursor.is_tool_event(record):
        cursor.add_tool_event(record, thread)
