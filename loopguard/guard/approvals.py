"""Holds a reply's tool calls, and keeps its client waiting, until they are decided."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from loopguard.guard import approval_requests, routing, status_line
from loopguard.guard.approval_requests import ApprovalOutcome
from loopguard.guard.flow import Flow
from loopguard.guard.interfaces import ClientConnection, Headers
from loopguard.guard.responses import Refusal, restarting
from loopguard.guard.services import Services
from loopguard.policy import call_display, tool_calls
from loopguard.policy.call import PreparedCall
from loopguard.policy.tool_calls import Match
from loopguard.sessions import controls
from loopguard.sessions.messages import approval_needed, halted_by_person
from loopguard.sessions.turn_cache import Turn, encode_record
from loopguard.store import approvals as stored
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import Approval
from loopguard.store.unit_of_work import Prefetch, UnitOfWork
from loopguard.text import clean
from loopguard.wire.response import ToolCall
from loopguard.wire.rewriter import PlainRewriter, Rewriter

KEEP_ALIVE_SECONDS = 2
_POLL_SECONDS = 0.2
# A rule that takes longer than this in the event loop is tried again in a thread.
_INLINE_SECONDS = 0.002
# How long a decided reply waits for a client that hung up to ask again.
_RETRY_SECONDS = 120
_HOW_TO_BE_TOLD = (
    ". Calls that wait for approval show in `loopguard status`; set `notify` under [alerts] to be "
    "told."
)


class _Remainder(NamedTuple):
    data: bytes
    denied: bool = False


@dataclass(slots=True, eq=False)
class HeldResponse:
    """A reply whose end has not gone to the agent yet."""

    call: PreparedCall
    turn: Turn
    status: int
    headers: Headers
    sent: list[bytes]
    rewriter: Rewriter
    line: str
    gated: bool
    cut_line: str = ""  # set if our output limit cut the reply
    approval: Approval | None = None  # once a person has been asked
    remainder: "asyncio.Future[_Remainder] | None" = None
    clients: list[ClientConnection] = field(default_factory=list)  # one for each try

    @property
    def plain(self) -> bool:
        return isinstance(self.rewriter, PlainRewriter)

    @property
    def abandoned(self) -> bool:
        return bool(self.clients) and all(client.gone for client in self.clients)

    def finish(self) -> _Remainder:
        """The rest of the reply, with its tool calls."""
        if self.cut_line:
            lines = "\n\n".join(filter(None, (self.line, self.cut_line)))
            return _Remainder(self.rewriter.finish_at_limit(lines))
        return _Remainder(self.rewriter.finish(self.line))


def _key(call: PreparedCall) -> tuple[object, ...]:
    """What every try of one request has in common. Its session may be a new guess each time."""
    if call.request is None:
        return ()
    options, lineage = call.request.options, call.lineage
    form = (call.row.upstream, call.path, options.model, options.stream)
    return (lineage.scope, lineage.thread, call.request.chain(), options.previous, *form)


class Approvals:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._held: dict[tuple[object, ...], list[HeldResponse]] = {}

    def retried(self, call: PreparedCall) -> HeldResponse | None:
        """The reply that an earlier try of this request is still waiting for.

        Raises `Refusal` for a request whose tool calls would get past the rules.
        """
        gated, request = call.settings.approvals and not call.settings.observe, call.request
        if gated and request and request.options.background and request.has_tools:
            text = "A background call's tool calls cannot be held for approval. Send it without."
            raise Refusal(400, "approval", text, call.lineage.session)
        for held in self._held.get(_key(call), ()) if self._held else ():
            # A first turn that names no session looks like a new run of the same prompt, so it
            # counts as a retry only if the earlier one has hung up.
            if held.call.lineage.session == call.lineage.session or (
                held.abandoned and call.lineage.parent is None
            ):
                held.clients = [client for client in held.clients if not client.gone]
                return held
        return None

    async def release(self, held: HeldResponse, flow: Flow, again: bool = False) -> None:
        """Finish a reply. `again`: for a retry, which has had none of it yet."""
        client = flow.client
        held.clients.append(client)
        if again:
            if not await self._obey_orders(held, client):
                return
            if not held.plain:
                await client.start(held.status, held.headers)
                await client.write(b"".join(held.sent))
        else:
            calls = held.rewriter.calls() if held.gated else []
            if matched := tool_calls.matches(held.call.settings.approvals, calls, _INLINE_SECONDS):
                held.remainder = asyncio.ensure_future(self._decide(held, calls, matched))
                self._held.setdefault(_key(held.call), []).append(held)
                # Codex hides its status line for as long as a message is unfinished.
                if held.call.client.shows_headings and (text_end := held.rewriter.release_text()):
                    held.sent.append(text_end)
                    await client.write(text_end)
        remainder = await self._until_decided(held, flow)
        if remainder is None:
            return
        flow.result.denied = remainder.denied
        if held.remainder is not None:
            held.turn.released_at = time.time()
        if held.plain and not flow.opened:
            headers = held.headers
            if remainder.denied:
                headers = routing.without(headers, "x-loopguard-action", "x-loopguard-reason")
                headers += [("x-loopguard-action", "reply"), ("x-loopguard-reason", "denied")]
            length = ("content-length", str(len(remainder.data)))
            await client.start(held.status, [*headers, length])
        await client.write(remainder.data, last=True)

    async def _obey_orders(self, held: HeldResponse, client: ClientConnection) -> bool:
        """Refuse a retry in a stopped session, and wait in a paused one. False if it hangs up."""
        session_id = held.turn.call.session_id
        while not client.gone:
            try:
                session = await self._services.ledger.run(lambda work: work.session(session_id))
            except LedgerDown:
                return True
            if session is None or session.ordered == "active":
                return True
            if session.ordered == "stopped":
                self._forget(held)
                message = halted_by_person(session, contact=held.call.settings.contact)
                raise Refusal(402, "operator", message, session_id)
            if self._services.draining:
                raise restarting(session_id)
            await asyncio.sleep(_POLL_SECONDS)
        return False

    async def _until_decided(self, held: HeldResponse, flow: Flow) -> _Remainder | None:
        """None if the agent is not to be answered."""
        if held.remainder is None:
            return held.finish()
        client, call = flow.client, held.call
        while True:
            done, _ = await asyncio.wait([held.remainder], timeout=KEEP_ALIVE_SECONDS)
            if client.gone:
                held.remainder.add_done_callback(lambda _: self._forget_later(held))
                return None
            if done:
                self._forget(held)
                await status_line.clear(flow, call)
                return held.remainder.result()
            if self._services.draining and held.plain:
                raise restarting()
            if self._services.draining:
                client.abort()
                return None
            if held.plain or call.settings.observe:
                continue
            await client.write(held.rewriter.keep_alive())
            if held.approval is not None:
                text = approval_needed(call.caller, held.approval, call.settings.contact)
                await status_line.show(flow, call, text)

    def _forget_later(self, held: HeldResponse) -> None:
        asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._forget, held)

    def _forget(self, held: HeldResponse) -> None:
        key = _key(held.call)
        if others := [other for other in self._held.pop(key, ()) if other is not held]:
            self._held[key] = others

    async def _decide(
        self, held: HeldResponse, calls: list[ToolCall], matched: list[Match]
    ) -> _Remainder:
        ledger, call, turn = self._services.ledger, held.call, held.turn
        if any(match.timed_out for match in matched):
            matched = await asyncio.to_thread(tool_calls.matches, call.settings.approvals, calls)
            if not matched:
                return held.finish()
        # Masking a whole file takes a while, which neither the loop nor the ledger can spare.
        shown = await asyncio.to_thread(lambda: [(c, call_display.show(c)) for c in calls])
        try:
            decision = await ledger.run(
                lambda work: approval_requests.decide(work, call, turn.call, shown, matched),
                Prefetch((turn.call.session_id,)),
            )
        except LedgerDown:
            down = "nobody can be asked while LoopGuard's database is down"
            decision = ApprovalOutcome(None if call.settings.observe else down)
        held.approval = decision.pending
        denial = await self._wait(held, decision.pending) if decision.pending else decision.denial
        if denial is None:
            return held.finish()
        if turn.record.calls:  # the provider remembers the calls, and will want their results
            turn.record.denied = True
            with contextlib.suppress(LedgerDown):
                await ledger.run(
                    lambda work: _save_memo(work, turn), Prefetch(calls=(turn.call.id,))
                )
        text = "\n\n".join(filter(None, (_denial_text(calls, denial), held.line)))
        return _Remainder(held.rewriter.finish(text, drop_calls=True), denied=True)

    async def _wait(self, held: HeldResponse, approval: Approval) -> str | None:
        """Return the reason for a denial, or None for an approval."""
        deadline = time.monotonic() + approval.expires_at - time.time()
        replica, recorded_as_gone = self._services.replica, False

        def look(work: UnitOfWork, gone: bool) -> Approval | None:
            if time.monotonic() > deadline:
                return controls.expire(work, approval.id)
            if gone and not recorded_as_gone:
                stored.mark_hung_up(work.connection, approval.id, replica, work.now)
            elif recorded_as_gone and not gone:
                stored.take_over(work.connection, approval.id, replica)
            return stored.find(work.connection, approval.id)

        while True:
            await asyncio.sleep(_POLL_SECONDS)
            gone = held.abandoned
            try:
                latest = await self._services.ledger.run(partial(look, gone=gone))
                recorded_as_gone = gone
            except LedgerDown:
                latest = None if time.monotonic() > deadline else approval
            if latest is None:
                return controls.SILENCE
            if latest.state != "pending":
                return None if latest.state == "approved" else latest.reason


def _denial_text(calls: list[ToolCall], reason: str) -> str:
    tools = ", ".join(dict.fromkeys(clean(call.name, 60) for call in calls))
    text = f"[LoopGuard] The call to {tools} was denied and was not run."
    if len(calls) > 1:
        text = f"[LoopGuard] The {len(calls)} calls to {tools} were denied, and none was run."
    if reason == controls.SILENCE:
        reason += _HOW_TO_BE_TOLD
    return f"{text} Reason: {reason}" if reason else text


def _save_memo(work: UnitOfWork, turn: Turn) -> None:
    if call := work.call(turn.call.id):
        work.put_call(replace(call, memo=encode_record(turn.record)))
