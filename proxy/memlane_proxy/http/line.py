"""Lets a burst of chats recall a few at a time. All at once, they would share the processor until all were too late."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_AT_ONCE = 16
_LOOK_EVERY = 0.1
_BUSY = 0.3
"""Of one core. Below it, recall is waiting for a store or a server, and a line would only add to that."""


class Line:
    def __init__(self, longest_wait: float) -> None:
        self._longest_wait, self._running = longest_wait, 0
        self._waiting: deque[asyncio.Future[bool]] = deque()
        self._watch: asyncio.Task[None] | None = None
        self._too_long = False

    @property
    def is_long(self) -> bool:
        return len(self._waiting) > _AT_ONCE

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[bool]:
        """False if there is no time left for this chat's recall."""
        if not await self._enter():
            yield False
            return
        try:
            yield True
        finally:
            self._leave()

    async def _enter(self) -> bool:
        if self._running < _AT_ONCE or not self._longest_wait:
            self._running += 1
            return True
        if self._too_long:
            return False
        self._waiting.append(called := asyncio.Future[bool]())
        self._watch = self._watch or asyncio.create_task(self._keep_watch())
        try:
            return await called
        except asyncio.CancelledError:
            if not called.cancelled() and called.result():
                self._leave()
            raise

    def _leave(self) -> None:
        self._running -= 1
        while self._waiting and self._running < _AT_ONCE:
            self._call_next(admitted=True)
        self._too_long &= bool(self._running)

    def _call_next(self, *, admitted: bool) -> None:
        if not (called := self._waiting.popleft()).cancelled():
            self._running += admitted
            called.set_result(admitted)

    async def _keep_watch(self) -> None:
        """A line that does not clear is overload, not a burst. Then none forms again until there has been a lull."""
        began = time.monotonic()
        while self._waiting:
            wall, used = time.monotonic(), time.process_time()
            await asyncio.sleep(_LOOK_EVERY)
            is_idle = time.process_time() - used < _BUSY * (time.monotonic() - wall)
            self._too_long = bool(self._waiting) and time.monotonic() - began > self._longest_wait
            while self._waiting and (is_idle or self._too_long):
                self._call_next(admitted=not self._too_long)
        self._watch = None
