"""SWE-agent's `.traj` files."""

from collections.abc import Iterable

from loopguard.scan.transcript import Threads, epoch_seconds
from loopguard.wire.apis.base import ToolResult
from loopguard.wire.body import Json, as_text, objects, string


def matches(record: Json) -> bool:
    steps = objects(record.get("trajectory"))
    return bool(steps) and isinstance(steps[0].get("action"), str) and "observation" in steps[0]


def read(records: Iterable[Json], threads: Threads) -> None:
    thread = threads[""]
    for step in (step for record in records for step in objects(record.get("trajectory"))):
        reply, observation = thread.reply(), as_text(step.get("observation"))
        thread.add_text(reply, step.get("thought") or step.get("response"))
        if not (command := string(step.get("action")).strip()):
            thread.add_user_text(observation)
            continue
        thread.add_call(reply, "", "bash", {"command": command})  # its tools are shell commands
        if step.get("observation") is not None:
            thread.add_result(ToolResult("", "", observation))
        reply.replied_at, reply.answered_at = 0.0, epoch_seconds(step.get("execution_time"))
