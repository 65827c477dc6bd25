"""Limits how many recalls run at once. This is the only control of overload.

A burst of chats recalls a few at a time, or all would share the processor and be late. Under a lasting overload some
chats go without memory at once, so that the others are done in time.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_AT_ONCE = 16
_LOOK_EVERY = 0.1
"""The seconds between checks of the waiting line."""
_BUSY = 0.3
"""The share of one core below which recall is waiting for a store or a server. A line would only add to that."""
_RECALLS_PER_SECOND = 30
"""How many recalls may run at once for each second of the deadline, while they are running out of time."""
_WARY_FOR = 30
"""The seconds for which that limit holds after a recall has timed out."""


class Admission:
    def __init__(self, longest_wait: float, deadline: float) -> None:
        self._longest_wait = longest_wait
        self._most_when_wary = _RECALLS_PER_SECOND * deadline + 1
        self._running = 0
        self._waiting: deque[asyncio.Future[bool]] = deque()
        self._watch: asyncio.Task[None] | None = None
        self._is_overloaded = False
        self._wary_until = 0.0

    @property
    def has_long_line(self) -> bool:
        """Whether recall should go by words alone, which takes much less time."""
        return len(self._waiting) > _AT_ONCE

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[bool]:
        """Waits in line, and gives False if there is no time left for this chat's recall."""
        if not await self._enter():
            yield False
            return
        try:
            yield self._running <= self._most_when_wary or time.monotonic() >= self._wary_until
        finally:
            self._leave()

    def note_timeout(self) -> None:
        self._wary_until = time.monotonic() + _WARY_FOR

    async def _enter(self) -> bool:
        if self._running < _AT_ONCE or not self._longest_wait:
            self._running += 1
            return True
        if self._is_overloaded:
            return False

        admission = asyncio.Future[bool]()
        self._waiting.append(admission)
        self._watch = self._watch or asyncio.create_task(self._keep_watch())
        try:
            return await admission
        except asyncio.CancelledError:
            if not admission.cancelled() and admission.result():
                self._leave()
            raise

    def _leave(self) -> None:
        self._running -= 1
        while self._waiting and self._running < _AT_ONCE:
            self._call_next(admitted=True)
        if not self._running:
            self._is_overloaded = False

    def _call_next(self, *, admitted: bool) -> None:
        admission = self._waiting.popleft()
        if not admission.cancelled():
            self._running += admitted
            admission.set_result(admitted)

    async def _keep_watch(self) -> None:
        """Empties a line that does not clear, since that is overload. No new line forms until there is a lull."""
        began = time.monotonic()
        while self._waiting:
            wall_before = time.monotonic()
            cpu_before = time.process_time()
            await asyncio.sleep(_LOOK_EVERY)

            cpu_used = time.process_time() - cpu_before
            is_idle = cpu_used < _BUSY * (time.monotonic() - wall_before)
            self._is_overloaded = bool(self._waiting) and time.monotonic() - began > self._longest_wait
            while self._waiting and (is_idle or self._is_overloaded):
                self._call_next(admitted=not self._is_overloaded)
        self._watch = None
