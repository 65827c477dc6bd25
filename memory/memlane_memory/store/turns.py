"""Live turns: which were already seen, what each follows, and what was injected into it."""

from dataclasses import dataclass

from sqlalchemy import bindparam, select

from memlane_memory.store.schema import injections, turns
from memlane_memory.store.scopes import Shelf


@dataclass(frozen=True)
class Seen:
    id: int
    conversation_id: int
    seen_at: float
    parent_id: int | None
    retired: bool


_SEEN = select(*turns.c["id", "conversation_id", "seen_at", "parent_id", "retired"])
_OF_CONVERSATION = _SEEN.where(turns.c.conversation_id == bindparam("conversation")).order_by(turns.c.id)
_NEWEST = _SEEN.where(turns.c.scope_id == bindparam("scope")).order_by(turns.c.id.desc()).limit(1)
_BY_KEY = _NEWEST.where(turns.c.key == bindparam("digest"))
_BY_EXCHANGE = _NEWEST.where(turns.c.exchange == bindparam("digest"))
_INJECTED = select(injections).where(injections.c.turn_id == bindparam("turn")).order_by(injections.c.id)


def with_key(shelf: Shelf, key: str) -> Seen | None:
    row = shelf.connection.execute(_BY_KEY, {"scope": shelf.id, "digest": key}).first()
    return Seen(*row) if row else None


def with_exchange(shelf: Shelf, exchange: str) -> Seen | None:
    row = shelf.connection.execute(_BY_EXCHANGE, {"scope": shelf.id, "digest": exchange}).first()
    return Seen(*row) if row else None


def of_conversation(shelf: Shelf, conversation_id: int) -> dict[int, Seen]:
    return {row.id: Seen(*row) for row in shelf.connection.execute(_OF_CONVERSATION, {"conversation": conversation_id})}


def injected(shelf: Shelf, turn_id: int) -> tuple[list[int], list[int]]:
    """The passages and the items that the model saw when it answered this turn."""
    rows = shelf.connection.execute(_INJECTED, {"turn": turn_id}).all()
    return [each for row in rows for each in row.passage_ids], [each for row in rows for each in row.item_ids]
