"""Gives vectors to the rows that lack them: a new turn's, an import's, or all of them after a change of embedder."""

from memlane_memory.embedding.vectorizer import Vectorizer, quantized
from memlane_memory.encode.context import Context
from memlane_memory.encode.worker import Commit
from memlane_memory.store import jobs, vectors
from memlane_memory.store.jobs import Claim
from memlane_memory.store.scopes import Shelf

_BATCH = 64
_LONGEST = 8000


async def embed(context: Context, vectorizer: Vectorizer, claim: Claim) -> Commit:
    def commit(shelf: Shelf) -> None:
        vectors.store(shelf, vectorizer.identity, rows, made)
        if len(rows) >= _BATCH:
            jobs.add_once(shelf, "backfill", context.clock.now())

    rows = await context.read(
        claim, lambda shelf: vectors.missing(shelf, vectorizer.identity, _BATCH, claim.message_ids)
    )
    texts = [row.text[:_LONGEST] for row in rows]
    made = list(map(quantized, await vectorizer.vectors(texts, query=False))) if rows else []
    return commit
