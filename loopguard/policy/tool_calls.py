"""Whether a reply's tool calls pass, are denied, or need a person."""

import re
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from loopguard.config.settings import ApprovalRule
from loopguard.guard.ruling import Ask
from loopguard.policy.call_display import Shown
from loopguard.sessions import controls
from loopguard.store import approvals, records
from loopguard.store.records import Approval, Session, new_id
from loopguard.store.unit_of_work import UnitOfWork
from loopguard.text import clean
from loopguard.wire.body import loads
from loopguard.wire.response import ToolCall


class Match(NamedTuple):
    rule: ApprovalRule
    calls: list[ToolCall]

    @property
    def label(self) -> str:
        return clean(self.rule.label, 1_000)


class Decision(NamedTuple):
    denial: str | None = None  # the reason, if it was denied
    pending: Approval | None = None


def matches(rules: tuple[ApprovalRule, ...], calls: list[ToolCall]) -> list[Match]:
    """The rules that match any of the calls, those that deny first."""
    found = (Match(rule, [call for call in calls if _matches(rule, call)]) for rule in rules)
    return sorted((m for m in found if m.calls), key=lambda m: m.rule.action != "deny")


def _matches(rule: ApprovalRule, call: ToolCall) -> bool:
    return rule.names(call.name) and (
        rule.match is None or any(re.search(rule.match, text) for text in _readings(call.arguments))
    )


def _readings(arguments: str) -> list[str]:
    """Arguments as sent and as the tool will read them, so that escapes hide nothing."""
    texts, values = [arguments], [loads(arguments.encode(errors="replace"))]
    while values:
        value = values.pop()
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, dict):
            values += value.values()
        elif isinstance(value, list):
            values += value
            texts.append(" ".join(word for word in value if isinstance(word, str)))  # an argv
    return texts


def decide(
    work: UnitOfWork,
    ask: Ask,
    turn: records.Call,
    shown: list[tuple[ToolCall, Shown]],
    matched: list[Match],
) -> Decision:
    """A ledger operation. `shown` has all the reply's calls, which stand or fall together."""
    session = work.open_session(ask.lineage.session, ask.caller)
    due = [match for match in matched if _is_due(match, session)]
    if not due:
        return Decision()
    session.updated_at = work.now
    rule, preview = due[0].rule, dict(shown)[due[0].calls[0]].preview
    if ask.settings.observe:
        session.asked_at_turn |= {match.label: session.account.turns for match in due}
        verb = "denied" if rule.action == "deny" else "asked about"
        work.record("observed", session.id, f"Would have {verb} {preview}.", "approval", turn)
        return Decision()
    if rule.action == "deny":
        reason = rule.reason or "a rule forbids it"
        controls.record_denial(work, session, preview, reason, "rule", turn)
        return Decision(reason)
    if session.ordered == "stopped":  # while this reply was on its way
        controls.record_denial(work, session, preview, controls.STOPPED, "operator", turn)
        return Decision(controls.STOPPED)
    if asking := [m for m in due if session.passes.get(m.label, 0) < len(m.calls)]:
        return Decision(pending=_ask_a_person(work, session, ask, turn, shown, asking))
    for label, count in {match.label: len(match.calls) for match in due}.items():
        session.passes[label] -= count
        session.asked_at_turn[label] = session.account.turns
    work.record("approve", session.id, f"Approved in advance: {preview}.", "approval", turn)
    return Decision()


def _is_due(match: Match, session: Session) -> bool:
    since = session.account.turns - session.asked_at_turn.get(match.label, 0)
    return match.rule.every_turns is None or since >= match.rule.every_turns


def _ask_a_person(
    work: UnitOfWork,
    session: Session,
    ask: Ask,
    turn: records.Call,
    shown: list[tuple[ToolCall, Shown]],
    asking: list[Match],
) -> Approval:
    # With the arguments in the digest, a retry on another replica joins only the very same calls.
    request = (ask.lineage.thread, ask.request.chain() if ask.request else 0)
    digest = xxh3_64_hexdigest(ascii((request, [(c.name, c.arguments) for c, _ in shown])).encode())
    if earlier := approvals.awaited_at(work.connection, session.id, digest, turn.started_at):
        return earlier  # it may have been decided while the model answered the retry
    first = dict(shown)[asking[0].calls[0]]
    calls = [{"tool": call.tool, "arguments": call.arguments} for _, call in shown]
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
    )
    approvals.add(work.connection, approval)
    session.waiting_since = session.waiting_since or work.now
    text = f"Waiting for approval of {approval.preview}: loopguard approve {approval.id}"
    work.record(
        "ask", session.id, text, "approval", turn, approval=approval.id, held=approval.preview
    )
    work.announce(
        "approval_pending",
        f"Session {session.id}: {text}",
        session=session.id,
        team=session.caller.team,
        approval=approval.id,
        tool=approval.tool,
        expires_at=approval.expires_at,
    )
    return approval
