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

_TERM_ODDS = 2.5
"""The log-odds that a private term adds to the first reading of a clause."""
_RISK_WITH_A_TERM = 0.8
"""About this share of the clauses that have a private term are private."""
_DRUG_TERM_ODDS = 4
"""The log-odds that a private term adds to the label `medicine`."""
_SURE = 0.85
"""The chance above which a remark is surely private."""
_USUALLY_SURE = 0.05
"""The usual share of a user's remarks that are surely private."""


@dataclass(frozen=True, eq=False)
class ClauseRisks:
    snapshot: Snapshot
    fit: Fit
    categories: tuple[Category, ...]
    told_private: Bools
    """Whether a private item comes from each passage's message, by row."""

    def of(self, row: int, count: int) -> tuple[list[float], list[Floats]]:
        """Returns the risk and the vector of each of a passage's `count` clauses.

        Clauses that have no vectors of their own share the passage's.
        """
        clauses = self.snapshot.clauses
        if count > 1 and clauses.counts[row] == count:
            first = clauses.starts[row]
            return self._risks[first : first + count].tolist(), list(clauses.vectors_of(row))
        vector = self.snapshot.passages.vector(row)
        return [self.highest.item(row)] * count, [vector] * count

    @cached_property
    def highest(self) -> Floats:
        """The risk of each passage's riskiest clause, by row."""
        return self.snapshot.clauses.highest(self._risks)

    def medicine_rows(self) -> Ints:
        """Returns the user's passages in which some clause tells of a medicine."""
        clauses = self.snapshot.clauses
        tells_of_medicine = is_medicine(self._odds("medicine"), self._has_term)
        rows = np.unique(clauses.owners[tells_of_medicine])
        by_user: Ints = rows[self.snapshot.passages["by_user"][rows]]
        return by_user

    @cached_property
    def features(self) -> Features:
        """The features of every clause for the network. The prefix `match:` marks what may only add to the risk."""
        snapshot = self.snapshot
        by_row = {
            "match:passage": self.fit.label_of_rows("private", snapshot.passages),
            "match:likeliest_clause": self._first_reading,
            "match:told_private": self.told_private,
            "has_facts": snapshot.has_facts,
            "by_person": snapshot.by_person,
            **self._neighbours(),
        }
        by_clause: Features = {name: column[snapshot.clauses.owners] for name, column in by_row.items()}
        odds = self._odds("private")
        return by_clause | {
            "match:clause": odds,
            "match:clause_chance": chance(odds),
            "match:term": self._has_term,
            "match:confiding": self._how_confiding(),
        }

    @cached_property
    def _risks(self) -> Floats:
        """The risk of every clause."""
        assert self.fit.private is not None
        owners = self.snapshot.clauses.owners
        is_distilled = self.snapshot.distilled[owners]
        odds = self.fit.private.undistilled(self.features, len(owners))
        if is_distilled.any():
            odds = np.where(is_distilled, self.fit.private.distilled(self.features, len(owners)), odds)

        person_used_term = self._has_term & self.snapshot.by_person[owners]
        risks: Floats = np.maximum(chance(odds), _RISK_WITH_A_TERM * person_used_term)
        for category in self.categories:
            risks[self._odds(category) > 0] = 1
        return risks

    @cached_property
    def _first_reading(self) -> Floats:
        """The chance that each passage is private, judged by its likeliest clause. It is 1 if the extractor says so."""
        odds = self.snapshot.clauses.highest(self._odds("private") + _TERM_ODDS * self._has_term)
        return np.where(self.told_private, 1, chance(odds) * self.snapshot.by_person)

    @cached_property
    def _has_term(self) -> Bools:
        """Whether each clause has a private term."""
        clauses = self.snapshot.clauses
        bits = self.snapshot.passages["private_terms"][clauses.owners]
        places = np.arange(len(clauses.owners)) - clauses.starts[clauses.owners]
        # A passage has a bit for each clause. A clause with no vector of its own stands for the whole passage.
        own_bit = (bits >> places) & 1
        return np.where(clauses.has_own_vector, own_bit, bits) > 0

    def _how_confiding(self) -> float:
        """Returns the log of the share of remarks that are surely private. A new user starts at the usual share."""
        surely_private = int((self._first_reading > _SURE).sum())
        remarks = int(self.snapshot.by_person.sum())
        return math.log((surely_private + 1) / (remarks + 1 / _USUALLY_SURE))

    def _neighbours(self) -> Features:
        """Returns by row the first readings of the passages before and after, and of the one that a reply answers."""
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
        """Returns the log-odds of a label for every clause."""
        clauses = self.snapshot.clauses
        of_passages = self.fit.label_of_rows(label, self.snapshot.passages)
        of_clauses = self.fit.label_of_rows(label, clauses.table)
        return clauses.spread(of_passages, of_clauses)


def is_medicine(odds: Any, has_term: Any) -> Any:
    """Returns whether a text tells of a medicine, from the label's log-odds. It takes one text's values, or arrays.

    A private term counts too, since the embedder knows few drugs and the terms know more.
    """
    return odds + _DRUG_TERM_ODDS * has_term > 0
