"""Items under the operator's own ids. They come in their thousands, so each scope's are written together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from datetime import datetime, tzinfo
from functools import partial
from typing import Any

from sqlalchemy import Connection

from memlane_memory.errors import InvalidInput, Locked, NotFound, OverLimit, locked
from memlane_memory.manage import corrections
from memlane_memory.manage.editor import aware, cleaned
from memlane_memory.manage.listings import item_view
from memlane_memory.memories.episodic import index_now, split
from memlane_memory.priority import HEAD_START, run_in_background, urgent, wait_for_requests, with_pauses
from memlane_memory.protocols import Clock
from memlane_memory.queue.worker import Worker
from memlane_memory.store import audit, blocks, items, messages, passages, scopes, user_settings
from memlane_memory.store.database import Database
from memlane_memory.store.items import Evidence, Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.passages import Passage
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.dates import utc_offset
from memlane_memory.values.chats import Scope
from memlane_memory.values.entries import EntryFields, entry_fields
from memlane_memory.values.operations import AuditEvent
from memlane_memory.values.records import KeyedItem
from memlane_memory.values.views import ItemView, Synced

MOST_IN_A_BATCH = 1000
_GIVEN_FIELDS = (
    "text", "type", "importance", "pinned", "locked", "expires_at", "subject", "predicate", "object", "metadata", "key",
)  # fmt: skip
"""The fields that an item takes from the operator's record."""
_OF_AN_ENTRY = ("list", "amount", "unit", "until", "repeats")


@dataclass(frozen=True)
class _Draft:
    """An operator's record, turned into an item that is not yet stored."""

    place: int
    """The record's index in its batch."""
    item: Item
    """The item, as yet without an id or a source."""
    is_dated: bool
    """Whether the record says when it happened."""
    has_its_day: bool
    """Whether the item's `date` is from the record, and not simply the day on which it was sent."""
    passages: Sequence[Passage] = ()

    @property
    def key(self) -> str:
        return self.item.key or ""

    @property
    def note(self) -> StoredMessage:
        item = self.item
        return StoredMessage(role="note", content=item.text, created_at=item.valid_from, utc_offset=item.utc_offset)

    def repeats(self, old: Item | None) -> bool:
        """Whether the stored item has the same values, whatever its status.

        An item that is not locked may have been superseded in a chat, and sending it again does not undo that.
        """
        if old is None:
            return False
        if self.is_dated and old.valid_from != self.item.valid_from:
            return False
        if self.has_its_day and old.day != self.item.day:
            return False
        return all(getattr(old, name) == getattr(self.item, name) for name in (*_GIVEN_FIELDS, *_OF_AN_ENTRY))


@dataclass(frozen=True)
class KeyedItems:
    database: Database
    worker: Worker
    clock: Clock
    item_limit: int

    async def get(self, scope: Scope, key: str) -> ItemView:
        by_key = await ScopeStore.named(self.database, scope).read(partial(items.by_keys, keys=[key]))
        if not by_key:
            raise NotFound("There is no item with this key.")
        return item_view(by_key[key])

    async def put(self, records: Sequence[tuple[Scope, KeyedItem]], actor: str, *, as_user: bool) -> Synced:
        """Creates or updates an item for each record, in one transaction. Nothing is written if nothing differs.

        A call `as_user` can neither change a locked item nor lock one.
        """
        if as_user:
            records = [(scope, _unlocked(record)) for scope, record in records]
        places = _places(records)
        now = self.clock.now()

        def read_stored(connection: Connection) -> dict[Scope, tuple[dict[str, Item], tzinfo]]:
            by_scope = {}
            for scope, keys in with_pauses(places.items()):
                tx = scopes.find(connection, scope)
                zone = user_settings.find(connection, scope.tenant, scope.user).zone
                by_key = items.by_keys(tx, list(keys)) if tx else {}
                by_scope[scope] = (by_key, zone)
            return by_scope

        stored = await self.database.read_long(read_stored)

        def draft_changes() -> dict[Scope, list[_Draft]]:
            by_scope: dict[Scope, list[_Draft]] = {}
            for scope, (by_key, zone) in stored.items():
                for key, place in with_pauses(places[scope].items()):
                    _, record = records[place]
                    draft = _draft(place, record, datetime.fromtimestamp(now, zone))
                    if not draft.repeats(by_key.get(key)):
                        by_scope.setdefault(scope, []).append(_analysed(draft))
            return by_scope

        drafts = await run_in_background(draft_changes, HEAD_START)

        def write(connection: Connection) -> Counter[str]:
            totals = Counter[str]()
            # Replicas lock scopes in the same order, so that they cannot deadlock.
            for scope in sorted(drafts, key=astuple):
                written = self._write(scopes.find_or_create(connection, scope), drafts[scope], now, as_user=as_user)
                event = AuditEvent.of(actor, "change", scope, "keys")
                audit.record(connection, replace(event, counts=written), now)
                totals += written
            return totals

        counts = Counter[str]()
        if drafts:
            await wait_for_requests()
            with urgent():  # Chats wait for the same lock, so bulk work must not slow it down.
                counts = await self.database.write(write, durable=True)
            self.worker.wake("backfill")
        unchanged = len(records) - counts["created"] - counts["changed"]
        return Synced(counts["created"], counts["changed"], unchanged)

    def _write(self, tx: ScopeTransaction, drafts: Sequence[_Draft], now: float, *, as_user: bool) -> dict[str, int]:
        """Writes one scope's drafts. Returns how many items were created and how many changed."""
        # Compare again, since the items may have changed after they were first read.
        stored = items.by_keys(tx, [draft.key for draft in drafts])
        if as_user and any(item.locked for item in stored.values()):
            raise locked()
        drafts = [draft for draft in drafts if not draft.repeats(stored.get(draft.key))]
        current = {key: item for key, item in stored.items() if item.status == "current"}
        new = [draft for draft in drafts if draft.key not in current]
        self._check_room(tx, new)

        with_new_text = [
            draft for draft in drafts if draft.key not in current or current[draft.key].text != draft.item.text
        ]
        sources = _add_notes(tx, with_new_text, now)

        # An item that is no longer current gives up its key to the new one.
        without_keys = [replace(stored[draft.key], key=None, locked=False) for draft in new if draft.key in stored]
        items.rewrite_all(tx, without_keys)
        items.add_all(tx, [replace(draft.item, evidence=(sources[draft.key],)) for draft in new])

        changed = [(current[draft.key], draft) for draft in drafts if draft.key in current]
        reworded = [item for item, draft in changed if draft.key in sources]
        new_sources = {item.id: sources[item.key or ""] for item in reworded}
        items.move_to_history(tx, reworded, new_sources, now)
        items.rewrite_all(tx, [_updated(item, draft) for item, draft in changed])
        # A block may have summed an entry whose amount or day has changed without its text.
        entry_ids = {item.id for item, _ in changed if item.list or item.date}
        if entry_ids:
            blocks.withdraw_showing(tx, (), entry_ids)
        if reworded:
            old_note_ids = [source.message_id for item in reworded for source in item.evidence]
            old_passages = passages.of_messages(tx, old_note_ids)
            blocks.withdraw_showing(tx, set(old_passages), {item.id for item in reworded})
        return {"created": len(new), "changed": len(changed)}

    def _check_room(self, tx: ScopeTransaction, new: Sequence[_Draft]) -> None:
        if not new:
            return
        room = items.room(tx, self.item_limit, len(new))
        if room < len(new):
            first_over_limit = new[max(room, 0)]
            raise OverLimit(f"items[{first_over_limit.place}]: {items.over_limit(self.item_limit)}")


def _unlocked(record: KeyedItem) -> KeyedItem:
    """Returns a user's own record, which is not locked by default. It is refused if it asks for a lock."""
    if record.locked and "locked" in record.model_fields_set:
        raise Locked("Only the operator can lock an item.")
    return record.model_copy(update={"locked": False})


def _places(records: Sequence[tuple[Scope, KeyedItem]]) -> dict[Scope, dict[str, int]]:
    """Returns each record's index, by scope and key. Rejects a batch that is too large or repeats a key."""
    if len(records) > MOST_IN_A_BATCH:
        raise InvalidInput(f"A batch has at most {MOST_IN_A_BATCH:,} items.")
    by_scope: dict[Scope, dict[str, int]] = defaultdict(dict)
    for place, (scope, record) in enumerate(records):
        first = by_scope[scope].setdefault(record.key, place)
        if first != place:
            raise InvalidInput(f"items[{place}].key: items[{first}] has the same key. Nothing was changed.")
    return by_scope


def _draft(place: int, record: KeyedItem, now: datetime) -> _Draft:
    text = cleaned(record.text)
    if not text:
        raise InvalidInput(f"items[{place}].text: The text is empty. Nothing was changed.")

    given: dict[str, Any] = {name: getattr(record, name) for name in _GIVEN_FIELDS}
    given["text"] = text
    if record.expires_at:
        given["expires_at"] = aware(record.expires_at).timestamp()
    moment = aware(record.happened_at) if record.happened_at else now
    given |= entry_fields({name: getattr(record, name) for name in EntryFields.model_fields})
    if record.happened_at:
        given = corrections.dated(given, moment)
    item = Item(**given, origin="manual", valid_from=moment.timestamp(), utc_offset=utc_offset(moment), evidence=())
    try:
        scheduled = corrections.scheduled(item)
    except InvalidInput as error:
        raise InvalidInput(f"items[{place}].{error} Nothing was changed.") from None
    return _Draft(place, scheduled, is_dated=record.happened_at is not None, has_its_day=bool(item.date))


def _analysed(draft: _Draft) -> _Draft:
    """Returns the draft with the passages of its note, and with the dates that they name."""
    note_passages = list(split(draft.note, None))
    date_note = "; ".join(passage.date_note for passage in note_passages if passage.date_note)
    return replace(draft, item=replace(draft.item, date_note=date_note), passages=note_passages)


def _updated(old: Item, draft: _Draft) -> Item:
    """Returns the draft's item under the old id. If the record has no date, the old dates stay where they apply."""
    item = replace(draft.item, id=old.id)
    if item.date and old.date and not draft.has_its_day:
        item = replace(item, date=old.date)
    if draft.is_dated:
        return item
    if old.text == item.text:
        return replace(item, valid_from=old.valid_from, utc_offset=old.utc_offset, date_note=old.date_note)
    if old.type == "event":
        return replace(item, valid_from=old.valid_from, utc_offset=old.utc_offset)
    return item


def _add_notes(tx: ScopeTransaction, drafts: Sequence[_Draft], now: float) -> dict[str, Evidence]:
    """Stores and indexes each draft's text as a note. Returns the notes as evidence, by key."""
    if not drafts:
        return {}
    note_ids = messages.add_apart(tx, [draft.note for draft in drafts])

    note_passages = []
    sources = {}
    for draft, note_id in zip(drafts, note_ids, strict=True):
        note_passages += [replace(passage, message_id=note_id) for passage in draft.passages]
        sources[draft.key] = Evidence(note_id, draft.item.text)
    index_now(tx, note_passages, now)
    return sources
