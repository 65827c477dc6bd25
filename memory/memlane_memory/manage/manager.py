"""Runs the functions of this package: in a transaction, with an entry in the audit log, and with the clean-up after."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from memlane_memory.chat_log import ChatLog
from memlane_memory.errors import StoreError
from memlane_memory.index.indexes import Indexes
from memlane_memory.learn import importing
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.learn.context import Context
from memlane_memory.learn.spool import Spool
from memlane_memory.manage import erasure, purging, searching
from memlane_memory.manage.browsing import Filter
from memlane_memory.manage.erasure import Target
from memlane_memory.manage.rewriting import Counts
from memlane_memory.memories.terms import terms_of
from memlane_memory.model import Conversation, Imported, Scope, Turn
from memlane_memory.priority import HEAD_START, run_in_background, wait_for_requests
from memlane_memory.queue import jobs
from memlane_memory.queue.room import QueueRoom
from memlane_memory.queue.worker import Worker
from memlane_memory.recall.recaller import Deadline, Recaller
from memlane_memory.store import audit, erasures, scopes
from memlane_memory.store.audit import AuditEvent
from memlane_memory.store.scopes import ScopeTransaction

T = TypeVar("T")
_PATIENCE = 5


@dataclass(frozen=True)
class Manager:
    context: Context
    deferred: ChatLog
    indexes: Indexes
    recaller: Recaller
    worker: Worker
    models: ChatModels
    spool: Spool

    def now(self) -> float:
        return self.context.clock.now()

    async def read(self, scope: Scope, work: Callable[[ScopeTransaction], T]) -> T:
        """A scope that does not exist reads as an empty one."""
        return await self.context.database.read(lambda connection: work(_shelf_or_empty(connection, scope)))

    async def read_long(self, scope: Scope, work: Callable[[ScopeTransaction], T]) -> T:
        return await self.context.database.read_long(lambda connection: work(_shelf_or_empty(connection, scope)))

    async def write(
        self, scope: Scope, work: Callable[[ScopeTransaction], T], event: Callable[[T], AuditEvent] | None = None
    ) -> T:
        def change(connection: Connection) -> T:
            result = work(scopes.find_or_create(connection, scope))
            if event:
                audit.record(connection, event(result), self.now())
            return result

        result = await self.context.database.write(change, durable=event is not None)
        self.worker.wake(*self.worker.lanes)
        return result

    async def record(self, event: AuditEvent) -> None:
        await self.context.database.write(partial(audit.record, event=event, now=self.now()), durable=True)

    async def record_when_possible(self, scope: Scope, event: AuditEvent) -> None:
        """For what must go ahead on a full disk. The entry then waits in RAM, as exchanges do."""

        async def moment() -> float:
            return self.now()

        async def attempt(now: float) -> None:
            await self.context.database.write(partial(audit.record, event=event, now=now), durable=True)

        with suppress(TimeoutError, StoreError):
            await self.spool.wait_for(self.spool.write(scope, 0, moment, attempt), self.context.options.recall_deadline)

    async def write_imported(
        self, scope: Scope, ticket: int, work: Callable[[ScopeTransaction], T], *, durable: bool = False
    ) -> T:
        """One transaction of an import that began at this ticket."""
        await wait_for_requests()
        return await self.context.database.write(
            lambda connection: work(erasures.unless_erased(connection, scope, ticket)), durable=durable
        )

    async def queue_room(self, scope: Scope) -> QueueRoom:
        return QueueRoom(await self.read(scope, partial(jobs.waiting, kind="import")), self.context.options.queue_limit)

    async def import_conversations(self, scope: Scope, conversations: Sequence[Conversation], ticket: int) -> Imported:
        pieces = await run_in_background(lambda: list(importing.pieces_of(conversations, self.now())))
        (await self.queue_room(scope)).require(len(pieces))
        counts = Counts()
        for piece in pieces:
            store = partial(importing.store_piece, scope=scope, piece=piece, ticket=ticket, now=self.now())
            counts += await self.write_imported(scope, ticket, store, durable=piece is pieces[-1])
        self.worker.wake("import")
        return Imported(len(conversations), counts["messages"], counts["already_stored"])

    async def search(self, scope: Scope, text: str, wanted: Filter, limit: int) -> list[searching.Hit]:
        if not (snapshot := await self.indexes.fresh(scope, self.now(), _PATIENCE)):
            return []
        terms = await run_in_background(partial(terms_of, Turn(text), (), self.now()), HEAD_START)
        meaning = (
            await Deadline(_PATIENCE).part("embedder", 1, self.recaller.meaning(terms))
            if self.context.vectorizer
            else None
        )
        return await self.read_long(scope, lambda tx: searching.search(tx, snapshot, terms, meaning, wanted, limit))

    async def erase_within(self, scope: Scope, target: Target, event: AuditEvent) -> Counts:
        scope_id, counts = await erasure.erase(self.context.database, scope, target, self.now, event)
        self.worker.wake(*self.worker.lanes)
        await self.sweep([scope_id], await self.read(scope, lambda tx: tx.revision if tx.id == scope_id else None))
        return counts

    async def erase_whole(self, event: AuditEvent) -> Counts:
        """The tenant, the user or the space: the narrowest that the event names."""
        await self.deferred.flush()
        scope_ids, counts = await purging.detach(self.context.database, event, self.now())
        for scope_id in scope_ids:
            self.models.forget(scope_id)
        await purging.purge(self.context.database)
        await self.sweep(scope_ids, None)
        return counts

    async def sweep(self, scope_ids: Sequence[int], revision: int | None) -> None:
        """Removes what is left of deleted rows in RAM, in Chroma's files and in the database's log."""
        for scope_id in scope_ids:
            await self.indexes.erase(scope_id, revision)
        await self.context.database.scrub()


def _shelf_or_empty(connection: Connection, scope: Scope) -> ScopeTransaction:
    return scopes.find(connection, scope) or ScopeTransaction(connection, 0, 0)
