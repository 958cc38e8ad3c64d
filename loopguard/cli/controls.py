"""The commands that act on a session or an approval, from `resume` to `forget`.

They write to the ledger, so they reach every replica and every `loopguard run` that shares it.
"""

from typing import Annotated, Any

from typer import Argument, Exit, Option

from loopguard.cli import options
from loopguard.cli.client import Where, segment, takes_where
from loopguard.cli.output import escaped, local_time, print_json, print_outcome, printable
from loopguard.cli.sessions import View, session_path
from loopguard.errors import ConfigError

ApprovalId = Annotated[str, Argument(metavar="ID", help="As `loopguard approvals` shows it.")]


def _act_on_session(where: Where, given: str, action: str, **body: Any) -> View:
    """Post an action to a session, print what it did, and return the session."""
    session: View = where.first_that_has(
        lambda api: api.post(f"{session_path(api, given)}/{action}", **body)
    )
    print_outcome(session)
    return session


def _decide(where: Where, given: str, action: str, **body: Any) -> None:
    path = f"/api/approvals/{segment(given.strip().lower())}/{action}"
    print_outcome(where.first_that_has(lambda api: api.post(path, **body)))


@takes_where
def resume(
    where: Where,
    session_id: options.SessionId,
    max_usd: options.MaxUsd = None,
    max_tokens: options.MaxTokens = None,
    max_turns: options.MaxTurns = None,
    timeout: options.Timeout = None,
    phase: Annotated[
        str, Option(metavar="NAME", help="Raise this phase's caps, not the session's.")
    ] = "",
) -> None:
    """Lift a stop or pause ("that was no loop"), or raise a session's caps."""
    caps = {"max_usd": max_usd, "max_tokens": max_tokens, "max_turns": max_turns}
    session = _act_on_session(where, session_id, "resume", **caps, timeout=timeout, phase=phase)
    if session.get("exempt"):
        print("To allow this from now on, add to loopguard.toml:")
        for line in "\n".join(session["exempt"]).splitlines():
            print(f"  {printable(line)}")
        print("That covers every call of the tool, or every such loop, so think twice for a shell.")
    if session["blocked"]:
        raise Exit(1)


@takes_where
def pause(where: Where, session_id: options.SessionId) -> None:
    """Hold a session's next calls until it is resumed."""
    _act_on_session(where, session_id, "pause")


@takes_where
def stop(where: Where, session_id: options.SessionId) -> None:
    """Refuse a session's calls from now on."""
    _act_on_session(where, session_id, "stop")


@takes_where
def steer(
    where: Where,
    session_id: options.SessionId,
    text: Annotated[list[str], Argument(metavar="TEXT", help="The message.")],
) -> None:
    """Put a message into the agent's next turn."""
    message = " ".join(text).encode(errors="replace").decode()
    _act_on_session(where, session_id, "steer", text=message)


@takes_where
def rename(
    where: Where,
    session_id: options.SessionId,
    title: Annotated[list[str], Argument(metavar="NAME", help='The new name, or "" for none.')],
) -> None:
    """Give a session a name to show in lists. Its id stays."""
    name = printable(" ".join(title))
    _act_on_session(where, session_id, "rename", title=name)


@takes_where
def adjust(
    where: Where,
    reason: Annotated[str, Option(metavar="TEXT", help="Why. It is kept with the entry.")],
    session_id: Annotated[
        str | None, Argument(metavar="[ID]", help="The session to correct, with --usd.")
    ] = None,
    dollars: Annotated[
        str | None, Option("--usd", metavar="N", help="Dollars to add; negative takes them off.")
    ] = None,
    estimates: Annotated[
        bool, Option("--estimates", help="Write off every estimated charge from --since on.")
    ] = False,
    since: options.Since = None,
    until: options.Until = None,
) -> None:
    """Correct a session's spend, or write off estimates. Budgets and reports follow."""
    reason = printable(reason)
    if session_id and dollars and not (estimates or since or until):
        _act_on_session(where, session_id, "adjust", usd=dollars, reason=reason)
    elif estimates and since and not (session_id or dollars):
        body = {"since": since, "until": until, "reason": reason}
        print_outcome(where.connect().post("/api/estimates/write-off", **body))
    else:
        raise ConfigError("Give either ID --usd N, or --estimates --since WHEN [--until WHEN].")


@takes_where
def forget(
    where: Where,
    # Not the start of an id, as elsewhere: this cannot be undone.
    session_id: Annotated[str, Argument(metavar="ID", help="A session's whole id.")],
) -> None:
    """Remove a session, with its notes and history. Its spend stays in the totals."""
    path = f"/api/sessions/{segment(session_id.strip())}"
    print_outcome(where.first_that_has(lambda api: api.delete(path)))


@takes_where
def approvals(
    where: Where,
    as_json: options.Json = False,
    revoke: Annotated[
        str | None,
        Option(metavar="SESSION", help="Take back the calls that `approve --next` allowed."),
    ] = None,
) -> None:
    """Show the tool calls that wait for a person."""
    if revoke is not None:
        _act_on_session(where, revoke, "revoke-passes")
        return
    pending = pending_approvals(where)
    if as_json:
        print_json(pending)
    elif pending:
        print_approvals(pending, where.server)
    else:
        print("Nothing waits for approval.")


def pending_approvals(where: Where) -> list[View]:
    """List what waits at the likeliest LoopGuard, and at every other one that runs here."""
    found = (approval for api in where.all_running() for approval in api.get("/api/approvals"))
    return list({approval["id"]: approval for approval in found}.values())


def print_approvals(pending: list[View], server: str | None) -> None:
    for approval in pending:
        until = local_time(approval["expires_at"], "%H:%M:%S")
        print(f"{approval['id']}  session {approval['session']}, denied at {until} if undecided")
        print(f"  rule: {printable(approval['rule'])}")
        for call in approval["calls"]:
            print(f"  call: {escaped(call['tool'])} {escaped(call['arguments'])}")
        if approval["warning"]:
            print(f"  {printable(approval['warning'])}")
    which = pending[0]["id"] if len(pending) == 1 else "ID"
    which += f" --server {printable(server)}" if server else ""
    print(f"Decide with: loopguard approve {which}, or loopguard deny {which}")


@takes_where
def approve(
    where: Where,
    approval_id: ApprovalId,
    following: Annotated[
        int, Option("--next", min=0, max=10**6, metavar="N", help="Also the rule's next N calls.")
    ] = 0,
) -> None:
    """Let a held tool call through."""
    _decide(where, approval_id, "approve", next=following)


@takes_where
def deny(
    where: Where,
    approval_id: ApprovalId,
    reason: Annotated[str, Option(metavar="TEXT", help="The agent is told this.")] = "",
) -> None:
    """Refuse a held tool call."""
    _decide(where, approval_id, "deny", reason=printable(reason))
