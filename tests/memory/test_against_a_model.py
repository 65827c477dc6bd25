"""Random runs of chatting, learning, erasing, crashing and recalling, beside a plain model of what should be there."""

import asyncio
import itertools
import json
from functools import partial
from unittest.mock import AsyncMock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from memlane_memory import Memory, Options, Scope, StoreError, Turn
from memlane_memory.queue import jobs
from memlane_memory.store.database import Database
from tests.support.chats import Chat

SCOPES = st.sampled_from(
    [Scope(user="ann"), Scope(user="ann", space="work"), Scope(user="Ann"), Scope(user="ann", tenant="b")]
)
MODES = ["on", "on", "on", "write", "shadow", "read", "off"]

NAMES = (
    f"Z{''.join(letters)}k"
    for letters in itertools.product("aeiou", "bdgmprtv", "aiou", "lnmr", "aiou", "tsdg", "aeiou")
)


class Replicas(RuleBasedStateMachine):
    """Each call goes to any replica, and any may be killed."""

    def __init__(self, folder, url):
        super().__init__()
        self.runner = asyncio.Runner()
        self.open = partial(
            Memory, folder, database_url=url, options=Options(extraction=False, recall_deadline=60, retry_delay=0.001)
        )
        self.replicas = [self.runner.run(self.open().__aenter__()) for _ in range(2 if url else 1)]
        self.names, self.crashes = [], itertools.count(1)

    def any(self, number):
        return self.replicas[number % len(self.replicas)]

    def new_name(self):
        self.names.append(next(NAMES))
        return self.names[-1]

    @precondition(lambda self: self.names)
    @rule(on=st.integers(0, 1), after=st.sampled_from([0, 0.002, 0.005, 0.01]))
    def crash(self, on, after):
        """Running jobs are dropped where they stand, with their claims held, and all that was in RAM is lost."""

        async def restart():
            await asyncio.sleep(after)
            await self.any(on)._worker.stop()
            self.any(on)._chat_log.flush = AsyncMock()
            self.any(on)._close()
            return await self.open().__aenter__()

        self.replicas[on % len(self.replicas)] = self.runner.run(restart())
        if not next(self.crashes) % (jobs.MOST_STARTS - 1):
            # A job that was under way at one more crash would be taken for its cause.
            for scope in self.scopes:
                self.runner.run(self.any(on).flush(scope, timeout=60))

    def records(self, scope, on):
        async def read():
            return [record async for record in self.any(on).export(scope)]

        return self.runner.run(read())

    def teardown(self):
        try:
            self.check()
        finally:
            for memory in self.replicas:
                self.runner.run(memory.__aexit__())
            self.runner.close()


class Erasures(Replicas):
    """`faults` holds how the next writes fail: before their commit, or after it."""

    def __init__(self, folder, url, faults):
        super().__init__(folder, url)
        self.faults, self.said = faults, {}

    @property
    def scopes(self):
        return list(self.said)

    @initialize()
    def empty(self):
        for tenant in ("default", "b"):
            self.runner.run(self.any(0).admin.erase_tenant(tenant))

    def tell(self, scope, wording, on, fault):
        name = self.new_name()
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
    @rule(scope=SCOPES, on=st.integers(0, 1), which=st.integers(0, 99))
    def recall(self, scope, on, which):
        name, own = self.names[which % len(self.names)], self.said.get(scope, {})
        found = self.runner.run(self.any(on).recall(scope, Turn(f"What did I tell you about {name}?")))
        assert (
            found.failed.keys() <= {"embedder"} and {each for each in self.names if each in found.block} <= own.keys()
        )
        assert name in found.block or "goat" not in own.get(name, "")

    def check(self):
        for scope, said in self.said.items():
            assert self.runner.run(self.any(0).flush(scope, timeout=60)).pending == 0
            records = self.records(scope, 1)
            assert [each["content"] for each in records if each["record"] == "message"] == list(said.values())
            current = [each["text"] for each in records if each.get("status") == "current"]
            assert current == list(said.values())


class Conversations(Replicas):
    """One user's chats. Every message has a name of its own, and every reply asks about that name."""

    def __init__(self, folder, url):
        super().__init__(folder, url)
        self.scopes = [Scope(user=self.new_name())]
        self.chats, self.paused = [], False
        self.secret, self.kept = [], []

    @initialize(named=st.booleans())
    def begin(self, named):
        self.open_a_chat(named)

    @rule(named=st.booleans())
    def open_a_chat(self, named):
        self.chats.append(Chat(None, self.new_name() if named else None, self.scopes[0]))

    @rule(which=st.integers(0, 9), turns=st.integers(1, 4), named=st.booleans())
    def fork(self, which, turns, named):
        self.chats.append(self.chats[which % len(self.chats)].fork(turns, self.new_name() if named else None))

    @rule(on=st.integers(0, 1))
    def pause_or_resume(self, on):
        self.paused = not self.paused
        self.runner.run(self.any(on).change_settings(self.scopes[0], paused=self.paused))

    @rule(
        which=st.integers(0, 9),
        on=st.integers(0, 1),
        turns=st.lists(st.tuples(st.sampled_from(MODES), st.sampled_from([0, 0, 250]), st.booleans()), max_size=4),
    )
    def talk(self, which, on, turns):
        chat = self.chats[which % len(self.chats)]
        chat.memory = self.any(on)
        for mode, window, is_short in turns:
            name = self.new_name()
            # A short message is stored with the question before it, and a long one soon fills a window.
            text = f"yes, {name}" if is_short else f"I have a goat called {name}. {'It grazes all day. ' * 8}".strip()
            reply = f"Is {name} well?"
            self.runner.run(chat.say(text, reply, mode=mode, window=window if mode in ("on", "read") else 0))
            if mode in ("off", "read") or self.paused:
                self.secret.append(name)
            else:
                self.kept += [text, reply]

    @invariant()
    def what_was_off_the_record_is_not_stored_and_every_other_turn_is(self):
        stored = [each for each in self.records(self.scopes[0], 0) if each["record"] == "message"]
        assert [name for name in self.secret if name in json.dumps(stored)] == []
        standing = {each["content"] for each in stored if not each["retired_at"]}
        assert [text for text in self.kept if text not in standing] == []

    def check(self):
        assert self.runner.run(self.any(0).flush(self.scopes[0], timeout=60)).pending == 0
        everything = json.dumps(self.records(self.scopes[0], 1))
        assert [name for name in self.secret if name in everything] == []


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
        lambda: Erasures(tmp_path, database_url, faults), settings=settings(max_examples=8, stateful_step_count=25)
    )


@pytest.mark.contract
def test_conversations_agree_with_the_model(tmp_path, database_url):
    run_state_machine_as_test(
        lambda: Conversations(tmp_path, database_url), settings=settings(max_examples=12, stateful_step_count=20)
    )
