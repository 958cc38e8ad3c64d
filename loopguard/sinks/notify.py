"""Sends the outbox's alerts to people, through Apprise: desktop, push, chat and mail.

Alerts that come close together are sent as one notice, and after a burst notices are spaced out.
"""

import asyncio
import contextlib
import logging
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from loopguard.config import Settings
from loopguard.errors import ConfigError, DatabaseError
from loopguard.sinks.delivery import channel_of, channels, record_attempt
from loopguard.store import outbox
from loopguard.store.ledger import Ledger
from loopguard.store.records import OutboxMessage
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.text import clean

_QUIET_SECONDS = 1  # a notice goes once no alert has come for this long
_MAX_WAIT_SECONDS = 10  # or once an alert has waited for this long
# After a burst of this many alerts in this time, a channel's notices are spaced out.
_BURST_ALERTS = 10
_BURST_SECONDS = 60
_BURST_SPACING_SECONDS = 30
_CLOSING_SECONDS = 10
# A whole notice stays under Discord's 2,000 characters.
_MAX_TEXT = 1200
_MAX_LINE = 280
_LINES_SHOWN = 5
# By event, the most urgent first: a notice's title, and what several of them are called.
_KINDS = {
    "approval_pending": ("A tool call waits for approval", "calls wait for approval"),
    "session_paused": ("A session is paused", "sessions paused"),
    "budget": ("Budget alert", "budget alerts"),
    "session_stopped": ("A session was stopped", "sessions stopped"),
    "cap_warning": ("A session is near its cap", "sessions near a cap"),
    "usage_flagged": ("A usage figure cannot be right", "usage figures flagged"),
    "run_finished": ("A run has ended", "runs ended"),
}
_OTHER = ("Alert", "other alerts")


class Notice(NamedTuple):
    title: str
    body: str


TEST_NOTICE = Notice("LoopGuard: test", "This is a test. Approvals, stops and caps will come here.")


def compose(alerts: Sequence[dict[str, Any]], page: str) -> Notice:
    """Write one notice for any number of alerts. `page` is the address of the live page."""
    urgency = {event: rank for rank, event in enumerate(_KINDS)}
    alerts = sorted(alerts, key=lambda alert: urgency.get(alert["event"], len(urgency)))
    if len(alerts) == 1:
        title = _KINDS.get(alerts[0]["event"], _OTHER)[0]
        lines = [_defused(alerts[0]["text"], _MAX_TEXT), _link(page, alerts[0])]
        return Notice(f"LoopGuard: {title}", "\n".join(filter(None, lines)))
    counts = Counter(_KINDS.get(alert["event"], _OTHER)[1] for alert in alerts)
    lines = [", ".join(f"{kind}: {count}" for kind, count in counts.items()).capitalize()]
    room = _MAX_LINE * _LINES_SHOWN
    for shown, alert in enumerate(alerts):
        line = f"{_defused(alert['text'], _MAX_LINE)} {_link(page, alert)}".strip()
        room -= len(line)
        if shown == _LINES_SHOWN or room < 0:
            lines.append(f"And {len(alerts) - shown} more. {_link(page, {})}".strip())
            break
        lines.append(line)
    return Notice(f"LoopGuard: {len(alerts)} alerts", "\n".join(lines))


def _defused(text: str, limit: int) -> str:
    """Break what a chat service would take for a mention, a tag or a link with other words."""
    text = clean(text, limit + 1).replace("<", "\u2039").replace("](", "] (")
    text = text.replace("@", "@\u200b")
    return text if len(text) <= limit else text[: limit - 3] + "..."


def _link(page: str, alert: dict[str, Any]) -> str:
    """The address of the alert's session or of the overview, or "" if there is no page."""
    if not page:
        return ""
    session = alert.get("session")
    return f"{page}/#/sessions/{quote(session, safe='')}" if session else f"{page}/"


def label(url: str) -> str:
    """Name a URL by its scheme alone, since the rest is a secret."""
    found = re.match(r"[A-Za-z0-9]{1,20}://", url)
    return f"{found[0]}..." if found else "a notify URL"


def check_urls(urls: Sequence[str]) -> None:
    """Raise `ConfigError` if Apprise cannot use one of them."""
    for number, url in enumerate(urls, 1):
        if not _apprise(url):
            raise ConfigError(
                f"alerts.notify: number {number}, {label(url)}, is not a URL that Apprise can use "
                "here. Write one like ntfy://TOPIC or slack://A/B/C."
            )


def send(url: str, notice: Notice) -> str:
    """Send a notice, blocking until it has gone. Returns what went wrong, or ""."""
    service = _apprise(url)
    if not service:
        return "Apprise cannot use its URL"
    sent = service.notify(title=notice.title, body=notice.body, body_format="text")
    return "" if sent else "the service did not accept it, or could not be reached"


def _apprise(url: str) -> Any:
    """Return an Apprise that is false if the URL is unusable. The import is slow, so it is late."""
    import apprise

    logging.getLogger("apprise").disabled = True  # its messages can quote a URL
    return apprise.Apprise([url], asset=apprise.AppriseAsset(app_id="LoopGuard", async_mode=False))


class Notices:
    """Delivers to every notify URL, each by itself, so that a slow one holds up no other."""

    def __init__(
        self, ledger: Ledger, settings: Callable[[], Settings], admin_url: Callable[[], str]
    ) -> None:
        self._ledger, self._settings, self._admin_url = ledger, settings, admin_url
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._recent: dict[str, deque[float]] = {}  # by URL: when its latest alerts were sent

    async def deliver(self) -> None:
        """Start sending whatever is ready."""
        self._start(closing=False)

    async def close(self) -> None:
        """Send what waits without gathering more. What fails stays for the next start."""
        with contextlib.suppress(DatabaseError, TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                await asyncio.gather(*self._sending.values())
                self._start(closing=True)
                await asyncio.gather(*self._sending.values())

    def _start(self, closing: bool) -> None:
        self._sending = {url: task for url, task in self._sending.items() if not task.done()}
        for url in self._settings().alerts.notify:
            if url not in self._sending and (closing or not self._is_throttled(url)):
                # A task, so that cancelling `deliver` cannot come between a lease and its send.
                self._sending[url] = asyncio.create_task(self._send_ready(url, closing))

    def _is_throttled(self, url: str) -> bool:
        recent, now = self._recent.get(url, deque()), time.monotonic()
        in_burst = len(recent) == _BURST_ALERTS and now - recent[0] < _BURST_SECONDS
        return in_burst and now - recent[-1] < _BURST_SPACING_SECONDS

    async def _send_ready(self, url: str, closing: bool) -> None:
        settings = self._settings()

        def claim(work: UnitOfWork) -> list[OutboxMessage]:
            outbox.distribute(work.connection, channels(settings), work.now)
            messages = outbox.due(work.connection, channel_of(url), work.now)
            if not messages or not (closing or _are_ready(messages, work.now)):
                return []
            outbox.lease(work.connection, messages, work.now)
            return messages

        with contextlib.suppress(DatabaseError):  # the messages stay, and fall due again
            if not (messages := await self._ledger.run(claim)):
                return
            alerts = [msgspec.json.decode(message.payload) for message in messages]
            notice = compose(alerts, settings.public_url or self._admin_url())
            problem = await asyncio.to_thread(send, url, notice)
            if not problem:
                recent = self._recent.setdefault(url, deque(maxlen=_BURST_ALERTS))
                recent.extend([time.monotonic()] * len(messages))
            await record_attempt(self._ledger, messages, f"The notice to {label(url)}", problem)


def _are_ready(messages: list[OutboxMessage], now: float) -> bool:
    waits = [abs(now - message.due_at) for message in messages]
    return min(waits) >= _QUIET_SECONDS or max(waits) >= _MAX_WAIT_SECONDS
