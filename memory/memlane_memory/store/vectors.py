"""Queries common to the tables whose rows have a text and a vector: passages, items and topics."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Connection, Row, Table, bindparam, func, select, update

from memlane_memory.store import store_metadata
from memlane_memory.store.schema import items, messages, passages, topics
from memlane_memory.store.scopes import ScopeTransaction, batched


@dataclass(frozen=True)
class Unembedded:
    table: Table
    id: int
    text: str
    sealed: bytes
    cues: Sequence[str] = ()
    by_user: bool = False
    """Whether it is a passage that the assistant did not write."""


_ROLE = select(messages.c.role).where(messages.c.id == passages.c.message_id).scalar_subquery().label("role")
_MORE_COLUMNS: dict[Table, list[ColumnElement[Any]]] = {items: [items.c.details], topics: [], passages: [_ROLE]}
_SECOND_VECTOR = {items: "cue_vector", passages: "clause_vectors"}
# A range on each side of the current embedder can use the index, where "not equal" cannot.
_MISSING = [
    (
        table,
        select(table.c.id, table.c.text, *_MORE_COLUMNS[table])
        .where(table.c.scope_id == bindparam("scope"), other)
        .order_by(table.c.embedder.desc(), table.c.id.desc())
        .limit(bindparam("limit")),
    )
    for table in (items, topics, passages)
    for other in (table.c.embedder < bindparam("embedder"), table.c.embedder > bindparam("embedder"))
]
_OF_MESSAGES = (
    select(passages.c.id, passages.c.text, _ROLE)
    .where(passages.c.message_id.in_(bindparam("ids", expanding=True)), passages.c.embedder == "")
    .order_by(passages.c.id)
    .limit(bindparam("limit"))
)
# An item may be edited while it is being embedded, and must not get the vector of its old text.
_SET = {
    table: update(table).where(table.c.id == bindparam("row"), table.c.text == bindparam("embedded"))
    for table in (items, topics, passages)
}
_TEXTS = {
    table: select(table.c.text).where(
        table.c.scope_id + 0 == bindparam("scope"), table.c.id.in_(bindparam("ids", expanding=True))
    )
    for table in (items, passages)
}
_TOPICS = select(topics).where(topics.c.scope_id == bindparam("scope"), topics.c.revision > bindparam("since"))


def missing(tx: ScopeTransaction, embedder: str, limit: int, message_ids: Sequence[int] = ()) -> list[Unembedded]:
    """Rows without a vector from this embedder, newest first. If messages are given, only their passages count."""
    found: list[Unembedded] = []
    for table, query in _MISSING:
        if len(found) < limit and not (message_ids and table is passages):
            values = {"scope": tx.id, "embedder": embedder, "limit": limit - len(found)}
            found += _unembedded(tx, table, tx.connection.execute(query, values).all())
    if message_ids:
        rows = tx.connection.execute(_OF_MESSAGES, {"ids": message_ids, "limit": limit}).all()
        found += _unembedded(tx, passages, rows)
    return found


def count_missing(tx: ScopeTransaction, embedder: str) -> int:
    """Of the passages."""
    own = select(func.count()).where(passages.c.scope_id == tx.id)
    others = (passages.c.embedder < embedder, passages.c.embedder > embedder)
    return sum(tx.connection.scalar(own.where(other)) or 0 for other in others)


def store(
    tx: ScopeTransaction, embedder: str, rows: Sequence[Unembedded], vectors: Sequence[tuple[bytes, bytes]]
) -> None:
    """Gives each row the vector of its text, and the vectors of its cues or its clauses."""
    values = defaultdict(list)
    for row, (vector, second) in zip(rows, vectors, strict=True):
        made = {"vector": tx.codec.seal(vector), "embedder": embedder, "revision": tx.change()}
        if row.table in _SECOND_VECTOR:
            made[_SECOND_VECTOR[row.table]] = tx.codec.seal(second) if second else None
        values[row.table].append({"row": row.id, "embedded": row.sealed, **made})
    for table, some in values.items():
        tx.connection.execute(_SET[table], some)


def texts(tx: ScopeTransaction, table: Table, ids: Sequence[int]) -> list[str]:
    found = (tx.connection.scalars(_TEXTS[table], {"scope": tx.id, "ids": some}) for some in batched(ids))
    return [tx.codec.open_text(text) for some in found for text in some]


def changed_topics(tx: ScopeTransaction, since: int) -> list[Row[*tuple[Any, ...]]]:
    return sorted(tx.connection.execute(_TOPICS, {"scope": tx.id, "since": since}), key=lambda row: row.id)


def switch_embedder(connection: Connection, embedder: str) -> bool:
    """Record the embedder in use, and tell whether it differs from the last start's."""
    if store_metadata.get(connection, "embedder") == embedder:
        return False
    store_metadata.put(connection, "embedder", embedder)
    return True


def sizes_of(connection: Connection, name: str) -> tuple[int, int]:
    """Of an embedder's first vectors and of its latest, or 0."""
    first, latest = (store_metadata.get(connection, f"sizes {name}") or "0 0").split()
    return int(first), int(latest)


def record_sizes(connection: Connection, name: str, sizes: tuple[int, int]) -> None:
    store_metadata.put(connection, f"sizes {name}", f"{sizes[0]} {sizes[1]}")


def _unembedded(tx: ScopeTransaction, table: Table, rows: Sequence[Row[*tuple[Any, ...]]]) -> list[Unembedded]:
    found = []
    for row in rows:
        cues = orjson.loads(tx.codec.open(row.details)).get("cues", ()) if table is items else ()
        by_user = table is passages and row.role != "assistant"
        found.append(Unembedded(table, row.id, tx.codec.open_text(row.text), row.text, cues, by_user))
    return found
