"""Items under the operator's own ids. They come in their thousands, so each scope's are written together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime, tzinfo
from functools import partial
from typing import Any

from sqlalchemy import Connection

from memlane_memory.errors import InvalidInput, NotFound, OverLimit
from memlane_memory.manage.editor import cleaned
from memlane_memory.manage.lists import item_view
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
from memlane_memory.values.operations import AuditEvent
from memlane_memory.values.records import KeyedItem
from memlane_memory.values.views import ItemView, Synced

MOST_IN_A_BATCH = 1000
_SET = (
    "text", "type", "importance", "pinned", "locked", "expires_at", "subject", "predicate", "object", "metadata", "key",
)  # fmt: skip


@dataclass(frozen=True)
class _Draft:
    place: int
    item: Item
    """Without its id and its source."""
    is_dated: bool
    passages: Sequence[Passage] = ()

    @property
    def key(self) -> str:
        return self.item.key or ""

    @property
    def note(self) -> StoredMessage:
        item = self.item
        return StoredMessage(role="note", content=item.text, created_at=item.valid_from, utc_offset=item.utc_offset)

    def repeats(self, old: Item | None) -> bool:
        """An item that is not locked may have given way in a chat, and sending it again does not undo that."""
        compared = (*_SET, *["valid_from"] * self.is_dated)
        return old is not None and all(getattr(old, name) == getattr(self.item, name) for name in compared)


@dataclass(frozen=True)
class KeyedItems:
    database: Database
    worker: Worker
    clock: Clock
    item_limit: int

    async def get(self, scope: Scope, key: str) -> ItemView:
        if not (found := await ScopeStore.named(self.database, scope).read(partial(items.by_keys, keys=[key]))):
            raise NotFound("There is no item with this key.")
        return item_view(found[key])

    async def put(self, records: Sequence[tuple[Scope, KeyedItem]], actor: str) -> Synced:
        def known(connection: Connection) -> dict[Scope, tuple[dict[str, Item], tzinfo]]:
            found = {}
            for scope, some in with_pauses(by_scope.items()):
                tx, zone = scopes.find(connection, scope), user_settings.find(connection, scope.tenant, scope.user).zone
                found[scope] = (items.by_keys(tx, list(some)) if tx else {}, zone)
            return found

        def drafts() -> dict[Scope, list[_Draft]]:
            wanted = defaultdict[Scope, list[_Draft]](list)
            for scope, (old, zone) in stored.items():
                for key, place in with_pauses(by_scope[scope].items()):
                    draft = _draft(place, records[place][1], datetime.fromtimestamp(now, zone))
                    wanted[scope] += [] if draft.repeats(old.get(key)) else [_analysed(draft)]
            return {scope: some for scope, some in wanted.items() if some}

        def write(connection: Connection) -> Counter[str]:
            counts = Counter[str]()
            # Replicas lock scopes in the same order, so that they cannot deadlock.
            for scope in sorted(changing, key=astuple):
                done = self._write(scopes.find_or_create(connection, scope), changing[scope], now)
                audit.record(connection, replace(AuditEvent.of(actor, "change", scope, "keys"), counts=done), now)
                counts += done
            return counts

        by_scope, now = _places(records), self.clock.now()
        stored = await self.database.read_long(known)
        changing, counts = await run_in_background(drafts, HEAD_START), Counter[str]()
        if changing:
            await wait_for_requests()
            with urgent():  # Chats wait for the same lock, so bulk work must not slow it down.
                counts = await self.database.write(write, durable=True)
            self.worker.wake("backfill")
        return Synced(counts["created"], counts["changed"], len(records) - counts["created"] - counts["changed"])

    def _write(self, tx: ScopeTransaction, drafts: Sequence[_Draft], now: float) -> dict[str, int]:
        stored = items.by_keys(tx, [draft.key for draft in drafts])
        drafts = [draft for draft in drafts if not draft.repeats(stored.get(draft.key))]
        old = {key: item for key, item in stored.items() if item.status == "current"}
        new = [draft for draft in drafts if draft.key not in old]
        if new and (room := items.room(tx, self.item_limit, len(new))) < len(new):
            raise OverLimit(f"items[{new[max(room, 0)].place}]: {items.over_limit(self.item_limit)}")
        worded = [draft for draft in drafts if draft.key not in old or old[draft.key].text != draft.item.text]
        sources = _add_notes(tx, worded, now)
        items.rewrite_all(
            tx, [replace(stored[draft.key], key=None, locked=False) for draft in new if draft.key in stored]
        )
        items.add_all(tx, [replace(draft.item, evidence=(sources[draft.key],)) for draft in new])
        changed = [(old[draft.key], draft) for draft in drafts if draft.key in old]
        reworded = [item for item, draft in changed if draft.key in sources]
        items.move_to_history(tx, reworded, {item.id: sources[item.key or ""] for item in reworded}, now)
        items.rewrite_all(tx, [_updated(item, draft) for item, draft in changed])
        if reworded:
            notes = passages.of_messages(tx, [source.message_id for item in reworded for source in item.evidence])
            blocks.withdraw_showing(tx, set(notes), {item.id for item in reworded})
        return {"created": len(new), "changed": len(changed)}


def _places(records: Sequence[tuple[Scope, KeyedItem]]) -> dict[Scope, dict[str, int]]:
    if len(records) > MOST_IN_A_BATCH:
        raise InvalidInput(f"A batch has at most {MOST_IN_A_BATCH:,} items.")
    by_scope: dict[Scope, dict[str, int]] = defaultdict(dict)
    for place, (scope, record) in enumerate(records):
        if (first := by_scope[scope].setdefault(record.key, place)) != place:
            raise InvalidInput(f"items[{place}].key: items[{first}] has the same key. Nothing was changed.")
    return by_scope


def _draft(place: int, record: KeyedItem, now: datetime) -> _Draft:
    if not (text := cleaned(record.text)):
        raise InvalidInput(f"items[{place}].text: The text is empty. Nothing was changed.")
    moment, end = (each and each.replace(tzinfo=each.tzinfo or UTC) for each in (record.happened_at, record.expires_at))
    given: dict[str, Any] = {name: getattr(record, name) for name in _SET}
    given |= {"text": text, "expires_at": end.timestamp() if end else None}
    item = Item(
        **given,
        origin="manual",
        valid_from=(moment or now).timestamp(),
        utc_offset=utc_offset(moment or now),
        evidence=(),
    )
    return _Draft(place, item, is_dated=moment is not None)


def _analysed(draft: _Draft) -> _Draft:
    found = list(split(draft.note, None))
    dates = "; ".join(filter(None, (passage.date_note for passage in found)))
    return replace(draft, item=replace(draft.item, date_note=dates), passages=found)


def _updated(old: Item, draft: _Draft) -> Item:
    keeps_its_date = not draft.is_dated and (old.text == draft.item.text or old.type == "event")
    since = {name: getattr(old, name) for name in ("valid_from", "utc_offset") if keeps_its_date}
    dates = old.date_note if old.text == draft.item.text and not draft.is_dated else draft.item.date_note
    return replace(draft.item, id=old.id, date_note=dates, **since)


def _add_notes(tx: ScopeTransaction, drafts: Sequence[_Draft], now: float) -> dict[str, Evidence]:
    """By key."""
    if not drafts:
        return {}
    noted = list(zip(drafts, messages.add_apart(tx, [draft.note for draft in drafts]), strict=True))
    index_now(tx, [replace(each, message_id=note_id) for draft, note_id in noted for each in draft.passages], now)
    return {draft.key: Evidence(note_id, draft.item.text) for draft, note_id in noted}
