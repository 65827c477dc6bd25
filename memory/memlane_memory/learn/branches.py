"""Moves a conversation to another of its branches."""

from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Assignment
from memlane_memory.store import items, messages, passages, schema, summaries
from memlane_memory.store.lineage import Place
from memlane_memory.store.scopes import ScopeTransaction, batched

_TURNS_AT_ONCE = 200
_MESSAGES_A_JOB = 6


def switch(tx: ScopeTransaction, place: Place, now: float, to: Assignment | None) -> bool:
    """Retired messages stay in the store and in exports, but nothing is recalled from them.

    A branch's facts are retired with it, so one that is resumed is distilled again, unless `to` is None.
    False if there is more to switch, in another transaction.
    """
    abandoned = sorted(place.abandoned)[-_TURNS_AT_ONCE:]
    resumed = sorted(place.resumed)[: _TURNS_AT_ONCE - len(abandoned)]
    tx.update(schema.turns, abandoned, retired=True)
    tx.update(schema.turns, resumed, retired=False)
    if retired := messages.ids_of_turns(tx, abandoned):
        retire(tx, retired, tx.ids_where(schema.turns.c.id, abandoned, "conversation_id"), now)
    for some in batched(messages.ids_of_turns(tx, resumed), _MESSAGES_A_JOB):
        tx.update(schema.messages, some, retired_at=None)
        jobs.add(tx, "index", now, some)
        if to:
            said = [message.id for message in messages.by_ids(tx, some) if message.role == "user"]
            tx.update(schema.messages, said, extractor=to.extractor)
            jobs.add(tx, "distil", now, said, to)
    return len(abandoned) + len(resumed) == len(place.abandoned) + len(place.resumed)


def retire(tx: ScopeTransaction, message_ids: list[int], conversation_ids: list[int], now: float) -> None:
    tx.update(schema.messages, message_ids, retired_at=now)
    tx.remove(schema.passages, passages.of_messages(tx, message_ids))
    items.retire(tx, items.resting_on(tx, message_ids))
    summaries.remove(tx, conversation_ids)
