"""A user's memory as plain records, one for each line of an export."""

from collections.abc import AsyncIterator
from datetime import datetime, timedelta, timezone
from functools import partial
from typing import Any, TypeAlias

from sqlalchemy import Connection

from memlane_memory.store import items, messages, scopes
from memlane_memory.store.database import Database
from memlane_memory.store.items import Item
from memlane_memory.store.messages import Said

Record: TypeAlias = dict[str, Any]
_PAGE = 500


async def records(database: Database, spaces: dict[str, int]) -> AsyncIterator[Record]:
    for space, scope_id in spaces.items():
        after = 0
        while page := await database.read(partial(_messages, scope_id=scope_id, after=after)):
            after = page[-1]["id"]
            for record in page:
                yield record | {"space": space}
        for record in await database.read(partial(_items, scope_id=scope_id)):
            yield record | {"space": space}


def item_record(item: Item) -> Record:
    plain = ("id", "text", "type", "origin", "status", "subject", "predicate", "object", "sentiment", "date_note")
    return {
        "record": "item",
        **{name: getattr(item, name) for name in plain},
        "importance": round(item.importance, 2),
        **{name: _time(getattr(item, name), item.utc_offset) for name in ("valid_from", "valid_until", "expires_at")},
        "successor": item.successor_id,
        "evidence": [{"message": source.message_id, "quote": source.quote} for source in item.evidence],
    }


def _message_record(message: Said, conversation: str | None) -> Record:
    return {
        "record": "message",
        "id": message.id,
        "conversation": conversation or f"unnamed-{message.conversation_id}",
        "role": message.role,
        "content": message.content,
        "name": message.name or None,
        "created_at": _time(message.created_at, message.utc_offset),
        "retired_at": _time(message.retired_at, message.utc_offset),
    }


def _messages(connection: Connection, scope_id: int, after: int) -> list[Record]:
    if not (shelf := scopes.by_id(connection, scope_id)):
        return []
    page = messages.page(shelf, after, _PAGE)
    names = messages.conversation_names(shelf, {message.conversation_id for message in page})
    return [_message_record(message, names[message.conversation_id]) for message in page]


def _items(connection: Connection, scope_id: int) -> list[Record]:
    shelf = scopes.by_id(connection, scope_id)
    return [item_record(item) for item, _ in items.changed(shelf, 0)] if shelf else []


def _time(moment: float | None, utc_offset: int) -> str | None:
    return (
        None if moment is None else datetime.fromtimestamp(moment, timezone(timedelta(minutes=utc_offset))).isoformat()
    )
