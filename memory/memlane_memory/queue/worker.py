"""What a job is, and the lane in which jobs of one kind run.

Runs the queue. Each kind of job has a lane of its own, so that no kind waits for another.
"""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

from sqlalchemy import Connection

from memlane_memory.errors import BadData, ModelRefused, StoreError, describe, should_log
from memlane_memory.priority import is_bulk, urgent, wait_for_requests
from memlane_memory.protocols import Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim, Kind, Line
from memlane_memory.store import scopes, tombstones
from memlane_memory.store.database import Database
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction

Result = TypeVar("Result")

log = logging.getLogger("memlane")


_POLL = 0.5
_CONTESTED_POLL = 0.02
_LONGEST_BACKOFF = 600
_URGENT_FOR = 0.25
_SLOW = 3
"""Seconds after which a job runs on outside its lane, so that other scopes' jobs do not wait for it."""


class Job(Protocol[Result]):
    async def run(self, claim: Claim, store: ScopeStore) -> Result:
        """The slow part. It may be run again, so what it writes must do no harm twice."""

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Result) -> None:
        """In the transaction that completes the job."""


class Postponed(Exception):
    """The job cannot run now, through no fault of its own. `values` are set on it."""

    def __init__(self, **values: object) -> None:
        self.values = values


@dataclass(frozen=True, kw_only=True)
class Lane:
    job: Job[Any]
    then: tuple[Kind, ...] = ()
    """The kinds of job that this one may add."""
    batch: int = 1
    width: int = 1
    timeout: float = 120
    attempts: int = 4
    urgent: bool = False
    """The user's next request waits for it."""
    bulk: bool = False
    """No request waits for it, so it pauses for them, and is left to a worker if there is one."""
    erases: bool = False
    """It looks after what it writes by itself. Any other job starts again if part of its scope is erased meanwhile."""
    after: Callable[[int, int, bool], Awaitable[None]] | None = None
    """Told the scope and its revision when a job is done, and whether the job changed it."""
    key_holder: str | None = None
    """Set if only the process that holds a scope's provider key can run its jobs."""


class Worker:
    def __init__(
        self,
        database: Database,
        clock: Clock,
        lanes: Mapping[Kind, Lane],
        retry_delay: float,
        node_id: int,
    ) -> None:
        self._database, self._clock, self._retry_delay = database, clock, retry_delay
        self.lanes, self._node_id = lanes, node_id
        self.left_to_others: set[Kind] = set()
        self._wakers = {kind: asyncio.Event() for kind in lanes}
        self._progress = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._unfinished = 0
        # Last starts take turns, so that a job that kills the process takes no innocent one's last start with it.
        self._last_start = threading.Lock()

    def start(self, alongside: Coroutine[None, None, None]) -> None:
        self._tasks.append(asyncio.create_task(alongside))
        self._tasks += [asyncio.create_task(self._serve(kind, lane)) for kind, lane in self.lanes.items()]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def hand_back(self) -> None:
        """After `stop`: being stopped is not held against the jobs that were running."""
        if self._unfinished:
            with suppress(StoreError):
                await self._database.write(partial(jobs.hand_back, by=self._node_id, now=self._clock.now()))

    def wake(self, *kinds: Kind) -> None:
        for kind in self._wakers.keys() & kinds:
            self._wakers[kind].set()

    def wake_all(self) -> None:
        self.wake(*self.lanes)

    async def progress(self, timeout: float) -> None:
        """Return when any job has ended, or after the timeout."""
        await _wait(self._progress, timeout)

    async def _serve(self, kind: Kind, lane: Lane) -> None:
        async def run(claim: Claim) -> None:
            self._unfinished += 1
            try:
                await self._run(claim, lane)
            except Exception as error:  # noqa: BLE001 - What follows a job must not end its lane.
                self._complain(error)
            self._unfinished -= 1
            if claim.starts == jobs.MOST_STARTS:
                self._last_start.release()
            self.wake(kind)

        async def hold_slot(job: asyncio.Task[None]) -> None:
            with urgent() if lane.urgent else nullcontext():
                await asyncio.wait([job], timeout=_URGENT_FOR)
            await asyncio.wait([job], timeout=None if kind in jobs.NEED_A_MODEL else _SLOW)
            slots.release()

        is_bulk.set(lane.bulk)
        last_scope, slots = 0, asyncio.Semaphore(lane.width)
        async with asyncio.TaskGroup() as running:
            while True:
                await slots.acquire()
                last_scope = (claim := await self._next(kind, lane, last_scope)).scope_id
                running.create_task(hold_slot(running.create_task(run(claim))))

    async def _next(self, kind: Kind, lane: Lane, after: int) -> Claim:
        while True:
            self._wakers[kind].clear()
            due = []
            try:
                if kind not in self.left_to_others:
                    find = partial(
                        jobs.due_lines, kind=kind, now=self._clock.now(), after=after, holder=lane.key_holder
                    )
                    due = await self._database.read(find)
                if due and (claim := await self._claim(kind, lane, due)):
                    return claim
            except StoreError as error:
                due = []
                self._complain(error)
            await _wait(self._wakers[kind], _CONTESTED_POLL if due else _POLL)

    async def _claim(self, kind: Kind, lane: Lane, lines: list[Line]) -> Claim | None:
        has_last_start, held = False, None

        def may_be_last() -> bool:
            nonlocal has_last_start
            has_last_start = has_last_start or self._last_start.acquire(blocking=False)
            return has_last_start

        def claim(connection: Connection) -> Claim | None:
            now, lease = self._clock.now(), lane.timeout + 30
            for each in lines:
                if held := jobs.claim(
                    connection,
                    kind,
                    each,
                    by=self._node_id,
                    limit=lane.batch,
                    now=now,
                    lease=lease,
                    may_be_last=may_be_last,
                ):
                    made.append(held)
                    return held
            return None

        made: list[Claim] = []
        try:
            held = await self._database.write(claim)
        except StoreError:
            if made:  # The commit may have gone through before the connection broke.
                await self._release(made[-1], {"due_at": self._clock.now()})
            raise
        finally:
            if has_last_start and not (held and held.starts == jobs.MOST_STARTS):
                self._last_start.release()
        return held

    def _complain(self, error: Exception) -> None:
        if should_log("queue"):
            log.warning("The queue is held up: %s", describe(error))

    async def _run(self, claim: Claim, lane: Lane) -> None:
        def opened(connection: Connection) -> ScopeTransaction:
            if tx := scopes.by_id(connection, claim.scope_id):
                return tx
            raise Postponed  # The scope was erased, and the job with it.

        def complete(connection: Connection) -> tuple[int, bool]:
            tx = scopes.by_id(connection, claim.scope_id)
            if not tx or not jobs.finish(connection, claim):
                return 0, False
            if not lane.erases and tombstones.since(connection, claim.ticket, [tombstones.of_any_part(tx.id)]):
                raise Postponed(due_at=self._clock.now())
            before = tx.revision
            lane.job.commit(tx, claim, result)
            return tx.revision, tx.revision > before

        limit = asyncio.timeout(lane.timeout)
        try:
            async with limit:
                result = await lane.job.run(claim, ScopeStore(self._database, opened, opened))
            if lane.bulk:
                await wait_for_requests()
            revision, changed = await self._database.write(complete)
        except Postponed as postponed:
            await self._release(claim, postponed.values)
        except Exception as error:  # noqa: BLE001 - A job's failure is recorded on it, and the lane goes on.
            hung = {"starts": claim.starts} if limit.expired() else {}
            await self._release(claim, self._after_failure(claim, lane, error) | hung)
        else:
            self.wake(*lane.then)
            if lane.after:
                await lane.after(claim.scope_id, revision, changed)
        self._progress.set()
        self._progress = asyncio.Event()

    def _after_failure(self, claim: Claim, lane: Lane, error: Exception) -> dict[str, object]:
        # A store that is locked or full is not the job's fault, and must not use up its attempts.
        attempts = claim.attempts - (isinstance(error, StoreError) and not isinstance(error, BadData))
        failed = attempts >= lane.attempts or isinstance(error, ModelRefused)
        outcome = "failed for good" if failed else "will be retried"
        log.warning("A job to %s %s (attempt %d): %s", claim.kind, outcome, claim.attempts, describe(error))
        delay = min(self._retry_delay * 4 ** (claim.attempts - 1), _LONGEST_BACKOFF)
        now, why = self._clock.now(), describe(error)
        return {"attempts": attempts, "failed": failed, "error": why, "failed_at": now, "due_at": now + delay}

    async def _release(self, claim: Claim, values: dict[str, object]) -> None:
        while True:
            with suppress(StoreError):
                return await self._database.write(lambda connection: jobs.release(connection, claim, **values))
            await asyncio.sleep(_POLL)


async def _wait(event: asyncio.Event, timeout: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
