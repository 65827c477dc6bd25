"""Holds exchanges in RAM while the store cannot take them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from memlane_memory.errors import StoreError, describe
from memlane_memory.model import Scope
from memlane_memory.throttle import now_and_then

log = logging.getLogger("memlane")

_MOST_CHARACTERS = 50_000_000
_OVERHEAD = 2000
_PAUSE = 0.2


class Spool:
    """Writes are tried in the order in which they came, until they succeed, whether or not anyone still waits."""

    def __init__(self) -> None:
        self._writes: dict[asyncio.Task[None], Scope] = {}
        self._characters = 0
        self._in_order = asyncio.Lock()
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
        task = asyncio.create_task(self._persist(attempt))
        self._writes[task] = scope
        self._characters += characters + _OVERHEAD
        task.add_done_callback(done)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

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

    async def _persist(self, attempt: Callable[[], Awaitable[None]]) -> None:
        async with self._in_order:
            while True:
                try:
                    await attempt()
                except StoreError as error:
                    self.stalled = True
                    if now_and_then("spool"):
                        log.warning("Exchanges wait in RAM until the store takes writes again. %s", error)
                    await asyncio.sleep(_PAUSE)
                else:
                    self.stalled = False
                    return
