"""Live turns: which were already seen, what each follows, and what was injected into it."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from memlane_memory.priority import with_pauses
from memlane_memory.store.schema import injections, messages, turns
from memlane_memory.store.scopes import ScopeTransaction, batched


@dataclass(frozen=True)
class TurnRow:
    id: int
    conversation_id: int
    seen_at: float
    parent_id: int | None
    retired: bool


_ROWS = select(*turns.c["id", "conversation_id", "seen_at", "parent_id", "retired"])
_OF_CONVERSATION = _ROWS.where(turns.c.conversation_id == bindparam("conversation")).order_by(turns.c.id)
_NEWEST_IN = _OF_CONVERSATION.order_by(None).order_by(turns.c.id.desc()).limit(1)
_NEWEST = _ROWS.where(turns.c.scope_id == bindparam("scope")).order_by(turns.c.id.desc()).limit(1)
_BY_KEY = _NEWEST.where(turns.c.key == bindparam("digest"))
_BY_EXCHANGE = _NEWEST.where(turns.c.exchange == bindparam("digest"))
_INJECTED = select(injections).where(injections.c.turn_id == bindparam("turn")).order_by(injections.c.id)


def with_key(tx: ScopeTransaction, key: str) -> TurnRow | None:
    row = tx.connection.execute(_BY_KEY, {"scope": tx.id, "digest": key}).first()
    return TurnRow(*row) if row else None


def with_exchange(tx: ScopeTransaction, exchange: str) -> TurnRow | None:
    row = tx.connection.execute(_BY_EXCHANGE, {"scope": tx.id, "digest": exchange}).first()
    return TurnRow(*row) if row else None


def of_conversation(tx: ScopeTransaction, conversation_id: int) -> dict[int, TurnRow]:
    return {row.id: TurnRow(*row) for row in tx.connection.execute(_OF_CONVERSATION, {"conversation": conversation_id})}


def injected(tx: ScopeTransaction, turn_id: int) -> tuple[list[int], list[int]]:
    """The passages and the items that the model saw when it answered this turn."""
    rows = tx.connection.execute(_INJECTED, {"turn": turn_id}).all()
    return [each for row in rows for each in row.passage_ids], [each for row in rows for each in row.item_ids]


def injected_after(tx: ScopeTransaction, message_id: int) -> dict[int, tuple[set[int], set[int]]]:
    """The same by turn, for the turns that have a message after this one."""
    later = select(messages.c.turn_id).where(messages.c.scope_id == tx.id, messages.c.id > message_id)
    found: dict[int, tuple[set[int], set[int]]] = {}
    for row in with_pauses(tx.connection.execute(select(injections).where(injections.c.turn_id.in_(later)))):
        passage_ids, item_ids = found.setdefault(row.turn_id, (set(), set()))
        passage_ids.update(row.passage_ids)
        item_ids.update(row.item_ids)
    return found


def keys_of(tx: ScopeTransaction, ids: Sequence[int]) -> list[str]:
    own = select(turns.c.key).where(turns.c.scope_id + 0 == tx.id)
    return [key for some in batched(ids) for key in tx.connection.scalars(own.where(turns.c.id.in_(some)))]


def newest_in(tx: ScopeTransaction, conversation_id: int) -> TurnRow | None:
    row = tx.connection.execute(_NEWEST_IN, {"conversation": conversation_id}).first()
    return TurnRow(*row) if row else None


def openings(tx: ScopeTransaction, conversation_id: int, most: int) -> list[int]:
    query = _OF_CONVERSATION.where(turns.c.parent_id.is_(None)).limit(most)
    return list(tx.connection.scalars(query, {"conversation": conversation_id}))


def any_since(tx: ScopeTransaction, moment: float) -> bool:
    row = tx.connection.execute(_NEWEST, {"scope": tx.id}).first()
    return bool(row and row.seen_at > moment)
