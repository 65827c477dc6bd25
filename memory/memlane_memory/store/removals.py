"""The log of deleted rows, for the indexes that mirror them. An entry is kept for a day or two."""

from collections import defaultdict

from sqlalchemy import Connection, bindparam, delete, func, select, update

from memlane_memory.store import store_metadata
from memlane_memory.store.schema import removals, scopes
from memlane_memory.store.scopes import ScopeTransaction, lock_if_free

_SEEN_UP_TO = "removals seen"
"""The name under which `store_metadata` has the highest id that the log had when it was last pruned."""
_SINCE = select(removals.c.source, removals.c.row_id).where(
    removals.c.scope_id == bindparam("scope"), removals.c.revision > bindparam("since")
)


def since(tx: ScopeTransaction, revision: int) -> dict[str, list[int]]:
    """Returns the ids of the rows that were deleted after a revision, by table name.

    An index that is older than the scope's `pruned_to` has to be rebuilt instead.
    """
    ids = defaultdict(list)
    for source, row_id in tx.connection.execute(_SINCE, {"scope": tx.id, "since": revision}):
        ids[source].append(row_id)
    return ids


def prune(connection: Connection) -> None:
    """Deletes the entries that were already there at the last call."""
    seen_up_to = int(store_metadata.get(connection, _SEEN_UP_TO) or 0)
    last_revisions = (
        select(removals.c.scope_id, func.max(removals.c.revision))
        .where(removals.c.id <= seen_up_to)
        .group_by(removals.c.scope_id)
    )
    for scope_id, revision in sorted(connection.execute(last_revisions)):
        # A scope that is being written to is left for the next time, since waiting for it could deadlock.
        if lock_if_free(connection, scope_id):
            connection.execute(update(scopes).where(scopes.c.id == scope_id).values(pruned_to=revision))
            connection.execute(delete(removals).where(removals.c.scope_id == scope_id, removals.c.revision <= revision))

    highest_id = connection.scalar(select(func.max(removals.c.id))) or 0
    store_metadata.put(connection, _SEEN_UP_TO, str(highest_id))
