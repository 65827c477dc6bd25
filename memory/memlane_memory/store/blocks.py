"""The blocks that were injected, kept so that they can be put back on a conversation's later requests.

A block that is withdrawn leaves a mark, with no text and no owner, if thinking was bound to it: that thinking has to
be dropped from then on.

What a block shows of other scopes: of shared memories, and of the user's other spaces.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Table, bindparam, delete, insert, select, update

from memlane_memory.store import scopes
from memlane_memory.store.schema import blocks, borrowings, items, passages
from memlane_memory.store.schema import scopes as scope_rows
from memlane_memory.store.scopes import IS_LIVE, ScopeTransaction, batched, by_id
from memlane_memory.values.chats import Recall

_KEPT_FOR_A_SCOPE = 400
_WITHDRAWN: dict[str, object] = {"scope_id": None, "text": None, "tokens": 0, "passage_ids": [], "item_ids": []}

_OWNERS = {
    table: select(table.c.id, table.c.scope_id)
    .join_from(table, scope_rows)
    .where(table.c.id.in_(bindparam("ids", expanding=True)), IS_LIVE)
    for table in (passages, items)
}
_SHOWING = select(borrowings.c.block_id).where(
    borrowings.c.scope_id == bindparam("scope"),
    borrowings.c.source == bindparam("source"),
    borrowings.c.row_id.in_(bindparam("ids", expanding=True)),
)


@dataclass(frozen=True)
class Block:
    recalled: Recall | None
    """None once it is withdrawn."""
    restarts: bool = False
    """Whether the conversation's earlier blocks were dropped when this one went in."""
    bound: bool = False


_WITH_KEYS = select(blocks).where(blocks.c.key.in_(bindparam("keys", expanding=True)))
_REPLACED = delete(blocks).where(blocks.c.key.in_(bindparam("keys", expanding=True)))
_INSERT = insert(blocks).returning(blocks.c.id, blocks.c.key)


def find(connection: Connection, keys: Sequence[str]) -> dict[str, Block]:
    rows = [row for some in batched(keys) for row in connection.execute(_WITH_KEYS, {"keys": some})]
    opened = {scope_id: by_id(connection, scope_id) for scope_id in {row.scope_id for row in rows} if scope_id}
    found = {}
    for row in rows:
        recalled = Recall() if row.text == b"" else None
        if tx := opened.get(row.scope_id):
            text, passage_ids = tx.codec.open_text(row.text), tuple(row.passage_ids)
            recalled = Recall(block=text, tokens=row.tokens, passage_ids=passage_ids, item_ids=tuple(row.item_ids))
        found[row.key] = Block(recalled, row.restarts, row.bound)
    return found


def stands(tx: ScopeTransaction, recalled: Recall) -> bool:
    """False if something in the block was erased while its request was under way."""
    return _owners(tx.connection, recalled).keys() == _shown_in(recalled)


def _shown_in(recalled: Recall) -> set[tuple[str, int]]:
    return {*(("passages", each) for each in recalled.passage_ids), *(("items", each) for each in recalled.item_ids)}


def _owners(connection: Connection, recalled: Recall) -> dict[tuple[str, int], int]:
    wanted = ((passages, recalled.passage_ids), (items, recalled.item_ids))
    return {(table.name, row): scope for table, ids in wanted for row, scope in owners(connection, table, ids).items()}


def keep(connection: Connection, tx: ScopeTransaction | None, new: dict[str, Block], now: float) -> None:
    rows = []
    standing = _owners(connection, sum((block.recalled for block in new.values() if block.recalled), Recall()))
    borrowed: dict[str, list[tuple[str, int]]] = {}
    for key, block in new.items():
        row = {"key": key, "restarts": block.restarts, "bound": block.bound, "created_at": now, **_WITHDRAWN}
        if tx and (recalled := block.recalled) and (shown := _shown_in(recalled)) <= standing.keys():
            borrowed[key] = [each for each in shown if standing[each] != tx.id]
            row |= {"scope_id": tx.id, "text": tx.codec.seal_text(recalled.block), "tokens": recalled.tokens}
            rows.append(row | {"passage_ids": recalled.passage_ids, "item_ids": recalled.item_ids})
        elif block.recalled and not block.recalled.block:
            # An empty block needs no owner, and there is none if its turn was not stored.
            rows.append(row | {"text": b""})
        elif block.bound:
            rows.append(row)
    connection.execute(_REPLACED, {"keys": list(new)})
    lent = [
        {"block_id": row.id, "scope_id": standing[source, row_id], "source": source, "row_id": row_id}
        for row in (connection.execute(_INSERT, rows).all() if rows else ())
        for source, row_id in borrowed.get(row.key, ())
    ]
    if lent:
        connection.execute(insert(borrowings), lent)


def trim(tx: ScopeTransaction) -> None:
    own = blocks.c.scope_id == tx.id
    last = tx.connection.scalar(
        select(blocks.c.id).where(own).order_by(blocks.c.id.desc()).offset(_KEPT_FOR_A_SCOPE).limit(1)
    )
    if last:
        _withdraw(tx.connection, own & (blocks.c.id <= last))


def withdraw_all(connection: Connection, scope_ids: Sequence[int]) -> None:
    for some in batched(scope_ids):
        _withdraw(connection, blocks.c.scope_id.in_(some))
        _withdraw(connection, blocks.c.id.in_(select(borrowings.c.block_id).where(borrowings.c.scope_id.in_(some))))


def withdraw_showing(tx: ScopeTransaction, passage_ids: Collection[int], item_ids: Collection[int]) -> int:
    own = select(blocks.c.id, blocks.c.passage_ids, blocks.c.item_ids).where(blocks.c.scope_id == tx.id)
    showing = [
        row.id
        for row in tx.connection.execute(own)
        if any(each in passage_ids for each in row.passage_ids) or any(each in item_ids for each in row.item_ids)
    ]
    showing += {*blocks_showing(tx, passages, passage_ids), *blocks_showing(tx, items, item_ids)}
    for some in batched(showing):
        _withdraw(tx.connection, blocks.c.id.in_(some))
    return len(showing)


def expire(connection: Connection, before: float, marks_before: float) -> None:
    _withdraw(connection, blocks.c.scope_id.is_not(None) & (blocks.c.created_at < before))
    connection.execute(delete(blocks).where(blocks.c.created_at < marks_before))


def _withdraw(connection: Connection, which: ColumnElement[bool]) -> None:
    connection.execute(delete(blocks).where(which, ~blocks.c.bound))
    connection.execute(update(blocks).where(which).values(_WITHDRAWN))


def owners(connection: Connection, table: Table, ids: Collection[int]) -> dict[int, int]:
    """The scope of each row that still stands. The ids must be ones that recall gave, never a caller's."""
    found = (connection.execute(_OWNERS[table], {"ids": some}) for some in batched(list(ids)))
    return {row.id: row.scope_id for rows in found for row in rows}


def by_scope(
    connection: Connection, table: Table, ids: Collection[int]
) -> Iterator[tuple[ScopeTransaction, list[int]]]:
    """The same, for reading them."""
    grouped = defaultdict(list)
    for row_id, scope_id in owners(connection, table, ids).items():
        grouped[scope_id].append(row_id)
    for scope_id, some in grouped.items():
        if tx := scopes.by_id(connection, scope_id):
            yield tx, some


def blocks_showing(tx: ScopeTransaction, table: Table, ids: Collection[int]) -> list[int]:
    values = {"scope": tx.id, "source": table.name}
    return [each for some in batched(list(ids)) for each in tx.connection.scalars(_SHOWING, values | {"ids": some})]
