"""Erases what is past its retention, and compacts old conversations.

`due` finds what there is to do. The `Tender` job does a bounded part of it, and queues itself again for the rest.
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
"""An item of this importance keeps its conversations from being compacted, for as long as it holds."""
_WORTH_A_SUMMARY = 6
"""The fewest messages that a conversation must have to be summarised."""
_ITEMS_PER_JOB = 100
_MESSAGES_PER_JOB = 2000
_COLLAPSED_PER_JOB = 20
"""How many conversations one job replaces by their summaries."""

_MESSAGE = schema.messages.c


def due(tx: ScopeTransaction, options: Options, now: float) -> Due:
    """Returns the items and messages that are past their retention, and the conversations to compact."""
    scope = scopes.scope_of(tx) if tx.id else None
    if scope is None or scope.is_shared:
        return Due([], [], [], [])

    all_items = items.every(tx)
    tenant_settings = user_settings.find(tx.connection, scope.tenant, "")
    own_settings = user_settings.find(tx.connection, scope.tenant, scope.user)
    retentions = (options.retention_days, tenant_settings.retention_days, own_settings.retention_days)

    def cutoff(kind: str) -> float:
        """Returns the time before which things of this kind have lapsed. The shortest retention applies."""
        days = min(retention.get(name, math.inf) for retention in retentions for name in (kind, "all"))
        return now - DAY * days

    times = tx.connection.execute(select(_MESSAGE.id, _MESSAGE.created_at).where(_MESSAGE.scope_id == tx.id))
    said_at = {row.id: row.created_at for row in with_pauses(times)}
    pinned_sources = {source for item in all_items if item.fixed for source in item.evidence}

    # An item's age counts from when it was last said.
    lapsed_item_ids = [
        item.id
        for item in with_pauses(all_items)
        if item.status != "absorbed"
        and all(said_at[source.message_id] < cutoff(item.type) for source in item.evidence)
        and pinned_sources.isdisjoint(item.evidence)
    ]

    message_cutoff = cutoff("message")
    old_message_ids = [message_id for message_id, at in said_at.items() if at < message_cutoff]
    lapsed_message_ids = [message.id for message in reductions(tx, old_message_ids)]

    important_message_ids = {source.message_id for source in pinned_sources}
    for item in all_items:
        if item.importance >= _IMPORTANT and item.holds_at(now):
            important_message_ids.update(source.message_id for source in item.evidence)
    to_summarise, to_collapse = _compactable(tx, options, important_message_ids, now)
    return Due(lapsed_item_ids, lapsed_message_ids, to_summarise, to_collapse)


def _compactable(
    tx: ScopeTransaction, options: Options, important_message_ids: set[int], now: float
) -> tuple[list[int], list[int]]:
    """Returns the ids of the old conversations that need a summary, and of those that their summary can replace."""
    if options.compact_after_days is None:
        return [], []

    spared = set(tx.ids_where(_MESSAGE.id, list(important_message_ids), "conversation_id"))
    spoken = _MESSAGE.role.in_(("user", "assistant")) & _MESSAGE.retired_at.is_(None)
    query = (
        select(
            _MESSAGE.conversation_id,
            func.count().filter(spoken & (_MESSAGE.id > schema.conversations.c.compacted_to)),
            func.count().filter(_MESSAGE.summarised),
            func.count(),
        )
        .join_from(schema.messages, schema.conversations)
        .where(_MESSAGE.scope_id == tx.id)
        .group_by(_MESSAGE.conversation_id)
        .order_by(_MESSAGE.conversation_id)
        .having(func.max(_MESSAGE.created_at) < now - DAY * options.compact_after_days)
    )

    to_summarise = []
    to_collapse = []
    for conversation_id, unsummarised, summarised, total in tx.connection.execute(query):
        if conversation_id in spared:
            continue
        if unsummarised and total >= _WORTH_A_SUMMARY:
            to_summarise.append(conversation_id)
        if summarised and not unsummarised and options.compact_originals == "drop":
            to_collapse.append(conversation_id)
    return to_summarise, to_collapse


def reductions(tx: ScopeTransaction, message_ids: Sequence[int]) -> dict[StoredMessage, str]:
    """Returns each message with only the words that items quote. Leaves out the messages that have no other words."""
    quotes = defaultdict(list)
    citing = items.by_ids(tx, items.citing(tx, message_ids))
    for item in citing:
        for source in item.evidence:
            quotes[source.message_id].append(source.quote)

    # A borrowed word stays too, so that a later erasure of its conversation still finds the item.
    for item in citing:
        for source in item.borrowed:
            if not any(source.quote in quote for quote in quotes[source.message_id]):
                quotes[source.message_id].append(source.quote)

    reduced = {}
    for message in messages.by_ids(tx, message_ids, retired_too=True):
        content = "\n".join(dict.fromkeys(quotes[message.id]))
        if content != message.content:
            reduced[message] = content
    return reduced


@dataclass(frozen=True)
class Tended:
    """What one run of the job found due, and how much of it was erased."""

    scope: Scope
    due: Due
    counts: Counts


@dataclass(frozen=True)
class Tender:
    """The job that erases and compacts what is due in one scope."""

    clock: Clock
    options: Options
    key_holder: str | None

    async def run(self, claim: Claim, store: ScopeStore) -> Tended:
        def read(tx: ScopeTransaction) -> tuple[Scope, Due]:
            return scopes.scope_of(tx), due(tx, self.options, self.clock.now())

        scope, work = await store.read_long(read)

        counts = Counts()
        if work.items:
            target = Target(items=work.items[:_ITEMS_PER_JOB])
            with suppress(NotFound):
                _, erased = await parts.erase(store.database, scope, target, self.clock.now)
                counts += erased
        counts += await self._reduce(claim, store, work.messages[:_MESSAGES_PER_JOB])
        for conversation_id in work.to_collapse[:_COLLAPSED_PER_JOB]:
            counts += await self._collapse(claim, store, conversation_id)
        return Tended(scope, work, counts)

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Tended) -> None:
        work = result.due
        now = self.clock.now()

        has_more = (
            len(work.items) > _ITEMS_PER_JOB
            or len(work.messages) > _MESSAGES_PER_JOB
            or len(work.to_collapse) > _COLLAPSED_PER_JOB
        )
        if has_more:
            jobs.add_once(tx, "tend", now)
        if work.to_summarise and self.options.extraction:
            jobs.add_once(tx, "compact", now, jobs.Assignment(key_holder=self.key_holder))

        if result.counts:
            tx.change()
            event = AuditEvent(actor="policy", action="expire", counts=result.counts, **vars(result.scope))
            audit.record(tx.connection, event, now)

    async def _collapse(self, claim: Claim, store: ScopeStore, conversation_id: int) -> Counts:
        """Indexes a conversation's summaries, and reduces the messages that they cover.

        Summaries are recalled only from now on: while the originals stand, they would crowd them out.
        """

        def message_ids(tx: ScopeTransaction, which: ColumnElement[bool]) -> list[int]:
            query = select(_MESSAGE.id).where(_MESSAGE.conversation_id == conversation_id, which)
            return list(tx.connection.scalars(query))

        def read(tx: ScopeTransaction) -> tuple[list[int], list[int]]:
            return message_ids(tx, _MESSAGE.role == "summary"), message_ids(tx, _MESSAGE.summarised)

        def index(tx: ScopeTransaction, summary_id: int) -> None:
            removal.index_again(tx, [summary_id], self.clock.now())

        summary_ids, original_ids = await store.read(read)
        for summary_id in summary_ids:
            await wait_for_requests()
            await store.write(partial(index, summary_id=summary_id))

        counts = Counts()
        if summary_ids:
            counts = await self._reduce(claim, store, original_ids, _MESSAGE.summarised)
        await store.write(lambda tx: tx.update(schema.messages, original_ids, summarised=False))
        return counts

    async def _reduce(
        self, claim: Claim, store: ScopeStore, ids: Sequence[int], *conditions: ColumnElement[bool]
    ) -> Counts:
        """Cuts messages down to their quoted words, if they still meet the conditions when their batch is written."""

        def plan(tx: ScopeTransaction) -> tuple[list[list[int]], Prepared]:
            rewrite = Rewrite(reductions(tx, ids))
            return removal.batches_of(rewrite.contents), rewrite.prepare(tx)

        batches, prepared = await store.read_long(plan)

        def write(batch: list[int], tx: ScopeTransaction, number: int) -> Counts:
            query = select(_MESSAGE.id).where(_MESSAGE.id.in_(batch), *conditions)
            wanted = tx.connection.scalars(query).all()
            return removal.erase_messages(tx, Rewrite(reductions(tx, wanted)), prepared, number, self.clock.now())

        counts = Counts()
        for batch in batches:
            counts += await removal.erasing(store.database, claim.scope_id, partial(write, batch), last=False)
        return counts
