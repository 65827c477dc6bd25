"""Lets requests and live turns go before bulk work. It is process-wide, like the interpreter's lock.

Long work runs through `run_in_background`, and pauses where its data comes in or goes out: when a stored row is opened,
a text is sliced, scanned or hashed, or a view is made. Only a loop that does none of these needs `with_pauses`.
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
"""The size, in characters or bytes, up to which any input is processed within a few milliseconds."""
HEAD_START = 0.05
"""Seconds for which work that a request waits for runs freely. After that it pauses, but less than bulk work."""
_A_MOMENT = 0.003
"""Seconds of CPU time for which background work runs, at least, between two pauses."""
_AWAITED_SHARE = 0.3
"""After a pause, work that a request waits for runs for this share of the time that it paused."""
_AFTERMATH = 0.005
"""Seconds for which urgent work still counts after it ends. A request has to be sent on when its recall is done."""
_LONGEST_WAIT = 0.06
"""The longest pause, in seconds, so that bulk work goes on, slowly, on a server that is never quiet."""

is_bulk = ContextVar("is_bulk", default=False)
_urgent: set[object] = set()
_quiet_from = 0.0
_threads = ThreadPoolExecutor(32, "memlane-bulk")


class _Thread(threading.local):
    next_pause = math.inf
    """The thread's CPU time at which it pauses next. It is infinite outside `run_in_background`."""
    share = 0.0
    """The share of a pause's length for which the thread then runs."""


_thread = _Thread()


@contextmanager
def urgent() -> Iterator[None]:
    """Makes background work pause while the block runs."""
    global _quiet_from
    token = object()
    _urgent.add(token)
    try:
        yield
    finally:
        _quiet_from = time.monotonic() + _AFTERMATH
        _urgent.discard(token)


def pause_for_requests() -> None:
    """Sleeps while urgent work is under way. A thread calls it between small steps, and never within a write."""
    for pause in _pauses():
        time.sleep(pause)


def pause_if_due() -> None:
    """Pauses for requests if the thread has worked for a moment. Outside `run_in_background` it does nothing."""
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
    """Runs work in a thread pool of its own, so that it cannot take the threads that recall and the store need."""

    def run() -> T:
        _thread.next_pause = time.thread_time() + head_start
        _thread.share = _AWAITED_SHARE if head_start else 0
        return work()

    return await asyncio.get_running_loop().run_in_executor(_threads, run)


async def run_by_size(size: int, work: Callable[[], T]) -> T:
    """Runs work on the event loop if its input is small, and otherwise in the background."""
    return work() if size <= SMALL else await run_in_background(work, HEAD_START)


async def wait_for_requests(longest: float = _LONGEST_WAIT) -> None:
    for pause in _pauses(longest):
        await asyncio.sleep(pause)


def _pauses(longest: float = _LONGEST_WAIT) -> Iterator[float]:
    """Yields times to sleep for, until no urgent work is left or the longest wait is over."""
    end = time.monotonic() + longest
    while (now := time.monotonic()) < end and (_urgent or now < _quiet_from):
        yield 2 * _AFTERMATH
