"""Healthy agents whose conversations grow by a step with every call."""

import json
import random
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from benchmarks.rig.provider import CLAUDE, LAST_WORD, MODEL, pace

KEY = "sk-made-up-key"
_LINES = Path(json.__file__).with_name("decoder.py").read_text().splitlines()
_SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
_TOOL = {"name": "bash", "description": "Runs a command."}
_HEADERS = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}


@dataclass(frozen=True)
class Work:
    name: str
    history: int  # bytes that a conversation starts with
    turns: int  # after which the agent starts another
    chunks: int = 0  # in a streamed reply
    chunk_seconds: float = 0


@dataclass(frozen=True)
class Endpoint:
    """Where an agent calls, and in which API."""

    url: str
    messages: bool = False  # Anthropic's Messages, and not Chat Completions
    model: str = ""
    gateway: str | None = None  # which of LiteLLM's two servers must answer


def _dumps(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _step(lines: int, messages: bool) -> bytes:
    call_id = f"call_{secrets.token_hex(12)}"
    arguments = {"command": f"cat src/part{random.randrange(10**6)}.py"}
    output = "\n".join(random.sample(_LINES, lines))
    if messages:
        use = {"type": "tool_use", "id": call_id, "name": "bash", "input": arguments}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": output}
        pair = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    else:
        function = {"name": "bash", "arguments": json.dumps(arguments)}
        call = {"id": call_id, "type": "function", "function": function}
        reply = {"role": "assistant", "content": None, "tool_calls": [call]}
        pair = [reply, {"role": "tool", "tool_call_id": call_id, "content": output}]
    return b"," + _dumps(pair)[1:-1]


class Agent:
    def __init__(self, work: Work, to: Endpoint, headers: dict[str, str] | None = None) -> None:
        self._work, self._to, self._headers = work, to, _HEADERS | (headers or {})
        self._url = to.url + ("/v1/messages" if to.messages else "/v1/chat/completions")
        if to.messages:
            self._headers["anthropic-version"] = "2023-06-01"
        self._begin()

    def _options(self) -> dict[str, object]:
        stream = bool(self._work.chunks)
        if self._to.messages:
            tools = [_TOOL | {"input_schema": _SCHEMA}]
            return {"model": CLAUDE, "stream": stream, "max_tokens": 32_000, "tools": tools}
        tools = [{"type": "function", "function": _TOOL | {"parameters": _SCHEMA}}]
        options = {"model": self._to.model or MODEL, "stream": stream, "tools": tools}
        return options | {"stream_options": {"include_usage": True}} if stream else options

    def _begin(self) -> None:
        work, self.session = self._work, secrets.token_hex(8)
        task = f"Fix bug {self.session}."
        if work.chunks:
            task += " " + pace(work.chunks, work.chunk_seconds)
        first = _dumps({"role": "user", "content": task})
        self._body = bytearray(_dumps(self._options())[:-1] + b',"messages":[' + first)
        while len(self._body) < work.history:
            self._body += _step(36, self._to.messages)
        self._turns = 0

    def request(self, http: aiohttp.ClientSession) -> "aiohttp.client._RequestContextManager":
        if self._turns == self._work.turns:
            self._begin()
        data = bytes(self._body) + b"]}"
        self._body += _step(3, self._to.messages)
        self._turns += 1
        headers = self._headers | {"x-loopguard-session": self.session}
        return http.post(self._url, data=data, headers=headers)

    async def call(self, http: aiohttp.ClientSession) -> tuple[float, float]:
        """Return the seconds to the first chunk and to the last. Raises unless all went well."""
        request = self.request(http)
        began = time.perf_counter()
        async with request as reply:
            body = await reply.content.readany()
            to_first = time.perf_counter() - began
            body += await reply.content.read()
        to_last, headers = time.perf_counter() - began, reply.headers
        untouched = headers.get("x-loopguard-action", "allow") == "allow"
        right_path = self._to.gateway in (None, headers.get("x-litellm-gateway"))
        if not (reply.status == 200 and LAST_WORD.encode() in body and untouched and right_path):
            raise RuntimeError(f"{self._url}: {reply.status} {dict(headers)} {body[-500:]!r}")
        return to_first, to_last


def http_client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
