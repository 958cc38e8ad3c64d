"""OpenHands' events: the actions and observations of version 0, and those of its SDK.

They come as a trajectory, an evaluation's `output.jsonl`, or a conversation's `events` folder.
"""

from collections.abc import Iterable

from loopguard.scan.transcript import LoggedThread, Threads, content_text
from loopguard.wire.apis.base import ToolResult
from loopguard.wire.apis.openai_chat import CHAT
from loopguard.wire.body import Json, count, obj, objects, string

_NOT_CALLS = ("system", "recall", "change_agent_state", "null")
_SDK_KINDS = ("SystemPromptEvent", "MessageEvent", "ActionEvent", "ObservationEvent")


def matches(record: Json) -> bool:
    is_action = isinstance(record.get("action"), str) and "args" in record
    is_observation = isinstance(record.get("observation"), str) and "extras" in record
    return "source" in record and (is_action or is_observation)


def read(records: Iterable[Json], threads: Threads) -> None:
    agents = [threads[""]]  # a delegate's events come between its parent's call and the result
    for event in records:
        if event.get("observation") == "delegate" and len(agents) > 1:
            agents.pop()
        if "observation" in event:
            _add_observation(event, agents[-1])
        elif event.get("action") not in _NOT_CALLS:
            _add_action(event, agents[-1])
        if event.get("action") == "delegate":
            agents.append(threads[f"/{event.get('id')}"])


def _add_action(event: Json, thread: LoggedThread) -> None:
    action, time = event.get("action"), event.get("timestamp")
    arguments, metadata = dict(obj(event.get("args"))), obj(event.get("tool_call_metadata"))
    if action == "condensation":
        thread.add_compaction()
    elif event.get("source") == "user":
        thread.add_user_text(string(arguments.get("content") or event.get("message")), time)
    elif action in ("message", "finish"):
        text = arguments.get("content") or arguments.get("final_thought") or event.get("message")
        thread.add_text(thread.reply(), text, time)
    elif event.get("source") == "agent":
        response = obj(metadata.get("model_response"))
        is_one_of_many = count(metadata.get("total_calls_in_response")) > 1
        reply = thread.reply(string(response.get("id")) if is_one_of_many else "")
        thread.add_text(reply, arguments.pop("thought", ""), time)
        # `args` is the runtime's form of the call. The response has what the model wrote.
        written = [
            call.arguments
            for choice in objects(response.get("choices"))
            for call in CHAT.entry(obj(choice.get("message"))).calls
            if call.id == metadata.get("tool_call_id")
        ]
        name = metadata.get("function_name") or action
        thread.add_call(reply, str(event.get("id")), name, written[0] if written else arguments)
        CHAT.read(response, reply.summary)


def _add_observation(event: Json, thread: LoggedThread) -> None:
    kind, extras = event["observation"], obj(event.get("extras"))
    cause = "" if event.get("cause") is None else str(event["cause"])
    if kind in ("null", "agent_state_changed", "recall"):
        return
    exit_code = obj(extras.get("metadata")).get("exit_code", extras.get("exit_code"))
    text = content_text(event.get("content")) + string(obj(extras.get("metadata")).get("suffix"))
    failed = kind == "error" or _is_failure(exit_code)
    thread.add_result(ToolResult(cause, "", text, failed), event.get("timestamp"))


def _is_failure(exit_code: object) -> bool:
    return exit_code not in (None, 0, -1)  # -1 means that the command is still running


def matches_sdk(record: Json) -> bool:
    return record.get("kind") in _SDK_KINDS and "source" in record


def read_sdk(records: Iterable[Json], threads: Threads) -> None:
    thread = threads[""]
    for event in records:
        id, time = string(event.get("tool_call_id")), event.get("timestamp")
        content = obj(event.get("llm_message")).get("content")
        match event.get("kind"):
            case "MessageEvent" if event.get("source") == "agent":
                thread.add_text(thread.reply(), content, time)
            case "MessageEvent":
                thread.add_user_text(content_text(content), time)
            case "ActionEvent":
                reply, call = thread.unanswered_reply(), obj(event.get("tool_call"))
                thread.add_text(reply, event.get("thought"), time)
                arguments = obj(call.get("function") or call).get("arguments", event.get("action"))
                thread.add_call(reply, id, event.get("tool_name"), arguments)
            case "ObservationEvent":
                seen = obj(event.get("observation"))
                text = content_text(seen.get("content", seen.get("output", seen)))
                text += string(obj(seen.get("metadata")).get("suffix"))
                failed = bool(seen.get("is_error")) or _is_failure(seen.get("exit_code"))
                thread.add_result(ToolResult(id, "", text, failed), time)
            case "AgentErrorEvent" | "UserRejectObservation":
                text = string(event.get("error") or event.get("rejection_reason"))
                thread.add_result(ToolResult(id, "", text, failed=True), time)
            case "Condensation":
                thread.add_compaction()
