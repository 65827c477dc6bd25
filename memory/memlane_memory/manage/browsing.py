"""Lists of what is remembered. Each comes newest first."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from sqlalchemy import ColumnElement, func, select

from memlane_memory.errors import NotFound
from memlane_memory.manage.presenting import item_view, message_view
from memlane_memory.priority import with_pauses
from memlane_memory.store import items, messages, schema, summaries
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.topics import names as topic_names
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.views import (
    ConversationView,
    Filter,
    ItemStatus,
    ItemView,
    MessageView,
    SpeakerView,
    TopicView,
    Triple,
    iso,
)

_ROWS = schema.messages.c


def conversation_id(tx: ScopeTransaction, name: str) -> int:
    if found := messages.conversation_id(tx, name):
        return found
    raise NotFound("There is no conversation with this id.")


def item(tx: ScopeTransaction, item_id: int) -> Item:
    if found := items.by_id(tx, item_id):
        return found
    raise NotFound("There is no item with this id.")


def matching_items(tx: ScopeTransaction, wanted: Filter) -> list[Item]:
    found = [each for each in items.every(tx) if wanted.type in (None, each.type)]
    found = [each for each in found if wanted.since <= each.valid_from < wanted.until]
    found = [each for each in found if is_described(each, wanted)]
    if wanted.conversation:
        there = set(tx.ids_where(_ROWS.conversation_id, [conversation_id(tx, wanted.conversation)]))
        found = [each for each in found if any(source.message_id in there for source in each.evidence)]
    return found[::-1]


def is_described(item: Item, wanted: Filter) -> bool:
    """By its speaker and its metadata."""

    def has(name: str, value: object) -> bool:
        return name in item.metadata and value in (item.metadata[name], json.dumps(item.metadata[name]))

    by_them = wanted.speaker is None or item.speaker.casefold() == wanted.speaker.casefold()
    return by_them and all(has(*pair) for pair in wanted.metadata.items())


def speakers(tx: ScopeTransaction) -> list[SpeakerView]:
    return [SpeakerView(name, len(ids)) for name, ids in sorted(messages.by_speaker(tx).items())]


def profile(tx: ScopeTransaction, now: float) -> list[ItemView]:
    holding = [each for each in items.every(tx) if each.holds_at(now) and not each.fiction]
    holding.sort(key=lambda each: (each.fixed, each.importance, each.valid_from), reverse=True)
    return list(map(item_view, with_pauses(holding)))


def item_page(
    tx: ScopeTransaction, wanted: Filter, status: ItemStatus | None, before: int | None, limit: int
) -> list[ItemView]:
    found = (
        each for each in matching_items(tx, wanted) if status in (None, each.status) and each.id < (before or math.inf)
    )
    return list(map(item_view, islice(found, limit)))


def triples(tx: ScopeTransaction, subject: str, thing: str, now: float) -> list[Triple]:
    words = stem_prefixes(thing)
    return [
        Triple(each.subject, each.predicate, each.object, each.sentiment, each.id)
        for each in with_pauses(matching_items(tx, Filter()))
        if each.predicate and each.object and each.holds_at(now) and not each.fiction
        if subject.lower() in ("", each.subject.lower()) and words <= stem_prefixes(each.object)
    ]


def sources(tx: ScopeTransaction, item_id: int) -> list[MessageView]:
    ids = [source.message_id for source in item(tx, item_id).evidence]
    return message_views(tx, messages.by_ids(tx, ids, retired_too=True))


def history(tx: ScopeTransaction, item_id: int) -> list[ItemView]:
    """The item, all that it replaced or absorbed, and what has replaced it."""
    latest = item(tx, item_id)
    while latest.successor_id and (later := items.by_id(tx, latest.successor_id)):
        latest = later
    family = [latest]
    for member in with_pauses(family):
        family += items.predecessors(tx, [member.id])
    return list(map(item_view, with_pauses(family)))


def message_views(tx: ScopeTransaction, said: Sequence[StoredMessage]) -> list[MessageView]:
    names = messages.conversation_names(tx, {each.conversation_id for each in said})
    return [message_view(each, names[each.conversation_id]) for each in with_pauses(said)]


def message_page(tx: ScopeTransaction, wanted: Filter, before: int | None, limit: int) -> list[MessageView]:
    conditions = _conditions(tx, wanted) + ([_ROWS.id < before] if before else [])
    newest = select(_ROWS.id).where(*conditions).order_by(_ROWS.id.desc())
    if wanted.speaker is None:
        ids = list(tx.connection.scalars(newest.limit(limit)))
    else:
        ids = sorted(set(messages.of_speaker(tx, wanted.speaker)).intersection(tx.connection.scalars(newest)))[-limit:]
    return message_views(tx, messages.by_ids(tx, ids, retired_too=True)[::-1])


def conversation_page(tx: ScopeTransaction, wanted: Filter, before: int | None, limit: int) -> list[ConversationView]:
    summary = func.max(_ROWS.id).filter(_ROWS.role == "summary")
    spans = select(_ROWS.conversation_id, func.count(), func.min(_ROWS.created_at), func.max(_ROWS.created_at), summary)
    conditions = _conditions(tx, wanted) + ([_ROWS.conversation_id < before] if before else [])
    query = spans.where(*conditions).group_by(_ROWS.conversation_id).order_by(_ROWS.conversation_id.desc()).limit(limit)
    rows = tx.connection.execute(query).all()
    names = messages.conversation_names(tx, [row[0] for row in rows])
    running = summaries.of_conversations(tx, list(names))
    compacted = {each.id: each.content for each in messages.by_ids(tx, [row[4] for row in rows if row[4]])}
    return [
        ConversationView(
            names[row[0]], row[1], iso(row[2]), iso(row[3]), compacted.get(row[4]) or running.get(row[0]), row[0]
        )
        for row in rows
    ]


def topics(tx: ScopeTransaction) -> list[TopicView]:
    rows = schema.passages.c
    filed = select(rows.topic_id, rows.message_id).where(rows.scope_id == tx.id, rows.topic_id.is_not(None))
    members = defaultdict(set)
    for topic_id, message_id in with_pauses(tx.connection.execute(filed)):
        members[topic_id].add(message_id)
    return [
        TopicView(each, name, sorted(members[each])) for each, name in sorted(topic_names(tx).items(), reverse=True)
    ]


def _conditions(tx: ScopeTransaction, wanted: Filter) -> list[ColumnElement[bool]]:
    conditions = [_ROWS.scope_id == tx.id, _ROWS.created_at >= wanted.since, _ROWS.created_at < wanted.until]
    if wanted.conversation:
        conditions.append(_ROWS.conversation_id == conversation_id(tx, wanted.conversation))
    return conditions
