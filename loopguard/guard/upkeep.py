"""Work between requests: the heartbeat, dead replicas' holds, late approvals, pruning, alerts."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

import msgspec
import platformdirs
from xxhash import xxh3_64_hexdigest

from loopguard.guard import controls
from loopguard.guard.alerts import Alerts
from loopguard.guard.core import Core
from loopguard.spend.budgets import BUDGETS
from loopguard.store import accounting, approvals, pruning, replicas
from loopguard.store.accounting import Settlement
from loopguard.store.book import Book, Wants
from loopguard.store.database import DatabaseError

log = logging.getLogger("loopguard")

_BEAT_SECONDS = 1
_PRUNE_SECONDS = 600
_SHUTDOWN_PATIENCE_SECONDS = 5


class Upkeep:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._census = replicas.Census(core.replica)
        self._alerts = Alerts(core)
        self._tasks: list[asyncio.Task[None]] = []
        # Settlements that the database could not take before we had to exit.
        self._spool = platformdirs.user_state_path("loopguard") / "unsettled"
        self._spool /= xxh3_64_hexdigest(core.database.label.encode(errors="replace"))

    async def start(self) -> None:
        await self._settle_spooled()
        await self._beat()
        chores = (
            (self._beat, _BEAT_SECONDS),
            (self._watch_ledger, _BEAT_SECONDS),
            (self._alerts.deliver, 0.5),
            (self._prune, _PRUNE_SECONDS),
        )
        self._tasks = [asyncio.create_task(_repeat(*chore)) for chore in chores]

    async def close(self) -> None:
        core = self._core
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with contextlib.suppress(DatabaseError, TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_PATIENCE_SECONDS):
                await self._alerts.deliver()
                await core.ledger.run(lambda book: replicas.leave(book.connection, core.replica))
        if unsettled := await core.ledger.close(_SHUTDOWN_PATIENCE_SECONDS):
            self._write_spool(unsettled)
        core.database.close()

    def _write_spool(self, unsettled: list[Settlement]) -> None:
        path = self._spool / self._core.replica
        try:
            self._spool.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.msgpack.encode(unsettled))
        except OSError as error:
            log.error(
                "%d calls could not be entered (%s). Their holds will be charged.",
                len(unsettled),
                error.strerror,
            )
        else:
            log.warning(
                "%d calls wait in %s, and are entered at the next start.", len(unsettled), path
            )

    async def _settle_spooled(self) -> None:
        core = self._core
        for path in sorted(self._spool.glob("*")):
            with contextlib.suppress(OSError, msgspec.MsgspecError):
                spooled = msgspec.msgpack.decode(path.read_bytes(), type=list[Settlement])
                await asyncio.gather(
                    *(core.settle(s, core.spans(s.call.started_at)) for s in spooled)
                )
                if not core.ledger.down:
                    path.unlink()

    async def _watch_ledger(self) -> None:
        self._core.ledger.check_stall()
        if self._core.ledger.down:
            self._census.forget()  # the others could not beat either

    async def _beat(self) -> None:
        core = self._core
        budgets = BUDGETS.dump_json(core.settings.all_budgets).decode()

        def beat(book: Book) -> list[replicas.Replica]:
            for approval in approvals.pending(book.connection):
                if approval.expires_at + 5 < book.now:  # its replica would have denied it by now
                    controls.expire(book, approval.id)
            return replicas.beat(book.connection, core.replica, budgets)

        dead = self._census.dead(await core.ledger.run(beat))
        abandoned = await core.ledger.run(lambda book: replicas.bury(book.connection, dead))
        spans = core.spans(time.time())

        def charge(call_id: str, session_id: str) -> Awaitable[bool]:
            wants = Wants((session_id,), (call_id,))
            return core.ledger.run(
                lambda book: accounting.charge_abandoned(book, call_id, spans), wants
            )

        await asyncio.gather(*(charge(*call) for call in abandoned))

    async def _prune(self) -> None:
        before = time.time() - self._core.settings.retention
        for prune in (pruning.prune_calls, pruning.prune_rest):
            while await asyncio.to_thread(prune, self._core.database, before):
                await asyncio.sleep(0.05)


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        try:
            await chore()
        except DatabaseError:
            pass  # the ledger has said so, and the chore comes round again
        except Exception:
            log.exception("Upkeep failed, and will be tried again")
        await asyncio.sleep(seconds)
