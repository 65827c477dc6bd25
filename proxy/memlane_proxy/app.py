"""Wires everything together."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from memlane_config import Settings
from memlane_config.values import revealed
from memlane_memory import Clock, Embedder, Memory, Options
from memlane_memory.store.database import Database
from memlane_proxy.access import Access
from memlane_proxy.api.application import build_api
from memlane_proxy.api.mcp_endpoint import McpEndpoint
from memlane_proxy.embedders import load_embedder
from memlane_proxy.extractor import Extractors
from memlane_proxy.front_ends import FrontEnds
from memlane_proxy.gateway import Gateway
from memlane_proxy.observing import Observer
from memlane_proxy.ownership import Ownership
from memlane_proxy.providers.relayed import Upstream
from memlane_proxy.providers.routing import Router
from memlane_proxy.services import Services

log = logging.getLogger("memlane")


@asynccontextmanager
async def build_app(
    settings: Settings, embedder: Embedder | None = None, clock: Clock | None = None
) -> AsyncIterator[Gateway]:
    front_ends, router = FrontEnds(settings), Router(settings)
    upstream = Upstream(settings, front_ends.headers)
    extractors = Extractors(settings, router, upstream)
    # Keys have connections of their own, so that a slow recall cannot hold up authentication.
    with closing(Database(settings.data_dir, revealed(settings.database_url))) as database:
        memory = Memory(
            settings.data_dir,
            embedder=embedder or load_embedder(settings, upstream),
            clock=clock,
            model=extractors.shared(),
            options=_options(settings),
            database_url=revealed(settings.database_url),
            master_keys=settings.master_keys,
        )
        async with extractors, upstream, memory:
            access = Access(database, revealed(settings.bootstrap_key), settings.cors_origins)
            log.info(extractors.notice())
            services = Services(
                settings=settings,
                memory=memory,
                access=access,
                front_ends=front_ends,
                router=router,
                upstream=upstream,
                extractors=extractors,
                ownership=Ownership(database),
                observer=Observer(settings.otlp_url),
            )
            mcp = McpEndpoint()
            try:
                yield Gateway(services, build_api(services, mcp))
            finally:
                await mcp.close()
                services.observer.close()


def _options(settings: Settings) -> Options:
    return Options(
        budget=settings.budget,
        components=settings.components,
        recall_deadline=settings.recall_deadline,
        cache_bytes=settings.cache_mb * 2**20,
        exact_search_limit=settings.exact_search_limit,
        retention_days=dict[str, float](settings.retention_days.items()),
        compact_after_days=settings.compact_after_days,
        compact_originals=settings.compact_originals,
        receipt_days=settings.receipt_days,
        receipt_limit=settings.receipt_limit,
        extraction=settings.extraction == "on",
        extraction_timeout=settings.extraction_timeout,
        extraction_concurrency=settings.extraction_concurrency,
        extraction_batch=settings.extraction_batch,
        extraction_idle=settings.extraction_idle,
        extraction_daily_tokens=settings.extraction_daily_tokens,
        extraction_daily_tokens_per_user=settings.extraction_daily_tokens_per_user,
    )
