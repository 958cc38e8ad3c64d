"""Work between requests: the heartbeat, dead replicas' holds, late approvals, pruning, alerts."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Awaitable, Callable

import msgspec
import platformdirs
from xxhash import xxh3_64_hexdigest

from loopguard.guard import controls
from loopguard.guard.alerts import Alerts
from loopguard.guard.core import Core
from loopguard.spend.budgets import BUDGETS, Budget, published
from loopguard.store import accounting, approvals, history, keys, pruning, replicas
from loopguard.store.accounting import Settlement
from loopguard.store.book import Book, Wants
from loopguard.store.database import DatabaseError
from loopguard.store.records import Call, Session
from loopguard.wire.notes import Note

log = logging.getLogger("loopguard")

_BEAT_SECONDS = 1
_ORDERS_SECONDS = 10  # several beats, and some difference between clocks
_PRUNE_SECONDS = 600
_SHUTDOWN_PATIENCE_SECONDS = 5


class Upkeep:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._census = replicas.Census(core.replica)
        self._alerts = Alerts(core)
        self._tasks: list[asyncio.Task[None]] = []
        self._in_force: set[str] = set()
        # Settlements that the database could not take before we had to exit.
        self._spool = platformdirs.user_state_path("loopguard") / "unsettled"
        self._spool /= xxh3_64_hexdigest(core.database.label.encode(errors="replace"))

    async def start(self) -> None:
        await self._settle_spooled()
        others = [replica for replica in await self._beat() if replica.id != self._core.replica]
        # What another replica enforces is up to date, and need not be summed again.
        enforced = (budget for other in others for budget in published(other.budgets))
        self._in_force = {budget.span(time.time()).id for budget in enforced}
        await self._catch_up()
        chores = (
            (self._beat, _BEAT_SECONDS),
            (self._catch_up, 0.25),
            (self._expire_approvals, _BEAT_SECONDS),
            (self._hear_orders, _BEAT_SECONDS),
            (self._watch_ledger, _BEAT_SECONDS),
            (self._alerts.deliver, 0.5),
            (self._prune, min(self._core.settings.retention, _PRUNE_SECONDS)),
        )
        self._tasks = [asyncio.create_task(_repeat(*chore)) for chore in chores]

    async def close(self) -> None:
        core = self._core
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with contextlib.suppress(DatabaseError, TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_PATIENCE_SECONDS):
                await core.ledger.run(lambda book: replicas.leave(book.connection, core.replica))
                await self._alerts.deliver()
        await self._alerts.close()
        if unsettled := await core.ledger.close(_SHUTDOWN_PATIENCE_SECONDS):
            self._write_spool(unsettled)
        core.database.close()

    def _write_spool(self, unsettled: list[Settlement]) -> None:
        path = self._spool / f"{self._core.replica}.calls"
        try:
            self._spool.mkdir(0o700, parents=True, exist_ok=True)
            draft = path.with_suffix(".draft")  # a replica that is starting must not read half
            draft.write_bytes(msgspec.msgpack.encode(unsettled))
            draft.replace(path)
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
        for path in sorted(self._spool.glob("*.calls")):
            try:
                spooled = msgspec.msgpack.decode(path.read_bytes(), type=list[Settlement])
                await asyncio.gather(
                    *(core.settle(s, core.spans(s.call.started_at)) for s in spooled)
                )
                if not core.ledger.down:
                    path.unlink()
            except FileNotFoundError:
                pass  # another replica has entered them
            except (OSError, msgspec.MsgspecError) as error:
                log.error("The calls in %s could not be entered: %s", path, error)

    async def _watch_ledger(self) -> None:
        self._core.ledger.check_stall()
        if self._core.ledger.down:
            self._census.forget()  # the others could not beat either

    async def _beat(self) -> list[replicas.Replica]:
        core = self._core
        budgets = BUDGETS.dump_json(core.settings.all_budgets).decode()
        seen = await core.ledger.run(
            lambda book: replicas.beat(book.connection, core.replica, budgets)
        )
        dead = self._census.dead(seen)
        abandoned = await core.ledger.run(lambda book: replicas.bury(book.connection, dead))
        spans = core.spans(time.time())

        def charge(call: Call) -> Awaitable[bool]:
            wants = Wants((call.session_id,), (call.id,), tuple(call.period_ids))
            return core.ledger.run(
                lambda book: accounting.charge_abandoned(book, call.id, spans), wants
            )

        await asyncio.gather(*map(charge, abandoned))
        return seen

    async def _hear_orders(self) -> None:
        """So that a stop, pause or cap from elsewhere still holds if the database goes down."""

        def read(book: Book) -> list[tuple[Session, list[Note]]]:
            ids = history.ordered_since(book.connection, book.now - _ORDERS_SECONDS)
            # Without locks, which would be taken out of the batch's order.
            sessions = (history.session(book.connection, session_id) for session_id in ids)
            return [(found, book.notes(found)) for found in sessions if found]

        for session, notes in await self._core.ledger.run(read):
            self._core.keep(session, notes)

    async def _expire_approvals(self) -> None:
        def expire(book: Book) -> None:
            for approval in approvals.pending(book.connection):
                if approval.expires_at + 5 < book.now:  # its replica would have denied it by now
                    controls.expire(book, approval.id)

        await self._core.ledger.run(expire)

    async def _catch_up(self) -> None:
        """Count what was spent while a budget was out of the config, once it is in force again."""
        core = self._core
        spans = core.spans(time.time())
        for span in spans:
            if span.id not in self._in_force:
                await self._warn_if_for_nobody(span.budget)
                await core.ledger.run(functools.partial(Book.adopt_calls, span=span))
                await asyncio.to_thread(accounting.catch_up, core.database, span)
        self._in_force = {span.id for span in spans}

    async def _warn_if_for_nobody(self, budget: Budget) -> None:
        """A misspelt team would otherwise be a team with no budget."""
        if budget.team or budget.key:
            known = await asyncio.to_thread(keys.every, self._core.database)
            if known and not any(budget.covers(k.team, k.id, k.name, "") for k in known):
                self._core.warn_once(
                    f"The budget {budget.name} covers no key yet. See: loopguard keys list"
                )

    async def _prune(self) -> None:
        before = time.time() - self._core.settings.retention
        for prune in (pruning.prune_calls, pruning.prune_rest):
            while await asyncio.to_thread(prune, self._core.database, before):
                await asyncio.sleep(0.05)


async def _repeat(chore: Callable[[], Awaitable[object]], seconds: float) -> None:
    while True:
        try:
            await chore()
        except DatabaseError:
            pass  # the ledger has said so, and the chore comes round again
        except Exception:
            log.exception("Upkeep failed, and will be tried again")
        await asyncio.sleep(seconds)
