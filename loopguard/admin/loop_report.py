"""How each loop note ended, and what was spent after it, summed by detector."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import sqlalchemy as sa

from loopguard.admin.context import Context
from loopguard.admin.report import TableQuery, to_csv
from loopguard.sessions.views import View
from loopguard.store import activity
from loopguard.store.records import EventRow, id_at
from loopguard.units import NANO

# steered: a person stepped in, without saying that it was no loop.    open: no ending on record.
NoteEnding = Literal["recovered", "stopped", "no_loop", "steered", "open"]
_COLUMNS = ("notes", *get_args(NoteEnding), "stops_without_note", "calls_after", "usd_after")


@dataclass
class NoteOutcome:
    """A loop's note, or its stop if it had no note."""

    event: EventRow
    ending: NoteEnding = "open"
    until: str = ""  # the id that ends the calls which count toward it


def loop_report(context: Context, query: TableQuery) -> list[View] | str:
    rows = _rows(context.connection, *query.bounds(context.settings))
    return to_csv(["detector", *_COLUMNS], rows) if query.format == "csv" else rows


def _rows(connection: sa.Connection, since: float, until: float | None) -> list[View]:
    rows: dict[str, View] = defaultdict(lambda: dict.fromkeys(_COLUMNS, 0))
    for outcome in outcomes(activity.loop_events(connection, since)):
        event = outcome.event
        if until is not None and event.id >= id_at(until):
            continue
        row = rows[event.data.get("detector", "")]
        if event.kind != "note":
            row["stops_without_note"] += 1
            continue
        calls, usd = activity.spend_after(connection, event, outcome.until)
        row["notes"] += 1
        row[outcome.ending] += 1
        row["calls_after"] += calls
        row["usd_after"] += usd
    return [
        {"detector": detector, **row, "usd_after": row["usd_after"] / NANO}
        for detector, row in sorted(rows.items(), key=lambda pair: (-pair[1]["notes"], pair[0]))
    ]


def outcomes(events: Iterable[EventRow]) -> list[NoteOutcome]:
    """Follow each note to its ending. `events` are in order, of any number of sessions."""
    found: list[NoteOutcome] = []
    # By session and thread: the notes of the latest loop, while a person may still overrule it.
    latest: dict[str, dict[str, list[NoteOutcome]]] = defaultdict(dict)
    for event in events:
        threads = latest[event.session_id]
        if event.reason == "operator":
            no_loop = event.data.get("no_loop")
            for outcome in (each for loop in threads.values() for each in loop):
                if no_loop or outcome.ending == "open":
                    _end(outcome, "no_loop" if no_loop else "steered", event.id)
            threads.clear()
            continue
        loop = threads.get(event.thread, [])
        still_open = [outcome for outcome in loop if outcome.ending == "open"]
        if event.kind == "note":
            for outcome in still_open:  # so that no call counts toward two notes
                outcome.until = outcome.until or event.call_id
            found.append(NoteOutcome(event))
            threads[event.thread] = [*still_open, found[-1]]
        elif event.kind == "recovered":
            for outcome in still_open:
                _end(outcome, "recovered", event.id)
            threads.pop(event.thread, None)
        elif loop:  # a stop
            for outcome in still_open:
                _end(outcome, "stopped", event.id)
        else:  # a stop with no note before it
            found.append(NoteOutcome(event, "stopped"))
            threads[event.thread] = [found[-1]]
    return found


def _end(outcome: NoteOutcome, ending: NoteEnding, event_id: str) -> None:
    outcome.ending = ending
    outcome.until = outcome.until or event_id
