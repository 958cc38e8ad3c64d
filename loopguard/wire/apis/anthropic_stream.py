"""Edits Anthropic's streams: ends one early, takes out its tool calls, or adds a line to it."""

import re

from loopguard.wire.body import Json, as_text, count, obj, string
from loopguard.wire.response import ToolCall, Usage
from loopguard.wire.tail import CUT_SIGNATURE, EventKind, StreamTail, paragraph


def tool_call(block: Json) -> ToolCall:
    return ToolCall(string(block.get("id")), string(block.get("name")), as_text(block.get("input")))


def empty_message(reply_id: str, model: str) -> Json:
    return {
        "id": reply_id,
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def _text_delta(index: int, text: str) -> Json:
    delta = {"type": "text_delta", "text": text}
    return {"type": "content_block_delta", "index": index, "delta": delta}


def _text_block(index: int, text: str) -> list[Json]:
    empty = {"type": "text", "text": ""}
    return [
        {"type": "content_block_start", "index": index, "content_block": empty},
        _text_delta(index, text),
        {"type": "content_block_stop", "index": index},
    ]


def _starts_call(event: Json) -> bool:
    return obj(event.get("content_block")).get("type") == "tool_use"


class MessagesTail(StreamTail):
    structure_pattern = re.compile(rb'message_|_block_st|signature_delta|"ping"')
    wants_text = False

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._seen: set[str] = set()  # the types of event
        self._blocks = 0
        self._last_type = ""  # of the last block
        self._open = False  # the last block has not stopped
        self._signed = False
        self._has_calls = False

    def see(self, event: Json) -> None:
        kind = string(event.get("type"))
        if kind.startswith("message_"):
            self._seen.add(kind)
        elif kind == "content_block_start":
            self._last_type = string(obj(event.get("content_block")).get("type"))
            self._blocks += 1
            self._open, self._signed = True, False
        elif kind == "content_block_stop":
            self._open = False
            self._has_calls = self._has_calls or self._last_type == "tool_use"
        elif obj(event.get("delta")).get("signature"):
            self._signed = True

    def kind(self, event: Json) -> EventKind:
        kind = event.get("type")
        if kind == "content_block_start":
            return EventKind.CALL if _starts_call(event) else EventKind.CONTENT
        closing = kind in ("content_block_stop", "message_delta", "message_stop")
        return EventKind.CLOSING if closing else EventKind.OTHER

    def end_early(self, text: str, usage: Usage | None, reply_id: str) -> list[Json]:
        if "message_stop" in self._seen:
            return []
        if "message_delta" in self._seen:
            return [{"type": "message_stop"}]
        start = {"type": "message_start", "message": empty_message(reply_id, self.model)}
        # Clients run a call when its block stops, or when the reply's stop reason is "tool_use".
        in_call = self._open and self._last_type == "tool_use"
        reason = "tool_use" if self._has_calls and not in_call else "end_turn"
        return [
            *([] if self._seen else [start]),
            *self._closed_with(text),
            {
                "type": "message_delta",
                "delta": {"stop_reason": reason, "stop_sequence": None},
                "usage": {"output_tokens": usage.output if usage else 0},
            },
            {"type": "message_stop"},
        ]

    def _closed_with(self, text: str) -> list[Json]:
        index, block = self._blocks - 1, _text_block(self._blocks, text)
        stop = {"type": "content_block_stop", "index": index}
        if not self._open or self._last_type.endswith("tool_use"):
            return block
        if self._last_type == "text":
            return [_text_delta(index, paragraph(True, text)), stop]
        if self._last_type == "thinking" and not self._signed:
            delta = {"type": "signature_delta", "signature": CUT_SIGNATURE}
            return [{"type": "content_block_delta", "index": index, "delta": delta}, stop, *block]
        return [stop, *block]

    def calls(self, held: list[Json]) -> list[ToolCall]:
        blocks = {count(e.get("index")): e["content_block"] for e in held if _starts_call(e)}
        pieces: dict[int, list[str]] = {index: [] for index in blocks}
        for event in held:
            if piece := string(obj(event.get("delta")).get("partial_json")):
                pieces.get(count(event.get("index")), []).append(piece)
        return [
            tool_call({**block, "input": "".join(pieces[index]) or block.get("input")})
            for index, block in blocks.items()
        ]

    def without_calls(self, held: list[Json], only_cut: bool) -> list[Json]:
        starts = [at for at, e in enumerate(held) if e.get("type") == "content_block_start"]
        candidates = starts[-1:] if only_cut else starts
        first = next((at for at in candidates if _starts_call(held[at])), len(held))
        last = [e for e in held[first:] if not string(e.get("type")).startswith("content_block")]
        for event in last:
            if event.get("type") == "message_delta" and not only_cut:
                event["delta"] = {**obj(event.get("delta")), "stop_reason": "end_turn"}
        return held[:first] + last

    def with_line(self, held: list[Json], line: str) -> list[Json]:
        stops = [at for at, event in enumerate(held) if event.get("type") == "content_block_stop"]
        if stops and self._last_type == "text":
            at = stops[-1]
            delta = _text_delta(count(held[at].get("index")), paragraph(True, line))
            return [*held[:at], delta, *held[at:]]
        at = stops[-1] + 1 if stops else 0
        return [*held[:at], *_text_block(self._blocks, line), *held[at:]]

    def keep_alive(self) -> Json:
        return {"type": "ping"}
