"""The job that gives vectors to rows that lack them: a turn's, an import's, or all after a change of embedder."""

from collections.abc import Sequence
from dataclasses import dataclass

from memlane_memory.embedding.vectorizer import Vectorizer, quantized
from memlane_memory.errors import EmbedderLoading, EmbedderUnavailable
from memlane_memory.ports import Clock, Floats
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.queue.lanes import Postponed
from memlane_memory.recall.fit import fit_for
from memlane_memory.store import vectors
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.vectors import Unembedded
from memlane_memory.text.clauses import clauses_of
from memlane_memory.text.language import language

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
        try:
            return await self._embedded(rows)
        except EmbedderLoading as error:
            raise Postponed(error=str(error), due_at=self.clock.now() + _WHILE_LOADING) from None
        except EmbedderUnavailable:
            raise Postponed(error=jobs.NO_EMBEDDER, due_at=self.clock.now() + _WHILE_MISSING) from None

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Embedded) -> None:
        vectors.store(tx, result.embedder, result.rows, result.vectors)
        if len(result.rows) >= _BATCH:
            jobs.add_once(tx, "backfill", self.clock.now())

    async def _embedded(self, rows: Sequence[Unembedded]) -> Embedded:
        # The vectors of clauses serve only to read privacy, which needs a fit for this embedder.
        reads_clauses = bool(fit_for(await self.vectorizer.scale(language("en"))).private)
        by_row = [_texts_of(row, reads_clauses) for row in rows]
        # An item that was added by hand has the text of its note, so each text is embedded only once.
        texts = list(dict.fromkeys(text for own in by_row for text in own))
        made = dict(zip(texts, await self.vectorizer.vectors(texts, query=False), strict=True))
        packed = [_packed([made[text] for text in own]) for own in by_row]
        return Embedded(rows, packed, self.vectorizer.identity)


def _texts_of(row: Unembedded, reads_clauses: bool) -> list[str]:
    """Returns the row's text, and after it an item's cues or a passage's clauses."""
    parts = list(row.cues)
    if row.by_user and reads_clauses:
        clauses = clauses_of(row.text)
        if len(clauses) > 1:
            parts = [clause.text for clause in clauses]
    return [text[:_LONGEST] for text in (row.text, *parts)]


def _packed(vectors: Sequence[Floats]) -> tuple[bytes, bytes]:
    """Returns the vector of a row's text, and those of its parts one after another."""
    return quantized(vectors[0]), b"".join(map(quantized, vectors[1:]))
