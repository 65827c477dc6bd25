"""Runs an erasure to its end: the rows, then what is left of them in caches and files."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from memlane_memory.erasure import parts, purge
from memlane_memory.erasure.parts import Target
from memlane_memory.erasure.removal import Counts
from memlane_memory.index.indexes import Indexes
from memlane_memory.protocols import Clock
from memlane_memory.queue.worker import Worker
from memlane_memory.store.chat_log import ChatLog
from memlane_memory.store.database import Database
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.values.chats import Scope
from memlane_memory.values.operations import AuditEvent


@dataclass(frozen=True, kw_only=True)
class Eraser:
    database: Database
    indexes: Indexes
    chat_log: ChatLog
    worker: Worker
    clock: Clock
    on_scope_erased: Callable[[int], None]

    async def erase_part(self, scope: Scope, target: Target, event: AuditEvent) -> dict[str, int]:
        """Erases items, messages or a conversation, and returns how much went."""
        scope_id, counts = await parts.erase(self.database, scope, target, self.clock.now, event)
        self.worker.wake_all()

        store = ScopeStore.named(self.database, scope)
        revision = await store.read(lambda tx: tx.revision if tx.id == scope_id else None)
        await self.indexes.sweep([scope_id], revision)
        return dict(counts)

    async def erase_whole(self, event: AuditEvent) -> dict[str, int]:
        """Erases the narrowest that the event names of a tenant, a user and a space. Returns how much went."""
        await self.chat_log.flush()
        scope_ids, counts = await purge.detach(self.database, event, self.clock.now())
        for scope_id in scope_ids:
            self.on_scope_erased(scope_id)
        await purge.purge(self.database)
        await self.indexes.sweep(scope_ids, None)
        return dict(counts)

    async def settle(self, scope: Scope, work: Callable[..., Counts]) -> dict[str, int]:
        """Undoes or erases something that is hidden. Either way its copy goes."""
        store = ScopeStore.named(self.database, scope)
        store = replace(store, to_write=store.to_read)
        counts = await store.write(partial(work, now=self.clock.now()), durable=True)
        self.worker.wake_all()
        await self.database.scrub()
        return dict(counts)
