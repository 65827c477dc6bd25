"""The queue as an operator sees it. A tenant of None stands for all."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, func, select, true, update

from memlane_memory.operating import FailedJob, QueueDepth, WaitingUser
from memlane_memory.queue.jobs import NEED_A_MODEL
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
    columns = (*jobs.c["id", "kind"], *scopes.c["tenant", "user"], *jobs.c["attempts", "error", "failed_at"])
    query = select(*columns).join_from(jobs, scopes).where(jobs.c.failed, _of(tenant))
    return [FailedJob(*row) for row in connection.execute(query.order_by(jobs.c.id.desc()).limit(_MOST_LISTED))]


def waiting_for_key(connection: Connection, tenant: str | None, holders: Collection[str]) -> list[WaitingUser]:
    """`holders` are the processes that may hold one. Those with the most jobs come first."""
    keyless = jobs.c.key_holder.is_(None) | jobs.c.key_holder.not_in(holders)
    query = select(*scopes.c["tenant", "user"], func.count()).join_from(jobs, scopes)
    query = query.where(jobs.c.kind.in_(NEED_A_MODEL), ~jobs.c.failed, keyless, _of(tenant))
    query = query.group_by(*scopes.c["tenant", "user"]).order_by(func.count().desc()).limit(_MOST_LISTED)
    return [WaitingUser(row.tenant, row.user, row[-1]) for row in connection.execute(query)]


def retry(connection: Connection, job_id: int | None, tenant: str | None, now: float) -> int:
    """That job, or all that have failed. Returns how many."""
    these = update(jobs).where(true() if job_id is None else jobs.c.id == job_id, jobs.c.failed, _of(tenant))
    return connection.execute(these.values(failed=False, attempts=0, starts=0, outages=0, due_at=now)).rowcount


def _of(tenant: str | None) -> ColumnElement[bool]:
    return (
        jobs.c.scope_id.in_(select(scopes.c.id).where(scopes.c.tenant == tenant).correlate(None)) if tenant else true()
    )
