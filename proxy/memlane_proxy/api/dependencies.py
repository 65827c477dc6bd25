"""What the routes ask of a request."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Header, Query, Request
from pydantic import BaseModel, ValidationError

from memlane_memory import Scope
from memlane_memory.courtesy import apart
from memlane_memory.store.audit import Event
from memlane_proxy.access import Caller
from memlane_proxy.body import parse_object
from memlane_proxy.errors import ApiError, Skip, place_and_reason
from memlane_proxy.identity import scope_of
from memlane_proxy.services import Services

Model = TypeVar("Model", bound=BaseModel)


async def services(request: Request) -> Services:
    found: Services = request.app.state.services
    return found


async def managed_scope(
    request: Request,
    space: Annotated[str, Query(description="The same as X-Memory-Space.")] = "",
    _: Annotated[str, Header(alias="X-Memory-User", description="Unless the key is bound to a user.")] = "",
) -> Scope:
    request.state.caller.require("manage")
    using = await services(request)
    try:
        scope = scope_of(request.state.call, request.state.caller, {}, using.settings, using.front_ends)
    except Skip as skip:
        raise ApiError(400, "missing_user", f"Name the user in X-Memory-User ({skip}).") from None
    return replace(scope, space=space or scope.space)


async def admin(request: Request) -> Caller:
    caller: Caller = request.state.caller
    caller.require("admin")
    return caller


class Actor:
    """Makes the caller's entries for the audit log."""

    def __init__(self, request: Request) -> None:
        self._name: str = request.state.caller.actor

    def __call__(
        self, action: str, scope: Scope, target: str | None = None, counts: Mapping[str, int] | None = None
    ) -> Event:
        whose = {"tenant": scope.tenant, "user": scope.user}
        return Event(
            actor=self._name, action=action, space=scope.space or None, target=target, counts=counts or {}, **whose
        )


class Erased(BaseModel):
    erased: dict[str, int]
    """How many of each kind of thing."""


def body_of(model: type[BaseModel]) -> dict[str, Any]:
    """Describes a body that `read_body` reads, and that FastAPI therefore does not know of."""

    def inlined(node: Any) -> Any:
        if isinstance(node, dict):
            return (
                inlined(parts[node["$ref"].rpartition("/")[2]])
                if "$ref" in node
                else {k: inlined(v) for k, v in node.items()}
            )
        return list(map(inlined, node)) if isinstance(node, list) else node

    schema = model.model_json_schema()
    parts = schema.pop("$defs", {})
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": inlined(schema)}}}}


async def read_body(request: Request, model: type[Model]) -> Model:
    return await validated(await read_json(request), model)


async def read_json(request: Request) -> dict[str, Any]:
    """Within the same limits as a chat's, and off the event loop, since an import can be large."""
    data = await request.state.call.body((await services(request)).settings.max_body_mb * 2**20)
    return await asyncio.to_thread(parse_object, data)


async def validated(value: dict[str, Any], model: type[Model]) -> Model:
    try:
        return await apart(partial(model.model_validate, value))
    except ValidationError as error:
        place, reason = place_and_reason(error)
        raise ApiError(400, "invalid_value", f"{place}: {reason}. Nothing was changed.", place) from None


Using = Annotated[Services, Depends(services)]
ManagedScope = Annotated[Scope, Depends(managed_scope)]
Admin = Annotated[Caller, Depends(admin)]
Acting = Annotated[Actor, Depends()]
