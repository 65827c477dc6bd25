"""Hurries a scope's background work, and waits for it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from memlane_memory.index.indexes import Indexes
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.protocols import Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.worker import Worker
from memlane_memory.recall.loader import Loader
from memlane_memory.store import scopes, usage, vectors
from memlane_memory.store.database import Database
from memlane_memory.values.chats import ImportProgress, Scope, Status


@dataclass(frozen=True, kw_only=True)
class Flusher:
    database: Database
    spooled: Callable[[Scope], int]
    """Returns how many of a scope's exchanges wait in RAM."""
    worker: Worker
    models: ChatModels
    loader: Loader
    indexes: Indexes
    clock: Clock

    async def flush(self, scope: Scope, timeout: float) -> Status:
        def hurry(connection: Connection) -> None:
            if tx := scopes.find(connection, scope):
                jobs.hurry_distils(tx, self.clock.now())

        end = time.monotonic() + timeout
        await self.database.write(hurry)
        self.worker.wake("distil")
        while (status := await self._status(scope)).pending and time.monotonic() < end:
            await asyncio.sleep(min(0.02 + status.pending / 10_000, 0.5))  # Counting a long queue is itself work.
        if not status.pending and (snapshot := await self.loader.fresh(scope, 0)):
            while (syncing := self.indexes.mirror(snapshot)) and time.monotonic() < end:
                await asyncio.sleep(0.02)
            return replace(status, pending=int(bool(syncing)))
        return status

    async def import_progress(self, scope: Scope, embedder: str) -> ImportProgress:
        def count(connection: Connection) -> ImportProgress:
            if not (tx := scopes.find(connection, scope)):
                return ImportProgress()
            return ImportProgress(jobs.waiting(tx, "import"), vectors.count_missing(tx, embedder) if embedder else 0)

        return await self.database.read_long(count)

    async def _status(self, scope: Scope) -> Status:
        def count(connection: Connection) -> Status:
            if not (tx := scopes.find(connection, scope)):
                return Status(pending=spooled)
            pending = spooled + jobs.pending(tx, list(self.worker.lanes), holders)
            return Status(pending=pending, failed=jobs.failed(tx), extraction=usage.total(tx))

        spooled, holders = self.spooled(scope), self.models.needed_holders
        return await self.database.read(count)
