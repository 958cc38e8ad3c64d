"""The run's session on its LoopGuard, private or a team's, through `/s/ID/loopguard`.

The structs here check the few fields that a run reads. They have defaults, since a team's server
may be of an older version.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

import msgspec

from loopguard.frontends.upstream_client import AiohttpClient
from loopguard.guard.interfaces import Headers, UpstreamError, read_and_close
from loopguard.spend.caps import CapName
from loopguard.store.runs import GateRecord, RunRecord
from loopguard.wire.body import encode, loads, obj

_ANSWER_SECONDS = 10
_MAX_REPLY_BYTES = 2**22


class GuardUnreachable(Exception):
    """The run's LoopGuard gave no usable answer. `is_permanent`: asking again would not help."""

    def __init__(self, message: str, is_permanent: bool = False) -> None:
        super().__init__(message)
        self.is_permanent = is_permanent


class AccountStatus(msgspec.Struct, kw_only=True):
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
        limit: float | None = getattr(self, cap)
        return float("inf") if limit is None else limit - used.get(cap, self.seconds)


class SessionEvent(msgspec.Struct):
    id: str
    kind: str
    reason: str
    text: str
    thread: str | None = None
    call: str | None = None
    summary: str = ""  # of a loop


class LoopStatus(msgspec.Struct):
    summary: str
    evidence: list[str]


class SessionStatus(AccountStatus, kw_only=True):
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
    phases: list[AccountStatus] = []
    events: list[SessionEvent] = []
    loop: LoopStatus | None = None
    run: Any = msgspec.UNSET  # unset if the server is too old to keep a run's record

    def phase(self, name: str) -> AccountStatus:
        return next((phase for phase in self.phases if phase.name == name), AccountStatus())


class SessionClient:
    def __init__(
        self, server_url: str, name: str, key: str, labels: Sequence[tuple[str, str]] = ()
    ) -> None:
        self.url, self.server_url = f"{server_url}/s/{name}", server_url
        self._key: Headers = [("x-loopguard-key", key)] if key else []
        self.labels = list(labels)  # headers that name the run's project and tags
        self._client = AiohttpClient(silence_seconds=3600)
        self.status = SessionStatus(id=name, state="active")

    async def close(self) -> None:
        await self._client.close()

    async def send(
        self, method: str, path: str, headers: Headers, body: Any
    ) -> tuple[int, dict[str, str], Any]:
        """Send JSON in this session, and return the reply's status, headers and JSON."""
        headers = [*headers, *self._key, *self.labels, ("content-type", "application/json")]
        sent = b"" if body is None else encode(body)
        reply = await self._client.send(method, self.url + path, headers, sent)
        data = await read_and_close(reply, _MAX_REPLY_BYTES)
        return reply.status, dict(reply.headers), loads(data)

    async def read(self) -> SessionStatus:
        return await self._request("GET", "/loopguard", None)

    async def tighten(self, change: dict[str, Any]) -> SessionStatus:
        return await self._request("PUT", "/loopguard", change)

    async def record_gate(self, gate: GateRecord) -> None:
        """Add a gate's result to the timeline. A failure to do so is ignored."""
        result = msgspec.to_builtins(gate)
        if self.status.run is msgspec.UNSET:
            del result["name"]
        with contextlib.suppress(GuardUnreachable):
            await self._request("POST", "/loopguard/gates", result)

    async def report_run(self, record: RunRecord) -> None:
        """Store the run's record with its session. A failure to do so is ignored."""
        if self.status.run is not msgspec.UNSET:
            with contextlib.suppress(UpstreamError, TimeoutError):
                async with asyncio.timeout(_ANSWER_SECONDS):
                    await self.send("PUT", "/loopguard/run", [], msgspec.to_builtins(record))

    async def _request(self, method: str, path: str, body: Any) -> SessionStatus:
        where = f"The LoopGuard at {self.server_url}"
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                code, _, answer = await self.send(method, path, [], body)
        except (UpstreamError, TimeoutError) as error:
            raise GuardUnreachable(
                f"{where} cannot be reached: {str(error) or 'timed out'}."
            ) from None
        with contextlib.suppress(msgspec.ValidationError):
            self.status = msgspec.convert(answer, SessionStatus)
            return self.status
        why = error_text(answer) or "Is that its port for agents, which is usually 4747?"
        advice = " Give it to the run as LOOPGUARD_KEY." if code == 401 else ""
        if code == 401 and self._key:
            advice = " If the key is for a team's LoopGuard, name that one with --server."
        raise GuardUnreachable(f"{where} answered {code}. {why}{advice}", is_permanent=code < 500)


def error_text(answer: Any) -> str:
    return str(obj(obj(answer).get("error")).get("message", "")).removeprefix("[LoopGuard] ")[:600]
