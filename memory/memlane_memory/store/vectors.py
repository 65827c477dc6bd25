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
from memlane_memory.values.views import BY_ASSISTANT

_ROLE = select(messages.c.role).where(messages.c.id == passages.c.message_id).scalar_subquery().label("role")
_MORE_COLUMNS: dict[Table, list[ColumnElement[Any]]] = {items: [items.c.details], topics: [], passages: [_ROLE]}
_SECOND_VECTOR = {items: "cue_vector", passages: "clause_vectors"}
# A range on each side of the current embedder can use the index, where "not equal" cannot.
_MISSING = [
    (
        table,
        select(table.c.id, table.c.text, *_MORE_COLUMNS[table])
        .where(table.c.scope_id == bindparam("scope"), other_embedder)
        .order_by(table.c.embedder.desc(), table.c.id.desc())
        .limit(bindparam("limit")),
    )
    for table in (items, topics, passages)
    for other_embedder in (table.c.embedder < bindparam("embedder"), table.c.embedder > bindparam("embedder"))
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


@dataclass(frozen=True)
class Unembedded:
    """A row that needs a vector."""

    table: Table
    id: int
    text: str
    sealed: bytes
    """The text as it is stored. The row gets its vector only if this has not changed."""
    cues: Sequence[str] = ()
    by_user: bool = False
    """Whether it is a passage that the assistant did not write."""


def missing(tx: ScopeTransaction, embedder: str, limit: int, message_ids: Sequence[int] = ()) -> list[Unembedded]:
    """Returns rows without a vector from this embedder, newest first.

    If messages are given, it returns no passages but theirs.
    """
    unembedded: list[Unembedded] = []
    for table, query in _MISSING:
        if len(unembedded) >= limit:
            break
        if message_ids and table is passages:
            continue
        values = {"scope": tx.id, "embedder": embedder, "limit": limit - len(unembedded)}
        unembedded += _unembedded(tx, table, tx.connection.execute(query, values).all())

    if message_ids:
        rows = tx.connection.execute(_OF_MESSAGES, {"ids": message_ids, "limit": limit}).all()
        unembedded += _unembedded(tx, passages, rows)
    return unembedded


def count_missing(tx: ScopeTransaction, embedder: str) -> int:
    """Returns the number of passages without a vector from this embedder."""
    count = select(func.count()).where(passages.c.scope_id == tx.id)
    ranges = (passages.c.embedder < embedder, passages.c.embedder > embedder)
    return sum(tx.connection.scalar(count.where(other_embedder)) or 0 for other_embedder in ranges)


def store(
    tx: ScopeTransaction, embedder: str, rows: Sequence[Unembedded], vectors: Sequence[tuple[bytes, bytes]]
) -> None:
    """Gives each row the vector of its text, and the vectors of its cues or its clauses."""
    changes_by_table = defaultdict(list)
    for row, (vector, second) in zip(rows, vectors, strict=True):
        values = {"vector": tx.codec.seal(vector), "embedder": embedder, "revision": tx.change()}
        if row.table in _SECOND_VECTOR:
            values[_SECOND_VECTOR[row.table]] = tx.codec.seal(second) if second else None
        changes_by_table[row.table].append({"row": row.id, "embedded": row.sealed, **values})

    for table, changes in changes_by_table.items():
        tx.connection.execute(_SET[table], changes)


def texts(tx: ScopeTransaction, table: Table, ids: Sequence[int]) -> list[str]:
    return [
        tx.codec.open_text(sealed)
        for batch in batched(ids)
        for sealed in tx.connection.scalars(_TEXTS[table], {"scope": tx.id, "ids": batch})
    ]


def changed_topics(tx: ScopeTransaction, since: int) -> list[Row[*tuple[Any, ...]]]:
    return sorted(tx.connection.execute(_TOPICS, {"scope": tx.id, "since": since}), key=lambda row: row.id)


def switch_embedder(connection: Connection, embedder: str) -> bool:
    """Records the embedder in use, and returns whether it differs from the one at the last start."""
    if store_metadata.get(connection, "embedder") == embedder:
        return False
    store_metadata.put(connection, "embedder", embedder)
    return True


def sizes_of(connection: Connection, name: str) -> tuple[int, int]:
    """Returns the dimensions of an embedder's first vectors and of its latest, or zeros if none are recorded."""
    first, latest = (store_metadata.get(connection, f"sizes {name}") or "0 0").split()
    return int(first), int(latest)


def record_sizes(connection: Connection, name: str, sizes: tuple[int, int]) -> None:
    store_metadata.put(connection, f"sizes {name}", f"{sizes[0]} {sizes[1]}")


def _unembedded(tx: ScopeTransaction, table: Table, rows: Sequence[Row[*tuple[Any, ...]]]) -> list[Unembedded]:
    unembedded = []
    for row in rows:
        cues = ()
        if table is items:
            details = orjson.loads(tx.codec.open(row.details))
            cues = details.get("cues", ())
        by_user = table is passages and row.role not in BY_ASSISTANT
        unembedded.append(Unembedded(table, row.id, tx.codec.open_text(row.text), row.text, cues, by_user))
    return unembedded
