"""Matches a request to stored texts, by their words and by their meaning.

Recall, search, shared memories and the extractor's known facts all start from these two scores. They differ only in
how they weigh them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from propcache import cached_property

from memlane_memory.embedding.vectorizer import Scale
from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import ColumnTable
from memlane_memory.priority import with_pauses
from memlane_memory.protocols import Floats, Ints
from memlane_memory.text.clues import clues_of, hashed, stem_prefixes

_SATURATION = 0.9
"""BM25's k1."""
_LENGTH_PENALTY = 0.4
"""BM25's b."""
_LONGEST_READ = 1000
"""Only the words in this many characters of an item or a topic count."""
_SHORT_TEXT = 2
"""This is added to a text's count of words, so that one word in common with a very short text is no full match."""


@dataclass(frozen=True)
class Meaning:
    """A request's vector, with the scale of the embedder that made it."""

    vector: Floats
    scale: Scale


@dataclass(frozen=True, kw_only=True)
class Words:
    """A request's clue words, each with a weight."""

    exact: Mapping[str, float]
    loose: Mapping[str, float]

    @classmethod
    def of(cls, text: str) -> "Words":
        clues = clues_of(text)
        return cls(exact=dict.fromkeys(clues.exact, 1.0), loose=dict.fromkeys(clues.loose, 1.0))


@dataclass(frozen=True)
class Occurrences:
    """Every place where some clues stand in the passages: which clue, in which row, and how often."""

    which: Ints
    rows: Ints
    counts: Ints
    worth: Floats
    """The weight of each clue. The rarer a clue is in this memory the more it is worth, and all sum to 1."""

    @classmethod
    def of(cls, snapshot: Snapshot, weights: Mapping[str, float]) -> "Occurrences":
        which, rows, counts = snapshot.postings.find(hashed(weights))
        frequency = np.bincount(which, minlength=len(weights))
        rarity = np.log1p((len(snapshot.passages) - frequency + 0.5) / (frequency + 0.5))
        worth = rarity * np.fromiter(weights.values(), float)
        return cls(which, rows, counts, worth / max(worth.sum(), 1e-9))

    def bm25(self, snapshot: Snapshot) -> Floats:
        relative_length = snapshot.passages["length"][self.rows] / snapshot.mean_length
        damping = _SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * relative_length)
        scores = self.worth[self.which] * self.counts * (1 + _SATURATION) / (self.counts + damping)
        return np.bincount(self.rows, scores, minlength=len(snapshot.passages)).astype(np.float32)


@dataclass(frozen=True)
class Passages:
    """All of a memory's passages, by row. Their words are in its postings."""

    snapshot: Snapshot

    def word_shares(self, words: Words) -> Floats:
        exact = Occurrences.of(self.snapshot, words.exact).bm25(self.snapshot)
        loose = Occurrences.of(self.snapshot, words.loose).bm25(self.snapshot)
        return (exact + loose) / 2

    def cosines(self, vector: Floats) -> Floats | None:
        return self.snapshot.passages.all_cosines(vector)

    def __len__(self) -> int:
        return len(self.snapshot.passages)


@dataclass(frozen=True)
class Notes:
    """All the items of a shared memory, by row. Each has the words of its note, and those are in the postings."""

    snapshot: Snapshot

    def word_shares(self, words: Words) -> Floats:
        """Returns, by item, the score of its note's best passage, up to 1."""
        passage_shares = Passages(self.snapshot).word_shares(words)
        owners = self.snapshot.derived("owners", self._owners)
        hits = np.flatnonzero((passage_shares > 0) & (owners >= 0))
        shares = np.zeros(len(self), np.float32)
        np.maximum.at(shares, owners[hits], np.minimum(passage_shares[hits], 1))
        return shares

    def cosines(self, vector: Floats) -> Floats | None:
        return self.snapshot.items.all_cosines(vector)

    def __len__(self) -> int:
        return len(self.snapshot.items)

    def _owners(self) -> Ints:
        """Returns, by passage, the row of the item whose note it is, or -1."""
        rows = {item.evidence[0].message_id: row for row, item in enumerate(self.snapshot.all_items)}
        message_ids = self.snapshot.passages["message_id"].tolist()
        return np.array([rows.get(message_id, -1) for message_id in message_ids], np.int64)


@dataclass(frozen=True)
class Texts:
    """Some items or topics, in the order given. They have no postings, so their words are read here."""

    by_id: Mapping[int, str]
    table: ColumnTable
    """The table that has their vectors."""

    def word_shares(self, words: Words) -> Floats:
        """Returns the words in common, as a share of the shorter side's."""
        asked = words.loose.keys()
        shares = []
        for stems in self._stems:
            shorter_side = min(len(asked), len(stems) + _SHORT_TEXT)
            shares.append(len(asked & stems) / max(shorter_side, 1))
        return np.array(shares)

    def cosines(self, vector: Floats) -> Floats | None:
        if not self.by_id or len(self._rows) != len(self.by_id):
            return None
        return self.table.cosines(vector, self._rows)

    def __len__(self) -> int:
        return len(self.by_id)

    @cached_property
    def _rows(self) -> Ints:
        return self.table.rows_of(list(self.by_id))

    @cached_property
    def _stems(self) -> Sequence[set[str]]:
        # The texts have few distinct words between them, so each is stemmed once.
        stems_of = cache(stem_prefixes)
        stems = []
        for text in with_pauses(self.by_id.values()):
            words = text[:_LONGEST_READ].split()
            stems.append(set[str]().union(*map(stems_of, words)))
        return stems


@dataclass(frozen=True)
class Match:
    """How well each text matches one request. A score is worked out when it is first asked for."""

    texts: Passages | Notes | Texts
    request: Words
    meaning: Meaning | None

    @cached_property
    def words(self) -> Floats:
        """The rough share of the request's words that each text has."""
        return self.texts.word_shares(self.request)

    @cached_property
    def likeness(self) -> Floats:
        """Each text's likeness to the request, from 0 (unrelated) to 1 (a paraphrase). It is 0 without vectors."""
        if self.meaning is None:
            return np.zeros(len(self.texts))
        cosines = self.texts.cosines(self.meaning.vector)
        if cosines is None:
            return np.zeros(len(self.texts))
        return np.clip(self.meaning.scale.likeness(cosines), 0, 1)
