"""Makes a connection show only one team's rows, whatever is selected through it.

Each SELECT gets a WITH clause whose parts have the names of tables and hide them. So a query
needs no condition of its own, and a new one cannot forget it.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from loopguard.store import tables
from loopguard.store.database import Database

_WITH_TEAM = (tables.sessions, tables.calls, tables.totals, tables.keys, tables.users, tables.audit)
_WITH_SESSION = (tables.events, tables.approvals, tables.notes)


@contextlib.contextmanager
def read(database: Database, team: str) -> Iterator[sa.Connection]:
    """Like `Database.read`. With an empty team, every row shows."""
    with database.read() as connection:
        if team:
            parts = _filtered_tables(team, None if database.shared else "main")

            def add_parts(_: sa.Connection, statement: Any, many: Any, one: Any, __: Any) -> Any:
                return statement.add_cte(*parts), many, one

            sa.event.listen(connection, "before_execute", add_parts, retval=True)
        yield connection


def _filtered_tables(team: str, schema: str | None) -> list[sa.CTE]:
    """A part of the WITH clause for each table.

    To read the table that it hides, a part needs the `schema` in SQLite. In Postgres it does not.
    """

    def part(table: sa.Table, condition: sa.ColumnElement[bool]) -> sa.CTE:
        rows: Any = sa.select(sa.text("*")).select_from(sa.table(table.name, schema=schema))
        inlined: sa.CTE = rows.where(condition).cte(table.name).prefix_with("NOT MATERIALIZED")
        return inlined

    ours = sa.func.lower(sa.column("team")) == sa.func.lower(sa.bindparam("viewers_team", team))
    owners = sa.table("sessions", sa.column("id")).alias("owner")
    in_our_session = sa.exists().select_from(owners).where(owners.c.id == sa.column("session_id"))
    return [
        *(part(table, ours) for table in _WITH_TEAM),
        *(part(table, in_our_session) for table in _WITH_SESSION),
    ]
