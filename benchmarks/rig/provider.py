"""A provider that costs next to nothing: `python -m benchmarks.rig.provider PORT`.

It does not parse requests. It bills a token for four bytes, and GET /bill gives its total.
"""

import asyncio
import json
import sys

import uvloop
from aiohttp import web

MODEL = "gpt-4.1"
CHUNKS = 200
# Apart in time, as a model's are, so that a proxy gets each on its own.
CHUNK_SECONDS = 0.002
NANO_PER_INPUT, NANO_PER_OUTPUT = 2_000, 8_000

_HEAD = {"id": "chatcmpl-bench", "created": 1, "model": MODEL}
_CALL = {"id": "call_bench", "type": "function", "function": {"name": "bash", "arguments": "{}"}}


def _event(choices: list[dict[str, object]], usage: dict[str, int] | None = None) -> bytes:
    chunk = {**_HEAD, "object": "chat.completion.chunk", "choices": choices, "usage": usage}
    return b"data: " + json.dumps(chunk).encode() + b"\n\n"


_WORD = _event([{"index": 0, "delta": {"content": " word"}, "finish_reason": None}])
_FINISH = _event([{"index": 0, "delta": {}, "finish_reason": "stop"}])


class Provider:
    def __init__(self) -> None:
        self.bills: dict[str, int] = {}

    async def complete(self, request: web.Request) -> web.StreamResponse:
        data = await request.read()
        chunks = int(request.headers.get("x-chunks", CHUNKS))
        tokens = len(data) // 4
        usage = {"prompt_tokens": tokens, "completion_tokens": chunks}
        usage["total_tokens"] = tokens + chunks
        account = request.headers.get("x-account", "")
        cost = tokens * NANO_PER_INPUT + chunks * NANO_PER_OUTPUT
        self.bills[account] = self.bills.get(account, 0) + cost
        if b'"stream":true' not in data and b'"stream": true' not in data:
            message = {"role": "assistant", "content": "Next.", "tool_calls": [_CALL]}
            choices = [{"index": 0, "message": message, "finish_reason": "tool_calls"}]
            whole = {**_HEAD, "object": "chat.completion", "choices": choices, "usage": usage}
            return web.json_response(whole)
        reply = web.StreamResponse(headers={"content-type": "text/event-stream"})
        pause = float(request.headers.get("x-chunk-seconds", CHUNK_SECONDS))
        try:
            await reply.prepare(request)
            for _ in range(chunks):
                await reply.write(_WORD)
                await asyncio.sleep(pause)
            await reply.write_eof(_FINISH + _event([], usage) + b"data: [DONE]\n\n")
        except ConnectionError:
            pass
        return reply

    async def bill(self, _request: web.Request) -> web.Response:
        return web.json_response(self.bills)


if __name__ == "__main__":
    provider, app = Provider(), web.Application(client_max_size=2**27)
    app.router.add_post("/v1/chat/completions", provider.complete)
    app.router.add_get("/bill", provider.bill)
    options = {"access_log": None, "print": None, "backlog": 4096}
    web.run_app(
        app, host="127.0.0.1", port=int(sys.argv[1]), loop=uvloop.new_event_loop(), **options
    )
