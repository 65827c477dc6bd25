"""The web page, and the ways into it."""

import time
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from memlane_memory import NotFound
from memlane_memory.for_proxy.helpers import iso
from memlane_proxy.api.dependencies import ActorDep, ScopeDep, ServicesDep
from memlane_proxy.auth import links
from memlane_proxy.auth.caller import Caller
from memlane_proxy.schemas import Identity

router = APIRouter(tags=["page"])

_TYPES = {
    "html": "text/html", "css": "text/css", "js": "text/javascript", "json": "application/json", "svg": "image/svg+xml",
}  # fmt: skip
_FOLDER = Path(__file__).parent.with_name("ui")
_FILES = {each.relative_to(_FOLDER).as_posix(): each for each in _FOLDER.rglob("*") if each.suffix[1:] in _TYPES}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@router.get("/ui", include_in_schema=False)
@router.get("/ui/{name:path}", include_in_schema=False)
def page(name: str = "index.html") -> Response:
    if name not in _FILES:
        raise NotFound("The page has no such file.")
    return Response(_FILES[name].read_bytes(), media_type=_TYPES[name.rpartition(".")[2]], headers=_HEADERS)


@router.get("/v1/memory/caller")
async def caller(request: Request) -> Identity:
    """What this key or link stands for."""
    who: Caller = request.state.caller
    is_open = not (who.key_id or who.link)
    return Identity(tenant=who.tenant, user=who.user, role=who.role, link=who.link, open=is_open, key_id=who.key_id)


@router.post("/v1/memory/links", status_code=201)
async def create_link(
    request: Request,
    scope: ScopeDep,
    services: ServicesDep,
    actor: ActorDep,
    minutes: Annotated[int, Query(ge=1, le=1440)] = 30,
) -> dict[str, str]:
    """A link to the user's own page. It cannot chat, and it ends early if the key that made it is revoked."""
    token = links.sign(
        services.access.link_secret,
        60 * minutes,
        tenant=scope.tenant,
        user=scope.user,
        key_id=request.state.caller.key_id,
    )
    await services.store.record(actor, "create", scope, "link")
    # After the #, the token reaches no server's log.
    path = f"/ui#link={token}"
    return {
        "url": str(request.base_url).rstrip("/") + path,
        "path": path,
        "expires_at": iso(time.time() + 60 * minutes),
    }
