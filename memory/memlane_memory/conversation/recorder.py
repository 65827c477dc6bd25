"""Takes live exchanges to the store, through the spool."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from memlane_memory.conversation.actions import Answer
from memlane_memory.conversation.intake import Exchange, Intake, exchanges_of
from memlane_memory.conversation.marks import off_the_record
from memlane_memory.conversation.plan import Limits, Plan
from memlane_memory.conversation.replay import block_keys, earlier_keys, result_keys
from memlane_memory.conversation.request import Reply
from memlane_memory.conversation.spool import Spool
from memlane_memory.conversation.transcript import Prefixes, Transcript
from memlane_memory.errors import StoreError
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.priority import SMALL, run_by_size, urgent, wait_for_requests
from memlane_memory.protocols import ChatModel, Clock
from memlane_memory.queue.worker import Worker
from memlane_memory.store import audit, messages, policies, schema, scopes, tombstones, turns, user_settings
from memlane_memory.store.blocks import Block
from memlane_memory.store.chat_log import ChatLog
from memlane_memory.store.database import Database
from memlane_memory.store.policies import Policies
from memlane_memory.store.tickets import Tickets
from memlane_memory.text.actions import ActionText
from memlane_memory.text.lengths import LONGEST_MESSAGE
from memlane_memory.values.chats import Action, Recall, Scope, Turn
from memlane_memory.values.operations import AuditEvent
from memlane_memory.values.options import Options

_MOST_FORCED = 20


@dataclass(frozen=True, kw_only=True)
class Recorder:
    database: Database
    tickets: Tickets
    policies: Policies
    spool: Spool
    chat_log: ChatLog
    models: ChatModels
    worker: Worker
    clock: Clock
    options: Options

    async def commit(self, plan: Plan, reply: Reply, *, may_learn: bool) -> None:
        """Keeps what a plan's request leaves behind: its block, its exchange, or the mark that bars it."""
        try:
            if plan.is_planned and not reply.failed:
                await self._keep_block(plan, reply)
                if may_learn and plan.learns:
                    await self._learn(plan, reply)
        finally:
            await self._write_through(plan, reply)

    async def resume(self, tenant: str, response_id: str, shown: Recall, model: ChatModel | None) -> Plan | None:
        """Returns the plan of the turn whose reply that background response has, if one waits for it."""

        def read(connection: Connection) -> tuple[Scope, Turn] | None:
            for scope_id, turn_id, key in turns.awaiting(connection, response_id):
                tx = scopes.by_id(connection, scope_id)
                if not tx or scopes.scope_of(tx).tenant != tenant:
                    continue
                for message in messages.of_turn(tx, turn_id):
                    if message.role == "user":
                        # As a tool step, the turn takes its reply however late that comes.
                        step = Turn(message.content, id=key, follows=key, policy=message.policy, tool_results=[""])
                        return scopes.scope_of(tx), replace(step, project=message.project)
            return None

        awaiting = await self.database.read(read)
        if not awaiting:
            return None
        scope, turn = awaiting
        limits = Limits(mode="write", extractor=model, runs_in_background=True)
        return Plan(scope=scope, transcript=Transcript.of(turn), limits=limits, awaited_blocks=shown)

    async def remember(
        self, scope: Scope, transcript: Transcript, answer: Answer, recalled: Recall, model: ChatModel | None
    ) -> None:
        """Stores a turn and its reply through the spool."""
        received = self.clock.now()

        async def prepare() -> list[Exchange]:
            ticket = recalled.ticket
            if ticket is None:
                ticket = await self.tickets.take()
            _, policy = await self.policies.for_chat(scope.tenant, transcript.turn.policy)
            size = transcript.size + len(answer.text)
            # An operator's pattern may be slow, and a tool's result long.
            if policy.keep_patterns or "tool" in policy.learn_from or transcript.turn.actions or answer.calls:
                size += SMALL
            return await run_by_size(
                size, partial(exchanges_of, transcript, answer, recalled, received, ticket, policy)
            )

        characters = sum(min(len(text), LONGEST_MESSAGE) for text in (*transcript.new_texts, answer.text))
        await self.spool.write(scope, characters, prepare, partial(self._store, scope, transcript, model))

    async def audit(self, scope: Scope, event: AuditEvent) -> None:
        """Logs an action that must go ahead even on a full disk. The entry then waits in RAM, as exchanges do."""

        async def moment() -> float:
            return self.clock.now()

        async def attempt(now: float) -> None:
            await self.database.write(partial(audit.record, event=event, now=now), durable=True)

        with suppress(TimeoutError, StoreError):
            await self.spool.wait_for(self.spool.write(scope, 0, moment, attempt), self.options.recall_deadline)

    async def _keep_block(self, plan: Plan, reply: Reply) -> None:
        if not plan.prefixes or not reply.whole or plan.limits.mode == "shadow":
            return
        request = plan.transcript.request
        for place, fix in plan.fixes.items():
            is_bound = reply.thinks or any(entry.thinks for entry in request.entries)
            self.chat_log.keep_block(
                plan.scope, [result_keys(request, plan.prefixes)[place]], Block(fix, bound=is_bound)
            )

        # An empty block is kept too, or a later step of the tool loop might get one.
        if plan.recalled.block or plan.replayed.restarts or reply.calls:
            make_keys = partial(block_keys, request, plan.prefixes, reply)
            keys = await run_by_size(len(reply.text), make_keys)
            self.chat_log.keep_block(plan.scope, keys, Block(plan.recalled, plan.replayed.restarts, reply.thinks))
        if plan.withdrawn:
            await self._mark_withdrawn(plan, plan.prefixes, reply)

    async def _mark_withdrawn(self, plan: Plan, prefixes: Prefixes, reply: Reply) -> None:
        """Overwrites the blocks that a retry has given up, so that later requests begin as the retry did."""
        request = plan.transcript.request

        def keys() -> list[str]:
            by_place = earlier_keys(request, prefixes, 0)
            earlier = [key for place in plan.withdrawn for key in by_place[place]]
            return [*earlier, *block_keys(request, prefixes, reply)]

        # With no thinking to drop, an empty block is better: it keeps the turn's later steps from getting a new one.
        mark = Block(Recall(), restarts=True)
        if any(entry.thinks for entry in request.entries):
            mark = Block(None, bound=True)
        self.chat_log.keep_block(plan.scope, await run_by_size(request.size + len(reply.text), keys), mark)

    async def _learn(self, plan: Plan, reply: Reply) -> None:
        awaited = None
        if plan.limits.runs_in_background and reply.stored_ids and not reply.complete:
            awaited = reply.stored_ids[0]
        if not reply.whole and not awaited:
            return

        # A tool step or a background response stores the user's words, in case no reply ever comes.
        answer = Answer() if awaited else await self._answer_in(reply, plan)
        seen = replace(plan.shown + plan.awaited_blocks, ticket=plan.ticket)
        storing = self.remember(plan.scope, plan.transcript, answer, seen, plan.limits.extractor)
        await self.spool.wait_for(storing, self.options.recall_deadline)
        if plan.limits.runs_in_background:
            await self.database.write(partial(_await_reply, plan=plan, response_id=awaited))

    async def _answer_in(self, reply: Reply, plan: Plan) -> Answer:
        """Returns what is to be stored of a reply. A forced call that no step has come before counts as its text."""
        request = plan.transcript.request
        turn = plan.transcript.turn
        if not reply.calls:
            return Answer(request.prefill + reply.text, hosted=reply.hosted)

        if request.forces_a_call and not turn.actions:
            _, policy = await self.policies.for_chat(plan.scope.tenant, turn.policy)
            if policy.keep_actions:
                calls = (
                    ActionText.of(call.name, call.arguments, "", policy.kept) for call in reply.calls[:_MOST_FORCED]
                )
                return Answer("\n".join([reply.text, *(call.text for call in calls)]).strip())

        first, *others = (Action(call.name, call.arguments, id=call.id) for call in reply.calls)
        return Answer(calls=[replace(first, note=reply.text), *others], hosted=reply.hosted)

    async def _write_through(self, plan: Plan, reply: Reply) -> None:
        """Waits for what the next request must find, even after a crash or on another replica."""
        if self.spool.stalled or not plan.limits.reads_store:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(self.options.recall_deadline):
                if plan.is_off_the_record:
                    await self.chat_log.marks_written()
                if self.chat_log.shared or reply.thinks:
                    await asyncio.shield(self.chat_log.flush_of(plan.scope))

    async def _store(
        self, scope: Scope, transcript: Transcript, model: ChatModel | None, burst: list[Exchange]
    ) -> None:
        loop = asyncio.get_running_loop()
        pending_marks = self.chat_log.pending_marks

        def accept(connection: Connection) -> bool:
            settings = user_settings.find(connection, scope.tenant, scope.user)
            if settings.paused:
                tombstones.record(connection, off_the_record(scope, transcript.new_texts), 0, self.clock.now())
                return True

            intake = Intake(connection, scope, self.options, self.models.assignment(model), pending_marks)
            policy_name, policy = policies.applying(connection, scope.tenant, transcript.turn.policy)
            exchanges = burst
            if not transcript.turn.timezone:
                exchanges = [exchange.in_zone(settings.zone) for exchange in burst]
            if not intake.store([exchange.under(policy_name, policy) for exchange in exchanges]):
                return False

            if intake.tx and model:
                self.models.take_over(intake.tx, model)
                loop.call_soon_threadsafe(self.models.lend, intake.tx.id, model)
            return True

        while True:
            with urgent():
                if await self.database.write(accept, durable=True):
                    self.worker.wake("index")
                    if any(exchange.is_off_the_record for exchange in burst):
                        self.worker.wake("forget")
                    return
            await wait_for_requests()


def _await_reply(connection: Connection, plan: Plan, response_id: str | None) -> None:
    """Notes the background response that will have the turn's reply, or with None that it has come."""
    tx = scopes.find(connection, plan.scope)
    seen = turns.with_key(tx, plan.transcript.key) if tx else None
    if tx and seen:
        tx.update(schema.turns, [seen.id], awaits=response_id)
