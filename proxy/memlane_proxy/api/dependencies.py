"""What the routes ask of a request."""

import asyncio
from typing import Annotated, TypeVar

from fastapi import Depends, Request
from pydantic import BaseModel, ValidationError

from memlane_memory import Scope
from memlane_proxy.access import Caller
from memlane_proxy.body import parse_object
from memlane_proxy.errors import ApiError, Skip
from memlane_proxy.identity import scope_of
from memlane_proxy.services import Services

Model = TypeVar("Model", bound=BaseModel)


async def services(request: Request) -> Services:
    found: Services = request.app.state.services
    return found


async def managed_scope(request: Request) -> Scope:
    request.state.caller.require("manage")
    using = await services(request)
    try:
        return scope_of(request.state.call, request.state.caller, {}, using.settings, using.front_ends)
    except Skip as skip:
        raise ApiError(400, "missing_user", f"Name the user in X-Memory-User ({skip}).") from None


async def admin(request: Request) -> Caller:
    caller: Caller = request.state.caller
    caller.require("admin")
    return caller


async def read_body(request: Request, model: type[Model]) -> Model:
    """Within the same limits as a chat's, and off the event loop, since an import can be large."""
    data = await request.state.call.body((await services(request)).settings.max_body_mb * 2**20)
    try:
        return await asyncio.to_thread(lambda: model.model_validate(parse_object(data)))
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
        reason = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise ApiError(400, "invalid_value", f"{place}: {reason}. Nothing was changed.", place) from None


Using = Annotated[Services, Depends(services)]
ManagedScope = Annotated[Scope, Depends(managed_scope)]
Admin = Annotated[Caller, Depends(admin)]
