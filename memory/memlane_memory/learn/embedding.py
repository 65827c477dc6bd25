"""Gives vectors to the rows that lack them: a new turn's, an import's, or all of them after a change of embedder."""

from memlane_memory.embedding.vectorizer import Vectorizer, quantized
from memlane_memory.learn.context import Context
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.queue.worker import Commit
from memlane_memory.store import vectors
from memlane_memory.store.scopes import ScopeTransaction

_BATCH = 64
_LONGEST = 8000


async def embed(context: Context, vectorizer: Vectorizer, claim: Claim) -> Commit:
    def commit(tx: ScopeTransaction) -> None:
        vectors.store(tx, vectorizer.identity, rows, made)
        if len(rows) >= _BATCH:
            jobs.add_once(tx, "backfill", context.clock.now())

    rows = await context.read(claim, lambda tx: vectors.missing(tx, vectorizer.identity, _BATCH, claim.message_ids))
    texts = [row.text[:_LONGEST] for row in rows]
    made = list(map(quantized, await vectorizer.vectors(texts, query=False))) if rows else []
    return commit
