"""`loopguard sessions [ID]`."""

from typing import Annotated, Any

from typer import Argument, Option

from loopguard.cli import options
from loopguard.cli.client import AdminClient, Where, segment, takes_where
from loopguard.cli.output import local_time, print_json, print_table, printable, usd
from loopguard.errors import NotFound, NotPossible

View = dict[str, Any]
_LEGEND = (
    "Dollars are list prices, or the provider's own figure. ~ includes "
    "estimates; ? leaves out unpriced calls."
)
_PAGE_SIZE, _MAX_CALLS = 1000, 100_000


@takes_where
def sessions(
    where: Where,
    session_id: Annotated[
        str | None, Argument(metavar="[ID]", help="Show this session's timeline.")
    ] = None,
    as_json: options.Json = False,
    limit: Annotated[int, Option(min=1, metavar="N", help="How many sessions to list.")] = 50,
    sort: Annotated[
        str, Option(metavar="updated|usd", help="The latest or the costliest first.")
    ] = "updated",
    since: options.Since = None,
    until: options.Until = None,
) -> None:
    """List sessions, or show one's steps, cost and interventions."""
    if session_id is not None:
        timeline = where.first_that_has(
            lambda api: api.get(f"{session_path(api, session_id)}/timeline", limit=_MAX_CALLS)
        )
        if as_json:
            print_json(timeline)
        else:
            _print_timeline(timeline)
        return
    api, query = where.connect(), {"sort": sort.lower(), "since": since, "until": until}
    listed: list[View] = []
    cursor = ""
    while cursor is not None and len(listed) < limit:
        size = min(limit - len(listed), _PAGE_SIZE)
        page = api.get("/api/sessions", limit=size, cursor=cursor, **query)
        listed += page["sessions"]
        cursor = page["next"]
    if as_json:
        print_json(listed)
    elif listed:
        print_sessions(listed)
        print(f"\n{_LEGEND}" + (" There are more: raise --limit." if cursor else ""))
    elif since or until:
        print("No sessions in that time.")
    else:
        print(f"No sessions in {api.label} yet. To guard an agent: loopguard setup claude")


def session_path(api: AdminClient, given: str) -> str:
    """Return the API path of the session with this id, or with the only id that begins so."""
    prefix = given.strip() or " "  # an empty one would match every session
    page = api.get("/api/sessions", prefix=prefix, limit=2)
    if len(page["sessions"]) == 1:
        return f"/api/sessions/{segment(page['sessions'][0]['id'])}"

    if not page["sessions"]:
        raise NotFound(
            f"There is no session {given!r} in {api.label}. If it is on another LoopGuard, "
            "pass that one's --server, --database or --config."
        )
    try:
        api.get(path := f"/api/sessions/{segment(prefix)}")  # a whole id may begin others
    except NotFound:
        raise NotPossible(
            f"More than one session begins with {given!r}: give more of its id."
        ) from None
    return path


def print_sessions(listed: list[View]) -> None:
    print_table(
        ("Session", "Name", "State", "Model", ">Turns", ">Tokens", ">Spent", ">Cap", "Last call"),
        (
            (
                session["id"],
                name_of(session),
                _state(session),
                session["model"],
                session["turns"],
                f"{session['tokens']:,}",
                _cost(session),
                usd(session["max_usd"]),
                local_time(session["updated_at"]),
            )
            for session in listed
        ),
    )


def name_of(session: View) -> str:
    """Return the name that a person gave a session, or else its client and project."""
    known = (session["client"], session["project"])
    return session["title"] or " in ".join(filter(None, known))


def _state(session: View) -> str:
    if session["state"] != "active" and not session["run"]:
        return f"{session['state']} ({session['reason']})"
    return str(session["status_text"]).lower()


def _cost(view: View) -> str:
    return ("~" if view["estimated"] else "") + usd(view["usd"]) + ("?" if view["unpriced"] else "")


def _print_timeline(session: View) -> None:
    cap = f" of {usd(session['max_usd'])}" if session["max_usd"] is not None else ""
    name = f" ({printable(name_of(session))})" if name_of(session) else ""
    print(
        f"{session['id']}{name}: {_state(session)}, {session['turns']} turns, "
        f"{session['tokens']:,} tokens, {_cost(session)}{cap}"
    )
    for phase in session["phases"]:
        print(
            f"  phase {phase['name']}: {phase['turns']} turns, {phase['tokens']:,} "
            f"tokens, {usd(phase['usd'])}"
        )
    in_order = dict.fromkeys(call["thread"] for call in session["calls"])
    threads = {thread: number for number, thread in enumerate(in_order, 1)}
    rows: list[tuple[Any, ...]] = []
    # An event belongs under its call, which has an earlier id.
    for entry in sorted([*session["calls"], *session["events"]], key=lambda entry: entry["id"]):
        at, thread = local_time(entry["at"], "%H:%M:%S"), threads.get(entry["thread"])
        if "kind" in entry:
            rows.append((at, thread, "", "", "", f"! {entry['kind']}: {entry['text']}"))
            rows += [("", "", "", "", "", f"    {step}") for step in entry.get("evidence", ())]
        else:
            tokens = (f"{entry['input_tokens']:,}", f"{entry['output_tokens']:,}")
            rows.append((at, thread, *tokens, _cost(entry), _describe(entry)))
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
