import contextlib
import os

import pytest
import sqlalchemy as sa
from alembic.script import ScriptDirectory

from loopguard.store import database as store
from loopguard.store import tables
from loopguard.store.database import Database, DatabaseError
from tests.support import eventually, forking
from tests.support.postgres import fresh_database
from tests.support.sockets import reserved_port

# It loads all that it needs, and then waits, so that all of them migrate in the same instant.
REPLICA = """
import sys, psycopg
from loopguard.store.database import Database
print("ready", flush=True)
sys.stdin.read()
Database(sys.argv[1])
"""


def described(engine):
    """The schema as the database has it. Order counts, since rows are read by position."""
    inspector = sa.inspect(engine)

    def index(found):
        options = {name: str(value) for name, value in found.get("dialect_options", {}).items()}
        return found["name"], found["column_names"], found["unique"], options

    return {
        name: (
            [
                (c["name"], str(c["type"]), c["nullable"], c["default"])
                for c in inspector.get_columns(name)
            ],
            inspector.get_pk_constraint(name)["constrained_columns"],
            sorted(map(index, inspector.get_indexes(name))),
            inspector.get_table_options(name),
        )
        for name in set(inspector.get_table_names()) - {store.VERSION_TABLE}
    }


def test_the_migrations_give_exactly_the_tables(database, tmp_path):
    with contextlib.ExitStack() as stack:
        url = f"sqlite:///{tmp_path}/wanted.db"
        if database.shared:
            url = sa.make_url(stack.enter_context(fresh_database()))
            url = url.set(drivername="postgresql+psycopg")
        wanted = sa.create_engine(url, poolclass=sa.NullPool)
        with wanted.begin() as connection:
            store.migrate(connection, "wanted")
        assert described(database.engine) == described(wanted)
        assert described(wanted).keys() == tables.metadata.tables.keys()


def test_alembic_takes_a_new_ledger_as_up_to_date(database):
    before = described(database.engine)
    with database.write() as connection:
        store.migrate(connection, "new")
    assert described(database.engine) == before


def test_the_schema_that_skips_alembic_is_its_head():
    migrations = store.__file__.replace("database.py", "migrations")
    assert ScriptDirectory(migrations).get_heads() == [store.SCHEMA]


def test_replicas_that_start_together_migrate_once(database_url, tmp_path):
    output, (read_end, write_end) = tmp_path / "output.txt", os.pipe()
    command, env = ["-c", REPLICA, database_url], forking.base_env()
    # Closing the pipe ends their input, which starts them.
    with open(read_end) as stdin, open(write_end, "w"), output.open("a") as sink:
        streams = {"stdin": stdin, "stdout": sink, "stderr": sink}
        replicas = [forking.start(command, cwd=tmp_path, env=env, **streams) for _ in range(3)]
        eventually(lambda: output.read_text().count("\n") >= 3, "all to be ready")
    assert [replica.wait(60) for replica in replicas] == [0] * 3, output.read_text()
    assert output.read_text() == "ready\n" * 3
    with contextlib.closing(Database(database_url)) as database, database.read() as connection:
        versions = connection.exec_driver_sql(f"SELECT * FROM {store.VERSION_TABLE}").all()
    assert versions == [(store.SCHEMA,)]


def test_a_newer_schema_is_refused(database, database_url):
    with database.write() as connection:
        connection.exec_driver_sql(f"UPDATE {store.VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(DatabaseError, match=r"newer LoopGuard \(schema 9999\)"):
        Database(database_url)


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "POSTGRESQL", "postgresql+asyncpg"])
def test_postgres_urls_work_as_other_tools_write_them(postgres_url, scheme):
    with contextlib.closing(Database(scheme + postgres_url[postgres_url.index(":") :])) as database:
        assert database.shared


@pytest.mark.parametrize("form", ["~/a/l.db", "sqlite:///~/a/l.db", "sqlite:///{home}/a/l.db"])
def test_a_ledger_file_is_made_for_its_owner_alone(tmp_path, monkeypatch, form):
    monkeypatch.setenv("HOME", str(tmp_path))
    Database(form.format(home=tmp_path)).close()
    assert (tmp_path / "a/l.db").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("postgresql://me:sesame@127.0.0.1:{port}/db", "refused"),
        ("postgresql://me:open@sesame@127.0.0.1:{port}/db", "refused"),
        ("postgresql://me:open/se?same#sesame@127.0.0.1:{port}/db?sslmode=disable", "refused"),
        ("postgresql://127.0.0.1:{port}/db?password=sesame", "refused"),
        ("postgresql://me:sesame@127.0.0.1:port/db", "cannot be read"),
        ("postgres:/me:sesame@127.0.0.1/db", "neither a path nor a URL"),
        ("host=127.0.0.1 password=sesame", "neither a path nor a URL"),
        ("mysql://me:sesame@127.0.0.1/db", "not mysql"),
        ("sqlite:///:memory:", "needs a file"),
        (".", "is a folder"),
    ],
)
def test_an_unusable_database_is_explained_without_its_password(
    tmp_path, monkeypatch, given, cause
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DatabaseError, match=cause) as raised:
        Database(given.format(port=reserved_port()))
    assert "sesame" not in str(raised.value)
    assert not list(tmp_path.iterdir())
