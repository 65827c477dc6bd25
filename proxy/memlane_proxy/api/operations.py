"""Routes for whoever runs the server or a tenant: users, tenants, the queue and the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from memlane_config.values import Retention
from memlane_memory import AuditEntry, NotFound, QueueView, TenantView, UserView
from memlane_proxy.api.dependencies import AdminDep, ServicesDep, body_of, read_body
from memlane_proxy.api.pagination import Id, PeriodDep, WindowDep, page_of
from memlane_proxy.auth.caller import Caller
from memlane_proxy.http.errors import ApiError
from memlane_proxy.schemas import Erased, Page
from memlane_proxy.services import Services

router = APIRouter(prefix="/v1/memory", tags=["operating"])


class TenantSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    retention_days: Retention = Field({}, description="If it is left out, it stays as it is.")
    extraction_daily_tokens: int | None = Field(None, description="The tenant's cap, or null for none. Likewise.")


@router.get("/users")
async def list_users(
    request: Request,
    services: ServicesDep,
    q: Annotated[str, Query(max_length=256, description="Part of an id.")] = "",
    cursor: str = "",
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> Page[UserView]:
    """Of the key's tenant. A key that is bound to a user sees only them."""
    caller: Caller = request.state.caller
    caller.require("manage")
    users = await services.memory.admin.users(
        caller.tenant, only=caller.user, containing=q, after=cursor, limit=limit + 1
    )
    return page_of(users, limit, lambda user: user.id)


@router.get("/tenants")
async def list_tenants(caller: AdminDep, services: ServicesDep) -> Page[TenantView]:
    tenants = await services.memory.admin.tenants()
    return Page(data=[tenant for tenant in tenants if caller.oversees(tenant.id)])


@router.patch("/tenants/{tenant:path}", openapi_extra=body_of(TenantSettings), response_model_exclude_unset=True)
async def change_tenant(tenant: str, request: Request, caller: AdminDep, services: ServicesDep) -> TenantSettings:
    await _require_tenant(tenant, caller, services)
    settings = await read_body(request, TenantSettings)
    given = settings.model_dump(exclude_unset=True)
    admin = services.memory.admin
    if "extraction_daily_tokens" in given:
        if caller.confined_to:
            raise ApiError(403, "wrong_tenant", "Only an admin of the tenant `default` can change a tenant's cap.")
        await admin.set_cap(tenant, settings.extraction_daily_tokens, actor=caller.actor)
    if "retention_days" in given:
        await admin.set_retention(tenant, given["retention_days"], actor=caller.actor)
    return settings


@router.delete("/tenants/{tenant:path}")
async def erase_tenant(tenant: str, caller: AdminDep, services: ServicesDep) -> Erased:
    """Erase all of its users. Its keys stay valid until they are revoked."""
    await _require_tenant(tenant, caller, services)
    return Erased(erased=await services.memory.admin.erase_tenant(tenant, actor=caller.actor))


@router.get("/queue")
async def get_queue(caller: AdminDep, services: ServicesDep) -> QueueView:
    return await services.memory.admin.queue(caller.confined_to)


@router.post("/queue/retry")
async def retry_all(caller: AdminDep, services: ServicesDep) -> dict[str, int]:
    """Queue every failed job again."""
    return {"queued": await services.memory.admin.retry_all(caller.confined_to)}


@router.post("/queue/{job_id}/retry")
async def retry_job(job_id: Id, caller: AdminDep, services: ServicesDep) -> dict[str, bool]:
    await services.memory.admin.retry(job_id, caller.confined_to)
    return {"queued": True}


@router.get("/audit")
async def audit_log(
    caller: AdminDep,
    services: ServicesDep,
    window: WindowDep,
    period: PeriodDep,
    tenant: str | None = None,
    user: str | None = None,
    actor: str | None = None,
    action: str | None = None,
) -> Page[AuditEntry]:
    if tenant and not caller.oversees(tenant):
        return Page(data=[])

    entries = await services.memory.admin.audit(
        tenant or caller.confined_to,
        user=user,
        actor=actor,
        action=action,
        where=period,
        before=window.cursor,
        limit=window.limit + 1,
    )
    return page_of(entries, window.limit, lambda entry: entry.id)


async def _require_tenant(tenant: str, caller: Caller, services: Services) -> None:
    """Raises NotFound unless the tenant exists and the caller oversees it. The caller's own tenant always exists."""
    stored_ids = {view.id for view in await services.memory.admin.tenants()}
    exists = tenant == caller.tenant or tenant in stored_ids
    if not exists or not caller.oversees(tenant):
        raise NotFound("There is no tenant with this id.")
