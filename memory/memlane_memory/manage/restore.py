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
from memlane_memory.values.entries import entry_fields
from memlane_memory.values.views import Forgotten, ItemRecord, ItemView, MessageRecord, UserSettings

T = TypeVar("T")

_MESSAGES_AT_ONCE = 40
_CHARACTERS_AT_ONCE = 24_000
_ITEMS_AT_ONCE = 40
_SOURCES_AT_ONCE = 1000
_LONGEST_SUMMARY = 2000
_MOST_CUES = 12
_LONGEST_CUE = 200
_ENDING_KEPT = 600
"""The characters kept from the end of a message. Splitting the next message into passages needs no more."""
_COPIED_FIELDS = (
    "type", "origin", "status", "subject", "predicate", "object", "sentiment", "date_note", "importance", "pinned",
    "private", "claim", "fiction", "key", "locked", "metadata", "amount_unchecked",
)  # fmt: skip
"""The fields that an item takes from its record unchanged."""

_Identity: TypeAlias = tuple[str, str, Evidence]
"""An item's text, origin and first source, by which it is recognised as already stored."""


class Restorer:
    def __init__(
        self, scope: Scope, store: ScopeStore, ticket: int, clock: Clock, item_limit: int, kept: Sequence[Pattern]
    ) -> None:
        self._scope = scope
        self._store = store
        self._ticket = ticket
        self._clock = clock
        self._item_limit = item_limit
        self._cleaned = partial(without_secrets, keep=kept)
        self._waiting: list[MessageRecord] = []
        self._views: list[ItemView] = []
        self._stored_as: dict[int, int] = {}
        """By a message's id in the export, its id in the store, or 0 if it was left out."""
        self._last_in: dict[str, StoredMessage] = {}
        """By conversation, the end of its latest message."""

    async def add(self, value: MessageRecord | ItemView | UserSettings | Forgotten) -> Counts:
        """Takes one record, and returns the counts of what this call stored. The rest waits for `finish`."""
        if isinstance(value, Forgotten):
            return Counts(left_forgotten=1)
        if isinstance(value, UserSettings):
            await self._store.database.write(partial(self._save_settings, settings=value))
        elif isinstance(value, ItemView):
            self._views.append(value)
        else:
            self._waiting.append(value)
            size = sum(len(record.content) for record in self._waiting)
            if len(self._waiting) >= _MESSAGES_AT_ONCE or size >= _CHARACTERS_AT_ONCE:
                return await self._store_messages()
        return Counts()

    async def finish(self) -> Counts:
        """Stores the messages that are still waiting, and then all the items."""
        counts = await self._store_messages() if self._waiting else Counts()
        if any(source.message not in self._stored_as for view in self._views for source in view.evidence):
            raise InvalidInput(
                "An item's evidence names a message that is not among the records.", reason="damaged_file"
            )
        if not self._views:
            return counts
        return counts + await self._store_items(self._views)

    async def _write(self, work: Callable[[ScopeTransaction], T]) -> T:
        await wait_for_requests()
        return await self._store.write(work)

    def _save_settings(self, connection: Connection, settings: UserSettings) -> None:
        tombstones.hold_off(connection)
        if self._scope.is_shared:
            return
        was_erased = tombstones.since(connection, self._ticket, tombstones.covering(self._scope))
        if not was_erased:
            user_settings.save(connection, self._scope.tenant, self._scope.user, settings)

    async def _store_messages(self) -> Counts:
        """Stores the waiting messages, except those that are already stored or were erased during the import."""
        records = self._waiting
        self._waiting = []
        now = self._clock.now()
        prepared = await run_in_background(lambda: list(map(self._message, records)))

        def store(tx: ScopeTransaction) -> Counts:
            named = [(record.conversation, message) for record, (message, _) in zip(records, prepared, strict=True)]
            wanted = {message.fingerprint for message in not_erased(tx, self._scope, named, self._ticket)}
            known = messages.known_fingerprints(tx, list(wanted))

            by_topic = defaultdict(list)
            added = 0
            for record, (message, passages) in zip(records, prepared, strict=True):
                if record.fingerprint in wanted and record.fingerprint not in known:
                    message_id = self._add_message(tx, record, message, passages, now)
                    known[record.fingerprint] = message_id
                    added += 1
                    if record.topic:
                        by_topic[record.topic].append(message_id)
                self._stored_as[record.id] = known.get(record.fingerprint, 0)
            file_under(tx, by_topic)
            return Counts(messages=added, already_stored=len(records) - added)

        return await self._write(store)

    def _add_message(
        self, tx: ScopeTransaction, record: MessageRecord, message: StoredMessage, passages: list[Passage], now: float
    ) -> int:
        """Stores a message with its summary and its passages, and returns its id."""
        conversation_id = messages.conversation_named(tx, record.conversation)
        (message_id,) = messages.add(tx, [message], conversation_id)
        if record.summary:
            summary = self._cleaned(record.summary[:_LONGEST_SUMMARY])
            summaries.put(tx, Summary(conversation_id, message_id, summary))
        index_now(tx, [replace(passage, message_id=message_id) for passage in passages], now)
        return message_id

    async def _store_items(self, views: Sequence[ItemView]) -> Counts:
        """Stores the items that are new, and then links each one to its successor."""
        known = await self._store.read_long(items.every)
        now = self._clock.now()
        stored_ids = await run_in_background(lambda: {_identity(item): item.id for item in with_pauses(known)})

        count = 0
        ids_by_view: dict[int, int] = {}
        for batch in scopes.by_weight(views, lambda view: len(view.evidence), _ITEMS_AT_ONCE, _SOURCES_AT_ONCE):
            by_view = await run_in_background(partial(self._items_by_view, batch))
            new = {_identity(item): item for item in by_view.values() if _identity(item) not in stored_ids}
            if new:
                added = await self._write(partial(self._add_items, new=list(new.values()), now=now))
                stored_ids |= added
                count += len(added)
            for view_id, item in by_view.items():
                identity = _identity(item)
                if identity in stored_ids:
                    ids_by_view[view_id] = stored_ids[identity]

        links = await run_in_background(partial(_missing_links, views, ids_by_view, known))
        for pairs in scopes.batched(links, _ITEMS_AT_ONCE):
            await self._write(partial(_link, pairs=pairs))
        return Counts(items=count, already_stored=len(views) - count)

    def _add_items(self, tx: ScopeTransaction, new: Sequence[Item], now: float) -> dict[_Identity, int]:
        """Stores the items, except those whose sources were erased during the import, and returns their ids."""
        if tombstones.ticket(tx.connection) != self._ticket:
            new = [item for item in new if not _lost_a_source(tx, item, self._ticket)]
        added = {}
        for item in new:
            added[_identity(item)] = items.add(tx, _giving_way(tx, item, now))
        if items.room(tx, self._item_limit, 0) < 0:
            raise items.over_limit(self._item_limit)
        jobs.add_once(tx, "backfill", now)
        return added

    def _message(self, record: MessageRecord) -> tuple[StoredMessage, list[Passage]]:
        """Returns the record as a message, with its passages. A retired message has none."""
        message = _stored_message(record, self._cleaned(record.content))
        if message.retired_at:
            return message, []
        previous = self._last_in.get(record.conversation)
        self._last_in[record.conversation] = replace(message, content=message.content[-_ENDING_KEPT:])
        return message, list(split(message, previous))

    def _items_by_view(self, views: Sequence[ItemView]) -> dict[int, Item]:
        return {view.id: self._item(view) for view in with_pauses(views)}

    def _item(self, view: ItemView) -> Item:
        start = datetime.fromisoformat(view.valid_from)
        cues = view.cues[:_MOST_CUES] if isinstance(view, ItemRecord) else ()
        return Item(
            **{name: getattr(view, name) for name in _COPIED_FIELDS},
            **entry_fields(vars(view)),
            read_for_lists=isinstance(view, ItemRecord) and view.read_for_lists,
            speaker=(view.speaker or "")[:MAX_ID_LENGTH],
            project=view.project or "",
            text=self._cleaned(view.text),
            cues=tuple(self._cleaned(cue[:_LONGEST_CUE]) for cue in cues),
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
    """Whether a message that the item rests on is gone, or has been hit by an erasure since the ticket."""
    ids = {source.message_id for source in (*item.evidence, *item.borrowed)}
    sources = messages.by_ids(tx, list(ids), retired_too=True)
    subjects = [tombstones.of_message(tx.id, message.fingerprint) for message in sources]
    return len(sources) < len(ids) or bool(tombstones.since(tx.connection, ticket, subjects))


def _giving_way(tx: ScopeTransaction, item: Item, now: float) -> Item:
    """Returns the item to store. If another item has its key, it becomes part of that one's history."""
    if not item.key:
        return item
    holder = items.by_keys(tx, [item.key]).get(item.key)
    if not holder:
        return item
    return replace(
        item, key=None, locked=False, pinned=False, status="superseded", valid_until=now, successor_id=holder.id
    )


def _identity(item: Item) -> _Identity:
    return item.text, item.origin, item.evidence[0]


def _missing_links(views: Sequence[ItemView], ids: dict[int, int], known: Sequence[Item]) -> list[tuple[int, int]]:
    """Returns the pairs of an item's id and its successor's that are still to be stored.

    `ids` maps the export's ids to the store's. A link that would close a cycle is left out: a file may have one, and
    an item's history would then have no end.
    """
    leads_to = {item.id: item.successor_id for item in known if item.successor_id}
    current_ids = {item.id for item in known if item.status == "current"}
    links = []
    for view in with_pauses(views):
        if view.id not in ids or view.successor not in ids:
            continue
        item_id = ids[view.id]
        successor_id = ids[view.successor]
        if item_id in leads_to or item_id in current_ids:
            continue

        # Follow the successors to the last one, and compress the path so that later walks are short.
        path = [successor_id]
        while path[-1] in leads_to:
            path.append(leads_to[path[-1]])
        last = path.pop()
        leads_to |= dict.fromkeys(path, last)

        if last != item_id:
            leads_to[item_id] = last
            links.append((item_id, successor_id))
    return links


def _link(tx: ScopeTransaction, pairs: Sequence[tuple[int, int]]) -> None:
    for item_id, successor_id in pairs:
        tx.update(schema.items, [item_id], successor_id=successor_id)


def _stored_message(record: MessageRecord, content: str) -> StoredMessage:
    """Returns the record as a message. `content` is the record's text with its secrets removed."""
    moment = datetime.fromisoformat(record.created_at)
    message = StoredMessage(
        role=record.role,
        content=record.content,
        name=(record.name or "")[:MAX_ID_LENGTH],
        created_at=moment.timestamp(),
        utc_offset=utc_offset(moment),
        fingerprint=record.fingerprint,
        retired_at=_moment(record.retired_at),
        fiction=record.fiction,
        project=record.project or "",
        quoted=None if record.quoted is None else joined(record.quoted),
    )
    return message if content == record.content else message.shortened_to(content)


def _moment(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None
