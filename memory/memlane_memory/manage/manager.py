"""Runs the functions of this package: in a transaction, with an entry in the audit log, and with the clean-up after."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from memlane_memory.deferred import Deferred
from memlane_memory.encode.context import Context
from memlane_memory.encode.models import Models
from memlane_memory.encode.spool import Spool
from memlane_memory.encode.worker import Worker
from memlane_memory.index.indexes import Indexes
from memlane_memory.manage import erasure, searching
from memlane_memory.manage.browsing import Filter
from memlane_memory.manage.erasure import Counts
from memlane_memory.model import Scope, Turn
from memlane_memory.recall.recaller import Attempt, Recaller
from memlane_memory.recall.request import read_request
from memlane_memory.store import audit, policies, receipts, scopes
from memlane_memory.store.audit import Event
from memlane_memory.store.scopes import Shelf

T = TypeVar("T")
_PATIENCE = 5


@dataclass(frozen=True)
class Manager:
    context: Context
    deferred: Deferred
    indexes: Indexes
    recaller: Recaller
    worker: Worker
    models: Models
    spool: Spool

    def now(self) -> float:
        return self.context.clock.now()

    async def read(self, scope: Scope, work: Callable[[Shelf], T]) -> T:
        """A scope that does not exist reads as an empty one."""
        return await self.context.database.read(lambda connection: work(_shelf_or_empty(connection, scope)))

    async def write(self, scope: Scope, work: Callable[[Shelf], T], event: Callable[[T], Event] | None = None) -> T:
        def change(connection: Connection) -> T:
            result = work(scopes.find_or_create(connection, scope))
            if event:
                audit.record(connection, event(result), self.now())
            return result

        result = await self.context.database.write(change, durable=event is not None)
        self.worker.wake(*self.worker.lanes)
        return result

    async def record(self, event: Event) -> None:
        await self.context.database.write(partial(audit.record, event=event, now=self.now()), durable=True)

    async def search(self, scope: Scope, text: str, wanted: Filter, limit: int) -> list[searching.Hit]:
        if not (snapshot := await self.indexes.fresh(scope, self.now(), _PATIENCE)):
            return []
        request = read_request(Turn(text), (), self.now())
        meaning = (
            await Attempt(_PATIENCE).part("embedder", 1, self.recaller.meaning(request))
            if self.context.vectorizer
            else None
        )
        return await self.read(scope, lambda shelf: searching.search(shelf, snapshot, request, meaning, wanted, limit))

    async def erase_within(self, scope: Scope, work: Callable[[Shelf], Counts], event: Event) -> Counts:
        counts, scope_id, revision = await self.write(
            scope, lambda shelf: (work(shelf), shelf.id, shelf.revision), lambda done: replace(event, counts=done[0])
        )
        await self.sweep([scope_id], revision)
        return counts

    async def erase_whole(self, event: Event) -> Counts:
        """The tenant, the user or the space: the narrowest that the event names."""

        def covered(scope: Scope) -> bool:
            return (
                scope.tenant == event.tenant and event.user in (None, scope.user) and event.space in (None, scope.space)
            )

        def erase(connection: Connection) -> tuple[Counts, list[int]]:
            scope_ids = scopes.lock_within(connection, event.tenant, event.user, event.space)
            counts = erasure.erase_scopes(connection, scope_ids)
            counts["receipts"] = receipts.erase(connection, event.tenant, event.user, event.space)
            if event.user is None:
                policies.erase_tenant(connection, event.tenant)
            elif event.space is None:
                # What they have refused stays refused.
                policies.change(connection, event.tenant, event.user, timezone=None)
            audit.record(connection, replace(event, counts=counts), self.now())
            return counts, scope_ids

        self.spool.discard(covered)
        await self.deferred.flush()
        counts, scope_ids = await self.context.database.write(erase, durable=True)
        for scope_id in scope_ids:
            self.models.forget(scope_id)
        await self.sweep(scope_ids, None)
        return counts

    async def sweep(self, scope_ids: Sequence[int], revision: int | None) -> None:
        """Removes what is left of deleted rows in RAM, in Chroma's files and in the database's log."""
        for scope_id in scope_ids:
            await self.indexes.erase(scope_id, revision)
        await self.context.database.scrub()


def _shelf_or_empty(connection: Connection, scope: Scope) -> Shelf:
    return scopes.find(connection, scope) or Shelf(connection, 0, 0)
