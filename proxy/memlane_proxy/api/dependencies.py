"""What the routes ask of a request."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Header, Query, Request
from pydantic import BaseModel

from memlane_memory import Scope
from memlane_memory.for_proxy.helpers import run_by_size
from memlane_proxy.auth.caller import Caller
from memlane_proxy.auth.identity import scope_of
from memlane_proxy.http.body import parse_object
from memlane_proxy.http.errors import ApiError, Skip
from memlane_proxy.http.validation import Model, validated
from memlane_proxy.services import Services

T = TypeVar("T")

_LARGEST_FORM = 2**20


async def services_of(request: Request) -> Services:
    found: Services = request.state.services
    return found


async def managed_scope(
    request: Request,
    space: Annotated[str, Query(description="The same as X-Memory-Space.")] = "",
    _: Annotated[str, Header(alias="X-Memory-User", description="Unless the key is bound to a user.")] = "",
) -> Scope:
    request.state.caller.require("manage")
    if name := request.path_params.get("shared"):
        return shared_scope(request.state.caller, name, writes=request.method != "GET")
    services = await services_of(request)
    try:
        scope = scope_of(request.state.call, request.state.caller, {}, services.settings, services.front_ends)
    except Skip as skip:
        raise ApiError(400, "missing_user", f"Name the user in X-Memory-User ({skip}).") from None
    return replace(scope, space=space or scope.space)


def shared_scope(caller: Caller, name: str, *, writes: bool) -> Scope:
    if writes and caller.user:
        raise ApiError(403, "wrong_user", "Writing to a shared memory needs a key that is bound to no user.")
    if not caller.reads(name):
        raise ApiError(403, "not_granted", "This key has not been granted this shared memory.")
    return Scope.shared(name, tenant=caller.tenant)


async def is_user(request: Request) -> bool:
    """Whether the caller is the user themselves, who cannot change what is locked."""
    return bool(request.state.caller.user)


async def admin(request: Request) -> Caller:
    caller: Caller = request.state.caller
    caller.require("admin")
    return caller


async def actor_of(request: Request) -> str:
    """The caller's name in the audit log."""
    caller: Caller = request.state.caller
    return caller.actor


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
    """For the routes that take a few fields."""
    data = await request.state.call.body(_LARGEST_FORM)
    return await run_by_size(len(data), lambda: validated(parse_object(data), model))


async def read_large_body(request: Request, work: Callable[[bytes], T]) -> T:
    """Within the same limits as a chat's."""
    services = await services_of(request)
    return await services.parsing.run(work, await request.state.call.body(services.settings.max_body_mb * 2**20))


ServicesDep = Annotated[Services, Depends(services_of)]
ScopeDep = Annotated[Scope, Depends(managed_scope)]
AdminDep = Annotated[Caller, Depends(admin)]
ActorDep = Annotated[str, Depends(actor_of)]
AsUserDep = Annotated[bool, Depends(is_user)]
