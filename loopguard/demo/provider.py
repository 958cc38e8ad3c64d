"""A scripted model on loopback, speaking Chat Completions."""

import contextlib
import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from aiohttp import web

Json = dict[str, Any]
# From a request to the assistant's message.
Script = Callable[[Json], Awaitable[Json]]

TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]


def tool_call(name: str, **arguments: object) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def answer(text: str) -> Json:
    return {"role": "assistant", "content": text}


@contextlib.asynccontextmanager
async def scripted_provider(script: Script) -> AsyncIterator[str]:
    """Serve a script, and yield its URL. It counts a token for every four bytes."""

    async def complete(request: web.Request) -> web.Response:
        data = await request.read()
        body = json.loads(data)
        message = await script(body)
        usage = {
            "prompt_tokens": len(data) // 4,
            "completion_tokens": len(json.dumps(message)) // 4,
        }
        finish = "tool_calls" if message.get("tool_calls") else "stop"
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return web.json_response({"model": body["model"], "choices": choices, "usage": usage})

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
