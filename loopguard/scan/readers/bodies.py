"""Request bodies of Chat, Responses, Messages and Gemini, and bare lists of their messages."""

import re
from typing import Any

from loopguard.scan.files import ReadProblem
from loopguard.scan.transcript import LoggedReply, Transcript
from loopguard.steps import Step
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.base import ConversationApi, Entry
from loopguard.wire.apis.gemini import GEMINI
from loopguard.wire.apis.openai_chat import CHAT
from loopguard.wire.apis.openai_responses import RESPONSES
from loopguard.wire.body import Json, obj, objects
from loopguard.wire.pairing import thread_items

_HISTORY_FIELDS = ("messages", "contents", "input", "history", "traj", "trajectory")
_ROLES = ("user", "assistant", "tool", "system", "developer", "function", "model")
_OTHER_NAMES = {"human": "user", "ai": "assistant"}
_ITEM_TYPES = ("_call", "_call_output", "reasoning")
_CONTENT_FIELDS = {"content", "parts", "tool_calls", "function_call", "refusal", "audio", "tools"}
_LABEL_FIELDS = {"role", "id", "name", "type", "tool_call_id", "reasoning", "reasoning_content"}
# How other products name a call or a result, as a field or as a type of block.
_UNKNOWN_TOOL_NAME = re.compile(
    r"tool(-|(?=[A-Z]))(?i:call|use|result|invocation|request)|tool_call$"
)


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "parts" in value or _is_item(value))


def _is_item(value: Json) -> bool:
    return str(value.get("type")).endswith(_ITEM_TYPES)


def id_of(record: Json, default: str) -> str | int:
    given = record.get("id", record.get("custom_id"))
    return given if isinstance(given, str | int) else default


def from_body(record: Json, default_id: str, line: int) -> Transcript | ReadProblem:
    # Batch files and traffic captures wrap the body.
    body = obj(record.get("body")) or obj(record.get("request")) or record
    fields = [name for name in _HISTORY_FIELDS if name in body]
    for field in fields:
        history = body[field]
        if field == "input" and isinstance(history, str) and "model" in body:
            history = [{"role": "user", "content": history}]
        elif field == "contents" and isinstance(history, dict):
            history = [history]
        is_empty = history == [] and fields == ["messages"]
        if is_empty or any(map(is_message, objects(history))):
            return from_messages(objects(history), id_of(record, default_id), line)
    if fields:
        message = f'"{fields[0]}" is not a list of messages, each with a "role"'
    else:
        message = (
            'not a transcript: it is no known log, and has no "messages", "input" or "contents"'
        )
    return ReadProblem(line, message, "unrelated")


def from_messages(messages: list[Json], id: str | int, line: int) -> Transcript | ReadProblem:
    """Read messages as the proxy does, or decline them all if one is in an unknown format."""
    api, entries = _api_of(messages), []
    for number, message in enumerate(messages, 1):
        message = _with_usual_role(message, api)
        entries.append(api.entry(message))
        if reason := _why_unreadable(message, entries[-1], api):
            problem = ReadProblem(line, f"unknown format: message {number} {reason}")
            # Many a lone object has a "role" and is no conversation.
            return problem if len(messages) > 1 else problem._replace(kind="unrelated")
    items = thread_items(entries, api.splits_replies)
    steps = [item for item in items if isinstance(item, Step)]
    if len(steps) > 1 and not any(step.text or step.actions for step in steps):
        return ReadProblem(line, "unknown format: no reply has any text or tool call")
    # Results may be left out, or have ids that match no call.
    results = [result.text for entry in entries for result in entry.results]
    paired = any(action.result for step in steps for action in step.actions)
    has_results = paired or (bool(results) and not any(results))
    replies = [LoggedReply(partial=bool(step.actions) and not has_results) for step in steps]
    return Transcript(id, items, replies, format="messages", line=line)


def _with_usual_role(message: Json, api: ConversationApi) -> Json:
    if not message.get("role"):
        return message
    role = str(message["role"]).strip().lower()
    role = _OTHER_NAMES.get(role, role)
    if role in ("assistant", "model"):
        role = "model" if api is GEMINI else "assistant"
    return message | {"role": role}


def _why_unreadable(message: Json, entry: Entry, api: ConversationApi) -> str:
    """Say what the API's reader would silently lose or misread. Empty if nothing."""
    role = message.get("role")
    if role and role not in _ROLES:
        return f"has the role {role!r:.40}, which is none of {', '.join(_ROLES)}"
    if not role and not (api is RESPONSES and "type" in message) and "parts" not in message:
        return 'has no "role"'
    if role and message.keys() - _LABEL_FIELDS and not _CONTENT_FIELDS & message.keys():
        return 'has no "content"'
    if api is GEMINI and entry.role == "assistant" and "parts" not in message:
        return 'has no "parts", though others have'
    if any("type" in part or "part_kind" in part for part in objects(message.get("parts"))):
        return 'has "parts" that are not Gemini\'s'
    names = [name for name, value in message.items() if value]
    for block in objects(message.get("content")):
        names += [str(block.get("type")), *block]
    unread_calls = (message.get("tool_calls") or _is_call(message)) and not entry.calls
    if (
        unread_calls
        or any(map(_UNKNOWN_TOOL_NAME.match, names))
        or not all(call.name for call in entry.calls)
    ):
        return "has a tool call or result in no API's format"
    return ""


def _is_call(message: Json) -> bool:
    return message.get("type") in ("function_call", "tool_call")


def _api_of(messages: list[Json]) -> ConversationApi:
    for message in messages:
        blocks = [block.get("type") for block in objects(message.get("content"))]
        if "parts" in message:
            return GEMINI
        if "tool_use" in blocks or "tool_result" in blocks:
            return MESSAGES
        if _is_item(message) or "input_text" in blocks or "output_text" in blocks:
            return RESPONSES
    return CHAT
