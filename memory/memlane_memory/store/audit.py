"""Who did what, and when. It holds ids and counts, never remembered text, and the database refuses to change it."""

from sqlalchemy import Connection, insert, select

from memlane_memory.operating import AuditEntry, AuditEvent
from memlane_memory.store.schema import audit


def record(connection: Connection, event: AuditEvent, now: float) -> None:
    connection.execute(insert(audit), vars(event) | {"at": now, "counts": dict(event.counts)})


def page(
    connection: Connection, tenant: str | None, user: str | None, before: int | None, limit: int
) -> list[AuditEntry]:
    query = select(audit).order_by(audit.c.id.desc()).limit(limit)
    for column, value in ((audit.c.tenant, tenant), (audit.c.user, user)):
        query = query.where(column == value) if value else query
    return [
        AuditEntry(**row._asdict()) for row in connection.execute(query.where(audit.c.id < before) if before else query)
    ]
