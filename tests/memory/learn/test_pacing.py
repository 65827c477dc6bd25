import asyncio

import pytest

from memlane_memory import Completion, Memory, ModelUnavailable, Options, Scope, Turn, priority
from memlane_memory.queue import worker


class Provider:
    """Its first calls wait until all users have spoken. Past `most` at once, it is busy."""

    def __init__(self, most):
        self.most, self.open = most, asyncio.Event()
        self.running = self.peak = self.refused = 0

    async def complete(self, messages, schema):
        if self.running >= self.most:
            self.refused += 1
            raise ModelUnavailable("Busy.", busy=True)
        self.running += 1
        self.peak = max(self.peak, self.running)
        await self.open.wait()
        await asyncio.sleep(0.3)
        self.running -= 1
        return Completion('{"findings": []}')


@pytest.mark.parametrize(("ceiling", "most", "peaks"), [(None, 99, range(9, 41)), (6, 99, [6]), (None, 5, [5])])
async def test_calls_grow_with_demand_up_to_the_ceiling_and_shrink_when_refused(tmp_path, ceiling, most, peaks):
    provider, users = Provider(most), [Scope(user=str(n)) for n in range(40)]
    options = Options(extraction_batch=1, extraction_concurrency=ceiling, retry_delay=0.01)
    async with Memory(tmp_path, model=provider, options=options) as memory:
        for scope in users:
            await memory.remember(scope, Turn("I like tea."), "")
        provider.open.set()
        assert [(await memory.flush(scope)).extraction.turns for scope in users] == [1] * 40
    assert provider.peak in peaks and provider.refused < 30


async def test_a_job_that_always_fails_while_others_succeed_ends_visibly(tmp_path):
    class Choking:
        async def complete(self, messages, schema):
            if "bone" in messages[-1]["content"]:
                raise ModelUnavailable("It answered 500.")
            return Completion('{"findings": []}')

    ann, bob = Scope(user="ann"), Scope(user="bob")
    async with Memory(tmp_path, model=Choking(), options=Options(extraction_batch=1, retry_delay=0.001)) as memory:
        await memory.remember(ann, Turn("A bone."), "")
        for n in range(2000):
            await memory.remember(bob, Turn(f"Tea {n}."), "")
            if (status := await memory.flush(ann, timeout=0)).failed:
                break
        assert status.failed == 1 and (await memory.flush(bob)).failed == 0


async def test_turns_wait_for_requests_and_are_then_distilled_together(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_GIVE_WAY", 60)
    ann = Scope(user="ann")
    provider = Provider(most=99)
    provider.open.set()
    async with Memory(tmp_path, model=provider) as memory:
        with priority.urgent():
            for drink in ("tea", "coffee", "juice"):
                await memory.remember(ann, Turn(f"I like {drink}."), "")
                await memory.flush(ann, timeout=0.3)
            assert provider.peak == 0
        spent = (await memory.flush(ann)).extraction
    assert (spent.turns, spent.calls) == (3, 1)
