"""Files turns under the topic that the extractor has named. Unnamed topics need no writing: see `index/layout.py`."""

from collections.abc import Mapping, Sequence

from memlane_memory.store import passages, schema, topics
from memlane_memory.store.scopes import ScopeTransaction


def file_under(tx: ScopeTransaction, by_topic: Mapping[str, Sequence[int]]) -> None:
    """Put messages under the topics of these names, each of which is created if it is new."""
    known = {name.casefold(): topic_id for topic_id, name in topics.names(tx).items()} if by_topic else {}
    for name, message_ids in by_topic.items():
        if not (filed := passages.of_messages(tx, message_ids)):
            continue
        if topic_id := known.get(name.casefold()):
            tx.update(schema.topics, [topic_id])
        else:
            text = tx.codec.seal_text(name)
            known[name.casefold()] = topic_id = tx.insert(schema.topics, text=text, revision=tx.change(), embedder="")
        tx.update(schema.passages, filed, topic_id=topic_id)
