"""Who did what, and when. It holds ids and counts, never remembered text, and the database refuses to change it."""

from collections.abc import Mapping

from sqlalchemy import Connection, insert, select

from memlane_memory.store.schema import audit
from memlane_memory.values.operations import AuditEntry, AuditEvent


def record(connection: Connection, event: AuditEvent, now: float) -> None:
    connection.execute(insert(audit), vars(event) | {"at": now, "counts": dict(event.counts)})


def page(
    connection: Connection, equal: Mapping[str, str | None], since: float, until: float, before: int | None, limit: int
) -> list[AuditEntry]:
    """`equal` has values by column. An empty one matches all."""
    wanted = [audit.c[name] == value for name, value in equal.items() if value]
    wanted += [audit.c.at >= since, audit.c.at < until, *([audit.c.id < before] if before else [])]
    query = select(audit).where(*wanted).order_by(audit.c.id.desc()).limit(limit)
    return [AuditEntry(**row._asdict()) for row in connection.execute(query)]
