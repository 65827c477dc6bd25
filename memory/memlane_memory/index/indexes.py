"""Gives a request its scope's index: fresh, and with the vector index kept in step in the background."""

import asyncio
import time
from concurrent.futures import Future, ThreadPoolExecutor

from sqlalchemy import Connection

from memlane_memory.index.nearest import VectorIndex
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.learn import branches
from memlane_memory.learn.context import Context
from memlane_memory.model import Scope
from memlane_memory.queue.worker import Worker
from memlane_memory.recall.query import RecallQuery
from memlane_memory.store import erasures, scopes
from memlane_memory.store.scope_state import ScopeState, state_of

_WAIT_FOR_VECTORS = 0.02
_GUESSES = 65_536


class Indexes:
    def __init__(self, context: Context, vectors: VectorIndex, worker: Worker) -> None:
        self._database, self._cache, self._personas = context.database, context.cache, context.personas
        self._vectors, self._worker = vectors, worker
        self._tidying: Future[None] | None = None
        self._thread = ThreadPoolExecutor(1, "memlane-chroma")
        self._syncs: dict[int, Future[None]] = {}
        self._scope_ids: dict[int, int] = {}

    def last_seen(self, scope: Scope) -> Snapshot | None:
        """Perhaps stale, and found by a hash: good only for a guess."""
        return self._cache.peek(self._scope_ids.get(hash(scope) % _GUESSES, 0))

    async def fresh(
        self, scope: Scope, now: float, patience: float, order: RecallQuery | None = None
    ) -> Snapshot | None:
        """Waits for turns received by `now` to be indexed, and a moment for their vectors. Completes the order."""

        def look(connection: Connection) -> ScopeState | None:
            if (found := state_of(connection, scope, order.lineage.key if order else "")) and order:
                order.policy, order.ticket = found.policy, found.ticket
                if (found.knows_turn or order.turn.conversation) and (tx := scopes.by_id(connection, found.scope_id)):
                    order.hidden = branches.hidden_messages(tx, order.lineage, order.turn.text, now)
            elif order:
                order.ticket = erasures.ticket(connection)
            return found

        start = time.perf_counter()
        while found := await self._database.read(look):
            waits = ((found.oldest_index, patience), (found.oldest_embed, min(patience, _WAIT_FOR_VECTORS)))
            wait = max((wait for oldest, wait in waits if oldest is not None and oldest <= now), default=0)
            if (left := start + wait - time.perf_counter()) <= 0:
                snapshot = await self._cache.at_least(found.scope_id, found.revision)
                self._scope_ids[hash(scope) % _GUESSES] = found.scope_id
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

    def reserve(self) -> None:
        self._vectors.reserve()

    def tidy(self) -> None:
        if not self._tidying or self._tidying.done():
            self._tidying = self._thread.submit(self._vectors.tidy)

    async def forget(self, scope_id: int) -> None:
        await self._cache.forget(scope_id)
        await self._personas.forget(scope_id)

    async def erase(self, scope_id: int, revision: int | None) -> None:
        await self.forget(scope_id)
        await asyncio.to_thread(self._vectors.erase, scope_id, revision)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._vectors.close()
