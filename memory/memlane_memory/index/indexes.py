"""Keeps the snapshots of recently active scopes, within a bound in bytes.

Every scope's index: snapshots in two caches, and the vector index, which is kept in step in the background.

Which vector index a store gets.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from memlane_memory.index.chroma import ChromaIndex, Collections
from memlane_memory.index.chroma_backends import ChromaFolder
from memlane_memory.index.nearest import ExactIndex, VectorIndex
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.store import removals, scopes, store_metadata
from memlane_memory.store.database import Database
from memlane_memory.store.scope_state import ScopeState
from memlane_memory.values.chats import Scope
from memlane_memory.values.options import Options

_GUESSES = 65_536
_SHARE_FOR_JOBS = 8


class IndexCache:
    def __init__(
        self, database: Database, embedder: Callable[[], str], max_bytes: int, *, items_only: bool = False
    ) -> None:
        self._database, self._embedder, self._max_bytes = database, embedder, max_bytes
        self._items_only, self._epoch = items_only, self._epoch_now()
        self._snapshots: OrderedDict[int, Snapshot] = OrderedDict()
        self._loads: dict[int, asyncio.Task[Snapshot]] = {}
        self.nbytes = 0

    def __contains__(self, scope_id: int) -> bool:
        return scope_id in self._snapshots

    def peek(self, scope_id: int) -> Snapshot | None:
        return self._snapshots.get(scope_id)

    async def at_least(self, scope_id: int, revision: int) -> Snapshot:
        """Requests share one load, and it goes on when they stop waiting for it."""
        self._drop_other_epochs()
        snapshot = self._snapshots.get(scope_id, Snapshot(scope_id))
        if scope_id in self._snapshots:
            self._snapshots.move_to_end(scope_id)
        while snapshot.revision < revision:
            if scope_id not in self._loads:
                known = self._snapshots.get(scope_id, Snapshot(scope_id))
                self._loads[scope_id] = asyncio.create_task(self._load(known, self._epoch))
                self._loads[scope_id].add_done_callback(lambda task: task.cancelled() or task.exception())
            snapshot = await asyncio.shield(self._loads[scope_id])
            if not snapshot.revision:
                break
        return snapshot

    async def forget(self, scope_id: int) -> None:
        if load := self._loads.get(scope_id):
            await asyncio.wait([load])
        self._drop(scope_id)

    async def _load(self, known: Snapshot, epoch: object) -> Snapshot:
        def catch_up(connection: Connection) -> tuple[Snapshot, object]:
            tx, now, empty = scopes.by_id(connection, known.scope_id), self._epoch_now(), Snapshot(known.scope_id)
            base = known if tx and now == epoch and known.revision >= tx.pruned_to else empty
            return base.caught_up(tx, now[1], items_only=self._items_only) if tx else empty, now

        try:
            snapshot, epoch = await self._database.read(catch_up)
        finally:
            del self._loads[known.scope_id]
        self._drop_other_epochs()
        self._drop(snapshot.scope_id)
        if snapshot.revision and epoch == self._epoch:
            self._snapshots[snapshot.scope_id] = snapshot
            self.nbytes += snapshot.nbytes
        while self.nbytes > self._max_bytes and len(self._snapshots) > 1:
            self._drop(next(iter(self._snapshots)))
        return snapshot

    def _epoch_now(self) -> tuple[object, str]:
        """After a failover, a revision or even a scope's id may stand for something else. So may a vector."""
        return self._database.backend.epoch, self._embedder()

    def _drop_other_epochs(self) -> None:
        if self._epoch != (epoch := self._epoch_now()):
            self._epoch, self.nbytes = epoch, 0
            self._snapshots.clear()

    def _drop(self, scope_id: int) -> None:
        if snapshot := self._snapshots.pop(scope_id, None):
            self.nbytes -= snapshot.nbytes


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


def vector_index(database: Database, folder: Path, embedder: str, options: Options) -> VectorIndex:
    def ledger(scope_id: int, since: int) -> tuple[int, list[int]] | None:
        def read(connection: Connection) -> tuple[int, list[int]] | None:
            tx = scopes.by_id(connection, scope_id)
            return (tx.revision, removals.since(tx, since)["passages"]) if tx and since >= tx.pruned_to else None

        return database.run(read)

    collections: Collections = ChromaFolder(folder / "chroma")
    if options.chroma_url:
        from memlane_memory.index.chroma_backends import ChromaServer

        store_id = partial(store_metadata.random_once, name="store id", size=6)
        collections = ChromaServer(options.chroma_url, partial(database.run, store_id, write=True, durable=True))
    elif database.backend.shared:
        # One replica could neither share another's folder nor erase from it.
        return ExactIndex()
    return ChromaIndex(collections, ledger, embedder, options.exact_search_limit)
