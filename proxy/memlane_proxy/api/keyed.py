"""Routes for items that are stored under the operator's own ids, one at a time and in batches."""

from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import AfterValidator, BaseModel, ConfigDict, FailFast, Field

from memlane_memory import InvalidInput, ItemView, KeyedItem, Scope, Synced
from memlane_proxy.api.dependencies import (
    ActorDep,
    AsUserDep,
    ScopeDep,
    ServicesDep,
    body_of,
    managed_scope,
    read_body,
    read_large_body,
)
from memlane_proxy.api.pagination import Moment
from memlane_proxy.auth.caller import Caller
from memlane_proxy.auth.identity import is_placeholder, space_of
from memlane_proxy.http.body import parse_object
from memlane_proxy.http.errors import ApiError
from memlane_proxy.http.validation import validated
from memlane_proxy.schemas import Erased

router = APIRouter(prefix="/v1/memory/items", tags=["items by key"])


def _valid_user(name: str) -> str:
    if is_placeholder(name):
        raise ValueError("an unfilled placeholder")
    try:
        return Scope(user=name).user
    except InvalidInput as error:
        raise ValueError(str(error).rstrip(".")) from None


class Record(KeyedItem):
    happened_at: Moment | None = None
    expires_at: Moment | None = None


class UnkeyedRecord(Record):
    key: str = Field("", description="It may be left out, since the path has it.")


class UsersRecord(Record):
    user: Annotated[str, AfterValidator(_valid_user)] | None = None
    """By default the one that the request names."""


class Batch(BaseModel):
    model_config = ConfigDict(extra="forbid")

    items: Annotated[list[UsersRecord], Field(max_length=1000), FailFast()]


@router.put("/by-key/{key:path}", openapi_extra=body_of(UnkeyedRecord))
async def put_item(
    key: str, request: Request, scope: ScopeDep, services: ServicesDep, actor: ActorDep, as_user: AsUserDep
) -> ItemView:
    """Create or replace it. Its old text stays in its history, and the same again changes nothing."""
    sent = await read_body(request, UnkeyedRecord)
    if sent.key not in ("", key):
        raise ApiError(400, "invalid_value", "key: It differs from the path's. Nothing was changed.", "key")

    given = {name: getattr(sent, name) for name in sent.model_fields_set}
    item = validated(given | {"key": key}, KeyedItem)
    return await services.memory.put(scope, item, as_user=as_user, actor=actor)


@router.get("/by-key/{key:path}")
async def get_item_by_key(key: str, scope: ScopeDep, services: ServicesDep) -> ItemView:
    return await services.memory.item_by_key(scope, key)


@router.delete("/by-key/{key:path}")
async def forget_item_by_key(
    key: str, scope: ScopeDep, services: ServicesDep, actor: ActorDep, as_user: AsUserDep
) -> Erased:
    """Forget it, with its history."""
    item = await services.memory.item_by_key(scope, key)
    return Erased(erased=await services.memory.forget(scope, item.id, as_user=as_user, actor=actor))


@router.post("/batch", openapi_extra=body_of(Batch))
async def put_items(
    request: Request, services: ServicesDep, actor: ActorDep, as_user: AsUserDep, space: str = ""
) -> Synced:
    """Up to 1,000 items by key, of any users. A bad one is named by its place, and then none is stored."""
    caller: Caller = request.state.caller
    caller.require("manage")
    batch = await read_large_body(request, _parse_batch)
    space = space or space_of(request.state.call)
    is_shared = "shared" in request.path_params

    # The request need not name a user if every record names its own.
    default_scope = None
    if is_shared or not all(record.user for record in batch.items):
        default_scope = await managed_scope(request, space)

    scoped_records = []
    for index, record in enumerate(batch.items):
        if not record.user:
            assert default_scope
            scope = default_scope
        elif is_shared:
            raise _user_error(index, 400, "invalid_value", "A shared memory has no users")
        elif caller.user not in (None, record.user):
            raise _user_error(index, 403, "wrong_user", "This key is bound to another user")
        else:
            scope = Scope(tenant=caller.tenant, user=record.user, space=space)
        scoped_records.append((scope, record))
    return await services.memory.put_all(scoped_records, as_user=as_user, actor=actor)


def _parse_batch(data: bytes) -> Batch:
    return validated(parse_object(data), Batch)


def _user_error(index: int, status: int, code: str, reason: str) -> ApiError:
    """Returns an error about the `user` of the batch's record at `index`."""
    place = f"items[{index}].user"
    return ApiError(status, code, f"{place}: {reason}. Nothing was changed.", place)
