"""Codex's session logs ("rollouts"). Early versions wrote each item without a wrapper."""

import re
from collections.abc import Iterable

from loopguard.scan.transcript import LoggedReply, LoggedThread, Threads, usage_from, with_exit_code
from loopguard.wire.apis.openai_responses import RESPONSES
from loopguard.wire.body import Json, count, obj, string

_WRAPPERS = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_TOKEN_FIELDS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_DURATION = re.compile(r'(?:"duration_seconds": ?|^Wall time:? )(\d+(?:\.\d+)?)', re.MULTILINE)


def matches(record: Json) -> bool:
    wrapped = record.get("type") in _WRAPPERS and "payload" in record
    return wrapped or record.get("record_type") == "state" or _is_early_header(record)


def _is_early_header(record: Json) -> bool:
    return {"id", "timestamp"} <= record.keys() <= {"id", "timestamp", "instructions", "git"}


def read(records: Iterable[Json], threads: Threads) -> None:
    thread, id, model = LoggedThread(), "", ""
    own_from = 0  # a sub-agent's log begins with a copy of its parent's history
    for record in records:
        if "ordinal" in record and count(record["ordinal"]) < own_from:
            continue
        payload = obj(record.get("payload"))
        match record.get("type"):
            case "session_meta" if not id:  # a fork's log goes on to repeat its parent's
                id = string(payload.get("id"))
                thread.forked_from = string(payload.get("forked_from_id"))
                own_from = count(payload.get("subagent_history_start_ordinal"))
            case "turn_context":
                model = string(payload.get("model")) or model
            case "compacted":
                thread.add_compaction()
            case "response_item":
                _add_item(payload, record, thread)
            case "token_usage_record":
                _add_usage(obj(payload.get("usage")), payload.get("model") or model, thread)
            case "event_msg" if payload.get("type") == "token_count":
                _add_usage(obj(obj(payload.get("info")).get("last_token_usage")), model, thread)
            case None if _is_early_header(record):
                id = id or string(record["id"])
            case str() if "payload" not in record:
                _add_item(record, record, thread)
    threads[id] = thread


def _add_item(item: Json, record: Json, thread: LoggedThread) -> None:
    entry = RESPONSES.entry(item)
    if entry.role == "user":
        entry.results = [with_exit_code(result) for result in entry.results]
        thread.add_input(entry, record.get("timestamp"))
        for result in entry.results if thread.replies else ():
            _allow_for_duration(result.text, thread.replies[-1])
    elif entry.role == "assistant":
        reply = thread.unanswered_reply()
        if reply.texts and entry.texts:
            reply = thread.reply()
        reply.id = reply.id or string(item.get("id"))
        thread.add_output(reply, entry, record.get("timestamp"))


def _allow_for_duration(output: str, reply: LoggedReply) -> None:
    """Older versions log a call only once it has run, or with no time. Its output has the time."""
    if stated := _DURATION.search(output):
        reply.answered_at = reply.answered_at or reply.replied_at or 0.0
        started = reply.answered_at - float(stated[1])
        reply.replied_at = min(started, reply.replied_at or started)


def _add_usage(tokens: Json, model: object, thread: LoggedThread) -> None:
    # The same figures come in more than one record.
    if thread.replies and not thread.replies[-1].summary.usage:
        thread.replies[-1].set_usage("openai", model, usage_from(*map(tokens.get, _TOKEN_FIELDS)))
