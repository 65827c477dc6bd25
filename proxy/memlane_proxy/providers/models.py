"""Answers /v1/models when there are routes: with the models that they name, and then the upstream's own."""

import asyncio
from contextlib import suppress
from urllib.parse import unquote

from memlane_proxy.auth.caller import Caller
from memlane_proxy.http.body import loads_or_none
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import ApiError
from memlane_proxy.providers.router import Destination, Router
from memlane_proxy.providers.upstream import Upstream
from memlane_proxy.wire.base import Json, dicts

_PATIENCE = 5
"""Seconds to wait for a provider's list."""


async def answer_from_routes(call: Call, caller: Caller, router: Router, upstream: Upstream) -> bool:
    """Answers a request for the list of models, or for one of them. Returns False if it is the upstream's to answer."""
    if call.method != "GET" or not router.routes or not f"{call.path}/".startswith("/v1/models/"):
        return False

    named = {route.model: _model(route.model, route.provider) for route in router.routes if "*" not in route.model}
    wanted = unquote(call.path.removeprefix("/v1/models")).strip("/")
    if wanted:
        if wanted not in named:
            return False
        await call.respond_json(200, named[wanted])
        return True

    wildcard_routes = [route for route in router.routes if "*" in route.model and route.provider == "openai"]
    *route_listings, upstream_listing = await asyncio.gather(
        *(_listed(call, upstream, router.for_model(route.model, caller)) for route in wildcard_routes),
        _listed(call, upstream, router.default(caller)),
    )
    for route, listing in zip(wildcard_routes, route_listings, strict=True):
        head, _, tail = (route.name or route.model).partition("*")
        for model in listing:
            if model["id"].startswith(head) and model["id"].endswith(tail):
                matched = model["id"].removeprefix(head).removesuffix(tail)
                name = route.model.replace("*", matched)
                named.setdefault(name, model | {"id": name})

    others = [model for model in upstream_listing if model["id"] not in named]
    await call.respond_json(200, {"object": "list", "data": [*named.values(), *others]})
    return True


def _model(name: str, owner: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": owner}


async def _listed(call: Call, upstream: Upstream, to: Destination) -> list[Json]:
    """Returns a provider's models, or none if it fails. One provider that is down must not empty the whole list."""
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_PATIENCE), upstream.request(call, to, None, {}) as answer:
            listing = loads_or_none(await answer.read())
            if isinstance(listing, dict):
                return [model for model in dicts(listing.get("data")) if isinstance(model.get("id"), str)]
    return []
