"""The blocks that were injected, kept so that they can be put back on a conversation's later requests.

A block may show passages and items of other scopes: of shared memories, and of the user's other spaces. The table
`borrowings` records those, so that erasing one of them withdraws the block too.

If a model's thinking was bound to a block, withdrawing the block leaves a mark: a row with no text and no owner. It
says that the thinking has to be dropped from then on.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Table, bindparam, delete, insert, select, update

from memlane_memory.store import scopes
from memlane_memory.store.schema import blocks, borrowings, items, messages, passages
from memlane_memory.store.schema import scopes as scope_rows
from memlane_memory.store.scopes import IS_LIVE, ScopeTransaction, batched
from memlane_memory.values.chats import Reason, Recall

_KEPT_FOR_A_SCOPE = 400
_WITHDRAWN: dict[str, object] = {
    "scope_id": None,
    "text": None,
    "tokens": 0,
    "passage_ids": [],
    "item_ids": [],
    "counted_ids": None,
    "summarised_ids": None,
    "reasons": None,
}

_WITH_KEYS = select(blocks).where(blocks.c.key.in_(bindparam("keys", expanding=True)))
_DELETE_WITH_KEYS = delete(blocks).where(blocks.c.key.in_(bindparam("keys", expanding=True)))
_OWNERS = {
    table: select(table.c.id, table.c.scope_id)
    .join_from(table, scope_rows)
    .where(table.c.id.in_(bindparam("ids", expanding=True)), IS_LIVE)
    for table in (passages, items)
}
_OWNERS_IN_RECALL = {
    passages: _OWNERS[passages].join_from(passages, messages).where(messages.c.retired_at.is_(None)),
    items: _OWNERS[items].where(items.c.status != "retired"),
}
_NEWEST_SURPLUS = (
    select(blocks.c.id)
    .where(blocks.c.scope_id == bindparam("scope"))
    .order_by(blocks.c.id.desc())
    .offset(bindparam("kept"))
    .limit(1)
)
_BORROWERS = select(borrowings.c.block_id).where(
    borrowings.c.scope_id == bindparam("scope"),
    borrowings.c.source == bindparam("source"),
    borrowings.c.row_id.in_(bindparam("ids", expanding=True)),
)
_SHARED_SOURCES = (
    select(borrowings.c.block_id, scope_rows.c.space)
    .join_from(borrowings, scope_rows)
    .where(borrowings.c.block_id.in_(bindparam("ids", expanding=True)), scope_rows.c.user == "")
)


@dataclass(frozen=True)
class Block:
    recalled: Recall | None
    """None once it is withdrawn."""
    restarts: bool = False
    """Whether the conversation's earlier blocks were dropped when this one went in."""
    bound: bool = False
    """Whether the reply had thinking, which is bound to the block."""


def find(connection: Connection, keys: Sequence[str], granted: Collection[str] | None = None) -> dict[str, Block]:
    """Returns the blocks by key. One that shows a shared memory which is not `granted` counts as withdrawn."""
    rows = [row for batch in batched(keys) for row in connection.execute(_WITH_KEYS, {"keys": batch})]
    barred = set() if granted is None else _not_granted(connection, [row.id for row in rows], granted)
    scope_ids = {row.scope_id for row in rows}
    transactions = {scope_id: scopes.by_id(connection, scope_id) for scope_id in scope_ids if scope_id}

    by_key = {}
    for row in rows:
        tx = transactions.get(row.scope_id)
        if tx and row.id not in barred:
            recalled = Recall(
                block=tx.codec.open_text(row.text),
                tokens=row.tokens,
                passage_ids=tuple(row.passage_ids),
                item_ids=tuple(row.item_ids),
                counted_ids=tuple(row.counted_ids or ()),
                summarised_ids=tuple(row.summarised_ids or ()),
                reasons=[Reason(*reason) for reason in row.reasons or ()],
            )
        elif row.text == b"":
            recalled = Recall()
        else:
            recalled = None
        by_key[row.key] = Block(recalled, row.restarts, row.bound)
    return by_key


def stands(tx: ScopeTransaction, recalled: Recall) -> bool:
    """Returns False if something in the block was erased while its request was under way."""
    return _owners_of_shown(tx.connection, recalled).keys() == _shown_in(recalled)


def keep(connection: Connection, tx: ScopeTransaction | None, new: dict[str, Block], now: float) -> None:
    """Stores blocks by key, in place of any with the same keys.

    A block counts as withdrawn if it shows a row that has been erased or retired since it was recalled.
    """
    all_recalled = sum((block.recalled for block in new.values() if block.recalled), Recall())
    owners = _owners_of_shown(connection, all_recalled, retired_too=False)

    rows = []
    borrowed: dict[str, list[tuple[str, int]]] = {}
    for key, block in new.items():
        row = {"key": key, "restarts": block.restarts, "bound": block.bound, "created_at": now, **_WITHDRAWN}
        recalled = block.recalled
        shown = _shown_in(recalled) if recalled else set()
        if tx and recalled and shown <= owners.keys():
            borrowed[key] = [shown_row for shown_row in shown if owners[shown_row] != tx.id]
            row |= {
                "scope_id": tx.id,
                "text": tx.codec.seal_text(recalled.block),
                "tokens": recalled.tokens,
                "passage_ids": recalled.passage_ids,
                "item_ids": recalled.item_ids,
                "counted_ids": recalled.counted_ids or None,
                "summarised_ids": recalled.summarised_ids or None,
                "reasons": [reason for reason in recalled.reasons if reason.shown] or None,
            }
            rows.append(row)
        elif recalled and not recalled.block:
            # An empty block needs no owner, and there is none if its turn was not stored.
            rows.append(row | {"text": b""})
        elif block.bound:
            rows.append(row)

    connection.execute(_DELETE_WITH_KEYS, {"keys": list(new)})
    if not rows:
        return
    block_ids = scopes.inserted_ids(connection, blocks, rows)

    borrowing_rows = [
        {"block_id": block_id, "scope_id": owners[source, row_id], "source": source, "row_id": row_id}
        for block_id, row in zip(block_ids, rows, strict=True)
        for source, row_id in borrowed.get(str(row["key"]), ())
    ]
    if borrowing_rows:
        connection.execute(insert(borrowings), borrowing_rows)


def trim(tx: ScopeTransaction) -> None:
    """Withdraws the scope's oldest blocks, if it has too many."""
    newest_surplus = tx.connection.scalar(_NEWEST_SURPLUS, {"scope": tx.id, "kept": _KEPT_FOR_A_SCOPE})
    if newest_surplus:
        _withdraw(tx.connection, (blocks.c.scope_id == tx.id) & (blocks.c.id <= newest_surplus))


def withdraw_all(connection: Connection, scope_ids: Sequence[int]) -> None:
    """Withdraws the blocks of these scopes, and other scopes' blocks that borrow from them."""
    for batch in batched(scope_ids):
        _withdraw(connection, blocks.c.scope_id.in_(batch))
        borrowers = select(borrowings.c.block_id).where(borrowings.c.scope_id.in_(batch))
        _withdraw(connection, blocks.c.id.in_(borrowers))


def withdraw_showing(tx: ScopeTransaction, passage_ids: Collection[int], item_ids: Collection[int]) -> int:
    """Withdraws the blocks of any scope that show or count one of these passages or items, and returns their number."""
    columns = (blocks.c.id, blocks.c.passage_ids, blocks.c.item_ids, blocks.c.counted_ids, blocks.c.summarised_ids)
    query = select(*columns).where(blocks.c.scope_id == tx.id)
    block_ids = []
    for row in tx.connection.execute(query):
        shows_passage = any(passage_id in passage_ids for passage_id in (*row.passage_ids, *(row.summarised_ids or ())))
        if shows_passage or any(item_id in item_ids for item_id in (*row.item_ids, *(row.counted_ids or ()))):
            block_ids.append(row.id)
    block_ids += {*_borrowers(tx, passages, passage_ids), *_borrowers(tx, items, item_ids)}

    for batch in batched(block_ids):
        _withdraw(tx.connection, blocks.c.id.in_(batch))
    return len(block_ids)


def expire(connection: Connection, before: float, marks_before: float) -> None:
    """Withdraws the blocks that were stored before one time, and deletes the marks from before the other."""
    _withdraw(connection, blocks.c.scope_id.is_not(None) & (blocks.c.created_at < before))
    connection.execute(delete(blocks).where(blocks.c.created_at < marks_before))


def by_scope(
    connection: Connection, table: Table, ids: Collection[int]
) -> Iterator[tuple[ScopeTransaction, list[int]]]:
    """Yields each scope that still has some of these rows, with the ids of those rows, so that they can be read.

    The ids must be ones that recall gave, never a caller's.
    """
    grouped = defaultdict(list)
    for row_id, scope_id in _owners(connection, table, ids).items():
        grouped[scope_id].append(row_id)

    for scope_id, row_ids in grouped.items():
        tx = scopes.by_id(connection, scope_id)
        if tx:
            yield tx, row_ids


def _not_granted(connection: Connection, block_ids: Sequence[int], granted: Collection[str]) -> set[int]:
    """Returns the ids of the blocks that borrow from any other shared memory than these."""
    sources = (row for batch in batched(block_ids) for row in connection.execute(_SHARED_SOURCES, {"ids": batch}))
    return {block_id for block_id, name in sources if name not in granted}


def _withdraw(connection: Connection, which: ColumnElement[bool]) -> None:
    """Deletes the blocks, except that those with thinking bound to them become marks."""
    connection.execute(delete(blocks).where(which, ~blocks.c.bound))
    connection.execute(update(blocks).where(which).values(_WITHDRAWN))


def _shown_in(recalled: Recall) -> set[tuple[str, int]]:
    """Returns the table name and the id of each row that a block shows, counts or summarises."""
    shown = {("passages", passage_id) for passage_id in (*recalled.passage_ids, *recalled.summarised_ids)}
    shown.update(("items", item_id) for item_id in (*recalled.item_ids, *recalled.counted_ids))
    return shown


def _owners_of_shown(
    connection: Connection, recalled: Recall, *, retired_too: bool = True
) -> dict[tuple[str, int], int]:
    """Returns the scope id of each shown row that still exists, by its table name and id."""
    owners = {}
    passage_ids = {*recalled.passage_ids, *recalled.summarised_ids}
    item_ids = {*recalled.item_ids, *recalled.counted_ids}
    for table, ids in ((passages, passage_ids), (items, item_ids)):
        for row_id, scope_id in _owners(connection, table, ids, retired_too=retired_too).items():
            owners[table.name, row_id] = scope_id
    return owners


def _owners(connection: Connection, table: Table, ids: Collection[int], *, retired_too: bool = True) -> dict[int, int]:
    """Returns the scope id of each row that exists. The ids must be ones that recall gave, never a caller's."""
    query = _OWNERS[table] if retired_too else _OWNERS_IN_RECALL[table]
    owners = {}
    for batch in batched(list(ids)):
        for row in connection.execute(query, {"ids": batch}):
            owners[row.id] = row.scope_id
    return owners


def _borrowers(tx: ScopeTransaction, table: Table, ids: Collection[int]) -> list[int]:
    """Returns the ids of other scopes' blocks that show these rows."""
    block_ids: list[int] = []
    for batch in batched(list(ids)):
        block_ids += tx.connection.scalars(_BORROWERS, {"scope": tx.id, "source": table.name, "ids": batch})
    return block_ids
