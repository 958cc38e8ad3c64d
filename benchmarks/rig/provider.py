"""A provider that costs next to nothing: `python -m benchmarks.rig.provider PORT`.

It speaks Chat Completions and Anthropic's Messages, and does not parse requests. It bills a token
for four bytes, and GET /bill gives its total. Gateways pass on no headers, so a request asks for
its stream's length and pace in its first message: see `pace`.
"""

import asyncio
import json
import random
import re
import sys
from typing import NamedTuple

import uvloop
from aiohttp import web

MODEL, CLAUDE = "gpt-4.1", "claude-sonnet-4-5"
NANO_PER_INPUT, NANO_PER_OUTPUT = 2_000, 8_000
LAST_WORD = " finished."

_PACE = re.compile(rb"Write (\d+) words, ([\d.]+) s apart")
# Varied, since gateways cut a stream that repeats itself.
_WORDS = [f" {word}" for word in random.Random(1).choices(re.findall(r"\w+", __doc__), k=1_000)]
_CHAT_HEAD = {"id": "chatcmpl-bench", "created": 1, "model": MODEL}
_CALL = {"id": "call_bench", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
_MESSAGE_HEAD = {"id": "msg_bench", "type": "message", "role": "assistant", "model": CLAUDE}


def pace(chunks: int, seconds: float) -> str:
    return f"Write {chunks} words, {seconds} s apart."


class Reply(NamedTuple):
    """One reply in both forms: whole, and as what stands before and after a stream's words."""

    whole: dict[str, object]
    opening: bytes
    closing: bytes


def _chunk(choices: list[dict[str, object]], usage: dict[str, int] | None = None) -> bytes:
    chunk = {**_CHAT_HEAD, "object": "chat.completion.chunk", "choices": choices, "usage": usage}
    return b"data: " + json.dumps(chunk).encode() + b"\n\n"


def _chat_word(word: str) -> bytes:
    return _chunk([{"index": 0, "delta": {"content": word}, "finish_reason": None}])


def _chat_reply(tokens_in: int, tokens_out: int) -> Reply:
    usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}
    usage["total_tokens"] = tokens_in + tokens_out
    message = {"role": "assistant", "content": LAST_WORD, "tool_calls": [_CALL]}
    choices = [{"index": 0, "message": message, "finish_reason": "tool_calls"}]
    whole = {**_CHAT_HEAD, "object": "chat.completion", "choices": choices, "usage": usage}
    finish = _chunk([{"index": 0, "delta": {}, "finish_reason": "stop"}])
    return Reply(
        whole, b"", _chat_word(LAST_WORD) + finish + _chunk([], usage) + b"data: [DONE]\n\n"
    )


def _event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _messages_word(word: str) -> bytes:
    return _event("content_block_delta", index=0, delta={"type": "text_delta", "text": word})


def _messages_reply(tokens_in: int, tokens_out: int) -> Reply:
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
    call = {"type": "tool_use", "id": "toolu_bench", "name": "bash", "input": {}}
    content = [{"type": "text", "text": LAST_WORD}, call]
    whole = {**_MESSAGE_HEAD, "content": content, "stop_reason": "tool_use", "usage": usage}
    start = {**_MESSAGE_HEAD, "content": [], "usage": usage | {"output_tokens": 1}}
    opening = _event("message_start", message=start)
    opening += _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    closing = _messages_word(LAST_WORD) + _event("content_block_stop", index=0)
    closing += _event("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
    return Reply(whole, opening, closing + _event("message_stop"))


_APIS = {
    "/v1/chat/completions": (_chat_reply, list(map(_chat_word, _WORDS))),
    "/v1/messages": (_messages_reply, list(map(_messages_word, _WORDS))),
}


class Provider:
    def __init__(self) -> None:
        self.bills: dict[str, int] = {}

    async def complete(self, request: web.Request) -> web.StreamResponse:
        data = await request.read()
        make_reply, words = _APIS[request.path]
        asked = _PACE.search(data, 0, 2_000)
        chunks, pause = (int(asked[1]), float(asked[2])) if asked else (5, 0)
        account = request.headers.get("x-account", "")
        cost = len(data) // 4 * NANO_PER_INPUT + chunks * NANO_PER_OUTPUT
        self.bills[account] = self.bills.get(account, 0) + cost
        reply = make_reply(len(data) // 4, chunks)
        if not asked:
            return web.json_response(reply.whole)
        stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
        try:
            await stream.prepare(request)
            await stream.write(reply.opening)
            for word in words[: chunks - 1]:
                await stream.write(word)
                await asyncio.sleep(pause)
            await stream.write_eof(reply.closing)
        except ConnectionError:
            pass
        return stream

    async def bill(self, _request: web.Request) -> web.Response:
        return web.json_response(self.bills)


if __name__ == "__main__":
    provider, app = Provider(), web.Application(client_max_size=2**27)
    for path in _APIS:
        app.router.add_post(path, provider.complete)
    app.router.add_get("/bill", provider.bill)
    options = {"access_log": None, "print": None, "backlog": 4096}
    web.run_app(
        app, host="127.0.0.1", port=int(sys.argv[1]), loop=uvloop.new_event_loop(), **options
    )
