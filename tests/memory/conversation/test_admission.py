import asyncio
import itertools
import time

import pytest

from memlane_memory.conversation.admission import Admission


def crowd(longest_wait, work):
    """How many had a turn, and the most that had one at once."""

    async def one(waiting):
        async with waiting.turn() as in_time:
            if in_time:
                inside.append(None)
                counts.append(len(inside))
                await work()
                inside.pop()

    async def everyone():
        waiting = Admission(longest_wait, deadline=0.8)
        await asyncio.gather(*(one(waiting) for _ in range(100)))
        await one(waiting)

    inside, counts = [], []
    asyncio.run(everyone())
    return len(counts), max(counts)


@pytest.fixture
def busy(monkeypatch):
    monkeypatch.setattr(time, "process_time", itertools.count(step=1000).__next__)


def test_a_burst_recalls_a_few_at_a_time(busy):
    assert crowd(600, lambda: asyncio.sleep(0.05)) == (101, 16)


def test_a_line_that_does_not_clear_is_sent_on_and_the_next_chat_is_served(busy):
    assert crowd(0.01, lambda: asyncio.sleep(0.3)) == (17, 16)


def test_no_one_waits_behind_a_store_that_hangs(monkeypatch):
    monkeypatch.setattr(time, "process_time", lambda: 0)
    assert crowd(600, lambda: asyncio.sleep(0.3)) == (101, 100)
