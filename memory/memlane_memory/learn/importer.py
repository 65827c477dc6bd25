"""One import into a user's memory, from its beginning to its entry in the audit log."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

from memlane_memory.errors import Backlog, InvalidInput
from memlane_memory.learn import importing
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.learn.facts import FactImporter
from memlane_memory.learn.importing import Piece
from memlane_memory.manage.restoring import Restorer
from memlane_memory.model import Conversation, Imported, Scope
from memlane_memory.ports import ChatModel, Clock
from memlane_memory.priority import run_in_background, wait_for_requests
from memlane_memory.queue import jobs
from memlane_memory.queue.room import QueueRoom
from memlane_memory.queue.worker import Worker
from memlane_memory.records import ExportRecord, Fact
from memlane_memory.store import erasures
from memlane_memory.store.database import Database
from memlane_memory.store.policies import Named
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction

T = TypeVar("T")
Record: TypeAlias = Conversation | Fact | ExportRecord | Mapping[str, Any]


class Import:
    """It stops with `ErasedMeanwhile` if the scope is erased after it began. What is already stored is skipped."""

    def __init__(
        self,
        scope: Scope,
        ticket: int,
        room: QueueRoom,
        audit: Callable[[Mapping[str, int]], Awaitable[None]],
        *,
        policy: Named,
        database: Database,
        models: ChatModels,
        worker: Worker,
        clock: Clock,
        item_limit: int,
    ) -> None:
        self._scope, self._ticket, self.room, self._audit, self._policy = scope, ticket, room, audit, policy
        self._database, self._models, self._worker, self._clock, self._item_limit = (
            database,
            models,
            worker,
            clock,
            item_limit,
        )

    async def conversations(self, conversations: Sequence[Conversation], *, model: ChatModel | None = None) -> Imported:
        """Raises `Backlog` if the user's queue has no room for them all. A `model` distils them too."""
        counts = await self._store(pieces := await self._pieces(conversations, model))
        counts += await self._distil(pieces, model)
        done = Imported(len(conversations), counts["messages"], counts["already_stored"])
        await self._audit(asdict(done))
        return done

    async def records(
        self, records: Iterable[Record], *, model: ChatModel | None = None
    ) -> AsyncIterator[Counter[str]]:
        """Yields the counts so far, after each record and once more at the end. It waits for room in the queue.

        A mapping is a record as `export` gives it. `records` is read off the event loop. A `model` distils them too.
        """
        counts, source = Counter(messages=0, items=0, already_stored=0), iter(records)
        restorers: dict[Scope, Restorer] = {}
        facts = FactImporter(self._within(self._scope), self._clock, self._item_limit)
        try:
            while (record := await run_in_background(lambda: _typed(next(source, None)))) is not None:
                if isinstance(record, Conversation):
                    counts.update(await self._conversation(record, model))
                elif isinstance(record, Fact):
                    counts.update(await facts.add(record))
                else:
                    scope = replace(self._scope, space=self._scope.space or record.space)
                    if scope not in restorers:
                        store = self._within(scope)
                        restorers[scope] = Restorer(
                            scope, store, self._ticket, self._clock, self._item_limit, self._policy[1].kept
                        )
                    counts.update(await restorers[scope].add(record.value))
                self._worker.wake_all()
                yield counts.copy()
            for restorer in restorers.values():
                counts.update(await restorer.finish())
            self._worker.wake_all()
        finally:
            await asyncio.shield(self._audit(counts))
        yield counts

    def _within(self, scope: Scope) -> ScopeStore:
        unless_erased = partial(erasures.unless_erased, scope=scope, ticket=self._ticket)
        return replace(ScopeStore.named(self._database, scope), to_write=unless_erased)

    async def _write(self, work: Callable[[ScopeTransaction], T], *, durable: bool = False) -> T:
        await wait_for_requests()
        return await self._within(self._scope).write(work, durable=durable)

    async def _pieces(self, conversations: Sequence[Conversation], model: ChatModel | None) -> list[Piece]:
        if self._scope.is_shared:
            raise InvalidInput("A shared memory holds items, and no conversations.")
        extractor = self._models.assignment(model).extractor if model else ""
        return await run_in_background(
            lambda: list(importing.pieces_of(conversations, self._clock.now(), self._policy, extractor))
        )

    async def _store(self, pieces: Sequence[Piece]) -> Counter[str]:
        waiting = await self._within(self._scope).read(partial(jobs.waiting, kind="import"))
        replace(self.room, waiting=waiting).require(len(pieces))
        counts = Counter[str]()
        for piece in pieces:
            store = partial(
                importing.store_piece, scope=self._scope, piece=piece, ticket=self._ticket, now=self._clock.now()
            )
            counts += await self._write(store, durable=piece is pieces[-1])
        self._worker.wake("import")
        return counts

    async def _conversation(self, conversation: Conversation, model: ChatModel | None) -> Counter[str]:
        pieces = await self._pieces([conversation], model)
        while True:
            try:
                counts = await self._store(pieces)
                break
            except Backlog:
                await self._worker.progress(1)
        counts["skipped_empty"] = max(len(conversation.messages) - sum(len(said) for _, said in pieces), 0)
        return counts + await self._distil(pieces, model)

    async def _distil(self, pieces: Sequence[Piece], model: ChatModel | None) -> Counter[str]:
        def distil(tx: ScopeTransaction, piece: Piece, model: ChatModel) -> int:
            self._models.lend(tx.id, model)
            roles = self._policy[1].learn_from
            to = self._models.assignment(model)
            return importing.distil_piece(tx, piece, roles, self._clock.now(), to, self.room.limit)

        counts = Counter[str]()
        for piece in pieces:
            if model and (left_out := await self._write(partial(distil, piece=piece, model=model))):
                counts["not_distilled"] += left_out
        return counts


def _typed(record: Record | None) -> Conversation | Fact | ExportRecord | None:
    try:
        return ExportRecord.read(record) if isinstance(record, Mapping) else record
    except ValueError:
        raise InvalidInput("A record is not one that this Memlane's export gives.") from None
