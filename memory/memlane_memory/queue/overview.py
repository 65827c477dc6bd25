"""The queue as an operator sees it. A tenant of None stands for all."""

from sqlalchemy import ColumnElement, Connection, func, select, true, update

from memlane_memory.operating import FailedJob, QueueDepth
from memlane_memory.store.schema import jobs, scopes

_MOST_LISTED = 200


def lanes(connection: Connection, tenant: str | None, now: float) -> list[QueueDepth]:
    waiting = ~jobs.c.failed
    counts = (
        func.count().filter(waiting),
        func.count().filter(jobs.c.failed),
        func.min(jobs.c.created_at).filter(waiting),
    )
    rows = connection.execute(select(jobs.c.kind, *counts).where(_of(tenant)).group_by(jobs.c.kind))
    return [QueueDepth(kind, due, lost, round(max(now - (oldest or now), 0), 1)) for kind, due, lost, oldest in rows]


def failed(connection: Connection, tenant: str | None) -> list[FailedJob]:
    query = select(jobs.c.id, jobs.c.kind, scopes.c.tenant, scopes.c.user, jobs.c.attempts, jobs.c.error).join_from(
        jobs, scopes
    )
    return [
        FailedJob(*row)
        for row in connection.execute(
            query.where(jobs.c.failed, _of(tenant)).order_by(jobs.c.id.desc()).limit(_MOST_LISTED)
        )
    ]


def retry(connection: Connection, job_id: int, tenant: str | None, now: float) -> bool:
    job = update(jobs).where(jobs.c.id == job_id, jobs.c.failed, _of(tenant))
    return connection.execute(job.values(failed=False, attempts=0, starts=0, outages=0, due_at=now)).rowcount > 0


def _of(tenant: str | None) -> ColumnElement[bool]:
    return (
        jobs.c.scope_id.in_(select(scopes.c.id).where(scopes.c.tenant == tenant).correlate(None)) if tenant else true()
    )
