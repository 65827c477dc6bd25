"""What a block shows of other scopes: of shared memories, and of the user's other spaces."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from sqlalchemy import Connection, Table, bindparam, select

from memlane_memory.store import scopes
from memlane_memory.store.schema import borrowings, items, passages
from memlane_memory.store.schema import scopes as scope_rows
from memlane_memory.store.scopes import IS_LIVE, ScopeTransaction, batched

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
