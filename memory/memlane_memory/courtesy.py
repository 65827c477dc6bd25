"""Lets requests and live turns go before bulk work. It is process-wide, like the interpreter's lock."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
_A_MOMENT = 0.003
_AFTERMATH = 0.005
"""A request still has to be sent on when its recall is done."""
_LONGEST_WAIT = 0.06
"""So that bulk work goes on, slowly, on a server that is never quiet."""

is_bulk = ContextVar("is_bulk", default=False)
_urgent: set[object] = set()
_quiet_from = 0.0
_threads = ThreadPoolExecutor(8, "memlane-import")


@contextmanager
def right_of_way() -> Iterator[None]:
    global _quiet_from
    _urgent.add(token := object())
    try:
        yield
    finally:
        _quiet_from = time.monotonic() + _AFTERMATH
        _urgent.discard(token)


def give_way() -> None:
    """For a thread, between small steps. Never within a transaction."""
    for pause in _pauses():
        time.sleep(pause)


def courteously(steps: Iterable[T]) -> Iterator[T]:
    """Gives way whenever the caller's thread has worked for a moment."""
    since = 0.0
    for step in steps:
        if time.monotonic() - since > _A_MOMENT:
            give_way()
            since = time.monotonic()
        yield step


async def apart(work: Callable[[], T]) -> T:
    """On threads of its own, so that long imports cannot take all those that live turns need."""
    return await asyncio.get_running_loop().run_in_executor(_threads, work)


async def wait_turn() -> None:
    for pause in _pauses():
        await asyncio.sleep(pause)


def _pauses() -> Iterator[float]:
    end = time.monotonic() + _LONGEST_WAIT
    while (now := time.monotonic()) < end and (_urgent or now < _quiet_from):
        yield 2 * _AFTERMATH
