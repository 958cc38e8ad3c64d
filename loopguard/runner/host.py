"""The LoopGuard behind a run: a private one, or a team's."""

import contextlib
import os
import sys
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from loopguard.config import Settings
from loopguard.errors import ConfigError
from loopguard.guard.interfaces import Headers
from loopguard.local import running
from loopguard.runner.failures import Exit, RunFailed
from loopguard.runner.folder import SavedRun
from loopguard.runner.output import say, warn
from loopguard.runner.routing import Routing, own_key
from loopguard.runner.session import AccountStatus, GuardUnreachable, SessionClient
from loopguard.runner.workflow import Phase
from loopguard.server import TOKEN_VARIABLE, Server
from loopguard.spend.caps import CAP_NAMES, Account, CapSettings
from loopguard.store.unit_of_work import Prefetch, UnitOfWork


class GuardHost:
    """Gives a run's caps to its LoopGuard.

    A private one has them as its config, so that a resumed run can have larger ones. A team's
    is sent them, and there they can only tighten.
    """

    def __init__(
        self, session: SessionClient, server: Server | None, state: SavedRun, settings: Settings
    ) -> None:
        self.session, self.server, self._state, self._settings = session, server, state, settings

    async def open(self, phases: Sequence[Phase], ledger: str) -> None:
        """Send the run's caps. Raises `ConfigError` if the ledger lacks what the run has spent."""
        state = self._state
        try:
            status = await self.session.read()
            moved = state.ledger not in ("", ledger) and not status.updated_at
            if moved or status.turns < state.turns:
                raise ConfigError(
                    f"{ledger} does not hold what {state.id} has spent. It ran on {state.ledger}: "
                    "give the same --database or --server, and the same key."
                )
            # A team's server would count the wait at a checkpoint, so there we keep the time alone.
            waits = any(phase.checkpoint for phase in phases)
            caps = self._unsent("", self._settings.session, ("timeout",) if waits else ())
            status = await self.session.tighten(caps)
        except GuardUnreachable as error:
            raise ConfigError(str(error)) from None
        state.ledger = ledger
        if status.observing:
            warn("that LoopGuard only observes: it holds no cap, and stops no loop.")
        _say_if_tighter(self._settings.session, status)
        if status.seconds > state.seconds:
            await self.set_clocks_back()

    async def enter(self, phase: Phase) -> None:
        """Tell the session that a phase begins, and send its caps."""
        if phase.name:
            change = {"phase": phase.account, "phase_caps": self._unsent(phase.account, phase)}
            try:
                status = await self.session.tighten(change)
            except GuardUnreachable as error:
                self._state.sent = [s for s in self._state.sent if s.split("=")[0] != phase.account]
                raise RunFailed(Exit.AGENT, "server", str(error)) from None
            _say_if_tighter(phase, status.phase(phase.account))

    def _unsent(
        self, account: str, caps: CapSettings, skipped: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Return the caps not yet sent. Sending one again would undo a person's raising of it."""
        if self.server is not None:  # a private one has them as its config
            return {}
        unsent: dict[str, Any] = {}
        for name in CAP_NAMES:
            value = getattr(caps, name)
            mark = f"{account}={name}={value}"
            if value is not None and name not in skipped and mark not in self._state.sent:
                self._state.sent = [*self._state.sent, mark]
                unsent[name] = str(value)
        return unsent

    async def set_clocks_back(self) -> None:
        """Set the session's clocks back to ours, which stand still while no run is going on."""
        if self.server is None:
            return
        state, session_id = self._state, self.session.status.id

        def set_back(work: UnitOfWork) -> None:
            session = work.session(session_id)
            assert session is not None
            clocks: list[tuple[Account | None, float]] = [(session.account, state.seconds)]
            clocks += [(session.phases.get(n), p.seconds) for n, p in state.phases.items()]
            for account, seconds in clocks:
                if account is not None:
                    account.waited += max(account.used("timeout", time.time()) / 1000 - seconds, 0)

        await self.server.services.ledger.run(set_back, Prefetch((session_id,)))


def _say_if_tighter(caps: CapSettings, in_force: AccountStatus) -> None:
    for name in CAP_NAMES:
        wanted, held = getattr(caps, name), getattr(in_force, name)
        # The margin is for rounding on the way through JSON.
        if wanted is not None and held is not None and held < float(wanted) * 0.999999:
            say(f"A run cannot loosen a cap on a server: {name} stays at {held:g}.")


def _private_settings(settings: Settings, routing: Routing, phases: Sequence[Phase]) -> Settings:
    by_phase = dict(settings.phases)
    for phase in phases:
        # The workflow's caps are laid over those that the config has for a phase of that name.
        name_in_config = next(
            (name for name in settings.phases if name.casefold() == phase.account.casefold()), None
        )
        configured = CapSettings() if name_in_config is None else by_phase.pop(name_in_config)
        own: dict[str, Any] = {
            name: cap for name in CAP_NAMES if (cap := getattr(phase, name)) is not None
        }
        by_phase[phase.account] = configured.model_copy(update=own)
    # A team's caps stand in place of the session's, and must not loosen those of the run.
    teams = {name: _tightest(caps, settings.session) for name, caps in settings.teams.items()}
    return settings.replacing(
        host="127.0.0.1",
        admin_host=None,
        tls_cert=None,
        tls_key=None,
        port=0,
        admin_port=0,
        intercept_port=0,
        drain_timeout=1.0,
        observe=False,
        upstreams=routing.upstreams,
        phases=by_phase,
        teams=teams,
    )


def _tightest(caps: CapSettings, limit: CapSettings) -> CapSettings:
    pairs = {name: (getattr(caps, name), getattr(limit, name)) for name in CAP_NAMES}
    lower: dict[str, Any] = {name: min(pair) for name, pair in pairs.items() if None not in pair}
    return caps.model_copy(update=lower)


@contextlib.asynccontextmanager
async def hosting(
    settings: Settings,
    server_url: str | None,
    routing: Routing,
    phases: Sequence[Phase],
    state: SavedRun,
    labels: Headers,
) -> AsyncIterator[GuardHost]:
    async with contextlib.AsyncExitStack() as stack:
        server = None
        if server_url is None:
            # It is not told of the config file, so an agent that edits the file gains nothing.
            server = await stack.enter_async_context(
                Server(_private_settings(settings, routing, phases))
            )
            stack.callback(server.abandon_calls)
            stack.enter_context(running.recorded(server, private=True))
            # The token is shown only to a person, never to a log that the agent could read.
            shown = sys.stderr.isatty() and not os.environ.get(TOKEN_VARIABLE)
            say(f"Watch it at {server.admin_url}/" + (f"#token={server.token}" if shown else ""))
        session = SessionClient(
            server.url if server else server_url or "", state.id, own_key(), labels
        )
        stack.push_async_callback(session.close)
        host = GuardHost(session, server, state, settings)
        await host.open(phases, server.services.database.label if server else server_url or "")
        yield host
