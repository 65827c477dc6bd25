"""Every scope's index: snapshots in two caches, and the vector index, which is kept in step in the background."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from memlane_memory.index.cache import IndexCache
from memlane_memory.index.nearest import VectorIndex
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.model import Scope
from memlane_memory.store.database import Database
from memlane_memory.store.scope_state import ScopeState

_GUESSES = 65_536
_SHARE_FOR_JOBS = 8


class Indexes:
    def __init__(self, database: Database, vectors: VectorIndex, embedder: Callable[[], str], cache_bytes: int) -> None:
        self._database, self.vectors, for_jobs = database, vectors, cache_bytes // _SHARE_FOR_JOBS
        self._cache = IndexCache(database, embedder, cache_bytes - for_jobs)
        self._items_only = IndexCache(database, embedder, for_jobs, items_only=True)
        self._tidying: Future[None] | None = None
        self._thread = ThreadPoolExecutor(1, "memlane-chroma")
        self._syncs: dict[int, Future[None]] = {}
        self._scope_ids: dict[int, int] = {}

    def last_seen(self, scope: Scope) -> Snapshot | None:
        """Perhaps stale, and found by a hash: good only for a guess."""
        return self._cache.peek(self._scope_ids.get(hash(scope) % _GUESSES, 0))

    async def snapshot(self, scope: Scope, state: ScopeState) -> Snapshot:
        snapshot = await self._cache.at_least(state.scope_id, state.revision)
        self._scope_ids[hash(scope) % _GUESSES] = state.scope_id
        if not scope.is_shared:  # Recall compares its items exactly, and never its passages.
            self.mirror(snapshot)
        return snapshot

    async def items_at(self, scope_id: int, revision: int, *, live: bool) -> Snapshot:
        """Only its items may be used. An import thus holds no passages in RAM, and drives no one out of the cache."""
        return await (self._cache if live and scope_id in self._cache else self._items_only).at_least(
            scope_id, revision
        )

    async def catch_up(self, scope_id: int, revision: int) -> None:
        """If the scope is in use, so that its next request need not."""
        if scope_id in self._cache:
            await self._cache.at_least(scope_id, revision)

    def mirror(self, snapshot: Snapshot) -> Future[None] | None:
        """Start bringing the vector index up to date, if it is behind. Returns the work under way, if any."""
        self._syncs = {scope_id: sync for scope_id, sync in self._syncs.items() if not sync.done()}
        if snapshot.scope_id not in self._syncs and self.vectors.is_behind(snapshot):
            self._syncs[snapshot.scope_id] = self._thread.submit(self.vectors.sync, snapshot)
        return self._syncs.get(snapshot.scope_id)

    def tidy(self) -> None:
        if not self._tidying or self._tidying.done():
            self._tidying = self._thread.submit(self.vectors.tidy)

    async def forget(self, scope_id: int) -> None:
        await self._cache.forget(scope_id)
        await self._items_only.forget(scope_id)

    async def sweep(self, scope_ids: Sequence[int], revision: int | None) -> None:
        """Removes what is left of deleted rows in RAM, in Chroma's files and in the database's log."""
        for scope_id in scope_ids:
            await self.forget(scope_id)
            await asyncio.to_thread(self.vectors.erase, scope_id, revision)
        await self._database.scrub()

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self.vectors.close()
