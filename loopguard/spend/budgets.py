"""Budgets: caps over a calendar period, shared by a team, a key or everyone."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from xxhash import xxh3_64_hexdigest

from loopguard.spend.model_names import names_model
from loopguard.spend.periods import Period, Zone, period_bounds
from loopguard.text import clean
from loopguard.units import Count, Dollars, nanodollars


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _as_names(value: object) -> object:
    if isinstance(value, str):
        return tuple(value.split(","))
    if isinstance(value, list):
        return tuple(value)
    return () if value is None else value


def _printable(text: str) -> str:
    if not text or clean(text, 100) != text:
        raise ValueError("must be 1 to 100 printable characters")
    return text


Name = Annotated[str, AfterValidator(_printable)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_as_names)]


class BudgetPeriod(NamedTuple):
    """One period of one budget."""

    id: str
    budget: "Budget"
    start: int
    end: int | None


class Budget(BaseModel):
    """A `[[budgets]]` table of the config, or a budget made through the admin API."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    name: Name
    team: Name | None = None
    key: Name | None = None  # a key's name or id
    # One such budget for each key. Keys with one name share it.
    per: Annotated[Literal["key"] | None, BeforeValidator(_lower)] = None
    models: Names = ()  # globs
    max_usd: Dollars | None = None
    max_tokens: Count | None = None
    period: Period = "month"
    timezone: Zone = "UTC"

    @model_validator(mode="after")
    def _has_a_cap(self) -> Self:
        if self.max_usd is None and self.max_tokens is None:
            raise ValueError("a budget needs max_usd or max_tokens")
        return self

    @functools.cached_property
    def usd_cap(self) -> int | None:
        return None if self.max_usd is None else nanodollars(self.max_usd)

    @functools.cached_property
    def _periods(self) -> list[BudgetPeriod]:
        """The last period asked for, in a list since the model is frozen."""
        return []

    @functools.cached_property
    def _shares(self) -> dict[str, "PersonalBudget"]:
        return {}

    def covers(self, team: str, key_id: str, key_name: str, model: str) -> bool:
        """Whether a call counts against this budget. Naming no model does not avoid it."""
        if self.team is not None and self.team.casefold() != team.casefold():
            return False
        if self.key is not None and self.key.casefold() not in (key_id, key_name.casefold()):
            return False
        return not self.models or not model or names_model(self.models, model)

    def for_person(self, person: str) -> "PersonalBudget":
        """One person's share of a budget with `per = "key"`. `person` is a key's name or id."""
        person = person.casefold()
        if person not in self._shares:
            fields = {name: getattr(self, name) for name in Budget.model_fields}
            fields |= {"name": f"{self.name}/{person}", "key": person}
            self._shares[person] = PersonalBudget.model_construct(**fields, of=self.name)
        return self._shares[person]

    def period_at(self, now: float) -> BudgetPeriod:
        for known in self._periods:
            if known.start <= now and (known.end is None or now < known.end):
                return known
        start, end = period_bounds(self.period, self.timezone, now)
        # The id leaves out the cap, so a changed cap keeps what was spent. After a change of
        # scope or calendar there is a new id, whose spend is added up from the ledger.
        scope = repr(((self.team or "").casefold(), self.key, sorted(self.models), start, end))
        scope += self.per or ""
        period = BudgetPeriod(f"{self.name}/{xxh3_64_hexdigest(scope.encode())}", self, start, end)
        self._periods[:] = [period]
        return period


class PersonalBudget(Budget):
    of: str  # the name of the budget that gives each person one of these


class BudgetIndex:
    """Budgets by team and key, so that finding a caller's takes no longer among thousands."""

    def __init__(self, budgets: Iterable[Budget]) -> None:
        self.all = tuple(budgets)
        self._places: dict[tuple[str | None, str | None], list[int]] = defaultdict(list)
        for place, budget in enumerate(self.all):
            owner = (budget.team and budget.team.casefold(), budget.key and budget.key.casefold())
            self._places[owner].append(place)
        self._by_caller: dict[tuple[str, str, str], list[Budget]] = {}

    def matching(self, team: str, key_id: str, key_name: str) -> list[Budget]:
        """The budgets whose team and key fit a caller, whatever their models."""
        teams, keys = (None, team.casefold()), {None, key_id, key_name.casefold()}
        places = (p for t in teams for k in keys for p in self._places.get((t, k), ()))
        return [self.all[place] for place in sorted(places)]

    def of(self, team: str, key_id: str, key_name: str) -> list[Budget]:
        """Like `matching`, with the caller's own share in place of each budget `per` key."""
        caller = (team, key_id, key_name)
        if caller not in self._by_caller:
            self._by_caller[caller] = [
                budget.for_person(key_name or key_id) if budget.per else budget
                for budget in self.matching(*caller)
                if key_id or not budget.per
            ]
        return self._by_caller[caller]

    def expanded(self, callers: Iterable[tuple[str, str, str]]) -> list[Budget]:
        """Every budget that has a tally: those `per` key become one for each of these callers."""
        shares = {b.name: b for caller in callers for b in self.of(*caller) if b.per}
        return [*(budget for budget in self.all if not budget.per), *shares.values()]

    def for_nobody(self, callers: Iterable[tuple[str, str, str]]) -> dict[str, str]:
        """A warning for each budget that names a team or key which none of these callers has."""
        used = {budget.name for caller in callers for budget in self.matching(*caller)}
        unused = (b for b in self.all if (b.team or b.key) and b.name not in used)
        return {budget.name: _for_nobody(budget) for budget in unused}


def _for_nobody(budget: Budget) -> str:
    advice = "See: loopguard keys list"
    if "*" in f"{budget.team}{budget.key}":
        advice = 'A * is no wildcard in team or key. For a budget each, write per = "key".'
    return f"The budget {budget.name} covers no key yet. {advice}"


BUDGETS = TypeAdapter(tuple[Budget, ...])


def published(text: str) -> tuple[Budget, ...]:
    """Another replica's budgets, or none if it is of a version that we cannot read."""
    try:
        return BUDGETS.validate_json(text)
    except ValidationError:
        return ()
