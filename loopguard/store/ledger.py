"""Runs operations on the database. Those that arrive together share a transaction and its commit.

An operation is a function of a `UnitOfWork`, and its result is given once it has been committed:

    session = await ledger.run(lambda work: work.session(name), Prefetch(sessions=(name,)))

Invariants:

- An operation may be run more than once, so it changes nothing but its unit of work.
- Operations run in the order in which they came, and one transaction is open at a time.
- Whatever can wait, for a network, a lock or a disk, runs in the ledger's thread, so a slow commit
  never stalls a stream. A brief SQLite transaction waits for none of them, and takes less time
  than waking a thread, so it runs in the event loop while the thread is idle.
"""

import asyncio
import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from loopguard.store import tables
from loopguard.store.database import Database, DatabaseError, cause
from loopguard.store.sql import Sql
from loopguard.store.transaction import CommitUnknown, commit
from loopguard.store.unit_of_work import Contended, Prefetch, UnitOfWork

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
# While operations come one at a time, only one in this many waits to see if others join it.
_COMMITS_PER_GATHERING = 16


class LedgerDown(DatabaseError):
    """`unsure`: the operation was begun, and may have been committed after all."""

    def __init__(self, message: str, unsure: bool = False) -> None:
        super().__init__(message)
        self.unsure = unsure


class _Job(msgspec.Struct):
    operation: Callable[[UnitOfWork], Any]
    prefetch: Prefetch | None
    future: asyncio.Future[Any]
    record: Any = None  # if set, the job is retried until it is committed; see `Ledger.close`

    @property
    def is_wanted(self) -> bool:
        return self.record is not None or not self.future.done()


class Ledger:
    def __init__(self, database: Database, on_commit: Callable[[UnitOfWork], None]) -> None:
        self.database = database
        self._errors: tuple[type[Exception], ...] = (CommitUnknown, *database.errors)
        self.announces = False  # whether events are also queued as alerts
        self.down = ""  # why, while the database cannot be used
        self._on_commit = on_commit
        self._loop = asyncio.get_running_loop()
        self._queue: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._waiting: set[asyncio.Future[Any]] = set()
        self._uncommitted: dict[asyncio.Future[Any], Any] = {}
        self._backlog: deque[_Job] = deque()
        self._busy_since = 0.0
        self._sql: Sql | None = None  # the thread's while it has jobs, else the loop's
        self._in_thread = 0
        self._gathering: list[_Job] = []  # until the event loop's next turn
        self._last_batch_size = 0
        self._distrusted_until = self._locking_until = 0.0
        self.commits = self._checkpoint_at = 0
        self._thread = threading.Thread(target=self._work, name="ledger", daemon=True)
        self._thread.start()

    def run(
        self, operation: Callable[[UnitOfWork], T], prefetch: Prefetch | None = None
    ) -> asyncio.Future[T]:
        """Fails with `LedgerDown`, at once if the database is known to be down.

        An operation that has a `prefetch`, even an empty one, is taken to be brief.
        """
        future: asyncio.Future[T] = self._loop.create_future()
        if self.down:
            future.set_exception(LedgerDown(self.down))
        else:
            self._waiting.add(future)
            self._submit(_Job(operation, prefetch, future))
        return future

    def run_until_committed(
        self, operation: Callable[[UnitOfWork], None], prefetch: Prefetch, record: Any
    ) -> asyncio.Future[None]:
        """Retry until it is committed. The future does not wait out an outage, and never fails."""
        future: asyncio.Future[None] = self._loop.create_future()
        self._uncommitted[future] = record
        if self.down:
            future.set_result(None)
        else:
            self._waiting.add(future)
        self._submit(_Job(operation, prefetch, future, record))
        return future

    def _submit(self, job: _Job) -> None:
        """Queue a job. While jobs come one at a time, a brief one is committed before we return."""
        is_alone = self._last_batch_size == 1 and self.commits % _COMMITS_PER_GATHERING != 0
        if self.database.shared:
            self._hand_over([job])
        elif self._gathering:
            self._gathering.append(job)
        elif job.prefetch and is_alone:
            self._run_batch([job])
        else:
            self._gathering.append(job)
            self._loop.call_soon(self._run_gathered)

    def _hand_over(self, jobs: list[_Job]) -> None:
        self._in_thread += len(jobs)
        for job in jobs:
            self._queue.put(job)

    def _run_gathered(self) -> None:
        gathered, self._gathering = self._gathering, []
        self._last_batch_size = len(gathered)
        self._run_batch([job for job in gathered if job.is_wanted])

    def _run_batch(self, jobs: list[_Job]) -> None:
        """Commit these jobs to SQLite in the event loop if that is safe, or else in the thread."""
        began, sql = time.monotonic(), self._sql
        if sql is None or began < self._distrusted_until or not self._can_run_in_loop(jobs):
            self._hand_over(jobs)
            return
        try:
            sql.wait_for_locks(False)
            results, work = self._commit(sql, jobs)
        except Exception:  # the thread tries again, waits for locks, and deals with what is wrong
            sql.abandon()
            self._hand_over(jobs)
            return
        if time.monotonic() - began > _SLOW_SECONDS:
            self._distrusted_until = time.monotonic() + _DISTRUST_SECONDS
        self._committed(jobs, results, work)

    def _can_run_in_loop(self, jobs: list[_Job]) -> bool:
        if self._in_thread or self.down or self.commits >= self._checkpoint_at:
            return False
        return 0 < len(jobs) <= _MAX_PER_BATCH and all(job.prefetch for job in jobs)

    def _commit(self, sql: Sql, jobs: list[_Job]) -> tuple[list[Any], UnitOfWork]:
        # With nothing to do, this is a probe. It has to write, as a full disk still reads.
        operations = [job.operation for job in jobs] or [_probe]
        # A SQLite transaction locks the whole file, so there it is as quick to read rows as needed.
        prefetch = [job.prefetch for job in jobs if job.prefetch] if self.database.shared else []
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

    async def close(self, seconds: float) -> list[Any]:
        """Finish the work in hand. Returns the `record` of each job that is not committed."""
        deadline = time.monotonic() + seconds
        while self._uncommitted and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        self._queue.put(None)
        await asyncio.to_thread(self._thread.join, 1)
        return list(self._uncommitted.values())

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
            if future in self._uncommitted:
                future.set_result(None)
            else:
                future.set_exception(LedgerDown(self.down, unsure=True))

    def _committed(self, jobs: list[_Job], results: list[Any], work: UnitOfWork) -> None:
        if self.down and not self._backlog:
            self.down = ""
            log.warning("The database %s is back.", self.database.label)
        for job, result in zip(jobs, results, strict=True):
            self._waiting.discard(job.future)
            self._uncommitted.pop(job.future, None)
            if not job.future.done():
                job.future.set_result(result)
        self._on_commit(work)

    def _failed(self, job: _Job, error: Exception) -> None:
        """End a job whose own code has raised."""
        self._waiting.discard(job.future)
        self._uncommitted.pop(job.future, None)
        if job.future.done():
            return
        if job.record is None:
            job.future.set_exception(error)
        else:
            job.future.set_result(None)

    def _returned(self, count: int) -> None:
        self._in_thread -= count

    # The rest runs in the ledger's thread.

    def _work(self) -> None:
        failed, taken = False, 0
        while (batch := self._take(failed)) is not None:
            jobs, newly_taken = batch
            taken += newly_taken
            self._busy_since = time.monotonic()
            failed = not self._attempt(jobs)
            self._busy_since = 0
            if not failed and not self._backlog:  # only now may the loop use the connection
                self._tell(self._returned, taken)
                taken = 0
        if self._sql is not None:
            self._sql.close()

    def _take(self, failed: bool) -> tuple[list[_Job], int] | None:
        """Wait for the next batch. Returns it and how many jobs left the queue, or None to end."""
        if failed:
            time.sleep(_RETRY_SECONDS)
        jobs = [self._backlog.popleft() for _ in range(min(len(self._backlog), _MAX_PER_BATCH))]
        taken = 0
        while len(jobs) < _MAX_PER_BATCH:
            has_work = jobs or taken or failed  # after a failure, an empty batch is a probe
            if has_work and self._queue.empty():
                break
            job = self._queue.get()
            if job is None:
                return None
            taken += 1
            if job.is_wanted:
                jobs.append(job)
        return jobs, taken

    def _attempt(self, jobs: list[_Job]) -> bool:
        """Try to commit a batch, and return False if the database is down."""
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
            self._backlog.extendleft(job for job in reversed(jobs) if job.record is not None)
            self._tell(self._went_down, cause(error))
            return False
        except Exception as error:
            if len(jobs) > 1:  # find the one at fault, and spare the others
                outcomes = [self._attempt([job]) for job in jobs]
                return all(outcomes)
            for job in jobs:
                if job.record is not None:
                    log.exception("A call could not be entered in the ledger")
                self._tell(self._failed, job, error)
            return True
        self._tell(self._committed, jobs, results, work)
        return True

    def _tell(self, callback: Callable[..., None], *arguments: Any) -> None:
        try:
            self._loop.call_soon_threadsafe(callback, *arguments)
        except RuntimeError:  # the loop has closed
            self._queue.put(None)


def _probe(work: UnitOfWork) -> None:
    # SQLite skips a write that changes no byte. A lease that ends a second early does no harm.
    work.connection.execute(tables.replicas.update().values(lease=tables.replicas.c.lease - 1))
