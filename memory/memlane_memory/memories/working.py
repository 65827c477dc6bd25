"""Finds the topics nearest a request, and their passages.

Files turns under the topic that the extractor has named. Unnamed topics need no writing: see `index/layout.py`.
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
_NEAREST = 60
_SEGMENTS = 6
_NAMED = 3
_FROM_NAMED = 40
_PRIOR_WEIGHT = 10


@dataclass(frozen=True)
class TopicMatches:
    rows: Ints
    named: dict[int, float]
    """How like the request each of the nearest named topics is."""
    meaning: Meaning
    mean: float
    spread: float
    """Of the request's cosines with this user's passages."""

    def standardised(self, snapshot: Snapshot, rows: Ints) -> Floats:
        """A passage that has no vector yet is given the benefit of the doubt."""
        scores = (snapshot.passages.cosines(self.meaning.vector, rows) - self.mean) / self.spread
        return np.where(snapshot.passages.scales[rows] > 0, scores, 1)


def recall(snapshot: Snapshot, meaning: Meaning, index: VectorIndex) -> TopicMatches:
    nearest = index.nearest(snapshot, meaning.vector, _SEARCHED)
    # An assistant writes far more than its user, and would crowd them out.
    theirs = nearest[snapshot.passages["by_user"][nearest]]
    named = _named_topics(snapshot, meaning)
    offered = [nearest[:_NEAREST], theirs[:_NEAREST], _nearest_segments(snapshot, meaning, nearest[: _NEAREST // 2])]
    if named:
        offered.append(np.flatnonzero(np.isin(snapshot.passages["topic_id"], list(named)))[-_FROM_NAMED:])
    return TopicMatches(np.concatenate(offered), named, meaning, *_background(snapshot, meaning))


def likeness_within(passages: ColumnTable, scale: Scale, row: int, others: Ints) -> Floats:
    """Returns how like one passage some others are, beyond what all of one person's passages have in common."""
    vector = passages.vector(row)
    count = len(passages.sample)
    usual = (count * float(passages.centre @ vector) + _PRIOR_WEIGHT * scale.unrelated) / (count + _PRIOR_WEIGHT)
    return scale.likeness(passages.cosines(vector, others) - max(usual - scale.unrelated, 0))


def _nearest_segments(snapshot: Snapshot, meaning: Meaning, seeds: Ints) -> Ints:
    layout = snapshot.layout
    segments = distinct(layout.segment[seeds])
    rows = layout.rows_in(segments)
    which = np.searchsorted(segments, layout.segment[rows])
    means = np.bincount(which, snapshot.passages.cosines(meaning.vector, rows)) / np.bincount(which)
    return layout.rows_in(segments[best(means, _SEGMENTS)])


def _named_topics(snapshot: Snapshot, meaning: Meaning) -> dict[int, float]:
    if not len(snapshot.topics):
        return {}
    likeness = meaning.scale.likeness(snapshot.topics.all_cosines(meaning.vector))
    return {
        int(snapshot.topics["id"][row]): float(likeness[row]) for row in best(likeness, _NAMED) if likeness[row] > 0.5
    }


def _background(snapshot: Snapshot, meaning: Meaning) -> tuple[float, float]:
    """From a sample. A small memory says little, so it is blended with the model's usual scores."""
    sample, scale = snapshot.passages.sample, meaning.scale
    cosines = sample @ meaning.vector if sample.shape[1] == len(meaning.vector) else np.zeros(0)
    weight = len(cosines) + _PRIOR_WEIGHT
    mean = (float(cosines.sum()) + _PRIOR_WEIGHT * scale.unrelated) / weight
    return mean, ((float(np.square(cosines - mean).sum()) + _PRIOR_WEIGHT * scale.spread**2) / weight) ** 0.5


def file_under(tx: ScopeTransaction, by_topic: Mapping[str, Sequence[int]]) -> None:
    """Put messages under the topics of these names, each of which is created if it is new."""
    known = {name.casefold(): topic_id for topic_id, name in topics.names(tx).items()} if by_topic else {}
    for name, message_ids in by_topic.items():
        if not (filed := passages.of_messages(tx, message_ids)):
            continue
        if topic_id := known.get(name.casefold()):
            tx.update(schema.topics, [topic_id])
        else:
            text = tx.codec.seal_text(name)
            known[name.casefold()] = topic_id = tx.insert(schema.topics, text=text, revision=tx.change(), embedder="")
        tx.update(schema.passages, filed, topic_id=topic_id)
