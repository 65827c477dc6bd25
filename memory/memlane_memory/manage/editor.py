"""Adds and corrects items by hand. The text is also stored as a note, so that every item has a source."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from typing import Any, get_args

from pydantic import TypeAdapter
from sqlalchemy import Connection

from memlane_memory.errors import InvalidInput, locked
from memlane_memory.manage import corrections, listings
from memlane_memory.manage.listings import item_view
from memlane_memory.memories.episodic import index_now, split
from memlane_memory.memories.persona.statements import expiry
from memlane_memory.protocols import Clock
from memlane_memory.queue.worker import Worker
from memlane_memory.store import audit, blocks, items, messages, passages, schema, user_settings
from memlane_memory.store.database import Database
from memlane_memory.store.items import Evidence, Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.dates import utc_offset
from memlane_memory.text.language import language_of
from memlane_memory.text.mentions import Mention, date_note, mentions_of
from memlane_memory.text.secrets import storable
from memlane_memory.values.chats import Scope
from memlane_memory.values.entries import entry_fields
from memlane_memory.values.operations import AuditEvent
from memlane_memory.values.views import ItemChanges, ItemDetails, ItemType, ItemView, UserSettings, check_retention

_SETTINGS = TypeAdapter(UserSettings)
_OF_AN_ENTRY = ("list", "amount", "unit", "date", "until", "repeats")
_DEFAULTS = {"type": "attribute", "importance": 0.6}
_DAYS_IF_PAST = 7
"""How long a passing item still holds when it is corrected to today or earlier."""


@dataclass(frozen=True)
class Editor:
    """Makes each change in one transaction, together with its entry in the audit log."""

    database: Database
    worker: Worker
    clock: Clock
    item_limit: int

    async def add(
        self,
        scope: Scope,
        text: str,
        moment: datetime | None,
        details: Mapping[str, Any],
        actor: str,
        zone: tzinfo | None,
    ) -> ItemView:
        def find_same_text(tx: ScopeTransaction) -> tuple[list[int], int]:
            wanted = cleaned(text)
            return [item.id for item in items.every(tx) if item.text == wanted], tx.revision

        # All items are scanned outside the write, which then reads only the matches and what has changed since.
        same_text_ids, revision = await ScopeStore.named(self.database, scope).read_long(find_same_text)

        def insert(tx: ScopeTransaction) -> Item:
            same_text = items.by_ids(tx, same_text_ids)
            changed_since = [item for item, _ in items.changed(tx, revision)]
            valid_from = aware(moment) if moment else self._now(tx, zone)
            now = self.clock.now()
            columns = _columns(details, ItemDetails.__annotations__)
            if moment:
                columns = corrections.dated(columns, valid_from)

            # An item with a key is the operator's. It is not changed, so it counts only if it has all that is asked.
            among = [item for item in (*same_text, *changed_since) if not (item.key and _updates(item, columns, now))]
            known = _same_item(among, cleaned(text), valid_from, columns)
            if known:
                return edit(tx, known.id, valid_from, None, **_updates(known, columns, now))
            return add(tx, text, valid_from, now, self.item_limit, (), **_DEFAULTS | columns)

        return await self._write(scope, insert, AuditEvent.of(actor, "create", scope))

    async def edit(
        self,
        scope: Scope,
        item_id: int,
        text: str | None,
        changes: Mapping[str, Any],
        actor: str,
        zone: tzinfo | None,
        *,
        as_user: bool,
    ) -> ItemView:
        def change(tx: ScopeTransaction) -> Item:
            if as_user and listings.item(tx, item_id).locked:
                raise locked()
            moment = self._now(tx, zone)
            columns = _columns(changes, ItemChanges.__annotations__)
            return edit(tx, item_id, moment, text, **columns)

        return await self._write(scope, change, AuditEvent.of(actor, "change", scope))

    async def rename_list(self, scope: Scope, entry_ids: Sequence[int], name: str, actor: str) -> None:
        def change(tx: ScopeTransaction) -> None:
            for item in items.by_ids(tx, entry_ids):
                items.set_details(tx, replace(item, list=name))
            audit.record(tx.connection, AuditEvent.of(actor, "change", scope, "list"), self.clock.now())

        await ScopeStore.named(self.database, scope).write(change, durable=True)

    async def change_settings(self, scope: Scope, changes: Mapping[str, Any], actor: str) -> UserSettings:
        def change(connection: Connection) -> UserSettings:
            settings = user_settings.change(connection, scope.tenant, scope.user, **changes)
            audit.record(connection, AuditEvent.of(actor, "change", scope, "settings"), self.clock.now())
            return settings

        try:
            validated = _SETTINGS.validate_python(vars(UserSettings(**changes)))
            _ = validated.zone  # An unknown time zone raises ValueError.
        except ValueError:
            raise InvalidInput("The settings have a value of the wrong kind, or an unknown time zone.") from None
        check_retention(changes.get("retention_days", {}))
        return await self.database.write(change, durable=True)

    async def _write(self, scope: Scope, work: Callable[[ScopeTransaction], Item], event: AuditEvent) -> ItemView:
        def change(tx: ScopeTransaction) -> Item:
            item = work(tx)
            audit.record(tx.connection, replace(event, target=f"item {item.id}"), self.clock.now())
            return item

        item = await ScopeStore.named(self.database, scope).write(change, durable=True)
        self.worker.wake_all()
        return item_view(item)

    def _now(self, tx: ScopeTransaction, zone: tzinfo | None) -> datetime:
        return datetime.fromtimestamp(self.clock.now(), zone or user_settings.of(tx).zone)


def cleaned(text: str) -> str:
    """Returns the text as an item stores it, with each run of whitespace as one space."""
    return " ".join(storable(text).split())


def aware(moment: datetime) -> datetime:
    """Returns the moment with a time zone, which is UTC if it has none."""
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def add(
    tx: ScopeTransaction,
    text: str,
    moment: datetime,
    now: float,
    limit: int,
    among: Sequence[Item],
    **details: Any,
) -> Item:
    """Adds an item and its note, and returns the item. The same text at the same moment is added only once.

    `among` are the stored items that may have the text.
    """
    text = cleaned(text)
    if not text:
        raise InvalidInput("The text is empty.", reason="empty")

    known = _same_item(among, text, moment, details)
    if known:
        return known
    if items.room(tx, limit, 1) < 1:
        raise items.over_limit(limit)

    note = _note(tx, text, moment, now, is_fiction=details.get("fiction", False))
    item = Item(
        text=text,
        origin="manual",
        valid_from=note.created_at,
        utc_offset=note.utc_offset,
        evidence=(Evidence(note.id, text),),
        date_note=date_note(mentions_of(text, language_of(text), note.day)),
        **details,
    )
    item = corrections.scheduled(item)
    return replace(item, id=items.add(tx, item))


def _same_item(among: Sequence[Item], text: str, moment: datetime, details: Mapping[str, Any]) -> Item | None:
    """Returns the stored item that a new one with this text would repeat."""
    is_fiction = details.get("fiction", False)
    for known in among:
        is_same = known.text == text and known.status == "current" and known.fiction == is_fiction and not known.project
        # Two payments may well have the same words.
        happens = known.type == "event" or known.amount is not None
        is_same_entry = all(getattr(known, name) == details[name] for name in _OF_AN_ENTRY if details.get(name))
        if is_same and is_same_entry and (not happens or known.valid_from == moment.timestamp()):
            return known
    return None


def _updates(known: Item, given: Mapping[str, Any], now: float) -> dict[str, Any]:
    """Returns the columns that change when an item's text is added again. Adding unpins nothing."""
    wanted = {name: given[name] for name in ("type", "importance") if name in given}
    if given.get("pinned"):
        wanted["pinned"] = True
    if given.get("expires_at") or not known.holds_at(now):
        wanted["expires_at"] = given.get("expires_at")
    if known.is_provisional:
        wanted["confirmed"] = True
    return {name: value for name, value in wanted.items() if value != getattr(known, name)}


def edit(tx: ScopeTransaction, item_id: int, moment: datetime, text: str | None, **columns: Any) -> Item:
    """Changes an item, which keeps its id. If its text changes, the old text stays in its history, superseded."""
    old = listings.item(tx, item_id)
    fields = {name: columns.pop(name) for name in (*_OF_AN_ENTRY, "object") if name in columns}
    done = columns.pop("done", None)
    if done is False:
        _reopen(tx, old)

    text = old.text if text is None else cleaned(text)
    if text == old.text:
        text = corrections.text_after(old, fields)
    if text != old.text or corrections.overturns(old, fields):
        _reword(tx, listings.item(tx, item_id), text, moment)
    if fields:
        _set_fields(tx, old, fields)
    if done:
        _tick_off(tx, listings.item(tx, item_id), moment)

    details = {name: bool(columns.pop(name)) for name in ("private", "confirmed") if name in columns}
    # Whoever sets a provisional item's type, importance or expiry takes it for true.
    if old.origin == "verbatim" and columns.keys() - {"pinned"}:
        details.setdefault("confirmed", True)
    if details:
        items.set_details(tx, replace(listings.item(tx, item_id), **details))  # type: ignore[arg-type]
    if columns:
        tx.update(schema.items, [item_id], **columns)
    return listings.item(tx, item_id)


def _set_fields(tx: ScopeTransaction, old: Item, fields: Mapping[str, Any]) -> None:
    """Stores the fields of an entry. One that is sent back as it was does not undo what a new text has changed."""
    changed = {name: value for name, value in fields.items() if value != getattr(old, name)}
    if old.days and changed.get("date") == old.day.isoformat():
        del changed["date"]

    # The item's days are counted from what they were, even if rewording has just read the new day from its text.
    item = listings.item(tx, old.id)
    if "date" in changed:
        item = replace(item, date=old.date, until=old.until, date_note=old.date_note)
    new = corrections.with_fields(item, changed)
    if changed:
        items.set_details(tx, replace(new, confirmed=new.origin == "verbatim"))
        blocks.withdraw_showing(tx, (), {old.id})


def _tick_off(tx: ScopeTransaction, item: Item, moment: datetime) -> None:
    """Ends an item, which leaves its list and stays in the timeline."""
    if item.status == "current":
        # An end at the very moment of its start would mark it as another item's ending.
        until = max(moment.timestamp(), item.valid_from + 1)
        tx.update(schema.items, [item.id], status="superseded", valid_until=until, pinned=False)
        blocks.withdraw_showing(tx, (), {item.id})


def _reopen(tx: ScopeTransaction, item: Item) -> None:
    if item.status == "current":
        return
    if item.status != "superseded" or item.successor_id or item.is_ending:
        raise InvalidInput("Only an item that was ticked off by hand can be reopened.", reason="no_longer_current")
    tx.update(schema.items, [item.id], status="current", valid_until=None)


def _reword(tx: ScopeTransaction, old: Item, text: str, moment: datetime) -> None:
    if not text:
        raise InvalidInput("The text is empty.", reason="empty")
    if old.status != "current":
        raise InvalidInput("Only a current item's text can be edited.", reason="no_longer_current")

    now = moment.timestamp()
    note = _note(tx, text, moment, now, is_fiction=old.fiction, project=old.project)
    items.move_to_history(tx, [old], {old.id: Evidence(note.id, text)}, now)

    new = replace(old, text=text, origin="manual", object="", cues=(), claim=False, temporary=False)
    if old.list:
        new = replace(new, object=old.object)  # It is the word by which the entry is grouped.
    elif old.type != "event":
        new = replace(new, valid_from=now)
    new = corrections.with_its_amount(new, old)
    items.rewrite_all(tx, [_redated(new, old, note)])

    old_passages = passages.of_messages(tx, [source.message_id for source in old.evidence])
    blocks.withdraw_showing(tx, set(old_passages), {old.id})


def _redated(new: Item, old: Item, note: StoredMessage) -> Item:
    """Gives a reworded item the dates that its text newly names. A "tomorrow" that it already had keeps its day."""
    mentions = mentions_of(new.text, language_of(new.text), note.day)
    added = [mention for mention in mentions if mention.phrase.casefold() not in old.text.casefold()]
    if not added:
        if mentions or old.type == "event":
            return new
        return replace(new, date_note="")

    last = added[-1]
    if old.amount is not None and old.day <= note.day < last.first:
        return new  # A payment that was made does not move to a day that is to come, such as that of its delivery.
    if old.date:
        is_one_day = last.first == last.last
        until = old.until if old.until > last.first.isoformat() else ""
        new = replace(new, date=last.first.isoformat(), until=until if is_one_day else last.last.isoformat())
    dates = date_note(added)
    if not dates and old.type == "event":
        dates = date_note([Mention("when", last.first, last.last, relative=True)])
    if old.expires_at is None:
        return replace(new, date_note=dates)
    return replace(new, date_note=dates, expires_at=expiry(note, added, _DAYS_IF_PAST))


def _columns(given: Mapping[str, Any], allowed: Collection[str]) -> dict[str, Any]:
    """Validates the fields that a caller has set, and returns them as the values of columns."""
    unknown = given.keys() - allowed
    if unknown:
        raise InvalidInput(f"{min(unknown)} is not a field that can be set on an item.")
    if given.get("type", "attribute") not in get_args(ItemType):
        raise InvalidInput(f"An item's type is one of {', '.join(get_args(ItemType))}.")
    if not 0 <= given.get("importance", 0) <= 1:
        raise InvalidInput("An item's importance is a number from 0 to 1.")

    columns = {**given, **entry_fields(given)}
    for name, value in columns.items():
        if isinstance(value, datetime):
            columns[name] = aware(value).timestamp()
    return columns


def _note(
    tx: ScopeTransaction, text: str, moment: datetime, now: float, *, is_fiction: bool, project: str = ""
) -> StoredMessage:
    """Stores and indexes the text as a note, in a conversation of its own, and returns the note."""
    note = StoredMessage(
        role="note",
        content=text,
        created_at=moment.timestamp(),
        utc_offset=utc_offset(moment),
        fiction=is_fiction,
        project=project,
    )
    (note_id,) = messages.add_apart(tx, [note])
    note = replace(note, id=note_id)
    index_now(tx, list(split(note, None)), now)
    return note
