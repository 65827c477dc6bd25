"""Brings stored data under the current master key. Each scope is one transaction, so it can be stopped and resumed."""

from sqlalchemy import Connection, LargeBinary, bindparam, func, select, update

from memlane_memory.errors import StoreError
from memlane_memory.store import scopes, store_metadata
from memlane_memory.store.codec import Codec
from memlane_memory.store.schema import metadata
from memlane_memory.store.schema import scopes as scope_rows

_FACT = "master key"
_MASTER_ID = func.substr(scope_rows.c.data_key, 1, 8, type_=LargeBinary)
_PAGE = 1000


def check(connection: Connection) -> None:
    """Reads only, so that a wrong key changes nothing."""
    keyring = scopes.keyring_of(connection)
    used = set(connection.scalars(select(_MASTER_ID).distinct())) - {None}
    used |= {bytes.fromhex(recorded)} if (recorded := store_metadata.get(connection, _FACT)) else set()
    if used and not keyring.current:
        raise StoreError("The memory is encrypted, and no master key is set. Set MEMLANE_MASTER_KEY.")
    if not all(map(keyring.knows, used)):
        raise StoreError(
            "MEMLANE_MASTER_KEY is not the key that encrypted the memory. "
            "To change keys, also set MEMLANE_OLD_MASTER_KEY."
        )


def outstanding(connection: Connection) -> list[int]:
    """Records the current key, and returns the scopes that are not under it."""
    if not (current := scopes.keyring_of(connection).current):
        return []
    store_metadata.put(connection, _FACT, current.hex())
    return list(connection.scalars(select(scope_rows.c.id).where(scopes.IS_LIVE, _MASTER_ID.is_distinct_from(current))))


def bring_under_key(connection: Connection, scope_id: int) -> None:
    keyring = scopes.keyring_of(connection)
    row = connection.execute(select(scope_rows).where(scope_rows.c.id == scope_id).with_for_update()).first()
    if row is None:
        return
    owner = scopes.owner(row.tenant, row.user, row.space)
    wrapped = keyring.rewrapped(row.data_key, owner) if row.data_key else keyring.new_key(owner)
    connection.execute(update(scope_rows).where(scope_rows.c.id == scope_id).values(data_key=wrapped))
    if not row.data_key:
        _seal_rows(connection, scope_id, keyring.codec(wrapped, owner))


def _seal_rows(connection: Connection, scope_id: int, codec: Codec) -> None:
    for table in metadata.sorted_tables:
        sealed = [column for column in table.c if isinstance(column.type, LargeBinary) and "scope_id" in table.c]
        if not sealed:
            continue
        ids = connection.scalars(select(table.c.id).where(table.c.scope_id == scope_id)).all()
        for some in scopes.batched(ids, _PAGE):
            rows = connection.execute(select(table.c.id, *sealed).where(table.c.id.in_(some)))
            values = [
                {"row": row[0]}
                | {c.name: v if v is None else codec.seal(v) for c, v in zip(sealed, row[1:], strict=True)}
                for row in rows
            ]
            connection.execute(update(table).where(table.c.id == bindparam("row")), values)
