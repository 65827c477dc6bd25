"""Holds exchanges in RAM while the store cannot take them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from memlane_memory.errors import BadData, StoreError, describe, should_log
from memlane_memory.values.chats import Scope

log = logging.getLogger("memlane")

T = TypeVar("T")

_MOST_CHARACTERS = 50_000_000
_OVERHEAD = 2000
"""The characters that each write counts for, beside its text."""
_RETRY_PAUSE = 0.2
"""The seconds between attempts."""
_WRITES_AT_ONCE = 3
_EXTRA_LOOP_TURNS = 20
"""The turns of the event loop that a write gets after its time is up.

A write needs several. When many replies end at once, each turn takes so long that the store would seem to hang.
"""


class Spool:
    """Tries each scope's writes in the order in which they came, until they succeed, whether or not anyone waits."""

    def __init__(self) -> None:
        self._writes: dict[asyncio.Task[None], Scope] = {}
        self._characters = 0
        self._written = 0
        self._characters_by_user = Counter[tuple[str, str]]()
        self._scope_locks = WeakValueDictionary[Scope, asyncio.Lock]()
        self._slots = asyncio.Semaphore(_WRITES_AT_ONCE)
        self.stalled = False

    async def write(
        self,
        scope: Scope,
        characters: int,
        prepare: Callable[[], Awaitable[T]],
        attempt: Callable[[T], Awaitable[None]],
    ) -> None:
        """Runs `prepare` once, then `attempt` with its result until that succeeds.

        Preparing begins at once, and holds up no other scope. Raises StoreError if the user's waiting writes already
        take more room than is left free.
        """
        user = (scope.tenant, scope.user)
        weight = characters + _OVERHEAD
        if self._characters_by_user[user] > _MOST_CHARACTERS - self._characters:
            raise StoreError("The store is not taking writes, and too many exchanges already wait for it.")

        def release(task: asyncio.Task[None]) -> None:
            del self._writes[task]
            self._characters -= weight
            self._characters_by_user[user] -= weight
            if not self._characters_by_user[user]:
                del self._characters_by_user[user]
            if not self._writes:
                self.stalled = False

            error = None if task.cancelled() else task.exception()
            if error:
                log.error("An exchange could not be stored: %s", describe(error))

        preparing = asyncio.ensure_future(prepare())
        task = asyncio.create_task(self._persist(scope, preparing, attempt))
        self._writes[task] = scope
        self._characters += weight
        self._characters_by_user[user] += weight
        task.add_done_callback(release)

        # Unlike awaiting the task itself, this leaves it running if the caller is cancelled.
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    async def wait_for(self, storing: Awaitable[None], patience: float) -> None:
        """Waits for a write for as long as the store is merely busy.

        Raises TimeoutError once the store has taken nothing for `patience` seconds.
        """
        task = asyncio.ensure_future(storing)
        timeouts = [patience] + [0.001] * _EXTRA_LOOP_TURNS
        try:
            while True:
                written_before = self._written
                for timeout in timeouts:
                    done, _ = await asyncio.wait([task], timeout=timeout)
                    if done:
                        return task.result()
                    if self._written != written_before and not self.stalled:
                        # The store is taking other writes, so the wait starts again.
                        break
                else:
                    raise TimeoutError
        finally:
            task.cancel()

    def waiting(self, scope: Scope) -> int:
        """Returns how many of the scope's writes have yet to succeed."""
        return sum(owner == scope for owner in self._writes.values())

    async def close(self, timeout: float) -> None:
        """Gives the waiting writes `timeout` seconds to finish, and cancels the rest."""
        if self._writes:
            await asyncio.wait(self._writes, timeout=timeout)
        if self._writes:
            log.error("Stopping with %d exchanges that the store did not take.", len(self._writes))
            for task in self._writes:
                task.cancel()

    async def _persist(self, scope: Scope, preparing: Awaitable[T], attempt: Callable[[T], Awaitable[None]]) -> None:
        async with self._scope_locks.setdefault(scope, asyncio.Lock()):
            prepared = await preparing
            async with self._slots:
                while not await self._succeeds(attempt(prepared)):
                    await asyncio.sleep(_RETRY_PAUSE)

    async def _succeeds(self, attempt: Awaitable[None]) -> bool:
        try:
            await attempt
        except BadData:
            raise
        except StoreError as error:
            self.stalled = True
            if should_log("spool"):
                log.warning("Exchanges wait in RAM until the store takes writes again. %s", error)
            return False

        self.stalled = False
        self._written += 1
        return True
