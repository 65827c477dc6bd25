"""A tenant's shared memories. Each has those of a user's routes that concern items."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Request
from fastapi.routing import APIRoute

from memlane_memory import SharedView
from memlane_proxy.api import export_import, history, items, keyed, memory
from memlane_proxy.api.dependencies import ServicesDep
from memlane_proxy.auth.caller import Caller
from memlane_proxy.schemas import Page

_ROOT = "/v1/memory"
_OF_ITEMS = ("", "items", "profile", "search", "erasure", "export", "import", "flush")

router = APIRouter(prefix=f"{_ROOT}/shared", tags=["shared"])


@router.get("")
async def list_shared(request: Request, services: ServicesDep) -> Page[SharedView]:
    """Those that the key may read. One comes to be with its first item."""
    caller: Caller = request.state.caller
    caller.require("manage")
    return Page(data=[each for each in await services.memory.admin.shared(caller.tenant) if caller.reads(each.name)])


async def _name(shared: Annotated[str, Path(description="The shared memory's name.")]) -> None:
    """Only describes it. `managed_scope` reads it."""


for part in (keyed, items, history, memory, export_import):
    for route in part.router.routes:
        if isinstance(route, APIRoute) and f"{(path := route.path.removeprefix(_ROOT))}/".split("/")[1] in _OF_ITEMS:
            router.add_api_route(
                f"/{{shared}}{path}",
                route.endpoint,
                methods=list(route.methods or ()),
                name=f"shared_{route.name}",
                response_model=route.response_model,
                status_code=route.status_code,
                openapi_extra=route.openapi_extra,
                dependencies=[Depends(_name)],
            )
