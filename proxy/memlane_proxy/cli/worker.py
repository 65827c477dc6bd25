"""`memlane worker`: runs the queue without serving chats."""

import asyncio
import logging
import signal

import uvicorn

from memlane_config import Settings
from memlane_proxy.app import build_worker
from memlane_proxy.server import listening

log = logging.getLogger("memlane")


async def work(settings: Settings, host: str, port: int | None) -> None:
    """Works on the queue until SIGINT or SIGTERM. With a `port`, it also serves metrics there."""
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))

    async with build_worker(settings) as (extractors, metrics):
        if settings.extraction == "on" and not extractors.shared():
            log.warning(
                "A worker never sees a caller's key, so distilling stays on the proxies. To do it here, "
                "set MEMLANE_EXTRACTION_MODEL, with MEMLANE_EXTRACTION_KEY or MEMLANE_UPSTREAM_KEY."
            )

        if port is None:
            log.info("Working on the queue.")
            await stop.wait()
            return

        with listening(host, port, keyed=metrics.access.keyed) as listener:
            log.info("Working on the queue. Metrics are on port %d.", listener.getsockname()[1])
            config = uvicorn.Config(
                metrics, lifespan="off", ws="none", log_config=None, access_log=False, proxy_headers=False
            )
            # uvicorn handles the signals while it serves, but knows nothing of one that came during start-up.
            if not stop.is_set():
                await uvicorn.Server(config).serve([listener])
