"""The run's session on its LoopGuard, private or a team's, through `/s/ID/loopguard`."""

import asyncio
import contextlib
from typing import Any

import msgspec

from loopguard.frontends.upstream_client import AiohttpClient
from loopguard.guard.interfaces import Headers, UpstreamError, read_and_close
from loopguard.spend.caps import CapName
from loopguard.wire.body import encode, loads, obj

_ANSWER_SECONDS = 10
_MAX_REPLY_BYTES = 2**22


class Unreachable(Exception):
    """`lasting`: it answered, and would answer the same again."""

    def __init__(self, message: str, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting


class Account(msgspec.Struct, kw_only=True):
    name: str = ""
    turns: int = 0
    usd: float = 0
    tokens: int = 0
    seconds: float = 0
    max_usd: float | None = None
    max_tokens: int | None = None
    max_turns: int | None = None
    timeout: float | None = None

    def left(self, cap: CapName) -> float:
        used = {"max_usd": self.usd, "max_tokens": self.tokens, "max_turns": self.turns}
        most: float | None = getattr(self, cap)
        return float("inf") if most is None else most - used.get(cap, self.seconds)


class Event(msgspec.Struct):
    id: str
    kind: str
    reason: str
    text: str
    thread: str | None = None
    summary: str = ""  # of a loop


class Loop(msgspec.Struct):
    summary: str
    evidence: list[str]


class Status(Account, kw_only=True):
    id: str
    state: str
    reason: str | None = None
    message: str | None = None
    in_flight: int = 0
    refused_calls: int = 0
    estimated: bool = False
    unpriced: bool = False
    observing: bool = False
    waiting_since: str | None = None
    updated_at: str | None = None
    phases: list[Account] = []
    events: list[Event] = []
    loop: Loop | None = None

    def phase(self, name: str) -> Account:
        return next((phase for phase in self.phases if phase.name == name), Account())


class Session:
    def __init__(self, server_url: str, name: str, key: str) -> None:
        self.url, self._server_url = f"{server_url}/s/{name}", server_url
        self._key: Headers = [("x-loopguard-key", key)] if key else []
        self._client = AiohttpClient(silence_seconds=3600)
        self.status = Status(id=name, state="active")

    async def close(self) -> None:
        await self._client.close()

    async def send(
        self, method: str, path: str, headers: Headers, body: Any
    ) -> tuple[int, dict[str, str], Any]:
        """One request in this session, with JSON both ways."""
        headers = [*headers, *self._key, ("content-type", "application/json")]
        sent = b"" if body is None else encode(body)
        reply = await self._client.send(method, self.url + path, headers, sent)
        data = await read_and_close(reply, _MAX_REPLY_BYTES)
        return reply.status, dict(reply.headers), loads(data)

    async def read(self) -> Status:
        return await self._own("GET", "/loopguard", None)

    async def tighten(self, change: dict[str, Any]) -> Status:
        return await self._own("PUT", "/loopguard", change)

    async def record_gate(self, gate: str, passed: bool, phase: str) -> None:
        with contextlib.suppress(Unreachable):  # it is only for the timeline
            result = {"gate": gate, "passed": passed, "phase": phase}
            await self._own("POST", "/loopguard/gates", result)

    async def _own(self, method: str, path: str, body: Any) -> Status:
        where = f"The LoopGuard at {self._server_url}"
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                code, _, answer = await self.send(method, path, [], body)
        except (UpstreamError, TimeoutError) as error:
            raise Unreachable(f"{where} cannot be reached: {str(error) or 'timed out'}.") from None
        with contextlib.suppress(msgspec.ValidationError):
            self.status = msgspec.convert(answer, Status)
            return self.status
        why = error_text(answer) or "Is that its port for agents, which is usually 4747?"
        advice = " Give it to the run as LOOPGUARD_KEY." if code == 401 else ""
        if code == 401 and self._key:
            advice = " If the key is for a team's LoopGuard, name that one with --server."
        raise Unreachable(f"{where} answered {code}. {why}{advice}", lasting=code < 500)


def error_text(answer: Any) -> str:
    return str(obj(obj(answer).get("error")).get("message", "")).removeprefix("[LoopGuard] ")[:600]
