"""The job that gives vectors to rows that lack them: a turn's, an import's, or all after a change of embedder."""

from collections.abc import Sequence
from dataclasses import dataclass

from memlane_memory.embedding.vectorizer import Vectorizer, quantized
from memlane_memory.ports import Clock
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.store import vectors
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.vectors import Unembedded

_BATCH = 64
_LONGEST = 8000


@dataclass(frozen=True)
class Embedded:
    rows: Sequence[Unembedded]
    vectors: Sequence[bytes]


@dataclass(frozen=True)
class RowEmbedder:
    vectorizer: Vectorizer
    clock: Clock

    async def run(self, claim: Claim, store: ScopeStore) -> Embedded:
        rows = await store.read(lambda tx: vectors.missing(tx, self.vectorizer.identity, _BATCH, claim.message_ids))
        texts = [row.text[:_LONGEST] for row in rows]
        return Embedded(rows, list(map(quantized, await self.vectorizer.vectors(texts, query=False))) if rows else [])

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Embedded) -> None:
        vectors.store(tx, self.vectorizer.identity, result.rows, result.vectors)
        if len(result.rows) >= _BATCH:
            jobs.add_once(tx, "backfill", self.clock.now())
