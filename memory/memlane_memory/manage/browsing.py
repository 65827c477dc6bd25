"""Lists of what is remembered. Each comes newest first."""

from collections import defaultdict
from collections.abc import Sequence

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
    ItemView,
    MessageView,
    SpeakerView,
    TopicView,
    Triple,
    iso,
)

_ROWS = schema.messages.c
_OPENING = 200
_FILED = (
    select(_ROWS.conversation_id, schema.passages.c.topic_id)
    .join_from(schema.passages, schema.messages)
    .where(schema.passages.c.topic_id.is_not(None))
    .correlate(None)
)


def conversation_id(tx: ScopeTransaction, name: str) -> int:
    if found := messages.conversation_id(tx, name):
        return found
    raise NotFound("There is no conversation with this id.")


def item(tx: ScopeTransaction, item_id: int) -> Item:
    if found := items.by_id(tx, item_id):
        return found
    raise NotFound("There is no item with this id.")


def speakers(tx: ScopeTransaction) -> list[SpeakerView]:
    return [SpeakerView(name, len(ids)) for name, ids in sorted(messages.by_speaker(tx).items())]


def profile(tx: ScopeTransaction, now: float) -> list[ItemView]:
    holding = [each for each in items.every(tx) if each.holds_at(now) and not each.fiction]
    holding.sort(key=lambda each: (each.fixed, each.importance, each.valid_from), reverse=True)
    return list(map(item_view, holding))


def triples(tx: ScopeTransaction, subject: str, thing: str, now: float) -> list[Triple]:
    words = stem_prefixes(thing)
    return [
        Triple(each.subject, each.predicate, each.object, each.sentiment, each.id)
        for each in with_pauses(reversed(items.every(tx)))
        if each.predicate and each.object and each.holds_at(now) and not each.fiction
        if subject.lower() in ("", each.subject.lower()) and words <= stem_prefixes(each.object)
    ]


def sources(tx: ScopeTransaction, item_id: int) -> list[MessageView]:
    found = item(tx, item_id)
    ids = [source.message_id for source in (*found.evidence, *found.borrowed)]
    return message_views(tx, messages.by_ids(tx, ids, retired_too=True))


def history(tx: ScopeTransaction, item_id: int) -> list[ItemView]:
    """The item, all that it replaced or absorbed, and what has replaced it."""
    latest = item(tx, item_id)
    while latest.successor_id and (later := items.by_id(tx, latest.successor_id)):
        latest = later
    family = [latest]
    for member in with_pauses(family):
        family += items.predecessors(tx, [member.id])
    return list(map(item_view, family))


def message_views(tx: ScopeTransaction, said: Sequence[StoredMessage]) -> list[MessageView]:
    names = messages.conversation_names(tx, {each.conversation_id for each in said})
    return [message_view(each, names[each.conversation_id]) for each in said]


def message_page(tx: ScopeTransaction, wanted: Filter, before: int | None, limit: int) -> list[MessageView]:
    conditions = _conditions(tx, wanted) + ([_ROWS.id < before] if before else [])
    newest = select(_ROWS.id).where(*conditions).order_by(_ROWS.id.desc())
    if wanted.speaker is None:
        ids = list(tx.connection.scalars(newest.limit(limit)))
    else:
        ids = sorted(set(messages.of_speaker(tx, wanted.speaker)).intersection(tx.connection.scalars(newest)))[-limit:]
    return message_views(tx, messages.by_ids(tx, ids, retired_too=True)[::-1])


def conversation_page(
    tx: ScopeTransaction, wanted: Filter, before: int | None, limit: int, *, by_time: bool
) -> list[ConversationView]:
    """By when they were first stored, or `by_time` of their last message."""
    own, last = _ROWS.conversation_id, func.max(_ROWS.created_at)
    ids = func.max(_ROWS.id).filter(_ROWS.role == "summary"), func.min(_ROWS.id).filter(_ROWS.role == "user")
    query = (
        select(own, func.count(), func.min(_ROWS.created_at), last, *ids).where(*_conditions(tx, wanted)).group_by(own)
    )
    if not wanted.notes:
        query = query.where(_ROWS.role != "note")
    if wanted.topic is not None:
        query = query.where(own.in_(_FILED.with_only_columns(own).where(schema.passages.c.topic_id == wanted.topic)))
    if before and by_time:
        reached = tx.connection.scalar(select(last).where(*_conditions(tx, wanted), own == before)) or 0
        query = query.having((last < reached) | ((last == reached) & (own < before)))
    elif before:
        query = query.where(own < before)
    rows = tx.connection.execute(query.order_by(*[last.desc()] * by_time, own.desc()).limit(limit)).all()
    names = messages.conversation_names(tx, [row[0] for row in rows])
    running, filed = summaries.of_conversations(tx, list(names)), _topics_of(tx, list(names))
    said = messages.by_ids(tx, [each for row in rows for each in row[4:] if each], retired_too=True)
    texts = {each.id: each.content if each.role == "summary" else each.content[:_OPENING] for each in said}
    return [
        ConversationView(
            id=names[number],
            messages=count,
            first_at=iso(first_at),
            last_at=iso(last_at),
            summary=texts.get(summary_id) or running.get(number),
            cursor=number,
            opening=texts.get(opening_id, ""),
            topics=filed[number],
        )
        for number, count, first_at, last_at, summary_id, opening_id in rows
    ]


def _topics_of(tx: ScopeTransaction, conversation_ids: Sequence[int]) -> dict[int, list[str]]:
    pairs = tx.connection.execute(_FILED.where(_ROWS.conversation_id.in_(conversation_ids)).distinct()).all()
    names, found = topic_names(tx) if pairs else {}, defaultdict[int, list[str]](list)
    for number, topic_id in sorted(pairs):
        found[number] += [names[topic_id]] if topic_id in names else []
    return found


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
