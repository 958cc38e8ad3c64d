"""The one writer. Operations that arrive together share a transaction and its commit.

An operation is a function of a `UnitOfWork`. It may be run more than once, so it must change
nothing else.

Whatever can wait, for a network, a lock or a disk, runs in the ledger's thread, so a slow commit
never stalls a stream. A brief SQLite transaction waits for none of them, and takes less time than
waking a thread, so that is run in the event loop while the thread is idle.
"""

import asyncio
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from loopguard.store import tables
from loopguard.store.database import Database, DatabaseError, cause
from loopguard.store.sql import Sql
from loopguard.store.transaction import CommitUnknown, commit
from loopguard.store.unit_of_work import NO_PREFETCH, Contended, Prefetch, UnitOfWork

T = TypeVar("T")
log = logging.getLogger("loopguard")

_MAX_PER_BATCH = 256
# Near a cap or an alert an optimistic commit would be rolled back, so lock first for this long.
_LOCKING_SECONDS = 1
_RETRY_SECONDS = 0.25
_STALLED_SECONDS = 6
# After one brief transaction as slow as this, the disk is not trusted for a while.
_SLOW_SECONDS, _DISTRUST_SECONDS = 0.05, 2
_COMMITS_PER_CHECKPOINT = 400


class LedgerDown(DatabaseError):
    """`unsure`: the operation was begun, and may have been committed after all."""

    def __init__(self, message: str, unsure: bool = False) -> None:
        super().__init__(message)
        self.unsure = unsure


@dataclass(slots=True)
class _Job:
    operation: Callable[[UnitOfWork], Any]
    prefetch: Prefetch
    future: asyncio.Future[Any]
    keep: Any = None  # if set, the job is retried until it is done, and this describes it


class Ledger:
    def __init__(self, database: Database, on_commit: Callable[[UnitOfWork], None]) -> None:
        self.database = database
        self._errors: tuple[type[Exception], ...] = (CommitUnknown, *database.errors)
        self.announces = False
        self.down = ""  # why, while the database cannot be used
        self._on_commit = on_commit
        self._loop = asyncio.get_running_loop()
        self._queue: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._waiting: set[asyncio.Future[Any]] = set()
        self._kept: dict[asyncio.Future[Any], Any] = {}
        self._backlog: deque[_Job] = deque()
        self._busy_since = 0.0
        self._sql: Sql | None = None  # the thread's while it has jobs, else the loop's
        self._in_thread = 0
        self._brief: list[_Job] = []
        self._distrusted_until = self._locking_until = 0.0
        self.commits = self._checkpoint_at = 0
        self._thread = threading.Thread(target=self._work, name="ledger", daemon=True)
        self._thread.start()

    def run(
        self, operation: Callable[[UnitOfWork], T], prefetch: Prefetch = NO_PREFETCH
    ) -> asyncio.Future[T]:
        """Fails with `LedgerDown`, at once if the database is known to be down.

        An operation that names its rows in `prefetch` is taken to be brief.
        """
        future: asyncio.Future[T] = self._loop.create_future()
        if self.down:
            future.set_exception(LedgerDown(self.down))
        else:
            self._waiting.add(future)
            self._submit(_Job(operation, prefetch, future))
        return future

    def run_until_committed(
        self, operation: Callable[[UnitOfWork], None], prefetch: Prefetch, keep: Any
    ) -> asyncio.Future[None]:
        """Retry until it is committed. The future does not wait out an outage, and never fails."""
        future: asyncio.Future[None] = self._loop.create_future()
        self._kept[future] = keep
        if self.down:
            future.set_result(None)
        else:
            self._waiting.add(future)
        self._submit(_Job(operation, prefetch, future, keep))
        return future

    def _submit(self, job: _Job) -> None:
        if self.database.shared:
            self._hand_over([job])
            return
        if not self._brief:
            self._loop.call_soon(self._run_brief)
        self._brief.append(job)

    def _hand_over(self, jobs: list[_Job]) -> None:
        self._in_thread += len(jobs)
        for job in jobs:
            self._queue.put(job)

    def _run_brief(self) -> None:
        jobs, self._brief = self._brief, []
        began, sql = time.monotonic(), self._sql
        idle = not (self._in_thread or self.down) and self.commits < self._checkpoint_at
        brief = len(jobs) <= _MAX_PER_BATCH and all(job.prefetch is not NO_PREFETCH for job in jobs)
        if sql is None or not (idle and brief) or began < self._distrusted_until:
            return self._hand_over(jobs)
        jobs = [job for job in jobs if job.keep is not None or not job.future.done()]
        try:
            sql.wait_for_locks(False)
            results, work = self._commit(sql, jobs)
        except Exception:  # the thread tries again, waits for locks, and deals with what is wrong
            sql.abandon()
            return self._hand_over(jobs)
        if time.monotonic() - began > _SLOW_SECONDS:
            self._distrusted_until = time.monotonic() + _DISTRUST_SECONDS
        return self._done(jobs, results, work)

    def _commit(self, sql: Sql, jobs: list[_Job]) -> tuple[list[Any], UnitOfWork]:
        # With nothing to do, this is a probe. It has to write, as a full disk still reads.
        operations = [job.operation for job in jobs] or [_probe]
        prefetch = [job.prefetch for job in jobs] or [NO_PREFETCH]
        optimistic = self.database.shared and time.monotonic() > self._locking_until
        try:
            results, work = commit(
                self.database, sql, operations, prefetch, self.announces, optimistic
            )
        except Contended:
            self._locking_until = time.monotonic() + _LOCKING_SECONDS
            results, work = commit(self.database, sql, operations, prefetch, self.announces)
        self.commits += 1
        return results[: len(jobs)], work

    def check_stall(self) -> None:
        """A database that neither answers nor fails must not hang the calls that wait for it."""
        since = self._busy_since
        if since and time.monotonic() - since > _STALLED_SECONDS:
            self._went_down("it does not answer")

    async def close(self, patience: float) -> list[Any]:
        """Finish the work in hand. Returns what `run_until_committed` could not commit."""
        deadline = time.monotonic() + patience
        while self._kept and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        self._queue.put(None)
        await asyncio.to_thread(self._thread.join, 1)
        return list(self._kept.values())

    def _went_down(self, why: str) -> None:
        if not self.down:
            log.error(
                "The database %s is down: %s. Capped calls get 503.", self.database.label, why
            )
        self.down = f"The database is down: {why}"
        waiting, self._waiting = self._waiting, set()
        for future in waiting:
            if future.done():
                continue
            if future in self._kept:
                future.set_result(None)
            else:
                future.set_exception(LedgerDown(self.down, unsure=True))

    def _done(self, jobs: list[_Job], results: list[Any], work: UnitOfWork | None) -> None:
        if self.down and work is not None and not self._backlog:
            self.down = ""
            log.warning("The database %s is back.", self.database.label)
        for job, result in zip(jobs, results, strict=True):
            self._waiting.discard(job.future)
            self._kept.pop(job.future, None)
            if job.future.done():
                continue
            if work is None and job.keep is None:
                job.future.set_exception(result)
            else:
                job.future.set_result(result if work else None)
        if work is not None:
            self._on_commit(work)

    def _returned(self, count: int) -> None:
        self._in_thread -= count

    # The rest runs in the ledger's thread.

    def _work(self) -> None:
        failed, taken = False, 0
        while (batch := self._take(failed)) is not None:
            jobs, taken = batch[0], taken + batch[1]
            self._busy_since = time.monotonic()
            failed = not self._attempt(jobs)
            self._busy_since = 0
            if not failed and not self._backlog:  # only now may the loop use the connection
                self._tell(self._returned, taken)
                taken = 0
        if self._sql is not None:
            self._sql.close()

    def _take(self, failed: bool) -> tuple[list[_Job], int] | None:
        """The next batch, and how many jobs were taken from the queue for it."""
        if failed:
            time.sleep(_RETRY_SECONDS)
        jobs = [self._backlog.popleft() for _ in range(min(len(self._backlog), _MAX_PER_BATCH))]
        taken = 0
        while len(jobs) < _MAX_PER_BATCH and not (
            (jobs or taken or failed) and self._queue.empty()
        ):
            job = self._queue.get()
            if job is None:
                return None
            taken += 1
            if job.keep is not None or not job.future.done():
                jobs.append(job)
        return jobs, taken

    def _attempt(self, jobs: list[_Job]) -> bool:
        fresh = self._sql is None
        try:
            sql = self._sql = self._sql or Sql.open(self.database)
            sql.wait_for_locks(True)
            if self.commits >= self._checkpoint_at:
                sql.checkpoint()
                self._checkpoint_at = self.commits + _COMMITS_PER_CHECKPOINT
            results, work = self._commit(sql, jobs)
        except self._errors as error:
            if self._sql is not None:
                self._sql.close()
                self._sql = None
            # A grant or a message that was committed after all must not be applied twice.
            repeatable = not isinstance(error, CommitUnknown) and "lock" not in cause(error)
            if repeatable and not fresh and self.database.shared:
                return self._attempt(jobs)  # the server may only have dropped an idle connection
            self._backlog.extendleft(job for job in reversed(jobs) if job.keep is not None)
            self._tell(self._went_down, cause(error))
            return False
        except Exception as error:
            if len(jobs) > 1:  # find the one at fault, and spare the others
                outcomes = [self._attempt([job]) for job in jobs]
                return all(outcomes)
            if jobs and jobs[0].keep is not None:
                log.exception("A call could not be entered in the ledger")
            self._tell(self._done, jobs, [error] * len(jobs), None)
            return True
        self._tell(self._done, jobs, results, work)
        return True

    def _tell(self, callback: Callable[..., None], *arguments: Any) -> None:
        try:
            self._loop.call_soon_threadsafe(callback, *arguments)
        except RuntimeError:  # the loop has closed
            self._queue.put(None)


def _probe(work: UnitOfWork) -> None:
    # SQLite skips a write that changes no byte. A lease that ends a second early does no harm.
    work.connection.execute(tables.replicas.update().values(lease=tables.replicas.c.lease - 1))
