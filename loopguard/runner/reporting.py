"""Tells the ledger how a run is going."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Self

from loopguard.runner.folder import RunFolder
from loopguard.runner.session import SessionClient
from loopguard.runner.summary import Summary
from loopguard.runner.workflow import Phase
from loopguard.store.runs import HEARTBEAT_SECONDS, MAX_FILES, MAX_GATES, MAX_TEXT, RunRecord


class RunReporter:
    """Use with `async with`, during which a heartbeat shows that the run is alive."""

    def __init__(self, session: SessionClient, folder: RunFolder, phases: Sequence[Phase]) -> None:
        self._session, self._state, self._phases = session, folder.state, phases
        self._waiting_until: float | None = None
        self._summary: Summary | None = None
        self._one_at_a_time = asyncio.Lock()  # or a late heartbeat could erase the outcome

    async def __aenter__(self) -> Self:
        await self._report()
        self._heartbeat = asyncio.create_task(self._beat())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._heartbeat.cancel()

    async def _beat(self) -> None:
        while self._summary is None:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            await self._report()

    @contextlib.asynccontextmanager
    async def waiting_until(self, moment: float) -> AsyncIterator[None]:
        self._waiting_until = moment
        try:
            await self._report()
            yield
        finally:
            self._waiting_until = None

    async def finish(self, summary: Summary) -> None:
        self._summary = summary
        await self._report()

    async def _report(self) -> None:
        async with self._one_at_a_time:
            await self._session.report_run(self._record())

    def _record(self) -> RunRecord:
        state, summary = self._state, self._summary
        record = RunRecord(
            attempts=state.attempts,
            score=state.best_score,
            waiting_until=self._waiting_until,
            gates=state.gates[:MAX_GATES],
            phase_caps={phase.account: phase.caps() for phase in self._phases if phase.caps()},
            changed_gate_files=[path[:MAX_TEXT] for path in state.changed_gate_files[:MAX_FILES]],
            changed_gate_file_count=len(state.changed_gate_files),
        )
        if summary is not None:
            record.outcome, record.exit_code = summary["outcome"], summary["exit_code"]
            record.reason, record.message = summary["reason"], summary["message"][:MAX_TEXT]
        return record
