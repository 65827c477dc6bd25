"""The time that one recall has."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from typing import TypeVar

from memlane_memory.errors import EmbedderLoading, describe
from memlane_memory.throttle import should_log

log = logging.getLogger("memlane")

T = TypeVar("T")


class Deadline:
    """One request's deadline, and the one boundary at which a part's failure is caught."""

    def __init__(self, seconds: float) -> None:
        self._start, self._seconds = time.perf_counter(), seconds
        self.failed: dict[str, str] = {}
        self.timings: dict[str, float] = {}

    async def part(self, name: str, share: float, work: Awaitable[T]) -> T | None:
        """`share` is how much of the deadline may have passed when this part is done."""
        try:
            async with asyncio.timeout(self._start + share * self._seconds - time.perf_counter()):
                return await work
        except Exception as error:  # noqa: BLE001 - Memory must never break a chat.
            self.failed[name] = (
                "timeout"
                if isinstance(error, TimeoutError)
                else "loading"
                if isinstance(error, EmbedderLoading)
                else "error"
            )
            if should_log(f"recall {name}"):
                log.warning("Recall went on without its %s part: %s", name, describe(error))
            return None
        finally:
            self.timings[name] = 1000 * (time.perf_counter() - self._start)
