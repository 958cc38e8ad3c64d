"""`loopguard resume | pause | stop | steer | rename | approvals | approve | deny`.

They write to the ledger, so they reach every replica and every `loopguard run` that shares it.
"""

from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Exit, Option

from loopguard.cli import options
from loopguard.cli.client import Where, segment
from loopguard.cli.output import escaped, local, print_json, printable
from loopguard.cli.sessions import View, session_path

ApprovalId = Annotated[str, Argument(metavar="ID", help="As `loopguard approvals` shows it.")]


def act_on_session(where: Where, given: str, action: str, **body: Any) -> View:
    """Post an action to a session, print what it did, and return the session."""
    session: View = where.first_that_has(
        lambda api: api.post(f"{session_path(api, given)}/{action}", **body)
    )
    print(printable(session["outcome"]))
    return session


def _decide(where: Where, given: str, action: str, **body: Any) -> None:
    path = f"/api/approvals/{segment(given.strip().lower())}/{action}"
    print(printable(where.first_that_has(lambda api: api.post(path, **body))["outcome"]))


def resume(
    session_id: options.SessionId,
    max_usd: options.MaxUsd = None,
    max_tokens: options.MaxTokens = None,
    max_turns: options.MaxTurns = None,
    timeout: options.Timeout = None,
    phase: Annotated[
        str, Option(metavar="NAME", help="Raise this phase's caps, not the session's.")
    ] = "",
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Lift a stop or pause ("that was no loop"), or raise a session's caps."""
    session = act_on_session(
        Where(config, database, server),
        session_id,
        "resume",
        max_usd=max_usd,
        max_tokens=max_tokens,
        max_turns=max_turns,
        timeout=timeout,
        phase=phase,
    )
    if session.get("exempt"):
        print("To allow this from now on, add to loopguard.toml:")
        for line in "\n".join(session["exempt"]).splitlines():
            print(f"  {printable(line)}")
    if session["blocked"]:
        raise Exit(1)


def pause(
    session_id: options.SessionId,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Hold a session's next calls until it is resumed."""
    act_on_session(Where(config, database, server), session_id, "pause")


def stop(
    session_id: options.SessionId,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Refuse a session's calls from now on."""
    act_on_session(Where(config, database, server), session_id, "stop")


def steer(
    session_id: options.SessionId,
    text: Annotated[list[str], Argument(help="The message.")],
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Put a message into the agent's next turn."""
    message = " ".join(text).encode(errors="replace").decode()
    act_on_session(Where(config, database, server), session_id, "steer", text=message)


def rename(
    session_id: options.SessionId,
    title: Annotated[list[str], Argument(help='The new name, or "" for none.')],
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Give a session a name to show in lists. Its id stays."""
    name = printable(" ".join(title))
    act_on_session(Where(config, database, server), session_id, "rename", title=name)


def approvals(
    as_json: options.Json = False,
    revoke: Annotated[
        str | None,
        Option(metavar="SESSION", help="Take back the calls that `approve --next` allowed."),
    ] = None,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Show the tool calls that wait for a person."""
    where = Where(config, database, server)
    if revoke is not None:
        act_on_session(where, revoke, "revoke-passes")
        return
    pending = pending_approvals(where)
    if as_json:
        print_json(pending)
    elif pending:
        print_approvals(pending, server)
    else:
        print("Nothing waits for approval.")


def pending_approvals(where: Where) -> list[View]:
    """List what waits at the likeliest LoopGuard, and at every other one that runs here."""
    found = (approval for api in where.all_running() for approval in api.get("/api/approvals"))
    return list({approval["id"]: approval for approval in found}.values())


def print_approvals(pending: list[View], server: str | None) -> None:
    for approval in pending:
        until = local(approval["expires_at"], "%H:%M:%S")
        print(f"{approval['id']}  session {approval['session']}, denied at {until} if undecided")
        print(f"  rule: {printable(approval['rule'])}")
        for call in approval["calls"]:
            print(f"  call: {escaped(call['tool'])} {escaped(call['arguments'])}")
        if approval["warning"]:
            print(f"  {printable(approval['warning'])}")
    which = pending[0]["id"] if len(pending) == 1 else "ID"
    which += f" --server {printable(server)}" if server else ""
    print(f"Decide with: loopguard approve {which}, or loopguard deny {which}")


def approve(
    approval_id: ApprovalId,
    following: Annotated[
        int, Option("--next", min=0, max=10**6, metavar="N", help="Also the rule's next N calls.")
    ] = 0,
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Let a held tool call through."""
    _decide(Where(config, database, server), approval_id, "approve", next=following)


def deny(
    approval_id: ApprovalId,
    reason: Annotated[str, Option(metavar="TEXT", help="The agent is told this.")] = "",
    config: options.Config = None,
    database: options.Database = None,
    server: options.Server = None,
) -> None:
    """Refuse a held tool call."""
    _decide(Where(config, database, server), approval_id, "deny", reason=printable(reason))


COMMANDS: tuple[Callable[..., None], ...] = (resume, pause, stop, steer, approve, deny, rename)
