"""Budgets and teams' limits that are kept in the ledger, beside those in the config file."""

import functools
import secrets
from typing import Literal, NamedTuple

import sqlalchemy as sa
from pydantic import BaseModel

from loopguard.config import Settings
from loopguard.spend.budgets import Budget, BudgetIndex
from loopguard.spend.limits import Limits, LimitSettings
from loopguard.store import tables

Kind = Literal["budget", "team"]
Version = tuple[int, int]
_COLUMN = tables.settings.c
_VERSION = sa.select(sa.func.count(), sa.func.sum(_COLUMN.revision))  # run twice a second


class StoredSettings(NamedTuple):
    version: Version = (0, 0)
    budgets: tuple[Budget, ...] = ()
    key_budgets: frozenset[str] = frozenset()  # the names of those that were made with a key
    teams: tuple[Limits, ...] = ()

    def budget_index(self, settings: Settings) -> BudgetIndex:
        """The file's budgets and these. Where names are equal, the file's wins."""
        taken = {budget.name.casefold() for budget in settings.all_budgets}
        others = (budget for budget in self.budgets if budget.name.casefold() not in taken)
        return BudgetIndex((*settings.all_budgets, *others))

    def team_limits(self, settings: Settings) -> dict[str, Limits]:
        """By the team's case-folded name. The file's win here too."""
        in_file = (team.for_team(name) for name, team in settings.teams.items() if team.has_limits)
        return {limits.owner.casefold(): limits for limits in (*self.teams, *in_file)}

    @property
    def need_keys(self) -> bool:
        """Whether a call could get round them by having no key. A key's own binds only that key."""
        shared = (budget for budget in self.budgets if budget.name not in self.key_budgets)
        return bool(self.teams) or any(b.team or b.key or b.per for b in shared)


def version(connection: sa.Connection) -> Version:
    """A value that changes with every write, and is quick to read."""
    count, total = connection.execute(_VERSION).one()
    return count, int(total or 0)


def load(connection: sa.Connection) -> StoredSettings:
    rows = connection.execute(sa.select(tables.settings).order_by(_COLUMN.name)).all()
    budgets = [(_budget(row.body), row.key_id) for row in rows if row.kind == "budget"]
    teams = (row for row in rows if row.kind == "team")
    return StoredSettings(
        (len(rows), sum(row.revision for row in rows)),
        tuple(budget for budget, _ in budgets),
        frozenset(budget.name for budget, key_id in budgets if key_id),
        tuple(LimitSettings.model_validate_json(row.body).for_team(row.name) for row in teams),
    )


@functools.lru_cache(20_000)
def _budget(body: str) -> Budget:
    return Budget.model_validate_json(body)


def put(
    connection: sa.Connection, kind: Kind, name: str, value: BaseModel, key_id: str = ""
) -> None:
    """Add or replace a setting. `key_id` marks a budget as that key's own."""
    delete(connection, kind, name)
    row = {"kind": kind, "name": name.casefold(), "body": value.model_dump_json(), "key_id": key_id}
    connection.execute(tables.settings.insert(), row | {"revision": secrets.randbits(40)})


def delete(connection: sa.Connection, kind: Kind, name: str) -> None:
    this = (_COLUMN.kind == kind, _COLUMN.name == name.casefold())
    connection.execute(tables.settings.delete().where(*this))


def delete_for_key(connection: sa.Connection, key_id: str) -> None:
    connection.execute(tables.settings.delete().where(_COLUMN.key_id == key_id))
