"""Runs the queue without serving."""

import asyncio
import logging
import signal

from memlane_config import Settings
from memlane_proxy.app import build_worker

log = logging.getLogger("memlane")


async def work(settings: Settings) -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    async with build_worker(settings) as extractors:
        if settings.extraction == "on" and not extractors.shared():
            log.warning(
                "A worker never sees a caller's key, so distilling stays on the proxies. To do it here, "
                "set MEMLANE_EXTRACTION_MODEL, with MEMLANE_EXTRACTION_KEY or MEMLANE_UPSTREAM_KEY."
            )
        log.info("Working on the queue.")
        await stop.wait()
