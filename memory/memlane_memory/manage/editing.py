"""Adding and correcting items by hand. The text is also stored as a note, so that every item has a source."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from memlane_memory.errors import InvalidInput
from memlane_memory.learn.indexing import index_now, split
from memlane_memory.learn.intake import storable, utc_offset
from memlane_memory.manage import browsing
from memlane_memory.store import blocks, items, messages, schema
from memlane_memory.store.items import Evidence, Item
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.dates import date_note, mentions_of
from memlane_memory.text.language import language_of


def cleaned(text: str) -> str:
    return " ".join(storable(text).split())


def add(
    tx: ScopeTransaction,
    text: str,
    moment: datetime,
    now: float,
    limit: int,
    among: Sequence[Item],
    **details: Any,
) -> Item:
    """The same text at the same moment is added once. `among` are the items that may have the text."""
    if not (text := cleaned(text)):
        raise InvalidInput("The text is empty.")
    for known in among:
        if (known.text, known.status) == (text, "current") and (
            known.type != "event" or known.valid_from == moment.timestamp()
        ):
            return known
    if items.room(tx, limit, 1) < 1:
        raise items.over_limit(limit)
    note = _note(tx, text, moment, now)
    item = Item(
        text=text,
        origin="manual",
        valid_from=note.created_at,
        utc_offset=note.utc_offset,
        evidence=(Evidence(note.id, text),),
        date_note=date_note(mentions_of(text, language_of(text), note.day)),
        **details,
    )
    return replace(item, id=items.add(tx, item))


def edit(tx: ScopeTransaction, item_id: int, moment: datetime, text: str | None, **columns: Any) -> Item:
    """An item keeps its id. If its text changes, the old one stays in its history, superseded."""
    old = browsing.item(tx, item_id)
    if text is not None and (text := cleaned(text)) != old.text:
        if not text or old.status != "current":
            raise InvalidInput("The text is empty." if not text else "Only a current item's text can be edited.")
        now, rows = moment.timestamp(), schema.items.c
        earlier = tx.ids_where(rows.successor_id, [old.id])
        closed = replace(old, status="superseded", valid_until=now, successor_id=old.id, pinned=False, temporary=False)
        tx.update(schema.items, earlier, successor_id=items.add(tx, closed))
        tx.remove(schema.evidence, tx.ids_where(schema.evidence.c.item_id, [old.id]))
        note = _note(tx, text, moment, now)
        items.add_evidence(tx, old.id, [Evidence(note.id, text)])
        dated = date_note(mentions_of(text, language_of(text), note.day))
        since = old.valid_from if old.type == "event" else now
        items.rewrite(
            tx,
            replace(old, text=text, origin="manual", object="", date_note=dated, valid_from=since, temporary=False),
        )
        blocks.withdraw_showing(
            tx, set(tx.ids_where(schema.passages.c.message_id, [e.message_id for e in old.evidence])), {old.id}
        )
    if columns:
        tx.update(schema.items, [item_id], **columns)
    return browsing.item(tx, item_id)


def _note(tx: ScopeTransaction, text: str, moment: datetime, now: float) -> StoredMessage:
    note = StoredMessage(role="note", content=text, created_at=moment.timestamp(), utc_offset=utc_offset(moment))
    note = replace(note, id=messages.add(tx, [note], messages.conversation_named(tx, None))[0])
    index_now(tx, list(split(note, None)), now)
    return note
