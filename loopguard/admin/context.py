"""What a route's handler is given, and the parameters that several routes share."""

import time
from dataclasses import dataclass
from datetime import tzinfo

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from loopguard.admin.errors import bad_input
from loopguard.admin.reading import SlowQueryCache
from loopguard.config import Settings
from loopguard.spend.budgets import BudgetPeriod, Zone, zone
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.units import parse_moment


@dataclass(frozen=True)
class Deployment:
    """What the handlers know of the server, or of the command that stands in for one."""

    settings: Settings
    cache: SlowQueryCache
    agent_url: str = ""
    keys_required: bool = False


@dataclass(frozen=True)
class Context:
    """For a handler that only reads."""

    deployment: Deployment
    connection: sa.Connection

    @property
    def settings(self) -> Settings:
        return self.deployment.settings

    def budget_periods(self) -> list[BudgetPeriod]:
        now = time.time()
        return [budget.span(now) for budget in self.settings.all_budgets]


@dataclass(frozen=True)
class WriteContext(Context):
    """For a handler that runs in a ledger transaction, which may be run more than once."""

    work: UnitOfWork
    actor: str  # who makes the change, for the record


class NoParams(BaseModel):
    """For a route that ignores its query or body."""


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class TimeRange(BaseModel):
    since: str = ""
    until: str = ""
    timezone: Zone | None = None

    def zone(self, settings: Settings) -> tzinfo | None:
        return zone(self.timezone or settings.timezone)

    def bounds(self, settings: Settings) -> tuple[float, float | None]:
        """The start and the end in Unix seconds. Raises `ApiError` if either is not a time."""
        return self._moment("since", settings) or 0, self._moment("until", settings)

    def _moment(self, name: str, settings: Settings) -> float | None:
        text = getattr(self, name)
        try:
            return parse_moment(text, time.time(), zone=self.zone(settings)) if text else None
        except ValueError as error:
            raise bad_input({name: str(error)}) from None
