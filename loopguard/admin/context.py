"""What a route's handler is given, and the parameters that several routes share."""

import functools
import time
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Annotated

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, ConfigDict

from loopguard.admin.errors import ApiError, bad_input
from loopguard.admin.reading import SlowQueryCache
from loopguard.config import Settings
from loopguard.errors import NotFound
from loopguard.spend.budgets import Budget, BudgetIndex
from loopguard.spend.periods import Zone, zone
from loopguard.store import keys, users
from loopguard.store import settings as stored_settings
from loopguard.store.records import Key, User
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.text import clean
from loopguard.units import parse_moment

_MAX_LABEL = 100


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
    connection: sa.Connection  # in a GET it shows only the user's team, if they have one
    user: User

    @property
    def settings(self) -> Settings:
        return self.deployment.settings

    @functools.cached_property
    def stored(self) -> stored_settings.StoredSettings:
        return stored_settings.load(self.connection)

    @functools.cached_property
    def keys(self) -> list[Key]:
        return keys.stored(self.connection)

    @functools.cached_property
    def all_budgets(self) -> BudgetIndex:
        """The budgets of the file and the ledger. Spend counts toward these, whoever asks."""
        return self.stored.budget_index(self.settings)

    @functools.cached_property
    def budgets(self) -> BudgetIndex:
        """Those that the user may see."""
        return BudgetIndex(budget for budget in self.all_budgets.all if self.may_see(budget.team))

    def may_see(self, team: str | None) -> bool:
        return not self.user.team or self.user.team.casefold() == (team or "").casefold()

    def may_loosen(self, budget: Budget) -> bool:
        """Whether the user's team, if they have one, lets them give a budget more room.

        A shared budget in the config file is the server's ceiling on a team, so the team's own
        admins cannot lift it. They can give one person more, under that ceiling.
        """
        if not self.user.team or budget.per:
            return True
        return all(each.name != budget.name for each in self.settings.all_budgets)


@dataclass(frozen=True)
class WriteContext(Context):
    """For a handler that runs in a ledger transaction, which may be run more than once."""

    work: UnitOfWork
    changed_teams: list[str] = field(default_factory=list)

    @property
    def actor(self) -> str:
        return self.user.name

    def changes(self, team: str | None, missing: str = "") -> None:
        """Declare which team's data the handler changes, and check that the user may.

        If not, raises `NotFound(missing)`, or without that text a 403. When a handler declares
        no team at all, a team's user gets 403 too.
        """
        if not self.may_see(team):
            raise NotFound(missing) if missing else self.outside_team()
        self.changed_teams.append(team or "")

    def outside_team(self) -> ApiError:
        return ApiError(403, f"You can change only what belongs to the team {self.user.team}.")

    def loosens(self, budget: Budget) -> None:
        """Declare that a budget gets more room. Raises a 403 if the user may not give it that."""
        if not self.may_loosen(budget):
            raise ApiError(
                403,
                "This would give more room to a budget in the server's config file. "
                "Ask an admin who is not held to a team.",
            )

    def team_named(self, given: str | None) -> str:
        """Declare a change to this team, or else to the user's, and return its usual spelling.

        Reports would otherwise split "Red" from "red".
        """
        team = given or self.user.team
        self.changes(team)
        spellings = (
            *(key.team for key in self.keys),
            *self.settings.teams,
            *(budget.team or "" for budget in self.budgets.all),
            *(user.team for user in users.stored(self.connection)),
        )
        return next((each for each in spellings if each.casefold() == team.casefold()), team)


def _label(text: str) -> str:
    text = text.strip()
    if clean(text, _MAX_LABEL) != text:
        raise ValueError(f"must be 1 to {_MAX_LABEL} printable characters")
    return text


Label = Annotated[str, AfterValidator(_label)]


class Params(BaseModel):
    """A route's query or body. Its validator is built on first use, to keep start-up quick."""

    model_config = ConfigDict(defer_build=True)


class NoParams(Params):
    """For a route that ignores its query or body."""


class RequestBody(Params):
    model_config = ConfigDict(extra="forbid")


class TimeRange(Params):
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
