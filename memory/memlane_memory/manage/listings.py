"""Lists what is remembered, as the views that callers get. Unless a function says otherwise, the newest comes first.

Pages of items are read from the scope's index, since SQL cannot filter what may be encrypted.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Row, func, select

from memlane_memory.errors import NotFound
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.agenda import happens_within
from memlane_memory.priority import pause_if_due, with_pauses
from memlane_memory.store import items, messages, schema, summaries
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.topics import names as topic_names
from memlane_memory.text.case import folded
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

IsPrivate = Callable[[Item], bool]

_MESSAGES = schema.messages.c
_FILED = (
    select(_MESSAGES.conversation_id, schema.passages.c.topic_id)
    .join_from(schema.passages, schema.messages)
    .where(schema.passages.c.topic_id.is_not(None))
    .correlate(None)
)
"""Selects the conversation and the topic of each passage that is filed under a topic."""
_LONGEST_OPENING = 200
"""The characters of a conversation's first message that its view shows."""
_MOST_EARLIER = 20
"""The most superseded versions that the timeline shows for one item."""
_COPIED_FIELDS = (
    "id", "text", "type", "origin", "status", "subject", "predicate", "object", "sentiment", "date_note", "pinned",
    "private", "claim", "fiction", "key", "locked", "metadata", "amount", "amount_unchecked",
)  # fmt: skip
"""The fields that a view takes from its item unchanged."""


def item_view(item: Item) -> ItemView:
    pause_if_due()
    evidence = [Source(source.message_id, source.quote) for source in item.evidence]
    borrowed = [Source(source.message_id, source.quote, borrowed=True) for source in item.borrowed]
    first, last = item.days or (None, None)
    return ItemView(
        **{name: getattr(item, name) for name in _COPIED_FIELDS},
        speaker=item.speaker or None,
        importance=round(item.importance, 4),
        valid_from=iso(item.valid_from, item.utc_offset),
        valid_until=_iso_or_none(item.valid_until, item.utc_offset),
        expires_at=_iso_or_none(item.expires_at, item.utc_offset),
        successor=item.successor_id,
        confirmed=not item.is_provisional,
        followed=item.is_followed,
        evidence=evidence + borrowed,
        date=first.isoformat() if first else None,
        until=last.isoformat() if last and last != first else None,
        repeats=item.repeats or None,
        list=item.list or None,
        unit=item.unit or None,
        project=item.project or None,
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
        project=message.project or None,
    )


def message_views(tx: ScopeTransaction, stored: Sequence[StoredMessage]) -> list[MessageView]:
    names = messages.conversation_names(tx, {message.conversation_id for message in stored})
    return [message_view(message, names[message.conversation_id]) for message in stored]


def _iso_or_none(moment: float | None, utc_offset: int) -> str | None:
    return None if moment is None else iso(moment, utc_offset)


def item(tx: ScopeTransaction, item_id: int) -> Item:
    stored = items.by_id(tx, item_id)
    if not stored:
        raise NotFound("There is no item with this id.")
    return stored


def matching(tx: ScopeTransaction, snapshot: Snapshot, wanted: Filter, is_private: IsPrivate) -> Iterator[Item]:
    """Returns a lazy iterator over the items that pass the filter, newest first."""
    conversation_ids = [conversation_id(tx, wanted.conversation)] if wanted.conversation else []
    message_ids = set(tx.ids_where(schema.messages.c.conversation_id, conversation_ids))
    text = folded(wanted.text)
    return (
        item
        for item in snapshot.each_item(newest_first=True)
        if wanted.type in (None, item.type)
        if wanted.pinned in (None, item.fixed)
        if wanted.since <= item.valid_from < wanted.until
        if not wanted.days or happens_within(item, *wanted.days)
        if not text or text in folded(item.text)
        if wanted.speaker is None or item.speaker.casefold() == wanted.speaker.casefold()
        if all(_has_metadata(item, name, value) for name, value in wanted.metadata.items())
        if not wanted.conversation or any(source.message_id in message_ids for source in item.evidence)
        if wanted.project in (None, item.project)
        if wanted.fiction or not item.fiction
        if wanted.private is None or wanted.private == is_private(item)
    )


def _has_metadata(item: Item, name: str, value: object) -> bool:
    """Whether the item has this value under this name. A text also matches the value that it spells in JSON."""
    if name not in item.metadata:
        return False
    stored = item.metadata[name]
    return value in (stored, json.dumps(stored))


def page(
    matches: Iterator[Item], is_private: IsPrivate, status: ItemStatus | None, before: int | None, limit: int
) -> list[ItemView]:
    id_limit = before or math.inf
    wanted = (item for item in matches if status in (None, item.status) and item.id < id_limit)
    return [replace(item_view(item), taken_for_private=is_private(item)) for item in islice(wanted, limit)]


def counts(matches: Iterator[Item]) -> dict[str, int]:
    """Counts the current items by type. Pinned and locked ones are counted apart, as `pinned`."""
    current = (item for item in matches if item.status == "current")
    return dict(Counter("pinned" if item.fixed else item.type for item in current))


def profile(tx: ScopeTransaction, now: float) -> list[ItemView]:
    """Returns the items that hold now and are not fiction: pinned and locked ones first, then the most important."""
    holding = [item for item in items.every(tx) if item.is_in_profile(now)]
    holding.sort(key=lambda item: (item.fixed, item.importance, item.valid_from), reverse=True)
    return list(map(item_view, holding))


def triples(tx: ScopeTransaction, subject: str, thing: str, now: float) -> list[Triple]:
    """Returns the triples that hold now, have this subject, and have the words of `thing` in their object.

    An empty `subject` or `thing` matches any.
    """
    words = stem_prefixes(thing)
    matches = []
    for item in with_pauses(reversed(items.every(tx))):
        if not item.predicate or not item.object or not item.is_in_profile(now):
            continue
        if subject.lower() in ("", item.subject.lower()) and words <= stem_prefixes(item.object):
            matches.append(Triple(item.subject, item.predicate, item.object, item.sentiment, item.id))
    return matches


def sources(tx: ScopeTransaction, item_id: int) -> list[MessageView]:
    """Returns the messages that an item rests on or has borrowed from, oldest first.

    An item that was corrected by hand also comes from all that its earlier wordings came from.
    """
    wordings = [item(tx, item_id)]
    for wording in with_pauses(wordings):
        if wording.origin == "manual" and not wording.key:
            wordings += items.predecessors(tx, [wording.id])

    ids = {source.message_id for wording in wordings for source in (*wording.evidence, *wording.borrowed)}
    return message_views(tx, messages.by_ids(tx, sorted(ids), retired_too=True))


def history(tx: ScopeTransaction, item_id: int) -> list[ItemView]:
    """Returns the item, all that it replaced or absorbed, and what has replaced it."""
    latest = item(tx, item_id)
    while latest.successor_id and (later := items.by_id(tx, latest.successor_id)):
        latest = later

    # The list grows while it is read, which makes this a breadth-first walk.
    family = [latest]
    for member in with_pauses(family):
        family += items.predecessors(tx, [member.id])
    return list(map(item_view, family))


def timeline(snapshot: Snapshot, skip: int, limit: int) -> list[Change]:
    """Returns the events and the facts that have changed, by when they happened, latest first."""
    by_successor = defaultdict(list)
    for item in snapshot.each_item():
        by_successor[item.successor_id].append(item)

    def earlier_versions(latest: Item) -> list[Item]:
        family = [latest]
        for member in with_pauses(family):
            family += by_successor.get(member.id, ())
        superseded = (member for member in family[1:] if member.status == "superseded")
        return sorted(superseded, key=_latest_first)

    last_versions = (item for item in by_successor.pop(None, ()) if item.status in ("current", "superseded"))
    dated = (
        item for item in last_versions if item.type == "event" or item.status == "superseded" or earlier_versions(item)
    )

    changes = []
    for item in sorted(dated, key=lambda item: (-item.timeline_day.toordinal(), *_latest_first(item)))[
        skip : skip + limit
    ]:
        earlier = earlier_versions(item)[:_MOST_EARLIER]
        changes.append(Change(item_view(item), list(map(item_view, earlier)), item.timeline_day.isoformat()))
    return changes


def _latest_first(item: Item) -> tuple[float, float]:
    return -item.valid_from, -(item.valid_until or math.inf)


def conversation_id(tx: ScopeTransaction, name: str) -> int:
    stored_id = messages.conversation_id(tx, name)
    if not stored_id:
        raise NotFound("There is no conversation with this id.")
    return stored_id


def message(tx: ScopeTransaction, message_id: int) -> MessageView:
    stored = messages.by_ids(tx, [message_id], retired_too=True)
    if not stored:
        raise NotFound("There is no message with this id.")
    return message_views(tx, stored)[0]


def message_page(tx: ScopeTransaction, wanted: Filter, before: int | None, limit: int) -> list[MessageView]:
    conditions = _conditions(tx, wanted)
    if before:
        conditions.append(_MESSAGES.id < before)
    newest = select(_MESSAGES.id).where(*conditions).order_by(_MESSAGES.id.desc())

    if wanted.speaker is None:
        ids = list(tx.connection.scalars(newest.limit(limit)))
    else:
        # Names may be encrypted, so SQL cannot filter by them.
        of_speaker = set(messages.of_speaker(tx, wanted.speaker))
        ids = sorted(of_speaker.intersection(tx.connection.scalars(newest)))[-limit:]
    oldest_first = messages.by_ids(tx, ids, retired_too=True)
    return message_views(tx, oldest_first[::-1])


def conversation_page(
    tx: ScopeTransaction, wanted: Filter, before: int | None, limit: int, *, by_time: bool
) -> list[ConversationView]:
    """Returns conversations in the order of when they were first stored, or with `by_time` of their last message."""
    rows = _conversation_rows(tx, wanted, before, limit, by_time=by_time)
    names = messages.conversation_names(tx, [row[0] for row in rows])
    running_summaries = summaries.of_conversations(tx, list(names))
    topics_by_conversation = _topics_of(tx, list(names))

    message_ids = [message_id for row in rows for message_id in row[4:] if message_id]
    texts = {}
    for message in messages.by_ids(tx, message_ids, retired_too=True):
        is_summary = message.role == "summary"
        texts[message.id] = message.content if is_summary else message.content[:_LONGEST_OPENING]

    return [
        ConversationView(
            id=names[stored_id],
            messages=count,
            first_at=iso(first_at),
            last_at=iso(last_at),
            summary=texts.get(summary_id) or running_summaries.get(stored_id),
            cursor=stored_id,
            opening=texts.get(opening_id, ""),
            topics=topics_by_conversation[stored_id],
        )
        for stored_id, count, first_at, last_at, summary_id, opening_id in rows
    ]


def _conversation_rows(
    tx: ScopeTransaction, wanted: Filter, before: int | None, limit: int, *, by_time: bool
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Returns a row for each conversation of a page.

    A row has the id, the number of messages, the first and last times, and the ids of the summary and the opening.
    """
    conversation = _MESSAGES.conversation_id
    first_at = func.min(_MESSAGES.created_at)
    last_at = func.max(_MESSAGES.created_at)
    summary_id = func.max(_MESSAGES.id).filter(_MESSAGES.role == "summary")
    opening_id = func.min(_MESSAGES.id).filter(_MESSAGES.role == "user")
    query = select(conversation, func.count(), first_at, last_at, summary_id, opening_id)
    query = query.where(*_conditions(tx, wanted)).group_by(conversation)

    if not wanted.notes:
        query = query.where(_MESSAGES.role != "note")
    if wanted.topic is not None:
        with_topic = _FILED.with_only_columns(conversation).where(schema.passages.c.topic_id == wanted.topic)
        query = query.where(conversation.in_(with_topic))

    if before and by_time:
        # The cursor is a conversation's id. Go on from the time of its last message, and break ties by id.
        reached = tx.connection.scalar(select(last_at).where(*_conditions(tx, wanted), conversation == before)) or 0
        query = query.having((last_at < reached) | ((last_at == reached) & (conversation < before)))
    elif before:
        query = query.where(conversation < before)

    if by_time:
        query = query.order_by(last_at.desc())
    query = query.order_by(conversation.desc())
    if wanted.speaker is None:
        return tx.connection.execute(query.limit(limit)).all()

    # Names may be encrypted, so SQL cannot filter by them.
    spoken_in = set(tx.ids_where(_MESSAGES.id, messages.of_speaker(tx, wanted.speaker), "conversation_id"))
    rows = tx.connection.execute(query).all()
    return [row for row in rows if row.conversation_id in spoken_in][:limit]


def _conditions(tx: ScopeTransaction, wanted: Filter) -> list[ColumnElement[bool]]:
    """Returns the SQL conditions on messages for the filter's period, conversation and project."""
    conditions = [
        _MESSAGES.scope_id == tx.id,
        _MESSAGES.created_at >= wanted.since,
        _MESSAGES.created_at < wanted.until,
    ]
    if wanted.conversation:
        conditions.append(_MESSAGES.conversation_id == conversation_id(tx, wanted.conversation))
    if wanted.project is not None:
        conditions.append(_MESSAGES.project == wanted.project)
    return conditions


def _topics_of(tx: ScopeTransaction, conversation_ids: Sequence[int]) -> defaultdict[int, list[str]]:
    """Returns the names of each conversation's topics."""
    query = _FILED.where(_MESSAGES.conversation_id.in_(conversation_ids)).distinct()
    pairs = tx.connection.execute(query).all()
    names = topic_names(tx) if pairs else {}

    by_conversation = defaultdict(list)
    for stored_id, topic_id in sorted(pairs):
        if topic_id in names:
            by_conversation[stored_id].append(names[topic_id])
    return by_conversation


def topics(tx: ScopeTransaction) -> list[TopicView]:
    passages = schema.passages.c
    filed = select(passages.topic_id, passages.message_id).where(
        passages.scope_id == tx.id, passages.topic_id.is_not(None)
    )
    members = defaultdict(set)
    for topic_id, message_id in with_pauses(tx.connection.execute(filed)):
        members[topic_id].add(message_id)

    newest_first = sorted(topic_names(tx).items(), reverse=True)
    return [TopicView(topic_id, name, sorted(members[topic_id])) for topic_id, name in newest_first]


def speakers(tx: ScopeTransaction) -> list[SpeakerView]:
    """Returns the named speakers, in the order of their names."""
    return [SpeakerView(name, len(ids)) for name, ids in sorted(messages.by_speaker(tx).items())]
