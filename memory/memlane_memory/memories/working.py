"""Working memory: from topics to their interactions. A topic is a segment of a conversation or, once the extractor has
named it, all the turns given that name.

Recall finds the topics nearest a request, and their passages. Writing files turns under the topic that the extractor
has named. Segments need no writing: see `index/layout.py`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from memlane_memory.embedding.vectorizer import Scale
from memlane_memory.index.nearest import VectorIndex
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import ColumnTable, best, distinct
from memlane_memory.memories.matcher import Meaning
from memlane_memory.protocols import Floats, Ints
from memlane_memory.store import passages, schema, topics
from memlane_memory.store.scopes import ScopeTransaction

_SEARCHED = 200
"""How many passages the vector index is asked for."""
_NEAREST = 60
"""How many of those are offered to the ranker. As many of the user's own are added."""
_MOST_SEGMENTS = 6
_MOST_NAMED_TOPICS = 3
_FROM_NAMED = 40
"""How many passages the named topics offer between them."""
_PRIOR_WEIGHT = 10
"""The embedder's usual scores count as this many passages of the user's."""


@dataclass(frozen=True)
class TopicMatches:
    rows: Ints
    named: dict[int, float]
    """How like the request each of the nearest named topics is, by topic id."""
    meaning: Meaning
    mean: float
    """The mean of the request's cosines with this user's passages."""
    spread: float
    """The standard deviation of those cosines."""

    def standardised(self, snapshot: Snapshot, rows: Ints) -> Floats:
        """Returns the z-score of each row's cosine. A passage with no vector yet gets 1, the benefit of the doubt."""
        scores = (snapshot.passages.cosines(self.meaning.vector, rows) - self.mean) / self.spread
        return np.where(snapshot.passages.scales[rows] > 0, scores, 1)


def recall(snapshot: Snapshot, meaning: Meaning, index: VectorIndex) -> TopicMatches:
    nearest = index.nearest(snapshot, meaning.vector, _SEARCHED)
    # An assistant writes far more than its user, and would crowd them out.
    nearest_by_user = nearest[snapshot.passages["by_user"][nearest]]
    named = _named_topics(snapshot, meaning)
    in_segments = _nearest_segments(snapshot, meaning, nearest[: _NEAREST // 2])

    offered = [nearest[:_NEAREST], nearest_by_user[:_NEAREST], in_segments]
    if named:
        in_named_topics = np.flatnonzero(np.isin(snapshot.passages["topic_id"], list(named)))
        offered.append(in_named_topics[-_FROM_NAMED:])

    mean, spread = _background(snapshot, meaning)
    return TopicMatches(np.concatenate(offered), named, meaning, mean, spread)


def likeness_within(passages: ColumnTable, scale: Scale, row: int, others: Ints) -> Floats:
    """Returns how like one passage some others are, beyond what all of one person's passages have in common."""
    vector = passages.vector(row)
    count = len(passages.sample)
    usual = (count * float(passages.centre @ vector) + _PRIOR_WEIGHT * scale.unrelated) / (count + _PRIOR_WEIGHT)
    in_common = max(usual - scale.unrelated, 0)
    return scale.likeness(passages.cosines(vector, others) - in_common)


def _nearest_segments(snapshot: Snapshot, meaning: Meaning, seeds: Ints) -> Ints:
    """Returns the rows of the best of the seeds' segments, by their mean cosine with the request."""
    layout = snapshot.layout
    segments = distinct(layout.segment[seeds])
    rows = layout.rows_in(segments)
    which = np.searchsorted(segments, layout.segment[rows])
    means = np.bincount(which, snapshot.passages.cosines(meaning.vector, rows)) / np.bincount(which)
    return layout.rows_in(segments[best(means, _MOST_SEGMENTS)])


def _named_topics(snapshot: Snapshot, meaning: Meaning) -> dict[int, float]:
    if not len(snapshot.topics):
        return {}
    likeness = meaning.scale.likeness(snapshot.topics.all_cosines(meaning.vector))
    topic_ids = snapshot.topics["id"]
    rows = best(likeness, _MOST_NAMED_TOPICS)
    return {int(topic_ids[row]): float(likeness[row]) for row in rows if likeness[row] > 0.5}


def _background(snapshot: Snapshot, meaning: Meaning) -> tuple[float, float]:
    """Returns the mean and the standard deviation of the request's cosines with a sample of the passages.

    A small memory says little, so they are blended with the embedder's usual scores.
    """
    sample = snapshot.passages.sample
    scale = meaning.scale
    is_comparable = sample.shape[1] == len(meaning.vector)
    cosines = sample @ meaning.vector if is_comparable else np.zeros(0)

    weight = len(cosines) + _PRIOR_WEIGHT
    mean = (float(cosines.sum()) + _PRIOR_WEIGHT * scale.unrelated) / weight
    variance = (float(np.square(cosines - mean).sum()) + _PRIOR_WEIGHT * scale.spread**2) / weight
    return mean, variance**0.5


def file_under(tx: ScopeTransaction, by_topic: Mapping[str, Sequence[int]]) -> None:
    """Puts messages under the topics of these names, each of which is created if it is new."""
    if not by_topic:
        return

    topic_ids = {name.casefold(): topic_id for topic_id, name in topics.names(tx).items()}
    for name, message_ids in by_topic.items():
        passage_ids = passages.of_messages(tx, message_ids)
        if not passage_ids:
            continue

        topic_id = topic_ids.get(name.casefold())
        if topic_id:
            tx.update(schema.topics, [topic_id])
        else:
            text = tx.codec.seal_text(name)
            topic_id = tx.insert(schema.topics, text=text, revision=tx.change(), embedder="")
            topic_ids[name.casefold()] = topic_id
        tx.update(schema.passages, passage_ids, topic_id=topic_id)
