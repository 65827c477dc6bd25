"""The job in which the LLM merges the attributes that distilling has added with their near neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from memlane_memory.embedding.vectorizer import Scale, Vectorizer
from memlane_memory.index.indexes import Indexes
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.learn.batch import sent_elsewhere
from memlane_memory.learn.chat_models import ChatModels
from memlane_memory.memories.persona import merges
from memlane_memory.memories.persona.changes import Persona
from memlane_memory.memories.persona.extraction import number_field, text_field
from memlane_memory.priority import HEAD_START, run_in_background, with_pauses
from memlane_memory.protocols import Clock, Floats
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.recall.fit import scale_for
from memlane_memory.store import schema
from memlane_memory.store.items import Item
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.text.language import language_of


@dataclass(frozen=True)
class Merges:
    persona: Snapshot
    considered: Sequence[Item]
    """The new items that were looked at. They stop being temporary, whether or not they are merged."""
    groups: Sequence[Sequence[Item]] = ()
    answers: Sequence[dict[str, Any]] = ()


@dataclass(frozen=True)
class Merger:
    models: ChatModels
    indexes: Indexes
    vectorizer: Vectorizer | None
    clock: Clock
    item_limit: int

    async def run(self, claim: Claim, store: ScopeStore) -> Merges:
        model = await self.models.ready(claim, store)
        revision = await store.read(lambda tx: tx.revision)
        snapshot = await self.indexes.items_at(claim.scope_id, revision, live=True)
        elsewhere = await store.read(partial(sent_elsewhere, extractor=model.extractor))

        def is_candidate(item: Item) -> bool:
            sources = (source.message_id for source in (*item.evidence, *item.borrowed))
            return merges.mergeable(item) and elsewhere.isdisjoint(sources)

        candidates = await run_in_background(lambda: list(filter(is_candidate, snapshot.each_item())), HEAD_START)
        new = [item for item in candidates if item.temporary][: merges.AT_ONCE]
        if not new or not self.vectorizer:
            return Merges(snapshot, new)

        vectors = await self.vectorizer.vectors([item.text for item in new], query=False)
        scales = [await scale_for(self.vectorizer, language_of(item.text)) for item in new]
        groups = await run_in_background(partial(_grouped, snapshot, candidates, new, vectors, scales), HEAD_START)
        if not groups:
            return Merges(snapshot, new)

        answers, _ = await self.models.ask(model, claim, merges.prompt(groups), merges.SCHEMA)
        return Merges(snapshot, new, groups, answers)

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Merges) -> None:
        persona = Persona(tx, result.persona, self.item_limit)
        for answer in result.answers:
            number = number_field(answer, "group") or 0
            text = text_field(answer, "fact")
            if not 0 < number <= len(result.groups):
                continue
            # A member may have changed or gone while the model answered.
            members = [persona.get(item.id) for item in result.groups[number - 1]]
            standing = [item for item in members if item and merges.mergeable(item)]
            if len(standing) == len(members) and merges.faithful(text, standing):
                persona.merge(standing, text)

        tx.update(schema.items, [item.id for item in result.considered], temporary=False)
        jobs.add_once(tx, "backfill", self.clock.now())


def _grouped(
    snapshot: Snapshot, candidates: list[Item], new: list[Item], vectors: Floats, scales: list[Scale]
) -> list[list[Item]]:
    """Returns groups of similar items. `vectors` and `scales` are those of the `new` items."""
    settled = [item for item in candidates if not item.temporary]
    rows = snapshot.items.rows_of([item.id for item in settled])
    among_new = vectors @ vectors.T
    with_settled = [snapshot.items.cosines(vector, rows) for vector in with_pauses(vectors)]
    cosines = np.hstack([among_new, with_settled])
    likeness = np.array([scale.likeness(row) for scale, row in zip(scales, cosines, strict=True)])
    return merges.components(new + settled, likeness)
