"""Follows a history that changes what is stored: another branch, an edited message, or another reply.

Retired messages stay in the store and in exports, but nothing is recalled from them.
"""

from collections.abc import Sequence
from dataclasses import replace

from memlane_memory.conversation.placement import Place
from memlane_memory.conversation.transcript import EarlierTurn
from memlane_memory.erasure import removal
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Assignment
from memlane_memory.store import messages, schema, tombstones, turns
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction, batched
from memlane_memory.store.turns import TurnRow
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.patterns import Pattern
from memlane_memory.text.reasoning import without_reasoning
from memlane_memory.text.secrets import storable
from memlane_memory.values.chats import Scope, words_hash

_TURNS_AT_ONCE = 200
_MESSAGES_PER_JOB = 6


def switch_branch(tx: ScopeTransaction, place: Place, now: float, to: Assignment | None) -> bool:
    """Retires the abandoned turns and brings back the resumed ones. Returns False if there are more to switch.

    A branch's facts are retired with it, so one that is resumed is distilled again, unless `to` is None.
    """
    abandoned = sorted(place.abandoned)[-_TURNS_AT_ONCE:]
    resumed = sorted(place.resumed)[: _TURNS_AT_ONCE - len(abandoned)]
    tx.update(schema.turns, abandoned, retired=True)
    tx.update(schema.turns, resumed, retired=False)
    removal.retire(tx, messages.ids_of_turns(tx, abandoned), now)

    for batch in batched(messages.ids_of_turns(tx, resumed), _MESSAGES_PER_JOB):
        tx.update(schema.messages, batch, retired_at=None)
        jobs.add(tx, "index", now, batch)
        if to:
            user_message_ids = [message.id for message in messages.by_ids(tx, batch) if message.role == "user"]
            tx.update(schema.messages, user_message_ids, extractor=to.extractor)
            jobs.add(tx, "distil", now, user_message_ids, to)
    return len(abandoned) + len(resumed) == len(place.abandoned) + len(place.resumed)


def edit_message(
    tx: ScopeTransaction, scope: Scope, turn_id: int, text: str, kept: Sequence[Pattern], now: float
) -> list[int]:
    """Stores a turn's new words, and returns their id. The reply stays, unless it repeats what the edit took out."""
    subjects = [tombstones.of_turn(scope, key) for key in turns.keys_of(tx, [turn_id])]
    if tombstones.find(tx.connection, subjects):
        # The new words may still hold what was erased from the old.
        return []

    stored = messages.of_turn(tx, turn_id)
    old = next(message for message in stored if message.role == "user")
    new = replace(old, content=storable(text, kept), fingerprint="", quoted=None)
    removed_stems = stem_prefixes(old.content) - stem_prefixes(new.content)
    others = [message for message in (*stored, *messages.actions_of(tx, turn_id)) if message is not old]
    echoing = [message for message in others if removed_stems & stem_prefixes(message.words)]

    _detach(tx, [old, *echoing], now)
    tx.update(schema.turns, [turn_id], said=words_hash(text))
    return _add(tx, turn_id, new, now)


def choose_reply(
    tx: ScopeTransaction, turn: TurnRow, chosen: EarlierTurn, kept: Sequence[Pattern], now: float
) -> list[int]:
    """Makes an older reply current again, and returns its id. It is not stored if it might repeat something erased."""
    stored = turn.reply_among(messages.of_turn(tx, turn.id))
    if not stored:
        return []

    # Another chat that began alike may have gone on from its own reply.
    if not turns.is_followed(tx, turn):
        _detach(tx, stored, now)
    tx.update(schema.turns, [turn.id], exchange=chosen.exchange, replies=turn.with_reply(chosen.reply_hash))

    erased = tombstones.find(tx.connection, [tombstones.of_any_part(tx.id)])
    if any(erasure.at >= turn.seen_at for erasure in erased.values()):
        return []
    content = storable(without_reasoning(chosen.reply), kept)
    return _add(tx, turn.id, replace(stored[-1], content=content, fingerprint=""), now)


def _detach(tx: ScopeTransaction, old: list[StoredMessage], now: float) -> None:
    """Retires the messages and takes them out of their turn, so that they do not come back with its branch."""
    ids = [message.id for message in old]
    removal.retire(tx, ids, now)
    tx.update(schema.messages, ids, turn_id=None)


def _add(tx: ScopeTransaction, turn_id: int, message: StoredMessage, now: float) -> list[int]:
    ids = messages.add(tx, [message], message.conversation_id, turn_id)
    jobs.add(tx, "index", now, ids)
    return ids
