"""The job in which the LLM distils a batch of turns."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.erasure import removal
from memlane_memory.index.indexes import Indexes
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.learn import forgetter
from memlane_memory.learn.batch import Batch, batch_of, known_to, list_names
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


@dataclass(frozen=True)
class Distilled:
    turns: int
    persona: Snapshot
    findings: Sequence[Finding] = ()
    dropped: Sequence[DroppedFinding] = ()
    shown: Sequence[int] = ()
    """The ids of the known facts."""
    strangers: Set[int] = frozenset()
    """The ids of the stored items that have nothing in common with the new ones."""
    by_topic: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The ids of the messages to file under each topic."""
    summaries: Sequence[Summary] = ()
    quoted: Mapping[int, Sequence[Span]] = field(default_factory=dict)
    """The quoted stretches of each user message that a capable model has read, by message id."""
    passages: Mapping[int, Sequence[Passage]] = field(default_factory=dict)
    """New passages for each message whose quoted stretches are not those that indexing guessed."""
    picked: Sequence[Item] = ()
    """The sentences that a small model picked, as items."""
    confused: bool = False
    same_lists: Sequence[tuple[str, str]] = ()
    """Pairs of names for one list. The name to keep comes first."""


@dataclass(frozen=True)
class Distiller:
    models: ChatModels
    indexes: Indexes
    vectorizer: Vectorizer | None
    clock: Clock
    options: Options

    async def run(self, claim: Claim, store: ScopeStore) -> Distilled:
        model = await self.models.ready(claim, store)
        batch = await store.read(partial(batch_of, claim=claim, extractor=model.extractor))
        if batch.jobs < len(claim.by_job):
            await store.database.write(partial(jobs.shorten, held=claim, count=batch.jobs, now=self.clock.now()))

        snapshot = await self.indexes.items_at(claim.scope_id, batch.revision, live=claim.kind == "distil")
        if not batch.new:
            return Distilled(batch.jobs, snapshot)
        if model.account.model in self.models.small:
            return await self._pick(model, claim, store, batch, snapshot)

        known, topics = await known_to(batch, snapshot, self.vectorizer)

        def write_prompt() -> tuple[BatchText, list[dict[str, str]]]:
            batch_text = batch.transcript(known, topics, list_names(batch, snapshot, known))
            return batch_text, extraction.prompt(batch_text, batch.policy, batch.unwanted)

        batch_text, prompt = await run_in_background(write_prompt, HEAD_START)
        entries, answer = await self.models.ask(model, claim, prompt, extraction.SCHEMA)
        result = await run_in_background(partial(_checked, batch, snapshot, batch_text, answer), HEAD_START)
        if entries:
            self.models.small.note(model.account.model, confused=result.confused)
        return result

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Distilled) -> None:
        now = self.clock.now()
        self.models.meter.record(tx, Usage(turns=result.turns, rejected=len(result.dropped)))
        self.models.dropped.update(finding.check for finding in result.dropped)

        standing = messages.standing(tx, claim.message_ids)
        persona = Persona(tx, result.persona, self.options.item_limit, result.strangers)
        learner = Learner(persona, frozenset(result.shown))
        findings = [
            finding
            for finding in result.findings
            if finding.source.message_id in standing and _borrowed_sources_exist(tx, finding.item)
        ]
        for finding in findings:
            if finding.action != "forget":
                learner.learn(finding)
        for kept_name, merged_name in result.same_lists:
            persona.rename_list(merged_name, kept_name)
        for item in result.picked:
            if item.evidence[0].message_id in standing:
                persona.keep(item)
        _mark_as_read(tx, result, standing)
        _retire_unconfirmed(tx, persona, result, standing)

        # Where something is to be forgotten, the same answer's topic and summary may tell of it.
        must_forget = self.options.chat_forget != "off" and forgetter.request(tx, findings, learner, now)
        if not must_forget:
            file_under(tx, result.by_topic)
            for summary in result.summaries:
                if summary.message_id in standing:
                    summaries.put(tx, summary)

        assignment = self.models.following(claim)
        to_review = sorted({finding.source.message_id for finding in findings if finding.action == "add"})
        if to_review and len(to_review) + len(result.persona.items) > 1:
            jobs.add(tx, "review", now, to_review, assignment, result.shown)
        if self.vectorizer:
            jobs.add_once(tx, "backfill", now)
            if _is_time_to_merge(len(persona.temporary()), usage.total(tx)):
                jobs.add_once(tx, "merge", now, assignment)

    async def _pick(
        self, model: PacedModel, claim: Claim, store: ScopeStore, batch: Batch, snapshot: Snapshot
    ) -> Distilled:
        """Distils with a small model, which only picks sentences."""
        policy = batch.policy
        candidates = await run_in_background(partial(picked_sentences.to_pick_from, batch.new, policy), HEAD_START)
        entries: list[dict[str, Any]] = []
        if candidates and "attribute" in policy.types:
            prompt = await run_in_background(partial(picked_sentences.prompt, candidates), HEAD_START)
            entries, _ = await self.models.ask(model, claim, prompt, picked_sentences.SCHEMA)

        def checked() -> Distilled:
            picked = picked_sentences.picked(entries, candidates)
            items = [item for item in picked if item.type in policy.types and not touches(item.text, batch.unwanted)]
            return Distilled(batch.jobs, snapshot, strangers=unrelated(snapshot, items), picked=items)

        return await run_in_background(checked, HEAD_START)


def _borrowed_sources_exist(tx: ScopeTransaction, item: Item) -> bool:
    """Whether the messages that an item borrows from are still there. A reply may have been regenerated meanwhile."""
    message_ids = {source.message_id for source in item.borrowed}
    return len(tx.ids_where(schema.messages.c.id, sorted(message_ids))) == len(message_ids)


def _mark_as_read(tx: ScopeTransaction, result: Distilled, standing: Set[int]) -> None:
    """Stores each read message's quoted stretches, and replaces its passages if those have changed."""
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
    """Whether so many new items are worth a merge. Calls saved by batching pay for it, unless it is long overdue."""
    has_saved_calls = spent.turns >= 2 * (spent.calls + 1)
    needed = merges.WORTH_A_CALL if has_saved_calls else merges.AT_ONCE
    return new >= needed


def _checked(batch: Batch, snapshot: Snapshot, batch_text: BatchText, answer: dict[str, Any]) -> Distilled:
    """Verifies the model's answer, and returns the findings, topics and summaries that pass."""
    verifier = Verifier(batch_text, answer, batch.policy, batch.unwanted)

    by_topic: dict[str, list[int]] = {}
    new_summaries = []
    overviews = _overviews(answer, len(batch_text.conversations))
    for (conversation_id, lines), overview in zip(batch_text.conversations.items(), overviews, strict=True):
        new_ids = [line.message.id for line in lines if line.new]
        topic = verifier.topic(overview)
        if topic:
            by_topic.setdefault(topic, []).extend(line.message.id for line in lines if line.message.id >= new_ids[0])
        text = verifier.summary(overview)
        if text:
            new_summaries.append(Summary(conversation_id, new_ids[-1], text))

    return Distilled(
        batch.jobs,
        snapshot,
        findings=verifier.kept,
        dropped=verifier.dropped,
        shown=[item.id for item in batch_text.known.values()],
        strangers=unrelated(snapshot, (finding.item for finding in verifier.kept)),
        by_topic=by_topic,
        summaries=new_summaries,
        quoted=verifier.quoted,
        passages=_new_passages(batch, verifier.quoted),
        confused=verifier.is_confused,
        same_lists=verifier.same_lists,
    )


def _overviews(answer: dict[str, Any], conversations: int) -> list[dict[str, Any]]:
    """Returns each conversation's topic and summary. If some are missing, the topic is taken for the whole batch's."""
    earlier = answer.get("earlier")
    if isinstance(earlier, list) and len(earlier) == conversations - 1:
        overviews = [entry if isinstance(entry, dict) else {} for entry in earlier]
    else:
        overviews = [{"topic": answer.get("topic")}] * (conversations - 1)
    # The last conversation's are at the top level of the answer.
    return [*overviews, answer]


def _new_passages(batch: Batch, quoted: Mapping[int, tuple[Span, ...]]) -> dict[int, list[Passage]]:
    """Returns the passages of each message that splits differently with the quoted stretches that the model found."""
    by_message = {}
    for message in batch.new:
        if message.id in quoted and quoted[message.id] != quoted_in(message):
            passages = list(split(replace(message, quoted=quoted[message.id]), None))
            if passages != list(split(message, None)):
                by_message[message.id] = passages
    return by_message
