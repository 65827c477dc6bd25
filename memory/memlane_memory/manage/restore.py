"""Puts one space of an export into a scope, in short transactions, so that other users' turns get in between."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TypeAlias, TypeVar

from sqlalchemy import Connection

from memlane_memory.erasure.removal import Counts
from memlane_memory.errors import InvalidInput
from memlane_memory.memories.episodic import index_now, split
from memlane_memory.memories.working import file_under
from memlane_memory.priority import run_in_background, wait_for_requests, with_pauses
from memlane_memory.protocols import Clock
from memlane_memory.queue import jobs
from memlane_memory.store import items, messages, schema, scopes, summaries, tombstones, user_settings
from memlane_memory.store.items import Evidence, Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.passages import Passage
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.summaries import Summary
from memlane_memory.store.tombstones import not_erased
from memlane_memory.text.dates import utc_offset
from memlane_memory.text.lengths import MAX_ID_LENGTH
from memlane_memory.text.pastes import joined
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.secrets import without_secrets
from memlane_memory.values.chats import Scope
from memlane_memory.values.views import Forgotten, ItemRecord, ItemView, MessageRecord, UserSettings

T = TypeVar("T")

_MESSAGES_AT_ONCE = 40
_CHARACTERS_AT_ONCE = 24_000
_ITEMS_AT_ONCE = 40
_SOURCES_AT_ONCE = 1000
_SUMMARY = 2000
_CUES = 12
_CUE = 200
_QUESTION = 600
"""Of a message, the next one needs only the end."""
_Identity: TypeAlias = tuple[str, str, Evidence]


class Restorer:
    def __init__(
        self, scope: Scope, store: ScopeStore, ticket: int, clock: Clock, item_limit: int, kept: Sequence[Pattern]
    ) -> None:
        self._scope, self._store, self._ticket, self._clock, self._item_limit = scope, store, ticket, clock, item_limit
        self._cleaned = partial(without_secrets, keep=kept)
        self._waiting: list[MessageRecord] = []
        self._views: list[ItemView] = []
        self._stored_as: dict[int, int] = {}
        self._last_in: dict[str, StoredMessage] = {}

    async def add(self, value: MessageRecord | ItemView | UserSettings | Forgotten) -> Counts:
        """The counts are of what this call stored. The rest waits for `finish`."""
        if isinstance(value, Forgotten):
            return Counts(left_forgotten=1)
        if isinstance(value, UserSettings):
            await self._store.database.write(partial(self._save, settings=value))
        elif isinstance(value, ItemView):
            self._views.append(value)
        else:
            self._waiting.append(value)
            size = sum(len(each.content) for each in self._waiting)
            if len(self._waiting) >= _MESSAGES_AT_ONCE or size >= _CHARACTERS_AT_ONCE:
                return await self._messages()
        return Counts()

    async def finish(self) -> Counts:
        counts = await self._messages() if self._waiting else Counts()
        if any(source.message not in self._stored_as for view in self._views for source in view.evidence):
            raise InvalidInput("An item's evidence names a message that is not among the records.")
        return counts + await self._items(self._views) if self._views else counts

    async def _write(self, work: Callable[[ScopeTransaction], T]) -> T:
        await wait_for_requests()
        return await self._store.write(work)

    def _save(self, connection: Connection, settings: UserSettings) -> None:
        tombstones.hold_off(connection)
        if not self._scope.is_shared and not tombstones.since(
            connection, self._ticket, tombstones.covering(self._scope)
        ):
            user_settings.save(connection, self._scope.tenant, self._scope.user, settings)

    async def _messages(self) -> Counts:
        def store(tx: ScopeTransaction) -> Counts:
            named = [(record.conversation, said) for record, (said, _) in zip(records, ready, strict=True)]
            wanted = {said.fingerprint for said in not_erased(tx, self._scope, named, self._ticket)}
            known, by_topic, new = messages.known_fingerprints(tx, list(wanted)), defaultdict(list), 0
            for record, (said, found) in zip(records, ready, strict=True):
                if record.fingerprint in wanted and record.fingerprint not in known:
                    conversation_id = messages.conversation_named(tx, record.conversation)
                    (stored,) = messages.add(tx, [said], conversation_id)
                    if record.summary:
                        summaries.put(tx, Summary(conversation_id, stored, self._cleaned(record.summary[:_SUMMARY])))
                    index_now(tx, [replace(passage, message_id=stored) for passage in found], now)
                    known[record.fingerprint], new = stored, new + 1
                    if record.topic:
                        by_topic[record.topic].append(stored)
                self._stored_as[record.id] = known.get(record.fingerprint, 0)
            file_under(tx, by_topic)
            return Counts(messages=new, already_stored=len(records) - new)

        records, self._waiting, now = self._waiting, [], self._clock.now()
        ready = await run_in_background(lambda: list(map(self._message, records)))
        return await self._write(store)

    async def _items(self, every: Sequence[ItemView]) -> Counts:
        def add(tx: ScopeTransaction, some: Sequence[Item]) -> dict[_Identity, int]:
            if tombstones.ticket(tx.connection) != self._ticket:
                some = [item for item in some if not _lost_a_source(tx, item, self._ticket)]
            added = {_identity(item): items.add(tx, _giving_way(tx, item, now)) for item in some}
            if items.room(tx, limit, 0) < 0:
                raise items.over_limit(limit)
            jobs.add_once(tx, "backfill", now)
            return added

        def link(tx: ScopeTransaction, pairs: Sequence[tuple[int, int]]) -> None:
            for item_id, successor_id in pairs:
                tx.update(schema.items, [item_id], successor_id=successor_id)

        def read(views: Sequence[ItemView]) -> dict[int, Item]:
            return {view.id: self._item(view) for view in with_pauses(views)}

        known, now, limit = await self._store.read_long(items.every), self._clock.now(), self._item_limit
        stored, count = await run_in_background(lambda: {_identity(item): item.id for item in with_pauses(known)}), 0
        ids: dict[int, int] = {}
        for views in scopes.by_weight(every, lambda view: len(view.evidence), _ITEMS_AT_ONCE, _SOURCES_AT_ONCE):
            by_view = await run_in_background(partial(read, views))
            if new := {_identity(item): item for item in by_view.values() if _identity(item) not in stored}:
                stored |= (added := await self._write(partial(add, some=list(new.values()))))
                count += len(added)
            ids |= {view_id: stored[_identity(item)] for view_id, item in by_view.items() if _identity(item) in stored}
        for pairs in scopes.batched(
            await run_in_background(partial(_missing_links, every, ids, known)), _ITEMS_AT_ONCE
        ):
            await self._write(partial(link, pairs=pairs))
        return Counts(items=count, already_stored=len(every) - count)

    def _message(self, record: MessageRecord) -> tuple[StoredMessage, list[Passage]]:
        if (said := _said(record, self._cleaned(record.content))).retired_at:
            return said, []
        before = self._last_in.get(record.conversation)
        self._last_in[record.conversation] = replace(said, content=said.content[-_QUESTION:])
        return said, list(split(said, before))

    def _item(self, view: ItemView) -> Item:
        plain = (
            "type origin status subject predicate object sentiment date_note importance pinned private claim fiction"
        )
        start = datetime.fromisoformat(view.valid_from)
        return Item(
            **{name: getattr(view, name) for name in plain.split()},
            key=view.key,
            locked=view.locked,
            metadata=view.metadata,
            speaker=(view.speaker or "")[:MAX_ID_LENGTH],
            text=self._cleaned(view.text),
            cues=tuple(self._cleaned(cue[:_CUE]) for cue in view.cues[:_CUES]) if isinstance(view, ItemRecord) else (),
            valid_from=start.timestamp(),
            utc_offset=utc_offset(start),
            valid_until=_moment(view.valid_until),
            expires_at=_moment(view.expires_at),
            confirmed=view.confirmed and view.origin == "verbatim",
            plain_speech=view.followed and not view.confirmed,
            evidence=self._sources(view, borrowed=False),
            borrowed=self._sources(view, borrowed=True),
        )

    def _sources(self, view: ItemView, *, borrowed: bool) -> tuple[Evidence, ...]:
        sources = (source for source in view.evidence if source.borrowed == borrowed)
        return tuple(Evidence(self._stored_as[source.message], self._cleaned(source.quote)) for source in sources)


def _lost_a_source(tx: ScopeTransaction, item: Item, ticket: int) -> bool:
    ids = {source.message_id for source in (*item.evidence, *item.borrowed)}
    found = messages.by_ids(tx, list(ids), retired_too=True)
    subjects = [tombstones.of_message(tx.id, message.fingerprint) for message in found]
    return len(found) < len(ids) or bool(tombstones.since(tx.connection, ticket, subjects))


def _giving_way(tx: ScopeTransaction, item: Item, now: float) -> Item:
    """A key that is in use keeps its item, and the imported one becomes part of that one's history."""
    if not item.key or not (held := items.by_keys(tx, [item.key]).get(item.key)):
        return item
    return replace(
        item, key=None, locked=False, pinned=False, status="superseded", valid_until=now, successor_id=held.id
    )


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


def _said(record: MessageRecord, content: str) -> StoredMessage:
    moment = datetime.fromisoformat(record.created_at)
    said = StoredMessage(
        role=record.role,
        content=record.content,
        name=(record.name or "")[:MAX_ID_LENGTH],
        created_at=moment.timestamp(),
        utc_offset=utc_offset(moment),
        fingerprint=record.fingerprint,
        retired_at=_moment(record.retired_at),
        fiction=record.fiction,
        quoted=None if record.quoted is None else joined(record.quoted),
    )
    return said if content == record.content else said.shortened_to(content)


def _moment(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None
