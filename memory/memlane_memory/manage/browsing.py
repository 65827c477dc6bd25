"""Lists of what is remembered. Each comes newest first."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, select

from memlane_memory.errors import NotFound
from memlane_memory.manage.views import MessageView, iso
from memlane_memory.priority import with_pauses
from memlane_memory.store import items, messages, schema
from memlane_memory.store.items import Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import IS_LIVE, ScopeTransaction

_ROWS = schema.messages.c


@dataclass(frozen=True, kw_only=True)
class Filter:
    type: str | None = None
    since: float = -math.inf
    until: float = math.inf
    conversation: str | None = None

    def of_messages(self, tx: ScopeTransaction) -> list[ColumnElement[bool]]:
        conditions = [_ROWS.scope_id == tx.id, _ROWS.created_at >= self.since, _ROWS.created_at < self.until]
        if self.conversation:
            conditions.append(_ROWS.conversation_id == conversation_id(tx, self.conversation))
        return conditions


@dataclass(frozen=True)
class ConversationView:
    id: str
    messages: int
    first_at: str
    last_at: str
    summary: str | None
    cursor: int


@dataclass(frozen=True)
class TopicView:
    id: int
    name: str
    messages: list[int]


@dataclass(frozen=True)
class UserView:
    id: str
    spaces: list[str]
    messages: int
    items: int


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
    if wanted.conversation:
        there = set(tx.ids_where(_ROWS.conversation_id, [conversation_id(tx, wanted.conversation)]))
        found = [each for each in found if any(source.message_id in there for source in each.evidence)]
    return found[::-1]


def history(tx: ScopeTransaction, item_id: int) -> list[Item]:
    """The item, all that it replaced or absorbed, and what has replaced it."""
    latest = item(tx, item_id)
    while latest.successor_id and (later := items.by_id(tx, latest.successor_id)):
        latest = later
    family = [latest]
    for member in with_pauses(family):
        family += items.predecessors(tx, [member.id])
    return family


def message_views(tx: ScopeTransaction, said: Sequence[StoredMessage]) -> list[MessageView]:
    names = messages.conversation_names(tx, {each.conversation_id for each in said})
    return [MessageView.of(each, names[each.conversation_id]) for each in with_pauses(said)]


def message_page(tx: ScopeTransaction, wanted: Filter, before: int | None, limit: int) -> list[MessageView]:
    conditions = wanted.of_messages(tx) + ([_ROWS.id < before] if before else [])
    ids = tx.connection.scalars(select(_ROWS.id).where(*conditions).order_by(_ROWS.id.desc()).limit(limit)).all()
    return message_views(tx, messages.by_ids(tx, ids, retired_too=True)[::-1])


def conversation_page(tx: ScopeTransaction, wanted: Filter, before: int | None, limit: int) -> list[ConversationView]:
    summary = func.max(_ROWS.id).filter(_ROWS.role == "summary")
    spans = select(_ROWS.conversation_id, func.count(), func.min(_ROWS.created_at), func.max(_ROWS.created_at), summary)
    conditions = wanted.of_messages(tx) + ([_ROWS.conversation_id < before] if before else [])
    query = spans.where(*conditions).group_by(_ROWS.conversation_id).order_by(_ROWS.conversation_id.desc()).limit(limit)
    rows = tx.connection.execute(query).all()
    names = messages.conversation_names(tx, [row[0] for row in rows])
    summaries = {each.id: each.content for each in messages.by_ids(tx, [row[4] for row in rows if row[4]])}
    return [
        ConversationView(names[row[0]], row[1], iso(row[2]), iso(row[3]), summaries.get(row[4]), row[0]) for row in rows
    ]


def topics(tx: ScopeTransaction) -> list[TopicView]:
    rows, named = schema.passages.c, schema.topics.c
    filed = select(rows.topic_id, rows.message_id).where(rows.scope_id == tx.id, rows.topic_id.is_not(None))
    members = defaultdict(set)
    for topic_id, message_id in with_pauses(tx.connection.execute(filed)):
        members[topic_id].add(message_id)
    found = tx.connection.execute(select(named.id, named.text).where(named.scope_id == tx.id).order_by(named.id.desc()))
    return [TopicView(row.id, tx.codec.open_text(row.text), sorted(members[row.id])) for row in with_pauses(found)]


def users(connection: Connection, tenant: str, only: str | None, after: str, limit: int) -> list[UserView]:
    """In the order of their ids."""
    scopes = schema.scopes.c
    own = [scopes.tenant == tenant, *([scopes.user == only] if only else [])]
    names = select(scopes.user).distinct().where(*own, scopes.user > after).order_by(scopes.user).limit(limit)
    counts = [
        select(func.count()).where(table.c.scope_id == scopes.id).scalar_subquery()
        for table in (schema.messages, schema.items)
    ]
    by_user = defaultdict(list)
    for row in connection.execute(
        select(scopes.user, scopes.space, *counts)
        .where(*own, scopes.user.in_(names))
        .order_by(scopes.user, scopes.space)
    ):
        by_user[row.user].append(row)
    return [
        UserView(name, [row.space for row in rows], sum(row[2] for row in rows), sum(row[3] for row in rows))
        for name, rows in by_user.items()
    ]


def tenants(connection: Connection) -> dict[str, int]:
    """With the number of users of each."""
    scopes = schema.scopes.c
    counted = connection.execute(
        select(scopes.tenant, func.count(scopes.user.distinct())).where(IS_LIVE).group_by(scopes.tenant)
    )
    return dict.fromkeys(connection.scalars(select(schema.keys.c.tenant)), 0) | {row[0]: row[1] for row in counted}
