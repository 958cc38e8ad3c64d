"""Work between requests: the heartbeat, dead replicas' holds, late approvals, pruning, alerts."""

import asyncio
import contextlib
import functools
import logging
import math
import time
from collections.abc import Awaitable, Callable

from loopguard.guard import spool
from loopguard.guard.services import Services
from loopguard.sessions import controls
from loopguard.sinks.notify import Notices
from loopguard.sinks.webhook import Webhook
from loopguard.spend.budgets import BUDGETS, BudgetIndex, BudgetPeriod, published
from loopguard.store import (
    accounting,
    approvals,
    backfill,
    keys,
    pruning,
    queries,
    replicas,
    spending,
)
from loopguard.store.database import DatabaseError
from loopguard.store.records import Call, Session
from loopguard.store.unit_of_work import Prefetch, UnitOfWork
from loopguard.wire.notes import Note

log = logging.getLogger("loopguard")

_BEAT_SECONDS = 1
_REFRESH_SECONDS = 0.5
_ORDERS_SECONDS = 10  # several beats, and some difference between clocks
_PRUNE_SECONDS = 600
_SHUTDOWN_PATIENCE_SECONDS = 5
_TIMER_ERROR_SECONDS = 0.02  # a timer that fires this early has still fired


class Maintenance:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._liveness = replicas.Liveness(services.replica)
        self._webhook = Webhook(services.ledger, lambda: services.settings)
        self._notices = Notices(
            services.ledger, lambda: services.settings, lambda: services.admin_url
        )
        self._tasks: list[asyncio.Task[None]] = []
        self._in_force: set[str] = set()  # the ids of the budgets' periods
        self._checked_budgets: BudgetIndex | None = None
        self._next_period_end = math.inf
        self._forgot_at = -math.inf

    async def start(self) -> None:
        services, settings = self._services, self._services.settings
        await services.refresh()
        await spool.settle(services)
        others = [replica for replica in await self._beat() if replica.id != services.replica]
        # What another replica enforces is up to date, and need not be summed again.
        enforced = [budget for other in others for budget in published(other.budgets)]
        if others:
            enforced += services.budgets.all[len(services.settings.all_budgets) :]  # the ledger's
        self._in_force = {budget.period_at(time.time()).id for budget in enforced}
        await self._catch_up()
        chores = (
            (self._beat, _BEAT_SECONDS),
            (services.refresh, _REFRESH_SECONDS),
            (self._catch_up, _REFRESH_SECONDS),
            (self._expire_approvals, _BEAT_SECONDS),
            (self._follow_orders, _BEAT_SECONDS),
            (self._watch_ledger, _BEAT_SECONDS),
            (self._webhook.deliver, 0.5),
            (self._notices.deliver, 0.5),
            (self._prune, min(settings.retention, _PRUNE_SECONDS)),
            (self._forget_idle, _BEAT_SECONDS),
        )
        self._tasks = [asyncio.create_task(_repeat(*chore)) for chore in chores]

    async def close(self) -> None:
        services = self._services
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with contextlib.suppress(DatabaseError, TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_PATIENCE_SECONDS):
                await services.ledger.run(
                    lambda work: replicas.leave(work.connection, services.replica)
                )
                await self._webhook.deliver()
        await self._webhook.close()
        await self._notices.close()
        if unsettled := await services.ledger.close(_SHUTDOWN_PATIENCE_SECONDS):
            spool.write(services, unsettled)
        await asyncio.gather(*(asyncio.to_thread(sink.close) for sink in services.sinks))
        services.price_refresh.configure(False)
        services.database.close()

    async def _watch_ledger(self) -> None:
        self._services.ledger.check_stall()
        if self._services.database.file_is_gone:
            self._services.warn_once(
                f"The ledger {self._services.database.label} has been deleted or replaced. What "
                "is spent from now on is lost at the next start. Restore the file and restart."
            )
        if self._services.ledger.down:
            self._liveness.forget()  # the others could not beat either

    async def _beat(self) -> list[replicas.Replica]:
        services = self._services
        budgets = BUDGETS.dump_json(services.settings.all_budgets).decode()
        seen = await services.ledger.run(
            lambda work: replicas.beat(work.connection, services.replica, budgets)
        )
        dead = self._liveness.dead(seen)
        abandoned = await services.ledger.run(
            lambda work: replicas.remove_dead(work.connection, dead)
        )

        def charge(call: Call) -> Awaitable[bool]:
            def operation(work: UnitOfWork) -> bool:
                session = work.session(call.session_id)
                periods = services.periods_of(session.caller, call.started_at) if session else []
                return accounting.charge_abandoned(work, call.id, periods)

            prefetch = Prefetch((call.session_id,), (call.id,), tuple(call.period_ids))
            return services.ledger.run(operation, prefetch)

        await asyncio.gather(*map(charge, abandoned))
        return seen

    async def _follow_orders(self) -> None:
        """So that a stop, pause or cap from elsewhere still holds if the database goes down."""

        def read(work: UnitOfWork) -> list[tuple[Session, list[Note]]]:
            ids = replicas.sessions_changed_since(work.connection, work.now - _ORDERS_SECONDS)
            # Without locks, which would be taken out of the batch's order.
            sessions = (queries.session(work.connection, session_id) for session_id in ids)
            return [(found, work.notes(found)) for found in sessions if found]

        for session, notes in await self._services.ledger.run(read):
            self._services.remember(session, notes)

    async def _expire_approvals(self) -> None:
        def expire(work: UnitOfWork) -> None:
            for approval in approvals.pending(work.connection):
                if approval.expires_at + 5 < work.now:  # its replica would have denied it by now
                    controls.expire(work, approval.id)

        await self._services.ledger.run(expire)

    async def _catch_up(self) -> None:
        """Count what was spent while a budget was out of the config, once it is in force again."""
        budgets, now = self._services.budgets, time.time()
        if budgets is self._checked_budgets and now < self._next_period_end:
            return
        periods = [budget.period_at(now) for budget in budgets.all]
        if new := [period.budget for period in periods if period.id not in self._in_force]:
            await self._start_counting(BudgetIndex(new), now)
        self._in_force = {period.id for period in periods}
        self._checked_budgets = budgets
        self._next_period_end = min((p.end for p in periods if p.end), default=math.inf)

    async def _start_counting(self, new: BudgetIndex, now: float) -> None:
        services = self._services
        holders = [key.holder for key in await asyncio.to_thread(keys.every, services.database)]
        # A misspelt team would otherwise be a team with no budget.
        for warning in new.for_nobody(holders).values():
            if holders or "*" in warning:
                services.warn_once(warning)
        periods = [budget.period_at(now) for budget in new.expanded(holders)]

        def to_open(work: UnitOfWork) -> dict[str, BudgetPeriod]:
            """Personal budgets are many, so an idle one is left for its first call to open."""
            busy = (period for period, _ in spending.in_flight(work.connection, periods))
            return {p.id: p for p in (*(p for p in periods if not p.budget.key), *busy)}

        for period in (await services.ledger.run(to_open)).values():
            await services.ledger.run(functools.partial(UnitOfWork.adopt_calls, period=period))
        await asyncio.to_thread(backfill.catch_up, services.database, *periods)

    async def _forget_idle(self) -> None:
        seconds = self._services.settings.session_retention
        if seconds is None or time.monotonic() - self._forgot_at < min(seconds, _PRUNE_SECONDS):
            return
        before = time.time() - seconds
        while await self._services.ledger.run(lambda work: pruning.forget_idle(work, before)):
            await asyncio.sleep(0.05)
        self._forgot_at = time.monotonic()

    async def _prune(self) -> None:
        before = time.time() - self._services.settings.retention
        for prune in (pruning.prune_calls, pruning.prune_rest):
            while await asyncio.to_thread(prune, self._services.database, before):
                await asyncio.sleep(0.05)


async def _repeat(chore: Callable[[], Awaitable[object]], seconds: float) -> None:
    while True:
        try:
            await chore()
        except DatabaseError:
            pass  # the ledger has said so, and the chore comes round again
        except Exception:
            log.exception("Maintenance failed, and will be tried again")
        # Chores fall due together, so that they share a wake-up and a transaction.
        now = asyncio.get_running_loop().time()
        next_multiple = ((now + _TIMER_ERROR_SECONDS) // seconds + 1) * seconds
        await asyncio.sleep(next_multiple - now)
