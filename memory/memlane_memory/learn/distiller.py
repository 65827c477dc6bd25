"""The job in which the LLM distils a batch of turns."""

import asyncio
import time
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.erasure import removal
from memlane_memory.index.indexes import Indexes
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.learn import forgetter
from memlane_memory.learn.batch import Batch, batch_of, known_to
from memlane_memory.learn.chat_models import ChatModels, PacedModel
from memlane_memory.memories.episodic import quoted_in, split
from memlane_memory.memories.persona import extraction, merges, picked_sentences
from memlane_memory.memories.persona.changes import Persona, unrelated
from memlane_memory.memories.persona.extraction import BatchText
from memlane_memory.memories.persona.findings import Finding, touches
from memlane_memory.memories.persona.learner import Learner
from memlane_memory.memories.persona.verification import Verifier, was_misworded
from memlane_memory.memories.working import file_under
from memlane_memory.priority import HEAD_START, run_in_background
from memlane_memory.protocols import Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.queue.worker import Postponed
from memlane_memory.store import messages, schema, summaries, usage
from memlane_memory.store.items import Item
from memlane_memory.store.passages import Passage
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.summaries import Summary
from memlane_memory.text.sentences import Span
from memlane_memory.values.chats import Usage
from memlane_memory.values.options import Options
from memlane_memory.values.views import DroppedFinding

_WAIT_FOR_INDEXING = 1


@dataclass(frozen=True)
class Distilled:
    turns: int
    persona: Snapshot
    findings: Sequence[Finding] = ()
    dropped: Sequence[DroppedFinding] = ()
    shown: Sequence[int] = ()
    """The ids of the known facts."""
    strangers: Set[int] = frozenset()
    by_topic: Mapping[str, Sequence[int]] = field(default_factory=dict)
    summaries: Sequence[Summary] = ()
    quoted: Mapping[int, Sequence[Span]] = field(default_factory=dict)
    """By each of the user's messages that a capable model has read."""
    passages: Mapping[int, Sequence[Passage]] = field(default_factory=dict)
    """By each message whose quoted stretches are not those that indexing guessed."""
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
        batch = await store.read(partial(batch_of, claim=claim, extractor=model.extractor))
        if batch.jobs < len(claim.by_job):
            await store.database.write(partial(jobs.shorten, held=claim, count=batch.jobs, now=self.clock.now()))
        snapshot = await self.indexes.items_at(claim.scope_id, batch.revision, live=claim.kind == "distil")
        if not batch.new:
            return Distilled(batch.jobs, snapshot)
        if model.account.model in self.models.small:
            return await self._pick(model, claim, store, batch, snapshot)
        known, topics = await known_to(batch, snapshot, self.vectorizer)

        def write() -> tuple[BatchText, list[dict[str, str]]]:
            transcript = batch.transcript(known, topics)
            return transcript, extraction.prompt(transcript, batch.policy, batch.unwanted)

        transcript, prompt = await run_in_background(write, HEAD_START)
        entries, answer = await self.models.ask(model, claim, store, prompt, extraction.SCHEMA)
        result = await run_in_background(partial(_checked, batch, snapshot, transcript, answer), HEAD_START)
        if entries:
            self.models.small.note(model.account.model, confused=result.confused)
        return result

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Distilled) -> None:
        now = self.clock.now()
        self.models.record(tx, Usage(turns=result.turns, rejected=len(result.dropped)))
        self.models.dropped.update(each.check for each in result.dropped)
        standing = messages.standing(tx, claim.message_ids)
        persona = Persona(tx, result.persona, self.options.item_limit, result.strangers)
        learner = Learner(persona)
        findings = [each for each in result.findings if each.source.message_id in standing and _stands(tx, each.item)]
        for finding in findings:
            if finding.action != "forget":
                learner.learn(finding)
        for item in result.picked:
            if item.evidence[0].message_id in standing:
                persona.keep(item)
        _mark_as_read(tx, result, standing)
        _retire_unconfirmed(tx, persona, result, standing)

        # Where something is to be forgotten, the same answer's topic and summary may tell of it.
        if self.options.chat_forget == "off" or not forgetter.request(tx, findings, learner, now):
            file_under(tx, result.by_topic)
            for summary in result.summaries:
                if summary.message_id in standing:
                    summaries.put(tx, summary)

        to = self.models.following(claim)
        added = sorted({each.source.message_id for each in findings if each.action == "add"})
        if added and len(added) + len(result.persona.items) > 1:
            jobs.add(tx, "review", now, added, to, result.shown)
        if self.vectorizer:
            jobs.add_once(tx, "backfill", now)
            if _is_time_to_merge(len(persona.temporary()), usage.total(tx)):
                jobs.add_once(tx, "merge", now, to)

    async def _pick(
        self, model: PacedModel, claim: Claim, store: ScopeStore, batch: Batch, snapshot: Snapshot
    ) -> Distilled:
        said = await run_in_background(partial(picked_sentences.to_pick_from, batch.new, batch.policy), HEAD_START)
        entries: list[dict[str, Any]] = []
        if said and "attribute" in batch.policy.types:
            prompt = await run_in_background(partial(picked_sentences.prompt, said), HEAD_START)
            entries, _ = await self.models.ask(model, claim, store, prompt, picked_sentences.SCHEMA)

        def checked() -> Distilled:
            found = picked_sentences.picked(entries, said)
            items = [
                item for item in found if item.type in batch.policy.types and not touches(item.text, batch.unwanted)
            ]
            return Distilled(batch.jobs, snapshot, strangers=unrelated(snapshot, items), picked=items)

        return await run_in_background(checked, HEAD_START)

    async def _until_indexed(self, claim: Claim, store: ScopeStore) -> None:
        """Distilling replaces the provisional items, and files the passages, that indexing makes."""
        start = time.monotonic()
        while await store.read(lambda tx: jobs.indexing_before(tx, claim)):
            if (waited := time.monotonic() - start) > _WAIT_FOR_INDEXING:
                raise Postponed(due_at=self.clock.now() + _WAIT_FOR_INDEXING)
            # Ever less often: under load dozens of jobs wait here, and their asking would hold indexing up.
            await asyncio.sleep(0.02 + waited)


def _stands(tx: ScopeTransaction, item: Item) -> bool:
    """Whether the messages that it borrows from are still there. A reply may have been regenerated meanwhile."""
    lenders = {source.message_id for source in item.borrowed}
    return len(tx.ids_where(schema.messages.c.id, sorted(lenders))) == len(lenders)


def _mark_as_read(tx: ScopeTransaction, result: Distilled, standing: Set[int]) -> None:
    for message_id in result.quoted.keys() & standing:
        tx.update(schema.messages, [message_id], quoted=result.quoted[message_id])
        if message_id in result.passages:
            removal.replace_passages(tx, [message_id], result.passages[message_id])


def _retire_unconfirmed(tx: ScopeTransaction, persona: Persona, result: Distilled, standing: Set[int]) -> None:
    """Retires the provisional items that the model has read and made nothing of."""
    unconfirmed = []
    for item in persona.provisional_from(result.quoted.keys() & standing):
        sources = messages.by_ids(tx, [source.message_id for source in item.evidence])
        is_read = all(message.quoted is not None for message in sources)
        # Marking it private or not is the user's choice, which would go with it.
        if is_read and item.private is None and not was_misworded(item, result.dropped):
            unconfirmed.append(item)
    persona.retire(unconfirmed)


def _is_time_to_merge(new: int, spent: Usage) -> bool:
    """A merge is paid for by the calls that batching saved, unless it is long overdue."""
    return new >= (merges.WORTH_A_CALL if spent.turns >= 2 * (spent.calls + 1) else merges.AT_ONCE)


def _checked(batch: Batch, snapshot: Snapshot, transcript: BatchText, answer: dict[str, Any]) -> Distilled:
    verifier = Verifier(transcript, answer, batch.policy, batch.unwanted)
    by_topic: dict[str, list[int]] = {}
    running = []
    abouts = _abouts(answer, len(transcript.conversations))
    for (conversation_id, lines), about in zip(transcript.conversations.items(), abouts, strict=True):
        new = [line.message.id for line in lines if line.new]
        if topic := verifier.topic(about):
            by_topic.setdefault(topic, []).extend(line.message.id for line in lines if line.message.id >= new[0])
        if text := verifier.summary(about):
            running.append(Summary(conversation_id, new[-1], text))
    return Distilled(
        batch.jobs,
        snapshot,
        findings=verifier.kept,
        dropped=verifier.dropped,
        shown=[item.id for item in transcript.known.values()],
        strangers=unrelated(snapshot, (each.item for each in verifier.kept)),
        by_topic=by_topic,
        summaries=running,
        quoted=verifier.quoted,
        passages=_new_passages(batch, verifier.quoted),
        confused=verifier.is_confused,
    )


def _abouts(answer: dict[str, Any], conversations: int) -> list[dict[str, Any]]:
    """Returns each conversation's topic and summary. If some are missing, the topic is taken for the whole batch's."""
    earlier = answer.get("earlier")
    if isinstance(earlier, list) and len(earlier) == conversations - 1:
        return [*(each if isinstance(each, dict) else {} for each in earlier), answer]
    return [*[{"topic": answer.get("topic")}] * (conversations - 1), answer]


def _new_passages(batch: Batch, quoted: Mapping[int, tuple[Span, ...]]) -> dict[int, list[Passage]]:
    found = {}
    for message in batch.new:
        if message.id in quoted and quoted[message.id] != quoted_in(message):
            new = list(split(replace(message, quoted=quoted[message.id]), None))
            if new != list(split(message, None)):
                found[message.id] = new
    return found
