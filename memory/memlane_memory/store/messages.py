"""Conversations and their messages, as they were said."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy import Row, bindparam, insert, select

from memlane_memory.model import Role
from memlane_memory.store.schema import conversations, messages
from memlane_memory.store.scopes import Shelf
from memlane_memory.text.dates import local_day


@dataclass(frozen=True, kw_only=True)
class Said:
    role: Role
    content: str
    name: str = ""
    created_at: float
    utc_offset: int
    fingerprint: str = ""
    id: int = 0
    conversation_id: int = 0
    turn_id: int | None = None
    retired_at: float | None = None

    @property
    def day(self) -> date:
        return local_day(self.created_at, self.utc_offset)


_IN_SCOPE = select(messages).where(messages.c.scope_id == bindparam("scope"))
_BY_IDS = _IN_SCOPE.where(messages.c.id.in_(bindparam("ids", expanding=True))).order_by(messages.c.id)
_BEFORE = (
    select(messages)
    .where(messages.c.conversation_id == bindparam("conversation"), messages.c.id < bindparam("id"))
    .where(messages.c.retired_at.is_(None))
    .order_by(messages.c.id.desc())
    .limit(1)
)
_CONVERSATION = select(conversations.c.id).where(
    conversations.c.scope_id == bindparam("scope"), conversations.c.name == bindparam("name")
)
_ADD = insert(messages).returning(messages.c.id)


def conversation_id(shelf: Shelf, name: str) -> int | None:
    found: int | None = shelf.connection.scalar(_CONVERSATION, {"scope": shelf.id, "name": name})
    return found


def conversation_named(shelf: Shelf, name: str | None) -> int:
    """Finds or starts it. Without a name it is always new."""
    return (name and conversation_id(shelf, name)) or shelf.insert(conversations, name=name)


def conversation_names(shelf: Shelf, ids: Collection[int]) -> dict[int, str | None]:
    query = select(conversations).where(conversations.c.scope_id == shelf.id, conversations.c.id.in_(ids))
    return {row.id: row.name for row in shelf.connection.execute(query)}


def add(shelf: Shelf, said: Sequence[Said], conversation_id: int, turn_id: int | None = None) -> list[int]:
    rows = [
        {
            "scope_id": shelf.id,
            "conversation_id": conversation_id,
            "turn_id": turn_id,
            "role": message.role,
            "name": shelf.codec.seal_text(message.name) if message.name else None,
            "content": shelf.codec.seal_text(message.content),
            "created_at": message.created_at,
            "utc_offset": message.utc_offset,
            "fingerprint": message.fingerprint,
        }
        for message in said
    ]
    return sorted(shelf.connection.scalars(_ADD, rows)) if rows else []


def by_ids(shelf: Shelf, ids: Sequence[int]) -> list[Said]:
    """Those that still stand: not erased, and not on an abandoned branch."""
    rows = shelf.connection.execute(_BY_IDS, {"scope": shelf.id, "ids": ids})
    return [_read(shelf, row) for row in rows if row.retired_at is None]


def before(shelf: Shelf, message: Said) -> Said | None:
    row = shelf.connection.execute(_BEFORE, {"conversation": message.conversation_id, "id": message.id}).first()
    return _read(shelf, row) if row else None


def of_turn(shelf: Shelf, turn_id: int) -> list[Said]:
    query = select(messages).where(messages.c.turn_id == turn_id).order_by(messages.c.id)
    return [_read(shelf, row) for row in shelf.connection.execute(query)]


def ids_of_turns(shelf: Shelf, turn_ids: Sequence[int]) -> list[int]:
    return shelf.ids_where(messages.c.turn_id, turn_ids)


def page(shelf: Shelf, after: int, size: int) -> list[Said]:
    query = _IN_SCOPE.where(messages.c.id > after).order_by(messages.c.id).limit(size)
    return [_read(shelf, row) for row in shelf.connection.execute(query, {"scope": shelf.id})]


def known_fingerprints(shelf: Shelf, among: Sequence[str]) -> set[str]:
    query = select(messages.c.fingerprint).where(messages.c.scope_id == shelf.id, messages.c.fingerprint.in_(among))
    return set(shelf.connection.scalars(query))


def _read(shelf: Shelf, row: Row[*tuple[Any, ...]]) -> Said:
    values = row._asdict()
    del values["scope_id"]
    values.update(content=shelf.codec.open_text(row.content), name=shelf.codec.open_text(row.name))
    return Said(**values)
