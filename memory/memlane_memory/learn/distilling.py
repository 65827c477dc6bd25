"""The job in which the LLM distils a batch of turns."""

import asyncio
import time
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import partial

import numpy as np

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.index.column_table import best
from memlane_memory.index.indexes import Indexes
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.memories.persona import extraction, merging
from memlane_memory.memories.persona.answers import text_field
from memlane_memory.memories.persona.categories import touches
from memlane_memory.memories.persona.extraction import Statement
from memlane_memory.memories.persona.verification import Finding, KnownItems, supported
from memlane_memory.memories.persona.writing import Persona, unrelated
from memlane_memory.memories.working.writing import file_turns, on_topic
from memlane_memory.model import Usage
from memlane_memory.ports import Clock, Floats
from memlane_memory.priority import HEAD_START, run_in_background, with_pauses
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.queue.lanes import Postponed
from memlane_memory.store import messages, usage, user_settings
from memlane_memory.store.items import Item
from memlane_memory.store.messages import Pair, StoredMessage
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.language import language_of
from memlane_memory.views import Category

_KNOWN_COMPARED = 2000
_ONE_SUBJECT = 0.45
_WAIT_FOR_INDEXING = 1


@dataclass(frozen=True)
class Distilled:
    findings: Sequence[Finding]
    rejected: int
    persona: Snapshot
    strangers: Set[int]
    topic: str
    on_topic: Sequence[StoredMessage]


@dataclass(frozen=True)
class Distiller:
    models: ChatModels
    indexes: Indexes
    vectorizer: Vectorizer | None
    clock: Clock
    item_limit: int

    async def run(self, claim: Claim, store: ScopeStore) -> Distilled:
        def read(tx: ScopeTransaction) -> tuple[list[Pair], Sequence[Category], int]:
            return messages.with_the_one_before(tx, claim.message_ids), user_settings.of(tx).undistilled, tx.revision

        await self._until_indexed(claim, store)
        pairs, unwanted, revision = await store.read(read)
        snapshot = await self.indexes.items_at(claim.scope_id, revision, live=claim.kind == "distil")
        if not (lines := await run_in_background(partial(_lines_of, pairs, unwanted), HEAD_START)):
            return Distilled((), 0, snapshot, frozenset(), "", ())
        known = await _nearest_known(self.vectorizer, snapshot, lines)
        prompt = await run_in_background(
            lambda: (extraction.prompt(lines, known.items, unwanted), extraction.schema(lines)), HEAD_START
        )
        entries, answer = await self.models.ask(claim, store, *prompt)
        topic = text_field(answer, "topic", 80)

        def checked() -> Distilled:
            findings = supported([each for each in entries if each.get("type") != extraction.NOTHING], lines, known)
            kept = sorted(filter(None, findings), key=lambda finding: finding.item.valid_from)
            named = {each for finding in kept for each in (finding.repeats, finding.replaces)}
            strangers = unrelated(snapshot, (each.item for each in kept)) - named
            filed = [] if touches(topic, unwanted) else on_topic(topic, (message for message, _ in pairs))
            return Distilled(kept, findings.count(None), snapshot, strangers, topic, filed)

        return await run_in_background(checked, HEAD_START)

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Distilled) -> None:
        self.models.record(tx, Usage(turns=len(claim.message_ids), rejected=result.rejected))
        standing, now = messages.standing(tx, claim.message_ids), self.clock.now()
        persona = Persona(tx, result.persona, self.item_limit, result.strangers)
        for finding in result.findings:
            if finding.item.evidence[0].message_id in standing:
                persona.learn(finding.item, repeats=finding.repeats, replaces=finding.replaces)
        file_turns(tx, result.topic, [message for message in result.on_topic if message.id in standing])
        if self.vectorizer:
            jobs.add_once(tx, "backfill", now)
            # A merge is paid for by the calls that batching saved, so there is never more than one call a turn.
            spent = usage.total(tx)
            if len(persona.temporary()) >= merging.WORTH_A_CALL and spent.turns > spent.calls:
                jobs.add_once(tx, "merge", now, self.models.key_holder)

    async def _until_indexed(self, claim: Claim, store: ScopeStore) -> None:
        """Distilling refines the verbatim items, and files the passages, that indexing makes."""
        end = time.monotonic() + _WAIT_FOR_INDEXING
        while await store.read(lambda tx: jobs.indexing_before(tx, claim)):
            if time.monotonic() > end:
                raise Postponed(due_at=self.clock.now() + _WAIT_FOR_INDEXING)
            await asyncio.sleep(0.02)


def _lines_of(pairs: Sequence[Pair], unwanted: Sequence[Category]) -> list[Statement]:
    lines = (line for pair in with_pauses(pairs) for line in extraction.lines_of(*pair))
    return [line for line in lines if not touches(str(line), unwanted)]


async def _nearest_known(vectorizer: Vectorizer | None, snapshot: Snapshot, lines: list[Statement]) -> KnownItems:
    """The items that these lines might repeat or update."""

    def by_words() -> tuple[list[Item], Floats]:
        first, last = min(line.message.id for line in lines), max(line.message.id for line in lines)
        earlier = [
            item
            for item in with_pauses(snapshot.all_items)
            if item.status == "current" and not first <= item.evidence[0].message_id <= last
        ]
        earlier = [item for item in earlier if item.valid_from <= lines[-1].message.created_at][-_KNOWN_COMPARED:]
        words, owns = (
            stem_prefixes(" ".join(map(str, lines))),
            (stem_prefixes(item.text) for item in with_pauses(earlier)),
        )
        return earlier, np.array([len(words & own) / (len(own) + 2) for own in owns])

    earlier, scores = await run_in_background(by_words, HEAD_START)
    alike = set()
    if vectorizer and earlier:
        rows = snapshot.items.rows_of([item.id for item in earlier])
        vectors = await vectorizer.vectors([str(line) for line in lines], query=False)
        cosines = await run_in_background(
            lambda: np.array([snapshot.items.cosines(vector, rows) for vector in vectors])
        )
        scores += cosines.max(axis=0)
        for line, row in zip(lines, cosines, strict=True):
            scale = await vectorizer.scale(language_of(line.quote))
            near = np.flatnonzero(scale.likeness(row) * scale.trust >= _ONE_SUBJECT)
            alike |= {(line.quote, earlier[place].id) for place in near}
    return KnownItems([earlier[place] for place in sorted(best(scores, len(extraction.KNOWN_IDS)))], alike)
