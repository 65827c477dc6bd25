"""A user's memory as plain records, one for each line of an export, and back again without loss."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, TypeAlias

from sqlalchemy import Connection

from memlane_memory.learn.importing import not_erased
from memlane_memory.learn.indexing import index_now, split
from memlane_memory.learn.intake import utc_offset, without_secrets
from memlane_memory.manage import browsing
from memlane_memory.manage.rewriting import Counts
from memlane_memory.manage.views import ItemView, MessageView
from memlane_memory.model import MAX_ID_LENGTH, Scope
from memlane_memory.priority import run_in_background, wait_for_requests, with_pauses
from memlane_memory.queue import jobs
from memlane_memory.store import erasures, items, messages, passages, schema, scopes, user_settings
from memlane_memory.store.database import Database
from memlane_memory.store.items import Evidence, Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.passages import Passage
from memlane_memory.store.scopes import ScopeTransaction

Record: TypeAlias = dict[str, Any]
Write: TypeAlias = Callable[[Callable[[ScopeTransaction], Any]], Awaitable[Any]]
VERSION = 1
_PAGE = 500
_BETWEEN_PAUSES = 50
_PAGE_BYTES = 2**22
_ITEMS_AT_ONCE = 40
_SOURCES_AT_ONCE = 1000
_QUESTION = 600
"""Of a message, the next one needs only the end."""

_Identity: TypeAlias = tuple[str, str, Evidence]


@dataclass(frozen=True, kw_only=True)
class MessageRecord(MessageView):
    fingerprint: str
    """The same wherever the message is stored, so that it is imported once."""
    topic: str | None


async def records(database: Database, scope: Scope, spaces: dict[str, int]) -> AsyncIterator[Record]:
    """Each space's messages come before its items. Every record has the version, so a file can be split."""

    async def stamped(kind: str, space: str, value: Any) -> Record:
        await asyncio.sleep(0)  # A reader that never has to wait would keep the event loop to itself.
        if not next(sent) % _BETWEEN_PAUSES:
            await wait_for_requests()
        return {"record": kind, "version": VERSION, **asdict(value), "space": space}

    sent = itertools.count(1)
    for space, scope_id in spaces.items():
        topics, after = await database.read_long(partial(_topics, scope_id=scope_id)), 0
        while page := await database.read_long(partial(_messages, scope_id=scope_id, after=after, topics=topics)):
            after = page[-1].id
            for message in page:
                yield await stamped("message", space, message)
        for item in await database.read_long(partial(_items, scope_id=scope_id)):
            yield await stamped("item", space, item)
    policy = await database.read(partial(user_settings.find, tenant=scope.tenant, user=scope.user))
    if policy != user_settings.UserSettings():
        yield await stamped("settings", "", policy)


@dataclass
class Restoring:
    """Puts one space's records into a scope, in short transactions, so that other users' turns get in between."""

    scope: Scope
    write: Write
    ticket: int
    _stored_as: dict[int, int] = field(default_factory=dict)
    _last_in: dict[str, StoredMessage] = field(default_factory=dict)

    async def messages(self, records: Sequence[MessageRecord], now: float) -> Counts:
        def store(tx: ScopeTransaction) -> Counts:
            named = [(record.conversation, said) for record, (said, _) in zip(records, ready, strict=True)]
            wanted = {said.fingerprint for said in not_erased(tx, self.scope, named, self.ticket)}
            known, by_topic, new = messages.known_fingerprints(tx, list(wanted)), defaultdict(list), 0
            for record, (said, found) in zip(records, ready, strict=True):
                if record.fingerprint in wanted and record.fingerprint not in known:
                    (stored,) = messages.add(tx, [said], messages.conversation_named(tx, record.conversation))
                    index_now(tx, [replace(passage, message_id=stored) for passage in found], now)
                    known[record.fingerprint], new = stored, new + 1
                    if record.topic:
                        by_topic[record.topic].append(stored)
                self._stored_as[record.id] = known.get(record.fingerprint, 0)
            if by_topic:
                passages.file_under(tx, by_topic)
            return Counts(messages=new, already_stored=len(records) - new)

        ready = await run_in_background(lambda: list(map(self._message, with_pauses(records))))
        counts: Counts = await self.write(store)
        return counts

    async def items(self, every: Sequence[ItemView], known: Sequence[Item], now: float, limit: int) -> Counts:
        def add(tx: ScopeTransaction, some: Sequence[Item]) -> dict[_Identity, int]:
            if erasures.ticket(tx.connection) != self.ticket:
                some = [item for item in some if not _lost_a_source(tx, item, self.ticket)]
            added = {_identity(item): items.add(tx, item) for item in some}
            if items.room(tx, limit, 0) < 0:
                raise items.over_limit(limit)
            jobs.add_once(tx, "backfill", now)
            return added

        def link(tx: ScopeTransaction, pairs: Sequence[tuple[int, int]]) -> None:
            for item_id, successor_id in pairs:
                tx.update(schema.items, [item_id], successor_id=successor_id)

        def read(views: Sequence[ItemView]) -> dict[int, Item]:
            return {view.id: self._item(view) for view in with_pauses(views)}

        stored, count = await run_in_background(lambda: {_identity(item): item.id for item in with_pauses(known)}), 0
        ids: dict[int, int] = {}
        for views in scopes.by_weight(every, lambda view: len(view.evidence), _ITEMS_AT_ONCE, _SOURCES_AT_ONCE):
            by_view = await run_in_background(partial(read, views))
            if new := {_identity(item): item for item in by_view.values() if _identity(item) not in stored}:
                stored |= (added := await self.write(partial(add, some=list(new.values()))))
                count += len(added)
            ids |= {view_id: stored[_identity(item)] for view_id, item in by_view.items() if _identity(item) in stored}
        for pairs in scopes.batched(
            await run_in_background(partial(_missing_links, every, ids, known)), _ITEMS_AT_ONCE
        ):
            await self.write(partial(link, pairs=pairs))
        return Counts(items=count, already_stored=len(every) - count)

    def _message(self, record: MessageRecord) -> tuple[StoredMessage, list[Passage]]:
        if (said := _said(record)).retired_at:
            return said, []
        before = self._last_in.get(record.conversation)
        self._last_in[record.conversation] = replace(said, content=said.content[-_QUESTION:])
        return said, list(split(said, before))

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


def _lost_a_source(tx: ScopeTransaction, item: Item, ticket: int) -> bool:
    ids = {source.message_id for source in item.evidence}
    found = messages.by_ids(tx, list(ids), retired_too=True)
    subjects = [erasures.of_message(tx.id, message.fingerprint) for message in found]
    return len(found) < len(ids) or bool(erasures.since(tx.connection, ticket, subjects))


def _identity(item: Item) -> _Identity:
    return item.text, item.origin, item.evidence[0]


def _missing_links(every: Sequence[ItemView], ids: dict[int, int], known: Sequence[Item]) -> list[tuple[int, int]]:
    """Each item and its successor. A file may link them in a circle, and then history would have no end."""
    leads_to = {item.id: item.successor_id for item in known if item.successor_id}
    settled, links = {item.id for item in known if item.status == "current"}, []
    for view in with_pauses(every):
        if view.id in ids and view.successor in ids and ids[view.id] not in leads_to and ids[view.id] not in settled:
            path = [ids[view.successor]]
            while path[-1] in leads_to:
                path.append(leads_to[path[-1]])
            last = path.pop()
            leads_to |= dict.fromkeys(path, last)
            if last != ids[view.id]:
                leads_to[ids[view.id]] = last
                links.append((ids[view.id], ids[view.successor]))
    return links


def _said(record: MessageRecord) -> StoredMessage:
    moment = datetime.fromisoformat(record.created_at)
    return StoredMessage(
        role=record.role,
        content=without_secrets(record.content),
        name=(record.name or "")[:MAX_ID_LENGTH],
        created_at=moment.timestamp(),
        utc_offset=utc_offset(moment),
        fingerprint=record.fingerprint,
        retired_at=_moment(record.retired_at),
    )


def _moment(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


def _topics(connection: Connection, scope_id: int) -> dict[int, str]:
    tx = scopes.by_id(connection, scope_id)
    return {each: topic.name for topic in (browsing.topics(tx) if tx else ()) for each in topic.messages}


def _messages(connection: Connection, scope_id: int, after: int, topics: dict[int, str]) -> list[MessageRecord]:
    if not (tx := scopes.by_id(connection, scope_id)):
        return []
    page = messages.page(tx, after, _PAGE, _PAGE_BYTES)
    return [
        MessageRecord(**vars(view), fingerprint=said.fingerprint, topic=topics.get(said.id))
        for said, view in zip(page, browsing.message_views(tx, page), strict=True)
    ]


def _items(connection: Connection, scope_id: int) -> list[ItemView]:
    tx = scopes.by_id(connection, scope_id)
    return list(map(ItemView.of, with_pauses(items.every(tx)))) if tx else []
