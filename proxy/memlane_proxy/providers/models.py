"""/v1/models when there are routes: the models that they name, and then the upstream's own."""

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


async def answer_from_routes(call: Call, caller: Caller, router: Router, upstream: Upstream) -> bool:
    """False if the request is the upstream's to answer."""
    if call.method != "GET" or not router.routes or not f"{call.path}/".startswith("/v1/models/"):
        return False
    named = {route.model: _model(route.model, route.provider) for route in router.routes if "*" not in route.model}
    if wanted := unquote(call.path.removeprefix("/v1/models")).strip("/"):
        if wanted in named:
            await call.respond_json(200, named[wanted])
        return wanted in named
    open_ended = [route for route in router.routes if "*" in route.model and route.provider == "openai"]
    listings = await asyncio.gather(
        *(_listed(call, upstream, router.for_model(route.model, caller)) for route in open_ended),
        _listed(call, upstream, router.default(caller)),
    )
    for route, listing in zip(open_ended, listings, strict=False):
        head, _, tail = (route.name or route.model).partition("*")
        for each in listing:
            if each["id"].startswith(head) and each["id"].endswith(tail):
                name = route.model.replace("*", each["id"].removeprefix(head).removesuffix(tail))
                named.setdefault(name, each | {"id": name})
    models = [*named.values(), *(each for each in listings[-1] if each["id"] not in named)]
    await call.respond_json(200, {"object": "list", "data": models})
    return True


def _model(name: str, owner: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": owner}


async def _listed(call: Call, upstream: Upstream, to: Destination) -> list[Json]:
    """One provider that is down must not empty the list."""
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_PATIENCE), upstream.request(call, to, None, {}) as answer:
            listings = dicts([loads_or_none(await answer.read())])
            return [each for some in listings for each in dicts(some.get("data")) if isinstance(each.get("id"), str)]
    return []
