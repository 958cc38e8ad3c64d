"""Delivers the outbox to the webhook: signed, retried, and by one replica at a time."""

import asyncio
import hashlib
import hmac
import logging
import os
import time
from collections.abc import Callable

import aiohttp
import msgspec

from loopguard.config import Settings
from loopguard.outbound import tls_context
from loopguard.store import outbox
from loopguard.store.ledger import Ledger
from loopguard.store.records import OutboxMessage

log = logging.getLogger("loopguard")

_TIMEOUT_SECONDS = 10
# One second, doubling up to an hour: about a day in all.
_MAX_ATTEMPTS = 36


def signature(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def _for_slack(payload: str) -> bytes:
    """Slack reads <...> in `text` as a link or a mention, and that text can quote an agent."""
    message = msgspec.json.decode(payload)
    text = message["text"].replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return msgspec.json.encode({**message, "text": f"LoopGuard: {text}"})


class Webhook:
    def __init__(self, ledger: Ledger, settings: Callable[[], Settings]) -> None:
        self._ledger, self._settings = ledger, settings
        self._sending: asyncio.Task[None] | None = None

    async def deliver(self) -> None:
        """Send all that is due. Cancelling this does not cancel a send, which would repeat it."""
        if self._sending is None or self._sending.done():
            if not self._settings().alerts.webhook:
                return
            self._sending = asyncio.create_task(self._send_due())
        await asyncio.shield(self._sending)

    async def close(self) -> None:
        if self._sending is not None:
            self._sending.cancel()
            await asyncio.gather(self._sending, return_exceptions=True)

    async def _send_due(self) -> None:
        while url := self._settings().alerts.webhook:
            message = await self._ledger.run(lambda work: outbox.claim(work.connection, work.now))
            if message is None:
                return
            await self._attempt(url, message)

    async def _attempt(self, url: str, message: OutboxMessage) -> None:
        problem = await self._post(url, message)
        if problem and message.attempts + 1 < _MAX_ATTEMPTS:
            delay = min(2**message.attempts, outbox.MAX_DELAY_SECONDS)
            log.warning("The webhook failed (%s), and is tried again in %d s.", problem, delay)
            due_at = time.time() + delay
            await self._ledger.run(
                lambda work: outbox.postpone(work.connection, message.id, due_at)
            )
            return
        if problem:
            log.error("The webhook failed (%s) for a day, so an alert is dropped.", problem)
        await self._ledger.run(lambda work: outbox.remove(work.connection, message.id))

    async def _post(self, url: str, message: OutboxMessage) -> str:
        """Gives what went wrong, without the address: a webhook's URL is its secret."""
        body = _for_slack(message.payload)
        headers = {"content-type": "application/json", "x-loopguard-delivery": message.id}
        if secret := os.environ.get(self._settings().alerts.secret_env, "").strip():
            headers["x-loopguard-signature"] = signature(secret, body)
        timeout = aiohttp.ClientTimeout(_TIMEOUT_SECONDS)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, trust_env=True) as http,
                http.post(
                    url, data=body, headers=headers, allow_redirects=False, ssl=tls_context()
                ) as reply,
            ):
                return "" if 200 <= reply.status < 300 else f"status {reply.status}"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__
