"""The job that gives vectors to rows that lack them: a turn's, an import's, or all after a change of embedder."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from memlane_memory.embedding.vectorizer import Vectorizer, quantized
from memlane_memory.errors import EmbedderLoading, EmbedderUnavailable
from memlane_memory.ports import Clock, Floats
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.queue.lanes import Postponed
from memlane_memory.store import vectors
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.vectors import Unembedded

_BATCH = 64
_LONGEST = 8000
_WHILE_LOADING = 2
_WHILE_MISSING = 60


@dataclass(frozen=True)
class Embedded:
    rows: Sequence[Unembedded]
    vectors: Sequence[tuple[bytes, bytes]]
    embedder: str = ""


@dataclass(frozen=True)
class RowEmbedder:
    vectorizer: Vectorizer
    clock: Clock

    async def run(self, claim: Claim, store: ScopeStore) -> Embedded:
        def read(tx: ScopeTransaction) -> list[Unembedded]:
            # Vectors cost many times what words do, so they follow an import. Each of its jobs asks for them again.
            if claim.kind == "backfill" and jobs.waiting(tx, "import"):
                return []
            return vectors.missing(tx, self.vectorizer.identity, _BATCH, claim.message_ids)

        rows = await store.read(read)
        if not rows:
            return Embedded(rows, [])
        texts = [text[:_LONGEST] for row in rows for text in (row.text, *row.cues)]
        # An item that was added by hand has the text of its note.
        places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
        ends = np.cumsum([1 + len(row.cues) for row in rows])
        try:
            made = await self.vectorizer.vectors(list(places), query=False)
        except EmbedderLoading as error:
            raise Postponed(error=str(error), due_at=self.clock.now() + _WHILE_LOADING) from None
        except EmbedderUnavailable:
            raise Postponed(error=jobs.NO_EMBEDDER, due_at=self.clock.now() + _WHILE_MISSING) from None
        by_row = np.split(made[[places[text] for text in texts]], ends[:-1])
        return Embedded(
            rows, [(quantized(own[0]), _of_cues(own[0], own[1:])) for own in by_row], self.vectorizer.identity
        )

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Embedded) -> None:
        vectors.store(tx, result.embedder, result.rows, result.vectors)
        if len(result.rows) >= _BATCH:
            jobs.add_once(tx, "backfill", self.clock.now())


def _of_cues(fact: Floats, cues: Floats) -> bytes:
    return quantized(cues.mean(axis=0) + fact / 2) if len(cues) else b""
