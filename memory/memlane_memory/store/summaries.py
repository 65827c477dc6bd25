"""The running summary of each conversation."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, select

from memlane_memory.priority import with_pauses
from memlane_memory.store.schema import summaries
from memlane_memory.store.scopes import ScopeTransaction


@dataclass(frozen=True)
class Summary:
    conversation_id: int
    message_id: int
    """The last one that it covers."""
    text: str


def put(tx: ScopeTransaction, summary: Summary) -> None:
    values = vars(summary) | {"text": tx.codec.seal_text(summary.text)}
    if known := tx.ids_where(summaries.c.conversation_id, [summary.conversation_id]):
        tx.update(summaries, known, **values)
    else:
        tx.insert(summaries, revision=tx.change(), **values)


def of_conversations(tx: ScopeTransaction, ids: Sequence[int]) -> dict[int, str]:
    return {each.conversation_id: each.text for each in _read(tx, summaries.c.conversation_id.in_(ids))}


def up_to(tx: ScopeTransaction, message_ids: Sequence[int]) -> dict[int, str]:
    return {each.message_id: each.text for each in _read(tx, summaries.c.message_id.in_(message_ids))}


def changed(tx: ScopeTransaction, since: int) -> list[Summary]:
    return _read(tx, summaries.c.revision > since)


def remove(tx: ScopeTransaction, conversation_ids: Sequence[int]) -> None:
    tx.remove(summaries, tx.ids_where(summaries.c.conversation_id, conversation_ids))


def _read(tx: ScopeTransaction, which: ColumnElement[bool]) -> list[Summary]:
    rows = tx.connection.execute(select(summaries).where(summaries.c.scope_id == tx.id, which))
    return [Summary(row.conversation_id, row.message_id, tx.codec.open_text(row.text)) for row in with_pauses(rows)]
