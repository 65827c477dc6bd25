"""Lets requests and live turns go before bulk work. It is process-wide, like the interpreter's lock.

Long work runs through `run_in_background`, and pauses where its data comes in or goes out: when a stored row is opened, a
text is sliced, scanned or hashed, or a view is made. Only a loop that does none of these needs `with_pauses`.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
SMALL = 30_000
"""Characters or bytes that take no more than a few milliseconds, whatever they hold."""
HEAD_START = 0.05
"""Seconds for which work that a request waits for runs freely. After that it pauses, but less than bulk work."""
_A_MOMENT = 0.003
_AWAITED_SHARE = 0.3
"""For so much of the time that it has paused, such work then runs on."""
_AFTERMATH = 0.005
"""A request still has to be sent on when its recall is done."""
_LONGEST_WAIT = 0.06
"""So that bulk work goes on, slowly, on a server that is never quiet."""

is_bulk = ContextVar("is_bulk", default=False)
_urgent: set[object] = set()
_quiet_from = 0.0
_threads = ThreadPoolExecutor(32, "memlane-bulk")


class _Thread(threading.local):
    next_pause = math.inf
    share = 0.0


_thread = _Thread()


@contextmanager
def urgent() -> Iterator[None]:
    global _quiet_from
    _urgent.add(token := object())
    try:
        yield
    finally:
        _quiet_from = time.monotonic() + _AFTERMATH
        _urgent.discard(token)


def pause_for_requests() -> None:
    """For a thread, between small steps. Never within a write."""
    for pause in _pauses():
        time.sleep(pause)


def pause_if_due() -> None:
    """Within `run_in_background`, whenever the thread has worked for a moment. Anywhere else it does nothing."""
    if _thread.next_pause != math.inf and time.thread_time() > _thread.next_pause:
        start = time.monotonic()
        pause_for_requests()
        waited = time.monotonic() - start
        _thread.next_pause = time.thread_time() + max(_A_MOMENT, _thread.share * waited)


def with_pauses(steps: Iterable[T]) -> Iterator[T]:
    for step in steps:
        pause_if_due()
        yield step


async def run_in_background(work: Callable[[], T], head_start: float = 0) -> T:
    """On threads of its own, so that long work cannot take those that recall and the store need."""

    def run() -> T:
        _thread.next_pause, _thread.share = time.thread_time() + head_start, _AWAITED_SHARE if head_start else 0
        return work()

    return await asyncio.get_running_loop().run_in_executor(_threads, run)


async def run_by_size(size: int, work: Callable[[], T]) -> T:
    """Work whose cost grows with the size of its input stays on the event loop only if that is small."""
    return work() if size <= SMALL else await run_in_background(work, HEAD_START)


async def wait_for_requests() -> None:
    for pause in _pauses():
        await asyncio.sleep(pause)


def _pauses() -> Iterator[float]:
    end = time.monotonic() + _LONGEST_WAIT
    while (now := time.monotonic()) < end and (_urgent or now < _quiet_from):
        yield 2 * _AFTERMATH
