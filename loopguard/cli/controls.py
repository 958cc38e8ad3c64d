"""`loopguard resume | pause | stop | steer | approvals | approve | deny`.

They write to the ledger, so they reach every replica and every `loopguard run` that shares it.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from loopguard.cli import options
from loopguard.cli.output import local, print_json, printable

if TYPE_CHECKING:
    from loopguard.store.records import Approval, Session

ApprovalId = Annotated[str, Argument(metavar="ID", help="As `loopguard approvals` shows it.")]


def _on_session(
    config: Path | None,
    database: str | None,
    given: str,
    control: Callable[..., "Session"],
    *arguments: Any,
) -> "Session":
    from loopguard.cli.sessions import find
    from loopguard.store.transaction import transact

    ledger = options.open_ledger(config, database)[1]
    session_id = find(ledger, given).id
    # Whether there is a webhook is for the server's config to say, which this one may not be.
    return transact(ledger, lambda work: control(work, session_id, *arguments), announces=True)


def _on_approval(
    config: Path | None,
    database: str | None,
    given: str,
    control: Callable[..., "Approval"],
    argument: object,
) -> "Approval":
    from loopguard.store.transaction import transact

    ledger = options.open_ledger(config, database)[1]
    return transact(ledger, lambda work: control(work, given.strip().lower(), argument))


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
) -> None:
    """Lift a stop or pause ("that was no loop"), or raise a session's caps."""
    from loopguard.config.validation import as_flag, validate
    from loopguard.sessions import controls
    from loopguard.spend.caps import CapSettings

    given = {
        "max_usd": max_usd,
        "max_tokens": max_tokens,
        "max_turns": max_turns,
        "timeout": timeout,
    }
    caps = validate(CapSettings, given, lambda location: as_flag(location[0])).caps()
    session = _on_session(config, database, session_id, controls.resume, caps, phase)
    if session.state != "active":
        print(f"{session.id} is still at its cap. {session.message}")
        raise Exit(1)
    print(f"Resumed {session.id}. If its agent has exited, start it again in the same session.")


def pause(
    session_id: options.SessionId, config: options.Config = None, database: options.Database = None
) -> None:
    """Hold a session's next calls until it is resumed."""
    from loopguard.sessions import controls

    print(f"Paused {_on_session(config, database, session_id, controls.pause).id}.")


def stop(
    session_id: options.SessionId, config: options.Config = None, database: options.Database = None
) -> None:
    """Refuse a session's calls from now on."""
    from loopguard.sessions import controls

    print(f"Stopped {_on_session(config, database, session_id, controls.stop).id}.")


def steer(
    session_id: options.SessionId,
    text: Annotated[list[str], Argument(help="The message.")],
    config: options.Config = None,
    database: options.Database = None,
) -> None:
    """Put a message into the agent's next turn."""
    from loopguard.sessions import controls

    session = _on_session(config, database, session_id, controls.steer, " ".join(text))
    halted = session.state == "stopped" or session.ordered == "paused"
    when = f"once it is resumed: it is {session.state}" if halted else "with its next turn"
    print(f"{session.id} gets the message {when}.")


def approvals(
    as_json: options.Json = False, config: options.Config = None, database: options.Database = None
) -> None:
    """Show the tool calls that wait for a person."""
    from loopguard.sessions import views
    from loopguard.store import approvals

    with options.open_ledger(config, database)[1].read() as connection:
        pending = [views.approval(approval) for approval in approvals.pending(connection)]
    if as_json:
        return print_json(pending)
    if not pending:
        return print("Nothing waits for approval.")
    for approval in pending:
        until = local(approval["expires_at"], "%H:%M:%S")
        print(f"{approval['id']}  session {approval['session']}, denied at {until} if undecided")
        print(f"  rule: {printable(approval['rule'])}")
        for call in approval["calls"]:
            print(f"  call: {call['tool']} {_spelled_out(call['arguments'])}")
    return print("Decide with: loopguard approve ID, or loopguard deny ID")


def _spelled_out(text: str) -> str:
    """What a terminal would hide or act on is shown as an escape."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def approve(
    approval_id: ApprovalId,
    following: Annotated[
        int, Option("--next", min=0, max=10**6, metavar="N", help="Also the rule's next N calls.")
    ] = 0,
    config: options.Config = None,
    database: options.Database = None,
) -> None:
    """Let a held tool call through."""
    from loopguard.sessions import controls

    approval = _on_approval(config, database, approval_id, controls.approve, following)
    print(f"Approved {approval.preview}.")


def deny(
    approval_id: ApprovalId,
    reason: Annotated[str, Option(metavar="TEXT", help="The agent is told this.")] = "",
    config: options.Config = None,
    database: options.Database = None,
) -> None:
    """Refuse a held tool call."""
    from loopguard.sessions import controls

    approval = _on_approval(config, database, approval_id, controls.deny, reason)
    print(f"Denied {approval.preview}.")


COMMANDS: tuple[Callable[..., None], ...] = (resume, pause, stop, steer, approve, deny)
