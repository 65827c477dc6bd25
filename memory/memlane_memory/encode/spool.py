"""Holds exchanges in RAM while the store cannot take them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from memlane_memory.errors import BadData, StoreError, describe
from memlane_memory.model import Scope
from memlane_memory.throttle import now_and_then

log = logging.getLogger("memlane")

_MOST_CHARACTERS = 50_000_000
_OVERHEAD = 2000
_PAUSE = 0.2
_AT_ONCE = 3


class Spool:
    """A scope's writes are tried in the order in which they came, until they succeed, whether or not anyone waits."""

    def __init__(self) -> None:
        self._writes: dict[asyncio.Task[None], Scope] = {}
        self._characters = self._written = 0
        self._in_order = WeakValueDictionary[Scope, asyncio.Lock]()
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self.stalled = False

    async def write(self, scope: Scope, characters: int, attempt: Callable[[], Awaitable[None]]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            del self._writes[task]
            self._characters -= characters + _OVERHEAD
            self.stalled &= bool(self._writes)
            if not task.cancelled() and (error := task.exception()):
                log.error("An exchange could not be stored: %s", describe(error))

        if self._characters > _MOST_CHARACTERS:
            raise StoreError("The store is not taking writes, and too many exchanges already wait for it.")
        task = asyncio.create_task(self._persist(scope, attempt))
        self._writes[task] = scope
        self._characters += characters + _OVERHEAD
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
                if (await asyncio.wait([task], timeout=patience))[0]:
                    return task.result()
                if self.stalled or self._written == before:
                    raise TimeoutError
        finally:
            task.cancel()

    def waiting(self, scope: Scope) -> int:
        return sum(each == scope for each in self._writes.values())

    def discard(self, unwanted: Callable[[Scope], bool]) -> None:
        for task, scope in self._writes.items():
            if unwanted(scope):
                task.cancel()

    async def close(self, timeout: float) -> None:
        if self._writes:
            await asyncio.wait(self._writes, timeout=timeout)
        if self._writes:
            log.error("Stopping with %d exchanges that the store did not take.", len(self._writes))
            self.discard(lambda _: True)

    async def _persist(self, scope: Scope, attempt: Callable[[], Awaitable[None]]) -> None:
        async with self._in_order.setdefault(scope, asyncio.Lock()), self._slots:
            while True:
                try:
                    await attempt()
                except BadData:
                    raise
                except StoreError as error:
                    self.stalled = True
                    if now_and_then("spool"):
                        log.warning("Exchanges wait in RAM until the store takes writes again. %s", error)
                    await asyncio.sleep(_PAUSE)
                else:
                    self.stalled, self._written = False, self._written + 1
                    return
