"""Keeps the snapshots of recently active scopes, within a bound in bytes."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from sqlalchemy import Connection

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.store import scopes
from memlane_memory.store.database import Database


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
