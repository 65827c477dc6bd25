"""Who owns the responses and items that a provider stores, and what each response has been shown."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields

from sqlalchemy import Connection, delete, select

from memlane_memory.store.backend import hold
from memlane_memory.store.schema import provider_ids
from memlane_memory.store.scopes import batched
from memlane_memory.values.chats import digest


@dataclass(frozen=True, kw_only=True)
class ResponseOwner:
    tenant: str
    owner: str
    """A hash of the user's id, which must outlive their erasure."""
    model: str
    turn_key: str | None = None
    tokens: int = 0
    passage_ids: Sequence[int] = field(default_factory=tuple)
    item_ids: Sequence[int] = field(default_factory=tuple)
    """Of all the blocks in its chain."""


def find(connection: Connection, ids: Sequence[str]) -> dict[str, ResponseOwner]:
    rows = (
        row
        for some in batched(ids)
        for row in connection.execute(select(provider_ids).where(provider_ids.c.id.in_(some)))
    )
    return {
        row.id: ResponseOwner(**{each.name: row._mapping[each.name] for each in fields(ResponseOwner)}) for row in rows
    }


def record(connection: Connection, ids: Sequence[str], owned: ResponseOwner, now: float) -> None:
    """An id keeps its first owner."""
    for name in sorted(ids):
        hold(connection, "provider id", digest(name))
    known = find(connection, ids)
    taken = {name for name, each in known.items() if (each.tenant, each.owner) != (owned.tenant, owned.owner)}
    if own := list(set(ids) - taken):
        connection.execute(delete(provider_ids).where(provider_ids.c.id.in_(own)))
        connection.execute(provider_ids.insert(), [{"id": name, "created_at": now, **asdict(owned)} for name in own])


def expire(connection: Connection, before: float) -> None:
    connection.execute(delete(provider_ids).where(provider_ids.c.created_at < before))
