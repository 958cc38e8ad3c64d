"""Holds a reply's tool calls, and keeps its client waiting, until they are decided."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from loopguard.guard import routing
from loopguard.guard.channel import Channel
from loopguard.guard.interfaces import ClientConnection, Headers
from loopguard.guard.responses import Refusal, restarting
from loopguard.guard.ruling import Ask
from loopguard.guard.services import Services
from loopguard.policy import call_display, tool_calls
from loopguard.policy.tool_calls import Decision, Match
from loopguard.sessions import controls
from loopguard.sessions.messages import operator_stopped
from loopguard.sessions.turn_cache import Turn, encode_memo
from loopguard.store import approvals as stored
from loopguard.store.ledger import LedgerDown
from loopguard.store.records import Approval
from loopguard.store.unit_of_work import Prefetch, UnitOfWork
from loopguard.text import clean
from loopguard.wire.response import ToolCall
from loopguard.wire.rewriter import PlainRewriter, Rewriter

KEEP_ALIVE_SECONDS = 2
_POLL_SECONDS = 0.2
# How long a decided reply waits for a client that hung up to ask again.
_RETRY_SECONDS = 120


class _Ending(NamedTuple):
    data: bytes
    denied: bool = False


@dataclass(slots=True, eq=False)
class HeldResponse:
    """A reply whose end has not gone to the agent yet."""

    ask: Ask
    turn: Turn
    status: int
    headers: Headers
    flowed: list[bytes]
    editor: Rewriter
    line: str
    gated: bool
    ending: "asyncio.Future[_Ending] | None" = None
    listener: ClientConnection | None = None  # the latest try of its request

    @property
    def plain(self) -> bool:
        return isinstance(self.editor, PlainRewriter)


def _key(ask: Ask) -> tuple[object, ...]:
    """What every try of one request has in common. Its session may be a new guess each time."""
    if ask.request is None:
        return ()
    options, lineage = ask.request.options, ask.lineage
    form = (ask.call.upstream, ask.path, options.model, options.stream)
    return (lineage.scope, lineage.thread, ask.request.chain(), options.previous, *form)


class Approvals:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._held: dict[tuple[object, ...], list[HeldResponse]] = {}

    def retried(self, ask: Ask) -> HeldResponse | None:
        """The reply that an earlier try of this request is still waiting for."""
        for held in self._held.get(_key(ask), ()) if self._held else ():
            # A first turn that names no session looks like a new run of the same prompt, so it
            # counts as a retry only if the earlier one has hung up.
            abandoned = held.listener is not None and held.listener.gone
            if held.ask.lineage.session == ask.lineage.session or (
                abandoned and ask.lineage.parent is None
            ):
                held.listener = None
                return held
        return None

    async def release(self, held: HeldResponse, channel: Channel, again: bool = False) -> None:
        """Finish a reply. `again`: for a retry, which has had none of it yet."""
        agent = held.listener = channel.agent
        if again:
            if not await self._obey_orders(held, agent):
                return
            if not held.plain:
                await agent.start(held.status, held.headers)
                await agent.write(b"".join(held.flowed))
        else:
            calls = held.editor.calls() if held.gated else []
            if matched := tool_calls.matches(held.ask.settings.approvals, calls):
                held.ending = asyncio.ensure_future(self._decide(held, calls, matched))
                self._held.setdefault(_key(held.ask), []).append(held)
        ending = await self._until_decided(held, agent)
        if ending is None:
            return
        if held.plain and not channel.opened:
            headers = held.headers
            if ending.denied:
                headers = routing.without(headers, "x-loopguard-action", "x-loopguard-reason")
                headers += [("x-loopguard-action", "reply"), ("x-loopguard-reason", "denied")]
            await agent.start(held.status, [*headers, ("content-length", str(len(ending.data)))])
        await agent.write(ending.data, last=True)

    async def _obey_orders(self, held: HeldResponse, agent: ClientConnection) -> bool:
        """Refuse a retry in a stopped session, and wait in a paused one. False if it hangs up."""
        session_id = held.turn.call.session_id
        while not agent.gone:
            try:
                session = await self._services.ledger.run(lambda work: work.session(session_id))
            except LedgerDown:
                return True
            if session is None or session.ordered == "active":
                return True
            if session.ordered == "stopped":
                self._forget(held)
                raise Refusal(402, "operator", operator_stopped(session_id), session_id)
            if self._services.draining:
                raise restarting(session_id)
            await asyncio.sleep(_POLL_SECONDS)
        return False

    async def _until_decided(self, held: HeldResponse, agent: ClientConnection) -> _Ending | None:
        """None if the agent is not to be answered."""
        if held.ending is None:
            return _Ending(held.editor.finish(held.line))
        while True:
            done, _ = await asyncio.wait([held.ending], timeout=KEEP_ALIVE_SECONDS)
            if agent.gone:
                held.ending.add_done_callback(lambda _: self._forget_later(held))
                return None
            if done:
                self._forget(held)
                return held.ending.result()
            if self._services.draining and held.plain:
                raise restarting()
            if self._services.draining:
                agent.abort()
                return None
            if not (held.plain or held.ask.settings.observe):
                await agent.write(held.editor.keep_alive())

    def _forget_later(self, held: HeldResponse) -> None:
        asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._forget, held)

    def _forget(self, held: HeldResponse) -> None:
        key = _key(held.ask)
        if others := [other for other in self._held.pop(key, ()) if other is not held]:
            self._held[key] = others

    async def _decide(
        self, held: HeldResponse, calls: list[ToolCall], matched: list[Match]
    ) -> _Ending:
        ledger, ask, turn = self._services.ledger, held.ask, held.turn
        # Masking a whole file takes a while, which neither the loop nor the ledger can spare.
        shown = await asyncio.to_thread(lambda: [(call, call_display.show(call)) for call in calls])
        try:
            decision = await ledger.run(
                lambda work: tool_calls.decide(work, ask, turn.call, shown, matched),
                Prefetch((turn.call.session_id,)),
            )
        except LedgerDown:
            down = "nobody can be asked while LoopGuard's database is down"
            decision = Decision(None if ask.settings.observe else down)
        denial = await self._wait(decision.pending) if decision.pending else decision.denial
        if denial is None:
            return _Ending(held.editor.finish(held.line))
        if turn.memo.calls:  # the provider remembers the calls, and will want their results
            turn.memo.denied = True
            with contextlib.suppress(LedgerDown):
                await ledger.run(
                    lambda work: _save_memo(work, turn), Prefetch(calls=(turn.call.id,))
                )
        text = "\n\n".join(filter(None, (_denial_text(calls, denial), held.line)))
        return _Ending(held.editor.finish(text, drop_calls=True), denied=True)

    async def _wait(self, approval: Approval) -> str | None:
        """Gives the reason for a denial, or None for an approval."""
        deadline = time.monotonic() + approval.expires_at - time.time()

        def look(work: UnitOfWork) -> Approval | None:
            if time.monotonic() > deadline:
                return controls.expire(work, approval.id)
            return stored.find(work.connection, approval.id)

        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                now = await self._services.ledger.run(look)
            except LedgerDown:
                now = None if time.monotonic() > deadline else approval
            if now is None:
                return controls.SILENCE
            if now.state != "pending":
                return None if now.state == "approved" else now.reason


def _denial_text(calls: list[ToolCall], reason: str) -> str:
    tools = ", ".join(dict.fromkeys(clean(call.name, 60) for call in calls))
    text = f"[LoopGuard] The call to {tools} was denied and was not run."
    if len(calls) > 1:
        text = f"[LoopGuard] The {len(calls)} calls to {tools} were denied, and none was run."
    return f"{text} Reason: {reason}" if reason else text


def _save_memo(work: UnitOfWork, turn: Turn) -> None:
    if call := work.call(turn.call.id):
        work.put_call(replace(call, memo=encode_memo(turn.memo)))
