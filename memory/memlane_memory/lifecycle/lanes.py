"""Which job runs in each lane of the queue, and with what limits."""

from functools import partial

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.erasure.retention import Tender
from memlane_memory.index.indexes import Indexes
from memlane_memory.learn.chat_models import MOST_CALLS, ChatModels
from memlane_memory.learn.distiller import Distiller
from memlane_memory.learn.forgetter import Forgetter
from memlane_memory.learn.indexer import Indexer, RowEmbedder
from memlane_memory.learn.merger import Merger
from memlane_memory.learn.rereader import Rereader
from memlane_memory.learn.reviewer import Reviewer
from memlane_memory.learn.summariser import Summariser
from memlane_memory.protocols import Clock
from memlane_memory.queue.jobs import Kind
from memlane_memory.queue.worker import Lane
from memlane_memory.values.options import Options

_LIVE_WIDTH = 3
"""How many jobs run at once in a lane that serves live chats."""


def lanes_of(
    models: ChatModels, indexes: Indexes, vectorizer: Vectorizer | None, clock: Clock, options: Options
) -> dict[Kind, Lane]:
    async def catch_up(scope_id: int, revision: int, _: bool) -> None:
        await indexes.catch_up(scope_id, revision)

    async def sweep(scope_id: int, revision: int, changed: bool) -> None:
        if changed:
            await indexes.sweep([scope_id], revision)
        else:
            await indexes.catch_up(scope_id, revision)

    # Imports and backfills change a scope too often for its index to catch up after each.
    live = partial(Lane, batch=8, width=_LIVE_WIDTH, urgent=True, after=catch_up)
    indexer = Indexer(indexes, clock, options.item_limit, embeds=bool(vectorizer))
    tender = Tender(clock, options, models.key_holder)
    lanes: dict[Kind, Lane] = {
        "index": live(job=indexer, then=("embed", "distil")),
        "import": Lane(job=indexer, then=("backfill", "distil_import"), bulk=True),
        "tend": Lane(job=tender, then=("compact", "backfill"), bulk=True, erases=True, after=sweep),
        "forget": Lane(
            job=Forgetter(clock, hides=options.chat_forget != "erase"),
            then=("backfill",),
            width=_LIVE_WIDTH,
            attempts=12,
            erases=True,
            after=sweep,
        ),
    }

    if vectorizer:
        lanes["embed"] = live(job=RowEmbedder(vectorizer, clock), then=("backfill",), attempts=12)
        lanes["backfill"] = Lane(job=RowEmbedder(vectorizer, clock), attempts=12, bulk=True)

    if options.extraction:
        timeout = 2 * options.extraction_timeout + 60
        llm = partial(
            Lane,
            then=("backfill", "review", "merge", "tend", "forget"),
            width=options.extraction_concurrency or MOST_CALLS,
            timeout=timeout,
            key_holder=models.key_holder,
            after=catch_up,
        )
        distiller = Distiller(models, indexes, vectorizer, clock, options)
        lanes["distil"] = lanes["distil_import"] = llm(job=distiller, batch=options.most_turns_in_a_call)
        lanes["review"] = llm(job=Reviewer(models, indexes, vectorizer, options.item_limit))
        rereader = Rereader(models, indexes, clock, options.item_limit)
        lanes["reread"] = llm(job=rereader, batch=options.most_turns_in_a_call)
        lanes["merge"] = llm(job=Merger(models, indexes, vectorizer, clock, options.item_limit))
        lanes["compact"] = llm(job=Summariser(models, clock, options))
    return lanes
