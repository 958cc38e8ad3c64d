"""One transaction's rows: locked, changed in memory by many calls, and written once."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import astuple, replace

from loopguard.events import Event, TimelineEvent
from loopguard.spend.budgets import BudgetPeriod
from loopguard.spend.limits import Limits, Window, with_call
from loopguard.store import approvals, spending, tables
from loopguard.store.records import (
    Call,
    Caller,
    EventRow,
    Link,
    NoteRow,
    OutboxMessage,
    PeriodTally,
    Session,
    new_id,
)
from loopguard.store.sql import Lookup, Row, Sql
from loopguard.text import clean
from loopguard.wire.notes import Note

_AMOUNTS = ("usd", "tokens", "held_usd", "held_tokens")
_SESSIONS = Lookup(tables.sessions.c.id, *tables.sessions.c["id", "body"])
_CALLS = Lookup(tables.calls.c.id)
_PERIODS = Lookup(tables.periods.c.id)
_PERIODS_UNLOCKED = Lookup(tables.periods.c.id, locks=False)
_WINDOWS = Lookup(tables.rates.c.id)
_NOTES_BY_SESSION = Lookup(tables.notes.c.session_id, locks=False)
_NOTES_BY_ITEM = Lookup(tables.notes.c.lookup, locks=False)
_HELD_CALLS = sa.select(*tables.calls.c["id", "started_at", "team", "key_id"]).where(spending.HELD)
_encode = msgspec.json.Encoder().encode
decode_session = msgspec.json.Decoder(Session).decode
_decode_window = msgspec.json.Decoder(Window).decode
decode_note = msgspec.msgpack.Decoder(Note).decode


class Prefetch(msgspec.Struct, frozen=True):
    """The rows that an operation will ask for, so that a batch can lock them all at once."""

    sessions: Collection[str] = ()
    calls: Collection[str] = ()
    periods: Collection[str] = ()
    rates: Collection[str] = ()


class Contended(Exception):
    """An optimistic transaction has to be run again, with its budgets locked from the start."""


class UnitOfWork:
    """The rows of one transaction.

    Without `sql` it starts empty and stores nothing, which serves while the database is down.
    If `optimistic`, it reads budgets without locking them, and must end with `add_to_periods`.
    """

    def __init__(self, sql: Sql | None, announces: bool = False, optimistic: bool = False) -> None:
        self.opened: dict[str, BudgetPeriod] = {}  # the periods that decisions rested on
        self._optimistic = optimistic
        self.now = time.time()
        self.events: list[Event] = []
        self._sql = sql
        self._announces = announces
        # None: looked for, and not there.
        self._sessions: dict[str, Session | None] = {}
        self._calls: dict[str, Call | None] = {}
        self._periods: dict[str, PeriodTally | None] = {}
        self._notes: dict[str, list[Note]] = {}
        self._windows: dict[str, Window] = {}
        self._in_flight: dict[str, dict[str, float]] = {}  # by limit: calls' starts, as read
        self._as_read: dict[tuple[sa.Table, str], Any] = {}  # so that only changes are written
        self._changed_calls: dict[str, bool] = {}  # whether each had a row before
        self._links: dict[tuple[int, int], Row] = {}
        # By table, and by whether the rows replace ones that are there.
        self._writes: defaultdict[tuple[sa.Table, bool], list[Row]] = defaultdict(list)

    @property
    def connection(self) -> sa.Connection:
        """For statements that are too rare to be worth batching."""
        assert self._sql is not None
        return self._sql.connection

    def load(self, prefetch: Iterable[Prefetch]) -> None:
        # Always in this order, against deadlocks; the busiest rows last, so they are held least.
        sessions: set[str] = set()
        calls: set[str] = set()
        periods: set[str] = set()
        rates: set[str] = set()
        for wanted in prefetch:
            sessions.update(wanted.sessions)
            calls.update(wanted.calls)
            periods.update(wanted.periods)
            rates.update(wanted.rates)
        if sessions := sessions - self._sessions.keys():
            self._load_sessions(sessions)
        if calls := calls - self._calls.keys():
            self._load_calls(calls)
        if rates := rates - self._windows.keys():
            self._load_windows(rates)
        if periods := periods - self._periods.keys():
            self._load_periods(periods)

    def _fetch(self, lookup: Lookup, values: Collection[Any]) -> list[Row]:
        return self._sql.fetch(lookup, values) if self._sql else []

    def _load_sessions(self, ids: Collection[str]) -> None:
        self._sessions |= dict.fromkeys(ids)
        for key, body in self._fetch(_SESSIONS, ids):
            self._sessions[key] = decode_session(body)
            self._as_read[tables.sessions, key] = body

    def _load_calls(self, ids: Collection[str]) -> None:
        self._calls |= dict.fromkeys(ids)
        for row in self._fetch(_CALLS, ids):
            self._calls[row[0]] = Call(*row)

    def _load_periods(self, ids: Collection[str]) -> None:
        self._periods |= dict.fromkeys(ids)
        for row in self._fetch(_PERIODS_UNLOCKED if self._optimistic else _PERIODS, ids):
            self._periods[row[0]] = PeriodTally(*row)
            self._as_read[tables.periods, row[0]] = row

    def _load_windows(self, ids: Collection[str]) -> None:
        self._windows |= {key: [] for key in ids}
        for key, text in self._fetch(_WINDOWS, ids):
            self._windows[key] = _decode_window(text)
            self._as_read[tables.rates, key] = text

    def window(self, limits: Limits) -> Window:
        """A key's or team's calls of the last minute. Locks out other replicas' calls of theirs."""
        if limits.id not in self._windows:
            self._load_windows([limits.id])
        return self._windows[limits.id]

    def count_call(self, limits: Limits) -> None:
        self._windows[limits.id] = with_call(self.window(limits), self.now)

    def in_flight(self, limits: Limits) -> list[float]:
        """When each of a key's or team's calls in flight began."""
        self.window(limits)  # for its lock

        def is_theirs(team: str, key_id: str) -> bool:
            return limits.owner.casefold() == (key_id if limits.kind == "key" else team.casefold())

        if limits.id not in self._in_flight:
            rows = self.connection.execute(_HELD_CALLS) if self._sql else ()
            self._in_flight[limits.id] = {r[0]: r[1] for r in rows if is_theirs(r[2], r[3])}
        began = dict(self._in_flight[limits.id])
        for call in filter(None, map(self._calls.get, self._changed_calls)):
            if call.state != "held":
                began.pop(call.id, None)
            elif is_theirs(call.team, call.key_id):
                began[call.id] = call.started_at
        return list(began.values())

    def drop_sessions(self, ids: list[str]) -> None:
        """Keep this batch's changes from bringing back sessions whose rows are being deleted."""
        for session_id in ids:
            self._sessions[session_id] = None
            self._as_read.pop((tables.sessions, session_id), None)
            self._notes.pop(session_id, None)
        for call in list(self._calls.values()):
            if call is not None and call.session_id in ids:
                self.put_call(replace(call, session_id="", thread="", phase="", memo=b""))
        for table in (tables.notes, tables.events):
            place = table.c.keys().index("session_id")
            if rows := [r for r in self._writes.pop((table, False), []) if r[place] not in ids]:
                self._writes[table, False] = rows

    def session(self, session_id: str) -> Session | None:
        if session_id not in self._sessions:
            self._load_sessions([session_id])
        return self._sessions[session_id]

    def find_session(self, name: str, caller: Caller) -> Session | None:
        session = self.session(name)
        if session is None or session.caller.key_id == caller.key_id:
            return session
        return self.session(_qualified(name, caller))

    def open_session(self, name: str, caller: Caller) -> Session:
        """The caller's session of this name. The first to use a name has it as the id."""
        session = self.find_session(name, caller)
        if session is None:
            session_id = _qualified(name, caller) if self._sessions[name] else name
            session = Session(session_id, name, caller, updated_at=self.now)
            self._sessions[session_id] = session
        return session

    def restore(self, session: Session, notes: list[Note]) -> None:
        """Start from a copy of what was last seen of a session."""
        self._sessions[session.name] = decode_session(_encode(session))
        self._notes[session.id] = list(notes)

    def call(self, call_id: str) -> Call | None:
        if call_id not in self._calls:
            self._load_calls([call_id])
        return self._calls[call_id]

    def put_call(self, call: Call) -> None:
        self._changed_calls.setdefault(call.id, self._calls.get(call.id) is not None)
        self._calls[call.id] = call

    def period(self, period_id: str) -> PeriodTally | None:
        if period_id not in self._periods:
            self._load_periods([period_id])
        return self._periods[period_id]

    def open_period(self, period: BudgetPeriod) -> PeriodTally:
        """A budget's tally, which starts from what has been spent in its period already.

        If summing that would stall other calls, it is left to `backfill.catch_up`.
        """
        self.opened[period.id] = period
        tally = self.period(period.id)
        if tally is None:
            if self._optimistic:
                raise Contended
            tally = self._periods[period.id] = PeriodTally(period.id)
            if self._sql:
                self.adopt_calls(period)  # first, as it locks them
                if spending.is_quick_to_sum(self.connection, period):
                    usd, tokens = spending.in_period(self.connection, period)
                    tally.usd += usd
                    tally.tokens += tokens
        return tally

    def adopt_calls(self, period: BudgetPeriod) -> None:
        """Count toward a budget the calls in flight that left while it was not in force."""
        tally = self.open_period(period)
        for call in filter(None, map(self.call, spending.held_in_period(self.connection, period))):
            if period.id in call.period_ids:
                continue
            if call.state == "held":
                tally.held_usd += call.usd
                tally.held_tokens += call.tokens
            else:  # settled earlier in this batch
                tally.usd += call.usd
                tally.tokens += call.tokens
            self.put_call(replace(call, periods="\n".join([*call.period_ids, period.id])))

    def notes(self, session: Session) -> list[Note]:
        if not session.notes:
            return []
        if session.id not in self._notes:
            rows = self._fetch(_NOTES_BY_SESSION, [session.id])
            self._notes[session.id] = [decode_note(row[-1]) for row in sorted(rows)]
        return self._notes[session.id]

    def add_note(self, session: Session, note: Note) -> None:
        self._notes[session.id] = [*self.notes(session), note]
        session.notes += 1
        body = msgspec.msgpack.encode(note)
        row = NoteRow(session.id, session.notes, session.caller.key_id, note.anchor.lookup, body)
        self._writes[tables.notes, False].append(astuple(row))

    def notes_for(self, lookups: set[int], owner: str) -> list[NoteRow]:
        """The notes, of any session of this key, that may belong to these items."""
        rows = self._fetch(_NOTES_BY_ITEM, lookups)
        return [note for row in rows if (note := NoteRow(*row)).owner == owner]

    def links(self, keys: list[tuple[int, int]]) -> list[tuple[tuple[int, int], str]]:
        rows = self._sql.fetch_links(keys) if self._sql else []
        return [((scope, key), call_id) for scope, key, call_id in rows]

    def add_links(self, links: Iterable[Link]) -> None:
        for link in links:
            self._links[link.scope, link.key] = astuple(link)

    def has_pending_approvals(self, session: Session) -> bool:
        return self._sql is not None and bool(approvals.waiting(self.connection, session.id))

    def emit(self, event: Event) -> None:
        """Store an event and queue its alert. Sinks get it only if the transaction commits."""
        self.events.append(event)
        if isinstance(event, TimelineEvent):
            place = (event.session, event.thread, event.call_id)
            text, details = clean(event.text, 2000), _encode(event.details()).decode()
            row = EventRow(new_id(), self.now, *place, event.kind, event.reason, text, details)
            self._writes[tables.events, False].append(astuple(row))
        if self._announces and (alert := event.alert()):
            message_id = new_id()
            payload = {"id": message_id, "event": alert.event, "at": self.now, "text": alert.text}
            message = OutboxMessage(message_id, _encode(payload | alert.fields).decode())
            self._writes[tables.outbox, False].append(astuple(message))

    def flush(self) -> None:
        assert self._sql is not None
        writes, as_read = self._writes, self._as_read
        # A row that was not there could not be locked. If another replica has made it since,
        # the plain insert fails and the batch is run again.
        for key, session in self._sessions.items():
            before = as_read.get((tables.sessions, key))
            if session and (body := _encode(session).decode()) != before:
                writes[tables.sessions, bool(before)].append(_session_row(key, session, body))
        for key, period in self._periods.items():
            before = as_read.get((tables.periods, key))
            if period and not self._optimistic and (row := astuple(period)) != before:
                writes[tables.periods, bool(before)].append(row)
        for key, window in self._windows.items():
            before = as_read.get((tables.rates, key))
            if (text := _encode(window).decode()) != before:
                writes[tables.rates, bool(before)].append((key, text))
        for key, had_row in self._changed_calls.items():
            if call := self._calls[key]:
                writes[tables.calls, had_row].append(astuple(call))
        if self._links:
            writes[tables.links, True] = list(self._links.values())
        for (table, replacing), rows in writes.items():
            rows.sort()  # replicas take the locks of new rows in one order
            self._sql.write(table, rows, replace=replacing)

    def add_to_periods(self) -> None:
        """Add this batch's amounts to what the budgets hold by now, which locks them."""
        assert self._sql is not None
        for key in sorted(self._periods):
            if period := self._periods[key]:
                before = PeriodTally(*self._as_read[tables.periods, key])
                added = {name: getattr(period, name) - getattr(before, name) for name in _AMOUNTS}
                if replace(period, **{name: getattr(before, name) for name in _AMOUNTS}) != before:
                    raise Contended  # an alert or a grant
                if any(added.values()):
                    self._periods[key] = PeriodTally(*self._sql.add(tables.periods, key, added))


def _session_row(session_id: str, session: Session, body: str) -> Row:
    return (
        session_id,
        session.name,
        session.caller.team,
        session.state,
        session.updated_at,
        session.account.usd,
        body,
        session.client,
        session.model,
        session.title,
        session.project,
        (session.run.outcome or "open") if session.run else "",
        session.account.started_at,
        session.stops,
    )


def _qualified(name: str, caller: Caller) -> str:
    # No client can choose an id with a tilde.
    return f"{name}~{caller.key_id or 'anonymous'}"
