"""LoopGuard keys. Only a hash is stored; a key has 256 random bits, so a fast one is enough."""

import hashlib
import secrets
import time
from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict

from loopguard.store import tables
from loopguard.store.database import Database
from loopguard.store.records import Key

PREFIX = "lgk_"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def add(
    connection: sa.Connection, team: str, name: str, expires_at: float = 0, **limits: Any
) -> tuple[Key, str]:
    """Store a new key. Returns it with its secret, which cannot be recovered later."""
    key_id = secrets.token_hex(4)
    secret = _new_secret(key_id)
    key = Key(key_id, digest(secret), team, name, time.time(), expires_at, **limits)
    connection.execute(tables.keys.insert(), asdict(key))
    return key, secret


def _new_secret(key_id: str) -> str:
    return f"{PREFIX}{key_id}{secrets.token_hex(32)}"


def rotate(connection: sa.Connection, key: Key) -> str:
    """Give a key a new secret. Its id stays, and with it its budgets and its sessions."""
    secret = _new_secret(key.id)
    update(connection, key, hash=digest(secret))
    return secret


def update(connection: sa.Connection, key: Key, **changes: Any) -> None:
    for name, value in changes.items():
        setattr(key, name, value)
    if changes:
        connection.execute(tables.keys.update().where(tables.keys.c.id == key.id).values(changes))


def find(connection: sa.Connection, hashed: str) -> Key | None:
    row = connection.execute(sa.select(tables.keys).where(tables.keys.c.hash == hashed)).first()
    return Key(*row) if row else None


def stored(connection: sa.Connection) -> list[Key]:
    rows = connection.execute(sa.select(tables.keys).order_by(tables.keys.c.created_at))
    return [Key(*row) for row in rows]


def names(connection: sa.Connection) -> dict[str, str]:
    """Each key's name, by its id."""
    return {key.id: key.name for key in connection.execute(sa.select(*tables.keys.c["id", "name"]))}


def every(database: Database) -> list[Key]:
    with database.read() as connection:
        return stored(connection)


def revoke(connection: sa.Connection, key: Key) -> None:
    update(connection, key, revoked_at=key.revoked_at or time.time())


def status(key: Key, now: float) -> str:
    if key.revoked_at:
        return "revoked"
    return "expired" if 0 < key.expires_at <= now else "active"
