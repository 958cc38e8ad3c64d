"""Delivers the outbox to the webhook: signed, retried, and by one replica at a time."""

import asyncio
import hashlib
import hmac
import os
from collections.abc import Callable
from urllib.parse import urlsplit

import aiohttp
import msgspec

from loopguard.config import Settings
from loopguard.config.settings import is_loopback
from loopguard.outbound import proxy_for, tls_context
from loopguard.sinks.delivery import channels, record_attempt
from loopguard.store import outbox
from loopguard.store.ledger import Ledger
from loopguard.store.records import OutboxMessage
from loopguard.store.unit_of_work import UnitOfWork

_TIMEOUT_SECONDS = 10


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
            message = await self._ledger.run(self._claim)
            if message is None:
                return
            problem = await self._post(url, message)
            await record_attempt(self._ledger, [message], "The webhook", problem)

    def _claim(self, work: UnitOfWork) -> OutboxMessage | None:
        outbox.distribute(work.connection, channels(self._settings()), work.now)
        messages = outbox.due(work.connection, outbox.WEBHOOK, work.now, most=1)
        if not messages:
            return None
        outbox.lease(work.connection, messages, work.now)
        return messages[0]

    async def _post(self, url: str, message: OutboxMessage) -> str:
        """Return what went wrong, or "". It never holds the URL, which is a secret."""
        body = _for_slack(message.payload)
        headers = {"content-type": "application/json", "x-loopguard-delivery": message.id}
        if secret := os.environ.get(self._settings().alerts.secret_env, "").strip():
            headers["x-loopguard-signature"] = signature(secret, body)
        timeout = aiohttp.ClientTimeout(_TIMEOUT_SECONDS)
        proxy = None if is_loopback(urlsplit(url).hostname or "") else proxy_for(url)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout) as http,
                http.post(
                    url,
                    data=body,
                    headers=headers,
                    allow_redirects=False,
                    proxy=proxy,
                    ssl=tls_context(),
                ) as reply,
            ):
                return "" if 200 <= reply.status < 300 else f"status {reply.status}"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__
