"""Scopes, their revisions, and `ScopeTransaction`: one scope's view of a transaction."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Executable,
    Row,
    Table,
    and_,
    bindparam,
    delete,
    insert,
    select,
    update,
)

from memlane_memory.store.codec import Codec, Keyring
from memlane_memory.store.schema import removals, scopes
from memlane_memory.values.chats import Scope, stored_scope

T = TypeVar("T")

IS_LIVE = scopes.c.tenant != ""
"""An erased scope belongs to no tenant while its rows are being deleted."""

_BY_NAME = select(scopes).where(
    scopes.c.tenant == bindparam("tenant"), scopes.c.user == bindparam("user"), scopes.c.space == bindparam("space")
)
_BY_ID = select(scopes).where(scopes.c.id == bindparam("scope"), IS_LIVE)
_LOCKED = {query: query.with_for_update(key_share=True) for query in (_BY_NAME, _BY_ID)}
_IF_FREE = _BY_ID.with_for_update(key_share=True, skip_locked=True)
_RAISE = update(scopes).where(scopes.c.id == bindparam("scope")).values(revision=scopes.c.revision + 1)


@dataclass
class ScopeTransaction:
    """Every query of remembered data goes through one of these, which confines it to one scope.

    In a write, it holds its scope's lock until the transaction ends.

    `scope_id + 0` keeps SQLite from walking the whole scope when another condition has a better index.
    """

    connection: Connection
    id: int
    revision: int
    codec: Codec = field(default_factory=Codec)
    pruned_to: int = 0
    """The revision up to which word of removals has been dropped."""
    _raised: bool = False

    def change(self) -> int:
        """The revision to stamp on the rows that this transaction changes."""
        if not self._raised:
            self.connection.execute(_RAISE, {"scope": self.id})
            self.revision, self._raised = self.revision + 1, True
        return self.revision

    def insert(self, table: Table, **values: Any) -> int:
        result = self.connection.execute(insert(table), {"scope_id": self.id, **values})
        assert result.inserted_primary_key is not None
        return int(result.inserted_primary_key[0])

    def insert_all(self, table: Table, rows: Iterable[dict[str, Any]]) -> None:
        if scoped := [{"scope_id": self.id, **row} for row in rows]:
            self.connection.execute(_inserting(table), scoped)

    def insert_many(self, table: Table, rows: Sequence[dict[str, Any]]) -> list[int]:
        """Their ids, in order."""
        scoped = [{"scope_id": self.id, **row} for row in rows]
        return sorted(self.connection.scalars(_returning_ids(table), scoped)) if rows else []

    def ids_where(self, column: Column[Any], values: Sequence[object], wanted: str = "id") -> list[int]:
        """Of the scope's rows that have one of these values in the column."""
        query = _where_in(column, wanted)
        rows = (self.connection.scalars(query, {"scope": self.id, "values": some}) for some in batched(values))
        return sorted({found for some in rows for found in some if found})

    def update(self, table: Table, ids: Sequence[int], **values: Any) -> None:
        if "revision" in table.c and ids:
            values["revision"] = self.change()
        for some in batched(ids):
            self.connection.execute(update(table).where(table.c.scope_id + 0 == self.id, table.c.id.in_(some)), values)

    def remove(self, table: Table, ids: Sequence[int]) -> None:
        """Delete rows, leaving word for the cached indexes if they mirror this table."""
        for some in batched(ids):
            self.connection.execute(_deleting(table), {"scope": self.id, "values": some})
        if "revision" in table.c:
            self.remove_from_indexes(table, ids)

    def remove_from_indexes(self, table: Table, ids: Sequence[int]) -> None:
        self.insert_all(removals, ({"revision": self.change(), "source": table.name, "row_id": row} for row in ids))


# Building a statement takes longer than running it.


@cache
def _where_in(column: Column[Any], wanted: str) -> Executable:
    own = select(column.table.c[wanted]).where(column.table.c.scope_id + 0 == bindparam("scope"))
    return own.where(column.in_(bindparam("values", expanding=True)))


@cache
def _deleting(table: Table) -> Executable:
    own = delete(table).where(table.c.scope_id + 0 == bindparam("scope"))
    return own.where(table.c.id.in_(bindparam("values", expanding=True)))


@cache
def _inserting(table: Table) -> Executable:
    return insert(table)


@cache
def _returning_ids(table: Table) -> Executable:
    return insert(table).returning(table.c.id)


def batched(values: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def by_weight(values: Iterable[T], weight: Callable[[T], int], most: int, heaviest: int) -> Iterator[list[T]]:
    """Batches that end once they have so many values, or that much weight."""
    batch, total = [], 0
    for value in values:
        batch.append(value)
        if (total := total + weight(value)) >= heaviest or len(batch) >= most:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def keyring_of(connection: Connection) -> Keyring:
    keyring: Keyring = connection.get_execution_options()["keyring"]
    return keyring


def owner(tenant: str, user: str, space: str) -> bytes:
    """What a scope's ciphertext is bound to. No id can hold the separator."""
    return f"{tenant}\n{user}\n{space}".encode()


def find(connection: Connection, scope: Scope) -> ScopeTransaction | None:
    row = connection.execute(_LOCKED[_BY_NAME] if connection.info["writing"] else _BY_NAME, vars(scope)).first()
    return _transaction(connection, row) if row else None


def by_id(connection: Connection, scope_id: int) -> ScopeTransaction | None:
    row = connection.execute(_LOCKED[_BY_ID] if connection.info["writing"] else _BY_ID, {"scope": scope_id}).first()
    return _transaction(connection, row) if row else None


def lock_if_free(connection: Connection, scope_id: int) -> bool:
    return connection.execute(_IF_FREE, {"scope": scope_id}).first() is not None


def find_or_create(connection: Connection, scope: Scope) -> ScopeTransaction:
    if tx := find(connection, scope):
        return tx
    values = {**vars(scope), "revision": 0, "data_key": keyring_of(connection).new_key(owner(**vars(scope)))}
    return _transaction(connection, connection.execute(insert(scopes).returning(scopes), values).one())


def within(tenant: str, user: str | None, space: str | None) -> ColumnElement[bool]:
    named = ((scopes.c.tenant, tenant), (scopes.c.user, user), (scopes.c.space, space))
    return and_(*(column == value for column, value in named if value is not None))


def scope_of(tx: ScopeTransaction) -> Scope:
    row = tx.connection.execute(select(scopes).where(scopes.c.id == tx.id)).one()
    return stored_scope(row.tenant, row.user, row.space)


def spaces_of(connection: Connection, scope: Scope, all_spaces: bool) -> dict[str, int]:
    """By space, the id of the scope or of each of its user's scopes."""
    query = select(scopes.c.space, scopes.c.id).where(scopes.c.tenant == scope.tenant, scopes.c.user == scope.user)
    return {space: found for space, found in sorted(connection.execute(query)) if all_spaces or space == scope.space}


def _transaction(connection: Connection, row: Row[*tuple[Any, ...]]) -> ScopeTransaction:
    codec = (
        keyring_of(connection).codec(row.data_key, owner(row.tenant, row.user, row.space)) if row.data_key else Codec()
    )
    return ScopeTransaction(connection, row.id, row.revision, codec, row.pruned_to)
