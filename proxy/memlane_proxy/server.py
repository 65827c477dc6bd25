"""Runs the application under uvicorn."""

import contextlib
import gc
import logging
import signal
import socket
import sys
from urllib.parse import urlsplit

import uvicorn
from starlette.middleware.cors import CORSMiddleware

from memlane_config import Settings, SettingsError
from memlane_proxy.app import build_app
from memlane_proxy.auth.access import is_loopback
from memlane_proxy.chat import status
from memlane_proxy.gateway import Gateway

log = logging.getLogger("memlane")

_GRACE_FOR_STREAMS = 60
_SHORTEST_GOOD_KEY = 16


async def serve(settings: Settings, host: str, port: int) -> None:
    urls = [("UPSTREAM_URL", settings.upstream_url), ("EXTRACTION_URL", settings.extraction_url or "")]
    for name, url in urls + [("ROUTES", route.url or "") for route in settings.routes]:
        if urlsplit(url).port == port and urlsplit(url).hostname in (host, "localhost", "127.0.0.1"):
            raise SettingsError(f"MEMLANE_{name} points at Memlane itself; it must name the model's server.")
    if settings.bootstrap_key and len(settings.bootstrap_key.get_secret_value()) < _SHORTEST_GOOD_KEY:
        log.warning("MEMLANE_BOOTSTRAP_KEY is short enough to guess. `openssl rand -hex 24` makes a good one.")
    async with build_app(settings) as app:
        with listening(host, port, keyed=app.services.access.keyed) as listener:
            _tune()
            if hasattr(socket, "TCP_USER_TIMEOUT"):
                # A client that has stopped reading, or vanished, would otherwise hold its upstream for ever.
                patience = min(int(1000 * settings.upstream_timeout), 2**31 - 1)
                listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience)
            mode = "keyed mode" if app.services.access.keyed else "open mode, for this machine only"
            address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1"
            store = app.services.store
            log.info(
                "Serving %s in %s. Upstream: %s. Memory: %s.",
                address,
                mode,
                settings.upstream_url,
                store.name,
            )
            reachable = address.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
            if not store.shared:
                await store.announce(reachable)
            # uvicorn raises the signal again once it has stopped, which would skip closing the engine.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: None)
            await http_server(app).serve([listener])


def http_server(app: Gateway) -> uvicorn.Server:
    origins = app.services.settings.cors_origins
    exposed = [status.DROPPED, status.STATUS, status.TOKENS, status.RECEIPT, status.TIMING]
    config = uvicorn.Config(
        CORSMiddleware(app, origins, ["*"], ["*"], expose_headers=exposed) if origins else app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_GRACE_FOR_STREAMS,
    )
    return uvicorn.Server(config)


def listening(host: str, port: int, *, keyed: bool) -> socket.socket:
    if not is_loopback(host) and not keyed:
        raise SettingsError(
            f"Listening on {host} needs a key: set MEMLANE_BOOTSTRAP_KEY, or run `memlane keys create` first."
        )
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise SettingsError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None


def _tune() -> None:
    # A background thread keeps the interpreter for this long while a request waits. The default is 5 ms.
    sys.setswitchinterval(0.001)
    gc.freeze()
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        # Each stream takes two sockets, and the usual soft limit is 1,024.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536) if hard > 0 else 65536), hard))
