"""Chats and imports that begin before an erasure and end after it, with edits in between, beside a plain model."""

import asyncio
import itertools
from contextlib import suppress
from dataclasses import dataclass, field

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from memlane_memory import Conversation, Import, Memory, Message, Options, Recall, Scope, Turn
from memlane_memory.errors import ErasedMeanwhile, NotFound

NAMES = (f"Z{''.join(letters)}k" for letters in itertools.product("aeiou", "bdgmprtv", "aiou", "lnmr", "aiou", "st"))
USERS = (f"user{number}" for number in itertools.count())
SPACES, CHATS, ANY = st.sampled_from(["", "work"]), st.sampled_from(["one", "two"]), st.integers(0, 9)


@dataclass
class Work:
    """A chat or an import that is under way. Each tells the name of a goat."""

    scope: Scope
    conversation: str
    turn: Turn | None
    recalled: Recall
    begun: Import
    name: str
    erased: bool = False


@dataclass
class Goat:
    work: Work
    names: list = field(default_factory=list)
    """As first told, and after each edit."""


def told(name):
    return f"I have a goat called {name}."


class Machine(RuleBasedStateMachine):
    def __init__(self, runner, replicas):
        super().__init__()
        self.run, self.replicas, self.user = runner.run, itertools.cycle(replicas), next(USERS)
        self.under_way, self.kept, self.gone, self.ended = [], [], set(), []

    @property
    def memory(self):
        return next(self.replicas)

    @rule(space=SPACES, conversation=CHATS, chat=st.booleans(), at_once=st.booleans())
    def begin(self, space, conversation, chat, at_once):
        scope, name = Scope(user=self.user, space=space), next(NAMES)
        # A history of its own keeps it from being taken for an edit of another opening.
        turn = Turn(told(name), [Message("user", name[::-1])], conversation=conversation)
        recalled = self.run(self.memory.recall(scope, turn, budget=0))
        begun = self.run(self.memory.begin_import(scope))
        self.under_way.append(Work(scope, conversation, turn if chat else None, recalled, begun, name))
        if at_once:
            self.end(len(self.under_way) - 1)

    @precondition(lambda self: self.under_way)
    @rule(which=ANY)
    def end(self, which):
        work = self.under_way.pop(which % len(self.under_way))
        self.run(self.storing(work))
        self.ended.append(work)
        if work.erased:
            self.gone.add(work.name)
        else:
            self.kept.append(Goat(work, [work.name]))

    @precondition(lambda self: any(work.turn for work in self.ended))
    @rule(which=ANY)
    def regenerate(self, which):
        work = (chats := [work for work in self.ended if work.turn])[which % len(chats)]
        self.run(self.memory.remember(work.scope, work.turn, f"{work.name} again!"))

    @precondition(lambda self: self.kept)
    @rule(which=ANY)
    def edit(self, which):
        goat = self.kept[which % len(self.kept)]
        self.run(self.editing(goat, self.item_of(goat)))

    @precondition(lambda self: self.kept)
    @rule(which=ANY, while_edited=st.booleans())
    def forget(self, which, while_edited):
        goat = self.kept.pop(which % len(self.kept))
        item_id = self.item_of(goat)
        edit = [self.editing(goat, item_id)] if while_edited else []
        self.together(self.memory.forget(goat.work.scope, item_id), *edit)
        self.gone.update(goat.names)

    @rule(space=SPACES, conversation=CHATS, racing=st.booleans())
    def erase_a_conversation(self, space, conversation, racing):
        scope = Scope(user=self.user, space=space)
        erasure = self.erasing(scope, conversation)
        self.erase(erasure, lambda work: (work.scope, work.conversation) == (scope, conversation), racing, whole=False)

    @rule(space=SPACES, all_spaces=st.booleans(), racing=st.booleans())
    def erase_a_space_or_the_user(self, space, all_spaces, racing):
        erasure = self.memory.erase(Scope(user=self.user, space=space), all_spaces=all_spaces)
        self.erase(erasure, lambda work: all_spaces or work.scope.space == space, racing, whole=True)

    @invariant()
    def what_was_erased_is_gone_and_the_rest_is_there(self):
        exported = repr(self.records())
        assert not [name for name in self.gone if name in exported]
        assert all(told(goat.names[-1]) in exported for goat in self.kept)

    def erase(self, erasure, covers, racing, whole):
        doomed = [work for work in self.under_way if covers(work)]
        for work in doomed:
            work.erased = True
        self.together(erasure, *(self.storing(work) for work in doomed if racing))
        if racing:
            self.under_way = [work for work in self.under_way if work not in doomed]
            self.gone.update(work.name for work in doomed)
        for goat in [goat for goat in self.kept if covers(goat.work)]:
            # An edit is a note of its own, outside the conversation.
            self.gone.update(goat.names if whole else goat.names[:1])
            if whole or len(goat.names) == 1:
                self.kept.remove(goat)

    def together(self, *steps):
        async def gathered():
            await asyncio.gather(*steps)

        self.run(gathered())

    async def storing(self, work):
        if work.turn:
            return await self.memory.remember(work.scope, work.turn, "Fine.", recalled=work.recalled)
        conversation = Conversation(work.conversation, [Message("user", told(work.name))])
        with suppress(ErasedMeanwhile):
            await work.begun.conversations([conversation])
        return None

    async def editing(self, goat, item_id):
        goat.names.append(next(NAMES))
        with suppress(NotFound):
            await self.memory.edit(goat.work.scope, item_id, text=told(goat.names[-1]))

    async def erasing(self, scope, conversation):
        with suppress(NotFound):
            await self.memory.erase_conversation(scope, conversation)

    def item_of(self, goat):
        assert self.run(self.memory.flush(goat.work.scope, timeout=60)).pending == 0
        (found,) = (each["id"] for each in self.records() if each.get("text") == told(goat.names[-1]))
        return found

    def records(self):
        async def read():
            return [record async for record in self.memory.export(Scope(user=self.user), all_spaces=True)]

        return self.run(read())


@pytest.mark.contract
def test_no_work_that_began_before_an_erasure_undoes_it(tmp_path, database_url):
    options = Options(extraction=False, recall_deadline=60)
    with asyncio.Runner() as runner:
        opening = (
            Memory(tmp_path, database_url=database_url, options=options) for _ in range(2 if database_url else 1)
        )
        replicas = [runner.run(each.__aenter__()) for each in opening]
        try:
            run_state_machine_as_test(
                lambda: Machine(runner, replicas),
                settings=settings(max_examples=12, stateful_step_count=30, phases=[Phase.generate]),
            )
        finally:
            for memory in replicas:
                runner.run(memory.__aexit__())
