"""Follows a history that changes a stored turn: its message was edited, or an earlier reply was chosen again."""

from collections.abc import Sequence
from dataclasses import replace

from memlane_memory.learn import branches
from memlane_memory.model import Scope
from memlane_memory.queue import jobs
from memlane_memory.store import erasures, messages, schema, turns
from memlane_memory.store.history import reply_digest, said_digest
from memlane_memory.store.lineage import exchange_digest
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.turns import TurnRow
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.reasoning import without_reasoning
from memlane_memory.text.storing import storable


def edit(tx: ScopeTransaction, scope: Scope, turn_id: int, text: str, kept: Sequence[Pattern], now: float) -> list[int]:
    """Returns the new message, if there is one. The reply stays, unless it repeats words that the edit took out."""
    if erasures.find(tx.connection, [erasures.of_turn(scope, key) for key in turns.keys_of(tx, [turn_id])]):
        return []  # The new words may still hold what was erased from the old.
    stored = messages.of_turn(tx, turn_id)
    old = next(each for each in stored if each.role == "user")
    new = replace(old, content=storable(text, kept), fingerprint="", quoted=None)
    gone = stem_prefixes(old.content) - stem_prefixes(new.content)
    echoing = [each for each in stored if each is not old and gone & stem_prefixes(each.content)]
    _set_aside(tx, old.conversation_id, [old, *echoing], now)
    tx.update(schema.turns, [turn_id], said=said_digest(text))
    return _add(tx, turn_id, new, now)


def choose(
    tx: ScopeTransaction, turn: TurnRow, said: str, reply: str, kept: Sequence[Pattern], now: float
) -> list[int]:
    """Returns the reply, unless it might repeat something that has been erased since it was written."""
    if not (stored := turn.reply_among(messages.of_turn(tx, turn.id))):
        return []
    # Two unnamed chats that began alike share this turn, and the other may have gone on from its own reply.
    if not turns.is_followed(tx, turn):
        _set_aside(tx, turn.conversation_id, stored, now)
    tx.update(
        schema.turns, [turn.id], exchange=exchange_digest(said, reply), replies=turn.with_reply(reply_digest(reply))
    )
    erased = erasures.find(tx.connection, [erasures.of_any_part(tx.id)])
    if any(each.at >= turn.seen_at for each in erased.values()):
        return []
    return _add(tx, turn.id, replace(stored[-1], content=storable(without_reasoning(reply), kept), fingerprint=""), now)


def _set_aside(tx: ScopeTransaction, conversation_id: int, old: list[StoredMessage], now: float) -> None:
    """They leave their turn, so that they do not come back with its branch."""
    ids = [each.id for each in old]
    branches.retire(tx, ids, [conversation_id], now)
    tx.update(schema.messages, ids, turn_id=None)


def _add(tx: ScopeTransaction, turn_id: int, message: StoredMessage, now: float) -> list[int]:
    ids = messages.add(tx, [message], message.conversation_id, turn_id)
    jobs.add(tx, "index", now, ids)
    return ids
