"""The audit log: who did what, and when.

It holds ids and counts, never remembered text, and the database refuses to change it.
"""

from collections.abc import Mapping

from sqlalchemy import Connection, insert, select

from memlane_memory.store.schema import audit
from memlane_memory.values.operations import AuditEntry, AuditEvent


def record(connection: Connection, event: AuditEvent, now: float) -> None:
    connection.execute(insert(audit), vars(event) | {"at": now, "counts": dict(event.counts)})


def page(
    connection: Connection, equal: Mapping[str, str | None], since: float, until: float, before: int | None, limit: int
) -> list[AuditEntry]:
    """Returns entries, newest first. `equal` maps columns to the wanted values, and an empty value matches all."""
    conditions = [audit.c[name] == value for name, value in equal.items() if value]
    conditions += [audit.c.at >= since, audit.c.at < until]
    if before:
        conditions.append(audit.c.id < before)

    query = select(audit).where(*conditions).order_by(audit.c.id.desc()).limit(limit)
    return [AuditEntry(**row._asdict()) for row in connection.execute(query)]
