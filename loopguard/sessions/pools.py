"""Sessions for calls that have no tools, name no session and extend no earlier call.

A task-list agent makes such calls one after another, and needs one cap over all of them. Other
programs on the same credential must not share that cap. So a call joins, in this order:

1. The session in which its client last used the same system prompt, or likewise used none.
2. A session whose prompts share a phrase with its own, as one agent's roles share an objective.
3. The latest session, if so many are open that system prompts evidently identify nothing.

A session takes no more of them after ten idle minutes, or once its only call has grown into a
conversation: the next such call is then a new launch.
"""

import contextlib
import os
import re
import time
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from cachetools import LRUCache

from loopguard.sessions.lineage import Lineage
from loopguard.sessions.turn_cache import LinkKey, TurnCache, link_key
from loopguard.store.ledger import Ledger, LedgerDown
from loopguard.store.unit_of_work import Prefetch
from loopguard.wire.body import loads
from loopguard.wire.request import Request

_IDLE_SECONDS = 600
_MAX_CLIENTS = 10_000
_MAX_OPEN = 8  # for one client on one credential
_MAX_ROLES = 16  # system prompts remembered for one session
_OPENING_WORDS = 16
# A system prompt as long as this is a whole program's, and not one role's in a small agent.
_LONG_SYSTEM = 1_000
_TEXT_COMPARED = 2_000
_DATE_OR_TIME = re.compile(r"\d+(?:[-:/.T]\d+)+")
_WORD = re.compile(r"[^\W\d]{4,}")


def new_session_name() -> str:
    return "auto-" + os.urandom(5).hex()


class _Wording(NamedTuple):
    """Hashes of a call's prompt, which are kept only in memory."""

    system: frozenset[int]
    user: frozenset[int]
    whole_user: int

    @classmethod
    def of(cls, system: str, user: str) -> "_Wording":
        if len(system) >= _LONG_SYSTEM:
            return cls(frozenset(), frozenset(), 0)
        return cls(_phrases(system), _phrases(user), hash(user))

    def overlaps(self, other: "_Wording") -> bool:
        """Two system prompts may share boilerplate, and two programs may get the same task."""
        shared = self.user & (other.user | other.system) or self.system & other.user
        return bool(shared) and self.whole_user != other.whole_user


@dataclass(slots=True)
class _Pool:
    """A session that is still open to more such calls."""

    session: str
    used_at: float = 0
    calls: int = 0
    roles: dict[LinkKey, _Wording] = field(default_factory=dict)  # by system prompt


class Pools:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._open: LRUCache[tuple[int, str], list[_Pool]] = LRUCache(_MAX_CLIENTS)

    async def session_for(
        self, turns: TurnCache, request: Request | None, client: str, lineage: Lineage
    ) -> str:
        """Return the session's name, and add the link by which other replicas find it."""
        system = _system_prompt(request) if request else ""
        opening = _DATE_OR_TIME.sub("", system[:_TEXT_COMPARED]).split()[:_OPENING_WORDS]
        role = link_key(lineage.scope, "pool", client, *opening)
        lineage.keys.append(role)
        stored = ""
        if not any(role in pool.roles for pool in self._live(lineage.scope, client)):
            with contextlib.suppress(LedgerDown):
                stored = await self._stored(turns, lineage, role, client)
        pools = self._live(lineage.scope, client)  # again, as others may have run meanwhile
        pool = next((pool for pool in pools if role in pool.roles), None)
        if pool is None:
            wording = _Wording.of(system, _user_text(request) if request else "")
            pool = _choose(pools, stored, wording)
            if len(pool.roles) < _MAX_ROLES:
                pool.roles[role] = wording
        pool.used_at, pool.calls = time.time(), pool.calls + 1
        return pool.session

    def note_conversation(self, client: str, lineage: Lineage) -> None:
        """A call has continued a conversation. If one call began its session, close that."""
        pools = self._open.get((lineage.scope, client), [])
        for pool in pools:
            if pool.session == lineage.session and pool.calls == 1:
                pools.remove(pool)
                lineage.keys.append(_closed_key(lineage, pool.session))
                return

    def _live(self, scope: int, client: str) -> list[_Pool]:
        pools = self._open.setdefault((scope, client), [])
        pools[:] = [pool for pool in pools if not is_idle(pool.used_at)]
        return pools

    async def _stored(self, turns: TurnCache, lineage: Lineage, role: LinkKey, client: str) -> str:
        """Find the session that another replica, or this one before a restart, gave this role."""
        shared = link_key(lineage.scope, "pool")  # older versions had one for each credential
        found = await turns.look_up([role, shared])
        turn = await turns.load(found.get(role) or found[shared]) if found else None
        if turn is None or (role not in found and is_idle(turn.call.started_at)):
            return ""
        session_id = turn.call.session_id
        if await turns.look_up([_closed_key(lineage, turn.record.session)]):
            return ""
        session = await self._ledger.run(lambda w: w.session(session_id), Prefetch((session_id,)))
        if session is None or session.client != client or is_idle(session.updated_at):
            return ""
        return session.name


def _choose(pools: list[_Pool], stored: str, wording: _Wording) -> _Pool:
    """Pick a pool for a system prompt that none of these has seen, adding one if need be."""
    latest_first = sorted(pools, key=lambda pool: -pool.used_at)
    for pool in latest_first:
        if pool.session == stored:
            return pool
        if not stored and any(map(wording.overlaps, pool.roles.values())):
            return pool
    if not stored and len(pools) >= _MAX_OPEN:
        return latest_first[0]
    pools.append(_Pool(stored or new_session_name(), calls=1 if stored else 0))
    return pools[-1]


def _closed_key(lineage: Lineage, session: str) -> LinkKey:
    return link_key(lineage.scope, "pool closed", session)


def is_idle(used_at: float) -> bool:
    return time.time() - used_at > _IDLE_SECONDS


def _phrases(text: str) -> frozenset[int]:
    return frozenset(map(hash, pairwise(_WORD.findall(text[:_TEXT_COMPARED].lower()))))


def _user_text(request: Request) -> str:
    last = request.last_spoken()
    return "" if last is None else "\n".join(request.entry(last).texts)


def _system_prompt(request: Request) -> str:
    """Return "" if there is no other message, since the system prompt is then the task itself."""
    if request.start == len(request.items):
        return ""
    if request.start:
        return _text_in(loads(request.items[0]))
    fields = request.api.prompt_fields
    names = (name for name in fields if "system" in name or "instruction" in name.lower())
    value = next(filter(None, map(request.body.fields.get, names)), None)
    return _text_in(loads(value)) if value else ""


def _text_in(value: object) -> str:
    """Read a system prompt that is a string, a list of blocks, or a whole message."""
    if isinstance(value, dict):
        return _text_in(value.get("text") or value.get("content") or value.get("parts"))
    if isinstance(value, list):
        return "\n".join(map(_text_in, value))
    return value if isinstance(value, str) else ""
