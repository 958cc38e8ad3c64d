"""mini-swe-agent's `.traj.json` files: API messages, each with the agent's notes in `extra`."""

from collections.abc import Iterable

from loopguard.scan.transcript import LoggedThread, Threads, epoch_seconds
from loopguard.wire.apis.openai_chat import CHAT
from loopguard.wire.apis.openai_responses import RESPONSES
from loopguard.wire.body import Json, obj, objects, string


def matches(record: Json) -> bool:
    named = string(record.get("trajectory_format")).startswith("mini-swe-agent")
    return named or "mini_version" in obj(record.get("info"))


def read(records: Iterable[Json], threads: Threads) -> None:
    for record in records:
        thread = threads[string(record.get("instance_id"))]
        for message in objects(record.get("messages")):
            _add(message, thread)


def _add(message: Json, thread: LoggedThread) -> None:
    extra, role = obj(message.get("extra")), message.get("role")
    time = extra.get("timestamp") or message.get("timestamp")
    if message.get("object") == "response":
        reply = thread.reply()
        for item in objects(message.get("output")):
            thread.add_output(reply, RESPONSES.entry(item), time)
        RESPONSES.read(message, reply.summary)
    elif role == "assistant":
        reply = thread.reply()
        thread.add_output(reply, CHAT.entry(message), time)
        CHAT.read(obj(extra.get("response")), reply.summary)
    elif role not in ("system", "exit"):
        entry = (RESPONSES if "type" in message else CHAT).entry(message)
        failed = bool(extra.get("returncode"))
        entry.results = [result._replace(failed=failed) for result in entry.results]
        thread.add_input(entry, time)
        if thread.replies:
            thread.replies[-1].answered_at = epoch_seconds(time)
