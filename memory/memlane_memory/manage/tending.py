"""The job that erases what retention finds due. It does a bounded part, and queues itself again for the rest."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import ColumnElement, select

from memlane_memory.erasure import removal
from memlane_memory.erasure.removal import Counts, Prepared, Rewrite
from memlane_memory.errors import NotFound
from memlane_memory.manage import erasure, retention
from memlane_memory.manage.erasure import Target
from memlane_memory.model import Scope
from memlane_memory.operating import AuditEvent
from memlane_memory.options import Options
from memlane_memory.ports import Clock
from memlane_memory.priority import wait_for_requests
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.store import audit, schema, scopes
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.views import Due

_ITEMS_A_JOB = 100
_MESSAGES_A_JOB = 2000
_COLLAPSED_A_JOB = 20
_ROWS = schema.messages.c


@dataclass(frozen=True)
class Tended:
    scope: Scope
    due: Due
    counts: Counts


@dataclass(frozen=True)
class Tender:
    clock: Clock
    options: Options
    key_holder: str | None

    async def run(self, claim: Claim, store: ScopeStore) -> Tended:
        now, counts = self.clock.now, Counts()
        scope, due = await store.read_long(lambda tx: (scopes.scope_of(tx), retention.due(tx, self.options, now())))
        if due.items:
            with suppress(NotFound):
                counts += (await erasure.erase(store.database, scope, Target(items=due.items[:_ITEMS_A_JOB]), now))[1]
        counts += await self._reduce(claim, store, due.messages[:_MESSAGES_A_JOB])
        for conversation_id in due.to_collapse[:_COLLAPSED_A_JOB]:
            counts += await self._collapse(claim, store, conversation_id)
        return Tended(scope, due, counts)

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Tended) -> None:
        due, now = result.due, self.clock.now()
        if due.items[_ITEMS_A_JOB:] or due.messages[_MESSAGES_A_JOB:] or due.to_collapse[_COLLAPSED_A_JOB:]:
            jobs.add_once(tx, "tend", now)
        if due.to_summarise and self.options.extraction:
            jobs.add_once(tx, "compact", now, jobs.Assignment(key_holder=self.key_holder))
        if result.counts:
            tx.change()
            audit.record(
                tx.connection,
                AuditEvent(actor="policy", action="expire", counts=result.counts, **vars(result.scope)),
                now,
            )

    async def _collapse(self, claim: Claim, store: ScopeStore, conversation_id: int) -> Counts:
        """Summaries are recalled only from now on: while the originals stand, they would crowd them out."""

        def own(tx: ScopeTransaction, which: ColumnElement[bool]) -> list[int]:
            return list(tx.connection.scalars(select(_ROWS.id).where(_ROWS.conversation_id == conversation_id, which)))

        def index(tx: ScopeTransaction, summary_id: int) -> None:
            removal.index_again(tx, [summary_id], self.clock.now())

        summaries, originals = await store.read(
            lambda tx: (own(tx, _ROWS.role == "summary"), own(tx, _ROWS.summarised))
        )
        for summary_id in summaries:
            await wait_for_requests()
            await store.write(partial(index, summary_id=summary_id))
        counts = await self._reduce(claim, store, originals, _ROWS.summarised) if summaries else Counts()
        await store.write(lambda tx: tx.update(schema.messages, originals, summarised=False))
        return counts

    async def _reduce(
        self, claim: Claim, store: ScopeStore, ids: Sequence[int], *conditions: ColumnElement[bool]
    ) -> Counts:
        """Those of the messages that still meet the conditions when their batch is written."""

        def plan(tx: ScopeTransaction) -> tuple[list[list[int]], Prepared]:
            rewrite = Rewrite(retention.reductions(tx, ids))
            return removal.batches_of(rewrite.contents), rewrite.prepare(tx)

        def write(batch: list[int], tx: ScopeTransaction, number: int) -> Counts:
            wanted = tx.connection.scalars(select(_ROWS.id).where(_ROWS.id.in_(batch), *conditions)).all()
            return removal.erase(tx, Rewrite(retention.reductions(tx, wanted)), prepared, number, self.clock.now())

        (batches, prepared), counts = await store.read_long(plan), Counts()
        for batch in batches:
            counts += await removal.erasing(store.database, claim.scope_id, partial(write, batch), last=False)
        return counts
