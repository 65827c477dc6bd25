"""Retention and compaction: what is due.

The job that erases what retention finds due. It does a bounded part, and queues itself again for the rest.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import ColumnElement, func, select

from memlane_memory.erasure import parts, removal
from memlane_memory.erasure.parts import Target
from memlane_memory.erasure.removal import Counts, Prepared, Rewrite
from memlane_memory.errors import NotFound
from memlane_memory.priority import wait_for_requests, with_pauses
from memlane_memory.protocols import Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.store import audit, items, messages, schema, scopes, user_settings
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.dates import DAY
from memlane_memory.values.chats import Scope
from memlane_memory.values.operations import AuditEvent
from memlane_memory.values.options import Options
from memlane_memory.values.views import Due

_IMPORTANT = 0.8
_WORTH_A_SUMMARY = 6
_ROWS = schema.messages.c

_ITEMS_A_JOB = 100
_MESSAGES_A_JOB = 2000
_COLLAPSED_A_JOB = 20


def due(tx: ScopeTransaction, options: Options, now: float) -> Due:
    if not tx.id or (scope := scopes.scope_of(tx)).is_shared:
        return Due([], [], [], [])
    known = items.every(tx)
    chosen = [user_settings.find(tx.connection, scope.tenant, user).retention_days for user in ("", scope.user)]

    def oldest(kind: str) -> float:
        days = (each.get(name, math.inf) for each in (options.retention_days, *chosen) for name in (kind, "all"))
        return now - DAY * min(days)

    times = tx.connection.execute(select(_ROWS.id, _ROWS.created_at).where(_ROWS.scope_id == tx.id))
    said_at = {row.id: row.created_at for row in with_pauses(times)}
    pinned_words = {source for item in known if item.fixed for source in item.evidence}
    pinned = {source.message_id for source in pinned_words}
    # An item's age counts from when it was last said.
    lapsed = [
        item.id
        for item in with_pauses(known)
        if item.status != "absorbed"
        and all(said_at[source.message_id] < oldest(item.type) for source in item.evidence)
        and pinned_words.isdisjoint(item.evidence)
    ]
    limit = oldest("message")
    old = reductions(tx, [each for each, at in said_at.items() if at < limit])
    important = pinned | {
        s.message_id for item in known if item.importance >= _IMPORTANT and item.holds_at(now) for s in item.evidence
    }
    return Due(lapsed, [message.id for message in old], *_compactable(tx, options, important, now))


def _compactable(
    tx: ScopeTransaction, options: Options, important: set[int], now: float
) -> tuple[list[int], list[int]]:
    if options.compact_after_days is None:
        return [], []
    spared = set(tx.ids_where(_ROWS.id, list(important), "conversation_id"))
    spoken = _ROWS.role.in_(("user", "assistant")) & _ROWS.retired_at.is_(None)
    query = (
        select(
            _ROWS.conversation_id,
            func.count().filter(spoken & (_ROWS.id > schema.conversations.c.compacted_to)),
            func.count().filter(_ROWS.summarised),
            func.count(),
        )
        .join_from(schema.messages, schema.conversations)
        .where(_ROWS.scope_id == tx.id)
        .group_by(_ROWS.conversation_id)
        .order_by(_ROWS.conversation_id)
        .having(func.max(_ROWS.created_at) < now - DAY * options.compact_after_days)
    )
    old = [row for row in tx.connection.execute(query) if row[0] not in spared]
    waiting = [row[0] for row in old if row[1] and row[3] >= _WORTH_A_SUMMARY]
    return waiting, [row[0] for row in old if row[2] and not row[1] and options.compact_originals == "drop"]


def reductions(tx: ScopeTransaction, message_ids: Sequence[int]) -> dict[StoredMessage, str]:
    """Of each message, only the words that items quote. Those already so are left out."""
    quotes = defaultdict(list)
    citing = items.by_ids(tx, items.citing(tx, message_ids))
    for item in citing:
        for source in item.evidence:
            quotes[source.message_id].append(source.quote)
    # A borrowed word stays too, so that a later erasure of its conversation still finds the item.
    for source in (source for item in citing for source in item.borrowed):
        if not any(source.quote in quote for quote in quotes[source.message_id]):
            quotes[source.message_id].append(source.quote)
    found = messages.by_ids(tx, message_ids, retired_too=True)
    reduced = {message: "\n".join(dict.fromkeys(quotes[message.id])) for message in found}
    return {message: content for message, content in reduced.items() if content != message.content}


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
        scope, due = await store.read_long(lambda tx: (scopes.scope_of(tx), due(tx, self.options, now())))
        if due.items:
            with suppress(NotFound):
                counts += (await parts.erase(store.database, scope, Target(items=due.items[:_ITEMS_A_JOB]), now))[1]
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
            rewrite = Rewrite(reductions(tx, ids))
            return removal.batches_of(rewrite.contents), rewrite.prepare(tx)

        def write(batch: list[int], tx: ScopeTransaction, number: int) -> Counts:
            wanted = tx.connection.scalars(select(_ROWS.id).where(_ROWS.id.in_(batch), *conditions)).all()
            return removal.erase(tx, Rewrite(reductions(tx, wanted)), prepared, number, self.clock.now())

        (batches, prepared), counts = await store.read_long(plan), Counts()
        for batch in batches:
            counts += await removal.erasing(store.database, claim.scope_id, partial(write, batch), last=False)
        return counts
