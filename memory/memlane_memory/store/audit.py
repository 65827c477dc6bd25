"""Who did what, and when. It holds ids and counts, never remembered text, and the database refuses to change it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from sqlalchemy import Connection, insert, select

from memlane_memory.model import Scope
from memlane_memory.store.schema import audit


@dataclass(frozen=True, kw_only=True)
class AuditEvent:
    actor: str
    """A key's id, or `local`, `link`, `library`, `policy` or `chat`."""
    action: str
    tenant: str
    user: str | None = None
    space: str | None = None
    target: str | None = None
    counts: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, actor: str, action: str, scope: Scope, target: str | None = None) -> "AuditEvent":
        return cls(
            actor=actor, action=action, tenant=scope.tenant, user=scope.user, space=scope.space or None, target=target
        )


@dataclass(frozen=True, kw_only=True)
class AuditEntry(AuditEvent):
    id: int
    at: float


def record(connection: Connection, event: AuditEvent, now: float) -> None:
    connection.execute(insert(audit).values(at=now, **asdict(event) | {"counts": dict(event.counts)}))


def page(
    connection: Connection, tenant: str | None, user: str | None, before: int | None, limit: int
) -> list[AuditEntry]:
    query = select(audit).order_by(audit.c.id.desc()).limit(limit)
    for column, value in ((audit.c.tenant, tenant), (audit.c.user, user)):
        query = query.where(column == value) if value else query
    return [
        AuditEntry(**row._asdict()) for row in connection.execute(query.where(audit.c.id < before) if before else query)
    ]
