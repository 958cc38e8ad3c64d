"""What every request shares: the settings in force, the ledger and what is kept in memory."""

import asyncio
import logging
from collections.abc import Iterable

from cachetools import LRUCache, TTLCache

from loopguard import sinks
from loopguard.config import Settings, upstreams
from loopguard.events import CallCharged, Event, Sink
from loopguard.guard.auth import Keyring
from loopguard.guard.outages import Outages
from loopguard.guard.wait_queue import WaitQueues
from loopguard.policy.call import Edit
from loopguard.sessions.resolver import SessionResolver
from loopguard.sessions.turn_cache import TurnCache
from loopguard.spend.budgets import BudgetPeriod
from loopguard.spend.limits import Limits
from loopguard.spend.prices import PriceCatalog, SeenModels
from loopguard.spend.refresh import PriceRefresh
from loopguard.store import accounting
from loopguard.store import settings as stored_settings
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
_MAX_REFUSING_MODELS = 1_000
# An edit may have been refused for its place in one request, so it is tried again after this.
_REFUSED_EDIT_SECONDS = 900


class Services:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.database = database
        self.replica = new_id()
        self.sinks = sinks.from_settings(settings)
        self.admin_url = ""  # once a server has an admin port
        self.draining = False
        self.ledger = Ledger(database, self._committed)
        self.parser = RequestParser()
        self.keyring = Keyring(self.ledger, self.refresh)
        self.queues = WaitQueues()
        self.outages = Outages()
        # By upstream URL and model.
        self.refused_edits: TTLCache[tuple[str, str], frozenset[Edit]] = TTLCache(
            _MAX_REFUSING_MODELS, _REFUSED_EDIT_SECONDS
        )
        self.price_refresh = PriceRefresh()
        self.resolver = SessionResolver(self.ledger, TurnCache(self.ledger, settings.loops))
        self._last_seen: LRUCache[tuple[str, str], tuple[Session, list[Note]]] = LRUCache(
            _MAX_SESSIONS_KEPT
        )
        self._warned: set[str] = set()
        self._seen_models = SeenModels()
        self._stored = stored_settings.StoredSettings()
        self._refreshing, self._refreshes = asyncio.Lock(), 0
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        """Calls in flight finish under the settings that they began with."""
        self.upstreams = upstreams.resolve(settings)
        self.prices = PriceCatalog(settings.prices, settings.price_date, self._seen_models)
        self.settings = settings
        self.price_refresh.configure(settings.price_refresh)
        self.ledger.announces = bool(settings.alerts.webhook or settings.alerts.notify)
        for sink in self.sinks:
            sink.configure(settings)
        self.wants_content = any(sink.wants_content for sink in self.sinks)
        if settings.loops != self.resolver.turns.rules:
            self.resolver.turns = TurnCache(self.ledger, settings.loops)
        self.keys_for_all = settings.require_key or not (settings.local or settings.allow_anonymous)
        self._merge_stored()

    async def refresh(self) -> None:
        """Take up the budgets and limits in the ledger, if they have changed."""

        def read(work: UnitOfWork) -> stored_settings.StoredSettings | None:
            changed = stored_settings.version(work.connection) != self._stored.version
            return stored_settings.load(work.connection) if changed else None

        ended_before = self._refreshes
        async with self._refreshing:  # so that an older reading never replaces a newer
            if self._refreshes > ended_before + 1:
                return  # one that began after this was asked for has ended
            if (stored := await self.ledger.run(read)) is not None:
                self._stored = stored
                self._merge_stored()
            self._refreshes += 1

    def _merge_stored(self) -> None:
        settings, stored = self.settings, self._stored
        self.budgets = stored.budget_index(settings)
        self.has_model_budgets = any(budget.models for budget in self.budgets.all)
        self._team_limits = stored.team_limits(settings)
        # Keyless calls would belong to no team, and so slip past its budgets.
        by_team = any(budget.team or budget.key or budget.per for budget in settings.budgets)
        self.keys_for_spending = by_team or bool(settings.teams) or stored.need_keys

    def limits_of(self, caller: Caller) -> tuple[Limits, ...]:
        key = self.keyring.key_of(caller)
        if key is None:
            return ()
        own = (key.limits,) if key.models or key.rpm or key.max_parallel else ()
        team = self._team_limits.get(caller.team.casefold())
        return (*own, team) if team else own

    def shared_periods(self, now: float) -> list[BudgetPeriod]:
        """The periods of all budgets but the personal ones, of which there can be thousands."""
        shared = (b for b in self.budgets.all if b.name not in self._stored.key_budgets)
        return [budget.period_at(now) for budget in shared if not budget.per]

    def periods_of(self, caller: Caller, now: float) -> list[BudgetPeriod]:
        """The periods of a caller's budgets, for whichever models."""
        return [b.period_at(now) for b in self.budgets.of(caller.team, caller.key_id, caller.name)]

    def periods_covering(
        self, caller: Caller, provider: str, models: Iterable[str], now: float
    ) -> list[BudgetPeriod]:
        """The periods of a caller's budgets that cover any of these models."""
        periods = self.periods_of(caller, now)
        if not self.has_model_budgets:
            return periods
        names = [name for model in models for name in (model, *self.prices.behind(provider, model))]
        holder = (caller.team, caller.key_id, caller.name)
        return [p for p in periods if any(p.budget.covers(*holder, name) for name in names)]

    async def settle(self, settlement: Settlement, periods: list[BudgetPeriod]) -> None:
        await self.ledger.run_until_committed(
            lambda work: accounting.settle(work, settlement, periods),
            settlement.prefetch,
            settlement,
        )

    def remember(self, session: Session, notes: list[Note]) -> None:
        """Keep what is needed to go on serving an uncapped session while the database is down."""
        self._last_seen[session.name, session.caller.key_id] = (session, notes)

    def last_seen(self, name: str, key_id: str) -> tuple[Session, list[Note]] | None:
        return self._last_seen.get((name, key_id))

    def warn_once(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(text)
            log.warning("%s", text)

    def add_sink(self, sink: Sink) -> None:
        sink.configure(self.settings)
        self.sinks.append(sink)
        self.wants_content |= sink.wants_content

    def emit(self, event: Event) -> None:
        for sink in self.sinks:
            try:
                sink.emit(event)
            except Exception:  # no sink's fault reaches a call, or another sink
                log.exception("%s failed on an event", type(sink).__name__)

    def _committed(self, work: UnitOfWork) -> None:
        for event in work.events:
            if isinstance(event, CallCharged):
                self.queues.settled(event.call_id)
            self.emit(event)
