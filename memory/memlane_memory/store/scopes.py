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
    Select,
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
_ROW = select(scopes).where(scopes.c.id == bindparam("scope"))
_BY_ID = _ROW.where(IS_LIVE)
_LOCKED = {query: query.with_for_update(key_share=True) for query in (_BY_NAME, _BY_ID)}
_IF_FREE = _BY_ID.with_for_update(key_share=True, skip_locked=True)
_RAISE_REVISION = update(scopes).where(scopes.c.id == bindparam("scope")).values(revision=scopes.c.revision + 1)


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
    """The revision up to which the log of removals has been pruned."""
    _raised: bool = False

    def change(self) -> int:
        """Returns the revision to stamp on the rows that this transaction changes. The first call raises it by one."""
        if not self._raised:
            self.connection.execute(_RAISE_REVISION, {"scope": self.id})
            self.revision += 1
            self._raised = True
        return self.revision

    def insert(self, table: Table, **values: Any) -> int:
        result = self.connection.execute(_inserting(table), {"scope_id": self.id, **values})
        assert result.inserted_primary_key is not None
        return int(result.inserted_primary_key[0])

    def insert_all(self, table: Table, rows: Iterable[dict[str, Any]]) -> None:
        scoped = [{"scope_id": self.id, **row} for row in rows]
        if scoped:
            self.connection.execute(_inserting(table), scoped)

    def insert_many(self, table: Table, rows: Sequence[dict[str, Any]]) -> list[int]:
        """Inserts the rows, and returns their ids in order."""
        if not rows:
            return []
        scoped = [{"scope_id": self.id, **row} for row in rows]
        return inserted_ids(self.connection, table, scoped)

    def ids_where(self, column: Column[Any], values: Sequence[object], wanted: str = "id") -> list[int]:
        """Returns the sorted, distinct ids in the column `wanted` of the scope's rows whose `column` is in `values`."""
        query = _where_in(column, wanted)
        ids: set[int] = set()
        for batch in batched(values):
            ids.update(self.connection.scalars(query, {"scope": self.id, "values": batch}))
        return sorted(row_id for row_id in ids if row_id)

    def update(self, table: Table, ids: Sequence[int], **values: Any) -> None:
        """Sets values in these rows, and stamps the rows with the revision if the table has one."""
        if "revision" in table.c and ids:
            values["revision"] = self.change()
        for batch in batched(ids):
            self.connection.execute(_updating(table), {"scope": self.id, "values": batch, **values})

    def remove(self, table: Table, ids: Sequence[int]) -> None:
        """Deletes rows, and logs their removal for the cached indexes if those mirror this table."""
        for batch in batched(ids):
            self.connection.execute(_deleting(table), {"scope": self.id, "values": batch})
        if "revision" in table.c:
            self.remove_from_indexes(table, ids)

    def remove_from_indexes(self, table: Table, ids: Sequence[int]) -> None:
        entries = ({"revision": self.change(), "source": table.name, "row_id": row_id} for row_id in ids)
        self.insert_all(removals, entries)


# These statements are cached, because building one takes longer than running it.


@cache
def _where_in(column: Column[Any], wanted: str) -> Executable:
    in_scope = select(column.table.c[wanted]).where(column.table.c.scope_id + 0 == bindparam("scope"))
    return in_scope.where(column.in_(bindparam("values", expanding=True)))


@cache
def _updating(table: Table) -> Executable:
    in_scope = table.c.scope_id + 0 == bindparam("scope")
    return update(table).where(in_scope, table.c.id.in_(bindparam("values", expanding=True)))


@cache
def _deleting(table: Table) -> Executable:
    in_scope = delete(table).where(table.c.scope_id + 0 == bindparam("scope"))
    return in_scope.where(table.c.id.in_(bindparam("values", expanding=True)))


@cache
def _inserting(table: Table) -> Executable:
    return insert(table)


@cache
def _returning_ids(table: Table) -> Executable:
    return insert(table).returning(table.c.id)


def inserted_ids(connection: Connection, table: Table, rows: Sequence[dict[str, Any]]) -> list[int]:
    """Inserts one or more rows, and returns their ids in order."""
    if connection.dialect.insert_returning:
        return sorted(connection.scalars(_returning_ids(table), rows))
    # SQLite has had RETURNING only since 3.35, and Debian 11 has 3.34.
    return [connection.execute(_inserting(table), row).lastrowid for row in rows]


def batched(values: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def by_weight(values: Iterable[T], weight: Callable[[T], int], most: int, heaviest: int) -> Iterator[list[T]]:
    """Yields batches. A batch ends once it has `most` values, or once their total weight reaches `heaviest`."""
    batch = []
    total = 0
    for value in values:
        batch.append(value)
        total += weight(value)
        if total >= heaviest or len(batch) >= most:
            yield batch
            batch = []
            total = 0
    if batch:
        yield batch


def keyring_of(connection: Connection) -> Keyring:
    keyring: Keyring = connection.get_execution_options()["keyring"]
    return keyring


def owner(tenant: str, user: str, space: str) -> bytes:
    """Returns the associated data that binds a scope's ciphertext to the scope. No id can hold the separator."""
    return f"{tenant}\n{user}\n{space}".encode()


def find(connection: Connection, scope: Scope) -> ScopeTransaction | None:
    return _find(connection, _BY_NAME, vars(scope))


def by_id(connection: Connection, scope_id: int) -> ScopeTransaction | None:
    return _find(connection, _BY_ID, {"scope": scope_id})


def lock_if_free(connection: Connection, scope_id: int) -> bool:
    return connection.execute(_IF_FREE, {"scope": scope_id}).first() is not None


def find_or_create(connection: Connection, scope: Scope) -> ScopeTransaction:
    tx = find(connection, scope)
    if tx:
        return tx

    data_key = keyring_of(connection).new_key(owner(**vars(scope)))
    values = {**vars(scope), "revision": 0, "data_key": data_key}
    (scope_id,) = inserted_ids(connection, scopes, [values])
    row = connection.execute(_ROW, {"scope": scope_id}).one()
    return _transaction(connection, row)


def within(tenant: str, user: str | None, space: str | None) -> ColumnElement[bool]:
    """Returns the condition for the scopes of a tenant, a user or a space. None matches all."""
    named = ((scopes.c.tenant, tenant), (scopes.c.user, user), (scopes.c.space, space))
    return and_(*(column == value for column, value in named if value is not None))


def scope_of(tx: ScopeTransaction) -> Scope:
    row = tx.connection.execute(_ROW, {"scope": tx.id}).one()
    return stored_scope(row.tenant, row.user, row.space)


def spaces_of(connection: Connection, scope: Scope, all_spaces: bool) -> dict[str, int]:
    """Returns scope ids by space: only this scope's, or with `all_spaces` those of all its user's scopes."""
    query = select(scopes.c.space, scopes.c.id).where(scopes.c.tenant == scope.tenant, scopes.c.user == scope.user)
    rows = sorted(connection.execute(query))
    return {space: scope_id for space, scope_id in rows if all_spaces or space == scope.space}


def _find(connection: Connection, query: Select[*tuple[Any, ...]], values: dict[str, Any]) -> ScopeTransaction | None:
    """Returns the scope that the query selects. In a write, it also locks the scope's row."""
    if connection.info["writing"]:
        query = _LOCKED[query]
    row = connection.execute(query, values).first()
    return _transaction(connection, row) if row else None


def _transaction(connection: Connection, row: Row[*tuple[Any, ...]]) -> ScopeTransaction:
    if row.data_key:
        codec = keyring_of(connection).codec(row.data_key, owner(row.tenant, row.user, row.space))
    else:
        codec = Codec()
    return ScopeTransaction(connection, row.id, row.revision, codec, row.pruned_to)
