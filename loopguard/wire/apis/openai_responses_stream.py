"""The output of OpenAI's Responses: finds its tool calls, writes our own, and edits a stream."""

import re
import secrets
import time

from loopguard.wire.body import Json, as_text, count, encode, loads, number, obj, objects, string
from loopguard.wire.response import ToolCall, Usage
from loopguard.wire.tail import EventKind, StreamTail, paragraph

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_ARGUMENT_FIELDS = ("arguments", "input", "action", "actions", "operation")
OWN_MESSAGE = "msg_loopguard"  # begins the id of a message that we made up
_MAX_TEXT = 2**20  # of an unfinished message, kept so that the message can be closed


def runs_at_provider(item: Json) -> bool:
    """Whether the provider runs this tool or call. Most such calls have no call_id at all."""
    return (
        item.get("execution") == "server"
        or item.get("type") in ("clock_call", "clock_call_output", "program_output")
        or "container" in string(obj(item.get("environment")).get("type"))
    )


def tool_call(item: Json) -> ToolCall | None:
    """Return the item as a call, if it is one that the agent is to run.

    An `mcp_approval_request` is not: the client answers it, and approval rules leave it alone.
    """
    kind = string(item.get("type"))
    if not (kind.endswith("_call") and item.get("call_id")) or runs_at_provider(item):
        return None
    arguments = next((item[name] for name in _ARGUMENT_FIELDS if name in item), None)
    return ToolCall(
        string(item["call_id"]), string(item.get("name")) or kind, as_text(arguments), kind
    )


def _text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _message_events(item: Json, index: int) -> list[Json]:
    """Return the six events that stream a message's last part."""
    part, last = item["content"][-1], len(item["content"]) - 1
    at = {"item_id": item.get("id"), "output_index": index, "content_index": last}
    opened = {**item, "status": "in_progress", "content": []}
    return [
        {"type": "response.output_item.added", "output_index": index, "item": opened},
        {"type": "response.content_part.added", **at, "part": {**part, "text": ""}},
        {"type": "response.output_text.delta", **at, "delta": part["text"], "logprobs": []},
        {"type": "response.output_text.done", **at, "text": part["text"], "logprobs": []},
        {"type": "response.content_part.done", **at, "part": part},
        {"type": "response.output_item.done", "output_index": index, "item": item},
    ]


def new_message(text: str) -> Json:
    head = {"id": OWN_MESSAGE + secrets.token_hex(12), "type": "message", "role": "assistant"}
    return {**head, "status": "completed", "content": [_text_part(text)]}


def extend_text(item: Json, line: str) -> bool:
    """Add a line to a message item's last text. Returns False if it has no text."""
    parts = objects(item.get("content"))
    if item.get("type") != "message" or not parts or parts[-1].get("type") != "output_text":
        return False
    parts[-1]["text"] = string(parts[-1].get("text")) + paragraph(True, line)
    return True


def empty_response(reply_id: str, model: str) -> Json:
    return {
        "id": reply_id,
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "in_progress",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": None,
    }


def completed(response: Json, output: list[Json], usage: Usage) -> Json:
    cache = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    counts = {
        "input_tokens": usage.input,
        "input_tokens_details": cache,
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    }
    return {**response, "status": "completed", "output": output, "usage": counts}


def before_calls(output: list[Json], only_cut: bool) -> list[Json]:
    """Return the items before the first call, or before a last item that is a call."""
    start = max(len(output) - 1, 0) if only_cut else 0
    end = next((at for at in range(start, len(output)) if tool_call(output[at])), None)
    if end is None:
        return output
    # A reasoning item is refused without the item that it led to.
    while end and output[end - 1].get("type") == "reasoning":
        end -= 1
    return output[:end]


class ResponsesTail(StreamTail):
    structure_pattern = re.compile(
        rb'\.(?:created|added|done|completed|incomplete|failed)"|"keepalive"'
    )

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._response: Json = {}
        self._sequence = -1
        self._items = 0  # how many have begun
        self._done: list[Json] = []
        self._open: dict[int, Json] = {}  # the unfinished items, by their index
        self._parts: list[Json] = []  # the finished parts of an unfinished message
        self._text: bytearray | None = None  # JSON-escaped, of its unfinished text part
        self._ended = False

    @property
    def wants_text(self) -> bool:
        return self._text is not None and len(self._text) < _MAX_TEXT

    def add_text(self, escaped: bytes) -> None:
        self.has_text = True
        if self._text is not None and self.wants_text:
            self._text += escaped

    def see(self, event: Json) -> None:
        kind, item = string(event.get("type")).removeprefix("response."), obj(event.get("item"))
        self._sequence = max(self._sequence, count(event.get("sequence_number")))
        if kind.startswith("output_item."):
            index = count(event.get("output_index"))
            self._items = max(self._items, index + 1)
            if item.get("type") == "message":
                self._parts, self._text = [], None
            if kind.endswith(".done"):
                self._open.pop(index, None)
                self._done.append(item)
            else:
                self._open[index] = item
        elif kind == "created":
            # The instructions and tools are repeated there, and are too large to keep.
            self._response = obj(event.get("response")) | {"instructions": None, "tools": []}
        elif kind == "content_part.added" and obj(event.get("part")).get("type") == "output_text":
            self._text = bytearray()
        elif kind == "content_part.done":
            self._parts.append(obj(event.get("part")))
            self._text = None
        elif kind == "output_text.delta":
            self.add_text(encode(string(event.get("delta")))[1:-1])
        elif event.get("type") in LAST_EVENTS:
            self._ended = True

    def kind(self, event: Json) -> EventKind:
        kind = string(event.get("type"))
        if kind.startswith("response.output_item.") and tool_call(obj(event.get("item"))):
            return EventKind.CALL
        if kind in LAST_EVENTS:
            output = objects(obj(event.get("response")).get("output"))
            return EventKind.CALL if any(map(tool_call, output)) else EventKind.CLOSING
        if kind == "response.output_text.done":
            return EventKind.CLOSING
        return EventKind.CONTENT if kind.endswith((".added", ".delta")) else EventKind.OTHER

    def end_early(self, text: str, usage: Usage | None, reply_id: str) -> list[Json]:
        if self._ended:
            return []
        response = self._response or empty_response(reply_id, self.model)
        events = [] if self._response else [{"type": "response.created", "response": response}]
        output = list(self._done)
        for index, item in self._open.items():
            events += self._close(item, index)
            if item.get("type") == "message":
                output.append(obj(events[-1]["item"]))
        ours = new_message(paragraph(self.has_text, text))
        whole = completed(response, [*output, ours], usage or Usage())
        events += _message_events(ours, self._items)
        events.append({"type": "response.completed", "response": whole})
        return [{**e, "sequence_number": n} for n, e in enumerate(events, self._sequence + 1)]

    def _close(self, item: Json, index: int) -> list[Json]:
        """Return the events that finish an item. OpenAI's SDK fails if one is left open."""
        if item.get("type") != "message":
            # Clients run a call on this event, and pass over one that has no arguments at all.
            item = {name: value for name, value in item.items() if name not in _ARGUMENT_FIELDS}
            item["status"] = "incomplete"
        elif self._text is None:
            item = item | {"status": "completed", "content": self._parts}
        else:
            last = _text_part(string(loads(b'"%b"' % bytes(self._text))))
            item = item | {"status": "completed", "content": [*self._parts, last]}
            return _message_events(item, index)[-3:]
        return [{"type": "response.output_item.done", "output_index": index, "item": item}]

    def calls(self, held: list[Json]) -> list[ToolCall]:
        items = [obj(e.get("item")) for e in held if e.get("type") == "response.output_item.done"]
        items += [item for e in held for item in objects(obj(e.get("response")).get("output"))]
        return list({call.id: call for call in map(tool_call, items) if call}.values())

    def without_calls(self, held: list[Json], only_cut: bool) -> list[Json]:
        begun = [count(event.get("output_index")) for event in held if "item" in event]
        lowest = max(begun, default=0) if only_cut else 0
        for at, event in enumerate(held):
            if tool_call(obj(event.get("item"))) and count(event.get("output_index")) >= lowest:
                held = held[:at] + [e for e in held[at:] if e.get("type") in LAST_EVENTS]
                break
        for response in (obj(e.get("response")) for e in held if e.get("type") in LAST_EVENTS):
            response["output"] = before_calls(objects(response.get("output")), only_cut)
        return held

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        first = number(held[0].get("sequence_number")) if held else None
        last = [event for event in held if event.get("type") in LAST_EVENTS]
        events = [event for event in held if event.get("type") not in LAST_EVENTS]
        ends_in_text = events and events[0].get("type") == "response.output_text.done"
        item = None
        if ends_in_text and not any(tool_call(obj(event.get("item"))) for event in events):
            events = self._extended(events, line)
        else:
            item = new_message(line)
            events += _message_events(item, self._items)
        for response in (obj(event.get("response")) for event in last):
            output = objects(response.get("output"))
            if item:
                response["output"] = [*output, item]
            elif output:
                extend_text(output[-1], line)
        if first is not None:
            for sequence, event in enumerate([*events, *last], first):
                event["sequence_number"] = sequence
        return [*events, *last]

    def _extended(self, events: list[Json], line: str) -> list[Json]:
        done, text = events[0], paragraph(True, line)
        at: Json = {k: done[k] for k in ("item_id", "output_index", "content_index") if k in done}
        for event in events:
            for holder in (event, obj(event.get("part"))):
                if "text" in holder:
                    holder["text"] = string(holder["text"]) + text
            extend_text(obj(event.get("item")), line)
        return [
            {"type": "response.output_text.delta", **at, "delta": text, "logprobs": []},
            *events,
        ]

    def keep_alive(self) -> Json:
        return {"type": "keepalive", "sequence_number": max(self._sequence, 0)}

    def thought(self, text: str) -> list[Json]:
        """The item is never finished, because Codex would then add it to the conversation."""
        item: Json = {"id": "rs_loopguard", "type": "reasoning", "summary": []}
        at = {"item_id": item["id"], "output_index": 0, "summary_index": 0}
        part = {"type": "summary_text", "text": ""}
        return [
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.reasoning_summary_part.added", **at, "part": part},
            {"type": "response.reasoning_summary_text.delta", **at, "delta": text},
        ]
