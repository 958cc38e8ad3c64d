"""The Agent Trajectory Interchange Format, which Harbor and Terminal-Bench write."""

from collections.abc import Iterable

from loopguard.scan.transcript import LoggedThread, Threads, content_text, epoch_seconds
from loopguard.wire.apis.base import Entry, ToolResult
from loopguard.wire.body import Json, count, obj, objects, string
from loopguard.wire.response import Usage


def matches(record: Json) -> bool:
    steps = objects(record.get("steps"))
    named = string(record.get("schema_version")).startswith("ATIF")
    return bool(steps) and (named or {"step_id", "source"} <= steps[0].keys())


def read(records: Iterable[Json], threads: Threads) -> None:
    for trajectory in records:
        name = string(trajectory.get("trajectory_id") or trajectory.get("session_id"))
        name = f"{name}/{len(threads)}" if name in threads else name
        model = obj(trajectory.get("agent")).get("model_name")
        for step in objects(trajectory.get("steps")):
            if not step.get("is_copied_context"):  # else it is in an earlier trajectory too
                is_sub_agent = obj(step.get("extra")).get("is_sidechain")
                _add_step(step, model, threads[f"{name}/sidechain" if is_sub_agent else name])
        read(objects(trajectory.get("subagent_trajectories")), threads)


def _add_step(step: Json, model: object, thread: LoggedThread) -> None:
    # Results have no time. The next step's is the latest at which they can have come.
    if thread.replies and thread.replies[-1].results and not thread.replies[-1].answered_at:
        thread.replies[-1].answered_at = epoch_seconds(step.get("timestamp"))
    source = string(step.get("source")).strip().lower()
    if source in ("agent", "assistant"):
        _add_reply(step, model, thread)
    elif source == "user":
        thread.add_user_text(content_text(step.get("message")), step.get("timestamp"))
    elif "context_management" in obj(step.get("extra")):
        thread.add_compaction()
        return
    elif source not in ("system", "environment", "tool"):
        thread.add_gap()
    _add_results(step, thread)


def _add_reply(step: Json, model: object, thread: LoggedThread) -> None:
    calls, tokens = objects(step.get("tool_calls")), obj(step.get("metrics"))
    # Some converters write a reply's text and its calls as separate steps.
    reply = thread.unanswered_reply()
    if reply.calls or (reply.texts and not calls) or (tokens and reply.summary.usage):
        reply = thread.reply()
    text = content_text(step.get("message"))
    thread.add_output(reply, Entry("assistant", [text]), step.get("timestamp"))
    for call in calls:
        name = call.get("function_name")
        thread.add_call(reply, call.get("tool_call_id"), name, call.get("arguments"))
        reply.partial |= not name
    usage = Usage(
        input=count(tokens.get("prompt_tokens")),
        output=count(tokens.get("completion_tokens")),
        cache_read=count(tokens.get("cached_tokens")),
    )
    reply.set_usage("", step.get("model_name") or model, usage)


def _add_results(step: Json, thread: LoggedThread) -> None:
    calls = objects(step.get("tool_calls"))
    results = [
        ToolResult(string(each.get("source_call_id")), "", content_text(content), _failed(each))
        for each in objects(obj(step.get("observation")).get("results"))
        if (content := each.get("content")) is not None
    ]
    # A terminal agent sends several commands, and sees one screen after the last.
    types_keys = any("keystrokes" in obj(call.get("arguments")) for call in calls)
    if len(results) == 1 and (types_keys or not results[0].id):
        results = [ToolResult("", "", "")] * (len(calls) - 1) + [results[0]._replace(id="")]
    for result in results:
        if calls or thread.has_call(result.id):
            thread.add_result(result)
        else:  # it answers a command in the reply's text, or says that the reply was invalid
            thread.add_user_text(result.text)


def _failed(result: Json) -> bool:
    fields = result | obj(result.get("extra"))
    return any(fields.get(name) for name in ("is_error", "tool_result_is_error", "exit_code"))
