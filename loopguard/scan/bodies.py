"""Request bodies of Chat, Responses, Messages and Gemini. `{id, messages}` looks like one."""

from typing import Any

from loopguard.scan.transcript import Transcript
from loopguard.wire.apis.anthropic import MESSAGES
from loopguard.wire.apis.base import ConversationApi
from loopguard.wire.apis.gemini import GEMINI
from loopguard.wire.apis.openai_chat import CHAT
from loopguard.wire.apis.openai_responses import RESPONSES
from loopguard.wire.body import Json, obj, objects
from loopguard.wire.pairing import thread_items

_ROLES = ("user", "assistant", "tool", "system", "developer", "function", "model")
_OTHER_NAMES = {"human": "user", "ai": "assistant"}
_ITEM_TYPES = ("_call", "_call_output", "reasoning")


class NoTranscript(Exception):
    pass


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "parts" in value or _is_item(value))


def _is_item(value: Json) -> bool:
    return str(value.get("type")).endswith(_ITEM_TYPES)


def from_body(record: Json, fallback_id: str, line: int) -> Transcript:
    # Batch files and traffic captures wrap the body.
    body = obj(record.get("body")) or obj(record.get("request")) or record
    field = next((name for name in ("messages", "contents", "input") if name in body), None)
    if field is None:
        raise NoTranscript('not a transcript: it has no "messages", "input" or "contents"')
    history = body[field]
    if field == "input" and isinstance(history, str):
        history = [{"role": "user", "content": history}]
    elif field == "contents" and isinstance(history, dict):
        history = [history]
    if not isinstance(history, list) or (history and not any(map(is_message, history))):
        raise NoTranscript(f'"{field}" is not a list of messages, each with a "role"')
    given = record.get("id", record.get("custom_id"))
    return from_messages(history, given if isinstance(given, str | int) else fallback_id, line)


def from_messages(history: list[Any], id: str | int, line: int) -> Transcript:
    items = objects(history)
    api = _api_of(items)
    entries = [api.entry(_with_known_role(item, n)) for n, item in enumerate(items, 1)]
    return Transcript(id, line, thread_items(entries, api.splits_replies))


def _with_known_role(item: Json, number: int) -> Json:
    """A reply under a role that we do not know would silently count as a person's message."""
    if not item.get("role"):
        return item
    role = str(item["role"]).strip().lower()
    role = _OTHER_NAMES.get(role, role)
    if role not in _ROLES:
        raise NoTranscript(
            f"message {number} has the role {item['role']!r:.40}, which is none of "
            + ", ".join(_ROLES)
        )
    return item | {"role": "assistant" if role == "model" and "parts" not in item else role}


def _api_of(items: list[Json]) -> ConversationApi:
    for item in items:
        blocks = [block.get("type") for block in objects(item.get("content"))]
        if "parts" in item:
            return GEMINI
        if "tool_use" in blocks or "tool_result" in blocks:
            return MESSAGES
        if _is_item(item) or "input_text" in blocks or "output_text" in blocks:
            return RESPONSES
    return CHAT
