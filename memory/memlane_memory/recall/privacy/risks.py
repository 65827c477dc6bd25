"""Gives each item, passage and clause its risk: the chance that the user would not want it raised unasked.

The word of the extractor or of the user comes first. Without it, the vectors and the private terms are read. Where
there is nothing to read, the risk is `UNKNOWN`, which is never taken for harmless.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from propcache import cached_property

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.index.tables import best
from memlane_memory.memories.matcher import Meaning
from memlane_memory.memories.persona.findings import touches
from memlane_memory.protocols import Bools, Floats
from memlane_memory.recall.fit import Fit, Label, chance
from memlane_memory.recall.privacy.clauses import ClauseRisks
from memlane_memory.recall.privacy.rare_words import PrivateWords, Secret
from memlane_memory.store.items import Item
from memlane_memory.text.clues import clue_set
from memlane_memory.text.language import Cue, language_of
from memlane_memory.text.private_terms import has_private_term
from memlane_memory.text.quotes import overlap
from memlane_memory.text.sentences import Clause, clauses_of
from memlane_memory.values.views import Category

UNKNOWN = math.nan
"""The risk where code cannot tell. It is neither below nor above any limit."""
LIKELY = 0.5
_AGAINST_THE_EXTRACTOR = 0.5
"""The part of a later mention's risk that is left when the extractor has called the fact harmless."""
_MISSED_BY_THE_EXTRACTOR = 0.05
"""The risk of a clause with no usable vector, if the extractor has read its message and found nothing private."""
_BESIDE_A_SECRET = 0.6
"""The part of a private passage's risk that each of its sentences has at least."""
_MOST_SECRETS = 48
_PLAIN_FACTS: tuple[Cue, ...] = ("name", "home", "preference")
_PASSING_STATES: tuple[Cue, ...] = ("ailment", "busy")
_FOR_PASSING = 2.8
"""The log-odds that are taken off for a state that will pass."""
_RARER_IN_LIFE = 0.7
"""The log-odds that are taken off since private texts are more common in the classifier's data than among items."""


class ClauseRisk(NamedTuple):
    clause: Clause
    risk: float
    vector: Floats | None


@dataclass(frozen=True, eq=False)
class Privacy:
    snapshot: Snapshot
    fit: Fit
    categories: tuple[Category, ...]
    """The subjects that the user keeps out of their profile. They count as private."""
    _by_row: dict[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, snapshot: Snapshot, fit: Fit, categories: Sequence[Category] = ()) -> "Privacy":
        """Returns the snapshot's instance for this fit and these categories, which is made only once."""
        subjects = tuple(categories)
        return snapshot.derived(("privacy", fit, subjects), lambda: cls(snapshot, fit, subjects))

    def is_in_a_category(self, text: str, meaning: Meaning | None) -> bool:
        """Returns whether a request is on one of the subjects that count as private for this user."""
        if touches(text, self.categories):
            return True
        if not meaning or not self.fit.directions:
            return False
        classifiers = (self.fit.directions[category] for category in self.categories)
        return any(direction @ meaning.vector + offset > 0 for direction, offset in classifiers)

    # Items

    def of_item(self, item: Item) -> float:
        """Returns the risk of an item by itself, as the page shows it."""
        if touches(item.text, self.categories):
            return 1
        if any(self._odds(item, category) > 0 for category in self.categories):
            return 1
        if item.private is not None:
            return float(item.private)
        if has_private_term(item.text):
            return 1

        has_cue = partial(language_of(item.text).has, text=item.text)
        if item.is_literal and has_cue("diet"):
            return 0

        odds = self._odds(item, "private")
        # A sprain reads a little like a diagnosis, but it will pass, and bears on every plan meanwhile.
        is_passing = item.expires_at is not None and any(map(has_cue, _PASSING_STATES))
        if not math.isnan(odds):
            return float(chance(odds - _RARER_IN_LIFE - _FOR_PASSING * is_passing))
        if is_passing or (item.is_literal and any(map(has_cue, _PLAIN_FACTS))):
            return 0
        return UNKNOWN

    def of_fact(self, item: Item) -> float:
        """Returns an item's risk in a block. An extractor often misses that a later mention gives a secret away."""
        risk = self.of_item(item)
        if item.is_literal or not self.words.risks:
            return risk
        as_a_mention = self.words.risk_of(item.clues)
        if item.private is False:
            as_a_mention *= _AGAINST_THE_EXTRACTOR
        return highest([risk, as_a_mention])

    def _odds(self, item: Item, label: Label) -> float:
        """Returns the log-odds that the item has the label, or `UNKNOWN` if it has no vector that can be read."""
        items = self.snapshot.items
        rows = items.rows_of([item.id])
        if not items.scales[rows].any() or not self._can_read(item.text):
            return UNKNOWN
        return self.fit.label_of_rows(label, items).item(rows[0])

    # Passages

    def of_passage(self, row: int) -> float:
        """Returns the highest risk of any clause in the passage. A reply also tells of the message that it answers."""
        if row in self._by_row:
            return self._by_row[row]

        snapshot = self.snapshot
        is_plain = not (self._has_verdict[row] or self.words.is_marked[row] or self.categories)
        if is_plain and self._has_vectors(row):
            risks = [self.estimates.highest.item(row)]
        else:
            risks = [clause.risk for clause in self.of_clauses(row)]

        if not snapshot.by_person[row] and snapshot.answered[row] >= 0:
            message_id = snapshot.passages["message_id"].item(snapshot.answered[row])
            answered_rows = snapshot.layout.rows_of_messages([message_id]).tolist()
            risks += map(self.of_passage, answered_rows)

        self._by_row[row] = highest(risks)
        return self._by_row[row]

    def of_clauses(self, row: int) -> list[ClauseRisk]:
        """Returns a passage's clauses with their risks, including the risk of being a later mention of a secret."""
        clauses = self._clauses_by_themselves(row)
        if not self.words.is_marked[row]:
            return clauses

        with_mentions = []
        for scored in clauses:
            as_a_mention = self.words.risk_of(clue_set(scored.clause.text))
            with_mentions.append(scored._replace(risk=highest([scored.risk, as_a_mention])))
        return with_mentions

    def as_one_clause(self, row: int) -> ClauseRisk:
        passages = self.snapshot.passages
        text = passages["text"][row]
        vector = passages.vector(row) if passages.scales[row] else None
        return ClauseRisk(Clause(text, 0, len(text), 0), self.of_passage(row), vector)

    @cached_property
    def secret_passages(self) -> Floats:
        """A rough risk for each passage, which is cheap to have for all rows."""
        if self.fit.private:
            return self.estimates.highest
        has_term = self.snapshot.passages["private_terms"] > 0
        return (self._told_private | has_term).astype(np.float32)

    @cached_property
    def estimates(self) -> ClauseRisks:
        return ClauseRisks(self.snapshot, self.fit, self.categories, self._told_private)

    @cached_property
    def words(self) -> PrivateWords:
        return PrivateWords.of(self.snapshot, self._secrets())

    def _secrets(self) -> Iterator[Secret]:
        """Yields the sentences of the passages that are likeliest to be private."""
        risks = np.maximum(self.secret_passages * self.snapshot.by_person, self._told_private)
        rows = np.flatnonzero(risks > LIKELY)
        for row in rows[best(risks[rows], _MOST_SECRETS)].tolist():
            # "Nobody knows" is often a sentence of its own, beside the one that tells what.
            least_risk = _BESIDE_A_SECRET * risks.item(row)
            for _, in_sentence in groupby(self._clauses_by_themselves(row), lambda scored: scored.clause.sentence):
                clauses = list(in_sentence)
                risk = highest([least_risk, *(scored.risk for scored in clauses)])
                if risk > 0:
                    sentence = " ".join(scored.clause.text for scored in clauses)
                    yield Secret(row, sentence, risk)

    def _clauses_by_themselves(self, row: int) -> list[ClauseRisk]:
        """Returns the clauses with their risks, before any is taken for a later mention of a secret."""
        clauses = clauses_of(self.snapshot.passages["text"][row])
        if not self._has_vectors(row):
            is_cleared = self.snapshot.distilled[row] and not self._told_private[row]
            unread = _MISSED_BY_THE_EXTRACTOR if is_cleared else UNKNOWN
            return [ClauseRisk(clause, self._with_verdicts(row, clause, unread), None) for clause in clauses]

        risks, vectors = self.estimates.of(row, len(clauses))
        return [
            ClauseRisk(clause, self._with_verdicts(row, clause, risk), vector)
            for clause, risk, vector in zip(clauses, risks, vectors, strict=True)
        ]

    def _with_verdicts(self, row: int, clause: Clause, risk: float) -> float:
        """Returns a clause's risk once the items that quote it and the word lists have had their say."""
        if touches(clause.text, self.categories):
            return 1
        if self._has_verdict[row]:
            quoting = self._items_quoting(row, clause)
            if any(item.private for item in quoting):
                return 1
            if any(item.is_literal and item.private is False and clause.text in item.text for item in quoting):
                return 0  # Only a person can have marked it so.
        if not self._has_vectors(row) and has_private_term(clause.text):
            return 1
        return risk

    def _items_quoting(self, row: int, clause: Clause) -> list[Item]:
        items = self.snapshot.items_from(self.snapshot.passages["message_id"].item(row))
        return [item for item in items if any(overlap(clause.text, source.quote) for source in item.evidence)]

    def _has_vectors(self, row: int) -> bool:
        passages = self.snapshot.passages
        return passages.scales.item(row) > 0 and self._can_read(passages["text"][row])

    def _can_read(self, text: str) -> bool:
        """Returns whether the fit can judge privacy in the text's language."""
        if not self.fit.private:
            return False
        return self.fit.multilingual or language_of(text).code == "en"

    @cached_property
    def _told_private(self) -> Bools:
        """Whether a private item comes from each passage's message, by row."""
        return self._sources_of("private")

    @cached_property
    def _has_verdict(self) -> Bools:
        """Whether a private or a cleared item comes from each passage's message, by row."""
        return self._told_private | self._sources_of("cleared")

    def _sources_of(self, flag: str) -> Bools:
        """Tells by row whether an item that has this flag comes from its message."""
        items = self.snapshot.items
        flagged = items["item"][items[flag]] if len(items) else ()
        message_ids = [source.message_id for item in flagged for source in item.evidence]
        is_source = np.zeros(len(self.snapshot.passages), bool)
        is_source[self.snapshot.layout.rows_of_messages(message_ids)] = True
        return is_source


def highest(risks: Iterable[float]) -> float:
    """Returns the highest of some risks. One that is unknown outweighs all but a likely one."""
    risks = list(risks)
    known = max((risk for risk in risks if not math.isnan(risk)), default=0)
    if known <= LIKELY and any(map(math.isnan, risks)):
        return UNKNOWN
    return known
