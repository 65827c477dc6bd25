"""Routes for a tenant's policies, which say what is learnt from its chats."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field

from memlane_memory import ExtractionError, Message, OverCap, Policy, PolicyTrial
from memlane_proxy.api.dependencies import ServicesDep, body_of, read_body
from memlane_proxy.auth.caller import Caller
from memlane_proxy.http.errors import ApiError
from memlane_proxy.schemas import NamedPolicy

router = APIRouter(prefix="/v1/memory/policies", tags=["policies"])


class SampleMessage(BaseModel):
    role: Literal["user", "assistant"]
    content: str = Field(min_length=1, max_length=2000)
    name: str | None = Field(None, max_length=256)


class Sample(BaseModel):
    model_config = ConfigDict(extra="forbid")

    policy: Policy
    messages: list[SampleMessage] = Field(min_length=1, max_length=24)
    model: str | None = Field(None, description="The one that distils, unless MEMLANE_EXTRACTION_MODEL is set.")


async def _unbound(request: Request) -> Caller:
    """Returns the caller, who must have the role `manage` and be bound to no user."""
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
    policies = await services.memory.admin.policies.all(caller.tenant)
    return {"data": [NamedPolicy(name=name, **policy.model_dump()) for name, policy in policies.items()]}


@router.post("/try", openapi_extra=body_of(Sample))
async def try_policy(request: Request, caller: UnboundDep, services: ServicesDep) -> PolicyTrial:
    """What a policy would learn from a sample chat. It makes at most one call, and stores nothing."""
    sample = await read_body(request, Sample)
    chat = [Message(message.role, message.content, name=message.name) for message in sample.messages]
    model = services.extractors.for_request(sample.model, caller, request.state.call)
    try:
        return await services.memory.admin.try_policy(sample.policy, chat, model=model, tenant=caller.tenant)
    except OverCap as error:
        raise ApiError(429, "extraction_cap", str(error)) from None
    except ExtractionError as error:
        raise ApiError(502, "extraction_failed", str(error)) from None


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
