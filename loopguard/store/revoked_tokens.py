"""Browser tokens that were signed out. Each is stored as a hash, until it would have expired."""

import time

import sqlalchemy as sa

from loopguard.store import tables
from loopguard.store.keys import digest

_COLUMN = tables.revoked_tokens.c


def add(connection: sa.Connection, token: str, expires_at: float) -> None:
    connection.execute(tables.revoked_tokens.delete().where(_COLUMN.expires_at < time.time()))
    if not contains(connection, token):
        row = {"id": digest(token), "expires_at": expires_at}
        connection.execute(tables.revoked_tokens.insert(), row)


def contains(connection: sa.Connection, token: str) -> bool:
    return connection.scalar(sa.select(_COLUMN.id).where(_COLUMN.id == digest(token))) is not None
