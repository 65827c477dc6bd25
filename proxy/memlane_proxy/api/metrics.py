"""`/metrics`, which a proxy serves among its routes and a worker by itself."""

from dataclasses import asdict, dataclass

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import Receive, Scope, Send

from memlane_memory import Admin, StoreError
from memlane_proxy.auth.access import Access
from memlane_proxy.auth.caller import Caller, store_down
from memlane_proxy.http.call import Call
from memlane_proxy.http.errors import ApiError
from memlane_proxy.telemetry.observer import Observer


async def metrics_for(caller: Caller, admin: Admin, observer: Observer) -> bytes:
    caller.require("admin")
    if caller.confined_to:
        raise ApiError(403, "wrong_tenant", "The metrics cover every tenant, so they need an admin of `default`.")

    queue = await admin.queue()
    return observer.exposition(queue.lanes, asdict(admin.extraction), admin.dropped_findings, await admin.caps())


@dataclass(frozen=True)
class WorkerMetrics:
    """A worker's ASGI application, which serves only /metrics and /healthz."""

    access: Access
    admin: Admin
    observer: Observer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call(scope, receive, send)
        try:
            if call.path == "/healthz":
                await call.respond_json(200, {"status": "ok"})
            elif call.path == "/metrics":
                caller = await self.access.admit(call)
                data = await metrics_for(caller, self.admin, self.observer)
                await call.respond(200, [(b"content-type", CONTENT_TYPE_LATEST.encode())], data)
            else:
                raise ApiError(404, "not_found", "A worker serves only /metrics and /healthz.")
        except ApiError as error:
            await call.respond_error(error)
        except StoreError:
            await call.respond_error(store_down())
