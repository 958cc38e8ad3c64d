"""What the webhook and notices share: the outbox's channels, and when a failure is retried."""

import hashlib
import logging

from loopguard.config import Settings
from loopguard.store import outbox
from loopguard.store.ledger import Ledger
from loopguard.store.records import OutboxMessage
from loopguard.store.unit_of_work import UnitOfWork

log = logging.getLogger("loopguard")

# One second, doubling up to an hour: about a day in all.
_MAX_ATTEMPTS = 36


def channel_of(url: str) -> str:
    """Name a notify URL in the ledger, which must not hold the secret in it."""
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()[:8]


def channels(settings: Settings) -> list[str]:
    webhook = [outbox.WEBHOOK] if settings.alerts.webhook else []
    return [*webhook, *dict.fromkeys(map(channel_of, settings.alerts.notify))]


async def record_attempt(
    ledger: Ledger, messages: list[OutboxMessage], name: str, problem: str
) -> None:
    """Remove messages that were sent. With a `problem`, schedule them again, for up to a day."""
    again = [m for m in messages if problem and m.attempts + 1 < _MAX_ATTEMPTS]
    done = [message for message in messages if message not in again]
    delay = min((2**message.attempts for message in again), default=0)
    delay = min(delay, outbox.MAX_DELAY_SECONDS)

    def write(work: UnitOfWork) -> None:
        outbox.postpone(work.connection, again, work.now + delay)
        outbox.remove(work.connection, done)

    await ledger.run(write)
    if again:
        log.warning("%s failed (%s), and is tried again in %d s.", name, problem, delay)
    if problem and done:
        log.error("%s failed (%s) for a day, so an alert is dropped.", name, problem)
