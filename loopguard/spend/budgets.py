"""Budgets: caps over a calendar period, shared by a team, a key or everyone."""

import difflib
import fnmatch
import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo, available_timezones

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

from loopguard.units import Count, Dollars, nanodollars

PeriodName = Literal["hour", "day", "week", "month", "total"]
_PERIOD_WORDS = {"hourly": "hour", "daily": "day", "weekly": "week", "monthly": "month"}
LOCAL_ZONE = "local"
# What hosts put around a model's name, as in us.anthropic.claude-opus-4-1-20250805-v1:0.
_VENDOR = re.compile(r"^(?:.*/)?(?:(?:[a-z]+-)?[a-z]+\.)*(?=[a-z])")
_VERSION_FIRST = re.compile(r"^claude-(\d[\d.-]*)-([a-z]+)")  # claude-4-opus is claude-opus-4
_SNAPSHOT = re.compile(r"(?:[-@](?:\d{8}|\d{4}-\d\d-\d\d|latest))?(?:-v\d+(?=:))?(?::[\w-]*)?$")


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _as_names(value: object) -> object:
    if isinstance(value, str):
        return tuple(value.split(","))
    return () if value is None else tuple(value) if isinstance(value, list) else value


def _period_name(value: object) -> str:
    word = str(value).strip().lower()
    return _PERIOD_WORDS.get(word, word)


@functools.cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones()}


def _zone_name(value: object) -> str:
    wanted = str(value).strip().replace(" ", "_").lower()
    if wanted in ("utc", LOCAL_ZONE):
        return "UTC" if wanted == "utc" else LOCAL_ZONE
    zones = _zones()
    if wanted in zones:
        return zones[wanted]
    near = [name for name in zones if name.endswith("/" + wanted)]
    near = near or difflib.get_close_matches(wanted, zones, 1)
    hint = f"did you mean {zones[near[0]]!r}?" if near else 'write one like "Europe/Berlin"'
    raise ValueError(f"{value!r} is not a time zone: {hint}")


def _printable(text: str) -> str:
    if not text or len(text) > 100 or not text.isprintable():
        raise ValueError("must be 1 to 100 printable characters")
    return text


def bare_name(model: str) -> str:
    """A model's name without its vendor, date or variant."""
    return _SNAPSHOT.sub("", _VENDOR.sub("", model[:200].strip().lower()), 1)


@functools.lru_cache(1024)
def _spellings(model: str) -> frozenset[str]:
    """A model's name as given, without its vendor, and without its date or variant."""
    unprefixed = _VENDOR.sub("", model)
    names = {model, unprefixed, _VERSION_FIRST.sub(r"claude-\2-\1", unprefixed)}
    return frozenset(names | {_SNAPSHOT.sub("", name, 1) for name in names})


def names_model(globs: Iterable[str], model: str) -> bool:
    """Whether one of the globs matches a model, however its host spells it."""
    names = _spellings(model[:200].strip().lower())
    return any(fnmatch.fnmatchcase(name, glob.lower()) for glob in globs for name in names)


Period = Annotated[PeriodName, BeforeValidator(_period_name)]
Name = Annotated[str, AfterValidator(_printable)]
Zone = Annotated[str, BeforeValidator(_zone_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_as_names)]


def zone(name: str) -> tzinfo | None:
    """None stands for the machine's own zone, as `datetime` has it."""
    return None if name == LOCAL_ZONE else UTC if name == "UTC" else ZoneInfo(name)


class BudgetPeriod(NamedTuple):
    """One period of one budget."""

    id: str
    budget: "Budget"
    start: int
    end: int | None


class Budget(BaseModel):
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
        return []

    @functools.cached_property
    def _shares(self) -> dict[str, "PersonalBudget"]:
        return {}

    def covers(self, team: str, key_id: str, key_name: str, model: str) -> bool:
        """A call that names no model is covered, so that leaving it out dodges nothing."""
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
        # A changed cap keeps its tally. A changed scope or calendar starts one from the ledger.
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


def period_bounds(period: PeriodName, timezone: str, now: float) -> tuple[int, int | None]:
    """The period around a moment, on the zone's own calendar. Weeks begin on Monday."""
    if period == "total":
        return 0, None
    local = datetime.fromtimestamp(int(now), zone(timezone))
    if period == "hour":
        # Counted in real seconds, so the hour that a clock change repeats is two periods.
        hour = int(now) - local.minute * 60 - local.second
        return hour, hour + 3600
    start = local.replace(hour=0, minute=0, second=0, fold=0)
    if period == "day":
        end = start + timedelta(days=1)
    elif period == "week":
        start -= timedelta(days=start.weekday())
        end = start + timedelta(weeks=1)
    else:
        start = start.replace(day=1)
        end = (start + timedelta(days=32)).replace(day=1)
    return int(start.timestamp()), int(end.timestamp())
