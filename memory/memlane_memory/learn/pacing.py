"""How many calls an account at a provider gets at once: more while calls wait and succeed, and half after a failure."""

import asyncio
from collections import deque

from memlane_memory.errors import ModelUnavailable

MOST_CALLS = 256
_FIRST_CALLS = 4
_LONGEST_BACKOFF = 30
_LONGEST_PAUSE = 86_400


class Pace:
    def __init__(self, first_backoff: float) -> None:
        self._first_backoff = first_backoff
        self._limit: float = _FIRST_CALLS
        self._gently_from: float = MOST_CALLS
        """Half of what the provider last refused."""
        self._running = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self.round = 0
        """Calls that were under way together fail together, and count as one failure."""
        self.failures = 0
        """In a row."""
        self.paused_until = 0.0

    async def __aenter__(self) -> None:
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._running -= 1
        self._admit()

    def succeeded(self, *, quickly: bool) -> None:
        """A server that is slow may be queueing our calls, and its chats behind them."""
        self.failures = 0
        if self._waiting and quickly:
            self._limit = min(self._limit + (2 if self._limit < self._gently_from else 1 / self._limit), MOST_CALLS)

    def failed(self, error: ModelUnavailable, in_round: int, now: float) -> None:
        if in_round == self.round:
            self.round, self.failures = self.round + 1, self.failures + 1
            self._limit = max(self._limit / 2, 1)
            self._gently_from = self._limit if error.busy else self._gently_from
        backoff = min(self._first_backoff * 2 ** min(self.failures - 1, 20), _LONGEST_BACKOFF)
        self.paused_until = max(self.paused_until, now + min(error.retry_after or backoff, _LONGEST_PAUSE))

    def _admit(self) -> None:
        while self._waiting and self._running < int(self._limit):
            if not (turn := self._waiting.popleft()).done():
                self._running += 1
                turn.set_result(None)
