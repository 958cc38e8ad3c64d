"""`loopguard sessions [ID]`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from loopguard.cli import options
from loopguard.cli.output import local, print_json, print_table, printable, usd

if TYPE_CHECKING:
    from loopguard.store.database import Database
    from loopguard.store.records import Session

View = dict[str, Any]
_LEGEND = (
    "Dollars are list prices, or the provider's own figure. ~ includes "
    "estimates; ? leaves out unpriced calls."
)


def sessions(
    session_id: Annotated[
        str | None, Argument(metavar="[ID]", help="Show this session's timeline.")
    ] = None,
    as_json: options.Json = False,
    limit: Annotated[int, Option(min=1, help="How many sessions to list.")] = 50,
    config: options.Config = None,
    database: options.Database = None,
) -> None:
    """List sessions, or show one's steps, cost and interventions."""
    from loopguard.sessions import views
    from loopguard.store import queries

    settings, ledger = options.open_ledger(config, database)
    with ledger.read() as connection:
        if session_id is not None:
            timeline = views.timeline(connection, find(ledger, session_id), settings)
            return print_json(timeline) if as_json else _print_timeline(timeline)
        found, more = queries.sessions(connection, limit)
    listed = [views.session(session, settings) for session in found]
    if as_json:
        return print_json(listed)
    if not listed:
        return print(
            f"No sessions in {ledger.label} yet. Start `loopguard serve`, and point an agent at it."
        )
    print_table(
        ("Session", "State", "Client", "Model", ">Turns", ">Tokens", ">Spent", ">Cap", "Last call"),
        (
            (
                s["id"],
                _state(s),
                s["client"],
                s["model"],
                s["turns"],
                f"{s['tokens']:,}",
                _cost(s),
                usd(s["max_usd"]),
                local(s["updated_at"]),
            )
            for s in listed
        ),
    )
    return print(f"\n{_LEGEND}" + (" There are more: raise --limit." if more else ""))


def find(ledger: "Database", given: str) -> "Session":
    from loopguard.sessions.controls import NotFound
    from loopguard.store import queries

    with ledger.read() as connection:
        exact = queries.session(connection, given.strip())
        prefix = given.strip() or " "  # an empty one would match every session
        matches = [exact] if exact else queries.sessions(connection, 2, prefix=prefix)[0]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise NotFound(f"More than one session begins with {given!r}: give more of its id.")
    raise NotFound(
        f"There is no session {given!r} in {ledger.label}. If the server uses another "
        "ledger, pass its --database or --config."
    )


def _state(session: View) -> str:
    return str(session["state"]) + (f" ({session['reason']})" if session["reason"] else "")


def _cost(view: View) -> str:
    return ("~" if view["estimated"] else "") + usd(view["usd"]) + ("?" if view["unpriced"] else "")


def _print_timeline(session: View) -> None:
    cap = f" of {usd(session['max_usd'])}" if session["max_usd"] is not None else ""
    print(
        f"{session['id']}: {_state(session)}, {session['turns']} turns, {session['tokens']:,} "
        f"tokens, {_cost(session)}{cap}"
    )
    for phase in session["phases"]:
        print(
            f"  phase {phase['name']}: {phase['turns']} turns, {phase['tokens']:,} "
            f"tokens, {usd(phase['usd'])}"
        )
    threads = {
        thread: n
        for n, thread in enumerate(dict.fromkeys(c["thread"] for c in session["calls"]), 1)
    }
    rows: list[tuple[Any, ...]] = []
    # An event belongs under its call, which has an earlier id.
    for entry in sorted([*session["calls"], *session["events"]], key=lambda entry: entry["id"]):
        at, thread = local(entry["at"], "%H:%M:%S"), threads.get(entry["thread"])
        if "kind" in entry:
            rows.append((at, thread, "", "", "", f"! {entry['kind']}: {entry['text']}"))
            rows += [("", "", "", "", "", f"    {step}") for step in entry.get("evidence", ())]
        else:
            rows.append(
                (
                    at,
                    thread,
                    f"{entry['input_tokens']:,}",
                    f"{entry['output_tokens']:,}",
                    _cost(entry),
                    _describe(entry),
                )
            )
    print()
    print_table(("Time", ">Thread", ">In", ">Out", ">Cost", "What happened"), rows)
    print(f"\n{_LEGEND}")
    if session["message"]:
        print(printable(session["message"]))


def _describe(call: View) -> str:
    steps = call["steps"]
    text = f"after {'; '.join(steps[-3:])}" if steps else call["model"] or call["api"]
    remarks = [f"{len(steps) - 3} earlier steps"] if len(steps) > 3 else []
    remarks += ["in flight"] if call["state"] == "held" else []
    remarks += [f"status {call['status']}"] if (call["status"] or 200) >= 300 else []
    remarks += [f"no bound: {call['unbounded']}"] if call["unbounded"] else []
    return text + (f"  [{', '.join(remarks)}]" if remarks else "")
