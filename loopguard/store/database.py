"""Opens SQLite or Postgres, and brings its schema up to date."""

import contextlib
import os
import re
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from loopguard.errors import DatabaseError as DatabaseError
from loopguard.store import tables

# The newest migration. Alembic is slow and large, so it is loaded only for an older database.
SCHEMA = "0003"
VERSION_TABLE = "loopguard_version"
_MIGRATION_LOCK = 0x4C4F4F50
_BUSY_SECONDS = 3
_MIGRATION_ATTEMPTS = 10
_NOT_A_PATH = re.compile(
    r"^(?:postgres|postgresql|sqlite):|(?:^|\s)(?:host|dbname|password)=", re.I
)
_URL_FORM = "Write a file's path, or postgresql://USER:PASSWORD@HOST:PORT/NAME."
_DAMAGE = ("file is not a database", "database disk image is malformed")
_POSTGRES_LIMITS = {"connect_timeout": 3, "keepalives_idle": 10, "tcp_user_timeout": 10_000}


def default_path() -> Path:
    return platformdirs.user_data_path("loopguard") / "loopguard.db"


def _url(given: str | None) -> sa.URL:
    if not given or "://" not in given:
        if given and _NOT_A_PATH.search(given):
            raise DatabaseError(f"The database is neither a path nor a URL. {_URL_FORM}")
        return sa.URL.create("sqlite", database=str(given or default_path()))
    # Only the last @ ends the login. The rest of a password must not be shown as the host.
    address, mark, query = (
        given.partition("?") if re.search(r"@.*\?\w+=", given) else (given, "", "")
    )
    if not given.lower().startswith("sqlite"):
        address = address.replace("@", "%40", max(address.count("@") - 1, 0))
    try:
        url = sa.make_url(address + mark + query)
    except (ArgumentError, ValueError):
        raise DatabaseError(f"The database URL cannot be read. {_URL_FORM}") from None
    kind = url.drivername.lower().partition("+")[0]
    if kind in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if kind != "sqlite":
        raise DatabaseError(f"The database must be SQLite or Postgres, not {kind}.")
    if url.database in (None, "", ":memory:"):
        raise DatabaseError("The ledger needs a file: write sqlite:///PATH, or just the path.")
    return url.set(drivername="sqlite")


def cause(error: BaseException) -> str:
    return str(getattr(error, "orig", None) or error).strip().partition("\n")[0]


class Database:
    def __init__(self, given: str | None = None, *, create: bool = True) -> None:
        url = _url(given)
        self.shared = url.drivername != "sqlite"
        self._file: tuple[Path, os.stat_result] | None = None
        try:
            if self.shared:
                self.label = (
                    f"postgresql://{url.host or ''}:{url.port or 5432}/{url.database or ''}"
                )
                limits = {k: v for k, v in _POSTGRES_LIMITS.items() if k not in url.query}
                # The writer and one reader stay connected: a server's connections are few.
                self.engine = sa.create_engine(
                    url, connect_args=limits, pool_pre_ping=True, pool_size=2, hide_parameters=True
                )
            else:
                path = Path(os.path.expanduser(str(url.database))).absolute()
                self.label = str(path)
                if path.is_dir():
                    raise DatabaseError(f"{path} is a folder: name a file in it for the ledger.")
                if not path.exists():
                    if not create:
                        raise DatabaseError(f"There is no ledger at {path}.")
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.touch(mode=0o600)
                self._file = (path, path.stat())
                options = {"timeout": _BUSY_SECONDS, "check_same_thread": False}
                self.engine = sa.create_engine(
                    url.set(database=str(path)), connect_args=options, hide_parameters=True
                )
                sa.event.listen(self.engine, "connect", _tune_sqlite)
            self.errors: tuple[type[Exception], ...] = (
                SQLAlchemyError,
                self.engine.dialect.loaded_dbapi.Error,
            )
        except ImportError:
            raise DatabaseError(
                "Postgres needs an extra: install LoopGuard as 'loopguard-proxy[postgres]'."
            ) from None
        except OSError as error:
            raise DatabaseError(
                f"Cannot open the database {self.label}: {error.strerror}."
            ) from None
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    @property
    def file_is_gone(self) -> bool:
        """Whether the SQLite file was deleted or replaced. Open connections would not notice."""
        try:
            return self._file is not None and not os.path.samestat(
                self._file[0].stat(), self._file[1]
            )
        except OSError:
            return True

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except self.errors as error:
            why = cause(error)
            if why in _DAMAGE:
                why += ". Restore a backup, or move the file away to start an empty ledger."
            raise DatabaseError(f"Cannot use the database {self.label}: {why}") from None

    @contextlib.contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.explained(), self.engine.connect() as connection:
            yield connection

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """A connection whose reads all see the same moment."""
        with self.read() as connection:
            repeatable = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql(repeatable if self.shared else "BEGIN")
            yield connection

    @contextlib.contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with self.explained(), self.engine.begin() as connection:
            if not self.shared:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def insert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that can say what to do on a conflict."""
        return postgresql.insert(table) if self.shared else sqlite.insert(table)

    def close(self) -> None:
        self.engine.dispose()

    def _migrate(self) -> None:
        for attempts_left in reversed(range(_MIGRATION_ATTEMPTS)):
            try:
                with self.read() as connection:
                    current = _version(connection) == SCHEMA
                return None if current else self._upgrade()
            except DatabaseError as error:
                # Another process may be migrating, for longer than SQLite waits.
                if not str(error).endswith("database is locked") or not attempts_left:
                    raise
        return None

    def _upgrade(self) -> None:
        with self.write() as connection:
            if self.shared:  # replicas that start together take turns
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            version = _version(connection)
            if version is None:
                _create(connection)
            elif version != SCHEMA:
                migrate(connection, self.label)


def _create(connection: sa.Connection) -> None:
    """What the migrations would make of an empty database. A test holds the two equal."""
    tables.metadata.create_all(connection, checkfirst=False)
    column = sa.Column("version_num", sa.String(32), primary_key=True)
    versions = sa.Table(VERSION_TABLE, sa.MetaData(), column)
    versions.create(connection, checkfirst=True)
    connection.execute(versions.insert().values(version_num=SCHEMA))


def migrate(connection: sa.Connection, label: str) -> None:
    from alembic import command, config, util

    settings = config.Config()
    settings.set_main_option("script_location", "loopguard.store:migrations")
    settings.attributes["connection"] = connection
    try:
        command.upgrade(settings, "head")
    except util.CommandError:
        raise DatabaseError(
            f"The database {label} was written by a newer LoopGuard "
            f"(schema {_version(connection)}): upgrade this one."
        ) from None


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(
        sa.select(sa.column("version_num")).select_from(sa.table(VERSION_TABLE))
    )


def _tune_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    for attempts_left in reversed(range(50)):
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # Switching a new file to WAL does not wait for a lock as other statements do.
            if "locked" not in str(error) or not attempts_left:
                raise
            time.sleep(0.02)
    # A commit then survives the death of the process, though not always of the machine.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA secure_delete = FAST")
