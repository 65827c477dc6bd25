import asyncio
import time

import pytest

from memlane_memory import Memory, Options, Scope, StoreError, Turn
from memlane_memory.memories import episodic, working
from memlane_memory.memories.persona import search as persona
from tests.support.fakes import Stallable

ANN = Scope(user="ann")
PATIENT = Options(recall_deadline=20)


async def test_the_engine_works_as_a_library_without_an_embedder(tmp_path):
    async with Memory(tmp_path, options=PATIENT) as memory:
        await memory.remember(ANN, Turn("My dog is called Miso."), "Lovely name.")
    async with Memory(tmp_path, options=PATIENT) as memory:
        assert "Miso" in (await memory.recall(ANN, Turn("What is my dog called?"))).block


async def test_a_folder_takes_one_engine_at_a_time(tmp_path):
    async with Memory(tmp_path):
        with pytest.raises(StoreError, match="Another Memlane"):
            await Memory(tmp_path).__aenter__()


@pytest.mark.parametrize(("name", "module"), [("persona", persona), ("working", working), ("episodic", episodic)])
async def test_each_memory_fails_open_by_itself(tmp_path, embedder, monkeypatch, name, module):
    monkeypatch.setattr(module, "recall", lambda *_: 1 / 0)
    async with Memory(tmp_path, embedder=embedder, options=PATIENT) as memory:
        await memory.remember(ANN, Turn("My dog is called Miso."), "Lovely name.")
        await memory.flush(ANN)
        found = await memory.recall(ANN, Turn("What is my dog called?"))
    assert found.failed == {name: "error"} and "Miso" in found.block


async def test_the_cache_keeps_its_bound_and_evicted_users_are_still_recalled(tmp_path):
    async with Memory(tmp_path, options=Options(recall_deadline=20, cache_bytes=30_000)) as memory:
        for n in [*range(8), *range(8)]:
            await memory.remember(Scope(user=f"u{n}"), Turn(f"My locker is number {n}00."), "Noted.")
            assert f"{n}00" in (await memory.recall(Scope(user=f"u{n}"), Turn("Which is my locker?"))).block
        assert 0 < memory._indexes._cache.nbytes <= 30_000


async def test_under_overload_some_requests_go_without_memory_at_once(tmp_path, embedder):
    async def recalls(count):
        found = await asyncio.gather(*(memory.recall(ann, Turn("What is my dog called?")) for _ in range(count)))
        return [each.failed.get("recall") for each in found].count("overloaded")

    ann, slow = Scope(user="ann"), Stallable(embedder)
    async with Memory(tmp_path, embedder=slow, options=Options(extraction=False, recall_wait=0)) as memory:
        await memory.remember(ann, Turn("My dog is called Miso."), "")
        await memory.flush(ann)
        slow.stalled = True
        assert (await recalls(100), await recalls(100), await recalls(10)) == (0, 75, 0)


async def test_a_loop_that_is_held_up_past_several_deadlines_at_once_raises_nothing(tmp_path, embedder):
    class Blocking(Stallable):
        async def embed(self, texts, *, query):
            if self.stalled:
                await asyncio.sleep(0.1)
                time.sleep(0.83)  # noqa: ASYNC251
            return await super().embed(texts, query=query)

    ann, slow = Scope(user="ann"), Blocking(embedder)
    async with Memory(tmp_path, embedder=slow, options=Options(extraction=False, recall_deadline=1)) as memory:
        await memory.remember(ann, Turn("My dog is called Miso."), "")
        await memory.flush(ann)
        slow.stalled = True
        assert "timeout" in (await memory.recall(ann, Turn("What is my dog called?"))).failed.values()
