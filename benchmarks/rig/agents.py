"""Healthy agents whose conversations grow by a step with every call."""

import json
import random
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.rig.provider import MODEL

KEY = "sk-made-up-key"
_LINES = Path(json.__file__).with_name("decoder.py").read_text().splitlines()
_PARAMETERS = {"type": "object", "properties": {"command": {"type": "string"}}}
_TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": _PARAMETERS}}]


@dataclass(frozen=True)
class Work:
    name: str
    history: int  # bytes that a conversation starts with
    turns: int  # after which the agent starts another
    stream: bool = False


def _dumps(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _step(lines: int) -> bytes:
    call_id = f"call_{secrets.token_hex(12)}"
    arguments = json.dumps({"command": f"cat src/part{random.randrange(10**6)}.py"})
    call = {"id": call_id, "type": "function", "function": {"name": "bash", "arguments": arguments}}
    result = "\n".join(random.sample(_LINES, lines))
    reply = {"role": "assistant", "content": None, "tool_calls": [call]}
    return (
        b"," + _dumps([reply, {"role": "tool", "tool_call_id": call_id, "content": result}])[1:-1]
    )


class Agent:
    def __init__(self, work: Work, url: str, headers: dict[str, str] | None = None) -> None:
        self._work, self._url, self._extra = work, url + "/v1/chat/completions", headers or {}
        self._begin()

    def _begin(self) -> None:
        self.session = secrets.token_hex(8)
        head = {"model": MODEL, "stream": self._work.stream, "tools": _TOOLS}
        if self._work.stream:
            head["stream_options"] = {"include_usage": True}
        task = _dumps({"role": "user", "content": f"Fix bug {self.session}."})
        self._body = bytearray(_dumps(head)[:-1] + b',"messages":[' + task)
        while len(self._body) < self._work.history:
            self._body += _step(36)
        self._turns = 0

    def request(self, http: aiohttp.ClientSession) -> "aiohttp.client._RequestContextManager":
        if self._turns == self._work.turns:
            self._begin()
        headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
        headers |= {"x-loopguard-session": self.session, **self._extra}
        data = bytes(self._body) + b"]}"
        self._body += _step(3)
        self._turns += 1
        return http.post(self._url, data=data, headers=headers)

    async def call(self, http: aiohttp.ClientSession) -> tuple[float, float]:
        """Seconds to the first chunk, and to the last."""
        request = self.request(http)
        began = time.perf_counter()
        async with request as reply:
            first = await reply.content.readany()
            to_first = time.perf_counter() - began
            await reply.content.read()
            if reply.status != 200 or reply.headers.get("x-loopguard-action", "allow") != "allow":
                raise RuntimeError(f"{reply.status} {dict(reply.headers)} {first[:300]!r}")
        return to_first, time.perf_counter() - began


def http_client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
