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
_PAUSE = 0.2
_AT_ONCE = 3
_TURNS_OF_THE_LOOP = 20
"""A write needs several. When many replies end at once, each takes so long that the store would seem to hang."""


class Spool:
    """A scope's writes are tried in the order in which they came, until they succeed, whether or not anyone waits."""

    def __init__(self) -> None:
        self._writes: dict[asyncio.Task[None], Scope] = {}
        self._characters = self._written = 0
        self._by_user = Counter[tuple[str, str]]()
        self._in_order = WeakValueDictionary[Scope, asyncio.Lock]()
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self.stalled = False

    async def write(
        self,
        scope: Scope,
        characters: int,
        prepare: Callable[[], Awaitable[T]],
        attempt: Callable[[T], Awaitable[None]],
    ) -> None:
        """Preparing begins at once, and holds up no other scope. A user may fill no more than they leave free."""

        def done(task: asyncio.Task[None]) -> None:
            del self._writes[task]
            self._characters -= weight
            self._by_user[user] -= weight
            if not self._by_user[user]:
                del self._by_user[user]
            self.stalled &= bool(self._writes)
            if not task.cancelled() and (error := task.exception()):
                log.error("An exchange could not be stored: %s", describe(error))

        user, weight = (scope.tenant, scope.user), characters + _OVERHEAD
        if self._by_user[user] > _MOST_CHARACTERS - self._characters:
            raise StoreError("The store is not taking writes, and too many exchanges already wait for it.")
        task = asyncio.create_task(self._persist(scope, asyncio.ensure_future(prepare()), attempt))
        self._writes[task] = scope
        self._characters += weight
        self._by_user[user] += weight
        task.add_done_callback(done)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    async def wait_for(self, storing: Awaitable[None], patience: float) -> None:
        """For as long as the store is merely busy. Raises TimeoutError once it has taken nothing for `patience`."""
        task = asyncio.ensure_future(storing)
        try:
            while True:
                before = self._written
                for timeout in (patience, *[0.001] * _TURNS_OF_THE_LOOP):
                    if (await asyncio.wait([task], timeout=timeout))[0]:
                        return task.result()
                    if self._written != before and not self.stalled:
                        break
                else:
                    raise TimeoutError
        finally:
            task.cancel()

    def waiting(self, scope: Scope) -> int:
        return sum(each == scope for each in self._writes.values())

    async def close(self, timeout: float) -> None:
        if self._writes:
            await asyncio.wait(self._writes, timeout=timeout)
        if self._writes:
            log.error("Stopping with %d exchanges that the store did not take.", len(self._writes))
            for task in self._writes:
                task.cancel()

    async def _persist(self, scope: Scope, preparing: Awaitable[T], attempt: Callable[[T], Awaitable[None]]) -> None:
        async with self._in_order.setdefault(scope, asyncio.Lock()):
            prepared = await preparing
            async with self._slots:
                while not await self._succeeds(attempt(prepared)):
                    await asyncio.sleep(_PAUSE)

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
        self.stalled, self._written = False, self._written + 1
        return True
