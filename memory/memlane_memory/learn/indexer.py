"""The two jobs that make stored messages recallable without an LLM.

`Indexer` makes passages and provisional items, and needs no embedder either. `RowEmbedder` gives vectors to the rows
that lack them: a turn's, an import's, or all after a change of embedder.
"""

import asyncio
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial

from memlane_memory.embedding.vectorizer import Vectorizer, quantized
from memlane_memory.erasure import removal
from memlane_memory.errors import EmbedderLoading, EmbedderUnavailable
from memlane_memory.index.indexes import Indexes
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.memories.episodic import without_echoes
from memlane_memory.memories.persona.changes import Persona, unrelated
from memlane_memory.memories.persona.findings import touches
from memlane_memory.memories.persona.statements import verbatim_items
from memlane_memory.priority import HEAD_START, SMALL, run_in_background
from memlane_memory.protocols import Clock, Floats
from memlane_memory.queue import jobs
from memlane_memory.queue.jobs import Claim
from memlane_memory.queue.worker import Postponed
from memlane_memory.recall.fit import fit_for
from memlane_memory.store import blocks, messages, policies, schema, turns, user_settings, vectors
from memlane_memory.store.items import Item
from memlane_memory.store.messages import Pair
from memlane_memory.store.passages import Passage
from memlane_memory.store.scope_store import ScopeStore
from memlane_memory.store.scopes import ScopeTransaction
from memlane_memory.store.vectors import Unembedded
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.language import language
from memlane_memory.text.pastes import only_points_back
from memlane_memory.text.sentences import clauses_of
from memlane_memory.values.policy import Policy

_BATCH = 64
"""How many rows one job embeds."""
_LONGEST = 8000
"""The most characters of a text that are embedded."""
_WHILE_LOADING = 2
"""Seconds for which a job is postponed while the embedder loads."""
_WHILE_MISSING = 60
"""Seconds for which a job is postponed while the embedder cannot be downloaded."""


@dataclass(frozen=True)
class Indexed:
    passages: Sequence[Passage]
    statements: Sequence[Item]
    persona: Snapshot | None
    strangers: Set[int]
    """The ids of the stored items that have nothing in common with the statements."""
    said_at: float


@dataclass(frozen=True)
class Indexer:
    indexes: Indexes
    clock: Clock
    item_limit: int
    embeds: bool

    async def run(self, claim: Claim, store: ScopeStore) -> Indexed:
        def read(tx: ScopeTransaction) -> tuple[list[Pair], dict[int, str], dict[str | None, Policy], int]:
            pairs = messages.with_the_one_before(tx, claim.message_ids)
            policy_names = {message.policy for message, _ in pairs}
            policy_by_name = {name: policies.named(tx, name) for name in policy_names}
            turn_ids = {message.turn_id for message, _ in pairs if message.turn_id}
            injected = {turn_id: _shown_in(tx, turn_id) for turn_id in turn_ids}
            return pairs, injected, policy_by_name, tx.revision

        pairs, injected, policy_by_name, revision = await store.read(read)
        live = claim.kind == "index"
        analyse = partial(_analysed, pairs, injected, policy_by_name)
        if live and sum(len(message.content) for message, _ in pairs) <= SMALL:
            passages, statements = await asyncio.to_thread(analyse)
        else:
            passages, statements = await run_in_background(analyse)

        said_at = pairs[0][0].created_at if pairs else 0
        if not statements:
            return Indexed(passages, (), None, frozenset(), said_at)

        snapshot = await self.indexes.items_at(claim.scope_id, revision, live=live)
        head_start = HEAD_START if live else 0
        strangers = await run_in_background(partial(unrelated, snapshot, statements), head_start)
        return Indexed(passages, statements, snapshot, strangers, said_at)

    def commit(self, tx: ScopeTransaction, claim: Claim, result: Indexed) -> None:
        # A reply may have been regenerated, or a branch left, since it was read.
        standing = messages.standing(tx, claim.message_ids)
        passages = [passage for passage in result.passages if passage.message_id in standing]
        removal.replace_passages(tx, list(standing), passages)

        if result.persona:
            unwanted = user_settings.of(tx).undistilled
            persona = Persona(tx, result.persona, self.item_limit, result.strangers)
            for item in result.statements:
                if item.evidence[0].message_id in standing and not touches(item.text, unwanted):
                    persona.keep(item)

        if self.embeds and standing and claim.kind == "index":
            jobs.add(tx, "embed", min(result.said_at, self.clock.now()), claim.message_ids)
        elif self.embeds:
            jobs.add_once(tx, "backfill", self.clock.now())


def provisional_items(pair: Pair, policy: Policy, *, awaits_model: bool) -> list[Item]:
    """Returns the verbatim items that word lists find in a message.

    If a model is to read the message, it is left to find rules, and everything if the policy has instructions.
    """
    message, _ = pair
    if message.role != "user" or message.fiction or message.quoted or "user" not in policy.learn_from:
        return []
    if awaits_model and policy.instructions:
        return []

    wanted = set(policy.types)
    if awaits_model:
        wanted.discard("rule")
    return [item for item in verbatim_items(*pair) if item.type in wanted]


def _analysed(
    pairs: Sequence[Pair], injected: Mapping[int, str], policy_by_name: Mapping[str | None, Policy]
) -> tuple[list[Passage], list[Item]]:
    """Returns the messages' passages and their provisional items."""
    pairs = _with_pastes_marked(pairs)
    statements = []
    for message, before in pairs:
        policy = policy_by_name[message.policy]
        statements += provisional_items((message, before), policy, awaits_model=bool(message.extractor))

    shown = {turn_id: stem_prefixes(text) for turn_id, text in injected.items()}
    return without_echoes(pairs, shown), statements


def _with_pastes_marked(pairs: Sequence[Pair]) -> list[Pair]:
    """Takes a message for a paste if the user's next, sent with it, only asks for something to be done with it."""
    pasted = set()
    for message, before in pairs:
        if before and before.role == message.role == "user" and only_points_back(message.content):
            pasted.add(before.id)

    marked = []
    for message, before in pairs:
        if message.id in pasted and message.quoted is None:
            whole = (0, len(message.content))
            marked.append((replace(message, quoted=(whole,)), before))
        else:
            marked.append((message, before))
    return marked


def _shown_in(tx: ScopeTransaction, turn_id: int) -> str:
    """Returns the text of the passages and items in a turn's block."""
    passage_ids, item_ids = turns.injected(tx, turn_id)
    texts: list[str] = []
    for table, ids in ((schema.passages, passage_ids), (schema.items, item_ids)):
        for owner, owned_ids in blocks.by_scope(tx.connection, table, ids):
            texts.extend(vectors.texts(owner, table, owned_ids))
    return " ".join(texts)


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
        scale = await self.vectorizer.scale(language("en"))
        reads_clauses = bool(fit_for(scale).private)
        by_row = [_texts_of(row, reads_clauses) for row in rows]

        # An item that was added by hand has the text of its note, so each text is embedded only once.
        distinct = list(dict.fromkeys(text for texts in by_row for text in texts))
        vector_of = dict(zip(distinct, await self.vectorizer.vectors(distinct, query=False), strict=True))
        packed = [_packed([vector_of[text] for text in texts]) for texts in by_row]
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
