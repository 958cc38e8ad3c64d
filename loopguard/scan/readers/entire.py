"""The `transcript.jsonl` in which Entire's checkpoints keep a short copy of any agent's log.

A checkpoint's `full.jsonl` is the agent's own log, and only that has usage.
"""

from collections.abc import Iterable

from loopguard.scan.transcript import Threads, content_text
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.base import ToolResult
from loopguard.wire.body import Json, obj, objects, string


def matches(record: Json) -> bool:
    return {"v", "agent", "cli_version", "type", "content"} <= record.keys()


def read(records: Iterable[Json], threads: Threads) -> None:
    thread = threads[""]
    for record in records:
        if record.get("type") == "user":
            thread.add_user_text(content_text(record.get("content")), record.get("ts"))
        elif record.get("type") == "assistant":
            reply = thread.reply(string(record.get("id")))
            entry = MESSAGES.entry(record | {"role": "assistant"})
            thread.add_output(reply, entry, record.get("ts"))
            for block in objects(record.get("content")):
                result = obj(block.get("result"))
                # The copy also has an empty output where the real one was not plain text.
                if text := string(result.get("output")):
                    failed = result.get("status") == "error"
                    thread.add_result(ToolResult(string(block.get("id")), "", text, failed))
