"""The Agent Trajectory Interchange Format, which Harbor and Terminal-Bench write.

Version 1 is one document. Version 2 is JSON Lines, with each call and its result in one object.
"""

from collections.abc import Iterable

from loopguard.scan.transcript import LoggedThread, Threads, content_text, epoch_seconds, usage_from
from loopguard.wire.apis.base import ToolResult
from loopguard.wire.body import Json, obj, objects, string

_FAILURE_FIELDS = ("is_error", "tool_result_is_error", "exit_code")
_FAILURE_MARK = "[error] tool reported failure"  # Harbor appends it to Claude Code's results


def matches(record: Json) -> bool:
    steps = objects(record.get("steps"))
    named = string(record.get("schema_version")).startswith("ATIF")
    return bool(steps) and (named or {"step_id", "source"} <= steps[0].keys())


def read(records: Iterable[Json], threads: Threads) -> None:
    for trajectory in records:
        name = string(trajectory.get("trajectory_id") or trajectory.get("session_id"))
        name = f"{name}/{len(threads)}" if name in threads else name
        model = obj(trajectory.get("agent")).get("model_name")
        unnamed = []  # the steps of sub-agents that have no id
        for step in objects(trajectory.get("steps")):
            extra = obj(step.get("extra"))
            if step.get("is_copied_context"):  # it is in an earlier trajectory too
                continue
            if not extra.get("is_sidechain"):
                _add_step(step, model, threads[name])
            elif agent := string(extra.get("agent_id")):
                _add_step(step, model, threads[f"{name}/{agent}"])
            else:
                unnamed.append(step)
        _add_sub_agents(unnamed, model, name, threads)
        read(objects(trajectory.get("subagent_trajectories")), threads)


def _add_sub_agents(steps: list[Json], model: object, name: str, threads: Threads) -> None:
    """Start a thread at each prompt. Steps of sub-agents that ran together cannot be told apart."""
    number = 0  # of the thread
    running = 0  # sub-agents that have had their prompt and have not ended
    mixed = False  # whether this thread has the steps of more than one
    for step in steps:
        if step.get("source") == "user":
            mixed = running > 0
            if not mixed:
                number += 1
            running += 1
        thread = threads[f"{name}/sidechain-{number}"]
        _add_step(step, model, thread)
        if step.get("source") == "agent" and thread.replies:
            thread.replies[-1].partial |= mixed
            # Text alone ends a sub-agent's work, unless it is logged apart from its calls.
            stop_reason = obj(step.get("extra")).get("stop_reason")
            if not step.get("tool_calls") and stop_reason != "tool_use":
                running = max(running - 1, 0)


def matches_lines(record: Json) -> bool:
    named = string(obj(record.get("meta")).get("schema_version")).startswith("ATIF")
    return named or {"step_id", "source"} <= obj(record.get("step")).keys()


def read_lines(records: Iterable[Json], threads: Threads) -> None:
    models: dict[str, object] = {}
    for record in records:
        name, step = string(record.get("trajectory_id")), obj(record.get("step"))
        if agent := obj(obj(record.get("trajectory")).get("agent")):
            models[name] = obj(agent.get("model")).get("name")
        if step.get("compaction"):
            threads[name].add_compaction()
        elif step and not step.get("original_trajectory_id"):
            _add_step(_as_version_1(step), models.get(name), threads[name])


def _as_version_1(step: Json) -> Json:
    calls, results, tokens = [], [], obj(step.get("metrics"))
    for action in objects(step.get("actions")):
        id, shell = action.get("action_id"), obj(obj(action.get("canonical")).get("shell_command"))
        calls.append(action | {"tool_call_id": id, "function_name": action.get("name")})
        results.append({"source_call_id": id, "content": action.get("output"), "extra": shell})
    return {
        "source": step.get("source"),
        "timestamp": step.get("start_time"),
        "message": [part for part in objects(step.get("content")) if "text" in part],
        "tool_calls": calls,
        "observation": {"results": results},
        "metrics": {
            "prompt_tokens": tokens.get("input_tokens"),
            "completion_tokens": tokens.get("output_tokens"),
            "cached_tokens": tokens.get("cache_read_tokens"),
            "extra": {"cache_creation_input_tokens": tokens.get("cache_write_tokens")},
        },
    }


def _add_step(step: Json, model: object, thread: LoggedThread) -> None:
    # Results have no time. The next step's is the latest at which they can have come.
    if thread.replies and thread.replies[-1].results and not thread.replies[-1].answered_at:
        thread.replies[-1].answered_at = epoch_seconds(step.get("timestamp"))
    source, extra = string(step.get("source")).strip().lower(), obj(step.get("extra"))
    if extra.get("is_compact_summary") or (source == "system" and "context_management" in extra):
        thread.add_compaction()
        return
    if source in ("agent", "assistant"):
        _add_reply(step, model, thread)
    elif source == "user":
        thread.add_user_text(content_text(step.get("message")), step.get("timestamp"))
    elif source not in ("system", "environment", "tool"):
        thread.add_gap()
    _add_results(step, thread)


def _add_reply(step: Json, model: object, thread: LoggedThread) -> None:
    calls, tokens = objects(step.get("tool_calls")), obj(step.get("metrics"))
    # Some converters write a reply's text and its calls as separate steps.
    reply = thread.unanswered_reply()
    if reply.calls or (reply.texts and not calls) or (tokens and reply.summary.usage):
        reply = thread.reply()
    thread.add_text(reply, step.get("message"), step.get("timestamp"))
    for call in calls:
        name = call.get("function_name")
        thread.add_call(reply, call.get("tool_call_id"), name, call.get("arguments"))
        reply.partial |= not name
    usage = usage_from(
        tokens.get("prompt_tokens"),
        tokens.get("completion_tokens"),
        tokens.get("cached_tokens"),
        obj(tokens.get("extra")).get("cache_creation_input_tokens"),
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
    return any(map(fields.get, _FAILURE_FIELDS)) or _FAILURE_MARK in string(result.get("content"))
