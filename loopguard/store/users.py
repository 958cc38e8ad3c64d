"""The admin port's users, and its signed-out browsers. Only a hash of each token is stored."""

import secrets
import time

import sqlalchemy as sa
from msgspec.structs import asdict

from loopguard.store import keys, tables
from loopguard.store.records import User

PREFIX = "lgu_"
_COLUMN = tables.users.c
_REVOKED = tables.revoked_tokens.c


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


def sign_out(connection: sa.Connection, token: str, expires_at: float) -> None:
    """Revoke a browser's token. It is remembered until it would have expired."""
    connection.execute(tables.revoked_tokens.delete().where(_REVOKED.expires_at < time.time()))
    if not is_signed_out(connection, token):
        row = {"id": keys.digest(token), "expires_at": expires_at}
        connection.execute(tables.revoked_tokens.insert(), row)


def is_signed_out(connection: sa.Connection, token: str) -> bool:
    query = sa.select(_REVOKED.id).where(_REVOKED.id == keys.digest(token))
    return connection.scalar(query) is not None
