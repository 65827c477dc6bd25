"""Retention and compaction: what is due."""

import math
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import func, select

from memlane_memory.options import Options
from memlane_memory.priority import with_pauses
from memlane_memory.store import items, messages, schema, scopes, user_settings
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.dates import DAY
from memlane_memory.views import Due

_IMPORTANT = 0.8
_WORTH_A_SUMMARY = 6
_ROWS = schema.messages.c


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
