"""Gives a request its scope's index: fresh, and with the vector index kept in step in the background."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from sqlalchemy import Connection

from memlane_memory.encode.worker import Worker
from memlane_memory.index.cache import IndexCache
from memlane_memory.index.chroma import ChromaIndex
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.model import Scope
from memlane_memory.store import jobs, scopes
from memlane_memory.store.database import Database
from memlane_memory.store.scopes import Shelf

_WAIT_FOR_VECTORS = 0.02


class Indexes:
    def __init__(self, database: Database, cache: IndexCache, vectors: ChromaIndex, worker: Worker) -> None:
        self._database, self._cache, self._vectors, self._worker = database, cache, vectors, worker
        self._thread = ThreadPoolExecutor(1, "memlane-chroma")
        self._syncs: dict[int, Future[None]] = {}

    async def fresh(
        self, scope: Scope, now: float, patience: float, also: Callable[[Shelf], None] = lambda _: None
    ) -> Snapshot | None:
        """Waits for turns received by `now` to be indexed, and a moment for their vectors.

        `also` runs in the same transaction, which spares its caller a second one.
        """

        def look(connection: Connection) -> tuple[int, int, dict[str, float]] | None:
            if not (shelf := scopes.find(connection, scope)):
                return None
            also(shelf)
            return shelf.id, shelf.revision, jobs.oldest(shelf)

        start = time.perf_counter()
        while found := await self._database.read(look):
            scope_id, revision, oldest = found
            waits = {"index": patience, "embed": min(patience, _WAIT_FOR_VECTORS)}
            wait = max((wait for kind, wait in waits.items() if kind in oldest and oldest[kind] <= now), default=0)
            if (left := start + wait - time.perf_counter()) <= 0:
                snapshot = await self._cache.at_least(scope_id, revision)
                self.mirror(snapshot)
                return snapshot
            await self._worker.progress(min(left, 0.01))
        return None

    def mirror(self, snapshot: Snapshot) -> Future[None] | None:
        """Start bringing the vector index up to date, if it is behind. Returns the work under way, if any."""
        self._syncs = {scope_id: sync for scope_id, sync in self._syncs.items() if not sync.done()}
        if snapshot.scope_id not in self._syncs and self._vectors.is_behind(snapshot):
            self._syncs[snapshot.scope_id] = self._thread.submit(self._vectors.sync, snapshot)
        return self._syncs.get(snapshot.scope_id)

    async def erase(self, scope_id: int, revision: int | None) -> None:
        await self._cache.forget(scope_id)
        await asyncio.to_thread(self._vectors.erase, scope_id, revision)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._vectors.close()
