"""Chooses the known facts and topics that the extractor is shown."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.errors import EmbedderError
from memlane_memory.index.column_table import ColumnTable
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.learn.batch import Batch
from memlane_memory.memories.matcher import Match, Meaning, Texts, Words
from memlane_memory.priority import HEAD_START, run_in_background, with_pauses
from memlane_memory.store.items import Item
from memlane_memory.text.language import language
from memlane_memory.text.lengths import clipped

_FACTS = 30
_FACTS_A_MESSAGE = 5
_TOPICS = 12
_COMPARED = 2000
_READ = 1000
_MEANING = 0.6
"""What a paraphrase counts for, beside the share of words in common."""
_NEWEST = 5
"""So that "forget that" and "no, I meant" find what was just said."""


async def meanings_of(texts: Sequence[str], vectorizer: Vectorizer | None) -> list[Meaning | None]:
    """Returns each text's meaning, or None for all if they cannot be embedded."""
    if vectorizer:
        with suppress(EmbedderError):
            scale = await vectorizer.scale(language("en"))
            return [Meaning(vector, scale) for vector in await vectorizer.vectors(texts, query=False)]
    return [None] * len(texts)


async def known_to(batch: Batch, snapshot: Snapshot, vectorizer: Vectorizer | None) -> tuple[list[Item], list[str]]:
    """Returns the facts and the topics for a batch."""
    facts = await run_in_background(partial(known_facts, batch, snapshot), HEAD_START)
    most_facts = max(_FACTS, _FACTS_A_MESSAGE * len(batch.new))
    said = [clipped(message.content, _READ) for message in batch.new]
    must_choose = len(facts) > most_facts or len(batch.topics) > _TOPICS
    meanings = await meanings_of(said, vectorizer if must_choose else None)

    def choose() -> tuple[list[Item], list[str]]:
        queries = list(zip(map(Words.of, said), meanings, strict=True))
        item_ids = _nearest(queries, {item.id: item.text for item in facts}, snapshot.items, most_facts)
        topic_ids = _nearest(queries, batch.topics, snapshot.topics, _TOPICS)
        return [item for item in facts if item.id in item_ids], [batch.topics[each] for each in sorted(topic_ids)]

    return await run_in_background(choose, HEAD_START)


def known_facts(batch: Batch, snapshot: Snapshot) -> list[Item]:
    """Returns the facts that hold and may be shown. A merged item is given as its parts, which change one by one."""
    first = min(message.id for message in batch.new)
    by_id = {item.id: item for item in snapshot.all_items}

    def holds(item: Item) -> bool:
        whole = by_id.get(item.successor_id or 0)
        if item.status == "absorbed" and whole:
            return item.origin != "verbatim" and whole.origin == "merged" and holds(whole)
        return item.status == "current"

    def is_known(item: Item) -> bool:
        is_unread = item.origin == "verbatim" and not item.fixed and item.evidence[0].message_id >= first
        return item.origin != "merged" and not is_unread and item.fiction == batch.policy.fiction

    found = [item for item in with_pauses(by_id.values()) if is_known(item) and holds(item) and batch.may_show(item)]
    return found[-_COMPARED:]


def _nearest(
    queries: Sequence[tuple[Words, Meaning | None]], candidates: Mapping[int, str], table: ColumnTable, count: int
) -> set[int]:
    """Returns the newest ids, and then each query's best in turn, so that no message crowds out another's."""
    ids = list(candidates)[-_COMPARED:]
    if len(ids) <= count:
        return set(ids)
    texts = Texts({each: candidates[each] for each in ids}, table)
    matches = [Match(texts, words, meaning) for words, meaning in queries]
    scores = np.array([match.words + _MEANING * match.likeness for match in with_pauses(matches)])
    ranks = np.argsort(np.argsort(-scores, axis=1), axis=1)
    best_rank = np.where(scores > 0, ranks, len(ids)).min(axis=0)
    best_rank[-_NEWEST:] = -1
    order = np.lexsort((-np.arange(len(ids)), -scores.max(axis=0), best_rank))
    return {ids[place] for place in order[:count]}
