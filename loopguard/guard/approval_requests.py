"""Writes the verdict on a reply's tool calls to the ledger, and asks a person where one is due."""

from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from loopguard import events
from loopguard.policy import tool_calls
from loopguard.policy.call import PreparedCall
from loopguard.policy.call_display import Shown
from loopguard.policy.tool_calls import Match
from loopguard.sessions import controls, state
from loopguard.store import approvals
from loopguard.store.records import Approval, Call, Session, new_id
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.wire.response import ToolCall


class ApprovalOutcome(NamedTuple):
    denial: str | None = None  # the reason, if the calls were denied
    pending: Approval | None = None


def decide(
    work: UnitOfWork,
    call: PreparedCall,
    row: Call,
    shown: list[tuple[ToolCall, Shown]],
    matched: list[Match],
) -> ApprovalOutcome:
    """A ledger operation. `shown` has all the reply's tool calls, which stand or fall together."""
    session = work.open_session(call.lineage.session, call.caller)
    verdict, due = tool_calls.check(session, matched)
    if not due:
        return ApprovalOutcome()
    session.updated_at = work.now
    preview = dict(shown)[due[0].calls[0]].preview
    place: dict[str, Any] = {
        "session": session.id,
        "reason": "approval",
        "thread": row.thread,
        "call_id": row.id,
    }
    if call.settings.observe:
        session.asked_at_turn |= {match.label: session.account.turns for match in due}
        text = f"Would have {'denied' if verdict == 'deny' else 'asked about'} {preview}."
        work.emit(events.Observed(text=text, **place))
        return ApprovalOutcome()
    if verdict == "deny":
        reason = due[0].rule.reason or "a rule forbids it"
        controls.record_denial(work, session, preview, reason, "rule", row)
        return ApprovalOutcome(reason)
    if verdict == "stopped":
        controls.record_denial(work, session, preview, controls.STOPPED, "operator", row)
        return ApprovalOutcome(controls.STOPPED)
    if verdict == "ask":
        return ApprovalOutcome(pending=_ask_a_person(work, session, call, row, shown, due))
    for label, count in {match.label: len(match.calls) for match in due}.items():
        session.passes[label] -= count
        session.asked_at_turn[label] = session.account.turns
    session.passes = {label: left for label, left in session.passes.items() if left}
    work.emit(events.ToolCallApproved(text=f"Approved in advance: {preview}.", **place))
    return ApprovalOutcome()


def _ask_a_person(
    work: UnitOfWork,
    session: Session,
    call: PreparedCall,
    row: Call,
    shown: list[tuple[ToolCall, Shown]],
    asking: list[Match],
) -> Approval:
    # With the arguments in the digest, a retry on another replica joins only the very same calls.
    request = (call.lineage.thread, call.request.chain() if call.request else 0)
    digest = xxh3_64_hexdigest(ascii((request, [(c.name, c.arguments) for c, _ in shown])).encode())
    if earlier := approvals.awaited_at(work.connection, session.id, digest, row.started_at):
        approvals.take_over(work.connection, earlier.id, row.replica)
        return earlier  # it may have been decided while the model answered the retry
    first = dict(shown)[asking[0].calls[0]]
    calls = [{"tool": each.tool, "arguments": each.arguments} for _, each in shown]
    approval = Approval(
        id=new_id(),
        session_id=session.id,
        digest=digest,
        rule="\n".join(dict.fromkeys(match.label for match in asking)),
        tool=first.tool,
        preview=first.preview,
        calls=msgspec.json.encode(calls).decode(),
        state="pending",
        reason="",
        created_at=work.now,
        expires_at=work.now + min(match.rule.timeout for match in asking),
        replica=row.replica,
    )
    approvals.add(work.connection, approval)
    state.update_clock(work, session, asking=True)
    work.emit(
        events.ApprovalRequested(
            text=f"Waiting for approval of {approval.preview}: loopguard approve {approval.id}",
            session=session.id,
            reason="approval",
            thread=row.thread,
            call_id=row.id,
            approval=approval.id,
            held=approval.preview,
            tool=approval.tool,
            team=session.caller.team,
            expires_at=approval.expires_at,
        )
    )
    return approval
