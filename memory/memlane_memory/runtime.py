"""Which function runs each kind of job, and what comes round by itself."""

from functools import partial

from sqlalchemy import Connection

from memlane_memory.learn import distilling, embedding, indexing
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.learn.context import Context
from memlane_memory.manage import retention
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Kind
from memlane_memory.queue.worker import Lane
from memlane_memory.store import blocks, erasures, provider_ids, receipts, store_metadata, user_settings
from memlane_memory.store.backend import hold
from memlane_memory.text.dates import DAY

_LIVE_WIDTH = 3
_LAST_ROUND = "last round"
_BLOCKS_KEPT = 30 * DAY
_MARKS_KEPT = 365 * DAY


def lanes_of(context: Context, models: ChatModels) -> dict[Kind, Lane]:
    options = context.options
    lanes: dict[Kind, Lane] = {
        "index": Lane(
            run=partial(indexing.index, context), then=("embed", "distil"), batch=8, width=_LIVE_WIDTH, urgent=True
        ),
        "import": Lane(run=partial(indexing.index, context), then=("backfill",), bulk=True),
        "tend": Lane(
            run=partial(retention.tend, context, models), then=("compact", "backfill"), bulk=True, erases=True
        ),
    }
    if context.vectorizer:
        embed = partial(embedding.embed, context, context.vectorizer)
        lanes["embed"] = Lane(run=embed, then=("backfill",), batch=8, width=_LIVE_WIDTH, urgent=True, attempts=12)
        lanes["backfill"] = Lane(run=embed, attempts=12, bulk=True)
    if options.extraction:
        timeout = 2 * options.extraction_timeout + 60
        llm = partial(Lane, then=("backfill", "merge", "tend"), timeout=timeout, key_holder=models.key_holder)
        distil = partial(distilling.distil, context, models)
        lanes["distil"] = llm(run=distil, batch=options.extraction_batch, width=options.extraction_concurrency)
        lanes["distil_import"] = llm(run=distil, batch=options.extraction_batch)
        lanes["merge"] = llm(run=partial(distilling.merge, context, models))
        lanes["compact"] = llm(run=partial(retention.compact, context, models))
    return lanes


def round_is_due(connection: Connection, now: float) -> bool:
    return abs(now - float(store_metadata.get(connection, _LAST_ROUND) or 0)) >= DAY


def daily_round(connection: Connection, context: Context) -> None:
    now, options = context.clock.now(), context.options
    hold(connection, _LAST_ROUND)
    if not round_is_due(connection, now):
        return
    store_metadata.put(connection, _LAST_ROUND, str(now))
    blocks.expire(connection, now - _BLOCKS_KEPT, now - _MARKS_KEPT)
    receipts.expire(connection, now - DAY * options.receipt_days)
    provider_ids.expire(connection, now - _MARKS_KEPT)
    erasures.expire(connection, now - _MARKS_KEPT)
    if options.retention_days or options.compact_after_days is not None or user_settings.any_retention(connection):
        jobs.add_for_every_scope(connection, "tend", now)
