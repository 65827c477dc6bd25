"""The topics that the extractor has named."""

from collections.abc import Sequence

from sqlalchemy import select

from memlane_memory.store.schema import messages, passages, topics
from memlane_memory.store.scopes import ScopeTransaction


def names(tx: ScopeTransaction, since: int = 0) -> dict[int, str]:
    """Returns the names of the topics that have changed after a revision, by id. The most recently used comes last."""
    query = select(topics.c.id, topics.c.text).where(topics.c.scope_id == tx.id, topics.c.revision > since)
    rows = tx.connection.execute(query.order_by(topics.c.revision, topics.c.id))
    return {row.id: tx.codec.open_text(row.text) for row in rows}


def only_in(tx: ScopeTransaction, ids: Sequence[int], conversation_ids: Sequence[int]) -> list[int]:
    """Returns those of the topic ids that have no passage outside these conversations."""
    other_passages = (
        select(passages.c.id).join_from(passages, messages).where(messages.c.conversation_id.not_in(conversation_ids))
    )

    def is_used_elsewhere(topic_id: int) -> bool:
        return bool(tx.connection.scalar(other_passages.where(passages.c.topic_id == topic_id).limit(1)))

    return [topic_id for topic_id in tx.ids_where(topics.c.id, ids) if not is_used_elsewhere(topic_id)]
