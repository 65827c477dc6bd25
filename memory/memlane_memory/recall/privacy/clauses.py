"""Estimates from vectors how likely each clause of a memory is to be private.

A classifier first reads each clause by itself. A small network then weighs that with the clause's surroundings, and
with what the extractor has said of its message.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from propcache import cached_property

from memlane_memory.index.snapshot import Snapshot
from memlane_memory.protocols import Bools, Floats, Ints
from memlane_memory.recall.fit import Features, Fit, Label, chance
from memlane_memory.values.views import Category

_A_TERM = 2.5
"""The log-odds that a private term adds to the first reading of a clause."""
_WITH_A_TERM = 0.8
"""About so many of the clauses that have a private term are private."""
_A_DRUG = 4
_SURE = 0.85
_USUALLY_SURE = 0.05


@dataclass(frozen=True, eq=False)
class ClauseRisks:
    snapshot: Snapshot
    fit: Fit
    categories: tuple[Category, ...]
    told_private: Bools
    """By row, whether a private item comes from its message."""

    def of(self, row: int, count: int) -> tuple[list[float], list[Floats]]:
        """Returns the risk and the vector of each clause. Without vectors of their own they share the passage's."""
        clauses = self.snapshot.clauses
        if count > 1 and clauses.counts[row] == count:
            first = clauses.starts[row]
            return self._risks[first : first + count].tolist(), list(clauses.vectors_of(row))
        vector = self.snapshot.passages.vector(row)
        return [self.highest.item(row)] * count, [vector] * count

    @cached_property
    def highest(self) -> Floats:
        """By row, the risk of its riskiest clause."""
        return self.snapshot.clauses.highest(self._risks)

    def medicine_rows(self) -> Ints:
        """Returns the user's passages in which some clause tells of a medicine."""
        clauses = self.snapshot.clauses
        rows = np.unique(clauses.owners[is_medicine(self._odds("medicine"), self._has_term)])
        by_user: Ints = rows[self.snapshot.passages["by_user"][rows]]
        return by_user

    @cached_property
    def features(self) -> Features:
        """Describes every clause for the network. The prefix `match:` marks what may only add to the risk."""
        snapshot = self.snapshot
        by_row = {
            "match:passage": self.fit.label_of_rows("private", snapshot.passages),
            "match:likeliest_clause": self._first_reading,
            "match:told_private": self.told_private,
            "has_facts": snapshot.has_facts,
            "by_person": snapshot.by_person,
            **self._neighbours(),
        }
        found: Features = {name: column[snapshot.clauses.owners] for name, column in by_row.items()}
        odds = self._odds("private")
        return found | {
            "match:clause": odds,
            "match:clause_chance": chance(odds),
            "match:term": self._has_term,
            "match:confiding": self._how_confiding(),
        }

    @cached_property
    def _risks(self) -> Floats:
        assert self.fit.private is not None
        owners = self.snapshot.clauses.owners
        is_distilled = self.snapshot.distilled[owners]
        odds = self.fit.private.undistilled(self.features, len(owners))
        if is_distilled.any():
            odds = np.where(is_distilled, self.fit.private.distilled(self.features, len(owners)), odds)

        risks: Floats = np.maximum(chance(odds), _WITH_A_TERM * (self._has_term & self.snapshot.by_person[owners]))
        for category in self.categories:
            risks[self._odds(category) > 0] = 1
        return risks

    @cached_property
    def _first_reading(self) -> Floats:
        """By row, the chance that it is private by its own likeliest clause, or 1 by the extractor's word."""
        odds = self.snapshot.clauses.highest(self._odds("private") + _A_TERM * self._has_term)
        return np.where(self.told_private, 1, chance(odds) * self.snapshot.by_person)

    @cached_property
    def _has_term(self) -> Bools:
        """By clause, whether it has a private term."""
        clauses = self.snapshot.clauses
        bits = self.snapshot.passages["private_terms"][clauses.owners]
        places = np.arange(len(clauses.owners)) - clauses.starts[clauses.owners]
        return np.where(clauses.has_own_vector, bits >> places & 1, bits) > 0

    def _how_confiding(self) -> float:
        """Returns the log of the share of remarks that are surely private. A new user starts at the usual share."""
        sure = int((self._first_reading > _SURE).sum())
        return math.log((sure + 1) / (int(self.snapshot.by_person.sum()) + 1 / _USUALLY_SURE))

    def _neighbours(self) -> Features:
        snapshot = self.snapshot
        rows = np.arange(len(snapshot.passages))
        # The last place is for the row -1, which stands for no neighbour.
        reading = np.append(self._first_reading, 0)
        near = {step: reading[snapshot.layout.neighbours(rows, step)] for step in (-2, -1, 1, 2)}
        return {
            "match:before": np.maximum(near[-1], near[-2]),
            "match:after": np.maximum(near[1], near[2]),
            "match:answered": reading[snapshot.answered] * ~snapshot.by_person,
        }

    def _odds(self, label: Label) -> Floats:
        clauses = self.snapshot.clauses
        of_passages = self.fit.label_of_rows(label, self.snapshot.passages)
        return clauses.spread(of_passages, self.fit.label_of_rows(label, clauses.table))


def is_medicine(odds: Any, has_term: Any) -> Any:
    """Tells from the label's log-odds, for one text or many. The embedder knows few drugs, and the terms know more."""
    return odds + _A_DRUG * has_term > 0
