"""Holds a reply's tool calls until a person, or a rule, has decided."""

import asyncio
import contextlib
import re
import time
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from loopguard.config.settings import ApprovalRule
from loopguard.guard import controls
from loopguard.guard.admission import Ask
from loopguard.guard.channel import Channel
from loopguard.guard.core import Core
from loopguard.guard.ports import Headers
from loopguard.guard.refusal import Refusal
from loopguard.guard.turns import Turn, encode_memo
from loopguard.loops import mask_secrets
from loopguard.store import approvals as stored
from loopguard.store.book import Book, Wants
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import Approval, Session, clean, new_id
from loopguard.wire.body import loads
from loopguard.wire.editor import Editor, PlainEditor
from loopguard.wire.reading import Call

KEEP_ALIVE_SECONDS = 2
_POLL_SECONDS = 0.2
# How long a decided reply waits for a client that hung up to ask again.
_RETRY_SECONDS = 120


@dataclass(slots=True)
class Withheld:
    """A reply whose end has not gone to the agent yet."""

    ask: Ask
    turn: Turn
    status: int
    headers: Headers
    flowed: list[bytes]
    editor: Editor
    line: str
    gated: bool
    ending: "asyncio.Future[_Ending] | None" = None


class _Ending(NamedTuple):
    data: bytes
    denied: bool


class _Decision(NamedTuple):
    denial: str | None = None  # the reason, if it was denied
    pending: Approval | None = None


def _key(ask: Ask) -> tuple[str, str, str, int]:
    chain = ask.request.chain() if ask.request else 0
    return ask.caller.key_id, ask.lineage.session, ask.lineage.thread, chain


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


def matching(rules: tuple[ApprovalRule, ...], calls: list[Call]) -> list[tuple[ApprovalRule, Call]]:
    """Each rule with the first call that it matches, those that deny first."""
    found = []
    for rule in rules:
        for call in calls:
            texts = _readings(call.arguments) if rule.names(call.name) else []
            if any(rule.match is None or re.search(rule.match, text) for text in texts):
                found.append((rule, call))
                break
    return sorted(found, key=lambda pair: pair[0].action != "deny")


def _preview(call: Call) -> str:
    return clean(f"{clean(call.name, 60)}({mask_secrets(call.arguments[:2000])[:80]})")


class Approvals:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._held: dict[tuple[str, str, str, int], Withheld] = {}

    def retried(self, ask: Ask) -> Withheld | None:
        """The reply that an earlier try of this request is still waiting for."""
        return self._held.get(_key(ask)) if self._held else None

    async def release(self, held: Withheld, channel: Channel, again: bool = False) -> None:
        """Finish a reply. `again`: for a retry, which has had none of it yet."""
        agent, plain = channel.agent, isinstance(held.editor, PlainEditor)
        if again and not plain:
            await agent.start(held.status, held.headers)
            await agent.write(b"".join(held.flowed))
        if held.ending is None:
            calls = held.editor.calls() if held.gated else []
            if matched := matching(held.ask.settings.approvals, calls):
                held.ending = asyncio.ensure_future(self._decide(held, calls, matched))
                self._held[_key(held.ask)] = held
        ending = _Ending(held.editor.finish(held.line), False) if held.ending is None else None
        while ending is None and held.ending is not None:
            done, _ = await asyncio.wait([held.ending], timeout=KEEP_ALIVE_SECONDS)
            if agent.gone:
                return None
            if done:
                ending = held.ending.result()
                self._forget(held)
            elif self._core.draining and plain:
                raise Refusal(503, "shutdown", "LoopGuard is restarting. Try again.")
            elif self._core.draining:
                return agent.abort()
            elif not plain:
                await agent.write(held.editor.keep_alive())
        assert ending is not None
        if plain and not channel.opened:
            headers = held.headers
            if ending.denied:
                headers = [
                    h for h in headers if h[0] not in ("x-loopguard-action", "x-loopguard-reason")
                ]
                headers += [("x-loopguard-action", "reply"), ("x-loopguard-reason", "denied")]
            await agent.start(held.status, [*headers, ("content-length", str(len(ending.data)))])
        return await agent.write(ending.data, last=True)

    def _forget(self, held: Withheld) -> None:
        if self._held.get(_key(held.ask)) is held:
            del self._held[_key(held.ask)]

    async def _decide(
        self, held: Withheld, calls: list[Call], matched: list[tuple[ApprovalRule, Call]]
    ) -> _Ending:
        ledger, turn = self._core.ledger, held.turn
        wants = Wants((turn.call.session_id,))
        try:
            decision = await ledger.run(lambda book: _open(book, held, calls, matched), wants)
        except LedgerDown:
            decision = _Decision("nobody can be asked while LoopGuard's database is down")
        denial = await self._wait(decision.pending) if decision.pending else decision.denial
        asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._forget, held)
        if denial is None:
            return _Ending(held.editor.finish(held.line), False)
        if turn.memo.calls:  # the provider remembers the calls, and will want their results
            turn.memo.denied = True
            with contextlib.suppress(LedgerDown):
                await ledger.run(lambda book: _save_memo(book, turn), Wants(calls=(turn.call.id,)))
        tools = ", ".join(dict.fromkeys(clean(call.name, 60) for call in calls))
        line = f"[LoopGuard] The call to {tools} was denied and was not run."
        return _Ending(
            held.editor.finish(f"{line} Reason: {denial}" if denial else line, drop_calls=True),
            True,
        )

    async def _wait(self, approval: Approval) -> str | None:
        """Gives the reason for a denial, or None for an approval."""
        deadline = time.monotonic() + approval.expires_at - time.time()
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            late = time.monotonic() > deadline
            try:
                now = await self._core.ledger.run(
                    (lambda book: controls.expire(book, approval.id))
                    if late
                    else (lambda book: stored.find(book.connection, approval.id))
                )
            except LedgerDown:
                now = None if late else approval
            if now is None or now.state != "pending":
                return (
                    None
                    if now and now.state == "approved"
                    else now.reason
                    if now
                    else controls.SILENCE
                )


def _save_memo(book: Book, turn: Turn) -> None:
    if call := book.call(turn.call.id):
        book.put_call(replace(call, memo=encode_memo(turn.memo)))


def _open(
    book: Book, held: Withheld, calls: list[Call], matched: list[tuple[ApprovalRule, Call]]
) -> _Decision:
    ask, record = held.ask, held.turn.call
    session = book.open_session(ask.lineage.session, ask.caller)
    due = [(rule, call) for rule, call in matched if _is_due(rule, session)]
    if not due:
        return _Decision()
    rule, call = due[0]
    if ask.settings.observe:
        verb = "denied" if rule.action == "deny" else "asked about"
        session.asked_at_turn[rule.label] = session.account.turns
        book.record(
            "observed", session.id, f"Would have {verb} {_preview(call)}.", "approval", record
        )
        return _Decision()
    if rule.action == "deny":
        reason = rule.reason or "a rule forbids it"
        controls.record_denial(book, session, _preview(call), reason, "rule")
        return _Decision(reason)
    unpassed = [pair for pair in due if not session.passes.get(pair[0].label)]
    for label in {rule.label for rule, _ in due} & session.passes.keys() if not unpassed else ():
        session.passes[label] -= 1
    if not unpassed:
        book.record(
            "approve", session.id, f"Approved in advance: {_preview(call)}.", "approval", record
        )
        return _Decision()
    rule, call = unpassed[0]
    # With the arguments in the digest, a retry on another replica joins only the very same calls.
    digest = xxh3_64_hexdigest(repr((_key(ask), [c[1:] for c in calls])).encode(errors="replace"))
    for approval in stored.pending(book.connection, session.id):
        if approval.digest == digest:
            return _Decision(pending=approval)
    shown = [
        {
            "tool": clean(c.name),
            "arguments": mask_secrets(c.arguments).encode(errors="replace").decode(),
        }
        for c in calls
    ]
    approval = Approval(
        id=new_id(),
        session_id=session.id,
        digest=digest,
        rule=rule.label,
        tool=clean(call.name),
        preview=_preview(call),
        calls=msgspec.json.encode(shown).decode(),
        state="pending",
        reason="",
        created_at=book.now,
        expires_at=book.now + rule.timeout,
    )
    stored.add(book.connection, approval)
    session.waiting_since = session.waiting_since or book.now
    text = f"Waiting for approval of {approval.preview}: loopguard approve {approval.id}"
    book.record("ask", session.id, text, "approval", record, approval=approval.id)
    book.announce(
        "approval_pending",
        f"Session {session.id}: {text}",
        session=session.id,
        team=session.caller.team,
        approval=approval.id,
        tool=approval.tool,
        expires_at=approval.expires_at,
    )
    return _Decision(pending=approval)


def _is_due(rule: ApprovalRule, session: Session) -> bool:
    since = session.account.turns - session.asked_at_turn.get(rule.label, 0)
    return rule.every_turns is None or since >= rule.every_turns
