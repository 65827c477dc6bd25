"""What a process does to look after the store: at start-up, once a second, and once a day.

At start-up it joins the other processes, resumes interrupted work, and loads what the first chat would otherwise wait
for. Each tick notes which processes are alive, and frees the jobs of those that have died. The daily round drops what
has been kept long enough, and queues retention.
"""

import asyncio
import json
import logging
from contextlib import suppress
from datetime import date
from functools import partial

from sqlalchemy import Connection

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.erasure import hidden, purge
from memlane_memory.errors import StoreError, should_log
from memlane_memory.index.indexes import Indexes
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.protocols import Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Kind
from memlane_memory.queue.worker import Worker
from memlane_memory.recall.digest_labels import wording_reader
from memlane_memory.recall.fit import fit_for
from memlane_memory.store import (
    blocks,
    cuts,
    encryption,
    forgettings,
    provider_ids,
    receipts,
    removals,
    scopes,
    store_metadata,
    tombstones,
    user_settings,
    vectors,
)
from memlane_memory.store.backend import Cluster, Node, hold
from memlane_memory.store.database import Database, converted
from memlane_memory.store.tickets import Tickets
from memlane_memory.store.upgrade import START_UP
from memlane_memory.text.dates import DAY
from memlane_memory.text.language import language, language_of
from memlane_memory.text.mentions import mentions_of
from memlane_memory.text.periods import period_asked
from memlane_memory.text.private_terms import has_private_term
from memlane_memory.text.tokens import count_tokens
from memlane_memory.values.options import Options

log = logging.getLogger("memlane")

_TICK = 1
"""In seconds."""
_TICKS_BETWEEN_SEARCHES = 10
"""How often the store is searched for abandoned jobs and unfinished erasures."""

_LAST_ROUND = "last round"
"""The name under which the time of the last daily round is stored, and of the lock on that round."""
_BLOCKS_KEPT = 30 * DAY
_MARKS_KEPT = 365 * DAY


class Maintenance:
    def __init__(
        self,
        *,
        database: Database,
        tickets: Tickets,
        models: ChatModels,
        worker: Worker,
        indexes: Indexes,
        clock: Clock,
        options: Options,
        node_id: int,
        vectorizer: Vectorizer | None,
    ) -> None:
        self._database = database
        self._tickets = tickets
        self._models = models
        self._worker = worker
        self._indexes = indexes
        self._clock = clock
        self._options = options
        self._node_id = node_id
        self._vectorizer = vectorizer
        self._erased: list[int] = []
        self._presence = database.backend.presence(self._erased.append)

    async def start(self) -> None:
        node = await self._this_node()
        if self._options.worker and not self._database.backend.shared:
            raise StoreError("A worker needs PostgreSQL: set MEMLANE_DATABASE_URL. On SQLite the proxy runs the queue.")
        cluster = await asyncio.to_thread(converted()(self._presence.join), node)
        self._adopt(cluster)

        self._indexes.vectors.reserve()
        await self._encrypt()
        await self._database.write(self._resume)
        await self._tickets.read()
        await self._free_abandoned_jobs()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_ticking())
            group.create_task(self._finish_erasures())
            if self._vectorizer:
                group.create_task(self._follow_sizes(self._vectorizer))

    def close(self) -> None:
        self._presence.leave()

    async def _this_node(self) -> Node:
        """Returns this process as others see it, with the settings on which all processes must agree."""
        options = self._options
        key = await self._database.read(lambda connection: scopes.keyring_of(connection).current)
        periods = {"compact": options.compact_after_days, **options.retention_days}
        sorted_periods = sorted((name, days and float(days)) for name, days in periods.items())
        return Node(
            id=self._node_id,
            worker=options.worker,
            distils=options.worker and options.extraction and not self._models.key_holder,
            terms={
                "embedders": self._vectorizer.name if self._vectorizer else "",
                "master keys": repr(key),
                "retention or compaction": json.dumps([options.compact_originals, sorted_periods]),
                "use of Chroma": str(bool(options.chroma_url)),
            },
        )

    async def _follow_sizes(self, vectorizer: Vectorizer) -> None:
        """Records the size of the embedder's vectors whenever it changes."""

        def record(connection: Connection) -> None:
            hold(connection, START_UP)
            vectors.record_sizes(connection, vectorizer.name, vectorizer.sizes)
            self._switch_embedder(connection)

        while await vectorizer.resized.wait():
            vectorizer.resized.clear()
            try:
                await self._database.write(record)
                self._worker.wake_all()
            except StoreError:
                vectorizer.resized.set()
                await asyncio.sleep(_TICK)

    async def _finish_erasures(self) -> None:
        """Finishes the erasures that a process did not live to finish."""
        while True:
            with suppress(StoreError):
                if await purge.purge(self._database):
                    await self._database.scrub()
            await asyncio.sleep(_TICK * _TICKS_BETWEEN_SEARCHES)

    async def _keep_ticking(self) -> None:
        ticks = 0
        while True:
            ticks += 1
            try:
                await self._tick(search=ticks % _TICKS_BETWEEN_SEARCHES == 0)
            except StoreError as error:
                if should_log("maintenance"):
                    log.warning("The store cannot be looked after. %s", error)
            await asyncio.sleep(_TICK)

    async def _tick(self, search: bool) -> None:
        before = self._models.cluster
        self._adopt(await self._look())
        while self._erased:
            await self._indexes.forget(self._erased.pop())

        # The regular search is for a process that came and went between two looks.
        departed = before.ids - self._models.cluster.ids
        if self._database.backend.shared and (search or departed):
            await self._free_abandoned_jobs()

        self._indexes.tidy()
        await self._tickets.read()
        if await self._database.read(partial(round_is_due, now=self._clock.now())):
            erased = await self._database.write(partial(daily_round, now=self._clock.now(), options=self._options))
            if erased:
                await self._database.scrub()

    async def _look(self) -> Cluster:
        """Returns the processes that are alive now."""
        return await asyncio.to_thread(converted()(self._presence.look))

    def _adopt(self, cluster: Cluster) -> None:
        """Notes which processes are alive. While workers are, a proxy leaves them what no request waits for."""
        self._models.cluster = cluster
        if self._options.worker:
            return

        left_to_others: set[Kind] = set()
        if cluster.has_worker:
            left_to_others.update(kind for kind, lane in self._worker.lanes.items() if lane.bulk)
        if cluster.has_distiller:
            left_to_others.update(jobs.NEED_A_MODEL)
        self._worker.left_to_others = left_to_others

    async def _free_abandoned_jobs(self) -> None:
        # Claims are read first: one that is made later may belong to a node that has only just joined.
        tokens = await self._database.read(jobs.claims)
        if not tokens:
            return

        cluster = await self._look()
        abandoned = jobs.abandoned(tokens, cluster.ids)
        if abandoned:
            await self._database.write(partial(jobs.free, tokens=abandoned, now=self._clock.now()))
            self._worker.wake_all()

    async def _encrypt(self) -> None:
        """Brings every scope under the current master key."""

        def outstanding(connection: Connection) -> list[int]:
            hold(connection, START_UP)
            encryption.check(connection)
            return encryption.outstanding(connection)

        scope_ids = await self._database.write(outstanding, durable=True)
        if not scope_ids:
            return

        log.info(
            "Bringing %d memories under the master key. If this is stopped, the next start goes on.", len(scope_ids)
        )
        for scope_id in scope_ids:
            await self._database.write(partial(encryption.bring_under_key, scope_id=scope_id))
        await self._database.scrub()

    def _resume(self, connection: Connection) -> None:
        """Clears the last server's address, retries the jobs that a restart may help, and records the embedder."""
        now = self._clock.now()
        hold(connection, START_UP)
        store_metadata.put(connection, store_metadata.ADDRESS, "")
        jobs.retry_failed(connection, ("index", "import", "embed", "backfill", "forget"), now)
        jobs.recheck(connection, now)
        if self._vectorizer:
            self._vectorizer.sizes = vectors.sizes_of(connection, self._vectorizer.name)
        self._switch_embedder(connection)

    def _switch_embedder(self, connection: Connection) -> None:
        identity = self._vectorizer.identity if self._vectorizer else ""
        if vectors.switch_embedder(connection, identity) and identity:
            jobs.add_for_every_scope(connection, "backfill", self._clock.now())


def load_text_tools() -> None:
    """Uses each text tool once, since each reads its data on first use."""
    count_tokens("")
    fit_for(None)
    wording_reader()
    period_asked("Good morning.", date.max, ahead=False)
    has_private_term("")
    mentions_of("", language_of("Good morning."), date.min)


async def warm_embedder(vectorizer: Vectorizer | None, patience: float) -> None:
    if vectorizer:
        # A slow or broken embedder must not stop start-up. The first request that needs it will report it.
        with suppress(Exception):
            await asyncio.wait_for(vectorizer.scale(language("en")), patience)


def round_is_due(connection: Connection, now: float) -> bool:
    return abs(now - float(store_metadata.get(connection, _LAST_ROUND) or 0)) >= DAY


def daily_round(connection: Connection, now: float, options: Options) -> bool:
    """Runs the daily round if it is due. Returns whether it erased something that had been hidden."""
    hold(connection, _LAST_ROUND)
    if not round_is_due(connection, now):
        return False
    store_metadata.put(connection, _LAST_ROUND, str(now))

    blocks.expire(connection, now - _BLOCKS_KEPT, now - _MARKS_KEPT)
    cuts.expire(connection, now - _BLOCKS_KEPT)
    receipts.expire(connection, now - DAY * options.receipt_days)
    provider_ids.expire(connection, now - _MARKS_KEPT)
    removals.prune(connection)
    tombstones.expire(connection, now - _MARKS_KEPT)

    if options.retention_days or options.compact_after_days is not None or user_settings.any_retention(connection):
        jobs.add_for_every_scope(connection, "tend", now)

    lapsed = forgettings.lapsed(connection, now)
    for scope_id, forgetting_id in lapsed:
        tx = scopes.by_id(connection, scope_id)
        if tx:
            hidden.delete_copy(tx, forgetting_id, "policy", now)
    return bool(lapsed)
