"""Chooses the known facts and topics that the extractor is shown."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from memlane_memory.embedding.vectorizer import Vectorizer
from memlane_memory.errors import EmbedderError
from memlane_memory.index.column_table import ColumnTable, best
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.learn.batch import Batch
from memlane_memory.ports import Floats
from memlane_memory.priority import HEAD_START, run_in_background, with_pauses
from memlane_memory.store.items import Item
from memlane_memory.text.clues import stem_prefixes
from memlane_memory.text.language import language
from memlane_memory.text.lengths import clipped

_FACTS = 30
_TOPICS = 12
_COMPARED = 2000
_READ = 1000
_MEANING = 0.6
"""What a paraphrase counts for, beside the share of words in common."""
_NEWEST = 5
"""So that "forget that" and "no, I meant" find what was just said."""


async def known_to(batch: Batch, snapshot: Snapshot, vectorizer: Vectorizer | None) -> tuple[list[Item], list[str]]:
    facts = await run_in_background(partial(_facts, batch, snapshot), HEAD_START)
    said = [clipped(message.content, _READ) for message in batch.new]
    vectors: Floats = np.empty((0, 0))
    if vectorizer and (len(facts) > _FACTS or len(batch.topics) > _TOPICS):
        with suppress(EmbedderError):
            scale = await vectorizer.scale(language("en"))
            vectors = await vectorizer.vectors(said, query=False)

    def nearest(texts: dict[int, str], table: ColumnTable, count: int) -> set[int]:
        ids, words = list(texts)[-_COMPARED:], stem_prefixes(" ".join(said))
        owns = (stem_prefixes(texts[each][:_READ]) for each in with_pauses(ids))
        scores = np.array([len(words & own) / (len(own) + 2) for own in owns])
        if len(vectors) and len(rows := table.rows_of(ids)) == len(ids):
            cosines = np.max([table.cosines(vector, rows) for vector in vectors], axis=0)
            scores += _MEANING * np.maximum(scale.likeness(cosines), 0)
        scores[-_NEWEST:] = np.inf
        return {ids[place] for place in best(scores, count)}

    def choose() -> tuple[list[Item], list[str]]:
        item_ids = nearest({item.id: item.text for item in facts}, snapshot.items, _FACTS)
        topic_ids = nearest(dict(batch.topics), snapshot.topics, _TOPICS)
        return [item for item in facts if item.id in item_ids], [batch.topics[each] for each in sorted(topic_ids)]

    return await run_in_background(choose, HEAD_START)


def _facts(batch: Batch, snapshot: Snapshot) -> Sequence[Item]:
    """As they stood before indexing read these turns. A merged item is given as its parts, which change one by one."""
    first, by_id = min(message.id for message in batch.new), {item.id: item for item in snapshot.all_items}

    def is_unread(item: Item) -> bool:
        return item.origin == "verbatim" and not item.fixed and item.evidence[0].message_id >= first

    def holds(item: Item) -> bool:
        if not (later := by_id.get(item.successor_id or 0)):
            return item.status == "current"
        if item.status == "absorbed":
            return item.origin != "verbatim" and later.origin == "merged" and holds(later)
        return is_unread(later)

    own = (item for item in with_pauses(by_id.values()) if item.fiction == batch.policy.fiction)
    return [item for item in own if item.origin != "merged" and not is_unread(item) and holds(item)]
