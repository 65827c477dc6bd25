"""Keeps the snapshots of recently active scopes, within a bound in bytes."""

import asyncio
from collections import OrderedDict

from sqlalchemy import Connection

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.store import scopes
from memlane_memory.store.database import Database


class IndexCache:
    def __init__(self, database: Database, embedder: str, max_bytes: int) -> None:
        self._database, self._embedder, self._max_bytes = database, embedder, max_bytes
        self._snapshots: OrderedDict[int, Snapshot] = OrderedDict()
        self._loads: dict[int, asyncio.Task[Snapshot]] = {}
        self.nbytes = 0

    def __contains__(self, scope_id: int) -> bool:
        return scope_id in self._snapshots

    def peek(self, scope_id: int) -> Snapshot | None:
        return self._snapshots.get(scope_id)

    async def at_least(self, scope_id: int, revision: int) -> Snapshot:
        """Requests share one load, and it goes on when they stop waiting for it."""
        snapshot = self._snapshots.get(scope_id, Snapshot(scope_id))
        if scope_id in self._snapshots:
            self._snapshots.move_to_end(scope_id)
        while snapshot.revision < revision:
            if scope_id not in self._loads:
                self._loads[scope_id] = asyncio.create_task(self._load(self._snapshots.get(scope_id, snapshot)))
                self._loads[scope_id].add_done_callback(lambda task: task.cancelled() or task.exception())
            snapshot = await asyncio.shield(self._loads[scope_id])
            if not snapshot.revision:
                break
        return snapshot

    async def forget(self, scope_id: int) -> None:
        if load := self._loads.get(scope_id):
            await asyncio.wait([load])
        self._drop(scope_id)

    async def _load(self, known: Snapshot) -> Snapshot:
        def catch_up(connection: Connection) -> Snapshot:
            shelf = scopes.by_id(connection, known.scope_id)
            return known.caught_up(shelf, self._embedder) if shelf else Snapshot(known.scope_id)

        try:
            snapshot = await self._database.read(catch_up)
        finally:
            del self._loads[known.scope_id]
        self._drop(snapshot.scope_id)
        if snapshot.revision:
            self._snapshots[snapshot.scope_id] = snapshot
            self.nbytes += snapshot.nbytes
        while self.nbytes > self._max_bytes and len(self._snapshots) > 1:
            self._drop(next(iter(self._snapshots)))
        return snapshot

    def _drop(self, scope_id: int) -> None:
        if snapshot := self._snapshots.pop(scope_id, None):
            self.nbytes -= snapshot.nbytes
