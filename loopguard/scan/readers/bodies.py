"""Request bodies of Chat, Responses, Messages and Gemini, and bare lists of their messages."""

import re
from dataclasses import replace
from typing import Any

from loopguard.scan.files import ReadProblem
from loopguard.scan.transcript import LoggedReply, LoggedThread, Transcript, content_text
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.base import ConversationApi, Entry
from loopguard.wire.apis.gemini import GEMINI
from loopguard.wire.apis.openai_chat import CHAT
from loopguard.wire.apis.openai_responses import RESPONSES
from loopguard.wire.body import Json, obj, objects

_API_FIELDS = ("messages", "contents", "input")
# Where agents and data sets keep the same messages. Gemini CLI's checkpoints have `clientHistory`.
_OTHER_FIELDS = (
    *("clientHistory", "chatMessages", "conversation", "history", "items", "traj", "trajectory"),
)
_ROLES = ("user", "assistant", "tool", "system", "developer", "function", "model")
_OTHER_NAMES = {"human": "user", "ai": "assistant", "agent": "assistant", "exit": "system"}
_LANGCHAIN_TYPES = ("human", "ai", "tool", "system")
_ITEM_TYPES = ("_call", "_call_output", "reasoning")
_CONTENT_FIELDS = {"content", "parts", "tool_calls", "function_call", "refusal", "audio", "tools"}
_LABEL_FIELDS = {"role", "id", "name", "type", "tool_call_id", "reasoning", "reasoning_content"}
# How other products name a call or a result, as a field or as a type of block.
_UNKNOWN_TOOL_NAME = re.compile(
    r"tool(-|(?=[A-Z]))(?i:call|use|result|invocation|request)|tool_call$"
)


def is_message(value: Any) -> bool:
    message = _from_langchain(obj(value))
    return "role" in message or "parts" in message or _is_item(message)


def _from_langchain(message: Json) -> Json:
    """Unwrap one of LangChain's messages, and give it a role. Others are returned as they are."""
    inner = obj(message.get("kwargs") or message.get("data")) or message
    kind = inner.get("type")
    is_langchain = kind in _LANGCHAIN_TYPES and {"content", "additional_kwargs"} <= inner.keys()
    is_serialized = kind in _LANGCHAIN_TYPES and "lc" in message
    return inner | {"role": kind} if is_langchain or is_serialized else message


def _is_item(value: Json) -> bool:
    """Whether this is one of the Responses API's items that have no role."""
    return str(value.get("type")).endswith(_ITEM_TYPES)


def id_of(record: Json, default: str) -> str | int:
    given = record.get("id", record.get("custom_id"))
    return given if isinstance(given, str | int) else default


def from_body(record: Json, default_id: str, line: int) -> Transcript | ReadProblem:
    """Read a record that holds a whole conversation, in a field such as `messages`."""
    # Batch files and traffic captures wrap the body.
    body = obj(record.get("body")) or obj(record.get("request")) or record
    fields = [name for name in (*_API_FIELDS, *_OTHER_FIELDS) if name in body]
    for field in fields:
        history = body[field]
        if field == "input" and isinstance(history, str) and "model" in body:
            history = [{"role": "user", "content": history}]
        elif field == "contents" and isinstance(history, dict):
            history = [history]
        is_empty = history == [] and fields == ["messages"]
        if is_empty or any(map(is_message, objects(history))):
            return from_messages(objects(history), id_of(record, default_id), line)
    if fields and fields[0] in _API_FIELDS:
        message = f'"{fields[0]}" is not a list of messages, each with a "role"'
    else:
        message = (
            'not a transcript: it is no known log, and has no "messages", "input" or "contents"'
        )
    return ReadProblem(line, message, "unrelated")


def from_messages(messages: list[Json], id: str | int, line: int) -> Transcript | ReadProblem:
    """Read messages as the proxy does, or decline them all if one is in an unknown format."""
    messages = list(map(_from_langchain, messages))
    api = _api_of(messages)
    messages = [_with_usual_role(message, api) for message in messages]
    entries = []
    for number, message in enumerate(messages, 1):
        entries.append(_entry(message, api))
        if reason := _why_unreadable(message, entries[-1], api):
            problem = ReadProblem(line, f"unknown format: message {number} {reason}")
            # Many a lone object, or list of people, has a "role" and is no conversation.
            is_conversation = len(messages) > 1 and any(m.get("role") in _ROLES for m in messages)
            return problem if is_conversation else problem._replace(kind="unrelated")
    thread = _thread(entries, api)
    if len(thread.replies) > 1 and not any(each.texts or each.calls for each in thread.replies):
        return ReadProblem(line, "unknown format: no reply has any text or tool call")
    return replace(thread.transcript(id, keep_empty=True), format="messages", line=line)


def _entry(message: Json, api: ConversationApi) -> Entry:
    """Read a message, with the liberties that saved lists take with Chat's calls and results."""
    if api is GEMINI or not (api is CHAT or _has_chat_tool_fields(message)):
        return api.entry(message)
    calls = [_as_chat_call(call) for call in objects(message.get("tool_calls"))]
    entry = CHAT.entry(message | {"tool_calls": calls})
    failed = bool(message.get("is_error")) or message.get("status") == "error"
    entry.results = [
        result._replace(text=result.text or content_text(message.get("content")), failed=failed)
        for result in entry.results
    ]
    return entry


def _has_chat_tool_fields(message: Json) -> bool:
    return bool(message.get("tool_calls") or message.get("tool_call_id"))


def _as_chat_call(call: Json) -> Json:
    if "function" in call or not {"arguments", "args", "input"} & call.keys():
        return call
    return call | {"function": call | {"input": call.get("args", call.get("input"))}}


def _thread(entries: list[Entry], api: ConversationApi) -> LoggedThread:
    thread = LoggedThread()
    answered = {result.id for entry in entries for result in entry.results if result.id}
    last: LoggedReply | None = None  # the reply that nothing has followed yet
    for entry in entries:
        if entry.role == "user":
            thread.add_input(entry)
            last = None if entry.results or any(entry.texts) else last
        elif entry.role == "assistant":
            # Converters write a message for each of a reply's calls, and then all the results.
            awaits_results = last and any(call.id in answered for call in last.calls)
            is_split = last and api.splits_replies and not (last.texts and entry.texts)
            if last is None or not (awaits_results or is_split):
                last = thread.reply()
            thread.add_output(last, entry)
    return thread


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
    # Beside calls or results that were read, such blocks are copies of them.
    for block in [] if _has_chat_tool_fields(message) else objects(message.get("content")):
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
