"""Answers of our own, in the envelope of the API that was called."""

from typing import Any

from loopguard.guard.interfaces import ClientConnection, Headers
from loopguard.wire.apis.base import Api
from loopguard.wire.body import encode, obj


class Refusal(Exception):
    """The request is not forwarded. `reason` goes in `x-loopguard-reason`."""

    def __init__(
        self, status: int, reason: str, message: str, session: str = "", retry_after: int = 0
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # seconds
        self.status, self.reason, self.session = status, reason, session


def restarting(session: str = "") -> Refusal:
    return Refusal(503, "shutdown", "LoopGuard is restarting. Try again.", session)


def verdict_headers(session: str, action: str, reason: str) -> Headers:
    headers = [("x-loopguard-session", session)] if session else []
    headers.append(("x-loopguard-action", action))
    return [*headers, ("x-loopguard-reason", reason)] if action != "allow" else headers


async def respond(
    client: ClientConnection, status: int, headers: Headers, kind: str, body: bytes
) -> None:
    await client.start(
        status, [*headers, ("content-type", kind), ("content-length", str(len(body)))]
    )
    await client.write(body, last=True)


async def respond_json(client: ClientConnection, status: int, headers: Headers, value: Any) -> None:
    await respond(client, status, headers, "application/json", encode(value))


async def refuse(client: ClientConnection, api: Api, refusal: Refusal, codex: bool = False) -> None:
    """Send a refusal as the API's own kind of error."""
    # Codex retries a 402 five times.
    status = 400 if refusal.status == 402 and codex else refusal.status
    headers = verdict_headers(refusal.session, "reject", refusal.reason) + api.error_headers(status)
    headers.append(("x-should-retry", "true" if status >= 500 or status == 429 else "false"))
    if refusal.retry_after or status == 503:
        headers.append(("retry-after", str(refusal.retry_after or 1)))
    body = api.error(status, refusal.reason, f"[LoopGuard] {refusal}")
    if codex and status == 400 and "code" in obj(body.get("error")):
        body["error"]["code"] = "invalid_prompt"  # with any other, it shows the raw JSON
    await respond_json(client, status, headers, body)
