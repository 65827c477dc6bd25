"""Turns stored items and messages into their views.

Lists of what is remembered. Each comes newest first.

Pages of items. They are read from the scope's index, since SQL cannot filter what may be encrypted.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from sqlalchemy import ColumnElement, func, select

from memlane_memory.errors import NotFound
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.priority import pause_if_due, with_pauses
from memlane_memory.store import items, messages, schema, summaries
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.topics import names as topic_names
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.values.views import (
    Change,
    ConversationView,
    Filter,
    ItemStatus,
    ItemView,
    MessageView,
    Source,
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

IsPrivate = Callable[[Item], bool]

_MOST_EARLIER = 20


def item_view(item: Item) -> ItemView:
    pause_if_due()
    plain = "id text type origin status subject predicate object sentiment date_note pinned private claim fiction"
    return ItemView(
        **{name: getattr(item, name) for name in plain.split()},
        key=item.key,
        locked=item.locked,
        metadata=item.metadata,
        speaker=item.speaker or None,
        importance=round(item.importance, 4),
        valid_from=iso(item.valid_from, item.utc_offset),
        valid_until=_iso_or_none(item.valid_until, item.utc_offset),
        expires_at=_iso_or_none(item.expires_at, item.utc_offset),
        successor=item.successor_id,
        confirmed=not item.is_provisional,
        followed=item.is_followed,
        evidence=[
            *(Source(source.message_id, source.quote) for source in item.evidence),
            *(Source(source.message_id, source.quote, borrowed=True) for source in item.borrowed),
        ],
    )


def message_view(message: StoredMessage, conversation: str) -> MessageView:
    pause_if_due()
    return MessageView(
        id=message.id,
        conversation=conversation,
        role=message.role,
        content=message.content,
        name=message.name or None,
        created_at=iso(message.created_at, message.utc_offset),
        retired_at=_iso_or_none(message.retired_at, message.utc_offset),
        quoted=message.quoted,
    )


def _iso_or_none(moment: float | None, utc_offset: int) -> str | None:
    return None if moment is None else iso(moment, utc_offset)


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


def matching(tx: ScopeTransaction, snapshot: Snapshot, wanted: Filter, is_private: IsPrivate) -> Iterator[Item]:
    """Newest first."""

    def has(item: Item, name: str, value: object) -> bool:
        return name in item.metadata and value in (item.metadata[name], json.dumps(item.metadata[name]))

    conversation_ids = [conversation_id(tx, wanted.conversation)] if wanted.conversation else []
    there, text = set(tx.ids_where(schema.messages.c.conversation_id, conversation_ids)), wanted.text.casefold()
    return (
        item
        for item in snapshot.each_item(newest_first=True)
        if wanted.type in (None, item.type) and wanted.pinned in (None, item.fixed)
        if wanted.since <= item.valid_from < wanted.until and (not text or text in item.text.casefold())
        if wanted.speaker is None or item.speaker.casefold() == wanted.speaker.casefold()
        if all(has(item, *pair) for pair in wanted.metadata.items())
        if not wanted.conversation or any(source.message_id in there for source in item.evidence)
        if wanted.fiction or not item.fiction
        if wanted.private is None or wanted.private == is_private(item)
    )


def page(
    found: Iterator[Item], is_private: IsPrivate, status: ItemStatus | None, before: int | None, limit: int
) -> list[ItemView]:
    wanted = (each for each in found if status in (None, each.status) and each.id < (before or math.inf))
    return [replace(item_view(item), taken_for_private=is_private(item)) for item in islice(wanted, limit)]


def counts(found: Iterator[Item]) -> dict[str, int]:
    """Of the current ones: by type, but the pinned and locked apart."""
    return dict(Counter("pinned" if item.fixed else item.type for item in found if item.status == "current"))


def timeline(snapshot: Snapshot, skip: int, limit: int) -> list[Change]:
    """By when they happened, latest first."""

    def earlier(latest: Item) -> list[Item]:
        family = [latest]
        for member in with_pauses(family):
            family += before.get(member.id, ())
        return sorted((each for each in family[1:] if each.status == "superseded"), key=_latest_first)

    before = defaultdict(list)
    for item in snapshot.each_item():
        before[item.successor_id].append(item)
    standing = (item for item in before.pop(None, ()) if item.status in ("current", "superseded"))
    dated = (item for item in standing if item.type == "event" or item.status == "superseded" or earlier(item))
    return [
        Change(item_view(item), list(map(item_view, earlier(item)[:_MOST_EARLIER])))
        for item in sorted(dated, key=_latest_first)[skip : skip + limit]
    ]


def _latest_first(item: Item) -> tuple[float, float]:
    return -item.valid_from, -(item.valid_until or math.inf)
