"""Keys over HTTP."""

import time
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict

from memlane_memory.store import keys
from memlane_memory.store.keys import Key, KeyRole
from memlane_proxy.api.dependencies import Admin, ServicesDep, body_of, read_body
from memlane_proxy.http.errors import ApiError

router = APIRouter(prefix="/v1/memory/keys", tags=["keys"])


class NewKey(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tenant: str | None = None
    user: str | None = None
    role: KeyRole = "manage"


@router.post("", status_code=201, openapi_extra=body_of(NewKey))
async def create_key(request: Request, caller: Admin, services: ServicesDep) -> dict[str, Any]:
    """The answer holds the key itself, which is never shown again."""
    wanted = await read_body(request, NewKey)
    tenant, secret = wanted.tenant or caller.tenant, keys.new_secret()
    if not caller.oversees(tenant):
        raise ApiError(403, "wrong_tenant", "This key can issue keys only for its own tenant.")
    key = await services.access.database.write(
        lambda connection: keys.add(connection, secret, tenant, wanted.user, wanted.role, time.time(), caller.actor),
        durable=True,
    )
    services.access.keys_changed()
    return asdict(key) | {"key": secret}


@router.get("")
async def list_keys(caller: Admin, services: ServicesDep) -> dict[str, list[Key]]:
    return {"data": [key for key in await services.access.database.read(keys.listed) if caller.oversees(key.tenant)]}


@router.delete("/{key_id}")
async def revoke_key(key_id: str, caller: Admin, services: ServicesDep) -> Key | None:
    if not any(key.id == key_id for key in (await list_keys(caller, services))["data"]):
        raise ApiError(404, "not_found", "There is no key with this id.")
    key = await services.access.database.write(
        lambda connection: keys.revoke(connection, key_id, time.time(), caller.actor), durable=True
    )
    services.access.keys_changed()
    return key
