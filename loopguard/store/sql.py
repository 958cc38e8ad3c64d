"""The ledger's own connection. SQLAlchemy compiles its statements once; the driver runs them.

Building and binding a statement through SQLAlchemy costs more than SQLite takes to run it.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from loopguard.store.database import Database
from loopguard.store.tables import links

Row = tuple[Any, ...]


class Lookup:
    """A query for the rows that have given values in `key`: all their columns, or only these."""

    def __init__(self, key: sa.Column[Any], *columns: sa.Column[Any], locks: bool = True) -> None:
        self.key, self.locks = key, locks
        self.select = sa.select(*columns or key.table.c)


def _on_conflict_update(statement: Any, table: sa.Table) -> Any:
    changing = (c.name for c in table.c if not c.primary_key and not c.info.get("fixed"))
    updates = {name: statement.excluded[name] for name in changing}
    return statement.on_conflict_do_update(index_elements=table.primary_key, set_=updates)


class Sql(ABC):
    def __init__(self, database: Database) -> None:
        self.connection = database.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        self._cursor: Any = self.connection.connection.cursor()
        self._texts: dict[object, str] = {}

    @staticmethod
    def open(database: Database) -> "Sql":
        return _Postgres(database) if database.shared else _Sqlite(database)

    @abstractmethod
    def begin(self) -> None: ...

    def commit(self) -> None:
        self._cursor.execute("COMMIT")

    def rollback(self) -> None:
        self._cursor.execute("ROLLBACK")

    def abandon(self) -> None:
        """Roll back, if a failure has left a transaction open."""
        with contextlib.suppress(Exception):
            self.rollback()

    @abstractmethod
    def wait_for_locks(self, waits: bool) -> None: ...

    @abstractmethod
    def checkpoint(self) -> None: ...

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self.connection.invalidate()
            self.connection.close()

    @abstractmethod
    def fetch(self, lookup: Lookup, values: Collection[Any]) -> list[Row]:
        """Return the rows that have these values. Locks are taken in the order of the values."""

    @abstractmethod
    def fetch_links(self, keys: list[tuple[int, int]]) -> list[Row]: ...

    @abstractmethod
    def write(self, table: sa.Table, rows: Sequence[Row], *, replace: bool) -> None:
        """Add rows. Without `replace`, one that another replica added first is an error."""

    def add(self, table: sa.Table, key: str, amounts: dict[str, int]) -> Row:
        """Add to a row's columns, and return the row. Only Postgres has writers to contend with."""
        raise NotImplementedError

    def _compile(self, key: object, statement: Any) -> str:
        return self._texts.setdefault(key, str(statement.compile(dialect=self.connection.dialect)))


class _Sqlite(Sql):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._busy_timeout = self._cursor.execute("PRAGMA busy_timeout").fetchone()[0]
        self._waits = True
        # A checkpoint waits for the disk, so it must not come with just any commit.
        self._cursor.execute("PRAGMA wal_autocheckpoint = 0")

    def wait_for_locks(self, waits: bool) -> None:
        if waits != self._waits:
            self._cursor.execute(f"PRAGMA busy_timeout = {self._busy_timeout if waits else 0}")
            self._waits = waits

    def checkpoint(self) -> None:
        self._cursor.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def begin(self) -> None:
        self._cursor.execute("BEGIN IMMEDIATE")

    def fetch(self, lookup: Lookup, values: Collection[Any]) -> list[Row]:
        text = self._texts.get(lookup) or self._compile(
            lookup, lookup.select.where(lookup.key == sa.bindparam("value"))
        )
        rows: list[Row] = []
        for value in values:
            rows += self._cursor.execute(text, (value,))
        return rows

    def fetch_links(self, keys: list[tuple[int, int]]) -> list[Row]:
        text = self._texts.get(("links",)) or self._compile(
            ("links",),
            sa.select(links).where(*(c == sa.bindparam(c.name) for c in links.primary_key)),
        )
        return [row for key in keys for row in self._cursor.execute(text, key)]

    def write(self, table: sa.Table, rows: Sequence[Row], *, replace: bool) -> None:
        text = self._texts.get(key := (table.name, replace))
        if text is None:
            insert = sqlite.insert(table)
            text = self._compile(key, _on_conflict_update(insert, table) if replace else insert)
        self._cursor.executemany(text, rows)


class _Postgres(Sql):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        # A frozen replica must not keep a budget's row locked.
        self._cursor.execute(
            "SET lock_timeout = '4s'; SET idle_in_transaction_session_timeout = '8s'"
        )

    def wait_for_locks(self, waits: bool) -> None:
        """It is only ever used from the ledger's thread, where it may wait."""

    def checkpoint(self) -> None:
        """The server makes its own."""

    def begin(self) -> None:
        self._cursor.execute("BEGIN")

    def fetch(self, lookup: Lookup, values: Collection[Any]) -> list[Row]:
        text = self._texts.get(lookup)
        if text is None:
            wanted = sa.any_(sa.bindparam("values", type_=postgresql.ARRAY(lookup.key.type)))
            select = lookup.select.where(lookup.key == wanted).order_by(lookup.key)
            text = self._compile(lookup, select.with_for_update() if lookup.locks else select)
        # Not prepared: a plan made while the table was empty would scan it for good.
        rows: list[Row] = self._cursor.execute(
            text, {"values": list(values)}, prepare=False
        ).fetchall()
        return rows

    def fetch_links(self, keys: list[tuple[int, int]]) -> list[Row]:
        wanted = (
            c == sa.any_(sa.bindparam(c.name, type_=postgresql.ARRAY(c.type)))
            for c in links.primary_key
        )
        text = self._texts.get(("links",)) or self._compile(
            ("links",), sa.select(links).where(*wanted)
        )
        values = {"scope": list({scope for scope, _ in keys}), "key": [key for _, key in keys]}
        return [row for row in self._cursor.execute(text, values, prepare=False) if row[:2] in keys]

    def write(self, table: sa.Table, rows: Sequence[Row], *, replace: bool) -> None:
        """A whole batch travels as one JSON value, which the driver need not take apart."""
        names = table.c.keys()
        text = self._texts.get(key := (table.name, replace))
        if text is None:
            source = sa.text(f"json_populate_recordset(NULL::{table.name}, CAST(:rows AS json))")
            select: Any = sa.select(*map(sa.column, names)).select_from(source)
            insert = postgresql.insert(table).from_select(names, select)
            text = self._compile(key, _on_conflict_update(insert, table) if replace else insert)
        records = [dict(zip(names, row, strict=True)) for row in rows]
        for name in (c.name for c in table.c if isinstance(c.type, sa.LargeBinary)):
            for record in records:
                record[name] = "\\x" + record[name].hex()
        self._cursor.execute(text, {"rows": msgspec.json.encode(records).decode()})

    def add(self, table: sa.Table, key: str, amounts: dict[str, int]) -> Row:
        sums = {name: table.c[name] + sa.bindparam("by_" + name) for name in amounts}
        text = self._texts.get((table.name, *amounts)) or self._compile(
            (table.name, *amounts),
            table.update().where(table.c.id == sa.bindparam("key")).values(sums).returning(table),
        )
        values = {"key": key} | {"by_" + name: amount for name, amount in amounts.items()}
        row: Row = self._cursor.execute(text, values).fetchone()
        return row
