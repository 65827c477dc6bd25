"""What a proxy asks of the engine to keep a conversation within its window."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import TypeVar

from sqlalchemy import Connection

from memlane_memory.errors import ErasedMeanwhile
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.learn.importing import queue_distils
from memlane_memory.model import Recall, Scope, Turn
from memlane_memory.options import Options
from memlane_memory.ports import ChatModel, Clock
from memlane_memory.priority import HEAD_START, run_in_background
from memlane_memory.queue import jobs
from memlane_memory.queue.worker import Worker
from memlane_memory.recall import block
from memlane_memory.recall.query import CutTurns
from memlane_memory.recall.recaller import Recaller
from memlane_memory.store import cuts, erasures, policies, schema, scopes, summaries, user_settings
from memlane_memory.store.chat_log import ChatLog
from memlane_memory.store.cuts import Cut
from memlane_memory.store.database import Database
from memlane_memory.store.lineage import Lineage, place_of
from memlane_memory.store.policies import Named
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.speakers import with_speakers
from memlane_memory.views import UserSettings
from memlane_memory.window import storing
from memlane_memory.window.matching import Match, Matcher
from memlane_memory.window.past import past_turns

T = TypeVar("T")

_MOST_SUMMARIES = 8
_LONGEST_MATCHING = 30
"""Seconds. It grows with the history and with the user's memory."""


@dataclass(frozen=True)
class WindowState:
    settings: UserSettings
    ticket: int
    cut: Cut
    """The history's latest, or one that cuts nothing."""
    summary_came: bool = False
    """Whether the cut turns had no summary then, and have one now."""


@dataclass(frozen=True, kw_only=True)
class Windows:
    """Its calls raise TimeoutError if the store does not answer within the recall deadline."""

    database: Database
    chat_log: ChatLog
    recaller: Recaller
    models: ChatModels
    worker: Worker
    clock: Clock
    options: Options

    async def state(self, scope: Scope, key_at: Callable[[int, int], str | None], summary_room: int) -> WindowState:
        def read(connection: Connection) -> WindowState:
            settings, ticket = user_settings.find(connection, scope.tenant, scope.user), erasures.ticket(connection)
            if not (tx := scopes.find(connection, scope)) or not (cut := cuts.latest(tx, key_at)):
                return WindowState(settings, ticket, Cut())
            return WindowState(settings, ticket, cut, not cut.summary and bool(_summary(tx, cut, summary_room)))

        async with asyncio.timeout(self.options.recall_deadline):
            return await self.database.read(read)

    async def recall(
        self, scope: Scope, turn: Turn, *, cut: CutTurns, budget: int, embed: bool, shown: Recall | None = None
    ) -> Recall:
        return await self.recaller.recall(scope, turn, budget, shown, embeds=embed, cut=cut)

    async def store_history(
        self, scope: Scope, turn: Turn, state: WindowState, start: int, model: ChatModel | None, patience: float
    ) -> list[int]:
        """Stores what is unseen, and waits for its index. Returns the conversations of the turns before `start`."""
        policy, matches = await self._matches(scope, turn, state, list)
        zone, homes = turn.timezone or state.settings.zone, {each.turn.key: each.conversation_id for each in matches}
        home = next((each.row.conversation_id for each in matches if each.row), None)
        batches = await run_in_background(
            lambda: list(storing.batches_of(matches, policy, zone, self.clock.now())), HEAD_START
        )
        for batch in batches:
            write = partial(self._store, scope, turn, state.ticket, policy, model, batch, home)
            scope_id, stored_in = await self._write(write, durable=batch is batches[-1])
            homes |= zip((unseen.match.turn.key for unseen in batch), stored_in, strict=True)
            home = stored_in[-1]
            if model:
                self.models.lend(scope_id, model)
            self.worker.wake("import")
        if batches:
            await self._until_indexed(scope, patience)
        return _in_order(state.cut, [homes[each.turn.key] for each in matches if each.turn.number < start])

    async def find_history(self, scope: Scope, turn: Turn, state: WindowState, start: int) -> list[int] | None:
        """The same without storing. None unless each of those turns is stored, or must never be."""

        def places(matches: Iterable[Match]) -> list[int] | None:
            found = []
            for match in takewhile(lambda each: each.turn.number < start, matches):
                if match.missing or match.only_read:
                    return None
                found.append(match.conversation_id)
            return _in_order(state.cut, found)

        return (await self._matches(scope, turn, state, places))[1]

    async def keep(self, scope: Scope, cut: Cut, summary_room: int) -> Cut:
        """With the summary that its turns have now, if that fits in so many tokens."""

        def write(connection: Connection) -> Cut:
            if not (tx := scopes.find(connection, scope)):
                return cut
            cuts.keep(tx, whole := replace(cut, summary=_summary(tx, cut, summary_room)), self.clock.now())
            return whole

        return await self._write(write)

    async def _matches(
        self, scope: Scope, turn: Turn, state: WindowState, gather: Callable[[Iterable[Match]], T]
    ) -> tuple[Named, T]:
        """Of the turns that the last cut left."""

        def read(connection: Connection) -> tuple[Named, T]:
            policy, tx = policies.applying(connection, scope.tenant, turn.policy), scopes.find(connection, scope)
            spoken = with_speakers(turn) if policy[1].speaker_prefixes else turn
            edits = place_of(tx, Lineage.of(spoken), spoken.text, self.clock.now()).edits if tx else {}
            past = past_turns(turn, policy[1], state.cut.start)
            return policy, gather(Matcher(connection, tx, scope, past, set(edits.values())).matches())

        async with asyncio.timeout(self.options.recall_deadline):
            await asyncio.shield(self.chat_log.flush())
        async with asyncio.timeout(_LONGEST_MATCHING):
            return await self.database.read_long(read)

    def _store(
        self,
        scope: Scope,
        turn: Turn,
        ticket: int,
        policy: Named,
        model: ChatModel | None,
        batch: Sequence[storing.Unseen],
        home: int | None,
        connection: Connection,
    ) -> tuple[int, list[int]]:
        tx, now = erasures.unless_erased(connection, scope, ticket), self.clock.now()
        own = [erasures.of_conversation(scope, turn.conversation)] if turn.conversation else []
        if erasures.since(connection, ticket, [erasures.of_any_part(tx.id), *own]):
            raise ErasedMeanwhile("Part of this memory was erased while a history was being stored.")
        added, stored_in = storing.store(tx, batch, turn.conversation, home)
        jobs.add(tx, "import", now, list(added))
        if self.options.extraction:
            to = self.models.assignment(model)
            tx.update(schema.messages, list(added), extractor=to.extractor)
            read = [number for number, said in added.items() if said.role in ("user", *policy[1].learn_from)]
            queue_distils(tx, read, now, to, self.options.queue_limit)
        return tx.id, stored_in

    async def _write(self, work: Callable[[Connection], T], *, durable: bool = False) -> T:
        async with asyncio.timeout(self.options.recall_deadline):
            return await self.database.write(work, durable=durable)

    async def _until_indexed(self, scope: Scope, patience: float) -> None:
        def waiting(connection: Connection) -> bool:
            return bool((tx := scopes.find(connection, scope)) and jobs.waiting(tx, "import"))

        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while await self.database.read(waiting):
                    await self.worker.progress(0.1)


def _in_order(before: Cut, conversation_ids: Sequence[int | None]) -> list[int]:
    return list(dict.fromkeys(filter(None, [*before.conversation_ids, *conversation_ids])))


def _summary(tx: ScopeTransaction, cut: Cut, room: int) -> str:
    latest = cut.conversation_ids[-_MOST_SUMMARIES:]
    found = summaries.of_conversations(tx, latest) if latest else {}
    return block.write_summary([found[each] for each in latest if each in found], room)
