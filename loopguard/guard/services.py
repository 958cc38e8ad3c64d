"""What every request shares: the settings in force, the ledger and what is kept in memory."""

import logging
from collections import OrderedDict

from loopguard.config import Settings, upstreams
from loopguard.guard.auth import Keyring
from loopguard.guard.observers import Observer, Timing
from loopguard.guard.wait_queue import Lines
from loopguard.sessions.resolver import SessionResolver
from loopguard.sessions.turn_cache import TurnCache
from loopguard.spend.budgets import Budget, BudgetPeriod
from loopguard.spend.prices import Deployments, PriceCatalog
from loopguard.store import accounting
from loopguard.store.accounting import Settlement
from loopguard.store.database import Database
from loopguard.store.ledger import Ledger
from loopguard.store.records import Caller, Session, new_id
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.wire.notes import Note
from loopguard.wire.parser import RequestParser

log = logging.getLogger("loopguard")
_MAX_SESSIONS_KEPT = 2_000
_MAX_WARNINGS = 1_000


class Services:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.database = database
        self.replica = new_id()
        self.observers: list[Observer] = []
        self.draining = False
        self.ledger = Ledger(database, self._committed)
        self.reader = RequestParser()
        self.keyring = Keyring(self.ledger)
        self.lines = Lines()
        self.linker = SessionResolver(self.ledger, TurnCache(self.ledger, settings.loops))
        self._last_seen: OrderedDict[tuple[str, str], tuple[Session, list[Note]]] = OrderedDict()
        self._warned: set[str] = set()
        self._deployments = Deployments()
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Calls in flight finish under the settings that they began with."""
        self.upstreams = upstreams.resolve(settings)
        self.prices = PriceCatalog(settings.prices, settings.price_date, self._deployments)
        self.settings = settings
        self.ledger.announces = settings.alerts.webhook is not None
        if settings.loops != self.linker.turns.rules:
            self.linker.turns = TurnCache(self.ledger, settings.loops)
        # Keyless calls would belong to no team, and so slip past its budgets.
        by_team = any(budget.team or budget.key for budget in settings.budgets)
        self.keys_for_spending = by_team or bool(settings.teams)
        self.keys_for_all = settings.require_key or not (settings.local or settings.allow_anonymous)

    def spans(self, now: float) -> list[BudgetPeriod]:
        return [budget.span(now) for budget in self.settings.all_budgets]

    def periods_covering(
        self, caller: Caller, provider: str, model: str, now: float
    ) -> list[BudgetPeriod]:
        def covers(budget: Budget) -> bool:
            names = [model, *self.prices.behind(provider, model)] if budget.models else [model]
            return any(budget.covers(caller.team, caller.key_id, caller.name, n) for n in names)

        return [budget.span(now) for budget in self.settings.all_budgets if covers(budget)]

    async def settle(self, settlement: Settlement, spans: list[BudgetPeriod]) -> None:
        await self.ledger.run_until_committed(
            lambda work: accounting.settle(work, settlement, spans), settlement.prefetch, settlement
        )

    def keep(self, session: Session, notes: list[Note]) -> None:
        """Keep what is needed to go on serving an uncapped session while the database is down."""
        key = (session.name, session.caller.key_id)
        self._last_seen[key] = (session, notes)
        self._last_seen.move_to_end(key)
        if len(self._last_seen) > _MAX_SESSIONS_KEPT:
            self._last_seen.popitem(last=False)

    def last_seen(self, name: str, key_id: str) -> tuple[Session, list[Note]] | None:
        return self._last_seen.get((name, key_id))

    def warn_once(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(text)
            log.warning("%s", text)

    def timed(self, timing: Timing) -> None:
        for observer in self.observers:
            observer.timed(timing)

    def _committed(self, work: UnitOfWork) -> None:
        if work.charges:
            self.lines.settled()
        for observer in self.observers:
            for event in work.events:
                observer.event(event)
            for charge in work.charges:
                observer.charged(charge)
