"""The `Worker` that runs the queue. Each kind of `Job` has a `Lane` of its own, so that no kind waits for another."""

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
"""Seconds between two looks for due jobs, unless the lane is woken."""
_CONTESTED_POLL = 0.02
"""Seconds until the next look when jobs are due, but none could be claimed."""
_LONGEST_BACKOFF = 600
"""The most seconds before a failed job is tried again."""
_URGENT_FOR = 0.25
"""The most seconds for which an urgent job makes bulk work pause."""
_GIVE_WAY = 0.25
"""The most seconds for which a model's job lets requests go first. A busy server thus learns in larger batches."""
_SLOW = 3
"""Seconds after which a job runs on outside its lane, so that other scopes' jobs do not wait for it."""


class Job(Protocol[Result]):
    async def run(self, claim: Claim, store: ScopeStore) -> Result:
        """Does the slow part. It may be run again, so what it writes must do no harm twice."""

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Result) -> None:
        """Stores the result, in the transaction that completes the job."""


class Postponed(Exception):
    """The job cannot run now, through no fault of its own. `values` are set on its row."""

    def __init__(self, **values: object) -> None:
        self.values = values


@dataclass(frozen=True, kw_only=True)
class Lane:
    """The job that runs for one kind, and its limits."""

    job: Job[Any]
    then: tuple[Kind, ...] = ()
    """The kinds of job that this one may add."""
    batch: int = 1
    """The most jobs in one claim."""
    width: int = 1
    """How many claims run at once."""
    timeout: float = 120
    attempts: int = 4
    urgent: bool = False
    """Whether the user's next request waits for the job."""
    bulk: bool = False
    """Whether no request waits for the job. It then pauses for requests, and is left to a worker if there is one."""
    erases: bool = False
    """Whether the job deals with erasure itself. Any other starts again if part of its scope is erased meanwhile."""
    after: Callable[[int, int, bool], Awaitable[None]] | None = None
    """Called when a job is done, with the scope's id, its revision, and whether the job changed it."""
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
        self._database = database
        self._clock = clock
        self._retry_delay = retry_delay
        self._node_id = node_id
        self.lanes = lanes
        self.left_to_others: set[Kind] = set()
        self._wakers = {kind: asyncio.Event() for kind in lanes}
        self._progress = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._unfinished = 0
        # Last starts take turns, so that a job that kills the process takes no innocent one's last start with it.
        self._last_start = threading.Lock()

    def start(self, alongside: Coroutine[None, None, None]) -> None:
        """Starts a task for each lane, and one for `alongside`. `stop` cancels them all."""
        self._tasks.append(asyncio.create_task(alongside))
        self._tasks += [asyncio.create_task(self._serve(kind, lane)) for kind, lane in self.lanes.items()]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def hand_back(self) -> None:
        """Gives back the jobs that `stop` interrupted, so that being stopped is not held against them."""
        if self._unfinished:
            with suppress(StoreError):
                await self._database.write(partial(jobs.hand_back, by=self._node_id, now=self._clock.now()))

    def wake(self, *kinds: Kind) -> None:
        for kind in self._wakers.keys() & kinds:
            self._wakers[kind].set()

    def wake_all(self) -> None:
        self.wake(*self.lanes)

    async def progress(self, timeout: float) -> None:
        """Returns when any job has ended, or after the timeout."""
        await _wait(self._progress, timeout)

    async def _serve(self, kind: Kind, lane: Lane) -> None:
        """Claims and runs a lane's jobs until it is cancelled."""
        slots = asyncio.Semaphore(lane.width)

        async def run(claim: Claim) -> None:
            self._unfinished += 1
            try:
                await self._run(claim, lane)
            except Exception as error:  # noqa: BLE001 - What follows a job must not end its lane.
                self._complain(error)
            # A cancelled job stays counted, which tells `hand_back` that there is something to give back.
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
        last_scope = 0
        async with asyncio.TaskGroup() as running:
            while True:
                await slots.acquire()
                claim = await self._next(kind, lane, last_scope)
                last_scope = claim.scope_id
                job = running.create_task(run(claim))
                running.create_task(hold_slot(job))

    async def _next(self, kind: Kind, lane: Lane, after: int) -> Claim:
        """Waits until jobs of this kind can be claimed, and returns the claim."""
        find = partial(jobs.due_lines, kind=kind, limit=lane.batch, after=after, holder=lane.key_holder)
        while True:
            self._wakers[kind].clear()
            due = []
            try:
                if kind not in self.left_to_others:
                    due = await self._database.read(partial(find, now=self._clock.now()))
                if due and kind in jobs.NEED_A_MODEL:
                    await wait_for_requests(_GIVE_WAY)
                claim = await self._claim(kind, lane, due) if due else None
                if claim:
                    return claim
            except StoreError as error:
                due = []
                self._complain(error)
            await _wait(self._wakers[kind], _CONTESTED_POLL if due else _POLL)

    async def _claim(self, kind: Kind, lane: Lane, lines: list[Line]) -> Claim | None:
        """Claims jobs from the first of these lines that is free."""
        has_last_start = False
        made: list[Claim] = []

        def may_be_last() -> bool:
            nonlocal has_last_start
            has_last_start = has_last_start or self._last_start.acquire(blocking=False)
            return has_last_start

        def claim(connection: Connection) -> Claim | None:
            now = self._clock.now()
            lease = lane.timeout + 30
            for line in lines:
                claimed = jobs.claim(
                    connection,
                    kind,
                    line,
                    by=self._node_id,
                    limit=lane.batch,
                    now=now,
                    lease=lease,
                    may_be_last=may_be_last,
                )
                if claimed:
                    made.append(claimed)
                    return claimed
            return None

        held = None
        try:
            held = await self._database.write(claim)
        except StoreError:
            if made:  # The commit may have gone through before the connection broke.
                await self._release(made[-1], {"due_at": self._clock.now()})
            raise
        finally:
            # A claim that is a last start keeps the lock until its job has ended.
            if has_last_start and not (held and held.starts == jobs.MOST_STARTS):
                self._last_start.release()
        return held

    def _complain(self, error: Exception) -> None:
        if should_log("queue"):
            log.warning("The queue is held up: %s", describe(error))

    async def _run(self, claim: Claim, lane: Lane) -> None:
        """Runs a claim's job, and commits its result or records why it did not finish."""

        def opened(connection: Connection) -> ScopeTransaction:
            tx = scopes.by_id(connection, claim.scope_id)
            if not tx:
                raise Postponed  # The scope was erased, and the job with it.
            return tx

        def complete(connection: Connection) -> tuple[int, bool]:
            """Commits the result. Returns the scope's revision, and whether the job changed it."""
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
            values = self._after_failure(claim, lane, error)
            if limit.expired():
                values["starts"] = claim.starts  # The job hung, so its start stays counted.
            await self._release(claim, values)
        else:
            self.wake(*lane.then)
            if lane.after:
                await lane.after(claim.scope_id, revision, changed)

        self._progress.set()
        self._progress = asyncio.Event()

    def _after_failure(self, claim: Claim, lane: Lane, error: Exception) -> dict[str, object]:
        """Logs a failure, and returns the columns to set on the claim's jobs."""
        attempts = claim.attempts
        # A store that is locked or full is not the job's fault, and must not use up its attempts.
        if isinstance(error, StoreError) and not isinstance(error, BadData):
            attempts -= 1
        failed = attempts >= lane.attempts or isinstance(error, ModelRefused)

        reason = describe(error)
        outcome = "failed for good" if failed else "will be retried"
        log.warning("A job to %s %s (attempt %d): %s", claim.kind, outcome, claim.attempts, reason)

        delay = min(self._retry_delay * 4 ** (claim.attempts - 1), _LONGEST_BACKOFF)
        now = self._clock.now()
        return {"attempts": attempts, "failed": failed, "error": reason, "failed_at": now, "due_at": now + delay}

    async def _release(self, claim: Claim, values: dict[str, object]) -> None:
        """Gives a claim's jobs back, and keeps trying until the store takes the write."""
        while True:
            with suppress(StoreError):
                return await self._database.write(lambda connection: jobs.release(connection, claim, **values))
            await asyncio.sleep(_POLL)


async def _wait(event: asyncio.Event, timeout: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
