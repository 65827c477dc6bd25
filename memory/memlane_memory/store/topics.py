"""The topics that the extractor has named."""

from collections.abc import Sequence

from sqlalchemy import select

from memlane_memory.store.schema import messages, passages, topics
from memlane_memory.store.scopes import ScopeTransaction


def names(tx: ScopeTransaction, since: int = 0) -> dict[int, str]:
    """By id, of those changed after a revision. The one that was used last comes last."""
    own = select(topics.c.id, topics.c.text).where(topics.c.scope_id == tx.id, topics.c.revision > since)
    rows = tx.connection.execute(own.order_by(topics.c.revision, topics.c.id))
    return {row.id: tx.codec.open_text(row.text) for row in rows}


def only_in(tx: ScopeTransaction, ids: Sequence[int], conversation_ids: Sequence[int]) -> list[int]:
    """Those of the topics that no other conversation has."""
    filed = (
        select(passages.c.id).join_from(passages, messages).where(messages.c.conversation_id.not_in(conversation_ids))
    )
    known = tx.ids_where(topics.c.id, ids)
    return [each for each in known if not tx.connection.scalar(filed.where(passages.c.topic_id == each).limit(1))]
