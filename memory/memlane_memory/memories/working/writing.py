"""Files turns under the topic that the extractor has named. Unnamed topics need no writing: see `index/layout.py`."""

from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy import select

from memlane_memory.priority import with_pauses
from memlane_memory.store import messages, passages, schema
from memlane_memory.store.messages import StoredMessage
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import stem_prefixes

_READ = 4000


def on_topic(topic: str, said: Iterable[StoredMessage]) -> list[StoredMessage]:
    words = stem_prefixes(topic)
    return [message for message in with_pauses(said) if words and words & stem_prefixes(message.content[:_READ])]


def file_turns(tx: ScopeTransaction, topic: str, said: Sequence[StoredMessage]) -> None:
    """The messages, and the rest of their turns."""
    if said:
        whole_turns = messages.ids_of_turns(tx, [message.turn_id for message in said if message.turn_id])
        file_under(tx, {topic: [*whole_turns, *(message.id for message in said)]})


def file_under(tx: ScopeTransaction, by_topic: Mapping[str, Sequence[int]]) -> None:
    """Put messages under the topics of these names, each of which is created if it is new."""
    rows = tx.connection.execute(select(*schema.topics.c["id", "text"]).where(schema.topics.c.scope_id == tx.id))
    known = {tx.codec.open_text(row.text).casefold(): row.id for row in rows}
    for name, message_ids in by_topic.items():
        if name.casefold() not in known:
            text = tx.codec.seal_text(name)
            known[name.casefold()] = tx.insert(schema.topics, text=text, revision=tx.change(), embedder="")
        tx.update(schema.passages, passages.of_messages(tx, message_ids), topic_id=known[name.casefold()])
