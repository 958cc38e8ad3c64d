"""The users of the admin port. As with keys, only a hash of each token is stored."""

import secrets
import time

import sqlalchemy as sa
from msgspec.structs import asdict

from loopguard.store import keys, tables
from loopguard.store.records import User

PREFIX = "lgu_"
_COLUMN = tables.users.c


def add(connection: sa.Connection, name: str, role: str, team: str) -> tuple[User, str]:
    """Store a new user. Returns them with their token, which cannot be recovered later."""
    token = PREFIX + secrets.token_hex(32)
    user = User(
        name.casefold(), name, role, team, keys.digest(token), secrets.token_hex(16), time.time()
    )
    connection.execute(tables.users.insert(), asdict(user))
    return user, token


def _one(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> User | None:
    row = connection.execute(sa.select(tables.users).where(condition)).first()
    return User(*row) if row else None


def named(connection: sa.Connection, name: str) -> User | None:
    return _one(connection, _COLUMN.id == name.strip().casefold())


def with_hash(connection: sa.Connection, hashed: str) -> User | None:
    return _one(connection, _COLUMN.hash == hashed)


def stored(connection: sa.Connection) -> list[User]:
    return [User(*row) for row in connection.execute(sa.select(tables.users).order_by(_COLUMN.id))]


def remove(connection: sa.Connection, user: User) -> None:
    connection.execute(tables.users.delete().where(_COLUMN.id == user.id))
