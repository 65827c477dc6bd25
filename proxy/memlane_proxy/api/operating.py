"""For whoever runs the server or a tenant: users, tenants, the queue and the audit log."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict
from sqlalchemy import Connection

from memlane_config.values import Retention
from memlane_memory.errors import NotFound
from memlane_memory.manage import browsing
from memlane_memory.manage.browsing import UserView
from memlane_memory.queue import overview
from memlane_memory.queue.overview import FailedJob, QueueDepth
from memlane_memory.store import audit, user_settings
from memlane_memory.store.audit import AuditEntry, AuditEvent
from memlane_memory.store.user_settings import UserSettings
from memlane_proxy.api.dependencies import Admin, Erased, ServicesDep, body_of, read_body
from memlane_proxy.api.paging import Id, Page, Paged, page_of
from memlane_proxy.auth.access import Caller

router = APIRouter(prefix="/v1/memory", tags=["operating"])


class TenantSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    retention_days: Retention


class Tenant(BaseModel):
    id: str
    users: int
    retention_days: dict[str, float]


class Queue(BaseModel):
    lanes: list[QueueDepth]
    failed: list[FailedJob]


@router.get("/users")
async def list_users(
    request: Request, services: ServicesDep, cursor: str = "", limit: Annotated[int, Query(ge=1, le=500)] = 50
) -> Page[UserView]:
    """Of the key's tenant. A key that is bound to a user sees only them."""
    caller: Caller = request.state.caller
    caller.require("manage")
    read = partial(browsing.users, tenant=caller.tenant, only=caller.user, after=cursor, limit=limit + 1)
    return page_of(await services.memory.parts.database.read(read), limit, lambda user: user.id)


@router.get("/tenants")
async def list_tenants(caller: Admin, services: ServicesDep) -> Page[Tenant]:
    def read(connection: Connection) -> list[Tenant]:
        return [
            Tenant(id=name, users=users, retention_days=dict(user_settings.find(connection, name).retention_days))
            for name, users in sorted(browsing.tenants(connection).items())
            if caller.oversees(name)
        ]

    return Page(data=await services.memory.parts.database.read(read))


@router.patch("/tenants/{tenant:path}", openapi_extra=body_of(TenantSettings))
async def change_tenant(tenant: str, request: Request, caller: Admin, services: ServicesDep) -> TenantSettings:
    def change(connection: Connection) -> None:
        user_settings.save(connection, tenant, "", UserSettings(**choices.model_dump()))
        audit.record(
            connection,
            AuditEvent(actor=caller.actor, action="change", tenant=tenant, target="tenant"),
            services.manager.now(),
        )

    await _require_tenant(tenant, caller, services)
    choices = await read_body(request, TenantSettings)
    await services.memory.parts.database.write(change, durable=True)
    return choices


@router.delete("/tenants/{tenant:path}")
async def erase_tenant(tenant: str, caller: Admin, services: ServicesDep) -> Erased:
    """Erase all of its users. Its keys stay valid until they are revoked."""
    await _require_tenant(tenant, caller, services)
    return Erased(
        erased=await services.manager.erase_whole(
            AuditEvent(actor=caller.actor, action="erase", tenant=tenant, target="tenant")
        )
    )


@router.get("/queue")
async def get_queue(caller: Admin, services: ServicesDep) -> Queue:
    def read(connection: Connection) -> Queue:
        return Queue(
            lanes=overview.lanes(connection, caller.confined_to, services.manager.now()),
            failed=overview.failed(connection, caller.confined_to),
        )

    return await services.memory.parts.database.read(read)


@router.post("/queue/{job_id}/retry")
async def retry_job(job_id: Id, caller: Admin, services: ServicesDep) -> dict[str, bool]:
    retry = partial(overview.retry, job_id=job_id, tenant=caller.confined_to, now=services.manager.now())
    if not await services.memory.parts.database.write(retry):
        raise NotFound("There is no failed job with this id.")
    return {"queued": True}


@router.get("/audit")
async def audit_log(caller: Admin, services: ServicesDep, window: Paged, user: str | None = None) -> Page[AuditEntry]:
    read = partial(audit.page, tenant=caller.confined_to, user=user, before=window.cursor, limit=window.limit + 1)
    return page_of(await services.memory.parts.database.read(read), window.limit, lambda entry: entry.id)


async def _require_tenant(tenant: str, caller: Caller, services: ServicesDep) -> None:
    known = {caller.tenant, *await services.memory.parts.database.read(browsing.tenants)}
    if tenant not in known or not caller.oversees(tenant):
        raise NotFound("There is no tenant with this id.")
