"""A user's memory as plain records, one for each line of an export, and back again without loss."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, TypeAlias

from sqlalchemy import Connection

from memlane_memory.encode.indexing import index_now
from memlane_memory.encode.intake import utc_offset, without_secrets
from memlane_memory.manage import browsing
from memlane_memory.manage.erasure import Counts
from memlane_memory.manage.views import ItemView, MessageView
from memlane_memory.model import Scope
from memlane_memory.store import items, jobs, messages, passages, policies, schema, scopes
from memlane_memory.store.database import Database
from memlane_memory.store.items import Evidence, Item
from memlane_memory.store.messages import Said
from memlane_memory.store.scopes import Shelf

Record: TypeAlias = dict[str, Any]
Write: TypeAlias = Callable[[Callable[[Shelf], Any]], Awaitable[Any]]
VERSION = 1
_PAGE = 500
_ITEMS_AT_ONCE = 40


@dataclass(frozen=True, kw_only=True)
class MessageRecord(MessageView):
    fingerprint: str
    """The same wherever the message is stored, so that it is imported once."""
    topic: str | None


async def records(database: Database, scope: Scope, spaces: dict[str, int]) -> AsyncIterator[Record]:
    """Each space's messages come before its items. Every record has the version, so a file can be split."""

    def stamped(kind: str, space: str, value: Any) -> Record:
        return {"record": kind, "version": VERSION, **asdict(value), "space": space}

    for space, scope_id in spaces.items():
        topics, after = await database.read(partial(_topics, scope_id=scope_id)), 0
        while page := await database.read(partial(_messages, scope_id=scope_id, after=after, topics=topics)):
            after = page[-1].id
            for message in page:
                yield stamped("message", space, message)
        for item in await database.read(partial(_items, scope_id=scope_id)):
            yield stamped("item", space, item)
    policy = await database.read(partial(policies.find, tenant=scope.tenant, user=scope.user))
    if policy != policies.Policy():
        yield stamped("settings", "", policy)


@dataclass
class Restoring:
    """Puts one space's records into a scope."""

    _stored_as: dict[int, int] = field(default_factory=dict)

    def messages(self, shelf: Shelf, some: Sequence[MessageRecord], now: float) -> Counts:
        known, new = messages.known_fingerprints(shelf, [record.fingerprint for record in some]), 0
        for record in some:
            if record.fingerprint not in known:
                said = _said(record)
                (known[record.fingerprint],) = messages.add(
                    shelf, [said], messages.conversation_named(shelf, record.conversation)
                )
                if not said.retired_at:
                    index_now(shelf, [replace(said, id=known[record.fingerprint])], now)
                if record.topic:
                    passages.file_under(shelf, record.topic, [known[record.fingerprint]])
                new += 1
            self._stored_as[record.id] = known[record.fingerprint]
        return Counts(messages=new, already_stored=len(some) - new)

    async def items(
        self, every: Sequence[ItemView], known: Sequence[Item], write: Write, now: float, limit: int
    ) -> Counts:
        """In short transactions, so that other users' turns get the database in between."""

        def add(shelf: Shelf, some: Sequence[Item]) -> list[int]:
            added = [items.add(shelf, item) for item in some]
            if items.room(shelf, limit, 0) < 0:
                raise items.over_limit(limit)
            jobs.add_once(shelf, "backfill", now)
            return added

        def link(shelf: Shelf, pairs: Sequence[tuple[int, int]]) -> None:
            for item_id, successor_id in pairs:
                shelf.update(schema.items, [item_id], successor_id=successor_id)

        stored, count = {_identity(item): item.id for item in known}, 0
        ids: dict[int, int] = {}
        for views in scopes.batched(every, _ITEMS_AT_ONCE):
            read = {view.id: self._item(view) for view in views}
            if new := {_identity(item): item for item in read.values() if _identity(item) not in stored}:
                stored.update(zip(new, await write(partial(add, some=list(new.values()))), strict=True))
            ids |= {view_id: stored[_identity(item)] for view_id, item in read.items()}
            count += len(new)
        for pairs in scopes.batched(_missing_links(every, ids, known), _ITEMS_AT_ONCE):
            await write(partial(link, pairs=pairs))
        return Counts(items=count, already_stored=len(every) - count)

    def _item(self, view: ItemView) -> Item:
        plain = "type origin status subject predicate object sentiment date_note importance pinned"
        start = datetime.fromisoformat(view.valid_from)
        return Item(
            **{name: getattr(view, name) for name in plain.split()},
            text=without_secrets(view.text),
            valid_from=start.timestamp(),
            utc_offset=utc_offset(start),
            valid_until=_moment(view.valid_until),
            expires_at=_moment(view.expires_at),
            evidence=tuple(
                Evidence(self._stored_as[source.message], without_secrets(source.quote)) for source in view.evidence
            ),
        )


def _identity(item: Item) -> tuple[str, str, Evidence]:
    return item.text, item.origin, item.evidence[0]


def _missing_links(every: Sequence[ItemView], ids: dict[int, int], known: Sequence[Item]) -> list[tuple[int, int]]:
    """Each item and its successor. A file may link them in a circle, and then history would have no end."""
    leads_to = {item.id: item.successor_id for item in known if item.successor_id}
    settled, links = {item.id for item in known if item.status == "current"}, []
    for view in every:
        if view.successor in ids and ids[view.id] not in leads_to and ids[view.id] not in settled:
            last = ids[view.successor]
            while last in leads_to:
                last = leads_to[last]
            if last != ids[view.id]:
                leads_to[ids[view.id]] = last
                links.append((ids[view.id], ids[view.successor]))
    return links


def _said(record: MessageRecord) -> Said:
    moment = datetime.fromisoformat(record.created_at)
    return Said(
        role=record.role,
        content=without_secrets(record.content),
        name=record.name or "",
        created_at=moment.timestamp(),
        utc_offset=utc_offset(moment),
        fingerprint=record.fingerprint,
        retired_at=_moment(record.retired_at),
    )


def _moment(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


def _topics(connection: Connection, scope_id: int) -> dict[int, str]:
    shelf = scopes.by_id(connection, scope_id)
    return {each: topic.name for topic in (browsing.topics(shelf) if shelf else ()) for each in topic.messages}


def _messages(connection: Connection, scope_id: int, after: int, topics: dict[int, str]) -> list[MessageRecord]:
    if not (shelf := scopes.by_id(connection, scope_id)):
        return []
    page = messages.page(shelf, after, _PAGE)
    return [
        MessageRecord(**vars(view), fingerprint=said.fingerprint, topic=topics.get(said.id))
        for said, view in zip(page, browsing.message_views(shelf, page), strict=True)
    ]


def _items(connection: Connection, scope_id: int) -> list[ItemView]:
    shelf = scopes.by_id(connection, scope_id)
    return list(map(ItemView.of, items.every(shelf))) if shelf else []
