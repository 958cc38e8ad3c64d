"""Who is alive. A hold is abandoned when its replica is dead, however old or young it is."""

import contextlib
import functools
import os
import time
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from loopguard.store import tables
from loopguard.store.records import Call, id_at
from loopguard.store.spending import HELD

DEAD_AFTER_SECONDS = 10
# About seconds, and longer than any usual time between two scrapes.
_LEASE_BEATS = 150
_COLUMN, _EVENT = tables.replicas.c, tables.events.c

# These run every second, and building one takes longer than running it.
_BEAT = (
    tables.replicas.update()
    .where(_COLUMN.id == sa.bindparam("replica"))
    .values(beat=_COLUMN.beat + 1, budgets=sa.bindparam("published"))
)
_ALL = sa.select(tables.replicas)
_ORPHANED_HOLDS = (
    sa.select(tables.calls)
    .where(HELD, tables.calls.c.replica.not_in(sa.select(_COLUMN.id)))
    .limit(1000)
)
_CHANGED_SESSIONS = sa.select(_EVENT.session_id).where(
    _EVENT.id >= sa.bindparam("first_id"), (_EVENT.reason == "operator") | (_EVENT.kind == "caps")
)


class Replica(NamedTuple):
    id: str
    machine: str
    budgets: str  # as JSON, for commands that are run without the server's config
    pid: int
    beat: int
    lease: int = 0  # until this beat, it reports the figures that all replicas share


@functools.cache
def _machine() -> str:
    """Equal for processes that see the same process ids; empty where that cannot be known."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def beat(connection: sa.Connection, replica: str, budgets: str) -> list[Replica]:
    """Advance this replica's heartbeat, and return all replicas."""
    if not connection.execute(_BEAT, {"replica": replica, "published": budgets}).rowcount:
        row = Replica(replica, _machine(), budgets, os.getpid(), 0)
        connection.execute(tables.replicas.insert(), row._asdict())
    return [Replica(*row) for row in connection.execute(_ALL)]


def leave(connection: sa.Connection, replica: str) -> None:
    connection.execute(tables.replicas.delete().where(_COLUMN.id == replica))


def take_lease(connection: sa.Connection, replica: str) -> bool:
    """Whether this replica is the one, of those that ask, to report the shared figures."""
    holder = connection.scalar(
        sa.select(sa.func.min(_COLUMN.id)).where(_COLUMN.lease > _COLUMN.beat)
    )
    ours = holder in (None, replica)
    mine = tables.replicas.update().where(_COLUMN.id == replica)
    connection.execute(mine.values(lease=_COLUMN.beat + _LEASE_BEATS if ours else 0))
    return ours


def sessions_changed_since(connection: sa.Connection, moment: float) -> list[str]:
    """The ids of the sessions that a person has acted on, or whose caps have been tightened."""
    return sorted(set(connection.scalars(_CHANGED_SESSIONS, {"first_id": id_at(moment)})))


def remove_dead(connection: sa.Connection, dead: list[str]) -> list[Call]:
    """Remove these replicas, and return the holds of every replica that is gone."""
    for replica in dead:
        leave(connection, replica)
    return [Call(*row) for row in connection.execute(_ORPHANED_HOLDS)]


class Liveness:
    """Finds dead replicas by their heartbeats, on a monotonic clock, so clocks need not agree."""

    def __init__(self, own: str) -> None:
        self._own = own
        self._seen: dict[str, tuple[int, float]] = {}
        self._looked_at = 0.0

    def forget(self) -> None:
        self._seen = {}

    def dead(self, replicas: list[Replica]) -> list[str]:
        now = time.monotonic()
        if now - self._looked_at > DEAD_AFTER_SECONDS / 2:  # we were the ones away
            self.forget()
        self._looked_at = now
        before, self._seen = self._seen, {}
        for replica in replicas:
            beat, since = before.get(replica.id, (-1, now))
            self._seen[replica.id] = (replica.beat, since if beat == replica.beat else now)
        return [
            replica.id
            for replica in replicas
            if replica.id != self._own
            and (now - self._seen[replica.id][1] > DEAD_AFTER_SECONDS or _has_exited(replica))
        ]


def _has_exited(replica: Replica) -> bool:
    if not replica.machine or replica.machine != _machine():
        return False
    with contextlib.suppress(PermissionError):
        try:
            os.kill(replica.pid, 0)  # signal 0 only asks
        except ProcessLookupError:
            return True
    return False
