"""Who did what, and when. It holds ids and counts, never remembered text, and the database refuses to change it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from sqlalchemy import Connection, insert, select

from memlane_memory.model import Scope
from memlane_memory.store.schema import audit


@dataclass(frozen=True, kw_only=True)
class Event:
    actor: str
    """A key's id, or `local`, `link`, `library` or `policy`."""
    action: str
    tenant: str
    user: str | None = None
    space: str | None = None
    target: str | None = None
    counts: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Logged(Event):
    id: int
    at: float


def record(connection: Connection, event: Event, now: float) -> None:
    connection.execute(insert(audit).values(at=now, **asdict(event) | {"counts": dict(event.counts)}))


def erased_since(connection: Connection, scope: Scope, moment: float) -> bool:
    """Whether the scope was erased as a whole: by itself, or with its user or tenant."""
    found = select(audit.c.id).where(
        audit.c.tenant == scope.tenant,
        (audit.c.space == scope.space) | audit.c.space.is_(None),
        audit.c.action == "erase",
        audit.c.target.in_(("space", "user", "tenant")) | audit.c.target.is_(None),
        audit.c.at >= moment,
    )
    # One query for the user and one for the tenant, so that each can use the index on both columns.
    return any(connection.scalar(found.where(audit.c.user == user).limit(1)) for user in (scope.user, None))


def page(connection: Connection, tenant: str | None, user: str | None, before: int | None, limit: int) -> list[Logged]:
    query = select(audit).order_by(audit.c.id.desc()).limit(limit)
    for column, value in ((audit.c.tenant, tenant), (audit.c.user, user)):
        query = query.where(column == value) if value else query
    return [
        Logged(**row._asdict()) for row in connection.execute(query.where(audit.c.id < before) if before else query)
    ]
