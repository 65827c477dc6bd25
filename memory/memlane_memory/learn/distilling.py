"""The job in which the LLM distils a batch of turns."""

import asyncio
import time
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.index.indexes import Indexes
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.learn import forgetting
from memlane_memory.learn.batch import Batch, batch_of
from memlane_memory.learn.chat_models import ChatModels, PacedModel
from memlane_memory.learn.known import known_to
from memlane_memory.memories.persona import extraction, merging, picking
from memlane_memory.memories.persona.categories import touches
from memlane_memory.memories.persona.findings import Finding, Learner
from memlane_memory.memories.persona.transcript import Transcript
from memlane_memory.memories.persona.verification import Verifier
from memlane_memory.memories.persona.writing import Persona, unrelated
from memlane_memory.memories.working.writing import file_under
from memlane_memory.model import Usage
from memlane_memory.options import Options
from memlane_memory.ports import Clock
from memlane_memory.priority import HEAD_START, run_in_background
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.queue.lanes import Postponed
from memlane_memory.store import messages, summaries, usage
from memlane_memory.store.items import Item
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.summaries import Summary

_WAIT_FOR_INDEXING = 1


@dataclass(frozen=True)
class Distilled:
    turns: int
    persona: Snapshot
    findings: Sequence[Finding] = ()
    rejected: int = 0
    shown: Set[int] = frozenset()
    strangers: Set[int] = frozenset()
    by_topic: Mapping[str, Sequence[int]] = field(default_factory=dict)
    summaries: Sequence[Summary] = ()
    picked: Sequence[Item] = ()
    confused: bool = False


@dataclass(frozen=True)
class Distiller:
    models: ChatModels
    indexes: Indexes
    vectorizer: Vectorizer | None
    clock: Clock
    options: Options

    async def run(self, claim: Claim, store: ScopeStore) -> Distilled:
        model = await self.models.ready(claim, store)
        await self._until_indexed(claim, store)
        batch = await store.read(partial(batch_of, claim=claim))
        if batch.jobs < len(claim.by_job):
            await store.database.write(partial(jobs.shorten, held=claim, count=batch.jobs, now=self.clock.now()))
        snapshot = await self.indexes.items_at(claim.scope_id, batch.revision, live=claim.kind == "distil")
        if not batch.new:
            return Distilled(batch.jobs, snapshot)
        if model.account.model in self.models.small:
            return await self._pick(model, claim, store, batch, snapshot)
        known, topics = await known_to(batch, snapshot, self.vectorizer)

        def write() -> tuple[Transcript, list[dict[str, str]]]:
            new = {message.id for message in batch.new}
            shown = Transcript.of([*batch.new, *batch.context], new, batch.summaries, known, topics)
            return shown, extraction.prompt(shown, batch.policy, batch.unwanted)

        transcript, prompt = await run_in_background(write, HEAD_START)
        entries, answer = await self.models.ask(model, claim, store, prompt, extraction.SCHEMA)
        result = await run_in_background(partial(_checked, batch, snapshot, transcript, entries, answer), HEAD_START)
        if entries:
            self.models.small.note(model.account.model, confused=result.confused)
        return result

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Distilled) -> None:
        self.models.record(tx, Usage(turns=result.turns, rejected=result.rejected))
        standing, now = messages.standing(tx, claim.message_ids), self.clock.now()
        persona = Persona(tx, result.persona, self.options.item_limit, result.strangers)
        learner = Learner(persona, result.shown)
        findings = [finding for finding in result.findings if finding.item.evidence[0].message_id in standing]
        for finding in findings:
            if finding.action != "forget":
                learner.learn(finding)
        for item in result.picked:
            if item.evidence[0].message_id in standing:
                persona.keep(item)
        # Where something is to be forgotten, the same answer's topic and summary may tell of it.
        if self.options.chat_forget == "off" or not forgetting.request(tx, findings, learner, now):
            file_under(tx, result.by_topic)
            for summary in result.summaries:
                if summary.message_id in standing:
                    summaries.put(tx, summary)
        if self.vectorizer:
            jobs.add_once(tx, "backfill", now)
            if _is_time_to_merge(len(persona.temporary()), usage.total(tx)):
                jobs.add_once(tx, "merge", now, self.models.key_holder)

    async def _pick(
        self, model: PacedModel, claim: Claim, store: ScopeStore, batch: Batch, snapshot: Snapshot
    ) -> Distilled:
        if not (said := [message for message in batch.new if message.role == "user"]) or not picking.suits(
            batch.policy
        ):
            return Distilled(batch.jobs, snapshot)
        prompt = await run_in_background(partial(picking.prompt, said), HEAD_START)
        entries, _ = await self.models.ask(model, claim, store, prompt, picking.SCHEMA)

        def checked() -> Distilled:
            items = [item for item in picking.picked(entries, said) if not touches(item.text, batch.unwanted)]
            return Distilled(batch.jobs, snapshot, strangers=unrelated(snapshot, items), picked=items)

        return await run_in_background(checked, HEAD_START)

    async def _until_indexed(self, claim: Claim, store: ScopeStore) -> None:
        """Distilling refines the verbatim items, and files the passages, that indexing makes."""
        start = time.monotonic()
        while await store.read(lambda tx: jobs.indexing_before(tx, claim)):
            if (waited := time.monotonic() - start) > _WAIT_FOR_INDEXING:
                raise Postponed(due_at=self.clock.now() + _WAIT_FOR_INDEXING)
            # Ever less often: under load dozens of jobs wait here, and their asking would hold indexing up.
            await asyncio.sleep(0.02 + waited)


def _is_time_to_merge(new: int, spent: Usage) -> bool:
    """A merge is paid for by the calls that batching saved, unless it is long overdue."""
    return new >= (merging.WORTH_A_CALL if spent.turns >= 2 * (spent.calls + 1) else merging.AT_ONCE)


def _checked(
    batch: Batch, snapshot: Snapshot, transcript: Transcript, entries: list[dict[str, Any]], answer: dict[str, Any]
) -> Distilled:
    verifier = Verifier(transcript, entries, batch.policy, batch.unwanted)
    found = verifier.findings
    kept = [each for each in found if each and (each.action in ("forget", "end") or verifier.wants(each.item))]
    earlier = answer.get("earlier")
    given = [each if isinstance(each, dict) else {} for each in earlier] if isinstance(earlier, list) else []
    # Without one for each earlier conversation, the topic is taken for that of the whole batch.
    count = len(transcript.conversations) - 1
    abouts = [*(given if len(given) == count else [{"topic": answer.get("topic")}] * count), answer]
    by_topic: dict[str, list[int]] = {}
    running = []
    for (conversation_id, lines), about in zip(transcript.conversations.items(), abouts, strict=True):
        new = [line.message.id for line in lines if line.new]
        if topic := verifier.topic(about):
            by_topic.setdefault(topic, []).extend(line.message.id for line in lines if line.message.id >= new[0])
        if text := verifier.summary(about):
            running.append(Summary(conversation_id, new[-1], text))
    return Distilled(
        batch.jobs,
        snapshot,
        kept,
        len(found) - len(kept),
        {item.id for item in transcript.known.values()},
        unrelated(snapshot, (each.item for each in kept)),
        by_topic,
        running,
        confused=verifier.is_confused,
    )
