"""A tenant's policies: what is learnt from its chats."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request

from memlane_memory import Policy
from memlane_proxy.api.dependencies import ServicesDep, body_of, read_body
from memlane_proxy.auth.caller import Caller
from memlane_proxy.http.errors import ApiError
from memlane_proxy.schemas import NamedPolicy

router = APIRouter(prefix="/v1/memory/policies", tags=["policies"])


async def _unbound(request: Request) -> Caller:
    caller: Caller = request.state.caller
    caller.require("manage")
    if caller.user:
        raise ApiError(
            403, "wrong_user", "Policies hold for a whole tenant, so they need a key that is bound to no user."
        )
    return caller


UnboundDep = Annotated[Caller, Depends(_unbound)]


@router.get("")
async def list_policies(caller: UnboundDep, services: ServicesDep) -> dict[str, list[NamedPolicy]]:
    found = await services.memory.admin.policies.all(caller.tenant)
    return {"data": [NamedPolicy(name=name, **policy.model_dump()) for name, policy in found.items()]}


@router.put("/{name}", openapi_extra=body_of(Policy))
async def put_policy(name: str, request: Request, caller: UnboundDep, services: ServicesDep) -> Policy:
    """Create or replace it. The one called `default` holds for requests that name none."""
    policy = await read_body(request, Policy)
    await services.memory.admin.policies.put(caller.tenant, name, policy, actor=caller.actor)
    return policy


@router.get("/{name}")
async def get_policy(name: str, caller: UnboundDep, services: ServicesDep) -> Policy:
    return await services.memory.admin.policies.get(caller.tenant, name)


@router.delete("/{name}")
async def delete_policy(name: str, caller: UnboundDep, services: ServicesDep) -> dict[str, bool]:
    await services.memory.admin.policies.delete(caller.tenant, name, actor=caller.actor)
    return {"deleted": True}
