"""Live turns: which were already seen, what each follows, and what was injected into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, bindparam, select

from memlane_memory.priority import with_pauses
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.schema import injections, messages, turns
from memlane_memory.store.scopes import ScopeTransaction, batched

RESEND_WINDOW = 600
"""Seconds after which the same request is a new turn, if it opens a conversation or has no conversation id."""

_MOST_REPLIES = 50
"""How many of a turn's earlier replies keep their hashes."""

_ROWS = select(*turns.c["id", "conversation_id", "seen_at", "parent_id", "retired", "said", "replies"])
_OF_CONVERSATION = _ROWS.where(turns.c.conversation_id == bindparam("conversation")).order_by(turns.c.id)
_NEWEST_IN = _OF_CONVERSATION.order_by(None).order_by(turns.c.id.desc()).limit(1)
_NEWEST = _ROWS.where(turns.c.scope_id == bindparam("scope")).order_by(turns.c.id.desc()).limit(1)
_BY_KEY = _NEWEST.where(turns.c.key == bindparam("digest"))
_BY_EXCHANGE = _NEWEST.where(turns.c.exchange == bindparam("digest"))
_INJECTED = select(injections).where(injections.c.turn_id == bindparam("turn")).order_by(injections.c.id)


@dataclass(frozen=True)
class TurnRow:
    id: int
    conversation_id: int
    seen_at: float
    parent_id: int | None
    retired: bool
    said: str | None
    """A hash of the user's message. None in a turn that was stored without one."""
    replies: Sequence[str] | None
    """A hash of each reply that it has had, with the current one last."""

    def reply_among(self, stored: Sequence[StoredMessage]) -> list[StoredMessage]:
        """Returns the turn's reply among its messages, as a list of one or none.

        A turn may begin with the assistant's question that it answers, and an edited message comes after its reply.
        """
        candidates = [message for message in stored if message.role != "tool"]
        if not self.replies:
            candidates = candidates[-1:]
        from_assistant = [message for message in candidates if message.role == "assistant"]
        return from_assistant[-1:]

    def with_reply(self, digest: str | None) -> list[str]:
        """Returns the hashes of the turn's replies, with this one as the current reply."""
        others = [reply for reply in self.replies or () if reply != digest]
        if not digest:
            return others
        return [*others[-_MOST_REPLIES:], digest]


def add(
    tx: ScopeTransaction,
    *,
    conversation_id: int,
    parent_id: int | None,
    key: str,
    said: str,
    exchange: str,
    replies: Sequence[str | None],
    seen_at: float,
) -> int:
    return tx.insert(
        turns,
        conversation_id=conversation_id,
        parent_id=parent_id,
        retired=False,
        seen_at=seen_at,
        key=key,
        said=said,
        exchange=exchange,
        replies=[reply for reply in replies if reply],
    )


def with_key(tx: ScopeTransaction, key: str) -> TurnRow | None:
    row = tx.connection.execute(_BY_KEY, {"scope": tx.id, "digest": key}).first()
    return TurnRow(*row) if row else None


def with_exchange(tx: ScopeTransaction, exchange: str) -> TurnRow | None:
    row = tx.connection.execute(_BY_EXCHANGE, {"scope": tx.id, "digest": exchange}).first()
    return TurnRow(*row) if row else None


def with_key_and_exchange(tx: ScopeTransaction, key: str, exchange: str) -> TurnRow | None:
    row = tx.connection.execute(_BY_KEY.where(turns.c.exchange == exchange), {"scope": tx.id, "digest": key}).first()
    return TurnRow(*row) if row else None


def by_id(tx: ScopeTransaction, turn_id: int | None) -> TurnRow | None:
    row = tx.connection.execute(_NEWEST.where(turns.c.id == turn_id), {"scope": tx.id}).first()
    return TurnRow(*row) if row else None


def having(tx: ScopeTransaction, column: Literal["key", "exchange"], digests: Sequence[str]) -> dict[str, TurnRow]:
    """Returns, for each digest, the newest turn that has it in the column."""
    query = _ROWS.add_columns(turns.c[column]).where(turns.c.scope_id == tx.id).order_by(turns.c.id)
    newest = {}
    for batch in batched(digests):
        for *values, digest in tx.connection.execute(query.where(turns.c[column].in_(batch))):
            newest[digest] = TurnRow(*values)
    return newest


def of_conversation(tx: ScopeTransaction, conversation_id: int) -> dict[int, TurnRow]:
    return {row.id: TurnRow(*row) for row in tx.connection.execute(_OF_CONVERSATION, {"conversation": conversation_id})}


def recent(tx: ScopeTransaction, conversation_id: int | None, most: int) -> dict[int, TurnRow]:
    """Returns the latest turns of a conversation, or else of the scope, by id and newest first."""
    query = (_NEWEST_IN if conversation_id else _NEWEST).limit(most)
    rows = tx.connection.execute(query, {"conversation": conversation_id, "scope": tx.id})
    return {row.id: TurnRow(*row) for row in rows}


def following(tx: ScopeTransaction, turn: TurnRow, said: str) -> TurnRow | None:
    """Returns the newest turn that follows this one and whose message has the hash `said`."""
    query = _NEWEST_IN.where(turns.c.id > turn.id, turns.c.parent_id == turn.id, turns.c.said == said)
    row = tx.connection.execute(query, {"conversation": turn.conversation_id}).first()
    return TurnRow(*row) if row else None


def is_followed(tx: ScopeTransaction, turn: TurnRow) -> bool:
    query = _NEWEST_IN.where(turns.c.id > turn.id, turns.c.parent_id == turn.id, ~turns.c.retired)
    return tx.connection.execute(query, {"conversation": turn.conversation_id}).first() is not None


def injected(tx: ScopeTransaction, turn_id: int) -> tuple[list[int], list[int]]:
    """Returns the ids of the passages and of the items that the model saw when it answered this turn."""
    rows = tx.connection.execute(_INJECTED, {"turn": turn_id}).all()
    passage_ids = [passage_id for row in rows for passage_id in row.passage_ids]
    item_ids = [item_id for row in rows for item_id in row.item_ids]
    return passage_ids, item_ids


def injected_after(tx: ScopeTransaction, message_id: int) -> dict[int, tuple[set[int], set[int]]]:
    """Returns the ids of the injected passages and items, by turn, for the turns with a message after this one."""
    later_turns = select(messages.c.turn_id).where(messages.c.scope_id == tx.id, messages.c.id > message_id)
    query = select(injections).where(injections.c.turn_id.in_(later_turns))

    by_turn: dict[int, tuple[set[int], set[int]]] = {}
    for row in with_pauses(tx.connection.execute(query)):
        passage_ids, item_ids = by_turn.setdefault(row.turn_id, (set(), set()))
        passage_ids.update(row.passage_ids)
        item_ids.update(row.item_ids)
    return by_turn


def keys_of(tx: ScopeTransaction, ids: Sequence[int]) -> list[str]:
    in_scope = select(turns.c.key).where(turns.c.scope_id + 0 == tx.id)
    return [key for batch in batched(ids) for key in tx.connection.scalars(in_scope.where(turns.c.id.in_(batch)))]


def newest_in(tx: ScopeTransaction, conversation_id: int) -> TurnRow | None:
    row = tx.connection.execute(_NEWEST_IN, {"conversation": conversation_id}).first()
    return TurnRow(*row) if row else None


def openings(tx: ScopeTransaction, conversation_id: int, most: int) -> list[int]:
    """Returns the ids of the conversation's turns that have no parent, oldest first."""
    query = _OF_CONVERSATION.where(turns.c.parent_id.is_(None)).limit(most)
    return list(tx.connection.scalars(query, {"conversation": conversation_id}))


def any_since(tx: ScopeTransaction, moment: float) -> bool:
    row = tx.connection.execute(_NEWEST, {"scope": tx.id}).first()
    return bool(row and row.seen_at > moment)


def awaiting(connection: Connection, response_id: str) -> list[tuple[int, int, str]]:
    """Returns the scope id, id and key of each turn that waits for this response to bring its reply."""
    query = select(*turns.c["scope_id", "id", "key"]).where(turns.c.awaits == response_id)
    return [(row.scope_id, row.id, row.key) for row in connection.execute(query)]
