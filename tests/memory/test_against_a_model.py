"""Random runs of learning, erasing, crashing and recalling, beside a plain model of what should be there."""

import asyncio
import itertools
from functools import partial

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from memlane_memory import Memory, Options, Scope, StoreError, Turn
from memlane_memory.queue import jobs
from memlane_memory.store.database import Database

SCOPES = st.sampled_from(
    [Scope(user="ann"), Scope(user="ann", space="work"), Scope(user="Ann"), Scope(user="ann", tenant="b")]
)
NAMES = (f"Z{''.join(letters)}k" for letters in itertools.product("aeiou", "bdgmprtv", "aiou", "lnmr", "aiou"))


class Machine(RuleBasedStateMachine):
    """Each call goes to any replica. `faults` holds how the next writes fail: before their commit, or after it."""

    def __init__(self, folder, url, faults):
        super().__init__()
        self.runner, self.faults = asyncio.Runner(), faults
        self.open = partial(
            Memory, folder, database_url=url, options=Options(extraction=False, recall_deadline=60, retry_delay=0.001)
        )
        self.replicas = [self.runner.run(self.open().__aenter__()) for _ in range(2 if url else 1)]
        self.said, self.names, self.crashes = {}, [], itertools.count(1)

    def any(self, number):
        return self.replicas[number % len(self.replicas)]

    @initialize()
    def empty(self):
        for tenant in ("default", "b"):
            self.runner.run(self.any(0).admin.erase_tenant(tenant))

    def tell(self, scope, wording, on, fault):
        self.names.append(name := next(NAMES))
        self.faults.extend(fault)
        self.runner.run(self.any(on).remember(scope, Turn(wording.format(name)), ""))
        self.faults.clear()
        self.said.setdefault(scope, {})[name] = wording.format(name)

    @rule(scope=SCOPES, on=st.integers(0, 1), fault=st.lists(st.sampled_from(["before", "after"]), max_size=1))
    def learn(self, scope, on, fault):
        self.tell(scope, "I have a goat called {}.", on, fault)

    @rule(scope=SCOPES, on=st.integers(0, 1))
    def move(self, scope, on):
        self.tell(scope, "I live in {}.", on, [])

    @precondition(lambda self: self.names)
    @rule(scope=SCOPES, on=st.integers(0, 1), which=st.integers(0, 9))
    def erase_a_message(self, scope, on, which):
        if goats := [name for name, text in self.said.get(scope, {}).items() if "goat" in text]:
            text = self.said[scope].pop(goats[which % len(goats)])
            (found,) = (each["id"] for each in self.records(scope, on) if each.get("content") == text)
            self.runner.run(self.any(on).erase_message(scope, found))

    @precondition(lambda self: len(self.names) > 3)
    @rule(scope=SCOPES, on=st.integers(0, 1))
    def erase(self, scope, on):
        self.runner.run(self.any(on).erase(scope))
        self.said[scope] = {}

    @precondition(lambda self: self.names)
    @rule(on=st.integers(0, 1), after=st.sampled_from([0, 0.002, 0.005, 0.01]))
    def crash(self, on, after):
        """Running jobs are dropped where they stand, with their claims held, and all that was in RAM is lost."""

        async def restart():
            await asyncio.sleep(after)
            await self.any(on)._worker.stop()
            self.any(on)._close()
            return await self.open().__aenter__()

        self.replicas[on % len(self.replicas)] = self.runner.run(restart())
        if not next(self.crashes) % (jobs.MOST_STARTS - 1):
            # A job that was under way at one more crash would be taken for its cause.
            for scope in self.said:
                self.runner.run(self.any(on).flush(scope, timeout=60))

    @precondition(lambda self: self.names)
    @rule(scope=SCOPES, on=st.integers(0, 1), which=st.integers(0, 99))
    def recall(self, scope, on, which):
        name, own = self.names[which % len(self.names)], self.said.get(scope, {})
        found = self.runner.run(self.any(on).recall(scope, Turn(f"What did I tell you about {name}?")))
        assert (
            found.failed.keys() <= {"embedder"} and {each for each in self.names if each in found.block} <= own.keys()
        )
        assert name in found.block or "goat" not in own.get(name, "")

    def records(self, scope, on):
        async def read():
            return [record async for record in self.any(on).export(scope)]

        return self.runner.run(read())

    def teardown(self):
        try:
            for scope, said in self.said.items():
                assert self.runner.run(self.any(0).flush(scope, timeout=60)).pending == 0
                records = self.records(scope, 1)
                assert [each["content"] for each in records if each["record"] == "message"] == list(said.values())
                current = [each["text"] for each in records if each.get("status") == "current"]
                assert current == list(said.values())
        finally:
            for memory in self.replicas:
                self.runner.run(memory.__aexit__())
            self.runner.close()


@pytest.mark.contract
def test_the_engine_agrees_with_the_model(tmp_path, database_url, monkeypatch):
    def run(self, work, write=False, durable=False):
        fault = faults.pop() if write and faults else None
        result = None if fault == "before" else real(self, work, write, durable)
        if fault:
            raise StoreError("The connection broke.")
        return result

    real, faults = Database.run, []
    monkeypatch.setattr(Database, "run", run)
    run_state_machine_as_test(
        lambda: Machine(tmp_path, database_url, faults), settings=settings(max_examples=8, stateful_step_count=25)
    )
