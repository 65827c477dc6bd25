"""`Memory`: the engine's one public class."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from sqlalchemy import Connection

from memlane_memory.chat_log import ChatLog
from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.index.cache import IndexCache
from memlane_memory.index.choosing import vector_index
from memlane_memory.index.indexes import Indexes
from memlane_memory.learn import intake
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.learn.context import Context
from memlane_memory.learn.spool import Spool
from memlane_memory.maintenance import Maintenance
from memlane_memory.manage import export_import
from memlane_memory.manage.manager import Manager
from memlane_memory.model import Conversation, Imported, Recall, Scope, Status, Turn
from memlane_memory.options import Options
from memlane_memory.parts import Parts
from memlane_memory.ports import ChatModel, Clock, Embedder, SystemClock
from memlane_memory.priority import run_by_size, urgent, wait_for_requests
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Kind
from memlane_memory.queue.worker import Worker
from memlane_memory.recall.query import RecallQuery, size_of
from memlane_memory.recall.recaller import Deadline, Recaller
from memlane_memory.runtime import lanes_of
from memlane_memory.store import erasures, scopes, usage, user_settings
from memlane_memory.store.audit import AuditEvent
from memlane_memory.store.codec import Keyring
from memlane_memory.store.database import Database
from memlane_memory.store.tickets import Tickets
from memlane_memory.text.language import language
from memlane_memory.text.lengths import LONGEST_MESSAGE
from memlane_memory.text.tokens import count_tokens


class Memory:
    """Use it as `async with Memory(folder, embedder=...) as memory`; the background worker runs inside that block.

    Without an embedder, recall rests on clue words. Without a model, the persona holds verbatim statements.
    `database_url` names a PostgreSQL database that several processes can share, or another SQLite file.
    With `master_keys`, all is encrypted under the first; the others are earlier ones that data may still be under.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        embedder: Embedder | None = None,
        model: ChatModel | None = None,
        clock: Clock | None = None,
        options: Options | None = None,
        database_url: str | None = None,
        master_keys: Sequence[str] = (),
    ) -> None:
        self._options, self._clock = options or Options(), clock or SystemClock()
        self._database = Database(Path(folder), database_url, Keyring(master_keys))
        self._vectorizer = Vectorizer(embedder) if embedder else None
        identity, options = self._vectorizer.identity if self._vectorizer else "", self._options
        for_jobs = options.cache_bytes // 8
        self._cache = IndexCache(self._database, identity, options.cache_bytes - for_jobs)
        personas = IndexCache(self._database, identity, for_jobs, items_only=True)
        self._tickets = Tickets(self._database, options.recall_deadline / 2)
        context = Context(self._database, self._cache, personas, self._vectorizer, self._clock, options, self._tickets)
        self._models = ChatModels(context, model)
        lanes = lanes_of(context, self._models)
        self._worker = Worker(self._database, self._clock, lanes, options.retry_delay, self._changed, context.node_id)
        nearest = vector_index(self._database, Path(folder), identity, options)
        self._indexes = Indexes(context, nearest, self._worker)
        self._upkeep = Maintenance(context, self._models, self._worker, self._indexes)
        self._recaller = Recaller(self._vectorizer, nearest, self._clock, self._options)
        self._spool = Spool()
        self._deferred = ChatLog(self._database, self._clock, self._options.receipt_limit)
        self._manager = Manager(
            context, self._deferred, self._indexes, self._recaller, self._worker, self._models, self._spool
        )
        self.parts = Parts(self._database, self._deferred, self._manager)

    @property
    def stalled(self) -> bool:
        """Whether exchanges wait in RAM because the store is not taking writes."""
        return self._spool.stalled

    async def __aenter__(self) -> Self:
        try:
            await asyncio.gather(self._upkeep.start(), asyncio.to_thread(count_tokens, ""))
            await self._warm_up()
        except BaseException:
            self._close()
            raise
        self._worker.start(self._upkeep.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._spool.close(timeout=5)
        await self._deferred.close()
        await self._worker.stop()
        await self._worker.hand_back()
        self._close()

    async def recall(
        self, scope: Scope, turn: Turn, *, budget: int | None = None, shown: Recall | None = None
    ) -> Recall:
        """Never raises, and returns within the deadline. What is `shown` earlier in the prompt is not repeated."""
        if self._recaller.overloaded:
            return Recall(failed={"recall": "overloaded"})
        attempt, budget = Deadline(self._options.recall_deadline), self._options.budget if budget is None else budget
        if not (
            order := await attempt.part(
                "request", 0.8, run_by_size(size_of(turn), partial(RecallQuery.of, turn, budget, shown))
            )
        ):
            return Recall(failed=attempt.failed)
        attempt.timings.clear()
        load = self._indexes.fresh(scope, self._clock.now(), self._options.recall_deadline / 2, order)
        with urgent():
            found = await self._recaller.recall(load, order, self._indexes.last_seen(scope), attempt)
        return replace(found, ticket=self._tickets.last if order.ticket is None else order.ticket)

    async def remember(
        self, scope: Scope, turn: Turn, reply: str, *, recalled: Recall | None = None, model: ChatModel | None = None
    ) -> None:
        """Returns once the exchange is on disk. If the caller stops waiting, it is stored all the same.

        `recalled` is what the reply was written from. If the user or the conversation has been erased since that
        recall, nothing is stored. `model` distils for this scope if the engine has none.
        """

        def accept(exchange: intake.Exchange, connection: Connection) -> bool:
            if (policy := user_settings.find(connection, scope.tenant, scope.user)).paused:
                return True
            tx = erasures.lock_out(connection, scope)
            if intake.is_erased(connection, tx, scope, exchange):
                return True
            tx = tx or scopes.find_or_create(connection, scope)
            exchange = exchange if has_zone else exchange.in_zone(policy.zone)
            done = intake.accept(tx, scope, exchange, self._options, self._models.key_holder if model else None)
            if model:
                self._models.take_over(tx)
                loop.call_soon_threadsafe(self._models.lend, tx.id, model)
            return done

        async def prepare() -> intake.Exchange:
            ticket = await self._tickets.take() if shown.ticket is None else shown.ticket
            return await run_by_size(size, partial(intake.exchange_of, turn, reply, shown, received, ticket))

        async def attempt(exchange: intake.Exchange) -> None:
            while True:
                with urgent():
                    if await self._database.write(partial(accept, exchange), durable=True):
                        return self._worker.wake("index")
                await wait_for_requests()

        received, shown, loop = self._clock.now(), recalled or Recall(), asyncio.get_running_loop()
        size, has_zone = size_of(turn) + len(reply), turn.timezone is not None
        kept = sum(min(len(text), LONGEST_MESSAGE) for text in (turn.text, reply))
        await self._spool.write(scope, kept, prepare, attempt)

    async def import_conversations(self, scope: Scope, conversations: Sequence[Conversation]) -> Imported:
        """Messages that are already stored are skipped, so an import that was cut short can be sent again.

        It stops, with an error, if the scope is erased meanwhile.
        """
        return await self._manager.import_conversations(scope, conversations, await self._tickets.read())

    async def flush(self, scope: Scope, *, timeout: float = 30) -> Status:
        """Distil any partial batch now, and wait until the scope's jobs are done or the time is up."""

        def hurry(connection: Connection) -> None:
            if tx := scopes.find(connection, scope):
                jobs.schedule_distils(tx, self._clock.now())

        end = time.monotonic() + timeout
        await self._database.write(hurry)
        self._worker.wake("distil")
        while (status := await self._status(scope)).pending and time.monotonic() < end:
            await asyncio.sleep(min(0.02 + status.pending / 10_000, 0.5))  # Counting a long queue is itself work.
        if not status.pending and (snapshot := await self._indexes.fresh(scope, self._clock.now(), 0)):
            while (syncing := self._indexes.mirror(snapshot)) and time.monotonic() < end:
                await asyncio.sleep(0.02)
            return replace(status, pending=int(bool(syncing)))
        return status

    async def export(self, scope: Scope, *, all_spaces: bool = False) -> AsyncIterator[dict[str, Any]]:
        spaces = await self._database.read(partial(scopes.spaces_of, scope=scope, all_spaces=all_spaces))
        async for record in export_import.records(self._database, scope, spaces):
            yield record

    async def erase(self, scope: Scope, *, all_spaces: bool = False) -> dict[str, int]:
        """When this returns, with counts of what went, the scope's text is in no table, cache or file."""
        space = None if all_spaces else scope.space
        return dict(
            await self._manager.erase_whole(
                AuditEvent(actor="library", action="erase", tenant=scope.tenant, user=scope.user, space=space)
            )
        )

    async def _status(self, scope: Scope) -> Status:
        def count(connection: Connection) -> Status:
            if not (tx := scopes.find(connection, scope)):
                return Status(pending=spooled)
            pending = spooled + jobs.pending(tx, list(self._worker.lanes), holders)
            return Status(pending=pending, failed=jobs.failed(tx), extraction=usage.total(tx))

        spooled, needs_keys = self._spool.waiting(scope), not self._upkeep.cluster.has_distiller
        holders = self._models.holders if self._models.key_holder and needs_keys else None
        return await self._database.read(count)

    def _close(self) -> None:
        for part in (self._recaller, self._vectorizer, self._indexes, self._database, self._upkeep):
            if part:
                part.close()

    async def _warm_up(self) -> None:
        if self._vectorizer:
            # A slow or broken embedder must not stop start-up. The first request that needs it will report it.
            with suppress(Exception):
                await asyncio.wait_for(self._vectorizer.scale(language("en")), self._options.recall_deadline)

    async def _changed(self, kind: Kind, scope_id: int, revision: int, changed: bool) -> None:
        """Catch up now, so that the next request need not. Bulk work changes the scope too often for that."""
        if kind == "tend" and changed:
            await self._manager.sweep([scope_id], revision)
        elif kind not in ("import", "backfill") and scope_id in self._cache:
            await self._cache.at_least(scope_id, revision)
