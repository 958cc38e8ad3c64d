"""Delivers the outbox to the webhook: signed, retried, and by one replica at a time."""

import asyncio
import hashlib
import hmac
import logging
import os
import time

import aiohttp
import msgspec
import sqlalchemy as sa

from loopguard.guard.outbound import tls_context
from loopguard.guard.services import Services
from loopguard.store import tables
from loopguard.store.records import OutboxMessage
from loopguard.store.unit_of_work import UnitOfWork

log = logging.getLogger("loopguard")

_TIMEOUT_SECONDS = 10
# If its replica dies while sending, a message falls due again after this.
_LEASE_SECONDS = 30
# One second, doubling up to an hour: about a day in all.
_MAX_ATTEMPTS = 36
_MAX_DELAY_SECONDS = 3600
_COLUMN = tables.outbox.c


def signature(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def _claim(work: UnitOfWork) -> OutboxMessage | None:
    # A time beyond the longest delay was set by a clock that has been put back since.
    waits = (_COLUMN.due_at > work.now) & (_COLUMN.due_at < work.now + 2 * _MAX_DELAY_SECONDS)
    due = sa.select(tables.outbox).where(~waits).order_by(_COLUMN.id).limit(1)
    row = work.connection.execute(due.with_for_update(skip_locked=True)).first()
    if row is None:
        return None
    leased = tables.outbox.update().where(_COLUMN.id == row.id)
    work.connection.execute(
        leased.values(attempts=row.attempts + 1, due_at=work.now + _LEASE_SECONDS)
    )
    return OutboxMessage(*row)


def _for_slack(payload: str) -> bytes:
    """Slack reads <...> in `text` as a link or a mention, and that text can quote an agent."""
    message = msgspec.json.decode(payload)
    text = message["text"].replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return msgspec.json.encode({**message, "text": f"LoopGuard: {text}"})


class Alerts:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._sending: asyncio.Task[None] | None = None

    async def deliver(self) -> None:
        """Send all that is due. If this is cancelled the sending goes on, lest it be repeated."""
        if self._sending is None or self._sending.done():
            if not self._services.settings.alerts.webhook:
                return
            self._sending = asyncio.create_task(self._send_due())
        await asyncio.shield(self._sending)

    async def close(self) -> None:
        if self._sending is not None:
            self._sending.cancel()
            await asyncio.gather(self._sending, return_exceptions=True)

    async def _send_due(self) -> None:
        ledger = self._services.ledger
        while (url := self._services.settings.alerts.webhook) and (
            message := await ledger.run(_claim)
        ):
            await self._attempt(url, message)

    async def _attempt(self, url: str, message: OutboxMessage) -> None:
        problem = await self._post(url, message)
        this = _COLUMN.id == message.id
        outcome: sa.Executable = tables.outbox.delete().where(this)
        if problem and message.attempts + 1 < _MAX_ATTEMPTS:
            delay = min(2**message.attempts, _MAX_DELAY_SECONDS)
            outcome = tables.outbox.update().where(this).values(due_at=time.time() + delay)
            log.warning("The webhook failed (%s), and is tried again in %d s.", problem, delay)
        elif problem:
            log.error("The webhook failed (%s) for a day, so an alert is dropped.", problem)
        await self._services.ledger.run(lambda work: work.connection.execute(outcome).rowcount)

    async def _post(self, url: str, message: OutboxMessage) -> str:
        """Gives what went wrong, without the address: a webhook's URL is its secret."""
        body = _for_slack(message.payload)
        headers = {"content-type": "application/json", "x-loopguard-delivery": message.id}
        if secret := os.environ.get(self._services.settings.alerts.secret_env, "").strip():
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
