"""Takes live exchanges to the store, through the spool."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from memlane_memory.errors import StoreError
from memlane_memory.learn import intake
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.learn.intake import Exchange
from memlane_memory.learn.spool import Spool
from memlane_memory.model import Recall, Scope, Turn, burst_of, size_of
from memlane_memory.operating import AuditEvent
from memlane_memory.options import Options
from memlane_memory.ports import ChatModel, Clock
from memlane_memory.priority import SMALL, run_by_size, urgent, wait_for_requests
from memlane_memory.queue.worker import Worker
from memlane_memory.store import audit, erasures, policies, scopes, user_settings
from memlane_memory.store.database import Database
from memlane_memory.store.policies import Policies
from memlane_memory.store.tickets import Tickets
from memlane_memory.text.lengths import LONGEST_MESSAGE


@dataclass(frozen=True, kw_only=True)
class Recorder:
    database: Database
    tickets: Tickets
    policies: Policies
    spool: Spool
    models: ChatModels
    worker: Worker
    clock: Clock
    options: Options

    async def remember(self, scope: Scope, turn: Turn, reply: str, recalled: Recall, model: ChatModel | None) -> None:
        async def prepare() -> list[Exchange]:
            ticket = await self.tickets.take() if recalled.ticket is None else recalled.ticket
            _, policy = await self.policies.for_chat(scope.tenant, turn.policy)
            read = partial(intake.exchanges_of, turn, reply, recalled, received, ticket, policy)
            # An operator's pattern may be slow, and a tool's result long.
            unbounded = bool(policy.keep_patterns or "tool" in policy.learn_from)
            return await run_by_size(size_of(turn) + len(reply) + SMALL * unbounded, read)

        texts = [*(message.content for message in burst_of(turn)), turn.text, reply]
        received, kept = self.clock.now(), sum(min(len(text), LONGEST_MESSAGE) for text in texts)
        await self.spool.write(
            scope, kept, prepare, partial(self._store, scope, turn.timezone is not None, turn.policy, model)
        )

    async def audit(self, scope: Scope, event: AuditEvent) -> None:
        """For what must go ahead on a full disk. The entry then waits in RAM, as exchanges do."""

        async def moment() -> float:
            return self.clock.now()

        async def attempt(now: float) -> None:
            await self.database.write(partial(audit.record, event=event, now=now), durable=True)

        with suppress(TimeoutError, StoreError):
            await self.spool.wait_for(self.spool.write(scope, 0, moment, attempt), self.options.recall_deadline)

    async def _store(
        self, scope: Scope, has_zone: bool, policy: str | None, model: ChatModel | None, burst: list[Exchange]
    ) -> None:
        def accept(connection: Connection) -> bool:
            if (settings := user_settings.find(connection, scope.tenant, scope.user)).paused:
                unstored = (erasures.of_unstored(scope, exchange.lineage.said) for exchange in burst)
                erasures.record(connection, unstored, 0, self.clock.now())
                return True
            tx = erasures.lock_out(connection, scope)
            applying = policies.applying(connection, scope.tenant, policy)
            for exchange in intake.not_yet_stored(tx, burst):
                if intake.is_erased(connection, tx, scope, exchange, alone=len(burst) == 1):
                    continue
                tx = tx or scopes.find_or_create(connection, scope)
                local = (exchange if has_zone else exchange.in_zone(settings.zone)).under(*applying)
                if not intake.accept(tx, scope, local, self.options, self.models.assignment(model)):
                    return False
            if tx and model:
                self.models.take_over(tx, model)
                loop.call_soon_threadsafe(self.models.lend, tx.id, model)
            return True

        loop = asyncio.get_running_loop()
        while True:
            with urgent():
                if await self.database.write(accept, durable=True):
                    return self.worker.wake("index")
            await wait_for_requests()
