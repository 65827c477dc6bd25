"""Live turns: which were already seen, what each follows, and what was injected into it."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from memlane_memory.courtesy import courteously
from memlane_memory.store.schema import injections, messages, turns
from memlane_memory.store.scopes import Shelf, batched


@dataclass(frozen=True)
class Seen:
    id: int
    conversation_id: int
    seen_at: float
    parent_id: int | None
    retired: bool


_SEEN = select(*turns.c["id", "conversation_id", "seen_at", "parent_id", "retired"])
_OF_CONVERSATION = _SEEN.where(turns.c.conversation_id == bindparam("conversation")).order_by(turns.c.id)
_NEWEST_IN = _OF_CONVERSATION.order_by(None).order_by(turns.c.id.desc()).limit(1)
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


def injected_after(shelf: Shelf, message_id: int) -> dict[int, tuple[set[int], set[int]]]:
    """The same by turn, for the turns that have a message after this one."""
    later = select(messages.c.turn_id).where(messages.c.scope_id == shelf.id, messages.c.id > message_id)
    found: dict[int, tuple[set[int], set[int]]] = {}
    for row in courteously(shelf.connection.execute(select(injections).where(injections.c.turn_id.in_(later)))):
        passage_ids, item_ids = found.setdefault(row.turn_id, (set(), set()))
        passage_ids.update(row.passage_ids)
        item_ids.update(row.item_ids)
    return found


def keys_of(shelf: Shelf, ids: Sequence[int]) -> list[str]:
    own = select(turns.c.key).where(turns.c.scope_id + 0 == shelf.id)
    return [key for some in batched(ids) for key in shelf.connection.scalars(own.where(turns.c.id.in_(some)))]


def newest_in(shelf: Shelf, conversation_id: int) -> Seen | None:
    row = shelf.connection.execute(_NEWEST_IN, {"conversation": conversation_id}).first()
    return Seen(*row) if row else None


def openings(shelf: Shelf, conversation_id: int, most: int) -> list[int]:
    query = _OF_CONVERSATION.where(turns.c.parent_id.is_(None)).limit(most)
    return list(shelf.connection.scalars(query, {"conversation": conversation_id}))


def any_since(shelf: Shelf, moment: float) -> bool:
    row = shelf.connection.execute(_NEWEST, {"scope": shelf.id}).first()
    return bool(row and row.seen_at > moment)
