"""Decides where work on a request's body runs: on the event loop, on a thread, or in a process of its own."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from memlane_memory.for_proxy.helpers import HEAD_START, SMALL, run_in_background
from memlane_proxy.http import child
from memlane_proxy.http.body import is_heavy

T = TypeVar("T")

_PROCESSES = 3


class Parsing:
    def __init__(self) -> None:
        self._processes = asyncio.Semaphore(_PROCESSES)

    async def run(self, work: Callable[[bytes], T], data: bytes) -> T:
        """Returns `work(data)`. `work` must be picklable, since it may run in another process."""
        if len(data) <= SMALL:
            return work(data)

        job = partial(work, data)
        needs_process = await run_in_background(partial(is_heavy, data), HEAD_START)
        if not needs_process:
            return await run_in_background(job, HEAD_START)
        async with self._processes:
            return await run_in_background(partial(child.result_of, job), HEAD_START)
